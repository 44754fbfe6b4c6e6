//! Records are read where they were written, and stay there for as long as they are needed.

use bytes::BufMut;
use ringweir::{Core, Gate, Item, OwnedRecord, Route};
use ringweir_tests::{End, Pair, Pollable, SEGMENT, ipc_address, on_each_driver, settle};

use super::{InHeap, in_heap, link, small};

/// Writes `len` times `byte` with `claim`, and returns where a reader should find them.
fn claim(core: &mut Core, route: impl Into<Route>, byte: u8, len: usize) -> Option<InHeap> {
    let mut slot = core.claim(route, len).unwrap();
    let place = in_heap(slot.raw_spare());
    slot.put_bytes(byte, len);
    slot.commit();
    place.map(|place| InHeap {
        is_writable: false,
        ..place
    })
}

fn retain_all(end: &mut End, gate: &mut Gate) -> Vec<OwnedRecord> {
    let mut records = Vec::new();
    while let Some(Item::Record(record)) = gate.read(&mut end.core).unwrap() {
        records.push(record.retain());
    }
    records
}

#[test]
fn a_claimed_record_of_any_size_is_read_in_the_writers_memory_which_the_reader_cannot_write() {
    on_each_driver(|config| {
        let mut pair = Pair::sharing_memory(config);
        let (partition, mut gate) = pair.channels(&["a"]);
        // The second round of small records goes in runs.
        for (len, count) in [(64, 20), (64, 20), (2000, 3), (32768, 2)] {
            pair.settle();
            let core = &mut pair.client.core;
            let written: Vec<_> = (0..count)
                .map(|it| claim(core, &partition, it, len))
                .collect();
            pair.settle();

            for (number, place) in (0..).zip(written) {
                let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() else {
                    panic!("record {number} of {len} bytes is missing")
                };
                assert_eq!(*record, vec![number; len]);
                assert_eq!(in_heap(&record), Some(place.unwrap()));
            }
            assert!(gate.read(&mut pair.server.core).unwrap().is_none());
        }
        assert_eq!(
            pair.client.counters().copied_bytes + pair.server.counters().copied_bytes,
            0
        );
    });
}

#[test]
fn a_broadcast_is_written_once_for_all_processes_and_a_tcp_link_too() {
    let mut feed = End::new(small());
    let addresses = [
        ipc_address(),
        ipc_address(),
        ipc_address(),
        "127.0.0.1:0".into(),
    ];
    let mut partition = feed.core.empty_partition().unwrap();
    let mut subscribers = addresses.map(|address| {
        let mut end = End::new(small());
        let (there, back) = link(&mut feed, &mut end, &address);
        partition.join(&mut feed.core, there, "quotes").unwrap();
        let gate = end.core.gate([(back, "quotes")]).unwrap();
        (end, gate, address)
    });

    let written = claim(&mut feed.core, partition.broadcast(), 7, 20_000).unwrap();

    for (end, gate, address) in &mut subscribers {
        let mut records = Vec::new();
        end.wait_until(|end| {
            feed.poll();
            records = retain_all(end, gate);
            !records.is_empty()
        });
        assert_eq!(*records[0], [7; 20_000]);
        assert_eq!(
            in_heap(&records[0]).as_ref(),
            address.starts_with("ipc").then_some(&written)
        );
        assert_eq!(end.counters().copied_bytes, 0);
    }
    assert_eq!(feed.counters().copied_bytes, 0);
}

#[test]
fn what_goes_over_tcp_is_never_in_the_memory_that_a_process_can_see() {
    let (mut near, mut far) = (End::new(small()), End::new(small()));
    link(&mut near, &mut far, &ipc_address());
    let (there, _) = link(&mut near, &mut far, "127.0.0.1:0");
    let partition = near.core.partition([(there, "secret")]).unwrap();

    assert_eq!(claim(&mut near.core, &partition, 1, 2000), None);
    assert_eq!(claim(&mut near.core, partition.broadcast(), 1, 2000), None);
}

