//! How a partition picks channels: in turn, by backlog, by key, or all of them.

use std::io::Write;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use ringweir::{ChannelEvent, ErrorKind, Item, Refused};
use ringweir_tests::{Pair, SEGMENT, Seen, fixed_window, on_each_driver, on_each_link};

/// The first byte of each record on the channel `of`.
fn firsts(seen: &[Seen], of: usize) -> Vec<u8> {
    let firsts = seen.iter().filter_map(|seen| match seen {
        Seen::Record(index, bytes) if *index == of => Some(bytes[0]),
        _ => None,
    });
    firsts.collect()
}

#[test]
fn a_record_for_one_channel_reaches_only_that_one() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b", "c"]);
        pair.send(partition.channels()[1], "for b");

        assert_eq!(pair.drain(&mut gate), [Seen::record(1, "for b")]);
    });
}

#[test]
fn round_robin_gives_each_channel_a_record_in_turn() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b", "c"]);
        (0..7).for_each(|number| pair.send(partition.round_robin(), [number]));

        let seen = pair.drain(&mut gate);
        let dealt = [0, 1, 2].map(|index| firsts(&seen, index));
        assert_eq!(dealt, [&[0, 3, 6][..], &[1, 4], &[2, 5]]);
    });
}

#[test]
fn round_robin_passes_over_channels_that_are_full_or_over() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["full", "over", "free"]);
        let (_stalled, mut gate) = (pair.gate(&["full", "over"]), pair.gate(&["free"]));
        pair.fill(partition.channels()[0], SEGMENT);
        pair.client.core.finish(partition.channels()[1]).unwrap();

        (0..4).for_each(|number| pair.send(&partition, [number]));
        assert_eq!(firsts(&pair.drain(&mut gate), 0), [0, 1, 2, 3]);

        pair.fill(&partition, SEGMENT);
        assert_eq!(pair.client.core.send(&partition, b"x"), Err(Refused::Full));
        partition.finish(&mut pair.client.core).unwrap();
        assert_eq!(pair.client.core.send(&partition, b"x"), Err(Refused::Ended));
    });
}

#[test]
fn least_backlog_avoids_a_channel_that_has_a_queue_but_is_not_full() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["slow", "fast"]);
        let (_slow, mut fast) = (pair.gate(&["slow"]), pair.gate(&["fast"]));
        for _ in 0..12 {
            pair.send(partition.channels()[0], SEGMENT);
            pair.settle();
        }
        assert_eq!(pair.sender("slow").pending_buffers, 2);

        (0..6).for_each(|number| pair.send(partition.least_backlog(), [number]));

        assert_eq!(firsts(&pair.drain(&mut fast), 0), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_key_picks_the_channel_that_flink_picks() {
    on_each_link(fixed_window, |mut pair| {
        let (mut partition, mut gate) = pair.channels(&["0", "1", "2", "3", "4", "5", "6"]);

        // Flink puts the hash 0 in key group 94 of 128, and -1 in group 208 of 720.
        pair.send(partition.by_key(0), "zero");
        assert_eq!(pair.drain(&mut gate), [Seen::record(5, "zero")]);
        partition.set_key_groups(NonZeroU32::new(720).unwrap());
        pair.send(partition.by_key(-1), "minus one");
        assert_eq!(pair.drain(&mut gate), [Seen::record(2, "minus one")]);
    });
}

#[test]
fn a_key_keeps_its_channel_when_that_is_full_or_another_ends() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, _gate) = pair.channels(&["a", "b"]);
        pair.client.core.finish(partition.channels()[0]).unwrap();

        assert_eq!(pair.fill(partition.by_key(0), SEGMENT), 20);
        assert_eq!(pair.sender("b").pending_buffers, 10);
    });
}

#[test]
fn a_partition_without_channels_refuses_every_route() {
    on_each_link(fixed_window, |mut pair| {
        let core = &mut pair.client.core;
        let partition = core.empty_partition().unwrap();
        for route in [
            partition.round_robin(),
            partition.least_backlog(),
            partition.by_key(7),
            partition.broadcast(),
        ] {
            assert_eq!(core.send(route, b"x"), Err(Refused::Ended));
            assert_eq!(core.buffer(route).err(), Some(Refused::Ended));
            assert_eq!(
                core.emit(route, ChannelEvent::Watermark(0)),
                Err(Refused::Ended)
            );
        }
    });
}

