//! A link's next batch: which frames go, and in what order.

use ringweir_engine::Slice;

use super::Protocol;
use super::link::Link;
use crate::policy::flight::Limits;
use crate::store::Key;
use crate::wire::head::MAX_FRAMES;

fn is_full(link: &Link) -> bool {
    link.log.is_full() || link.log.unsent() >= MAX_FRAMES / 2
}

impl Protocol {
    /// Puts runs, heads and payloads in `batch`. Returns false if there is nothing to send.
    #[inline(always)]
    pub(crate) fn next_batch(&mut self, key: Key, batch: &mut Vec<Slice>) -> bool {
        let Protocol { cx, send, .. } = self;
        let Some(link) = (cx.links.get_mut(key)).filter(|link| link.up && link.has_segments) else {
            return false;
        };
        // A lone message skips the queues: with nothing else waiting, there is no order to decide.
        if link.has_only_open_run(&cx.settings, cx.now)
            && let Some((run, read_ahead, written)) = send.runs.cut(key, link, cx.now)
        {
            batch.push(link.encode_lone_run(run, read_ahead, written, cx.now));
            cx.counters.batches.add(1);
            return true;
        }
        self.schedule_batch(key, batch)
    }

    #[inline(never)]
    fn schedule_batch(&mut self, key: Key, batch: &mut Vec<Slice>) -> bool {
        let link = &mut self.cx.links[key];
        if link.log.unsent() == 0 {
            self.produce(key);
        } else {
            link.grants.cut_short = !link.grants.channels.is_empty();
        }
        let cx = &mut self.cx;
        let encoded = cx.links[key].encode(key, &mut cx.pools, &cx.settings, cx.now, batch);
        if encoded.copied_bytes > 0 {
            cx.links.count_copy(key, encoded.copied_bytes);
        }
        cx.counters.batches.add(u64::from(!batch.is_empty()));
        !batch.is_empty()
    }

    /// Returns whether the link has more to send, in which case it has been woken.
    #[inline(always)]
    pub(crate) fn on_batch_sent(&mut self, key: Key) -> bool {
        let link = self.cx.links.get_mut(key);
        let has_more = link.is_some_and(|link| link.on_batch_sent(self.cx.now));
        if has_more {
            self.cx.links.wake(key);
        }
        has_more
    }

    /// Moves the link's runs to its log, the open one too if it is flushed or `all` must go. Returns
    /// whether none is left, so that frames which were queued after them may follow.
    #[inline]
    fn log_runs(&mut self, key: Key, all: bool) -> bool {
        if all || self.cx.links[key].runs.flushed {
            self.send.runs.close(&mut self.cx, key);
        }
        let link = &mut self.cx.links[key];
        while !is_full(link)
            && let Some(logged) = link.runs.closed.pop_front()
        {
            link.scheduler.unsent -= logged.payload.len();
            link.log.push(logged);
        }
        link.runs.go_first &= !(all && link.runs.closed.is_empty());
        link.runs.closed.is_empty()
    }

    /// Fills the log with up to one batch of new frames. Ready channels take turns, a frame each.
    fn produce(&mut self, key: Key) {
        let link = &self.cx.links[key];
        // A channel's `Close` must be behind its records.
        if link.runs.go_first || !link.control.is_empty() {
            self.log_runs(key, true);
        }
        let Protocol { cx, recv, .. } = self;
        let link = &mut cx.links[key];
        let Limits {
            batch_bytes,
            flight_bytes,
        } = link.limits(&cx.settings, cx.now);
        // Control frames go first: a declaration must be ahead of all that names its id.
        while !is_full(link)
            && let Some(frame) = link.control.pop_front()
        {
            link.log.push(frame.into());
        }
        while !is_full(&cx.links[key])
            && let Some(channel) = cx.links[key].grants.channels.pop_front()
        {
            if let Some((id, grant)) = recv.take_grant(cx, channel) {
                cx.links[key].push_credit(id, grant, &cx.counters);
            }
        }
        let link = &mut cx.links[key];
        link.grants.cut_short = !link.grants.channels.is_empty();
        let batch_end = link.log.payload_bytes() + batch_bytes;
        self.log_channels(key, true, batch_end);
        // Runs and channels share the link: each gets a turn whenever there is room in flight.
        let link = &mut self.cx.links[key];
        let (in_flight, any_ready) = (
            link.log.payload_bytes(),
            !link.scheduler.ready(false).is_empty(),
        );
        let room = batch_end.min(flight_bytes).saturating_sub(in_flight);
        if room > 0 && self.log_runs(key, any_ready) && any_ready {
            self.log_channels(key, false, self.cx.links[key].log.payload_bytes() + room);
        }
        let Protocol { cx, send, .. } = self;
        while cx.links[key].scheduler.unsent < batch_bytes
            && let Some(waiter) = cx.links[key].scheduler.waiters.pop()
        {
            if let Some(channel) = send.channels.get_mut(waiter) {
                channel.on_link_room(cx, waiter);
            }
        }
    }

    /// Logs the frames of ready channels until the log holds `limit` bytes of payload.
    #[inline]
    fn log_channels(&mut self, key: Key, priority: bool, limit: usize) {
        let Protocol { cx, send, .. } = self;
        while let link = &mut cx.links[key]
            && !is_full(link)
            && link.log.payload_bytes() < limit
            && let Some(channel) = link.scheduler.ready(priority).pop_front()
        {
            if send.log_next_frame(cx, channel) {
                cx.links[key].scheduler.ready(priority).push_back(channel);
            }
        }
    }
}
