//! A link's round trip with no queue in it, which sizes its windows.
//!
//! The estimate is the least sample, since a busy link's samples include the queue that its own
//! windows make: a window sized by them would feed itself. So a high sample cannot raise the
//! estimate. It starts a probe instead, as in BBR: both ends hold back their bulk data, and ping
//! until one ping has crossed a quiet link. The probe's least sample replaces the estimate.

use std::time::Duration;

use crate::time::Time;

/// Pings sent back to back on a new connection, before a queue can hide the true round trip.
pub(crate) const FIRST_SAMPLES: u8 = 4;
/// A probe's first ping drains the link, and its second measures. One more is allowed for.
const PROBE_SAMPLES: std::ops::RangeInclusive<u8> = 2..=3;
/// A sample is high if it exceeds the estimate by a quarter and by this, which wake-ups explain.
const NOISE: Duration = Duration::from_micros(500);
/// A probe idles the link for two round trips, so one in a hundred costs it 2 or 3%.
const ROUND_TRIPS_PER_PROBE: u32 = 100;
const LEAST_PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A link that moves no more than this during a ping has no window to size, and probes seldom. Its
/// samples are often high only because the pings of many links leave together.
const IDLE_BYTES: u64 = 256;
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A link is quiet if it moves no more than this during a ping, or a quarter of what it did before.
const QUIET_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
struct Probe {
    since: Time,
    samples: u8,
    least: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct RoundTrip {
    least: Duration,
    /// The last sample outside a probe, and the bytes that the link moved while it was taken.
    latest: (Duration, u64),
    samples: u8,
    /// When a sample last agreed with the estimate, or a probe last ended.
    checked_at: Time,
    probed_at: Time,
    /// The last probe raised the estimate. Another must follow, since it may have met a hiccup.
    unconfirmed: bool,
    probe: Option<Probe>,
}

impl RoundTrip {
    pub(crate) fn estimate(&self) -> Duration {
        self.least
    }

    /// While this holds, the link sends no data but that of priority channels.
    pub(crate) fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    /// A new connection may take another route, so its first sample replaces the estimate.
    pub(crate) fn restart(&mut self, now: Time) {
        *self = RoundTrip {
            least: self.least,
            checked_at: now,
            probed_at: now,
            ..RoundTrip::default()
        };
    }

    fn is_high(&self, sample: Duration) -> bool {
        sample > self.least + self.least / 4 + NOISE
    }

    fn probe_interval(&self) -> Duration {
        (self.least * ROUND_TRIPS_PER_PROBE).max(LEAST_PROBE_INTERVAL)
    }

    fn start_probe(&mut self, now: Time) {
        self.probe = Some(Probe {
            since: now,
            samples: 0,
            least: Duration::MAX,
        });
    }

    /// Call it before a heartbeat's ping. It gives up a probe whose pings get no answer, and returns
    /// whether it started one.
    pub(crate) fn on_heartbeat(&mut self, now: Time) -> bool {
        let is_in_doubt = self.unconfirmed || self.is_high(self.latest.0);
        let interval = match self.latest.1 {
            ..=IDLE_BYTES => self.probe_interval().max(IDLE_PROBE_INTERVAL),
            _ => self.probe_interval(),
        };
        match self.probe {
            Some(probe) if now - probe.since > 4 * self.latest.0.max(self.least) => {
                self.end_probe(now)
            }
            None if is_in_doubt && now - self.checked_at >= interval => {
                self.start_probe(now);
                return true;
            }
            _ => {}
        }
        false
    }

    /// The peer is probing. Returns whether this end joins it, and so must ping. It joins at most
    /// twice in an interval, so that a peer cannot keep its data back.
    pub(crate) fn on_peer_probe(&mut self, now: Time) -> bool {
        let joins = !self.is_probing() && now - self.probed_at >= self.probe_interval() / 2;
        if joins {
            self.start_probe(now);
        }
        joins
    }

