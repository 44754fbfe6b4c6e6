//! `churn`: the CPU time that it takes to open many channels, gates or links, and to end them.
//!
//! Both ends are nodes of this process, joined by TCP on loopback, and the time is their sum. A
//! channel is open once a record has crossed it, and ended once both ends know and have dropped it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringweir::handles::{Cores, Link, Message};
use ringweir::{Config, Core, DriverChoice, Event, Gate, GateId, Item, LinkId, Node, Wait};

use crate::host::{self, Nanos};
use crate::trial::{Backend, TIMEOUT, Trial, Unit};

/// The smallest segment, so that 100,000 channels fit an arena of about 1 GiB.
const SEGMENT_BYTES: usize = 4 << 10;
/// Covers what is promised to one channel, gate or link.
const SEGMENTS_EACH: usize = 3;
const SPARE_SEGMENTS: usize = 16 << 10;
const RECORD: [u8; 64] = [7; 64];
const LOOPBACK: &str = "127.0.0.1:0";

pub fn unsupported(backend: Backend, unit: Unit) -> Option<String> {
    match (backend, unit) {
        (Backend::Handles, Unit::Gate) => Some("handles have no gates".into()),
        (Backend::Uring | Backend::Epoll | Backend::Handles, _) => None,
        _ => Some("`churn` measures only uring, epoll and handles".into()),
    }
}

/// Returns the CPU time to open one of `count`, and to end one.
pub fn measure(trial: &Trial, unit: Unit, count: usize) -> Result<[f64; 2]> {
    let config = config(trial)?;
    let times = match (trial.backend, unit) {
        (Backend::Handles, Unit::Link) => links_through_handles(config, count),
        (Backend::Handles, _) => handles(config, count),
        (_, Unit::Link) => Pair::new(config)?.links(count),
        (_, Unit::Gate) => Pair::new(config)?.channels(count, 1),
        (_, Unit::Channel) => Pair::new(config)?.channels(count, count),
    };
    let times = times.with_context(|| format!("`churn` failed on {}", trial.backend))?;
    Ok(times.map(|time| time as f64 / count as f64))
}

/// The configuration depends on the trial and not on the count, so both of its counts get the same.
fn config(trial: &Trial) -> Result<Config> {
    let segments = SEGMENTS_EACH * trial.channels + SPARE_SEGMENTS;
    let config = Config::default()
        .driver(match trial.backend {
            Backend::Uring => DriverChoice::Uring,
            Backend::Epoll => DriverChoice::Epoll,
            _ => DriverChoice::Auto,
        })
        .segment_bytes(SEGMENT_BYTES)
        .arena_bytes((segments * SEGMENT_BYTES) as u64)
        .max_channels_per_link(trial.channels)
        .max_undeclared_channels(trial.channels)
        .max_links(trial.channels)
        .max_pending_handshakes(trial.channels)
        // A core that spun would be charged for waiting.
        .spin(Duration::ZERO);
    trial.apply_settings(config)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Nanos)> {
    let start = host::cpu_time();
    Ok((work()?, host::cpu_time() - start))
}

/// Two cores that this thread drives.
struct Pair {
    client: Core,
    server: Core,
}

impl Pair {
    fn new(config: Config) -> Result<Self> {
        Ok(Self {
            client: Node::new(config.clone())?.core(0)?,
            server: Node::new(config)?.core(0)?,
        })
    }

