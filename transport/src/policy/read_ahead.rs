//! How far past a run its receiver may read.
//!
//! A receiver that reads ahead gets many small batches with one call, but must not swallow the start
//! of a large payload, which it would have to copy. So each run promises that some bytes after it
//! hold no such payload, and a sender that has one too soon pads up to it. The promise is an eighth
//! of the recent runs' bytes, which keeps padding to that share of the traffic, and to about 250 µs.

use crate::time::Time;

/// More than this would not stay in the receiver's cache.
pub(crate) const MAX_READ_AHEAD: usize = 256 * 1024;
/// What was sent counts half as much after about a millisecond.
const HALF_LIFE_BITS: u32 = 20;

#[derive(Default)]
pub(crate) struct ReadAhead {
    recent_bytes: usize,
    halved: Time,
}

impl ReadAhead {
    /// Returns the promise of a run of `bytes`. It is at least enough for another of that size.
    #[inline(always)]
    pub(crate) fn on_run(&mut self, now: Time, bytes: usize) -> usize {
        let halvings = now.0.saturating_sub(self.halved.0) >> HALF_LIFE_BITS;
        if halvings > 0 {
            (self.recent_bytes, self.halved) = (self.recent_bytes >> halvings.min(31), now);
        }
        self.recent_bytes += bytes;
        (self.recent_bytes / 8).clamp(bytes, MAX_READ_AHEAD)
    }

    pub(crate) fn on_payload(&mut self) {
        self.recent_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(runs: u64, gap_nanos: u64) -> (ReadAhead, usize) {
        let mut policy = ReadAhead::default();
        let promises = (0..runs).map(|run| policy.on_run(Time(run * gap_nanos), 1000));
        let last = promises.last().unwrap();
        (policy, last)
    }

    #[test]
    fn the_promise_follows_the_rate() {
        assert_eq!(after(100, 10_000_000).1, 1000);
        assert!((10_000..30_000).contains(&after(10_000, 10_000).1));
        assert_eq!(after(100_000, 100).1, MAX_READ_AHEAD);
    }

    #[test]
    fn a_large_payload_ends_the_streak() {
        let (mut policy, _) = after(1000, 100);
        policy.on_payload();
        assert_eq!(policy.on_run(Time(100_000), 1000), 1000);
    }
}
