//! `tcp-floor`: the same bytes on a bare socket, with no protocol.
//!
//! Both ends know the size of a message, and that the channels take turns. To spin it retries the
//! call, and to block it blocks in the call.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, bail};
use socket2::SockRef;

use super::buffer::Buffer;
use super::turns::Turns;
use crate::endpoint::{Counters, Endpoint, Offer};
use crate::scenario::Scenario;
use crate::socket::{self, unless_blocked};
use crate::trial::Trial;

/// The best in a sweep with `--batch`. Reads are best at half of it.
const BATCH: usize = 1 << 20;

pub struct Floor {
    socket: TcpStream,
    outgoing: Buffer,
    incoming: Buffer,
    size: usize,
    turns: Turns,
    expects_messages: bool,
    paused: bool,
    /// What the socket is set to; zero is non-blocking.
    timeout: Duration,
    syscalls: u64,
}

impl Floor {
    fn new(trial: &Trial, mut sockets: Vec<TcpStream>, expects_messages: bool) -> Result<Self> {
        let socket = sockets.remove(0);
        socket.set_nonblocking(true)?;
        let batch = trial.batch.unwrap_or(BATCH);
        Ok(Self {
            socket,
            outgoing: Buffer::new(batch, trial.size),
            incoming: Buffer::new(batch.div_ceil(2), trial.size),
            size: trial.size,
            turns: Turns::new(trial),
            expects_messages,
            paused: false,
            timeout: Duration::ZERO,
            syscalls: 0,
        })
    }

    fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        if timeout.is_zero() != self.timeout.is_zero() {
            self.socket.set_nonblocking(timeout.is_zero())?;
            self.syscalls += 1;
        }
        // Rounded up to milliseconds, the socket's resolution at best, to save calls.
        let timeout = Duration::from_millis(timeout.as_nanos().div_ceil(1_000_000) as u64);
        if timeout != self.timeout && !timeout.is_zero() {
            self.socket.set_read_timeout(Some(timeout))?;
            self.socket.set_write_timeout(Some(timeout))?;
            self.syscalls += 2;
        }
        self.timeout = timeout;
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        self.syscalls += 1;
        match unless_blocked(self.socket.read(self.incoming.room()))? {
            Some(0) => bail!("the other end closed the connection"),
            len => self.incoming.filled(len.unwrap_or(0)),
        }
        Ok(())
    }
}

impl Endpoint for Floor {
    fn unsupported(trial: &Trial) -> Option<String> {
        match trial.scenario {
            Scenario::Links => Some("it is one bare socket".into()),
            Scenario::Stall | Scenario::Mixed | Scenario::Idle => {
                Some("a bare socket has no channels to tell apart".into())
            }
            _ => None,
        }
    }

    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        Self::new(
            trial,
            socket::connect(trial, server)?,
            trial.echoed_channels() > 0,
        )
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        Self::new(trial, socket::accept(trial, ip, announce)?, true)
    }

    #[inline(always)]
    fn send(&mut self, _channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        let Some(message) = self.outgoing.append(len) else {
            return Ok(Offer::LinkBusy);
        };
        fill(message);
        Ok(Offer::Accepted)
    }

    fn flush(&mut self) -> Result<()> {
        if !self.outgoing.is_empty() {
            self.syscalls += 1;
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            let sent = SockRef::from(&self.socket).send_with_flags(self.outgoing.held(), flags);
            self.outgoing.consume(unless_blocked(sent)?.unwrap_or(0));
        }
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<()> {
        if !self.outgoing.is_empty() {
            self.set_timeout(timeout)?;
            self.syscalls += 1;
            let sent = self.socket.write(self.outgoing.held());
            self.outgoing.consume(unless_blocked(sent)?.unwrap_or(0));
            // An end with unsent bytes reads too, or two ends that both write could deadlock.
            if self.outgoing.is_empty() || !self.expects_messages {
                return Ok(());
            }
        }
        if self.paused || !self.expects_messages {
            std::thread::sleep(timeout);
        } else if self.incoming.held().len() < self.size {
            self.set_timeout(timeout)?;
            self.read()?;
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        if self.paused {
            return Ok(());
        }
        let messages = self.incoming.held().chunks_exact(self.size);
        let len = messages.len() * self.size;
        let mut turns = self.turns;
        for message in messages {
            each(turns.take(), message);
        }
        self.turns = turns;
        self.incoming.consume(len);
        Ok(())
    }

    fn set_paused(&mut self, _channel: usize, paused: bool) -> Result<()> {
        self.paused = paused;
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        Counters {
            syscalls: Some(self.syscalls),
            ..Counters::default()
        }
    }
}
