//! A broadcast that skips: the publisher is never refused, and each gap is told exactly.

use std::time::Duration;

use super::story::{defaults, micros, millis, wide};
use crate::sim::{CoreId, Link, Mishap, Way, World};
use crate::{ChannelEvent, Config, Gate, Item, Partition};

const RECORD_BYTES: usize = 2000;

struct Subscriber {
    core: CoreId,
    link: Link,
    gate: Gate,
    /// How many items it reads for each record that is published.
    pace: f64,
    allowance: f64,
    /// The number of the record that is due.
    next: u64,
    missed: u64,
    gaps: u64,
}

struct Feed {
    world: World,
    publisher: CoreId,
    partition: Partition,
    subscribers: Vec<Subscriber>,
    published: u64,
}

impl Feed {
    fn new(publisher: &Config, subscribers: usize) -> Feed {
        let mut world = World::new(1);
        let publisher = world.node(publisher);
        let subscribe = |_| {
            let core = world.node(&defaults());
            let link = world.link(core, publisher, wide(micros(100)));
            let gate = world.core(core).gate([(link.there, "ticks")]).unwrap();
            Subscriber {
                core,
                link,
                gate,
                pace: f64::INFINITY,
                allowance: 0.0,
                next: 0,
                missed: 0,
                gaps: 0,
            }
        };
        let subscribers: Vec<_> = (0..subscribers).map(subscribe).collect();
        let core = world.core(publisher);
        let names = subscribers.iter().map(|it| (it.link.back, "ticks"));
        let partition = core.partition(names).unwrap();
        partition.set_skip_laggards(core, true).unwrap();
        world.idle_for(millis(10));
        Feed {
            world,
            publisher,
            partition,
            subscribers,
            published: 0,
        }
    }

    /// Publishes four records in each 200 µs.
    fn publish(&mut self, records: u64) {
        for _ in 0..records {
            let mut record = [0; RECORD_BYTES];
            record[..8].copy_from_slice(&self.published.to_le_bytes());
            let core = self.world.core(self.publisher);
            core.send(self.partition.broadcast(), &record).unwrap();
            self.published += 1;
            if self.published.is_multiple_of(4) {
                self.read_after(micros(200));
            }
        }
    }

    fn read_after(&mut self, span: Duration) {
        self.world.idle_for(span);
        for it in self.subscribers.iter_mut().filter(|it| it.pace > 0.0) {
            it.allowance = it.allowance.min(1.0) + 4.0 * it.pace;
            while it.allowance >= 1.0
                && let Some(item) = it.gate.read(self.world.core(it.core)).unwrap()
            {
                it.allowance -= 1.0;
                match item {
                    Item::Record(record) => {
                        assert_eq!(record[..8], it.next.to_le_bytes());
                        it.next += 1;
                    }
                    Item::Event {
                        event: ChannelEvent::Skipped { records, events: 0 },
                        ..
                    } => {
                        (it.next, it.missed, it.gaps) =
                            (it.next + records, it.missed + records, it.gaps + 1)
                    }
                    other => panic!("the story has no place for {other:?}"),
                }
            }
        }
    }

    /// With nothing more published, every subscriber can account for every record.
    fn catch_up(&mut self) {
        self.subscribers
            .iter_mut()
            .for_each(|it| it.pace = f64::INFINITY);
        (0..100).for_each(|_| self.read_after(millis(5)));
        assert!(self.subscribers.iter().all(|it| it.next == self.published));
    }
}

#[test]
fn a_slow_subscriber_gets_long_stretches_and_a_quick_one_gets_all() {
    let mut feed = Feed::new(&defaults().arena_bytes(8 << 20), 3);
    (feed.subscribers[1].pace, feed.subscribers[2].pace) = (0.25, 0.0);

    feed.publish(8000);
    feed.catch_up();

    let [quick, slow, stopped] = &feed.subscribers[..] else {
        unreachable!()
    };
    assert_eq!((quick.gaps, stopped.gaps), (0, 1));
    assert!((2..20).contains(&slow.gaps), "{}", slow.gaps);
    assert!(
        feed.published - slow.missed >= 2000,
        "it was never kept idle"
    );
    let counters = feed.world.metrics(feed.publisher).counters;
    assert_eq!(counters.skipped_records, slow.missed + stopped.missed);
}

#[test]
fn a_subscriber_that_has_caught_up_misses_nothing_more() {
    let mut feed = Feed::new(&defaults(), 1);
    feed.subscribers[0].pace = 0.0;
    feed.publish(2000);
    feed.catch_up();

    feed.publish(2000);
    feed.catch_up();

    assert_eq!(feed.subscribers[0].gaps, 1);
}

#[test]
fn subscribers_that_stop_one_by_one_leave_a_small_arena_to_the_quick_one() {
    // Their queues would take twice the arena.
    let mut feed = Feed::new(&defaults().arena_bytes(4 << 20), 25);

    for stopped in 1..25 {
        feed.subscribers[stopped].pace = 0.0;
        feed.publish(200);
    }
    feed.publish(1000);
    feed.catch_up();

    assert_eq!(feed.subscribers[0].missed, 0);
    assert!(feed.subscribers[1..].iter().all(|it| it.missed > 0));
}

#[test]
fn a_subscriber_that_is_silent_or_cut_off_holds_up_nobody_and_is_told_when_it_is_back() {
    for is_cut in [false, true] {
        let mut feed = Feed::new(&defaults(), 2);
        let core = feed.world.core(feed.publisher);
        feed.partition.set_lag_limit(core, Some(millis(1))).unwrap();
        feed.publish(100);
        let silent = &mut feed.subscribers[1];
        silent.pace = 0.0;

        feed.world.freeze(silent.core, millis(100));
        if is_cut {
            let address = silent.link.address.unwrap();
            feed.world.cut(address, Way::There, Mishap::Reset);
        }
        feed.publish(2000);
        feed.world.idle_for(millis(500));
        feed.catch_up();

        assert_eq!([0, 1].map(|it| feed.subscribers[it].gaps), [0, 1]);
    }
}
