//! A partition's or a gate's pool, and the tags that say whose segment or pool it is.

use std::sync::Arc;

use ringweir_engine::{Insufficient, Need, PoolId, Pools, Segment, Shortage};

use crate::metrics::cells::PoolCells;
use crate::policy::window::STARTING_FLOATING;

/// Who took a segment, by index in its table.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Head(u32),
    Out(u32),
    Broadcast(u32),
    In(u32),
    Run(u32),
}

impl Tag {
    pub(super) fn encode(self) -> u32 {
        match self {
            Tag::Head(index) => index << 3,
            Tag::Out(index) => index << 3 | 1,
            Tag::Broadcast(index) => index << 3 | 2,
            Tag::In(index) => index << 3 | 3,
            Tag::Run(index) => index << 3 | 4,
        }
    }

    pub(super) fn decode(tag: u32) -> Tag {
        match tag & 7 {
            0 => Tag::Head(tag >> 3),
            1 => Tag::Out(tag >> 3),
            2 => Tag::Broadcast(tag >> 3),
            3 => Tag::In(tag >> 3),
            _ => Tag::Run(tag >> 3),
        }
    }
}

/// Whose pool it is, by index in its table.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Link(u32),
    Partition(u32),
    Gate(u32),
    Runs(u32),
}

impl Owner {
    pub(super) fn encode(self) -> u32 {
        match self {
            Owner::Link(index) => index << 2,
            Owner::Partition(index) => index << 2 | 1,
            Owner::Gate(index) => index << 2 | 2,
            Owner::Runs(index) => index << 2 | 3,
        }
    }

    pub(super) fn decode(tag: u32) -> Owner {
        match tag & 3 {
            0 => Owner::Link(tag >> 2),
            1 => Owner::Partition(tag >> 2),
            2 => Owner::Gate(tag >> 2),
            _ => Owner::Runs(tag >> 2),
        }
    }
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
    cells: Option<Arc<PoolCells>>,
}

impl LocalPool {
    pub(super) fn new(
        pools: &Pools,
        id: PoolId,
        ceiling: usize,
        cells: Option<Arc<PoolCells>>,
    ) -> Self {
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

    /// A pool that is promised nothing, and is not in the metrics.
    pub(super) fn unlisted(pools: &mut Pools, ceiling: usize, owner: Owner) -> LocalPool {
        let id = pools.create(0, 0).expect("it asks for nothing");
        pools.set_tag(id, owner.encode());
        LocalPool::new(pools, id, ceiling, None)
    }

    pub(super) fn promise(
        &mut self,
        pools: &mut Pools,
        required: usize,
    ) -> Result<(), Insufficient> {
        pools.resize(self.id, required, required + self.allowance)?;
        self.required = required;
        self.publish(pools);
        Ok(())
    }

    pub(super) fn lower_promise(&mut self, pools: &mut Pools, required: usize) {
        self.promise(pools, required.min(self.required))
            .expect("shrinking never fails");
    }

    /// Sets aside a segment that is needed. A pool that has earned one, and is at its share of a
    /// crowded arena, raises its allowance to the ceiling, so that it gets as large a share as those
    /// that asked first. Speculation never does, or stalled pools would outweigh those that flow.
    pub(super) fn reserve(&mut self, pools: &mut Pools, need: Need) -> bool {
        match self.try_reserve(pools, need) {
            Err(Shortage::Size) if need == Need::Earned => {
                self.hit_limit = true;
                self.allow(pools, self.ceiling) && self.reserve_if_spare(pools, need)
            }
            result => result.is_ok(),
        }
    }

    /// Sets one segment aside, if the pool's present share has room for it.
    pub(super) fn reserve_if_spare(&mut self, pools: &mut Pools, need: Need) -> bool {
        self.try_reserve(pools, need).is_ok()
    }

    /// Doubles the pool's allowance if that is what stands in the way.
    fn try_reserve(&mut self, pools: &mut Pools, need: Need) -> Result<(), Shortage> {
        if let Err(shortage) = pools.reserve_for(self.id, need) {
            let borrowed = self.taken(pools).saturating_sub(self.required);
            let doubled = (2 * borrowed).max(STARTING_FLOATING as usize);
            let is_at_max = shortage == Shortage::Size && borrowed >= self.allowance;
            if !(is_at_max && self.allow(pools, doubled)) {
                return Err(shortage);
            }
            pools.reserve_for(self.id, need)?;
        }
        self.peak = self.peak.max(self.taken(pools));
        self.publish(pools);
        Ok(())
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
        // Its size changes with other pools, which does not otherwise reach the metrics.
        self.publish(pools);
        4 * self.peak.saturating_sub(self.required) < self.allowance
    }

    /// Whether it may hold more than its promise, so that its size follows the other pools.
    pub(super) fn may_borrow(&self) -> bool {
        self.allowance > 0
    }

    pub(super) fn publish(&self, pools: &Pools) {
        let Some(cells) = &self.cells else { return };
        let counts = pools.counts(self.id);
        cells.required.set(counts.required);
        cells.size.set(counts.size);
        cells.set_aside.set(counts.reserved);
        cells.in_use.set(counts.in_use);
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
