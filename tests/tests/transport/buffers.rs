//! Whole segments that the user fills and sends as one record.

use std::io::Write;
use std::thread;

use ringweir::{Item, Refused};
use ringweir_tests::{Pair, Seen, fixed_window, on_each_driver, on_each_link};

#[test]
fn a_buffer_filled_on_another_thread_carries_a_whole_segment_with_no_copy() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["file"]);
        let mut buffer = pair.client.core.buffer(&partition).unwrap();
        assert_eq!((buffer.len(), buffer.remaining()), (0, 32768));

        let filler = thread::spawn(move || buffer.write_all(&[9; 32768]).map(|()| buffer));
        let buffer = filler.join().unwrap().unwrap();
        pair.client.core.send_buffer(&partition, buffer).unwrap();

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, [9; 32768])]);
        assert_eq!(pair.client.counters().copied_bytes, 0);
        assert_eq!(pair.server.counters().copied_bytes, 0);
    });
}

#[test]
fn a_buffer_takes_its_place_among_the_records_when_it_is_sent() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["file"]);
        let empty = pair.client.core.buffer(&partition).unwrap();
        let mut buffer = pair.client.core.buffer(&partition).unwrap();
        buffer.write_all(b"two").unwrap();

        pair.send(&partition, "one");
        pair.client.core.send_buffer(&partition, buffer).unwrap();
        pair.send(&partition, "three");
        pair.client.core.send_buffer(&partition, empty).unwrap();

        let expected = ["one", "two", "three", ""].map(|text| Seen::record(0, text));
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_refused_buffer_is_handed_back_as_it_was() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["file"]);
        let mut buffer = pair.client.core.buffer(&partition).unwrap();
        buffer.write_all(b"last").unwrap();
        pair.fill(&partition, &[0; 32768]);

        let unsent = pair
            .client
            .core
            .send_buffer(&partition, buffer)
            .unwrap_err();
        assert_eq!(unsent.reason, Refused::Full);
        pair.drain(&mut gate);
        let core = &mut pair.client.core;
        core.send_buffer(&partition, unsent.buffer).unwrap();

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "last")]);
    });
}

#[test]
fn a_dropped_buffer_goes_back_to_its_pool() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, _gate) = pair.channels(&["file"]);
        let buffers: Vec<_> =
            std::iter::from_fn(|| pair.client.core.buffer(&partition).ok()).collect();
        assert_eq!(pair.sender("file").buffers_in_use, buffers.len() as u64);

        drop(buffers);
        pair.settle();

        assert_eq!(pair.sender("file").buffers_in_use, 0);
        assert!(pair.client.saw_writable(partition.channels()[0]));
    });
}

#[test]
fn a_buffer_may_be_sent_by_another_node_than_lent_it() {
    on_each_link(fixed_window, |mut pair| {
        let mut other = Pair::connected(ringweir::Config::default().arena_bytes(1 << 20));
        let lender = other.partition(&["spare"]);
        let (partition, mut gate) = pair.channels(&["file"]);
        let mut buffer = other.client.core.buffer(&lender).unwrap();
        buffer.write_all(&[5; 20_000]).unwrap();

        pair.client.core.send_buffer(&partition, buffer).unwrap();

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, [5; 20_000])]);
        other.settle();
        assert_eq!(other.sender("spare").buffers_in_use, 0);
    });
}

#[test]
fn within_a_node_the_segment_itself_is_handed_over_and_then_counts_against_the_gate() {
    on_each_driver(|config| {
        let mut pair = Pair::local(config);
        let (partition, mut gate) = pair.channels(&["file"]);
        let mut buffer = pair.client.core.buffer(&partition).unwrap();
        buffer.write_all(&[1; 1000]).unwrap();
        let address = buffer.as_ptr();

        pair.client.core.send_buffer(&partition, buffer).unwrap();
        pair.settle();

        assert_eq!(pair.sender("file").buffers_in_use, 0);
        assert_eq!(pair.receiver("file").buffers_in_use, 1);
        assert_eq!(pair.server.counters().handovers, 1);
        let item = gate.read(&mut pair.server.core).unwrap();
        assert!(matches!(item, Some(Item::Record(record)) if record.as_ptr() == address));
    });
}
