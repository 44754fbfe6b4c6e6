//! Credit ahead of the backlog, and a wider window for a channel that only waits for credit.

use super::story::{Consumer, Story, defaults, flink, millis, wide};

#[test]
fn an_active_channel_gets_credit_ahead_of_its_backlog_and_an_idle_one_does_not() {
    for (bonus, credit) in [(false, 2), (true, 6)] {
        let mut story = Story::new(&flink().bonus(bonus), wide(millis(10)), 2);

        story.write(0, 1);
        story.run_for(millis(20));

        assert_eq!(
            (story.sender(0).credit, story.sender(1).credit),
            (credit, 2)
        );
        assert_eq!(story.counters().bonus_credits > 0, bonus);
    }
}

#[test]
fn the_bonus_leaves_half_of_the_floating_segments_for_backlogs() {
    let mut story = Story::new(&flink().bonus(true), wide(millis(10)), 6);
    (0..5).for_each(|channel| story.write(channel, 1));
    story.run_for(millis(20));
    assert_eq!(
        (0..5).map(|channel| story.held(channel)).sum::<u64>(),
        5 * 2 + 4
    );

    story.consumer = Consumer::Stopped;
    story.flood(5);
    story.run_for(millis(50));

    assert_eq!(story.held(5), 2 + 4);
}

/// A flooded channel whose sender polls only every 5 ms, so that credit waits for it, after 1 s.
pub(super) fn with_a_seldom_polling_sender(bonus: bool, consumer: Consumer) -> Story {
    let config = defaults().arena_bytes(8 << 20).bonus(bonus);
    let mut story = Story::new(&config, wide(millis(0)), 1);
    story.consumer = consumer;
    story.world.spin(story.near, Some(millis(5)));
    story.flood(0);
    story.run_for(millis(1000));
    story
}

#[test]
fn a_channel_that_waits_for_credit_and_not_for_its_consumer_gets_a_wider_window() {
    let (fast, slow) = (Consumer::Takes(millis(0)), Consumer::Takes(millis(2)));
    let window = |bonus, consumer| {
        with_a_seldom_polling_sender(bonus, consumer)
            .receiver(0)
            .window
    };

    let widened = window(true, fast);

    assert!((20..=100).contains(&widened), "{widened}");
    assert_eq!(window(false, fast), 10);
    assert_eq!(window(true, slow), 10);
}

#[test]
fn a_sender_that_spends_its_whole_window_at_once_shows_no_backlog_and_still_gets_more() {
    let mut story = Story::new(&defaults().exclusive(10), wide(millis(0)), 1);

    for _ in 0..10 {
        story.write(0, 10);
        story.run_for(millis(20));
        assert_eq!(story.receiver(0).pending_buffers, 0);
    }

    assert!(story.counters().window_growths > 0 && story.receiver(0).window <= 12);
}
