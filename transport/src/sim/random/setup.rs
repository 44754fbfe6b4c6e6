//! What a seed draws before its run starts, and for each link.

use std::time::Duration;

use super::{Run, Tally};
use crate::sim::{Mishap, Path, Rng, World};
use crate::trace;
use crate::{Config, config::Settings};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const HOUR: Duration = Duration::from_secs(3600);

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// What may go wrong in a run. Each run has only some, so that the rest get further.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hazards {
    /// Connections are cut, and both ends notice.
    pub(super) cuts: bool,
    /// Connections also fall silent. Only then do hearts beat often, since a heartbeat would cover
    /// up a lost wake-up.
    pub(super) silences: bool,
    /// Deadlines are short, so any link may fail.
    pub(super) short_deadlines: bool,
    /// Users leave, drop, refuse and abort.
    pub(super) vandals: bool,
    pub(super) barriers: bool,
    /// Arenas may be too small for all that is asked of them.
    pub(super) scarcity: bool,
    /// Some jobs write thousands of tiny records and flush each, which fills queues and logs.
    pub(super) floods: bool,
    /// Most jobs are long streams of small records, which go in runs.
    pub(super) small_records: bool,
    /// Channels come by the dozen, which fills heads.
    pub(super) crowds: bool,
    /// How seldom a link that is dialled goes over shared memory.
    pub(super) shared_memory_one_in: usize,
    /// How seldom any other goes over RDMA.
    pub(super) rdma_one_in: usize,
}

impl Hazards {
    fn draw(rng: &mut Rng) -> Hazards {
        let (cuts, short_deadlines) = (!rng.one_in(3), rng.one_in(10));
        Hazards {
            cuts,
            silences: short_deadlines || (cuts && rng.one_in(3)),
            short_deadlines,
            vandals: rng.one_in(2),
            barriers: rng.one_in(2),
            scarcity: rng.one_in(2),
            floods: rng.one_in(40),
            small_records: rng.one_in(3),
            crowds: rng.one_in(60),
            shared_memory_one_in: rng.pick(&[1, 3, 1000, 1000]),
            rdma_one_in: rng.pick(&[1, 3, 1000, 1000]),
        }
    }
}

fn config(rng: &mut Rng, hazards: Hazards, segment_bytes: usize) -> Config {
    let most = (2 << 20) / segment_bytes;
    let segments = if hazards.scarcity {
        rng.within(8..=48)
    } else {
        most
    };
    let exclusive = rng.pick(&[0, 0, 1, 1, 2, 2, 2, 3]);
    let cap = rng.pick(&[None, None, Some(1), Some(2), Some(4), Some(12)]);
    let timeouts = [None, Some(millis(1)), Some(millis(30))];
    let config = Config::default()
        .segment_bytes(segment_bytes)
        .arena_bytes((segments * segment_bytes) as u64)
        .huge_pages(false)
        .unpinned_cores(rng.pick(&[1, 1, 2, 3]))
        .exclusive(exclusive)
        .floating(rng.pick(&[None, None, Some(0), Some(1), Some(3), Some(8)]))
        .max_per_channel(cap.map(|cap| exclusive.max(cap)))
        .credit_batch(rng.pick(&[None, None, Some(1), Some(3), Some(64)]))
        .buffer_timeout(match rng.one_in(2) {
            true => Some(Duration::ZERO),
            false => rng.pick(&timeouts),
        })
        .debloat(rng.one_in(4))
        .debloat_period(millis(rng.pick(&[2, 50])))
        .debloat_target(millis(rng.pick(&[1, 1000])))
        .debloat_samples(rng.pick(&[1, 20]))
        .bonus(!rng.one_in(4))
        .lending(!rng.one_in(4))
        .watchdog(rng.pick(&[None, None, Some(millis(100)), Some(millis(1000))]))
        .batch_bytes(rng.pick(&[4096, 20_000, 1 << 20]))
        .priority_batch_bytes(rng.pick(&[4096, 128 << 10]))
        .inline_bytes(rng.pick(&[0, 16, 256, 256, 1024]))
        .checksums(rng.one_in(3))
        .max_head_bytes(rng.pick(&[4096, 64 << 10]))
        .max_events(rng.pick(&[1, 3, 64]));
    deadlines(config, rng, hazards)
}

fn deadlines(config: Config, rng: &mut Rng, hazards: Hazards) -> Config {
    let interval = match hazards.silences {
        true => millis(rng.pick(&[200, 1000])),
        false => HOUR,
    };
    let config = config.heartbeat_interval(interval);
    if !hazards.short_deadlines {
        return config
            .heartbeat_timeout(interval + millis(1000))
            .handshake_timeout(millis(1000))
            .connect_timeout(millis(60_000))
            .resume_timeout(millis(60_000))
            .close_timeout(HOUR)
            .request_timeout(REQUEST_TIMEOUT);
    }
    let mut short = || millis(rng.pick(&[1, 10, 100, 1000, 1000]));
    config
        .heartbeat_timeout(interval + short())
        .handshake_timeout(short())
        .connect_timeout(short())
        .resume_timeout(Some(short()).filter(|timeout| *timeout > millis(1)))
        .close_timeout(short())
        .request_timeout(short())
}

impl Run {
    pub(super) fn new(seed: u64) -> Run {
        let mut rng = Rng::new(seed);
        let (mut world, hazards) = (World::new(rng.next()), Hazards::draw(&mut rng));
        let segment_bytes = rng.pick(&[4096, 4096, 4096, 4096, 4096, 16384]);
        trace::line(format_args!("{hazards:?}"));
        let mut cores = Vec::new();
        for _ in 0..rng.pick(&[1, 2, 2, 2, 3]) {
            let first = world.node(&config(&mut rng, hazards, segment_bytes));
            let node = world.shared(first);
            trace::line(format_args!("node {}: {:?}", first.node, node.settings));
            cores.extend((0..node.slots.len()).map(|index| first.sibling(index)));
        }
        Run {
            world,
            rng,
            hazards,
            cores,
            links: Vec::new(),
            channels: Vec::new(),
            producers: Vec::new(),
            consumers: Vec::new(),
            retained: Vec::new(),
            barrier: 0,
            orderly: false,
            finishing: false,
            unhindered_since: None,
            tally: Tally::default(),
        }
    }

    pub(super) fn settings(&self, core: crate::sim::CoreId) -> &Settings {
        &self.world.shared(core).settings
    }

    pub(super) fn draw_path(&mut self) -> Path {
        let rng = &mut self.rng;
        Path {
            delay: Duration::from_micros(rng.pick(&[1, 5, 5, 100, 1000, 10_000])),
            bits_per_second: rng.pick(&[50_000_000, 1_000_000_000, 40_000_000_000]),
            buffer_bytes: rng.pick(&[1000, 4096, 64 << 10, 4 << 20]),
            packet_bytes: rng.pick(&[1448, 64 << 10, 64 << 10]),
            short_one_in: rng.pick(&[None, None, Some(2), Some(8)]),
            zero_copy: rng.one_in(5),
        }
    }

    pub(super) fn draw_cut(&mut self) -> Mishap {
        use Mishap::*;
        let cuts = [Reset, Reset, Close, ResetWriter, ResetReader, Silence];
        self.rng
            .pick(&cuts[..if self.hazards.silences { 6 } else { 3 }])
    }
}
