//! One core's protocol, as a state machine without I/O.
//!
//! Bytes, the user's calls and the time go in. Batches to send, events and the next deadline come
//! out. Every frame but a ping is numbered and kept until acknowledged, so all that lies above
//! `log` and `intake` sees one unbroken stream, whatever happens to the connection.
//!
//! | side | files, from the user to the wire |
//! |---|---|
//! | sending | `partition`, `open`, `write`, `broadcast`, `signal`, `outbound`, `transmit`, `log` |
//! | receiving | `gate`, `alignment`, `inbound`, `credit`, `dispatch`, `intake` |
//! | both | `link`, `pairing`, `heartbeat`, `burden`, `share`, `watchdog`, `invariants`, `inspect` |

mod alignment;
mod broadcast;
mod burden;
mod credit;
mod dispatch;
mod gate;
mod heartbeat;
mod inbound;
#[cfg(any(test, fuzzing))]
mod inspect;
mod intake;
#[cfg(any(test, fuzzing, debug_assertions))]
mod invariants;
mod link;
mod loan;
mod log;
mod open;
mod outbound;
mod pairing;
mod partition;
mod share;
mod signal;
mod transmit;
mod watchdog;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;

use ringweir_engine::{Pools, Timers};

use self::gate::GateState;
pub(crate) use self::gate::Reading;
use self::inbound::Arrival;
use self::inbound::Inbound;
pub(crate) use self::intake::Fault;
use self::link::Link;
pub(crate) use self::link::{Peer, Terms};
use self::open::Opens;
use self::outbound::{Entry, Outbound};
use self::partition::PartitionState;
pub(crate) use self::partition::Target;
use self::share::Tag;
pub(crate) use self::transmit::MAX_LOCAL_FRAMES;
use self::write::Writer;
use crate::config::Settings;
use crate::metrics::counters::CoreCells;
use crate::metrics::registry::Registry;
use crate::node::NodeState;
use crate::store::{Chains, Key, Table, unique_stamp};
use crate::time::Time;
use crate::{CoreIndex, Event, LinkId};

const USUAL_EVENTS: usize = 256;
const HEEDED_EVENTS: usize = 4096;

/// What the protocol asks of whoever holds a link's connection.
pub(crate) enum Order {
    /// Treat the connection as lost.
    Reset { link: Key },
    /// The link is over. Send `farewell` if there is one, and close.
    Hangup {
        link: Key,
        farewell: Option<Vec<u8>>,
    },
}

/// A timer is never cancelled: one that finds nothing to do is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Heartbeat(Key),
    Ack(Key),
    HeldCredit(Key),
    Close(Key),
    LinkFunding(Key),
    OutFunding(Key),
    InFunding(Key),
    Laggard(Key),
    Lend(Key),
    Debloat(Key),
    Sweep,
}

pub(crate) struct Protocol {
    /// Bytes committed since the core started.
    pub(crate) written: u64,
    /// Claims stay on the fast path until `written` reaches this.
    budget_end: u64,
    /// Changes when a gate must look up from the segment it is reading. No other core has the value.
    pub(crate) read_stamp: u64,
    pub(crate) id: u32,
    pub(crate) index: CoreIndex,
    pub(crate) now: Time,
    pub(crate) settings: Arc<Settings>,
    pub(crate) counters: Arc<CoreCells>,
    registry: Arc<Registry>,
    pools: Pools,
    links: Table<Link>,
    outs: Table<Outbound>,
    opens: Opens,
    ins: Table<Inbound>,
    partitions: Table<PartitionState>,
    gates: Table<GateState>,
    queues: Chains<Entry>,
    inboxes: Chains<Arrival>,
    /// Open segments with records that no queue has yet, oldest first.
    unflushed: VecDeque<(Writer, Time)>,
    /// Some of `unflushed` may be whole segments.
    full_segments: bool,
    /// A part batch must not be held back: the producer was refused, or wrote with priority.
    pub(crate) hurry: bool,
    woken: bool,
    due_links: VecDeque<Key>,
    /// Links that hold back credit, to be released before the core sleeps.
    holding_credit: Vec<Key>,
    timers: Timers<Time, Timer>,
    sweep_armed: bool,
    /// Whether a segment came home since the last sweep.
    stirred: bool,
    events: VecDeque<Event>,
    /// How many of `events` are a link's last.
    untaken_closes: usize,
    /// The bytes that peers make this core hold unasked.
    burden: usize,
    orders: VecDeque<Order>,
}

impl Protocol {
    pub(crate) fn new(node: &NodeState, index: CoreIndex, now: Time) -> Protocol {
        let id = unique_stamp();
        let seat = &node.slots[index];
        let entries = node.arena.segments().min(4096);
        Protocol {
            written: 0,
            budget_end: u64::MAX,
            read_stamp: u64::from(id) << 32,
            id,
            index,
            now,
            settings: node.settings.clone(),
            counters: seat.counters.clone(),
            registry: node.registry.clone(),
            pools: Pools::new(&node.arena, seat.mailbox.waker().clone()),
            links: Table::default(),
            outs: Table::default(),
            opens: Opens::default(),
            ins: Table::default(),
            partitions: Table::default(),
            gates: Table::default(),
            queues: Chains::with_capacity(entries),
            inboxes: Chains::with_capacity(entries),
            unflushed: VecDeque::with_capacity(64),
            full_segments: false,
            hurry: false,
            woken: false,
            due_links: VecDeque::with_capacity(64),
            holding_credit: Vec::with_capacity(64),
            timers: Timers::with_capacity(64),
            sweep_armed: false,
            stirred: false,
            events: VecDeque::with_capacity(USUAL_EVENTS),
            untaken_closes: 0,
            burden: 0,
            orders: VecDeque::new(),
        }
    }

