//! A reactor lives with its host's signals, limits and sandbox.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::thread;

use ringweir_engine::{Arena, Completion, Driver, Mode, ReactorOptions};

use crate::child;
use crate::connections::listen;
use crate::rig::{self, LOOPBACKS, MOMENT, Rig, SEGMENT_BYTES, SPIN, Setup, TIMEOUT, pattern};
use crate::waiting::is_readable_within;

on_every_setup!(
    a_write_to_a_closed_socket_raises_no_signal,
    accepting_pauses_while_descriptors_are_out,
    an_arena_past_the_locked_memory_limit_is_left_unregistered,
    cores_of_an_ordinary_user_share_one_registration,
    an_ordinary_user_can_restart_in_a_tight_loop,
    probing_interrupts_no_later_call_of_its_thread,
    a_sandbox_without_io_uring_gets_epoll,
    a_sandbox_without_registration_keeps_the_ring,
);

fn may_step_down(setup: Setup) -> ReactorOptions {
    ReactorOptions {
        worst: Mode::Epoll,
        ..setup.options()
    }
}

fn arena_of(mebibytes: usize) -> Arena {
    Arena::new(SEGMENT_BYTES, (mebibytes << 20) / SEGMENT_BYTES, false).unwrap()
}

pub fn assert_works(rig: &mut Rig) {
    let (socket, peer) = rig.pair();
    rig.echo(socket, &peer);
    let reader = rig::read_in_background(peer);
    rig.send(socket, &pattern(40_000)).unwrap();
    rig.reactor.close(socket, false);
    assert!(reader.join().unwrap() == pattern(40_000));
}

