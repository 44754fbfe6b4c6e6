//! A reader's channel, on the core's thread: it passes on the pieces of segments that have arrived.

use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::handles::shared::{Inbox, MAX_PIECES};
use crate::{Core, Error, Gate};

/// Each has a gate of its own, so that no reader waits for another's segments or barriers.
pub(super) struct ReaderTask {
    pub(super) inbox: Arc<Inbox>,
    pub(super) gate: Gate,
    pub(super) is_stream: bool,
    used_since_sweep: bool,
    pub(super) on_sweep_list: bool,
}

impl ReaderTask {
    pub(super) fn new(inbox: Arc<Inbox>, gate: Gate, is_stream: bool) -> ReaderTask {
        ReaderTask {
            inbox,
            gate,
            is_stream,
            used_since_sweep: false,
            on_sweep_list: false,
        }
    }

    /// Delivers what the reader has room for. Breaks once the channel has ended.
    pub(super) fn serve(&mut self, core: &mut Core) -> ControlFlow<Result<(), Error>> {
        let mut delivered = false;
        while self.has_room()
            && let Some(next) = self.gate.read_piece(core)
        {
            self.inbox.pieces.push(next?);
            delivered = true;
        }
        if delivered {
            self.used_since_sweep = true;
            self.inbox.task.wake();
        }
        ControlFlow::Continue(())
    }

    /// Hands over all that the gate holds, since the sender may have been told that it arrived.
    pub(super) fn hand_over_unread(mut self, core: &mut Core) {
        while let Some(next) = self.gate.read_piece(core) {
            match next {
                ControlFlow::Continue(piece) => self.inbox.pieces.push(piece),
                ControlFlow::Break(outcome) => return self.end(outcome),
            }
        }
    }

    fn has_room(&self) -> bool {
        let has_room = || self.inbox.pieces.len() < MAX_PIECES;
        has_room() || {
            self.inbox.queue_full.store(true, SeqCst);
            has_room()
        }
    }

    /// Whether its queue has grown, and is worth another look.
    pub(super) fn needs_sweep(&self) -> bool {
        self.used_since_sweep && self.inbox.pieces.has_grown()
    }

    /// Shrinks the queue of a reader that is idle. Returns whether the reader was busy.
    pub(super) fn sweep(&mut self) -> bool {
        let busy = mem::take(&mut self.used_since_sweep);
        if !busy {
            self.inbox.pieces.shrink();
        }
        busy
    }

    pub(super) fn end(self, outcome: Result<(), Error>) {
        drop(self.inbox.outcome.set(outcome));
    }
}

impl Drop for ReaderTask {
    fn drop(&mut self) {
        let failure = || Err(self.inbox.notifier.core.failure());
        self.inbox.outcome.get_or_init(failure);
        self.inbox.task.wake();
    }
}
