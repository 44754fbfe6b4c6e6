//! The server of every scenario: it consumes and checks, echoes, and stalls on schedule.

use anyhow::{Result, ensure};

use crate::control::{CHECK_INTERVAL, Control, Message, unexpected_message};
use crate::endpoint::{Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::meter::Meter;
use crate::payload::{Consumer, Producer};
use crate::scenario::Scenario;
use crate::trial::{PAUSE_PERIOD, TIMEOUT, Trial, Variant, Window};

pub fn run<E: Endpoint>(trial: &Trial, control: &mut Control) -> Result<()> {
    let heap_before = host::heap_bytes();
    let ip = control.socket().local_addr()?.ip().to_canonical();
    let mut endpoint = E::accept(trial, ip, |port| control.send(&Message::Listening { port }))?;
    Control::finish_opening(&mut endpoint)?;
    control.send(&Message::Ready)?;
    let Message::Go {
        window,
        clock_offset,
    } = control.receive_polling(&mut endpoint)?
    else {
        return Err(unexpected_message());
    };

    let mut server = Server {
        trial,
        window,
        clock_offset,
        endpoint,
        consumer: Consumer::new(trial),
        echoes: Producer::new(trial),
        unanswered: Vec::with_capacity(trial.echoed_channels()),
        meter: Meter::new(window),
        stalled: false,
    };
    let sent = server.consume_until_told(control)?;
    server.drain(&sent)?;

    let records = counted_records(trial, &server.consumer);
    let report = server
        .meter
        .finish(&mut server.endpoint, records, heap_before);
    control.send(&Message::Report(Box::new(report)))?;
    // The endpoint stays open until `Closed`: the client would take an earlier close for a failure.
    match control.receive()? {
        Message::Closed => Ok(()),
        _ => Err(unexpected_message()),
    }
}

struct Server<'a, E> {
    trial: &'a Trial,
    window: Window,
    clock_offset: i64,
    endpoint: E,
    consumer: Consumer,
    echoes: Producer,
    unanswered: Vec<usize>,
    meter: Meter,
    stalled: bool,
}

impl<E: Endpoint> Server<'_, E> {
    /// Runs the window, and on until the client says how much it sent.
    fn consume_until_told(&mut self, control: &mut Control) -> Result<Vec<u64>> {
        let deadline = self
            .window
            .until
            .saturating_add(host::nanos(TIMEOUT + self.trial.length * 4));
        let mut next_check = 0;
        loop {
            let now = client_time(self.clock_offset);
            self.meter.tick(now, &mut self.endpoint, || {
                counted_records(self.trial, &self.consumer)
            });
            let (stalled, next_change) = stall_at(self.trial, self.window, now);
            self.set_stalled(stalled)?;
            if self.meter.next_reading().is_none() && now >= next_check {
                match control.try_receive()? {
                    Some(Message::Sent(counts)) => return Ok(counts),
                    Some(_) => return Err(unexpected_message()),
                    None => ensure!(now < deadline, "the client never finished sending"),
                }
                next_check = now + host::nanos(CHECK_INTERVAL);
            }
            let wake = self
                .meter
                .next_reading()
                .unwrap_or(next_check)
                .min(next_change);
            self.step(wake.saturating_sub(now))?;
        }
    }

    /// Receives until every message that was sent has arrived, on the stalled channel too.
    fn drain(&mut self, sent: &[u64]) -> Result<()> {
        self.set_stalled(false)?;
        let deadline = host::now() + host::nanos(TIMEOUT);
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
            self.step(host::nanos(CHECK_INTERVAL))?;
        }
    }

    fn step(&mut self, wake_within: Nanos) -> Result<()> {
        let (echoed, first_counted) = (
            self.trial.echoed_channels(),
            self.trial.first_counted_channel(),
        );
        self.endpoint.poll(self.trial.poll_timeout(wake_within))?;
        self.consumer
            .receive(&mut self.endpoint, |channel, stamp| {
                if channel < echoed {
                    self.unanswered.push(channel);
                } else if stamp != 0 && channel >= first_counted {
                    self.meter
                        .record_latency(stamp, client_time(self.clock_offset));
                }
            })?;
        if self.unanswered.is_empty() {
            return Ok(());
        }
        let mut answered = 0;
        while let Some(&channel) = self.unanswered.get(answered)
            && self.echoes.offer(&mut self.endpoint, channel, |_| 0)? == Offer::Accepted
        {
            answered += 1;
        }
        self.unanswered.drain(..answered);
        self.endpoint.flush()
    }

    fn set_stalled(&mut self, stalled: bool) -> Result<()> {
        if stalled != self.stalled {
            self.stalled = stalled;
            for channel in 0..self.trial.stalled_channels() {
                self.endpoint.set_paused(channel, stalled)?;
            }
        }
        Ok(())
    }
}

/// Returns the time on the client's clock, which the window and the stamps use.
fn client_time(clock_offset: i64) -> Nanos {
    host::now().wrapping_sub(clock_offset as u64)
}

fn counted_records(trial: &Trial, consumer: &Consumer) -> u64 {
    consumer.counts().skip(trial.first_counted_channel()).sum()
}

/// Whether the consumer is stopped at `now`, and when that next changes.
fn stall_at(trial: &Trial, window: Window, now: Nanos) -> (bool, Nanos) {
    match trial.scenario {
        Scenario::Backpressure if now < window.until => (false, window.until),
        Scenario::Backpressure => (true, Nanos::MAX),
        Scenario::Stall if trial.variant == Variant::Full && now < window.until => {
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
