//! Whether a core's thread with nothing to do spins or sleeps.
//!
//! Unlike a loop that its user owns, this one often shares a CPU with the threads that it serves.
//! So it spins by yielding: a thread that was just given a record runs at once, and neither pays for
//! a wake-up. But a yield to a thread that only computes loses a whole time slice, where a sleeper
//! would have been let in. After one such yield the core sleeps instead, for a while.

use std::time::{Duration, Instant};

/// Longer than a writer takes to fill its spares, and shorter than a time slice.
const LONG_YIELD: Duration = Duration::from_millis(1);
/// Long yields then take a few percent of the time at most.
const SPIN_BACKOFF: Duration = Duration::from_millis(50);

pub(super) struct Spinner {
    spin: Duration,
    last_work: Instant,
    no_spin_until: Instant,
}

impl Spinner {
    pub(super) fn new(spin: Duration, now: Instant) -> Spinner {
        Spinner {
            spin,
            last_work: now,
            no_spin_until: now,
        }
    }

    pub(super) fn spins(&self, now: Instant) -> bool {
        now >= self.no_spin_until && now - self.last_work < self.spin
    }

    pub(super) fn on_work(&mut self, now: Instant) {
        self.last_work = now;
    }

    pub(super) fn on_yield(&mut self, began: Instant, ended: Instant) {
        if ended - began >= LONG_YIELD {
            self.no_spin_until = ended + SPIN_BACKOFF;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPIN: Duration = Duration::from_micros(50);

    #[test]
    fn it_spins_only_soon_after_work() {
        let start = Instant::now();
        let mut spinner = Spinner::new(SPIN, start);
        assert!(spinner.spins(start + SPIN / 2) && !spinner.spins(start + SPIN));

        spinner.on_work(start + SPIN);
        assert!(spinner.spins(start + SPIN));
        assert!(!Spinner::new(Duration::ZERO, start).spins(start));
    }

    #[test]
    fn a_yield_that_lost_a_time_slice_stops_the_spinning_for_a_while() {
        let start = Instant::now();
        let mut spinner = Spinner::new(Duration::MAX, start);
        spinner.on_yield(start, start + LONG_YIELD / 2);
        assert!(spinner.spins(start + LONG_YIELD));

        spinner.on_yield(start, start + LONG_YIELD);
        assert!(!spinner.spins(start + SPIN_BACKOFF));
        assert!(spinner.spins(start + LONG_YIELD + SPIN_BACKOFF));
    }
}
