//! The far end of every scenario: it consumes and checks, echoes, and stalls on schedule.

use anyhow::{Result, ensure};

use crate::control::{Control, GLANCE, Message, out_of_turn};
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::meter::Meter;
use crate::payload::{Consumer, Producer};
use crate::scenario::Scenario;
use crate::trial::{ODD_ONE, PATIENCE, PAUSE_PERIOD, Trial, Variant, Window};

pub fn run<E: Endpoint>(trial: &Trial, control: &mut Control) -> Result<()> {
    let heap_before = host::heap_bytes();
    let ip = control.socket().local_addr()?.ip().to_canonical();
    let mut endpoint = E::accept(trial, ip, |port| control.send(&Message::Listening { port }))?;
    Control::finish_opening(&mut endpoint)?;
    control.send(&Message::Ready)?;
    let Message::Go { window, clock_lead } = control.receive_polling(&mut endpoint)? else {
        return Err(out_of_turn());
    };

    let mut far = Far {
        trial,
        window,
        clock_lead,
        endpoint,
        consumer: Consumer::new(trial),
        echoes: Producer::new(trial),
        unanswered: Vec::with_capacity(trial.echoed_channels()),
        meter: Meter::new(window),
        stalled: false,
    };
    let sent = far.consume_until_told(control)?;
    far.drain(&sent)?;

    let records = counted_records(trial, &far.consumer);
    let tally = far.meter.finish(&mut far.endpoint, records, heap_before);
    control.send(&Message::Tally(Box::new(tally)))?;
    // The near end is still polling, and would take an earlier close for a failure.
    match control.receive()? {
        Message::Closed => Ok(()),
        _ => Err(out_of_turn()),
    }
}

struct Far<'a, E> {
    trial: &'a Trial,
    window: Window,
    clock_lead: i64,
    endpoint: E,
    consumer: Consumer,
    echoes: Producer,
    unanswered: Vec<usize>,
    meter: Meter,
    stalled: bool,
}

impl<E: Endpoint> Far<'_, E> {
    /// Runs the window, and on until the near end says how much it sent.
    fn consume_until_told(&mut self, control: &mut Control) -> Result<Vec<u64>> {
        let deadline = self
            .window
            .until
            .saturating_add(host::nanos(PATIENCE + self.trial.length * 4));
        let mut next_glance = 0;
        loop {
            let now = near_time(self.clock_lead);
            self.meter.tick(now, &mut self.endpoint, || {
                counted_records(self.trial, &self.consumer)
            });
            let (stalled, next_change) = stall_at(self.trial, self.window, now);
            self.set_stalled(stalled)?;
            if self.meter.next_reading().is_none() && now >= next_glance {
                match control.try_receive()? {
                    Some(Message::Sent(counts)) => return Ok(counts),
                    Some(_) => return Err(out_of_turn()),
                    None => ensure!(now < deadline, "the near end never finished sending"),
                }
                next_glance = now + host::nanos(GLANCE);
            }
            let wake = self
                .meter
                .next_reading()
                .unwrap_or(next_glance)
                .min(next_change);
            self.step(wake.saturating_sub(now))?;
        }
    }

    /// Everything that was taken must arrive, on the stalled channel too.
    fn drain(&mut self, sent: &[u64]) -> Result<()> {
        self.set_stalled(false)?;
        let deadline = host::now() + host::nanos(PATIENCE);
        loop {
            let counts = self.consumer.counts().zip(sent);
            let differing = counts.enumerate().find(|(_, (got, sent))| got != *sent);
            let Some((channel, (got, sent))) = differing else {
                return Ok(());
            };
            ensure!(
                got < *sent && host::now() < deadline,
                "channel {channel} took {sent} messages and delivered {got}"
            );
            self.step(host::nanos(GLANCE))?;
        }
    }

    fn step(&mut self, wake_within: Nanos) -> Result<()> {
        let (echoed, first_counted) = (
            self.trial.echoed_channels(),
            self.trial.first_counted_channel(),
        );
        self.endpoint.poll(self.trial.nap(wake_within))?;
        self.consumer
            .receive(&mut self.endpoint, |channel, stamp| {
                if channel < echoed {
                    self.unanswered.push(channel);
                } else if stamp != 0 && channel >= first_counted {
                    self.meter.record_latency(stamp, near_time(self.clock_lead));
                }
            })?;
        if self.unanswered.is_empty() {
            return Ok(());
        }
        let mut answered = 0;
        while let Some(&channel) = self.unanswered.get(answered)
            && self.echoes.offer(&mut self.endpoint, channel, |_| 0)? == Offer::Taken
        {
            answered += 1;
        }
        self.unanswered.drain(..answered);
        self.endpoint.flush()
    }

    fn set_stalled(&mut self, stalled: bool) -> Result<()> {
        if stalled != self.stalled {
            self.stalled = stalled;
            let last = if self.trial.scenario == Scenario::Backpressure {
                self.trial.channels - 1
            } else {
                ODD_ONE
            };
            for channel in ODD_ONE..=last {
                self.endpoint.set_paused(channel, stalled)?;
            }
        }
        Ok(())
    }
}

/// The window and the stamps are by the near end's clock.
fn near_time(clock_lead: i64) -> Nanos {
    host::now().wrapping_sub(clock_lead as u64)
}

fn counted_records(trial: &Trial, consumer: &Consumer) -> u64 {
    consumer.counts().skip(trial.first_counted_channel()).sum()
}

/// Whether the consumer is stopped at `now`, and when that next changes.
fn stall_at(trial: &Trial, window: Window, now: Nanos) -> (bool, Nanos) {
    match trial.scenario {
        Scenario::Backpressure if now < window.until => (false, window.until),
        Scenario::Backpressure => (true, Nanos::MAX),
        Scenario::Stall if trial.variant == Variant::Whole && now < window.until => {
            match trial.pause {
                None => (true, window.until),
                Some(_) if now < window.from => (false, window.from),
                Some(pause) => {
                    let (pause, period) = (host::nanos(pause), host::nanos(PAUSE_PERIOD));
                    let began = now - (now - window.from) % period;
                    if now < began + pause {
                        (true, began + pause)
                    } else {
                        (false, began + period)
                    }
                }
            }
        }
        _ => (false, Nanos::MAX),
    }
}
