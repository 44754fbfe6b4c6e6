//! The shared, read-only view of a segment.

use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::{fmt, slice};

use super::arena::Arena;
use super::header::Reference;

/// Frozen bytes of one segment. A clone shares them, and keeps the arena mapped as this does.
///
/// The default one is empty and has no segment.
#[derive(Clone)]
pub struct Slice {
    start: NonNull<u8>,
    len: usize,
    reference: Option<Reference>,
}

// SAFETY: it shares bytes that nobody writes, as an `Arc<[u8]>` would.
unsafe impl Send for Slice {}
// SAFETY: as above.
unsafe impl Sync for Slice {}

impl Slice {
    /// # Safety
    /// The range is empty, or lies in the referenced segment and overlaps no writer's. `start` is
    /// good for that whole segment, so that neighbours can be joined.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, len: usize, reference: Option<Reference>) -> Self {
        Slice {
            start,
            len,
            reference,
        }
    }

    /// Shares a part of these bytes.
    ///
    /// # Panics
    /// If the range is reversed or runs past the end.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Slice {
        assert!(range.end <= self.len, "the range runs past the end");
        let mut part = self.clone();
        part.truncate(range.end);
        part.advance(range.start);
        part
    }

    /// Drops the first `n` bytes.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline]
    pub fn advance(&mut self, n: usize) {
        assert!(n <= self.len, "the slice has fewer bytes");
        // SAFETY: `n` is within the range, or at its end.
        self.start = unsafe { self.start.add(n) };
        self.len -= n;
    }

    /// Keeps the first `len` bytes, if there are more.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Grows by `next` if that starts where this ends, in the same segment. Else hands it back.
    #[inline]
    pub fn try_join(&mut self, next: Slice) -> Result<(), Slice> {
        let end = self.start.as_ptr().wrapping_add(self.len);
        if end != next.start.as_ptr() || self.reference != next.reference {
            return Err(next);
        }
        self.len += next.len;
        Ok(())
    }

    /// The bytes that it stands for: its own, unless it is an
    /// [outline](crate::PeerHeap::borrow_outlined).
    #[inline]
    pub fn contents(&self) -> &[u8] {
        // SAFETY: as for its own bytes. An outline's contents are as long, and mapped as long.
        unsafe { slice::from_raw_parts(self.start_of_contents().as_ptr(), self.len) }
    }

    /// A view of its [`contents`](Self::contents).
    #[inline(always)]
    pub fn into_contents(mut self) -> Slice {
        self.start = self.start_of_contents();
        self
    }

    #[inline(always)]
    fn start_of_contents(&self) -> NonNull<u8> {
        let Some(reference) = (self.reference()).filter(|it| it.distance_to_contents() != 0) else {
            return self.start;
        };
        let (region, start) = (reference.bytes().cast::<u8>(), self.start.addr().get());
        let offset = start.wrapping_sub(region.addr().get());
        if offset < reference.bytes().len() || self.len == 0 {
            return self.start;
        }
        let offset = offset.wrapping_add(reference.distance_to_contents());
        assert!(offset < reference.bytes().len() && self.len <= reference.bytes().len() - offset);
        // SAFETY: the offset is within the region.
        unsafe { region.add(offset) }
    }

    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Whether its segment is one of `arena`'s.
    #[inline]
    pub fn belongs_to(&self, arena: &Arena) -> bool {
        self.reference().is_some_and(|r| arena.contains(r))
    }

    /// See [`Pools::forbid_pinning`](crate::Pools::forbid_pinning).
    pub(crate) fn may_be_pinned(&self) -> bool {
        self.reference().is_none_or(Reference::may_be_pinned)
    }

    #[inline]
    pub(super) fn reference(&self) -> Option<&Reference> {
        self.reference.as_ref()
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and initialised, and no writer can have them again until
        // this reference is gone.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Slice {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Default for Slice {
    #[inline]
    fn default() -> Slice {
        // SAFETY: the range is empty.
        unsafe { Slice::new(NonNull::dangling(), 0, None) }
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slice").field("len", &self.len).finish()
    }
}
