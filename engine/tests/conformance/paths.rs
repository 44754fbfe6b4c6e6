//! Bytes take the path that suits them, at the cost in calls and allocations that is promised.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use ringweir_engine::{
    Arena, Completion, Driver, Mode, Reactor, ReactorOptions, SocketId, Waker, ZeroCopy,
};

use crate::child;
use crate::rig::{self, Memory, Rig, SEGMENT_BYTES, SPIN, Setup, pattern};

on_every_setup!(
    each_byte_counts_under_its_own_path,
    zero_copy_pauses_once_the_kernel_has_copied,
    small_slices_are_copied_unless_zero_copy_is_forced,
    a_head_returns_with_its_send_though_the_payload_stays_pinned,
    a_send_from_huge_pages_fits_a_socket_buffer_of_its_size,
    a_ping_pong_goes_direct_and_then_makes_no_calls,
    a_ping_pong_does_not_starve_other_sockets,
    forced_zero_copy_outranks_direct_calls,
    many_sockets_share_their_system_calls,
    a_sleeping_exchange_costs_no_more_calls_than_needed,
    the_steady_state_allocates_nothing,
    busy_polling_works_or_says_why_not,
);

fn each_byte_counts_under_its_own_path(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();
    let whole = rig.memory.slice(&pattern(SEGMENT_BYTES));

    rig.reactor.send(socket, vec![whole.clone(), whole]);
    rig.sent().unwrap();
    peer.write_all(b"seven b").unwrap();
    rig.receive(socket).unwrap();

    let sent = 2 * SEGMENT_BYTES as u64;
    let counts = rig.reactor.counts();
    let paths = [
        counts.fixed_bytes,
        counts.zero_copy_bytes,
        counts.ring_bytes,
        counts.direct_bytes,
    ];
    let has_fixed_writes = format!("{:?}", Driver::probe(&rig::arena(), setup.options()))
        .contains("fixed_writev: true");
    let expected = match (setup.mode, setup.zero_copy) {
        (Mode::UringRegistered, ZeroCopy::Always) => [7, sent, 0, 0],
        (Mode::UringRegistered, _) if has_fixed_writes => [sent + 7, 0, 0, 0],
        (Mode::UringRegistered, _) => {
            child::skip(
                setup,
                "this kernel has no vectored fixed write, so only the read is fixed",
            );
            [7, 0, sent, 0]
        }
        (Mode::UringUnregistered, _) => [0, 0, sent + 7, 0],
        (Mode::Epoll, _) => [0, 0, 0, sent + 7],
    };
    assert_eq!(paths, expected);
}

/// Runs the test in a child, in a network of its own with an address that does not look like
/// loopback. Returns a connection over that address, in the child.
fn remote_pair(setup: Setup) -> Option<(Rig, SocketId, TcpStream)> {
    if !child::enter(setup) {
        return None;
    }
    let ip = |words: &str| {
        Command::new("ip")
            .args(words.split(' '))
            .status()
            .is_ok_and(|ip| ip.success())
    };
    // SAFETY: the call takes no pointer.
    let has_network = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
    if !(has_network && ip("link set lo up") && ip("addr add 198.51.100.1/32 dev lo")) {
        child::skip(setup, "a network namespace needs root and the ip command");
        return None;
    }
    let mut rig = setup.rig();
    let (local, peer) = rig::streams("198.51.100.1:0");
    let socket = rig.reactor.attach(local).unwrap();
    Some((rig, socket, peer))
}

