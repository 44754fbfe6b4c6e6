//! `uring`, `epoll`, `ipc` and `rdma`: Ringweir through its own-the-loop API. They differ only in the
//! driver and the address.

use std::collections::HashMap;
use std::iter;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ringweir::{
    Address, Config, Core, Dial, Direction, DriverChoice, Event, Gate, Item, LargeRecord, LinkId,
    Node, OutChannel, Partition, Refused, Wait,
};

use crate::endpoint::{Counters, Endpoint, Offer};
use crate::scenario::Scenario;
use crate::socket::CUBIC;
use crate::trial::{Backend, PRIORITY_CHANNEL, TIMEOUT, Trial};

const SEGMENT_BYTES: usize = 32 << 10;
const DEFAULT_ARENA_BYTES: usize = 64 << 20;

/// The default configuration, with a larger arena if the channels' promises would take half of it.
pub fn config(trial: &Trial, driver: DriverChoice) -> Result<Config> {
    let channels = trial.channels + trial.idle_channels;
    let promised = (2 * (channels + trial.links() - 1) + trial.echoed_channels()) * SEGMENT_BYTES;
    let mut config = Config::default().driver(driver);
    if promised > DEFAULT_ARENA_BYTES / 2 {
        config = config.arena_bytes((promised + DEFAULT_ARENA_BYTES) as u64);
    }
    if trial.cubic {
        config = config.congestion(CUBIC);
    }
    trial.apply_settings(config)
}

pub fn counters(node: &Node) -> Counters {
    let totals = node.metrics().counters;
    Counters {
        syscalls: Some(totals.syscalls),
        copied_bytes: Some(totals.copied_bytes),
        fixed_bytes: Some(totals.fixed_bytes),
        moved_bytes: Some(
            totals.fixed_bytes + totals.zero_copy_bytes + totals.ring_bytes + totals.direct_bytes,
        ),
    }
}

fn driver(trial: &Trial) -> DriverChoice {
    match trial.backend {
        Backend::Uring => DriverChoice::Uring,
        Backend::Epoll => DriverChoice::Epoll,
        _ => DriverChoice::Auto,
    }
}

/// Tries the trial's driver and carrier on the client's host.
fn probe(trial: &Trial) -> Result<Address> {
    let config = Config::default()
        .arena_bytes(1 << 20)
        .register_arena(false)
        .driver(driver(trial));
    let address = address(trial, (trial.client_ip, 0).into());
    Ok(Node::new(config)?
        .core(0)?
        .listen_on(&address.to_string())?)
}

/// The server's address for the trial's carrier.
fn address(trial: &Trial, server: SocketAddr) -> Address {
    match trial.backend {
        Backend::Ipc => Address::Ipc(format!("@{}", trial.shared_name()).into()),
        Backend::Rdma => Address::Rdma(server),
        _ => Address::Tcp(server),
    }
}

struct GateState {
    gate: Gate,
    first_channel: usize,
    is_read: bool,
}

pub struct OwnLoop {
    outgoing: Vec<OutChannel>,
    _partitions: Vec<Partition>,
    /// One for each channel of `--stalled`, then one for all other channels.
    gates: Vec<GateState>,
    core: Core,
    node: Node,
    /// By channel, the messages larger than a segment that are partly sent, or partly received.
    unfinished: HashMap<usize, (LargeRecord, Vec<u8>)>,
    gathered: HashMap<usize, Vec<u8>>,
    /// The last message that was gathered.
    whole: Vec<u8>,
    busy: Offer,
}

impl OwnLoop {
    fn node(trial: &Trial) -> Result<(Node, Core)> {
        let node = Node::new(config(trial, driver(trial))?)?;
        let core = node.core(0)?;
        Ok((node, core))
    }

    /// Declares `sent` channels out and `received` channels in, each named by its number.
    fn declare(
        trial: &Trial,
        node: Node,
        mut core: Core,
        links: &[LinkId],
        [sent, received]: [usize; 2],
    ) -> Result<Self> {
        let named = |channels: Range<usize>| {
            channels.map(|channel| (links[trial.link_of(channel)], channel.to_string()))
        };
        let groups = |count: usize| {
            let alone = trial.stalled.unwrap_or(0).min(count);
            (0..alone)
                .map(|channel| channel..channel + 1)
                .chain(iter::once(alone..count))
        };
        let (mut outgoing, mut partitions, mut gates) = (Vec::new(), Vec::new(), Vec::new());
        for channels in groups(sent) {
            let partition = core.partition(named(channels))?;
            outgoing.extend(partition.channels());
            partitions.push(partition);
        }
        for channels in groups(received) {
            gates.push(GateState {
                first_channel: channels.start,
                gate: core.gate(named(channels))?,
                is_read: true,
            });
        }
        if trial.scenario == Scenario::Mixed {
            core.set_priority(outgoing[PRIORITY_CHANNEL], true)?;
        }
        Ok(Self {
            outgoing,
            _partitions: partitions,
            gates,
            core,
            node,
            unfinished: HashMap::new(),
            gathered: HashMap::new(),
            whole: Vec::new(),
            busy: if links.len() > 1 {
                Offer::ChannelFull
            } else {
                Offer::LinkBusy
            },
        })
    }

