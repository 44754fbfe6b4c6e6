//! `epoll-mux`: what a good engineer writes without Ringweir.
//!
//! Frames of many channels share a connection, and are written in place into its batch. The
//! receiver copies each into its channel's bounded queue. When one queue is full it stops reading,
//! and TCP pushes back on every channel.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::buffer::Buffer;
use super::frame;
use crate::endpoint::{Counters, Endpoint, Offer, QUEUE_BYTES};
use crate::socket::{self, unless_blocked};
use crate::trial::{PRIORITY_CHANNEL, Trial};

/// The best in a sweep with `--batch`. Reads are best at a quarter of it, which fits a channel's
/// queue.
const BATCH: usize = 1 << 20;

pub struct Mux {
    trial: Trial,
    poll: Poll,
    events: Events,
    links: Vec<Link>,
    /// Links with bytes to write and a socket that may take them.
    to_write: Vec<usize>,
    /// Links with bytes in the socket, or a frame that waits for room in its queue.
    to_read: Vec<usize>,
    queues: Queues,
    /// Whether the next poll has work that no event will announce.
    has_pending_work: bool,
    syscalls: u64,
}

struct Link {
    socket: TcpStream,
    outgoing: Buffer,
    incoming: Buffer,
    refused: bool,
    socket_full: bool,
    readable: bool,
    listed_to_read: bool,
}

struct Queues {
    channels: Vec<Queue>,
    /// Channels that hold frames and are not paused.
    ready: Vec<usize>,
}

#[derive(Clone, Default)]
struct Queue {
    frames: Vec<u8>,
    paused: bool,
}

impl Queues {
    /// Moves whole frames out of `incoming`. Returns false if a full queue stopped that.
    fn take_from(&mut self, incoming: &mut Buffer) -> Result<bool> {
        let (mut rest, mut had_room) = (incoming.held(), true);
        while let Some((channel, frame)) = frame::first(rest) {
            let queue = self
                .channels
                .get_mut(channel)
                .context("a frame names no channel")?;
            if queue.frames.len() >= QUEUE_BYTES {
                had_room = false;
                break;
            }
            if queue.frames.is_empty() && !queue.paused {
                self.ready.push(channel);
            }
            queue.frames.extend_from_slice(frame);
            rest = &rest[frame.len()..];
        }
        incoming.consume(incoming.held().len() - rest.len());
        Ok(had_room)
    }
}

impl Mux {
    fn new(trial: &Trial, sockets: Vec<std::net::TcpStream>) -> Result<Self> {
        let poll = Poll::new()?;
        let batch = trial.batch.unwrap_or(BATCH);
        let largest_frame = frame::HEADER + trial.size.max(trial.size_on(PRIORITY_CHANNEL));
        let mut links = Vec::new();
        for socket in sockets {
            socket.set_nonblocking(true)?;
            let mut socket = TcpStream::from_std(socket);
            poll.registry().register(
                &mut socket,
                Token(links.len()),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            links.push(Link {
                socket,
                outgoing: Buffer::new(batch, largest_frame),
                incoming: Buffer::new(batch.div_ceil(4), largest_frame),
                refused: false,
                socket_full: false,
                readable: false,
                listed_to_read: false,
            });
        }
        Ok(Self {
            trial: trial.clone(),
            poll,
            events: Events::with_capacity(links.len()),
            links,
            to_write: Vec::new(),
            to_read: Vec::new(),
            queues: Queues {
                channels: vec![Queue::default(); trial.open_channels()],
                ready: Vec::new(),
            },
            has_pending_work: false,
            syscalls: 0,
        })
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.syscalls += 1;
        unless_blocked(self.poll.poll(&mut self.events, Some(timeout)))?;
        for event in &self.events {
            let Token(index) = event.token();
            let link = &mut self.links[index];
            if event.is_writable() && std::mem::take(&mut link.socket_full) {
                self.to_write.push(index);
            }
            if event.is_readable() {
                link.readable = true;
                if !std::mem::replace(&mut link.listed_to_read, true) {
                    self.to_read.push(index);
                }
            }
        }
        Ok(())
    }

    /// Reads each link once, so that the bytes are still in cache when they are consumed.
    fn read(&mut self) -> Result<()> {
        for &index in &self.to_read {
            let link = &mut self.links[index];
            let mut had_room = self.queues.take_from(&mut link.incoming)?;
            if had_room && link.readable {
                self.syscalls += 1;
                let room = link.incoming.room();
                let len = match unless_blocked(link.socket.read(room))? {
                    Some(0) => bail!("the other end closed the connection"),
                    len => len.unwrap_or(0),
                };
                // A short read has emptied the socket, which saves the call that would say so.
                link.readable = len == room.len();
                link.incoming.filled(len);
                had_room = self.queues.take_from(&mut link.incoming)?;
            }
            link.listed_to_read = link.readable || !had_room;
            self.has_pending_work |= link.readable && had_room;
        }
        self.to_read
            .retain(|&index| self.links[index].listed_to_read);
        Ok(())
    }
}

impl Endpoint for Mux {
    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        Self::new(trial, socket::connect(trial, server)?)
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        Self::new(trial, socket::accept(trial, ip, announce)?)
    }

    #[inline(always)]
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        let index = self.trial.link_of(channel);
        let link = &mut self.links[index];
        if link.outgoing.is_empty() {
            self.to_write.push(index);
        }
        let Some(frame) = link.outgoing.append(frame::HEADER + len) else {
            link.refused = true;
            return Ok(if self.links.len() > 1 {
                Offer::ChannelFull
            } else {
                Offer::LinkBusy
            });
        };
        fill(frame::start(frame, channel));
        Ok(Offer::Accepted)
    }

    fn flush(&mut self) -> Result<()> {
        for index in self.to_write.drain(..) {
            let link = &mut self.links[index];
            // Write until `EAGAIN`: only then is an event sure to follow.
            while !link.outgoing.is_empty() && !link.socket_full {
                self.syscalls += 1;
                match unless_blocked(link.socket.write(link.outgoing.held()))? {
                    Some(len) => link.outgoing.consume(len),
                    None => link.socket_full = true,
                }
            }
            self.has_pending_work |= !link.socket_full && std::mem::take(&mut link.refused);
        }
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<()> {
        self.flush()?;
        let has_work = self.has_pending_work || !self.queues.ready.is_empty();
        self.wait(if has_work { Duration::ZERO } else { timeout })?;
        self.flush()?;
        self.has_pending_work = false;
        self.read()
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        self.has_pending_work |= !self.queues.ready.is_empty() && !self.to_read.is_empty();
        for channel in self.queues.ready.drain(..) {
            let frames = &mut self.queues.channels[channel].frames;
            frame::each_message(frames, &mut each);
            frames.clear();
        }
        Ok(())
    }

    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()> {
        let queue = &mut self.queues.channels[channel];
        queue.paused = paused;
        self.queues.ready.retain(|&ready| ready != channel);
        if !paused && !queue.frames.is_empty() {
            self.queues.ready.push(channel);
        }
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        Counters {
            syscalls: Some(self.syscalls),
            ..Counters::default()
        }
    }
}
