//! One core's local pools: what each may hold, and how promises are kept.

use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, mem};

use slab::Slab;

use super::arena::Arena;
use super::header::Label;
use super::index_queue::IndexQueue;
use super::ledger::Insufficient;
use super::local_cache::LocalCache;
use super::pool::{Pool, PoolCounts, PoolId, Shortage};
use super::segment::Segment;
use super::signals::{Signal, Signals};
use super::threshold::Need;
use crate::Waker;

/// The borrowers that one refresh checks against a changed ledger. The rest wait for the next, so
/// that a poll costs the same however many there are.
const REVIEWS_PER_REFRESH: usize = 32;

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
    /// Counts the changes of the ledger that this core knows of. A size is cached for one epoch.
    epoch: u64,
    /// The pools that wait for promised segments, in order of arrival.
    short: IndexQueue,
    /// The pools that the threshold refused, by [`Need::BORROWING`], and how many of each are still
    /// to be offered the last release.
    refused: [IndexQueue; 2],
    offers: [usize; 2],
    /// The pools that a change of size concerns, because they have borrowed or wait to, and how many
    /// of them are still to be checked against the last one.
    borrowers: IndexQueue,
    reviews: usize,
    /// What [`next_changed`](Self::next_changed) has yet to report.
    changed: IndexQueue,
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
            epoch: 0,
            short: IndexQueue::default(),
            refused: Default::default(),
            offers: [0; 2],
            borrowers: IndexQueue::default(),
            reviews: 0,
            changed: IndexQueue::default(),
        }
    }

    /// Creates a pool that is promised `required` segments and may borrow up to `max` in all.
    ///
    /// It allocates the promised ones now if they are free, else as they come back: see
    /// [`is_ready`](Self::is_ready). A `max` under `required` counts as `required`.
    pub fn create(&mut self, required: usize, max: usize) -> Result<PoolId, Insufficient> {
        let (size, entry) = self.arena.update_ledger(|ledger| {
            let entry = ledger.add(required, max)?;
            Ok((ledger.size(&entry), entry))
        })?;
        let generation = self.generation;
        self.generation = generation.wrapping_add(1);
        let index = self.pools.insert(Pool {
            counts: PoolCounts::default(),
            cached_size: Cell::default(),
            awaits_size: false,
            awaits_segment: false,
            may_be_pinned: true,
            tag: 0,
            generation,
            entry: Some(entry),
        });
        self.queues().for_each(|queue| queue.cover(index));
        self.set_limits(index, required, max, size);
        let index = u32::try_from(index).expect("a core has fewer than 2^32 pools");
        Ok(PoolId { index, generation })
    }

    /// Sets what [`next_changed`](Self::next_changed) calls the pool. It starts as 0.
    pub fn set_tag(&mut self, pool: PoolId, tag: u32) {
        let index = self.index(pool);
        self.pools[index].tag = tag;
    }

    /// Has sends copy the pool's segments even where they use zero copy for others. A pinned segment
    /// stays in use for a round trip, which a pool of two or three cannot afford.
    ///
    /// Put such segments first in a send, since everything before the last of them is copied too.
    pub fn forbid_pinning(&mut self, pool: PoolId) {
        let index = self.index(pool);
        self.pools[index].may_be_pinned = false;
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
        let index = self.index(pool);
        let entry = self.pools[index].entry.as_mut().expect("the pool is live");
        let size = self.arena.update_ledger(|ledger| {
            ledger.change(entry, required, max)?;
            Ok(ledger.size(entry))
        })?;
        self.set_limits(index, required, max, size);
        Ok(())
    }

    /// Destroys a pool. Its free segments go to the arena now. Those in use follow as they return,
    /// and [`next_returned`](Self::next_returned) does not report them.
    pub fn destroy(&mut self, pool: PoolId) {
        let index = self.index(pool);
        let entry = self.pools[index].entry.take().expect("the pool is live");
        self.arena.update_ledger(|ledger| ledger.remove(entry));
        self.epoch += 1;
        let counts = self.pools[index].counts;
        self.cache.release(counts.idle + counts.reserved);
        self.stop_waiting(index);
        self.queues().for_each(|queue| _ = queue.remove(index));
        if counts.in_use == 0 {
            self.pools.remove(index);
        }
    }

    /// Whether the pool holds all that it was promised.
    #[inline]
    pub fn is_ready(&self, pool: PoolId) -> bool {
        !self.pools[self.index(pool)].counts.is_short()
    }

    /// [`reserve_for`](Self::reserve_for) with [`Need::Earned`]. Returns whether it succeeded.
    #[inline]
    pub fn reserve(&mut self, pool: PoolId) -> bool {
        self.reserve_for(pool, Need::Earned).is_ok()
    }

    /// Sets one segment aside, allocating it from the arena if need be.
    ///
    /// Past its promise a pool borrows: up to its size, as far as the arena's threshold for `need`
    /// allows, and not at all while any pool waits for promised segments. After a refusal the core
    /// is woken, and [`next_changed`](Self::next_changed) reports the pool, when it is worth asking
    /// again. The exception is a pool at its `max`, which only its owner can help.
    #[inline]
    pub fn reserve_for(&mut self, pool: PoolId, need: Need) -> Result<(), Shortage> {
        let index = self.index(pool);
        let counts = self.pools[index].counts;
        if counts.busy() >= counts.required && need != Need::Promised {
            self.borrow(index, need)?;
        } else if counts.idle == 0 {
            self.allocate_promised(index)?;
        }
        let counts = &mut self.pools[index].counts;
        counts.idle -= 1;
        counts.reserved += 1;
        Ok(())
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
        self.release_excess(index);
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
        self.cache
            .take(Label { pool, tag }, self.pools[index].may_be_pinned)
    }

    /// The tag of the next segment that has returned. It is *reserved* again in its pool.
    #[inline]
    pub fn next_returned(&mut self) -> Option<u32> {
        loop {
            let label = self.cache.reclaim()?;
            let pool = &mut self.pools[label.pool as usize];
            pool.counts.in_use -= 1;
            if pool.entry.is_some() {
                pool.counts.reserved += 1;
                return Some(label.tag);
            }
            if pool.counts.in_use == 0 {
                self.pools.remove(label.pool as usize);
            }
            self.cache.release(1);
        }
    }

    /// Whether [`next_returned`](Self::next_returned) or [`refresh`](Self::refresh) has work.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.cache.has_returned() | self.signals.is_pending() | (self.changed.len() > 0)
    }

    /// Takes up new sizes, releases idle excess and allocates promised segments. Call it on each
    /// poll: it is a few loads when nothing has changed, and never waits for another core.
    ///
    /// Returns whether [`next_changed`](Self::next_changed) has a pool to report.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        (self.signals.is_pending() || self.changed.len() > 0) && self.handle_signals()
    }

    /// The tag of the next pool that needs its owner's attention: it has become ready, a refused
    /// reserve may now succeed, or it [is wanted back](Self::is_wanted_back).
    ///
    /// Serve each pool before asking for the next. Refused pools are reported in order of arrival,
    /// and only while there is something left to borrow.
    pub fn next_changed(&mut self) -> Option<u32> {
        let index = self.changed.pop_front().or_else(|| {
            let need = self.next_offer()? as usize;
            self.offers[need] -= 1;
            self.refused[need].pop_front()
        })?;
        Some(self.pools[index].tag)
    }

    /// The pool's limits and what it holds.
    #[inline]
    pub fn counts(&self, pool: PoolId) -> PoolCounts {
        let index = self.index(pool);
        PoolCounts {
            size: self.size(index),
            ..self.pools[index].counts
        }
    }

    /// Whether the pool reserves and uses more than it may keep: more than its size, or than its
    /// `required` while some pool waits for its promise.
    #[inline]
    pub fn is_wanted_back(&self, pool: PoolId) -> bool {
        let index = self.index(pool);
        self.pools[index].counts.busy() > self.limit(index)
    }

    /// The arena that the pools draw on.
    pub fn arena(&self) -> &Arena {
        &self.arena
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

    fn queues(&mut self) -> impl Iterator<Item = &mut IndexQueue> {
        let others = [&mut self.short, &mut self.borrowers, &mut self.changed];
        self.refused.iter_mut().chain(others)
    }

    #[inline]
    fn size(&self, index: usize) -> usize {
        let pool = &self.pools[index];
        let (size, epoch) = pool.cached_size.get();
        if epoch == self.epoch || pool.counts.max == pool.counts.required {
            return size;
        }
        self.read_size(pool).unwrap_or(size)
    }

    /// Returns `None` rather than wait for the core that has the ledger. The next refresh retries.
    #[cold]
    fn read_size(&self, pool: &Pool) -> Option<usize> {
        let Some(ledger) = self.arena.try_ledger() else {
            self.signals.notify(Signal::Ledger);
            return None;
        };
        let size = ledger.size(pool.entry.as_ref()?);
        pool.cached_size.set((size, self.epoch));
        Some(size)
    }

    /// How many segments the pool may keep. Borrowed ones are due back while any pool is short.
    #[inline]
    fn limit(&self, index: usize) -> usize {
        if self.arena.has_short_pool() {
            self.pools[index].counts.required
        } else {
            self.size(index)
        }
    }

    /// Applies limits that the ledger has accepted.
    fn set_limits(&mut self, index: usize, required: usize, max: usize, size: usize) {
        self.epoch += 1;
        let pool = &mut self.pools[index];
        pool.cached_size.set((size, self.epoch));
        let counts = &mut pool.counts;
        let was_short = counts.is_short();
        (counts.required, counts.max) = (required, max.max(required));

        // A pool that waits already keeps its place in the queue, and is served from there.
        while !was_short && counts.is_short() && self.cache.allocate() {
            counts.idle += 1;
        }
        if counts.is_short() {
            self.start_waiting(index);
            self.fill_short_pools();
        } else {
            self.stop_waiting(index);
            self.review(index);
        }
    }

    /// Makes sure of an idle segment that the pool may use past its promise.
    #[inline]
    fn borrow(&mut self, index: usize, need: Need) -> Result<(), Shortage> {
        match self.try_borrow(index, need) {
            Ok(()) => Ok(()),
            Err(shortage) => self.wait_to_borrow(index, need, shortage),
        }
    }

    #[inline]
    fn try_borrow(&mut self, index: usize, need: Need) -> Result<(), Shortage> {
        let counts = self.pools[index].counts;
        let mut threshold = self.arena.threshold();
        threshold.free += counts.idle;
        if self.arena.has_short_pool() || !threshold.admits(need, counts.busy() - counts.required) {
            return Err(Shortage::Arena);
        }
        if counts.busy() >= self.size(index) {
            return Err(Shortage::Size);
        }
        if counts.idle == 0 && !self.allocate(index) {
            return Err(Shortage::Arena);
        }
        Ok(())
    }

    #[cold]
    fn wait_to_borrow(
        &mut self,
        index: usize,
        need: Need,
        mut shortage: Shortage,
    ) -> Result<(), Shortage> {
        if shortage == Shortage::Arena {
            self.release_excess(index);
            self.arena.waiters().register(&self.signals, need);
            match self.try_borrow(index, need) {
                Ok(()) => return Ok(()),
                Err(again) => shortage = again,
            }
        }
        let pool = &mut self.pools[index];
        if shortage == Shortage::Arena {
            self.refused[need as usize].push_back(index);
        } else if pool.counts.busy() < pool.counts.max {
            pool.awaits_size = true;
            self.borrowers.push_back(index);
        }
        Err(shortage)
    }

    #[cold]
    fn allocate_promised(&mut self, index: usize) -> Result<(), Shortage> {
        if self.allocate_or_wait(index) {
            return Ok(());
        }
        self.start_waiting(index);
        // The owner can use each segment as it comes, so it is told of each.
        self.pools[index].awaits_segment = true;
        Err(Shortage::Arena)
    }

    fn start_waiting(&mut self, index: usize) {
        if self.short.push_back(index) {
            self.arena.add_short_pool();
            self.arena.ledger().notify_cores();
        }
    }

    fn stop_waiting(&mut self, index: usize) {
        if self.short.remove(index) {
            self.arena.remove_short_pool();
            self.report(index);
        }
    }

    fn fill_short_pools(&mut self) {
        while let Some(index) = self.short.front()
            && self.allocate_or_wait(index)
        {}
    }

    /// Adds an idle segment to a pool, or else registers to be woken when one is free.
    fn allocate_or_wait(&mut self, index: usize) -> bool {
        self.allocate(index) || {
            self.arena.waiters().register(&self.signals, Need::Promised);
            self.allocate(index)
        }
    }

    fn allocate(&mut self, index: usize) -> bool {
        if !self.cache.allocate() {
            return false;
        }
        let pool = &mut self.pools[index];
        pool.counts.idle += 1;
        let counts = pool.counts;
        if mem::take(&mut pool.awaits_segment) {
            self.report(index);
        }
        if !counts.is_short() {
            self.stop_waiting(index);
        }
        if counts.held() > counts.required {
            self.borrowers.push_back(index);
        }
        true
    }

    /// Releases the idle segments past the pool's limit. It keeps other borrowed ones, which saves
    /// a trip to the shared free list, only as long as speculative borrowers are not refused.
    #[inline]
    fn release_excess(&mut self, index: usize) {
        let counts = self.pools[index].counts;
        let borrowed = counts.held().saturating_sub(counts.required);
        let idle = borrowed.min(counts.idle);
        if idle > 0 {
            let threshold = self.arena.threshold();
            let lacking = (threshold.floor(Need::Speculative) + 1).saturating_sub(threshold.free);
            let over = counts.held().saturating_sub(self.limit(index));
            let excess = over.max(lacking).min(idle);
            self.pools[index].counts.idle -= excess;
            self.cache.release(excess);
        }
    }

    #[cold]
    fn handle_signals(&mut self) -> bool {
        if self.signals.take(Signal::Ledger) {
            self.epoch += 1;
            self.reviews = self.borrowers.len();
        }
        self.signals.take(Signal::Reviews);
        for _ in 0..self.reviews.min(REVIEWS_PER_REFRESH) {
            self.reviews -= 1;
            if let Some(index) = self.borrowers.pop_front() {
                self.review(index);
            }
        }
        if self.reviews > 0 {
            self.signals.notify(Signal::Reviews);
        }
        if self.signals.take(Signal::Supply) {
            self.fill_short_pools();
            for need in Need::BORROWING {
                self.offers[need as usize] = self.refused[need as usize].len();
                if self.offers[need as usize] > 0 {
                    // For those that this release does not reach.
                    self.arena.waiters().register(&self.signals, need);
                }
            }
        }
        self.changed.len() > 0 || self.next_offer().is_some()
    }

    /// Checks a pool against its size.
    fn review(&mut self, index: usize) {
        self.release_excess(index);
        let (size, limit) = (self.size(index), self.limit(index));
        let pool = &mut self.pools[index];
        let has_grown = pool.awaits_size && pool.counts.busy() < size;
        pool.awaits_size &= !has_grown;
        if pool.awaits_size || pool.counts.held() > pool.counts.required {
            self.borrowers.push_back(index);
        }
        if has_grown || pool.counts.busy() > limit {
            self.report(index);
        }
    }

    /// The most urgent need that has a refused pool to report.
    fn next_offer(&self) -> Option<Need> {
        Need::BORROWING.into_iter().find(|&need| {
            self.offers[need as usize].min(self.refused[need as usize].len()) > 0
                && self.arena.lends(need)
        })
    }

    fn report(&mut self, index: usize) {
        if self.changed.push_back(index) {
            self.signals.waker.wake();
        }
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        // A forked child leaves the ledger alone: a thread that it lacks may have held the lock.
        if !self.arena.process().is_current() {
            return;
        }
        self.arena.update_ledger(|ledger| {
            ledger.leave(self.core);
            let entries = self.pools.drain().filter_map(|pool| pool.entry);
            entries.for_each(|entry| ledger.remove(entry));
        });
        (0..self.short.len()).for_each(|_| self.arena.remove_short_pool());
        // Empties both lists of waiters, which would otherwise keep this core's signals for good.
        self.arena.waiters().wake(|| true);
    }
}

impl fmt::Debug for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let live = self.pools.iter().filter(|(_, pool)| pool.entry.is_some());
        let counts = live.map(|(index, pool)| (index, pool.counts));
        f.debug_map().entries(counts).finish()
    }
}
