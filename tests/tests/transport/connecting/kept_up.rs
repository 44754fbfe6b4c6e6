//! A dial that is kept up makes link after link, and each gap shows as an error.

use std::time::{Duration, Instant};

use ringweir::handles::Cores;
use ringweir::{Config, DialId, ErrorKind, Event, LinkId};
use ringweir_tests::{End, Pollable, Proxy, Seen, TEST_TIMEOUT, assert_error, on_each_driver};

use super::{assert_carries, dial, on_each_carrier};

fn listening(config: &Config, address: &str) -> End {
    let mut end = End::new(config.clone());
    end.core.listen_on(address).unwrap();
    end
}

/// The next link of `of`, at the client and at the server. It forgets the client's events.
fn next_link(client: &mut End, server: &mut End, of: DialId) -> (LinkId, LinkId) {
    let there = (&mut *client, &mut *server).wait_for(|(client, _)| {
        client.events.drain(..).find_map(|event| match event {
            Event::DialConnected { dial, link, .. } if dial == of => Some(link),
            Event::Connected { .. } => panic!("a dial that is kept up raised {event:?}"),
            _ => None,
        })
    });
    let back = (client, server).wait_for(|(_, server)| server.take_accepted());
    (there, back)
}

#[test]
fn a_subscriber_follows_its_publisher_through_restarts_and_sees_each_gap() {
    on_each_carrier(|config, [address, ..]| {
        let mut client = End::new(config.clone());
        let labelled = dial(address).label("desk 7").unwrap();
        let feed = client.core.keep_connected(labelled).unwrap();
        let mut gate = client.core.empty_gate().unwrap();
        for life in 0..3 {
            let mut server = listening(&config, address);
            let (there, back) = next_link(&mut client, &mut server, feed);
            assert_eq!(server.core.link_label(back), Some("desk 7"));
            gate.join(&mut client.core, there, "ticks").unwrap();
            let ticks = server.core.partition([(back, "ticks")]).unwrap();
            server.core.send(&ticks, b"tick").unwrap();
            let read = |client: &mut End, gate: &mut _| client.read(gate).pop();
            let seen = (&mut client, &mut server).wait_for(|(client, _)| read(client, &mut gate));
            assert_eq!(seen, Seen::record(life, "tick"));

            drop((ticks, server));

            let seen = client.wait_for(|client| read(client, &mut gate));
            assert!(matches!(seen, Seen::End(_, Err(_))), "{seen:?}");
            assert!(client.outcome(there).unwrap().is_err());
        }
    });
}

#[test]
fn a_peer_that_was_killed_is_replaced_as_soon_as_another_answers() {
    on_each_driver(|config| {
        let config = config.resume_timeout(Duration::from_secs(3600));
        let [mut client, mut old, mut new] = [(); 3].map(|()| End::new(config.clone()));
        let proxy = Proxy::start(old.core.listen("127.0.0.1:0").unwrap(), 1);
        let feed = client.core.keep_connected(proxy.address()).unwrap();
        let (first, _) = next_link(&mut client, &mut old, feed);

        let address = new.core.listen("127.0.0.1:0").unwrap();
        proxy.redirect(address).reset_now();

        let end = (&mut client, &mut new).wait_for(|(client, _)| client.outcome(first));
        assert_eq!(end.unwrap_err().kind(), ErrorKind::PeerRestarted);
        assert_ne!(next_link(&mut client, &mut new, feed).0, first);
    });
}

#[test]
fn attempts_that_fail_are_reported_for_the_dial_and_never_as_links() {
    on_each_carrier(|config, [address, ..]| {
        let mut client = End::new(config.clone());
        let mut unlike = listening(&config.clone().segment_bytes(4096), address);
        let feed = client.core.keep_connected(dial(address)).unwrap();

        (&mut client, &mut unlike).wait_until(|(client, _)| client.events.len() >= 2);

        for event in &client.events {
            let Event::DialFailed { dial, error, .. } = event else {
                panic!("{event:?}")
            };
            assert_eq!(*dial, feed);
            assert_error(error, ErrorKind::Incompatible, &["segment-size"]);
        }
        drop(unlike);
        next_link(&mut client, &mut listening(&config, address), feed);
    });
}

#[test]
fn a_stopped_dial_keeps_the_link_that_it_announced_and_makes_no_other() {
    on_each_carrier(|config, [address, nowhere, _]| {
        let (mut client, mut server) = (End::new(config.clone()), listening(&config, address));
        let [up, trying] =
            [address, nowhere].map(|it| client.core.keep_connected(dial(it)).unwrap());
        let (link, _) = next_link(&mut client, &mut server, up);
        assert!(server.core.stop_dialling(up).is_err());

        for dial in [up, trying, up] {
            client.core.stop_dialling(dial).unwrap();
        }

        client.core.close(link).unwrap();
        let mut both = (&mut client, &mut server);
        both.wait_for(|(client, _)| client.outcome(link)).unwrap();
        both.wait_out(Duration::from_millis(120));
        assert_eq!(client.events.len(), 1, "{:?}", client.events);
        assert!(client.node.metrics().links.is_empty());
    });
}

#[test]
fn a_dialler_gives_a_link_for_each_life_of_its_peer_however_that_ends() {
    on_each_carrier(|config, [address, ..]| {
        let client = Cores::start(config.clone()).unwrap();
        let labelled = dial(address).label("desk 7").unwrap();
        let feed = client.keep_connected(labelled).unwrap();
        for is_clean in [true, false, true] {
            let server = Cores::start(config.clone()).unwrap();
            let bound = server.listen_on(address).unwrap();
            let link = feed.next_link_blocking().unwrap();
            let back = server.accept_blocking().unwrap();
            assert_eq!([link.label(), back.label()], [Some("desk 7"); 2]);
            assert_carries(&back, &link, "ticks");
            assert!(feed.last_error().is_none());

            server.stop_listening(bound).unwrap();
            match is_clean {
                true => back.close_blocking().unwrap(),
                false => back.abort("on a whim"),
            }

            assert_eq!(link.closed_blocking().is_ok(), is_clean);
            assert_eq!(feed.last_error().is_none(), is_clean);
        }
    });
}

#[test]
fn a_dialler_says_why_it_waits_and_ends_with_its_cores() {
    on_each_carrier(|config, [address, ..]| {
        let client = Cores::start(config.connect_timeout(Duration::from_millis(10))).unwrap();
        let feed = client.keep_connected(dial(address)).unwrap();
        let start = Instant::now();
        while feed.last_error().is_none() {
            assert!(start.elapsed() < TEST_TIMEOUT);
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(feed.last_error().unwrap().kind(), ErrorKind::Unreachable);

        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| feed.next_link_blocking());
            client.shutdown_blocking().unwrap();
            let error = waiter.join().unwrap().unwrap_err();
            assert_error(&error, ErrorKind::Aborted, &["shut down"]);
        });
    });
}

#[test]
fn a_dropped_dialler_leaves_open_only_the_link_that_was_taken() {
    on_each_carrier(|config, [address, ..]| {
        let [client, server] = [(); 2].map(|()| Cores::start(config.clone()).unwrap());
        server.listen_on(address).unwrap();
        let [(taken, kept), (untaken, dropped)] = [(); 2].map(|()| {
            let dialler = client.keep_connected(dial(address)).unwrap();
            (dialler, server.accept_blocking().unwrap())
        });
        let link = taken.next_link_blocking().unwrap();

        drop((taken, untaken));

        // It is closed or broken, as its welcome had been read or not.
        _ = dropped.closed_blocking();
        assert_carries(&link, &kept, "orders");
    });
}
