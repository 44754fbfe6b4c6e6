//! The threads that run a node's cores, calls into them, and what keeps them alive.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use super::notifier::CoreState;
use super::shared::{LinkState, NodeStatus};
use super::wait::parking;
use super::watch::Watch;
use super::worker::{Call, Worker};
use crate::{Error, Node};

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
        if self.calls.send(Box::new(call)).is_ok() {
            self.state.waker.wake();
        }
    }

    /// Waits for the core's thread to run `call`. The wait is short, since that thread never waits
    /// for a handle or a peer.
    pub(super) fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Worker) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if thread::current().id() == self.thread {
            return Err(Error::usage(
                "a core's own thread cannot wait for that core. Do not run a task inside its waker",
            ));
        }
        let (reply, answer) = mpsc::sync_channel(1);
        self.post(move |worker| drop(reply.send(call(worker))));
        parking(|| answer.recv()).unwrap_or_else(|_| Err(self.state.failure()))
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
    pub(super) fn start(node: Node) -> Result<Threads, Error> {
        let mut threads = Threads {
            node,
            status: Arc::default(),
            cores: Vec::new(),
            running: Vec::new(),
        };
        (0..threads.node.core_count()).try_for_each(|index| threads.spawn(index))?;
        Ok(threads)
    }

    fn spawn(&mut self, index: usize) -> Result<(), Error> {
        let (node, status) = (self.node.clone(), self.status.clone());
        let ((report, started), (calls, received)) = (mpsc::sync_channel(1), mpsc::channel());
        let run = move || match Worker::new(&node, index, received, status) {
            Ok(worker) => {
                drop(report.send(Ok(worker.state())));
                worker.run();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let failed = |cause: &dyn fmt::Display| Error::host("start a core's thread", cause);
        let builder = thread::Builder::new().name(format!("ringweir-{index}"));
        let running = builder.spawn(run).map_err(|error| failed(&error))?;
        let thread = running.thread().id();
        self.running.push(running);
        let state = parking(|| started.recv()).map_err(|_| failed(&"it panicked"))??;
        self.cores.push(CoreHandle {
            state,
            calls,
            thread,
        });
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for core in &self.cores {
            core.post(|worker| worker.stop(Some(LINGER)));
        }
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
