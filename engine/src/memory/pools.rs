//! One core's local pools: what each may hold, and how promises are kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, mem};

use slab::Slab;

use super::arena::Arena;
use super::header::Label;
use super::ledger::{Demand, Insufficient, Ledger};
use super::local_cache::LocalCache;
use super::pool::{Pool, PoolCounts, PoolId};
use super::segment::Segment;
use super::signals::{Signal, Signals};
use crate::Waker;

/// One core's local pools.
///
/// Pools are counts. Their free segments are on one stack, so that [`take`](Self::take) returns the
/// one that is warmest in cache. Every method that is given a destroyed pool panics.
///
/// ```
/// use ringweir_engine::{Arena, Pools, Waker};
///
/// let arena = Arena::new(4096, 16, false)?;
/// let mut pools = Pools::new(&arena, Waker::new()?);
/// let pool = pools.create(2, 8)?;
///
/// assert!(pools.reserve(pool));
/// let mut segment = pools.take(pool, 7);
/// segment.extend_from_slice(b"tick");
/// drop(segment.freeze());
///
/// assert_eq!(pools.next_returned(), Some(7));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pools {
    arena: Arena,
    signals: Arc<Signals>,
    /// This core's key in the ledger.
    core: usize,
    cache: LocalCache,
    pools: Slab<Pool>,
    generation: u32,
    /// The pools that wait for promised segments, in order of arrival.
    short: VecDeque<usize>,
    /// This core has changed the ledger, and has yet to work out the sizes that follow.
    has_stale_sizes: bool,
    /// A `reserve` has failed for lack of segments.
    was_refused: bool,
    /// What the next `refresh` reports.
    has_changed: bool,
}

impl Pools {
    /// Makes an empty set of pools for the core that `waker` wakes.
    ///
    /// They prefer segments on the calling thread's NUMA node, so pin the thread first.
    pub fn new(arena: &Arena, waker: Waker) -> Pools {
        let signals = Arc::new(Signals::new(waker.clone()));
        Pools {
            core: arena.ledger().join(Arc::clone(&signals)),
            cache: LocalCache::new(arena, waker),
            arena: arena.clone(),
            signals,
            pools: Slab::new(),
            generation: 0,
            short: VecDeque::new(),
            has_stale_sizes: false,
            was_refused: false,
            has_changed: false,
        }
    }

    /// Creates a pool that is promised `required` segments and may borrow up to `max` in all.
    ///
    /// It allocates the promised ones now if they are free, else as they come back: see
    /// [`is_ready`](Self::is_ready). A `max` under `required` counts as `required`.
    pub fn create(&mut self, required: usize, max: usize) -> Result<PoolId, Insufficient> {
        let demand = Demand {
            core: self.core,
            pool: self.pools.vacant_key(),
            required,
            extra: max.saturating_sub(required),
        };
        let index = u32::try_from(demand.pool).expect("a core has fewer than 2^32 pools");
        let arena = &self.arena;
        let (ledger_key, is_ample) =
            arena.update_ledger(|ledger| Ok((ledger.add(demand)?, ledger.is_ample())))?;

        let generation = self.generation;
        self.generation = generation.wrapping_add(1);
        self.pools.insert(Pool {
            counts: PoolCounts::default(),
            generation,
            ledger_key: Some(ledger_key),
        });
        self.set_limits(demand.pool, required, max, is_ample);
        Ok(PoolId { index, generation })
    }

    /// Changes a pool's limits, all or nothing. An error's `required` is the increase.
    ///
    /// Shrinking never fails, and leaves reserved and used segments alone.
    pub fn resize(
        &mut self,
        pool: PoolId,
        required: usize,
        max: usize,
    ) -> Result<(), Insufficient> {
        let (index, ledger_key) = (self.index(pool), self.ledger_key(pool));
        let is_ample = self.arena.update_ledger(|ledger| {
            ledger.change(ledger_key, required, max.saturating_sub(required))?;
            Ok(ledger.is_ample())
        })?;
        self.set_limits(index, required, max, is_ample);
        Ok(())
    }

    /// Destroys a pool. Its free segments go to the arena now. Those in use follow as they
    /// return, and [`next_returned`](Self::next_returned) does not report them.
    pub fn destroy(&mut self, pool: PoolId) {
        let (index, ledger_key) = (self.index(pool), self.ledger_key(pool));
        self.arena.update_ledger(|ledger| ledger.remove(ledger_key));
        self.pools[index].ledger_key = None;
        let counts = self.pools[index].counts;
        self.cache.release(counts.idle + counts.reserved);
        if counts.is_short() {
            self.stop_waiting(index);
        }
        if counts.in_use == 0 {
            self.pools.remove(index);
        }
    }

