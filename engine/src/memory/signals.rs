//! The flags by which other threads make a core refresh its pools.

use crate::Waker;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

#[derive(Clone, Copy)]
pub(super) enum Signal {
    /// Sizes may have changed, or a pool has begun to wait for its promise.
    Ledger,
    /// An allocation that failed may now succeed.
    Supply,
    /// The core itself has borrowers left to check.
    Reviews,
}

pub(super) struct Signals {
    pub(super) waker: Waker,
    pending: AtomicU32,
    /// The core's node in each of the arena's lists of waiters, so that waiting allocates nothing.
    pub(super) nodes: [WaiterNode; 2],
}

#[derive(Default)]
pub(super) struct WaiterNode {
    pub(super) is_listed: AtomicBool,
    pub(super) next: AtomicPtr<Signals>,
}

impl Signals {
    pub(super) fn new(waker: Waker) -> Signals {
        Signals {
            waker,
            pending: Default::default(),
            nodes: Default::default(),
        }
    }

    pub(super) fn notify(&self, signal: Signal) {
        self.pending.fetch_or(1 << signal as u32, Release);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.pending.load(Relaxed) != 0
    }

    /// Clears `signal`, and returns whether it was pending.
    pub(super) fn take(&self, signal: Signal) -> bool {
        let bit = 1 << signal as u32;
        self.pending.load(Relaxed) & bit != 0 && self.pending.fetch_and(!bit, Acquire) & bit != 0
    }
}
