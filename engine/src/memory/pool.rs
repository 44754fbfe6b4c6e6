//! One local pool. It is only counts: the segments themselves are on its core's cache.

use std::cell::Cell;

use super::ledger::Entry;

/// Names a pool among the [`Pools`](crate::Pools) that created it, until it is destroyed.
#[derive(Copy, Clone, Eq, PartialEq, Debug, Hash)]
pub struct PoolId {
    pub(super) index: u32,
    pub(super) generation: u32,
}

/// Why a pool gets no segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The pool is at its size. A higher `max` may raise that.
    Size,
    /// The arena has too few free segments for the need.
    Arena,
}

/// A pool's limits and what it holds, in segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolCounts {
    /// Promised to the pool.
    pub required: usize,
    /// The most it would use.
    pub max: usize,
    /// Its share of the arena as of the last refresh, from `required` to `max`.
    pub size: usize,
    /// Free, and set aside for nothing.
    pub idle: usize,
    /// Free, and set aside so that a `take` cannot fail.
    pub reserved: usize,
    /// Taken, and not yet reported as returned.
    pub in_use: usize,
}

impl PoolCounts {
    #[inline]
    pub(super) fn busy(&self) -> usize {
        self.reserved + self.in_use
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.idle + self.busy()
    }

    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.held() < self.required
    }
}

pub(super) struct Pool {
    /// Its `size` is not kept up to date: `cached_size` is.
    pub(super) counts: PoolCounts,
    /// The size, and the epoch of the [`Pools`](crate::Pools) in which the ledger gave it.
    pub(super) cached_size: Cell<(usize, u64)>,
    /// It was refused at a size under its `max`, and has not been reported since.
    pub(super) awaits_size: bool,
    /// It was refused a promised segment, and has not been reported since.
    pub(super) awaits_segment: bool,
    pub(super) may_be_pinned: bool,
    pub(super) tag: u32,
    pub(super) generation: u32,
    /// `None` once the pool is destroyed. It is then kept until its segments have returned.
    pub(super) entry: Option<Entry>,
}

impl Pool {
    #[inline]
    pub(super) fn is_named_by(&self, id: PoolId) -> bool {
        self.generation == id.generation && self.entry.is_some()
    }
}
