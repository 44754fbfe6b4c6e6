//! Two nodes on loopback, polled in turn by one thread.

use std::time::{Duration, Instant};

use ringweir::{Config, Core, DriverChoice, Event, Gate, Item, LinkId, Node, Partition, Wait};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `test` in each of the three driver modes, with a small arena.
pub fn on_each_driver(test: impl Fn(Config)) {
    let base = Config::default().arena_bytes(4 << 20).huge_pages(false);
    test(base.clone());
    test(base.clone().register_arena(false));
    test(base.driver(DriverChoice::Epoll));
}

/// One of the two nodes, with its first core.
pub struct End {
    /// The core.
    pub core: Core,
    /// Its node.
    pub node: Node,
    /// The events that it has raised.
    pub events: Vec<Event>,
}

impl End {
    /// Starts a node.
    pub fn new(config: Config) -> End {
        let node = Node::new(config).unwrap();
        End {
            core: node.core(0).unwrap(),
            node,
            events: Vec::new(),
        }
    }

    /// Polls once, and keeps the events.
    pub fn poll(&mut self) {
        self.core.poll(Wait::Spin).unwrap();
        self.events
            .extend(std::iter::from_fn(|| self.core.next_event()));
    }

    /// The records that `gate` has now.
    pub fn records(&mut self, gate: &mut Gate) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        while let Some(item) = gate.read(&mut self.core).unwrap() {
            let Item::Record(record) = item else {
                panic!("expected a record, and got {item:?}")
            };
            records.push(record.to_vec());
        }
        records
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
        let (mut near, mut far) = (End::new(config.clone()), End::new(config));
        let there = near
            .core
            .connect(far.core.listen("127.0.0.1:0").unwrap())
            .unwrap();
        let mut pair = Pair {
            near,
            far,
            there,
            back: there,
        };
        pair.run_until(|pair| !pair.near.events.is_empty() && !pair.far.events.is_empty());
        let Event::Accepted { link, .. } = pair.far.events.remove(0) else {
            panic!("the link was not accepted")
        };
        assert!(matches!(
            pair.near.events.remove(0),
            Event::Connected { .. }
        ));
        Pair { back: link, ..pair }
    }

    /// Declares channels from `near` to `far`.
    pub fn channels(&mut self, names: &[&str]) -> (Partition, Gate) {
        let partition = self
            .near
            .core
            .partition(names.iter().map(|name| (self.there, name)))
            .unwrap();
        (
            partition,
            self.far
                .core
                .gate(names.iter().map(|name| (self.back, name)))
                .unwrap(),
        )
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
}
