//! Each stated limit: all up to it is taken, and the next is refused at once, by name.

use std::time::Duration;

use ringweir::{ChannelEvent, Config, ErrorKind, Event, Refused, Wait};
use ringweir_tests::mock::{Batch, Data, Frame, Grant, Hello, Mock, Signal};
use ringweir_tests::{
    End, MockPair, Pair, Pollable, Seen, TEST_TIMEOUT, Traffic, assert_error, on_each_driver,
};

fn offers(ids: std::ops::Range<u32>) -> impl Iterator<Item = Frame> {
    ids.map(|id| Frame::DeclareSender(id, id.to_string()))
}

#[test]
fn a_head_over_the_limit_is_refused_from_its_prefix() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_head_bytes(4096));
        pair.mock.auto_reply = false;
        assert_eq!(pair.mock.theirs.as_ref().unwrap().head_limit, 4096);
        pair.mock
            .write(&[Batch::prefix(4096, 0, 0), vec![0; 4096 - 24]].concat());
        pair.sync();

        pair.mock.write(&Batch::prefix(4097, 0, 0));

        assert_error(
            &pair.reported_error(),
            ErrorKind::Protocol,
            &["4097", "4096", "limits.head-size"],
        );
    });
}

#[test]
fn a_node_keeps_its_heads_within_the_peers_limit() {
    on_each_driver(|config| {
        let mut pair = MockPair::with(
            config,
            Hello {
                head_limit: 4096,
                ..Hello::default()
            },
        );
        let channels = (0..100).map(|number| (pair.link, format!("{number:0255}")));

        let _partition = pair.end.core.partition(channels).unwrap();

        // The mock checks every head.
        pair.expect_frame(|frame| matches!(frame, Frame::DeclareSender(99, _)));
    });
}

#[test]
fn a_record_over_the_limit_is_refused_at_both_ends() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_record_bytes(40_000).exclusive(4));
        let out = pair.outbound("out", Grant::of(0));
        let refused = pair
            .end
            .core
            .begin_record(out.channels()[0], 40_001)
            .unwrap_err();
        assert!(matches!(
            refused,
            Refused::TooLarge {
                len: 40_001,
                limit: 40_000,
                ..
            }
        ));
        assert!(refused.to_string().contains("limits.record-size"));
        let _taken = pair
            .end
            .core
            .begin_record(out.channels()[0], 40_000)
            .unwrap();

        let (_gate, _) = pair.inbound("in");
        let chunk = |form, len| Data::new(0, form, &vec![0; len]).into();
        pair.mock
            .send([chunk(Data::CHUNK, 30_000), chunk(Data::LAST_CHUNK, 10_000)]);
        pair.sync();
        pair.mock
            .send([chunk(Data::CHUNK, 30_000), chunk(Data::CHUNK, 10_001)]);

        assert_error(
            &pair.reported_error(),
            ErrorKind::Limit,
            &["40001", "40000", "limits.record-size"],
        );
    });
}

#[test]
fn a_name_over_the_limit_is_refused_at_both_ends() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_name_bytes(8));
        let words = ["9 bytes", "limit is 8", "limits.name-length"];
        let error = pair.end.core.gate([(pair.link, "ééééx")]).unwrap_err();
        assert_error(&error, ErrorKind::Limit, &words);
        let _taken = pair.inbound("éééé");
        pair.sync();

        pair.mock.send([Frame::DeclareSender(1, "ééééx".into())]);

        assert_error(&pair.reported_error(), ErrorKind::Limit, &words);
    });
}

#[test]
fn a_channel_over_the_links_limit_is_refused_at_both_ends() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_channels_per_link(3));
        let (link, words) = (pair.link, ["limit is 3", "limits.channels-per-link"]);
        let _two = pair.end.core.partition([(link, "a"), (link, "b")]).unwrap();
        let error = pair.end.core.gate([(link, "c"), (link, "d")]).unwrap_err();
        assert_error(&error, ErrorKind::Limit, &words);
        let _third = pair.end.core.gate([(link, "c")]).unwrap();
        pair.mock.send(offers(0..3));
        pair.sync();

        pair.mock.send(offers(3..4));

        assert_error(&pair.reported_error(), ErrorKind::Limit, &words);
    });
}

