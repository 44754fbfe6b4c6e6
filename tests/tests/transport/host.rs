//! A node lives with its host program's signals, limits, threads and sandbox.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

use ringweir::{Config, Cpu, DriverChoice, DriverMode, ErrorKind, Node, Wait, ZeroCopy};
use ringweir_tests::mock::{Data, Frame, Grant, Hello, Mock};
use ringweir_tests::process::{self, descriptors, in_child, limit_descriptors};
use ringweir_tests::{
    End, MockPair, Pair, Pollable, TEST_TIMEOUT, Traffic, assert_error, on_each_driver,
};

const SEGMENT_BYTES: usize = 32 << 10;

#[test]
fn a_write_to_a_closed_socket_is_an_error_and_raises_no_sigpipe() {
    in_child(|| {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        on_each_driver(|config| {
            for zero_copy in [ZeroCopy::Never, ZeroCopy::Always] {
                // Direct, single and vectored calls each have their own way to hold the signal back.
                for (warm_up, len) in [(10, 4), (0, 4), (0, 8000), (0, SEGMENT_BYTES)] {
                    let (opened, sockets) = mpsc::channel();
                    let config = config.clone().zero_copy(zero_copy).resume_timeout(None);
                    let mut pair = MockPair::new(config.on_socket(move |socket| {
                        opened
                            .send(socket.try_clone_to_owned()?)
                            .map_err(std::io::Error::other)
                    }));
                    let partition = pair.outbound("orders", Grant::of(9));
                    (0..warm_up).for_each(|_| pair.sync());
                    let MockPair {
                        mut end,
                        mock,
                        link,
                        ..
                    } = pair;

                    // The node's next write meets EPIPE before any read can warn it.
                    TcpStream::from(sockets.recv().unwrap())
                        .shutdown(Shutdown::Write)
                        .unwrap();
                    end.core.send(&partition, &vec![0; len]).unwrap();
                    end.core.flush().unwrap();
                    drop(mock);

                    let error = end.wait_for(|end| end.outcome(link)).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::LinkLost);
                }
            }
        });
    });
}

/// Leaves a core with a send that its peer does not read and a payload that is half received. The
/// core goes by `leave`, and its peer is handed out with the other half.
fn abandon_operations(node: &Node, peers: &mpsc::Sender<(Mock, Vec<u8>)>, leave: fn()) {
    let mut pair = MockPair::at(End::of(node, 0), "127.0.0.1:0", Hello::default());
    let _gate = pair.inbound("in");
    let partition = pair.outbound("out", Grant::of(1000));
    let mut bytes = pair
        .mock
        .encode([Data::new(0, Data::WHOLE, &[b'i'; SEGMENT_BYTES]).into()]);
    let other_half = bytes.split_off(SEGMENT_BYTES / 2);
    pair.mock.write(&bytes);
    for _ in 0..20 {
        while pair
            .end
            .core
            .send(&partition, &[b'o'; SEGMENT_BYTES])
            .is_ok()
        {}
        pair.end.turn();
    }
    pair.mock.auto_reply = false;
    peers.send((pair.mock, other_half)).unwrap();
    leave();
}

#[test]
fn a_core_that_is_dropped_or_panics_with_operations_in_flight_leaves_nothing_to_the_kernel() {
    in_child(|| {
        on_each_driver(|config| {
            let panics: fn() = || panic::resume_unwind(Box::new("the host program's own"));
            for (leave, zero_copy) in [
                (panics, ZeroCopy::Always),
                (panics, ZeroCopy::Never),
                (|| (), ZeroCopy::Always),
                (|| (), ZeroCopy::Never),
            ] {
                let before = descriptors();
                let config = config.clone().zero_copy(zero_copy).send_buffer_bytes(4096);
                let node = Node::new(config).unwrap();
                let (sender, peers) = mpsc::channel();
                let _ = thread::scope(|scope| {
                    scope
                        .spawn(|| abandon_operations(&node, &sender, leave))
                        .join()
                });
                let (mut mock, other_half) = peers.try_recv().unwrap();

                // The next core takes every segment that it can get, and writes over it.
                let mut end = End::of(&node, 0);
                let link = end.core.connect_local(0).unwrap();
                let mut taken = Vec::new();
                while let Ok(partition) = end.core.partition([(link, taken.len().to_string())]) {
                    let buffers: Vec<_> =
                        std::iter::from_fn(|| end.core.buffer(&partition).ok()).collect();
                    taken.push((partition, buffers));
                }
                let mut buffers: Vec<_> =
                    taken.iter_mut().flat_map(|(_, buffers)| buffers).collect();
                assert!(buffers.len() > 50, "{} segments", buffers.len());
                buffers
                    .iter_mut()
                    .for_each(|buffer| buffer.raw_spare().fill(b'n'));
                mock.write(&other_half);
                (&mut end, &mut mock).wait_until(|(_, mock)| mock.is_closed);

                assert!(
                    buffers
                        .iter_mut()
                        .all(|buffer| *buffer.raw_spare() == [b'n'; SEGMENT_BYTES])
                );
                for frame in &mock.received {
                    assert!(
                        !matches!(frame, Frame::Data(data) if data.payload != [b'o'; SEGMENT_BYTES])
                    );
                }
                drop((taken, end, node, mock));
                assert_eq!(descriptors(), before);
            }
        });
    });
}

