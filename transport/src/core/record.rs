//! Received bytes, read where they landed.

use std::fmt;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::atomic::Ordering;

use bytes::Bytes;
use ringweir_engine::Slice;

use super::Core;
use super::gate::{Cursor, RETAINED};
use crate::InChannel;

/// A record, borrowed from its [`Gate`](crate::Gate). It dereferences to its bytes.
///
/// It does not borrow the core, so a reply can be written while it is held.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) cursor: &'a Cursor,
}

impl<'a> Record<'a> {
    /// Its bytes, for as long as the gate is borrowed. A dereference lasts only as long as `self`.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The channel that it came on.
    #[inline]
    pub fn channel(&self) -> InChannel {
        self.cursor.channel
    }

    /// That channel's number in its gate: 0 for the first that joined, and so on.
    #[inline]
    pub fn index(&self) -> usize {
        self.cursor.index as usize
    }

    /// Keeps the record, with no copy. Its whole segment stays in use, and is not credited again,
    /// until the last record kept from it is dropped.
    ///
    /// Small records share a segment that no channel's credit covers. So once one has been retained, the
    /// later small records of its channel are copied to that channel's own segments as they arrive.
    #[inline]
    #[must_use]
    pub fn retain(&self) -> OwnedRecord {
        self.cursor.span_stamp.store(RETAINED, Ordering::Relaxed);
        let start = self.bytes.as_ptr().addr() - self.cursor.bytes.as_ptr().addr();
        OwnedRecord(self.cursor.bytes.slice(start..start + self.bytes.len()))
    }
}

/// A piece of a record that is larger than a segment. It dereferences to a [`Record`].
///
/// A channel's chunks come in order, but other channels' items may come between them.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub(super) piece: Record<'a>,
    /// 1 if it completes its record. With a `bool` here, an `Item` is moved in overlapping parts, and
    /// each read of a record stalls on them.
    pub(super) last: usize,
}

impl Chunk<'_> {
    /// Whether this piece completes its record.
    pub fn is_last(&self) -> bool {
        self.last == 1
    }

    /// Appends the piece to `record`, and gives whether that is now complete. The copy is counted
    /// in the metrics. No record grows past `ringweir.limits.record-size`.
    pub fn gather(&self, core: &Core, record: &mut Vec<u8>) -> bool {
        record.extend_from_slice(&self.piece);
        (core.protocol.recv).count_gather(&core.protocol.cx, self.channel().key, self.len());
        self.is_last()
    }
}

impl<'a> Deref for Chunk<'a> {
    type Target = Record<'a>;

    fn deref(&self) -> &Record<'a> {
        &self.piece
    }
}

/// A record that was retained. It may cross threads and outlive its node, and clones share it.
///
/// Dropping the last reference to its segment, on any thread, returns the credit. A forked child has
/// no segments: it may drop the records that it inherits, but their bytes read as zeros.
#[derive(Clone, Default)]
pub struct OwnedRecord(pub(crate) Slice);

impl OwnedRecord {
    /// Shares a part of the record.
    ///
    /// # Panics
    /// If the range is reversed or runs past the end.
    #[must_use]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> OwnedRecord {
        let bounds: (Bound<usize>, Bound<usize>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        let part = &self.0[bounds];
        let start = part.as_ptr().addr() - self.0.as_ptr().addr();
        OwnedRecord(self.0.slice(start..start + part.len()))
    }
}

/// No bytes are copied, though `Bytes` allocates a small header.
impl From<OwnedRecord> for Bytes {
    fn from(record: OwnedRecord) -> Bytes {
        Bytes::from_owner(record.0)
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl Deref for OwnedRecord {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Record<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Chunk<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for OwnedRecord {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("channel", &self.channel())
            .field("len", &self.len())
            .finish()
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedRecord")
            .field("len", &self.len())
            .finish()
    }
}
