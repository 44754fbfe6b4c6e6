//! The cores that wait for the arena to have a segment for them.
//!
//! A waiter enlists and then looks again; a giver gives and then looks for waiters. A full fence
//! between the two steps on each side means that at least one of them sees the other.

use std::ptr;
use std::sync::Arc;

use super::home::{Home, News};
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicPtr, fence};

/// A lock-free stack that is only ever emptied whole. It owns a count of each home on it.
#[derive(Default)]
pub(super) struct Waiters {
    newest: AtomicPtr<Home>,
}

/// A core's place among the waiters, so that enlisting allocates nothing.
#[derive(Default)]
pub(super) struct Place {
    is_taken: AtomicBool,
    next: AtomicPtr<Home>,
}

impl Waiters {
    /// Has `home` told of the next change in supply. The caller must then try once more.
    pub(super) fn enlist(&self, home: &Arc<Home>) {
        if !home.place.is_taken.swap(true, AcqRel) {
            let waiter = Arc::into_raw(Arc::clone(home)).cast_mut();
            let _ = self.newest.fetch_update(Release, Relaxed, |newest| {
                home.place.next.store(newest, Relaxed);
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
            // SAFETY: `enlist` made the pointer from a count, which the swap gave to this thread
            // alone. The home cannot enlist again until its place is given up below.
            let home = unsafe { Arc::from_raw(next) };
            next = home.place.next.load(Relaxed);
            home.place.is_taken.swap(false, AcqRel);
            home.tell(News::Supply);
        }
    }
}
