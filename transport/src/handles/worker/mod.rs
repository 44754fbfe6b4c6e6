//! The loop that a core's thread runs on behalf of the handles.
//!
//! Each task and link reports an outcome to its handle when it is dropped. So the handles learn of
//! every way in which the thread can end, a panic included.

mod dials;
mod links;
mod mesh;
mod publishers;
mod reader_task;
mod spinner;
mod stream_budget;
mod streams;
mod tasks;
mod writer_task;

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustc_hash::FxHashMap;
use slab::Slab;

use self::dials::Dials;
use self::links::LinkEntry;
pub(super) use self::mesh::MeshOutcome;
use self::mesh::MeshTask;
use self::publishers::Publishers;
use self::reader_task::ReaderTask;
use self::spinner::{Spinner, Work};
use self::stream_budget::StreamBudget;
use self::writer_task::WriterTask;
use super::notifier::{CoreState, TaskId};
use super::shared::NodeStatus;
use super::watch::Watch;
use crate::{
    Core, Direction, Error, ErrorKind, Event, GateId, LinkId, Node, OutChannel, Partition, Wait,
};

/// How often idle tasks release memory and closing links are checked, while there are any.
const SWEEP: Duration = Duration::from_millis(100);
/// The most calls between two polls.
const CALLS_PER_TURN: usize = 64;

pub(super) type Call = Box<dyn FnOnce(&mut Worker) + Send>;

pub(super) struct Worker {
    writers: Slab<WriterTask>,
    readers: Slab<ReaderTask>,
    publishers: Publishers,
    writer_of: FxHashMap<OutChannel, usize>,
    reader_of: FxHashMap<GateId, u32>,
    links: FxHashMap<LinkId, LinkEntry>,
    /// The links with a stream to open or accept. They take turns.
    stream_links: VecDeque<LinkId>,
    stream_budget: StreamBudget,
    dials: Dials,
    mesh: Option<MeshTask>,
    /// All writers' channels. Each is promised a segment, so none can stop another.
    partition: Partition,
    core: Core,
    calls: mpsc::Receiver<Call>,
    /// The writers that have been served, and not yet resumed.
    served: Vec<usize>,
    /// The tasks that hold more than an idle one does.
    sweep_list: Vec<TaskId>,
    next_sweep: Option<Instant>,
    /// Why the core cannot go on.
    failure: Option<Error>,
    stopping: bool,
    /// When a stop gives up on the links that have not closed.
    deadline: Option<Instant>,
    /// Last, so that the node hears of the stop only once the core has let go of its sockets.
    exit: ExitGuard,
}

/// Tells the node's handles when the core's thread ends.
struct ExitGuard {
    core: Arc<CoreState>,
    status: Arc<Watch<NodeStatus>>,
    /// Whether it stopped because it was asked to.
    orderly: bool,
}

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let failure = self.core.failure();
        drop(self.core.stopped.set(failure.clone()));
        self.status.update(|status| {
            status.stopped_cores += 1;
            if !self.orderly {
                status.loss.get_or_insert(failure.clone());
            }
            status.stopped.get_or_insert(failure);
        });
    }
}

fn shut_down() -> Error {
    Error::new(ErrorKind::Aborted, "the node's cores were shut down")
}

impl Worker {
    pub(super) fn new(
        node: &Node,
        index: usize,
        calls: mpsc::Receiver<Call>,
        status: Arc<Watch<NodeStatus>>,
    ) -> Result<Worker, Error> {
        let mut core = node.core(index)?;
        Ok(Worker {
            writers: Slab::new(),
            readers: Slab::new(),
            publishers: Publishers::default(),
            writer_of: FxHashMap::default(),
            reader_of: FxHashMap::default(),
            links: FxHashMap::default(),
            stream_links: VecDeque::new(),
            stream_budget: StreamBudget::new(&core, status.update(|it| it.stream_segments.clone())),
            dials: Dials::default(),
            mesh: None,
            partition: core.empty_partition()?,
            calls,
            served: Vec::new(),
            sweep_list: Vec::new(),
            next_sweep: None,
            failure: None,
            stopping: false,
            deadline: None,
            exit: ExitGuard {
                core: Arc::new(CoreState::new(core.index(), core.waker())),
                status,
                orderly: false,
            },
            core,
        })
    }

