//! The threads that wait for disks and pipes, so that a core never does. Each open file has its
//! own, so that no file waits for another either.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use ringweir::{Core, CoreWaker};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Too small for a huge page, which would make every worker cost 2 MiB.
const STACK_BYTES: usize = 256 << 10;

/// The CPUs that workers run on. A thread starts on its parent's, which for a pinned core is one.
#[derive(Clone, Copy)]
pub(crate) struct WorkersHome(Option<CpuSet>);

impl WorkersHome {
    /// The calling thread's CPUs. Ask before it becomes a core.
    pub(crate) fn here() -> Self {
        Self(sched_getaffinity(None).ok())
    }
}

/// One core's workers, and the notes that they leave it.
pub(crate) struct Workers<Note> {
    home: WorkersHome,
    core: CoreWaker,
    outbox: Sender<Note>,
    inbox: Receiver<Note>,
}

/// A worker's way to its core.
pub(crate) struct Post<Note> {
    core: CoreWaker,
    outbox: Sender<Note>,
}

impl<Note> Post<Note> {
    pub(crate) fn send(&self, note: Note) {
        if self.outbox.send(note).is_ok() {
            self.core.wake();
        }
    }
}

impl<Note: Send + 'static> Workers<Note> {
    pub(crate) fn new(core: &Core, home: WorkersHome) -> Self {
        let (outbox, inbox) = mpsc::channel();
        Self {
            home,
            core: core.waker(),
            outbox,
            inbox,
        }
    }

    /// Starts `work`, and returns the way to send it jobs. Dropping that tells it to end.
    pub(crate) fn spawn<Job: Send + 'static>(
        &self,
        work: impl FnOnce(Receiver<Job>, Post<Note>) + Send + 'static,
    ) -> Result<Sender<Job>, String> {
        let (jobs, taken) = mpsc::channel();
        let home = self.home;
        let post = Post {
            core: self.core.clone(),
            outbox: self.outbox.clone(),
        };
        let start = move || {
            // If this is refused the worker shares its core's CPU, which is slower but right.
            let _ = home.0.map(|cpus| sched_setaffinity(None, &cpus));
            work(taken, post);
        };
        match thread::Builder::new().stack_size(STACK_BYTES).spawn(start) {
            Ok(_) => Ok(jobs),
            Err(error) => Err(format!(
                "cannot start a thread for it: {error}. Raise `ulimit -u`, or lower --parallel"
            )),
        }
    }

    pub(crate) fn next_note(&self) -> Option<Note> {
        self.inbox.try_recv().ok()
    }

    /// Waits until every worker has ended.
    pub(crate) fn wait(self) {
        drop(self.outbox);
        self.inbox.into_iter().for_each(drop);
    }
}