    /// `moved` is the bytes that the link sent and received between the ping and its answer.
    /// Returns whether to ping again at once.
    pub(crate) fn on_sample(&mut self, now: Time, sample: Duration, moved: u64) -> bool {
        self.samples = self.samples.saturating_add(1);
        if self.samples == 1 || sample < self.least {
            self.least = sample;
        }
        let Some(probe) = &mut self.probe else {
            self.latest = (sample, moved);
            if !self.is_high(sample) && !self.unconfirmed {
                self.checked_at = now;
            }
            return self.samples < FIRST_SAMPLES;
        };
        (probe.samples, probe.least) = (probe.samples + 1, probe.least.min(sample));
        let Probe { samples, least, .. } = *probe;
        if samples >= *PROBE_SAMPLES.start() && moved <= QUIET_BYTES.max(self.latest.1 / 4) {
            (self.unconfirmed, self.least) = (self.is_high(least), least);
        } else if samples < *PROBE_SAMPLES.end() {
            return true;
        }
        self.end_probe(now);
        false
    }

    fn end_probe(&mut self, now: Time) {
        (self.probe, self.checked_at, self.probed_at) = (None, now, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: u64 = 1 << 20;

    fn at(millis: u64) -> Time {
        Time(millis * 1_000_000)
    }

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    /// It measured 1 ms at the start, and 20 ms on a busy link a second later.
    fn in_doubt() -> RoundTrip {
        let mut it = RoundTrip::default();
        while it.on_sample(at(0), millis(1), 0) {}
        it.on_sample(at(1000), millis(20), BUSY);
        it
    }

    /// Runs a probe with these samples, and checks that it takes them all.
    fn probe(it: &mut RoundTrip, start: u64, samples: &[(u64, u64)]) {
        it.on_heartbeat(at(start));
        for &(sample, moved) in samples {
            assert!(it.is_probing());
            let again = it.on_sample(at(start), millis(sample), moved);
            assert_eq!(again, it.is_probing());
        }
        assert!(!it.is_probing());
    }

    #[test]
    fn a_high_sample_alone_raises_nothing() {
        let mut it = in_doubt();
        it.on_heartbeat(at(1999));
        assert!(!it.is_probing() && it.estimate() == millis(1));
    }

    #[test]
    fn an_idle_link_in_doubt_probes_seldom_until_it_carries_data() {
        let [mut stays_idle, mut gets_busy] = [in_doubt(), in_doubt()];
        for it in [&mut stays_idle, &mut gets_busy] {
            it.on_sample(at(1500), millis(20), 50);
            assert!(!it.on_heartbeat(at(29_000)));
        }
        gets_busy.on_sample(at(29_000), millis(20), BUSY);
        assert!(gets_busy.on_heartbeat(at(29_001)) && stays_idle.on_heartbeat(at(30_000)));
    }

    #[test]
    fn a_probe_tells_a_longer_path_from_a_queue() {
        for quiet_sample in [1, 20] {
            let mut it = in_doubt();
            probe(&mut it, 2000, &[(21, 0), (quiet_sample, 0)]);
            assert_eq!(it.estimate(), millis(quiet_sample));
        }
    }

    #[test]
    fn a_probe_of_a_link_that_stays_busy_changes_nothing() {
        let mut it = in_doubt();
        probe(&mut it, 2000, &[(20, BUSY); 3]);
        assert_eq!(it.estimate(), millis(1));
    }

    #[test]
    fn an_estimate_that_a_hiccup_raised_is_probed_again() {
        let mut it = in_doubt();
        probe(&mut it, 2000, &[(20, 0); 2]);
        it.on_sample(at(3000), millis(20), BUSY);

        probe(&mut it, 4000, &[(20, 0), (1, 0)]);

        assert_eq!(it.estimate(), millis(1));
    }

    #[test]
    fn a_link_whose_samples_agree_never_probes() {
        let mut it = in_doubt();
        for second in 2..10 {
            it.on_sample(at(second * 1000 - 1), millis(1), BUSY);
            it.on_heartbeat(at(second * 1000));
            assert!(!it.is_probing());
        }
    }

    #[test]
    fn a_peer_cannot_keep_a_link_probing() {
        let mut it = in_doubt();
        assert!(it.on_peer_probe(at(1000)));
        it.on_heartbeat(at(1100));
        assert!(!it.is_probing() && !it.on_peer_probe(at(2099)));
        assert!(it.on_peer_probe(at(2100)));
    }
}