fn a_write_to_a_closed_socket_raises_no_signal(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let mut rig = setup.rig();

    // Direct, single and vectored calls each have their own way to hold the signal back.
    for (warm_up, len) in [(10, 4), (0, 4), (0, 8000), (0, 3 * SEGMENT_BYTES)] {
        let (socket, peer) = rig.pair();
        (0..warm_up).for_each(|_| rig.echo(socket, &peer));
        drop(peer);
        let is_broken = (0..1000).any(|_| {
            rig.poll_until_segments_return();
            rig.send(socket, &pattern(len))
                .is_err_and(|error| error.kind() == ErrorKind::BrokenPipe)
        });
        assert!(is_broken);
        rig.reactor.send_bytes(socket, pattern(len));
        assert_eq!(rig.sent().unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}

fn accepting_pauses_while_descriptors_are_out(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    let mut rig = setup.rig();
    let (_, address) = listen(&mut rig, LOOPBACKS[0]);
    let _client = TcpStream::connect(address).unwrap();
    let usual = child::set_limit(libc::RLIMIT_NOFILE as _, 1);

    let start = std::time::Instant::now();
    assert!(matches!(rig.next(), Completion::AcceptFailed { .. }));
    (0..6).for_each(|_| rig.expect_nothing());
    let calls = u128::from(rig.reactor.counts().syscalls);
    assert!(
        calls < 30 + 4 * start.elapsed().as_millis() / MOMENT.as_millis(),
        "{calls} calls"
    );

    while !rig.reactor.prepare_to_wait().unwrap() {}
    child::set_limit(libc::RLIMIT_NOFILE as _, usual);
    assert!(is_readable_within(&rig, TIMEOUT));
    assert!(matches!(rig.next(), Completion::Accepted { .. }));
}

fn an_arena_past_the_locked_memory_limit_is_left_unregistered(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    child::become_ordinary_user();
    let arena = arena_of(16);

    let mut rig = Rig::new(&arena, may_step_down(setup));

    assert_works(&mut rig);
    if setup.mode != Mode::UringRegistered {
        return assert_eq!(
            (rig.reactor.mode(), rig.reactor.step_down()),
            (setup.mode, None)
        );
    }
    assert_eq!(rig.reactor.mode(), Mode::UringUnregistered);
    let cause = rig.reactor.step_down().unwrap();
    for part in ["16 MiB arena", "limit is 8 MiB", "ulimit -l"] {
        assert!(cause.contains(part), "{cause}");
    }
    assert_eq!(
        Driver::probe(&arena, setup.options())
            .unwrap_err()
            .to_string(),
        cause
    );
}

fn cores_of_an_ordinary_user_share_one_registration(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    child::become_ordinary_user();
    let arena = arena_of(5);
    let driver = Driver::probe(&arena, may_step_down(setup)).unwrap();
    let mut first = Rig::on(&arena, &driver);
    assert_eq!(first.reactor.mode(), setup.mode);

    let second_core = || {
        let mut second = Rig::on(&arena, &driver);
        assert_works(&mut second);
        (
            second.reactor.mode(),
            second.reactor.step_down().map(str::to_owned),
        )
    };
    let (mode, step_down) = thread::scope(|scope| scope.spawn(second_core).join().unwrap());

    if setup.mode == Mode::UringRegistered && !can_clone_buffers() {
        child::skip(
            setup,
            "this kernel cannot clone buffers, so the second core steps down",
        );
        assert_eq!(mode, Mode::UringUnregistered);
        assert!(step_down.unwrap().contains("limit is 8 MiB"));
    } else {
        assert_eq!((mode, step_down), (setup.mode, None));
    }
    assert_works(&mut first);
}

fn can_clone_buffers() -> bool {
    let ring = io_uring::IoUring::new(1).unwrap();
    // Only a kernel that knows the request gets as far as the descriptor.
    ring.submitter()
        .register_buffers_clone(-1)
        .unwrap_err()
        .raw_os_error()
        == Some(libc::EBADF)
}

fn an_ordinary_user_can_restart_in_a_tight_loop(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    child::become_ordinary_user();

    for _ in 0..20 {
        let mut rig = Rig::new(&arena_of(5), setup.options());
        let (socket, peer) = rig.pair();
        rig.echo(socket, &peer);
        rig.start_receive(socket);
        rig.reactor.poll(SPIN).unwrap();
        assert_eq!(rig.reactor.mode(), setup.mode);
    }
}

fn probing_interrupts_no_later_call_of_its_thread(setup: Setup) {
    let (_local, mut peer) = rig::streams(LOOPBACKS[0]);
    peer.set_read_timeout(Some(5 * MOMENT)).unwrap();

    drop(Driver::probe(&rig::arena(), setup.options()).unwrap());

    assert_eq!(
        peer.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

fn a_sandbox_without_io_uring_gets_epoll(setup: Setup) {
    if child::enter(setup) {
        // A filter stays with its thread.
        for (call, errno, remedy) in [
            (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
            (libc::SYS_io_uring_enter, libc::EPERM, "seccomp"),
            (libc::SYS_io_uring_setup, libc::ENOSYS, "Linux 6.1"),
        ] {
            let sandboxed = move || {
                child::forbid(&[call], errno);
                assert_steps_down_to_epoll(setup, remedy);
            };
            thread::spawn(sandboxed).join().unwrap();
        }
    }
}

fn assert_steps_down_to_epoll(setup: Setup, remedy: &str) {
    let mut rig = Rig::new(&rig::arena(), may_step_down(setup));

    assert_eq!(rig.reactor.mode(), Mode::Epoll);
    assert_works(&mut rig);
    rig.expect_nothing();
    if setup.mode == Mode::Epoll {
        return assert_eq!(rig.reactor.step_down(), None);
    }
    let cause = rig.reactor.step_down().unwrap();
    assert!(cause.contains(remedy), "{cause}");
    assert_eq!(
        Driver::probe(&rig::arena(), setup.options())
            .unwrap_err()
            .to_string(),
        cause
    );
}

fn a_sandbox_without_registration_keeps_the_ring(setup: Setup) {
    if !child::enter(setup) {
        return;
    }
    child::forbid(&[libc::SYS_io_uring_register], libc::EPERM);

    let mut rig = Rig::new(&rig::arena(), may_step_down(setup));

    assert_works(&mut rig);
    let expected = if setup.mode == Mode::Epoll {
        Mode::Epoll
    } else {
        Mode::UringUnregistered
    };
    assert_eq!(rig.reactor.mode(), expected);
    assert_eq!(rig.reactor.step_down().is_some(), setup.mode != expected);
}
