//! How the two ends of a channel find each other by name.

use ringweir::{ErrorKind, Event};
use ringweir_tests::{End, Pair, Seen, fixed_window, on_each_driver, on_each_link};

#[test]
fn a_receiver_hears_of_an_offer_and_takes_what_was_written_before() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["café \"1\"\n"]);
        pair.send(&partition, "early");
        partition.finish(&mut pair.near.core).unwrap();
        pair.settle();
        let [Event::Offered { link, name, .. }] = &pair.far.events[..] else {
            panic!("no offer in {:?}", pair.far.events)
        };
        assert_eq!((*link, &**name), (pair.back, "café \"1\"\n"));

        let mut gate = pair.far.core.gate([(*link, name)]).unwrap();

        let expected = [Seen::record(0, "early"), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_sender_hears_of_a_request_and_has_credit_with_no_round_trip() {
    on_each_link(fixed_window, |mut pair| {
        let mut gate = pair.gate(&["orders"]);
        pair.settle();
        let events = &pair.near.events[..];
        assert!(matches!(events, [Event::Requested { name, .. }] if &**name == "orders"));

        let partition = pair.partition(&["orders"]);
        pair.send(&partition, "first");
        pair.near.core.flush().unwrap();

        assert_eq!(pair.sender("orders").records, 1);
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "first")]);
    });
}

#[test]
fn channels_can_be_declared_and_written_before_the_link_is_up() {
    on_each_driver(|config| {
        let (mut near, mut far) = (End::new(config.clone()), End::new(config));
        let address = far.core.listen("127.0.0.1:0").unwrap();
        let there = near.core.connect(address).unwrap();
        let partition = near.core.partition([(there, "orders")]).unwrap();
        near.core.send(&partition, b"early").unwrap();

        let mut pair = Pair::over(near, far, there);
        let mut gate = pair.gate(&["orders"]);

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "early")]);
    });
}

#[test]
fn a_refused_offer_ends_the_sender_and_frees_the_name() {
    on_each_link(fixed_window, |mut pair| {
        let refused = pair.partition(&["orders"]);
        pair.send(&refused, "unwanted");
        pair.settle();

        pair.far.core.refuse_offer(pair.back, "orders").unwrap();
        pair.settle();

        let result = pair.near.finished(refused.channels()[0]);
        assert_eq!(result, Some(Err(ErrorKind::Rejected)));
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "wanted");
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "wanted")]);
    });
}

#[test]
fn a_refused_request_ends_the_receiver() {
    on_each_link(fixed_window, |mut pair| {
        let mut gate = pair.gate(&["secrets"]);
        pair.settle();

        pair.near
            .core
            .refuse_request(pair.there, "secrets")
            .unwrap();

        assert_eq!(
            pair.drain(&mut gate),
            [Seen::End(0, Err(ErrorKind::Rejected))]
        );
    });
}

#[test]
fn a_name_in_use_is_an_error_that_declares_none_of_the_others() {
    on_each_link(fixed_window, |mut pair| {
        let _channels = pair.channels(&["orders"]);
        pair.settle();
        let promised = pair.near.node.metrics().segments_promised;

        for names in [["fresh", "orders"], ["twice", "twice"]] {
            let sending = pair
                .near
                .core
                .partition(names.map(|name| (pair.there, name)));
            let receiving = pair.far.core.gate(names.map(|name| (pair.back, name)));
            for error in [sending.unwrap_err(), receiving.unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::Usage);
                assert!(error.to_string().contains(names[1]));
            }
        }

        assert_eq!(pair.near.node.metrics().segments_promised, promised);
        let _channels = pair.channels(&["fresh", "twice"]);
    });
}

#[test]
fn a_name_can_be_used_again_as_soon_as_it_is_finished() {
    on_each_link(fixed_window, |mut pair| {
        for round in 0..3 {
            let partition = pair.partition(&["job"]);
            pair.send(&partition, [round]);
            partition.finish(&mut pair.near.core).unwrap();
        }

        for round in 0..3 {
            let mut gate = pair.gate(&["job"]);
            let expected = [Seen::record(0, [round]), Seen::End(0, Ok(()))];
            assert_eq!(pair.drain(&mut gate), expected);
        }
    });
}

#[test]
fn channels_join_and_leave_a_live_partition_and_gate() {
    on_each_link(fixed_window, |mut pair| {
        let (mut partition, mut gate) = pair.channels(&["first"]);
        let first = partition.channels()[0];
        let second = partition.join(&mut pair.near.core, pair.there, "second");
        let second_in = gate.join(&mut pair.far.core, pair.back, "second").unwrap();

        pair.send(first, "last words");
        pair.near.core.finish(first).unwrap();
        partition.leave(&mut pair.near.core, first).unwrap();
        let expected = [Seen::record(0, "last words"), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);

        assert_eq!(partition.channels(), [second.unwrap()]);
        assert_eq!(gate.channels(), [second_in]);
        pair.send(&partition, "hello");
        assert_eq!(pair.drain(&mut gate), [Seen::record(1, "hello")]);
    });
}
