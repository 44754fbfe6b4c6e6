//! Deadlines in order. It reads no clock: the time is an argument.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Keys that fall due at given times; equal times fall due in the order of their keys.
///
/// A timer cannot be cancelled: its owner checks, when it falls due, whether it still matters.
#[derive(Debug)]
pub struct Timers<At: Ord + Copy, K: Ord> {
    heap: BinaryHeap<Reverse<(At, K)>>,
}

impl<At: Ord + Copy, K: Ord> Timers<At, K> {
    /// Makes room for `n` timers, so that setting that many allocates nothing.
    pub fn with_capacity(n: usize) -> Self {
        let heap = BinaryHeap::with_capacity(n);
        Self { heap }
    }

    /// Makes `key` fall due at `at`.
    pub fn set(&mut self, at: At, key: K) {
        self.heap.push(Reverse((at, key)));
    }

    /// The earliest deadline.
    pub fn next(&self) -> Option<At> {
        self.heap.peek().map(|Reverse((at, _))| *at)
    }

    /// Removes the earliest timer, if it is due at or before `now`.
    pub fn pop_due(&mut self, now: At) -> Option<(At, K)> {
        if self.next()? > now {
            return None;
        }
        self.heap.pop().map(|Reverse(timer)| timer)
    }
}

impl<At: Ord + Copy, K: Ord> Default for Timers<At, K> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fall_due_by_time_then_key_and_never_early() {
        let mut timers = Timers::default();
        for (at, key) in [(30, 'a'), (20, 'c'), (10, 'd'), (20, 'b')] {
            timers.set(at, key);
        }
        assert_eq!(timers.pop_due(9), None);

        let due = Vec::from_iter(std::iter::from_fn(|| timers.pop_due(20)));

        assert_eq!(due, [(10, 'd'), (20, 'b'), (20, 'c')]);
        assert_eq!(timers.next(), Some(30));
    }
}
