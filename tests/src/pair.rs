//! Two cores with a link between them, polled in turn by one thread.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ringweir::metrics::ChannelMetrics;
use ringweir::{
    Config, Direction, DriverChoice, Event, Gate, LinkId, Node, Partition, Route, Wait,
};

use crate::{End, Seen};

/// The deadline of every wait. Only a test that has failed reaches it.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A record that takes a whole segment of the default size.
pub static SEGMENT: &[u8] = &[0; 32768];

fn small() -> Config {
    Config::default().arena_bytes(4 << 20).huge_pages(false)
}

/// Where a [`Pair`] listens: on loopback, or on what `RINGWEIR_TEST_LISTEN` says, which runs the
/// same tests on another carrier. There, `ipc` stands for a new name each time.
pub fn listen_address() -> String {
    match std::env::var("RINGWEIR_TEST_LISTEN") {
        Ok(address) if address == "ipc" => ipc_address(),
        Ok(address) => address,
        Err(_) => "127.0.0.1:0".to_owned(),
    }
}

/// Whether this run is for one carrier alone.
pub fn is_carrier_chosen() -> bool {
    std::env::var_os("RINGWEIR_TEST_LISTEN").is_some()
}

/// An address in the abstract namespace that no other test has.
pub fn ipc_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let number = TAKEN.fetch_add(1, Ordering::Relaxed);
    format!("ipc://@ringweir-test-{}-{number}", std::process::id())
}

/// Runs `test` in each of the three driver modes, with a small arena.
pub fn on_each_driver(test: impl Fn(Config)) {
    for (mode, config) in [
        ("io_uring", small()),
        ("io_uring, unregistered", small().register_arena(false)),
        ("epoll", small().driver(DriverChoice::Epoll)),
    ] {
        println!("on {mode}");
        test(config);
    }
}

/// Runs `test` over TCP and over shared memory in each driver mode, and then between two cores of
/// one node.
pub fn on_each_link(tune: impl Fn(Config) -> Config, test: impl Fn(Pair)) {
    on_each_driver(|config| test(Pair::connected(tune(config))));
    if is_carrier_chosen() {
        return;
    }
    println!("over shared memory");
    on_each_driver(|config| test(Pair::sharing_memory(tune(config))));
    println!("within a node");
    test(Pair::local(tune(small())));
}

/// Flink's limits, so that a channel holds 10 segments at each end however fast the test runs.
pub fn fixed_window(config: Config) -> Config {
    config.floating(8).max_per_channel(10)
}

/// Polls `ends` until all that they have sent each other has arrived, and they send no more.
///
/// It waits for no timer, so a test can tell what does not come without guessing at a delay.
#[track_caller]
pub fn settle(ends: &mut [&mut End]) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    let (mut before, mut quiet_rounds) = (0, 0);
    while quiet_rounds < 3 {
        assert!(Instant::now() < deadline, "the links never fell quiet");
        let (mut sent, mut received) = (0, 0);
        for end in &mut *ends {
            // Poll with a sleep, because a core sends its held-back credit and records only then.
            let moment = Duration::from_nanos(1);
            end.core.poll_timeout(Wait::Sleep, moment).unwrap();
            end.keep_events();
        }
        for link in ends.iter().flat_map(|end| end.node.metrics().links) {
            sent += link.bytes_sent;
            received += link.bytes_received;
        }
        let quiet = sent == received && sent == before;
        (before, quiet_rounds) = (sent, if quiet { quiet_rounds + 1 } else { 0 });
    }
}

/// A link from `client` to `server`.
pub struct Pair {
    /// The end that dialled.
    pub client: End,
    /// The end that listens.
    pub server: End,
    /// The link, as `client` knows it.
    pub client_link: LinkId,
    /// The link, as `server` knows it.
    pub server_link: LinkId,
}

impl Pair {
    /// Two nodes with the same settings, linked.
    pub fn connected(config: Config) -> Pair {
        Pair::between(config.clone(), config)
    }

    /// Two nodes, each with its own settings, linked.
    pub fn between(client: Config, server: Config) -> Pair {
        Pair::at(&listen_address(), client, server)
    }

    /// Two nodes with the same settings, linked over shared memory.
    pub fn sharing_memory(config: Config) -> Pair {
        Pair::at(&ipc_address(), config.clone(), config)
    }