    pub(crate) fn link_id(&self, key: Key) -> LinkId {
        LinkId { key, core: self.id }
    }

    pub(crate) fn raise(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// For events that strangers can cause, which must not pile up if the user takes none.
    pub(crate) fn raise_if_heeded(&mut self, event: Event) {
        if self.events.len() < HEEDED_EVENTS {
            self.raise(event);
        }
    }

    pub(crate) fn raise_woken(&mut self) {
        if !std::mem::replace(&mut self.woken, true) {
            self.raise(Event::Woken);
        }
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// A gate or channel has one event waiting at most, so a user who never looks costs no memory.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        match &event {
            Event::Readable { gate } => {
                if let Some(gate) = self.gates.get_mut(gate.key) {
                    gate.announced = false;
                }
            }
            Event::Writable { channel, .. } => {
                if let Some(out) = self.outs.get_mut(channel.key) {
                    out.announced = false;
                }
            }
            Event::Offered { link, name } | Event::Requested { link, name } => {
                if let Some(link) = self.links.get_mut(link.key) {
                    link.burden.offers -= burden::weight(name);
                }
                // A peer's many declarations should not leave their queue behind for good.
                if self.events.len() < USUAL_EVENTS / 2 {
                    self.events.shrink_to(USUAL_EVENTS);
                }
            }
            Event::Closed { .. } => self.untaken_closes -= 1,
            Event::Woken => self.woken = false,
            _ => {}
        }
        Some(event)
    }

    pub(crate) fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    /// Whether there is something to send or an order to carry out.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.due_links.is_empty() || !self.orders.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        [self.timers.next(), self.flush_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Takes in the segments that have come home, and any change in the pools' sizes. Returns
    /// whether there was either.
    #[inline]
    pub(crate) fn reclaim(&mut self) -> bool {
        let mut any = false;
        while let Some(tag) = self.pools.next_returned() {
            any = true;
            self.on_returned(Tag::decode(tag));
        }
        if self.pools.refresh() {
            any = true;
            self.on_pools_changed();
        }
        any
    }

    #[inline]
    pub(crate) fn run_timers(&mut self) {
        while let Some((due, timer)) = self.timers.pop_due(self.now) {
            self.on_timer(timer, due);
        }
    }

    fn on_timer(&mut self, timer: Timer, due: Time) {
        match timer {
            Timer::Heartbeat(link) => self.on_heartbeat(link, due),
            Timer::Ack(link) => self.on_ack_deadline(link),
            Timer::HeldCredit(link) => self.on_credit_deadline(link),
            Timer::Close(link) => self.on_close_deadline(link),
            Timer::LinkFunding(link) => self.on_link_funding_deadline(link),
            Timer::OutFunding(out) => self.on_out_funding_deadline(out),
            Timer::InFunding(channel) => self.on_in_funding_deadline(channel),
            Timer::Laggard(out) => self.announce_writable(out),
            Timer::Lend(gate) => self.lend(gate),
            Timer::Debloat(gate) => self.debloat(gate),
            Timer::Sweep => self.sweep(),
        }
    }

    fn on_returned(&mut self, tag: Tag) {
        const OWNED: &str = "a segment's owner lives until the segment is home";
        match tag {
            Tag::Head(index) => self.on_head_returned(self.links.key_at(index).expect(OWNED)),
            Tag::Out(index) => self.on_out_returned(self.outs.key_at(index).expect(OWNED)),
            Tag::Broadcast(index) => {
                self.on_broadcast_returned(self.partitions.key_at(index).expect(OWNED))
            }
            Tag::In(index) => self.on_in_returned(self.ins.key_at(index).expect(OWNED)),
        }
        self.stirred = true;
        self.arm_sweep();
    }

    #[cold]
    fn on_pools_changed(&mut self) {
        let (mut links, mut partitions, mut gates) = (0, 0, 0);
        while let Some(link) = self.links.next_key(&mut links) {
            self.fund_link(link);
        }
        while let Some(partition) = self.partitions.next_key(&mut partitions) {
            self.supply_partition(partition);
        }
        while let Some(gate) = self.gates.next_key(&mut gates) {
            self.supply_gate(gate);
            self.give_back(gate);
        }
    }
}

impl Drop for Protocol {
    fn drop(&mut self) {
        let keys = self.links.iter().map(|(key, _)| key);
        let keys = keys
            .chain(self.outs.iter().map(|(key, _)| key))
            .chain(self.ins.iter().map(|(key, _)| key));
        let keys = keys
            .chain(self.partitions.iter().map(|(key, _)| key))
            .chain(self.gates.iter().map(|(key, _)| key));
        keys.for_each(|key| self.registry.remove(key));
    }
}
