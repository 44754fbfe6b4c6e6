//! Flink's rules: exclusive and floating credit, the cap, and channels with no exclusive segment.

use super::story::{Consumer, Story, flink, millis, wide};

#[test]
fn a_channel_starts_with_its_exclusive_segments_and_they_always_return_to_it() {
    let config = flink().exclusive(3).floating(0);
    let mut story = Story::new(&config, wide(millis(10)), 2);
    assert_eq!([story.sender(0).credit, story.sender(1).credit], [3, 3]);

    story.flood(0);
    story.write(1, 7);
    story.run_for(millis(100));

    assert_eq!((story.read(0), story.read(1)), (30, 7));
    assert_eq!((story.held(0), story.sender(1).credit), (3, 3));
    assert_eq!(story.counters().floating_credits, 0);
}

#[test]
fn the_receiver_aims_for_the_backlog_and_the_exclusive_segments() {
    for (backlog, free) in [(5, 7), (12, 10)] {
        let sender = flink().max_per_channel(20);
        let mut story = Story::between(&sender, &flink(), wide(millis(10)), 1);

        story.write(0, 2 + backlog);
        story.run_for(millis(9));

        let end = story.receiver(0);
        assert_eq!((end.pending_buffers, end.credit), (backlog as u64, free));
        assert!(story.counters().floating_credits >= free - 2);
    }
}

#[test]
fn floating_segments_that_are_not_needed_go_back_to_the_gate() {
    let mut story = Story::new(&flink(), wide(millis(10)), 2);
    story.write(0, 30);
    story.run_for(millis(100));
    assert_eq!((story.read(0), story.held(0)), (30, 2));

    story.consumer = Consumer::Stopped;
    story.flood(1);
    story.run_for(millis(100));

    assert_eq!(story.held(1), 10);
}

#[test]
fn channels_that_wait_for_floating_segments_are_served_in_order_of_arrival() {
    let mut story = Story::new(&flink().exclusive(0).floating(1), wide(millis(10)), 4);
    story.consumer = Consumer::Stopped;
    for channel in [0, 3, 1, 2] {
        story.write(channel, 1);
        story.run_for(millis(20));
    }

    story.consumer = Consumer::Takes(millis(0));

    for (served, channel) in [0, 3, 1, 2].into_iter().enumerate() {
        story.run_until(|story| story.read(channel) == 1);
        let read: u64 = (0..4).map(|channel| story.read(channel)).sum();
        assert_eq!(read, served as u64 + 1);
    }
}

#[test]
fn busy_channels_share_the_floating_segments_evenly() {
    let mut story = Story::new(&flink(), wide(millis(10)), 2);
    story.flood(0);
    story.run_for(millis(100));
    let head_start = story.read(0);

    story.flood(1);
    story.run_for(millis(1000));

    let (first, second) = (story.read(0) - head_start, story.read(1));
    assert!(first + second >= 1150, "{first} and {second}");
    assert!(first.abs_diff(second) < 120, "{first} and {second}");
}

#[test]
fn the_cap_bounds_a_stalled_channel_at_both_ends_and_leaves_the_rest_to_others() {
    let mut story = Story::new(&flink().max_per_channel(4), wide(millis(10)), 2);
    story.consumer = Consumer::Stopped;

    story.flood(0);
    story.run_for(millis(100));
    story.flood(1);
    story.run_for(millis(100));

    for channel in [0, 1] {
        let queued = story.sender(channel).pending_buffers;
        assert_eq!((queued, story.held(channel)), (4, 4));
        assert_eq!(story.receiver(channel).window, 4);
    }
}

#[test]
fn with_no_exclusive_segment_credit_is_exactly_what_will_be_used() {
    let mut story = Story::new(&flink().exclusive(0).bonus(true), wide(millis(10)), 20);
    let taken = |story: &Story| {
        let pool = story.world.metrics(story.far).pools.remove(0);
        pool.set_aside + pool.in_use
    };
    assert_eq!(taken(&story), 0);

    story.write(7, 3);
    story.run_for(millis(9));
    assert_eq!((story.receiver(7).credit, taken(&story)), (3, 3));

    story.run_for(millis(20));
    assert_eq!((story.read(7), taken(&story)), (3, 0));
    assert_eq!(story.counters().floating_credits, 3);
}

#[test]
fn a_trickle_never_waits_a_round_trip_for_credit() {
    let mut story = Story::new(&flink().floating(0), wide(millis(10)), 1);
    story.record_bytes = 200;

    for _ in 0..500 {
        story.write(0, 1);
        story.run_for(millis(1));
        assert!(story.latency < millis(6));
    }

    assert!(story.read(0) > 490 && story.counters().credit_frames <= 3);
}

#[test]
fn after_its_traffic_a_core_wakes_only_for_the_heartbeat() {
    let config = super::story::defaults()
        .debloat(true)
        .buffer_timeout(millis(1));
    let mut story = Story::new(&config, wide(millis(10)), 8);
    (0..8).for_each(|channel| story.write(channel, 30));
    story.run_for(millis(5000));

    let end = story.world.now() + millis(10_000);
    let turns = std::iter::from_fn(|| story.world.step(end)).count();

    // Each second, each core has its timer, a ping, a pong and the ends of its two sends.
    assert!(turns <= 10 * 2 * 6, "{turns} turns");
}
