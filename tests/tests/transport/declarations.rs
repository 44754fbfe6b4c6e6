//! How the two ends of a channel find each other by name.

use ringweir::{ErrorKind, Event};
use ringweir_tests::{End, Pair, Seen, fixed_window, listen_address, on_each_driver, on_each_link};

#[test]
fn a_receiver_hears_of_an_offer_and_takes_what_was_written_before() {
    on_each_link(fixed_window, |mut pair| {
        let partition = pair.partition(&["café \"1\"\n"]);
        pair.send(&partition, "early");
        partition.finish(&mut pair.client.core).unwrap();
        pair.settle();
        let [Event::Offered { link, name, .. }] = &pair.server.events[..] else {
            panic!("no offer in {:?}", pair.server.events)
        };
        assert_eq!((*link, &**name), (pair.server_link, "café \"1\"\n"));

        let mut gate = pair.server.core.gate([(*link, name)]).unwrap();

        let expected = [Seen::record(0, "early"), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_sender_hears_of_a_request_and_has_credit_with_no_round_trip() {
    on_each_link(fixed_window, |mut pair| {
        let mut gate = pair.gate(&["orders"]);
        pair.settle();
        let events = &pair.client.events[..];
        assert!(matches!(events, [Event::Requested { name, .. }] if &**name == "orders"));

        let partition = pair.partition(&["orders"]);
        pair.send(&partition, "first");
        pair.client.core.flush().unwrap();

        assert_eq!(pair.sender("orders").records, 1);
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "first")]);
    });
}

#[test]
fn channels_can_be_declared_and_written_before_the_link_is_up() {
    on_each_driver(|config| {
        let (mut client, mut server) = (End::new(config.clone()), End::new(config));
        let address = server.core.listen_on(&listen_address()).unwrap();
        let client_link = client.core.connect(address).unwrap();
        let partition = client.core.partition([(client_link, "orders")]).unwrap();
        client.core.send(&partition, b"early").unwrap();

        let mut pair = Pair::over(client, server, client_link);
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

        pair.server
            .core
            .refuse_offer(pair.server_link, "orders")
            .unwrap();
        pair.settle();

        let result = pair.client.finished(refused.channels()[0]);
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

        pair.client
            .core
            .refuse_request(pair.client_link, "secrets")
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
        let promised = pair.client.node.metrics().segments_promised;

        for names in [["fresh", "orders"], ["twice", "twice"]] {
            let sending = pair
                .client
                .core
                .partition(names.map(|name| (pair.client_link, name)));
            let receiving = pair
                .server
                .core
                .gate(names.map(|name| (pair.server_link, name)));
            for error in [sending.unwrap_err(), receiving.unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::Usage);
                assert!(error.to_string().contains(names[1]));
            }
        }

        assert_eq!(pair.client.node.metrics().segments_promised, promised);
        let _channels = pair.channels(&["fresh", "twice"]);
    });
}

#[test]
fn a_name_can_be_used_again_as_soon_as_it_is_finished() {
    on_each_link(fixed_window, |mut pair| {
        for round in 0..3 {
            let partition = pair.partition(&["job"]);
            pair.send(&partition, [round]);
            partition.finish(&mut pair.client.core).unwrap();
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
        let second = partition.join(&mut pair.client.core, pair.client_link, "second");
        let second_in = gate
            .join(&mut pair.server.core, pair.server_link, "second")
            .unwrap();

        pair.send(first, "last words");
        pair.client.core.finish(first).unwrap();
        partition.leave(&mut pair.client.core, first).unwrap();
        let expected = [Seen::record(0, "last words"), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);

        assert_eq!(partition.channels(), [second.unwrap()]);
        assert_eq!(gate.channels(), [second_in]);
        pair.send(&partition, "hello");
        assert_eq!(pair.drain(&mut gate), [Seen::record(1, "hello")]);
    });
}

#[test]
fn a_channel_has_its_name_and_its_link_while_it_lives_and_at_its_end() {
    ringweir_tests::on_each_link(
        |config| config,
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["bids", "asks"]);
            let (sender, receiver) = (partition.channels()[1], gate.channels()[1]);
            let (client, server) = (&pair.client.core, &pair.server.core);
            assert_eq!(
                (sender.name(client), receiver.name(server)),
                (Some("asks"), Some("asks"))
            );
            assert_eq!(sender.link(client), Some(pair.client_link));
            assert_eq!(receiver.link(server), Some(pair.server_link));
            assert_eq!((sender.name(server), receiver.link(client)), (None, None));

            pair.client.core.finish(sender).unwrap();
            pair.run_until(|pair| pair.client.finished(sender).is_some());

            let Some(ringweir::Item::End { link, name, .. }) =
                gate.read(&mut pair.server.core).unwrap()
            else {
                panic!("the channel has not ended");
            };
            assert_eq!((link, &*name), (pair.server_link, "asks"));
            assert!(pair.client.events.iter().any(|event| matches!(event,
            Event::Finished { link, name, .. } if (*link, &**name) == (pair.client_link, "asks"))));
        },
    );
}
