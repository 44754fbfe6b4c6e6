//! A wait ends when it should, and not before.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use ringweir_engine::Completion;

use crate::child;
use crate::rig::{self, MOMENT, Memory, Rig, SPIN, Setup, TIMEOUT};

on_every_setup!(
    a_timeout_is_slept_through,
    an_earlier_wait_does_not_move_a_timeout,
    no_wake_is_lost,
    a_watched_descriptor_is_reported_each_time_until_it_is_unwatched,
    a_core_does_not_signal_itself,
    nothing_sleeps_on_a_completion_or_a_wake,
    signals_neither_shorten_nor_stretch_a_wait,
    an_outer_loop_hears_of_data_and_wakes,
    an_outer_loop_hears_of_data_as_soon_as_the_socket_has_it,
);

fn a_timeout_is_slept_through(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, _far) = rig.pair();
    rig.start_receive(socket);
    let start = Instant::now();

    rig.reactor.poll(Some(MOMENT)).unwrap();

    assert!(start.elapsed() >= MOMENT);
    assert!(rig.reactor.counts().syscalls < 8);
}

fn an_earlier_wait_does_not_move_a_timeout(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, peer) = rig.pair();

    for earlier in [MOMENT / 2, 2 * TIMEOUT] {
        rig.wait = Some(earlier);
        rig.echo(socket, &peer);
        let start = Instant::now();
        rig.expect_nothing();
        assert!((MOMENT..TIMEOUT).contains(&start.elapsed()));
    }
}

fn a_watched_descriptor_is_reported_each_time_until_it_is_unwatched(setup: Setup) {
    let mut rig = setup.rig();
    let (mut near, mut far) = UnixStream::pair().unwrap();
    rig.reactor.watch(near.as_fd(), 7).unwrap();

    for wait in [Some(TIMEOUT), SPIN, Some(TIMEOUT)] {
        rig.expect_nothing();
        far.write_all(b"x").unwrap();
        rig.wait = wait;
        assert!(matches!(rig.next(), Completion::Readable { key: 7 }));
        near.read_exact(&mut [0]).unwrap();
    }
    rig.reactor.unwatch(near.as_fd());
    drop(far);
    rig.expect_nothing();
}

fn no_wake_is_lost(setup: Setup) {
    let mut rig = setup.rig();
    let (ask, asked) = std::sync::mpsc::channel();
    let waker = rig.waker.clone();
    let waking = thread::spawn(move || asked.iter().for_each(|()| waker.wake()));

    for wait in [None, Some(Duration::MAX)].repeat(200) {
        ask.send(()).unwrap();
        rig.reactor.poll(wait).unwrap();
        assert!(rig.waker.take());
    }

    drop(ask);
    waking.join().unwrap();
    let before = rig.reactor.counts().syscalls;
    rig.expect_nothing();
    assert!(
        rig.reactor.counts().syscalls - before < 8,
        "old wakes keep it up"
    );
}

fn a_core_does_not_signal_itself(setup: Setup) {
    let mut rig = setup.rig();
    rig.memory = Memory::waking(&rig::arena(), rig.waker.clone());
    let (socket, peer) = rig.pair();
    let slice = rig.memory.slice(&rig::pattern(rig::SEGMENT_BYTES));
    // More than a socket holds, so that the last reference goes after a sleep.
    rig.reactor.send(socket, vec![slice; 1024]);
    let reader = rig::read_in_background(peer);
    rig.waker.take();
    let before = writes_by_this_thread();

    rig.sent().unwrap();
    rig.poll_until_segments_return();

    assert!(rig.waker.take());
    match before {
        Some(_) => assert_eq!(writes_by_this_thread(), before),
        None => child::skip(setup, "this kernel does not count a thread's writes"),
    }
    rig.reactor.close(socket, false);
    reader.join().unwrap();
}

/// A signal is a `write`, and a send is not.
fn writes_by_this_thread() -> Option<u64> {
    let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
    counts
        .lines()
        .find_map(|line| line.strip_prefix("syscw: ")?.parse().ok())
}

