//! Events and barriers on their way into a channel's queue.
//!
//! Ordered events, priority events and barriers each have their own slots, so that a flood of one
//! kind cannot keep out another.

use super::outbound::Entry;
use super::{Protocol, Target};
use crate::store::Key;
use crate::wire::frame::Frame;
use crate::{ChannelEvent, Refused};

pub(super) const ORDERED: usize = 0;
pub(super) const PRIORITY: usize = 1;
pub(super) const PRIORITY_SLOTS: u32 = 8;
/// Aligned barriers that a channel holds before the first is resumed.
const BARRIER_SLOTS: u8 = 8;

impl Protocol {
    pub(super) fn event_slots(&self) -> [u32; 2] {
        [self.settings.limits.events, PRIORITY_SLOTS]
    }

    pub(crate) fn emit(
        &mut self,
        target: Target,
        event: ChannelEvent,
        priority: bool,
    ) -> Result<(), Refused> {
        let class = if priority { PRIORITY } else { ORDERED };
        let slots = self.event_slots()[class];
        let admit = |protocol: &mut Protocol, key: Key| {
            let full = u32::from(protocol.writable(key)?.events_queued[class]) >= slots;
            if full {
                Err(protocol.refuse_full(key))
            } else {
                Ok(())
            }
        };
        let push = |protocol: &mut Protocol, key: Key| protocol.push_event(key, event, class);
        match target {
            Target::Broadcast(partition) => self.all_or_none(partition, admit, push),
            _ => self.route(target, |protocol, key| {
                admit(protocol, key).map(|()| push(protocol, key))
            }),
        }
    }

    fn push_event(&mut self, key: Key, event: ChannelEvent, class: usize) {
        self.cut_broadcast(self.outs[key].partition);
        self.cut(key);
        let out = &mut self.outs[key];
        out.events_queued[class] += 1;
        if class == ORDERED {
            return self.push_entry(key, Entry::Event(event));
        }
        let records_before = out.end.cells.records_in.get();
        let entry = Entry::PriorityEvent {
            event,
            records_before,
            barriers_before: out.barriers_written,
        };
        self.queues.push_back(&mut out.urgent, entry);
        self.mark_ready(key);
    }

    pub(crate) fn barrier(&mut self, partition: Key, barrier: u64) -> Result<(), Refused> {
        if self.partitions[partition]
            .last_barrier
            .is_some_and(|last| barrier <= last)
        {
            return Err(Refused::StaleBarrier);
        }
        self.cut_broadcast(partition);
        let admit = |protocol: &mut Protocol, key: Key| {
            let out = protocol.writable(key)?;
            let full = out.barriers_written.wrapping_sub(out.barriers_passed) >= BARRIER_SLOTS;
            if full {
                Err(protocol.refuse_full(key))
            } else {
                Ok(())
            }
        };
        self.all_or_none(partition, admit, |protocol, key| {
            protocol.close_open(key);
            let out = &mut protocol.outs[key];
            out.barriers_written = out.barriers_written.wrapping_add(1);
            protocol.push_entry(key, Entry::Barrier(barrier));
        })?;
        self.partitions[partition].last_barrier = Some(barrier);
        Ok(())
    }

    /// The cancellation goes around the queues, since the barrier may be what blocks them.
    pub(crate) fn cancel_barrier_downstream(&mut self, partition: Key, barrier: u64) {
        let cancelled = &mut self.partitions[partition].cancelled_barrier;
        *cancelled = Some(barrier).max(*cancelled);
        // A channel that was finished is no member any more, but may still wait at the barrier.
        let mut position = 0;
        while let Some(key) = self.outs.next_key(&mut position) {
            if self.outs[key].partition == partition {
                self.send_cancellation(key);
            }
        }
    }

    /// Tells the channel's gate what its partition has cancelled, if the channel has a gate yet.
    pub(super) fn send_cancellation(&mut self, key: Key) {
        let out = &self.outs[key];
        if let Some(barrier) = self.partitions[out.partition].cancelled_barrier
            && out.end.paired
            && out.end.is_open()
        {
            let (link, channel) = (out.end.link, out.end.id);
            self.send_control(link, Frame::CancelBarrier { channel, barrier });
        }
    }

    fn all_or_none(
        &mut self,
        partition: Key,
        admit: impl Fn(&mut Protocol, Key) -> Result<(), Refused>,
        push: impl Fn(&mut Protocol, Key),
    ) -> Result<(), Refused> {
        let count = self
            .partitions
            .get(partition)
            .map_or(0, |partition| partition.members.len());
        if count == 0 {
            return Err(Refused::Ended);
        }
        for place in 0..count {
            admit(self, self.partitions[partition].members[place])?;
        }
        for place in 0..count {
            push(self, self.partitions[partition].members[place]);
        }
        Ok(())
    }
}
