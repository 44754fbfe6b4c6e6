//! Ping-pong: one message in flight on each echoed channel, beside a flood on any others.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::flood::Flood;
use super::state::Client;
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::payload::Consumer;
use crate::trial::TIMEOUT;

impl<E: Endpoint> Client<'_, E> {
    pub(super) fn pingpong(&mut self) -> Result<()> {
        let pinged = self.trial.echoed_channels();
        let mut flood = (pinged < self.trial.channels).then(|| Flood::new(self.trial));
        let mut echoes = Consumer::new(self.trial);
        let mut to_ping: VecDeque<usize> = (0..pinged).collect();
        // A round trip starts when the one before it ends, so that a refusal counts against it.
        let mut began = vec![host::now(); pinged];
        let deadline = self.window.until + host::nanos(TIMEOUT);
        loop {
            let now = self.tick();
            let mut timeout = self.trial.poll_timeout(Nanos::MAX);
            if now < self.window.until {
                self.send_pings(&mut to_ping)?;
                if let Some(flood) = &mut flood
                    && self.offer_many(flood.burst, flood)?
                {
                    timeout = Duration::ZERO;
                }
            } else if to_ping.len() == pinged {
                return Ok(());
            }
            ensure!(
                now < deadline,
                "{} pings were never answered",
                pinged - to_ping.len()
            );
            self.endpoint.poll(timeout)?;
            echoes.receive(&mut self.endpoint, |channel, _| {
                let now = host::now();
                self.meter
                    .record_latency(std::mem::replace(&mut began[channel], now), now);
                to_ping.push_back(channel);
            })?;
        }
    }

    fn send_pings(&mut self, to_ping: &mut VecDeque<usize>) -> Result<()> {
        let waiting = to_ping.len();
        while let Some(&channel) = to_ping.front()
            && self.producer.offer(&mut self.endpoint, channel, |_| 0)? == Offer::Accepted
        {
            to_ping.pop_front();
        }
        if to_ping.len() < waiting {
            self.endpoint.flush()
        } else {
            Ok(())
        }
    }
}
