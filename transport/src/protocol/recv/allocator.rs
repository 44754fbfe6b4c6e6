//! Which of a gate's segments are reserved for which channel, and how they are taken back.
//!
//! Segments are counted, never named, so a channel's exclusive ones are whichever it holds.

use std::time::Duration;

use super::Receivers;
use crate::protocol::context::{Context, SWEEP_PERIOD};
use crate::store::Key;
use crate::wire::frame::{Frame, Grant};
use crate::{Error, StallCause};

/// A channel's credit may be recalled once it has opened no segment for this long, and two round
/// trips.
const IDLE_BEFORE_RECALL: Duration = Duration::from_millis(4);

impl Receivers {
    /// The sender has used credit or changed its backlog.
    pub(super) fn on_demand(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        // A sender queues no more than the window, so one that has sent it all shows no backlog.
        channel.wants_more =
            channel.backlog > 0 || channel.credit.in_use() >= channel.limit(&cx.settings);
        if channel.credit.outstanding() == 0 && channel.wants_more {
            channel.window.on_zero_credit();
        }
        self.top_up(cx, key);
    }

    /// A segment of the channel's is free again.
    pub(crate) fn on_returned(&mut self, cx: &mut Context, key: Key) {
        let (channel, settings) = (&mut self.channels[key], &*cx.settings);
        let round_trip = cx.links.round_trip(channel.end.link);
        channel.credit.on_segment_freed();
        let automatic = settings.floating.is_none() || settings.max_per_channel.is_none();
        if automatic
            && channel
                .window
                .on_consumed(cx.now, round_trip, settings.bonus)
        {
            cx.counters.window_growths.add(1);
        }
        if channel.credit.in_use() == 0 && channel.wants_more {
            channel.window.on_dry(cx.now);
        }
        // A floating segment goes back to the gate, where those that wait for one come first.
        self.release_unbacked(cx, key, 1);
        self.top_up(cx, key);
        self.reap_channel(cx, key);
    }

    pub(crate) fn on_return(
        &mut self,
        cx: &mut Context,
        key: Key,
        returned: u64,
    ) -> Result<(), Error> {
        let channel = &mut self.channels[key];
        cx.counters
            .credits_returned
            .add(channel.credit.on_return(returned)?);
        channel.recalling = false;
        let gate = channel.gate;
        self.release_unbacked(cx, key, u32::MAX);
        self.top_up(cx, key);
        self.recall_if_over_limit(cx, gate);
        cx.arm_sweep();
        Ok(())
    }

    /// Gives the gate up to `most` of the channel's floating segments that back no credit.
    pub(super) fn release_unbacked(&mut self, cx: &mut Context, key: Key, most: u32) {
        let channel = &mut self.channels[key];
        let (owner, gate) = (channel.gate, &mut self.gates[channel.gate]);
        let segments = (channel
            .floating(&cx.settings)
            .min(channel.credit.unannounced()))
        .min(most);
        channel.credit.release(segments);
        gate.pool.unreserve(&mut cx.pools, segments);
        channel.update_accounting(cx, gate, key);
        self.supply(cx, owner);
    }

    /// Reserves what the channel should have, or puts it in line for that.
    pub(super) fn top_up(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        if !channel.end.is_open() || channel.end.is_undeclared() {
            return;
        }
        let gate = &mut self.gates[channel.gate];
        if !channel
            .fill(cx, gate, key, gate.waiters.is_empty())
            .satisfied
            && !std::mem::replace(&mut channel.lists.waiters, true)
        {
            gate.waiters.push_back(key);
            gate.arm_recall(cx, channel.gate, IDLE_BEFORE_RECALL / 2);
        }
    }

    /// Hands free segments to new channels, and then to those that wait, in order of arrival.
    pub(crate) fn supply(&mut self, cx: &mut Context, owner: Key) {
        while let Some(&key) = self.gates[owner].awaiting_segments.front() {
            let gate = &mut self.gates[owner];
            let mut channel = self
                .channels
                .get_mut(key)
                .filter(|it| it.end.is_undeclared());
            if channel
                .as_mut()
                .is_some_and(|it| !it.reserve_exclusive(cx, gate))
            {
                break;
            }
            gate.awaiting_segments.pop_front();
            if channel.is_some() {
                self.declare(cx, key);
            }
        }
        let gate = &mut self.gates[owner];
        while let Some(&key) = gate.waiters.front() {
            if let Some(channel) = self.channels.get_mut(key).filter(|it| it.end.is_open()) {
                let filled = channel.fill(cx, gate, key, true);
                if !filled.satisfied {
                    return gate.waiters.rotate_left(usize::from(filled.added > 0));
                }
                channel.lists.waiters = false;
            }
            gate.waiters.pop_front();
        }
    }

