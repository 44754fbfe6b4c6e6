//! Broadcasts that skip a channel which is full, and tell its reader how much it missed.
//!
//! Such a broadcast shares no segment: one that was slow or dead would keep it from the writer and
//! the others. Records gather in a segment that never leaves the partition, and a flush copies them
//! to each channel's own, so a channel can hold up nothing but itself.
//!
//! A gap is a `Skipped` event at the end of the channel's queue, and grows for as long as it is
//! there. So a slow reader gets long stretches with few gaps, and learns of the last gap even if
//! nothing follows it.

use ringweir_engine::{Need, Segment};

use super::Senders;
use super::queue::Entry;
use crate::protocol::context::Context;
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::{Ending, Form, ORDERED};
use crate::wire::{RECORD_PREFIX, record_at};
use crate::{ChannelEvent, Error, ErrorKind, Refused};

/// Records to be copied, as they lie in a segment.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) form: Form,
    pub(crate) count: u32,
    pub(crate) written: Time,
}

impl Records<'_> {
    /// The length of the first record.
    fn first_len(&self) -> usize {
        match self.form {
            Form::Packed => record_at(self.bytes, 0).map_or(0, |record| record.len()),
            _ => self.bytes.len(),
        }
    }

    /// Moves the records that fit to `segment`, and returns how many they were. The first must fit.
    fn move_to(&mut self, segment: &mut Segment) -> u32 {
        let (mut len, mut count) = (self.bytes.len(), self.count);
        if self.form == Form::Bare {
            segment.extend_from_slice(&(len as u32).to_le_bytes());
        } else if len > segment.spare_len() {
            (len, count) = (0, 0);
            while let Some(record) = record_at(&self.bytes[..segment.spare_len()], len) {
                (len, count) = (record.end, count + 1);
            }
        }
        segment.extend_from_slice(&self.bytes[..len]);
        (self.bytes, self.count) = (&self.bytes[len..], self.count - count);
        count
    }
}

impl Senders {
    pub(crate) fn set_skipping(&mut self, cx: &mut Context, key: Key, skips: bool) {
        self.flush_broadcast(cx, key);
        let partition = &mut self.partitions[key];
        if std::mem::replace(&mut partition.skips, skips) == skips {
            return;
        }
        let was_shared = skips && partition.open.segment.is_attached();
        partition.open.cut(true);
        for place in 0..self.partitions[key].members.len() {
            let member = self.partitions[key].members[place];
            // The seals bring the acknowledgements that free the shared segment.
            if was_shared && self.channels[member].large_remaining == 0 {
                self.close_open(cx, member);
            }
            // A writer that waits for this channel need not any more.
            self.channels[member].on_queue_shorter(cx, member);
        }
    }

    /// Checks that the partition has a channel, and flushes what each has been sent by itself.
    pub(super) fn admit_skipping(&mut self, cx: &mut Context, key: Key) -> Result<(), Refused> {
        let count = self.partitions[key].members.len();
        for place in 0..count {
            let member = self.partitions[key].members[place];
            self.writable(member)?;
            self.flush_open(cx, member);
        }
        (count > 0).then_some(()).ok_or(Refused::Ended)
    }

    /// Makes room for a record of `len` bytes in the partition's own segment.
    pub(super) fn prepare_skipping(
        &mut self,
        cx: &mut Context,
        key: Key,
        len: usize,
    ) -> Result<(), Refused> {
        let open = &self.partitions[key].open;
        if !open.whole && open.fits(len) {
            return self.admit_skipping(cx, key);
        }
        let segment = self.take_own_segment(cx, key)?;
        self.partitions[key].open.start(segment, len, u32::MAX);
        Ok(())
    }

    /// Empties the partition's own segment and takes it, or another if a `Buffer` has that one.
    pub(super) fn take_own_segment(
        &mut self,
        cx: &mut Context,
        key: Key,
    ) -> Result<Segment, Refused> {
        self.admit_skipping(cx, key)?;
        self.copy_own_segment(cx, key);
        let partition = &mut self.partitions[key];
        if partition.open.segment.is_attached() {
            return Ok(std::mem::take(&mut partition.open.segment));
        }
        let segment = partition.take_for_broadcast(cx, &self.channels, key);
        let first = partition.members[0];
        segment.ok_or_else(|| partition.refuse_for_segment(cx, &mut self.channels[first], first))
    }

    /// A segment for a publisher on another thread to write in.
    pub(crate) fn lend_own_segment(&mut self, cx: &mut Context, key: Key) -> Option<Segment> {
        let partition = &mut self.partitions[key];
        let segment = partition.take_for_broadcast(cx, &self.channels, key);
        partition.waiting_publisher = segment.is_none().then_some(key);
        segment
    }

