//! The cores that wait for the arena to have a segment for them.
//!
//! A waiter registers and then tries again; a releaser frees and then looks for waiters. Each has a
//! full fence between its two steps, so at least one of them sees the other.

use std::ptr;
use std::sync::Arc;

use super::signals::{Signal, Signals};
use super::threshold::Need;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicPtr, fence};

/// Two lock-free stacks that are only ever emptied whole. They own a count of each entry.
///
/// Speculative borrowers have their own, since a core with stalled channels is on it for as long as
/// they stall, and must not be woken by every segment that other cores release.
#[derive(Default)]
pub(super) struct Waiters {
    newest: [AtomicPtr<Signals>; 2],
}

const ANY: usize = 0;
const SPECULATIVE: usize = 1;

impl Waiters {
    /// Sends `core` a [`Signal::Supply`] at the next release that may serve `need`. The caller must
    /// then try once more.
    pub(super) fn register(&self, core: &Arc<Signals>, need: Need) {
        let list = match need {
            Need::Speculative => SPECULATIVE,
            Need::Earned | Need::Promised => ANY,
        };
        if !core.nodes[list].is_listed.swap(true, AcqRel) {
            let waiter = Arc::into_raw(Arc::clone(core)).cast_mut();
            let _ = self.newest[list].fetch_update(Release, Relaxed, |newest| {
                core.nodes[list].next.store(newest, Relaxed);
                Some(waiter)
            });
        }
        fence(SeqCst);
    }

    /// Wakes the waiters, and the speculative ones among them only if `may_speculate`.
    pub(super) fn wake(&self, may_speculate: impl FnOnce() -> bool) {
        fence(SeqCst);
        let has_waiters = |list: usize| !self.newest[list].load(Relaxed).is_null();
        if has_waiters(ANY) {
            self.wake_list(ANY);
        }
        if has_waiters(SPECULATIVE) && may_speculate() {
            self.wake_list(SPECULATIVE);
        }
    }

    fn wake_list(&self, list: usize) {
        let mut next = self.newest[list].swap(ptr::null_mut(), Acquire);
        while !next.is_null() {
            // SAFETY: `register` made the pointer from a count, which the swap gave to this thread
            // alone. The core cannot join this list again until `is_listed` is cleared below.
            let core = unsafe { Arc::from_raw(next) };
            next = core.nodes[list].next.load(Relaxed);
            core.nodes[list].is_listed.swap(false, AcqRel);
            core.notify(Signal::Supply);
        }
    }
}
