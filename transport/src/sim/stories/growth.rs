//! Work and memory follow what happens, and not how many channels a core has or has had.

use std::time::Duration;

use super::story::{micros, millis, wide};
use crate::protocol::inspect;
use crate::sim::{CoreId, Link, World};
use crate::store::work;
use crate::{Config, Event, Gate, Item, Partition, StallCause};

const FEW: usize = 300;
const MANY: usize = 3000;

/// One partition and one gate with many channels, all idle and paired.
struct Crowd {
    world: World,
    client: CoreId,
    server: CoreId,
    link: Link,
    partition: Partition,
    gate: Gate,
}

impl Crowd {
    fn new(channels: usize, tune: fn(Config) -> Config) -> Crowd {
        let config = tune(Config::default().segment_bytes(4096).arena_bytes(32 << 20));
        let mut world = World::new(1);
        let (client, server) = (world.node(&config), world.node(&config));
        let link = world.link(client, server, wide(micros(100)));
        let named = |link| (0..channels).map(move |number| (link, number.to_string()));
        let partition = world.core(client).partition(named(link.there)).unwrap();
        let gate = world.core(server).gate(named(link.back)).unwrap();
        world.idle_for(millis(600));
        Crowd {
            world,
            client,
            server,
            link,
            partition,
            gate,
        }
    }

    /// Reads all that comes within `span`, and returns how many channels ended.
    fn read_for(&mut self, span: Duration) -> usize {
        let mut ended = 0;
        self.world.run_for(span, |world| {
            while let Some(item) = self.gate.read(world.core(self.server)).unwrap() {
                ended += usize::from(matches!(item, Item::End { .. }));
            }
        });
        ended
    }

    /// Opens a channel, writes `records` of `bytes` each, and has both ends leave, `times` over.
    /// Returns the longest that the lists of waiting channels were at either core.
    fn churn(&mut self, times: usize, records: usize, bytes: usize) -> usize {
        let mut longest = 0;
        for _ in 0..times {
            let sender = self
                .partition
                .join(self.world.core(self.client), self.link.there, "x")
                .unwrap();
            let receiver = self
                .gate
                .join(self.world.core(self.server), self.link.back, "x")
                .unwrap();
            for _ in 0..records {
                self.world
                    .core(self.client)
                    .send(sender, &vec![0; bytes])
                    .unwrap();
            }
            self.world.idle_for(millis(2));
            self.partition
                .leave(self.world.core(self.client), sender)
                .unwrap();
            self.gate
                .leave(self.world.core(self.server), receiver)
                .unwrap();
            self.world.idle_for(millis(2));
            for core in [self.client, self.server] {
                longest = longest.max(inspect::listed(self.world.core(core).protocol()));
            }
        }
        longest
    }
}

/// Checks that ten times as many channels multiply the work of `task` by `factor` at most.
#[track_caller]
fn assert_grows_by_at_most(factor: f64, task: impl Fn(&mut Crowd)) {
    let [few, many] = [FEW, MANY].map(|channels| {
        let mut crowd = Crowd::new(channels, |config| config);
        work::of(|| task(&mut crowd))
    });
    assert!(
        few > 0 && many as f64 <= factor * few as f64,
        "{few} and {many}"
    );
}

/// The channels' places in an order that is neither that of joining nor its reverse.
fn scattered(count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |number| number * 7919 % count)
}

#[test]
fn finishing_a_channel_costs_the_same_among_many() {
    assert_grows_by_at_most(12.0, |crowd| {
        let channels = crowd.partition.channels().to_vec();
        for place in scattered(channels.len()) {
            let core = crowd.world.core(crowd.client);
            core.finish(channels[place]).unwrap();
            crowd.partition.leave(core, channels[place]).unwrap();
        }
        assert_eq!(crowd.read_for(millis(50)), channels.len());
        assert!(crowd.gate.channels().is_empty() && crowd.partition.channels().is_empty());
    });
}

#[test]
fn leaving_a_gate_at_a_barrier_costs_the_same_among_many() {
    assert_grows_by_at_most(12.0, |crowd| {
        let core = crowd.world.core(crowd.client);
        crowd.partition.barrier(core, 1).unwrap();
        crowd.read_for(millis(50));
        let channels = crowd.gate.channels().to_vec();
        for place in scattered(channels.len()) {
            let core = crowd.world.core(crowd.server);
            crowd.gate.leave(core, channels[place]).unwrap();
        }
        crowd.read_for(millis(50));
        assert!(crowd.world.metrics(crowd.server).channels.is_empty());
    });
}

