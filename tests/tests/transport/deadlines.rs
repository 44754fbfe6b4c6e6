//! Heartbeats, and the deadlines for connecting, shaking hands, resuming and closing.
//!
//! No deadline may pass early. A loaded machine can make any late, so lateness is checked loosely.

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use ringweir::{Config, ErrorKind, Event};
use ringweir_tests::mock::{Frame, Hello, Mock};
use ringweir_tests::{End, MockPair, Pair, Pollable, Seen, Traffic, assert_error, on_each_driver};
use socket2::{Domain, Socket, Type};

const DEADLINE: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_millis(10);

/// Below every default, so a setting that had no effect is caught.
#[track_caller]
fn assert_on_time(start: Instant, earliest: Duration) {
    let elapsed = start.elapsed();
    assert!(
        (earliest..Duration::from_secs(4)).contains(&elapsed),
        "{elapsed:?}"
    );
}

fn quick_heartbeat(config: Config) -> Config {
    config
        .heartbeat_interval(INTERVAL)
        .heartbeat_timeout(DEADLINE)
}

/// A port that refuses connections, and that no other test can be given.
fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    socket.set_reuse_address(true).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn a_link_that_goes_silent_is_reported_within_the_heartbeat_timeout() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(quick_heartbeat(config).resume_timeout(None));
        let (mut gate, _) = pair.inbound("orders");
        let start = Instant::now();
        pair.sync();

        pair.mock.auto_reply = false;
        let error = pair.link_error();

        assert_on_time(start, DEADLINE - INTERVAL);
        assert_error(
            &error,
            ErrorKind::LinkLost,
            &["silent for 100ms", "heartbeat-timeout"],
        );
        assert_eq!(
            pair.end.read(&mut gate),
            [Seen::End(0, Err(ErrorKind::LinkLost))]
        );
    });
}

#[test]
fn a_slow_consumer_whose_core_runs_is_never_taken_for_a_dead_link() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(quick_heartbeat(config).resume_timeout(None));
        let (partition, mut gate) = pair.channels(&["orders"]);
        let sent = pair.fill(&partition, &[7; 20_000]);

        pair.wait_out(4 * DEADLINE);

        assert_eq!(pair.drain(&mut gate).len(), sent);
        assert_eq!(
            pair.client.counters().failed_links + pair.server.counters().failed_links,
            0
        );
    });
}

#[test]
fn a_core_that_was_away_does_not_blame_its_peer_for_the_silence() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(quick_heartbeat(config).resume_timeout(None));
        pair.wait_out(3 * INTERVAL);
        pair.sync();
        // This poll finds a ping due, and the core is gone before it has sent that.
        thread::sleep(2 * INTERVAL);
        pair.end.poll();

        thread::sleep(DEADLINE + INTERVAL);
        pair.end.poll();

        pair.sync();
    });
}

#[test]
fn a_silence_shorter_than_the_resume_deadline_loses_nothing() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(quick_heartbeat(config), 1);
        proxy.set_silent(true);

        Traffic::mixed(1, 100).exchange_while(&mut pair, |pair| {
            if [&pair.client, &pair.server]
                .iter()
                .all(|end| !end.node.metrics().links[0].up)
            {
                proxy.set_silent(false);
            }
        });

        assert!(
            pair.client
                .events
                .iter()
                .any(|event| matches!(event, Event::Resumed { .. }))
        );
    });
}

#[test]
fn past_the_resume_deadline_every_channel_ends_with_an_error_at_both_ends() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config.resume_timeout(DEADLINE), 1);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "arrived");
        pair.settle();
        let (_held, nowhere) = closed_port();

        let start = Instant::now();
        proxy.redirect(nowhere).reset_now();
        pair.send(&partition, "lost");
        partition.finish(&mut pair.client.core).unwrap();
        let (client, server) = pair.wait_for(|pair| {
            pair.client
                .outcome(pair.client_link)
                .zip(pair.server.outcome(pair.server_link))
        });

        assert_on_time(start, DEADLINE);
        for outcome in [client, server] {
            assert_error(
                &outcome.unwrap_err(),
                ErrorKind::LinkLost,
                &["within 100ms", "resume-timeout"],
            );
        }
        assert_eq!(
            pair.client.finished(partition.channels()[0]),
            Some(Err(ErrorKind::LinkLost))
        );
        assert_eq!(
            pair.server.read(&mut gate),
            [
                Seen::record(0, "arrived"),
                Seen::End(0, Err(ErrorKind::LinkLost))
            ]
        );
    });
}