    /// Whether the pool holds all that it was promised.
    #[inline]
    pub fn is_ready(&self, pool: PoolId) -> bool {
        !self.counts(pool).is_short()
    }

    /// Sets one segment aside, allocating it from the arena if need be.
    ///
    /// False if the pool is at its size, or the arena has none for it; in the second case the core
    /// is woken, and [`refresh`](Self::refresh) is true, when that may have changed. While any pool
    /// waits for promised segments, none allocates beyond its `required`.
    #[inline]
    pub fn reserve(&mut self, pool: PoolId) -> bool {
        let index = self.index(pool);
        let counts = self.pools[index].counts;
        if counts.busy() >= counts.size && !self.has_grown(index) {
            return false;
        }
        if self.pools[index].counts.idle == 0 && !self.allocate_or_wait(index) {
            self.was_refused = true;
            return false;
        }
        let counts = &mut self.pools[index].counts;
        counts.idle -= 1;
        counts.reserved += 1;
        true
    }

    /// Makes `n` reserved segments idle. Those the pool may not keep go to the arena.
    ///
    /// # Panics
    /// If fewer are reserved.
    #[inline]
    pub fn unreserve(&mut self, pool: PoolId, n: usize) {
        let index = self.index(pool);
        let counts = &mut self.pools[index].counts;
        assert!(n <= counts.reserved, "fewer segments are reserved");
        counts.reserved -= n;
        counts.idle += n;
        release_excess(counts, &mut self.cache, &self.arena);
    }

    /// Takes a reserved segment, whole and with nothing filled. Its old bytes are still in it.
    ///
    /// # Panics
    /// If none is reserved.
    #[inline]
    pub fn take(&mut self, pool: PoolId, tag: u32) -> Segment {
        let index = self.index(pool);
        let counts = &mut self.pools[index].counts;
        assert!(counts.reserved > 0, "no segment is reserved");
        counts.reserved -= 1;
        counts.in_use += 1;
        let pool = pool.index;
        self.cache.take(Label { pool, tag })
    }

    /// The tag of the next segment that has returned. It is *reserved* again in its pool.
    #[inline]
    pub fn next_returned(&mut self) -> Option<u32> {
        loop {
            let label = self.cache.reclaim()?;
            let pool = &mut self.pools[label.pool as usize];
            pool.counts.in_use -= 1;
            if pool.ledger_key.is_some() {
                pool.counts.reserved += 1;
                return Some(label.tag);
            }
            if pool.counts.in_use == 0 {
                self.pools.remove(label.pool as usize);
            }
            self.cache.release(1);
        }
    }

