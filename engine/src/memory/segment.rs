//! The writable view of a segment.

use std::ptr::NonNull;
use std::{fmt, slice};

use super::arena::Arena;
use super::header::Reference;
use super::slice::Slice;

/// The one writer of a range of one segment: filled bytes, then spare ones.
///
/// It keeps the arena mapped. The default one is empty and has no segment. Only splitting,
/// rewinding, trading and dropping cost an atomic operation.
pub struct Segment {
    /// No other view overlaps the `capacity` bytes from here. Without a reference there are none.
    start: NonNull<u8>,
    filled: usize,
    capacity: u32,
    /// The bytes after those that `limit` has set aside. They too are this view's alone.
    hidden: u32,
    reference: Option<Reference>,
}

// SAFETY: it owns its range as a `Box<[u8]>` would, and a `Reference` may cross threads.
unsafe impl Send for Segment {}
// SAFETY: as above; nothing is written through `&self`.
unsafe impl Sync for Segment {}

impl Segment {
    #[inline]
    pub(super) fn whole(first: Reference) -> Segment {
        let bytes = first.bytes();
        Segment {
            start: bytes.cast(),
            filled: 0,
            capacity: u32::try_from(bytes.len()).expect("a segment is under 4 GiB"),
            hidden: 0,
            reference: Some(first),
        }
    }

    /// The bytes written so far.
    #[inline]
    pub fn filled(&self) -> &[u8] {
        // SAFETY: the range is this view's alone, and arena bytes are always initialised.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.filled) }
    }

