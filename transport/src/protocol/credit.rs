//! Which of a gate's segments are set aside for which channel, and when the sender is told.
//!
//! A channel holds its exclusive segments, then those that its automatic window has earned, then a
//! part of the floating ones that the gate's channels compete for. Segments are counted, never
//! named, so the exclusive ones are whichever the channel holds.

use std::time::Duration;

use super::inbound::Inbound;
use super::share::Share;
use super::{Protocol, Timer};
use crate::config::Settings;
use crate::policy::credit_batch::{self, CREDIT_DELAY};
use crate::policy::window::{STARTING_FLOATING, STARTING_WINDOW};
use crate::store::Key;
use crate::wire::frame::{Ending, Frame, Grant};
use crate::{Direction, Error};

/// A channel lends its credit once it has opened no segment for this long, and two round trips.
const IDLE_BEFORE_LENDING: Duration = Duration::from_millis(4);

impl Inbound {
    /// The most segments that it may hold.
    fn limit(&self, settings: &Settings) -> u32 {
        settings.max_per_channel.unwrap_or(
            self.window
                .earned()
                .max(STARTING_WINDOW)
                .max(settings.exclusive),
        )
    }

    /// The segments that it may hold without competing for them.
    fn private(&self, settings: &Settings) -> u32 {
        if settings.floating.is_some() {
            settings.exclusive
        } else {
            self.window.earned().max(settings.exclusive)
        }
    }

    /// Segments held beyond the exclusive ones. A channel that has ended has no exclusive ones.
    fn floating(&self, settings: &Settings) -> u32 {
        self.held().saturating_sub(if self.end.is_open() {
            settings.exclusive
        } else {
            0
        })
    }
}

/// What came of asking for segments.
struct Filled {
    added: u32,
    satisfied: bool,
}

impl Protocol {
    fn floating_limit(&self) -> u32 {
        self.settings
            .floating
            .unwrap_or(STARTING_FLOATING)
            .max(u32::from(self.settings.exclusive == 0))
    }

    fn round_trip(&self, channel: &Inbound) -> Duration {
        self.links
            .get(channel.end.link)
            .map_or(Duration::ZERO, |link| link.pulse.round_trip())
    }

    /// The sender has used credit or changed its backlog.
    pub(super) fn on_demand(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        // A sender queues no more than the window, so one that has sent it all shows no backlog.
        channel.wants_more = channel.backlog > 0 || channel.in_use >= channel.limit(&self.settings);
        if channel.outstanding() == 0 && channel.wants_more {
            channel.window.on_zero_credit();
        }
        self.top_up(key);
    }

    pub(super) fn on_in_returned(&mut self, key: Key) {
        let round_trip = self.round_trip(&self.ins[key]);
        let channel = &mut self.ins[key];
        channel.in_use -= 1;
        channel.aside += 1;
        let automatic = self.settings.floating.is_none() || self.settings.max_per_channel.is_none();
        if automatic
            && channel
                .window
                .on_consumed(self.now, round_trip, self.settings.bonus)
        {
            self.counters.window_growths.add(1);
        }
        if channel.in_use == 0 && channel.wants_more {
            channel.window.on_dry(self.now);
        }
        // A floating segment goes back to the gate, where those that wait for one come first.
        let floating = channel.floating(&self.settings).min(1);
        self.release(key, floating);
        self.top_up(key);
        self.reap_in(key);
    }

    pub(super) fn on_return(&mut self, key: Key, returned: u64) -> Result<(), Error> {
        let channel = &mut self.ins[key];
        if !(channel.returned..=channel.granted - channel.used).contains(&returned) {
            return Err(Error::protocol(
                "it returned credit that it did not have, or the counter went back",
            ));
        }
        self.counters
            .credits_returned
            .add(returned - channel.returned);
        (channel.returned, channel.recalling) = (returned, false);
        self.shed(key);
        self.top_up(key);
        self.give_back(self.ins[key].gate);
        self.arm_sweep();
        Ok(())
    }