fn nothing_sleeps_on_a_completion_or_a_wake(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, _far) = rig.pair();
    let start = Instant::now();

    rig.waker.wake();
    rig.reactor.poll(Some(TIMEOUT)).unwrap();
    assert!(!rig.reactor.prepare_to_wait().unwrap());
    assert!(rig.waker.take());

    rig.reactor.send_bytes(socket, b"done at once".to_vec());
    rig.reactor.poll(Some(TIMEOUT)).unwrap();
    rig.reactor.poll(Some(TIMEOUT)).unwrap();
    assert!(!rig.reactor.prepare_to_wait().unwrap());

    assert!(start.elapsed() < TIMEOUT);
}

fn signals_neither_shorten_nor_stretch_a_wait(setup: Setup) {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    // SAFETY: the handler touches only an atomic.
    let sleeper = unsafe {
        libc::signal(libc::SIGUSR1, count as *const () as libc::sighandler_t);
        libc::pthread_self() as usize
    };
    let (wait, is_over) = (10 * MOMENT, AtomicBool::new(false));
    let start = Instant::now();

    thread::scope(|scope| {
        // A wait that began anew at each signal would last as long as they do.
        scope.spawn(|| {
            while !is_over.load(SeqCst) && start.elapsed() < TIMEOUT {
                // SAFETY: the sleeping thread outlives the scope.
                unsafe { libc::pthread_kill(sleeper as _, libc::SIGUSR1) };
                thread::sleep(Duration::from_millis(1));
            }
        });
        rig.reactor.poll(Some(wait)).unwrap();
        is_over.store(true, SeqCst);
    });

    assert!((wait..TIMEOUT).contains(&start.elapsed()));
    assert!(SIGNALS.load(SeqCst) > 0);
}

pub fn is_readable_within(rig: &Rig, time: Duration) -> bool {
    let mut watch = libc::pollfd {
        fd: rig.reactor.fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    loop {
        // SAFETY: `watch` is one entry, and outlives the call.
        let ready = unsafe { libc::poll(&mut watch, 1, time.as_millis() as i32) };
        if ready >= 0 {
            return ready == 1;
        }
    }
}

/// Begins an outer wait in which nothing happens. A ring's eventfd may end the first few, late.
fn settle(rig: &mut Rig) {
    let is_quiet = |_| {
        rig.reactor.prepare_to_wait().unwrap() && !is_readable_within(rig, Duration::from_millis(2))
    };
    assert!((0..6).any(is_quiet));
}

fn an_outer_loop_hears_of_data_as_soon_as_the_socket_has_it(setup: Setup) {
    let mut rig = setup.rig();
    let (early, early_peer) = rig.pair();
    settle(&mut rig);
    let (late, late_peer) = rig.pair();

    for (socket, mut peer) in [(early, early_peer), (late, late_peer)] {
        // Loopback delivers within the write, unless the machine is very busy.
        let is_prompt = |_: &u32| {
            rig.start_receive(socket);
            settle(&mut rig);
            peer.write_all(b"data").unwrap();
            let is_prompt = is_readable_within(&rig, Duration::ZERO);
            rig.received().0.unwrap();
            is_prompt
        };
        assert!((0..10).filter(is_prompt).count() >= 5);
    }
}

fn an_outer_loop_hears_of_data_and_wakes(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();

    // Enough rounds for the exchange to go direct.
    for _ in 0..12 {
        rig.start_receive(socket);
        rig.reactor.poll(SPIN).unwrap();
        settle(&mut rig);
        peer.write_all(b"data").unwrap();
        assert!(is_readable_within(&rig, TIMEOUT));
        rig.reactor.poll(SPIN).unwrap();
        assert!(rig.reactor.next_completion().is_some());

        settle(&mut rig);
        rig.waker.wake();
        assert!(is_readable_within(&rig, Duration::ZERO));
        rig.reactor.poll(SPIN).unwrap();
        assert!(rig.waker.take());
    }
}
