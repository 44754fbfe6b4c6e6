//! What TLS costs: the same work over loopback with and without it, in alternating rounds.
//!
//! `cargo run --release -p ringweir-tests --example tls_cost`

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ringweir::{Config, Cpu, DriverChoice, Item, Wait};
use ringweir_tests::{Authority, End};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(300);

/// Sends records of `len` bytes for a round, flat out or each after the last echo, and returns
/// how many arrived in a second.
fn records_per_second(config: &Config, len: usize, echo: bool) -> f64 {
    let (tell, address) = mpsc::channel();
    thread::scope(|scope| {
        let receiver = scope.spawn(move || {
            let mut end = End::new(config.clone().cores([Cpu(1)]));
            tell.send(end.core.listen("127.0.0.1:0").unwrap()).unwrap();
            receive(end, echo)
        });
        scope
            .spawn(move || {
                let mut core = End::new(config.clone().cores([Cpu(0)])).core;
                let link = core.connect(address.recv().unwrap()).unwrap();
                let out = core.partition([(link, "out")]).unwrap();
                let mut replies = core.gate([(link, "back")]).unwrap();
                let (record, started) = (vec![1; len], Instant::now());
                let mut may_send = true;
                while started.elapsed() < ROUND {
                    while may_send && core.send(&out, &record).is_ok() {
                        may_send = !echo;
                    }
                    core.poll(Wait::Spin).unwrap();
                    while core.next_event().is_some() {}
                    may_send |= replies.read(&mut core).unwrap().is_some();
                }
                out.finish(&mut core).unwrap();
                while !receiver.is_finished() {
                    core.poll(Wait::Spin).unwrap();
                }
                receiver.join().unwrap()
            })
            .join()
            .unwrap()
    })
}

fn receive(mut end: End, echo: bool) -> f64 {
    let link = loop {
        end.poll();
        if let Some(link) = end.take_accepted() {
            break link;
        }
    };
    let mut core = end.core;
    let mut gate = core.gate([(link, "out")]).unwrap();
    let replies = core.partition([(link, "back")]).unwrap();
    let (mut records, started) = (0_u32, Instant::now());
    loop {
        core.poll(Wait::Spin).unwrap();
        while core.next_event().is_some() {}
        while let Some(item) = gate.read(&mut core).unwrap() {
            let Item::Record(record) = item else {
                return f64::from(records) / started.elapsed().as_secs_f64();
            };
            let sum: u32 = record.iter().map(|&byte| u32::from(byte)).sum();
            assert_eq!(sum as usize, record.len());
            records += 1;
            if echo {
                core.send(&replies, &[1; 64]).unwrap();
            }
        }
    }
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn main() {
    let tls = Authority::new("ours").issue("node.test").tls();
    println!("driver  work                 plain/s        TLS/s  ratio");
    for (name, driver) in [
        ("uring", DriverChoice::Uring),
        ("epoll", DriverChoice::Epoll),
    ] {
        let plain = Config::default().driver(driver);
        let secure = plain.clone().tls(tls.clone());
        for (work, len, echo) in [
            ("32 KiB records", 32 << 10, false),
            ("64 B records", 64, false),
            ("round trips", 64, true),
        ] {
            let round = |_| [&plain, &secure].map(|config| records_per_second(config, len, echo));
            let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
            let [plain, secure] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])));
            let ratio = median(rounds.iter().map(|[plain, secure]| secure / plain));
            println!("{name:7} {work:15} {plain:12.0} {secure:12.0} {ratio:6.2}");
        }
    }
}