#[test]
fn a_retained_record_outlives_a_node_that_is_dropped_with_operations_in_flight() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.fill(&partition, &[7; 20_000]);
        let Ok(Some(ringweir::Item::Record(record))) = gate.read(&mut pair.server.core) else {
            panic!("no record came")
        };
        let record = record.retain();

        drop((gate, partition, pair));

        assert_eq!(*record, [7; 20_000]);
    });
}

#[test]
fn a_completion_for_a_closed_link_is_not_taken_for_the_link_that_has_its_slot() {
    on_each_driver(|config| {
        let mut server = End::new(config.clone());
        let address = server.core.listen("127.0.0.1:0").unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = End::new(config);
        for round in 0..20 {
            let old = client.core.connect(listener.local_addr().unwrap()).unwrap();
            let mut mock = client.connect_to_mock(&listener, Hello::default());
            mock.answer(Hello::WELCOME);
            (&mut client, &mut mock).wait_until(|(_, mock)| !mock.received.is_empty());

            // This completes a receive that is in flight, and would end whichever link it reached.
            mock.send([Frame::Fail("meant for the old link".into())]);
            drop(mock);
            client.core.abort_link(old, "done").unwrap();
            if round % 2 == 0 {
                client.core.flush().unwrap();
            }
            let client_link = client.core.connect(address).unwrap();

            let server_link =
                (&mut client, &mut server).wait_for(|(_, server)| server.take_accepted());
            let mut pair = Pair {
                client,
                server,
                client_link,
                server_link,
            };
            Traffic::mixed(round, 4).exchange(&mut pair);
            assert_eq!(pair.client.counters().reconnects, 0);
            pair.client.core.close(client_link).unwrap();
            pair.wait_for(|pair| pair.client.outcome(client_link))
                .unwrap();
            Pair { client, server, .. } = pair;
        }
    });
}

#[test]
fn more_operations_than_the_ring_holds_are_none_of_them_lost() {
    // A ring takes 256 submissions and 1,024 completions. Each link has a send and a receive.
    const LINKS: usize = 600;
    if limit_descriptors(u64::MAX) < 4096 {
        return process::skip("the hard limit on descriptors is too low");
    }
    on_each_driver(|config| {
        let config = config
            .segment_bytes(4096)
            .arena_bytes(16 << 20)
            .exclusive(1);
        let mut end = End::new(
            config
                .handshake_timeout(TEST_TIMEOUT)
                .heartbeat_timeout(TEST_TIMEOUT),
        );
        let address = end.core.listen("127.0.0.1:0").unwrap();
        let mut mocks: Vec<_> = (0..LINKS)
            .map(|_| {
                Mock::dial(
                    address,
                    Hello {
                        segment_bytes: 4096,
                        ..Hello::default()
                    },
                )
            })
            .collect();
        let mut links = Vec::new();
        end.wait_until(|end| {
            links.extend(std::iter::from_fn(|| end.take_accepted()));
            links.len() == LINKS
        });
        let mut gate = end
            .core
            .gate(links.iter().map(|link| (*link, "in")))
            .unwrap();
        let partition = end
            .core
            .partition(links.iter().map(|link| (*link, "out")))
            .unwrap();

        for (number, mock) in mocks.iter_mut().enumerate() {
            mock.send([
                Frame::DeclareSender(0, "in".into()),
                Frame::DeclareReceiver(0, "out".into(), Grant::of(1)),
                Data::packed(0, &[&number.to_be_bytes()]).into(),
            ]);
        }
        for channel in partition.channels() {
            end.core.send(*channel, &[7; 1000]).unwrap();
        }

        let mut records = Vec::new();
        end.wait_until(|end| {
            records.extend(end.records(&mut gate));
            mocks.retain_mut(|mock| {
                mock.pump();
                !mock
                    .received
                    .iter()
                    .any(|frame| matches!(frame, Frame::Data(_)))
            });
            records.len() >= LINKS && mocks.is_empty()
        });
        records.sort();
        assert!(
            records
                .into_iter()
                .eq((0..LINKS).map(|number| number.to_be_bytes().to_vec()))
        );
    });
}

