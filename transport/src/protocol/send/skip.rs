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

use super::queue::Entry;
use super::{Senders, broadcast};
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

pub(crate) fn set(send: &mut Senders, cx: &mut Context, key: Key, skips: bool) {
    broadcast::flush(send, cx, key);
    let partition = &mut send.partitions[key];
    if std::mem::replace(&mut partition.skips, skips) == skips {
        return;
    }
    let was_shared = skips && partition.open.segment.is_attached();
    partition.open.cut(true);
    for place in 0..send.partitions[key].members.len() {
        let member = send.partitions[key].members[place];
        // The seals bring the acknowledgements that free the shared segment.
        if was_shared && send.channels[member].large_remaining == 0 {
            send.close_open(cx, member);
        }
        // A writer that waits for this channel need not any more.
        send.channels[member].on_queue_shorter(cx, member);
    }
}

/// Checks that the partition has a channel, and flushes what each has been sent by itself.
pub(super) fn admit(send: &mut Senders, cx: &mut Context, key: Key) -> Result<(), Refused> {
    let count = send.partitions[key].members.len();
    for place in 0..count {
        let member = send.partitions[key].members[place];
        send.writable(member)?;
        send.flush_open(cx, member);
    }
    (count > 0).then_some(()).ok_or(Refused::Ended)
}

/// Makes room for a record of `len` bytes in the partition's own segment.
pub(super) fn prepare(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
    len: usize,
) -> Result<(), Refused> {
    let open = &send.partitions[key].open;
    if !open.whole && open.fits(len) {
        return admit(send, cx, key);
    }
    let segment = take_segment(send, cx, key)?;
    send.partitions[key].open.start(segment, len, u32::MAX);
    Ok(())
}

/// Empties the partition's own segment and takes it, or another if a `Buffer` has that one.
pub(super) fn take_segment(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
) -> Result<Segment, Refused> {
    admit(send, cx, key)?;
    flush(send, cx, key);
    let partition = &mut send.partitions[key];
    if partition.open.segment.is_attached() {
        return Ok(std::mem::take(&mut partition.open.segment));
    }
    let segment = partition.take_for_broadcast(cx, &send.channels, key);
    let first = partition.members[0];
    segment.ok_or_else(|| partition.refuse_for_segment(cx, &mut send.channels[first], first))
}

/// A segment for a publisher on another thread to write in.
pub(crate) fn lend_segment(send: &mut Senders, cx: &mut Context, key: Key) -> Option<Segment> {
    let partition = &mut send.partitions[key];
    let segment = partition.take_for_broadcast(cx, &send.channels, key);
    partition.waiting_publisher = segment.is_none().then_some(key);
    segment
}

/// Flushes the partition's own segment, which it keeps.
#[inline(never)]
pub(super) fn flush(send: &mut Senders, cx: &mut Context, key: Key) {
    let open = &mut send.partitions[key].open;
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
        copy_to_all(send, cx, key, records);
        segment.clear();
        send.partitions[key].open.segment = segment;
    }
}

pub(crate) fn copy_to_all(send: &mut Senders, cx: &mut Context, key: Key, records: Records<'_>) {
    for place in 0..send.partitions[key].members.len() {
        let (member, mut rest) = (send.partitions[key].members[place], records);
        if !is_in_gap(send, member) {
            copy_to_channel(send, cx, member, &mut rest);
        }
        if rest.count > 0 {
            add_to_gap(send, cx, member, rest.count.into(), 0);
        }
    }
}

/// Queues as many of `records` as the channel has room for.
fn copy_to_channel(send: &mut Senders, cx: &mut Context, key: Key, records: &mut Records<'_>) {
    let bytes = records.bytes.len();
    while records.count > 0 && make_room(send, cx, key, records) {
        let open = &mut send.opens[key];
        open.records += records.move_to(&mut open.segment);
        open.since = records.written;
        send.flush_open(cx, key);
    }
    let channel = &send.channels[key];
    (cx.links).count_copy(channel.end.link, bytes - records.bytes.len());
    // Nothing is refused, so this is all that tells a spinning core to send now.
    cx.flush_now |= channel.priority || channel.uncredited() > 0;
}

/// Makes the channel's open segment take the first of `records`. Returns false if it is full.
fn make_room(send: &mut Senders, cx: &mut Context, key: Key, records: &Records<'_>) -> bool {
    let (len, is_whole) = (records.first_len(), records.form == Form::Whole);
    let open = &send.opens[key];
    if !is_whole && !open.whole && open.fits(len) {
        return send.channels[key].has_room(cx, 0);
    }
    send.close_open(cx, key);
    let channel = &mut send.channels[key];
    // A window that has grown earns nothing here, or channels that were once quick could take
    // the segments of those that still are.
    let need = match channel.uncredited() {
        0 => Need::Earned,
        _ => Need::Speculative,
    };
    let partition = &mut send.partitions[channel.partition];
    let segment = (channel.has_room(cx, 1)).then(|| partition.take(cx, channel, key, need));
    let Some(segment) = segment.flatten() else {
        return false;
    };
    debug_assert!(is_whole || len + RECORD_PREFIX <= segment.spare_len());
    send.opens[key].start(segment, len, channel.seal_bytes());
    send.opens[key].whole = is_whole;
    true
}

pub(super) fn is_in_gap(send: &mut Senders, key: Key) -> bool {
    let last = send.entries.back_mut(&send.channels[key].queue.ordered);
    matches!(last, Some(Entry::Event(ChannelEvent::Skipped { .. })))
}

/// Adds to the gap at the end of the channel's queue, or starts one.
pub(super) fn add_to_gap(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
    more_records: u64,
    more_events: u64,
) {
    let counted = cx.counters.skipped_records.get();
    (cx.counters.skipped_records).set(counted.saturating_add(more_records));
    #[cfg(test)]
    {
        let unqueued = more_records + more_events - u64::from(!is_in_gap(send, key));
        send.channels[key].items_skipped += unqueued;
    }
    let last = send.entries.back_mut(&send.channels[key].queue.ordered);
    if let Some(Entry::Event(ChannelEvent::Skipped { records, events })) = last {
        *records = records.saturating_add(more_records);
        *events = events.saturating_add(more_events);
        return;
    }
    send.close_open(cx, key);
    let (records, events) = (more_records, more_events);
    let (gap, channel) = (
        ChannelEvent::Skipped { records, events },
        &mut send.channels[key],
    );
    channel.events_queued[ORDERED] += 1;
    channel.queue.push(&mut send.entries, Entry::Event(gap));
    channel.mark_ready(cx, key);
    cx.flush_now = true;
}

/// Ends a channel that has come to a gap, of which its receiver is too old to be told.
#[cold]
pub(super) fn end_at_gap(send: &mut Senders, cx: &mut Context, key: Key) {
    let channel = &mut send.channels[key];
    channel.ready = false;
    let message = format!(
        "channel {:?} broke: its consumer lagged behind a broadcast, and its Ringweir is too \
         old to be told of skipped records. Upgrade it",
        channel.end.name()
    );
    cx.counters.lagged_channels.add(1);
    let error = Error::new(ErrorKind::Lagged, message);
    send.end(cx, key, Ending::Lagged, Err(error));
}
