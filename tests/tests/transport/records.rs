//! Records arrive once, whole and in order.

use ringweir::{Event, Item};
use ringweir_tests::{End, Pair, on_each_driver};

fn record(number: usize) -> Vec<u8> {
    vec![number as u8; [0, 1, 64, 300, 5000, 32764, 32768][number % 7]]
}

#[test]
fn records_of_every_size_arrive_in_order_and_the_link_closes_cleanly() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        let (mut sent, mut received) = (0, Vec::new());

        pair.run_until(|pair| {
            while sent < 2000 && pair.near.core.send(&partition, &record(sent)).is_ok() {
                sent += 1;
            }
            received.extend(pair.far.records(&mut gate));
            received.len() == 2000
        });
        partition.finish(&mut pair.near.core).unwrap();
        pair.near.core.close(pair.there).unwrap();
        let closed = |end: &End| {
            end.events
                .iter()
                .any(|event| matches!(event, Event::Closed { result: Ok(()), .. }))
        };
        pair.run_until(|pair| closed(&pair.near) && closed(&pair.far));

        assert!(received.into_iter().eq((0..2000).map(record)));
        assert!(matches!(
            gate.read(&mut pair.far.core),
            Ok(Some(Item::End { result: Ok(()), .. }))
        ));
    });
}

#[test]
fn records_cross_a_link_within_the_node_without_a_copy() {
    on_each_driver(|config| {
        let mut end = End::new(config);
        let there = end.core.connect_local(0).unwrap();
        end.poll();
        let Some(Event::Accepted { link: back, .. }) = end.events.pop() else {
            panic!("the link was not accepted")
        };
        let partition = end.core.partition([(there, "orders")]).unwrap();
        let mut gate = end.core.gate([(back, "orders")]).unwrap();
        let (mut sent, mut received) = (0, Vec::new());

        for _ in 0..10_000 {
            while sent < 2000 && end.core.send(&partition, &record(sent)).is_ok() {
                sent += 1;
            }
            end.poll();
            received.extend(end.records(&mut gate));
        }

        assert!(received.into_iter().eq((0..2000).map(record)));
        assert_eq!(end.node.metrics().counters.copied_bytes, 0);
    });
}
