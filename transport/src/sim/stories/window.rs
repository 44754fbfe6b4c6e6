//! The automatic window follows the consumer's rate and the link's round trip, up and down.

use super::story::{Consumer, SEGMENT, Story, defaults, millis};
use crate::Config;
use crate::sim::Path;

const GIGABIT: u64 = 1_000_000_000;
/// What that link carries in a second.
pub(super) const LINK_BYTES: f64 = GIGABIT as f64 / 8.0;

/// One flooded channel on a 1 Gbit/s link with a 20 ms round trip.
pub(super) fn on_a_long_link(config: &Config) -> Story {
    let mut story = Story::new(config, Path::new(millis(20), GIGABIT), 1);
    story.flood(0);
    story
}

fn roomy() -> Config {
    defaults().arena_bytes(16 << 20)
}

#[test]
fn the_default_configuration_fills_a_long_link_within_two_seconds() {
    let mut story = on_a_long_link(&Config::default());

    story.run_for(millis(400));

    assert!(story.throughput(millis(200)) >= 0.9 * LINK_BYTES);
    assert!(story.counters().window_growths > 0);
    // The link itself holds 76 segments.
    assert!((76..=4 * 76).contains(&story.receiver(0).window));
}

#[test]
fn a_slow_consumers_window_stays_small() {
    let mut story = on_a_long_link(&roomy());
    story.consumer = Consumer::Takes(millis(10));

    let throughput = story.throughput(millis(10_000));

    assert!(throughput >= 0.99 * 100.0 * SEGMENT as f64);
    assert_eq!(
        (story.receiver(0).window, story.counters().window_growths),
        (10, 0)
    );
    assert!(story.held(0) <= 10 && story.sender(0).pending_buffers <= 10);
}

#[test]
fn a_slow_link_earns_no_window_to_fill_its_sockets_with() {
    let mut story = Story::new(&roomy(), Path::new(millis(2), GIGABIT / 100), 1);
    story.flood(0);

    story.run_for(millis(10_000));

    assert!(story.read(0) > 370 && story.receiver(0).window <= 12);
}

#[test]
fn a_consumer_that_reads_in_bursts_earns_no_more_than_its_rate() {
    let mut story = on_a_long_link(&roomy());
    for _ in 0..30 {
        story.consumer = Consumer::Stopped;
        story.run_for(millis(200));
        story.consumer = Consumer::Takes(millis(0));
        story.run_for(millis(1));
    }

    assert_eq!(story.receiver(0).window, 10);
}

#[test]
fn the_window_shrinks_when_its_consumer_slows_down() {
    let mut story = on_a_long_link(&roomy());
    story.run_until(|story| story.receiver(0).window > 80);

    story.consumer = Consumer::Takes(millis(10));
    story.run_for(millis(5000));

    assert_eq!(story.receiver(0).window, 10);
    assert!(story.held(0) <= 10 && story.sender(0).pending_buffers <= 10);
}

#[test]
fn a_channel_that_goes_idle_gives_its_window_back_to_the_arena() {
    let mut story = on_a_long_link(&roomy());
    story.run_until(|story| story.receiver(0).window > 80);

    story.write(0, 0);
    story.run_for(millis(3000));

    assert_eq!((story.receiver(0).window, story.held(0)), (10, 2));
    for core in [story.near, story.far] {
        let metrics = story.world.metrics(core);
        assert!(
            metrics.segments - metrics.segments_free <= 6,
            "{:?}",
            metrics.pools
        );
    }
}

#[test]
fn a_limit_that_the_user_sets_holds() {
    for (config, most) in [
        (roomy().max_per_channel(20), 20),
        (roomy().floating(12), 2 + 12),
    ] {
        let mut story = on_a_long_link(&config);

        story.run_for(millis(500));

        assert_eq!(story.held(0), most);
    }
}

#[test]
fn the_window_grows_only_out_of_the_arenas_spare_segments() {
    let receiver = defaults().arena_bytes(32 * SEGMENT as u64);
    let mut story = Story::between(&roomy(), &receiver, Path::new(millis(20), GIGABIT), 1);
    story.flood(0);

    story.run_for(millis(500));

    assert!((26..=28).contains(&story.held(0)), "{}", story.held(0));
}
