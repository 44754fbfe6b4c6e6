//! Aligned barriers: a channel that has given its barrier waits for the others.

use ringweir::{ErrorKind, Gate, Partition, Refused};
use ringweir_tests::{Pair, Seen, fixed_window, on_each_link};

/// Two partitions of one channel each, and a gate over both.
fn fan_in(pair: &mut Pair) -> (Partition, Partition, Gate) {
    (
        pair.partition(&["a"]),
        pair.partition(&["b"]),
        pair.gate(&["a", "b"]),
    )
}

fn barrier(pair: &mut Pair, partition: &Partition, number: u64) {
    partition.barrier(&mut pair.client.core, number).unwrap();
}

#[test]
fn a_channel_waits_at_its_barrier_until_all_have_it_and_the_gate_resumes() {
    on_each_link(fixed_window, |mut pair| {
        let (a, b, mut gate) = fan_in(&mut pair);
        pair.send(&a, "a before");
        barrier(&mut pair, &a, 1);
        pair.send(&a, "a after");
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "a before")]);
        let early = gate.resume_barrier(&mut pair.server.core).unwrap_err();
        assert_eq!(early.kind(), ErrorKind::Usage);

        pair.send(&b, "b before");
        barrier(&mut pair, &b, 1);
        let expected = [Seen::record(1, "b before"), Seen::Aligned(1)];
        assert_eq!(pair.drain(&mut gate), expected);
        assert_eq!(pair.sender("a").pending_records, 1);

        gate.resume_barrier(&mut pair.server.core).unwrap();
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "a after")]);
        assert_eq!(pair.server.counters().barriers_aligned, 1);
    });
}

#[test]
fn a_barrier_enters_all_channels_at_once_however_full_they_are() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b"]);
        let sent = pair.fill(&partition, &[0; 32768]);

        barrier(&mut pair, &partition, 1);

        assert_eq!(pair.drain(&mut gate)[sent..], [Seen::Aligned(1)]);
    });
}

#[test]
fn a_blocked_channel_announces_no_backlog_and_returns_its_floating_credit() {
    on_each_link(fixed_window, |mut pair| {
        let (a, _b, mut gate) = fan_in(&mut pair);
        (0..3).for_each(|_| pair.send(&a, [0; 32768]));
        barrier(&mut pair, &a, 1);
        (0..7).for_each(|_| pair.send(&a, [0; 32768]));

        assert_eq!(pair.drain(&mut gate).len(), 3);

        let blocked = pair.receiver("a");
        assert_eq!((blocked.pending_buffers, blocked.credit), (0, 2));
        assert_eq!(pair.sender("a").pending_buffers, 7);
        assert!(pair.server.counters().credits_returned > 0);
    });
}

#[test]
fn either_end_can_cancel_a_barrier() {
    for at_the_gate in [true, false] {
        on_each_link(fixed_window, |mut pair| {
            let (a, b, mut gate) = fan_in(&mut pair);
            barrier(&mut pair, &a, 1);
            pair.send(&a, "a after");
            assert_eq!(pair.drain(&mut gate), []);

            if at_the_gate {
                gate.cancel_barrier(&mut pair.server.core, 1).unwrap();
            } else {
                b.cancel_barrier(&mut pair.client.core, 1).unwrap();
            }
            let expected = [Seen::Cancelled(1), Seen::record(0, "a after")];
            assert_eq!(pair.drain(&mut gate), expected);

            barrier(&mut pair, &b, 1);
            pair.send(&b, "b after");
            assert_eq!(pair.drain(&mut gate), [Seen::record(1, "b after")]);
            assert_eq!(pair.server.counters().barriers_cancelled, 1);
        });
    }
}

#[test]
fn a_barrier_cancelled_before_its_gate_exists_blocks_nothing() {
    on_each_link(fixed_window, |mut pair| {
        let (a, _b) = (pair.partition(&["a"]), pair.partition(&["b"]));
        barrier(&mut pair, &a, 1);
        pair.send(&a, "after");
        a.cancel_barrier(&mut pair.client.core, 1).unwrap();
        pair.settle();

        let mut gate = pair.gate(&["a", "b"]);

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "after")]);
    });
}

#[test]
fn a_barrier_can_be_cancelled_behind_a_finish() {
    on_each_link(fixed_window, |mut pair| {
        let (a, _b, mut gate) = fan_in(&mut pair);
        barrier(&mut pair, &a, 1);
        a.finish(&mut pair.client.core).unwrap();
        assert_eq!(pair.drain(&mut gate), []);

        a.cancel_barrier(&mut pair.client.core, 1).unwrap();

        let expected = [Seen::Cancelled(1), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_later_barrier_cancels_an_earlier_one() {
    on_each_link(fixed_window, |mut pair| {
        let (a, b, mut gate) = fan_in(&mut pair);
        barrier(&mut pair, &a, 1);
        barrier(&mut pair, &a, 2);
        assert_eq!(pair.drain(&mut gate), []);

        barrier(&mut pair, &b, 2);

        assert_eq!(
            pair.drain(&mut gate),
            [Seen::Cancelled(1), Seen::Aligned(2)]
        );
    });
}

#[test]
fn a_channel_that_ends_is_no_longer_waited_for() {
    on_each_link(fixed_window, |mut pair| {
        let (a, b, mut gate) = fan_in(&mut pair);
        barrier(&mut pair, &a, 1);
        assert_eq!(pair.drain(&mut gate), []);

        b.finish(&mut pair.client.core).unwrap();

        assert_eq!(
            pair.drain(&mut gate),
            [Seen::End(1, Ok(())), Seen::Aligned(1)]
        );
    });
}

#[test]
fn barriers_must_rise_and_a_channel_holds_eight() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a"]);
        (1..=8).for_each(|number| barrier(&mut pair, &partition, number));
        let core = &mut pair.client.core;
        assert_eq!(partition.barrier(core, 8), Err(Refused::StaleBarrier));
        assert_eq!(partition.barrier(core, 9), Err(Refused::Full));

        for number in 1..=8 {
            assert_eq!(pair.drain(&mut gate), [Seen::Aligned(number)]);
            gate.resume_barrier(&mut pair.server.core).unwrap();
        }

        assert!(pair.client.saw_writable(partition.channels()[0]));
        barrier(&mut pair, &partition, 9);
    });
}
