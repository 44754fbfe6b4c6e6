//! Whether a spinning poll sends a part batch or lets it grow.
//!
//! A data plane polls after every record, and a send for each would cost a thousand times the
//! record. A fixed delay would instead slow a lone message. So records are held only while the
//! last send is recent and every poll finds new ones; the first poll that finds none sends them.

use std::time::Duration;

use crate::time::Time;

const LONGEST_HOLD: Duration = Duration::from_micros(70);
/// How long held polls go without a look at the clock or the sockets. In ticks, which last a
/// nanosecond at most.
pub(crate) const SKIP_TICKS: u64 = 4096;

#[derive(Debug, Default)]
pub(crate) struct HoldBack {
    /// The core's count of written bytes at the last poll.
    seen: u64,
    /// The tick of the last look, and how many after it polls may be skipped.
    look: u64,
    skip_ticks: u64,
    most_skip_ticks: u64,
    streaming: bool,
    last_send: Time,
}

impl HoldBack {
    /// With `skip_ticks` of 0 no poll is skipped, for a clock that the ticks do not follow.
    pub(crate) fn new(skip_ticks: u64) -> HoldBack {
        HoldBack {
            most_skip_ticks: skip_ticks,
            ..HoldBack::default()
        }
    }

    /// Whether this poll can return at once. It goes by time and not by a count of polls, since a
    /// loop may slow down at any moment.
    #[inline]
    pub(crate) fn skips(&mut self, written: u64, ticks: impl FnOnce() -> u64) -> bool {
        let skip = self.skip_ticks > 0
            && written != self.seen
            && ticks().wrapping_sub(self.look) < self.skip_ticks;
        if skip {
            self.seen = written;
        }
        skip
    }

    /// A hold ends early by the time that may be skipped, so that none exceeds `LONGEST_HOLD`.
    pub(crate) fn holds(&mut self, written: u64, now: Time, ticks: impl FnOnce() -> u64) -> bool {
        let fresh = written != self.seen;
        let unseen = Duration::from_nanos(self.most_skip_ticks);
        let hold = fresh && self.streaming && now - self.last_send + unseen < LONGEST_HOLD;
        (self.seen, self.streaming, self.skip_ticks) = (written, fresh, 0);
        if hold {
            (self.look, self.skip_ticks) = (ticks(), self.most_skip_ticks);
        }
        hold
    }

    pub(crate) fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// The core is about to sleep, so whatever is written next is not part of a stream.
    pub(crate) fn on_rest(&mut self, written: u64) {
        (self.seen, self.streaming, self.skip_ticks) = (written, false, 0);
    }

    pub(crate) fn on_send(&mut self, now: Time) {
        self.last_send = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls after a new record at each of `times`, in nanoseconds, and returns the times of sends.
    fn sends(times: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut hold = HoldBack::new(SKIP_TICKS);
        let mut sends = Vec::new();
        for (record, now) in (1..).zip(times) {
            if !hold.skips(record, || now) && !hold.holds(record, Time(now), || now) {
                hold.on_send(Time(now));
                sends.push(now);
            }
        }
        sends
    }

    #[test]
    fn a_stream_leaves_every_few_tens_of_microseconds() {
        for gap in [10, 100, 1000, 10_000] {
            let sends = sends((1..=100_000).map(|record| record * gap));
            assert!(sends.len() > 10);
            let mut holds = sends.windows(2).map(|pair| pair[1] - pair[0]);
            assert!(holds.all(|it| (65_000..=70_000).contains(&it)), "gap {gap}");
        }
    }

    #[test]
    fn a_tight_loop_that_slows_down_sends_at_its_first_late_poll() {
        for fast_polls in 1000..1100 {
            let slow = (1..=3).map(|poll| poll * 10_000_000);
            let sends = sends((0..fast_polls).map(|poll| poll * 20).chain(slow));
            assert!(sends.ends_with(&[10_000_000, 20_000_000, 30_000_000]));
        }
    }

    #[test]
    fn a_lone_record_leaves_at_once_however_recent_the_last_send() {
        let mut hold = HoldBack::new(SKIP_TICKS);
        hold.on_send(Time(0));
        assert!(!hold.holds(0, Time(1), || 1));
        assert!(!hold.skips(1, || 2) && !hold.holds(1, Time(2), || 2));
    }

    #[test]
    fn the_first_poll_without_a_new_record_sends() {
        let mut hold = HoldBack::new(SKIP_TICKS);
        assert!(!hold.holds(1, Time(1), || 1));
        assert!(hold.holds(2, Time(2), || 2));
        assert!(!hold.skips(2, || 3) && !hold.holds(2, Time(3), || 3));
    }
}
