//! A peer that is killed is reported at once, and leaves nothing behind.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use ringweir::{
    Config, Core, Dial, DriverChoice, ErrorKind, Event, Gate, Item, LinkId, OwnedRecord, Partition,
    Wait,
};
use ringweir_tests::process::{descriptors, in_child, size_from, this_test_again};
use ringweir_tests::{End, Pollable, TEST_TIMEOUT, assert_error, ipc_address};

use super::small;

/// Tells a victim to `listen` or to `dial`, and where.
const ORDERS: &str = "RINGWEIR_TEST_VICTIM";
const NAMES: [&str; 3] = ["small", "medium", "whole"];
const LENGTHS: [usize; 3] = [40, 3000, 32768];
const MOMENT: Duration = Duration::from_millis(1);

/// A victim ends with its test, however that ends.
struct Victim(Child);

impl Victim {
    fn start(mut command: Command, orders: &str) -> Victim {
        Victim(
            command
                .env(ORDERS, orders)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Three channels each way. Every byte of a record is its number on its channel.
struct Streams {
    link: LinkId,
    partition: Partition,
    gate: Gate,
    sent: [usize; 3],
    read: [usize; 3],
    kept: Vec<(u8, OwnedRecord)>,
    broken: usize,
}

impl Streams {
    fn open(core: &mut Core, link: LinkId) -> Option<Streams> {
        Some(Streams {
            link,
            partition: core.partition(NAMES.map(|name| (link, name))).ok()?,
            gate: core.gate(NAMES.map(|name| (link, name))).ok()?,
            sent: [0; 3],
            read: [0; 3],
            kept: Vec::new(),
            broken: 0,
        })
    }

    fn turn(&mut self, core: &mut Core) {
        for (index, &channel) in self.partition.channels().iter().enumerate() {
            let record = vec![self.sent[index] as u8; LENGTHS[index]];
            self.sent[index] += usize::from(
                self.partition.channels().len() == 3 && core.send(channel, &record).is_ok(),
            );
        }
        while let Some(item) = self.gate.read(core).unwrap() {
            match item {
                Item::Record(record) => {
                    let (index, number) = (record.index(), self.read[record.index()] as u8);
                    assert!(*record == vec![number; LENGTHS[index]]);
                    self.read[index] += 1;
                    if self.kept.len() < 4 && self.read[index].is_multiple_of(3) {
                        self.kept.push((number, record.retain()));
                    }
                }
                Item::End { result, .. } => {
                    assert_eq!(result.unwrap_err().kind(), ErrorKind::LinkLost);
                    self.broken += 1;
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

/// Runs the streams until it is killed, if this process is a victim.
fn obey_orders() {
    let Ok(orders) = env::var(ORDERS) else { return };
    let (verb, address) = orders.split_once(' ').unwrap();
    let mut end = End::new(
        small()
            .arena_bytes(2 << 20)
            .driver(match verb {
                "dial" => DriverChoice::Epoll,
                _ => DriverChoice::Auto,
            })
            .register_arena(false),
    );
    match verb {
        "listen" => drop(end.core.listen_on(address).unwrap()),
        _ => drop(end.core.connect(Dial::parse(address).unwrap()).unwrap()),
    }
    let (mut streams, deadline) = (None, Instant::now() + TEST_TIMEOUT);
    while Instant::now() < deadline {
        end.core.poll_timeout(Wait::Sleep, MOMENT).unwrap();
        while let Some(event) = end.core.next_event() {
            if let Event::Accepted { link, .. } | Event::Connected { link, .. } = event {
                // SAFETY: the child only sleeps and exits.
                if verb == "fork" && unsafe { libc::fork() } == 0 {
                    // SAFETY: as above.
                    unsafe { libc::_exit(libc::sleep(120) as i32) };
                }
                streams = Streams::open(&mut end.core, link);
            }
        }
        streams
            .iter_mut()
            .for_each(|streams| streams.turn(&mut end.core));
    }
    panic!("nobody has killed the victim");
}

/// Streams with `victim` for `turns` turns after their link is up, and kills it. With no turns that
/// is while it starts or shakes hands. Returns how long each channel's error took, if there was a link.
fn kill_after(
    end: &mut End,
    victim: &mut Victim,
    dialled: Option<LinkId>,
    turns: Option<u32>,
) -> Option<Duration> {
    let (started, early) = (Instant::now(), Duration::from_micros(fastrand::u64(..8000)));
    let (mut streams, mut killed, mut turn) = (None::<Streams>, None, 0);
    let (mut finished, mut is_closed) = (0, false);
    loop {
        assert!(
            started.elapsed() < TEST_TIMEOUT,
            "{:#?}",
            end.node.metrics()
        );
        if killed.is_none() && turns.map_or(started.elapsed() > early, |turns| turn > turns) {
            killed = Some(Instant::now());
            victim.0.kill().unwrap();
        }
        let is_dead = killed.is_some() && victim.0.try_wait().unwrap().is_some();
        assert!(
            killed.is_some() || victim.0.try_wait().unwrap().is_none(),
            "the victim has failed"
        );
        // Once there is a link, only the peer's death may end this wait.
        let is_waiting = killed.is_some() && streams.is_some();
        end.core
            .poll_timeout(Wait::Sleep, if is_waiting { TEST_TIMEOUT } else { MOMENT })
            .unwrap();
        while let Some(event) = end.core.next_event() {
            match event {
                Event::Accepted { link, .. } | Event::Connected { link, .. } => {
                    streams = Streams::open(&mut end.core, link);
                }
                Event::Finished { result, .. } if streams.is_some() => {
                    assert_error(&result.unwrap_err(), ErrorKind::LinkLost, &["has ended"]);
                    finished += 1;
                }
                Event::Closed { link, result, .. } => {
                    assert!(result.is_err());
                    is_closed |= streams.as_ref().is_some_and(|it| it.link == link);
                }
                _ => {}
            }
        }
        let Some(streams) = &mut streams else {
            if is_dead && end.node.metrics().links.iter().all(|link| !link.up) {
                dialled
                    .into_iter()
                    .for_each(|link| end.core.abort_link(link, "nobody came").unwrap());
                return None;
            }
            continue;
        };
        streams.turn(&mut end.core);
        turn += 1;
        if is_closed {
            let took = killed.expect("the link ended before the kill").elapsed();
            assert_eq!((streams.broken, finished), (3, 3));
            victim.0.wait().unwrap();
            assert!(
                streams
                    .kept
                    .iter()
                    .all(|(number, record)| record.iter().all(|it| it == number))
            );
            return Some(took);
        }
    }
}

fn await_all_segments(end: &mut End) {
    end.wait_until(|end| {
        let metrics = end.node.metrics();
        metrics.links.is_empty() && metrics.segments_free == metrics.segments
    });
}

fn shared_mappings() -> usize {
    fs::read_to_string("/proc/self/maps")
        .unwrap()
        .matches("memfd:ringweir")
        .count()
}

/// `RINGWEIR_KILLS` sets another number.
#[test]
fn a_thousand_kills_at_random_points_are_each_reported_and_leave_nothing_behind() {
    obey_orders();
    let again = || this_test_again(&|| ());
    in_child(|| {
        let (folder, kills) = (
            tempfile::tempdir().unwrap(),
            size_from("RINGWEIR_KILLS").unwrap_or(1000),
        );
        let address = |name| format!("ipc://{}/{name}", folder.path().display());
        let mut times = Vec::new();
        fastrand::seed(12);
        for driver in [DriverChoice::Auto, DriverChoice::Epoll] {
            let mut end = End::new(Config::driver(small(), driver));
            end.core.listen_on(&address("survivor")).unwrap();
            let before = descriptors();
            for round in 0..kills / 2 {
                // A victim that listens always does so at the path of the last one.
                let (orders, dialled) = match round % 2 {
                    0 => (format!("dial {}", address("survivor")), None),
                    _ => {
                        let link = end.core.connect(Dial::parse(&address("victim")).unwrap());
                        (format!("listen {}", address("victim")), Some(link.unwrap()))
                    }
                };
                let turns = (fastrand::u8(..8) > 0).then(|| fastrand::u32(..12));
                times.extend(kill_after(
                    &mut end,
                    &mut Victim::start(again(), &orders),
                    dialled,
                    turns,
                ));
                await_all_segments(&mut end);
            }
            end.wait_until(|_| descriptors() == before && shared_mappings() == 0);
        }
        times.sort();
        let [median, most, worst] = [50, 90, 100].map(|it| times[(times.len() - 1) * it / 100]);
        println!(
            "{} kills of a live link: median {median:?}, worst {worst:?}",
            times.len()
        );
        // The last tenth is left to a busy machine, which may not run this process for that long.
        assert!(times.len() as u64 > kills * 3 / 4 && most < Duration::from_millis(100));
    });
}

#[test]
fn a_death_is_reported_although_a_forked_child_keeps_the_socket_open() {
    obey_orders();
    let (mut end, address, mut command) =
        (End::new(small()), ipc_address(), this_test_again(&|| ()));
    end.core.listen_on(&address).unwrap();
    command.process_group(0).stderr(Stdio::null());
    let mut victim = Victim::start(command, &format!("fork {address}"));
    let mut heard = None;
    end.wait_until(|end| {
        heard = heard.or_else(|| end.take_accepted());
        end.events
            .iter()
            .any(|event| matches!(event, Event::Offered { .. }))
    });

    victim.0.kill().unwrap();

    end.wait_until(|end| end.outcome(heard.unwrap()).is_some());
    // SAFETY: the call takes no pointer, and the group is the victim's, which has not been awaited.
    let status = unsafe { libc::kill(-(victim.0.id() as i32), libc::SIGKILL) };
    assert_eq!(status, 0);
    assert_error(
        &end.outcome(heard.unwrap()).unwrap().unwrap_err(),
        ErrorKind::LinkLost,
        &["has ended"],
    );
}
