//! How large a link's batches are, and how many of its bytes may be unacknowledged.
//!
//! What the path does not hold waits in a socket or a router, where no priority record can overtake
//! it. So a link with a priority channel measures its rate, and keeps little more in flight than
//! that rate times its round trip. Priority data itself is not limited.

use std::time::Duration;

use crate::time::{Time, nanos};

/// The least flight. A receiver acknowledges this much at once, and may sit on less.
pub(crate) const ACK_BYTES: usize = 64 * 1024;
/// A priority channel is active for this long after it has sent, and for four round trips more, so
/// that one that waits for answers stays active.
const PRIORITY_PERIOD: Duration = Duration::from_millis(100);
/// A batch beside an active priority channel takes about this long at the link's rate.
const BATCH_TIME: Duration = Duration::from_micros(500);
/// The further queue that a priority channel may find after a rest.
const IDLE_QUEUE: Duration = Duration::from_millis(20);
/// With no rate to go by, a batch is taken to need this long.
const FASTEST_BATCH_TIME: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) batch_bytes: usize,
    pub(crate) flight_bytes: usize,
}

/// From a moment until all that was then in flight is acknowledged.
#[derive(Clone, Copy, Debug)]
struct Round {
    since: Time,
    left: usize,
    delivered: usize,
}

#[derive(Debug)]
pub(crate) struct Flight {
    /// Some channel of the link has had priority.
    has_priority: bool,
    priority_sent: Option<Time>,
    bytes_per_second: Option<u64>,
    /// The last round was full, and met no queue.
    has_headroom: bool,
    round: Option<Round>,
}

impl Flight {
    /// A link that keeps no payload for acknowledgement has no path, and so no limit to its rate.
    pub(crate) fn new(keeps_payloads: bool) -> Flight {
        Flight {
            has_priority: false,
            priority_sent: None,
            bytes_per_second: (!keeps_payloads).then_some(u64::MAX),
            has_headroom: false,
            round: None,
        }
    }

    pub(crate) fn on_priority_set(&mut self) {
        self.has_priority = true;
    }

    pub(crate) fn has_priority(&self) -> bool {
        self.has_priority
    }

    pub(crate) fn on_priority_data(&mut self, now: Time) {
        self.priority_sent = Some(now);
    }

    /// A round that spans a lost connection would measure the outage.
    pub(crate) fn restart(&mut self) {
        self.round = None;
    }

    /// A batch has brought the unacknowledged payload to `in_flight`.
    #[inline]
    pub(crate) fn on_sent(&mut self, now: Time, in_flight: usize) {
        // With less in flight, a round would measure the producer or a delayed acknowledgement.
        if self.round.is_none() && in_flight >= ACK_BYTES {
            self.round = Some(Round {
                since: now,
                left: in_flight,
                delivered: 0,
            });
        }
    }

    #[inline]
    pub(crate) fn on_acknowledged(&mut self, now: Time, bytes: usize, round_trip: Duration) {
        if let Some(round) = &mut self.round {
            round.delivered += bytes;
            if round.delivered >= round.left {
                let round = *round;
                self.end_round(round, now - round.since, round_trip);
            }
        }
    }

    /// Only a round that met a queue shows the path's rate. Any other shows only that it is no less.
    fn end_round(&mut self, round: Round, elapsed: Duration, round_trip: Duration) {
        let sample = (round.delivered as u64).saturating_mul(1_000_000_000) / nanos(elapsed).max(1);
        let rate = self.bytes_per_second.unwrap_or(sample);
        let met_queue = elapsed > round_trip + round_trip / 16;
        self.has_headroom = !met_queue && sample >= rate;
        self.bytes_per_second = Some(if met_queue && sample < rate {
            rate - (rate - sample) / 4
        } else {
            rate.max(sample)
        });
        self.round = None;
    }

    /// Nothing until the rate is known, so that a slow path is not flooded at the start.
    fn bytes_in(&self, span: Duration) -> usize {
        let rate = self.bytes_per_second.unwrap_or(0);
        (rate.saturating_mul(nanos(span) / 1000) / 1_000_000) as usize
    }

