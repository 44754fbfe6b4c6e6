//! Ping-pong: one message in flight on each echoed channel, beside a flood on any others.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Near;
use super::flood::Flood;
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::payload::Consumer;
use crate::trial::PATIENCE;

impl<E: Endpoint> Near<'_, E> {
    pub(super) fn rally(&mut self) -> Result<()> {
        let players = self.trial.echoed_channels();
        let mut flood = (players < self.trial.channels).then(|| Flood::new(self.trial));
        let mut echoes = Consumer::new(self.trial);
        let mut to_serve: VecDeque<usize> = (0..players).collect();
        // A round trip starts when the one before it ends, so that a refusal counts against it.
        let mut began = vec![host::now(); players];
        let deadline = self.window.until + host::nanos(PATIENCE);
        loop {
            let now = self.tick();
            let mut nap = self.trial.nap(Nanos::MAX);
            if now < self.window.until {
                self.serve(&mut to_serve)?;
                if let Some(flood) = &mut flood
                    && self.offer_many(flood.burst, flood)?
                {
                    nap = Duration::ZERO;
                }
            } else if to_serve.len() == players {
                return Ok(());
            }
            ensure!(
                now < deadline,
                "{} pings were never answered",
                players - to_serve.len()
            );
            self.endpoint.poll(nap)?;
            echoes.receive(&mut self.endpoint, |channel, _| {
                let now = host::now();
                self.meter
                    .record_latency(std::mem::replace(&mut began[channel], now), now);
                to_serve.push_back(channel);
            })?;
        }
    }

    fn serve(&mut self, to_serve: &mut VecDeque<usize>) -> Result<()> {
        let waiting = to_serve.len();
        while let Some(&channel) = to_serve.front()
            && self.producer.offer(&mut self.endpoint, channel, |_| 0)? == Offer::Taken
        {
            to_serve.pop_front();
        }
        if to_serve.len() < waiting {
            self.endpoint.flush()
        } else {
            Ok(())
        }
    }
}
