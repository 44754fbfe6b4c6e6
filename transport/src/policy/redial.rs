//! When a dial that is kept up makes its next link.
//!
//! The wait counts from the start of the last link, so one that lasted, or that spent its connect
//! timeout on dialling, is replaced at once. Only links that end quickly are spaced out.

use std::time::Duration;

use crate::time::Time;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Redial {
    started: Time,
    wait: Duration,
}

impl Redial {
    pub(crate) fn new(now: Time) -> Redial {
        Redial {
            started: now,
            wait: FIRST_WAIT,
        }
    }

    pub(crate) fn on_start(&mut self, now: Time) {
        self.started = now;
    }

    /// Returns when to dial again. `jitter` takes up to half off the wait, so that diallers that
    /// were turned away together do not come back together.
    pub(crate) fn on_end(&mut self, now: Time, jitter: u8) -> Time {
        if now - self.started >= LONGEST_WAIT {
            self.wait = FIRST_WAIT;
        }
        let wait = self.wait - self.wait * jitter.into() / 512;
        self.wait = (2 * self.wait).min(LONGEST_WAIT);
        now.max(self.started + wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_failures_are_spaced_out_and_a_link_that_lasted_is_replaced_at_once() {
        let (mut redial, mut now) = (Redial::new(Time(0)), Time(0));
        let waits = [0, 0, 0, 0, 0, 0, 0, 0, 2000, 0].map(|lasts| {
            redial.on_start(now);
            let end = now + Duration::from_millis(lasts);
            now = redial.on_end(end, 0);
            (now - end).as_millis()
        });
        assert_eq!(waits, [50, 100, 200, 400, 800, 1600, 2000, 2000, 0, 100]);
    }

    #[test]
    fn jitter_takes_off_up_to_half() {
        let wait = Redial::new(Time(0)).on_end(Time(0), u8::MAX) - Time(0);
        assert_eq!(wait.as_millis(), 25);
    }
}
