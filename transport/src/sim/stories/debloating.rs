//! Debloating keeps the data in flight to what the consumer takes in the target time.

use std::time::Duration;

use super::story::{Consumer, Story, defaults, micros, millis, wide};

pub(super) const TARGET: Duration = Duration::from_secs(1);

/// Flooded channels whose consumer takes `pace` for a record of 250 bytes, after 10 s.
pub(super) fn behind_a_slow_consumer(debloat: bool, channels: usize, pace: Duration) -> Story {
    let mut story = Story::new(&defaults().debloat(debloat), wide(millis(1)), channels);
    (story.record_bytes, story.consumer) = (250, Consumer::Takes(pace));
    (0..channels).for_each(|channel| story.flood(channel));
    story.run_for(millis(10_000));
    story
}

#[test]
fn the_target_holds_for_a_gate_of_several_channels() {
    let mut story = behind_a_slow_consumer(true, 4, millis(2));

    let took = story.time_barrier();

    assert!((TARGET / 2..2 * TARGET).contains(&took), "{took:?}");
    assert!(story.counters().debloat_announcements > 0);
}

#[test]
fn the_size_falls_again_when_the_consumer_slows_down() {
    let mut story = behind_a_slow_consumer(true, 1, millis(1));

    story.consumer = Consumer::Takes(millis(10));
    story.run_for(millis(30_000));

    let took = story.time_barrier();
    assert!(took < 2 * TARGET, "{took:?}");
}

#[test]
fn a_fast_consumer_gets_whole_segments() {
    let config = defaults().debloat(true).debloat_period(millis(2));
    let mut story = Story::new(&config, wide(millis(1)), 1);
    (story.record_bytes, story.consumer) = (1020, Consumer::Takes(micros(50)));
    story.flood(0);
    let records_to_a_segment = |story: &Story| {
        let end = story.sender(0);
        end.pending_records / end.pending_buffers
    };
    story.run_for(millis(1));
    assert_eq!(records_to_a_segment(&story), 1);

    story.run_for(millis(200));

    assert!(records_to_a_segment(&story) >= 28);
}
