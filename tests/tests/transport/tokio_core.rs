//! A core inside tokio, on the runtime's own thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use ringweir::{Config, ErrorKind, Event, Item, Node, TokioCore};
use ringweir_tests::{Pair, TEST_TIMEOUT, on_each_driver, on_each_link};
use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::{sleep, timeout};

/// With heartbeats too rare to stand in for a wake-up that was lost.
fn quiet(config: Config) -> Config {
    let config = config.heartbeat_interval(TEST_TIMEOUT * 2);
    config.heartbeat_timeout(TEST_TIMEOUT * 4)
}

fn run(test: impl Future<Output = ()> + 'static) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    // A task of its own, since the deadline's timer would poll it once more and hide a lost wake-up.
    let test = async { timeout(TEST_TIMEOUT, spawn_local(test)).await };
    LocalSet::new().block_on(&runtime, test).unwrap().unwrap();
}

async fn event(core: &RefCell<TokioCore>) -> Event {
    poll_fn(|cx| core.borrow_mut().poll_event(cx))
        .await
        .unwrap()
}

#[test]
fn two_tasks_move_more_than_the_arena_holds_under_backpressure() {
    const RECORDS: u32 = 10_000;
    fn record(number: u32) -> Vec<u8> {
        number.to_le_bytes().repeat(number as usize % 600)
    }
    on_each_link(quiet, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let Pair { client, server, .. } = pair;
        run(async move {
            let mut sender = TokioCore::new(client.core).unwrap();
            let sent = spawn_local(async move {
                for number in 0..RECORDS {
                    while let Err(refused) = sender.send(&partition, &record(number)) {
                        assert!(refused.is_transient(), "{refused}");
                        while !matches!(sender.event().await.unwrap(), Event::Writable { .. }) {}
                    }
                }
                partition.finish(&mut sender).unwrap();
                loop {
                    if let Event::Finished { result, .. } = sender.event().await.unwrap() {
                        return result.map(|()| sender);
                    }
                }
            });
            let mut receiver = TokioCore::new(server.core).unwrap();
            let received = Rc::new(Cell::new(0));
            let count = received.clone();
            spawn_local(async move {
                loop {
                    // Every other wait is given up at once, as a `select!` would.
                    let given_up = receiver.event().now_or_never();
                    if given_up.is_none() {
                        receiver.event().await.unwrap();
                    }
                    while let Some(item) = gate.read(&mut receiver).unwrap() {
                        if let Item::Record(bytes) = item {
                            assert_eq!(*bytes, record(count.replace(count.get() + 1)));
                        }
                    }
                }
            });

            let _sender = sent.await.unwrap().unwrap();
            while received.get() < RECORDS {
                yield_now().await;
            }
        });
    });
}

#[test]
fn a_write_by_another_task_is_sent_though_the_core_was_waiting() {
    on_each_link(quiet, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.settle();
        let Pair { client, server, .. } = pair;
        run(async move {
            let sender = Rc::new(RefCell::new(TokioCore::new(client.core).unwrap()));
            let driven = sender.clone();
            spawn_local(async move {
                loop {
                    event(&driven).await;
                }
            });
            let mut receiver = TokioCore::new(server.core).unwrap();
            sleep(Duration::from_millis(20)).await;

            for number in 0..100 {
                sender.borrow_mut().send(&partition, &[number]).unwrap();

                while !matches!(receiver.event().await.unwrap(), Event::Readable { .. }) {}
                let item = gate.read(&mut receiver).unwrap();
                assert!(matches!(item, Some(Item::Record(record)) if *record == [number]));
                assert!(gate.read(&mut receiver).unwrap().is_none());
            }
        });
    });
}

#[test]
fn an_idle_core_sleeps_until_a_waker_or_a_deadline() {
    on_each_driver(|config| {
        let config = quiet(config).connect_timeout(Duration::from_millis(50));
        let core = Node::new(config).unwrap().core(0).unwrap();
        run(async move {
            let mut core = TokioCore::new(core).unwrap();
            let (waker, mut polls) = (core.waker(), 0);
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(50));
                waker.wake();
            });
            let woken = poll_fn(|cx| {
                polls += 1;
                core.poll_event(cx)
            });
            assert!(matches!(woken.await, Ok(Event::Woken)));
            assert!(polls < 10, "{polls} polls");

            let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            core.connect(silent.local_addr().unwrap()).unwrap();
            let Event::Closed { result, .. } = core.event().await.unwrap() else {
                panic!("the link did not end");
            };
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Unreachable);
        });
    });
}

#[test]
fn a_core_that_always_has_work_lets_other_tasks_run() {
    on_each_driver(|config| {
        let core = Node::new(config).unwrap().core(0).unwrap();
        run(async move {
            let mut core = TokioCore::new(core).unwrap();
            let other = spawn_local(sleep(Duration::from_millis(5)));
            while !other.is_finished() {
                core.waker().wake();
                assert!(matches!(core.event().await, Ok(Event::Woken)));
            }
        });
    });
}

#[test]
fn a_gate_that_another_task_drops_wakes_the_core() {
    on_each_link(quiet, |mut pair| {
        let (_partition, gate) = pair.channels(&["orders"]);
        pair.settle();
        let Pair { client, server, .. } = pair;
        run(async move {
            let mut receiver = TokioCore::new(server.core).unwrap();
            spawn_local(async move { while receiver.event().await.is_ok() {} });
            let mut sender = TokioCore::new(client.core).unwrap();
            // Past the sweeps and acknowledgements, whose timers would wake it too.
            let rest = async { while sender.event().await.is_ok() {} };
            _ = timeout(Duration::from_millis(600), rest).await;

            drop(gate);

            while !matches!(sender.event().await.unwrap(), Event::Finished { .. }) {}
        });
    });
}
