//! Listeners that stop or that the user made, and the labels that diallers give.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringweir::handles::Cores;
use ringweir::{Dial, ErrorKind};
use ringweir_tests::{End, Pair, Pollable, Seen, assert_error, on_each_driver};
use socket2::{Domain, SockRef, Socket, Type};

use super::{assert_carries, dial, on_each_carrier};

#[test]
fn a_stopped_listener_frees_its_address_at_once_and_its_links_go_on() {
    on_each_carrier(|config, [address, ..]| {
        let (mut client, mut server) = (End::new(config.clone()), End::new(config.clone()));
        let bound = server.core.listen_on(address).unwrap();
        let link = client.core.connect(bound.clone()).unwrap();
        let mut pair = Pair::over(client, server, link);
        let mut successor = End::new(config);

        pair.server.core.stop_listening(bound.clone()).unwrap();
        successor.core.listen_on(address).unwrap();

        let error = pair.server.core.stop_listening(bound.clone()).unwrap_err();
        assert_error(&error, ErrorKind::Usage, &[address, "does not listen"]);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "still");
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "still")]);
        pair.client.core.connect(bound).unwrap();
        (&mut pair, &mut successor).wait_for(|(_, successor)| successor.take_accepted());
    });
}

#[test]
fn a_peer_cannot_reach_a_listener_that_has_stopped() {
    on_each_carrier(|config, [address, ..]| {
        let cores = Cores::start(config.connect_timeout(Duration::from_millis(20))).unwrap();
        let bound = cores.listen_on(address).unwrap();

        cores.stop_listening(bound).unwrap();

        let error = cores.connect_blocking(dial(address)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
    });
}

#[test]
fn a_users_socket_serves_a_connection_that_was_waiting_and_gives_it_the_options() {
    on_each_driver(|config| {
        let no_delay = Arc::new(Mutex::new(Vec::new()));
        let seen = no_delay.clone();
        let mut server = End::new(config.clone().on_socket(move |socket| {
            let is_set = SockRef::from(&socket).tcp_nodelay()?;
            seen.lock().unwrap().push(is_set);
            Ok(())
        }));
        let (mut client, socket) = (End::new(config), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = socket.local_addr().unwrap();
        let link = client.core.connect(address).unwrap();

        assert_eq!(server.core.listen_with(socket).unwrap(), address);

        Pair::over(client, server, link);
        assert_eq!(no_delay.lock().unwrap().first(), Some(&true));
    });
}

#[test]
fn a_copy_of_a_users_socket_goes_on_when_the_listener_stops() {
    on_each_driver(|config| {
        let [client, old, new] = [(); 3].map(|()| Cores::start(config.clone()).unwrap());
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = old.listen_with(socket.try_clone().unwrap()).unwrap();
        let twice = old.listen_with(socket.try_clone().unwrap());
        assert_eq!(twice.unwrap_err().kind(), ErrorKind::Host);

        old.stop_listening(address).unwrap();
        new.listen_with(socket).unwrap();

        let link = client.connect_blocking(address).unwrap();
        assert_carries(&link, &new.accept_blocking().unwrap(), "orders");
    });
}

#[test]
fn a_socket_that_does_not_listen_is_refused() {
    on_each_driver(|config| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let error = End::new(config).core.listen_with(socket.into());
        assert_error(&error.unwrap_err(), ErrorKind::Host, &["that listens"]);
    });
}

#[test]
fn both_ends_know_a_label_on_the_core_that_was_asked_for() {
    on_each_carrier(|config, [address, ..]| {
        let cores = Cores::start(config.unpinned_cores(2)).unwrap();
        cores.listen_on(address).unwrap();
        let longest = "ü".repeat(20);
        for label in [Some(&*longest), None] {
            let peer = dial(address).core(1);
            let peer = label.map_or(Ok(peer.clone()), |it| peer.label(it));

            let link = cores.connect_blocking(peer.unwrap()).unwrap();

            let back = cores.accept_blocking().unwrap();
            assert_eq!([link.label(), back.label()], [label; 2]);
        }
        let error = dial(address).label(&(longest + "x")).unwrap_err();
        assert_error(&error, ErrorKind::Usage, &["40 bytes"]);
    });
}

#[test]
fn a_label_outlives_a_reset() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        pair.relink(Dial::from(proxy.address()).label("desk 7").unwrap());

        proxy.reset_now();

        pair.wait_until(|pair| pair.server.counters().reconnects == 2);
        assert_eq!(
            pair.server.core.link_label(pair.server_link),
            Some("desk 7")
        );
    });
}
