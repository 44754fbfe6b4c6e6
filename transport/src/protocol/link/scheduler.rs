//! Whose turn it is on a link, and how many bytes the link takes.

use std::collections::VecDeque;
use std::time::Duration;

use super::acks::ACK_BYTES;
use crate::config::Settings;
use crate::store::Key;
use crate::time::{Time, nanos};

/// How long a link keeps its batches small after a channel with priority has sent.
const PRIORITY_PERIOD: Duration = Duration::from_millis(100);
/// About how long a link takes to send one batch.
const BATCH_TIME: Duration = Duration::from_micros(100);

pub(crate) struct Scheduler {
    /// Channels that may have something to send, with priority and without.
    priority: VecDeque<Key>,
    normal: VecDeque<Key>,
    /// The queued bytes that have credit.
    pub(crate) unsent: usize,
    /// Channels that were refused because of `unsent`.
    pub(crate) waiters: Vec<Key>,
    priority_until: Time,
}

impl Scheduler {
    pub(super) fn new() -> Scheduler {
        Scheduler {
            priority: VecDeque::with_capacity(4),
            normal: VecDeque::with_capacity(8),
            unsent: 0,
            waiters: Vec::with_capacity(8),
            priority_until: Time::default(),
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

    pub(crate) fn on_priority_write(&mut self, now: Time) {
        self.priority_until = now + PRIORITY_PERIOD;
    }

    pub(crate) fn batch_bytes(&self, settings: &Settings, now: Time) -> usize {
        if now < self.priority_until {
            settings.priority_batch_bytes.min(settings.batch_bytes)
        } else {
            settings.batch_bytes
        }
    }

    /// The most unacknowledged payload: `2 + round_trip / BATCH_TIME` batches, or one less while a
    /// channel has priority.
    ///
    /// More would only sit in the sockets' buffers, out of cache and ahead of a quiet channel. It
    /// would also use up the channels' credit, and bytes without credit do not make the link busy.
    pub(crate) fn flight_limit(
        &self,
        settings: &Settings,
        now: Time,
        round_trip: Duration,
    ) -> usize {
        let least = if now < self.priority_until { 1 } else { 2 };
        let batches = least + nanos(round_trip) / nanos(BATCH_TIME);
        let batch_bytes = self.batch_bytes(settings, now).max(ACK_BYTES);
        batch_bytes.saturating_mul(batches as usize)
    }
}

/// Channels with credit to announce.
#[derive(Default)]
pub(crate) struct PendingGrants {
    pub(crate) channels: VecDeque<Key>,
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
