//! How a writer or reader tells its core's thread that its channel needs attention.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Wake;

use crossbeam_queue::ArrayQueue;
use ringweir_engine::Process;

use crate::{CoreIndex, CoreWaker, Error, ErrorKind};

/// If more tasks than this are ready at once, the worker serves every task.
const READY_CAPACITY: usize = 4096;

/// A handle's task, by its index in the worker's tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TaskId {
    Writer(u32),
    Reader(u32),
    Publisher(u32),
}

/// The state of one core that other threads can see.
pub(super) struct CoreState {
    pub(super) index: CoreIndex,
    pub(super) process: Process,
    pub(super) ready: ArrayQueue<TaskId>,
    /// A task was left out because `ready` was full.
    pub(super) overflowed: AtomicBool,
    /// Why the core has stopped. After a panic it is set only once the tasks are gone.
    pub(super) stopped: OnceLock<Error>,
    pub(super) waker: CoreWaker,
}

impl CoreState {
    pub(super) fn new(index: CoreIndex, waker: CoreWaker) -> CoreState {
        CoreState {
            index,
            process: Process::current(),
            ready: ArrayQueue::new(READY_CAPACITY),
            overflowed: AtomicBool::new(false),
            stopped: OnceLock::new(),
            waker,
        }
    }

    /// The error that handles return once the core's thread has ended.
    pub(super) fn failure(&self) -> Error {
        self.stopped.get().cloned().unwrap_or_else(|| {
            let message = format!(
                "the thread of core {} panicked, and its links are lost. The panic's message has \
                 the cause",
                self.index
            );
            Error::new(ErrorKind::Aborted, message)
        })
    }
}

/// The waker of a thread that runs the core while it waits.
impl Wake for CoreState {
    fn wake(self: Arc<Self>) {
        self.waker.wake();
    }
}

/// Puts one task in its core's ready queue, at most once until the worker has served it.
pub(super) struct Notifier {
    pub(super) core: Arc<CoreState>,
    task: TaskId,
    /// Only ever swapped, so that either `notify` finds it clear, or `clear` sees all that was
    /// written before `notify`.
    pending: AtomicBool,
}

impl Notifier {
    pub(super) fn new(core: Arc<CoreState>, task: TaskId) -> Notifier {
        Notifier {
            core,
            task,
            pending: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn notify(&self) {
        if !self.pending.swap(true, Ordering::AcqRel) {
            self.enqueue_ready();
        }
    }

    #[inline(never)]
    fn enqueue_ready(&self) {
        if self.core.ready.push(self.task).is_err() {
            self.core.overflowed.store(true, Ordering::Release);
        }
        self.core.waker.wake();
    }

    /// The worker calls this before it serves the task, so that no later change is missed.
    pub(super) fn clear(&self) {
        self.pending.swap(false, Ordering::AcqRel);
    }
}
