//! The threads that run a node's cores, calls into them, and what keeps them alive.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use std::mem;

use super::notifier::CoreState;
use super::shared::{LinkState, NodeStatus};
use super::wait::parking;
use super::watch::Watch;
use super::worker::{Call, Worker};
use super::{fork, inline};
use crate::error::Cause;
use crate::{Error, Node, Wait};

/// How long the links get to close once no handle is left. A peer needs one round trip to learn
/// that what it sent has arrived.
const LINGER: Duration = Duration::from_secs(1);

/// Runs closures on one core's thread. Everything but records and events reaches a core this way.
#[derive(Clone)]
pub(super) struct CoreHandle {
    pub(super) state: Arc<CoreState>,
    calls: mpsc::Sender<Call>,
    thread: ThreadId,
}

impl CoreHandle {
    /// Has the core's thread run `call`, unless it has ended.
    pub(super) fn post(&self, call: impl FnOnce(&mut Worker) + Send + 'static) {
        if self.state.process.is_current() && self.calls.send(Box::new(call)).is_ok() {
            self.state.waker.wake();
        }
    }

    /// Waits for the core's thread to run `call`. The wait is short, since that thread never waits
    /// for a handle or a peer.
    pub(super) fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Worker) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        fork::check(self.state.process)?;
        let (reply, answer) = mpsc::sync_channel(1);
        let run = move |worker: &mut Worker| drop(reply.send(call(worker)));
        if thread::current().id() != self.thread {
            self.post(run);
            return parking(|| answer.recv()).unwrap_or_else(|_| Err(self.state.failure()));
        }
        if let Some(cause) = self.state.stopped.get() {
            return Err(cause.clone());
        }
        inline::with_worker(|worker| {
            // Posted all the same, so that it keeps its place behind earlier calls.
            self.post(run);
            while !worker.has_stopped() {
                worker.turn(Wait::Spin, None);
                if let Ok(result) = answer.try_recv() {
                    return Some(result);
                }
            }
            None
        })
        .ok_or_else(|| {
            Error::usage(
                "a core's own thread cannot wait for that core. Do not run a task inside its waker",
            )
        })?
        .unwrap_or_else(|| Err(self.state.failure()))
    }
}

/// Every handle keeps this alive, and no core's thread does, so the last handle stops the threads.
pub(super) struct Threads {
    pub(super) node: Node,
    pub(super) status: Arc<Watch<NodeStatus>>,
    pub(super) cores: Vec<CoreHandle>,
    running: Vec<JoinHandle<()>>,
}

impl Threads {
    /// With `inline`, core 0 gets no thread, and runs on this one.
    pub(super) fn start(node: Node, inline: bool) -> Result<Threads, Error> {
        let mut threads = Threads {
            node,
            status: Arc::default(),
            cores: Vec::new(),
            running: Vec::new(),
        };
        // The others start first, so that they do not inherit the CPU that core 0 pins this thread to.
        let count = threads.node.core_count();
        (usize::from(inline)..count).try_for_each(|index| threads.spawn(index))?;
        if inline {
            threads.run_first_here()?;
        }
        Ok(threads)
    }

    fn run_first_here(&mut self) -> Result<(), Error> {
        if inline::with_worker(|_| ()).is_some() {
            return Err(Error::usage(
                "this thread runs a core already. Drop that event loop first, or use `Cores::start`",
            ));
        }
        let (calls, received) = mpsc::channel();
        let worker = Worker::new(&self.node, 0, received, self.status.clone())?;
        let (state, thread) = (worker.state().clone(), thread::current().id());
        self.cores.insert(
            0,
            CoreHandle {
                state,
                calls,
                thread,
            },
        );
        inline::install(worker);
        Ok(())
    }

    fn spawn(&mut self, index: usize) -> Result<(), Error> {
        let (node, status) = (self.node.clone(), self.status.clone());
        let ((report, started), (calls, received)) = (mpsc::sync_channel(1), mpsc::channel());
        let run = move || match Worker::new(&node, index, received, status) {
            Ok(worker) => {
                drop(report.send(Ok(worker.state().clone())));
                worker.run();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let failed = |cause: Cause| Error::host("start a core's thread", cause);
        let builder = thread::Builder::new().name(format!("ringweir-{index}"));
        let running = builder.spawn(run).map_err(|error| failed(error.into()))?;
        let thread = running.thread().id();
        self.running.push(running);
        let state = parking(|| started.recv()).map_err(|_| failed("it panicked".into()))??;
        self.cores.push(CoreHandle {
            state,
            calls,
            thread,
        });
        Ok(())
    }
}

/// If `core` runs inline on this thread, closes its links and waits until it has stopped.
pub(super) fn stop_inline(core: &Arc<CoreState>) {
    inline::with_worker(|worker| {
        if Arc::ptr_eq(worker.state(), core) {
            // A turn first, for what the handles have asked already.
            worker.turn(Wait::Spin, None);
            worker.stop(Some(LINGER));
            while !worker.has_stopped() {
                worker.turn(Wait::Sleep, None);
            }
        }
    });
}

impl Drop for Threads {
    fn drop(&mut self) {
        let Some(first) = self.cores.first() else {
            return;
        };
        if !first.state.process.is_current() {
            // A forked child has none of the threads, and their queues may be in any state.
            return mem::forget((mem::take(&mut self.running), mem::take(&mut self.cores)));
        }
        for core in &self.cores {
            core.post(|worker| worker.stop(Some(LINGER)));
        }
        stop_inline(&first.state);
        // A core's thread must not join itself. It gets here if waking a task drops that task.
        let current = thread::current().id();
        if self
            .running
            .iter()
            .all(|core| core.thread().id() != current)
        {
            // A panic has been reported to every handle already.
            self.running.drain(..).for_each(|core| drop(core.join()));
        }
    }
}

/// Shared by a link's handles, its writers and its readers. The last drop closes the link.
pub(super) struct LinkGuard {
    pub(super) state: Arc<LinkState>,
    pub(super) threads: Arc<Threads>,
}

impl LinkGuard {
    pub(super) fn core(&self) -> &CoreHandle {
        &self.threads.cores[self.state.core.index.0]
    }
}

impl Drop for LinkGuard {
    fn drop(&mut self) {
        let id = self.state.id;
        self.core().post(move |worker| worker.close(id));
    }
}
