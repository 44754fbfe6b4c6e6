//! What is known of each segment: how many views refer to it, and which core it returns to.
//!
//! A referenced segment's header owns a count of its core's [`Recycler`], which owns one of the
//! arena. That keeps the mapping alive, yet no view touches a count that all cores share.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
use crate::sync::{UnsafeCell, yield_now};

/// Ends a list of segments.
pub(super) const END: u32 = u32::MAX;
/// Indices from here up are left for the lists' own use.
pub(super) const MAX_SEGMENTS: usize = END as usize - 1;

/// Takes a segment back when its last reference is dropped.
pub(super) trait Recycler: Send + Sync {
    fn recycle(&self, index: u32);

    /// Identifies the arena that it keeps alive.
    fn arena_base(&self) -> *mut u8;
}

/// On a cache line of its own, because neighbouring segments are counted by different cores.
#[repr(align(64))]
pub(super) struct Header {
    /// Too wide to overflow, even if clones are forgotten.
    references: AtomicU64,
    /// The next segment of whichever list this one is on.
    next: AtomicU32,
    owner: UnsafeCell<Owner>,
    /// A spin lock on `owner`, taken only by trades.
    trading: AtomicBool,
    may_be_pinned: AtomicBool,
    index: u32,
    len: u32,
    start: NonNull<u8>,
    /// 0, unless its views are an outline of bytes that lie this much further on, in `bytes`.
    distance_to_contents: AtomicUsize,
}

#[derive(Default)]
struct Owner {
    /// `Some` while the segment is referenced.
    recycler: Option<Arc<dyn Recycler>>,
    label: Label,
}

/// What the owning core wrote on a segment when it took it.
#[derive(Clone, Copy, Default)]
pub(super) struct Label {
    pub(super) pool: u32,
    pub(super) tag: u32,
}

// SAFETY: `start` is only an address here. `owner` is reached by the one thread that has the
// unreferenced segment, or else under `trading`.
unsafe impl Send for Header {}
// SAFETY: as above.
unsafe impl Sync for Header {}

impl Header {
    pub(super) fn new(index: u32, start: NonNull<u8>, len: usize) -> Header {
        Header {
            references: AtomicU64::new(0),
            next: AtomicU32::new(END),
            owner: UnsafeCell::new(Owner::default()),
            trading: AtomicBool::new(false),
            may_be_pinned: AtomicBool::new(true),
            index,
            len: u32::try_from(len).expect("a segment is under 4 GiB"),
            start,
            distance_to_contents: AtomicUsize::new(0),
        }
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// Relaxed is enough, because the list's head orders every access to its links.
    #[inline]
    pub(super) fn next(&self) -> u32 {
        self.next.load(Relaxed)
    }

    #[inline]
    pub(super) fn link_to(&self, next: u32) {
        self.next.store(next, Relaxed);
    }

    /// The label that the segment was taken with.
    ///
    /// # Safety
    /// The caller has the segment to itself, unreferenced.
    #[inline]
    pub(super) unsafe fn label(&self) -> Label {
        // SAFETY: nobody else has the segment.
        self.owner.with_mut(|owner| unsafe { (*owner).label })
    }

    fn begin_trade(&self) {
        while (self.trading)
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_err()
        {
            yield_now();
        }
    }

    fn end_trade(&self) {
        self.trading.store(false, Release);
    }
}

/// One counted reference to a segment. The last one recycles it.
pub(super) struct Reference(NonNull<Header>);

// SAFETY: it is a `&Header` that keeps its own target alive, and `Header` is `Sync`.
unsafe impl Send for Reference {}
// SAFETY: as above.
unsafe impl Sync for Reference {}

impl Reference {
    /// The first reference to a segment.
    ///
    /// # Safety
    /// The caller has the segment to itself, unreferenced and on no list, and gives it up.
    /// `recycler` keeps the header's arena alive.
    #[inline]
    pub(super) unsafe fn first(
        header: &Header,
        recycler: Arc<dyn Recycler>,
        label: Label,
        may_be_pinned: bool,
    ) -> Reference {
        let recycler = Some(recycler);
        // SAFETY: nobody else has the segment.
        (header.owner).with_mut(|owner| unsafe { *owner = Owner { recycler, label } });
        header.may_be_pinned.store(may_be_pinned, Relaxed);
        header.references.store(1, Relaxed);
        Reference(NonNull::from(header))
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: while a reference exists the header's owner keeps the arena alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn as_ptr(&self) -> *const Header {
        self.0.as_ptr()
    }

    /// The whole segment.
    #[inline]
    pub(super) fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.header().start, self.header().len as usize)
    }

    #[inline]
    pub(super) fn distance_to_contents(&self) -> usize {
        self.header().distance_to_contents.load(Relaxed)
    }

    /// For a first reference, before it has a view.
    #[inline]
    pub(super) fn set_distance_to_contents(&self, distance: usize) {
        self.header().distance_to_contents.store(distance, Relaxed);
    }

    pub(super) fn may_be_pinned(&self) -> bool {
        self.header().may_be_pinned.load(Relaxed)
    }

    /// If true, every access through the other references has happened before.
    #[inline]
    pub(super) fn is_unique(&mut self) -> bool {
        self.header().references.load(Acquire) == 1
    }

    /// Swaps the owners of two segments, if they are of one arena.
    ///
    /// It waits only if another thread is trading one of these very segments.
    pub(super) fn trade_owner(&self, other: &Reference) {
        if self == other {
            return;
        }
        // In address order, so that two opposite trades cannot wait for each other.
        let (low, high) = if self.0 < other.0 {
            (self.header(), other.header())
        } else {
            (other.header(), self.header())
        };
        low.begin_trade();
        high.begin_trade();
        low.owner.with_mut(|ours| {
            high.owner.with_mut(|theirs| {
                // SAFETY: the headers differ. Both are referenced, so only a trade reaches their
                // owners, and this is the only trade of either.
                let (ours, theirs) = unsafe { (&mut *ours, &mut *theirs) };
                let arena = |owner: &Owner| Some(owner.recycler.as_ref()?.arena_base());
                // A proxy has no arena, and owns its header.
                if arena(ours) == arena(theirs) && arena(ours) != Some(ptr::null_mut()) {
                    std::mem::swap(ours, theirs);
                }
            });
        });
        high.end_trade();
        low.end_trade();
    }

    /// # Safety
    /// This was the last reference, and it is not used again.
    unsafe fn recycle(&mut self) {
        fence(Acquire);
        let header = self.header();
        let index = header.index;
        // SAFETY: with no reference left, nobody else has the segment.
        let recycler = (header.owner).with_mut(|owner| unsafe { (*owner).recycler.take() });
        // Nothing may borrow the header from here on, since dropping `recycler` can free it.
        recycler
            .expect("a referenced segment has one")
            .recycle(index);
    }
}

impl Clone for Reference {
    #[inline]
    fn clone(&self) -> Reference {
        self.header().references.fetch_add(1, Relaxed);
        Reference(self.0)
    }
}

impl Drop for Reference {
    #[inline]
    fn drop(&mut self) {
        if self.header().references.fetch_sub(1, Release) == 1 {
            // SAFETY: the count has reached zero.
            unsafe { self.recycle() };
        }
    }
}

impl PartialEq for Reference {
    #[inline]
    fn eq(&self, other: &Reference) -> bool {
        ptr::eq(self.as_ptr(), other.as_ptr())
    }
}