    /// The channel's id and its pending grant.
    pub(crate) fn take_grant(&mut self, cx: &mut Context, key: Key) -> Option<(u32, Grant)> {
        let channel = self.channels.get_mut(key).filter(|it| it.end.is_open())?;
        channel.lists.grants = false;
        let grant = channel.grant(cx, &mut self.gates[channel.gate], key);
        Some((channel.end.id, grant))
    }

    /// Asks the sender for the floating credit that it does not need. Returns whether it asked.
    pub(super) fn recall(&mut self, cx: &mut Context, key: Key) -> bool {
        self.channels[key].active = false;
        self.release_unbacked(cx, key, u32::MAX);
        // What was released may have been meant for a backlog, which the sender will not state again.
        self.top_up(cx, key);
        let channel = &mut self.channels[key];
        let outstanding = channel.credit.outstanding();
        let segments = channel.floating(&cx.settings).min(outstanding);
        let asks = segments > 0
            && outstanding > channel.backlog
            && channel.end.is_open()
            && !channel.recalling;
        if asks {
            channel.recalling = true;
            let (link, channel) = (channel.end.link, channel.end.id);
            cx.links
                .send_control(link, Frame::Recall { channel, segments });
        }
        asks
    }

    /// Recalls credit if the arena wants the gate's borrowed segments back.
    pub(crate) fn recall_if_over_limit(&mut self, cx: &mut Context, gate: Key) {
        let pool = &self.gates[gate].pool;
        pool.publish(&cx.pools);
        if cx.pools.is_wanted_back(pool.id) {
            self.recall_all(cx, gate);
        }
    }

    pub(super) fn recall_all(&mut self, cx: &mut Context, gate: Key) {
        for place in 0..self.gates[gate].members.len() {
            let key = self.gates[gate].members[place];
            if self.channels[key].floating(&cx.settings) > 0 {
                self.recall(cx, key);
            }
        }
    }

    /// Recalls what idle channels hold while others wait. Those get it only once it has come back.
    pub(crate) fn recall_idle(&mut self, cx: &mut Context, owner: Key) {
        let Some(gate) = self.gates.get_mut(owner) else {
            return;
        };
        gate.recall_armed = false;
        gate.holders.retain(|key| {
            self.channels.get_mut(*key).is_some_and(|channel| {
                channel.lists.holders = channel.contested > 0;
                channel.lists.holders
            })
        });
        let mut place = 0;
        while !self.gates[owner].waiters.is_empty()
            && let Some(&key) = self.gates[owner].holders.get(place)
        {
            place += 1;
            let channel = &self.channels[key];
            if channel.credit.reserved() == 0 || channel.recalling || !channel.end.is_open() {
                continue;
            }
            let idle_after = IDLE_BEFORE_RECALL + 2 * cx.links.round_trip(channel.end.link);
            if channel.backlog == 0 && cx.now - channel.last_opened >= idle_after {
                let asked = self.recall(cx, key);
                cx.counters.lending_recalls.add(asked.into());
            } else {
                self.gates[owner].arm_recall(cx, owner, IDLE_BEFORE_RECALL / 2);
            }
        }
    }

    /// Shrinks the window of an idle channel, and names the cause of a stall. Returns whether the
    /// channel needs another look.
    pub(crate) fn sweep(&mut self, cx: &mut Context, key: Key) -> bool {
        let channel = &mut self.channels[key];
        let idle_after = SWEEP_PERIOD + 4 * cx.links.round_trip(channel.end.link);
        let lapsed = channel.window.lapse(cx.now, idle_after);
        if lapsed {
            self.recall(cx, key);
        }
        let channel = &mut self.channels[key];
        let in_spans = self
            .runs
            .of(channel.run_id)
            .is_some_and(|it| it.has_queued());
        let cause = if in_spans
            || !channel.inbox.is_empty()
            || channel.records_arrived > channel.records_read
        {
            StallCause::ConsumerNotReading
        } else if channel.credit.in_use() > 0 {
            StallCause::SegmentsHeld
        } else {
            StallCause::PoolExhausted
        };
        if cx.is_stalled(&channel.end) && channel.end.stall() != Some(cause) {
            cx.report_stall(&mut channel.end, cause);
            let (link, id, gate) = (channel.end.link, channel.end.id, channel.gate);
            cx.links
                .send_control(link, Frame::Stall { channel: id, cause });
            channel.queue_grant(cx, key, true);
            // More segments are no use to a consumer that does not read the ones it has.
            if cause != StallCause::ConsumerNotReading && channel.lists.waiters {
                self.recall_all(cx, gate);
            }
        }
        let channel = &self.channels[key];
        let is_watched =
            channel.end.starved_since.get().is_some() && cx.settings.watchdog.is_some();
        lapsed || channel.window.earned() > 0 || is_watched
    }
}
