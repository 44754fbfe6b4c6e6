//! The automatic window: how many segments a channel has earned by how fast it is consumed.
//!
//! It covers the consumer's rate times the time a credit takes to come back as data. A consumer
//! that is held back by its window turns it over faster than that time allows for, so the window
//! grows until something else is the limit. A slow consumer has a low rate and earns nothing.
//!
//! That only doubles a window in each round trip, so a burst gets a head start: the time in which
//! its first two segments arrive and are read shows what the path and the consumer can take.

use std::time::Duration;

use crate::time::{Since, Time, nanos};

/// The window and the gate's floating segments before any is earned.
pub(crate) const STARTING_WINDOW: u32 = 10;
pub(crate) const STARTING_FLOATING: u32 = 8;

/// What the two cores add to a credit's trip: the time to write, send and read a batch or two.
const TURNAROUND: Duration = Duration::from_micros(1500);
/// The most that a burst's first two segments can earn, and the least time that they count for.
const MAX_HEAD_START: u64 = 160;
const LEAST_PAIR_TIME: Duration = Duration::from_micros(100);
const MAX_SEGMENTS: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Window {
    since: Time,
    /// When the consumer ran out of data that the sender had.
    dry_since: Since,
    dry_nanos: u32,
    consumed: u32,
    earned: u32,
    hit_zero_credit: bool,
    burst: Burst,
}

/// A burst begins with data that has a backlog behind it, after data that had none.
#[derive(Clone, Copy, Debug, Default)]
struct Burst {
    since: Time,
    /// Segments still to be consumed before the head start is known.
    awaited: u8,
    has_backlog: bool,
}

impl Window {
    pub(crate) fn earned(&self) -> u32 {
        self.earned
    }

    pub(crate) fn on_zero_credit(&mut self) {
        self.hit_zero_credit = true;
    }

    pub(crate) fn on_dry(&mut self, now: Time) {
        self.dry_since.set(Some(now));
    }

    pub(crate) fn on_data(&mut self, now: Time, has_backlog: bool) {
        if !std::mem::replace(&mut self.burst.has_backlog, has_backlog) && has_backlog {
            (self.burst.since, self.burst.awaited) = (now, 2);
        }
        if let Some(since) = std::mem::take(&mut self.dry_since).get() {
            self.dry_nanos = self
                .dry_nanos
                .saturating_add(nanos(now - since).try_into().unwrap_or(u32::MAX));
        }
    }

    /// Counts a segment that the consumer is done with. Returns whether the window grew.
    ///
    /// With `bonus`, a consumer that spent most of its time waiting while the sender waited for
    /// credit gets a sixteenth more. That covers delays that the round trip does not show, such as
    /// a sender that seldom polls.
    pub(crate) fn on_consumed(&mut self, now: Time, round_trip: Duration, bonus: bool) -> bool {
        let before = self.earned.max(STARTING_WINDOW);
        self.consumed = self.consumed.saturating_add(1);
        if now - self.since >= round_trip.max(TURNAROUND) {
            self.end_period(now, round_trip, bonus);
        }
        if self.burst.awaited == 1 {
            let pair = (now - self.burst.since).max(LEAST_PAIR_TIME);
            let head_start = (2 * nanos(2 * round_trip) / nanos(pair)).min(MAX_HEAD_START);
            self.earned = self.earned.max(head_start as u32);
        }
        self.burst.awaited = self.burst.awaited.saturating_sub(1);
        self.earned > before
    }

    fn end_period(&mut self, now: Time, round_trip: Duration, bonus: bool) {
        let elapsed = nanos(now - self.since);
        let cover = nanos(2 * round_trip + TURNAROUND);
        let mut wanted = u64::from(self.consumed).saturating_mul(cover) / elapsed;
        if bonus && u64::from(self.dry_nanos) > elapsed / 2 {
            let window = u64::from(self.earned.max(STARTING_WINDOW));
            let is_late = u64::from(self.dry_nanos) > cover;
            // With credit always on its way the receiver never sees the sender at zero. It then
            // sees half the window come at once, after a wait that the round trip does not explain.
            if self.hit_zero_credit || (is_late && 2 * u64::from(self.consumed) >= window) {
                wanted = wanted.max(window + (window / 16).max(1));
            } else if is_late {
                wanted = wanted.max(self.earned.into());
            }
        }
        let (before, wanted) = (self.earned, wanted.min(MAX_SEGMENTS) as u32);
        let earned = if wanted >= before {
            wanted
        } else {
            before - (before - wanted).div_ceil(8)
        };
        *self = Window {
            since: now,
            earned,
            burst: self.burst,
            ..Window::default()
        };
    }

    /// Forgets what was earned if nothing was consumed for `quiet`. Returns whether it did.
    pub(crate) fn lapse(&mut self, now: Time, quiet: Duration) -> bool {
        let lapsed = self.earned > 0 && now - self.since >= quiet;
        if lapsed {
            *self = Window {
                since: now,
                ..Window::default()
            };
        }
        lapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(20);

    fn earned_at(segments_per_second: u64) -> u32 {
        let mut window = Window::default();
        for segment in 0..2 * segments_per_second {
            window.on_consumed(
                Time(segment * 1_000_000_000 / segments_per_second),
                ROUND_TRIP,
                true,
            );
        }
        window.earned()
    }

    #[test]
    fn a_window_covers_two_round_trips_of_its_consumer() {
        assert_eq!(earned_at(4000), 166);
    }

    #[test]
    fn a_slow_consumer_earns_less_than_it_starts_with() {
        assert_eq!(earned_at(50), 2);
    }

    #[test]
    fn a_burst_starts_with_what_the_pace_of_its_first_two_segments_earns() {
        let head_start = |has_backlog, micros_each: u64| {
            let mut window = Window::default();
            window.on_data(Time(0), has_backlog);
            for segment in 1..=2 {
                window.on_consumed(Time(segment * micros_each * 1000), ROUND_TRIP, true);
            }
            window.earned()
        };
        let earned = [1, 500, 5000].map(|micros_each| head_start(true, micros_each));
        assert_eq!(earned, [160, 80, 8]);
        assert_eq!(head_start(false, 1), 0);
    }
}
