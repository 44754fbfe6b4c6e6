//! Two cores with a link between them, polled in turn by one thread.

use std::time::{Duration, Instant};

use ringweir::metrics::ChannelMetrics;
use ringweir::{
    Config, Direction, DriverChoice, Event, Gate, LinkId, Node, Partition, Route, Wait,
};

use crate::{End, Seen};

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A record that takes a whole segment of the default size.
pub static SEGMENT: &[u8] = &[0; 32768];

fn small() -> Config {
    Config::default().arena_bytes(4 << 20).huge_pages(false)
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

/// Runs `test` over TCP in each driver mode, and then between two cores of one node.
pub fn on_each_link(tune: impl Fn(Config) -> Config, test: impl Fn(Pair)) {
    on_each_driver(|config| test(Pair::connected(tune(config))));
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
    let deadline = Instant::now() + PATIENCE;
    let (mut before, mut quiet_rounds) = (0, 0);
    while quiet_rounds < 3 {
        assert!(Instant::now() < deadline, "the links never fell quiet");
        let (mut sent, mut received) = (0, 0);
        for end in &mut *ends {
            // A core lets go of all that it holds back before it sleeps.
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

/// A link from `near` to `far`.
pub struct Pair {
    /// The end that dialled.
    pub near: End,
    /// The end that listens.
    pub far: End,
    /// The link, as `near` knows it.
    pub there: LinkId,
    /// The link, as `far` knows it.
    pub back: LinkId,
}

impl Pair {
    /// Two nodes with the same settings, linked.
    pub fn connected(config: Config) -> Pair {
        Pair::between(config.clone(), config)
    }

    /// Two nodes, each with its own settings, linked.
    pub fn between(near: Config, far: Config) -> Pair {
        let (mut near, mut far) = (End::new(near), End::new(far));
        let address = far.core.listen("127.0.0.1:0").unwrap();
        let there = near.core.connect(address).unwrap();
        Pair::over(near, far, there)
    }

    /// Two cores of one node, linked with no socket.
    pub fn local(config: Config) -> Pair {
        let node = Node::new(config.unpinned_cores(2)).unwrap();
        let mut near = End::of(&node, 0);
        let there = near.core.connect_local(1).unwrap();
        Pair::over(near, End::of(&node, 1), there)
    }

    /// Waits for `far` to accept the link that `near` has started.
    pub fn over(near: End, far: End, there: LinkId) -> Pair {
        let mut pair = Pair {
            near,
            far,
            there,
            back: there,
        };
        pair.run_until(|pair| !pair.near.events.is_empty() && !pair.far.events.is_empty());
        pair.back = pair.far.take_accepted().expect("the link was not accepted");
        assert!(matches!(
            pair.near.events.remove(0),
            Event::Connected { .. }
        ));
        pair
    }

    /// Declares channels from `near` to `far`.
    pub fn channels(&mut self, names: &[&str]) -> (Partition, Gate) {
        (self.partition(names), self.gate(names))
    }

    /// Declares the sending ends of channels, at `near`.
    pub fn partition(&mut self, names: &[&str]) -> Partition {
        let channels = names.iter().map(|name| (self.there, name));
        self.near.core.partition(channels).unwrap()
    }

    /// Declares the receiving ends of channels, at `far`.
    pub fn gate(&mut self, names: &[&str]) -> Gate {
        let channels = names.iter().map(|name| (self.back, name));
        self.far.core.gate(channels).unwrap()
    }

    /// Polls both ends until `done`.
    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Pair) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !done(self) {
            assert!(
                Instant::now() < deadline,
                "stuck: {:#?}\n{:#?}",
                self.near.node.metrics(),
                self.far.node.metrics()
            );
            self.near.poll();
            self.far.poll();
        }
    }

    /// See [`settle`].
    #[track_caller]
    pub fn settle(&mut self) {
        settle(&mut [&mut self.near, &mut self.far]);
    }

    /// Sends a record from `near`, which must be taken.
    #[track_caller]
    pub fn send(&mut self, route: impl Into<Route>, record: impl AsRef<[u8]>) {
        self.near.core.send(route, record.as_ref()).unwrap();
    }

    /// Sends `record` from `near` until the route takes no more, and gives how often it was taken.
    #[track_caller]
    pub fn fill(&mut self, route: impl Into<Route>, record: &[u8]) -> usize {
        let (route, mut taken) = (route.into(), 0);
        loop {
            self.settle();
            let before = taken;
            while self.near.core.send(route, record).is_ok() {
                taken += 1;
            }
            if taken == before {
                return taken;
            }
        }
    }

    /// Reads a gate at `far` until nothing more comes.
    #[track_caller]
    pub fn drain(&mut self, gate: &mut Gate) -> Vec<Seen> {
        // A read that gives nothing may still have passed a barrier, and so set something going.
        let (mut seen, mut empty_reads) = (self.far.read(gate), 0);
        while empty_reads < 2 {
            self.settle();
            let more = self.far.read(gate);
            empty_reads = if more.is_empty() { empty_reads + 1 } else { 0 };
            seen.extend(more);
        }
        seen
    }

    /// The figures of a channel's sending end, at `near`.
    #[track_caller]
    pub fn sender(&self, name: &str) -> ChannelMetrics {
        self.near.channel(Direction::Out, name)
    }

    /// The figures of a channel's receiving end, at `far`.
    #[track_caller]
    pub fn receiver(&self, name: &str) -> ChannelMetrics {
        self.far.channel(Direction::In, name)
    }
}
