//! A link's next batch: which frames go, and in what order.

use ringweir_engine::Slice;

use super::Protocol;
use super::link::Link;
use crate::store::Key;
use crate::wire::head::MAX_FRAMES;

impl Protocol {
    /// Puts a head and its payloads in `batch`. Returns false if there is nothing to send.
    pub(crate) fn next_batch(&mut self, key: Key, batch: &mut Vec<Slice>) -> bool {
        let cx = &mut self.cx;
        let Some(link) = cx.links.get_mut(key) else {
            return false;
        };
        if !(link.up && link.has_segments && link.find_head_room(key, &mut cx.pools)) {
            return false;
        }
        if link.log.unsent() == 0 {
            self.produce(key);
        } else {
            link.grants.cut_short = !link.grants.channels.is_empty();
        }
        let cx = &mut self.cx;
        let link = &mut cx.links[key];
        if !link.has_head_to_send() {
            return false;
        }
        let copied = link.encode(&cx.settings, cx.now, batch);
        cx.counters.batches.add(1);
        cx.links.count_copy(key, copied);
        true
    }

    pub(crate) fn on_batch_sent(&mut self, key: Key) {
        let Some(link) = self.cx.links.get_mut(key) else {
            return;
        };
        link.on_batch_sent(self.cx.now);
        if link.log.unsent() > 0 || link.closing.said_bye || link.is_backed_up() {
            self.cx.links.wake(key);
        }
    }

    /// Fills the log with up to one batch of new frames. Ready channels take turns, a frame each.
    fn produce(&mut self, key: Key) {
        let Protocol { cx, send, recv } = self;
        let link = &mut cx.links[key];
        let batch_bytes = link.scheduler.batch_bytes(&cx.settings, cx.now);
        let round_trip = link.heartbeat.round_trip();
        let flight_limit = (link.scheduler).flight_limit(&cx.settings, cx.now, round_trip);
        let is_full = |link: &Link| link.log.is_full() || link.log.unsent() >= MAX_FRAMES / 2;
        // Control frames go first: a declaration must be ahead of all that names its id.
        while !is_full(link)
            && let Some(frame) = link.control.pop_front()
        {
            link.log.push(frame.into());
        }
        while !is_full(&cx.links[key])
            && let Some(channel) = cx.links[key].grants.channels.pop_front()
        {
            if let Some(frame) = recv.credit_frame(cx, channel) {
                cx.links[key].log.push(frame.into());
            }
        }
        let link = &mut cx.links[key];
        link.grants.cut_short = !link.grants.channels.is_empty();
        let batch_end = link.log.payload_bytes() + batch_bytes;
        for (priority, limit) in [(true, batch_end), (false, batch_end.min(flight_limit))] {
            while !is_full(&cx.links[key])
                && cx.links[key].log.payload_bytes() < limit
                && let Some(channel) = cx.links[key].scheduler.ready(priority).pop_front()
            {
                if send.log_next_frame(cx, channel) {
                    cx.links[key].scheduler.ready(priority).push_back(channel);
                }
            }
        }
        while cx.links[key].scheduler.unsent < batch_bytes
            && let Some(waiter) = cx.links[key].scheduler.waiters.pop()
        {
            if let Some(channel) = send.channels.get_mut(waiter) {
                channel.on_link_room(cx, waiter);
            }
        }
    }
}
