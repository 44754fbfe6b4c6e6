//! Whether a core's thread with nothing to do spins or sleeps.
//!
//! Unlike a loop that its user owns, this one often shares a CPU with the threads that it serves.
//! So it spins by yielding: a thread that was just given a record runs at once, and neither pays for
//! a wake-up. But a yield to a thread that only computes loses a whole time slice, where a sleeper
//! would have been let in. After one such yield the core sleeps instead, for a while.
//!
//! A switch between threads costs about as much as a hop over loopback. So while requests are being
//! answered quickly, the core keeps the CPU from sending one until its reply is in.

use std::time::{Duration, Instant};

/// Longer than a writer takes to fill its spares, and shorter than a time slice.
const LONG_YIELD: Duration = Duration::from_millis(1);
/// A rest from spinning doubles with each long yield, up to this. Those then take a few percent of
/// the time at most, and a lone one, as at a program's start, costs little.
const MAX_BACKOFF: Duration = Duration::from_millis(50);
/// The longest that the core keeps the CPU for a reply.
const QUICK_REPLY: Duration = Duration::from_micros(40);

/// What one turn of a worker did.
#[derive(Clone, Copy, Default)]
pub(in crate::handles) struct Work {
    pub(super) any: bool,
    /// It served a handle, which as a rule had sent something.
    pub(super) notified: bool,
    /// It passed something to a reader.
    pub(super) delivered: bool,
}

pub(super) struct Spinner {
    spin: Duration,
    last_work: Instant,
    no_spin_until: Instant,
    backoff: Duration,
    /// When the core last sent, if nothing has arrived since.
    sent: Option<Instant>,
    replies_are_quick: bool,
}

impl Spinner {
    pub(super) fn new(spin: Duration, now: Instant) -> Spinner {
        Spinner {
            spin,
            last_work: now,
            no_spin_until: now,
            backoff: LONG_YIELD,
            sent: None,
            replies_are_quick: false,
        }
    }

    pub(super) fn spins(&self, now: Instant) -> bool {
        now >= self.no_spin_until && now - self.last_work < self.spin
    }

    /// Returns whether a core that spins should yield now.
    pub(super) fn on_turn(&mut self, work: Work, now: Instant) -> bool {
        if work.any {
            self.last_work = now;
        }
        if let Some(sent) = self.sent {
            let is_late = now - sent >= QUICK_REPLY;
            if is_late || work.delivered {
                (self.sent, self.replies_are_quick) = (None, !is_late);
            }
        }
        if work.notified && !work.delivered {
            self.sent = Some(now);
        }
        work.delivered || !(work.any || (self.replies_are_quick && self.sent.is_some()))
    }

    pub(super) fn on_yield(&mut self, began: Instant, ended: Instant) {
        if ended - began >= LONG_YIELD {
            let recurs = began < self.no_spin_until + MAX_BACKOFF;
            let last = if recurs { self.backoff } else { LONG_YIELD };
            self.backoff = (2 * last).min(MAX_BACKOFF);
            self.no_spin_until = ended + self.backoff;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPIN: Duration = Duration::from_micros(50);
    const SENT: Work = Work {
        any: true,
        notified: true,
        delivered: false,
    };
    const DELIVERED: Work = Work {
        any: true,
        notified: false,
        delivered: true,
    };

    #[test]
    fn it_keeps_the_cpu_for_a_reply_only_while_replies_are_quick() {
        let start = Instant::now();
        let mut spinner = Spinner::new(Duration::MAX, start);
        let mut yields = |work, time: u32| spinner.on_turn(work, start + time * QUICK_REPLY / 4);
        let idle = Work::default();

        assert!(!yields(SENT, 0) && yields(idle, 1) && yields(DELIVERED, 2));
        assert!(!yields(SENT, 3) && !yields(idle, 4) && yields(DELIVERED, 5));
        assert!(!yields(SENT, 6) && !yields(idle, 9) && yields(idle, 10));
        assert!(!yields(SENT, 11) && yields(idle, 12));
    }

    #[test]
    fn it_spins_only_soon_after_work() {
        let start = Instant::now();
        let mut spinner = Spinner::new(SPIN, start);
        assert!(spinner.spins(start + SPIN / 2) && !spinner.spins(start + SPIN));

        spinner.on_turn(Work::default(), start + SPIN);
        assert!(!spinner.spins(start + SPIN), "a timer is no work");
        spinner.on_turn(SENT, start + SPIN);
        assert!(spinner.spins(start + SPIN));
        assert!(!Spinner::new(Duration::ZERO, start).spins(start));
    }

    #[test]
    fn a_yield_that_lost_a_time_slice_stops_the_spinning_for_a_while() {
        let start = Instant::now();
        let mut spinner = Spinner::new(Duration::MAX, start);
        spinner.on_yield(start, start + LONG_YIELD / 2);
        assert!(spinner.spins(start + LONG_YIELD));

        let mut now = start;
        for (calm, rest) in [
            (0, 2),
            (0, 4),
            (0, 8),
            (0, 16),
            (0, 32),
            (0, 50),
            (9, 50),
            (50, 2),
        ] {
            now += (calm + 1) * LONG_YIELD;
            spinner.on_yield(now - LONG_YIELD, now);
            now += rest * LONG_YIELD;
            assert!(!spinner.spins(now - LONG_YIELD / 2) && spinner.spins(now));
        }
    }
}
