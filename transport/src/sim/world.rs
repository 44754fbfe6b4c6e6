//! The nodes, and the rule by which their cores take turns.
//!
//! A core runs only when a real one would wake: for a completion, at its deadline, through its
//! waker, or because its own thread used it. So a lost wake-up is a hang here too.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::fabric::SimFabric;
use super::network::Network;
use super::port::Port;
use super::{Mishap, Path, Rng, Way};
use crate::io::Rdma;
use crate::metrics::Metrics;
use crate::node::NodeState;
use crate::policy::hold_back::HoldBack;
use crate::protocol::{Protocol, inspect};
use crate::time::Time;
use crate::{Address, Config, Core, CoreIndex, Dial, DriverMode, Event, LinkId, Wait};

/// What a core's turn costs, so that time passes even for cores that never rest.
const TURN: Duration = Duration::from_micros(1);
/// How long `run_until` waits before it calls the wait a hang.
const PATIENCE: Duration = Duration::from_secs(600);
const NEVER: Time = Time(u64::MAX);

/// One core of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CoreId {
    pub(crate) node: usize,
    pub(crate) index: usize,
}

impl CoreId {
    /// Another core of the same node.
    pub(crate) fn sibling(self, index: usize) -> CoreId {
        CoreId { index, ..self }
    }
}

/// A link that is up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    /// Its name on the core that dialled.
    pub(crate) there: LinkId,
    /// Its name on the core that accepted.
    pub(crate) back: LinkId,
    /// Names the route for mishaps. A link within a node has none.
    pub(crate) address: Option<SocketAddr>,
}

struct Thread {
    id: CoreId,
    core: Core,
    port: usize,
    events: Vec<Event>,
    /// It was polled or used, and has yet to say how long it may sleep.
    is_up: bool,
    deadline: Time,
    /// When the application wants a turn.
    alarm: Time,
    busy_until: Time,
    /// It polls this often, and never sleeps.
    spin: Option<Duration>,
}

pub(crate) struct World {
    threads: Vec<Thread>,
    nodes: Vec<Arc<NodeState>>,
    nodes_with_orphans: Vec<usize>,
    network: Rc<RefCell<Network>>,
    rng: Rng,
}

impl World {
    pub(crate) fn new(seed: u64) -> World {
        let mut rng = Rng::new(seed);
        World {
            threads: Vec::new(),
            nodes: Vec::new(),
            nodes_with_orphans: Vec::new(),
            network: Rc::new(RefCell::new(Network::new(Rng::new(rng.next())))),
            rng,
        }
    }

    /// Makes a node, starts all its cores, and gives the first.
    ///
    /// An arena of over 2 MiB is faulted in, so ask for no more than the test needs.
    pub(crate) fn node(&mut self, config: &Config) -> CoreId {
        let settings = config.resolve().expect("the settings are valid");
        let name = std::array::from_fn(|_| self.rng.next() as u8);
        let shared = NodeState::new(settings, name).expect("the host has room for a node");
        let (node, cores) = (self.nodes.len(), shared.slots.len());
        self.nodes.push(shared);
        (0..cores).for_each(|index| self.start_core(CoreId { node, index }));
        CoreId { node, index: 0 }
    }

    /// Puts a new core in a vacant seat.
    pub(crate) fn start_core(&mut self, id: CoreId) {
        let (port, node) = (self.port(), self.nodes[id.node].clone());
        let (number, fabric) = (port.number, (self.fabric(), node.arena.clone()));
        let io = Rdma::new(
            port,
            fabric,
            node.slots[CoreIndex(id.index)].counters.clone(),
        );
        self.threads.push(Thread {
            id,
            port: number,
            core: node.core(
                CoreIndex(id.index),
                Box::new(io),
                Duration::ZERO,
                HoldBack::new(0),
            ),
            events: Vec::new(),
            is_up: true,
            deadline: NEVER,
            alarm: NEVER,
            busy_until: Time::default(),
            spin: None,
        });
    }

