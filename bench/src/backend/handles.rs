//! `handles`: Ringweir with its core on a thread of its own.
//!
//! That thread shares its end's CPU, so the backend has no more CPUs than any other. The end
//! plays the part of an async runtime: it polls each channel with a waker, and sleeps until one is
//! used.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use ringweir::handles::{Cores, Link, Message, Reader, Writer};
use ringweir::{Cpu, Direction, DriverChoice, Slot};

use super::own_loop::{config, counters};
use crate::endpoint::{Counters, Endpoint, Offer};
use crate::trial::{TIMEOUT, Trial, Wait};

/// The most bytes read from one channel before the next has its turn.
const TURN_BYTES: usize = 1 << 20;

/// Wakes the end's thread, and tells it which reader has something.
struct ThreadWaker {
    thread: Thread,
    reader: Option<(usize, Sender<usize>)>,
    notified: Arc<AtomicBool>,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        if let Some((channel, woken)) = &self.reader {
            // Fails only once the end is gone.
            woken.send(*channel).ok();
        }
        self.notified.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

struct Incoming {
    reader: Reader,
    waker: Waker,
    paused: bool,
}

pub struct Handles {
    writers: Vec<Writer>,
    incoming: Vec<Incoming>,
    cores: Cores,
    segment_bytes: usize,
    writable: Waker,
    notified: Arc<AtomicBool>,
    woken: Receiver<usize>,
    readable: VecDeque<usize>,
    has_sent: bool,
}

/// The core waits as its end does.
fn start(trial: &Trial) -> Result<Cores> {
    let mut config = config(trial, DriverChoice::Auto)?;
    if let Some([cpu]) = core_affinity::get_core_ids().as_deref() {
        config = config.cores([Cpu(cpu.id)]);
    }
    Ok(Cores::start(config.spin(match trial.wait {
        Wait::Spin => TIMEOUT,
        Wait::Block => Duration::ZERO,
    }))?)
}

#[cold]
fn poll_once<T>(future: impl Future<Output = T>, waker: &Waker) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(waker))
}

impl Handles {
    /// Opens `sent` channels out and `received` channels in, each named by its number.
    fn open(
        trial: &Trial,
        cores: Cores,
        links: &[Link],
        [sent, received]: [usize; 2],
    ) -> Result<Self> {
        let (notified, (wake, woken)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let waker_for = |reader: Option<usize>| {
            Waker::from(Arc::new(ThreadWaker {
                thread: thread::current(),
                reader: reader.map(|channel| (channel, wake.clone())),
                notified: notified.clone(),
            }))
        };
        let link = |channel| &links[trial.link_of(channel)];
        let writer = |channel: usize| link(channel).writer(&channel.to_string());
        let incoming = |channel: usize| {
            Ok(Incoming {
                reader: link(channel).reader(&channel.to_string())?,
                waker: waker_for(Some(channel)),
                paused: false,
            })
        };
        Ok(Self {
            writers: (0..sent).map(writer).collect::<Result<_, _>>()?,
            incoming: (0..received).map(incoming).collect::<Result<_>>()?,
            segment_bytes: cores.node().metrics().segment_bytes as usize,
            cores,
            writable: waker_for(None),
            notified,
            woken,
            readable: (0..received).collect(),
            has_sent: false,
        })
    }

    /// Fills the message only once the channel has room. An abandoned empty slot probes for that.
    #[cold]
    fn send_large(
        &mut self,
        channel: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Offer> {
        let writer = &mut self.writers[channel];
        let probe = writer.send_with(0, |_| Err(std::io::ErrorKind::Other.into()));
        if poll_once(probe, &self.writable).is_pending() {
            return Ok(Offer::ChannelFull);
        }
        let mut message = vec![0; len];
        fill(&mut message);
        writer.send_blocking(&message)?;
        Ok(Offer::Accepted)
    }
}

impl Endpoint for Handles {
    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        let cores = start(trial)?;
        let links = (0..trial.links())
            .map(|_| cores.connect_blocking(server))
            .collect::<Result<Vec<_>, _>>()?;
        let channels = [trial.open_channels(), trial.echoed_channels()];
        Self::open(trial, cores, &links, channels)
    }

    /// The client makes its links one after another, so they are accepted in the same order.
    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let cores = start(trial)?;
        announce(cores.listen((ip, 0))?.port())?;
        let waker = Waker::from(Arc::new(ThreadWaker {
            thread: thread::current(),
            reader: None,
            notified: Arc::default(),
        }));
        let deadline = Instant::now() + TIMEOUT;
        let mut links = Vec::new();
        while links.len() < trial.links() {
            let mut next = pin!(cores.accept());
            match poll_once(next.as_mut(), &waker) {
                Poll::Ready(link) => links.push(link?),
                Poll::Pending => thread::park_timeout(
                    (deadline.checked_duration_since(Instant::now()))
                        .context("the client did not connect")?,
                ),
            }
        }
        let channels = [trial.echoed_channels(), trial.open_channels()];
        Self::open(trial, cores, &links, channels)
    }

    fn is_open(&mut self) -> bool {
        let channels = self.cores.node().metrics().channels;
        (channels.iter()).all(|channel| channel.direction == Direction::In || channel.credit > 0)
    }

    #[inline(always)]
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        if len > self.segment_bytes {
            return self.send_large(channel, len, fill);
        }
        let (writer, mut fill) = (&mut self.writers[channel], Some(fill));
        let mut write = |slot: &mut Slot<'_>| {
            fill.take().expect("a message is filled once")(slot.raw_spare());
            slot.advance(len);
            Ok(())
        };
        // The second attempt registers the waker, or returns the error.
        if writer.try_send_with(len, &mut write).is_err()
            && poll_once(writer.send_with(len, write), &self.writable)?.is_pending()
        {
            return Ok(Offer::ChannelFull);
        }
        self.has_sent = true;
        Ok(Offer::Accepted)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        let has_sent = std::mem::take(&mut self.has_sent);
        if has_sent && timeout.is_zero() {
            return Ok(());
        }
        if !self.notified.swap(false, Ordering::Acquire) && self.readable.is_empty() {
            if timeout.is_zero() {
                // Spinning yields, since the core's thread shares this CPU.
                thread::yield_now();
            } else {
                thread::park_timeout(timeout);
            }
            self.notified.swap(false, Ordering::Acquire);
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        self.readable.extend(self.woken.try_iter());
        for _ in 0..self.readable.len() {
            let Some(channel) = self.readable.pop_front() else {
                break;
            };
            let (incoming, mut bytes) = (&mut self.incoming[channel], 0);
            while !incoming.paused {
                let message = match incoming.reader.try_recv_ref() {
                    Ok(message) => message,
                    Err(_) => match poll_once(incoming.reader.recv_ref(), &incoming.waker)? {
                        Poll::Ready(message) => message,
                        Poll::Pending => break,
                    },
                };
                let Some(Message::Record(record)) = message else {
                    bail!("channel {channel} ended, or had an event");
                };
                each(channel, record);
                bytes += record.len();
                if bytes >= TURN_BYTES {
                    self.readable.push_back(channel);
                    break;
                }
            }
        }
        Ok(())
    }

    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()> {
        self.incoming[channel].paused = paused;
        self.readable.push_back(channel);
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        Counters {
            // Not reported: the node does not count the calls with which threads wake each other.
            syscalls: None,
            ..counters(self.cores.node())
        }
    }
}
