//! A partition's or a gate's pool, and the tags that say whose segment has been freed.

use std::sync::Arc;

use ringweir_engine::{Insufficient, PoolId, Pools, Segment};

use crate::metrics::cells::PoolCells;
use crate::policy::window::STARTING_FLOATING;
use crate::{Error, ErrorKind};

/// Who took a segment, by index in its table.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Head(u32),
    Out(u32),
    Broadcast(u32),
    In(u32),
}

impl Tag {
    pub(super) fn encode(self) -> u32 {
        match self {
            Tag::Head(index) => index << 2,
            Tag::Out(index) => index << 2 | 1,
            Tag::Broadcast(index) => index << 2 | 2,
            Tag::In(index) => index << 2 | 3,
        }
    }

    pub(super) fn decode(tag: u32) -> Tag {
        match tag & 3 {
            0 => Tag::Head(tag >> 2),
            1 => Tag::Out(tag >> 2),
            2 => Tag::Broadcast(tag >> 2),
            _ => Tag::In(tag >> 2),
        }
    }
}

pub(super) const REMEDY: &str = "Raise taskmanager.memory.network.min (and .max), or use fewer channels; \
                      `ringweir plan` shows the sum";

/// Not a `From`, which would put the engine's type in the public API.
pub(super) fn shortage(insufficient: Insufficient) -> Error {
    Error::new(
        ErrorKind::InsufficientBuffers,
        format!("{insufficient}. {REMEDY}"),
    )
}

/// A pool whose maximum follows demand.
///
/// When the pools' allowances add up to more than the arena can spare, each may borrow
/// `spare * min(allowance, spare) / (the sum of those minimums)`. So a pool keeps its allowance near
/// what it uses, or it would take from a pool that needs the segments.
pub(crate) struct LocalPool {
    pub(super) id: PoolId,
    required: usize,
    /// How far past its promise the pool may borrow.
    allowance: usize,
    /// The arena's segments: the largest allowance that the formula tells apart.
    ceiling: usize,
    /// A reservation has failed on the pool's size since the last `shrink`.
    hit_limit: bool,
    /// The most that was set aside or in use since the last `shrink`.
    peak: usize,
    cells: Arc<PoolCells>,
}

impl LocalPool {
    pub(super) fn new(pools: &Pools, id: PoolId, ceiling: usize, cells: Arc<PoolCells>) -> Self {
        LocalPool {
            id,
            required: pools.counts(id).required,
            allowance: 0,
            ceiling,
            hit_limit: false,
            peak: 0,
            cells,
        }
    }

    pub(super) fn promise(&mut self, pools: &mut Pools, required: usize) -> Result<(), Error> {
        pools
            .resize(self.id, required, required + self.allowance)
            .map_err(shortage)?;
        self.required = required;
        self.publish(pools);
        Ok(())
    }

    pub(super) fn lower_promise(&mut self, pools: &mut Pools, required: usize) {
        self.promise(pools, required.min(self.required))
            .expect("shrinking never fails");
    }

    /// Sets aside a segment that is needed. A pool that is at its share of a crowded arena raises
    /// its allowance to the ceiling, so that it gets as large a share as those that asked first.
    pub(super) fn reserve(&mut self, pools: &mut Pools) -> bool {
        self.reserve_if_spare(pools) || {
            let at_size = self.taken(pools) >= pools.counts(self.id).size;
            self.hit_limit |= at_size;
            at_size && self.allow(pools, self.ceiling) && self.reserve_if_spare(pools)
        }
    }

    /// Sets one segment aside, raising the pool's maximum if that is what stands in the way.
    pub(super) fn reserve_if_spare(&mut self, pools: &mut Pools) -> bool {
        if !pools.reserve(self.id) {
            let taken = self.taken(pools);
            if taken < self.required + self.allowance {
                return false;
            }
            let doubled = (2 * (taken - self.required)).max(STARTING_FLOATING as usize);
            if !self.allow(pools, doubled) || !pools.reserve(self.id) {
                return false;
            }
        }
        self.peak = self.peak.max(self.taken(pools));
        self.publish(pools);
        true
    }

    /// Raises the allowance. Returns false if it is that high already.
    fn allow(&mut self, pools: &mut Pools, allowance: usize) -> bool {
        let raises = allowance > self.allowance;
        if raises {
            self.allowance = allowance;
            self.lower_promise(pools, self.required);
        }
        raises
    }

    pub(super) fn unreserve(&self, pools: &mut Pools, segments: u32) {
        pools.unreserve(self.id, segments as usize);
        self.publish(pools);
    }

    pub(super) fn take(&self, pools: &mut Pools, tag: Tag) -> Segment {
        let segment = pools.take(self.id, tag.encode());
        self.publish(pools);
        segment
    }

    /// Gives up an allowance that went mostly unused. Returns whether it needs another look.
    pub(super) fn shrink(&mut self, pools: &mut Pools) -> bool {
        let borrowed = self.peak.saturating_sub(self.required);
        self.peak = self.taken(pools);
        if !std::mem::take(&mut self.hit_limit) && 4 * borrowed < self.allowance {
            self.allowance = 2 * borrowed;
            self.lower_promise(pools, self.required);
        }
        4 * self.peak.saturating_sub(self.required) < self.allowance
    }

    pub(super) fn publish(&self, pools: &Pools) {
        let counts = pools.counts(self.id);
        self.cells.required.set(counts.required);
        self.cells.size.set(counts.size);
        self.cells.set_aside.set(counts.reserved);
        self.cells.in_use.set(counts.in_use);
    }

    fn taken(&self, pools: &Pools) -> usize {
        let counts = pools.counts(self.id);
        counts.reserved + counts.in_use
    }
}

/// What the channels of each pool hold by their own count: reserved, in use and contested.
#[cfg(any(test, fuzzing, debug_assertions))]
pub(super) mod sums {
    use std::cell::Cell;

    use ringweir_engine::PoolCounts;
    use rustc_hash::FxHashMap;

    use crate::store::Key;

    type Sums = FxHashMap<Key, [usize; 3]>;

    // The table is kept between checks, so that a debug build allocates no more than a release build.
    thread_local!(static SUMS: Cell<Sums> = Cell::default());

    pub(crate) struct PoolSums(Sums);

    impl PoolSums {
        pub(crate) fn new() -> PoolSums {
            PoolSums(SUMS.take())
        }

        pub(crate) fn add(&mut self, owner: Key, more: [u32; 3]) {
            let sums = self.0.entry(owner).or_default().iter_mut();
            sums.zip(more).for_each(|(sum, more)| *sum += more as usize);
        }

        /// Panics unless the pool counts the same. Returns its free segments.
        pub(crate) fn check(&self, owner: Key, counts: PoolCounts, contested: u32) -> usize {
            let expected = self.0.get(&owner).copied().unwrap_or_default();
            let counted = [counts.reserved, counts.in_use, contested as usize];
            assert_eq!(counted, expected, "a pool and its channels disagree");
            counts.idle + counts.reserved
        }
    }

    impl Drop for PoolSums {
        fn drop(&mut self) {
            self.0.clear();
            SUMS.set(std::mem::take(&mut self.0));
        }
    }
}
