//! The sending end of a channel: when it is ready, when it is full, and who is told.

use std::time::Duration;

use ringweir_engine::Need;

use super::credit::SendCredit;
use super::partition::WriterQuota;
use super::queue::{MAX_ENTRIES, SendQueue};
use crate::policy::window::STARTING_WINDOW;
use crate::protocol::context::{Context, Timer};
use crate::protocol::link::ChannelEnd;
use crate::store::Key;
use crate::time::Since;
use crate::wire::frame::{Grant, ORDERED};
use crate::{Error, Event, OutChannel, PartitionId, Refused, StallCause};

/// What a refused writer waits for. A channel is on each list once at most.
#[derive(Debug, Default)]
pub(super) struct Waits {
    pub(super) queue: bool,
    pub(super) link: bool,
    pub(super) segment: bool,
}

pub(crate) struct SendChannel {
    pub(crate) end: ChannelEnd,
    pub(super) partition: Key,
    pub(super) quota: WriterQuota,
    pub(super) queue: SendQueue,
    pub(super) credit: SendCredit,
    /// The backlog that the receiver last heard of.
    pub(super) announced_backlog: u32,
    /// This channel's part of its link's unsent bytes.
    counted: u32,
    pub(super) records_queued: u64,
    /// By class of event.
    pub(super) events_sent: [u64; 2],
    pub(super) events_queued: [u16; 2],
    pub(super) barriers_written: u8,
    pub(super) barriers_passed: u8,
    /// The bytes that a large record still lacks.
    pub(super) large_remaining: u64,
    pub(super) large_is_split: bool,
    /// The cause that the receiver gave for the present lack of credit. It gives each only once.
    told_stall: Option<StallCause>,
    lagging_since: Since,
    /// A timer is set for when its peer will have been silent for the lag limit.
    silence_timer_armed: bool,
    pub(super) waits: Waits,
    /// Neither finished nor broken.
    pub(super) writable: bool,
    pub(super) finished_cleanly: bool,
    /// The user has been told of the end.
    pub(super) reported: bool,
    /// It has sent an aligned barrier, and waits to be resumed.
    pub(super) blocked: bool,
    pub(super) priority: bool,
    /// It is in its link's scheduler.
    pub(super) ready: bool,
    /// A `Writable` event waits for the user.
    pub(crate) announced: bool,
    /// The records and events that were skipped, less the gaps that stand for them.
    #[cfg(test)]
    pub(super) items_skipped: u64,
}

impl SendChannel {
    pub(super) fn new(end: ChannelEnd, partition: Key, segment_bytes: usize) -> SendChannel {
        SendChannel {
            end,
            partition,
            quota: WriterQuota::default(),
            queue: SendQueue::default(),
            credit: SendCredit::new(segment_bytes),
            announced_backlog: 0,
            counted: 0,
            records_queued: 0,
            events_sent: [0; 2],
            events_queued: [0; 2],
            barriers_written: 0,
            barriers_passed: 0,
            large_remaining: 0,
            large_is_split: false,
            told_stall: None,
            lagging_since: Since::default(),
            silence_timer_armed: false,
            waits: Waits::default(),
            writable: true,
            finished_cleanly: false,
            reported: false,
            blocked: false,
            priority: false,
            ready: false,
            announced: false,
            #[cfg(test)]
            items_skipped: 0,
        }
    }

    pub(super) fn backlog(&self) -> u32 {
        self.queue.mirror.backlog()
    }

    /// The queued segments that have no credit.
    pub(super) fn uncredited(&self) -> u32 {
        self.backlog().saturating_sub(self.credit.available())
    }

    pub(super) fn seal_bytes(&self) -> u32 {
        self.credit.grant().seal_bytes
    }

    /// Whether the queue takes a write that opens `segments` more segments.
    pub(super) fn has_room(&self, cx: &Context, segments: u32) -> bool {
        let limit = self.credit.queue_limit(cx.settings.max_per_channel);
        self.queue.len < MAX_ENTRIES && self.backlog() + segments <= limit
    }

