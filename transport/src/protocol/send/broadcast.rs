//! Records that go to all of a partition's channels, from one shared segment, unless they `skip`.
//!
//! At any moment either the broadcast segment or the channels' own have unflushed records, never
//! both. That keeps each channel's order.

use ringweir_engine::{Segment, Slice};

use super::flush::OpenOwner;
use super::queue::QueuedData;
use super::{Records, Senders};
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::frame::{Ending, Form};
use crate::{OutChannel, Refused};

impl Senders {
    pub(super) fn prepare_broadcast(
        &mut self,
        cx: &mut Context,
        key: Key,
        len: usize,
    ) -> Result<(), Refused> {
        let partition = self.partitions.get(key).ok_or(Refused::Ended)?;
        if self.written >= self.budget_end {
            self.flush_all(cx);
        } else if partition.open.is_hot(key, len) && !partition.members.is_empty() {
            return Ok(());
        }
        let open = &self.partitions[key].open;
        if self.partitions[key].skips {
            self.prepare_skipping(cx, key, len)?;
        } else if !open.whole && open.fits(len) {
            self.admit_broadcast(cx, key, 0)?;
        } else {
            let segment = self.next_broadcast_segment(cx, key)?;
            let partition = &mut self.partitions[key];
            let members = partition.members.iter();
            let seal_bytes = members.map(|it| self.channels[*it].seal_bytes()).min();
            (partition.open).start(segment, len, seal_bytes.unwrap_or(u32::MAX));
        }
        let open = &mut self.partitions[key].open;
        self.unflushed.mark(open, OpenOwner::Broadcast(key), cx.now);
        Ok(())
    }

    /// Checks that every channel takes `segments` more: a broadcast goes to all or to none.
    fn admit_broadcast(
        &mut self,
        cx: &mut Context,
        key: Key,
        segments: u32,
    ) -> Result<(), Refused> {
        self.partitions.get(key).ok_or(Refused::Ended)?;
        let mut place = 0;
        while let Some(&member) = self.partitions[key].members.get(place) {
            self.writable(member)?;
            self.flush_before_foreign(cx, member);
            match self.admit(cx, member, segments) {
                Ok(()) => place += 1,
                Err(Refused::Full) => self.end_or_await_laggard(cx, member)?,
                Err(_) if self.end_if_silent(cx, member) => {}
                Err(busy) => return Err(busy),
            }
        }
        (place > 0).then_some(()).ok_or(Refused::Ended)
    }

    /// Ends a channel that has held up a broadcast for its partition's limit. Until then, the
    /// broadcast is refused.
    fn end_or_await_laggard(&mut self, cx: &mut Context, key: Key) -> Result<(), Refused> {
        let channel = &mut self.channels[key];
        let limit = self.partitions[channel.partition].lag_limit;
        if !limit.is_some_and(|limit| channel.has_lagged(cx, key, limit)) {
            channel.refuse_full(cx);
            return Err(Refused::Lagging(OutChannel { key, core: cx.id }));
        }
        self.end_laggard(cx, key);
        Ok(())
    }

    /// Ends a channel whose link holds up a broadcast, if its peer has been silent for the limit. A
    /// dead peer leaves its channel's credit unused, so the credit does not show it.
    fn end_if_silent(&mut self, cx: &mut Context, key: Key) -> bool {
        let channel = &mut self.channels[key];
        let limit = self.partitions[channel.partition].lag_limit;
        let is_silent = limit.is_some_and(|limit| channel.is_silent(cx, key, limit));
        if is_silent {
            self.end_laggard(cx, key);
        }
        is_silent
    }

    fn end_laggard(&mut self, cx: &mut Context, key: Key) {
        cx.counters.lagged_channels.add(1);
        self.abort(cx, key, Ending::Lagged);
    }

    /// Gives up the broadcast segment, and takes a new one if every channel has room for it.
    pub(super) fn next_broadcast_segment(
        &mut self,
        cx: &mut Context,
        key: Key,
    ) -> Result<Segment, Refused> {
        let partition = self.partitions.get_mut(key).ok_or(Refused::Ended)?;
        if partition.skips {
            return self.take_own_segment(cx, key);
        }
        let was_open = partition.open.segment.is_attached();
        if let Some(data) = partition.open.cut(true) {
            self.enqueue_broadcast(cx, key, data);
        } else if was_open {
            // The seals bring the acknowledgements that free the segment.
            for place in 0..partition.members.len() {
                let member = self.partitions[key].members[place];
                if self.channels[member].large_remaining == 0 {
                    self.close_open(cx, member);
                }
            }
        }
        self.admit_broadcast(cx, key, 1)?;
        let partition = &mut self.partitions[key];
        if let Some(segment) = partition.take_for_broadcast(cx, &self.channels, key) {
            return Ok(segment);
        }
        // The segments are in the queues, and the longest of those keeps the oldest.
        let members = partition.members.iter().copied();
        let longest = members.max_by_key(|member| self.channels[*member].uncredited());
        let longest = longest.ok_or(Refused::Ended)?;
        let channel = &mut self.channels[longest];
        let refused = partition.refuse_for_segment(cx, channel, longest);
        if channel.uncredited() > 0 || channel.blocked {
            self.end_or_await_laggard(cx, longest)?;
        } else {
            // With credit for all that is queued, the segments wait for some link.
            for place in (0..partition.members.len()).rev() {
                self.end_if_silent(cx, self.partitions[key].members[place]);
            }
        }
        Err(refused)
    }

    #[inline]
    pub(super) fn flush_broadcast(&mut self, cx: &mut Context, key: Key) {
        let partition = &mut self.partitions[key];
        if partition.skips {
            self.copy_own_segment(cx, key);
        } else if let Some(data) = partition.open.cut(false) {
            self.enqueue_broadcast(cx, key, data);
        }
    }

    /// Broadcasts one record that already lies in a segment. `take` is called only on success.
    pub(super) fn broadcast_slice(
        &mut self,
        cx: &mut Context,
        key: Key,
        form: Form,
        take: impl FnOnce() -> Slice,
    ) -> Result<(), Refused> {
        let skips = self.partitions.get(key).ok_or(Refused::Ended)?.skips;
        self.flush_broadcast(cx, key);
        if skips {
            self.admit_skipping(cx, key)?;
            let (bytes, count, written) = (&*take(), 1, cx.now);
            self.copy_to_all(
                cx,
                key,
                Records {
                    bytes,
                    form,
                    count,
                    written,
                },
            );
        } else {
            self.admit_broadcast(cx, key, 1)?;
            self.enqueue_broadcast(cx, key, QueuedData::new(take(), form, 1, cx.now));
        }
        Ok(())
    }

    fn enqueue_broadcast(&mut self, cx: &mut Context, key: Key, data: QueuedData) {
        for place in 0..self.partitions[key].members.len() {
            let copy = QueuedData {
                bytes: data.bytes.clone(),
                handover: false,
                ..data
            };
            self.enqueue(cx, self.partitions[key].members[place], copy);
        }
    }
}
