//! Aligned barriers at a gate: a channel that has given its barrier waits for all the others.

use std::collections::VecDeque;

use super::{Protocol, Reading};
use crate::store::Key;
use crate::wire::frame::Frame;

#[derive(Default)]
pub(super) struct Alignment {
    barrier: Option<u64>,
    /// The channels whose barrier the reader has reached.
    held: Vec<Key>,
    /// Channels that reached a later barrier while this one waited to be resumed.
    early: Vec<(Key, u64)>,
    /// The reader has been told that all are there.
    complete: bool,
    /// Barriers up to this one are over, and block nothing if they still come.
    done: Option<u64>,
    pub(super) notices: VecDeque<Reading>,
}

impl Protocol {
    /// The reader has reached a barrier. A later barrier cancels an earlier one, as in Flink.
    pub(super) fn align(&mut self, key: Key, barrier: u64) {
        let gate = self.ins[key].gate;
        let alignment = &self.gates[gate].alignment;
        if Some(barrier) <= alignment.done || Some(barrier) < alignment.barrier {
            return self.unblock(key);
        }
        if alignment.complete {
            // Only a channel that joined after the alignment can get here. It waits with the rest.
            let alignment = &mut self.gates[gate].alignment;
            return if alignment.barrier == Some(barrier) {
                alignment.held.push(key)
            } else {
                alignment.early.push((key, barrier))
            };
        }
        if let Some(earlier) = alignment.barrier.filter(|current| *current < barrier) {
            self.cancel_barrier(gate, earlier);
        }
        let alignment = &mut self.gates[gate].alignment;
        alignment.barrier = Some(barrier);
        alignment.held.push(key);
        self.check_alignment(gate);
    }

    pub(super) fn on_member_left(&mut self, gate: Key, key: Key) {
        self.gates[gate].alignment.held.retain(|held| *held != key);
        self.check_alignment(gate);
    }

    fn check_alignment(&mut self, key: Key) {
        let gate = &mut self.gates[key];
        let alignment = &mut gate.alignment;
        if let Some(barrier) = alignment.barrier
            && alignment.held.len() == gate.members.len()
            && !std::mem::replace(&mut alignment.complete, true)
        {
            alignment.notices.push_back(Reading::Aligned(barrier));
            self.counters.barriers_aligned.add(1);
            self.announce_readable(key);
        }
    }

    /// Lets the channels flow again after an aligned barrier. Returns false if there is none.
    pub(crate) fn resume_barrier(&mut self, gate: Key) -> bool {
        let complete = self.gates[gate].alignment.complete;
        if complete {
            self.release_alignment(gate);
        }
        complete
    }

    pub(super) fn on_cancel_barrier(&mut self, key: Key, barrier: u64) {
        if self.ins[key].member {
            self.cancel_barrier(self.ins[key].gate, barrier);
        }
    }

    /// Gives up `barrier` and all before it. One that is aligned already is the reader's to resume.
    pub(crate) fn cancel_barrier(&mut self, gate: Key, barrier: u64) {
        let alignment = &mut self.gates[gate].alignment;
        alignment.done = alignment.done.max(Some(barrier));
        if let Some(current) = alignment
            .barrier
            .filter(|current| *current <= barrier && !alignment.complete)
        {
            alignment.notices.push_back(Reading::Cancelled(current));
            self.counters.barriers_cancelled.add(1);
            self.release_alignment(gate);
            self.announce_readable(gate);
        }
    }

    fn release_alignment(&mut self, gate: Key) {
        let alignment = &mut self.gates[gate].alignment;
        alignment.done = alignment.done.max(alignment.barrier.take());
        alignment.complete = false;
        while let Some(key) = self.gates[gate].alignment.held.pop() {
            self.unblock(key);
        }
        for (key, barrier) in std::mem::take(&mut self.gates[gate].alignment.early) {
            if self.is_member(gate, key) {
                self.align(key, barrier);
            }
        }
    }

    fn unblock(&mut self, key: Key) {
        let channel = &mut self.ins[key];
        channel.blocked = false;
        if channel.end.is_open() {
            let (link, id) = (channel.end.link, channel.end.id);
            self.send_control(link, Frame::Unblock { channel: id });
            self.top_up(key);
        }
    }
}
