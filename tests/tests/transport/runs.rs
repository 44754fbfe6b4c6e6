//! Small records, which travel in runs that all channels of a link share.

use std::time::{Duration, Instant};

use ringweir::{ChannelEvent, ErrorKind, Gate, Item, OutChannel, Partition};
use ringweir_tests::mock::{Batch, Data, Frame, Hello};
use ringweir_tests::{
    MockPair, Pair, Seen, Traffic, assert_error, fixed_window, on_each_driver, on_each_link,
};

/// Channels that have sent their first small record, after which they use runs.
fn on_runs<const N: usize>(
    pair: &mut Pair,
    names: [&str; N],
) -> (Partition, [OutChannel; N], Gate) {
    let (partition, mut gate) = pair.channels(&names);
    let channels: [OutChannel; N] = partition.channels().try_into().unwrap();
    warm_up(pair, &channels, &mut gate);
    (partition, channels, gate)
}

/// The first record earns a run id, and the first run makes the link read into shared segments.
fn warm_up(pair: &mut Pair, channels: &[OutChannel], gate: &mut Gate) {
    for _ in 0..2 {
        channels.iter().for_each(|it| pair.send(*it, "first"));
        assert_eq!(pair.drain(gate).len(), channels.len());
    }
}

/// The outcome of an `attempt` that never rested for long enough to have its records copied.
fn without_a_rest<T>(mut attempt: impl FnMut() -> T) -> Option<T> {
    let outcome = (0..10).find_map(|_| {
        let start = Instant::now();
        Some(attempt()).filter(|_| start.elapsed() < Duration::from_millis(200))
    });
    if outcome.is_none() {
        println!("skipped: this machine is too slow to read in place");
    }
    outcome
}

fn numbered(channel: usize, number: u32) -> Seen {
    Seen::record(channel, number.to_le_bytes())
}

#[test]
fn small_records_are_read_in_the_order_of_writing_and_are_counted() {
    on_each_link(fixed_window, |mut pair| {
        let (_partition, channels, mut gate) = on_runs(&mut pair, ["a", "b", "c"]);
        let written = (0..300).map(|number| (number as usize * 7 % 3, number));
        let seen = without_a_rest(|| {
            warm_up(&mut pair, &channels, &mut gate);
            let before = pair.sender("b").records;
            for (channel, number) in written.clone() {
                pair.send(channels[channel], u32::to_le_bytes(number));
            }
            pair.settle();
            assert_eq!(pair.receiver("b").pending_records, 100);
            let seen = pair.server.read(&mut gate);
            for end in [pair.sender("b"), pair.receiver("b")] {
                assert_eq!((end.records - before, end.pending_records), (100, 0));
            }
            seen
        });

        let expected = Vec::from_iter(written.map(|(channel, number)| numbered(channel, number)));
        assert!(seen.is_none_or(|seen| seen == expected));
    });
}

#[test]
fn neither_a_lone_record_nor_a_large_one_behind_a_stream_is_copied() {
    on_each_driver(|config| {
        let (mut pair, _proxy) = Pair::through_proxy(config, 1);
        let (_partition, [ticks, files], mut gate) = on_runs(&mut pair, ["ticks", "files"]);
        let copied =
            |pair: &Pair| [&pair.client, &pair.server].map(|it| it.counters().copied_bytes);

        let outcome = without_a_rest(|| {
            warm_up(&mut pair, &[ticks], &mut gate);
            let before = copied(&pair);
            for _ in 0..3 {
                for _ in 0..10 {
                    pair.send(ticks, [1; 64]);
                    pair.client.core.flush().unwrap();
                }
                pair.send(files, [2; 20_000]);
                assert_eq!(pair.drain(&mut gate).len(), 11);
            }
            (before, copied(&pair))
        });

        assert!(
            outcome.is_none_or(|(before, after)| before == after),
            "{outcome:?}"
        );
    });
}