    /// Flushes the partition's own segment, which it keeps.
    #[inline(never)]
    pub(super) fn copy_own_segment(&mut self, cx: &mut Context, key: Key) {
        let open = &mut self.partitions[key].open;
        open.hot_for = 0;
        let count = std::mem::take(&mut open.records);
        if count > 0 {
            let mut segment = std::mem::take(&mut open.segment);
            let records = Records {
                bytes: segment.filled(),
                form: if open.whole {
                    Form::Whole
                } else {
                    Form::Packed
                },
                count,
                written: open.since,
            };
            self.copy_to_all(cx, key, records);
            segment.clear();
            self.partitions[key].open.segment = segment;
        }
    }

    pub(crate) fn copy_to_all(&mut self, cx: &mut Context, key: Key, records: Records<'_>) {
        for place in 0..self.partitions[key].members.len() {
            let (member, mut rest) = (self.partitions[key].members[place], records);
            if !self.is_in_gap(member) {
                self.copy_to_channel(cx, member, &mut rest);
            }
            if rest.count > 0 {
                self.skip(cx, member, rest.count.into(), 0);
            }
        }
    }

    /// Queues as many of `records` as the channel has room for.
    fn copy_to_channel(&mut self, cx: &mut Context, key: Key, records: &mut Records<'_>) {
        let bytes = records.bytes.len();
        while records.count > 0 && self.make_room(cx, key, records) {
            let open = &mut self.opens[key];
            open.records += records.move_to(&mut open.segment);
            open.since = records.written;
            self.flush_open(cx, key);
        }
        let channel = &self.channels[key];
        (cx.links).count_copy(channel.end.link, bytes - records.bytes.len());
        // Nothing is refused, so this is all that tells a spinning core to send now.
        cx.flush_now |= channel.priority || channel.uncredited() > 0;
    }

    /// Makes the channel's open segment take the first of `records`. Returns false if it is full.
    fn make_room(&mut self, cx: &mut Context, key: Key, records: &Records<'_>) -> bool {
        let (len, is_whole) = (records.first_len(), records.form == Form::Whole);
        let open = &self.opens[key];
        if !is_whole && !open.whole && open.fits(len) {
            return self.channels[key].has_room(cx, 0);
        }
        self.close_open(cx, key);
        let channel = &mut self.channels[key];
        // A window that has grown earns nothing here, or channels that were once quick could take
        // the segments of those that still are.
        let need = match channel.uncredited() {
            0 => Need::Earned,
            _ => Need::Speculative,
        };
        let partition = &mut self.partitions[channel.partition];
        let segment = (channel.has_room(cx, 1)).then(|| partition.take(cx, channel, key, need));
        let Some(segment) = segment.flatten() else {
            return false;
        };
        debug_assert!(is_whole || len + RECORD_PREFIX <= segment.spare_len());
        self.opens[key].start(segment, len, channel.seal_bytes());
        self.opens[key].whole = is_whole;
        true
    }

    pub(super) fn is_in_gap(&mut self, key: Key) -> bool {
        let last = self.entries.back_mut(&self.channels[key].queue.ordered);
        matches!(last, Some(Entry::Event(ChannelEvent::Skipped { .. })))
    }

    /// Adds to the gap at the end of the channel's queue, or starts one.
    pub(super) fn skip(&mut self, cx: &mut Context, key: Key, more_records: u64, more_events: u64) {
        let counted = cx.counters.skipped_records.get();
        (cx.counters.skipped_records).set(counted.saturating_add(more_records));
        #[cfg(test)]
        {
            let unqueued = more_records + more_events - u64::from(!self.is_in_gap(key));
            self.channels[key].items_skipped += unqueued;
        }
        let last = self.entries.back_mut(&self.channels[key].queue.ordered);
        if let Some(Entry::Event(ChannelEvent::Skipped { records, events })) = last {
            *records = records.saturating_add(more_records);
            *events = events.saturating_add(more_events);
            return;
        }
        self.close_open(cx, key);
        let (records, events) = (more_records, more_events);
        let (gap, channel) = (
            ChannelEvent::Skipped { records, events },
            &mut self.channels[key],
        );
        channel.events_queued[ORDERED] += 1;
        channel.queue.push(&mut self.entries, Entry::Event(gap));
        channel.mark_ready(cx, key);
        cx.flush_now = true;
    }

    /// Ends a channel that has come to a gap, of which its receiver is too old to be told.
    #[cold]
    pub(super) fn end_at_gap(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        channel.ready = false;
        let message = format!(
            "channel {:?} broke: its consumer lagged behind a broadcast, and its Ringweir is too \
             old to be told of skipped records. Upgrade it",
            channel.end.name()
        );
        cx.counters.lagged_channels.add(1);
        let error = Error::new(ErrorKind::Lagged, message);
        self.end(cx, key, Ending::Lagged, Err(error));
    }
}
