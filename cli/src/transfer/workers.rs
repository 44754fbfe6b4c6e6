//! The threads that wait for disks and pipes, so that a core never does. Each open file has its
//! own, so that no file waits for another either.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use ringweir::{Core, CoreWaker};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A worker's stack is kept below a huge page, or every worker would cost 2 MiB.
const STACK_BYTES: usize = 256 << 10;

/// The CPUs that workers run on. Without it they would inherit their pinned core's single CPU.
#[derive(Clone, Copy)]
pub(crate) struct WorkerCpus(Option<CpuSet>);

impl WorkerCpus {
    /// The calling thread's CPUs. Ask before it becomes a core.
    pub(crate) fn current() -> Self {
        Self(sched_getaffinity(None).ok())
    }
}

/// One core's workers, and the reports that they send it.
pub(crate) struct Workers<Report> {
    worker_cpus: WorkerCpus,
    core: CoreWaker,
    outbox: Sender<Report>,
    inbox: Receiver<Report>,
}

/// Sends a worker's reports to its core, and wakes it.
pub(crate) struct Reporter<Report> {
    core: CoreWaker,
    outbox: Sender<Report>,
}

impl<Report> Reporter<Report> {
    pub(crate) fn send(&self, report: Report) {
        if self.outbox.send(report).is_ok() {
            self.core.wake();
        }
    }
}

impl<Report: Send + 'static> Workers<Report> {
    pub(crate) fn new(core: &Core, worker_cpus: WorkerCpus) -> Self {
        let (outbox, inbox) = mpsc::channel();
        Self {
            worker_cpus,
            core: core.waker(),
            outbox,
            inbox,
        }
    }

    /// Starts `work`, and returns the sender of its jobs. Dropping that tells it to end.
    pub(crate) fn spawn<Job: Send + 'static>(
        &self,
        work: impl FnOnce(Receiver<Job>, Reporter<Report>) + Send + 'static,
    ) -> Result<Sender<Job>, String> {
        let (jobs, taken) = mpsc::channel();
        let worker_cpus = self.worker_cpus;
        let reporter = Reporter {
            core: self.core.clone(),
            outbox: self.outbox.clone(),
        };
        let start = move || {
            // If this is refused the worker shares its core's CPU, which is slower but right.
            let _ = worker_cpus.0.map(|cpus| sched_setaffinity(None, &cpus));
            work(taken, reporter);
        };
        match thread::Builder::new().stack_size(STACK_BYTES).spawn(start) {
            Ok(_) => Ok(jobs),
            Err(error) => Err(format!(
                "cannot start a thread for it: {error}. Raise `ulimit -u`, or lower --parallel"
            )),
        }
    }

    pub(crate) fn next_report(&self) -> Option<Report> {
        self.inbox.try_recv().ok()
    }

    /// Waits until every worker has ended.
    pub(crate) fn wait(self) {
        drop(self.outbox);
        self.inbox.into_iter().for_each(drop);
    }
}
