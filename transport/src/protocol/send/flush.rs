//! Flushing: the records in an open segment are cut off, and go to their channel's queue.

use std::collections::VecDeque;
use std::time::Duration;

use super::open::Open;
use super::queue::QueuedData;
use super::{Senders, broadcast};
use crate::protocol::context::Context;
use crate::store::{Key, is_mostly_stale};
use crate::time::Time;
use crate::wire::frame::Form;

/// Whose open segment is meant.
#[derive(Clone, Copy)]
pub(super) enum OpenOwner {
    Channel(Key),
    Broadcast(Key),
    Run(Key),
}

/// The open segments with records that no queue has yet, oldest first.
pub(crate) struct Unflushed {
    owners: VecDeque<(OpenOwner, Time)>,
    /// Some may hold one record that fills them. Those wait for no timeout.
    any_whole: bool,
}

impl Unflushed {
    pub(super) fn new() -> Unflushed {
        Unflushed {
            owners: VecDeque::with_capacity(64),
            any_whole: false,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.owners.len()
    }

    pub(crate) fn deadline(&self, cx: &Context) -> Option<Time> {
        Some(self.owners.front()?.1 + cx.settings.buffer_timeout?)
    }

    /// Lists a link's run, unless it is listed.
    pub(super) fn mark_run(&mut self, link: Key, cx: &mut Context) {
        if !std::mem::replace(&mut cx.links[link].runs.listed, true) {
            self.owners.push_back((OpenOwner::Run(link), cx.now));
        }
    }

    /// Opens the fast path to `open`, which is about to hold records that need a flush.
    pub(super) fn mark(&mut self, open: &mut Open, owner: OpenOwner, now: Time) {
        let (OpenOwner::Channel(key) | OpenOwner::Broadcast(key) | OpenOwner::Run(key)) = owner;
        open.hot_for = if open.whole { 0 } else { key.stamp };
        if open.records == 0 {
            open.since = now;
        }
        if !std::mem::replace(&mut open.listed, true) {
            self.owners.push_back((owner, now));
        }
        self.any_whole |= open.whole;
    }
}

impl Senders {
    /// Forgets the owners that are gone. With the buffer timeout off, nothing else would.
    pub(super) fn prune_unflushed(&mut self, cx: &Context) {
        let owners = &mut self.unflushed.owners;
        let alive = self.channels.len() + self.partitions.len() + cx.links.table().len();
        if is_mostly_stale(owners.len(), alive) {
            owners.retain(|(owner, _)| match *owner {
                OpenOwner::Channel(key) => self.channels.get(key).is_some(),
                OpenOwner::Broadcast(key) => self.partitions.get(key).is_some(),
                OpenOwner::Run(key) => cx.links.get(key).is_some(),
            });
        }
    }

    /// Queues the records whose buffer timeout has run out.
    pub(crate) fn flush_due(&mut self, cx: &mut Context) {
        if cx.settings.buffer_timeout == Some(Duration::ZERO) {
            return self.flush_all(cx);
        }
        while (self.unflushed.deadline(cx)).is_some_and(|deadline| deadline <= cx.now)
            && let Some((owner, _)) = self.unflushed.owners.pop_front()
        {
            cx.counters.timeout_flushes.add(1);
            self.flush_if(cx, owner, Open::unlist);
        }
        if std::mem::take(&mut self.unflushed.any_whole) {
            for place in 0..self.unflushed.owners.len() {
                match self.unflushed.owners[place].0 {
                    OpenOwner::Run(_) => {}
                    owner => self.flush_if(cx, owner, |open| open.whole),
                }
            }
        }
    }

    pub(crate) fn flush_all(&mut self, cx: &mut Context) {
        while let Some((owner, _)) = self.unflushed.owners.pop_front() {
            self.flush_if(cx, owner, Open::unlist);
        }
        self.budget_end = u64::MAX;
    }

    fn flush_if(&mut self, cx: &mut Context, owner: OpenOwner, wanted: fn(&mut Open) -> bool) {
        match owner {
            OpenOwner::Run(key) => {
                if let Some(link) = cx.links.get_mut(key) {
                    link.runs.listed = false;
                    cx.links.flush_run(key);
                }
            }
            OpenOwner::Channel(key) => {
                if self.channels.get(key).is_some() && wanted(&mut self.opens[key]) {
                    self.flush_open(cx, key);
                }
            }
            OpenOwner::Broadcast(key) => {
                if (self.partitions.get_mut(key)).is_some_and(|it| wanted(&mut it.open)) {
                    broadcast::flush(self, cx, key);
                }
            }
        }
    }

    pub(super) fn flush_open(&mut self, cx: &mut Context, key: Key) {
        self.runs.leave(&mut self.channels, key);
        if let Some(data) = self.opens[key].cut(false) {
            self.enqueue(cx, key, data);
        }
    }

    /// Flushes, gives up the open segment, and seals the receiver's so that it returns as credit.
    pub(super) fn close_open(&mut self, cx: &mut Context, key: Key) {
        self.runs.leave(&mut self.channels, key);
        if let Some(data) = self.opens[key].cut(true) {
            return self.enqueue(cx, key, data);
        }
        let channel = &mut self.channels[key];
        if channel.queue.seal(&mut self.entries) {
            channel.mark_ready(cx, key);
        }
    }

    /// Flushes before bytes from a segment that is not the channel's own. A receiver owns a segment
    /// that it was handed by reference, so there the sender must also let go of it.
    pub(super) fn flush_before_foreign(&mut self, cx: &mut Context, key: Key) {
        let link = self.channels[key].end.link;
        if self.opens[key].segment.is_attached() && cx.links[link].carriage.by_reference {
            self.close_open(cx, key);
        } else {
            self.flush_open(cx, key);
        }
    }

    pub(super) fn enqueue(&mut self, cx: &mut Context, key: Key, mut data: QueuedData) {
        self.runs.leave(&mut self.channels, key);
        let channel = &mut self.channels[key];
        data.handover &= cx.links[channel.end.link].carriage.by_reference;
        // Packed records come from a segment that was already held to the debloated size.
        let fresh_bytes = match data.form {
            Form::Bare => channel.seal_bytes(),
            _ => cx.settings.segment_bytes as u32,
        };
        channel.records_queued += u64::from(data.records);
        channel.end.cells.records_in.set(channel.records_queued);
        channel
            .queue
            .push_data(&mut self.entries, data, fresh_bytes);
        channel.mark_ready(cx, key);
    }
}
