//! One core's free segments, warmest on top, and their traffic with the arena and the views.
//!
//! Every segment in here is unreferenced and on no other list, which is what makes a new
//! [`Segment`] its only writer.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use super::header::{Header, Label, Reference};
use super::home::Home;
use super::return_list::Returned;
use super::segment::Segment;

pub(super) struct Stock {
    home: Arc<Home>,
    /// The top is the back. The arena deals with the bottom, where the segments are cold.
    stack: VecDeque<u32>,
    returned: Returned,
    stripe: usize,
}

impl Stock {
    pub(super) fn new(home: Arc<Home>) -> Stock {
        Stock {
            stack: VecDeque::with_capacity(home.arena.segments()),
            returned: Returned::NONE,
            stripe: home.arena.nearest_stripe(),
            home,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.stack.len()
    }

    /// Draws one segment from the arena, if one is free.
    pub(super) fn draw(&mut self) -> bool {
        let drawn = self.home.arena.draw(self.stripe);
        drawn.map(|index| self.stack.push_front(index)).is_some()
    }

    /// Gives the `n` coldest segments to the arena.
    #[inline]
    pub(super) fn give_back(&mut self, n: usize) {
        if n > 0 {
            self.home.arena.give_back(self.stack.drain(..n));
        }
    }

    #[inline]
    pub(super) fn take(&mut self, label: Label) -> Segment {
        let index = self.stack.pop_back().expect("a reserve is backed");
        // SAFETY: the segment was on this stack, and no longer is.
        Segment::whole(unsafe { Reference::first(&self.home, index, label) })
    }

    /// Puts the segment that came home first on top of the stack.
    #[inline]
    pub(super) fn restock(&mut self) -> Option<Label> {
        if self.returned.is_empty() {
            if self.home.returns.is_empty() {
                return None;
            }
            self.returned = self.home.returns.take(self.home.arena.headers());
        }
        let header = self.returned.pop(self.home.arena.headers())?;
        self.stack.push_back(header.index());
        // SAFETY: its last reference put the segment on the return list, which only this reads.
        Some(unsafe { header.label() })
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        let arena = &self.home.arena;
        let headers = arena.headers();
        let mut late = self.home.returns.close(headers);
        let returned = iter::from_fn(|| self.returned.pop(headers).or_else(|| late.pop(headers)));
        // This also empties the waiters, among which this home would keep its own arena alive.
        arena.give_back(self.stack.drain(..).chain(returned.map(Header::index)));
    }
}
