//! Ways in which credit-based transports have failed. Each test is named for its situation.
//!
//! The rounds of open, fill and cancel are in `footprint.rs`, which has a process to itself.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringweir::ChannelEvent::Watermark;
use ringweir::{
    Config, ErrorKind, Event, Gate, Item, Node, OwnedRecord, Refused, StallCause, Wait,
};
use ringweir_tests::{
    End, Pair, SEGMENT, Seen, TEST_TIMEOUT, fixed_window, on_each_driver, on_each_link,
};

const HOUR: Duration = Duration::from_secs(3600);

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn as_names(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

fn retain_all(end: &mut End, gate: &mut Gate) -> Vec<OwnedRecord> {
    let next = || match gate.read(&mut end.core).unwrap()? {
        Item::Record(record) => Some(record.retain()),
        other => panic!("expected a record, and got {other:?}"),
    };
    std::iter::from_fn(next).collect()
}

/// `client` has 16 segments, and its producer is allowed to queue more than that.
fn with_a_greedy_producer(config: &Config) -> Pair {
    let client = config.clone().arena_bytes(16 * 32768).max_per_channel(64);
    Pair::between(client, fixed_window(config.clone()))
}

#[test]
fn producers_have_borrowed_the_whole_arena_then_a_gate_gets_its_segments_as_they_come_back() {
    on_each_driver(|config| {
        let mut pair = with_a_greedy_producer(&config);
        let (greedy, mut slow) = pair.channels(&["greedy"]);
        pair.fill(&greedy, SEGMENT);
        let names = ["a", "b", "c", "d"];
        let mut gate = pair
            .client
            .core
            .gate(names.map(|name| (pair.client_link, name)))
            .unwrap();
        let replies = pair
            .server
            .core
            .partition([(pair.server_link, "d")])
            .unwrap();
        pair.server.core.send(&replies, b"at last").unwrap();
        pair.settle();
        assert_eq!(pair.client.read(&mut gate), []);

        // The producer stays as greedy as it was.
        let mut seen = Vec::new();
        pair.run_until(|pair| {
            pair.server.records(&mut slow);
            while pair.client.core.send(&greedy, SEGMENT).is_ok() {}
            seen = pair.client.read(&mut gate);
            !seen.is_empty()
        });

        assert_eq!(seen, [Seen::record(3, "at last")]);
    });
}

#[test]
fn producers_have_borrowed_the_whole_arena_then_a_newcomer_fails_by_name_after_the_timeout() {
    on_each_driver(|config| {
        let mut pair = with_a_greedy_producer(&config.request_timeout(Duration::from_millis(20)));
        let (greedy, mut slow) = pair.channels(&["greedy"]);
        let sent = pair.fill(&greedy, SEGMENT);
        let mut gate = pair.client.core.gate([(pair.client_link, "in")]).unwrap();
        let partition = pair.partition(&["out 1", "out 2"]);

        let mut failure = None;
        pair.run_until(|pair| {
            if let Some(Item::End { result, .. }) = gate.read(&mut pair.client.core).unwrap() {
                failure = result.err();
            }
            failure.is_some() && pair.client.finished(partition.channels()[1]).is_some()
        });

        assert!(
            failure
                .unwrap()
                .to_string()
                .contains("buffers-request-timeout")
        );
        let result = pair.client.finished(partition.channels()[1]);
        assert_eq!(result, Some(Err(ErrorKind::InsufficientBuffers)));
        assert_eq!(pair.drain(&mut slow).len(), sent);
    });
}

#[test]
fn two_cores_create_pools_at_once_on_a_nearly_full_arena() {
    on_each_driver(|config| {
        // Each core's link to itself takes 4 segments. That leaves room for one gate of 10.
        let node = Node::new(config.arena_bytes(27 * 32768).unpinned_cores(2)).unwrap();
        let together = Barrier::new(2);
        let race = |index| {
            let mut end = End::of(&node, index);
            let link = end.core.connect_local(index).unwrap();
            end.poll();
            let round = |_| {
                together.wait();
                let gate = end
                    .core
                    .gate(["a", "b", "c", "d", "e"].map(|name| (link, name)));
                together.wait();
                let promised = node.metrics().segments_promised;
                together.wait();
                let outcome = (gate.map(drop).map_err(|error| error.kind()), promised);
                (0..4).for_each(|_| end.poll());
                outcome
            };
            (0..30).map(round).collect::<Vec<_>>()
        };

        let [first, second] = thread::scope(|scope| {
            [0, 1]
                .map(|index| scope.spawn(move || race(index)))
                .map(|core| core.join().unwrap())
        });

        let (won, lost) = ((Ok(()), 18), (Err(ErrorKind::InsufficientBuffers), 18));
        for round in first.into_iter().zip(second) {
            assert!(round == (won, lost) || round == (lost, won), "{round:?}");
        }
    });
}

#[test]
fn a_pool_shrinks_while_it_holds_more_than_its_new_size() {
    on_each_driver(|config| {
        let mut pair = with_a_greedy_producer(&config);
        let (greedy, mut slow) = pair.channels(&["greedy"]);
        pair.fill(&greedy, SEGMENT);
        let (newcomer, mut gate) = pair.channels(&["a", "b", "c", "d", "e", "f", "g"]);
        let waiter = newcomer.channels()[6];
        assert_eq!(pair.client.core.send(waiter, b"x"), Err(Refused::Full));
        pair.settle();
        let pool = &pair.client.node.metrics().pools[0];
        assert!(pool.in_use > pool.size, "{pool:?}");

        pair.drain(&mut slow);

        assert!(pair.client.saw_writable(waiter));
        pair.send(waiter, "served");
        assert_eq!(pair.drain(&mut gate), [Seen::record(6, "served")]);
        pair.fill(&greedy, SEGMENT);
        let pools = pair.client.node.metrics().pools;
        assert!(
            pools
                .iter()
                .all(|pool| pool.in_use + pool.set_aside <= pool.size)
        );
        assert!(pools[0].size <= 6 && pools[1].size == 8, "{pools:?}");
    });
}

#[test]
fn zero_exclusive_segments_100_channels_1_floating() {
    on_each_link(
        |config| config.segment_bytes(4096).exclusive(0).floating(1),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&as_names(&numbers(100)));
            for len in [10, 3000, 3000] {
                (0..100).for_each(|_| pair.send(&partition, vec![1; len]));
            }
            partition.finish(&mut pair.client.core).unwrap();

            let mut seen = Vec::new();
            pair.run_until(|pair| {
                seen.extend(pair.server.read(&mut gate));
                gate.channels().is_empty()
            });

            let clean = seen
                .iter()
                .filter(|seen| matches!(seen, Seen::End(_, Ok(()))));
            assert_eq!((seen.len(), clean.count()), (400, 100));
        },
    );
}