    /// `batch` and `priority_batch` are the settings.
    #[inline]
    pub(crate) fn limits(
        &self,
        now: Time,
        round_trip: Duration,
        batch: usize,
        priority_batch: usize,
    ) -> Limits {
        // Two batches, and what the round trip could hold. More would only sit in the sockets'
        // buffers, out of cache, and use up credit.
        let batches = 2 + nanos(round_trip) / nanos(FASTEST_BATCH_TIME);
        let most = batch.max(ACK_BYTES).saturating_mul(batches as usize);
        if !self.has_priority {
            return Limits {
                batch_bytes: batch,
                flight_bytes: most,
            };
        }
        // The excess over the round trip is what lets the rate grow, and what queues.
        let excess = round_trip / if self.has_headroom { 1 } else { 8 };
        let path = self.bytes_in(round_trip + excess);
        let is_active = |sent| now - sent < PRIORITY_PERIOD + 4 * round_trip;
        let (batch_bytes, flight) = if self.priority_sent.is_some_and(is_active) {
            let timed = self.bytes_in(BATCH_TIME).max(ACK_BYTES);
            let batch = timed.min(priority_batch).min(batch);
            (batch, (path + path.min(batch)).max(batch).max(ACK_BYTES))
        } else {
            (batch, path + self.bytes_in(IDLE_QUEUE) + 2 * ACK_BYTES)
        };
        let flight_bytes = flight.min(most);
        Limits {
            batch_bytes,
            flight_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(8);
    const MB: usize = 1_000_000;

    /// Sends `bytes` at the time 0, and has them acknowledged after `millis`.
    fn round(flight: &mut Flight, bytes: usize, millis: u64) {
        flight.on_sent(Time(0), bytes);
        flight.on_acknowledged(Time(millis * 1_000_000), bytes, ROUND_TRIP);
    }

    fn active() -> Flight {
        let mut flight = Flight::new(true);
        flight.on_priority_set();
        flight.on_priority_data(Time(0));
        flight
    }

    fn limit(flight: &Flight) -> usize {
        flight.limits(Time(0), ROUND_TRIP, MB, 100_000).flight_bytes
    }

    #[test]
    fn the_flight_doubles_until_it_meets_a_queue_and_then_keeps_an_eighth_over() {
        let mut flight = active();
        round(&mut flight, 2 * MB, 8);
        assert_eq!(limit(&flight), 4 * MB + 100_000);
        round(&mut flight, 4 * MB, 16);
        assert_eq!(limit(&flight), 2 * MB * 9 / 8 + 100_000);
    }

    #[test]
    fn only_a_round_that_met_a_queue_lowers_the_rate() {
        let mut flight = active();
        round(&mut flight, 4 * MB, 16);
        let before = limit(&flight);
        round(&mut flight, MB, 8);
        round(&mut flight, 100, 20);
        assert_eq!(limit(&flight), before);
        round(&mut flight, MB, 16);
        assert!(limit(&flight) < before);
    }

    #[test]
    fn a_priority_channel_stays_active_while_it_waits_for_an_answer() {
        let batch_at = |millis: u64| {
            let (now, round_trip) = (Time(millis * 1_000_000), Duration::from_millis(100));
            active().limits(now, round_trip, MB, 100_000).batch_bytes
        };
        assert_eq!([batch_at(499), batch_at(500)], [ACK_BYTES, MB]);
    }

    #[test]
    fn the_slowest_link_keeps_enough_in_flight_to_be_acknowledged_at_once() {
        let mut flight = active();
        round(&mut flight, ACK_BYTES, 10_000);
        assert_eq!(limit(&flight), ACK_BYTES);
    }

    #[test]
    fn a_link_with_no_priority_channel_is_not_held_to_its_rate() {
        let mut flight = Flight::new(true);
        round(&mut flight, ACK_BYTES, 10_000);
        assert_eq!(limit(&flight), 82 * MB);
    }
}
