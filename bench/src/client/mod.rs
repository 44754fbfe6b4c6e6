//! The client of a trial: it opens the channels, produces as the scenario says, and collects
//! both ends' reports.

mod flood;
mod paced;
mod pingpong;
mod state;

use std::net::SocketAddr;

use anyhow::Result;

use self::state::Client;
use crate::control::{Control, Message, unexpected_message};
use crate::endpoint::{Endpoint, Offer};
use crate::host;
use crate::meter::{Meter, Report};
use crate::payload::Producer;
use crate::scenario::Scenario;
use crate::trial::{Trial, Window};

pub fn run<E: Endpoint>(
    trial: &Trial,
    control: &mut Control,
    clock_offset: i64,
) -> Result<[Report; 2]> {
    let heap_before = host::heap_bytes();
    control.send(&Message::Open(Box::new(trial.clone())))?;
    let Message::Listening { port } = control.receive()? else {
        return Err(unexpected_message());
    };
    let server = SocketAddr::new(control.socket().peer_addr()?.ip(), port);
    let mut endpoint = E::connect(trial, server)?;
    Control::finish_opening(&mut endpoint)?;
    let Message::Ready = control.receive_polling(&mut endpoint)? else {
        return Err(unexpected_message());
    };
    let window = Window::starting_soon(trial);
    control.send(&Message::Go {
        window,
        clock_offset,
    })?;

    let mut client = Client {
        trial,
        window,
        endpoint,
        producer: Producer::new(trial),
        meter: Meter::new(window),
    };
    client.produce()?;

    client.endpoint.flush()?;
    control.send(&Message::Sent(client.producer.counts()))?;
    let Message::Report(theirs) = control.receive_polling(&mut client.endpoint)? else {
        return Err(unexpected_message());
    };
    let ours = client.meter.finish(&mut client.endpoint, 0, heap_before);
    control.send(&Message::Closed)?;
    Ok([ours, *theirs])
}

impl<E: Endpoint> Client<'_, E> {
    fn produce(&mut self) -> Result<()> {
        while let Some(early) = self.window.start.checked_sub(host::now()) {
            // Channels that will stall are filled first: their share of a round might not fill them.
            let mut filling = false;
            if self.trial.stalls_for_good() {
                for channel in 0..self.trial.stalled_channels() {
                    let offer = self.producer.offer(&mut self.endpoint, channel, |_| 0)?;
                    filling |= offer == Offer::Accepted;
                }
            }
            if !filling {
                self.endpoint.poll(self.trial.poll_timeout(early))?;
            }
        }
        match (self.trial.scenario, self.trial.rate) {
            (Scenario::Idle, _) => self.idle(),
            (Scenario::Pingpong | Scenario::Mixed | Scenario::Links, _) => self.pingpong(),
            (Scenario::Backpressure, Some(rate)) => self.pace_until_refused(rate),
            (_, Some(rate)) => self.pace(rate),
            (_, None) => self.flood(),
        }
    }

    fn idle(&mut self) -> Result<()> {
        loop {
            let now = self.tick();
            match self.meter.next_reading() {
                Some(due) => self
                    .endpoint
                    .poll(self.trial.poll_timeout(due.saturating_sub(now)))?,
                None => return Ok(()),
            }
        }
    }
}
