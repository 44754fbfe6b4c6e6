//! The ends of sending channels and of partitions, clean or broken.

use std::time::Duration;

use super::open::Open;
use super::queue::Entry;
use super::{Senders, broadcast};
use crate::protocol::context::Context;
use crate::protocol::link::Theirs;
use crate::store::Key;
use crate::wire::frame::Ending;
use crate::{Error, Event, OutChannel};

impl Senders {
    /// The receiver has been declared, or has closed.
    pub(crate) fn on_peer_end(&mut self, cx: &mut Context, key: Key, theirs: Theirs) {
        let channel = &mut self.channels[key];
        channel.end.on_peer_end(theirs);
        match theirs {
            Theirs::Open { grant, .. } => {
                (channel.on_credit(cx, key, grant)).expect("no first grant is below zero");
                channel.send_cancellation(cx, self.partitions[channel.partition].cancelled_barrier);
            }
            Theirs::Closed(ending) => {
                let arrived =
                    ending == Ending::Clean && channel.finished_cleanly && channel.end.close_sent;
                let result = arrived
                    .then_some(())
                    .ok_or_else(|| channel.end.error(ending, true));
                self.end(cx, key, Ending::Aborted, result);
            }
        }
    }

    /// Ends the channel behind all that it has queued. Does nothing if it has ended already.
    pub(crate) fn finish(&mut self, cx: &mut Context, key: Key, ending: Ending) {
        let Some(channel) = self.channels.get(key).filter(|channel| channel.writable) else {
            return;
        };
        if channel.large_remaining > 0 && ending == Ending::Clean {
            return self.abort(cx, key, Ending::Aborted);
        }
        broadcast::flush(self, cx, channel.partition);
        self.close_open(cx, key);
        self.stop_writing(cx, key);
        let channel = &mut self.channels[key];
        channel.finished_cleanly = ending == Ending::Clean;
        channel.queue.push(&mut self.entries, Entry::End(ending));
        channel.mark_ready(cx, key);
    }

    /// Breaks a channel that is still being written.
    pub(crate) fn abort(&mut self, cx: &mut Context, key: Key, ending: Ending) {
        if self.channels.get(key).is_some_and(|it| it.writable) {
            self.discard(cx, key, ending);
        }
    }

    /// Breaks a channel whose end has not left.
    pub(crate) fn discard(&mut self, cx: &mut Context, key: Key, ending: Ending) {
        if let Some(channel) = self.channels.get(key).filter(|it| !it.end.close_sent) {
            self.end(cx, key, ending, Err(channel.end.error(ending, false)));
        }
    }

    pub(crate) fn on_segments_deadline(&mut self, cx: &mut Context, key: Key, waited: Duration) {
        let channel = self.channels.get(key);
        if let Some(channel) = channel.filter(|it| it.writable && !it.quota.has_segment())
            && let Some(error) =
                cx.segments_timeout(format_args!("channel {:?}", channel.end.name()), waited)
        {
            self.end(cx, key, Ending::NoSegments, Err(error));
        }
    }

    /// Drops the queue, closes this end and reports `result`.
    pub(crate) fn end(
        &mut self,
        cx: &mut Context,
        key: Key,
        ending: Ending,
        result: Result<(), Error>,
    ) {
        self.stop_writing(cx, key);
        let channel = &mut self.channels[key];
        channel.queue.clear(&mut self.entries);
        channel.large_remaining = 0;
        channel.update_accounting(cx, key);
        cx.links.close_end(&mut channel.end, ending);
        if !std::mem::replace(&mut channel.reported, true) {
            let partition = &mut self.partitions[channel.partition];
            channel.quota.release(&partition.pool, &mut cx.pools);
            partition.promised -= 1;
            let required = partition.required();
            partition.pool.lower_promise(&mut cx.pools, required);
            let (link, name) = (cx.link_id(channel.end.link), channel.end.name().clone());
            partition.supply(cx, &mut self.channels);
            cx.events.push(Event::Finished {
                channel: OutChannel { key, core: cx.id },
                link,
                name,
                result,
            });
        }
        self.reap_channel(cx, key);
    }

    /// Takes the channel out of its partition's routing. A writer that waited for it is woken, since
    /// a broadcast or a round robin can now go on without it.
    fn stop_writing(&mut self, cx: &mut Context, key: Key) {
        self.runs.leave(&mut self.channels, key);
        let channel = &mut self.channels[key];
        if std::mem::take(&mut channel.writable) {
            self.opens[key] = Open::default();
            self.partitions[channel.partition].members.remove(key);
            let waits = std::mem::take(&mut channel.waits);
            cx.links.release_name(&mut channel.end);
            if waits.queue || waits.link || waits.segment {
                channel.announce_writable(cx, key);
            }
        }
    }

    /// Breaks each of a partition's unfinished channels behind all that it has queued.
    pub(crate) fn abort_behind_queues(&mut self, cx: &mut Context, key: Key) {
        let members = self.partitions[key].members.to_vec();
        for member in members {
            self.finish(cx, member, Ending::Aborted);
        }
    }

    /// Breaks the channels that were not finished. Finished ones go on to their end.
    pub(crate) fn drop_partition(&mut self, cx: &mut Context, key: Key) {
        self.partitions[key].open = Open::default();
        for &member in &*std::mem::take(&mut self.partitions[key].members) {
            self.abort(cx, member, Ending::Aborted);
        }
        let partition = &mut self.partitions[key];
        partition.dropped = true;
        partition.quota.release(&partition.pool, &mut cx.pools);
        let required = partition.required();
        partition.pool.lower_promise(&mut cx.pools, required);
        self.reap_partition(cx, key);
    }

    pub(super) fn reap_channel(&mut self, cx: &mut Context, key: Key) {
        let channel = &self.channels[key];
        if channel.reported && channel.end.is_closed() && channel.quota.in_use == 0 {
            let partition = channel.partition;
            if let Some(link) = cx.links.get_mut(channel.end.link) {
                link.sending.remove(key);
            }
            self.channels.remove(key);
            cx.registry.remove(key);
            let owner = &mut self.partitions[partition];
            owner.ends.remove(key);
            self.channels
                .prune(&mut owner.awaiting_segments, owner.ends.len());
            self.prune_unflushed(cx);
            self.reap_partition(cx, partition);
        }
    }

    pub(super) fn reap_partition(&mut self, cx: &mut Context, key: Key) {
        let partition = &self.partitions[key];
        if partition.dropped && partition.ends.is_empty() && partition.quota.in_use == 0 {
            cx.pools.destroy(partition.pool.id);
            self.partitions.remove(key);
            self.prune_unflushed(cx);
            cx.registry.remove(key);
        }
    }
}
