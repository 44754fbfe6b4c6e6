//! Real paths: a round trip that changes, bursts after a rest, and priority where the link is slow.

use std::time::Duration;

use super::story::{SEGMENT, Story, defaults, millis, wide};
use crate::sim::{CoreId, Link, Path, World};
use crate::{Config, Gate, Item, Partition};

const MEGABIT: u64 = 1_000_000;

fn roomy() -> Config {
    defaults().arena_bytes(16 << 20)
}

fn share_of(bits_per_second: u64, bytes_per_second: f64) -> f64 {
    8.0 * bytes_per_second / bits_per_second as f64
}

#[test]
fn a_window_follows_a_round_trip_that_rises() {
    const RATE: u64 = 400 * MEGABIT;
    for before in [100, 1100, 2050, 2900].map(millis) {
        let mut story = Story::new(&roomy(), Path::new(millis(1), RATE), 1);
        story.flood(0);
        story.run_for(before);

        story.set_path(Path::new(millis(20), RATE));
        story.run_for(millis(4500));

        let share = share_of(RATE, story.throughput(millis(500)));
        assert!(share > 0.85, "{share} after {before:?}");
    }
}

#[test]
fn a_window_follows_a_round_trip_that_falls() {
    let mut story = Story::new(&roomy(), Path::new(millis(40), 200 * MEGABIT), 1);
    story.flood(0);
    story.run_for(millis(1500));
    assert!(story.receiver(0).window > 50);

    story.set_path(Path::new(millis(1), 200 * MEGABIT));
    story.run_for(millis(8000));

    assert_eq!(story.receiver(0).window, 10);
}

#[test]
fn a_full_links_queue_does_not_feed_its_window_and_its_probes_cost_little() {
    const RATE: u64 = 100 * MEGABIT;
    let mut story = Story::new(&roomy(), Path::new(millis(40), RATE), 1);
    story.flood(0);
    story.run_for(millis(1000));

    let share = share_of(RATE, story.throughput(millis(30_000)));

    assert!(share > 0.96, "{share}");
    // The link itself holds 15 segments.
    assert!(story.receiver(0).window <= 3 * 15);
}

#[test]
fn a_burst_after_a_rest_takes_under_two_round_trips_more_than_the_path_needs() {
    const BURST: usize = 4 << 20;
    let gigabit = |round_trip| Path::new(round_trip, 1000 * MEGABIT);
    for path in [10, 20, 100]
        .map(millis)
        .into_iter()
        .flat_map(|it| [gigabit(it), wide(it)])
    {
        let mut story = Story::new(&roomy(), path, 1);
        let sending = Duration::from_secs_f64(share_of(path.bits_per_second, BURST as f64));
        for (bursts, rest) in (1..).zip([0, 100, 200, 200, 200, 5000].map(millis)) {
            story.run_for(rest);
            story.write(0, BURST / SEGMENT);

            let took = story.run_until(|it| it.read(0) == bursts * (BURST / SEGMENT) as u64);

            let extra = (took - sending - path.delay).div_duration_f64(2 * path.delay);
            assert!(extra < 2.0, "{extra} in burst {bursts} on {path:?}");
        }
    }
}

/// Bulk channels that are flooded, both ways if asked, beside one with priority.
struct Mixed {
    world: World,
    link: Link,
    ends: Vec<(CoreId, Partition, Gate)>,
    both_ways: bool,
    bulk_bytes: usize,
    longest_wait: Duration,
}

impl Mixed {
    fn new(path: Path, both_ways: bool) -> Mixed {
        let mut world = World::new(1);
        let config = defaults().arena_bytes(32 << 20);
        let (client, server) = (world.node(&config), world.node(&config));
        let link = world.link(client, server, path);
        let ends = [(client, link.there), (server, link.back)].map(|(id, link)| {
            let names = ["urgent", "a", "b", "c"].map(|name| (link, name));
            let core = world.core(id);
            (
                id,
                core.partition(names).unwrap(),
                core.gate(names).unwrap(),
            )
        });
        world.idle_for(millis(1) + 10 * path.delay);
        Mixed {
            world,
            link,
            ends: ends.into(),
            both_ways,
            bulk_bytes: 0,
            longest_wait: Duration::ZERO,
        }
    }

