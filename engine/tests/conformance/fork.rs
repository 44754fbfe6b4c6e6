//! A forked child and its parent leave each other's memory, rings and connections alone.

use std::io::{ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};

use ringweir_engine::{Completion, Driver, Reactor, Waker};

use crate::child;
use crate::connections::listen;
use crate::host::assert_works;
use crate::rig::{self, LOOPBACKS, Memory, Rig, SPIN, Setup};

on_every_setup!(
    a_close_reaches_the_peer_while_a_child_has_the_socket,
    a_child_cannot_work_its_parents_reactor,
    a_child_that_drops_its_reactor_lets_go_of_the_port,
    a_child_finds_zeros_in_inherited_segments_and_cannot_write_the_parents,
    a_childs_own_arena_outlives_the_inherited_one,
    a_killed_listeners_port_is_free_at_once,
);

fn a_close_reaches_the_peer_while_a_child_has_the_socket(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let [(closed, closed_far), (aborted, aborted_far)] = [(); 2].map(|()| rig.pair());
    let _child = Forked::run(&mut (), |()| {});

    rig.reactor.close(closed, false);
    rig.reactor.close(aborted, true);

    assert_eq!(rig::read_to_end(&closed_far).unwrap(), b"");
    let reset = rig::read_to_end(&aborted_far).unwrap_err();
    assert_eq!(reset.kind(), ErrorKind::ConnectionReset);
    assert_works(&mut rig);
}

fn a_child_cannot_work_its_parents_reactor(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let arena = rig::arena();
    let driver = Driver::probe(&arena, setup.options()).unwrap();
    let mut rig = Rig::on(&arena, &driver);
    let [(busy, mut busy_far), (idle, idle_far)] = [(); 2].map(|()| rig.pair());
    rig.reactor.receive_bytes(busy, Vec::new(), 8);
    rig.expect_nothing();

    let _child = Forked::run(&mut rig, |mut rig| {
        let reactor = &mut rig.reactor;
        reactor.send_bytes(idle, b"from the child".to_vec());
        let (stream, _far) = rig::streams(LOOPBACKS[0]);
        let waker = Waker::new().unwrap();
        for refusal in [
            reactor.poll(SPIN).unwrap_err().to_string(),
            reactor.prepare_to_wait().unwrap_err().to_string(),
            reactor.attach(stream).unwrap_err().to_string(),
            reactor.detach(idle).unwrap_err().to_string(),
            Reactor::new(&driver, waker).err().unwrap().to_string(),
            Driver::probe(&arena, setup.options())
                .unwrap_err()
                .to_string(),
        ] {
            assert!(refusal.contains("after the fork"), "{refusal}");
        }
        reactor.close(busy, true);
        reactor.close(idle, false);
    });

    busy_far.write_all(b"!").unwrap();
    assert!(matches!(
        rig.next(),
        Completion::ReceivedBytes { result: Ok(1), .. }
    ));
    rig.echo(idle, &idle_far);
    assert_works(&mut rig);
}

fn a_child_that_drops_its_reactor_lets_go_of_the_port(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let (_, address) = listen(&mut rig, LOOPBACKS[0]);
    rig.expect_nothing();

    let _child = Forked::run(&mut rig, drop);
    drop(rig);

    let refusal = TcpStream::connect(address).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
}

fn a_childs_own_arena_outlives_the_inherited_one(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();

    Forked::run(&mut rig, |inherited| {
        let own: Vec<_> = (0..64)
            .map(|_| Memory::new(&rig::arena()).slice(b"own"))
            .collect();

        drop(inherited);

        assert!(own.iter().all(|slice| **slice == *b"own"));
        assert_works(&mut setup.rig());
    });
}

fn a_child_finds_zeros_in_inherited_segments_and_cannot_write_the_parents(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let mut views = (rig.memory.slice(b"read"), rig.memory.segment());
    views.1.extend_from_slice(b"kept");

    Forked::run(&mut views, |(slice, mut segment)| {
        assert_eq!(*slice, [0; 4]);
        segment.filled_mut().copy_from_slice(b"lost");
    });

    assert_eq!((&*views.0, views.1.filled()), (&b"read"[..], &b"kept"[..]));
    assert_eq!(rig.memory.in_use(), 2);
}

fn a_killed_listeners_port_is_free_at_once(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let address = TcpListener::bind(LOOPBACKS[0])
        .unwrap()
        .local_addr()
        .unwrap();
    for _ in 0..10 {
        drop(Forked::run(&mut (), |()| {
            let mut rig = setup.rig();
            listen(&mut rig, &address.to_string());
            let client = TcpStream::connect(address).unwrap();
            let Completion::Accepted { stream, .. } = rig.next() else {
                panic!("not an accept")
            };
            let socket = rig.reactor.attach(stream).unwrap();
            rig.start_receive(socket);
            rig.reactor.poll(SPIN).unwrap();
            std::mem::forget((rig, client));
        }));

        TcpListener::bind(address).unwrap();
    }
}

/// A child that has done its part, and holds its copies of the descriptors until this is dropped.
struct Forked(libc::pid_t);

impl Forked {
    /// Runs `part` in a child, on the child's copy of `inherited`, and checks that it passed.
    fn run<T>(inherited: &mut T, part: impl FnOnce(T)) -> Self {
        let mut status = 0;
        // SAFETY: the harness's only other thread is asleep, and holds no lock. The child never
        // returns, so it drops its copy once.
        let forked = unsafe {
            let forked = libc::fork();
            assert!(forked >= 0);
            if forked == 0 {
                let copy = std::ptr::read(inherited);
                if panic::catch_unwind(AssertUnwindSafe(|| part(copy))).is_ok() {
                    libc::raise(libc::SIGSTOP);
                }
                libc::_exit(1);
            }
            while libc::waitpid(forked, &mut status, libc::WUNTRACED) != forked {}
            forked
        };
        assert!(libc::WIFSTOPPED(status), "the child failed: {status:#x}");
        Self(forked)
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        // SAFETY: the process is our child, not yet waited for, and the status may be null.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, std::ptr::null_mut(), 0);
        }
    }
}
