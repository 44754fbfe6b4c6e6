//! Pings: they tell a dead link from a slow consumer, and measure the round trip.
//!
//! A core answers a ping whatever its consumers do, since it can always drain its socket.

use std::time::Duration;

use crate::Error;
use crate::time::Time;
use crate::wire::frame::Frame;

/// Pings sent back to back on a new connection, before a queue can hide the true round trip.
const FIRST_SAMPLES: u8 = 4;

#[derive(Default)]
pub(crate) struct Heartbeat {
    ping_due: bool,
    pong_due: Option<u64>,
    /// Since when a ping has been due or out with nothing heard.
    unanswered_since: Option<Time>,
    shortest: Option<Duration>,
    samples: u8,
    pings_heard: u32,
    counting_since: Time,
}

impl Heartbeat {
    pub(super) fn restart(&mut self, now: Time) {
        *self = Heartbeat {
            ping_due: true,
            unanswered_since: Some(now),
            shortest: self.shortest,
            ..Heartbeat::default()
        };
    }

    /// The shortest round trip seen. The latest would include the queue that a window makes, and a
    /// window sized by it would feed itself.
    pub(crate) fn round_trip(&self) -> Duration {
        self.shortest.unwrap_or_default()
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.ping_due || self.pong_due.is_some()
    }

    /// Writes the ping and the pong that are due.
    pub(super) fn encode(&mut self, now: Time, out: &mut impl bytes::BufMut) {
        if std::mem::take(&mut self.ping_due) {
            Frame::Ping { stamp: now.0 }.encode(out);
        }
        if let Some(stamp) = self.pong_due.take() {
            Frame::Pong { stamp }.encode(out);
        }
    }

    pub(crate) fn on_heard(&mut self) {
        self.unanswered_since = None;
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.unanswered_since.is_none()
    }

    pub(crate) fn silence(&self, now: Time) -> Duration {
        self.unanswered_since
            .map_or(Duration::ZERO, |since| now - since)
    }

    /// Takes the time by which a timer ran late off the silence: the ping may not even have left.
    pub(crate) fn excuse_lateness(&mut self, now: Time, due: Time) {
        if let Some(since) = &mut self.unanswered_since {
            *since = now.min(*since + (now - due));
        }
    }

    /// Asks for a ping and returns when to look again, or `None` if the peer has timed out.
    pub(crate) fn probe(
        &mut self,
        now: Time,
        interval: Duration,
        timeout: Duration,
    ) -> Option<Duration> {
        // The silence may have begun a whole interval before the ping that found it.
        let left = (timeout - interval).saturating_sub(self.silence(now));
        if left.is_zero() {
            return None;
        }
        self.unanswered_since.get_or_insert(now);
        self.ping_due = true;
        Some(interval.min(left))
    }

    pub(crate) fn on_ping(&mut self, now: Time, stamp: u64, per_second: u32) -> Result<(), Error> {
        if now - self.counting_since >= Duration::from_secs(1) {
            (self.counting_since, self.pings_heard) = (now, 0);
        }
        self.pings_heard += 1;
        if self.pings_heard > per_second.saturating_add(FIRST_SAMPLES.into()) {
            return Err(Error::limit(
                "the peer sent a flood of pings",
                format_args!("{per_second} a second"),
                "pings-per-second",
            ));
        }
        self.pong_due = Some(stamp);
        Ok(())
    }

    /// Takes a sample of the round trip. Returns whether another ping is due at once.
    pub(crate) fn on_pong(&mut self, sample: Duration) -> bool {
        // A new connection may take another route, so its first sample replaces the old figure.
        let shortest = self.shortest.filter(|_| self.samples > 0);
        self.shortest = Some(shortest.map_or(sample, |shortest| shortest.min(sample)));
        self.samples = self.samples.saturating_add(1);
        self.ping_due |= self.samples < FIRST_SAMPLES;
        self.samples < FIRST_SAMPLES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(seconds: u32) -> Time {
        Time::default() + SECOND * seconds
    }

    #[test]
    fn a_peer_times_out_within_the_timeout_of_its_last_word() {
        let mut heartbeat = Heartbeat::default();
        let alive = (1..=5).map(|now| heartbeat.probe(at(now), SECOND, 5 * SECOND).is_some());
        assert!(alive.eq([true, true, true, true, false]));
    }

    #[test]
    fn time_that_this_core_was_away_is_not_silence() {
        let mut heartbeat = Heartbeat::default();
        heartbeat.probe(at(1), SECOND, 5 * SECOND);
        heartbeat.excuse_lateness(at(60), at(2));
        assert_eq!(heartbeat.silence(at(60)), SECOND);
    }

    #[test]
    fn the_round_trip_is_the_least_of_the_present_connection() {
        let mut heartbeat = Heartbeat::default();
        let again = [3, 2, 5, 4].map(|sample| heartbeat.on_pong(sample * SECOND));
        assert_eq!(again, [true, true, true, false]);
        assert_eq!(heartbeat.round_trip(), 2 * SECOND);

        heartbeat.restart(at(9));
        heartbeat.on_pong(7 * SECOND);
        assert_eq!(heartbeat.round_trip(), 7 * SECOND);
    }

    #[test]
    fn a_flood_of_pings_is_refused_and_a_steady_rate_is_not() {
        let mut heartbeat = Heartbeat::default();
        assert!((0..100).all(|now| heartbeat.on_ping(at(now), 0, 1).is_ok()));
        assert!((0..10).any(|_| heartbeat.on_ping(at(100), 0, 1).is_err()));
    }
}
