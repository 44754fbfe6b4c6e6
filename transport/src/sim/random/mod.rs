//! The randomised simulation: a seed draws nodes, settings and paths, and users who do all that the
//! API allows. A model says what each reader must get.
//!
//! The users are strict. A writer that was refused tries again only after `Writable`, and a reader
//! that found nothing looks again only after `Readable`.
//!
//! | file | job |
//! |---|---|
//! | `setup` | the settings, paths and hazards that a seed draws |
//! | `phases` | a run from start to end: disorder, isolation, winding down |
//! | `links`, `channels` | making and ending them, and which endings are excused |
//! | `producer`, `consumer` | the users' writes and reads |
//! | `model` | what was written to a channel and has yet to be read |
//! | `newcomers` | a second run for some seeds: users stall, and then open more |

mod channels;
mod consumer;
mod links;
mod model;
mod newcomers;
mod phases;
mod producer;
mod setup;

use std::ops::Range;

use std::time::Duration;

use self::channels::Channel;
use self::consumer::{Consumer, Retained};
use self::links::Link;
use self::producer::Producer;
use self::setup::Hazards;
use super::{CoreId, Rng, World};
use crate::trace;

const SEEDS: &str = "RINGWEIR_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..150;
const NEWCOMERS_ONE_IN: u64 = 5;

struct Run {
    world: World,
    rng: Rng,
    hazards: Hazards,
    cores: Vec<CoreId>,
    links: Vec<Link>,
    channels: Vec<Channel>,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    retained: Vec<Retained>,
    /// The highest aligned barrier so far.
    barrier: u64,
    /// The users no longer break, keep or put off anything.
    orderly: bool,
    /// Each channel is finished as soon as its writes are done.
    finishing: bool,
    /// Since when no user has stalled or held anything.
    unhindered_since: Option<Duration>,
    tally: Tally,
}

/// What runs have done, which shows that they do not pass by doing nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tally {
    turns: u64,
    records: u64,
    events: u64,
    barriers_aligned: u64,
    clean_ends: u64,
    broken_ends: u64,
    resumptions: u64,
    shared_memory_links: u64,
    rdma_links: u64,
    newcomers: u64,
    fingerprint: u64,
}

impl Tally {
    fn add(&mut self, run: Tally) {
        self.turns += run.turns;
        self.records += run.records;
        self.events += run.events;
        self.barriers_aligned += run.barriers_aligned;
        self.clean_ends += run.clean_ends;
        self.broken_ends += run.broken_ends;
        self.resumptions += run.resumptions;
        self.shared_memory_links += run.shared_memory_links;
        self.rdma_links += run.rdma_links;
        self.newcomers += run.newcomers;
        self.fingerprint ^= run.fingerprint;
    }
}

/// `7` is one seed, and `0..1000` a range.
fn parse_seeds(text: &str) -> Option<Range<u64>> {
    match text.trim().split_once("..") {
        Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
        None => text.trim().parse().ok().map(|seed| seed..seed + 1),
    }
    .filter(|seeds| !seeds.is_empty())
}

#[test]
fn seeds_keep_every_promise() {
    let seeds = std::env::var(SEEDS).map_or(DEFAULT_SEEDS, |text| {
        parse_seeds(&text).unwrap_or_else(|| panic!("{SEEDS} is {text:?}. Write 7, or 0..1000"))
    });
    let count = seeds.end - seeds.start;
    trace::enable(count == 1);
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds.clone() {
        let newcomers = match seed % NEWCOMERS_ONE_IN {
            0 => std::panic::catch_unwind(|| newcomers::play(seed)).ok(),
            _ => Some(0),
        };
        match Run::new(seed).play().zip(newcomers) {
            Some((run, newcomers)) => tally.add(Tally { newcomers, ..run }),
            None => {
                println!("seed {seed} failed. Replay it with {SEEDS}={seed}");
                failed.push(seed);
            }
        }
        if failed.len() == 20 {
            break;
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let runs = trace::RUNS.take();
    println!("seeds {seeds:?} passed: {runs} runs, {tally:?}");
    if count >= 100 {
        assert!(runs > 5 * count);
        let least = tally
            .barriers_aligned
            .min(tally.resumptions)
            .min(tally.shared_memory_links)
            .min(tally.rdma_links)
            .min(tally.newcomers);
        assert!(tally.clean_ends > count && tally.records > 50 * count && least > count / 10);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let [first, second] = [seed; 2].map(|seed| Run::new(seed).play().unwrap());
        assert_eq!(first, second, "seed {seed}");
    }
}
