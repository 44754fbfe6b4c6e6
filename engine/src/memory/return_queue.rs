//! Where a core's segments go when their last view is dropped, on whichever thread.

use crossbeam_utils::CachePadded;

use super::arena::Arena;
use super::header::Recycler;
use super::return_list::ReturnList;
use crate::Waker;

pub(super) struct ReturnQueue {
    pub(super) arena: Arena,
    pub(super) list: CachePadded<ReturnList>,
    pub(super) waker: Waker,
}

impl Recycler for ReturnQueue {
    /// Queues the segment for its core, or frees it if the core is gone.
    fn recycle(&self, index: u32) {
        if self.list.push(&self.arena.headers()[index as usize]) {
            self.waker.wake();
        } else {
            self.arena.release([index]);
        }
    }

    fn arena_base(&self) -> *mut u8 {
        self.arena.base()
    }
}
