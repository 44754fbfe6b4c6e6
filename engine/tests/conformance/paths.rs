//! Bytes take the path that suits them, at the cost in calls and allocations that is promised.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::process::Command;
use std::time::Duration;

use ringweir_engine::{Completion, Driver, Mode, Reactor, ReactorOptions, Waker, ZeroCopy};

use crate::child;
use crate::rig::{self, SEGMENT_BYTES, SPIN, Setup, pattern};

on_every_setup!(
    each_byte_counts_under_its_own_path,
    zero_copy_stops_once_the_kernel_has_copied,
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

fn zero_copy_stops_once_the_kernel_has_copied(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    // An address that does not look like loopback, in a network of the test's own.
    let ip = |words: &str| {
        Command::new("ip")
            .args(words.split(' '))
            .status()
            .is_ok_and(|ip| ip.success())
    };
    // SAFETY: the call takes no pointer.
    let has_network = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
    if !(has_network && ip("link set lo up") && ip("addr add 198.51.100.1/32 dev lo")) {
        return child::skip(setup, "a network namespace needs root and the ip command");
    }
    let mut rig = setup.rig();
    let (local, mut peer) = rig::streams("198.51.100.1:0");
    let socket = rig.reactor.attach(local).unwrap();
    let message = pattern(2 * SEGMENT_BYTES);

    for _ in 0..3 {
        rig.send(socket, &message).unwrap();
        let mut arrived = vec![0; message.len()];
        peer.read_exact(&mut arrived).unwrap();
        assert!(arrived == message);
        rig.poll_until_segments_return();
    }

    let sends = match (setup.mode, setup.zero_copy) {
        (Mode::Epoll, _) => 0,
        (_, ZeroCopy::Always) => 3,
        _ => 1,
    };
    assert_eq!(
        rig.reactor.counts().zero_copy_bytes,
        sends * message.len() as u64
    );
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