    /// The bytes written so far, to amend.
    #[inline]
    pub fn filled_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `filled`.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.filled) }
    }

    /// How many bytes are filled.
    #[inline]
    pub fn len(&self) -> usize {
        self.filled
    }

    /// Whether nothing is filled.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// How many more bytes fit.
    #[inline]
    pub fn spare_len(&self) -> usize {
        self.capacity as usize - self.filled
    }

    /// The bytes after the filled ones. They hold whatever was last written there.
    #[inline]
    pub fn spare_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `filled`.
        unsafe { slice::from_raw_parts_mut(self.spare_ptr(), self.spare_len()) }
    }

    /// The first spare byte. No borrow stands behind the pointer, so it outlives a move of `self`.
    #[inline]
    pub(crate) fn spare_ptr(&mut self) -> *mut u8 {
        // SAFETY: `filled` is within the range, or at its end.
        unsafe { self.start.as_ptr().add(self.filled) }
    }

    /// Counts the first `n` spare bytes as filled.
    ///
    /// # Panics
    /// If fewer are spare.
    #[inline]
    pub fn advance(&mut self, n: usize) {
        assert!(n <= self.spare_len(), "fewer bytes are spare");
        self.filled += n;
    }

    /// Makes the filled bytes spare again.
    #[inline]
    pub fn clear(&mut self) {
        self.filled = 0;
    }

    /// Appends `bytes`.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.spare_mut()[..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Hints that the byte `ahead` of the filled ones will be written. Harmless past the end.
    #[inline]
    pub fn prefetch_spare(&self, ahead: usize) {
        let offset = self.filled.wrapping_add(ahead);
        prefetch_for_write(self.start.as_ptr().wrapping_add(offset));
    }

    /// Hides all but `spare` spare bytes, if there are more.
    #[inline]
    pub fn limit(&mut self, spare: usize) {
        let excess = self.spare_len().saturating_sub(spare) as u32;
        self.capacity -= excess;
        self.hidden += excess;
    }

    /// Makes the bytes that [`limit`](Self::limit) has hidden spare again.
    #[inline]
    pub fn unlimit(&mut self) {
        self.capacity += std::mem::take(&mut self.hidden);
    }

    /// Gives up the first `n` filled bytes.
    ///
    /// # Panics
    /// If fewer are filled.
    #[inline]
    pub fn discard(&mut self, n: usize) {
        let rest = self.filled.checked_sub(n).expect("fewer bytes are filled");
        self.filled = n;
        self.give_up_filled();
        self.filled = rest;
    }

    /// Freezes the first `n` filled bytes, and goes on with the rest.
    ///
    /// # Panics
    /// If fewer are filled.
    #[inline(always)]
    pub fn split_to(&mut self, n: usize) -> Slice {
        let start = self.start;
        self.discard(n);
        // SAFETY: the range was this view's alone, and it has given it up.
        unsafe { Slice::new(start, n, self.reference.clone()) }
    }

    /// Gives up the first `n` spare bytes.
    ///
    /// # Panics
    /// If fewer are spare, or anything is filled.
    #[inline]
    pub fn skip(&mut self, n: usize) {
        assert!(self.is_empty(), "filled bytes are in the way");
        self.advance(n);
        self.give_up_filled();
    }

    /// Whether it refers to a segment. The default one does not.
    #[inline]
    pub fn is_attached(&self) -> bool {
        self.reference.is_some()
    }

    /// Splits off the first `n` spare bytes for another writer.
    ///
    /// # Panics
    /// If fewer are spare, or anything is filled.
    #[inline]
    pub fn split_spare(&mut self, n: usize) -> Segment {
        let start = self.start;
        self.skip(n);
        Segment {
            start,
            filled: 0,
            capacity: n as u32,
            hidden: 0,
            reference: self.reference.clone(),
        }
    }

    /// Freezes the filled bytes, and goes on with the spare ones.
    #[inline]
    pub fn split_filled(&mut self) -> Slice {
        self.split_to(self.filled)
    }

    /// Freezes the filled bytes, and gives up the spare ones.
    #[inline]
    pub fn freeze(self) -> Slice {
        // SAFETY: the range was this view's alone, and the view ends here.
        unsafe { Slice::new(self.start, self.filled, self.reference) }
    }

    /// If no other view of the segment is left, becomes the whole of it with nothing filled, and
    /// returns true. The bytes are untouched.
    #[inline]
    pub fn rewind(&mut self) -> bool {
        let Some(only) = self.reference.take_if(|reference| reference.is_unique()) else {
            return false;
        };
        *self = Segment::whole(only);
        true
    }

    /// Swaps the core, pool and tag that the two segments return to, then drops this view.
    ///
    /// A receiver uses it to exchange an empty segment of its own for a full one of the sender's.
    /// Nothing is swapped unless both are of one arena.
    #[inline]
    pub fn trade_owner(self, other: &Slice) {
        if let (Some(ours), Some(theirs)) = (&self.reference, other.reference()) {
            ours.trade_owner(theirs);
        }
    }

    /// Whether its segment is one of `arena`'s.
    #[inline]
    pub fn belongs_to(&self, arena: &Arena) -> bool {
        self.reference.as_ref().is_some_and(|r| arena.contains(r))
    }

    #[inline]
    fn give_up_filled(&mut self) {
        // SAFETY: `filled` is within the range, or at its end.
        self.start = unsafe { self.start.add(self.filled) };
        self.capacity -= self.filled as u32;
        self.filled = 0;
    }
}

#[inline(always)]
fn prefetch_for_write(address: *const u8) {
    let address = address.addr();
    std::cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            // SAFETY: a prefetch changes nothing and never faults, whatever the address.
            unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            }
        }
        all(target_arch = "aarch64", not(miri)) => {
            // SAFETY: a prefetch changes nothing and never faults, whatever the address.
            unsafe {
                std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            }
        }
        _ => {
            let _ = address;
        }
    }
}

/// Hints that the byte at `address` will be read.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    let address = address.addr();
    std::cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            // SAFETY: a prefetch changes nothing and never faults, whatever the address.
            unsafe {
                std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            }
        }
        all(target_arch = "aarch64", not(miri)) => {
            // SAFETY: a prefetch changes nothing and never faults, whatever the address.
            unsafe {
                std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            }
        }
        _ => {
            let _ = address;
        }
    }
}

impl Default for Segment {
    #[inline]
    fn default() -> Segment {
        Segment {
            start: NonNull::dangling(),
            filled: 0,
            capacity: 0,
            hidden: 0,
            reference: None,
        }
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment")
            .field("filled", &self.filled)
            .field("spare", &self.spare_len())
            .finish()
    }
}
