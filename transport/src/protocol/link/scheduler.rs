//! Whose turn it is on a link.

use std::collections::VecDeque;

use crate::store::Key;
use crate::wire::frame::Grant;

pub(crate) struct Scheduler {
    /// Channels that may have something to send, with priority and without.
    priority: VecDeque<Key>,
    normal: VecDeque<Key>,
    /// The queued bytes that have credit.
    pub(crate) unsent: usize,
    /// Channels that were refused because of `unsent`.
    pub(crate) waiters: Vec<Key>,
}

impl Scheduler {
    pub(super) fn new() -> Scheduler {
        Scheduler {
            priority: VecDeque::with_capacity(4),
            normal: VecDeque::with_capacity(8),
            unsent: 0,
            waiters: Vec::with_capacity(8),
        }
    }

    pub(crate) fn ready(&mut self, priority: bool) -> &mut VecDeque<Key> {
        if priority {
            &mut self.priority
        } else {
            &mut self.normal
        }
    }

    pub(crate) fn ready_channels(&self) -> usize {
        self.priority.len() + self.normal.len()
    }
}

/// Channels with credit to announce.
#[derive(Default)]
pub(crate) struct PendingGrants {
    pub(crate) channels: VecDeque<Key>,
    /// By this end's ids, for a carrier that writes credit.
    pub(crate) unwritten: Vec<(u32, Grant)>,
    /// The last batch had no room for them all.
    pub(crate) cut_short: bool,
    /// The link is on the core's list of those that hold credit back.
    pub(super) held: bool,
    pub(crate) timer_armed: bool,
}

impl PendingGrants {
    pub(super) fn new() -> PendingGrants {
        PendingGrants {
            channels: VecDeque::with_capacity(8),
            ..PendingGrants::default()
        }
    }
}
