//! What is particular to links over RDMA.
//!
//! All but the first tests need a device, which `scripts/test-rdma` provides. It names the address
//! in `RINGWEIR_TEST_LISTEN`, and in `RINGWEIR_TEST_INTERFACE` an interface that may be taken down.

use std::io::{BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use ringweir::handles::Cores;
use ringweir::{CarrierKind, Config, Dial, DriverChoice, DriverMode, ErrorKind, Event, Item};
use ringweir_tests::process::{is_child, skip, this_test_again};
use ringweir_tests::{
    Authority, End, Pair, Pollable, SEGMENT, Seen, Traffic, assert_error, fixed_window,
    listen_address, on_each_driver,
};
use socket2::Socket;

fn small() -> Config {
    Config::default().arena_bytes(4 << 20).huge_pages(false)
}

fn has_device() -> bool {
    let is_named = listen_address().starts_with("rdma://");
    if !is_named {
        skip("it needs an RDMA device. Run scripts/test-rdma");
    }
    is_named
}

/// The TCP connections on which a node's links met their peers, oldest first.
#[derive(Clone, Default)]
struct Meetings(Arc<Mutex<Vec<Socket>>>);

impl Meetings {
    fn of(&self, config: Config) -> Config {
        let sockets = self.0.clone();
        config.on_socket(move |fd| {
            sockets
                .lock()
                .unwrap()
                .push(fd.try_clone_to_owned()?.into());
            Ok(())
        })
    }

    /// The bytes that each has received, by the kernel's count.
    fn bytes_received(&self) -> Vec<u64> {
        /// The place of `tcpi_bytes_received` in `struct tcp_info`.
        const WORD: usize = 16;
        let of_socket = |socket: &Socket| {
            let mut info = [0_u64; WORD + 1];
            let (to, mut len) = (info.as_mut_ptr().cast(), size_of_val(&info) as u32);
            // SAFETY: the kernel writes at most `len` bytes, which `info` has.
            let status = unsafe {
                libc::getsockopt(
                    socket.as_raw_fd(),
                    libc::SOL_TCP,
                    libc::TCP_INFO,
                    to,
                    &mut len,
                )
            };
            assert_eq!(status, 0);
            info[WORD]
        };
        self.0.lock().unwrap().iter().map(of_socket).collect()
    }

    fn cut(&self) {
        for socket in self.0.lock().unwrap().drain(..) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// One of the counters of the software device.
fn device_counter(name: &str) -> u64 {
    let path = format!("/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}");
    // The kernel serves a value for up to 10 ms.
    std::thread::sleep(Duration::from_millis(50));
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

fn set_interface(state: &str) {
    let interface = env::var("RINGWEIR_TEST_INTERFACE").unwrap();
    let status = Command::new("ip")
        .args(["link", "set", &interface, state])
        .status();
    assert!(status.unwrap().success());
}

fn closed_with(end: &End) -> Option<ringweir::Error> {
    end.events.iter().find_map(|event| match event {
        Event::Closed { result, .. } => result.clone().err(),
        _ => None,
    })
}

#[test]
fn a_node_with_tls_refuses_to_listen_and_to_dial() {
    let mut end = End::new(small().tls(Authority::new("test").issue("localhost").tls()));
    let listened = end.core.listen_on("rdma://127.0.0.1:0");
    let dialled = end.core.connect(Dial::parse("rdma://localhost:1").unwrap());

    for error in [listened.unwrap_err(), dialled.unwrap_err()] {
        assert_error(
            &error,
            ErrorKind::Host,
            &["TLS does not cover RDMA", "Use TCP"],
        );
    }
}

#[test]
fn a_device_that_is_not_there_is_refused_at_once_and_nothing_falls_back_to_tcp() {
    let mut end = End::new(small().rdma_device("absent0"));
    let over_tcp = end.core.listen("127.0.0.1:0").unwrap();
    let listened = end.core.listen_on("rdma://127.0.0.1:0");
    let dialled = end
        .core
        .connect(Dial::parse(&format!("rdma://{over_tcp}")).unwrap());

    for error in [listened.unwrap_err(), dialled.unwrap_err()] {
        let remedies = ["Install it", "Load the card's driver", "Correct the keys"];
        assert!(
            remedies.iter().any(|it| error.to_string().contains(it)),
            "{error}"
        );
    }
    assert!(end.node.metrics().links.is_empty());
}

#[test]
fn an_address_that_no_port_has_is_refused_unless_a_device_is_named() {
    if !has_device() {
        return;
    }
    let error = End::new(small())
        .core
        .listen_on("rdma://127.0.0.1:0")
        .unwrap_err();
    assert_error(
        &error,
        ErrorKind::Host,
        &["127.0.0.1", "rxe0", "ringweir.rdma.device"],
    );

    let [mut client, mut server] = [(); 2].map(|()| End::new(small().rdma_device("rxe0")));
    let address = server.core.listen_on("rdma://127.0.0.1:0").unwrap();
    let link = client.core.connect(address).unwrap();
    Traffic::mixed(1, 24).exchange(&mut Pair::over(client, server, link));
}

#[test]
fn neither_bytes_nor_credit_go_by_tcp_and_no_payload_is_copied() {
    const SEGMENTS: u64 = 300;
    if !has_device() {
        return;
    }
    on_each_driver(|config| {
        let meetings = Meetings::default();
        let mut pair = Pair::connected(meetings.of(fixed_window(config)));
        let (partition, mut gate) = pair.channels(&["a"]);
        let packets = device_counter("sent_pkts");

        let (mut sent, mut received) = (0, 0);
        pair.run_until(|pair| {
            while sent < SEGMENTS && pair.client.core.send(&partition, SEGMENT).is_ok() {
                sent += 1;
            }
            received += pair.server.records(&mut gate).len() as u64;
            received == SEGMENTS
        });

        let (bytes, [sender, receiver]) = (
            SEGMENTS * SEGMENT.len() as u64,
            [pair.client.counters(), pair.server.counters()],
        );
        assert_eq!(
            pair.client.core.link_carrier(pair.client_link),
            Some(CarrierKind::Rdma)
        );
        assert_eq!(meetings.bytes_received(), [1024; 2]);
        assert!(device_counter("sent_pkts") - packets >= bytes / 4096);
        assert_eq!(sender.rdma_payload_bytes, bytes);
        assert!(sender.rdma_ring_bytes < bytes / 50);
        assert_eq!(sender.copied_bytes + receiver.copied_bytes, 0);
        assert!(receiver.rdma_credit_writes >= SEGMENTS / 10 - 1);
        assert_eq!(receiver.credit_frames, 0);
    });
}

#[test]
fn a_lone_record_is_one_operation_and_a_spinning_core_makes_no_system_call() {
    if !has_device() {
        return;
    }
    let mut pair = Pair::connected(small().driver(DriverChoice::Uring));
    let (partition, mut gate) = pair.channels(&["a"]);
    let mut tick = |pair: &mut Pair| {
        pair.send(&partition, b"tick");
        pair.client.core.flush().unwrap();
        pair.run_until(|pair| !pair.server.records(&mut gate).is_empty());
    };
    (0..10).for_each(|_| tick(&mut pair));
    assert_ne!(pair.client.node.metrics().driver, DriverMode::Epoll);
    let before = [pair.client.counters(), pair.server.counters()];

    (0..200).for_each(|_| tick(&mut pair));

    let after = [pair.client.counters(), pair.server.counters()];
    let batches = after[0].batches - before[0].batches;
    let operations = after[0].rdma_operations - before[0].rdma_operations;
    // The rest are heartbeats, and a report for every 128 acknowledgements.
    assert!(
        (200..=batches + 2).contains(&operations),
        "{operations} for {batches}"
    );
    assert_eq!(after.map(|it| it.syscalls), before.map(|it| it.syscalls));
}

#[test]
fn a_stalled_channel_leaves_the_others_to_finish() {
    if !has_device() {
        return;
    }
    let mut pair = Pair::connected(fixed_window(small()));
    let (stalled, mut gate) = pair.channels(&["stalled"]);
    let held = pair.fill(&stalled, SEGMENT);

    (1..=3).for_each(|seed| Traffic::mixed(seed, 100).exchange(&mut pair));

    assert!(pair.client.core.send(&stalled, SEGMENT).is_err());
    assert_eq!(pair.drain(&mut gate), vec![Seen::record(0, SEGMENT); held]);
}

#[test]
fn a_record_that_came_by_shared_memory_is_forwarded() {
    if !has_device() {
        return;
    }
    let (mut source, mut pair) = (Pair::sharing_memory(small()), Pair::connected(small()));
    let ((from, mut lent), (to, mut gate)) = (source.channels(&["a"]), pair.channels(&["a"]));
    let records = [1, 2].map(|byte| [byte; 20_000]);
    records.iter().for_each(|record| source.send(&from, record));
    source.settle();

    while let Some(Item::Record(record)) = lent.read(&mut source.server.core).unwrap() {
        pair.client.core.forward(&to, &record.retain()).unwrap();
    }

    assert_eq!(pair.drain(&mut gate), records.map(|it| Seen::record(0, it)));
    assert_eq!(pair.client.counters().reconnects, 0);
}

/// With the interface down, the queue pairs fail by themselves. With the connection cut, they are
/// destroyed with operations in flight.
#[test]
fn a_link_that_breaks_twenty_times_loses_nothing() {
    if !has_device() {
        return;
    }
    let meetings = Meetings::default();
    let config = small().resume_timeout(Duration::from_secs(60));
    let mut pair = Pair::between(meetings.of(config.clone()), config);
    let (mut breaks, mut is_down, mut next_bytes) = (0, false, 0);
    let mut failed_pairs = 0;

    for seed in 0.. {
        Traffic::mixed(seed, 200).exchange_while(&mut pair, |pair| {
            let counters = pair.client.counters();
            let is_interrupted = |event: &mut Event| matches!(event, Event::Interrupted { .. });
            for end in [&mut pair.client, &mut pair.server] {
                for event in end.events.extract_if(.., is_interrupted) {
                    failed_pairs +=
                        u64::from(format!("{event:?}").contains("queue pair on rxe0 failed"));
                    if std::mem::take(&mut is_down) {
                        set_interface("up");
                    }
                }
            }
            if breaks < 20
                && counters.reconnects >= breaks
                && counters.rdma_payload_bytes > next_bytes
            {
                (breaks, next_bytes) = (breaks + 1, counters.rdma_payload_bytes + 200_000);
                is_down = breaks % 2 == 0;
                if is_down {
                    set_interface("down")
                } else {
                    meetings.cut()
                }
            }
        });
        if pair.client.counters().reconnects >= 20 && breaks == 20 && !is_down {
            break;
        }
    }

    assert!(failed_pairs >= 10, "only {failed_pairs} queue pairs failed");
}

#[test]
fn a_killed_peer_breaks_its_channels_and_leaves_no_segment_behind() {
    let sender = || {
        let mut end = End::new(small());
        println!("\nat {}", end.core.listen_on(&listen_address()).unwrap());
        let link = end.wait_for(End::take_accepted);
        let partition = end.core.partition([(link, "a")]).unwrap();
        end.wait_until(|end| {
            end.core
                .send(&partition, SEGMENT)
                .is_err_and(|it| !it.is_transient())
        });
    };
    if !has_device() {
        return;
    } else if is_child() {
        return sender();
    }
    let mut child = this_test_again(&sender)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let address = lines.find_map(|line| Some(line.unwrap().strip_prefix("at ")?.to_owned()));
    let mut end = End::new(small().resume_timeout(Duration::from_secs(1)));
    let link = end
        .core
        .connect(Dial::parse(&address.unwrap()).unwrap())
        .unwrap();
    let (mut gate, mut records) = (end.core.gate([(link, "a")]).unwrap(), 0);
    end.wait_until(|end| {
        records += end.records(&mut gate).len();
        records >= 50
    });

    child.kill().unwrap();
    child.wait().unwrap();

    let ending = end.wait_for(|end| {
        let mut seen = end.read(&mut gate).into_iter();
        seen.find(|seen| *seen != Seen::record(0, SEGMENT))
    });
    assert_eq!(ending, Seen::End(0, Err(ErrorKind::LinkLost)));
    drop(gate);
    end.wait_until(|end| {
        let metrics = end.node.metrics();
        metrics.segments_free == metrics.segments
    });
}

#[test]
fn a_core_that_panics_with_receives_posted_gives_every_segment_back() {
    if !has_device() {
        return;
    }
    let mut pair = Pair::connected(small().resume_timeout(None));
    let (partition, gate) = pair.channels(&["a"]);
    pair.settle();
    pair.send(&partition, SEGMENT);
    pair.client.core.flush().unwrap();
    // The receiver answers the head with a report, once it has posted the payload's place.
    let (before, node) = (
        pair.server.counters().rdma_operations,
        pair.server.node.clone(),
    );
    pair.server
        .wait_until(|end| end.counters().rdma_operations > before);
    let Pair {
        mut client, server, ..
    } = pair;

    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
        let _held = (gate, server);
        std::panic::resume_unwind(Box::new(()));
    }));

    assert!(panicked.is_err());
    assert_eq!(node.metrics().segments_free, node.metrics().segments);
    assert_eq!(
        client.wait_for(|end| closed_with(end)).kind(),
        ErrorKind::LinkLost
    );
}

/// The heartbeat is an hour, so a wake-up that is lost is a hang.
#[test]
fn handles_on_sleeping_cores_are_woken_for_data_and_for_credit() {
    if !has_device() {
        return;
    }
    on_each_driver(|config| {
        let hour = Duration::from_secs(3600);
        let config = fixed_window(config).spin(Duration::ZERO).unpinned_cores(2);
        let config = config.heartbeat_interval(hour).heartbeat_timeout(2 * hour);
        let [near, far] = [(); 2].map(|()| Cores::start(config.clone()).unwrap());
        let dial = Dial::from(far.listen_on(&listen_address()).unwrap()).core(1);
        let mut writer = near.connect_blocking(dial).unwrap().writer("a").unwrap();
        let mut reader = far.accept_blocking().unwrap().reader("a").unwrap();
        let writing = std::thread::spawn(move || {
            (0..100).for_each(|number| writer.send_blocking(&[number; 20_000]).unwrap());
            writer.finish_blocking().unwrap();
        });

        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();

        writing.join().unwrap();
        assert!(bytes == Vec::from_iter((0..100).flat_map(|number| [number; 20_000])));
        assert!(near.node().metrics().counters.sleeps > 0);
    });
}
