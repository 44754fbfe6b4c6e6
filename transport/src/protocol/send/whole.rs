//! Writes that bypass the open segment: whole buffers, forwarded records, large records, and the
//! segments that a handle fills on another thread.

use ringweir_engine::{Segment, Slice};

use super::queue::QueuedData;
use super::write::check_len;
use super::{Senders, Target, broadcast};
use crate::Refused;
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::RECORD_PREFIX;
use crate::wire::frame::Form;

impl Senders {
    /// A whole segment for the user to fill, and the channel that it is charged to.
    pub(crate) fn take_buffer(
        &mut self,
        cx: &mut Context,
        target: Target,
    ) -> Result<(Segment, Key), Refused> {
        if let Target::Broadcast(partition) = target {
            return Ok((broadcast::next_segment(self, cx, partition)?, Key::NONE));
        }
        self.route(target, |send, key| {
            let partition = send.writable(key)?.partition;
            broadcast::flush(send, cx, partition);
            send.close_open(cx, key);
            Ok((send.take_segment(cx, key)?, key))
        })
    }

    /// Queues a buffer on the channel that it is charged to, if `target` allows that one. To choose
    /// again would skip a turn of a round robin, and could leave that channel's one promised segment
    /// in the queue of a stalled channel.
    pub(crate) fn send_buffer(
        &mut self,
        cx: &mut Context,
        target: Target,
        charged: Key,
        len: usize,
        mut take: impl FnMut() -> Slice,
    ) -> Result<(), Refused> {
        if let Target::RoundRobin(partition) | Target::LeastBacklog(partition) = target
            && (self.channels.get(charged)).is_some_and(|channel| channel.partition == partition)
            && (self.send_slice(cx, Target::Channel(charged), len, true, &mut take)).is_ok()
        {
            return Ok(());
        }
        self.send_slice(cx, target, len, true, take)
    }

    /// Queues bytes that already lie in a segment as one record. `alone` says that the segment holds
    /// nothing else. `take` returns the `len` bytes, and is called only on success.
    pub(crate) fn send_slice(
        &mut self,
        cx: &mut Context,
        target: Target,
        len: usize,
        alone: bool,
        mut take: impl FnMut() -> Slice,
    ) -> Result<(), Refused> {
        check_len(cx, len)?;
        let shares = !alone && len + RECORD_PREFIX <= cx.settings.segment_bytes;
        let form = if shares { Form::Bare } else { Form::Whole };
        if let Target::Broadcast(partition) = target {
            broadcast::send_slice(self, cx, partition, form, take)?;
        } else {
            self.route(target, |send, key| {
                let partition = send.writable(key)?.partition;
                broadcast::flush(send, cx, partition);
                send.flush_before_foreign(cx, key);
                let opens = !send.channels[key].queue.mirror.fits(len, form);
                send.admit(cx, key, opens.into())?;
                let data = QueuedData::new(take(), form, 1, cx.now);
                send.enqueue(cx, key, data.with_handover(alone));
                Ok(())
            })?;
        }
        self.written += (len + RECORD_PREFIX) as u64;
        Ok(())
    }

    pub(crate) fn begin_large(
        &mut self,
        cx: &mut Context,
        key: Key,
        len: u64,
    ) -> Result<(), Refused> {
        let limit = cx.settings.limits.record_bytes;
        if len > limit {
            return Err(Refused::TooLarge { len, limit });
        }
        let partition = self.writable(key)?.partition;
        broadcast::flush(self, cx, partition);
        if len == 0 {
            return self.send_slice(cx, Target::Channel(key), 0, false, Slice::default);
        }
        self.close_open(cx, key);
        let channel = &mut self.channels[key];
        channel.large_remaining = len;
        channel.large_is_split = len > cx.settings.segment_bytes as u64;
        Ok(())
    }

    /// Writes as much of `bytes` as one chunk takes. A chunk leaves when it is full or the last.
    pub(crate) fn write_large(
        &mut self,
        cx: &mut Context,
        key: Key,
        bytes: &[u8],
    ) -> Result<usize, Refused> {
        let channel = self.channels.get(key).filter(|channel| channel.writable);
        let channel = channel.ok_or(Refused::Ended)?;
        let (is_split, seal_bytes) = (channel.large_is_split, channel.seal_bytes());
        if !self.opens[key].segment.is_attached() {
            let segment = self.take_segment(cx, key)?;
            self.opens[key].start(segment, 0, if is_split { seal_bytes } else { u32::MAX });
        }
        let (channel, segment) = (&mut self.channels[key], &mut self.opens[key].segment);
        let taken = bytes.len().min(segment.spare_len());
        segment.extend_from_slice(&bytes[..taken]);
        channel.large_remaining -= taken as u64;
        self.written += taken as u64;
        if segment.spare_len() == 0 || channel.large_remaining == 0 {
            let (form, records) = match channel.large_remaining {
                0 if is_split => (Form::LastChunk, 1),
                0 => (Form::Whole, 1),
                _ => (Form::Chunk, 0),
            };
            let data = QueuedData::new(std::mem::take(segment).freeze(), form, records, cx.now);
            self.enqueue(cx, key, data.with_handover(true));
        }
        Ok(taken)
    }

    /// One more empty segment for a handle that has `unused` of them, and the size to fill it to.
    ///
    /// It is admitted now, so the records that come back in it are never refused.
    pub(crate) fn prefetch_for_writer(
        &mut self,
        cx: &mut Context,
        key: Key,
        unused: u32,
    ) -> Result<(Segment, u32), Refused> {
        let channel = self.writable(key)?;
        if !channel.has_room(cx, unused + 1) {
            return Err(channel.refuse_full(cx));
        }
        self.admit(cx, key, 1)?;
        let channel = &mut self.channels[key];
        let segment =
            self.partitions[channel.partition].take_ahead_for(cx, channel, key, unused)?;
        Ok((segment, channel.seal_bytes()))
    }

    /// Admits records that a handle forwards. They may open a segment at the receiver.
    pub(crate) fn admit_for_writer(&mut self, cx: &mut Context, key: Key) -> Result<(), Refused> {
        self.writable(key)?;
        self.admit(cx, key, 1)
    }

    /// Queues records from a handle's segment. `first` says that they are the first from it.
    pub(crate) fn queue_from_writer(
        &mut self,
        cx: &mut Context,
        key: Key,
        (bytes, form, records): (Slice, Form, u32),
        first: bool,
    ) {
        if self.writable(key).is_ok() {
            self.written += bytes.len() as u64;
            if form == Form::Packed && self.copy_to_run(cx, key, &bytes) {
                // A handle has no flush, so its records wait for no buffer timeout.
                return cx.links.flush_run(self.channels[key].end.link);
            }
            let data = QueuedData::new(bytes, form, records, cx.now);
            self.enqueue(cx, key, data.with_handover(first));
        }
    }

    /// The handle has let go of its segment, so the receiver can let go of its own.
    pub(crate) fn seal_for_writer(&mut self, cx: &mut Context, key: Key) {
        if self.writable(key).is_ok() {
            self.close_open(cx, key);
        }
    }
}