    /// Gives the gate the channel's floating segments that back no credit.
    pub(super) fn shed(&mut self, key: Key) {
        let channel = &self.ins[key];
        self.release(
            key,
            channel
                .floating(&self.settings)
                .min(channel.aside - channel.outstanding()),
        );
    }

    fn release(&mut self, key: Key, segments: u32) {
        let channel = &mut self.ins[key];
        channel.aside -= segments;
        let gate = channel.gate;
        self.gates[gate].share.unreserve(&mut self.pools, segments);
        self.settle(key);
        self.supply_gate(gate);
    }

    /// Brings the gate's count of contested segments and the channel's metrics up to date.
    pub(super) fn settle(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        let gate = &mut self.gates[channel.gate];
        let shared = if channel.member {
            channel
                .held()
                .saturating_sub(channel.private(&self.settings))
        } else {
            0
        };
        gate.shared = gate.shared - channel.shared + shared;
        channel.shared = shared;
        if shared > 0 && !std::mem::replace(&mut channel.lists.holders, true) {
            gate.holders.push(key);
        }
        let cells = &channel.end.cells;
        cells.credit.set(channel.outstanding());
        cells.window.set(channel.limit(&self.settings));
        cells.buffers_in_use.set(channel.in_use);
        cells.pending_buffers.set(channel.backlog);
        // Data may still come for an end that has closed, but that end has nothing more to say.
        let starved = channel.outstanding() == 0 && channel.backlog > 0 && channel.end.is_open();
        if cells.track_starvation(&mut channel.starved_since, starved, self.now) {
            self.arm_sweep();
        }
    }

    /// Sets aside what the channel should have, or puts it in line for that.
    pub(super) fn top_up(&mut self, key: Key) {
        let channel = &self.ins[key];
        if !channel.end.is_open() || channel.end.is_undeclared() {
            return;
        }
        let gate = channel.gate;
        let first_in_line = self.gates[gate].waiters.is_empty();
        if !self.fill(key, first_in_line).satisfied
            && !std::mem::replace(&mut self.ins[key].lists.waiters, true)
        {
            self.gates[gate].waiters.push_back(key);
            self.arm_lending(gate);
        }
    }

    fn fill(&mut self, key: Key, may_compete: bool) -> Filled {
        self.settle(key);
        let floating_limit = self.floating_limit();
        let (settings, channel) = (&*self.settings, &mut self.ins[key]);
        let gate = &mut self.gates[channel.gate];
        let (limit, private) = (channel.limit(settings), channel.private(settings));
        let ahead = settings.bonus && settings.exclusive > 0 && channel.active && !channel.blocked;
        let mut free = floating_limit.saturating_sub(gate.shared);
        let mut filled = Filled {
            added: 0,
            satisfied: true,
        };
        while channel.held() < limit && !channel.paused {
            let needed = channel.backlog > 0
                && channel.aside < channel.backlog.saturating_add(settings.exclusive);
            let contested = channel.held() >= private;
            let bonus = ahead && (!contested || free > floating_limit / 2);
            if !needed && !bonus {
                break;
            }
            let allowed = gate.unfunded.is_empty() && (!contested || (may_compete && free > 0));
            let reserve = if needed {
                Share::reserve
            } else {
                Share::reserve_if_spare
            };
            if !allowed || !reserve(&mut gate.share, &mut self.pools) {
                filled.satisfied = !needed;
                break;
            }
            free -= u32::from(contested);
            channel.aside += 1;
            filled.added += 1;
            if needed {
                &self.counters.floating_credits
            } else {
                &self.counters.bonus_credits
            }
            .add(1);
        }
        if filled.added > 0 {
            self.settle(key);
        }
        self.offer_credit(key);
        filled
    }

