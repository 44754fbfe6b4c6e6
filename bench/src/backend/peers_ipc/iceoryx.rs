//! `iceoryx2`: a publish-subscribe service for each direction, with samples loaned, written and
//! read in place.
//!
//! A publisher has no more samples than its subscriber can queue. So a slow consumer makes a loan
//! fail, and no send blocks or discards. To block, each end waits on an event service.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{mem, ptr};

use anyhow::{Result, ensure};
use iceoryx2::port::listener::ListenerWaitError;
use iceoryx2::port::update_connections::UpdateConnections;
use iceoryx2::port::{
    LoanError, listener::Listener, notifier::Notifier, publisher::Publisher, subscriber::Subscriber,
};
use iceoryx2::prelude::*;

use crate::backend::turns::{self, Turns};
use crate::endpoint::{Endpoint, Offer};
use crate::trial::{Trial, Wait};

/// The bytes of all of a publisher's samples. A sweep with `--batch` found none better.
const POOL_BYTES: usize = 2 << 20;
const MAX_SAMPLES: usize = 4096;

pub struct Iceoryx {
    publisher: Publisher<ipc::Service, [u8], ()>,
    subscriber: Subscriber<ipc::Service, [u8], ()>,
    notifier: Notifier<ipc::Service>,
    listener: Listener<ipc::Service>,
    _node: Node<ipc::Service>,
    samples: usize,
    turns: Turns,
    blocks: bool,
    /// Whether the other end, if it sleeps, has a reason to wake.
    has_news: bool,
}

impl Iceoryx {
    fn open(trial: &Trial, [ours, theirs]: [&str; 2]) -> Result<Self> {
        set_log_level(LogLevel::Error);
        let node = NodeBuilder::new()
            .config(&Config::default())
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create::<ipc::Service>()?;
        let samples = (trial.batch.unwrap_or(POOL_BYTES) / trial.size).clamp(2, MAX_SAMPLES);
        let towards = |end: &str| -> Result<_> {
            let name = ServiceName::new(&format!("{}/{end}", trial.shared_name()))?;
            let messages = node
                .service_builder(&name)
                .publish_subscribe::<[u8]>()
                .max_publishers(1)
                .max_subscribers(1)
                .history_size(0)
                .subscriber_max_buffer_size(samples)
                .enable_safe_overflow(false)
                .open_or_create()?;
            let events = node.service_builder(&name).event().open_or_create()?;
            Ok((messages, events))
        };
        let ((incoming, our_events), (outgoing, their_events)) = (towards(ours)?, towards(theirs)?);
        Ok(Self {
            publisher: outgoing
                .publisher_builder()
                .initial_max_slice_len(trial.size)
                .override_sample_preallocation(move |_| samples)
                .backpressure_strategy(BackpressureStrategy::DiscardData)
                .create()?,
            subscriber: incoming.subscriber_builder().create()?,
            notifier: their_events.notifier_builder().create()?,
            listener: our_events.listener_builder().create()?,
            _node: node,
            samples,
            turns: Turns::new(trial),
            blocks: trial.wait == Wait::Block,
            has_news: false,
        })
    }
}

impl Endpoint for Iceoryx {
    fn unsupported(trial: &Trial) -> Option<String> {
        trial.why_not_shared().or_else(|| turns::unsupported(trial))
    }

    fn connect(trial: &Trial, _server: SocketAddr) -> Result<Self> {
        Self::open(trial, ["client", "server"])
    }

    fn accept(trial: &Trial, _: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let this = Self::open(trial, ["server", "client"])?;
        announce(0)?;
        Ok(this)
    }

    #[inline(always)]
    fn send(&mut self, _channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        let mut sample = match self.publisher.loan_slice_uninit(len) {
            Err(LoanError::OutOfMemory) => return Ok(Offer::LinkBusy),
            loan => loan?,
        };
        // SAFETY: shared memory starts as zeroes, so every byte of it has a value.
        let sample = unsafe {
            fill(&mut *(ptr::from_mut(sample.payload_mut()) as *mut [u8]));
            sample.assume_init()
        };
        ensure!(sample.send()? == 1, "the subscriber has gone");
        self.has_news = true;
        Ok(Offer::Accepted)
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        if self.blocks && mem::take(&mut self.has_news) {
            self.notifier.notify()?;
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        self.flush()?;
        if !timeout.is_zero() {
            self.publisher.update_connections()?;
            if !self.subscriber.has_samples()? {
                // An io_uring of an earlier round interrupts the wait as the kernel tears it down.
                match self.listener.timed_wait(|_| {}, timeout) {
                    Err(ListenerWaitError::InterruptSignal) => {}
                    waited => _ = waited?,
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        // One pool at most, so that the caller gets to look at its clock.
        let mut count = 0;
        while count < self.samples
            && let Some(sample) = self.subscriber.receive()?
        {
            each(self.turns.take(), sample.payload());
            count += 1;
        }
        // A producer that ran out of samples has all of them here, within two calls.
        self.has_news |= count >= self.samples / 2;
        Ok(())
    }
}
