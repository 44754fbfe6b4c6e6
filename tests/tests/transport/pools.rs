//! What partitions and gates are promised of the arena, and what they may borrow.

use ringweir::{Config, ErrorKind, Item};
use ringweir_tests::{End, Pair, SEGMENT, Seen, fixed_window, on_each_driver};

/// What a link is promised for its heads.
const HEADS: u64 = 2;

fn promised(end: &End) -> u64 {
    end.node.metrics().segments_promised - HEADS
}

fn with_segments(config: Config, segments: u64) -> Config {
    config.arena_bytes((segments + HEADS) * 32768)
}

#[test]
fn a_partition_is_promised_a_segment_for_each_channel_and_one_more() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let mut partition = pair.partition(&["a", "b", "c"]);
        assert_eq!(promised(&pair.client), 4);

        let joined = partition.join(&mut pair.client.core, pair.client_link, "d");
        assert_eq!(promised(&pair.client), 5);
        partition
            .leave(&mut pair.client.core, joined.unwrap())
            .unwrap();
        assert_eq!(promised(&pair.client), 4);

        drop(partition);
        pair.settle();
        assert_eq!(promised(&pair.client), 0);
    });
}

#[test]
fn a_gate_is_promised_its_exclusive_segments_and_at_least_one() {
    on_each_driver(|config| {
        for (exclusive, with_three, with_four) in [(2, 6, 8), (0, 1, 1)] {
            let mut pair = Pair::connected(config.clone().exclusive(exclusive));
            let mut gate = pair.gate(&["a", "b", "c"]);
            assert_eq!(promised(&pair.server), with_three);

            let joined = gate
                .join(&mut pair.server.core, pair.server_link, "d")
                .unwrap();
            assert_eq!(promised(&pair.server), with_four);
            gate.leave(&mut pair.server.core, joined).unwrap();
            assert_eq!(promised(&pair.server), with_three);

            drop(gate);
            pair.settle();
            assert_eq!(promised(&pair.server), 0);
        }
    });
}

#[test]
fn insufficient_number_of_network_buffers_gives_the_figures_and_changes_nothing() {
    on_each_driver(|config| {
        let config = config.segment_bytes(4096).arena_bytes((512 + HEADS) * 4096);
        let mut pair = Pair::connected(config);
        let channels = |count, link| (0..count).map(move |number: u32| (link, number.to_string()));

        let gate = pair
            .server
            .core
            .gate(channels(400, pair.server_link))
            .unwrap_err();
        let partition = pair
            .client
            .core
            .partition(channels(799, pair.client_link))
            .unwrap_err();

        for error in [gate, partition] {
            assert_eq!(error.kind(), ErrorKind::InsufficientBuffers);
            let text = error.to_string();
            assert!(text.starts_with(
                "Insufficient number of network buffers: required 800, but only 512 available"
            ));
            assert!(text.contains("taskmanager.memory.network.min"));
        }
        pair.settle();
        assert!(pair.client.events.is_empty() && pair.server.events.is_empty());
        let _fits = pair
            .server
            .core
            .gate(channels(256, pair.server_link))
            .unwrap();
    });
}

#[test]
fn a_join_that_cannot_be_promised_leaves_the_others_as_they_were() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(with_segments(config, 2));
        let (mut partition, mut gate) = pair.channels(&["a"]);

        let sending = partition
            .join(&mut pair.client.core, pair.client_link, "b")
            .unwrap_err();
        let receiving = gate
            .join(&mut pair.server.core, pair.server_link, "b")
            .unwrap_err();

        assert_eq!(
            [sending.kind(), receiving.kind()],
            [ErrorKind::InsufficientBuffers; 2]
        );
        assert_eq!((partition.channels().len(), gate.channels().len()), (1, 1));
        pair.send(&partition, "still here");
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "still here")]);
    });
}

#[test]
fn with_no_spare_segment_a_stalled_channel_never_takes_its_neighbours() {
    on_each_driver(|config| {
        let mut pair = Pair::between(with_segments(config.clone(), 3), with_segments(config, 4));
        let partition = pair.partition(&["stalled", "healthy"]);
        let (_stalled, mut healthy) = (pair.gate(&["stalled"]), pair.gate(&["healthy"]));
        assert_eq!(pair.fill(partition.channels()[0], SEGMENT), 3);

        let (mut sent, mut received) = (0, 0);
        pair.run_until(|pair| {
            let taken = pair.client.core.send(partition.channels()[1], &[0; 10_000]);
            sent += usize::from(taken.is_ok());
            received += pair.server.records(&mut healthy).len();
            received >= 100
        });

        assert!(sent >= received);
        assert_eq!(pair.sender("stalled").buffers_in_use, 1);
    });
}

#[test]
fn a_destroyed_pool_gets_its_retained_segments_back_when_they_are_dropped() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(fixed_window(config));
        pair.settle();
        let free = pair.server.node.metrics().segments_free;
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, [3; 32768]);
        pair.settle();
        let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() else {
            panic!("no record")
        };
        let kept = record.retain();

        drop(gate);
        pair.settle();
        assert_eq!(promised(&pair.server), 0);
        assert!(pair.server.node.metrics().segments_free < free && kept[..] == [3; 32768]);

        drop(kept);
        pair.settle();
        let metrics = pair.server.node.metrics();
        assert_eq!((metrics.segments_free, metrics.pools.len()), (free, 0));
    });
}
