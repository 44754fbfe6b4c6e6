//! One record on its way into a segment.

use std::{fmt, io};

use bytes::BufMut;
use bytes::buf::UninitSlice;

use super::segment::Segment;

const LENGTH_BYTES: usize = size_of::<u32>();
/// Far enough ahead that the line is in cache when the writer gets there.
const PREFETCH_BYTES: usize = 256;
const MAX_PREFETCH_BYTES: usize = 2048;
const LINE_BYTES: usize = 64;

/// Room for one record, in the segment from which it will be sent.
///
/// Write to it with [`Write`](io::Write) or [`BufMut`], then [`commit`](Self::commit). Only what
/// was written is sent. A slot that is dropped or forgotten sends nothing. One that is lent to a
/// closure is committed by the lender.
///
/// A slot never grows. Past its end `write` is short, `write_all` fails, and `BufMut` panics.
// `ringweir` exports this type, so its public methods and traits are part of that crate's promise.
#[must_use = "a slot sends nothing until it is committed"]
pub struct Slot<'a> {
    segment: &'a mut Segment,
    records: &'a mut u32,
    bytes: &'a mut u64,
    /// Offsets into the segment's spare bytes: `start <= next <= end <= spare_len`.
    start: usize,
    next: usize,
    end: usize,
    /// The bits of the prefix above the length.
    tag: u32,
}

impl Segment {
    /// Prefetches where the record after one of `len` bytes will go, for a writer of many segments,
    /// whom no hardware prefetcher follows. That is two lines for a small record, and the length of
    /// a large one.
    #[inline(always)]
    pub fn prefetch_behind(&self, len: usize) {
        self.prefetch_spare(len + PREFETCH_BYTES - LINE_BYTES);
        self.prefetch_spare(len + PREFETCH_BYTES);
        if len > 2 * LINE_BYTES {
            for line in 1..=len.min(MAX_PREFETCH_BYTES) / LINE_BYTES + 1 {
                self.prefetch_spare(len + line * LINE_BYTES);
            }
        }
    }

    /// Makes a slot of `len` spare bytes, behind a little-endian `u32` if there is a `tag`: that
    /// and the length, joined by bitwise or. Its commit counts towards `records` and `bytes`.
    ///
    /// # Panics
    /// If fewer bytes are spare.
    #[inline]
    pub fn slot<'a>(
        &'a mut self,
        len: usize,
        tag: Option<u32>,
        records: &'a mut u32,
        bytes: &'a mut u64,
    ) -> Slot<'a> {
        let start = if tag.is_some() { LENGTH_BYTES } else { 0 };
        let end = len
            .checked_add(start)
            .filter(|end| *end <= self.spare_len())
            .expect("fewer bytes are spare");
        Slot {
            segment: self,
            records,
            bytes,
            start,
            next: start,
            end,
            tag: tag.unwrap_or(0),
        }
    }
}

impl Slot<'_> {
    /// How many bytes have been written.
    #[inline]
    pub fn written(&self) -> usize {
        self.next - self.start
    }

    /// How many more bytes fit.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.end - self.next
    }

    /// The bytes not yet written, for an encoder that wants a slice.
    ///
    /// They hold whatever the segment last carried, perhaps for another peer. Overwrite all that
    /// you [`advance`](Self::advance) over.
    #[inline]
    pub fn raw_spare(&mut self) -> &mut [u8] {
        // SAFETY: the offsets are in order and within the spare bytes, which cannot change while
        // the slot borrows the segment.
        unsafe {
            self.segment
                .spare_mut()
                .get_unchecked_mut(self.next..self.end)
        }
    }

    /// Counts the first `len` bytes of [`raw_spare`](Self::raw_spare) as written.
    ///
    /// # Panics
    /// If it has fewer.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.remaining(), "the slot has fewer bytes left");
        self.next += len;
    }

    /// Queues what was written as one record.
    #[inline]
    pub fn commit(self) {
        let length = (self.tag | self.written() as u32).to_le_bytes();
        // SAFETY: `next <= end <= spare_len`, and the borrow has kept the segment as it was. A
        // `start` above 0 is `LENGTH_BYTES`, so that many are spare; an array needs no alignment.
        unsafe {
            let spare = self.segment.spare_ptr();
            std::hint::assert_unchecked(self.next <= self.segment.spare_len());
            self.segment.advance(self.next);
            if self.start > 0 {
                spare.cast::<[u8; LENGTH_BYTES]>().write(length);
            }
        }
        *self.records += 1;
        *self.bytes += self.next as u64;
    }
}

impl io::Write for Slot<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.raw_spare().write(bytes)?;
        self.next += len;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

// SAFETY: `chunk_mut` is always the whole remainder, and `advance_mut` checks its bound. The bytes
// are initialised, and an `UninitSlice` gives safe code no way to undo that.
unsafe impl BufMut for Slot<'_> {
    #[inline]
    fn remaining_mut(&self) -> usize {
        self.remaining()
    }

    #[inline]
    unsafe fn advance_mut(&mut self, len: usize) {
        self.advance(len);
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut UninitSlice {
        UninitSlice::new(self.raw_spare())
    }

    #[inline]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.raw_spare()[..bytes.len()].copy_from_slice(bytes);
        self.next += bytes.len();
    }
}

impl fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot")
            .field("written", &self.written())
            .field("remaining", &self.remaining())
            .finish()
    }
}