    fn with_priority(path: Path) -> Mixed {
        let mut mixed = Mixed::new(path, false);
        let (id, partition, _) = &mixed.ends[0];
        let core = mixed.world.core(*id);
        core.set_priority(partition.channels()[0], true).unwrap();
        mixed
    }

    /// Sends an urgent record, if `urgent`, and then runs for `span`.
    fn run_for(&mut self, span: Duration, urgent: bool) {
        if urgent {
            let stamp = self.world.now().as_nanos() as u64;
            let (id, partition, _) = &self.ends[0];
            let core = self.world.core(*id);
            core.send(partition.channels()[0], &stamp.to_le_bytes())
                .unwrap();
        }
        self.world.run_for(span, |world| {
            let now = world.now();
            for (side, (id, partition, gate)) in self.ends.iter_mut().enumerate() {
                let core = world.core(*id);
                for channel in &partition.channels()[1..] {
                    while (side == 0 || self.both_ways)
                        && core.send(*channel, &[0; SEGMENT]).is_ok()
                    {}
                }
                while let Some(Item::Record(record)) = gate.read(core).unwrap() {
                    match record[..].try_into() {
                        Ok(stamp) => {
                            let wait = now - Duration::from_nanos(u64::from_le_bytes(stamp));
                            self.longest_wait = self.longest_wait.max(wait);
                        }
                        Err(_) => self.bulk_bytes += record.len(),
                    }
                }
            }
        });
    }

    /// With an urgent record in each `gap`, returns the longest wait and the bulk bytes a second.
    fn measure(&mut self, span: Duration, gap: Duration) -> (Duration, f64) {
        (self.bulk_bytes, self.longest_wait) = (0, Duration::ZERO);
        for _ in 0..span.as_nanos() / gap.as_nanos() {
            self.run_for(gap, true);
        }
        (
            self.longest_wait,
            self.bulk_bytes as f64 / span.as_secs_f64(),
        )
    }
}

#[test]
fn an_active_priority_channel_waits_little_and_leaves_the_link_full() {
    for (round_trip, megabits) in [(2, 10), (20, 100), (100, 100), (1, 1000), (20, 1000)] {
        let path = Path::new(millis(round_trip), megabits * MEGABIT);
        let mut mixed = Mixed::with_priority(path);
        mixed.measure(millis(200) + 30 * path.delay, millis(10));

        let (wait, bulk) = mixed.measure(millis(100_000 / megabits).max(millis(200)), millis(10));

        let sending = Duration::from_secs_f64(share_of(path.bits_per_second, 131_072.0));
        let share = share_of(path.bits_per_second, bulk);
        assert!(
            wait < path.delay + path.delay / 4 + sending,
            "{wait:?} on {path:?}"
        );
        assert!(share > 0.9, "{share} on {path:?}");
    }
}

#[test]
fn a_priority_channel_does_not_cap_a_fast_link() {
    let path = Path::new(Duration::from_micros(150), 40_000 * MEGABIT);
    let mut mixed = Mixed::with_priority(path);
    mixed.measure(millis(10), millis(1));

    let share = share_of(path.bits_per_second, mixed.measure(millis(10), millis(1)).1);

    assert!(share > 0.9, "{share}");
}

#[test]
fn a_priority_channel_that_seldom_sends_waits_a_bounded_time_too() {
    let mut mixed = Mixed::with_priority(Path::new(millis(10), 20 * MEGABIT));

    let (wait, bulk) = mixed.measure(millis(10_000), millis(1000));

    // Its three neighbours' windows alone would be 390 ms of queue.
    assert!(wait < millis(5 + 2 + 20 + 70), "{wait:?}");
    assert!(share_of(20 * MEGABIT, bulk) > 0.9);
}

#[test]
fn a_link_that_is_full_both_ways_follows_its_round_trip() {
    const RATE: u64 = 200 * MEGABIT;
    let mut mixed = Mixed::new(Path::new(millis(1), RATE), true);
    mixed.run_for(millis(2500), false);

    let address = mixed.link.address.unwrap();
    mixed.world.set_path(address, Path::new(millis(100), RATE));
    mixed.run_for(millis(5000), false);

    mixed.bulk_bytes = 0;
    mixed.run_for(millis(1000), false);
    let share = share_of(2 * RATE, mixed.bulk_bytes as f64);
    assert!(share > 0.8, "{share}");
}
