//! A spinning pair stays out of the kernel, and a sleeping core is woken.

use std::thread;
use std::time::{Duration, Instant};

use ringweir::{Config, Dial, DriverMode, Event, Item, Node, Wait};
use ringweir_tests::{End, Pair, Seen, TEST_TIMEOUT, ipc_address, on_each_driver};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[test]
fn a_spinning_pair_makes_no_system_call_but_epolls_check_every_10_ms() {
    on_each_driver(|config| {
        let mut pair = Pair::sharing_memory(config);
        let (partition, mut gate) = pair.channels(&["a"]);
        let mut exchange = |pair: &mut Pair, count| {
            for len in [64, 5000].into_iter().cycle().take(count) {
                pair.send(&partition, vec![0; len]);
                pair.run_until(|pair| !pair.server.records(&mut gate).is_empty());
            }
            pair.client.counters().syscalls + pair.server.counters().syscalls
        };
        // What the handshake has left for the kernel is submitted with the next check.
        for _ in 0..3 {
            thread::sleep(Duration::from_millis(11));
            exchange(&mut pair, 2);
        }
        let (started, before) = (Instant::now(), exchange(&mut pair, 100));

        let calls = exchange(&mut pair, 2000) - before;

        let checks = match pair.client.node.metrics().driver {
            DriverMode::Epoll => 2 * (started.elapsed().as_millis() as u64 / 10 + 2),
            _ => 0,
        };
        assert!(calls <= checks, "{calls} calls");
    });
}

/// Sends `count` records of `len` bytes, and reads as many, sleeping whenever it can do neither. No
/// timer is due meanwhile that could stand in for a wake-up.
fn converse(end: &mut End, len: usize, count: usize, ahead: usize) {
    let link = loop {
        match end.core.next_event() {
            Some(Event::Accepted { link, .. } | Event::Connected { link, .. }) => break link,
            _ => end.core.poll(Wait::Sleep).unwrap(),
        }
    };
    let partition = end.core.partition([(link, "a")]).unwrap();
    let mut gate = end.core.gate([(link, "a")]).unwrap();
    let (record, mut sent, mut read) = (vec![7; len], 0, 0);
    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        while let Some(item) = gate.read(&mut end.core).unwrap() {
            match item {
                Item::Record(got) => assert_eq!(*got, record),
                Item::End { result, .. } => result.unwrap(),
                other => panic!("{other:?}"),
            }
            read += 1;
        }
        while sent < count.min(read + ahead) && end.core.send(&partition, &record).is_ok() {
            sent += 1;
            if sent == count {
                partition.finish(&mut end.core).unwrap();
            }
        }
        if read > count && sent == count {
            end.core.close(link).unwrap();
        }
        end.core.poll_timeout(Wait::Sleep, TEST_TIMEOUT).unwrap();
        assert!(Instant::now() < deadline, "a wake-up was lost");
        while let Some(event) = end.core.next_event() {
            if let Event::Closed { result, .. } = event {
                return result.unwrap();
            }
        }
    }
}

fn converse_on_two_threads(config: &Config, len: usize, count: usize, ahead: usize) {
    let hour = Duration::from_secs(3600);
    let config = config
        .clone()
        .heartbeat_interval(hour)
        .heartbeat_timeout(2 * hour);
    let (address, far) = (ipc_address(), Node::new(config.clone()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut end = End::of(&far, 0);
            end.core.listen_on(&address).unwrap();
            converse(&mut end, len, count, ahead);
        });
        let mut end = End::new(config);
        end.core.connect(Dial::parse(&address).unwrap()).unwrap();
        converse(&mut end, len, count, ahead);
        assert!(end.counters().sleeps > 0);
    });
}

#[test]
fn a_sleeping_core_is_woken_for_each_record() {
    on_each_driver(|config| {
        converse_on_two_threads(&config, 64, 2000, 1);
        converse_on_two_threads(&config, 20_000, 500, 500);
    });
}

#[test]
fn a_writer_that_sleeps_on_a_full_ring_is_woken_once_there_is_room() {
    on_each_driver(|config| {
        // A buffer that was taken for another link is copied, and this one is four rings long.
        let config = config.segment_bytes(256 << 10).arena_bytes(4 << 20);
        let mut pair = Pair::sharing_memory(config);
        let (partition, mut gate) = pair.channels(&["a"]);
        let local = pair.client.core.connect_local(0).unwrap();
        let elsewhere = pair.client.core.partition([(local, "b")]).unwrap();
        let mut buffer = pair.client.core.buffer(&elsewhere).unwrap();
        buffer.raw_spare().fill(7);
        buffer.advance(256 << 10);
        pair.settle();
        pair.client.core.send_buffer(&partition, buffer).unwrap();
        while pair.client.core.prepare_to_wait().unwrap() == Some(Duration::ZERO) {
            pair.client.poll();
        }
        let is_woken = |pair: &Pair| {
            let mut fds = [PollFd::new(&pair.client.core, PollFlags::IN)];
            poll(&mut fds, Some(&Timespec::default())).unwrap() == 1
        };
        assert!(!is_woken(&pair));

        pair.server.poll();

        assert!(is_woken(&pair));
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, vec![7; 256 << 10])]);
    });
}