#[test]
fn signals_that_interrupt_every_wait_cause_no_error_and_move_no_deadline() {
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    in_child(|| {
        // SAFETY: the handler only adds to an atomic. Without SA_RESTART, calls fail with EINTR.
        let target = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = count as *const () as usize;
            assert_eq!(
                libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()),
                0
            );
            libc::pthread_self() as usize
        };
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    // SAFETY: the scope keeps that thread alive.
                    unsafe { libc::pthread_kill(target as _, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(200));
                }
            });
            let outcome = panic::catch_unwind(|| on_each_driver(work_under_signals));
            done.store(true, SeqCst);
            outcome.unwrap();
        });
        assert!(SIGNALS.load(SeqCst) > 30);
    });
}

fn work_under_signals(config: Config) {
    const DEADLINE: Duration = Duration::from_millis(100);
    let mut pair = Pair::connected(config.clone());
    Traffic::mixed(1, 100).exchange(&mut pair);
    assert_eq!(pair.client.counters().reconnects, 0);

    // A wait that began anew after each signal would never end.
    let mut pair = MockPair::new(config.close_timeout(DEADLINE));
    let start = Instant::now();
    pair.end.core.close(pair.link).unwrap();
    while pair.end.outcome(pair.link).is_none() {
        pair.end.core.poll(Wait::Sleep).unwrap();
        pair.end.keep_events();
    }
    assert!((DEADLINE..Duration::from_secs(4)).contains(&start.elapsed()));
}

#[test]
fn when_descriptors_run_out_accepting_pauses_without_spinning_and_then_resumes() {
    in_child(|| {
        on_each_driver(|config| {
            let mut end = End::new(config);
            let address = end.core.listen("127.0.0.1:0").unwrap();
            let mut mock = Mock::dial(address, Hello::default());
            limit_descriptors(1);

            let (start, mut wakes) = (Instant::now(), 0);
            while let Some(left) = Duration::from_millis(200).checked_sub(start.elapsed()) {
                end.core.poll_timeout(Wait::Sleep, left).unwrap();
                wakes += 1;
            }
            end.keep_events();
            assert!(
                wakes < 100 && end.events.is_empty(),
                "{wakes} wakes, {:?}",
                end.events
            );
            assert_error(
                &end.core.connect(address).unwrap_err(),
                ErrorKind::Host,
                &["open files"],
            );

            limit_descriptors(u64::MAX);
            (&mut end, &mut mock).wait_until(|(_, mock)| mock.status() == Some(Hello::WELCOME));
        });
    });
}

/// The default configuration works in `mode`, says why, and is an error with strict-driver.
#[track_caller]
fn assert_steps_down(mode: DriverMode, words: &[&str]) {
    let mut pair = Pair::over_tcp(Config::default());
    Traffic::mixed(1, 100).exchange(&mut pair);

    let metrics = pair.client.node.metrics();
    assert_eq!(metrics.driver, mode);
    assert_eq!(metrics.counters.fixed_bytes, 0);
    let cause = metrics.step_down.unwrap();
    assert!(words.iter().all(|word| cause.contains(word)), "{cause}");
    let strict = Node::new(Config::default().strict_driver(true)).unwrap_err();
    assert_error(&strict, ErrorKind::Host, words);
}

fn has_io_uring() -> bool {
    let found = Node::new(
        Config::default()
            .arena_bytes(1 << 20)
            .register_arena(false)
            .strict_driver(true),
    );
    found
        .inspect_err(|error| process::skip(&error.to_string()))
        .is_ok()
}

#[test]
fn a_non_root_user_with_8_mib_of_lockable_memory_runs_unregistered_and_is_told_why() {
    in_child(|| {
        process::become_ordinary_user();
        if has_io_uring() {
            assert_steps_down(
                DriverMode::UringUnregistered,
                &["64 MiB arena", "ulimit -l", "LimitMEMLOCK"],
            );
            // What was asked for is no step down.
            let asked = Node::new(Config::default().register_arena(false).strict_driver(true));
            assert_eq!(asked.unwrap().metrics().step_down, None);
        }
    });
}

#[test]
fn with_io_uring_forbidden_by_seccomp_a_node_runs_on_epoll_and_is_told_why() {
    in_child(|| {
        process::forbid_io_uring();

        assert_steps_down(DriverMode::Epoll, &["io_uring", "seccomp"]);

        let demanded = Node::new(Config::default().driver(DriverChoice::Uring)).unwrap_err();
        assert_error(&demanded, ErrorKind::Host, &["seccomp"]);
    });
}

