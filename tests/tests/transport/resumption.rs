//! A link outlives its connection, and nothing is lost or repeated.

use std::net::TcpListener;

use ringweir::{ChannelEvent, Dial, ErrorKind, Event, Node, ZeroCopy};
use ringweir_tests::mock::{Data, Frame, Grant, Hello, Signal};
use ringweir_tests::process::size_from;
use ringweir_tests::{
    End, MockPair, Pair, Pollable, Proxy, Seen, Traffic, Way, assert_error, on_each_driver,
};

/// Every offset in a long run. Otherwise a sample, which each call starts at another place.
fn offsets(
    bytes: u64,
    stride: u64,
    calls: &std::cell::Cell<u64>,
) -> impl Iterator<Item = u64> + use<> {
    let stride = size_from("RINGWEIR_RESET_STRIDE").unwrap_or(stride);
    calls.set(calls.get() + 1);
    (calls.get() * 7 % stride..bytes).step_by(stride as usize)
}

#[test]
fn a_batch_that_is_cut_at_any_byte_takes_effect_exactly_once() {
    let calls = Default::default();
    on_each_driver(|config| {
        let frames = [
            Frame::Event(0, Signal::Watermark(1)),
            Data::packed(0, &[b"one", b"two"]).into(),
            Data::new(0, Data::BARE, b"three").inlined().into(),
            Frame::Seal(0),
            Frame::Event(0, Signal::Watermark(2)),
            Data::new(0, Data::WHOLE, b"four").into(),
            Frame::Return(0, 1),
            Frame::CloseSender(0, 0),
        ];
        let watermark = |time| Seen::Event(0, ChannelEvent::Watermark(time));
        let [one, two, three, four] =
            ["one", "two", "three", "four"].map(|text| Seen::record(0, text));
        let expected = [
            watermark(1),
            one,
            two,
            three,
            watermark(2),
            four,
            Seen::End(0, Ok(())),
        ];
        let mut pair = MockPair::new(config.exclusive(3));
        let len = pair.mock.encode(frames.clone()).len() as u64;

        // The head is mostly padding, and all that happens at each byte of it is the same.
        for cut in offsets(512, 9, &calls).chain(512..=len) {
            let (mut gate, _) = pair.inbound("orders");
            pair.sync();
            pair.mock.auto_reply = false;
            let received = |end: &End| end.node.metrics().links.last().unwrap().bytes_received;
            let bytes = pair.mock.encode(frames.clone());
            let bytes = [&bytes[..8], &pair.mock.position.to_le_bytes(), &bytes[16..]].concat();
            let before = received(&pair.end);
            pair.mock.write(&bytes[..cut as usize]);
            pair.end.wait_until(|end| received(end) >= before + cut);

            let arrived = pair.resume() - 1;
            pair.mock.send(frames[arrived as usize..].to_vec());
            pair.sync();

            assert_eq!(pair.end.read(&mut gate), expected, "cut at {cut}");
            pair.end.core.abort_link(pair.link, "done").unwrap();
            pair.start_over();
        }
    });
}

#[test]
fn a_connection_that_is_reset_at_any_byte_resumes_with_credit_events_and_barriers() {
    let calls = Default::default();
    on_each_driver(|config| {
        // Records of several segments, so that the conversation needs credit to come back.
        let config = config
            .segment_bytes(4096)
            .exclusive(1)
            .floating(0)
            .inline_bytes(64);
        let traffic = Traffic {
            seed: 5,
            steps: 14,
            largest_record: 6000,
        };
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        traffic.exchange(&mut pair);
        let (len, mut resets) = (proxy.stats().bytes_up, 0);

        for way in [Way::Up, Way::Down] {
            for offset in offsets(256, 89, &calls).chain(offsets(len, 1499, &calls)) {
                close_both(&mut pair);
                let before = proxy.stats().resets;
                proxy.reset_after(way, offset);
                pair.relink(proxy.address());
                traffic.exchange(&mut pair);
                resets += proxy.clear_faults().stats().resets - before;
            }
        }

        assert!(resets > len / 1499, "{resets} resets in {len} bytes");
    });
}

#[track_caller]
fn close_both(pair: &mut Pair) {
    pair.client.core.close(pair.client_link).unwrap();
    let (client, server) = pair.wait_for(|pair| {
        pair.client
            .outcome(pair.client_link)
            .zip(pair.server.outcome(pair.server_link))
    });
    client.and(server).unwrap();
}

/// Runs traffic until `proxy` has done all that it was told to.
#[track_caller]
fn run_through_faults(pair: &mut Pair, proxy: &Proxy) {
    for seed in (0..).take_while(|_| proxy.faults_to_come() > 0) {
        Traffic::mixed(seed, 200).exchange(pair);
    }
}