#[test]
fn zero_exclusive_segments_and_channels_that_go_idle_with_a_part_segment() {
    on_each_link(
        |config| config.exclusive(0).floating(1),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["a", "b", "c"]);
            for round in 0..9 {
                pair.send(&partition, "tick");
                assert_eq!(pair.drain(&mut gate), [Seen::record(round % 3, "tick")]);
            }

            let metrics = pair.server.node.metrics();
            assert_eq!((metrics.segments_in_use, metrics.credit_balance), (0, 0));
        },
    );
}

#[test]
fn a_segment_is_dropped_on_another_thread_just_as_its_core_goes_to_sleep() {
    on_each_driver(|config| {
        let config = config.exclusive(1).floating(0).watchdog(None);
        let mut pair = Pair::connected(config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR));
        let (partition, mut gate) = pair.channels(&["orders"]);
        let (to_dropper, records) = mpsc::channel::<Vec<OwnedRecord>>();
        let dropper = thread::spawn(move || {
            for (round, record) in records.iter().enumerate() {
                (0..round * 20).for_each(|_| std::hint::spin_loop());
                drop(record);
            }
        });

        for _ in 0..100 {
            pair.send(&partition, SEGMENT);
            pair.settle();
            to_dropper
                .send(retain_all(&mut pair.server, &mut gate))
                .unwrap();
            let start = Instant::now();
            while pair.receiver("orders").credit == 0 {
                // The credit is only announced by the next poll, which must not wait either.
                let wait = match pair.receiver("orders").buffers_in_use {
                    0 => Wait::Spin,
                    _ => Wait::Sleep,
                };
                pair.server.core.poll_timeout(wait, TEST_TIMEOUT).unwrap();
                pair.server.keep_events();
                assert!(start.elapsed() < TEST_TIMEOUT, "the core slept through it");
            }
        }

        drop(to_dropper);
        dropper.join().unwrap();
    });
}

