//! The automatic window: how many segments a channel has earned by how fast it is consumed.
//!
//! It covers the consumer's rate times the time a credit takes to come back as data. A consumer
//! that is held back by its window turns it over faster than that time allows for, so the window
//! grows until something else is the limit. A slow consumer has a low rate and earns nothing.

use std::time::Duration;

use crate::time::{Since, Time, nanos};

/// The window and the gate's floating segments before any is earned.
pub(crate) const STARTING_WINDOW: u32 = 10;
pub(crate) const STARTING_FLOATING: u32 = 8;

/// What the two cores add to a credit's trip: the time to write, send and read a batch or two.
const TURNAROUND: Duration = Duration::from_micros(1500);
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

    pub(crate) fn on_data(&mut self, now: Time) {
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
        self.consumed = self.consumed.saturating_add(1);
        let elapsed = nanos(now - self.since);
        if elapsed < nanos(round_trip.max(TURNAROUND)) {
            return false;
        }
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
            ..Window::default()
        };
        earned > before.max(STARTING_WINDOW)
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
}
