//! A channel with a backlog and no credit is reported at both ends, with the cause.

use super::story::{Consumer, Story, flink, millis, wide};
use crate::StallCause::{ConsumerNotReading, PeerSilent, PoolExhausted, SegmentsHeld};

fn flooded(config: &crate::Config, consumer: Consumer) -> Story {
    let mut story = Story::new(config, wide(millis(1)), 2);
    story.consumer = consumer;
    story.flood(0);
    story
}

#[test]
fn a_consumer_that_does_not_read_is_named_once_and_only_after_the_threshold() {
    let mut story = flooded(&flink(), Consumer::Stopped);
    story.run_for(millis(1000));
    assert_eq!(story.stalls(), [[], []]);

    story.run_for(millis(300));
    assert_eq!(story.stalls(), [[(0, ConsumerNotReading)]; 2]);

    story.run_for(millis(60_000));
    assert_eq!(story.counters().stalls, 1);
    assert_eq!(story.sender(0).stall, Some(ConsumerNotReading));
}

#[test]
fn the_watchdog_can_be_turned_off() {
    let mut story = flooded(&flink().watchdog(None), Consumer::Stopped);

    story.run_for(millis(5000));

    assert_eq!(story.stalls(), [[], []]);
}

#[test]
fn a_slow_consumer_is_no_stall() {
    let mut story = flooded(&flink(), Consumer::Takes(millis(500)));

    story.run_for(millis(10_000));

    assert_eq!(story.stalls(), [[], []]);
}

#[test]
fn segments_that_the_user_holds_are_named_and_never_taken() {
    let mut story = flooded(&flink(), Consumer::Stopped);
    story.run_for(millis(1500));

    story.consumer = Consumer::Hoards;
    story.run_for(millis(1500));
    assert_eq!(
        story.stalls(),
        [[(0, ConsumerNotReading), (0, SegmentsHeld)]; 2]
    );
    assert_eq!((story.hoard.len(), story.held(0)), (10, 10));

    story.hoard.clear();
    story.run_for(millis(10));
    assert_eq!(
        (story.sender(0).stall, story.receiver(0).stall),
        (None, None)
    );
}

#[test]
fn an_exhausted_pool_is_named_for_the_channel_that_gets_nothing() {
    let mut story = flooded(&flink().exclusive(0), Consumer::Hoards);
    story.run_for(millis(100));

    story.write(1, 1);
    story.run_for(millis(1500));

    assert_eq!(story.stalls(), [[(0, SegmentsHeld), (1, PoolExhausted)]; 2]);
}

#[test]
fn a_silent_peer_is_named_by_the_sender_before_the_link_is_given_up() {
    let mut story = flooded(&flink(), Consumer::Takes(millis(0)));
    story.run_for(millis(10));

    story.world.freeze(story.far, millis(3500));
    story.consumer = Consumer::Stopped;
    story.run_for(millis(3000));
    assert_eq!(story.stalls()[0], [(0, PeerSilent)]);

    story.write(0, 0);
    story.consumer = Consumer::Takes(millis(0));
    story.run_for(millis(1000));
    assert_eq!(
        (story.sender(0).stall, story.counters().reconnects),
        (None, 0)
    );
}

#[test]
fn a_stall_takes_back_the_credit_that_others_leave_unused() {
    let mut story = Story::new(&flink().bonus(true), wide(millis(1)), 2);
    story.write(1, 1);
    story.run_for(millis(10));
    story.consumer = Consumer::Hoards;
    story.flood(0);
    story.run_for(millis(900));
    assert_eq!([story.held(0), story.held(1)], [6, 6]);

    story.run_for(millis(500));

    assert_eq!([story.held(0), story.held(1)], [10, 2]);
}
