//! The arena: the mapping, a header for each segment, and all else that the cores share.

use std::sync::{Arc, PoisonError, TryLockError};
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use super::header::{Header, MAX_SEGMENTS, Reference};
use super::ledger::Ledger;
use super::mapping::{Mapping, PAGE_BYTES};
use super::stripes::{Stripes, Striping};
use super::threshold::{Need, Threshold};
use super::waiters::Waiters;
use crate::host::{self, numa};
use crate::process::Process;
use crate::sync::atomic::AtomicUsize;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, MutexGuard};

/// Simulations make arenas this small by the thousand and touch little of each, so faulting them in
/// would be most of their cost.
const TINY_BYTES: usize = 2 << 20;

/// One mapping, cut into equal segments. It never grows.
///
/// Clones share it. It is unmapped once the last clone, [`Pools`](crate::Pools),
/// [`Segment`](crate::Segment) and [`Slice`](crate::Slice) are gone.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

struct Shared {
    mapping: Mapping,
    segment_bytes: usize,
    headers: Box<[Header]>,
    stripes: Stripes,
    waiters: CachePadded<Waiters>,
    /// Pools that hold less than they were promised. Read often and written seldom.
    short_pools: CachePadded<AtomicUsize>,
    /// The ledger's sum, for readers that must not wait for it.
    promised: AtomicUsize,
    ledger: Mutex<Ledger>,
}

/// Why an arena could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArenaError {
    /// The segment size is not a power of two, or is under 4 KiB.
    #[error("a segment of {0} bytes is not possible: choose a power of two, from 4096")]
    SegmentSize(usize),
    /// There is no segment.
    #[error("the arena has no segment: give it at least one segment's worth of memory")]
    Empty,
    /// The segments are too many to number or to address.
    #[error("{segments} segments of {segment_bytes} bytes are too many: make the arena smaller")]
    TooLarge {
        /// The size asked for.
        segment_bytes: usize,
        /// The count asked for.
        segments: usize,
    },
    /// The kernel refused the memory.
    #[error(
        "cannot map an arena of {bytes} bytes: {cause}. \
         Make the arena smaller, or raise this process's memory limit."
    )]
    Map {
        /// The size of the arena.
        bytes: usize,
        /// What the kernel said.
        cause: io::Error,
    },
}

impl ArenaError {
    /// The `errno` of the system call that failed, if one did.
    pub fn raw_os_error(&self) -> Option<i32> {
        match self {
            Self::Map { cause, .. } => cause.raw_os_error(),
            _ => None,
        }
    }
}

impl Arena {
    /// Maps `segments` zeroed segments and, if they come to more than 2 MiB, faults them in.
    /// A forked child does not inherit their bytes: it finds zeros in every view.
    ///
    /// With `huge_pages` the arena is aligned to 2 MiB and asks for transparent huge pages, which
    /// the kernel gives if it can. Without, it declines them.
    ///
    /// If the calling thread may run on several NUMA nodes, the segments are divided among them.
    pub fn new(
        segment_bytes: usize,
        segments: usize,
        huge_pages: bool,
    ) -> Result<Arena, ArenaError> {
        Arena::for_cpus(segment_bytes, segments, huge_pages, &host::allowed_cpus())
    }

    /// Like [`new`](Self::new), with the segments divided among the NUMA nodes of `cpus`.
    pub fn for_cpus(
        segment_bytes: usize,
        segments: usize,
        huge_pages: bool,
        cpus: &[usize],
    ) -> Result<Arena, ArenaError> {
        let bytes = arena_bytes(segment_bytes, segments)?;
        let refused = |cause| ArenaError::Map { bytes, cause };
        let mut mapping = Mapping::new(bytes, huge_pages).map_err(refused)?;
        let striping = Striping::new(numa::nodes_of(cpus), segment_bytes, segments);
        for (node, first, len) in striping.placements(segments) {
            let start = mapping.at(first * segment_bytes);
            numa::prefer(node, start.as_ptr(), len * segment_bytes);
        }
        if bytes > TINY_BYTES {
            mapping.fault_in().map_err(refused)?;
        }

        let headers: Box<[Header]> = (0..segments)
            .map(|i| Header::new(i as u32, mapping.at(i * segment_bytes), segment_bytes))
            .collect();
        Ok(Arena(Arc::new(Shared {
            stripes: Stripes::new(striping, &headers),
            mapping,
            segment_bytes,
            headers,
            waiters: CachePadded::default(),
            short_pools: CachePadded::default(),
            promised: AtomicUsize::new(0),
            ledger: Mutex::new(Ledger::new(segments)),
        })))
    }

    /// The size of each segment.
    #[inline]
    pub fn segment_bytes(&self) -> usize {
        self.0.segment_bytes
    }

