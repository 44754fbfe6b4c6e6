//! A mesh forms in any order and in either API, or names who is missing.

use std::net::TcpListener;
use std::pin::pin;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use ringweir::handles::{Cores, Message};
use ringweir::{Config, Dial, Error, ErrorKind, Event, Wait};
use ringweir_tests::{End, Pollable, Proxy, Seen, TEST_TIMEOUT, assert_error, on_each_driver};

use super::{assert_carries, dial, on_each_carrier};

const BRIEF: Duration = Duration::from_millis(30);

/// Sends every node its own index and theirs, through a core. Returns what came from each.
fn greet_by_core(config: Config, addresses: &[String], index: usize) -> Vec<Vec<u8>> {
    let mut end = End::new(config);
    let mesh = end.core.mesh(addresses, index, TEST_TIMEOUT).unwrap();
    let named = |links: &[_]| Vec::from_iter(links.iter().map(|link| (*link, "hello")));
    let output = end.core.partition(named(&mesh.outgoing)).unwrap();
    let mut input = end.core.gate(named(&mesh.incoming)).unwrap();
    for (to, channel) in output.channels().iter().enumerate() {
        end.core.send(*channel, &[index as u8, to as u8]).unwrap();
    }
    output.finish(&mut end.core).unwrap();
    let (mut heard, mut ends) = (vec![Vec::new(); addresses.len()], 0);
    end.wait_until(|end| {
        for seen in end.read(&mut input) {
            match seen {
                Seen::Record(from, record) => heard[from] = record,
                Seen::End(_, Ok(())) => ends += 1,
                other => panic!("{other:?}"),
            }
        }
        ends == addresses.len()
    });
    for link in mesh.outgoing {
        end.core.close(link).unwrap();
        end.wait_for(|end| end.outcome(link)).unwrap();
    }
    let is_new = |event: &Event| matches!(event, Event::Accepted { .. } | Event::Connected { .. });
    assert!(!end.events.iter().any(is_new), "{:?}", end.events);
    heard
}

fn greet_by_handles(config: Config, addresses: &[String], index: usize) -> Vec<Vec<u8>> {
    let cores = Cores::start(config).unwrap();
    let mesh = cores.mesh_blocking(addresses, index, TEST_TIMEOUT).unwrap();
    let mut readers = Vec::from_iter(mesh.incoming.iter().map(|it| it.reader("hello").unwrap()));
    for (to, link) in mesh.outgoing.iter().enumerate() {
        let mut writer = link.writer("hello").unwrap();
        writer.send_blocking(&[index as u8, to as u8]).unwrap();
        writer.finish_blocking().unwrap();
    }
    let heard = readers.iter_mut().map(|reader| {
        let Ok(Some(Message::Record(record))) = reader.recv_blocking() else {
            panic!("no greeting came")
        };
        assert_eq!(reader.recv_blocking().unwrap(), None);
        record.to_vec()
    });
    let heard = heard.collect();
    assert!(cores.accept().now_or_never().is_none());
    cores.shutdown_blocking().unwrap();
    heard
}

#[test]
fn three_nodes_get_a_link_to_each_whatever_their_order_and_their_api() {
    on_each_carrier(|config, addresses| {
        for (turn, order) in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]]
            .iter()
            .enumerate()
        {
            thread::scope(|scope| {
                for &index in order {
                    let greet = [greet_by_core, greet_by_handles][(turn + index) % 2];
                    let config = config.clone();
                    scope.spawn(move || {
                        let expected = [0, 1, 2].map(|from| [from, index as u8]);
                        assert_eq!(greet(config, addresses, index), expected);
                    });
                    thread::sleep(Duration::from_millis(10));
                }
            });
        }
    });
}

#[test]
fn a_node_alone_has_a_mesh_with_itself() {
    on_each_carrier(|config, addresses| {
        for greet in [greet_by_core, greet_by_handles] {
            assert_eq!(greet(config.clone(), &addresses[..1], 0), [[0, 0]]);
        }
    });
}

