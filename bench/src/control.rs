//! The connection on which the two ends agree on trials: JSON, one message a line.
//!
//! A trial is `Open`, `Listening`, `Ready`, `Go`, `Sent`, `Report`, `Closed`. Nothing crosses it
//! while the window is open.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::endpoint::Endpoint;
use crate::host::{self, Nanos};
use crate::meter::Report;
use crate::socket::unless_blocked;
use crate::trial::{TIMEOUT, Trial, Window};

/// How long an endpoint may sleep while a message is awaited here.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(1);

const MAX_LINE: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Welcome {
        version: String,
        cubic: bool,
    },
    AskTime,
    Time(Nanos),
    Open(Box<Trial>),
    Listening {
        port: u16,
    },
    Ready,
    /// The window is in the client's time. The server's clock is `clock_offset` ahead of it.
    Go {
        window: Window,
        clock_offset: i64,
    },
    /// How many messages each channel took.
    Sent(Vec<u64>),
    Report(Box<Report>),
    Closed,
    Goodbye,
    Failed(String),
}

pub fn unexpected_message() -> anyhow::Error {
    anyhow::anyhow!("the other end sent an unexpected message: run the same ringweir-bench at both")
}

pub struct Control {
    reader: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Control {
    pub fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self {
            reader: BufReader::new(socket),
            line: Vec::new(),
        })
    }

    pub fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.socket()
            .write_all(&line)
            .context("the other end has gone")
    }

    pub fn receive(&mut self) -> Result<Message> {
        self.read()?.with_context(silence)
    }

    pub fn try_receive(&mut self) -> Result<Option<Message>> {
        self.socket().set_nonblocking(true)?;
        let message = self.read();
        self.socket().set_nonblocking(false)?;
        message
    }

    /// Waits for a message while keeping `endpoint` going, since the other end may depend on it.
    pub fn receive_polling(&mut self, endpoint: &mut impl Endpoint) -> Result<Message> {
        let deadline = host::now() + host::nanos(TIMEOUT);
        loop {
            if let Some(message) = self.try_receive()? {
                return Ok(message);
            }
            ensure!(host::now() < deadline, silence());
            endpoint.poll(CHECK_INTERVAL)?;
        }
    }

    /// Polls until every channel is open.
    pub fn finish_opening(endpoint: &mut impl Endpoint) -> Result<()> {
        let deadline = host::now() + host::nanos(TIMEOUT);
        while !endpoint.is_open() {
            ensure!(
                host::now() < deadline,
                "the channels did not open within {TIMEOUT:?}"
            );
            endpoint.poll(CHECK_INTERVAL)?;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Message>> {
        let room = MAX_LINE - self.line.len() as u64;
        let read = self
            .reader
            .by_ref()
            .take(room)
            .read_until(b'\n', &mut self.line);
        if unless_blocked(read)
            .context("the other end has gone")?
            .is_none()
        {
            return Ok(None);
        }
        ensure!(!self.line.is_empty(), "the other end has gone");
        let message = serde_json::from_slice(&std::mem::take(&mut self.line))
            .context("cannot understand the other end: run the same ringweir-bench, with the same features, at both")?;
        match message {
            Message::Failed(cause) => bail!(ServerError(cause)),
            message => Ok(Some(message)),
        }
    }
}

fn silence() -> String {
    format!("the other end said nothing for {TIMEOUT:?}")
}

/// An error that the server reported.
#[derive(Debug)]
pub struct ServerError(String);

impl std::fmt::Display for ServerError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "at the server: {}",
            self.0.replace(char::is_control, " ")
        )
    }
}
