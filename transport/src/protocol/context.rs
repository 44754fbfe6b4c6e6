//! What the sending and the receiving half both use: the time, the pools, the links and the
//! queues of output.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{Arena, Heap, PoolId, Pools, Process, Segment, Timers};

use super::events::EventQueue;
use super::link::{ChannelEnd, Links};
use super::pool::{LocalPool, Owner};
use super::shortage::Holders;
use crate::config::Settings;
use crate::metrics::PoolKind;
use crate::metrics::cells::{Level, PoolCells};
use crate::metrics::counters::CoreCells;
use crate::metrics::registry::{Cells, Registry};
use crate::store::{Key, Worklist, unique_stamp};
use crate::time::Time;
use crate::{CoreIndex, Direction, Error, ErrorKind, Event, LinkId, Refused, StallCause};

/// The longest time between two sweeps, while any is needed.
pub(super) const SWEEP_PERIOD: Duration = Duration::from_millis(250);

const PRIORITY_SLOTS: u32 = 8;

/// What the protocol asks of a link's carrier.
pub(crate) enum Action {
    /// Treat the connection as lost.
    Reset { link: Key },
    /// The link is over. Send `fail_frame` if there is one, and close.
    Hangup {
        link: Key,
        fail_frame: Option<Vec<u8>>,
    },
}

/// A timer is never cancelled: one that finds nothing to do is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Heartbeat(Key),
    Ack(Key),
    HeldCredit(Key),
    Close(Key),
    /// A wait for promised segments has lasted this long.
    LinkSegments(Key, Duration),
    SenderSegments(Key, Duration),
    ReceiverSegments(Key, Duration),
    Laggard(Key),
    RecallIdle(Key),
    Debloat(Key),
    Sweep,
    /// Only wakes the core, for a deadline of its own.
    Alarm,
}

/// What the next sweep must visit. It looks at nothing else.
#[derive(Default)]
pub(super) struct ToSweep {
    /// Channels that are starved, or whose window has grown.
    pub(super) senders: Worklist,
    pub(super) receivers: Worklist,
    /// Those whose pools may borrow, or have been used since the last sweep.
    pub(super) partitions: Worklist,
    pub(super) gates: Worklist,
    /// Links that may have borrowed segments for runs.
    pub(super) links: Worklist,
}

pub(crate) struct Context {
    /// Tells this core's handles from those of every other core in the process.
    pub(crate) id: u32,
    pub(crate) index: CoreIndex,
    pub(crate) now: Time,
    pub(crate) settings: Arc<Settings>,
    pub(crate) counters: Arc<CoreCells>,
    pub(crate) events: EventQueue,
    pub(crate) links: Links,
    /// A partial batch must not be held back: a writer was refused, or wrote with priority.
    pub(crate) flush_now: bool,
    /// Where records for other processes are written, while the core has a link to any.
    pub(crate) heap: Option<Heap>,
    pub(super) registry: Arc<Registry>,
    pub(super) pools: Pools,
    pub(super) timers: Timers<Time, Timer>,
    pub(super) actions: VecDeque<Action>,
    pub(super) to_sweep: ToSweep,
    pub(super) sweep_armed: bool,
    pub(super) returned_since_sweep: bool,
    holders: Holders,
    process: Process,
}

impl Context {
    pub(crate) fn new(
        index: CoreIndex,
        now: Time,
        settings: Arc<Settings>,
        counters: Arc<CoreCells>,
        registry: Arc<Registry>,
        pools: Pools,
    ) -> Context {
        Context {
            id: unique_stamp(),
            index,
            now,
            links: Links::new(settings.clone(), counters.clone()),
            settings,
            counters,
            events: EventQueue::new(),
            flush_now: false,
            heap: None,
            registry,
            pools,
            timers: Timers::with_capacity(64),
            actions: VecDeque::new(),
            to_sweep: ToSweep::default(),
            sweep_armed: false,
            returned_since_sweep: false,
            holders: Holders::default(),
            process: Process::current(),
        }
    }

    #[inline]
    pub(crate) fn check_core(&self, core: u32) -> Result<(), Refused> {
        let is_ours = core == self.id && !self.is_inherited();
        is_ours.then_some(()).ok_or(Refused::WrongCore)
    }

