//! The exchange over TCP in which two ends connect their queue pairs.
//!
//! It has one operation on the socket at a time. The caller hears nothing until it is over: a
//! dialler's `connect` completes only then, and an acceptor's first receive is held until then.

use std::io;
use std::net::SocketAddr;

use ringweir_engine::SocketId;
use ringweir_engine::verbs::{Endpoint, QueuePairs};

use super::incoming::Sink;
use super::stream::Stream;
use super::{Fabric, Output, Rdma};
use crate::io::{Completion, Io};
use crate::wire::hello::Greeting;
use crate::wire::rdma::{INBOX_BYTES, MEETING_BYTES, Meeting, Met};
use crate::{Error, ErrorKind};

pub(super) struct Exchange<P> {
    peer: SocketAddr,
    is_dialler: bool,
    pairs: Option<P>,
    /// The acceptor's first receive.
    held: Option<Sink>,
    /// What to report once the acceptor's refusal has been sent.
    refusal: Option<Error>,
}

impl<P> Exchange<P> {
    pub(super) fn dialling(peer: SocketAddr) -> Self {
        Exchange {
            peer,
            is_dialler: true,
            pairs: None,
            held: None,
            refusal: None,
        }
    }

    pub(super) fn hold(&mut self, sink: Sink) {
        self.held = Some(sink);
    }

    /// Ends the caller's operation. The socket is a plain one from here on, for it to close.
    pub(super) fn fail(self, socket: SocketId, error: io::Error, output: &mut Output) {
        output.done.extend(match self.is_dialler {
            true => Some(Completion::Connected {
                socket,
                result: Err(error),
            }),
            false => self.held.map(|sink| sink.complete(socket, Err(error))),
        });
    }
}

/// An error that [`is_refusal`](crate::io::is_refusal), and has the words for the user.
fn refusal(error: Error) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, error)
}

fn cannot_link(peer: SocketAddr, cause: &io::Error) -> Error {
    let message = format!("cannot link with {peer} over RDMA: {cause}");
    Error::new(ErrorKind::Host, message)
}

/// The error for a peer that is not meeting, unless it may only have been damaged on the way.
fn mismatch(peer: SocketAddr, greeting: &Greeting) -> Option<Error> {
    let what = match greeting {
        Greeting::Hello(_) => {
            "uses TCP, and this end RDMA. Use rdma:// at both ends, or at neither"
        }
        Greeting::Tls => "speaks TLS, which does not cover RDMA. Use TCP, or turn TLS off there",
        Greeting::Foreign => "is not a Ringweir node: it speaks another protocol. Check the port",
        Greeting::Incomplete | Greeting::Damaged => return None,
    };
    Some(Error::new(
        ErrorKind::Incompatible,
        format!("{peer} {what}"),
    ))
}

impl<M: Io, F: Fabric> Rdma<M, F> {
    /// Starts an exchange if the socket came by a listener for RDMA.
    pub(super) fn on_accepted(&mut self, socket: SocketId, peer: SocketAddr) {
        let local = self.wire.local_address(socket).ok();
        let is_its_listener = |listener: &SocketAddr| {
            let is_wildcard = listener.ip().is_unspecified();
            local.is_none_or(|local| {
                (local.port(), local.is_ipv4()) == (listener.port(), listener.is_ipv4())
                    && (is_wildcard || local.ip() == listener.ip())
            })
        };
        if self.listeners.iter().any(is_its_listener) {
            let exchange = Exchange {
                is_dialler: false,
                ..Exchange::dialling(peer)
            };
            self.exchanges.insert(socket, exchange);
            self.wire.receive_bytes(socket, Vec::new(), MEETING_BYTES);
        }
    }

    pub(super) fn on_exchange_io(
        &mut self,
        socket: SocketId,
        mut exchange: Exchange<F::Pairs>,
        done: Completion,
    ) {
        match self.advance(socket, &mut exchange, done) {
            Ok(None) => drop(self.exchanges.insert(socket, exchange)),
            Ok(Some(pairs)) => {
                let mut stream = Box::new(Stream::new(socket, pairs, exchange.is_dialler));
                if let Some(sink) = exchange.held {
                    stream.receive(sink, &mut self.output);
                }
                self.add_stream(stream);
                if exchange.is_dialler {
                    let result = Ok(());
                    (self.output.done).push_back(Completion::Connected { socket, result });
                }
            }
            Err(error) => exchange.fail(socket, error, &mut self.output),
        }
    }