#[test]
fn a_credit_batch_is_larger_than_the_window_or_traffic_stops_mid_batch() {
    on_each_link(
        |config| config.exclusive(8).floating(0).credit_batch(1000),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["orders"]);
            for burst in [101, 1] {
                let (mut sent, mut received) = (0, 0);
                pair.run_until(|pair| {
                    while sent < burst && pair.client.core.send(&partition, SEGMENT).is_ok() {
                        sent += 1;
                    }
                    received += pair.server.records(&mut gate).len();
                    received == burst
                });

                // Neither core ever sleeps, so only the deadline can release the last credit.
                pair.run_until(|pair| pair.sender("orders").credit == 8);
            }
            assert!(pair.server.counters().credits_batched > 0);
        },
    );
}

#[test]
fn one_credit_and_two_records_that_do_not_fit_one_segment_together() {
    on_each_link(
        |config| config.exclusive(1).floating(0).max_per_channel(1),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["orders"]);
            pair.send(&partition, [1; 20_000]);
            assert!(pair.drain(&mut gate) == [Seen::record(0, [1; 20_000])]);

            pair.send(&partition, [2; 20_000]);
            assert!(pair.drain(&mut gate) == [Seen::record(0, [2; 20_000])]);
        },
    );
}

#[test]
fn a_recall_crosses_data_on_the_wire() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["idle", "busy"]);
        let (idle, busy) = (partition.channels()[0], partition.channels()[1]);
        pair.send(idle, SEGMENT);
        pair.drain(&mut gate);
        let credit = pair.sender("idle").credit as usize;
        assert!(credit > 2);

        // The sender is not polled from the busy channel's backlog on, so the recall waits for it.
        (0..10).for_each(|_| pair.send(busy, SEGMENT));
        pair.client.core.flush().unwrap();
        let deadline = Instant::now() + TEST_TIMEOUT;
        while pair.server.counters().lending_recalls == 0 {
            assert!(Instant::now() < deadline, "nothing was recalled");
            pair.server.poll();
        }
        pair.server.poll();
        (0..credit).for_each(|_| pair.send(idle, SEGMENT));

        assert_eq!(pair.drain(&mut gate).len(), 10 + credit);
        for name in ["idle", "busy"] {
            assert_eq!(pair.sender(name).credit, pair.receiver(name).credit);
            assert!(pair.sender(name).credit >= 2);
        }
        let metrics = pair.server.node.metrics();
        assert_eq!(
            metrics.pools.last().unwrap().set_aside,
            metrics.credit_balance
        );
    });
}

#[test]
fn a_flush_or_an_event_is_due_on_a_channel_blocked_by_a_barrier() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let core = &mut pair.client.core;
        partition.barrier(core, 1).unwrap();
        core.send(&partition, b"after").unwrap();
        core.emit(&partition, Watermark(1)).unwrap();
        core.emit_priority(&partition, Watermark(2)).unwrap();
        core.flush().unwrap();
        partition.finish(core).unwrap();
        assert_eq!(pair.drain(&mut gate), [Seen::Aligned(1)]);

        gate.resume_barrier(&mut pair.server.core).unwrap();

        let expected = [
            Seen::Priority(0, Watermark(2), 1),
            Seen::record(0, "after"),
            Seen::Event(0, Watermark(1)),
            Seen::End(0, Ok(())),
        ];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_record_is_larger_than_the_whole_window() {
    let bytes = (0..=250).collect::<Vec<u8>>().repeat(20_000);
    for exclusive in [0, 2] {
        on_each_link(
            |config| fixed_window(config).exclusive(exclusive),
            |mut pair| {
                let (partition, mut gate) = pair.channels(&["blobs"]);
                let (core, channel) = (&mut pair.client.core, partition.channels()[0]);
                let mut large = core.begin_record(channel, bytes.len() as u64).unwrap();

                let (mut rest, mut whole, mut complete) = (&bytes[..], Vec::new(), false);
                pair.run_until(|pair| {
                    match large.write(&mut pair.client.core, rest) {
                        Ok(taken) => rest = &rest[taken..],
                        Err(refused) => assert!(refused.is_transient()),
                    }
                    while let Some(Item::Chunk(chunk)) = gate.read(&mut pair.server.core).unwrap() {
                        complete = chunk.gather(&pair.server.core, &mut whole);
                    }
                    complete
                });

                assert!(whole == bytes && large.remaining() == 0);
            },
        );
    }
}

