//! The loop that a core's thread runs on behalf of the handles.
//!
//! Whatever a handle may wait on is told the end when it is dropped here. So the handles hear of
//! every way in which the thread can end, a panic included.

mod inlet;
mod links;
mod outlet;
mod spinner;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;

use self::inlet::Inlet;
use self::links::HostedLink;
use self::outlet::Outlet;
use self::spinner::Spinner;
use super::bell::{Bell, Call, Door, End};
use super::crossing::{Inbox, LinkState, NodeNews, Outbox};
use super::watch::Watch;
use super::writer::Limits;
use crate::{
    Core, Direction, Error, ErrorKind, Event, GateId, LinkId, Node, OutChannel, Partition, Wait,
};

/// How often idle writers give back their spares and closing links are looked at, while there are any.
const SWEEP: Duration = Duration::from_millis(100);
/// The most calls between two polls.
const CALLS_PER_TURN: usize = 64;

pub(super) struct Host {
    outlets: Slab<Outlet>,
    inlets: Slab<Inlet>,
    outlet_of: FxHashMap<OutChannel, usize>,
    inlet_of: FxHashMap<GateId, usize>,
    links: FxHashMap<LinkId, HostedLink>,
    /// All writers' channels. Each is promised a segment, so none can stop another.
    partition: Partition,
    core: Core,
    calls: mpsc::Receiver<Call>,
    spinner: Spinner,
    next_sweep: Option<Instant>,
    stopping: bool,
    /// When a stop gives up on the links that have not closed.
    deadline: Option<Instant>,
    /// Last, so that the node hears of the stop only once the core has let go of its sockets.
    presence: Presence,
}

/// Tells the node's handles when the core's thread ends.
struct Presence {
    door: Arc<Door>,
    news: Arc<Watch<NodeNews>>,
    /// Whether it stopped because it was asked to.
    orderly: bool,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let failure = self.door.failure();
        self.news.update(|news| {
            news.stopped_cores += 1;
            if !self.orderly {
                news.loss.get_or_insert(failure.clone());
            }
            news.stopped.get_or_insert(failure);
        });
    }
}

fn shut_down() -> Error {
    Error::new(ErrorKind::Aborted, "the node's cores were shut down")
}

impl Host {
    pub(super) fn new(
        node: &Node,
        index: usize,
        news: Arc<Watch<NodeNews>>,
    ) -> Result<Host, Error> {
        let mut core = node.core(index)?;
        let (caller, calls) = mpsc::channel();
        Ok(Host {
            outlets: Slab::new(),
            inlets: Slab::new(),
            outlet_of: FxHashMap::default(),
            inlet_of: FxHashMap::default(),
            links: FxHashMap::default(),
            partition: core.empty_partition()?,
            calls,
            spinner: Spinner::new(core.spin, Instant::now()),
            next_sweep: None,
            stopping: false,
            deadline: None,
            presence: Presence {
                door: Arc::new(Door::new(core.index(), caller, core.waker())),
                news,
                orderly: false,
            },
            core,
        })
    }

    pub(super) fn door(&self) -> Arc<Door> {
        self.presence.door.clone()
    }

    pub(super) fn run(mut self) {
        let mut result = Ok(());
        while result.is_ok() && !(self.stopping && self.links.is_empty()) {
            result = self.turn();
        }
        self.presence.orderly = result.is_ok();
        let cause = result.err().unwrap_or_else(shut_down);
        drop(self.presence.door.stopped.set(cause));
        for inlet in self.inlets.drain() {
            inlet.part(&mut self.core);
        }
    }

    fn turn(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        if self.next_sweep.is_some_and(|sweep| sweep <= now) {
            self.sweep();
        }
        let spins = self.spinner.spins(now);
        match self.next_sweep {
            _ if spins => self.core.poll(Wait::Spin)?,
            Some(sweep) => self.core.poll_timeout(Wait::Sleep, sweep - now)?,
            None => self.core.poll(Wait::Sleep)?,
        }
        if self.take_events() || !spins {
            self.spinner.on_work(Instant::now());
        } else {
            thread::yield_now();
            self.spinner.on_yield(now, Instant::now());
        }
        Ok(())
    }