#[test]
fn a_flood_of_channel_offers_is_refused_at_the_limit() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_undeclared_channels(10));
        pair.mock.send(offers(0..10));
        pair.sync();
        // An offer that is taken or refused makes room for another.
        let _gate = pair.end.core.gate([(pair.link, "0")]).unwrap();
        pair.end.core.refuse_offer(pair.link, "1").unwrap();
        pair.mock.send(offers(10..12));
        pair.sync();

        pair.mock
            .send([Frame::DeclareReceiver(0, "request".into(), Grant::of(1))]);

        assert_error(
            &pair.reported_error(),
            ErrorKind::Limit,
            &["limit is 10", "limits.undeclared-channels"],
        );
    });
}

/// The shared budget at its least, and quick to fill. `overload` has it on every driver.
fn long_names() -> Config {
    let config = Config::default().arena_bytes(4 << 20).huge_pages(false);
    config
        .max_name_bytes(1024)
        .max_undeclared_channels(4000)
        .heartbeat_timeout(TEST_TIMEOUT)
}

#[test]
fn offers_on_many_links_share_one_budget_and_the_heaviest_link_pays() {
    let mut honest = MockPair::new(long_names());
    let long_offers =
        |ids: std::ops::Range<u32>| ids.map(|id| Frame::DeclareSender(id, format!("{id:01000}")));
    // Each takes 1,288 bytes with its id, so 16 MiB hold 13,025.
    let mut hoarders = [3200, 3500, 2900, 3200].map(|count| {
        let (mut mock, link) = honest.end.accept_mock(honest.address, Hello::default());
        for first in (0..count).step_by(20) {
            mock.send(long_offers(first..first + 20));
        }
        (&mut honest, &mut mock).wait_until(|(_, mock)| mock.acknowledged == count.into());
        (mock, link)
    });
    assert_eq!(honest.end.counters().failed_links, 0);

    for first in (0..300).step_by(20) {
        honest.mock.send(long_offers(first..first + 20));
    }
    honest.sync();

    let error = honest.end.outcome(hoarders[1].1).unwrap().unwrap_err();
    assert_error(
        &error,
        ErrorKind::Limit,
        &["16 MiB", "limits.undeclared-channels"],
    );
    (&mut honest, &mut hoarders[1].0)
        .wait_for(|(_, mock)| mock.take(|frame| matches!(frame, Frame::Fail(_))));
    assert_eq!(honest.end.counters().failed_links, 1);
}

#[test]
fn refusals_count_against_the_budget_only_until_they_are_acknowledged() {
    let mut pair = MockPair::new(long_names());
    // A request that is withdrawn is declined without the user's help.
    let withdrawn = [
        Frame::DeclareReceiver(0, "n".repeat(1000), Grant::of(1)),
        Frame::CloseReceiver(0, 1),
    ];
    let batch: Vec<_> = withdrawn.iter().cycle().take(40).cloned().collect();
    let withdraw_1000 = |mock: &mut Mock| {
        let bytes = mock.encode(batch.clone());
        mock.write(&bytes.repeat(50));
    };
    for round in 1..=15 {
        withdraw_1000(&mut pair.mock);
        pair.wait_until(|pair| pair.mock.position == round * 1000);
    }
    pair.sync();

    pair.mock.auto_reply = false;
    pair.mock.ours.position = pair.mock.position;
    (0..15).for_each(|_| withdraw_1000(&mut pair.mock));

    assert_error(&pair.reported_error(), ErrorKind::Limit, &["16 MiB"]);
}

#[test]
fn a_link_over_the_limit_is_refused_at_both_ends() {
    on_each_driver(|config| {
        let mut pair = Pair::at(
            "127.0.0.1:0",
            config.clone().max_links(2),
            config.max_links(1),
        );
        let address = pair.client.core.peer_address(pair.client_link).unwrap();
        let second = pair.client.core.connect(address).unwrap();

        let third = pair.client.core.connect(address).unwrap_err();
        let outcome = pair.wait_for(|pair| pair.client.outcome(second));

        assert_error(&third, ErrorKind::Limit, &["limit is 2", "limits.links"]);
        assert_error(
            &outcome.unwrap_err(),
            ErrorKind::Rejected,
            &["limits.links"],
        );
        assert_error(
            &pair.server.first_turned_away().unwrap(),
            ErrorKind::Limit,
            &["limit is 1", "limits.links"],
        );
        Traffic::mixed(1, 20).exchange(&mut pair);
    });
}

#[test]
fn a_link_that_the_arena_cannot_promise_its_heads_is_refused() {
    on_each_driver(|config| {
        let mut pair = Pair::at(
            "127.0.0.1:0",
            config.clone(),
            config.arena_bytes(3 * (32 << 10)),
        );
        let address = pair.client.core.peer_address(pair.client_link).unwrap();

        let second = pair.client.core.connect(address).unwrap();

        let error = pair
            .wait_for(|pair| pair.client.outcome(second))
            .unwrap_err();
        assert_error(
            &error,
            ErrorKind::Rejected,
            &["no segments left", "memory.network.min"],
        );
    });
}

