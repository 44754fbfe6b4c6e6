//! The cores that wait for the arena to have a segment for them.
//!
//! A waiter registers and then tries again; a releaser frees and then looks for waiters. Each has a
//! full fence between its two steps, so at least one of them sees the other.

use std::ptr;
use std::sync::Arc;

use super::signals::{Signal, Signals};
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicPtr, fence};

/// A lock-free stack that is only ever emptied whole. It owns a count of each entry.
#[derive(Default)]
pub(super) struct Waiters {
    newest: AtomicPtr<Signals>,
}

impl Waiters {
    /// Sends `core` a [`Signal::Supply`] at the next release. The caller must then try once more.
    pub(super) fn register(&self, core: &Arc<Signals>) {
        if !core.is_waiter.swap(true, AcqRel) {
            let waiter = Arc::into_raw(Arc::clone(core)).cast_mut();
            let _ = self.newest.fetch_update(Release, Relaxed, |newest| {
                core.next_waiter.store(newest, Relaxed);
                Some(waiter)
            });
        }
        fence(SeqCst);
    }

    pub(super) fn wake_all(&self) {
        fence(SeqCst);
        if self.newest.load(Relaxed).is_null() {
            return;
        }
        let mut next = self.newest.swap(ptr::null_mut(), Acquire);
        while !next.is_null() {
            // SAFETY: `register` made the pointer from a count, which the swap gave to this thread
            // alone. The core cannot register again until `is_waiter` is cleared below.
            let core = unsafe { Arc::from_raw(next) };
            next = core.next_waiter.load(Relaxed);
            core.is_waiter.swap(false, AcqRel);
            core.notify(Signal::Supply);
        }
    }
}
