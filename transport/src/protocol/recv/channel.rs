//! The receiving end of a channel: its window, and when the sender hears of new credit.

use ringweir_engine::Need;

use super::credit::RecvCredit;
use super::gate::Gate;
use super::plan::{Demand, plan_grant};
use super::segment::OpenSegment;
use crate::config::Settings;
use crate::policy::credit_batch::{self, CREDIT_DELAY};
use crate::policy::window::{STARTING_FLOATING, STARTING_WINDOW, Window};
use crate::protocol::context::{Context, Timer};
use crate::protocol::link::ChannelEnd;
use crate::store::{Chain, Key};
use crate::time::Time;
use crate::wire::frame::Grant;

/// The lists that a channel is on, so that it is on each once at most.
#[derive(Default)]
pub(super) struct Lists {
    pub(super) ready: bool,
    pub(super) urgent: bool,
    pub(super) waiters: bool,
    pub(super) holders: bool,
    pub(super) grants: bool,
}

/// What came of asking for segments.
pub(super) struct Filled {
    pub(super) added: u32,
    pub(super) satisfied: bool,
}

pub(crate) struct RecvChannel {
    pub(crate) end: ChannelEnd,
    pub(super) gate: Key,
    /// Its place in the order in which the gate's channels joined.
    pub(super) index: u32,
    pub(super) segment: OpenSegment,
    pub(super) run_id: Option<u32>,
    /// Its reader keeps records past the next read, so they are copied out of runs.
    pub(super) keeps_records: bool,
    /// What waits for the reader, and the priority events that overtake it.
    pub(super) inbox: Chain,
    pub(super) urgent: Chain,
    pub(super) credit: RecvCredit,
    /// Its part of the gate's contested segments.
    pub(super) contested: u32,
    /// The segments that the sender has queued.
    pub(super) backlog: u32,
    /// Without those that are in spans, or were read there.
    pub(super) records_arrived: u64,
    pub(super) records_read: u64,
    /// By class of event.
    pub(super) events_seen: [u64; 2],
    pub(super) events_read: [u64; 2],
    pub(super) events_unannounced: u16,
    pub(super) window: Window,
    pub(super) last_opened: Time,
    /// The size so far of a large record that is arriving.
    pub(super) large_bytes: u64,
    /// The gate still reads from it.
    pub(super) member: bool,
    /// Its end is in the inbox.
    pub(super) ended: bool,
    /// It has opened a segment since its credit was last recalled.
    pub(super) active: bool,
    /// The sender has a backlog, or its last data used up the window.
    pub(super) wants_more: bool,
    /// An aligned barrier has arrived and has not been resumed.
    pub(super) blocked: bool,
    pub(super) paused: bool,
    pub(super) recalling: bool,
    pub(super) lists: Lists,
}

impl RecvChannel {
    pub(super) fn new(end: ChannelEnd, gate: Key, index: u32) -> RecvChannel {
        RecvChannel {
            end,
            gate,
            index,
            segment: OpenSegment::default(),
            run_id: None,
            keeps_records: false,
            inbox: Chain::default(),
            urgent: Chain::default(),
            credit: RecvCredit::default(),
            contested: 0,
            backlog: 0,
            records_arrived: 0,
            records_read: 0,
            events_seen: [0; 2],
            events_read: [0; 2],
            events_unannounced: 0,
            window: Window::default(),
            last_opened: Time::default(),
            large_bytes: 0,
            member: true,
            ended: false,
            active: false,
            wants_more: false,
            blocked: false,
            paused: false,
            recalling: false,
            lists: Lists::default(),
        }
    }

    /// The most segments that it may hold.
    pub(super) fn limit(&self, settings: &Settings) -> u32 {
        let automatic = self.window.earned().max(STARTING_WINDOW);
        (settings.max_per_channel).unwrap_or(automatic.max(settings.exclusive))
    }

    /// The segments that it may hold without competing for them.
    fn uncontested(&self, settings: &Settings) -> u32 {
        match settings.floating {
            Some(_) => settings.exclusive,
            None => self.window.earned().max(settings.exclusive),
        }
    }

    /// A segment is earned only within the window that the consumer's rate has earned. With both
    /// limits fixed no rate is measured, and the limits stand in for it.
    fn need(&self, settings: &Settings) -> Need {
        let is_fixed = settings.floating.is_some() && settings.max_per_channel.is_some();
        if is_fixed || self.credit.held() < self.window.earned() {
            Need::Earned
        } else {
            Need::Speculative
        }
    }

    /// Segments held beyond the exclusive ones. A channel that has ended has no exclusive ones.
    pub(super) fn floating(&self, settings: &Settings) -> u32 {
        let exclusive = if self.end.is_open() {
            settings.exclusive
        } else {
            0
        };
        self.credit.held().saturating_sub(exclusive)
    }

    /// Brings the gate's count of contested segments and the channel's metrics up to date.
    pub(super) fn update_accounting(&mut self, cx: &mut Context, gate: &mut Gate, key: Key) {
        let contested = match self.member {
            true => (self.credit.held()).saturating_sub(self.uncontested(&cx.settings)),
            false => 0,
        };
        gate.contested = gate.contested - self.contested + contested;
        self.contested = contested;
        if contested > 0 && !std::mem::replace(&mut self.lists.holders, true) {
            gate.holders.push_back(key);
        }
        let cells = &self.end.cells;
        cells.credit.set(self.credit.outstanding());
        cells.window.set(self.limit(&cx.settings));
        cells.buffers_in_use.set(self.credit.in_use());
        cells.pending_buffers.set(self.backlog);
        // An end that has closed reports no stall, though data may still come for it.
        let starved = self.credit.outstanding() == 0 && self.backlog > 0 && self.end.is_open();
        if self.end.set_starved(starved, cx.now) {
            cx.arm_sweep();
        }
        if starved || self.window.earned() > 0 {
            cx.to_sweep.receivers.insert(key);
        }
        cx.to_sweep.gates.insert(self.gate);
    }