    /// How many segments there are in all.
    #[inline]
    pub fn segments(&self) -> usize {
        self.0.headers.len()
    }

    /// How many segments no pool holds.
    pub fn free(&self) -> usize {
        self.0.stripes.free()
    }

    /// The sum of all pools' `required`.
    pub fn promised(&self) -> usize {
        self.0.promised.load(Relaxed)
    }

    /// The free segments that borrowing leaves for new promises.
    pub fn reserve(&self) -> usize {
        self.threshold().floor(Need::Earned)
    }

    /// Whether `bytes` lie in the mapping.
    #[inline]
    pub fn holds(&self, bytes: &[u8]) -> bool {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.base().addr());
        offset < self.segments() * self.segment_bytes()
    }

    /// The first byte, as a pointer good for the whole arena.
    pub(crate) fn base(&self) -> *mut u8 {
        self.0.mapping.at(0).as_ptr()
    }

    pub(crate) fn has_huge_pages(&self) -> bool {
        self.0.mapping.huge_pages
    }

    /// The only process that has the bytes.
    pub(crate) fn process(&self) -> Process {
        self.0.mapping.process
    }

    #[inline]
    pub(super) fn headers(&self) -> &[Header] {
        &self.0.headers
    }

    #[inline]
    pub(super) fn contains(&self, reference: &Reference) -> bool {
        self.headers().as_ptr_range().contains(&reference.as_ptr())
    }

    /// The stripe on the calling thread's NUMA node.
    pub(super) fn nearest_stripe(&self) -> usize {
        self.0.stripes.nearest(numa::current_node())
    }

    /// Takes a free segment, from `stripe` if that has one.
    pub(super) fn allocate(&self, stripe: usize) -> Option<u32> {
        self.0.stripes.pop(self.headers(), stripe)
    }

    /// Puts segments that nothing refers to on the free list, and wakes whoever waits for one.
    pub(super) fn release(&self, segments: impl IntoIterator<Item = u32>) {
        for index in segments {
            self.0.stripes.push(self.headers(), index);
        }
        self.wake_borrowers();
    }

    fn wake_borrowers(&self) {
        self.waiters().wake(|| self.lends(Need::Speculative));
    }

    #[inline]
    pub(super) fn threshold(&self) -> Threshold {
        Threshold {
            segments: self.segments(),
            unpromised: self.segments() - self.promised(),
            free: self.free(),
        }
    }

    /// Whether a pool that has borrowed nothing could borrow for `need`.
    pub(super) fn lends(&self, need: Need) -> bool {
        !self.has_short_pool() && self.threshold().admits(need, 0)
    }

    pub(super) fn waiters(&self) -> &Waiters {
        &self.0.waiters
    }

    /// Whether some pool waits for promised segments. No pool may borrow meanwhile.
    #[inline]
    pub(super) fn has_short_pool(&self) -> bool {
        self.0.short_pools.load(Relaxed) > 0
    }

    pub(super) fn add_short_pool(&self) {
        self.0.short_pools.fetch_add(1, Relaxed);
    }

    pub(super) fn remove_short_pool(&self) {
        if self.0.short_pools.fetch_sub(1, Relaxed) == 1 {
            // Borrowers may have been refused while segments were free.
            self.wake_borrowers();
        }
    }

    /// Changes the ledger under its lock.
    pub(super) fn update_ledger<R>(&self, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let mut ledger = self.ledger();
        let result = change(&mut ledger);
        self.0.promised.store(ledger.promised(), Relaxed);
        drop(ledger);
        // The threshold follows the promises.
        self.wake_borrowers();
        result
    }

    /// Poison is ignored: pools must still be able to leave while a core's thread unwinds.
    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The ledger, unless that would mean waiting for another core.
    pub(super) fn try_ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        match self.0.ledger.try_lock() {
            Ok(ledger) => Some(ledger),
            Err(TryLockError::Poisoned(poison)) => Some(poison.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

fn arena_bytes(segment_bytes: usize, segments: usize) -> Result<usize, ArenaError> {
    if !segment_bytes.is_power_of_two() || segment_bytes < PAGE_BYTES {
        return Err(ArenaError::SegmentSize(segment_bytes));
    }
    if segments == 0 {
        return Err(ArenaError::Empty);
    }
    segment_bytes
        .checked_mul(segments)
        .filter(|&bytes| isize::try_from(bytes).is_ok() && segments <= MAX_SEGMENTS)
        .ok_or(ArenaError::TooLarge {
            segment_bytes,
            segments,
        })
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena")
            .field("base", &self.base())
            .field("segment_bytes", &self.segment_bytes())
            .field("segments", &self.segments())
            .field("free", &self.free())
            .field("promised", &self.promised())
            .finish()
    }
}
