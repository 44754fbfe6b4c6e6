//! A reader's channel, on the core's thread: it passes on the pieces of segments that have arrived.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};

use crate::core::Piece;
use crate::handles::shared::Inbox;
use crate::{Core, Gate};

/// Each has a gate of its own, so that no reader waits for another's segments or barriers.
pub(super) struct ReaderTask {
    pub(super) inbox: Arc<Inbox>,
    pub(super) gate: Gate,
}

impl ReaderTask {
    /// Delivers what the reader has room for. Breaks once the channel has ended.
    pub(super) fn serve(&mut self, core: &mut Core) -> ControlFlow<()> {
        let mut delivered = false;
        while self.has_room()
            && let Some(delivery) = self.next(core)
        {
            let pushed = self.inbox.deliveries.push(delivery);
            assert!(pushed.is_ok(), "only this thread delivers");
            delivered = true;
        }
        if self.inbox.outcome.get().is_some() {
            return ControlFlow::Break(());
        }
        if delivered {
            self.inbox.task.wake();
        }
        ControlFlow::Continue(())
    }

    /// Hands over all that the gate holds, since the sender may have been told that it arrived.
    pub(super) fn hand_over_unread(mut self, core: &mut Core) {
        let inbox = self.inbox.clone();
        let unread_at_stop = inbox.unread_at_stop.lock();
        (unread_at_stop.unwrap_or_else(PoisonError::into_inner))
            .extend(std::iter::from_fn(|| self.next(core)));
    }

    fn has_room(&self) -> bool {
        let deliveries = &self.inbox.deliveries;
        // One slot stays free, so that a push never spins on a pop that is under way.
        let has_room = || deliveries.len() + 1 < deliveries.capacity();
        has_room() || {
            self.inbox.queue_full.store(true, SeqCst);
            has_room()
        }
    }

    /// The next piece. The end of the channel is not one, and goes straight to the inbox.
    fn next(&mut self, core: &mut Core) -> Option<Piece> {
        match core.read_piece(&mut self.gate)? {
            ControlFlow::Continue(piece) => return Some(piece),
            ControlFlow::Break(result) => drop(self.inbox.outcome.set(result)),
        }
        None
    }
}

impl Drop for ReaderTask {
    fn drop(&mut self) {
        let failure = || Err(self.inbox.notifier.core.failure());
        self.inbox.outcome.get_or_init(failure);
        self.inbox.task.wake();
    }
}
