//! How a core waits: by itself, for another thread, or inside an outer event loop.

use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use ringweir::{Core, Event, Wait};
use ringweir_tests::{End, Pair, TEST_TIMEOUT, on_each_driver};
use rustix::event::epoll;

const HOUR: Duration = Duration::from_secs(3600);

/// An event loop that is not Ringweir's.
struct Outer(std::os::fd::OwnedFd);

impl Outer {
    fn watching(cores: &[&Core]) -> Outer {
        let outer = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        for core in cores {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&outer, core.as_fd(), data, epoll::EventFlags::IN).unwrap();
        }
        Outer(outer)
    }

    fn is_ready_within(&self, timeout: Duration) -> bool {
        let mut events = Vec::with_capacity(2);
        let events = rustix::buffer::spare_capacity(&mut events);
        epoll::wait(&self.0, events, Some(&timeout.try_into().unwrap())) != Ok(0)
    }

    /// Sleeps as long as the cores allow, and then polls them.
    fn turn(&self, ends: &mut [&mut End]) {
        let limits = ends
            .iter_mut()
            .filter_map(|end| end.core.prepare_to_wait().unwrap());
        let limit = limits.fold(TEST_TIMEOUT, Duration::min);
        let woken = self.is_ready_within(limit);
        assert!(woken || limit < TEST_TIMEOUT, "nothing woke the loop");
        ends.iter_mut().for_each(|end| end.poll());
    }
}

#[test]
fn a_waker_ends_each_kind_of_wait_from_another_thread() {
    on_each_driver(|config| {
        let mut end = End::new(config);
        for wait in [Wait::Sleep, Wait::Adaptive, Wait::Spin] {
            let (waker, start) = (end.core.waker(), Instant::now());
            let other = thread::spawn(move || {
                thread::sleep(Duration::from_millis(2));
                waker.wake();
            });

            while !matches!(end.core.next_event(), Some(Event::Woken)) {
                end.core.poll_timeout(wait, TEST_TIMEOUT).unwrap();
                assert!(start.elapsed() < TEST_TIMEOUT);
            }

            other.join().unwrap();
        }
    });
}

#[test]
fn wakes_before_a_poll_come_as_one_event_and_keep_it_from_sleeping() {
    on_each_driver(|config| {
        let mut end = End::new(config);
        let (waker, start) = (end.core.waker(), Instant::now());
        (0..3).for_each(|_| waker.wake());

        end.core.poll_timeout(Wait::Sleep, TEST_TIMEOUT).unwrap();
        end.poll();

        assert!(matches!(end.events[..], [Event::Woken]) && start.elapsed() < TEST_TIMEOUT);
    });
}

#[test]
fn an_idle_core_sleeps_for_as_long_as_it_is_told() {
    const TIMEOUT: Duration = Duration::from_millis(20);
    on_each_driver(|config| {
        let mut end = End::new(config);
        end.poll();
        for wait in [Wait::Sleep, Wait::Adaptive] {
            let (start, mut polls) = (Instant::now(), 0);
            while let Some(left) = TIMEOUT.checked_sub(start.elapsed()) {
                end.core.poll_timeout(wait, left).unwrap();
                polls += 1;
            }
            assert!(polls <= 3, "{polls} polls");
        }
    });
}

#[test]
fn an_outer_epoll_loop_carries_a_transfer() {
    on_each_driver(|config| {
        let config = config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR);
        for mut pair in [Pair::connected(config.clone()), Pair::local(config)] {
            let outer = Outer::watching(&[&pair.client.core, &pair.server.core]);
            let (partition, mut gate) = pair.channels(&["orders"]);
            let (mut sent, mut received) = (0, 0);

            while received < 300 {
                while sent < 300 && pair.client.core.send(&partition, &[1; 20_000]).is_ok() {
                    sent += 1;
                }
                outer.turn(&mut [&mut pair.client, &mut pair.server]);
                received += pair.server.records(&mut gate).len();
            }

            assert_eq!(pair.server.counters().sleeps, 0);
        }
    });
}

#[test]
fn an_outer_epoll_loop_rests_until_a_record_or_a_waker_comes() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR));
        let outer = Outer::watching(&[&pair.server.core]);
        let (partition, mut gate) = pair.channels(&["orders"]);
        let waker = pair.server.core.waker();
        let rest = |pair: &mut Pair| {
            pair.settle();
            pair.run_until(|pair| {
                pair.server.core.prepare_to_wait().unwrap() > Some(Duration::ZERO)
                    && !outer.is_ready_within(Duration::ZERO)
            });
            pair.server.events.clear();
        };

        rest(&mut pair);
        waker.wake();
        assert!(outer.is_ready_within(TEST_TIMEOUT));
        pair.server.poll();
        assert!(matches!(pair.server.events[..], [Event::Woken]));

        rest(&mut pair);
        pair.send(&partition, "buy");
        pair.client.core.flush().unwrap();
        assert!(outer.is_ready_within(TEST_TIMEOUT));
        while pair.server.events.is_empty() {
            outer.turn(&mut [&mut pair.server]);
        }
        assert_eq!(pair.server.records(&mut gate), [b"buy"]);
    });
}