    /// Why it wants another segment, beside `unused` empty ones. One that has credit is sure to
    /// leave, and so is earned. So is the one after, by which the receiver learns of a backlog, and
    /// any in a window that has grown.
    pub(super) fn need(&self, cx: &Context, unused: u32) -> Need {
        let has_grown = self.credit.queue_limit(cx.settings.max_per_channel) > STARTING_WINDOW;
        if has_grown || self.backlog() + unused <= self.credit.available() {
            Need::Earned
        } else {
            Need::Speculative
        }
    }

    pub(super) fn refuse_full(&mut self, cx: &mut Context) -> Refused {
        self.waits.queue = true;
        cx.flush_now = true;
        Refused::Full
    }

    /// Returns how many more bytes the link takes, unless that is none.
    ///
    /// A link takes one batch of unsent bytes. With more, a producer would cycle through the whole
    /// arena, out of cache, and a quiet channel would queue behind it.
    #[inline]
    pub(super) fn check_link_room(&mut self, cx: &mut Context, key: Key) -> Result<usize, Refused> {
        let link = &mut cx.links[self.end.link];
        let batch_bytes = link.limits(&cx.settings, cx.now).batch_bytes;
        let room = batch_bytes.saturating_sub(link.scheduler.unsent);
        if room > 0 {
            return Ok(room);
        }
        link.runs.bypass.on_refusal(cx.now);
        if !std::mem::replace(&mut self.waits.link, true) {
            link.scheduler.waiters.push(key);
        }
        cx.flush_now = true;
        Err(Refused::Busy)
    }

    /// Uses one of the receiver's slots for an ordered event, if there is one.
    pub(super) fn take_event_slot(&mut self) -> bool {
        let has_slot = self.events_sent[ORDERED] < self.credit.grant().events[ORDERED];
        self.events_sent[ORDERED] += u64::from(has_slot);
        has_slot
    }

    /// Gives the channel a turn in its link's next batch, if it may have something to send.
    pub(super) fn mark_ready(&mut self, cx: &mut Context, key: Key) {
        if self.end.paired && !self.end.close_sent {
            let link = &mut cx.links[self.end.link];
            if self.priority && !self.queue.ordered.is_empty() {
                link.flight.on_priority_data(cx.now);
            }
            if !std::mem::replace(&mut self.ready, true) {
                link.scheduler.ready(self.priority).push_back(key);
                cx.links.wake(self.end.link);
            }
        }
        self.update_accounting(cx, key);
    }

    /// Brings the link's unsent bytes and the channel's metrics up to date.
    ///
    /// Only bytes that can leave are counted, or a stalled channel would keep its link busy.
    pub(super) fn update_accounting(&mut self, cx: &mut Context, key: Key) {
        let (credit, backlog) = (self.credit.available(), self.backlog());
        let sendable = match (self.ready && !self.blocked, credit >= backlog) {
            (false, _) => 0,
            (true, true) => self.queue.bytes,
            (true, false) => {
                (self.queue.bytes).min(u64::from(credit) * u64::from(self.seal_bytes()))
            }
        };
        let counted = sendable.try_into().unwrap_or(u32::MAX);
        if let Some(link) = cx.links.get_mut(self.end.link) {
            let unsent = &mut link.scheduler.unsent;
            *unsent = *unsent - self.counted as usize + counted as usize;
        }
        self.counted = counted;

        self.end.cells.credit.set(credit);
        self.end.cells.pending_buffers.set(backlog);
        let starved = credit == 0 && backlog > 0 && !self.blocked;
        if self.end.set_starved(starved, cx.now) {
            self.told_stall = None;
            cx.to_sweep.senders.insert(key);
            cx.arm_sweep();
        }
    }

    pub(crate) fn on_credit(
        &mut self,
        cx: &mut Context,
        key: Key,
        grant: Grant,
    ) -> Result<(), Error> {
        let widened = self.credit.update(grant, cx.settings.segment_bytes)?;
        self.end.cells.window.set(grant.window);
        if self.queue.is_empty() && !self.blocked {
            self.update_accounting(cx, key);
        } else {
            self.mark_ready(cx, key);
        }
        if widened {
            self.on_queue_shorter(cx, key);
        }
        Ok(())
    }

    pub(crate) fn on_recall(&mut self, cx: &mut Context, key: Key, segments: u32) {
        let needed = if self.blocked { 0 } else { self.backlog() };
        self.credit.recall(segments, needed);
        self.mark_ready(cx, key);
    }

