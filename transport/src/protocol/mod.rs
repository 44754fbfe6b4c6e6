//! One core's protocol, as a state machine without I/O.
//!
//! Bytes, the user's calls and the time go in. Batches to send, events and the next deadline come
//! out. Calls go one way: router → `send` or `recv` → `context` → `link`. A half is given only the
//! context, so it can reach neither the other half nor the router.
//!
//! | part | owns |
//! |---|---|
//! | the router: this file, `egress`, `ingress`, `messages`, `lifecycle` | nothing. It is the only code that names both halves. |
//! | `send/` | partitions, and the sending ends of channels |
//! | `recv/` | gates, and the receiving ends of channels |
//! | `context` | the time, the timers, the pools and the events |
//! | `link/` | each link's frames, acknowledgements, names and heartbeat |

mod arrival;
mod context;
mod egress;
mod events;
mod ingress;
#[cfg(any(test, fuzzing, debug_assertions))]
pub(crate) mod inspect;
mod lifecycle;
mod link;
mod messages;
mod pool;
mod recv;
mod send;
mod shortage;
#[cfg(test)]
mod testing;
mod written_credit;

use self::context::Timer;
pub(crate) use self::context::{Action, Context};
pub(crate) use self::link::{Carriage, MAX_LOCAL_FRAMES, Negotiated, Peer};
pub(crate) use self::messages::Borrowed;
use self::pool::{LocalPool, Owner, Tag};
pub(crate) use self::recv::{Reading, Receivers, spill};
pub(crate) use self::send::{Senders, Target, skip};
use crate::time::Time;
use crate::{Event, GateId, Refused};

pub(crate) struct Protocol {
    pub(crate) cx: Context,
    pub(crate) send: Senders,
    pub(crate) recv: Receivers,
}

impl Protocol {
    pub(crate) fn new(cx: Context) -> Protocol {
        let queue_entries = cx.settings.arena_segments.min(4096);
        Protocol {
            send: Senders::new(queue_entries),
            recv: Receivers::new(queue_entries, cx.id),
            cx,
        }
    }

    /// The sending half, for a call with a handle of `core`.
    #[inline]
    pub(crate) fn senders(&mut self, core: u32) -> Result<(&mut Senders, &mut Context), Refused> {
        self.cx.check_core(core)?;
        Ok((&mut self.send, &mut self.cx))
    }

    /// The receiving half, for a call with a handle of `core`.
    #[inline]
    pub(crate) fn receivers(
        &mut self,
        core: u32,
    ) -> Result<(&mut Receivers, &mut Context), Refused> {
        self.cx.check_core(core)?;
        Ok((&mut self.recv, &mut self.cx))
    }

    /// Takes the oldest event if it is `Readable`, as nearly all are.
    #[inline(always)]
    pub(crate) fn next_readable(&mut self) -> Option<GateId> {
        let id = self.cx.events.pop_readable()?;
        if let Some(gate) = self.recv.gates.get_mut(id.key) {
            gate.announced = false;
        }
        Some(id)
    }