    /// Hands free segments to new channels, and then to those that wait, in order of arrival.
    pub(super) fn supply_gate(&mut self, gate: Key) {
        while let Some(&key) = self.gates[gate].unfunded.front() {
            let undeclared = self
                .ins
                .get(key)
                .is_some_and(|channel| channel.end.is_undeclared());
            if undeclared && !self.fund(key) {
                break;
            }
            self.gates[gate].unfunded.pop_front();
            if undeclared {
                self.declare_in(key);
            }
        }
        while let Some(&key) = self.gates[gate].waiters.front() {
            let open = self
                .ins
                .get(key)
                .is_some_and(|channel| channel.end.is_open());
            let filled = if open {
                self.fill(key, true)
            } else {
                Filled {
                    added: 0,
                    satisfied: true,
                }
            };
            let waiters = &mut self.gates[gate].waiters;
            if filled.satisfied {
                waiters.pop_front();
                if open {
                    self.ins[key].lists.waiters = false;
                }
            } else {
                waiters.rotate_left(usize::from(filled.added > 0));
                break;
            }
        }
    }

    /// Sets aside a new channel's exclusive segments. Returns whether it has them all.
    pub(super) fn fund(&mut self, key: Key) -> bool {
        let channel = &mut self.ins[key];
        let share = &mut self.gates[channel.gate].share;
        while channel.aside < self.settings.exclusive && share.reserve(&mut self.pools) {
            channel.aside += 1;
        }
        channel.aside == self.settings.exclusive
            && (channel.aside > 0 || self.pools.is_ready(share.pool))
    }

    pub(super) fn declare_in(&mut self, key: Key) {
        let grant = self.grant(key);
        self.declare(Direction::In, key, grant);
    }

    pub(super) fn on_in_funding_deadline(&mut self, key: Key) {
        if let Some(channel) = self
            .ins
            .get(key)
            .filter(|channel| channel.end.is_undeclared())
        {
            let error = self.funding_timeout(format_args!("channel {:?}", channel.end.name()));
            self.break_in(key, Ending::NoSegments, error);
        }
    }

    /// The debloated size may have changed since the declaration.
    pub(super) fn on_in_paired(&mut self, key: Key) {
        if self.settings.debloat.is_some() {
            self.queue_grant(key, true);
        }
    }

    fn offer_credit(&mut self, key: Key) {
        let channel = &self.ins[key];
        let (outstanding, held) = (channel.outstanding(), channel.aside - channel.outstanding());
        if held > 0 {
            let threshold = credit_batch::threshold(
                self.settings.credit_batch,
                self.round_trip(channel),
                channel.held(),
            );
            let mut due = credit_batch::is_due(held, outstanding, channel.backlog, threshold);
            // Unless the sender waits for it, credit goes with the answer to a batch that is arriving.
            if due
                && self.settings.credit_batch.is_none()
                && outstanding >= channel.backlog
                && let Some(link) = self.links.get_mut(channel.end.link)
                && link.intake.is_mid_batch()
            {
                (link.intake.credit_waits, due) = (true, false);
            }
            self.counters.credits_batched.add(u64::from(!due));
            self.queue_grant(key, due);
        }
    }

    /// The grant rides on the link's next batch. Unless it is `due`, it does not cause one at once.
    pub(super) fn queue_grant(&mut self, key: Key, due: bool) {
        let channel = &mut self.ins[key];
        if !channel.end.paired || !channel.end.is_open() {
            return;
        }
        let link_key = channel.end.link;
        let link = &mut self.links[link_key];
        if !std::mem::replace(&mut channel.lists.grants, true) {
            link.grants.push_back(key);
        }
        if due {
            return self.wake_link(link_key);
        }
        if !std::mem::replace(&mut link.holds_credit, true) {
            self.holding_credit.push(link_key);
        }
        if !std::mem::replace(&mut link.credit_timer_armed, true) {
            self.timers
                .set(self.now + CREDIT_DELAY, Timer::HeldCredit(link_key));
        }
    }

    pub(super) fn on_credit_deadline(&mut self, key: Key) {
        if let Some(link) = self.links.get_mut(key) {
            link.credit_timer_armed = false;
        }
        self.release_held_credit();
    }