    pub(super) fn state(&self) -> &Arc<CoreState> {
        &self.exit.core
    }

    /// Runs the core until it stops, on a thread that does nothing else.
    pub(super) fn run(mut self) {
        let mut spinner = Spinner::new(self.core.spin, Instant::now());
        let mut now = Instant::now();
        while !self.has_stopped() {
            let spins = spinner.spins(now);
            let work = self.turn(if spins { Wait::Spin } else { Wait::Sleep }, None);
            now = Instant::now();
            if spinner.on_turn(work, now) && spins {
                thread::yield_now();
                let began = mem::replace(&mut now, Instant::now());
                spinner.on_yield(began, now);
            }
        }
        self.exit();
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.failure.is_some() || (self.stopping && self.links.is_empty())
    }

    /// Ends a worker that [`has_stopped`](Self::has_stopped). Readers keep what has arrived.
    pub(super) fn exit(mut self) {
        self.exit.orderly = self.failure.is_none();
        let cause = self.failure.take().unwrap_or_else(shut_down);
        drop(self.exit.core.stopped.set(cause));
        for reader in self.readers.drain() {
            reader.hand_over_unread(&mut self.core);
        }
    }

    /// Takes what the handles have left, polls the core once, and passes on what that brings.
    pub(super) fn turn(&mut self, mut wait: Wait, mut timeout: Option<Duration>) -> Work {
        // Served before the poll, so that a record leaves in this turn.
        let notified = self.serve_ready();
        if let Some(due) = self.next_sweep {
            let left = due.saturating_duration_since(Instant::now());
            if left.is_zero() {
                self.sweep();
            }
            timeout = Some(timeout.map_or(left, |timeout| timeout.min(left)));
        }
        if !self.stream_links.is_empty() {
            timeout = Some(timeout.unwrap_or(Duration::MAX).min(streams::RETRY));
            // Room for a stream may come with no event, and an adaptive wait would then go on.
            if wait == Wait::Adaptive {
                wait = Wait::Sleep;
            }
        }
        let polled = match timeout {
            Some(timeout) => self.core.poll_timeout(wait, timeout),
            None => self.core.poll(wait),
        };
        self.failure = polled.err();
        let mut work = Work {
            any: notified,
            notified,
            delivered: false,
        };
        let mut woken = false;
        while let Some(event) = self.core.next_event() {
            work.any = true;
            work.delivered |= matches!(event, Event::Readable { .. });
            woken |= matches!(event, Event::Woken);
            self.on_event(event);
        }
        if woken {
            self.run_calls();
        }
        if !self.stream_links.is_empty() {
            work.any |= self.serve_streams();
        }
        self.resume_writers();
        work
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Readable { gate } => {
                if let Some(&index) = self.reader_of.get(&gate) {
                    self.serve_reader(index as usize);
                }
            }
            Event::Writable { partition, .. } if partition != self.partition.id() => {
                self.publishers.on_writable(&mut self.core, partition);
            }
            Event::Writable { channel, .. } => {
                if let Some(&index) = self.writer_of.get(&channel) {
                    self.serve_writer(index);
                }
            }
            Event::Finished {
                channel, result, ..
            } => self.on_finished(channel, result),
            Event::Connected { .. } | Event::Accepted { .. } | Event::Closed { .. }
                if self.on_mesh_event(&event) => {}
            Event::DialConnected { dial, link } => self.on_dial_connected(dial, link),
            Event::DialFailed { dial, error } => self.dials.on_failed(dial, error),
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

    fn run_calls(&mut self) {
        for _ in 0..CALLS_PER_TURN {
            let Ok(call) = self.calls.try_recv() else {
                return;
            };
            // Serve the tasks first, so that a call follows what its thread did before it.
            self.serve_ready();
            call(self);
        }
        self.core.waker().wake();
    }

    fn schedule_sweep(&mut self) {
        self.next_sweep
            .get_or_insert_with(|| Instant::now() + SWEEP);
    }

    fn sweep(&mut self) {
        self.next_sweep = None;
        self.advance_mesh();
        if self.expire_closing_links() | self.sweep_tasks() {
            self.schedule_sweep();
        }
    }
}
