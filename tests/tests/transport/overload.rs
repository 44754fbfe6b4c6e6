//! One node, in a process of its own, with an honest peer and many that are not.
//!
//! `RINGWEIR_SIEGE_LINKS` sets how many links each kind of flood has.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use ringweir::{Config, Event, Wait};
use ringweir_tests::mock::{Batch, Frame, Grant, Hello, Mock};
use ringweir_tests::process::{self, limit_descriptors, peak_resident_bytes};
use ringweir_tests::{End, Pollable, Producer, TEST_TIMEOUT, Traffic, on_each_driver};

const ARENA_BYTES: u64 = 64 << 20;
const FOR_EVER: Duration = Duration::from_secs(3600);
const SILENT_CLIENTS: usize = 1000;
/// The node's configuration, as lines of `key=value`.
const CONFIG: &str = "RINGWEIR_SIEGE_CONFIG";
/// What a flood sends last, to learn that the node has been through all of it.
const LAST_STAMP: u64 = u64::MAX;

fn honest_traffic() -> Traffic {
    Traffic::mixed(1, 1000)
}

#[test]
fn an_honest_transfer_completes_in_bounded_memory_among_noise_floods_and_silent_clients() {
    if limit_descriptors(u64::MAX) < 4096 {
        return process::skip("the hard limit on descriptors is too low");
    }
    if process::is_child() {
        return serve();
    }
    on_each_driver(|config| {
        // On a slow machine the silent clients and links must still be there when the floods are over.
        let settings = config
            .clone()
            .arena_bytes(ARENA_BYTES)
            .handshake_timeout(FOR_EVER)
            .heartbeat_timeout(FOR_EVER);
        let settings: String = settings
            .entries()
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect();
        let mut child = process::this_test_again(&|| ())
            .env(CONFIG, settings)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let address = lines.find_map(|line| line.split_once("listening on ")?.1.parse().ok());

        overload(config, address.unwrap());

        lines.for_each(|line| println!("{line}"));
        assert!(child.wait().unwrap().success());
    });
}

/// Takes the honest channels, ignores some offers and refuses the rest, as a real server might.
fn serve() {
    let settings = std::env::var(CONFIG).unwrap();
    let settings = settings.lines().map(|line| line.split_once('=').unwrap());
    let mut end = End::new(settings.fold(Config::default(), |config, (key, value)| {
        config.set(key, value).unwrap()
    }));
    println!("listening on {}", end.core.listen("127.0.0.1:0").unwrap());
    let start = Instant::now();
    let (mut honest, mut is_complete, mut is_closed) = (None, false, false);
    while !(is_complete && is_closed) {
        end.core
            .poll_timeout(Wait::Sleep, Duration::from_secs(1))
            .unwrap();
        while let Some(event) = end.core.next_event() {
            match event {
                Event::Offered { link, name, .. } if *name == honest_traffic().names()[0] => {
                    honest = Some((link, honest_traffic().consumer(&mut end.core, link)));
                }
                Event::Offered { link, name, .. } if name.starts_with("refuse") => {
                    end.core.refuse_offer(link, &name).unwrap();
                }
                Event::Closed { link, result, .. }
                    if honest.as_ref().is_some_and(|(its, _)| *its == link) =>
                {
                    is_closed = result.map(|()| true).unwrap();
                }
                _ => {}
            }
        }
        is_complete = honest
            .as_mut()
            .is_some_and(|(_, consumer)| consumer.read(&mut end.core));
        // Whenever the parent fails, no process is left behind.
        assert!(honest.is_some() || start.elapsed() < TEST_TIMEOUT);
    }
    let (beyond, counters) = (
        peak_resident_bytes().saturating_sub(ARENA_BYTES),
        end.counters(),
    );
    println!(
        "peak {} MiB beyond the arena; {} links failed, {} connections refused",
        beyond >> 20,
        counters.failed_links,
        counters.refused_connections
    );
    process::assert_resident_within(beyond, 64 << 20);
}

/// The honest peer, which keeps writing all through the overload.
struct Honest {
    end: End,
    producer: Producer,
}

impl Pollable for Honest {
    fn turn(&mut self) {
        self.producer.write(&mut self.end.core, 1);
        self.end.turn();
    }

    fn describe(&self) -> String {
        self.end.describe()
    }
}

fn overload(config: Config, address: SocketAddr) {
    let links = process::size_from("RINGWEIR_SIEGE_LINKS").unwrap_or(10);
    let silent: Vec<_> = (0..SILENT_CLIENTS)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    let mut end = End::new(config);
    let link = end.core.connect(address).unwrap();
    let mut honest = Honest {
        producer: honest_traffic().producer(&mut end.core, link),
        end,
    };

    honest.wait_until(|honest| honest.end.counters().batches > 1);

    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..100_000).map(|_| random.u8(..)).collect();
    let (floods, mut held) = (floods(&noise), Vec::new());
    for round in 0..links {
        // Links that only sit there, up to nearly all that the node allows.
        for _ in 0..if round < 45 { 20 } else { 0 } {
            held.push(Mock::dial(address, Hello::default()));
        }
        let mut non_peer = Mock::connect(address);
        non_peer.write(&noise);
        (&mut honest, &mut non_peer).wait_until(|(_, non_peer)| non_peer.is_closed);
        for flood in &floods {
            let mut mock = Mock::dial(address, Hello::default());
            mock.auto_reply = false;
            mock.write(flood);
            (&mut honest, &mut mock).wait_until(|(_, mock)| {
                let mut received = mock.received.drain(..);
                mock.is_closed
                    || received
                        .any(|frame| matches!(frame, Frame::Pong(LAST_STAMP) | Frame::Fail(_)))
            });
            held.push(mock);
        }
    }

    honest.wait_until(|honest| {
        let mut channels = honest.producer.partition.channels().iter();
        channels.all(|channel| honest.end.finished(*channel).map(Result::unwrap).is_some())
    });
    for client in &silent {
        client.set_nonblocking(true).unwrap();
    }
    let waiting = silent.iter().filter(|client| {
        client
            .peek(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    });
    assert!(waiting.count() == SILENT_CLIENTS);
    honest.end.core.close(link).unwrap();
    honest.wait_for(|honest| honest.end.outcome(link)).unwrap();
}

/// What each kind of client sends after a sound handshake. None acknowledges anything.
fn floods(noise: &[u8]) -> [Vec<u8>; 6] {
    let batches = |frames: Vec<Frame>| -> Vec<u8> {
        let batches = frames.chunks(64).chain([&[Frame::Ping(LAST_STAMP)][..]]);
        batches
            .flat_map(|frames| {
                Batch {
                    ack: 0,
                    frames: frames.to_vec(),
                }
                .encode(false)
            })
            .collect()
    };
    let name = |prefix: &str, id: u32| format!("{prefix}{id:0245}");
    let withdrawn = |id| {
        [
            Frame::DeclareReceiver(0, name("request", id), Grant::of(1)),
            Frame::CloseReceiver(0, 1),
        ]
    };
    [
        noise.to_vec(),
        Batch::prefix(u32::MAX, u32::MAX, 0),
        batches(vec![Frame::Ping(1); 3000]),
        batches(
            (0..2000)
                .map(|id| Frame::DeclareSender(id, name("ignore", id)))
                .collect(),
        ),
        batches(
            (0..2000)
                .map(|id| Frame::DeclareSender(id, name("refuse", id)))
                .collect(),
        ),
        batches((0..2000).flat_map(withdrawn).collect()),
    ]
}
