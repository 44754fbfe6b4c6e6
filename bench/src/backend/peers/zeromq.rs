//! `zmq`: a DEALER socket for each connection, and a message for each message, led by its channel.
//!
//! ZeroMQ batches by itself, on an I/O thread that shares the end's CPU. It has one high-water mark
//! a peer, so a paused channel's messages are set aside up to a bound, and then all must wait.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context as _, Result};
use socket2::SockRef;
use zmq::{Context, DONTWAIT, Message, PollEvents, Socket, SocketEvent, SocketType};

use crate::endpoint::{Endpoint, Offer, QUEUE_BYTES};
use crate::socket::CUBIC;
use crate::trial::Trial;

const CHANNEL_BYTES: usize = 2;
/// The high-water marks count messages. This many bytes' worth keeps the I/O thread busy.
const HIGH_WATER_BYTES: usize = 2 << 20;
/// The most bytes that one `receive` hands over, so that the caller gets to look at its clock.
const BYTES_PER_RECEIVE: usize = 1 << 20;

pub struct Zmq {
    trial: Trial,
    sockets: Vec<Socket>,
    /// With many connections the server is one ROUTER, and a peer's identity is its channel.
    routes: bool,
    /// One for each socket.
    monitors: Vec<Socket>,
    unconnected: usize,
    /// The binding zeroes a `Message`, and drops one that finds no room. Copying from here costs
    /// about the same, and can be tried again.
    outgoing: Vec<u8>,
    /// The socket that had no room for `outgoing`.
    held_for: Option<usize>,
    readable: Vec<usize>,
    paused: Vec<bool>,
    backlog: Vec<Message>,
    backlog_bytes: usize,
    resumed: bool,
}

impl Zmq {
    fn new(trial: &Trial, count: usize, kind: SocketType, ip: IpAddr) -> Result<Self> {
        let context = Context::new();
        let high_water = (HIGH_WATER_BYTES / trial.size).max(16) as i32;
        let (mut sockets, mut monitors) = (Vec::new(), Vec::new());
        for index in 0..count {
            let socket = context.socket(kind)?;
            socket.set_sndhwm(high_water)?;
            socket.set_rcvhwm(high_water)?;
            socket.set_linger(0)?;
            socket.set_backlog(i32::MAX)?;
            socket.set_ipv6(ip.is_ipv6())?;
            let address = format!("inproc://monitor-{index}");
            socket.monitor(
                &address,
                (SocketEvent::CONNECTED.to_raw() | SocketEvent::ACCEPTED.to_raw()).into(),
            )?;
            let monitor = context.socket(zmq::PAIR)?;
            monitor.connect(&address)?;
            sockets.push(socket);
            monitors.push(monitor);
        }
        Ok(Self {
            trial: trial.clone(),
            sockets,
            routes: kind == zmq::ROUTER,
            monitors,
            unconnected: trial.links(),
            outgoing: Vec::new(),
            held_for: None,
            readable: Vec::new(),
            paused: vec![false; trial.open_channels()],
            backlog: Vec::new(),
            backlog_bytes: 0,
            resumed: false,
        })
    }

    /// Sets cubic on each descriptor that the monitor reports, since ZeroMQ has no such option.
    fn configure_connections(&mut self) -> Result<()> {
        for monitor in &self.monitors {
            while let Some(event) = unless_again(monitor.recv_multipart(DONTWAIT))? {
                let fd = event
                    .first()
                    .and_then(|event| event.last_chunk())
                    .context("a short monitor event")?;
                // SAFETY: ZeroMQ has just opened it, and keeps it while the other end does, which
                // is until the trial is over.
                let fd = unsafe { BorrowedFd::borrow_raw(i32::from_ne_bytes(*fd)) };
                if self.trial.cubic {
                    SockRef::from(&fd).set_tcp_congestion(CUBIC.as_bytes())?;
                }
                self.unconnected = self.unconnected.saturating_sub(1);
            }
        }
        Ok(())
    }

    /// Sends `outgoing`, or leaves it for the next poll.
    #[inline]
    fn send_or_hold(&mut self, index: usize) -> Result<()> {
        let sent = unless_again(self.sockets[index].send(&self.outgoing[..], DONTWAIT))?;
        self.held_for = sent.is_none().then_some(index);
        Ok(())
    }

