//! Credit gathers before it is announced, but never at the sender's cost.

use std::time::Duration;

use super::story::{Consumer, Story, flink, micros, millis, wide};

/// A receiver that never sleeps holds `unread` segments of a window that is all exclusive.
fn holding(unread: usize, window: u32, batch: Option<u32>, round_trip: Duration) -> Story {
    let config = flink().exclusive(window).max_per_channel(window);
    let mut story = Story::new(&config.credit_batch(batch), wide(round_trip), 1);
    story.consumer = Consumer::Stopped;
    story.write(0, unread);
    story.run_for(millis(1) + 2 * round_trip);
    story.world.spin(story.far, Some(micros(10)));
    story
}

/// The credit frames that it takes to read 16 segments.
fn frames(mut story: Story) -> u64 {
    story.consumer = Consumer::Takes(micros(40));
    story.run_for(micros(900));
    assert_eq!(story.receiver(0).buffers_in_use, 0);
    story.counters().credit_frames
}

#[test]
fn credit_is_announced_in_batches_of_the_size_that_was_set() {
    let with = |batch| frames(holding(16, 32, Some(batch), millis(1)));

    assert_eq!([with(1), with(4), with(16)], [16, 4, 1]);
}

#[test]
fn the_automatic_batch_grows_with_the_round_trip() {
    let at = |round_trip| frames(holding(16, 32, None, millis(round_trip)));

    assert_eq!([at(1), at(10), at(30)], [16 / 2, 16 / 4, 16 / 8]);
}

#[test]
fn a_batch_is_at_most_half_the_window() {
    assert_eq!(frames(holding(16, 17, Some(1000), millis(1))), 2);
}

#[test]
fn a_sender_that_has_no_credit_gets_the_first_at_once() {
    let mut story = holding(16, 16, Some(8), millis(1));

    story.consumer = Consumer::Takes(micros(400));
    story.run_for(micros(450));

    assert_eq!(story.receiver(0).credit, 1);
}

#[test]
fn a_part_batch_leaves_after_a_millisecond_or_when_the_core_goes_to_sleep() {
    for sleeps in [false, true] {
        let mut story = holding(3, 16, Some(8), millis(1));
        story.consumer = Consumer::Takes(Duration::ZERO);
        story.run_for(micros(100));
        assert_eq!(story.receiver(0).credit, 13);
        assert!(story.counters().credits_batched > 0);

        if sleeps {
            story.world.spin(story.far, None);
        }
        let took = story.run_until(|story| story.receiver(0).credit == 16);

        assert!(
            took < if sleeps { micros(20) } else { millis(1) },
            "{took:?}"
        );
    }
}
