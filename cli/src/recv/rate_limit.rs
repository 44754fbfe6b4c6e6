//! `--limit`: when a channel's next record may be read.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// How much lateness is made up for, so that late wake-ups do not lower the rate.
const CATCH_UP: Duration = Duration::from_millis(20);

pub(super) enum RateLimit {
    Free,
    Limited { rate: NonZeroU64, due: Instant },
    Stopped,
}

impl RateLimit {
    /// `rate` is in bytes a second.
    pub(super) fn limited(rate: u64) -> Self {
        NonZeroU64::new(rate).map_or(Self::Stopped, |rate| Self::Limited {
            rate,
            due: Instant::now(),
        })
    }

    pub(super) fn allows(&self, now: Instant) -> bool {
        match self {
            Self::Free => true,
            Self::Limited { due, .. } => *due <= now,
            Self::Stopped => false,
        }
    }

    /// When it will allow a read again, if that is after `now`.
    pub(super) fn due_after(&self, now: Instant) -> Option<Instant> {
        match self {
            Self::Limited { due, .. } if *due > now => Some(*due),
            _ => None,
        }
    }

    pub(super) fn on_read(&mut self, bytes: usize, now: Instant) {
        if let Self::Limited { rate, due } = self {
            let cost = Duration::from_secs_f64(bytes as f64 / rate.get() as f64);
            *due = now.checked_sub(CATCH_UP).unwrap_or(now).max(*due) + cost;
        }
    }
}