    pub(crate) fn drop_core(&mut self, id: CoreId) {
        self.threads.retain(|thread| thread.id != id);
        self.nodes_with_orphans.push(id.node);
    }

    /// An `Io` with no core behind it, through which a test speaks the wire by itself.
    pub(crate) fn port(&mut self) -> Port {
        Port::new(&self.network)
    }

    fn thread(&mut self, id: CoreId) -> &mut Thread {
        let thread = self.threads.iter_mut().find(|thread| thread.id == id);
        thread.expect("the core has not been dropped")
    }

    /// Lends out a core, as to its own thread. It sends what is due before it sleeps again.
    pub(crate) fn core(&mut self, id: CoreId) -> &mut Core {
        let thread = self.thread(id);
        thread.is_up = true;
        &mut thread.core
    }

    /// The events that the core has raised, oldest first, until the caller clears them.
    pub(crate) fn events(&mut self, id: CoreId) -> &mut Vec<Event> {
        &mut self.thread(id).events
    }

    pub(crate) fn shared(&self, id: CoreId) -> &NodeState {
        &self.nodes[id.node]
    }

    /// The figures of the core's whole node.
    pub(crate) fn metrics(&self, id: CoreId) -> Metrics {
        self.shared(id)
            .metrics(self.time(), DriverMode::Epoll, None)
    }

    fn time(&self) -> Time {
        self.network.borrow().now
    }

    /// The virtual time since the world was made.
    pub(crate) fn now(&self) -> Duration {
        self.time() - Time::default()
    }