#[test]
fn broadcasts_and_single_records_keep_their_order_on_each_channel() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b"]);
        let (mut seen, mut expected) = (Vec::new(), [Vec::new(), Vec::new()]);
        for number in 0..=255_u8 {
            let record = vec![number; [1, 900, 9000, 32768, 70][usize::from(number) % 5]];
            let (route, reaches) = match number % 7 {
                0 | 1 => (partition.channels()[0].into(), 0..1),
                4 => (partition.channels()[1].into(), 1..2),
                _ => (partition.broadcast(), 0..2),
            };
            while pair.client.core.send(route, &record).is_err() {
                seen.extend(pair.drain(&mut gate));
            }
            reaches.for_each(|index| expected[index].push(number));
        }
        seen.extend(pair.drain(&mut gate));

        assert_eq!([firsts(&seen, 0), firsts(&seen, 1)], expected);
    });
}

#[test]
fn a_broadcast_shares_one_segment_among_all_channels() {
    on_each_driver(|config| {
        let mut pair = Pair::local(config);
        let (partition, mut gate) = pair.channels(&["a", "b", "c"]);
        let mut buffer = pair.client.core.buffer(partition.broadcast()).unwrap();
        buffer.write_all(b"to all").unwrap();
        let address = buffer.as_ptr();
        let core = &mut pair.client.core;
        core.send_buffer(partition.broadcast(), buffer).unwrap();
        pair.settle();

        let mut addresses = Vec::new();
        while let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() {
            addresses.push(record.as_ptr());
        }
        assert_eq!(addresses, [address; 3]);
    });
}

#[test]
fn a_broadcast_goes_to_all_or_none_and_names_the_laggard() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["fast", "slow"]);
        let (mut fast, mut slow) = (pair.gate(&["fast"]), pair.gate(&["slow"]));
        let laggard = partition.channels()[1];
        let (mut sent, mut read) = (0, 0);
        let refused = loop {
            read += pair.drain(&mut fast).len();
            match pair.client.core.send(partition.broadcast(), SEGMENT) {
                Ok(()) => sent += 1,
                Err(refused) => break refused,
            }
        };
        assert_eq!(refused, Refused::Lagging(laggard));
        assert_eq!((sent, read + pair.drain(&mut fast).len()), (20, 20));

        assert_eq!(pair.drain(&mut slow).len(), 20);
        assert!(pair.client.saw_writable(laggard));
        pair.send(partition.broadcast(), "again");
    });
}

#[test]
fn under_a_lag_limit_the_laggard_is_ended_and_the_broadcast_goes_on() {
    const LIMIT: Duration = Duration::from_millis(20);
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["fast", "slow"]);
        let (mut fast, mut slow) = (pair.gate(&["fast"]), pair.gate(&["slow"]));
        let core = &mut pair.client.core;
        partition.set_lag_limit(core, Some(LIMIT)).unwrap();
        let (laggard, start, mut read) = (partition.channels()[1], Instant::now(), 0);

        for _ in 0..50 {
            while let Err(refused) = pair.client.core.send(partition.broadcast(), SEGMENT) {
                assert_eq!(refused, Refused::Lagging(laggard));
                pair.client.events.clear();
                pair.run_until(|pair| pair.client.saw_writable(laggard));
            }
            read += pair.drain(&mut fast).len();
        }

        assert!(read == 50 && start.elapsed() >= LIMIT);
        assert_eq!(pair.client.finished(laggard), Some(Err(ErrorKind::Lagged)));
        assert_eq!(pair.client.counters().lagged_channels, 1);
        let seen = pair.drain(&mut slow);
        assert_eq!(seen[10..], [Seen::End(0, Err(ErrorKind::Lagged))]);
    });
}

#[test]
fn a_channel_that_joins_gets_only_the_broadcasts_that_follow() {
    on_each_link(fixed_window, |mut pair| {
        let mut partition = pair.partition(&["early"]);
        let mut gate = pair.gate(&["early", "late"]);
        pair.send(partition.broadcast(), [1]);
        let core = &mut pair.client.core;
        partition.join(core, pair.client_link, "late").unwrap();
        pair.send(partition.broadcast(), [2]);

        let seen = pair.drain(&mut gate);
        assert_eq!([firsts(&seen, 0), firsts(&seen, 1)], [&[1, 2][..], &[2]]);
    });
}
