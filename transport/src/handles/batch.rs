//! Records that arrived together, kept where they landed.

use std::{fmt, iter, mem};

use bytes::Bytes;
use ringweir_engine::Slice;

use crate::wire::record_at;

/// Records from [`Reader::recv_batch`](super::Reader::recv_batch), to read or to
/// [`forward`](super::Writer::forward). It may cross threads, and clones share it.
///
/// Like the `Bytes` of a record, it keeps a segment and so a credit of its channel in use, and a
/// forked child must not read it.
#[derive(Clone)]
pub struct Batch(pub(super) Records);

#[derive(Clone)]
pub(super) enum Records {
    /// Each behind its length.
    Packed(Slice),
    /// One record with no length before it.
    Whole(Slice),
    /// One record that was gathered on the heap.
    Large(Bytes),
}

impl Batch {
    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let (packed, one): (&[u8], Option<&[u8]>) = match &self.0 {
            Records::Packed(packed) => (packed, None),
            Records::Whole(record) => (&[], Some(record)),
            Records::Large(record) => (&[], Some(record)),
        };
        let mut offset = 0;
        iter::from_fn(move || {
            let record = record_at(packed, offset)?;
            offset = record.end;
            Some(&packed[record])
        })
        .chain(one)
    }

    /// Takes off the first record as a batch of its own, so that each can go another way.
    pub fn pop_front(&mut self) -> Option<Batch> {
        let Records::Packed(packed) = &mut self.0 else {
            return Some(mem::replace(self, Batch(Records::Packed(Slice::default()))));
        };
        let end = record_at(packed, 0)?.end;
        let first = packed.slice(0..end);
        packed.advance(end);
        if packed.is_empty() {
            // Lets go of the segment.
            *packed = Slice::default();
        }
        Some(Batch(Records::Packed(first)))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").finish_non_exhaustive()
    }
}