#[test]
fn links_that_come_and_go_cannot_pile_up_events_that_the_user_does_not_take() {
    on_each_driver(|config| {
        let mut end = End::new(config.max_links(3));
        let address = end.core.listen("127.0.0.1:0").unwrap();
        let visit = |end: &mut End| {
            let mut mock = Mock::dial(address, Hello::default());
            mock.send(offers(0..100).chain([Frame::Fail("gone".into())]));
            mock.wait_until(|mock| {
                end.core.poll(Wait::Spin).unwrap();
                mock.take(|frame| matches!(frame, Frame::Fail(_))).is_some()
                    || mock.status().is_some_and(|status| status != Hello::WELCOME)
            });
            mock.status().unwrap()
        };

        let answers = [(); 4].map(|()| visit(&mut end));

        assert_eq!(
            answers,
            [
                Hello::WELCOME,
                Hello::WELCOME,
                Hello::WELCOME,
                Hello::TOO_MANY_LINKS
            ]
        );
        end.keep_events();
        assert!(
            !end.events
                .iter()
                .any(|event| matches!(event, Event::Offered { .. }))
        );
        assert_error(
            &end.first_turned_away().unwrap(),
            ErrorKind::Limit,
            &["next_event"],
        );
        assert_eq!(visit(&mut end), Hello::WELCOME);
    });
}

#[test]
fn a_flood_of_connections_pushes_out_the_oldest_and_lets_an_honest_one_in() {
    on_each_driver(|config| {
        let mut end = End::new(
            config
                .max_pending_handshakes(4)
                .handshake_timeout(Duration::from_secs(3600)),
        );
        let address = end.core.listen("127.0.0.1:0").unwrap();
        let mut silent: Vec<_> = (0..20).map(|_| Mock::connect(address)).collect();

        let _honest = end.accept_mock(address, Hello::default());

        for (place, client) in silent.iter_mut().enumerate() {
            (&mut end, client).wait_until(|(_, client)| client.is_closed == (place < 17));
        }
        assert_eq!(end.counters().refused_connections, 17);
    });
}

#[test]
fn a_flood_of_events_is_refused_at_the_limit() {
    on_each_driver(|config| {
        let ordered = Frame::Event(0, Signal::Watermark(1));
        let priority = Frame::PriorityEvent(0, Signal::Watermark(1), 0);
        let mut pair = MockPair::new(config.max_events(5));
        for (event, slots, kind, words) in [
            (
                ordered,
                5,
                ErrorKind::Limit,
                "is 5. Raise ringweir.limits.events",
            ),
            (
                priority,
                8,
                ErrorKind::Protocol,
                "priority event beyond the 8",
            ),
        ] {
            let (mut gate, grant) = pair.inbound("orders");
            assert_eq!((grant.ordered_events, grant.priority_events), (5, 8));
            pair.mock.send(vec![event.clone(); slots]);
            pair.sync();

            pair.mock.send([event]);

            assert_error(&pair.reported_error(), kind, &[words]);
            let seen = pair.end.read(&mut gate);
            assert_eq!(seen[slots..], [Seen::End(0, Err(kind))]);
            pair.start_over();
        }
    });
}

#[test]
fn a_sender_holds_its_limit_of_events_and_sends_only_what_the_peer_allows() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_events(5));
        let partition = pair.outbound(
            "orders",
            Grant {
                ordered_events: 2,
                ..Grant::of(1)
            },
        );

        let taken = (0..20).take_while(|time| {
            pair.sync();
            pair.end
                .core
                .emit(&partition, ChannelEvent::Watermark(*time))
                .is_ok()
        });

        assert_eq!(taken.count(), 2 + 5);
        assert_eq!(
            pair.mock
                .received
                .iter()
                .filter(|frame| matches!(frame, Frame::Event(..)))
                .count(),
            2
        );
    });
}

#[test]
fn a_flood_of_pings_is_refused_at_the_limit() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.max_pings_per_second(50));
        pair.mock.send(vec![Frame::Ping(1); 49]);
        pair.sync();

        pair.mock.send(vec![Frame::Ping(1); 55]);

        assert_error(
            &pair.reported_error(),
            ErrorKind::Limit,
            &["50 a second", "limits.pings-per-second"],
        );
    });
}