    /// Whether this is a forked child's copy of the core. It must do nothing: its sockets are the
    /// parent's, and a thread that the child lacks may have held any lock.
    #[inline(always)]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.is_inherited() {
            Err(Error::forked())
        } else {
            Ok(())
        }
    }

    pub(crate) fn arena(&self) -> &Arena {
        self.pools.arena()
    }

    pub(crate) fn link_id(&self, key: Key) -> LinkId {
        LinkId { key, core: self.id }
    }

    /// Returns the link's key, if the handle is this core's and the link is alive.
    pub(crate) fn live_link(&self, link: LinkId) -> Result<Key, Error> {
        self.check_process()?;
        self.check_core(link.core)?;
        let message = "the link is over; its Closed event says why";
        let key = self.links.get(link.key).map(|_| link.key);
        key.ok_or_else(|| Error::new(ErrorKind::LinkClosed, message))
    }

    /// Checks that all of `channels` can be declared, so that a partition or gate gets all or none.
    pub(super) fn check_names(
        &self,
        end: Direction,
        channels: &[(LinkId, Arc<str>)],
    ) -> Result<(), Error> {
        let names = channels.iter();
        let names = names.map(|(link, name)| Ok((self.live_link(*link)?, &**name)));
        self.links.check_names(end, names)
    }

    /// No link is accepted while too many `Closed` events wait, since each link leaves one more.
    pub(crate) fn check_closes_are_taken(&self) -> Result<(), Error> {
        let limit = self.settings.limits.links;
        if self.events.closes() < limit {
            return Ok(());
        }
        let message = format!(
            "the Closed events of {limit} links (ringweir.limits.links) wait on this core. Take them with next_event"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// Where the link's next read goes, if it can read and has none in flight.
    #[inline]
    pub(crate) fn next_read_buffers(&mut self, key: Key) -> Option<Vec<Segment>> {
        let link = self.links.get_mut(key).filter(|link| link.up)?;
        let mut has_borrowed = false;
        let borrow = || {
            has_borrowed = true;
            (link.runs).borrow(key, &mut self.pools, self.settings.arena_segments)
        };
        let buffers = link.decoder.next_read_buffers(self.now, borrow);
        if has_borrowed {
            self.to_sweep.links.insert(key);
            self.arm_sweep();
        }
        buffers
    }

    pub(super) fn lends(&self, link: Key) -> bool {
        self.links.get(link).is_some_and(|link| link.carriage.lends)
    }

    /// Moves a new segment to the heap, if there is one and the segment `is_lent`.
    #[inline]
    pub(super) fn place(
        &mut self,
        segment: Segment,
        is_lent: impl FnOnce(&Context) -> bool,
    ) -> Segment {
        let is_lent = self.heap.is_some() && is_lent(self);
        match &mut self.heap {
            Some(heap) if is_lent => heap.place(segment),
            _ => segment,
        }
    }

    /// How many unread events a channel may have, by class.
    pub(super) fn event_slots(&self) -> [u32; 2] {
        [self.settings.limits.events, PRIORITY_SLOTS]
    }

    pub(super) fn set_timer(&mut self, delay: Duration, timer: Timer) {
        self.timers.set(self.now + delay, timer);
    }

    pub(crate) fn set_alarm(&mut self, at: Time) {
        self.timers.set(at, Timer::Alarm);
    }

    /// The sweep runs only while segments move or a channel starves, so an idle core stays asleep.
    #[inline]
    pub(super) fn arm_sweep(&mut self) {
        if !std::mem::replace(&mut self.sweep_armed, true) {
            let period = (self.settings.watchdog).map_or(SWEEP_PERIOD, |threshold| threshold / 4);
            let period = period.clamp(Duration::from_millis(1), SWEEP_PERIOD);
            self.set_timer(period, Timer::Sweep);
        }
    }

    /// Whether the channel has had data and no credit for longer than the watchdog allows.
    pub(super) fn is_stalled(&self, end: &ChannelEnd) -> bool {
        let starved = end.starved_since.get().zip(self.settings.watchdog);
        starved.is_some_and(|(since, threshold)| self.now - since >= threshold)
    }

    pub(super) fn report_stall(&mut self, end: &mut ChannelEnd, cause: StallCause) {
        end.set_stall(Some(cause));
        self.counters.stalls.add(1);
        self.events.push(Event::Stalled {
            link: self.link_id(end.link),
            name: end.name().clone(),
            direction: end.direction,
            cause,
        });
    }

    /// Shows a new pool of `owner`'s in the metrics.
    pub(super) fn register_pool(&mut self, id: PoolId, kind: PoolKind, owner: Key) -> LocalPool {
        let tag = if kind == PoolKind::Gate {
            Owner::Gate
        } else {
            Owner::Partition
        };
        self.pools.set_tag(id, tag(owner.index).encode());
        let cells = Arc::new(PoolCells {
            number: owner.stamp,
            core: self.index,
            kind,
            required: Level::default(),
            size: Level::default(),
            set_aside: Level::default(),
            in_use: Level::default(),
        });
        self.registry.add(owner, Cells::Pool(cells.clone()));
        LocalPool::new(&self.pools, id, self.settings.arena_segments, Some(cells))
    }

    pub(super) fn holders(&mut self) -> &Holders {
        (self.holders).update(&self.registry, self.now, self.settings.exclusive)
    }

    /// Creates a pool that is promised `required` segments and may have `max`.
    pub(super) fn create_pool(&mut self, required: usize, max: usize) -> Result<PoolId, Error> {
        self.check_process()?;
        let created = self.pools.create(required, max);
        created.map_err(|insufficient| self.holders().refusal(insufficient))
    }

    /// Raises a pool's promise to `required`.
    pub(super) fn promise(&mut self, pool: &mut LocalPool, required: usize) -> Result<(), Error> {
        let promised = pool.promise(&mut self.pools, required);
        promised.map_err(|insufficient| self.holders().refusal(insufficient))
    }

    /// Limits a new channel's or link's wait for its promised segments.
    pub(super) fn await_segments(&mut self, key: Key, timer: fn(Key, Duration) -> Timer) {
        let waits = [
            self.settings.stalled_request_timeout,
            Some(self.settings.request_timeout),
        ];
        for wait in waits.into_iter().flatten() {
            self.set_timer(wait, timer(key, wait));
        }
    }

    /// The error for `what`, which has `waited` in vain for its promised segments. There is none
    /// before the request timeout, unless stalled channels hold them.
    pub(super) fn segments_timeout(
        &mut self,
        what: impl Display,
        waited: Duration,
    ) -> Option<Error> {
        let is_over = waited >= self.settings.request_timeout;
        let holders = self.holders();
        (is_over || holders.is_any_stalled).then(|| holders.timeout(what, waited))
    }
}