#[test]
fn ending_a_link_costs_nothing_for_the_channels_of_other_links() {
    assert_grows_by_at_most(1.2, |crowd| {
        let (world, client) = (&mut crowd.world, crowd.client);
        for is_clean in [true, false] {
            let link = world.link(client, crowd.server, wide(micros(100)));
            crowd
                .partition
                .join(world.core(client), link.there, "x")
                .unwrap();
            crowd
                .gate
                .join(world.core(crowd.server), link.back, "x")
                .unwrap();
            world.idle_for(millis(1));
            match is_clean {
                true => world.core(client).close(link.there).unwrap(),
                false => world.core(client).abort_link(link.there, "done").unwrap(),
            }
            world.idle_for(millis(100));
            assert_eq!(world.metrics(crowd.server).links.len(), 1);
        }
    });
}

#[test]
fn the_sweep_finds_a_stall_without_visiting_idle_channels() {
    assert_grows_by_at_most(1.2, |crowd| {
        let stalled = crowd.partition.channels()[7];
        crowd.world.run_for(millis(3000), |world| {
            while world.core(crowd.client).send(stalled, &[0; 4096]).is_ok() {}
        });
        let is_stall = |event: &Event| matches!(event, Event::Stalled { name, cause: StallCause::ConsumerNotReading, .. } if &**name == "7");
        assert!(crowd.world.events(crowd.server).iter().any(is_stall));
    });
}

#[test]
fn a_gate_forgets_the_channels_that_have_left_it() {
    let mut crowd = Crowd::new(1, |config| config);
    let longest = crowd.churn(500, 4, 4096);
    assert!((2..100).contains(&longest), "{longest}");
}

#[test]
fn with_the_buffer_timeout_off_ended_channels_do_not_wait_for_a_flush() {
    let mut crowd = Crowd::new(1, |config| config.buffer_timeout(None));
    let longest = crowd.churn(500, 1, 10);
    assert!((1..100).contains(&longest), "{longest}");
}

#[test]
fn with_the_buffer_timeout_off_a_channel_waits_for_a_flush_only_once() {
    let mut crowd = Crowd::new(1, |config| config.buffer_timeout(None));
    for _ in 0..500 {
        for route in [crowd.partition.round_robin(), crowd.partition.broadcast()] {
            crowd
                .world
                .core(crowd.client)
                .send(route, &[0; 1500])
                .unwrap();
        }
        crowd.read_for(millis(1));
    }
    assert!(inspect::listed(crowd.world.core(crowd.client).protocol()) <= 2);
}

#[test]
fn cancelling_a_barrier_costs_nothing_for_the_channels_of_other_partitions() {
    assert_grows_by_at_most(1.2, |crowd| {
        let core = crowd.world.core(crowd.client);
        let partition = core.partition([(crowd.link.there, "x")]).unwrap();
        partition.cancel_barrier(core, 1).unwrap();
    });
}

#[test]
fn small_records_on_one_channel_cost_nothing_for_the_others() {
    assert_grows_by_at_most(1.2, |crowd| {
        let channel = crowd.partition.channels()[7];
        for _ in 0..100 {
            let core = crowd.world.core(crowd.client);
            core.send(channel, b"tick").unwrap();
            crowd.read_for(millis(10));
        }
    });
}

#[test]
fn opening_a_gate_or_a_partition_costs_the_same_among_many() {
    let [few, many] = [FEW / 3, MANY / 3].map(|count| {
        let mut crowd = Crowd::new(1, |config| config);
        let mut ends = Vec::new();
        work::of(|| {
            for name in (0..count).map(|number| format!("own {number}")) {
                let (world, link) = (&mut crowd.world, &crowd.link);
                let partition = world.core(crowd.client).partition([(link.there, &name)]);
                let gate = world.core(crowd.server).gate([(link.back, &name)]);
                ends.push((partition.unwrap(), gate.unwrap()));
                world.idle_for(micros(10));
            }
        })
    });
    assert!(few > 0 && many <= 12 * few, "{few} and {many}");
}
