//! The metrics as a core writes them. Each cell is an atomic with one writer, so an update is a
//! plain store.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::time::Time;
use crate::{CarrierKind, CoreIndex, Direction, StallCause};

/// A 64-bit counter.
#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// A 32-bit gauge, which saturates.
#[derive(Debug, Default)]
pub(crate) struct Level(AtomicU32);

impl Level {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed).into()
    }

    pub(crate) fn set(&self, value: impl TryInto<u32>) {
        self.0.store(value.try_into().unwrap_or(u32::MAX), Relaxed);
    }
}

/// Total time spent in some state, the present stretch included.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch {
    /// `total << 1` while stopped, and `(now - total) << 1 | 1` while running. It is one word, so
    /// that a reader cannot see half of an update.
    state: Count,
}

impl Stopwatch {
    #[inline]
    pub(crate) fn run(&self, running: bool, now: Time) {
        let state = self.state.get();
        if running != (state & 1 == 1) {
            self.state
                .set(now.0.saturating_sub(state >> 1) << 1 | u64::from(running));
        }
    }

    pub(crate) fn total(&self, now: Time) -> Duration {
        let state = self.state.get();
        if state & 1 == 1 {
            now - Time(state >> 1)
        } else {
            Duration::from_nanos(state >> 1)
        }
    }
}

pub(crate) const BUCKETS: usize = 26;

/// Bucket `i` counts values of up to `2^i` microseconds; the last has no bound.
#[derive(Debug, Default)]
pub(crate) struct Buckets {
    pub(crate) counts: [Count; BUCKETS],
    pub(crate) sum_nanos: Count,
}

impl Buckets {
    #[inline]
    pub(crate) fn record_nanos(&self, nanos: u64) {
        let bucket = (u64::BITS - (nanos.saturating_sub(1) / 1000).leading_zeros()) as usize;
        self.counts[bucket.min(self.counts.len() - 1)].add(1);
        self.sum_nanos.add(nanos);
    }
}

#[derive(Debug)]
pub(crate) struct ChannelCells {
    pub(crate) name: Arc<str>,
    pub(crate) link: u32,
    pub(crate) direction: Direction,
    pub(crate) credit: Level,
    pub(crate) window: Level,
    pub(crate) pending_buffers: Level,
    pub(crate) buffers_in_use: Level,
    /// Records that entered this end, and records that left it.
    pub(crate) records_in: Count,
    pub(crate) records_out: Count,
    pub(crate) bytes: Count,
    pub(crate) zero_credit: Stopwatch,
    stall: AtomicU8,
}

impl ChannelCells {
    pub(crate) fn new(name: Arc<str>, link: u32, direction: Direction) -> Self {
        ChannelCells {
            name,
            link,
            direction,
            credit: Level::default(),
            window: Level::default(),
            pending_buffers: Level::default(),
            buffers_in_use: Level::default(),
            records_in: Count::default(),
            records_out: Count::default(),
            bytes: Count::default(),
            zero_credit: Stopwatch::default(),
            stall: AtomicU8::new(0),
        }
    }

    pub(crate) fn stall(&self) -> Option<StallCause> {
        StallCause::from_code(self.stall.load(Relaxed))
    }

    pub(crate) fn set_stall(&self, cause: Option<StallCause>) {
        self.stall.store(cause.map_or(0, StallCause::code), Relaxed);
    }
}

#[derive(Debug, Default)]
pub(crate) struct LinkCells {
    pub(crate) number: u32,
    pub(crate) core: usize,
    pub(crate) carrier: CarrierKind,
    pub(crate) peer: Option<SocketAddr>,
    /// Which of a host's addresses answered.
    pub(crate) reached: OnceLock<SocketAddr>,
    pub(crate) path: OnceLock<Arc<str>>,
    pub(crate) up: Level,
    pub(crate) round_trip_nanos: Count,
    pub(crate) write_idle: Stopwatch,
    pub(crate) flush_latency: Buckets,
    pub(crate) bytes_sent: Count,
    pub(crate) bytes_received: Count,
    pub(crate) copied_bytes: Count,
    pub(crate) reconnects: Count,
}

/// What a pool serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// A partition.
    Partition,
    /// A gate.
    Gate,
}

#[derive(Debug)]
pub(crate) struct PoolCells {
    pub(crate) number: u32,
    pub(crate) core: CoreIndex,
    pub(crate) kind: PoolKind,
    pub(crate) required: Level,
    pub(crate) size: Level,
    pub(crate) set_aside: Level,
    pub(crate) in_use: Level,
}

/// The cells of one thing in the registry.
#[derive(Clone)]
pub(crate) enum Cells {
    Channel(Arc<ChannelCells>),
    Link(Arc<LinkCells>),
    Pool(Arc<PoolCells>),
}