#[test]
fn a_channel_keeps_its_order_across_small_records_large_ones_and_events() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, [orders], mut gate) = on_runs(&mut pair, ["orders"]);
        let mut expected = Vec::new();
        for (round, len) in (0..).zip([8, 8, 5000, 8, 1024, 1025, 0, 32_768, 8]) {
            let (record, event) = (vec![round as u8; len], ChannelEvent::Watermark(round));
            pair.send(orders, &record);
            pair.client.core.emit(orders, event).unwrap();
            expected.extend([Seen::record(0, record), Seen::Event(0, event)]);
            if round % 3 == 0 {
                pair.settle();
            }
        }
        partition.finish(&mut pair.client.core).unwrap();
        expected.push(Seen::End(0, Ok(())));

        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_pause_in_the_middle_of_a_run_stops_only_its_channel_and_is_counted_as_a_copy() {
    on_each_link(fixed_window, |mut pair| {
        let (_partition, [slow, fast], mut gate) = on_runs(&mut pair, ["slow", "fast"]);
        let (paused, copied) = (gate.channels()[0], pair.server.counters().copied_bytes);
        for number in 0..3_u32 {
            pair.send(slow, number.to_le_bytes());
            pair.send(fast, number.to_le_bytes());
        }
        pair.settle();
        let first = gate.read(&mut pair.server.core).unwrap().map(Seen::from);
        assert_eq!(first, Some(numbered(0, 0)));

        gate.pause(&mut pair.server.core, paused).unwrap();
        assert_eq!(pair.drain(&mut gate), [0, 1, 2].map(|it| numbered(1, it)));
        assert!(pair.server.counters().copied_bytes - copied >= 2 * 8);

        let held = pair.fill(slow, &[7; 500]);
        assert!(held * 500 <= 20 * 32_768);
        pair.send(fast, 3_u32.to_le_bytes());
        assert_eq!(pair.drain(&mut gate), [numbered(1, 3)]);
        gate.resume(&mut pair.server.core, paused).unwrap();
        let rest = pair.drain(&mut gate);
        assert_eq!(rest[..2], [numbered(0, 1), numbered(0, 2)]);
        assert_eq!(rest.len(), 2 + held);
    });
}

/// Sends three times the arena on `busy`, with a record on `quiet` now and then. Returns how many
/// of those there were.
fn stream_past(
    pair: &mut Pair,
    [quiet, busy]: [OutChannel; 2],
    mut read: impl FnMut(&mut Pair) -> usize,
) -> u32 {
    const RECORDS: usize = 12_000;
    let (mut sent, mut received, mut few) = (0, 0, 0_u32);
    pair.run_until(|pair| {
        while sent < RECORDS && pair.client.core.send(busy, &[1; 1000]).is_ok() {
            sent += 1;
            if sent % 20 == 0 {
                pair.send(quiet, few.to_le_bytes());
                few += 1;
            }
        }
        received += read(pair);
        received == RECORDS
    });
    few
}

#[test]
fn a_gate_that_is_not_read_holds_none_of_the_segments_that_it_shares() {
    on_each_link(fixed_window, |mut pair| {
        let (_quiet, [quiet], mut unread) = on_runs(&mut pair, ["quiet"]);
        let (_busy, [busy], mut gate) = on_runs(&mut pair, ["busy"]);

        let few = stream_past(&mut pair, [quiet, busy], |it| {
            it.server.records(&mut gate).len()
        });

        let expected = Vec::from_iter((0..few).map(|number| numbered(0, number)));
        assert_eq!(pair.drain(&mut unread), expected);
    });
}

#[test]
fn retained_records_stay_whole_hold_up_no_other_channel_and_can_be_forwarded() {
    on_each_link(fixed_window, |mut pair| {
        let (_partition, channels, mut gate) = on_runs(&mut pair, ["kept", "busy"]);
        let mut kept = Vec::new();
        let mut read = |pair: &mut Pair| {
            let mut others = 0;
            while let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() {
                match record.index() {
                    0 => kept.push(record.retain()),
                    _ => others += 1,
                }
            }
            others
        };

        let few = stream_past(&mut pair, channels, &mut read);
        pair.settle();
        read(&mut pair);

        let back = pair.server.core.partition([(pair.server_link, "back")]);
        let back = back.unwrap();
        let mut echo = pair.client.core.gate([(pair.client_link, "back")]).unwrap();
        let (mut kept, mut echoed) = (kept.into_iter().peekable(), Vec::new());
        pair.run_until(|pair| {
            while kept
                .next_if(|it| pair.server.core.forward(&back, it).is_ok())
                .is_some()
            {}
            echoed.extend(pair.client.read(&mut echo));
            echoed.len() == few as usize
        });
        assert_eq!(echoed, Vec::from_iter((0..few).map(|it| numbered(0, it))));
    });
}

#[test]
fn a_priority_event_overtakes_a_run_and_says_by_how_many_records() {
    on_each_link(fixed_window, |mut pair| {
        let (_partition, [orders], mut gate) = on_runs(&mut pair, ["orders"]);
        (0..5_u32).for_each(|number| pair.send(orders, number.to_le_bytes()));
        pair.settle();
        gate.read(&mut pair.server.core).unwrap();

        let event = ChannelEvent::Barrier(1);
        pair.client.core.emit_priority(orders, event).unwrap();
        pair.settle();

        let seen = pair.server.read(&mut gate);
        assert_eq!(seen[..2], [Seen::Priority(0, event, 4), numbered(0, 1)]);
    });
}

