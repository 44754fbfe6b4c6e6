//! A run in which users stall, and then open more.
//!
//! Channels flood a link both ways until their consumers stop, some after earning a wide window.
//! Then new links and channels come for as long as their promises fit the arena's reserve. Each must
//! deliver at once, and then stalls too.

use std::time::Duration;

use super::setup::millis;
use crate::sim::{CoreId, Path, Rng, World};
use crate::{Config, Gate, InChannel, Item, LinkId, OutChannel, OwnedRecord, Partition};

const SEGMENT: usize = 4096;
/// What a link and a partition of one channel are promised.
const LINK_PROMISE: usize = 2;
const PARTITION_PROMISE: usize = 2;

/// A partition and a gate that have the same channels.
struct Flow {
    /// The side that sends.
    side: usize,
    partition: Partition,
    gate: Gate,
    record_bytes: usize,
    consumer: Consumer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Consumer {
    Reads,
    Sleeps,
    Pauses,
    Hoards,
}

struct Run {
    world: World,
    rng: Rng,
    cores: [CoreId; 2],
    /// `None` within a node.
    path: Option<Path>,
    exclusive: usize,
    flows: Vec<Flow>,
    hoard: Vec<OwnedRecord>,
    channels: usize,
}

/// Returns how many newcomers the seed let in.
pub(super) fn play(seed: u64) -> u64 {
    let mut run = Run::new(seed);
    let link = run.link();
    run.crowd(link);
    let mut reserves = run.cores.map(|core| {
        let arena = &run.world.shared(core).arena;
        (arena.segments() / 16).min((arena.segments() - arena.promised()) / 2)
    });
    let promised = |run: &Run| run.cores.map(|it| run.world.shared(it).arena.promised());
    let ends_per_node = if run.path.is_some() { 1 } else { 2 };
    let most = ends_per_node * (LINK_PROMISE + PARTITION_PROMISE.max(run.exclusive));
    let mut newcomers = 0;
    while reserves.iter().all(|left| *left >= most) {
        let before = promised(&run);
        let link = if run.rng.one_in(3) { run.link() } else { link };
        run.welcome(link);
        for (side, now) in promised(&run).into_iter().enumerate() {
            reserves[side] -= now - before[side];
        }
        newcomers += 1;
    }
    newcomers
}

impl Run {
    fn new(seed: u64) -> Run {
        let mut rng = Rng::new(seed);
        let mut world = World::new(rng.next());
        let exclusive = rng.pick(&[1, 2, 2, 3]);
        let is_local = rng.one_in(5);
        let config = Config::default()
            .segment_bytes(SEGMENT)
            .arena_bytes((rng.pick(&[256, 512]) * SEGMENT) as u64)
            .huge_pages(false)
            .unpinned_cores(1 + usize::from(is_local))
            .exclusive(exclusive as u32)
            .floating(rng.pick(&[None, None, None, Some(100)]))
            .max_per_channel(rng.pick(&[None, None, None, Some(100)]))
            .bonus(!rng.one_in(4))
            .lending(!rng.one_in(4));
        let near = world.node(&config);
        let far = match is_local {
            true => near.sibling(1),
            false => world.node(&config),
        };
        let round_trip = Duration::from_micros(rng.pick(&[10, 1000, 20_000, 100_000]));
        let path = Path::new(round_trip, 100_000_000_000);
        Run {
            world,
            rng,
            cores: [near, far],
            path: (!is_local).then_some(path),
            exclusive,
            flows: Vec::new(),
            hoard: Vec::new(),
            channels: 0,
        }
    }

    /// A round trip, and the cores' turns.
    fn trip(&self) -> Duration {
        let delay = self.path.map_or(Duration::ZERO, |path| path.delay);
        2 * delay + Duration::from_micros(50)
    }

    fn link(&mut self) -> [LinkId; 2] {
        let ([near, far], start) = (self.cores, self.world.now());
        let link = match self.path {
            Some(path) => self.world.link(near, far, path),
            None => self.world.local_link(near, far),
        };
        let took = self.world.now() - start;
        assert!(took < 3 * self.trip(), "a link took {took:?}");
        [link.there, link.back]
    }

