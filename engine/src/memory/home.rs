//! The part of a core's pools that other threads reach: where its segments return, and how it
//! hears of changes.

use crossbeam_utils::CachePadded;

use super::arena::Arena;
use super::return_list::ReturnList;
use super::waiters::Place;
use crate::Waker;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(super) struct Home {
    pub(super) arena: Arena,
    pub(super) returns: CachePadded<ReturnList>,
    pub(super) place: Place,
    waker: Waker,
    news: [AtomicBool; 2],
}

/// What a core must look into when it next refreshes its pools.
#[derive(Clone, Copy)]
pub(super) enum News {
    /// Sizes may have changed, or a pool has begun to wait for its promise.
    Ledger,
    /// A draw that failed may now succeed.
    Supply,
}

impl Home {
    pub(super) fn new(arena: Arena, waker: Waker) -> Home {
        Home {
            arena,
            returns: CachePadded::new(ReturnList::new()),
            place: Place::default(),
            waker,
            news: Default::default(),
        }
    }

    /// Takes in a segment whose last reference has gone.
    pub(super) fn accept(&self, index: u32) {
        if self.returns.push(&self.arena.headers()[index as usize]) {
            self.waker.wake();
        } else {
            self.arena.give_back([index]);
        }
    }

    pub(super) fn tell(&self, news: News) {
        // A swap, so that the core also sees what earlier tellers wrote.
        self.news[news as usize].swap(true, Release);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn hear(&self, news: News) -> bool {
        let told = &self.news[news as usize];
        told.load(Relaxed) && told.swap(false, Acquire)
    }
}