    /// Differs between two runs in which any read had another time or size.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.network.borrow().fingerprint
    }

    /// Panics unless the core's counts add up, and its node's with them.
    pub(crate) fn check_invariants(&mut self, id: CoreId) {
        inspect::check_invariants(self.thread(id).core.protocol());
        let arena = &self.nodes[id.node].arena;
        let (mut found, mut promised) = (arena.free(), 0);
        for thread in self.threads.iter_mut().filter(|it| it.id.node == id.node) {
            found += inspect::segments_held(thread.core.protocol());
            promised += inspect::segments_promised(thread.core.protocol());
        }
        assert_eq!(
            promised,
            arena.promised(),
            "the pools and the arena disagree"
        );
        // What a dropped core had lent out is counted nowhere until it is back in the arena.
        let is_complete = !self.nodes_with_orphans.contains(&id.node);
        assert!(
            found == arena.segments() || (found < arena.segments() && !is_complete),
            "{found} segments were found of {}",
            arena.segments()
        );
    }

    pub(crate) fn any_core(&mut self, holds: impl Fn(&Protocol) -> bool) -> bool {
        self.threads.iter_mut().any(|it| holds(it.core.protocol()))
    }

    /// Whether nothing is left: no socket, link, channel or pool, and every segment is in its arena.
    pub(crate) fn is_empty(&mut self) -> bool {
        let is_home = |node: &Arc<NodeState>| node.arena.free() == node.arena.segments();
        self.nodes.iter().all(is_home)
            && self.open_sockets() == 0
            && self.fabric().lock().open_ends() == 0
            && !self.any_core(|protocol| inspect::size(protocol) > 0)
    }

    pub(crate) fn open_sockets(&self) -> usize {
        self.network.borrow().open_sockets()
    }

    /// Has the core listen at a new address, which is reached over `path`.
    pub(crate) fn listen(&mut self, id: CoreId, path: Path) -> SocketAddr {
        let address = self.core(id).listen((Ipv4Addr::LOCALHOST, 0)).unwrap();
        self.set_path(address, path);
        address
    }

    /// Like [`listen`](Self::listen), for RDMA. The ends meet over `path`, and each operation is
    /// then up to `lateness` late.
    pub(crate) fn listen_for_rdma(
        &mut self,
        id: CoreId,
        path: Path,
        lateness: Duration,
    ) -> SocketAddr {
        let address = self.core(id).listen_on("rdma://127.0.0.1:0").unwrap();
        let address = address.into_socket_address();
        self.network.borrow_mut().set_path(address, path);
        self.fabric().lock().conditions(address).lateness = lateness;
        address
    }

    pub(crate) fn fabric(&self) -> SimFabric {
        self.network.borrow().fabric.clone()
    }

    /// Has the core listen for shared memory, at a name that no other world has.
    pub(crate) fn listen_for_processes(&mut self, id: CoreId) -> Address {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        let (process, number) = (std::process::id(), TAKEN.fetch_add(1, Ordering::Relaxed));
        let address = format!("ipc://@ringweir-sim-{process}-{number}");
        self.core(id).listen_on(&address).unwrap()
    }

    /// Dials `far`, through its node's first core, and runs until the link is up.
    pub(crate) fn link(&mut self, near: CoreId, far: CoreId, path: Path) -> Link {
        let address = self.listen(far.sibling(0), path);
        let dial = Dial::from(address).core(far.index);
        let there = self.core(near).connect(dial).unwrap();
        self.await_link(near, far, there, Some(address))
    }

    /// Like [`link`](Self::link), over RDMA.
    pub(crate) fn rdma_link(&mut self, near: CoreId, far: CoreId, lateness: Duration) -> Link {
        let address = self.listen_for_rdma(far.sibling(0), Path::LOOPBACK, lateness);
        let dial = Dial::from(Address::Rdma(address)).core(far.index);
        let there = self.core(near).connect(dial).unwrap();
        self.await_link(near, far, there, Some(address))
    }

    /// Links two cores of one node, or a core to itself, and runs until the link is up.
    pub(crate) fn local_link(&mut self, near: CoreId, far: CoreId) -> Link {
        assert_eq!(near.node, far.node);
        let there = self.core(near).connect_local(far.index).unwrap();
        self.await_link(near, far, there, None)
    }

    fn await_link(
        &mut self,
        near: CoreId,
        far: CoreId,
        there: LinkId,
        address: Option<SocketAddr>,
    ) -> Link {
        let is_connected =
            |event: &Event| matches!(event, Event::Connected { link } if *link == there);
        let accepted = |event: &Event| match event {
            Event::Accepted { link } => Some(*link),
            _ => None,
        };
        let (earlier, mut back) = (self.events(far).len(), None);
        self.run_until(|world| {
            back = world.events(far)[earlier..].iter().find_map(accepted);
            back.is_some() && world.events(near).iter().any(is_connected)
        });
        let back = back.expect("the link was accepted");
        Link {
            there,
            back,
            address,
        }
    }

    /// Cuts the route's connections now, behind what has been written in the direction `way`.
    pub(crate) fn cut(&mut self, route: SocketAddr, way: Way, mishap: Mishap) {
        self.network.borrow_mut().cut(route, way, mishap);
    }

    /// Lets `bytes` more pass in the direction `way`, counted from the last mishap that is planned
    /// there and over any number of connections, and has `mishap` befall the next byte.
    pub(crate) fn plan_mishap(
        &mut self,
        route: SocketAddr,
        way: Way,
        bytes: usize,
        mishap: Mishap,
    ) {
        self.network
            .borrow_mut()
            .lie_in_wait(route, way, bytes, mishap);
    }

    /// For `span`, the route delivers nothing and loses nothing.
    pub(crate) fn interrupt(&mut self, route: SocketAddr, span: Duration) {
        self.network.borrow_mut().interrupt(route, span);
    }

    /// For `span`, the route loses everything, and its connections never recover.
    pub(crate) fn black_hole(&mut self, route: SocketAddr, span: Duration) {
        self.network.borrow_mut().black_hole(route, span);
    }

    /// Changes the route, also for the connections that it has.
    pub(crate) fn set_path(&mut self, route: SocketAddr, path: Path) {
        self.network.borrow_mut().set_path(route, path);
    }

    /// From now on `name` resolves to `addresses`.
    pub(crate) fn set_name(&mut self, name: &str, addresses: &[SocketAddr]) {
        let names = &mut self.network.borrow_mut().names;
        names.insert(name.to_owned(), addresses.to_vec());
    }

    /// For `span`, the core's thread does not run.
    pub(crate) fn freeze(&mut self, id: CoreId, span: Duration) {
        let until = self.time() + span;
        let thread = self.thread(id);
        thread.busy_until = thread.busy_until.max(until);
    }

    /// Has the core poll once in each `period` and never sleep, or with `None` sleep again.
    pub(crate) fn spin(&mut self, id: CoreId, period: Option<Duration>) {
        let thread = self.thread(id);
        (thread.spin, thread.is_up) = (period, true);
    }

    /// Gives the core a turn within `span`, as a poll with a timeout would.
    pub(crate) fn wake_within(&mut self, id: CoreId, span: Duration) {
        let at = self.time() + span;
        let thread = self.thread(id);
        thread.alarm = thread.alarm.min(at);
    }

    /// Calls `act` after every turn of any core, until it returns true. Gives the time that took.
    ///
    /// # Panics
    /// After ten virtual minutes.
    #[track_caller]
    pub(crate) fn run_until(&mut self, mut act: impl FnMut(&mut World) -> bool) -> Duration {
        let start = self.now();
        while !act(self) {
            assert!(
                self.now() < start + PATIENCE,
                "what the test waits for never happened"
            );
            self.step(start + PATIENCE);
        }
        self.now() - start
    }

    /// Calls `act` after every turn of any core, for `span`.
    pub(crate) fn run_for(&mut self, span: Duration, mut act: impl FnMut(&mut World)) {
        let end = self.now() + span;
        while self.now() < end {
            act(self);
            self.step(end);
        }
    }

    pub(crate) fn idle_for(&mut self, span: Duration) {
        self.run_for(span, |_| {});
    }

    /// Gives one core a turn, and names it. `None` if the clock reached `end` first.
    pub(crate) fn step(&mut self, end: Duration) -> Option<CoreId> {
        let end = Time::default() + end;
        loop {
            let now = self.time();
            for thread in &mut self.threads {
                // A frozen thread does not get as far as its sleep.
                if thread.is_up && thread.spin.is_none() && thread.busy_until <= now + TURN {
                    thread.is_up = false;
                    let limit = thread.core.prepare_to_wait().unwrap();
                    thread.deadline = limit.map_or(NEVER, |limit| now + limit);
                }
            }
            self.network.borrow_mut().work();
            let (mut next, mut chosen, mut ready) = (end, None, 0);
            for place in 0..self.threads.len() {
                let at = self.next_turn(&self.threads[place], now);
                next = next.min(at);
                if at <= now {
                    ready += 1;
                    if self.rng.one_in(ready) {
                        chosen = Some(place);
                    }
                }
            }
            if let Some(place) = chosen {
                return Some(self.take_turn(place, now));
            }
            if now >= end {
                return None;
            }
            let mut network = self.network.borrow_mut();
            network.now = next.min(network.next_change().unwrap_or(NEVER));
        }
    }

    fn next_turn(&self, thread: &Thread, now: Time) -> Time {
        let waker = self.shared(thread.id).slots[CoreIndex(thread.id.index)]
            .mailbox
            .waker();
        let is_woken = waker.take();
        if is_woken {
            waker.wake();
        }
        let has_completions = !self.network.borrow().completions[thread.port].is_empty();
        let due = if is_woken || has_completions || thread.is_up {
            now
        } else {
            thread.deadline.min(thread.alarm)
        };
        due.max(thread.busy_until)
    }

    fn take_turn(&mut self, place: usize, now: Time) -> CoreId {
        let thread = &mut self.threads[place];
        thread.core.poll(Wait::Spin).unwrap();
        thread
            .events
            .extend(std::iter::from_fn(|| thread.core.next_event()));
        (thread.is_up, thread.busy_until) = (true, now + thread.spin.unwrap_or(TURN));
        if thread.alarm <= now {
            thread.alarm = NEVER;
        }
        thread.id
    }
}