    #[inline]
    fn deliver(
        &mut self,
        message: &mut Message,
        each: &mut impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (&channel, payload) = message
            .split_first_chunk()
            .context("a message has no channel")?;
        let channel = u16::from_le_bytes(channel).into();
        if self.paused.get(channel) == Some(&true) {
            self.backlog_bytes += message.len();
            self.backlog
                .push(std::mem::replace(message, Message::new()));
        } else {
            each(channel, payload);
        }
        Ok(())
    }

    fn may_read(&self) -> bool {
        self.backlog_bytes < QUEUE_BYTES
    }
}

impl Endpoint for Zmq {
    fn unsupported(trial: &Trial) -> Option<String> {
        // A context has 1,023 sockets, and a connection takes three with its monitor.
        (trial.links() > 340).then(|| "it opens 340 connections at most".into())
    }

    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        let this = Self::new(trial, trial.links(), zmq::DEALER, server.ip())?;
        for (channel, socket) in this.sockets.iter().enumerate() {
            socket.set_identity(&identity(channel))?;
            socket.connect(&format!("tcp://{server}"))?;
        }
        Ok(this)
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let kind = match trial.links() {
            1 => zmq::DEALER,
            _ => zmq::ROUTER,
        };
        let this = Self::new(trial, 1, kind, ip)?;
        this.sockets[0].bind(&format!("tcp://{}", SocketAddr::new(ip, 0)))?;
        let bound = this.sockets[0].get_last_endpoint()?.unwrap_or_default();
        announce(bound.rsplit(':').next().unwrap_or_default().parse()?)?;
        Ok(this)
    }

    fn is_open(&mut self) -> bool {
        self.unconnected == 0
    }

    #[inline]
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        if self.held_for.is_some() {
            return Ok(Offer::LinkBusy);
        }
        let index = if self.routes {
            0
        } else {
            self.trial.link_of(channel)
        };
        if self.routes {
            self.sockets[index].send(&identity(channel)[..], zmq::SNDMORE)?;
        }
        self.outgoing.resize(CHANNEL_BYTES + len, 0);
        self.outgoing[..CHANNEL_BYTES].copy_from_slice(&(channel as u16).to_le_bytes());
        fill(&mut self.outgoing[CHANNEL_BYTES..]);
        self.send_or_hold(index)?;
        Ok(Offer::Accepted)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<()> {
        if !self.is_open() {
            self.configure_connections()?;
        }
        let reading = if self.may_read() {
            zmq::POLLIN
        } else {
            PollEvents::empty()
        };
        let writer = self.held_for;
        let interest = |index| {
            if writer == Some(index) {
                reading | zmq::POLLOUT
            } else {
                reading
            }
        };
        let sockets = self.sockets.iter().enumerate();
        let mut items: Vec<_> = sockets
            .map(|(index, socket)| socket.as_poll_item(interest(index)))
            .collect();
        let millis = if self.resumed {
            0
        } else {
            timeout.as_nanos().div_ceil(1_000_000) as i64
        };
        if zmq::poll(&mut items, millis)? == 0 && timeout.is_zero() {
            // Spinning must leave the I/O thread its turn on this CPU.
            std::thread::yield_now();
        }
        self.readable.clear();
        self.readable
            .extend((0..items.len()).filter(|&index| items[index].is_readable()));
        writer.map_or(Ok(()), |index| self.send_or_hold(index))
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        if std::mem::take(&mut self.resumed) {
            self.backlog_bytes = 0;
            for mut message in std::mem::take(&mut self.backlog) {
                self.deliver(&mut message, &mut each)?;
            }
        }
        let (mut message, mut bytes) = (Message::new(), 0);
        while let Some(&index) = self.readable.last()
            && self.may_read()
            && bytes < BYTES_PER_RECEIVE
        {
            if unless_again(self.sockets[index].recv(&mut message, DONTWAIT))?.is_none() {
                self.readable.pop();
            } else if !message.get_more() {
                bytes += message.len();
                self.deliver(&mut message, &mut each)?;
            }
        }
        Ok(())
    }

    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()> {
        self.paused[channel] = paused;
        self.resumed |= !paused;
        Ok(())
    }
}

/// An identity may not start with a zero byte.
fn identity(channel: usize) -> [u8; 3] {
    let [low, high] = (channel as u16).to_le_bytes();
    [1, low, high]
}

fn unless_again<T>(outcome: zmq::Result<T>) -> zmq::Result<Option<T>> {
    match outcome {
        Err(zmq::Error::EAGAIN) => Ok(None),
        outcome => outcome.map(Some),
    }
}
