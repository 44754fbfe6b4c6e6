//! A subscriber that dies or falls silent holds up a broadcast no longer than one that is slow.

use std::time::Duration;

use super::story::{SEGMENT, defaults, millis};
use crate::sim::{CoreId, Link, Mishap, Path, Way, World};
use crate::{Config, Gate, Partition};

const LIMIT: Duration = millis(50);

struct Broadcast {
    world: World,
    publisher: CoreId,
    partition: Partition,
    subscribers: Vec<(CoreId, Link, Gate)>,
}

impl Broadcast {
    fn new(publisher: &Config, paths: [Path; 2]) -> Broadcast {
        let mut world = World::new(1);
        let publisher = world.node(publisher);
        let subscribers = Vec::from(paths.map(|path| {
            let core = world.node(&defaults().exclusive(40));
            let link = world.link(core, publisher, path);
            let gate = world.core(core).gate([(link.there, "ticks")]).unwrap();
            (core, link, gate)
        }));
        let core = world.core(publisher);
        let names = subscribers.iter().map(|(_, link, _)| (link.back, "ticks"));
        let partition = core.partition(names).unwrap();
        partition.set_lag_limit(core, Some(LIMIT)).unwrap();
        world.idle_for(millis(500));
        Broadcast {
            world,
            publisher,
            partition,
            subscribers,
        }
    }

    /// Sends a record in each millisecond of `span`. After a refusal it tries again only at an
    /// event. Returns the longest hold-up.
    fn publish(&mut self, span: Duration) -> Duration {
        let (mut last, mut longest, mut may_write) = (self.world.now(), Duration::ZERO, true);
        self.world.run_for(span, |world| {
            may_write |= world.events(self.publisher).drain(..).count() > 0;
            if may_write && world.now() >= last + millis(1) {
                let core = world.core(self.publisher);
                may_write = core
                    .send(self.partition.broadcast(), &[7; SEGMENT / 2])
                    .is_ok();
                if may_write {
                    longest = longest.max(world.now() - last);
                    last = world.now();
                }
            }
            world.wake_within(self.publisher, millis(1));
            for (core, _, gate) in &mut self.subscribers {
                while let Ok(Some(_)) = gate.read(world.core(*core)) {}
            }
        });
        longest.max(self.world.now() - last)
    }

    fn lagged(&self) -> u64 {
        self.world.metrics(self.publisher).counters.lagged_channels
    }
}

#[test]
fn the_others_go_on_without_a_subscriber_that_is_dead_or_silent() {
    let path = Path::new(millis(1), 400_000_000);
    let roomy = defaults().arena_bytes(8 << 20);
    // Its queue, its link or the arena refuses the broadcast first.
    let limits = [
        roomy.clone().max_per_channel(2),
        roomy.clone().batch_bytes(SEGMENT),
        roomy,
        defaults().arena_bytes(16 * SEGMENT as u64),
    ];
    for (case, config) in limits.iter().enumerate() {
        for is_dead in [true, false] {
            let mut broadcast = Broadcast::new(config, [path; 2]);
            broadcast.publish(millis(100));
            let (core, link, _gate) = broadcast.subscribers.remove(0);

            broadcast.world.freeze(core, millis(60_000));
            if is_dead {
                let (way, reset) = (Way::There, Mishap::Reset);
                broadcast.world.cut(link.address.unwrap(), way, reset);
            }

            let held_up = broadcast.publish(millis(500));
            assert!(
                held_up < LIMIT + millis(25),
                "{held_up:?} in {case} {is_dead}"
            );
            assert_eq!(broadcast.lagged(), 1);
        }
    }
}

#[test]
fn a_subscriber_that_only_waits_for_its_link_is_not_a_laggard() {
    let config = defaults().arena_bytes(8 << 20).batch_bytes(SEGMENT);
    let slow = Path {
        buffer_bytes: SEGMENT,
        ..Path::new(millis(10), 40_000_000)
    };
    let mut broadcast = Broadcast::new(&config, [slow, Path::new(millis(1), 100_000_000)]);

    for _ in 0..3 {
        broadcast.publish(millis(1500));
        broadcast.world.freeze(broadcast.publisher, 4 * LIMIT);
        broadcast.world.idle_for(4 * LIMIT + millis(1));
    }

    assert_eq!(broadcast.lagged(), 0);
}
