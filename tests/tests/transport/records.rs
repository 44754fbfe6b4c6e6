//! Records arrive once, whole and in order, however they are written and read.

use std::io::Write;

use bytes::{BufMut, Bytes};
use ringweir::{Event, Item, OwnedRecord, Refused};
use ringweir_tests::{End, Pair, Seen, fixed_window, on_each_driver, on_each_link};

fn record(number: usize) -> Vec<u8> {
    vec![number as u8; [0, 1, 64, 300, 5000, 32764, 32768][number % 7]]
}

#[test]
fn records_of_every_size_arrive_in_order_and_the_link_closes_cleanly() {
    on_each_link(std::convert::identity, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let (mut sent, mut received) = (0, Vec::new());

        pair.run_until(|pair| {
            while sent < 1000 && pair.client.core.send(&partition, &record(sent)).is_ok() {
                sent += 1;
            }
            received.extend(pair.server.records(&mut gate));
            received.len() == 1000
        });
        partition.finish(&mut pair.client.core).unwrap();
        pair.client.core.close(pair.client_link).unwrap();
        let closed = |end: &End| {
            end.events
                .iter()
                .any(|event| matches!(event, Event::Closed { result: Ok(()), .. }))
        };
        pair.run_until(|pair| closed(&pair.client) && closed(&pair.server));

        assert!(received.into_iter().eq((0..1000).map(record)));
        assert_eq!(pair.server.read(&mut gate), [Seen::End(0, Ok(()))]);
    });
}

#[test]
fn both_ends_of_a_link_send_and_a_reply_is_written_while_the_request_is_held() {
    on_each_link(fixed_window, |mut pair| {
        let (requests, mut inbox) = pair.channels(&["talk"]);
        let replies = pair
            .server
            .core
            .partition([(pair.server_link, "talk")])
            .unwrap();
        let mut answers = pair.client.core.gate([(pair.client_link, "talk")]).unwrap();
        pair.send(&requests, "ping");
        pair.settle();

        let Some(Item::Record(request)) = inbox.read(&mut pair.server.core).unwrap() else {
            panic!("no request")
        };
        let mut slot = pair.server.core.claim(&replies, 64).unwrap();
        write!(slot, "re: ").unwrap();
        slot.put_slice(&request);
        slot.commit();
        pair.settle();

        assert_eq!(pair.client.records(&mut answers), [b"re: ping"]);
    });
}

#[test]
fn a_slot_sends_only_what_was_written() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        for claimed in [100, 32768] {
            let mut slot = pair.client.core.claim(&partition, claimed).unwrap();
            slot.raw_spare().fill(b'x');
            slot.raw_spare()[..3].copy_from_slice(b"buy");
            slot.advance(3);
            slot.commit();
        }

        let buy = Seen::record(0, "buy");
        assert_eq!(pair.drain(&mut gate), [buy.clone(), buy]);
    });
}

#[test]
fn a_slot_takes_no_more_than_was_claimed() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let mut slot = pair.client.core.claim(&partition, 4).unwrap();
        assert!(slot.write_all(b"buy 100").is_err());
        slot.commit();

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "buy ")]);
    });
}

#[test]
fn a_slot_that_is_dropped_or_forgotten_sends_nothing_and_leaks_nothing() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b"]);
        let only_a = partition.channels()[0].into();
        for (route, copies) in [(only_a, 1), (partition.broadcast(), 2)] {
            pair.send(route, "before");
            for round in 0..400 {
                let len = [16, 20_000, 32768][round % 3];
                let mut slot = loop {
                    match pair.client.core.claim(route, len) {
                        Ok(slot) => break slot,
                        Err(refused) => assert!(refused.is_transient()),
                    }
                    pair.settle();
                };
                slot.put_slice(b"never");
                if round % 2 == 0 {
                    #[expect(clippy::forget_non_drop, reason = "it must never come to matter")]
                    std::mem::forget(slot);
                }
            }
            pair.settle();
            pair.send(route, "after");

            let mut seen = pair.drain(&mut gate);
            assert_eq!(seen.len(), 2 * copies);
            seen.retain(|seen| matches!(seen, Seen::Record(0, _)));
            assert_eq!(seen, [Seen::record(0, "before"), Seen::record(0, "after")]);
        }
    });
}

