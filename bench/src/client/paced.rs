//! An open loop: messages fall due at a fixed rate, on each channel in turn, whatever the backend
//! does. Each is stamped with when it was due, so time spent refused or behind counts as latency.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;

use super::state::Client;
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};

/// The most messages stamped in a second. More would measure the consumer's calls to its clock.
const STAMPS_PER_SECOND: f64 = 500e3;
/// The most messages sent between two polls.
const BURST: usize = 16 << 10;
/// The producer spins through this last part of a wait, since the backends' timers are coarse.
const TIMER_SLACK: Nanos = 5_000_000;
/// How long `backpressure` waits to be refused.
const LONGEST_PROPAGATION: Nanos = 5_000_000_000;

struct Schedule {
    start: Nanos,
    interval_ns: f64,
    stamp_mask: u64,
    channels: usize,
    /// How many messages have had their turn, and the channel of the next.
    offered: u64,
    next: usize,
    /// By channel, the messages that fell due while it was full. Other channels go on meanwhile.
    backlog: Vec<u64>,
    backlogged: VecDeque<usize>,
}

impl Schedule {
    fn new(start: Nanos, rate: f64, channels: usize) -> Self {
        Self {
            start,
            interval_ns: 1e9 / rate,
            stamp_mask: ((rate / STAMPS_PER_SECOND) as u64).next_power_of_two() - 1,
            channels,
            offered: 0,
            next: 0,
            backlog: vec![0; channels],
            backlogged: VecDeque::with_capacity(channels),
        }
    }

    fn due_by(&self, time: Nanos) -> u64 {
        (time.saturating_sub(self.start) as f64 / self.interval_ns) as u64
    }

    fn time_of(&self, message: u64) -> Nanos {
        self.start + ((message + 1) as f64 * self.interval_ns) as Nanos
    }

    #[inline]
    fn stamp(&self, channel: usize, number: u64) -> Nanos {
        match number & self.stamp_mask {
            0 => self.time_of(number * self.channels as u64 + channel as u64),
            _ => 0,
        }
    }

    fn unsent_by(&self, time: Nanos) -> u64 {
        let backlog: u64 = self
            .backlogged
            .iter()
            .map(|&channel| self.backlog[channel])
            .sum();
        self.due_by(time).saturating_sub(self.offered) + backlog
    }
}

/// What one pass over the due messages came to.
#[derive(Default)]
struct Pass {
    accepted: usize,
    refused: bool,
}

impl<E: Endpoint> Client<'_, E> {
    pub(super) fn pace(&mut self, rate: f64) -> Result<()> {
        let mut schedule = Schedule::new(self.window.start, rate, self.trial.channels);
        let until = self.window.until;
        // A backend that is behind gets time to catch up, since its late messages are its worst.
        let give_up = until + 3 * host::nanos(self.trial.length);
        loop {
            let now = self.tick();
            if now >= give_up || (now >= until && schedule.unsent_by(until) == 0) {
                self.meter.set("unsent", schedule.unsent_by(until));
                return Ok(());
            }
            self.step(&mut schedule, now.min(until))?;
        }
    }

    /// Sends past the end of the window, where the consumer stops, until a refusal lasts.
    pub(super) fn pace_until_refused(&mut self, rate: f64) -> Result<()> {
        let mut schedule = Schedule::new(self.window.start, rate, self.trial.channels);
        let stopped = self.window.until;
        let (mut accepted, mut first_refusal) = (0, None);
        loop {
            let now = self.tick();
            let pass = self.step(&mut schedule, now)?;
            if now < stopped {
                continue;
            }
            accepted += pass.accepted;
            // A refusal that the next poll lifts is a full batch, not backpressure.
            match first_refusal {
                Some(time) if pass.refused && pass.accepted == 0 => {
                    self.meter.set("propagation_ns", time - stopped);
                    self.meter
                        .set("taken_bytes", (accepted * self.trial.size) as u64);
                    return Ok(());
                }
                _ if now > stopped + LONGEST_PROPAGATION => return Ok(()),
                _ => first_refusal = pass.refused.then_some(now),
            }
        }
    }

    fn step(&mut self, schedule: &mut Schedule, now: Nanos) -> Result<Pass> {
        let pass = self.offer_due(schedule, now)?;
        let mut timeout = Duration::ZERO;
        if pass.accepted > 0 {
            self.endpoint.flush()?;
        } else {
            let next = schedule.time_of(schedule.offered).min(self.window.until);
            timeout = self
                .trial
                .poll_timeout(next.saturating_sub(now + TIMER_SLACK));
        }
        self.endpoint.poll(timeout)?;
        Ok(pass)
    }

    fn offer_due(&mut self, schedule: &mut Schedule, now: Nanos) -> Result<Pass> {
        let mut pass = Pass::default();
        let due = schedule.due_by(now).min(schedule.offered + BURST as u64);
        while schedule.offered < due {
            let channel = schedule.next;
            if schedule.backlog[channel] > 0 {
                schedule.backlog[channel] += 1;
            } else {
                match self.offer_next(schedule, channel, &mut pass)? {
                    Offer::Accepted => {}
                    Offer::ChannelFull => {
                        schedule.backlog[channel] = 1;
                        schedule.backlogged.push_back(channel);
                    }
                    Offer::LinkBusy => break,
                }
            }
            schedule.offered += 1;
            schedule.next = if channel + 1 == schedule.channels {
                0
            } else {
                channel + 1
            };
        }
        self.offer_backlog(schedule, &mut pass)?;
        Ok(pass)
    }

    fn offer_backlog(&mut self, schedule: &mut Schedule, pass: &mut Pass) -> Result<()> {
        let mut full_in_a_row = 0;
        while full_in_a_row < schedule.backlogged.len() && pass.accepted < 2 * BURST {
            let channel = schedule.backlogged[0];
            match self.offer_next(schedule, channel, pass)? {
                Offer::Accepted => {
                    schedule.backlog[channel] -= 1;
                    full_in_a_row = 0;
                }
                Offer::ChannelFull => full_in_a_row += 1,
                Offer::LinkBusy => break,
            }
            schedule.backlogged.pop_front();
            if schedule.backlog[channel] > 0 {
                schedule.backlogged.push_back(channel);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn offer_next(
        &mut self,
        schedule: &Schedule,
        channel: usize,
        pass: &mut Pass,
    ) -> Result<Offer> {
        let stamp = |number| schedule.stamp(channel, number);
        let offer = self.producer.offer(&mut self.endpoint, channel, stamp)?;
        match offer {
            Offer::Accepted => pass.accepted += 1,
            _ => pass.refused = true,
        }
        Ok(offer)
    }
}
