//! Open segments: all that the path of a single record touches.

use std::ops::{Index, IndexMut};

use ringweir_engine::{Segment, Slot};

use super::queue::QueuedData;
use crate::store::Key;
use crate::time::Time;
use crate::wire::RECORD_PREFIX;
use crate::wire::frame::Form;

/// The segment that records are being written to.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Open {
    pub(super) segment: Segment,
    /// Records written since the last cut.
    pub(super) records: u32,
    /// The owner's stamp while a record that fits may be written with no further check, else 0.
    pub(super) hot_for: u32,
    /// The segment is for one record with no length before it.
    pub(super) whole: bool,
    /// The segment has a record that is too large for a run.
    pub(super) has_large: bool,
    /// Nothing has been cut from it yet.
    uncut: bool,
    /// It is in the list of those that need a flush.
    pub(super) listed: bool,
    /// When the first of `records` was written.
    pub(super) since: Time,
}

impl Open {
    #[inline(always)]
    pub(super) fn slot<'a>(
        &'a mut self,
        len: usize,
        prefixed: bool,
        written: &'a mut u64,
    ) -> Slot<'a> {
        if prefixed {
            self.segment.prefetch_behind(len);
        }
        self.segment
            .slot(len, prefixed.then_some(0), &mut self.records, written)
    }

    #[inline(always)]
    pub(super) fn fits(&self, len: usize) -> bool {
        len.checked_add(RECORD_PREFIX)
            .is_some_and(|needs| needs <= self.segment.spare_len())
    }

    /// Whether `owner` may write a record of `len` bytes with no further check.
    #[inline(always)]
    pub(super) fn is_hot(&self, owner: Key, len: usize) -> bool {
        self.hot_for == owner.stamp && self.fits(len)
    }

    /// Notes that it has left the list of those that need a flush. Returns true.
    pub(super) fn unlist(&mut self) -> bool {
        self.listed = false;
        true
    }

    /// Takes the records written since the last cut. `last` gives up the segment too.
    pub(super) fn cut(&mut self, last: bool) -> Option<QueuedData> {
        self.hot_for = 0;
        let last = last || self.whole;
        self.has_large &= !last;
        if self.records == 0 {
            if last {
                self.segment = Segment::default();
            }
            return None;
        }
        let bytes = if last {
            std::mem::take(&mut self.segment).freeze()
        } else {
            self.segment.split_filled()
        };
        let form = if self.whole {
            Form::Whole
        } else {
            Form::Packed
        };
        let data = QueuedData::new(bytes, form, std::mem::take(&mut self.records), self.since);
        Some(QueuedData {
            seals: last,
            handover: std::mem::take(&mut self.uncut),
            ..data
        })
    }

    /// Starts a new segment for a record of `len` bytes, to be sealed at `seal_bytes`.
    pub(super) fn start(&mut self, mut segment: Segment, len: usize, seal_bytes: u32) {
        self.whole = segment.spare_len() < len + RECORD_PREFIX;
        segment.limit((seal_bytes as usize).max(len + RECORD_PREFIX));
        (self.segment, self.uncut) = (segment, true);
    }
}

/// The channels' open segments, a cache line each, apart from the rest of their state.
#[derive(Default)]
pub(super) struct Opens(Vec<Open>);

impl Opens {
    /// Makes sure that the first `channels` indices have a place.
    pub(super) fn cover(&mut self, channels: usize) {
        if channels > self.0.len() {
            self.0.resize_with(channels, Open::default);
        }
    }

    /// What is at the key's index, which may be another channel's by now.
    #[inline(always)]
    pub(super) fn at(&self, key: Key) -> Option<&Open> {
        self.0.get(key.index as usize)
    }
}

impl Index<Key> for Opens {
    type Output = Open;

    #[inline(always)]
    fn index(&self, key: Key) -> &Open {
        &self.0[key.index as usize]
    }
}

impl IndexMut<Key> for Opens {
    #[inline(always)]
    fn index_mut(&mut self, key: Key) -> &mut Open {
        &mut self.0[key.index as usize]
    }
}
