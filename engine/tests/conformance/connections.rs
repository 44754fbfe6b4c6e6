//! Connections are made, handed over and ended.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use ringweir_engine::{Completion, SocketId};
use socket2::{Domain, Socket, Type};

use crate::rig::{LOOPBACKS, Rig, SPIN, Setup, read_to_end};

on_every_setup!(
    it_connects_to_its_own_listener,
    a_refused_connection_is_an_error,
    closing_ends_a_pending_connect,
    a_flood_is_accepted_a_few_at_a_time,
    a_closed_listener_frees_its_port,
    a_stream_moves_to_another_reactor,
    a_close_is_an_end_and_an_abort_a_reset,
    closing_completes_each_operation_once,
    a_stale_handle_never_reaches_the_slots_new_socket,
);

fn socket_for(address: SocketAddr) -> Socket {
    Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap()
}

fn dial(rig: &mut Rig, address: SocketAddr) -> SocketId {
    rig.reactor.connect(socket_for(address), address)
}

pub fn listen(rig: &mut Rig, address: &str) -> (SocketId, SocketAddr) {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    (rig.reactor.listen(listener).unwrap(), address)
}

fn it_connects_to_its_own_listener(setup: Setup) {
    for address in LOOPBACKS {
        let mut rig = setup.rig();
        let (listening, address) = listen(&mut rig, address);
        rig.expect_nothing();
        let dialled = dial(&mut rig, address);

        let (mut peer, mut is_connected) = (None, false);
        for _ in 0..2 {
            match rig.next() {
                Completion::Connected {
                    socket,
                    result: Ok(()),
                } => is_connected = socket == dialled,
                Completion::Accepted {
                    listener,
                    stream,
                    peer: from,
                } => {
                    assert_eq!((listener, from), (listening, stream.peer_addr().unwrap()));
                    peer = Some(stream);
                }
                other => panic!("{other:?}"),
            }
        }

        assert!(is_connected);
        rig.echo(dialled, &peer.unwrap());
    }
}

fn a_refused_connection_is_an_error(setup: Setup) {
    for address in LOOPBACKS {
        let mut rig = setup.rig();
        let address: SocketAddr = address.parse().unwrap();
        let deaf = socket_for(address);
        deaf.bind(&address.into()).unwrap();

        dial(&mut rig, deaf.local_addr().unwrap().as_socket().unwrap());

        let Completion::Connected { result, .. } = rig.next() else {
            panic!("not a connect")
        };
        assert_eq!(result.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

fn closing_ends_a_pending_connect(setup: Setup) {
    let mut rig = setup.rig();
    let full = TcpListener::bind(LOOPBACKS[0]).unwrap();
    socket2::SockRef::from(&full).listen(0).unwrap();
    let _queued = TcpStream::connect(full.local_addr().unwrap()).unwrap();
    let socket = dial(&mut rig, full.local_addr().unwrap());
    rig.expect_nothing();

    rig.reactor.close(socket, false);

    assert!(matches!(
        rig.next(),
        Completion::Connected { result: Err(_), .. }
    ));
    rig.expect_nothing();
}

fn a_flood_is_accepted_a_few_at_a_time(setup: Setup) {
    let mut rig = setup.rig();
    let (_, address) = listen(&mut rig, LOOPBACKS[0]);
    let clients: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();

    rig.reactor.poll(SPIN).unwrap();

    let at_once = std::iter::from_fn(|| rig.reactor.next_completion()).count();
    assert!((1..=32).contains(&at_once), "{at_once}");
    for _ in at_once..clients.len() {
        assert!(matches!(rig.next(), Completion::Accepted { .. }));
    }
}

fn a_closed_listener_frees_its_port(setup: Setup) {
    let mut rig = setup.rig();
    let (listener, address) = listen(&mut rig, LOOPBACKS[0]);
    rig.expect_nothing();

    rig.reactor.close(listener, false);
    rig.expect_nothing();

    TcpListener::bind(address).unwrap();
}

fn a_stream_moves_to_another_reactor(setup: Setup) {
    let (mut first, mut second) = (setup.rig(), setup.rig());
    let (socket, mut peer) = first.pair();
    first.start_receive(socket);
    assert_eq!(
        first.reactor.detach(socket).unwrap_err().kind(),
        ErrorKind::ResourceBusy
    );
    peer.write_all(b"hello").unwrap();
    first.received().0.unwrap();
    peer.write_all(b"early").unwrap();

    let moved = second
        .reactor
        .attach(first.reactor.detach(socket).unwrap())
        .unwrap();
    drop(first);

    assert_eq!(second.receive(moved).unwrap(), b"early");
    second.echo(moved, &peer);
}

fn a_close_is_an_end_and_an_abort_a_reset(setup: Setup) {
    let mut rig = setup.rig();
    for (abort, expected) in [(false, Ok(vec![])), (true, Err(ErrorKind::ConnectionReset))] {
        let (socket, peer) = rig.pair();
        rig.start_receive(socket);
        rig.expect_nothing();

        rig.reactor.close(socket, abort);

        rig.received().0.unwrap_err();
        assert_eq!(read_to_end(&peer).map_err(|error| error.kind()), expected);
    }
}

fn closing_completes_each_operation_once(setup: Setup) {
    for (abort, is_submitted) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = setup.rig();
        let (socket, peer) = rig.blocked_pair();
        rig.start_receive(socket);
        if is_submitted {
            rig.expect_nothing();
        }

        rig.reactor.close(socket, abort);
        rig.reactor.close(socket, abort);

        let mut ended = [rig.next(), rig.next()].map(|completion| match completion {
            Completion::Sent { result: Err(_), .. } => "send",
            Completion::Received {
                result: Err(_),
                targets,
                ..
            } if targets.len() == 1 => "receive",
            other => panic!("{other:?}"),
        });
        ended.sort_unstable();
        assert_eq!(ended, ["receive", "send"]);
        rig.expect_nothing();
        if !abort {
            read_to_end(&peer).unwrap();
        }
        rig.poll_until_segments_return();
    }
}

fn a_stale_handle_never_reaches_the_slots_new_socket(setup: Setup) {
    let mut rig = setup.rig();
    let (old, mut old_far) = rig.pair();
    rig.start_receive(old);
    rig.expect_nothing();
    old_far.write_all(b"late").unwrap();
    rig.reactor.close(old, false);
    let (early, early_far) = rig.pair();
    assert!(matches!(rig.next(), Completion::Received { socket, .. } if socket == old));
    let (late, late_far) = rig.pair();
    assert!([early.index(), late.index()].contains(&old.index()));

    assert_eq!(
        rig.send(old, b"stale").unwrap_err().kind(),
        ErrorKind::NotConnected
    );
    assert_eq!(
        rig.receive(old).unwrap_err().kind(),
        ErrorKind::NotConnected
    );
    rig.reactor.detach(old).unwrap_err();
    rig.reactor.close(old, true);

    rig.echo(early, &early_far);
    rig.echo(late, &late_far);
}