#[test]
fn a_transfer_survives_a_storm_of_resets() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config, 2);
        proxy.split(1000..=100_000).reset_randomly(50, 0..=400_000);

        run_through_faults(&mut pair, &proxy);

        close_both(&mut pair);
        assert!(pair.client.counters().reconnects >= 25);
    });
}

#[test]
fn a_transfer_survives_resets_with_zero_copy_forced_on() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config.zero_copy(ZeroCopy::Always), 3);
        proxy.reset_randomly(30, 0..=400_000);

        run_through_faults(&mut pair, &proxy);

        close_both(&mut pair);
        for metrics in [pair.client.node.metrics(), pair.server.node.metrics()] {
            let on_a_ring = metrics.driver != ringweir::DriverMode::Epoll;
            assert_eq!(metrics.counters.zero_copy_bytes > 0, on_a_ring);
        }
        pair.wait_until(|pair| {
            let metrics = pair.client.node.metrics();
            metrics.segments_free == metrics.segments
        });
    });
}

#[test]
fn a_link_resumes_to_its_own_core_among_several_behind_one_port() {
    on_each_driver(|config| {
        let node = Node::new(config.clone().unpinned_cores(3)).unwrap();
        let mut listening = End::of(&node, 0);
        let proxy = Proxy::start(listening.core.listen("127.0.0.1:0").unwrap(), 4);
        for core in [1, 2] {
            let (mut client, mut server) = (End::new(config.clone()), End::of(&node, core));
            let client_link = client
                .core
                .connect(Dial::from(proxy.address()).core(core))
                .unwrap();
            let server_link = (&mut client, &mut (&mut listening, &mut server))
                .wait_for(|(_, (_, server))| server.take_accepted());
            let mut pair = Pair {
                client,
                server,
                client_link,
                server_link,
            };
            proxy.reset_randomly(15, 0..=300_000);

            for seed in (0..).take_while(|_| proxy.faults_to_come() > 0) {
                Traffic::mixed(seed, 100).exchange_while(&mut pair, |_| listening.turn());
            }

            assert!(
                pair.server
                    .events
                    .iter()
                    .any(|event| matches!(event, Event::Resumed { .. }))
            );
        }
        assert!(listening.events.is_empty(), "{:?}", listening.events);
    });
}

#[test]
fn a_reset_during_the_close_still_ends_cleanly() {
    let calls = Default::default();
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        // Only the dialler can ask again for a last acknowledgement, so these cut what it hears.
        for offset in offsets(100, 23, &calls) {
            let (partition, mut gate) = pair.channels(&["orders"]);
            pair.send(&partition, "last");
            pair.settle();
            partition.finish(&mut pair.client.core).unwrap();
            proxy.reset_after(Way::Down, offset);

            close_both(&mut pair);

            assert_eq!(
                pair.server.read(&mut gate),
                [Seen::record(0, "last"), Seen::End(0, Ok(()))]
            );
            assert_eq!(pair.client.finished(partition.channels()[0]), Some(Ok(())));
            pair.relink(proxy.clear_faults().address());
        }
    });
}

#[test]
fn a_sender_repeats_exactly_what_was_not_acknowledged() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        pair.mock.auto_reply = false;
        let partition = pair.outbound("orders", Grant::of(9));
        let mut sent = ["one", "two", "three"]
            .map(|record| {
                pair.end
                    .core
                    .send(&partition, record.repeat(200).as_bytes())
                    .unwrap();
                pair.expect_frame(|frame| matches!(frame, Frame::Data(_)))
            })
            .to_vec();

        pair.mock.position -= 2;
        pair.resume();
        pair.sync();

        pair.mock.received.retain(Frame::is_numbered);
        assert_eq!(pair.mock.received, sent.split_off(1));
    });
}

#[test]
fn a_peer_that_restarted_meanwhile_is_an_error_on_every_channel() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config.clone(), 1);
        let (partition, _their_gate) = pair.channels(&["out"]);
        let mut gate = pair.client.core.gate([(pair.client_link, "in")]).unwrap();
        let _their_partition = pair
            .server
            .core
            .partition([(pair.server_link, "in")])
            .unwrap();
        pair.settle();
        let mut restarted = End::new(config);

        proxy
            .redirect(restarted.core.listen("127.0.0.1:0").unwrap())
            .reset_now();
        partition.finish(&mut pair.client.core).unwrap();
        let outcome = (&mut pair.client, &mut restarted)
            .wait_for(|(client, _)| client.outcome(pair.client_link));

        assert_error(
            &outcome.unwrap_err(),
            ErrorKind::PeerRestarted,
            &["has restarted"],
        );
        assert_eq!(
            pair.client.finished(partition.channels()[0]),
            Some(Err(ErrorKind::PeerRestarted))
        );
        assert_eq!(
            pair.client.read(&mut gate),
            [Seen::End(0, Err(ErrorKind::PeerRestarted))]
        );
        assert!(restarted.take_accepted().is_none());
    });
}