    /// Reserves a new channel's exclusive segments. Returns whether it has them all.
    pub(super) fn reserve_exclusive(&mut self, cx: &mut Context, gate: &mut Gate) -> bool {
        let exclusive = cx.settings.exclusive;
        while self.credit.reserved() < exclusive && gate.pool.reserve(&mut cx.pools, Need::Promised)
        {
            self.credit.reserve();
        }
        self.credit.reserved() == exclusive && (exclusive > 0 || cx.pools.is_ready(gate.pool.id))
    }

    /// Reserves what `plan_grant` asks for. It takes a contested segment only if it `may_compete`.
    pub(super) fn fill(
        &mut self,
        cx: &mut Context,
        gate: &mut Gate,
        key: Key,
        may_compete: bool,
    ) -> Filled {
        self.update_accounting(cx, gate, key);
        let (settings, exclusive) = (&*cx.settings, cx.settings.exclusive);
        let floating =
            (settings.floating.unwrap_or(STARTING_FLOATING)).max((exclusive == 0).into());
        let mut demand = Demand {
            held: self.credit.held(),
            reserved: self.credit.reserved(),
            backlog: self.backlog,
            exclusive,
            uncontested: self.uncontested(settings),
            limit: if self.paused { 0 } else { self.limit(settings) },
            takes_bonus: settings.bonus && exclusive > 0 && self.active && !self.blocked,
            floating_left: floating.saturating_sub(gate.contested),
            floating,
        };
        let (mut added, mut satisfied) = (0, true);
        while let Some(plan) = plan_grant(demand) {
            let is_allowed = gate.awaiting_segments.is_empty()
                && (!plan.contested || (may_compete && demand.floating_left > 0));
            let need = self.need(settings);
            let counter = match plan.needed {
                true if is_allowed && gate.pool.reserve(&mut cx.pools, need) => {
                    &cx.counters.floating_credits
                }
                false if is_allowed && gate.pool.reserve_if_spare(&mut cx.pools, need) => {
                    &cx.counters.bonus_credits
                }
                needed => {
                    satisfied = !needed;
                    break;
                }
            };
            counter.add(1);
            self.credit.reserve();
            added += 1;
            (demand.held, demand.reserved) = (self.credit.held(), self.credit.reserved());
            demand.floating_left -= u32::from(plan.contested);
        }
        if added > 0 {
            self.update_accounting(cx, gate, key);
        }
        self.offer_credit(cx, key);
        Filled { added, satisfied }
    }

    fn offer_credit(&mut self, cx: &mut Context, key: Key) {
        let (outstanding, unannounced) = (self.credit.outstanding(), self.credit.unannounced());
        if unannounced == 0 {
            return;
        }
        let (setting, round_trip) = (cx.settings.credit_batch, cx.links.round_trip(self.end.link));
        let threshold = credit_batch::threshold(setting, round_trip, self.credit.held());
        let mut due = credit_batch::is_due(unannounced, outstanding, self.backlog, threshold);
        // Unless the sender waits for it, credit goes with the answer to a batch that is arriving.
        if due && setting.is_none() && outstanding >= self.backlog {
            due =
                !(cx.links.get_mut(self.end.link)).is_some_and(|it| it.defer_credit_if_mid_batch());
        }
        cx.counters.credits_batched.add(u64::from(!due));
        self.queue_grant(cx, key, due);
    }

    /// The grant rides on the link's next batch. Unless it is `due`, it does not cause one at once.
    pub(crate) fn queue_grant(&mut self, cx: &mut Context, key: Key, due: bool) {
        if !self.end.paired || !self.end.is_open() {
            return;
        }
        let link = self.end.link;
        if !std::mem::replace(&mut self.lists.grants, true) {
            cx.links[link].grants.channels.push_back(key);
        }
        if due {
            cx.links.wake(link);
        } else if cx.links.hold_credit(link) {
            cx.set_timer(CREDIT_DELAY, Timer::HeldCredit(link));
        }
    }

    /// Turns all that is reserved into credit.
    pub(super) fn grant(&mut self, cx: &mut Context, gate: &mut Gate, key: Key) -> Grant {
        let slots = cx.event_slots();
        self.events_unannounced = 0;
        let grant = Grant {
            segments: self.credit.grant(),
            events: [0, 1].map(|class| self.events_read[class] + u64::from(slots[class])),
            exclusive: cx.settings.exclusive,
            window: self.limit(&cx.settings),
            seal_bytes: gate.seal_bytes(cx.settings.segment_bytes),
        };
        self.update_accounting(cx, gate, key);
        grant
    }

    /// The reader has taken an event. Its slot is announced at once when a quarter have gathered.
    pub(super) fn free_event_slot(&mut self, cx: &mut Context, key: Key, class: usize) {
        self.events_read[class] += 1;
        self.events_unannounced = self.events_unannounced.saturating_add(1);
        let due = u32::from(self.events_unannounced) >= cx.event_slots()[class] / 4;
        self.queue_grant(cx, key, due);
    }
}
