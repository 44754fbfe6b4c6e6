//! Whether a spinning poll sends a part batch or lets it grow.
//!
//! A data plane polls after every record, and a send for each would cost a thousand times the
//! record. A fixed delay would instead slow a lone message. So records are held only while the
//! last send is recent and every poll finds new ones; the first poll that finds none sends them.

use std::time::Duration;

use crate::time::Time;

const LONGEST_HOLD: Duration = Duration::from_micros(70);
/// Polls that go by without reading the clock, once they have been seen to come this fast.
const MAX_BLIND_POLLS: u32 = 31;
const FAST_POLLS: Duration = Duration::from_micros(4);

#[derive(Debug, Default)]
pub(crate) struct HoldBack {
    /// The core's count of written bytes at the last poll.
    seen: u64,
    blind_polls: u32,
    last_blind_polls: u32,
    streaming: bool,
    last_look: Time,
    last_send: Time,
}

impl HoldBack {
    /// Whether this poll can return at once, without a look at the clock or the sockets.
    #[inline]
    pub(crate) fn skips(&mut self, written: u64) -> bool {
        let skip = self.blind_polls > 0 && written != self.seen;
        if skip {
            self.blind_polls -= 1;
            self.seen = written;
        }
        skip
    }

    pub(crate) fn holds(&mut self, written: u64, now: Time) -> bool {
        let fresh = written != self.seen;
        let hold = fresh && self.streaming && now - self.last_send < LONGEST_HOLD;
        if !fresh || (hold && now - self.last_look >= FAST_POLLS) {
            self.last_blind_polls = 0;
        } else if hold {
            self.last_blind_polls = (2 * self.last_blind_polls + 1).min(MAX_BLIND_POLLS);
        }
        self.blind_polls = if hold { self.last_blind_polls } else { 0 };
        (self.seen, self.streaming, self.last_look) = (written, fresh, now);
        hold
    }

    pub(crate) fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// The core is about to sleep, so whatever is written next is not part of a stream.
    pub(crate) fn on_rest(&mut self, written: u64) {
        (self.seen, self.streaming, self.blind_polls) = (written, false, 0);
    }

    pub(crate) fn on_send(&mut self, now: Time) {
        (self.last_send, self.last_look) = (now, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls after each of `records` records, `gap` nanoseconds apart, and gives the times of sends.
    fn sends(records: u64, gap: u64) -> Vec<u64> {
        let mut hold = HoldBack::default();
        let mut sends = Vec::new();
        for record in 1..=records {
            let now = Time(record * gap);
            if !hold.skips(record) && !hold.holds(record, now) {
                hold.on_send(now);
                sends.push(now.0);
            }
        }
        sends
    }

    #[test]
    fn a_stream_leaves_every_few_tens_of_microseconds() {
        for gap in [10, 100, 1000, 10_000] {
            let sends = sends(100_000, gap);
            assert!(sends.len() > 10);
            assert!(
                sends
                    .windows(2)
                    .all(|pair| (70_000..80_000).contains(&(pair[1] - pair[0]))),
                "gap {gap}"
            );
        }
    }

    #[test]
    fn a_lone_record_leaves_at_once_however_recent_the_last_send() {
        let mut hold = HoldBack::default();
        hold.on_send(Time(0));
        assert!(!hold.holds(0, Time(1)));
        assert!(!hold.skips(1) && !hold.holds(1, Time(2)));
    }

    #[test]
    fn the_first_poll_without_a_new_record_sends() {
        let mut hold = HoldBack::default();
        assert!(!hold.holds(1, Time(1)));
        assert!(hold.holds(2, Time(2)));
        assert!(!hold.skips(2) && !hold.holds(2, Time(3)));
    }
}
