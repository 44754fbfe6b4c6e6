//! A second implementation of the wire, which shares no code with the transport.
//!
//! It checks what it receives against the format's rules, and sends whatever a test tells it to.

#![expect(missing_docs, reason = "docs/wire.md describes each of these names")]

mod batch;
mod frame;
mod hello;

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

pub use self::batch::Batch;
pub use self::frame::{Data, Frame, Grant, Signal};
pub use self::hello::Hello;

/// One end of one connection. It never blocks, and moves bytes only in [`Mock::pump`].
pub struct Mock {
    stream: TcpStream,
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    /// The hello that it sent, or will.
    pub ours: Hello,
    pub theirs: Option<Hello>,
    /// The frames that have come and that no test has taken.
    pub received: VecDeque<Frame>,
    /// How many numbered frames it has received.
    pub position: u64,
    /// The peer's last acknowledgement.
    pub acknowledged: u64,
    /// Whether it answers pings and acknowledges by itself.
    pub auto_reply: bool,
    pub is_closed: bool,
}

impl Mock {
    /// Takes a connection on which nothing has been sent.
    pub fn on(stream: TcpStream, ours: Hello) -> Mock {
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        Mock {
            stream,
            incoming: Vec::new(),
            outgoing: VecDeque::new(),
            position: ours.position,
            ours,
            theirs: None,
            received: VecDeque::new(),
            acknowledged: 0,
            auto_reply: true,
            is_closed: false,
        }
    }

    /// Connects, and sends nothing.
    pub fn connect(address: SocketAddr) -> Mock {
        assert!(address.ip().is_loopback(), "{address} is not on loopback");
        Mock::on(TcpStream::connect(address).unwrap(), Hello::default())
    }

    pub fn dial(address: SocketAddr, hello: Hello) -> Mock {
        let mut mock = Mock::connect(address);
        mock.write(&hello.encode());
        (mock.position, mock.ours) = (hello.position, hello);
        mock
    }

    /// Answers the dialler's hello, which has come.
    pub fn answer(&mut self, status: u16) {
        let theirs = self.theirs.as_ref().unwrap();
        (self.ours.status, self.ours.core) = (status, 0);
        (self.ours.token, self.ours.epoch) = (theirs.token, theirs.epoch);
        self.write(&self.ours.encode());
    }

    /// The hello with which to resume this link.
    pub fn resumption(&self) -> Hello {
        Hello {
            status: Hello::RESUME,
            epoch: self.ours.epoch + 1,
            position: self.position,
            ..self.ours.clone()
        }
    }

    pub fn has_checksums(&self) -> bool {
        let theirs = self.theirs.as_ref().map_or(0, |hello| hello.optional);
        (self.ours.optional | theirs) & Hello::CHECKSUMS != 0
    }

    /// The bytes that [`Mock::send`] would write.
    pub fn encode(&self, frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
        let ack = if self.auto_reply {
            self.position
        } else {
            self.ours.position
        };
        Batch {
            ack,
            frames: frames.into_iter().collect(),
        }
        .encode(self.has_checksums())
    }

    /// Sends `frames` as one batch.
    pub fn send(&mut self, frames: impl IntoIterator<Item = Frame>) {
        self.write(&self.encode(frames));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.outgoing.extend(bytes);
        self.flush();
    }

    /// Writes what the socket takes, and returns whether that was all.
    pub fn flush(&mut self) -> bool {
        while !self.outgoing.is_empty() {
            match self.stream.write(self.outgoing.as_slices().0) {
                Ok(len) => drop(self.outgoing.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => self.outgoing.clear(),
            }
        }
        true
    }

    /// Writes what it can, and reads all that has come.
    pub fn pump(&mut self) {
        self.flush();
        let read = self.stream.read_to_end(&mut self.incoming);
        self.is_closed |= !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if self.theirs.is_none() {
            if self.incoming.len() < Hello::BYTES {
                return;
            }
            let hello = Hello::decode(self.incoming.drain(..Hello::BYTES).as_slice());
            self.acknowledged = hello.position;
            self.theirs = Some(hello);
        }
        let (before, mut taken, mut pong) = (self.position, 0, None);
        while let Some((batch, len)) = Batch::decode(
            &self.incoming[taken..],
            self.has_checksums(),
            self.ours.head_limit,
        ) {
            assert!(batch.ack >= self.acknowledged, "an acknowledgement fell");
            self.acknowledged = batch.ack;
            taken += len;
            for frame in batch.frames {
                self.position += u64::from(frame.is_numbered());
                if let Frame::Ping(stamp) = frame {
                    pong = Some(Frame::Pong(stamp));
                }
                self.received.push_back(frame);
            }
        }
        self.incoming.drain(..taken);
        if self.auto_reply && (pong.is_some() || self.position > before) {
            self.send(pong);
        }
    }

    /// Takes the first frame received that is `wanted`.
    pub fn take(&mut self, wanted: impl FnMut(&Frame) -> bool) -> Option<Frame> {
        self.received.remove(self.received.iter().position(wanted)?)
    }

    /// The status of the peer's hello, once it has come.
    pub fn status(&self) -> Option<u16> {
        self.theirs.as_ref().map(|hello| hello.status)
    }
}