fn zero_copy_pauses_once_the_kernel_has_copied(setup: Setup) {
    let Some((mut rig, socket, mut peer)) = remote_pair(setup) else {
        return;
    };
    let message = pattern(2 * SEGMENT_BYTES - 2);

    let uses_zero_copy = |_: &u32| {
        let before = rig.reactor.counts().zero_copy_bytes;
        rig.send(socket, &message).unwrap();
        let mut arrived = vec![0; message.len()];
        peer.read_exact(&mut arrived).unwrap();
        assert!(arrived == message);
        rig.poll_until_segments_return();
        rig.reactor.counts().zero_copy_bytes == before + message.len() as u64
    };
    let sends = Vec::from_iter((0..20).filter(uses_zero_copy));

    let expected = match (setup.mode, setup.zero_copy) {
        (Mode::Epoll, _) => Vec::new(),
        (_, ZeroCopy::Always) => Vec::from_iter(0..20),
        _ => vec![0, 17],
    };
    assert_eq!(sends, expected);
}

fn small_slices_are_copied_unless_zero_copy_is_forced(setup: Setup) {
    let Some((mut rig, socket, _peer)) = remote_pair(setup) else {
        return;
    };

    let slices = vec![rig.memory.slice(&pattern(4000)); 8];
    rig.reactor.send(socket, slices);
    rig.sent().unwrap();

    let is_forced = setup.zero_copy == ZeroCopy::Always;
    assert_eq!(
        rig.reactor.counts().zero_copy_bytes,
        32_000 * u64::from(is_forced)
    );
}

fn a_head_returns_with_its_send_though_the_payload_stays_pinned(setup: Setup) {
    let (mut rig, mut heads) = (setup.rig(), Memory::new(&rig::arena()));
    heads.forbid_pinning();
    let (socket, peer) = rig.narrow_pair();
    let message = pattern(200_000);

    let mut slices = vec![heads.slice(&message[..2000])];
    slices.extend(rig.memory.slices(&message[2000..]));
    rig.reactor.send(socket, slices);
    rig.sent().unwrap();

    let is_forced = setup.zero_copy == ZeroCopy::Always;
    assert_eq!((heads.in_use(), rig.memory.in_use() > 0), (0, is_forced));
    assert_eq!(
        rig.reactor.counts().zero_copy_bytes,
        198_000 * u64::from(is_forced)
    );
    heads.slice(&[0; 2000]);
    rig.reactor.close(socket, false);
    assert!(rig::read_to_end(&peer).unwrap() == message);
}

fn a_send_from_huge_pages_fits_a_socket_buffer_of_its_size(setup: Setup) {
    let arena = Arena::new(SEGMENT_BYTES, 128, true).unwrap();
    let mut rig = Rig::new(&arena, setup.options());
    // What is sent lies a mebibyte into its huge page.
    let _before = [(); 64].map(|()| rig.memory.segment());
    let (socket, _peer) = rig.narrow_pair();

    // The peer never reads, so a send that is charged too much never completes.
    for len in [SEGMENT_BYTES - 1; 12].into_iter().chain([130_000]) {
        rig.send(socket, &pattern(len)).unwrap();
    }

    rig.reactor.close(socket, true);
}

fn a_ping_pong_goes_direct_and_then_makes_no_calls(setup: Setup) {
    let mut rig = setup.rig();
    rig.wait = SPIN;
    let (socket, mut peer) = rig.pair();

    (0..50).for_each(|_| rig.echo(socket, &peer));
    assert!(rig.reactor.counts().direct_bytes >= 40 * 8);

    rig.start_receive(socket);
    (0..1000).for_each(|_| rig.reactor.poll(SPIN).unwrap());
    let before = rig.reactor.counts().syscalls;
    (0..1000).for_each(|_| rig.reactor.poll(SPIN).unwrap());
    let calls = rig.reactor.counts().syscalls - before;
    assert_eq!(calls, if setup.mode == Mode::Epoll { 1000 } else { 0 });

    peer.write_all(b"again").unwrap();
    assert_eq!(rig.received().0.unwrap(), 5);
}

