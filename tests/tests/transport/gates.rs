//! How a gate reads its channels: in fair turns, and none that is paused.

use ringweir::{ErrorKind, Event, Item};
use ringweir_tests::{SEGMENT, Seen, fixed_window, on_each_link};

#[test]
fn channels_are_read_a_segment_each_in_turn() {
    on_each_link(
        |config| config.exclusive(3),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["a", "b", "c"]);
            for (channel, segments) in partition.channels().iter().zip([3, 3, 1]) {
                (0..segments).for_each(|_| pair.send(*channel, SEGMENT));
                pair.settle();
            }

            let mut order = Vec::new();
            while let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() {
                order.push((record.index(), record.channel()));
            }

            let expected = [0, 1, 2, 0, 1, 0, 1].map(|index| (index, gate.channels()[index]));
            assert_eq!(order, expected);
        },
    );
}

#[test]
fn a_gate_is_announced_once_for_each_time_that_its_event_is_taken() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, gate) = pair.channels(&["a", "b"]);
        pair.settle();
        for _ in 0..2 {
            pair.server.events.clear();
            pair.send(partition.broadcast(), "tick");
            pair.settle();

            let events = &pair.server.events[..];
            assert!(matches!(events, [Event::Readable { gate: id, .. }] if *id == gate.id()));
        }
    });
}

#[test]
fn a_paused_channel_stops_its_sender_and_leaves_its_neighbour_flowing() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["paused", "healthy"]);
        let paused = gate.channels()[0];
        gate.pause(&mut pair.server.core, paused).unwrap();
        // It is given no floating segment, so it takes its two exclusive ones and the sender's ten.
        assert_eq!(pair.fill(partition.channels()[0], SEGMENT), 12);

        for _ in 0..30 {
            pair.send(partition.channels()[1], SEGMENT);
            assert!(pair.drain(&mut gate) == [Seen::record(1, SEGMENT)]);
        }

        pair.server.events.clear();
        gate.resume(&mut pair.server.core, paused).unwrap();
        assert!(matches!(
            pair.server.core.next_event(),
            Some(Event::Readable { .. })
        ));
        assert_eq!(pair.drain(&mut gate).len(), 12);
    });
}

#[test]
fn a_pause_takes_hold_in_the_middle_of_a_segment() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let channel = gate.channels()[0];
        for text in ["one", "two"] {
            pair.send(&partition, text);
        }
        pair.settle();
        gate.read(&mut pair.server.core).unwrap();

        gate.pause(&mut pair.server.core, channel).unwrap();
        pair.send(&partition, "three");
        partition.finish(&mut pair.client.core).unwrap();
        assert_eq!(pair.drain(&mut gate), []);

        gate.resume(&mut pair.server.core, channel).unwrap();
        let expected = [
            Seen::record(0, "two"),
            Seen::record(0, "three"),
            Seen::End(0, Ok(())),
        ];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_channel_without_exclusive_segments_cannot_be_paused() {
    on_each_link(
        |config| config.exclusive(0),
        |mut pair| {
            let mut gate = pair.gate(&["orders"]);
            let channel = gate.channels()[0];

            let error = gate.pause(&mut pair.server.core, channel).unwrap_err();

            assert_eq!(error.kind(), ErrorKind::Usage);
            assert!(error.to_string().contains("buffers-per-channel"));
        },
    );
}

#[test]
fn a_gate_takes_no_orders_for_another_gates_channel() {
    on_each_link(fixed_window, |mut pair| {
        let (mut gate, other) = (pair.gate(&["mine"]), pair.gate(&["theirs"]));
        let (core, theirs) = (&mut pair.server.core, other.channels()[0]);

        let results = [
            gate.pause(core, theirs),
            gate.resume(core, theirs),
            gate.leave(core, theirs),
        ];

        assert_eq!(
            results.map(|result| result.unwrap_err().kind()),
            [ErrorKind::Usage; 3]
        );
    });
}
