//! How handles reach their core's thread: a bell for each channel, and calls for all that is rare.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, ThreadId};

use crossbeam_queue::ArrayQueue;

use super::host::Host;
use super::wait::parking;
use crate::{CoreIndex, CoreWaker, Error, ErrorKind};

/// With more bells than this ringing at once, the core looks at every channel.
const RINGING: usize = 4096;

pub(super) type Call = Box<dyn FnOnce(&mut Host) + Send>;

/// A channel's end, by its place in its core's tables.
#[derive(Clone, Copy)]
pub(super) enum End {
    Writer(usize),
    Reader(usize),
}

/// What other threads have of one core.
pub(super) struct Door {
    pub(super) index: CoreIndex,
    pub(super) ringing: ArrayQueue<End>,
    pub(super) overflowed: AtomicBool,
    /// Why the core's thread has ended. A panic leaves it empty.
    pub(super) stopped: OnceLock<Error>,
    calls: mpsc::Sender<Call>,
    waker: CoreWaker,
    thread: ThreadId,
}

impl Door {
    /// Called on the core's thread.
    pub(super) fn new(index: CoreIndex, calls: mpsc::Sender<Call>, waker: CoreWaker) -> Door {
        Door {
            index,
            ringing: ArrayQueue::new(RINGING),
            overflowed: AtomicBool::new(false),
            stopped: OnceLock::new(),
            calls,
            waker,
            thread: thread::current().id(),
        }
    }

    /// Has the core's thread run `call`, unless it has ended.
    pub(super) fn post(&self, call: impl FnOnce(&mut Host) + Send + 'static) {
        if self.calls.send(Box::new(call)).is_ok() {
            self.waker.wake();
        }
    }

    /// Waits for the core's thread to run `call`. That thread never waits for a handle or a peer.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Host) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if thread::current().id() == self.thread {
            return Err(Error::usage(
                "a core's own thread cannot wait for that core. Do not run a task inside its waker",
            ));
        }
        let (reply, answer) = mpsc::sync_channel(1);
        self.post(move |host| drop(reply.send(call(host))));
        parking(|| answer.recv()).unwrap_or_else(|_| Err(self.failure()))
    }

    /// What a handle is told once the core's thread has ended.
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

/// Asks the core to look at one end of a channel. Rings before it has looked count as one.
pub(super) struct Bell {
    pub(super) door: Arc<Door>,
    end: End,
    /// Only ever swapped, so either a ring finds it answered or the answer sees what came before
    /// the ring.
    rung: AtomicBool,
}

impl Bell {
    pub(super) fn new(door: Arc<Door>, end: End) -> Bell {
        Bell {
            door,
            end,
            rung: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            self.summon();
        }
    }

    #[inline(never)]
    fn summon(&self) {
        if self.door.ringing.push(self.end).is_err() {
            self.door.overflowed.store(true, Ordering::Release);
        }
        self.door.waker.wake();
    }

    /// The core calls this before it looks.
    pub(super) fn answer(&self) {
        self.rung.swap(false, Ordering::AcqRel);
    }
}