    /// Polls both cores until `count` adds up to `total`. It is called with each event, and the
    /// core that raised it.
    fn poll_until(
        &mut self,
        total: usize,
        mut count: impl FnMut(&mut Core, Event) -> Result<usize>,
    ) -> Result<()> {
        let (mut done, deadline) = (0, Instant::now() + TIMEOUT);
        while done < total {
            ensure!(
                Instant::now() < deadline,
                "only {done} of {total} steps were done in {TIMEOUT:?}"
            );
            for core in [&mut self.client, &mut self.server] {
                core.poll(Wait::Spin)?;
                while let Some(event) = core.next_event() {
                    if let Event::Closed { result, .. } | Event::Finished { result, .. } = &event {
                        result.clone()?;
                    }
                    done += count(core, event)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the client's links and the server's.
    fn connect(&mut self, count: usize) -> Result<[Vec<LinkId>; 2]> {
        let address = self.server.listen(LOOPBACK)?;
        for _ in 0..count {
            self.client.connect(address)?;
        }
        let (mut dialled, mut accepted) = (Vec::new(), Vec::new());
        self.poll_until(2 * count, |_, event| {
            match event {
                Event::Connected { link, .. } => dialled.push(link),
                Event::Accepted { link, .. } => accepted.push(link),
                _ => return Ok(0),
            }
            Ok(1)
        })?;
        Ok([dialled, accepted])
    }

    fn links(mut self, count: usize) -> Result<[Nanos; 2]> {
        let ([dialled, _], open) = timed(|| self.connect(count))?;
        let ((), end) = timed(|| {
            for link in dialled {
                self.client.close(link)?;
            }
            self.poll_until(2 * count, |_, event| {
                Ok(matches!(event, Event::Closed { .. }).into())
            })
        })?;
        Ok([open, end])
    }

    /// Opens and ends `count` channels, with `per_gate` of them in each gate and partition.
    fn channels(mut self, count: usize, per_gate: usize) -> Result<[Nanos; 2]> {
        let [dialled, accepted] = self.connect(1)?.map(|links| links[0]);
        let names: Vec<_> = (0..count).map(|number| number.to_string()).collect();
        let (mut partitions, mut gates) = (Vec::new(), Gates::default());

        let ((), open) = timed(|| {
            for names in names.chunks(per_gate) {
                let partition =
                    (self.client).partition(names.iter().map(|name| (dialled, name)))?;
                for &channel in partition.channels() {
                    self.client.send(channel, &RECORD)?;
                }
                partitions.push(partition);
                let gate = self
                    .server
                    .gate(names.iter().map(|name| (accepted, name)))?;
                gates.insert(gate.id(), gate);
            }
            self.poll_until(count, |core, event| read(&mut gates, core, event))
        })?;
        let ((), end) = timed(|| {
            for partition in &partitions {
                partition.finish(&mut self.client)?;
            }
            self.poll_until(2 * count, |core, event| match event {
                Event::Finished { .. } => Ok(1),
                event => read(&mut gates, core, event),
            })?;
            // A core frees what was dropped in its next poll.
            drop((partitions, gates));
            self.client.poll(Wait::Spin)?;
            Ok(self.server.poll(Wait::Spin)?)
        })?;
        Ok([open, end])
    }
}

type Gates = HashMap<GateId, Gate>;

/// Reads the gate that `event` names, if any. Returns how many records and clean ends it had.
fn read(gates: &mut Gates, core: &mut Core, event: Event) -> Result<usize> {
    let Event::Readable { gate, .. } = event else {
        return Ok(0);
    };
    let gate = gates.get_mut(&gate).context("an event names no gate")?;
    let mut items = 0;
    while let Some(item) = gate.read(core)? {
        match item {
            Item::Record(record) if *record == RECORD => {}
            Item::End { result, .. } => result?,
            other => bail!("a gate returned {other:?}"),
        }
        items += 1;
    }
    Ok(items)
}

/// Returns `count` links, each as the client's handle and the server's.
fn connect(client: &Cores, server: &Cores, count: usize) -> Result<Vec<[Link; 2]>> {
    let address = server.listen(LOOPBACK)?;
    let connect_one = |_| Ok([client.connect_blocking(address)?, server.accept_blocking()?]);
    (0..count).map(connect_one).collect()
}

fn close([dialled, accepted]: [Link; 2]) -> Result<()> {
    dialled.close_blocking()?;
    Ok(accepted.closed_blocking()?)
}

fn links_through_handles(config: Config, count: usize) -> Result<[Nanos; 2]> {
    let (client, server) = (Cores::start(config.clone())?, Cores::start(config)?);
    let (links, open) = timed(|| connect(&client, &server, count))?;
    let ((), end) = timed(|| links.into_iter().try_for_each(close))?;
    Ok([open, end])
}

fn handles(config: Config, count: usize) -> Result<[Nanos; 2]> {
    let (client, server) = (Cores::start(config.clone())?, Cores::start(config)?);
    let [dialled, accepted] = connect(&client, &server, 1)?.remove(0);
    let open_one = |number: usize| {
        let name = number.to_string();
        let (mut writer, mut reader) = (dialled.writer(&name)?, accepted.reader(&name)?);
        writer.send_blocking(&RECORD)?;
        let message = reader.recv_ref_blocking()?;
        ensure!(
            matches!(message, Some(Message::Record(record)) if record == RECORD),
            "channel {name} did not deliver its record"
        );
        Ok((writer, reader))
    };
    let (channels, open) = timed(|| (0..count).map(open_one).collect::<Result<Vec<_>>>())?;
    let ((), end) = timed(|| {
        for (mut writer, mut reader) in channels {
            writer.finish_blocking()?;
            ensure!(
                reader.recv_ref_blocking()?.is_none(),
                "a channel did not end"
            );
        }
        // Closing waits until the cores have freed the channels.
        close([dialled, accepted])
    })?;
    Ok([open, end])
}