    /// Starts the next operation, or else returns the connected queue pairs.
    fn advance(
        &mut self,
        socket: SocketId,
        exchange: &mut Exchange<F::Pairs>,
        done: Completion,
    ) -> io::Result<Option<F::Pairs>> {
        let peer = exchange.peer;
        match done {
            Completion::Connected { result, .. } => {
                result?;
                let pairs = self.open(socket);
                let pairs = pairs.map_err(|error| refusal(cannot_link(peer, &error)))?;
                let request = Meeting::Request(exchange.pairs.insert(pairs).endpoint());
                self.wire.send_bytes(socket, request.encode());
            }
            Completion::SentBytes { result, bytes, .. } => {
                if let Some(error) = exchange.refusal.take() {
                    return Err(refusal(error));
                }
                result?;
                if !exchange.is_dialler {
                    return Ok(exchange.pairs.take());
                }
                self.wire.receive_bytes(socket, bytes, MEETING_BYTES);
            }
            Completion::ReceivedBytes { result, bytes, .. } => {
                if result? == 0 {
                    return Err(io::Error::other(
                        "the peer closed the connection during the handshake",
                    ));
                }
                match Meeting::decode(&bytes) {
                    Met::Other(Greeting::Incomplete) => {
                        let missing = MEETING_BYTES - bytes.len();
                        self.wire.receive_bytes(socket, bytes, missing);
                    }
                    met if exchange.is_dialler => return on_answer(exchange, met),
                    met => self.on_request(socket, exchange, met)?,
                }
            }
            _ => unreachable!("an exchange uses no segment"),
        }
        Ok(None)
    }

    fn open(&mut self, socket: SocketId) -> io::Result<F::Pairs> {
        self.fabric
            .open(self.wire.local_address(socket)?, INBOX_BYTES)
    }

    fn accept(&mut self, socket: SocketId, theirs: &Endpoint) -> io::Result<F::Pairs> {
        let mut pairs = self.open(socket)?;
        pairs.connect(theirs)?;
        Ok(pairs)
    }

    /// Noise gets no answer, as on any listener.
    fn on_request(
        &mut self,
        socket: SocketId,
        exchange: &mut Exchange<F::Pairs>,
        met: Met,
    ) -> io::Result<()> {
        let answer = match met {
            Met::Meeting(Meeting::Request(theirs)) => match self.accept(socket, &theirs) {
                Ok(pairs) => Meeting::Welcome(exchange.pairs.insert(pairs).endpoint()),
                Err(error) => {
                    exchange.refusal = Some(cannot_link(exchange.peer, &error));
                    Meeting::Refusal(error.to_string())
                }
            },
            Met::Other(greeting @ (Greeting::Hello(_) | Greeting::Tls)) => {
                exchange.refusal = mismatch(exchange.peer, &greeting);
                Meeting::Refusal(String::new())
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        self.wire.send_bytes(socket, answer.encode());
        Ok(())
    }
}

fn on_answer<P: QueuePairs>(exchange: &mut Exchange<P>, met: Met) -> io::Result<Option<P>> {
    let peer = exchange.peer;
    Err(match met {
        Met::Meeting(Meeting::Welcome(theirs)) => {
            let mut pairs = exchange.pairs.take().expect("the request named them");
            match pairs.connect(&theirs) {
                Ok(()) => return Ok(Some(pairs)),
                Err(error) => refusal(cannot_link(peer, &error)),
            }
        }
        Met::Meeting(Meeting::Refusal(text)) => {
            let message = format!("{peer} cannot link over RDMA, and says: {text}");
            refusal(Error::new(ErrorKind::Rejected, message))
        }
        // TCP lets a socket connect to itself while nothing listens on a local port.
        Met::Meeting(Meeting::Request(_)) => io::Error::other("nothing listens there"),
        Met::Other(greeting) => mismatch(peer, &greeting).map_or_else(
            || io::Error::other("the answer to the handshake was damaged"),
            refusal,
        ),
    })
}