#[test]
fn with_resumption_off_at_either_end_a_reset_ends_the_link_at_both() {
    on_each_driver(|config| {
        let off = config.clone().resume_timeout(None);
        for (client, server) in [(off.clone(), config.clone()), (config.clone(), off.clone())] {
            let (mut client, mut server) = (End::new(client), End::new(server));
            let proxy = Proxy::start(server.core.listen("127.0.0.1:0").unwrap(), 1);
            let client_link = client.core.connect(proxy.address()).unwrap();
            let mut pair = Pair::over(client, server, client_link);

            proxy.reset_now();

            let (client, server) = pair.wait_for(|pair| {
                pair.client
                    .outcome(pair.client_link)
                    .zip(pair.server.outcome(pair.server_link))
            });
            for outcome in [client, server] {
                assert_error(
                    &outcome.unwrap_err(),
                    ErrorKind::LinkLost,
                    &["Resumption is off"],
                );
            }
            assert_eq!(proxy.stats().connections, 1);
        }
    });
}

#[test]
fn a_wrong_token_is_refused_and_leaves_the_link_alone() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let wrong = Hello {
            token: pair.mock.ours.token ^ 1,
            ..pair.mock.resumption()
        };

        let answer = pair
            .end
            .mock_handshake(pair.address, wrong.clone())
            .theirs
            .unwrap();

        assert_eq!(
            (answer.status, answer.token, answer.position),
            (Hello::UNKNOWN_LINK, wrong.token, 0)
        );
        pair.sync();
        assert!(pair.end.events.is_empty(), "{:?}", pair.end.events);
    });
}

#[test]
fn a_stale_epoch_is_dropped_and_leaves_the_link_alone() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let first = pair.mock.ours.clone();
        pair.resume();

        for stale in [first, pair.mock.ours.clone()] {
            assert_eq!(pair.end.mock_handshake(pair.address, stale).status(), None);
        }

        pair.sync();
        assert_eq!(pair.end.counters().reconnects, 1);
    });
}

#[test]
fn each_link_has_a_token_of_its_own_and_resumes_with_it() {
    on_each_driver(|config| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut pair = MockPair::dialled(config, &listener, Hello::default());
        pair.mock.answer(Hello::WELCOME);
        pair.mock.send([Frame::DeclareSender(0, "orders".into())]);
        pair.sync();
        let MockPair {
            mut end,
            mock,
            address,
            ..
        } = pair;
        let first = mock.theirs.clone().unwrap();

        drop(mock);
        let again = end.connect_to_mock(&listener, Hello::default());
        end.core.connect(address).unwrap();
        let other = end
            .connect_to_mock(&listener, Hello::default())
            .theirs
            .unwrap();

        let again = again.theirs.unwrap();
        assert_eq!(
            (again.status, again.token, again.position),
            (Hello::RESUME, first.token, 1)
        );
        assert!(again.epoch > first.epoch);
        assert!((other.token ^ first.token).count_ones() > 20);
    });
}

#[test]
fn a_position_that_cannot_be_true_ends_the_link() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);

        pair.mock.position = 1;
        pair.resume();

        assert_error(
            &pair.reported_error(),
            ErrorKind::Protocol,
            &["acknowledged 1 frames"],
        );
    });
}

#[test]
fn a_repeat_that_differs_from_the_first_ends_the_link() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        for repeat in [Data::packed(0, &[b"longer"]).into(), Frame::Seal(0)] {
            let (mut gate, _) = pair.inbound("orders");
            pair.sync();
            let bytes = pair.mock.encode([Data::packed(0, &[b"short"]).into()]);
            pair.mock.write(&bytes[..bytes.len() - 1]);
            pair.end
                .wait_until(|end| end.node.metrics().segments_in_use == 1);
            pair.resume();

            pair.mock.send([repeat]);

            assert_error(
                &pair.reported_error(),
                ErrorKind::Protocol,
                &["differs from the one it repeats"],
            );
            assert_eq!(
                pair.end.read(&mut gate),
                [Seen::End(0, Err(ErrorKind::Protocol))]
            );
            pair.start_over();
        }
    });
}
