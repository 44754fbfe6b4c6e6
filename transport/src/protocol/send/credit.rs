//! A sender's credit: the segments that the receiver has granted, less those used or returned.
//!
//! All three counts are cumulative, so a repeated frame changes nothing.

use crate::Error;
use crate::policy::window::STARTING_WINDOW;
use crate::wire::frame::Grant;

const MIN_SEAL_BYTES: u32 = 256;

pub(super) struct SendCredit {
    grant: Grant,
    used: u64,
    returned: u64,
    owes_return: bool,
}

impl SendCredit {
    pub(super) fn new(segment_bytes: usize) -> SendCredit {
        SendCredit {
            grant: Grant {
                seal_bytes: segment_bytes as u32,
                ..Grant::default()
            },
            used: 0,
            returned: 0,
            owes_return: false,
        }
    }

    pub(super) fn grant(&self) -> &Grant {
        &self.grant
    }

    #[cfg(any(test, fuzzing, debug_assertions))]
    pub(super) fn is_within_grant(&self) -> bool {
        self.used + self.returned <= self.grant.segments
    }

    pub(super) fn available(&self) -> u32 {
        let available = self.grant.segments - self.used - self.returned;
        available.try_into().unwrap_or(u32::MAX)
    }

    /// The most segments that may wait in the queue. Unless set, it follows the receiver's window.
    pub(super) fn queue_limit(&self, setting: Option<u32>) -> u32 {
        setting.unwrap_or(self.grant.window.max(STARTING_WINDOW))
    }

    /// Takes a grant. Returns whether it widens the window.
    pub(super) fn update(&mut self, grant: Grant, segment_bytes: usize) -> Result<bool, Error> {
        let before = self.grant;
        if grant.segments < before.segments
            || grant.events[0] < before.events[0]
            || grant.events[1] < before.events[1]
        {
            return Err(Error::protocol("a credit counter went back"));
        }
        self.grant = grant;
        self.grant.seal_bytes = grant.seal_bytes.clamp(MIN_SEAL_BYTES, segment_bytes as u32);
        Ok(grant.window > before.window)
    }

    pub(super) fn spend(&mut self) {
        self.used += 1;
    }

    /// Returns up to `segments` credits, and keeps `needed`. A recall is answered even with none.
    pub(super) fn recall(&mut self, segments: u32, needed: u32) {
        self.returned += u64::from(segments.min(self.available().saturating_sub(needed)));
        self.owes_return = true;
    }

    /// Returns all but the exclusive credits, since a channel at a barrier cannot use them.
    pub(super) fn return_floating(&mut self) {
        if self.available() > self.grant.exclusive {
            self.recall(u32::MAX, self.grant.exclusive);
        }
    }

    /// The count for a `Return` frame, if one is owed.
    pub(super) fn take_return(&mut self) -> Option<u64> {
        std::mem::take(&mut self.owes_return).then_some(self.returned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(segments: u64) -> Grant {
        Grant {
            segments,
            events: [4, 4],
            exclusive: 2,
            ..Grant::default()
        }
    }

    fn with(segments: u64) -> SendCredit {
        let mut credit = SendCredit::new(4096);
        credit.update(grant(segments), 4096).unwrap();
        credit
    }

    #[test]
    fn a_grant_may_repeat_and_no_counter_may_fall() {
        let mut credit = with(5);
        credit.spend();
        assert!(credit.update(grant(5), 4096).is_ok());
        assert!(credit.update(grant(4), 4096).is_err());
        for events in [[3, 4], [4, 3]] {
            assert!(credit.update(Grant { events, ..grant(9) }, 4096).is_err());
        }
        assert_eq!(credit.available(), 4);
    }

    #[test]
    fn a_recall_spares_the_backlog_and_is_always_answered() {
        let mut credit = with(5);
        credit.recall(4, 3);
        assert_eq!((credit.take_return(), credit.available()), (Some(2), 3));
        credit.recall(4, 3);
        assert_eq!(
            [credit.take_return(), credit.take_return()],
            [Some(2), None]
        );
    }

    #[test]
    fn a_barrier_returns_all_above_the_exclusive_credit() {
        let mut credit = with(7);
        credit.return_floating();
        assert_eq!((credit.take_return(), credit.available()), (Some(5), 2));
        credit.return_floating();
        assert_eq!(credit.take_return(), None);
    }
}
