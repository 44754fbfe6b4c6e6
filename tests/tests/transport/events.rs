//! Events that keep their place among the records, and those that overtake them.

use ringweir::ChannelEvent::{Barrier, User, Watermark};
use ringweir::{ErrorKind, Item, Refused, UserEvent};
use ringweir_tests::{SEGMENT, Seen, fixed_window, on_each_link};

#[test]
fn each_kind_of_event_keeps_its_place_among_the_records() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let user = |bytes: &[u8]| User(UserEvent::new(bytes).unwrap());
        let mut expected = Vec::new();
        for event in [
            Watermark(i64::MIN),
            Barrier(u64::MAX),
            user(b""),
            user(&[7; 32]),
        ] {
            pair.send(&partition, [1; 1000]);
            pair.client.core.emit(&partition, event).unwrap();
            expected.extend([Seen::record(0, [1; 1000]), Seen::Event(0, event)]);
        }

        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn an_event_that_is_too_large_is_an_error() {
    for len in [33, 256] {
        let error = UserEvent::new(&vec![0; len]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
    }
}

#[test]
fn an_event_needs_no_segment() {
    on_each_link(
        |config| config.exclusive(0),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["a", "b"]);
            let core = &mut pair.client.core;
            core.emit(partition.broadcast(), Watermark(5)).unwrap();
            pair.settle();

            let metrics = pair.server.node.metrics();
            assert_eq!((metrics.segments_in_use, metrics.credit_balance), (0, 0));
            let expected = [0, 1].map(|index| Seen::Event(index, Watermark(5)));
            assert_eq!(pair.server.read(&mut gate), expected);
        },
    );
}

#[test]
fn a_broadcast_event_goes_to_all_or_none() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["free", "full"]);
        let mut free = pair.gate(&["free"]);
        let core = &mut pair.client.core;
        while core.emit(partition.channels()[1], Watermark(0)).is_ok() {}

        assert_eq!(
            core.emit(partition.broadcast(), Watermark(1)),
            Err(Refused::Full)
        );
        assert_eq!(pair.drain(&mut free), []);
    });
}

#[test]
fn a_priority_event_overtakes_the_records_at_both_ends_and_says_how_many() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let sent = pair.fill(&partition, &[0; 1000]);
        for _ in 0..5 {
            assert!(matches!(
                gate.read(&mut pair.server.core),
                Ok(Some(Item::Record(_)))
            ));
        }

        pair.client
            .core
            .emit_priority(&partition, Barrier(1))
            .unwrap();
        pair.settle();

        let seen = pair.drain(&mut gate);
        assert_eq!(seen[0], Seen::Priority(0, Barrier(1), sent as u64 - 5));
        assert_eq!(seen.len(), 1 + sent - 5);
        assert_eq!(pair.server.counters().priority_events, 1);
    });
}

#[test]
fn a_priority_event_comes_before_the_other_channels_of_its_gate() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["busy", "quiet"]);
        pair.fill(partition.channels()[0], SEGMENT);
        let quiet = partition.channels()[1];
        pair.client.core.emit_priority(quiet, Barrier(1)).unwrap();
        pair.settle();

        assert_eq!(
            pair.server.read(&mut gate)[0],
            Seen::Priority(1, Barrier(1), 0)
        );
    });
}

#[test]
fn priority_events_barriers_and_the_end_have_slots_that_a_flood_cannot_take() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        for _ in 0..2 {
            while pair.client.core.emit(&partition, Watermark(0)).is_ok() {}
            pair.settle();
        }
        let core = &mut pair.client.core;

        core.emit_priority(&partition, Barrier(1)).unwrap();
        partition.barrier(core, 2).unwrap();
        partition.finish(core).unwrap();
        pair.settle();

        let seen = pair.drain(&mut gate);
        assert_eq!(seen.len(), 130);
        assert_eq!(seen[0], Seen::Priority(0, Barrier(1), 0));
        assert_eq!(seen[129], Seen::Aligned(2));
        gate.resume_barrier(&mut pair.server.core).unwrap();
        assert_eq!(pair.drain(&mut gate), [Seen::End(0, Ok(()))]);
    });
}

#[test]
fn a_flood_of_priority_events_is_refused_and_none_is_lost() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let mut taken = 0;
        for _ in 0..3 {
            while pair
                .client
                .core
                .emit_priority(&partition, Barrier(taken))
                .is_ok()
            {
                taken += 1;
            }
            pair.settle();
        }

        let expected: Vec<_> = (0..16).map(|n| Seen::Priority(0, Barrier(n), 0)).collect();
        assert_eq!(pair.drain(&mut gate), expected);
    });
}