#[test]
fn the_error_names_those_that_are_missing_and_nothing_is_left_behind() {
    on_each_carrier(|config, addresses @ [first, own, last]| {
        let assert_names = |error: Error| {
            let [first, last] = [(0, first), (2, last)].map(|(n, at)| format!("node {n} at {at}"));
            assert_error(&error, ErrorKind::Unreachable, &[&first, &last]);
            assert!(!error.to_string().contains("node 1"), "{error}");
        };
        let (mut end, cores) = (End::new(config.clone()), Cores::start(config).unwrap());

        assert_names(end.core.mesh(addresses, 1, BRIEF).unwrap_err());
        assert_names(cores.mesh_blocking(addresses, 1, BRIEF).unwrap_err());

        end.core.listen_on(own).unwrap();
        end.poll();
        assert!(end.events.is_empty(), "{:?}", end.events);
        assert!(end.node.metrics().links.is_empty() && cores.node().metrics().links.is_empty());
    });
}

#[test]
fn a_mesh_outlasts_the_connect_timeout_and_a_peer_that_starts_over() {
    on_each_carrier(|config, addresses| {
        let config = config.connect_timeout(Duration::from_millis(200));
        thread::scope(|scope| {
            let start = |index| {
                let config = config.clone();
                scope.spawn(move || greet_by_core(config, addresses, index));
            };
            start(1);
            // It has a link to node 1 by the time that it gives up on node 0.
            let mut impatient = End::new(config.clone());
            let error = impatient.core.mesh(addresses, 2, 8 * BRIEF).unwrap_err();
            assert_error(&error, ErrorKind::Unreachable, &["node 0"]);
            start(2);
            start(0);
        });
    });
}