    /// Takes up new sizes, gives idle excess to the arena and allocates promised segments. Call it on
    /// each poll: it is two loads when nothing has changed, and never waits for another core.
    ///
    /// True if it is worth asking again: a size changed, a pool began or ceased to wait for its
    /// promise, or segments came free after a [`reserve`](Self::reserve) had failed for lack of
    /// them.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        if self.signals.take(Signal::Ledger) {
            self.read_ledger();
        }
        if self.signals.take(Signal::Supply) {
            self.has_changed |= mem::take(&mut self.was_refused);
            self.fill_short_pools();
        }
        mem::take(&mut self.has_changed)
    }

    /// The pool's limits and what it holds.
    #[inline]
    pub fn counts(&self, pool: PoolId) -> PoolCounts {
        self.pools[self.index(pool)].counts
    }

    /// Whether the pool reserves and uses more than it may keep: more than its size, or than its
    /// `required` while some pool waits for its promise.
    #[inline]
    pub fn is_wanted_back(&self, pool: PoolId) -> bool {
        let counts = self.counts(pool);
        counts.busy() > counts.allowance(self.arena.has_short_pool())
    }

    /// The free segments on this core: the sum of its pools' idle and reserved ones.
    pub fn stocked(&self) -> usize {
        self.cache.len()
    }

    /// The segments that were taken and have not returned, those of destroyed pools included.
    pub fn in_use(&self) -> usize {
        self.pools.iter().map(|(_, pool)| pool.counts.in_use).sum()
    }

    #[inline]
    fn index(&self, id: PoolId) -> usize {
        let pool = self.pools.get(id.index as usize);
        let is_live = pool.is_some_and(|pool| pool.is_named_by(id));
        assert!(is_live, "the pool was destroyed");
        id.index as usize
    }

    fn ledger_key(&self, id: PoolId) -> usize {
        let pool = &self.pools[self.index(id)];
        pool.ledger_key.expect("a live pool is in the ledger")
    }

    /// Applies limits that the ledger has accepted.
    fn set_limits(&mut self, index: usize, required: usize, max: usize, is_ample: bool) {
        let counts = &mut self.pools[index].counts;
        let (was_short, old_size) = (counts.is_short(), counts.size);
        let max = max.max(required);
        (counts.required, counts.max) = (required, max);
        counts.size = if is_ample { max } else { old_size }.clamp(required, max);
        self.has_stale_sizes |= !is_ample;
        self.has_changed |= counts.size != old_size;

        // A pool that waits already keeps its place in the queue, and is served from there.
        while !was_short && counts.is_short() && self.cache.allocate() {
            counts.idle += 1;
        }
        match (was_short, counts.is_short()) {
            (false, true) => self.start_waiting(index),
            (true, false) => self.stop_waiting(index),
            _ => {}
        }
        let counts = &mut self.pools[index].counts;
        release_excess(counts, &mut self.cache, &self.arena);
    }

    fn start_waiting(&mut self, index: usize) {
        self.short.push_back(index);
        self.arena.add_short_pool();
        self.arena.ledger().notify_cores();
        self.fill_short_pools();
    }

    fn stop_waiting(&mut self, index: usize) {
        let place = self.short.iter().position(|&short| short == index);
        self.short.remove(place.expect("a short pool is queued"));
        self.arena.remove_short_pool();
        self.has_changed = true;
    }

    fn fill_short_pools(&mut self) {
        while self
            .short
            .front()
            .copied()
            .is_some_and(|index| self.allocate_or_wait(index))
        {}
    }

    /// Adds an idle segment to a pool, or else registers to be woken when one is free.
    fn allocate_or_wait(&mut self, index: usize) -> bool {
        self.allocate(index) || {
            self.arena.waiters().register(&self.signals);
            self.allocate(index)
        }
    }

    fn allocate(&mut self, index: usize) -> bool {
        let counts = &mut self.pools[index].counts;
        let was_short = counts.is_short();
        let may_allocate = was_short || !self.arena.has_short_pool();
        if !(may_allocate && self.cache.allocate()) {
            return false;
        }
        counts.idle += 1;
        if was_short && !counts.is_short() {
            self.stop_waiting(index);
        }
        true
    }

    /// Whether a pool that is at its size has room after all, once this core's own changes to the
    /// ledger are worked out. Putting that off until now keeps a run of changes linear.
    #[inline]
    fn has_grown(&mut self, index: usize) -> bool {
        let counts = self.pools[index].counts;
        if !self.has_stale_sizes || counts.busy() >= counts.max {
            return false;
        }
        let arena = self.arena.clone();
        self.apply_sizes(&arena.ledger());
        counts.busy() < self.pools[index].counts.size
    }

    #[cold]
    fn read_ledger(&mut self) {
        let arena = self.arena.clone();
        match arena.try_ledger() {
            Some(ledger) => self.apply_sizes(&ledger),
            // Rather than wait for the core that has it, try again on the next poll.
            None => return self.signals.notify(Signal::Ledger),
        }
        self.has_changed |= arena.has_short_pool();
        for (_, pool) in self
            .pools
            .iter_mut()
            .filter(|(_, pool)| pool.ledger_key.is_some())
        {
            release_excess(&mut pool.counts, &mut self.cache, &arena);
        }
    }

    fn apply_sizes(&mut self, ledger: &Ledger) {
        for (index, size) in ledger.sizes(self.core) {
            self.has_changed |= mem::replace(&mut self.pools[index].counts.size, size) != size;
        }
        self.has_stale_sizes = false;
    }
}

/// Gives the arena the idle segments that a pool may not keep.
#[inline]
fn release_excess(counts: &mut PoolCounts, cache: &mut LocalCache, arena: &Arena) {
    let excess = counts.excess(arena.has_short_pool());
    counts.idle -= excess;
    cache.release(excess);
}

impl Drop for Pools {
    fn drop(&mut self) {
        let arena = &self.arena;
        arena.update_ledger(|ledger| {
            ledger.leave(self.core);
            let keys = self.pools.iter().filter_map(|(_, pool)| pool.ledger_key);
            keys.for_each(|ledger_key| ledger.remove(ledger_key));
        });
        self.short.drain(..).for_each(|_| arena.remove_short_pool());
    }
}

impl fmt::Debug for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let live = self
            .pools
            .iter()
            .filter(|(_, pool)| pool.ledger_key.is_some());
        let counts = live.map(|(index, pool)| (index, pool.counts));
        f.debug_map().entries(counts).finish()
    }
}