    fn add_flow(&mut self) -> usize {
        let side = self.rng.below(2);
        let flow = Flow {
            side,
            partition: self.world.core(self.cores[side]).empty_partition().unwrap(),
            gate: self.world.core(self.cores[1 - side]).empty_gate().unwrap(),
            record_bytes: self.rng.pick(&[200, 1500, SEGMENT, SEGMENT, SEGMENT]),
            consumer: Consumer::Reads,
        };
        self.flows.push(flow);
        self.flows.len() - 1
    }

    fn add_channel(&mut self, flow: usize, link: [LinkId; 2]) -> (OutChannel, InChannel) {
        self.channels += 1;
        let (flow, name) = (&mut self.flows[flow], self.channels.to_string());
        let (from, to) = (flow.side, 1 - flow.side);
        let sender = (flow.partition).join(self.world.core(self.cores[from]), link[from], &name);
        let receiver = (flow.gate).join(self.world.core(self.cores[to]), link[to], &name);
        (sender.unwrap(), receiver.unwrap())
    }

    /// Floods some channels, and stops their consumers one flow after another.
    fn crowd(&mut self, link: [LinkId; 2]) {
        for _ in 0..=self.rng.scale(30) {
            let flow = match self.flows.is_empty() || self.rng.one_in(2) {
                true => self.add_flow(),
                false => self.rng.below(self.flows.len()),
            };
            self.add_channel(flow, link);
        }
        for flow in 0..self.flows.len() {
            if flow == 0 || self.rng.one_in(8) {
                let trips = self.rng.scale(6) as u32;
                self.flood(trips * self.trip());
            }
            self.stall(flow);
        }
        while self.flood(2 * self.trip() + millis(2)) > 0 {}
    }

    fn stall(&mut self, flow: usize) {
        let flow = &mut self.flows[flow];
        flow.consumer = (self.rng).pick(&[Consumer::Sleeps, Consumer::Pauses, Consumer::Hoards]);
        let core = self.world.core(self.cores[1 - flow.side]);
        for channel in flow.gate.channels().to_vec() {
            if flow.consumer == Consumer::Pauses {
                flow.gate.pause(core, channel).unwrap();
            }
        }
    }

    /// Every channel writes all that it may for `span`. Returns the records that were taken.
    fn flood(&mut self, span: Duration) -> usize {
        let mut taken = 0;
        self.world.run_for(span, |world| {
            for flow in &mut self.flows {
                let (core, record) = (self.cores[flow.side], &[0; SEGMENT][..flow.record_bytes]);
                for channel in flow.partition.channels() {
                    while world.core(core).send(*channel, record).is_ok() {
                        taken += 1;
                    }
                }
                let core = self.cores[1 - flow.side];
                while flow.consumer != Consumer::Sleeps
                    && let Some(item) = flow.gate.read(world.core(core)).unwrap()
                {
                    match item {
                        Item::Record(record) if flow.consumer == Consumer::Hoards => {
                            self.hoard.push(record.retain())
                        }
                        Item::Record(_) => {}
                        other => panic!("a stalled channel gave {other:?}"),
                    }
                }
            }
        });
        (self.cores.iter()).for_each(|core| self.world.check_invariants(*core));
        taken
    }

    /// Opens a channel, in a flow of its own or beside stalled ones, and has it deliver.
    fn welcome(&mut self, link: [LinkId; 2]) {
        const RECORDS: u32 = 3;
        let place = match self.rng.below(self.flows.len()) {
            old if self.flows[old].consumer != Consumer::Sleeps && self.rng.one_in(2) => old,
            _ => self.add_flow(),
        };
        let (sender, receiver) = self.add_channel(place, link);
        let limit = (2 + RECORDS) * (self.trip() + millis(1));
        let (flow, end) = (&mut self.flows[place], self.world.now() + limit);
        let (mut sent, mut read) = (0, 0);
        while read < RECORDS {
            let now = self.world.now();
            assert!(now < end, "a newcomer sent {sent} and read {read}");
            let core = self.world.core(self.cores[flow.side]);
            while sent < RECORDS && core.send(sender, &[1; SEGMENT]).is_ok() {
                sent += 1;
            }
            let core = self.world.core(self.cores[1 - flow.side]);
            while let Some(item) = flow.gate.read(core).unwrap() {
                match item {
                    Item::Record(record) if record.channel() == receiver => read += 1,
                    Item::Record(record) => self.hoard.push(record.retain()),
                    other => panic!("a newcomer's gate gave {other:?}"),
                }
            }
            self.world.step(end);
        }
        self.stall(place);
        self.flood(2 * self.trip());
    }
}