#[test]
fn records_are_forwarded_between_any_two_carriers() {
    let address = |is_shared| {
        if is_shared {
            ipc_address()
        } else {
            "127.0.0.1:0".into()
        }
    };
    for (upstream, downstream) in [(false, true), (true, false), (true, true)] {
        let [mut source, mut relay, mut sink] = [(); 3].map(|()| End::new(small()));
        let up = link(&mut source, &mut relay, &address(upstream));
        let down = link(&mut relay, &mut sink, &address(downstream));
        let feed = source.core.partition([(up.0, "up")]).unwrap();
        let mut inbox = relay.core.gate([(up.1, "up")]).unwrap();
        let outbox = relay.core.partition([(down.0, "down")]).unwrap();
        let mut tap = sink.core.gate([(down.1, "down")]).unwrap();

        for number in 0..300_usize {
            let len = [0, 10, 300, 5000, 32765, 32768][number % 6];
            let record: Vec<_> = (number..number + len).map(|it| it as u8).collect();
            source.core.send(&feed, &record).unwrap();
            settle(&mut [&mut source, &mut relay, &mut sink]);
            for record in retain_all(&mut relay, &mut inbox) {
                relay.core.forward(&outbox, &record).unwrap();
            }
            settle(&mut [&mut source, &mut relay, &mut sink]);
            assert_eq!(sink.records(&mut tap), [record]);
        }
    }
}

#[test]
fn a_record_keeps_its_bytes_after_its_link_has_ended_and_its_block_is_used_again_after_it() {
    let [mut feed, mut keeper, mut other] = [(); 3].map(|()| End::new(small()));
    let kept = link(&mut feed, &mut keeper, &ipc_address());
    let busy = link(&mut feed, &mut other, &ipc_address());
    let first = feed.core.partition([(kept.0, "a")]).unwrap();
    let mut gate = keeper.core.gate([(kept.1, "a")]).unwrap();
    let place = claim(&mut feed.core, &first, 1, SEGMENT.len());
    assert!(place.is_some());
    settle(&mut [&mut feed, &mut keeper, &mut other]);
    let records = retain_all(&mut keeper, &mut gate);
    drop((gate, keeper));
    feed.wait_until(|feed| feed.outcome(kept.0).is_some());
    let second = feed.core.partition([(busy.0, "b")]).unwrap();
    let mut gate = other.core.gate([(busy.1, "b")]).unwrap();
    let mut write = || {
        let place = claim(&mut feed.core, &second, 2, SEGMENT.len());
        other.wait_until(|other| {
            feed.poll();
            !other.records(&mut gate).is_empty()
        });
        place
    };

    assert!((0..300).all(|_| write() != place));
    assert_eq!(*records[0], [1; 32768]);

    drop(records);
    assert!((0..2000).any(|_| write() == place));
}

#[test]
fn a_reader_that_holds_the_whole_heap_only_makes_the_others_get_copies() {
    let mut feed = End::new(small().arena_bytes(1 << 20));
    let [mut hoarder, mut other] = [(); 2].map(|()| End::new(small().exclusive(64)));
    let links = [&mut hoarder, &mut other].map(|end| link(&mut feed, end, &ipc_address()));
    let partition = feed
        .core
        .partition(links.map(|link| (link.0, "a")))
        .unwrap();
    let mut held = hoarder.core.gate([(links[0].1, "a")]).unwrap();
    let mut gate = other.core.gate([(links[1].1, "a")]).unwrap();
    let (stalled, healthy) = (partition.channels()[0], partition.channels()[1]);
    for number in 0..40 {
        settle(&mut [&mut feed, &mut hoarder, &mut other]);
        claim(&mut feed.core, stalled, number, SEGMENT.len());
    }

    for number in 0..100 {
        assert_eq!(claim(&mut feed.core, healthy, number, SEGMENT.len()), None);
        settle(&mut [&mut feed, &mut hoarder, &mut other]);
        assert_eq!(other.records(&mut gate), [[number; 32768]]);
    }

    let expected: Vec<_> = (0..40).map(|number| [number; 32768]).collect();
    assert_eq!(hoarder.records(&mut held), expected);
    assert_eq!(other.counters().copied_bytes, 100 * 32768);
}