    pub(crate) fn release_held_credit(&mut self) {
        while let Some(key) = self.holding_credit.pop() {
            if let Some(link) = self.links.get_mut(key) {
                link.holds_credit = false;
                if !link.grants.is_empty() {
                    self.wake_link(key);
                }
            }
        }
    }

    pub(super) fn credit_frame(&mut self, key: Key) -> Option<Frame> {
        let channel = self
            .ins
            .get_mut(key)
            .filter(|channel| channel.end.is_open())?;
        channel.lists.grants = false;
        let id = channel.end.id;
        self.counters.credit_frames.add(1);
        Some(Frame::Credit {
            channel: id,
            grant: self.grant(key),
        })
    }

    /// Turns all that is set aside into credit.
    fn grant(&mut self, key: Key) -> Grant {
        let slots = self.event_slots();
        let channel = &mut self.ins[key];
        channel.granted += u64::from(channel.aside - channel.outstanding());
        channel.events_unannounced = 0;
        let grant = Grant {
            segments: channel.granted,
            events: [0, 1].map(|class| channel.events_read[class] + u64::from(slots[class])),
            exclusive: self.settings.exclusive,
            window: channel.limit(&self.settings),
            seal_bytes: self.gates[channel.gate].seal_bytes(self.settings.segment_bytes),
        };
        self.settle(key);
        grant
    }

    /// Asks the sender for the floating credit that it does not need. Returns whether it asked.
    pub(super) fn recall(&mut self, key: Key) -> bool {
        self.ins[key].active = false;
        self.shed(key);
        // What was shed may have been meant for a backlog, which the sender will not state again.
        self.top_up(key);
        let channel = &mut self.ins[key];
        let segments = channel.floating(&self.settings).min(channel.outstanding());
        let asks = segments > 0
            && channel.outstanding() > channel.backlog
            && channel.end.is_open()
            && !channel.recalling;
        if asks {
            channel.recalling = true;
            let (link, id) = (channel.end.link, channel.end.id);
            self.send_control(
                link,
                Frame::Recall {
                    channel: id,
                    segments,
                },
            );
        }
        asks
    }

    /// Recalls credit if the arena wants the gate's borrowed segments back.
    pub(super) fn give_back(&mut self, gate: Key) {
        let state = &self.gates[gate];
        state.share.publish(&self.pools);
        if self.pools.is_wanted_back(state.share.pool) {
            self.recall_all(gate);
        }
    }

    pub(super) fn recall_all(&mut self, gate: Key) {
        for place in 0..self.gates[gate].members.len() {
            let key = self.gates[gate].members[place];
            if self.ins[key].floating(&self.settings) > 0 {
                self.recall(key);
            }
        }
    }

    fn arm_lending(&mut self, gate: Key) {
        if self.settings.lending && !std::mem::replace(&mut self.gates[gate].lending_armed, true) {
            self.timers
                .set(self.now + IDLE_BEFORE_LENDING / 2, Timer::Lend(gate));
        }
    }

    /// Recalls what idle channels hold while others wait. It is lent only once it has come back.
    pub(super) fn lend(&mut self, gate: Key) {
        let Some(state) = self.gates.get_mut(gate) else {
            return;
        };
        state.lending_armed = false;
        state.holders.retain(|key| {
            self.ins.get_mut(*key).is_some_and(|channel| {
                channel.lists.holders = channel.shared > 0;
                channel.lists.holders
            })
        });
        let mut place = 0;
        while !self.gates[gate].waiters.is_empty()
            && let Some(&key) = self.gates[gate].holders.get(place)
        {
            place += 1;
            let channel = &self.ins[key];
            if channel.aside == 0 || channel.recalling || !channel.end.is_open() {
                continue;
            }
            if channel.backlog == 0
                && self.now - channel.last_opened
                    >= IDLE_BEFORE_LENDING + 2 * self.round_trip(channel)
            {
                let asked = self.recall(key);
                self.counters.lending_recalls.add(asked.into());
            } else {
                self.arm_lending(gate);
            }
        }
    }
}