    /// Like [`connected`](Self::connected), for a test of what only TCP has.
    pub fn over_tcp(config: Config) -> Pair {
        Pair::at("127.0.0.1:0", config.clone(), config)
    }

    /// Like [`between`](Self::between), with `server` listening at `address`.
    pub fn at(address: &str, client: Config, server: Config) -> Pair {
        let (mut client, mut server) = (End::new(client), End::new(server));
        let address = server.core.listen_on(address).unwrap();
        let client_link = client.core.connect(address).unwrap();
        Pair::over(client, server, client_link)
    }

    /// Two cores of one node, linked with no socket.
    pub fn local(config: Config) -> Pair {
        let node = Node::new(config.unpinned_cores(2)).unwrap();
        let mut client = End::of(&node, 0);
        let client_link = client.core.connect_local(1).unwrap();
        Pair::over(client, End::of(&node, 1), client_link)
    }

    /// Waits for `server` to accept the link that `client` has started.
    pub fn over(client: End, server: End, client_link: LinkId) -> Pair {
        let mut pair = Pair {
            client,
            server,
            client_link,
            server_link: client_link,
        };
        pair.run_until(|pair| !pair.client.events.is_empty() && !pair.server.events.is_empty());
        pair.server_link = pair
            .server
            .take_accepted()
            .expect("the link was not accepted");
        assert!(matches!(
            pair.client.events.remove(0),
            Event::Connected { .. }
        ));
        pair
    }

    /// Declares channels from `client` to `server`.
    pub fn channels(&mut self, names: &[&str]) -> (Partition, Gate) {
        (self.partition(names), self.gate(names))
    }

    /// Declares the sending ends of channels, at `client`.
    pub fn partition(&mut self, names: &[&str]) -> Partition {
        let channels = names.iter().map(|name| (self.client_link, name));
        self.client.core.partition(channels).unwrap()
    }

    /// Declares the receiving ends of channels, at `server`.
    pub fn gate(&mut self, names: &[&str]) -> Gate {
        let channels = names.iter().map(|name| (self.server_link, name));
        self.server.core.gate(channels).unwrap()
    }

    /// Polls both ends until `done`.
    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Pair) -> bool) {
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !done(self) {
            assert!(
                Instant::now() < deadline,
                "stuck: {:#?}\n{:#?}",
                self.client.node.metrics(),
                self.server.node.metrics()
            );
            self.client.poll();
            self.server.poll();
        }
    }

    /// See [`settle`].
    #[track_caller]
    pub fn settle(&mut self) {
        settle(&mut [&mut self.client, &mut self.server]);
    }

    /// Sends a record from `client`, which must be taken.
    #[track_caller]
    pub fn send(&mut self, route: impl Into<Route>, record: impl AsRef<[u8]>) {
        self.client.core.send(route, record.as_ref()).unwrap();
    }

    /// Sends `record` from `client` until it is refused, and returns how often it was taken.
    #[track_caller]
    pub fn fill(&mut self, route: impl Into<Route>, record: &[u8]) -> usize {
        let (route, mut taken) = (route.into(), 0);
        loop {
            self.settle();
            let before = taken;
            while self.client.core.send(route, record).is_ok() {
                taken += 1;
            }
            if taken == before {
                return taken;
            }
        }
    }

    /// Reads a gate at `server` until nothing more comes.
    #[track_caller]
    pub fn drain(&mut self, gate: &mut Gate) -> Vec<Seen> {
        // A read that gives nothing may still have passed a barrier, and so set something going.
        let (mut seen, mut empty_reads) = (self.server.read(gate), 0);
        while empty_reads < 2 {
            self.settle();
            let more = self.server.read(gate);
            empty_reads = if more.is_empty() { empty_reads + 1 } else { 0 };
            seen.extend(more);
        }
        seen
    }

    /// The figures of a channel's sending end, at `client`.
    #[track_caller]
    pub fn sender(&self, name: &str) -> ChannelMetrics {
        self.client.channel(Direction::Out, name)
    }

    /// The figures of a channel's receiving end, at `server`.
    #[track_caller]
    pub fn receiver(&self, name: &str) -> ChannelMetrics {
        self.server.channel(Direction::In, name)
    }
}
