//! Events and barriers on their way into a channel's queue.
//!
//! Ordered events, priority events and barriers each have their own slots, so that a flood of one
//! kind cannot keep out another.

use super::queue::Entry;
use super::{SendChannel, Senders, Target, broadcast, skip};
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::frame::{Frame, ORDERED, PRIORITY};
use crate::{ChannelEvent, Refused};

/// Aligned barriers that a channel holds before the first is resumed.
const BARRIER_SLOTS: u8 = 8;

impl SendChannel {
    /// Tells the channel's gate of a cancelled barrier, if the channel has a gate yet.
    pub(super) fn send_cancellation(&self, cx: &mut Context, cancelled: Option<u64>) {
        if let Some(barrier) = cancelled.filter(|_| self.end.paired && self.end.is_open()) {
            let channel = self.end.id;
            (cx.links).send_control(self.end.link, Frame::CancelBarrier { channel, barrier });
        }
    }
}

impl Senders {
    pub(crate) fn emit(
        &mut self,
        cx: &mut Context,
        target: Target,
        event: ChannelEvent,
        priority: bool,
    ) -> Result<(), Refused> {
        let class = if priority { PRIORITY } else { ORDERED };
        let slots = cx.event_slots()[class];
        let is_full = |channel: &SendChannel| u32::from(channel.events_queued[class]) >= slots;
        let push =
            |send: &mut Senders, cx: &mut Context, key| send.push_event(cx, key, event, class);
        let partition = match target {
            Target::Broadcast(key) if self.partitions.get(key).is_some_and(|it| it.skips) => key,
            _ => return self.push_to_all(cx, target, is_full, push),
        };
        skip::admit(self, cx, partition)?;
        broadcast::flush(self, cx, partition);
        let (records, events) = match event {
            ChannelEvent::Skipped { records, events } => (records, events),
            _ => (0, 1),
        };
        for place in 0..self.partitions[partition].members.len() {
            let key = self.partitions[partition].members[place];
            if is_full(&self.channels[key]) || (!priority && skip::is_in_gap(self, key)) {
                skip::add_to_gap(self, cx, key, records, events);
            } else {
                push(self, cx, key);
            }
        }
        Ok(())
    }

    fn push_event(&mut self, cx: &mut Context, key: Key, event: ChannelEvent, class: usize) {
        // A gap goes through the queue, where it can grow, and is kept from a peer that is too old.
        let is_gap = matches!(event, ChannelEvent::Skipped { .. });
        if class == ORDERED && !is_gap && self.emit_in_run(cx, key, event) {
            return;
        }
        broadcast::flush(self, cx, self.channels[key].partition);
        self.flush_open(cx, key);
        let channel = &mut self.channels[key];
        channel.events_queued[class] += 1;
        if class == PRIORITY {
            let entry = Entry::PriorityEvent {
                event,
                records_before: channel.records_queued,
                barriers_before: channel.barriers_written,
            };
            self.entries.push_back(&mut channel.queue.urgent, entry);
        } else {
            channel.queue.push(&mut self.entries, Entry::Event(event));
        }
        channel.mark_ready(cx, key);
    }

    pub(crate) fn barrier(
        &mut self,
        cx: &mut Context,
        partition: Key,
        barrier: u64,
    ) -> Result<(), Refused> {
        if Some(barrier) <= self.partitions[partition].last_barrier {
            return Err(Refused::StaleBarrier);
        }
        broadcast::flush(self, cx, partition);
        let is_full = |it: &SendChannel| {
            it.barriers_written.wrapping_sub(it.barriers_passed) >= BARRIER_SLOTS
        };
        self.push_to_all(
            cx,
            Target::Broadcast(partition),
            is_full,
            |send, cx, key| {
                send.close_open(cx, key);
                let channel = &mut send.channels[key];
                channel.barriers_written = channel.barriers_written.wrapping_add(1);
                channel
                    .queue
                    .push(&mut send.entries, Entry::Barrier(barrier));
                channel.mark_ready(cx, key);
            },
        )?;
        self.partitions[partition].last_barrier = Some(barrier);
        Ok(())
    }

    /// The cancellation goes around the queues, since the barrier may be what blocks them.
    pub(crate) fn cancel_barrier(&mut self, cx: &mut Context, partition: Key, barrier: u64) {
        let partition = &mut self.partitions[partition];
        partition.cancelled_barrier = Some(barrier).max(partition.cancelled_barrier);
        // A channel that was finished is no member any more, but may still wait at the barrier.
        for &key in &*partition.ends {
            self.channels[key].send_cancellation(cx, partition.cancelled_barrier);
        }
    }

    /// Calls `push` for each channel that `target` stands for, or for none if one of them is full.
    fn push_to_all(
        &mut self,
        cx: &mut Context,
        target: Target,
        is_full: impl Fn(&SendChannel) -> bool,
        push: impl Fn(&mut Senders, &mut Context, Key),
    ) -> Result<(), Refused> {
        let admit = |send: &mut Senders, cx: &mut Context, key| match send.writable(key)? {
            channel if is_full(channel) => Err(channel.refuse_full(cx)),
            _ => Ok(()),
        };
        let Target::Broadcast(partition) = target else {
            return self.route(target, |send, key| {
                admit(send, cx, key).map(|()| push(send, cx, key))
            });
        };
        let count = self
            .partitions
            .get(partition)
            .map_or(0, |it| it.members.len());
        for place in 0..count {
            admit(self, cx, self.partitions[partition].members[place])?;
        }
        for place in 0..count {
            push(self, cx, self.partitions[partition].members[place]);
        }
        (count > 0).then_some(()).ok_or(Refused::Ended)
    }
}
