//! Pings: they tell a dead link from a slow consumer, and measure the round trip.
//!
//! A core answers a ping whatever its consumers do, since it can always drain its socket.

use std::time::Duration;

use super::{Order, Protocol, Timer};
use crate::store::Key;
use crate::time::{Time, nanos};
use crate::{Error, ErrorKind};

/// Pings sent back to back on a new connection, before a queue can hide the true round trip.
const FIRST_SAMPLES: u8 = 4;

#[derive(Default)]
pub(super) struct Pulse {
    pub(super) ping_due: bool,
    pub(super) pong_due: Option<u64>,
    /// Since when a ping has been due or out with nothing heard.
    unanswered_since: Option<Time>,
    shortest: Option<Duration>,
    samples: u8,
    pings_heard: u32,
    counting_since: Time,
}

impl Pulse {
    pub(super) fn restart(&mut self, now: Time) {
        *self = Pulse {
            ping_due: true,
            unanswered_since: Some(now),
            shortest: self.shortest,
            ..Pulse::default()
        };
    }

    /// The shortest round trip seen. The latest would include the queue that a window makes, and a
    /// window sized by it would feed itself.
    pub(super) fn round_trip(&self) -> Duration {
        self.shortest.unwrap_or_default()
    }

    pub(super) fn on_heard(&mut self) {
        self.unanswered_since = None;
    }

    pub(super) fn silence(&self, now: Time) -> Duration {
        self.unanswered_since
            .map_or(Duration::ZERO, |since| now - since)
    }
}

impl Protocol {
    pub(super) fn on_heartbeat(&mut self, key: Key, due: Time) {
        let Some(link) = self.links.get_mut(key) else {
            return;
        };
        // Time that this core was away is not the peer's silence: the ping may not even have left.
        if let Some(since) = &mut link.pulse.unanswered_since {
            *since = self.now.min(*since + (self.now - due));
        }
        let (interval, silence) = (
            self.settings.heartbeat_interval,
            link.pulse.silence(self.now),
        );
        let mut next = interval;
        if link.is_local() {
            // A core of this node cannot vanish unnoticed, but it may never have been started.
            if link.pulse.unanswered_since.is_none() {
                return;
            }
            if silence >= self.settings.connect_timeout {
                let message = format!(
                    "{} did not answer within {:?} (ringweir.link.connect-timeout). Start it, and poll it",
                    link.peer, self.settings.connect_timeout
                );
                return self.fail_link(key, Error::new(ErrorKind::Unreachable, message));
            }
        } else if link.up {
            // The silence may have begun a whole interval before the ping that found it.
            let patience = self.settings.heartbeat_timeout - interval;
            if silence >= patience {
                self.orders.push_back(Order::Reset { link: key });
            } else {
                next = interval.min(patience - silence);
                link.pulse.unanswered_since.get_or_insert(self.now);
                link.pulse.ping_due = true;
                self.wake_link(key);
            }
        }
        self.timers.set(self.now + next, Timer::Heartbeat(key));
    }

    pub(super) fn on_ping(&mut self, key: Key, stamp: u64) -> Result<(), Error> {
        let pulse = &mut self.links[key].pulse;
        if self.now - pulse.counting_since >= Duration::from_secs(1) {
            (pulse.counting_since, pulse.pings_heard) = (self.now, 0);
        }
        pulse.pings_heard += 1;
        let limit = self.settings.limits.pings_per_second;
        if pulse.pings_heard > limit.saturating_add(FIRST_SAMPLES.into()) {
            return Err(Error::limit(
                "the peer sent a flood of pings",
                format_args!("{limit} a second"),
                "pings-per-second",
            ));
        }
        pulse.pong_due = Some(stamp);
        self.wake_link(key);
        Ok(())
    }

    pub(super) fn on_pong(&mut self, key: Key, stamp: u64) {
        let link = &mut self.links[key];
        let sample = (self.now - Time(stamp)).min(self.settings.heartbeat_timeout);
        link.cells.round_trip_nanos.set(nanos(sample));
        if link.is_local() {
            return;
        }
        let pulse = &mut link.pulse;
        // A new connection may take another route, so its first sample replaces the old figure.
        pulse.shortest = Some(if pulse.samples == 0 {
            sample
        } else {
            pulse.round_trip().min(sample)
        });
        pulse.samples = pulse.samples.saturating_add(1);
        if pulse.samples < FIRST_SAMPLES {
            pulse.ping_due = true;
            self.wake_link(key);
        }
    }
}