#[test]
fn no_record_in_a_run_overtakes_an_aligned_barrier() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, channels, mut gate) = on_runs(&mut pair, ["a", "b"]);
        channels.iter().for_each(|it| pair.send(*it, "before"));
        partition.barrier(&mut pair.client.core, 1).unwrap();
        channels.iter().for_each(|it| pair.send(*it, "after"));

        let [a, b] = [0, 1].map(|channel| Seen::record(channel, "before"));
        assert_eq!(pair.drain(&mut gate), [a, b, Seen::Aligned(1)]);
        gate.resume_barrier(&mut pair.server.core).unwrap();
        assert_eq!(pair.drain(&mut gate).len(), 2);
    });
}

#[test]
fn a_channel_that_loses_its_priority_while_it_is_in_line_keeps_its_order() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, [orders], mut gate) = on_runs(&mut pair, ["orders"]);
        pair.client.core.set_priority(orders, true).unwrap();
        partition.barrier(&mut pair.client.core, 1).unwrap();
        assert_eq!(pair.drain(&mut gate), [Seen::Aligned(1)]);
        gate.resume_barrier(&mut pair.server.core).unwrap();
        pair.server.core.flush().unwrap();
        pair.client.poll();

        pair.client.core.set_priority(orders, false).unwrap();
        let records = [vec![1; 8], vec![2; 2000]];
        records.iter().for_each(|record| pair.send(orders, record));

        assert_eq!(pair.drain(&mut gate), records.map(|it| Seen::record(0, it)));
    });
}

#[test]
fn runs_survive_resets_flipped_bits_and_any_split() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config.checksums(true), 1);
        proxy.split(1..=3000).reset_randomly(5, 1000..=20_000);
        proxy.flip_randomly(5, 1000..=20_000);
        let traffic = Traffic {
            seed: 1,
            steps: 5000,
            largest_record: 300,
        };

        traffic.exchange(&mut pair);

        assert_eq!(proxy.faults_to_come(), 0);
    });
}

fn entry(id: u32, len: u32) -> [u8; 4] {
    (id << 11 | len).to_le_bytes()
}

fn run(entries: &[&[u8]]) -> Vec<u8> {
    let entries = entries.concat();
    [
        Batch::prefix(24 + entries.len() as u32, u32::MAX, 0),
        entries,
    ]
    .concat()
}

/// A mock that knows runs, with a channel that has two credits and has been given the run id 0.
fn invited(config: ringweir::Config) -> (MockPair, Gate) {
    let hello = Hello {
        optional: Hello::RUNS,
        ..Hello::default()
    };
    let mut pair = MockPair::with(config.max_per_channel(2), hello);
    let (mut gate, _) = pair.inbound("orders");
    pair.mock.send([Data::packed(0, &[b"first"]).into()]);
    pair.expect_frame(|frame| *frame == Frame::RunId(0, 0));
    pair.sync();
    assert_eq!(pair.end.records(&mut gate), [b"first"]);
    (pair, gate)
}

#[test]
fn a_run_is_read_as_the_wire_describes_it() {
    on_each_driver(|config| {
        let (mut pair, mut gate) = invited(config);
        let (opens, empty) = (entry(0, 2047), entry(0, 0));

        let bytes = run(&[&entry(0, 3), b"one", &opens, &empty, &entry(0, 3), b"two"]);
        pair.mock.write(&bytes);
        pair.sync();

        assert_eq!(pair.end.records(&mut gate), [&b"one"[..], b"", b"two"]);
    });
}

#[test]
fn a_run_that_breaks_a_rule_ends_its_link() {
    let record = [&entry(0, 2000)[..], &[0; 2000]].concat();
    let violations = [
        (run(&[&entry(1, 0)]), "names no channel"),
        (run(&[&entry(0, 2), b"x"]), "overruns"),
        (run(&[b"x"]), "overruns"),
        (run(&[&entry(0, 2047), &entry(0, 2047)]), "without credit"),
        (run(&[&record]).repeat(17), "a record of 2000 bytes where"),
    ];
    on_each_driver(|config| {
        for (bytes, words) in &violations {
            let (mut pair, _gate) = invited(config.clone());
            pair.mock.write(bytes);
            assert_error(&pair.reported_error(), ErrorKind::Protocol, &[words]);
        }
    });
}

#[test]
fn a_peer_that_does_not_know_runs_is_never_invited_to_them() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let (_gate, _) = pair.inbound("orders");
        pair.mock.send([Data::packed(0, &[b"first"]).into()]);
        pair.sync();
        assert_eq!(pair.mock.take(|it| matches!(it, Frame::RunId(..))), None);

        pair.mock.write(&run(&[&entry(0, 0)]));
        assert_error(&pair.reported_error(), ErrorKind::Protocol, &["not agreed"]);
    });
}