#[test]
fn a_peer_that_was_killed_while_the_mesh_formed_is_missing() {
    on_each_driver(|config| {
        let (mut first, killed) = (End::new(config.clone()), Cores::start(config).unwrap());
        let own = first.core.listen("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(own, 1);
        let peer = Dial::from(proxy.address()).label("mesh 1 to 0 of 2");
        let _dialler = killed.keep_connected(peer.unwrap()).unwrap();
        let mut poll_until = |up: bool| {
            let start = Instant::now();
            while !first.node.metrics().links.iter().any(|it| it.up == up) {
                assert!(start.elapsed() < TEST_TIMEOUT);
                first.core.poll(Wait::Spin).unwrap();
            }
        };
        poll_until(true);
        let black_hole = TcpListener::bind("127.0.0.1:0").unwrap();
        proxy.redirect(black_hole.local_addr().unwrap()).reset_now();
        poll_until(false);

        let error = first.core.mesh(&[own, proxy.address()], 0, BRIEF);

        let words = ["node 1", "connection was lost"];
        assert_error(&error.unwrap_err(), ErrorKind::Unreachable, &words);
    });
}

#[test]
fn a_peer_that_came_before_the_call_is_found_and_other_links_stay_the_users() {
    on_each_carrier(|config, addresses| {
        let addresses = &addresses[..2];
        let [first, second] = [(); 2].map(|()| Cores::start(config.clone()).unwrap());
        first.listen_on(&addresses[0]).unwrap();
        let client = second.connect_blocking(dial(&addresses[0])).unwrap();
        let early = second.mesh_blocking(addresses, 1, TEST_TIMEOUT).unwrap();

        let late = first.mesh_blocking(addresses, 0, TEST_TIMEOUT).unwrap();

        assert_carries(&early.outgoing[0], &late.incoming[1], "rows");
        assert_carries(&client, &first.accept_blocking().unwrap(), "queries");
    });
}

#[test]
fn a_core_keeps_the_events_that_are_not_the_meshes_and_sleeps_beside_them() {
    on_each_carrier(|config, addresses| {
        let mut end = End::new(config);
        end.core.waker().wake();

        end.core.mesh(addresses, 0, BRIEF).unwrap_err();

        assert!((1..20).contains(&end.counters().sleeps));
        assert!(matches!(end.core.next_event(), Some(Event::Woken)));
    });
}

#[test]
fn a_node_with_another_list_is_told_so_and_named() {
    on_each_carrier(|config, addresses| {
        let [first, other] = [(); 2].map(|()| Cores::start(config.clone()).unwrap());
        first.listen_on(&addresses[0]).unwrap();
        let two = other
            .mesh_blocking(&addresses[..2], 1, TEST_TIMEOUT)
            .unwrap();

        let error = first.mesh_blocking(addresses, 0, BRIEF).unwrap_err();

        let words = ["dialled node 0 of 2, and reached node 0 of 3"];
        assert_error(&error, ErrorKind::Unreachable, &words);
        let told = two.outgoing[0].closed_blocking().unwrap_err();
        assert_error(&told, ErrorKind::Rejected, &words);
    });
}

#[test]
fn a_list_that_makes_no_sense_is_refused_at_once() {
    let mut end = End::new(Config::default().arena_bytes(1 << 20));
    for (addresses, index, words) in [
        (&[][..], 0, "no node 0"),
        (&["127.0.0.1:1"], 1, "no node 1"),
        (&["127.0.0.1:1", "127.0.0.1:1"], 0, "twice"),
        (&["127.0.0.1:0", "no port"], 0, "host:port"),
    ] {
        let error = end.core.mesh(addresses, index, Duration::MAX).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_dropped_future_gives_the_mesh_up_and_a_shutdown_ends_one() {
    on_each_carrier(|config, addresses| {
        let cores = Cores::start(config).unwrap();
        for _ in 0..2 {
            let mut forming = pin!(cores.mesh(addresses, 0, Duration::MAX));
            assert!(forming.as_mut().now_or_never().is_none());
            let second = cores.mesh_blocking(addresses, 1, BRIEF).unwrap_err();
            assert_error(&second, ErrorKind::Usage, &["one mesh at a time"]);
        }

        let mut forming = pin!(cores.mesh(addresses, 0, Duration::MAX));
        assert!(forming.as_mut().now_or_never().is_none());
        cores.shutdown_blocking().unwrap();

        let error = forming.now_or_never().unwrap().unwrap_err();
        assert_error(&error, ErrorKind::Aborted, &["shut down"]);
    });
}

#[test]
fn a_mesh_forms_again_with_a_node_that_came_back_while_the_other_took_events() {
    on_each_carrier(|config, addresses| {
        let (addresses, mut survivor) = (&addresses[..2], End::new(config.clone()));
        survivor.core.listen_on(&addresses[0]).unwrap();
        let mut lives = Vec::new();
        for life in 1..=2 {
            let cores = Cores::start(config.clone()).unwrap();
            let own = cores.listen_on(&addresses[1]).unwrap();
            let mut forming = Box::pin(cores.mesh(addresses, 1, TEST_TIMEOUT));
            let mut theirs = None;
            survivor.wait_until(|end| {
                theirs = theirs.take().or_else(|| forming.as_mut().now_or_never());
                let is_accepted = |event: &&Event| matches!(event, Event::Accepted { .. });
                theirs.is_some() && end.events.iter().filter(is_accepted).count() == life
            });

            let mesh = survivor.core.mesh(addresses, 0, BRIEF).unwrap();

            cores.stop_listening(own).unwrap();
            lives.push((mesh.outgoing[1], theirs));
        }
        assert_ne!(lives[0].0, lives[1].0);
        assert!(survivor.core.link_label(lives[0].0).is_some());
    });
}

#[test]
fn a_link_whose_acceptance_the_user_took_is_reported_when_the_mesh_gives_it_up() {
    on_each_carrier(|config, addresses| {
        let (mut first, second) = (End::new(config.clone()), Cores::start(config).unwrap());
        first.core.listen_on(&addresses[0]).unwrap();
        let peer = dial(&addresses[0]).label("mesh 1 to 0 of 3").unwrap();
        let _dialler = second.keep_connected(peer).unwrap();
        let link = first.wait_for(|first| first.take_accepted());

        first.core.mesh(addresses, 0, BRIEF).unwrap_err();

        first.wait_for(|first| first.outcome(link)).unwrap_err();
    });
}
