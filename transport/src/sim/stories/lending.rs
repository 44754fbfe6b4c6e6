//! A busy channel gets the floating credit that an idle one holds, once that has come back.

use super::story::{Consumer, Story, flink, millis, wide};

const IDLE: usize = 0;
const BUSY: usize = 1;

/// The idle channel holds four floating credits, and the busy one has just been flooded.
fn with_an_idle_holder(lending: bool) -> Story {
    let mut story = Story::new(&flink().bonus(true).lending(lending), wide(millis(10)), 2);
    story.write(IDLE, 1);
    story.run_for(millis(100));
    assert_eq!(story.sender(IDLE).credit, 6);
    story.consumer = Consumer::Stopped;
    story.flood(BUSY);
    story
}

#[test]
fn idle_floating_credit_is_lent_and_exclusive_credit_is_not() {
    for (lending, held, recalls, returned) in [(false, [6, 6], 0, 0), (true, [2, 10], 1, 4)] {
        let mut story = with_an_idle_holder(lending);

        story.run_for(millis(100));

        assert_eq!([story.held(IDLE), story.held(BUSY)], held);
        assert_eq!(story.sender(IDLE).credit, held[IDLE]);
        let counters = story.counters();
        assert_eq!(
            (counters.lending_recalls, counters.credits_returned),
            (recalls, returned)
        );
    }
}

#[test]
fn nothing_is_lent_until_the_sender_has_returned_it() {
    let mut story = with_an_idle_holder(true);
    story.run_until(|story| story.counters().lending_recalls == 1);

    let took = story.run_until(|story| story.held(BUSY) > 6);

    assert!(took >= millis(10), "{took:?}");
}

#[test]
fn a_recall_that_crosses_data_takes_only_what_is_left() {
    for (spent, returned) in [(6, 0), (4, 2)] {
        let mut story = with_an_idle_holder(true);
        story.run_until(|story| story.counters().lending_recalls == 1);

        story.write(IDLE, spent);
        story.run_for(millis(11));
        assert_eq!(story.receiver(IDLE).buffers_in_use, spent as u64);
        assert_eq!(story.counters().credits_returned, returned);

        story.write(BUSY, 0);
        story.consumer = Consumer::Takes(millis(0));
        story.run_for(millis(100));
        assert_eq!(story.read(IDLE), 1 + spent as u64);
        for channel in [IDLE, BUSY] {
            assert_eq!(story.sender(channel).credit, story.held(channel));
        }
    }
}

#[test]
fn a_channel_that_keeps_sending_is_not_asked() {
    let mut story = with_an_idle_holder(true);
    story.consumer = Consumer::Takes(millis(0));
    story.write(IDLE, 1);
    story.run_for(millis(5));

    for _ in 0..50 {
        story.write(IDLE, 1);
        story.run_for(millis(5));
    }

    assert_eq!(story.counters().lending_recalls, 0);
}
