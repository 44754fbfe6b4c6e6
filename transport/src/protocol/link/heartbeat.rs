//! Pings: they tell a dead link from a slow consumer, and measure the round trip.
//!
//! A core answers a ping whatever its consumers do, since it can always drain its socket.

use std::time::Duration;

use crate::Error;
use crate::policy::round_trip::{FIRST_SAMPLES, RoundTrip};
use crate::time::{Time, nanos};
use crate::wire::frame::Frame;

/// Set in a ping's stamp, it asks the peer to join a probe of the round trip.
const PROBE_BIT: u64 = 1 << 63;
/// A link that moves no more than this between two heartbeats carries only pings.
const IDLE_BYTES: u64 = 256;
/// An idle link's period, in eighths of the interval. With more, the default timeouts would not
/// outlast a black hole of 13 s that begins just before a ping.
const IDLE_EIGHTHS: u32 = 11;
/// An idle link leaves this many pings in a row to its peer, and then measures for itself.
const MAX_SKIPPED: u8 = 15;
/// Heartbeats fall on this many instants in an interval, so that many links share a wake-up.
const PHASES: u64 = 16;

#[derive(Default)]
pub(crate) struct Heartbeat {
    pub(crate) is_dialler: bool,
    ping_due: bool,
    pong_due: Option<u64>,
    /// Since when a ping has been due or out with nothing heard.
    unanswered_since: Option<Time>,
    round_trip: RoundTrip,
    /// The bytes sent and received on this connection.
    moved: u64,
    /// The ping that is being timed: when it left, and `moved` at that time.
    timed: Option<(Time, u64)>,
    moved_at_tick: u64,
    pinged_since_tick: bool,
    skipped: u8,
    heard_at: Time,
    /// How long the peer had been silent when the last ping was skipped, if it still is.
    silent_before_skip: Duration,
    /// The time from the last tick to the next.
    period: Duration,
    /// The longest that the peer may have been silent before `unanswered_since`.
    unseen: Duration,
    pings_heard: u32,
    counting_since: Time,
}

impl Heartbeat {
    pub(super) fn restart(&mut self, now: Time) {
        self.round_trip.restart(now);
        *self = Heartbeat {
            is_dialler: self.is_dialler,
            ping_due: true,
            unanswered_since: Some(now),
            round_trip: std::mem::take(&mut self.round_trip),
            ..Heartbeat::default()
        };
    }

    pub(crate) fn round_trip(&self) -> Duration {
        self.round_trip.estimate()
    }

    pub(super) fn is_probing(&self) -> bool {
        self.round_trip.is_probing()
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.ping_due || self.pong_due.is_some()
    }

    /// Writes the ping and the pong that are due.
    pub(super) fn encode(&mut self, now: Time, out: &mut impl bytes::BufMut) {
        if let Some(stamp) = self.take_ping(now) {
            Frame::Ping { stamp }.encode(out);
        }
        if let Some(stamp) = self.pong_due.take() {
            Frame::Pong { stamp }.encode(out);
        }
    }

    /// The stamp of a ping to send now, if one is due.
    fn take_ping(&mut self, now: Time) -> Option<u64> {
        std::mem::take(&mut self.ping_due).then(|| {
            self.timed.get_or_insert((now, self.moved));
            now.0 | if self.is_probing() { PROBE_BIT } else { 0 }
        })
    }

    pub(super) fn on_sent(&mut self, bytes: usize) {
        self.moved += bytes as u64;
    }

