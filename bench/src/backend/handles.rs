//! `handles` and `handles-inline`: Ringweir with its core on a thread of its own, or on the end's.
//!
//! A core's own thread shares its end's CPU, so the backend has no more CPUs than any other. The end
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
use ringweir::handles::{Cores, EventLoop, Link, Message, Reader, TryError, Writer};
use ringweir::{Cpu, Direction, DriverChoice};

use super::own_loop::{config, counters};
use crate::endpoint::{Counters, Endpoint, Offer};
use crate::scenario::Scenario;
use crate::trial::{PRIORITY_CHANNEL, TIMEOUT, Trial, Wait};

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

pub type Threaded = Handles<false>;
pub type Inline = Handles<true>;

pub struct Handles<const INLINE: bool> {
    writers: Vec<Writer>,
    incoming: Vec<Incoming>,
    cores: Cores,
    event_loop: Option<EventLoop>,
    segment_bytes: usize,
    writable: Waker,
    notified: Arc<AtomicBool>,
    woken: Receiver<usize>,
    readable: VecDeque<usize>,
    has_sent: bool,
}

/// The core waits as its end does.
fn start(trial: &Trial, inline: bool) -> Result<(Cores, Option<EventLoop>)> {
    let mut config = config(trial, DriverChoice::Auto)?;
    if inline {
        let (cores, event_loop) = Cores::start_inline(config)?;
        return Ok((cores, Some(event_loop)));
    }
    if let Some([cpu]) = core_affinity::get_core_ids().as_deref() {
        config = config.cores([Cpu(cpu.id)]);
    }
    let spin = match trial.wait {
        Wait::Spin => TIMEOUT,
        Wait::Block => Duration::ZERO,
    };
    Ok((Cores::start(config.spin(spin))?, None))
}

#[cold]
fn poll_once<T>(future: impl Future<Output = T>, waker: &Waker) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(waker))
}

impl<const INLINE: bool> Handles<INLINE> {
    /// Opens `sent` channels out and `received` channels in, each named by its number.
    fn open(
        trial: &Trial,
        (cores, event_loop): (Cores, Option<EventLoop>),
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
        let writer = |channel: usize| {
            let mut writer = link(channel).writer(&channel.to_string())?;
            writer.set_priority(trial.scenario == Scenario::Mixed && channel == PRIORITY_CHANNEL);
            Ok(writer)
        };
        let incoming = |channel: usize| {
            Ok(Incoming {
                reader: link(channel).reader(&channel.to_string())?,
                waker: waker_for(Some(channel)),
                paused: false,
            })
        };
        Ok(Self {
            writers: (0..sent).map(writer).collect::<Result<_>>()?,
            incoming: (0..received).map(incoming).collect::<Result<_>>()?,
            segment_bytes: cores.node().metrics().segment_bytes as usize,
            cores,
            event_loop,
            writable: waker_for(None),
            notified,
            woken,
            readable: (0..received).collect(),
            has_sent: false,
        })
    }

    /// Whether the channel has room, for which an abandoned slot probes. If not, the waker is left.
    fn has_room(&mut self, channel: usize, len: usize) -> bool {
        let probe = self.writers[channel].send_with(len, |_| Err(std::io::ErrorKind::Other.into()));
        poll_once(probe, &self.writable).is_ready()
    }

    #[cold]
    fn wait_for_room(&mut self, channel: usize, len: usize) -> Result<Offer> {
        if self.has_room(channel, len) {
            self.writable.wake_by_ref();
        }
        Ok(Offer::ChannelFull)
    }

    /// Fills the message only once the channel has room.
    #[cold]
    fn send_large(
        &mut self,
        channel: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Offer> {
        if !self.has_room(channel, 0) {
            return Ok(Offer::ChannelFull);
        }
        let mut message = vec![0; len];
        fill(&mut message);
        self.writers[channel].send_blocking(&message)?;
        Ok(Offer::Accepted)
    }
}

impl<const INLINE: bool> Endpoint for Handles<INLINE> {
    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        let (cores, event_loop) = start(trial, INLINE)?;
        let links = (0..trial.links())
            .map(|_| cores.connect_blocking(server))
            .collect::<Result<Vec<_>, _>>()?;
        let channels = [trial.open_channels(), trial.echoed_channels()];
        Self::open(trial, (cores, event_loop), &links, channels)
    }

    /// The client makes its links one after another, so they are accepted in the same order.
    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let (cores, mut event_loop) = start(trial, INLINE)?;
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
                Poll::Pending => {
                    let left = deadline.checked_duration_since(Instant::now());
                    let left = left.context("the client did not connect")?;
                    match &mut event_loop {
                        Some(event_loop) => event_loop.poll_timeout(ringweir::Wait::Sleep, left)?,
                        None => thread::park_timeout(left),
                    }
                }
            }
        }
        let channels = [trial.echoed_channels(), trial.open_channels()];
        Self::open(trial, (cores, event_loop), &links, channels)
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
        let mut fill = Some(fill);
        let sent = self.writers[channel].try_send_with(len, |slot| {
            fill.take().expect("a message is filled once")(slot.raw_spare());
            slot.advance(len);
            Ok(())
        });
        match sent {
            Err(TryError::WouldBlock) => return self.wait_for_room(channel, len),
            sent => sent?,
        }
        self.has_sent = true;
        Ok(Offer::Accepted)
    }

    fn flush(&mut self) -> Result<()> {
        if let Some(event_loop) = &mut self.event_loop {
            event_loop.poll(ringweir::Wait::Spin)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        if let Some(event_loop) = &mut self.event_loop {
            let is_idle = !self.notified.swap(false, Ordering::Acquire) && self.readable.is_empty();
            let timeout = if is_idle { timeout } else { Duration::ZERO };
            return Ok(event_loop.poll_timeout(ringweir::Wait::Sleep, timeout)?);
        }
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
