//! The handles: cores that the node runs, used from threads and from async runtimes.

mod backpressure;
mod batches;
mod bytes_io;
mod calls;
mod duplex;
mod endings;
mod fork;
mod futures_and_runtimes;
mod inline;
mod links;
mod publisher;
mod records;
mod streams;
mod timeouts_and_polls;

use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ringweir::handles::{Cores, EventLoop, Link, Message, Reader, TryError, Writer};
use ringweir::{Config, Error};
use ringweir_tests::{
    TEST_TIMEOUT, ipc_address, is_carrier_chosen, listen_address, on_each_driver,
};

const SEGMENT: usize = 32 << 10;

fn small() -> Config {
    Config::default().arena_bytes(4 << 20).huge_pages(false)
}

/// A link from `near` to `far`.
struct Linked {
    near: Cores,
    far: Cores,
    there: Link,
    back: Link,
}

impl Linked {
    fn remote(config: Config) -> Linked {
        Linked::at(&listen_address(), config)
    }

    fn at(address: &str, config: Config) -> Linked {
        let near = Cores::start(config.clone()).unwrap();
        let far = Cores::start(config).unwrap();
        let address = far.listen_on(address).unwrap();
        Linked {
            there: near.connect_blocking(address).unwrap(),
            back: far.accept_blocking().unwrap(),
            near,
            far,
        }
    }

    fn local(config: Config) -> Linked {
        let near = Cores::start(config.unpinned_cores(2)).unwrap();
        Linked {
            there: near.connect_local(1).unwrap(),
            back: near.accept_blocking().unwrap(),
            far: near.clone(),
            near,
        }
    }

    /// Both ends on one core, which runs on this thread.
    fn inline(config: Config) -> (Linked, EventLoop) {
        let (near, event_loop) = Cores::start_inline(config).unwrap();
        let address = near.listen("127.0.0.1:0").unwrap();
        let linked = Linked {
            there: near.connect_blocking(address).unwrap(),
            back: near.accept_blocking().unwrap(),
            far: near.clone(),
            near,
        };
        (linked, event_loop)
    }

    /// Waits until `far` has heard of what this thread did at `near`.
    fn round_trip(&self) {
        let (mut writer, _reader) = self.channel("round trip");
        writer.finish_blocking().unwrap();
    }

    fn channel(&self, name: &str) -> (Writer, Reader) {
        (
            self.there.writer(name).unwrap(),
            self.back.reader(name).unwrap(),
        )
    }
}

/// Fails, where a lost wake-up would hang.
fn in_time(test: impl FnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel::<()>();
    let running = thread::spawn(move || {
        let _done = done;
        test();
    });
    let waited = is_done.recv_timeout(TEST_TIMEOUT);
    assert_ne!(waited, Err(RecvTimeoutError::Timeout), "the test hangs");
    running.join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Runs `test` over TCP in each driver mode, over shared memory, and between two cores of one node.
fn on_each_link(tune: fn(Config) -> Config, test: fn(Linked)) {
    on_each_driver(|config| in_time(move || test(Linked::remote(tune(config)))));
    if is_carrier_chosen() {
        return;
    }
    println!("over shared memory");
    in_time(move || test(Linked::at(&ipc_address(), tune(small()))));
    println!("within a node");
    in_time(move || test(Linked::local(tune(small()))));
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A record that differs from its neighbours, and within itself.
fn record(number: usize, len: usize) -> Vec<u8> {
    let pattern: Vec<u8> = (number..number + len.min(251)).map(|n| n as u8).collect();
    let mut record = pattern.repeat(len.div_ceil(251));
    record.truncate(len);
    record
}

/// Mostly small, and now and then of each size that takes another path.
fn mixed(number: usize) -> Vec<u8> {
    let len = match number % 97 {
        13 => SEGMENT,
        41 => 3 * SEGMENT + 7,
        59 | 60 => SEGMENT - 4,
        turn => turn * turn % 700,
    };
    record(number, len)
}

#[track_caller]
fn expect(reader: &mut Reader, record: &[u8]) {
    let message = reader.recv_ref_blocking().unwrap();
    assert!(message == Some(Message::Record(record)), "another message");
}

/// How many records come before the end, and how the channel ends.
fn drain(reader: &mut Reader) -> (usize, Result<(), Error>) {
    let mut count = 0;
    loop {
        match reader.recv_ref_blocking() {
            Ok(Some(_)) => count += 1,
            end => return (count, end.map(drop)),
        }
    }
}

/// Sends records of `len` bytes until the channel is out of credit and takes no more.
fn fill(cores: &Cores, writer: &mut Writer, len: usize) -> usize {
    let mut sent = 0;
    eventually(|| {
        let channels = cores.node().metrics().channels;
        let is_stalled = channels.iter().any(|channel| {
            *channel.name == *writer.name()
                && channel.direction == ringweir::Direction::Out
                && channel.credit == 0
                && channel.pending_buffers >= 10
        });
        loop {
            match writer.try_send(&record(sent, len)) {
                Ok(()) => sent += 1,
                Err(TryError::WouldBlock) => return is_stalled,
                Err(error) => panic!("{error}"),
            }
        }
    });
    sent
}

/// Has the core's thread run `on_wake` when something next reaches `reader`.
fn wake_with(reader: &mut Reader, on_wake: impl Fn() + Send + Sync + 'static) {
    struct Hook<F>(F);
    impl<F: Fn()> Wake for Hook<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }
    let waker = Waker::from(Arc::new(Hook(on_wake)));
    let polled = pin!(reader.recv()).poll(&mut Context::from_waker(&waker));
    assert!(polled.is_pending());
}
