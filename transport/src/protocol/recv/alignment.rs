//! Aligned barriers at a gate: a channel that has given its barrier waits for all the others.
//!
//! In each method, `members` is how many channels the gate has.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::store::Key;

/// What the gate must do, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Unblock(Key),
    Aligned(u64),
    Cancelled(u64),
}

#[derive(Default)]
pub(super) struct Alignment {
    barrier: Option<u64>,
    /// The channels whose barrier the reader has reached.
    held: Vec<Key>,
    /// Each one's place in `held`, so that it can leave without a search.
    places: FxHashMap<Key, usize>,
    /// Channels that reached a later barrier while this one waited to be resumed.
    early: Vec<(Key, u64)>,
    /// All are there, and the reader has yet to resume them.
    complete: bool,
    /// Barriers up to this one are over, and block nothing if they still come.
    done: Option<u64>,
    steps: VecDeque<Step>,
}

impl Alignment {
    pub(super) fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// The reader has reached a barrier. A later barrier cancels an earlier one, as in Flink.
    pub(super) fn on_barrier(&mut self, channel: Key, barrier: u64, members: usize) {
        if Some(barrier) <= self.done || Some(barrier) < self.barrier {
            return self.steps.push_back(Step::Unblock(channel));
        }
        if let Some(earlier) = self.barrier.filter(|current| *current < barrier) {
            // Only a channel that joined after the alignment can be ahead of a complete one.
            if self.complete {
                return self.early.push((channel, barrier));
            }
            self.cancel(earlier, members);
        }
        self.barrier = Some(barrier);
        self.places.insert(channel, self.held.len());
        self.held.push(channel);
        self.check(members);
    }

    pub(super) fn on_leave(&mut self, channel: Key, members: usize) {
        if let Some(place) = self.places.remove(&channel) {
            self.held.swap_remove(place);
            if let Some(&moved) = self.held.get(place) {
                self.places.insert(moved, place);
            }
        } else {
            self.early.retain(|(early, _)| *early != channel);
        }
        self.check(members);
    }

    /// Lets the channels flow again after an aligned barrier. Returns false if there is none.
    pub(super) fn resume(&mut self, members: usize) -> bool {
        let complete = self.complete;
        if complete {
            self.release(members);
        }
        complete
    }

    /// Gives up `barrier` and all before it. One that is aligned already is the reader's to resume.
    pub(super) fn cancel(&mut self, barrier: u64, members: usize) {
        self.done = self.done.max(Some(barrier));
        if let Some(current) = self
            .barrier
            .filter(|current| *current <= barrier && !self.complete)
        {
            self.steps.push_back(Step::Cancelled(current));
            self.release(members);
        }
    }

    fn check(&mut self, members: usize) {
        if let Some(barrier) = self.barrier
            && self.held.len() == members
            && !std::mem::replace(&mut self.complete, true)
        {
            self.steps.push_back(Step::Aligned(barrier));
        }
    }

    fn release(&mut self, members: usize) {
        self.done = self.done.max(self.barrier.take());
        self.complete = false;
        self.places.clear();
        self.steps
            .extend(self.held.drain(..).rev().map(Step::Unblock));
        for (channel, barrier) in std::mem::take(&mut self.early) {
            self.on_barrier(channel, barrier, members);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;
    use crate::protocol::testing::key;

    fn steps(alignment: &mut Alignment) -> Vec<Step> {
        alignment.steps.drain(..).collect()
    }

    fn one_of_two_at(barrier: u64) -> Alignment {
        let mut alignment = Alignment::default();
        alignment.on_barrier(key(0), barrier, 2);
        assert!(steps(&mut alignment).is_empty() && !alignment.resume(2));
        alignment
    }

    #[test]
    fn a_cancelled_barrier_blocks_nothing_even_if_it_comes_late() {
        let mut alignment = one_of_two_at(5);
        alignment.cancel(5, 2);
        alignment.on_barrier(key(1), 5, 2);
        assert_eq!(
            steps(&mut alignment),
            [Cancelled(5), Unblock(key(0)), Unblock(key(1))]
        );
    }

    #[test]
    fn a_later_barrier_cancels_the_one_that_it_overtakes() {
        let mut alignment = one_of_two_at(5);
        alignment.on_barrier(key(1), 6, 2);
        alignment.on_barrier(key(0), 6, 2);
        assert_eq!(
            steps(&mut alignment),
            [Cancelled(5), Unblock(key(0)), Aligned(6)]
        );
    }

    #[test]
    fn a_channel_that_leaves_is_not_waited_for() {
        let mut alignment = one_of_two_at(5);
        alignment.on_leave(key(1), 1);
        alignment.cancel(5, 1);
        assert_eq!(steps(&mut alignment), [Aligned(5)]);
    }

    #[test]
    fn a_late_joiner_keeps_its_later_barrier_until_the_aligned_one_is_resumed() {
        let mut alignment = Alignment::default();
        alignment.on_barrier(key(0), 5, 1);
        alignment.on_barrier(key(1), 6, 2);
        assert!(alignment.resume(2));
        alignment.on_barrier(key(0), 6, 2);
        assert_eq!(
            steps(&mut alignment),
            [Aligned(5), Unblock(key(0)), Aligned(6)]
        );
    }
}
