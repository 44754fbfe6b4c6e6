//! Memory is the kernel's until it lets go, and descriptors are closed, whatever ends a reactor.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, thread};

use ringweir_engine::{Mode, SocketId, ZeroCopy};

use crate::child;
use crate::connections::listen;
use crate::rig::{self, LOOPBACKS, MOMENT, Rig, SEGMENT_BYTES, SEGMENTS, Setup, pattern};

on_every_setup!(
    a_drop_takes_everything_back_from_the_kernel,
    a_panic_takes_everything_back_from_the_kernel,
    a_forgotten_reactor_keeps_what_the_kernel_has,
    buffers_are_forgotten_if_the_kernel_cannot_be_asked,
    sent_bytes_survive_the_reuse_of_their_segment,
    a_late_notification_never_reaches_the_slots_new_socket,
    no_descriptor_outlives_its_reactor,
);

/// Leaves a blocked send, a receive and a listener in flight, and returns the peer.
fn busy(rig: &mut Rig) -> TcpStream {
    let (socket, peer) = rig.blocked_pair();
    rig.start_receive(socket);
    listen(rig, LOOPBACKS[0]);
    rig.expect_nothing();
    peer
}

fn a_drop_takes_everything_back_from_the_kernel(setup: Setup) {
    let mut rig = setup.rig();
    let mut peer = busy(&mut rig);

    drop(rig.reactor);

    assert_eq!(rig.memory.in_use(), 0);
    let mut segments: Vec<_> = (0..SEGMENTS).map(|_| rig.memory.segment()).collect();
    segments
        .iter_mut()
        .for_each(|segment| segment.extend_from_slice(&[0; SEGMENT_BYTES]));
    let _ = peer.write_all(b"too late");
    thread::sleep(MOMENT);
    assert!(
        segments
            .iter()
            .all(|segment| segment.filled() == [0; SEGMENT_BYTES])
    );
}

fn a_panic_takes_everything_back_from_the_kernel(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, _far) = rig.blocked_pair();
    let second = rig.memory.slices(b"one send too many");
    let mut reactor = rig.reactor;

    panic::catch_unwind(AssertUnwindSafe(move || reactor.send(socket, second))).unwrap_err();

    assert_eq!(rig.memory.in_use(), 0);
}

fn a_forgotten_reactor_keeps_what_the_kernel_has(setup: Setup) {
    // What is forgotten stays locked for as long as the process lives.
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let mut peer = busy(&mut rig);

    mem::forget(rig.reactor);

    assert_eq!(rig.memory.in_use(), 2);
    drop(rig.memory);
    peer.write_all(b"still welcome").unwrap();
    let mut sent = vec![0; SEGMENT_BYTES];
    peer.read_exact(&mut sent).unwrap();
    assert!(sent == pattern(SEGMENT_BYTES));
}

fn buffers_are_forgotten_if_the_kernel_cannot_be_asked(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let (socket, _far) = rig.pair();
    rig.start_receive(socket);
    rig.expect_nothing();
    child::forbid(&[libc::SYS_io_uring_enter], libc::EPERM);

    drop(rig.reactor);

    let kept = usize::from(setup.mode != Mode::Epoll);
    assert_eq!(rig.memory.in_use(), kept);
}

fn a_late_notification_never_reaches_the_slots_new_socket(setup: Setup) {
    let mut rig = setup.rig();
    let (old, old_far, message) = sent_but_unread(&mut rig);
    drop(rig.reactor.detach(old).unwrap());
    assert_eq!(rig.memory.in_use() > 0, setup.zero_copy == ZeroCopy::Always);
    let (new, new_far) = rig.pair();
    assert_eq!(new.index(), old.index());

    assert!(rig::read_to_end(&old_far).unwrap() == message);
    rig.poll_until_segments_return();

    rig.expect_nothing();
    rig.echo(new, &new_far);
}

/// Completes a send of more than the peer's window, so that the rest waits in the sender's queue.
fn sent_but_unread(rig: &mut Rig) -> (SocketId, TcpStream, Vec<u8>) {
    let (socket, peer) = rig.narrow_pair();
    let message = pattern(200_000);
    rig.send(socket, &message).unwrap();
    (socket, peer, message)
}

fn sent_bytes_survive_the_reuse_of_their_segment(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, peer, message) = sent_but_unread(&mut rig);

    let free = SEGMENTS - rig.memory.in_use();
    let mut segments: Vec<_> = (0..free).map(|_| rig.memory.segment()).collect();
    segments
        .iter_mut()
        .for_each(|segment| segment.extend_from_slice(&[0; SEGMENT_BYTES]));
    drop(segments);
    rig.reactor.close(socket, false);

    assert!(rig::read_to_end(&peer).unwrap() == message);
    rig.poll_until_segments_return();
}

fn no_descriptor_outlives_its_reactor(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let at_start = child::open_descriptors();
    let mut rig = setup.rig();
    let when_empty = child::open_descriptors();

    for round in 0..50 {
        let (socket, _far) = rig.pair();
        rig.send(socket, &pattern(2000)).unwrap();
        rig.start_receive(socket);
        rig.reactor.poll(rig::SPIN).unwrap();
        rig.reactor.close(socket, round % 2 == 0);
        rig.received().0.unwrap_err();
    }
    rig.poll_until_segments_return();
    assert_eq!(child::open_descriptors(), when_empty);

    let peer = busy(&mut rig);
    drop((rig, peer));
    assert_eq!(child::open_descriptors(), at_start);
}
