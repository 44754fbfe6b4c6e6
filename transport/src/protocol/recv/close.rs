//! The ends of receiving channels and of gates, clean or broken.

use std::time::Duration;

use super::{Receivers, gate, spill};
use crate::protocol::arrival::Arrival;
use crate::protocol::context::Context;
use crate::protocol::link::Theirs;
use crate::store::Key;
use crate::wire::frame::Ending;
use crate::{Direction, Error};

impl Receivers {
    /// The sender has been declared, or has closed.
    pub(crate) fn on_peer_end(&mut self, cx: &mut Context, key: Key, theirs: Theirs) {
        let channel = &mut self.channels[key];
        channel.end.on_peer_end(theirs);
        let Theirs::Closed(mut ending) = theirs else {
            // The debloated size may have changed since the declaration.
            if cx.settings.debloat.is_some() {
                channel.queue_grant(cx, key, true);
            }
            return;
        };
        cx.links.release_name(&mut channel.end);
        if channel.large_bytes > 0 || channel.blocked {
            ending = ending.unclean();
        }
        let paired = channel.end.paired;
        self.release_credit(cx, key);
        if paired {
            self.deliver_in_order(cx, key, Arrival::Closed(ending));
        } else {
            // The user's own call can bring this about, so it has no place among the link's frames.
            self.deliver(cx, key, Arrival::Closed(ending));
        }
    }

    /// Closes this end. The reader gets what has arrived, and then `result`.
    pub(crate) fn end(
        &mut self,
        cx: &mut Context,
        key: Key,
        ending: Ending,
        result: Result<(), Error>,
    ) {
        spill::for_channel(self, cx, key);
        let channel = &mut self.channels[key];
        if !std::mem::replace(&mut channel.ended, true) {
            self.inboxes
                .push_back(&mut channel.inbox, Arrival::End(result));
            self.gates[channel.gate].mark_readable(cx, channel, key);
        }
        cx.links.close_end(&mut channel.end, ending);
        self.release_credit(cx, key);
        self.reap_channel(cx, key);
    }

    /// Closes this end, and drops what was not read.
    fn cancel(&mut self, cx: &mut Context, key: Key) {
        spill::for_channel(self, cx, key);
        let channel = &mut self.channels[key];
        (channel.member, channel.ended) = (false, true);
        self.inboxes.clear(&mut channel.inbox);
        self.inboxes.clear(&mut channel.urgent);
        self.end(cx, key, Ending::Aborted, Ok(()));
    }

    /// Frees the segments of a channel that is ending. Those that back credit stay until the sender
    /// has closed, since data may be on its way.
    fn release_credit(&mut self, cx: &mut Context, key: Key) {
        spill::for_channel(self, cx, key);
        let channel = &mut self.channels[key];
        channel.backlog = 0;
        if channel.end.close_received {
            channel.credit.on_sender_closed();
            channel.segment.close();
            if let Some(reader) = self.runs.of(channel.run_id) {
                reader.room = 0;
            }
        }
        self.release_unbacked(cx, key, u32::MAX);
    }

    pub(crate) fn on_segments_deadline(&mut self, cx: &mut Context, key: Key, waited: Duration) {
        if let Some(channel) = self.channels.get(key).filter(|it| it.end.is_undeclared())
            && let Some(error) =
                cx.segments_timeout(format_args!("channel {:?}", channel.end.name()), waited)
        {
            self.end(cx, key, Ending::NoSegments, Err(error));
        }
    }

    /// The channel's link is closing. If it still waits for its segments and no sender is on offer,
    /// none can come.
    pub(crate) fn on_link_closing(&mut self, cx: &mut Context, key: Key) {
        if let Some(end) = self.channels.get(key).map(|channel| &channel.end)
            && end.is_undeclared()
            && !cx.links.is_offered(end.link, Direction::In, end.name())
        {
            self.end(
                cx,
                key,
                Ending::LinkClosed,
                Err(end.error(Ending::LinkClosed, false)),
            );
        }
    }

    /// The reader found records that overrun their frame. Returns the link that must fail, and why.
    pub(crate) fn on_malformed_records(
        &mut self,
        cx: &mut Context,
        key: Key,
    ) -> Option<(Key, Error)> {
        self.channels.get(key)?;
        spill::for_channel(self, cx, key);
        let channel = &mut self.channels[key];
        let name = channel.end.name();
        let error = Error::protocol(format_args!(
            "a record that overruns its frame on channel {name:?}"
        ));
        self.inboxes.clear(&mut channel.inbox);
        (self.inboxes).push_back(&mut channel.inbox, Arrival::End(Err(error.clone())));
        channel.ended = true;
        self.gates[channel.gate].mark_readable(cx, channel, key);
        Some((channel.end.link, error))
    }

    /// Takes a channel out of its gate, and breaks it if it has not ended.
    pub(crate) fn leave(&mut self, cx: &mut Context, key: Key) {
        let owner = self.channels[key].gate;
        self.gates[owner].members.remove(key);
        self.cancel(cx, key);
        let gate = &mut self.gates[owner];
        let required = gate::promise(cx, gate.members.len());
        gate.pool.lower_promise(&mut cx.pools, required);
        self.align(cx, owner, |it, members| it.on_leave(key, members));
    }

    pub(crate) fn drop_gate(&mut self, cx: &mut Context, key: Key) {
        spill::whole_gate(self, cx, key);
        let gate = &mut self.gates[key];
        gate.awaiting_segments.clear();
        gate.waiters.clear();
        for &member in &*std::mem::take(&mut gate.members) {
            self.cancel(cx, member);
        }
        let gate = &mut self.gates[key];
        gate.dropped = true;
        gate.pool.lower_promise(&mut cx.pools, 0);
        self.reap_gate(cx, key);
    }

    pub(super) fn reap_channel(&mut self, cx: &mut Context, key: Key) {
        let channel = &self.channels[key];
        if !channel.member && channel.end.is_retired() && channel.credit.in_use() == 0 {
            let owner = channel.gate;
            if let Some(id) = channel.run_id {
                self.runs.remove(id);
            }
            if let Some(link) = cx.links.get_mut(channel.end.link) {
                link.receiving.remove(key);
            }
            self.channels.remove(key);
            cx.registry.remove(key);
            let gate = &mut self.gates[owner];
            gate.ends -= 1;
            // A queue drops stale keys only as it is served, which may be never.
            let queues = [
                &mut gate.ready,
                &mut gate.urgent,
                &mut gate.awaiting_segments,
                &mut gate.waiters,
                &mut gate.holders,
            ];
            for queue in queues {
                self.channels.prune(queue, gate.ends);
            }
            self.reap_gate(cx, owner);
        }
    }

    fn reap_gate(&mut self, cx: &mut Context, key: Key) {
        let gate = &self.gates[key];
        if gate.dropped && gate.ends == 0 {
            cx.pools.destroy(gate.pool.id);
            self.gates.remove(key);
            cx.registry.remove(key);
        }
    }
}