#[test]
fn a_claim_larger_than_a_segment_is_refused_with_the_limit() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, _gate) = pair.channels(&["orders"]);
        pair.send(&partition, "warm");
        for len in [32769, usize::MAX] {
            let refused = pair.client.core.claim(&partition, len).unwrap_err();
            assert!(matches!(refused, Refused::TooLarge { limit: 32768, .. }));
            assert!(!refused.is_transient());
        }
    });
}

#[test]
fn a_full_channel_says_so_and_calls_the_writer_back() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let (channel, segment) = (partition.channels()[0], [0; 32768]);
        assert_eq!(pair.fill(channel, &segment), 20);
        assert_eq!(pair.client.core.send(channel, &segment), Err(Refused::Full));
        pair.client.events.clear();
        pair.settle();
        assert!(!pair.client.saw_writable(channel));

        pair.server.records(&mut gate);
        pair.settle();

        assert!(pair.client.saw_writable(channel));
        pair.send(channel, segment);
    });
}

#[test]
fn a_link_with_a_batch_unsent_is_busy_and_calls_the_writer_back() {
    on_each_link(
        |config| config.exclusive(8).batch_bytes(64 << 10),
        |mut pair| {
            let (partition, _gate) = pair.channels(&["orders"]);
            let (channel, segment) = (partition.channels()[0], [0; 32768]);
            pair.settle();
            pair.send(channel, segment);
            pair.send(channel, segment);

            assert_eq!(pair.client.core.send(channel, &segment), Err(Refused::Busy));
            pair.settle();

            assert!(pair.client.saw_writable(channel));
            pair.send(channel, segment);
        },
    );
}

#[test]
fn a_credit_buys_a_segment_however_often_it_is_flushed() {
    on_each_link(
        |config| config.exclusive(1).floating(0),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["ticks"]);
            pair.settle();
            for _ in 0..400 {
                pair.send(&partition, [7; 64]);
                pair.client.core.flush().unwrap();
                pair.server.poll();
            }
            pair.settle();

            assert_eq!(pair.receiver("ticks").buffers_in_use, 1);
            assert_eq!(pair.server.records(&mut gate).len(), 400);
            assert_eq!(pair.server.counters().credit_frames, 0);
        },
    );
}

#[test]
fn only_a_payload_under_the_inline_limit_is_copied() {
    on_each_driver(|config| {
        for (limit, len, copied) in [(256, 100, 104), (256, 5000, 0), (0, 100, 0)] {
            let mut pair = Pair::connected(config.clone().inline_bytes(limit));
            let (partition, mut gate) = pair.channels(&["orders"]);
            pair.send(&partition, vec![1; len]);

            assert_eq!(pair.drain(&mut gate), [Seen::record(0, vec![1; len])]);
            assert_eq!(pair.client.counters().copied_bytes, copied);
            assert_eq!(pair.server.counters().copied_bytes, copied);
        }
    });
}

#[test]
fn a_retained_record_is_shared_without_a_copy_and_outlives_its_node() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "first");
        pair.send(&partition, "buy 100");
        pair.settle();
        gate.read(&mut pair.server.core).unwrap();
        let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() else {
            panic!("no record")
        };
        let (address, owned): (_, OwnedRecord) = (record.as_ptr().addr(), record.retain());
        drop((partition, gate, pair));

        let bytes = std::thread::spawn(move || Bytes::from(owned.slice(4..)));

        let bytes = bytes.join().unwrap();
        assert_eq!(
            (&bytes[..], bytes.as_ptr().addr()),
            (&b"100"[..], address + 4)
        );
    });
}