    pub(crate) fn on_unblock(&mut self, cx: &mut Context, key: Key) -> Result<(), Error> {
        if !std::mem::take(&mut self.blocked) {
            return Err(Error::protocol(
                "it resumed a channel that no barrier blocks",
            ));
        }
        self.barriers_passed = self.barriers_passed.wrapping_add(1);
        self.mark_ready(cx, key);
        self.on_queue_shorter(cx, key);
        Ok(())
    }

    pub(super) fn on_queue_shorter(&mut self, cx: &mut Context, key: Key) {
        if self.backlog() <= self.credit.queue_limit(cx.settings.max_per_channel) / 2 {
            self.lagging_since.set(None);
        }
        if std::mem::take(&mut self.waits.queue) {
            self.announce_writable(cx, key);
        }
    }

    /// The link that refused the channel has room again.
    pub(crate) fn on_link_room(&mut self, cx: &mut Context, key: Key) {
        if std::mem::take(&mut self.waits.link) {
            self.announce_writable(cx, key);
        }
    }

    pub(crate) fn announce_writable(&mut self, cx: &mut Context, key: Key) {
        if !std::mem::replace(&mut self.announced, true) {
            let (core, channel) = (cx.id, OutChannel { key, core: cx.id });
            let key = self.partition;
            let partition = PartitionId { key, core };
            cx.events.push(Event::Writable { partition, channel });
        }
    }

    /// Notes that the channel holds up a broadcast. Returns whether it has for longer than `limit`.
    /// One that only waits for its turn on the socket lags only if its peer is silent.
    pub(super) fn has_lagged(&mut self, cx: &mut Context, key: Key, limit: Duration) -> bool {
        if self.ready && self.credit.available() > 0 && !self.blocked {
            return self.is_silent(cx, key, limit);
        }
        let deadline = self.lagging_since.get().unwrap_or(cx.now) + limit;
        if deadline > cx.now && self.lagging_since.get().is_none() {
            self.lagging_since.set(Some(cx.now));
            cx.timers.set(deadline, Timer::Laggard(key));
        }
        deadline <= cx.now
    }

    /// Notes that the channel's link holds up a broadcast. Returns whether its peer has since been
    /// silent for `limit`.
    pub(super) fn is_silent(&mut self, cx: &mut Context, key: Key, limit: Duration) -> bool {
        let deadline = cx.links[self.end.link].on_holding_up(cx.now) + limit;
        if deadline > cx.now && !std::mem::replace(&mut self.silence_timer_armed, true) {
            cx.timers.set(deadline, Timer::Laggard(key));
        }
        deadline <= cx.now
    }

    /// Has the writer try again, since its broadcast may now go on without this channel.
    pub(crate) fn on_lag_deadline(&mut self, cx: &mut Context, key: Key) {
        self.silence_timer_armed = false;
        self.announce_writable(cx, key);
    }

    /// Reports a stall, and returns whether the channel needs another look.
    ///
    /// Only the receiver knows why it grants nothing. A sender can tell only that it hears nothing,
    /// or that no receiver has come.
    pub(crate) fn sweep(&mut self, cx: &mut Context, key: Key) -> bool {
        let (Some(threshold), Some(_)) = (cx.settings.watchdog, self.end.starved_since.get())
        else {
            return false;
        };
        if cx.is_stalled(&self.end) {
            let link = &cx.links[self.end.link];
            if !link.up || link.heartbeat.silence(cx.now) >= threshold {
                self.report_stall(cx, key, StallCause::PeerSilent);
            } else if !self.end.paired {
                self.report_stall(cx, key, StallCause::ConsumerNotReading);
            } else if self.end.stall() == Some(StallCause::PeerSilent) {
                self.end.set_stall(self.told_stall);
            }
        }
        true
    }

    pub(crate) fn on_stall(&mut self, cx: &mut Context, key: Key, cause: StallCause) {
        self.told_stall = Some(cause);
        self.report_stall(cx, key, cause);
    }

    fn report_stall(&mut self, cx: &mut Context, key: Key, cause: StallCause) {
        if self.end.starved_since.get().is_some()
            && self.end.stall() != Some(cause)
            && cx.events.has_room_for_stall()
        {
            self.announced_backlog = 0;
            cx.report_stall(&mut self.end, cause);
            self.mark_ready(cx, key);
        }
    }
}