    #[cold]
    fn send_large(&mut self, channel: usize, message: Vec<u8>) -> Result<Offer> {
        let record = self
            .core
            .begin_record(self.outgoing[channel], message.len() as u64)?;
        self.unfinished.insert(channel, (record, message));
        self.continue_large()?;
        Ok(Offer::Accepted)
    }

    fn continue_large(&mut self) -> Result<()> {
        for (record, message) in self.unfinished.values_mut() {
            match record.write(
                &mut self.core,
                &message[message.len() - record.remaining() as usize..],
            ) {
                Err(refused) if !refused.is_transient() => bail!(refused),
                _ => {}
            }
        }
        self.unfinished
            .retain(|_, (record, _)| record.remaining() > 0);
        Ok(())
    }
}

impl Endpoint for OwnLoop {
    fn unsupported(trial: &Trial) -> Option<String> {
        match trial.backend {
            Backend::Epoll => None,
            Backend::Ipc if let Some(reason) = trial.why_not_shared() => Some(reason),
            Backend::Rdma if trial.client_ip.is_loopback() || trial.path.is_some() => {
                Some("it needs --peer, with the address of an RDMA port".into())
            }
            _ => probe(trial).err().map(|error| error.to_string()),
        }
    }

    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        let (node, mut core) = Self::node(trial)?;
        let links = (0..trial.links())
            .map(|_| core.connect(Dial::from(address(trial, server))))
            .collect::<Result<Vec<_>, _>>()?;
        let channels = [trial.open_channels(), trial.echoed_channels()];
        Self::declare(trial, node, core, &links, channels)
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let (node, mut core) = Self::node(trial)?;
        announce(
            match core.listen_on(&address(trial, (ip, 0).into()).to_string())? {
                Address::Tcp(bound) | Address::Rdma(bound) => bound.port(),
                _ => 0,
            },
        )?;
        // Links arrive in any order. Where there are several, a channel's name tells which it is on.
        let (mut links, deadline) = (vec![None; trial.links()], Instant::now() + TIMEOUT);
        while links.contains(&None) {
            ensure!(Instant::now() < deadline, "the client did not connect");
            core.poll_timeout(Wait::Sleep, TIMEOUT)?;
            while let Some(event) = core.next_event() {
                match event {
                    Event::Accepted { link, .. } if links.len() == 1 => links[0] = Some(link),
                    Event::Offered { link, name, .. } => {
                        links[trial.link_of(name.parse()?)] = Some(link)
                    }
                    _ => {}
                }
            }
        }
        let links: Vec<_> = links.into_iter().flatten().collect();
        let channels = [trial.echoed_channels(), trial.open_channels()];
        Self::declare(trial, node, core, &links, channels)
    }

    fn is_open(&mut self) -> bool {
        self.node
            .metrics()
            .channels
            .iter()
            .all(|channel| channel.direction == Direction::In || channel.credit > 0)
    }

    #[inline(always)]
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        match self.core.claim(self.outgoing[channel], len) {
            Ok(mut slot) => {
                fill(slot.raw_spare());
                slot.advance(len);
                slot.commit();
                Ok(Offer::Accepted)
            }
            Err(Refused::Full) => Ok(Offer::ChannelFull),
            Err(Refused::Busy) => Ok(self.busy),
            Err(Refused::TooLarge { .. })
                if self.unfinished.keys().any(|busy| *busy == channel) =>
            {
                Ok(Offer::ChannelFull)
            }
            Err(Refused::TooLarge { .. }) => {
                let mut message = vec![0; len];
                fill(&mut message);
                self.send_large(channel, message)
            }
            Err(refused) => bail!(refused),
        }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.core.flush()?)
    }

    #[inline(always)]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        self.core.poll_timeout(Wait::Sleep, timeout)?;
        while let Some(event) = self.core.next_event() {
            match event {
                Event::Closed { result, .. } => result?,
                Event::Writable { .. } if !self.unfinished.is_empty() => self.continue_large()?,
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        for state in self.gates.iter_mut().filter(|state| state.is_read) {
            let first = state.first_channel;
            while let Some(item) = state.gate.read(&mut self.core)? {
                // `each` is called in one place, so that it is inlined, as in the other backends.
                let (index, message) = match item {
                    Item::Record(record) => (record.index(), record.as_bytes()),
                    Item::Chunk(chunk) => {
                        let message = self.gathered.entry(first + chunk.index()).or_default();
                        if !chunk.gather(&self.core, message) {
                            continue;
                        }
                        self.whole.clear();
                        std::mem::swap(&mut self.whole, message);
                        (chunk.index(), &self.whole[..])
                    }
                    other => bail!("the gate returned {other:?}"),
                };
                each(first + index, message);
            }
        }
        Ok(())
    }

    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()> {
        let (shared, alone) = self.gates.split_last_mut().expect("there is a gate");
        if let Some(state) = alone.get_mut(channel) {
            state.is_read = !paused;
            return Ok(());
        }
        let change = if paused { Gate::pause } else { Gate::resume };
        let channel = shared.gate.channels()[channel - shared.first_channel];
        Ok(change(&mut shared.gate, &mut self.core, channel)?)
    }

    fn counters(&mut self) -> Counters {
        counters(&self.node)
    }
}