#[test]
fn a_node_that_is_restarted_in_a_tight_loop_keeps_its_port_and_its_mode() {
    in_child(|| {
        // Only for an ordinary user does the kernel count what the last node still has locked.
        let has_the_limit_to_itself = process::become_ordinary_user();
        if !has_the_limit_to_itself {
            process::skip(
                "its check of the mode, since other tests share this user's locked memory",
            );
        }
        on_each_driver(|config| {
            let before = descriptors();
            let (mut address, mut modes) = ("127.0.0.1:0".parse().unwrap(), Vec::new());
            for _ in 0..15 {
                let mut pair = MockPair::at(End::new(config.clone()), address, Hello::default());
                address = pair.address;
                pair.sync();
                modes.push(pair.end.node.metrics().driver);
            }
            modes.dedup();
            assert!(modes.len() == 1 || !has_the_limit_to_itself, "{modes:?}");
            assert_eq!(descriptors(), before);
        });
    });
}

#[test]
fn when_the_host_program_forks_the_parent_goes_on_and_the_child_starts_its_own() {
    in_child(|| {
        on_each_driver(|config| {
            let mut pair = Pair::connected(config.clone().resume_timeout(None));
            let (partition, mut gate) = pair.channels(&["orders"]);
            let sent = pair.fill(&partition, &[7; 20_000]);
            // Both ends of these are in the middle of a run, and of a segment.
            let mut midway = [10, 1000].map(|len| {
                let (partition, mut gate) = pair.channels(&[&len.to_string()]);
                pair.send(&partition, vec![1; len]);
                pair.drain(&mut gate);
                (0..2).for_each(|_| pair.send(&partition, vec![2; len]));
                pair.settle();
                assert!(gate.read(&mut pair.server.core).unwrap().is_some());
                (partition, gate, len)
            });
            for (partition, _, len) in &midway {
                pair.send(partition, vec![3; *len]);
            }

            // SAFETY: the harness's only other thread is asleep, and holds no lock.
            let forked = unsafe { libc::fork() };
            if forked == 0 {
                let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                    let error = pair.client.core.flush().unwrap_err();
                    assert_error(&error, ErrorKind::Host, &["fork"]);
                    let error = pair.client.core.listen("127.0.0.1:0").unwrap_err();
                    assert_error(&error, ErrorKind::Host, &["fork"]);
                    for (partition, gate, len) in &mut midway {
                        let error = gate.read(&mut pair.server.core).unwrap_err();
                        assert!(error.to_string().contains("fork"));
                        let (core, channel) = (&mut pair.client.core, partition.channels()[0]);
                        let refused = core.send(channel, &vec![4; *len]);
                        assert_eq!(refused, Err(ringweir::Refused::WrongCore));
                    }
                    drop((partition, gate, midway, pair));
                    Traffic::mixed(1, 20).exchange(&mut Pair::connected(config));
                }));
                // SAFETY: this ends the child before it can return into the harness.
                unsafe { libc::_exit(outcome.is_err().into()) }
            }
            let mut status = 0;
            // SAFETY: `status` outlives the call.
            assert_eq!(unsafe { libc::waitpid(forked, &mut status, 0) }, forked);

            assert_eq!(status, 0, "the child failed");
            assert_eq!(pair.drain(&mut gate).len(), sent);
            for (_, gate, _) in &mut midway {
                assert_eq!(pair.drain(gate).len(), 2);
            }
            Traffic::mixed(2, 20).exchange(&mut pair);
        });
    });
}

#[test]
fn a_core_outside_the_cpuset_is_an_error_that_lists_the_allowed_cpus() {
    on_each_driver(|config| {
        // SAFETY: the call takes no argument.
        let allowed = unsafe { libc::sched_getcpu() }.to_string();
        let node = Node::new(config.cores([Cpu(1023)])).unwrap();

        // The core is not left taken by the first failure.
        for _ in 0..2 {
            let error = node.core(0).unwrap_err();
            assert_error(&error, ErrorKind::Host, &["CPU 1023", "cpuset"]);
            let text = error.to_string();
            let list = text.split_once("allowed CPUs are").unwrap().1;
            assert!(
                list.split(|c: char| !c.is_ascii_digit())
                    .any(|cpu| cpu == allowed),
                "{text}"
            );
        }
    });
}

#[test]
fn a_port_is_free_again_although_a_forked_child_has_its_socket() {
    in_child(|| {
        on_each_driver(|config| {
            let mut end = End::new(config.clone());
            let addresses = [(); 2].map(|()| end.core.listen("127.0.0.1:0").unwrap());
            let (mut is_over, over) = std::io::pipe().unwrap();
            // SAFETY: the child only waits for the pipe's end, and exits.
            if unsafe { libc::fork() } == 0 {
                drop(over);
                _ = std::io::Read::read(&mut is_over, &mut [0]);
                // SAFETY: this ends the child before it can return into the harness.
                unsafe { libc::_exit(0) }
            }

            end.core.stop_listening(addresses[0]).unwrap();
            end.core.listen(addresses[0]).unwrap();
            drop(end);
            End::new(config).core.listen(addresses[1]).unwrap();
        });
    });
}
