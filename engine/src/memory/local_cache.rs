//! One core's free segments, the most recently used on top.
//!
//! Every segment in here is unreferenced and on no other list, which is what makes a new
//! [`Segment`] its only writer.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::arena::Arena;
use super::header::{Header, Label, Reference};
use super::return_list::{ReturnList, Returned};
use super::return_queue::ReturnQueue;
use super::segment::Segment;
use crate::Waker;

pub(super) struct LocalCache {
    queue: Arc<ReturnQueue>,
    /// The top is the back. Segments come from and go to the arena at the front, where they are cold.
    stack: VecDeque<u32>,
    returned: Returned,
    stripe: usize,
}

impl LocalCache {
    pub(super) fn new(arena: &Arena, waker: Waker) -> LocalCache {
        let (arena, list) = (arena.clone(), CachePadded::new(ReturnList::new()));
        LocalCache {
            stack: VecDeque::with_capacity(arena.segments()),
            returned: Returned::NONE,
            stripe: arena.nearest_stripe(),
            queue: Arc::new(ReturnQueue { arena, list, waker }),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.stack.len()
    }

    /// Allocates one segment from the arena. Returns false if none is free.
    pub(super) fn allocate(&mut self) -> bool {
        let free = self.queue.arena.allocate(self.stripe);
        free.map(|index| self.stack.push_front(index)).is_some()
    }

    /// Releases the `n` coldest segments to the arena.
    #[inline]
    pub(super) fn release(&mut self, n: usize) {
        if n > 0 {
            self.queue.arena.release(self.stack.drain(..n));
        }
    }

    #[inline]
    pub(super) fn take(&mut self, label: Label, may_be_pinned: bool) -> Segment {
        let index = self.stack.pop_back().expect("a reserve is backed");
        let header = &self.queue.arena.headers()[index as usize];
        // SAFETY: the segment was on this stack and no longer is, and the queue holds its arena.
        Segment::whole(unsafe {
            Reference::first(header, self.queue.clone(), label, may_be_pinned)
        })
    }

    #[inline(always)]
    pub(super) fn has_returned(&self) -> bool {
        !(self.returned.is_empty() & self.queue.list.is_empty())
    }

    /// Moves the oldest returned segment to the top of the stack, and returns its label.
    #[inline]
    pub(super) fn reclaim(&mut self) -> Option<Label> {
        if self.returned.is_empty() {
            if self.queue.list.is_empty() {
                return None;
            }
            self.returned = self.queue.list.take(self.queue.arena.headers());
        }
        let header = self.returned.pop(self.queue.arena.headers())?;
        self.stack.push_back(header.index());
        // SAFETY: its last reference put the segment on the return list, which only this reads.
        Some(unsafe { header.label() })
    }
}

impl Drop for LocalCache {
    fn drop(&mut self) {
        let arena = &self.queue.arena;
        let headers = arena.headers();
        let mut late = self.queue.list.close(headers);
        let returned = iter::from_fn(|| self.returned.pop(headers).or_else(|| late.pop(headers)));
        arena.release(self.stack.drain(..).chain(returned.map(Header::index)));
    }
}