fn a_ping_pong_does_not_starve_other_sockets(setup: Setup) {
    for wait in [SPIN, None] {
        let mut rig = setup.rig();
        let ((busy, busy_far), (quiet, mut quiet_far)) = (rig.pair(), rig.pair());
        (0..10).for_each(|_| rig.echo(busy, &busy_far));
        quiet_far.write_all(b"me too").unwrap();
        rig.start_receive(quiet);

        let is_heard = (0..100).any(|_| {
            rig.reactor.send_bytes(busy, b"chatter".to_vec());
            rig.reactor.poll(wait).unwrap();
            let completions = Vec::from_iter(std::iter::from_fn(|| rig.reactor.next_completion()));
            completions
                .iter()
                .any(|completion| matches!(completion, Completion::Received { .. }))
        });

        assert!(is_heard);
    }
}

fn forced_zero_copy_outranks_direct_calls(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, peer) = rig.pair();
    (0..10).for_each(|_| rig.echo(socket, &peer));
    let before = rig.reactor.counts().direct_bytes;

    rig.send(socket, &pattern(8000)).unwrap();

    let counts = rig.reactor.counts();
    let expected = match setup.zero_copy {
        ZeroCopy::Always => (8000, 0),
        _ => (0, 8000),
    };
    assert_eq!(
        (counts.zero_copy_bytes, counts.direct_bytes - before),
        expected
    );
}

fn many_sockets_share_their_system_calls(setup: Setup) {
    let mut rig = setup.rig();
    let pairs: Vec<_> = (0..128).map(|_| rig.pair()).collect();
    let slice = rig.memory.slice(b"ping");

    pairs
        .iter()
        .for_each(|(socket, _)| rig.reactor.send(*socket, vec![slice.clone()]));
    pairs.iter().for_each(|_| rig.sent().unwrap());

    let calls = rig.reactor.counts().syscalls;
    assert_eq!(calls, if setup.mode == Mode::Epoll { 128 } else { 1 });
}

fn a_sleeping_exchange_costs_no_more_calls_than_needed(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();
    (0..10).for_each(|_| rig.echo(socket, &peer));
    rig.expect_nothing();
    let before = rig.reactor.counts().syscalls;

    for _ in 0..20 {
        rig.start_receive(socket);
        rig.send(socket, b"ping").unwrap();
        peer.read_exact(&mut [0; 4]).unwrap();
        peer.write_all(b"pong").unwrap();
        rig.received().0.unwrap();
    }

    let calls_each = if setup.mode == Mode::Epoll { 3 } else { 2 };
    assert_eq!(rig.reactor.counts().syscalls - before, 20 * calls_each);
}

struct CountingAllocator;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn the_steady_state_allocates_nothing(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();
    let (mut slices, mut targets, message) = (Vec::new(), Vec::new(), pattern(2000));
    let mut round = || {
        slices.extend([rig.memory.slice(&message), rig.memory.slice(&message)]);
        rig.reactor.send(socket, std::mem::take(&mut slices));
        let Completion::Sent {
            slices: emptied, ..
        } = rig.next()
        else {
            panic!("not a send")
        };
        slices = emptied;
        peer.read_exact(&mut [0; 4000]).unwrap();
        peer.write_all(b"thanks").unwrap();
        targets.extend([rig.memory.segment(), rig.memory.segment()]);
        rig.reactor.receive(socket, std::mem::take(&mut targets));
        targets = rig.received().1;
        targets.clear();
        rig.poll_until_segments_return();
    };
    (0..10).for_each(|_| round());

    let before = ALLOCATIONS.get();
    (0..100).for_each(|_| round());

    assert_eq!(ALLOCATIONS.get(), before);
}

fn busy_polling_works_or_says_why_not(setup: Setup) {
    let options = ReactorOptions {
        busy_poll: Some(Duration::from_micros(50)),
        ..setup.options()
    };
    let driver = Driver::probe(&rig::arena(), options.clone()).unwrap();
    if let Err(error) = Reactor::new(&driver, Waker::new().unwrap()) {
        assert!(
            error.to_string().contains("turn busy polling off"),
            "{error}"
        );
        return child::skip(setup, "this kernel cannot busy-poll");
    }
    let mut rig = setup.rig_with(options);
    let (socket, peer) = rig.pair();
    rig.echo(socket, &peer);
}