    pub(crate) fn on_heard(&mut self, now: Time, bytes: usize) {
        (self.moved, self.heard_at) = (self.moved + bytes as u64, now);
        (self.unanswered_since, self.silent_before_skip) = (None, Duration::ZERO);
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

    /// Asks for a ping, unless the last is unanswered.
    pub(crate) fn ask(&mut self, now: Time) {
        self.ping_due |= self.is_answered();
        self.unanswered_since.get_or_insert(now);
    }

    /// Asks for a ping and returns when to look again, or `None` if the peer has timed out.
    ///
    /// An idle link costs only its pings. So its dialler's stand in for the acceptor's, and they are
    /// spaced out. Both need a timeout of four intervals, to leave time for an answer.
    pub(crate) fn on_tick(
        &mut self,
        now: Time,
        interval: Duration,
        timeout: Duration,
    ) -> Option<Time> {
        if self.is_answered() {
            // The silence may have begun a whole period before the ping that finds it.
            self.unseen = self.period + self.silent_before_skip;
        }
        let left = timeout.saturating_sub(self.unseen.max(interval) + self.silence(now));
        if left.is_zero() {
            return None;
        }
        let moved = self.moved - std::mem::replace(&mut self.moved_at_tick, self.moved);
        let may_rest = self.is_answered() && !self.is_probing() && timeout / 4 >= interval;
        let is_idle = may_rest && moved <= IDLE_BYTES;
        let was_pinged = std::mem::take(&mut self.pinged_since_tick);
        if is_idle && was_pinged && !self.is_dialler && self.skipped < MAX_SKIPPED {
            self.skipped += 1;
            self.silent_before_skip = self.period.max(interval).min(now - self.heard_at);
        } else {
            (self.skipped, self.ping_due) = (0, true);
            self.unanswered_since.get_or_insert(now);
            if self.round_trip.on_heartbeat(now) {
                self.timed = None;
            }
        }
        self.period = match is_idle {
            true => (interval / 8).saturating_mul(IDLE_EIGHTHS),
            false => interval,
        };
        let next = now + self.period;
        let in_phase = Time(next.0 - next.0 % (nanos(interval) / PHASES));
        Some(in_phase.min(now + left))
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
        (self.pong_due, self.pinged_since_tick) = (Some(stamp), true);
        if stamp & PROBE_BIT != 0 && self.round_trip.on_peer_probe(now) {
            (self.ping_due, self.timed) = (true, None);
        }
        Ok(())
    }

    /// When the ping that had `stamp` left.
    pub(crate) fn sent_at(stamp: u64) -> Time {
        Time(stamp & !PROBE_BIT)
    }

    /// Takes a sample of the round trip, unless the ping is older than the one being timed. Returns
    /// whether another ping is due at once.
    pub(crate) fn on_pong(&mut self, now: Time, stamp: u64, sample: Duration) -> bool {
        if let Some((_, before)) = self.timed.take_if(|it| it.0 <= Heartbeat::sent_at(stamp)) {
            self.ping_due |= self.round_trip.on_sample(now, sample, self.moved - before);
        }
        self.ping_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(seconds: u32) -> Time {
        Time::default() + SECOND * seconds
    }

    fn answer(heartbeat: &mut Heartbeat, seconds: u32) -> bool {
        let stamp = heartbeat.take_ping(at(0)).unwrap();
        heartbeat.on_pong(at(seconds), stamp, seconds * SECOND)
    }

    /// The peer pings, amid `bytes` in all, and then this end ticks. Returns whether it pings too.
    fn pings_after_peer(heartbeat: &mut Heartbeat, now: u32, bytes: usize) -> bool {
        heartbeat.on_heard(at(now - 1), bytes);
        heartbeat.on_ping(at(now), 0, 1).unwrap();
        heartbeat.on_tick(at(now), SECOND, 5 * SECOND).unwrap();
        heartbeat.take_ping(at(now)).is_some()
    }

    #[test]
    fn only_the_acceptor_of_an_idle_link_leaves_most_pings_to_its_peer() {
        for (is_dialler, bytes, expected) in [(false, 64, 2), (false, 1000, 32), (true, 64, 32)] {
            let mut heartbeat = Heartbeat {
                is_dialler,
                ..Heartbeat::default()
            };
            let pings = (1..=32).filter(|now| pings_after_peer(&mut heartbeat, *now, bytes));
            assert_eq!(pings.count(), expected);
        }
    }

    #[test]
    fn neither_a_skipped_ping_nor_a_long_period_puts_off_the_timeout() {
        for (is_pinged, bytes) in [(true, 64), (false, 64), (false, 1000)] {
            let mut heartbeat = Heartbeat::default();
            heartbeat.on_heard(at(0), bytes);
            let mut now = heartbeat.on_tick(at(0), SECOND, 5 * SECOND).unwrap();
            heartbeat.on_heard(at(0), bytes);
            heartbeat.pinged_since_tick = is_pinged;
            while let Some(next) = heartbeat.on_tick(now, SECOND, 5 * SECOND) {
                now = next;
            }
            assert_eq!(now, at(5));
        }
    }

    #[test]
    fn links_share_a_few_instants_and_none_waits_more_than_its_period() {
        let ticks = (0..1000).map(|millis| {
            let now = Time(millis * 1_000_000);
            let next = Heartbeat::default().on_tick(now, SECOND, 5 * SECOND);
            next.filter(|next| *next - now <= SECOND * IDLE_EIGHTHS / 8)
                .unwrap()
        });
        let instants: std::collections::BTreeSet<_> = ticks.collect();
        assert_eq!(instants.len() as u64, PHASES);
    }

    #[test]
    fn time_that_this_core_was_away_is_not_silence() {
        let mut heartbeat = Heartbeat::default();
        heartbeat.on_tick(at(1), SECOND, 5 * SECOND);
        heartbeat.excuse_lateness(at(60), at(2));
        assert_eq!(heartbeat.silence(at(60)), SECOND);
    }

    #[test]
    fn the_round_trip_is_the_least_of_the_present_connection() {
        let mut heartbeat = Heartbeat::default();
        heartbeat.restart(at(0));
        let again = [3, 2, 5, 4].map(|sample| answer(&mut heartbeat, sample));
        assert_eq!(again, [true, true, true, false]);
        assert_eq!(heartbeat.round_trip(), 2 * SECOND);

        heartbeat.restart(at(9));
        answer(&mut heartbeat, 7);
        assert_eq!(heartbeat.round_trip(), 7 * SECOND);
    }

    #[test]
    fn a_flood_of_pings_is_refused_and_a_steady_rate_is_not() {
        let mut heartbeat = Heartbeat::default();
        assert!((0..100).all(|now| heartbeat.on_ping(at(now), 0, 1).is_ok()));
        assert!((0..10).any(|_| heartbeat.on_ping(at(100), 0, 1).is_err()));
    }
}