    /// A gate or channel has one event waiting at most, so a user who never looks costs no memory.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        if let Some(gate) = self.next_readable() {
            return Some(Event::Readable { gate });
        }
        let event = self.cx.events.pop()?;
        match &event {
            Event::Writable { channel, .. } => {
                if let Some(channel) = self.send.channels.get_mut(channel.key) {
                    channel.announced = false;
                }
            }
            Event::Offered { link, name } | Event::Requested { link, name } => {
                self.cx.links.on_offer_taken(link.key, name);
            }
            _ => {}
        }
        Some(event)
    }

    #[inline]
    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.cx.actions.pop_front()
    }

    /// Whether there is something to send or an action to carry out.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        self.cx.links.any_due() || !self.cx.actions.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.cx.timers.next(),
            self.send.unflushed.deadline(&self.cx),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Takes in the segments that have been freed, and any change in the pools' sizes. Returns
    /// whether there was either.
    #[inline(always)]
    pub(crate) fn reclaim(&mut self) -> bool {
        self.cx.pools.has_work() && self.reclaim_all()
    }

    #[inline(never)]
    fn reclaim_all(&mut self) -> bool {
        let mut any = false;
        while let Some(tag) = self.cx.pools.next_returned() {
            any = true;
            self.on_returned(Tag::decode(tag));
        }
        if self.cx.pools.refresh() {
            any = true;
            self.on_pools_changed();
        }
        any
    }

    fn on_returned(&mut self, tag: Tag) {
        const OWNED: &str = "a segment's owner lives until the segment is free";
        let Protocol { cx, send, recv } = self;
        match tag {
            Tag::Head(index) => {
                let key = cx.links.table().key_at(index).expect(OWNED);
                cx.pools.unreserve(cx.links[key].pool, 1);
                cx.links.wake(key);
            }
            Tag::Run(index) => {
                let key = cx.links.table().key_at(index).expect(OWNED);
                let pool = cx.links[key].runs.pool.as_ref().expect(OWNED);
                pool.unreserve(&mut cx.pools, 1);
            }
            Tag::Out(index) => send.on_returned(cx, send.channels.key_at(index).expect(OWNED)),
            Tag::Broadcast(index) => {
                send.on_broadcast_returned(cx, send.partitions.key_at(index).expect(OWNED))
            }
            Tag::In(index) => recv.on_returned(cx, recv.channels.key_at(index).expect(OWNED)),
        }
        cx.returned_since_sweep = true;
        cx.arm_sweep();
    }

    #[cold]
    fn on_pools_changed(&mut self) {
        const OWNED: &str = "a pool is destroyed with its owner";
        while let Some(tag) = self.cx.pools.next_changed() {
            let Protocol { cx, send, recv } = self;
            match Owner::decode(tag) {
                Owner::Link(index) => {
                    let link = cx.links.table().key_at(index).expect(OWNED);
                    cx.links.wake(link);
                    self.supply_link(link);
                }
                Owner::Runs(index) => {
                    let link = cx.links.table().key_at(index).expect(OWNED);
                    let pool = cx.links[link].runs.pool.as_ref().expect(OWNED);
                    if cx.pools.is_wanted_back(pool.id) {
                        cx.links[link].runs.landing = Default::default();
                        send.runs.release(link);
                        spill::stale_gates(recv, cx, true);
                    }
                }
                Owner::Partition(index) => {
                    let partition = send.partitions.key_at(index).expect(OWNED);
                    send.partitions[partition].supply(cx, &mut send.channels);
                }
                Owner::Gate(index) => {
                    let gate = recv.gates.key_at(index).expect(OWNED);
                    recv.supply(cx, gate);
                    recv.recall_if_over_limit(cx, gate);
                }
            }
        }
    }

    /// Returns whether any was due.
    #[inline]
    pub(crate) fn run_timers(&mut self) -> bool {
        let mut any = false;
        while let Some((due, timer)) = self.cx.timers.pop_due(self.cx.now) {
            self.on_timer(timer, due);
            any = true;
        }
        any
    }

    fn on_timer(&mut self, timer: Timer, due: Time) {
        let cx = &mut self.cx;
        match timer {
            Timer::Heartbeat(link) => self.on_heartbeat(link, due),
            Timer::Ack(key) => {
                let link = cx.links.get_mut(key);
                if link.is_some_and(|link| link.acks.on_timer(link.decoder.position())) {
                    cx.links.wake(key);
                }
            }
            Timer::HeldCredit(link) => {
                if let Some(link) = cx.links.get_mut(link) {
                    link.grants.timer_armed = false;
                }
                cx.links.release_held_credit();
            }
            Timer::Close(link) => self.on_close_deadline(link),
            Timer::LinkSegments(link, waited) => self.on_segments_deadline(link, waited),
            Timer::SenderSegments(channel, waited) => {
                self.send.on_segments_deadline(cx, channel, waited)
            }
            Timer::ReceiverSegments(channel, waited) => {
                self.recv.on_segments_deadline(cx, channel, waited)
            }
            Timer::Laggard(key) => {
                if let Some(channel) = self.send.channels.get_mut(key) {
                    channel.on_lag_deadline(cx, key);
                }
            }
            Timer::RecallIdle(gate) => self.recv.recall_idle(cx, gate),
            Timer::Debloat(gate) => self.recv.debloat(cx, gate),
            Timer::Sweep => self.sweep(),
            Timer::Alarm => {}
        }
    }

    /// Names the cause of each stall, and takes back what idle channels and pools hold.
    fn sweep(&mut self) {
        let Protocol { cx, send, recv } = self;
        cx.sweep_armed = false;
        let mut again = std::mem::take(&mut cx.returned_since_sweep);
        for _ in 0..cx.to_sweep.receivers.len() {
            let key = cx.to_sweep.receivers.pop(&recv.channels);
            if let Some(key) = key.filter(|key| recv.sweep(cx, *key)) {
                cx.to_sweep.receivers.insert(key);
                again = true;
            }
        }
        for _ in 0..cx.to_sweep.senders.len() {
            let key = cx.to_sweep.senders.pop(&send.channels);
            if let Some(key) = key.filter(|key| send.channels[*key].sweep(cx, *key)) {
                cx.to_sweep.senders.insert(key);
                again = true;
            }
        }
        again |= spill::stale_gates(recv, cx, false);
        for _ in 0..cx.to_sweep.links.len() {
            if let Some(link) = cx.to_sweep.links.pop(cx.links.table())
                && let state = &mut cx.links[link]
                && let Some(pool) = &mut state.runs.pool
            {
                state.runs.landing = Default::default();
                let buffer = &mut state.decoder.buffer;
                let (has_lapsed, expects_runs) = (buffer.has_lapsed(cx.now), buffer.expects_runs());
                again |= pool.shrink(&mut cx.pools) | send.runs.release(link) | expects_runs;
                if pool.may_borrow() || expects_runs {
                    cx.to_sweep.links.insert(link);
                }
                // The answer to a ping ends the read that holds a borrowed segment.
                if has_lapsed {
                    state.heartbeat.ask(cx.now);
                    cx.links.wake(link);
                }
            }
        }
        let mut shrink = |pool: &mut LocalPool| {
            again |= pool.shrink(&mut cx.pools);
            pool.may_borrow()
        };
        (cx.to_sweep.gates).retain(&mut recv.gates, |it| shrink(&mut it.pool));
        (cx.to_sweep.partitions).retain(&mut send.partitions, |it| shrink(&mut it.pool));
        if again {
            cx.arm_sweep();
        }
    }
}

impl Drop for Protocol {
    fn drop(&mut self) {
        let links = self.cx.links.table().keys();
        let senders = self.send.channels.keys().chain(self.send.partitions.keys());
        let receivers = self.recv.channels.keys().chain(self.recv.gates.keys());
        let keys = links.chain(senders).chain(receivers);
        keys.for_each(|key| self.cx.registry.remove(key));
    }
}
