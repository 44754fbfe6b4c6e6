//! Broadcasts that skip a full channel.

use std::io::Write;

use ringweir::{ChannelEvent, Config, ErrorKind, Event, Gate, Partition, Refused};
use ringweir_tests::mock::{Frame, Grant};
use ringweir_tests::{MockPair, Pair, SEGMENT, Seen, assert_error, fixed_window, on_each_link};

fn skipped(records: u64, events: u64) -> Seen {
    Seen::Event(0, ChannelEvent::skipped(records, events))
}

/// A skipping partition, and the gates of its two channels.
fn feed(pair: &mut Pair) -> (Partition, Gate, Gate) {
    let partition = pair.partition(&["quick", "slow"]);
    let core = &mut pair.client.core;
    partition.set_skip_laggards(core, true).unwrap();
    (partition, pair.gate(&["quick"]), pair.gate(&["slow"]))
}

#[test]
fn a_full_channel_misses_whole_records_and_is_told_in_their_place() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut quick, mut slow) = feed(&mut pair);
        let record =
            |number: u8| vec![number; [0, 9, 700, 20_000, SEGMENT.len()][usize::from(number % 5)]];
        let all = Vec::from_iter((0..101).map(|number| Seen::record(0, record(number))));
        let mut seen = Vec::new();

        for number in 0..100 {
            let core = &mut pair.client.core;
            core.send(partition.broadcast(), &record(number)).unwrap();
            seen.extend(pair.drain(&mut quick));
        }
        assert!(seen == all[..100]);

        let seen = pair.drain(&mut slow);
        let (gap, before) = seen.split_last().unwrap();
        assert!(before == &all[..before.len()]);
        assert_eq!(*gap, skipped(100 - before.len() as u64, 0));
        assert_eq!(
            pair.client.counters().skipped_records,
            100 - before.len() as u64
        );
        pair.send(partition.broadcast(), record(100));
        assert!(pair.drain(&mut slow) == all[100..]);
    });
}

#[test]
fn a_publisher_that_never_polls_is_never_refused_and_its_end_is_clean() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate, _other) = feed(&mut pair);
        let core = &mut pair.client.core;

        for _ in 0..10_000 {
            core.send(partition.broadcast(), &[1; 1000]).unwrap();
        }
        partition.finish(core).unwrap();

        let seen = pair.drain(&mut gate);
        let read = seen.len() - 2;
        let last = [skipped(10_000 - read as u64, 0), Seen::End(0, Ok(()))];
        assert_eq!(seen[read..], last);
    });
}

#[test]
fn events_are_skipped_with_the_records_and_a_channels_own_writes_never() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, _quick, mut slow) = feed(&mut pair);
        let own = pair.fill(partition.channels()[1], SEGMENT);
        let core = &mut pair.client.core;

        core.send(partition.broadcast(), b"missed").unwrap();
        for time in 0..1000 {
            let watermark = ChannelEvent::Watermark(time);
            core.emit(partition.broadcast(), watermark).unwrap();
        }
        let relayed = ChannelEvent::skipped(5, 2);
        core.emit(partition.broadcast(), relayed).unwrap();

        assert_eq!(
            core.send(partition.channels()[1], b"own"),
            Err(Refused::Full)
        );
        assert_eq!(pair.drain(&mut slow)[own..], [skipped(6, 1002)]);
    });
}

#[test]
fn buffers_and_forwarded_records_are_copied_so_that_a_laggard_keeps_neither() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut quick, mut slow) = feed(&mut pair);

        for number in 0..50 {
            let mut buffer = pair.client.core.buffer(partition.broadcast()).unwrap();
            buffer.write_all(&[number; 10]).unwrap();
            pair.client
                .core
                .send_buffer(partition.broadcast(), buffer)
                .unwrap();
            pair.settle();
            let Some(ringweir::Item::Record(record)) = quick.read(&mut pair.server.core).unwrap()
            else {
                panic!("record {number} is missing");
            };
            assert_eq!(record.as_ptr() as usize % 4096, 0);
            let record = record.retain();
            pair.client
                .core
                .forward(partition.broadcast(), &record)
                .unwrap();
            drop(record);
            assert_eq!(pair.drain(&mut quick), [Seen::record(0, [number; 10])]);
        }

        let seen = pair.drain(&mut slow);
        assert_eq!(seen.last(), Some(&skipped(101 - seen.len() as u64, 0)));
    });
}

#[test]
fn the_policy_can_change_while_a_broadcast_waits() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["slow"]);
        let sent = pair.fill(partition.broadcast(), SEGMENT);
        pair.client.events.clear();

        partition
            .set_skip_laggards(&mut pair.client.core, true)
            .unwrap();
        pair.run_until(|pair| pair.client.saw_writable(partition.channels()[0]));
        pair.send(partition.broadcast(), "missed");
        let core = &mut pair.client.core;
        partition.set_skip_laggards(core, false).unwrap();

        let refused = core.send(partition.broadcast(), b"waits");
        assert!(matches!(refused, Err(Refused::Lagging(_))));
        assert_eq!(pair.drain(&mut gate)[sent..], [skipped(1, 0)]);
    });
}

#[test]
fn a_peer_that_does_not_know_gaps_gets_all_before_the_first_and_then_lagged() {
    const LAGGED: u8 = 3;
    let mut pair = MockPair::new(fixed_window(Config::default().register_arena(false)));
    let partition = pair.outbound("old", Grant::of(100));
    let core = &mut pair.end.core;
    partition.set_skip_laggards(core, true).unwrap();

    for _ in 0..50 {
        core.send(partition.broadcast(), SEGMENT).unwrap();
    }

    let close = pair.expect_frame(|it| matches!(it, Frame::CloseSender(..)));
    assert!(matches!(close, Frame::CloseSender(_, LAGGED)));
    let frames = pair.mock.received.iter();
    let records = frames.filter(|it| matches!(it, Frame::Data(_))).count() as u64;
    assert_eq!(records + pair.end.counters().skipped_records, 50);
    let error = pair.end.events.iter().find_map(|event| match event {
        Event::Finished { result, .. } => result.clone().err(),
        _ => None,
    });
    assert_error(&error.unwrap(), ErrorKind::Lagged, &["too old", "Upgrade"]);
    pair.sync();
}