#[test]
fn a_client_that_connects_and_says_nothing_is_dropped_at_the_handshake_deadline() {
    on_each_driver(|config| {
        let mut end = End::new(config.handshake_timeout(DEADLINE));
        let address = end.core.listen("127.0.0.1:0").unwrap();
        let start = Instant::now();
        let (mut silent, mut halting) = (Mock::connect(address), Mock::connect(address));
        halting.write(&Hello::default().encode()[..100]);

        for client in [&mut silent, &mut halting] {
            (&mut end, client).wait_until(|(end, client)| {
                assert_eq!(end.node.metrics().segments_promised, 0);
                client.is_closed
            });
            assert_on_time(start, DEADLINE);
        }

        assert_eq!(end.counters().refused_connections, 2);
    });
}

#[test]
fn an_acceptor_that_never_answers_is_dialled_again_at_the_handshake_deadline() {
    on_each_driver(|config| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let start = Instant::now();
        let mut pair = MockPair::dialled(
            config.handshake_timeout(DEADLINE),
            &listener,
            Hello::default(),
        );

        let again = pair.end.connect_to_mock(&listener, Hello::default());

        assert_on_time(start, DEADLINE);
        let (first, second) = (pair.mock.theirs.unwrap(), again.theirs.unwrap());
        assert_eq!((second.status, second.token), (Hello::NEW, first.token));
        assert!(second.epoch > first.epoch);
    });
}

#[test]
fn a_port_that_is_not_up_yet_is_dialled_until_it_is() {
    on_each_driver(|config| {
        let (mut client, mut server) = (End::new(config.clone()), End::new(config));
        let (_held, address) = closed_port();
        let client_link = client.core.connect(address).unwrap();
        let partition = client.core.partition([(client_link, "orders")]).unwrap();
        client.core.send(&partition, b"early").unwrap();
        client.wait_out(DEADLINE);

        server.core.listen(address).unwrap();

        let mut pair = Pair::over(client, server, client_link);
        let mut gate = pair.gate(&["orders"]);
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "early")]);
    });
}

#[test]
fn a_port_that_never_comes_up_is_dialled_with_backoff_until_the_connect_deadline() {
    on_each_driver(|config| {
        let (dialled, dials) = std::sync::mpsc::channel();
        let counting = config.on_socket(move |_| dialled.send(()).map_err(std::io::Error::other));
        let mut end = End::new(counting.connect_timeout(2 * DEADLINE));
        let (_held, address) = closed_port();
        let start = Instant::now();
        let link = end.core.connect(address).unwrap();

        let error = end.wait_for(|end| end.outcome(link)).unwrap_err();

        assert_on_time(start, 2 * DEADLINE);
        assert_error(
            &error,
            ErrorKind::Unreachable,
            &[&address.to_string(), "connect-timeout"],
        );
        // Waits that double from 1 ms, at the least, leave room for no more.
        assert!(dials.try_iter().count() <= 10);
    });
}

#[test]
fn a_close_that_cannot_deliver_says_so_at_the_close_deadline() {
    on_each_driver(|config| {
        let mut pair = Pair::between(config.clone().close_timeout(DEADLINE), config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.fill(&partition, &[7; 20_000]);
        partition.finish(&mut pair.client.core).unwrap();

        let start = Instant::now();
        pair.client.core.close(pair.client_link).unwrap();
        let (client, server) = pair.wait_for(|pair| {
            pair.client
                .outcome(pair.client_link)
                .zip(pair.server.outcome(pair.server_link))
        });

        assert_on_time(start, DEADLINE);
        assert_error(
            &client.unwrap_err(),
            ErrorKind::LinkClosed,
            &["within 100ms", "close-timeout"],
        );
        assert_error(
            &server.unwrap_err(),
            ErrorKind::Rejected,
            &["close-timeout"],
        );
        assert_eq!(
            pair.server.read(&mut gate).pop(),
            Some(Seen::End(0, Err(ErrorKind::Rejected)))
        );
    });
}

#[test]
fn a_peer_that_never_answers_a_goodbye_is_left_at_the_close_deadline() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.close_timeout(DEADLINE).heartbeat_interval(INTERVAL));
        let start = Instant::now();

        pair.end.core.close(pair.link).unwrap();

        pair.expect_frame(|frame| *frame == Frame::Bye);
        assert_error(
            &pair.reported_error(),
            ErrorKind::LinkClosed,
            &["close-timeout", "did not answer"],
        );
        assert_on_time(start, DEADLINE);
    });
}