#[test]
fn watermarks_pour_into_a_channel_whose_consumer_has_stopped() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut stopped) = pair.channels(&["stopped"]);
        let (neighbour, mut healthy) = pair.channels(&["healthy"]);
        let mut taken = 0;
        for _ in 0..4 {
            while pair.client.core.emit(&partition, Watermark(taken)).is_ok() {
                taken += 1;
            }
            pair.settle();
        }

        assert_eq!(taken, 2 * 64);
        assert_eq!(
            pair.client.core.emit(&partition, Watermark(taken)),
            Err(Refused::Full)
        );
        pair.send(&neighbour, "alive");
        assert_eq!(pair.drain(&mut healthy), [Seen::record(0, "alive")]);
        let expected: Vec<_> = (0..taken)
            .map(|time| Seen::Event(0, Watermark(time)))
            .collect();
        assert_eq!(pair.drain(&mut stopped), expected);
    });
}

#[test]
fn the_user_keeps_every_received_segment() {
    on_each_link(
        |config| fixed_window(config).watchdog(Duration::from_millis(20)),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["kept", "healthy"]);
            assert_eq!(pair.fill(partition.channels()[0], SEGMENT), 20);
            let kept = retain_all(&mut pair.server, &mut gate);

            let held = ("kept", StallCause::SegmentsHeld);
            pair.run_until(|pair| {
                pair.server.stalls().contains(&held) && pair.client.stalls().contains(&held)
            });
            for _ in 0..20 {
                pair.send(partition.channels()[1], SEGMENT);
                assert!(pair.drain(&mut gate) == [Seen::record(1, SEGMENT)]);
            }
            assert_eq!(pair.receiver("kept").stall, Some(StallCause::SegmentsHeld));

            drop(kept);
            assert_eq!(pair.drain(&mut gate).len(), 10);
            assert_eq!(pair.receiver("kept").stall, None);
        },
    );
}

#[test]
fn both_ends_send_flat_out_through_4_kib_socket_buffers() {
    on_each_driver(|config| {
        let config = config.segment_bytes(4096);
        let mut pair = Pair::connected(config.send_buffer_bytes(4096).receive_buffer_bytes(4096));
        let (east, from_west) = pair.channels(&["east"]);
        let west = pair
            .server
            .core
            .partition([(pair.server_link, "west")])
            .unwrap();
        let from_east = pair.client.core.gate([(pair.client_link, "west")]).unwrap();
        let mut sides = [(east, from_east, 0), (west, from_west, 0)];

        pair.run_until(|pair| {
            let ends = [&mut pair.client, &mut pair.server];
            for (end, (partition, gate, received)) in ends.into_iter().zip(&mut sides) {
                while end.core.send(&*partition, &[7; 4096]).is_ok() {}
                *received += end.records(gate).len();
            }
            sides.iter().all(|(_, _, received)| *received >= 60)
        });

        assert_eq!(pair.client.counters().reconnects, 0);
    });
}

#[test]
fn ten_thousand_idle_channels() {
    on_each_driver(|config| {
        let config = config
            .segment_bytes(4096)
            .arena_bytes(44 << 20)
            .exclusive(1);
        let mut pair = Pair::connected(config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR));
        let (busy, mut gate) = pair.channels(&["busy"]);
        let mut bytes_for_a_record = |pair: &mut Pair| {
            let sent = |pair: &Pair| pair.client.node.metrics().links[0].bytes_sent;
            pair.drain(&mut gate);
            let before = sent(pair);
            pair.send(&busy, "tick");
            assert_eq!(pair.drain(&mut gate).len(), 1);
            sent(pair) - before
        };
        let alone = bytes_for_a_record(&mut pair);

        let _idle = pair.channels(&as_names(&numbers(10_000)));
        pair.run_until(|pair| {
            [&mut pair.client, &mut pair.server].into_iter().all(|end| {
                end.events
                    .retain(|event| !matches!(event, Event::Offered { .. }));
                end.core.prepare_to_wait().unwrap() > Some(Duration::from_secs(1))
            })
        });

        assert!(pair.server.node.metrics().credit_balance >= 10_000);
        assert!(bytes_for_a_record(&mut pair) <= alone + 32);
    });
}
