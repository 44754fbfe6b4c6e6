//! The loop that a core's thread runs on behalf of the handles.
//!
//! Each task and link reports an outcome to its handle when it is dropped. So the handles learn of
//! every way in which the thread can end, a panic included.

mod links;
mod reader_task;
mod spinner;
mod writer_task;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;

use self::links::LinkEntry;
use self::reader_task::ReaderTask;
use self::spinner::Spinner;
use self::writer_task::WriterTask;
use super::notifier::{CoreState, Notifier, TaskId};
use super::shared::{Inbox, Limits, LinkState, NodeStatus, Outbox};
use super::watch::Watch;
use crate::{
    Core, Direction, Error, ErrorKind, Event, GateId, LinkId, Node, OutChannel, Partition, Wait,
};

/// How often idle writers return their spares and closing links are checked, while there are any.
const SWEEP: Duration = Duration::from_millis(100);
/// The most calls between two polls.
const CALLS_PER_TURN: usize = 64;

pub(super) type Call = Box<dyn FnOnce(&mut Worker) + Send>;

pub(super) struct Worker {
    writers: Slab<WriterTask>,
    readers: Slab<ReaderTask>,
    writer_of: FxHashMap<OutChannel, usize>,
    reader_of: FxHashMap<GateId, usize>,
    links: FxHashMap<LinkId, LinkEntry>,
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
            writer_of: FxHashMap::default(),
            reader_of: FxHashMap::default(),
            links: FxHashMap::default(),
            partition: core.empty_partition()?,
            calls,
            spinner: Spinner::new(core.spin, Instant::now()),
            next_sweep: None,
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

    pub(super) fn state(&self) -> Arc<CoreState> {
        self.exit.core.clone()
    }

    pub(super) fn run(mut self) {
        let mut result = Ok(());
        while result.is_ok() && !(self.stopping && self.links.is_empty()) {
            result = self.turn();
        }
        self.exit.orderly = result.is_ok();
        let cause = result.err().unwrap_or_else(shut_down);
        drop(self.exit.core.stopped.set(cause));
        for reader in self.readers.drain() {
            reader.hand_over_unread(&mut self.core);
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

    /// Returns whether there were any.
    fn take_events(&mut self) -> bool {
        let (mut any, mut woken) = (false, false);
        while let Some(event) = self.core.next_event() {
            (any, woken) = (true, woken || matches!(event, Event::Woken));
            self.on_event(event);
        }
        if woken {
            self.serve_ready();
            self.run_calls();
        }
        any
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Readable { gate } => {
                if let Some(&index) = self.reader_of.get(&gate) {
                    self.serve_reader(index);
                }
            }
            Event::Writable { channel, .. } => {
                if let Some(&index) = self.writer_of.get(&channel) {
                    self.serve_writer(index);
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

    fn serve_ready(&mut self) {
        // Serve only those queued so far. Later ones wake the core again, so it polls in between.
        for _ in 0..self.exit.core.ready.len() {
            if let Some(task) = self.exit.core.ready.pop() {
                self.serve(task);
            }
        }
        let overflowed = &self.exit.core.overflowed;
        if overflowed.load(Relaxed) && overflowed.swap(false, AcqRel) {
            (0..self.writers.capacity()).for_each(|index| self.serve(TaskId::Writer(index)));
            (0..self.readers.capacity()).for_each(|index| self.serve(TaskId::Reader(index)));
        }
    }

    /// The task may be gone, or its index reused. Serving another does no harm.
    fn serve(&mut self, task: TaskId) {
        match task {
            TaskId::Writer(index) if self.writers.contains(index) => {
                self.writers[index].outbox.notifier.clear();
                self.serve_writer(index);
            }
            TaskId::Reader(index) if self.readers.contains(index) => {
                self.readers[index].inbox.notifier.clear();
                self.serve_reader(index);
            }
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

    fn serve_writer(&mut self, index: usize) {
        let writer = &mut self.writers[index];
        let (channel, link, was_blocked) = (writer.channel, writer.link, writer.is_blocked());
        if writer.outbox.finished.get() == Some(&false) {
            // Fails if it has left already.
            drop(self.partition.leave(&mut self.core, channel));
            return;
        }
        writer.serve(&mut self.core);
        let is_freed = was_blocked && !writer.is_blocked();
        if self.next_sweep.is_none() && writer.has_borrowed() {
            self.schedule_sweep();
        }
        if is_freed {
            self.continue_close(link);
        }
    }

    fn on_finished(&mut self, channel: OutChannel, result: Result<(), Error>) {
        drop(self.partition.leave(&mut self.core, channel));
        if let Some(index) = self.writer_of.remove(&channel) {
            let writer = self.writers.remove(index);
            let link = writer.link;
            writer.end(result);
            self.continue_close(link);
        }
    }

    fn serve_reader(&mut self, index: usize) {
        let reader = &mut self.readers[index];
        if reader.inbox.dropped.load(Acquire) || reader.serve(&mut self.core).is_break() {
            self.reader_of.remove(&reader.gate.id());
            self.readers.remove(index);
        }
    }

    fn schedule_sweep(&mut self) {
        self.next_sweep
            .get_or_insert_with(|| Instant::now() + SWEEP);
    }

    fn sweep(&mut self) {
        self.next_sweep = None;
        let mut again = self.expire_closing_links();
        for (_, writer) in &mut self.writers {
            writer.sweep();
            again |= writer.has_borrowed();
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
        let index = self.writers.vacant_key();
        let outbox = Arc::new(Outbox::new(Notifier::new(
            self.state(),
            TaskId::Writer(index),
        )));
        self.writers
            .insert(WriterTask::new(outbox.clone(), channel, link.id));
        self.writer_of.insert(channel, index);
        self.serve_writer(index);
        let limits = Limits {
            segment_bytes: self.core.segment_bytes(),
            record_bytes: self.core.settings().limits.record_bytes,
        };
        Ok((outbox, limits))
    }

    pub(super) fn reader(&mut self, link: &LinkState, name: &str) -> Result<Arc<Inbox>, Error> {
        self.check_alive(link)?;
        let gate = self.core.gate([(link.id, name)])?;
        self.forget_if_answered(link.id, Direction::In, name);
        let index = self.readers.vacant_key();
        let inbox = Arc::new(Inbox::new(Notifier::new(
            self.state(),
            TaskId::Reader(index),
        )));
        self.reader_of.insert(gate.id(), index);
        self.readers.insert(ReaderTask {
            inbox: inbox.clone(),
            gate,
        });
        Ok(inbox)
    }
}
