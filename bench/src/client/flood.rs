//! Sending flat out, one message to each channel in turn.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::state::Client;
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::scenario::Scenario;
use crate::trial::Trial;

/// The most bytes sent between two looks at the clock.
const BURST_BYTES: usize = 4 << 20;
/// In `stall`, small messages share one stamp among this many bytes, to spare the clock.
const BYTES_PER_STAMP: usize = 16 << 10;

pub struct Flood {
    channels: Range<usize>,
    next: usize,
    /// A message is stamped if its number has none of these bits.
    stamp_mask: Option<u64>,
    pub burst: usize,
}

impl Flood {
    pub fn new(trial: &Trial) -> Self {
        let channels = trial.echoed_channels()..trial.channels;
        let stamp_mask = (BYTES_PER_STAMP / trial.size).next_power_of_two() as u64 - 1;
        Self {
            next: channels.start,
            channels,
            stamp_mask: (trial.scenario == Scenario::Stall).then_some(stamp_mask),
            burst: BURST_BYTES.div_ceil(trial.size),
        }
    }
}

impl<E: Endpoint> Client<'_, E> {
    pub(super) fn flood(&mut self) -> Result<()> {
        let mut flood = Flood::new(self.trial);
        while self.tick() < self.window.until {
            let accepted = match (self.trial.poll_every, self.trial.flush_every) {
                (Some(every), _) => {
                    self.offer_between(every, &mut flood, |e| e.poll(Duration::ZERO))?
                }
                (_, Some(every)) => self.offer_between(every, &mut flood, E::flush)?,
                _ => self.offer_many(flood.burst, &mut flood)?,
            };
            if !accepted {
                self.endpoint.poll(self.trial.poll_timeout(Nanos::MAX))?;
            }
        }
        Ok(())
    }

    /// Sends a few messages, with a call to `between` after `every` so many.
    fn offer_between(
        &mut self,
        every: u32,
        flood: &mut Flood,
        between: impl Fn(&mut E) -> Result<()>,
    ) -> Result<bool> {
        const MESSAGES_PER_CLOCK: u32 = 256;
        for _ in 0..MESSAGES_PER_CLOCK.div_ceil(every) {
            if !self.offer_many(every as usize, flood)? {
                return Ok(false);
            }
            between(&mut self.endpoint)?;
        }
        Ok(true)
    }

    /// Sends `count` messages, skipping full channels. Returns false if every channel refused one.
    #[inline]
    pub(super) fn offer_many(&mut self, mut count: usize, flood: &mut Flood) -> Result<bool> {
        let (Range { start, end }, stamp_mask) = (flood.channels.clone(), flood.stamp_mask);
        let stamp = |number| match stamp_mask {
            Some(mask) if number & mask == 0 => host::now(),
            _ => 0,
        };
        let (mut channel, mut full_in_a_row) = (flood.next, 0);
        while count > 0 && full_in_a_row < end - start {
            match self.producer.offer(&mut self.endpoint, channel, stamp)? {
                Offer::Accepted => (count, full_in_a_row) = (count - 1, 0),
                Offer::ChannelFull => full_in_a_row += 1,
                Offer::LinkBusy => break,
            }
            channel = if channel + 1 == end {
                start
            } else {
                channel + 1
            };
        }
        flood.next = channel;
        Ok(count == 0)
    }
}
