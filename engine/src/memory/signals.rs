//! The flags by which other threads make a core refresh its pools.

use crate::Waker;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicPtr};

#[derive(Clone, Copy)]
pub(super) enum Signal {
    /// Sizes may have changed, or a pool has begun to wait for its promise.
    Ledger,
    /// An allocation that failed may now succeed.
    Supply,
}

pub(super) struct Signals {
    pub(super) waker: Waker,
    pending: [AtomicBool; 2],
    /// The core's node in the arena's list of waiters, kept here so that waiting allocates nothing.
    pub(super) is_waiter: AtomicBool,
    pub(super) next_waiter: AtomicPtr<Signals>,
}

impl Signals {
    pub(super) fn new(waker: Waker) -> Signals {
        Signals {
            waker,
            pending: Default::default(),
            is_waiter: AtomicBool::default(),
            next_waiter: AtomicPtr::default(),
        }
    }

    pub(super) fn notify(&self, signal: Signal) {
        // A swap and not a store, so that the core also sees what earlier notifiers wrote.
        self.pending[signal as usize].swap(true, Release);
        self.waker.wake();
    }

    /// Clears `signal`, and returns whether it was pending.
    #[inline]
    pub(super) fn take(&self, signal: Signal) -> bool {
        let pending = &self.pending[signal as usize];
        pending.load(Relaxed) && pending.swap(false, Acquire)
    }
}
