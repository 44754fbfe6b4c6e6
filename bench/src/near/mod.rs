//! The near end of a trial: it opens the channels, produces as the scenario says, and collects
//! both tallies.

mod flood;
mod paced;
mod rally;

use std::net::SocketAddr;

use anyhow::Result;

use crate::control::{Control, Message, out_of_turn};
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::meter::{Meter, Tally};
use crate::payload::Producer;
use crate::scenario::Scenario;
use crate::trial::{ODD_ONE, Trial, Window};

struct Near<'a, E> {
    trial: &'a Trial,
    window: Window,
    endpoint: E,
    producer: Producer,
    meter: Meter,
}

pub fn run<E: Endpoint>(
    trial: &Trial,
    control: &mut Control,
    clock_lead: i64,
) -> Result<[Tally; 2]> {
    let heap_before = host::heap_bytes();
    control.send(&Message::Open(trial.clone()))?;
    let Message::Listening { port } = control.receive()? else {
        return Err(out_of_turn());
    };
    let far = SocketAddr::new(control.socket().peer_addr()?.ip(), port);
    let mut endpoint = E::connect(trial, far)?;
    Control::finish_opening(&mut endpoint)?;
    let Message::Ready = control.receive_polling(&mut endpoint)? else {
        return Err(out_of_turn());
    };
    let window = Window::starting_soon(trial);
    control.send(&Message::Go { window, clock_lead })?;

    let mut near = Near {
        trial,
        window,
        endpoint,
        producer: Producer::new(trial),
        meter: Meter::new(window),
    };
    near.produce()?;

    near.endpoint.flush()?;
    control.send(&Message::Sent(near.producer.counts()))?;
    let Message::Tally(theirs) = control.receive_polling(&mut near.endpoint)? else {
        return Err(out_of_turn());
    };
    let ours = near.meter.finish(&mut near.endpoint, 0, heap_before);
    control.send(&Message::Closed)?;
    Ok([ours, *theirs])
}

impl<E: Endpoint> Near<'_, E> {
    fn produce(&mut self) -> Result<()> {
        while let Some(early) = self.window.start.checked_sub(host::now()) {
            // With only its share of the traffic, the channel might not fill within a round.
            let filling = self.trial.stalls_for_good()
                && self.producer.offer(&mut self.endpoint, ODD_ONE, |_| 0)? == Offer::Taken;
            if !filling {
                self.endpoint.poll(self.trial.nap(early))?;
            }
        }
        match (self.trial.scenario, self.trial.rate) {
            (Scenario::Idle, _) => self.idle(),
            (Scenario::Pingpong | Scenario::Mixed | Scenario::Links, _) => self.rally(),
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
                    .poll(self.trial.nap(due.saturating_sub(now)))?,
                None => return Ok(()),
            }
        }
    }

    /// Reads the clock, and the meter if that is due. Records are counted where they arrive.
    #[inline]
    fn tick(&mut self) -> Nanos {
        let now = host::now();
        self.meter.tick(now, &mut self.endpoint, || 0);
        now
    }
}
