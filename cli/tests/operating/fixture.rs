//! A pair of nodes with a stalled channel, and helpers that fetch their metrics.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringweir::{Config, Node, StallCause};
pub use ringweir_tests::process::skip;
use ringweir_tests::{Pair, TEST_TIMEOUT};

pub const RINGWEIR: &str = env!("CARGO_BIN_EXE_ringweir");

pub const STALLED_NAME: &str = "z\"},x=\"\\n\n# EOF\n\x1b[2J";
pub const FLOWING_NAMES: [&str; 5] = [
    "orders",
    "ends in \\",
    "\r\t\0",
    "注文 é\u{202e}",
    "{{ . }} <b>",
];

pub fn config() -> Config {
    let config = Config::default().arena_bytes(4 << 20).huge_pages(false);
    // Registering would use up the locked memory that an ordinary user's `doctor` tests count on.
    config
        .register_arena(false)
        .watchdog(Some(Duration::from_millis(50)))
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn is_installed(program: &str, version_flag: &str) -> bool {
    let found = Command::new(program).arg(version_flag).output().is_ok();
    if !found {
        skip(&format!("{program} is not installed"));
    }
    found
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "{last}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// The body of the answer, whatever its status.
pub fn get(address: SocketAddr, path: &str, accept: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nAccept: {accept}\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// A link on which one channel is stalled for good and the others flow, until this is dropped.
pub struct StalledLink {
    pub sender: Node,
    pub receiver: Node,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl StalledLink {
    pub fn start() -> StalledLink {
        let ((stop, stopped), (publish, nodes)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut pair = Pair::connected(config());
            let (flowing, mut gate) = pair.channels(&FLOWING_NAMES);
            let (stalled, _unread) = pair.channels(&[STALLED_NAME]);
            publish
                .send((pair.client.node.clone(), pair.server.node.clone()))
                .unwrap();
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                while pair.client.core.send(&stalled, &[0; 8000]).is_ok() {}
                // A refusal only skips a turn.
                let _ = pair.client.core.send(flowing.round_robin(), b"tick");
                pair.client.poll();
                pair.server.poll();
                pair.server.records(&mut gate);
                thread::sleep(Duration::from_millis(2));
            }
        });
        let (sender, receiver): (Node, Node) = nodes.recv().unwrap();
        for node in [&sender, &receiver] {
            eventually(|| {
                let channels = node.metrics().channels;
                let stalled = channels.iter().find(|channel| {
                    &*channel.name == STALLED_NAME
                        && channel.stall == Some(StallCause::ConsumerNotReading)
                });
                stalled.map(drop).ok_or(format!("{channels:?}"))
            });
        }
        StalledLink {
            sender,
            receiver,
            running: Some((stop, thread)),
        }
    }
}

impl Drop for StalledLink {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        assert!(thread.join().is_ok() || thread::panicking());
    }
}