    /// Gives whether there were any.
    fn take_events(&mut self) -> bool {
        let (mut any, mut woken) = (false, false);
        while let Some(event) = self.core.next_event() {
            (any, woken) = (true, woken || matches!(event, Event::Woken));
            self.on_event(event);
        }
        if woken {
            self.answer_bells();
            self.answer_calls();
        }
        any
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Readable { gate } => {
                if let Some(&place) = self.inlet_of.get(&gate) {
                    self.serve_inlet(place);
                }
            }
            Event::Writable { channel, .. } => {
                if let Some(&place) = self.outlet_of.get(&channel) {
                    self.serve_outlet(place);
                }
            }
            Event::Finished { channel, result } => self.on_finished(channel, result),
            Event::Connected { link } => self.on_up(link),
            Event::Accepted { link } => self.on_accepted(link),
            Event::Closed { link, result } => self.on_closed(link, result),
            Event::Offered { link, name } => self.on_offer(link, Direction::In, name),
            Event::Requested { link, name } => self.on_offer(link, Direction::Out, name),
            // The handles have no events, so the log is where a user can see these.
            Event::TurnedAway { peer, error } => tracing::debug!(%peer, %error, "turned away"),
            Event::Stalled { name, cause, .. } => tracing::info!(?name, %cause, "channel stalled"),
            _ => {}
        }
    }

    fn answer_bells(&mut self) {
        // Those that ring from now on wake the core again, and wait until it has polled.
        for _ in 0..self.presence.door.ringing.len() {
            if let Some(end) = self.presence.door.ringing.pop() {
                self.answer(end);
            }
        }
        let overflowed = &self.presence.door.overflowed;
        if overflowed.load(Relaxed) && overflowed.swap(false, AcqRel) {
            (0..self.outlets.capacity()).for_each(|place| self.answer(End::Writer(place)));
            (0..self.inlets.capacity()).for_each(|place| self.answer(End::Reader(place)));
        }
    }

    /// The end may be gone, or another in its place, for which a look does no harm.
    fn answer(&mut self, end: End) {
        match end {
            End::Writer(place) if self.outlets.contains(place) => {
                self.outlets[place].outbox.bell.answer();
                self.serve_outlet(place);
            }
            End::Reader(place) if self.inlets.contains(place) => {
                self.inlets[place].inbox.bell.answer();
                self.serve_inlet(place);
            }
            _ => {}
        }
    }

    fn answer_calls(&mut self) {
        for _ in 0..CALLS_PER_TURN {
            let Ok(call) = self.calls.try_recv() else {
                return;
            };
            // A call comes after all that its thread did before, such as dropping a writer.
            self.answer_bells();
            call(self);
        }
        self.core.waker().wake();
    }

    fn serve_outlet(&mut self, place: usize) {
        let outlet = &mut self.outlets[place];
        let (channel, link, was_held_up) = (outlet.channel, outlet.link, outlet.is_held_up());
        if outlet.outbox.finished.get() == Some(&false) {
            // Fails if it has left already.
            drop(self.partition.leave(&mut self.core, channel));
            return;
        }
        outlet.serve(&mut self.core);
        let is_freed = was_held_up && !outlet.is_held_up();
        if self.next_sweep.is_none() && outlet.has_borrowed() {
            self.schedule_sweep();
        }
        if is_freed {
            self.go_on_closing(link);
        }
    }

    fn on_finished(&mut self, channel: OutChannel, result: Result<(), Error>) {
        drop(self.partition.leave(&mut self.core, channel));
        if let Some(place) = self.outlet_of.remove(&channel) {
            let outlet = self.outlets.remove(place);
            let link = outlet.link;
            outlet.end(result);
            self.go_on_closing(link);
        }
    }

    fn serve_inlet(&mut self, place: usize) {
        let inlet = &mut self.inlets[place];
        if inlet.inbox.abandoned.load(Acquire) || inlet.serve(&mut self.core).is_break() {
            self.inlet_of.remove(&inlet.gate.id());
            self.inlets.remove(place);
        }
    }

    fn schedule_sweep(&mut self) {
        self.next_sweep
            .get_or_insert_with(|| Instant::now() + SWEEP);
    }

    fn sweep(&mut self) {
        self.next_sweep = None;
        let mut again = self.give_up_on_late_links();
        for (_, outlet) in &mut self.outlets {
            outlet.sweep();
            again |= outlet.has_borrowed();
        }
        if again {
            self.schedule_sweep();
        }
    }

    pub(super) fn writer(
        &mut self,
        link: &LinkState,
        name: &str,
    ) -> Result<(Arc<Outbox>, Limits), Error> {
        self.check_alive(link)?;
        let channel = self.partition.join(&mut self.core, link.id, name)?;
        self.forget_if_answered(link.id, Direction::Out, name);
        let place = self.outlets.vacant_key();
        let outbox = Arc::new(Outbox::new(Bell::new(self.door(), End::Writer(place))));
        self.outlets
            .insert(Outlet::new(outbox.clone(), channel, link.id));
        self.outlet_of.insert(channel, place);
        self.serve_outlet(place);
        let limits = Limits {
            segment_bytes: self.core.segment_bytes(),
            record_bytes: self.core.protocol().settings.limits.record_bytes,
        };
        Ok((outbox, limits))
    }

    pub(super) fn reader(&mut self, link: &LinkState, name: &str) -> Result<Arc<Inbox>, Error> {
        self.check_alive(link)?;
        let gate = self.core.gate([(link.id, name)])?;
        self.forget_if_answered(link.id, Direction::In, name);
        let place = self.inlets.vacant_key();
        let inbox = Arc::new(Inbox::new(Bell::new(self.door(), End::Reader(place))));
        self.inlet_of.insert(gate.id(), place);
        self.inlets.insert(Inlet {
            inbox: inbox.clone(),
            gate,
        });
        Ok(inbox)
    }
}
