//! The one message that each end sends in a handshake: a hello, with its ring and its heap.
//!
//! A refusal has no memory, and may have a reason in words behind its hello.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use ringweir_engine::{Credentials, OwnRing, PeerHeap, Rings, UnixConnection};
use slab::Slab;

use super::session::{Batch, Session};
use super::socket::LoansGuard;
use super::{IpcLinks, SocketKey};
use crate::Error;
use crate::connection::carrier::Env;
use crate::connection::hello::label_of;
use crate::error::Cause;
use crate::protocol::{Negotiated, Peer};
use crate::store::Key;
use crate::wire::hello::{Greeting, HELLO_BYTES, Hello, SKIPS};
use crate::wire::ipc::{MAX_HEAD_BYTES, MAX_LOANS};

const MAX_REASON_BYTES: usize = 512;

pub(super) struct Received {
    pub(super) hello: Hello,
    pub(super) reason: String,
    pub(super) descriptors: Vec<OwnedFd>,
}

/// The peer's greeting, if it has come. Its descriptors are opened only if `takes_memory`.
///
/// Fails with `UnexpectedEof` if the peer has left, and with `InvalidData` if it sent no hello.
pub(super) fn receive(socket: &UnixConnection, takes_memory: bool) -> io::Result<Option<Received>> {
    let (mut bytes, mut descriptors) = ([0; HELLO_BYTES + MAX_REASON_BYTES], Vec::new());
    let len = match socket.receive(&mut bytes, takes_memory.then_some(&mut descriptors)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
        Ok(0) => {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the peer left during the handshake",
            ));
        }
        result => result?,
    };
    let Greeting::Hello(hello) = Hello::decode(&bytes[..len]) else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let reason = String::from_utf8_lossy(&bytes[HELLO_BYTES..len]);
    Ok(Some(Received {
        hello,
        reason: reason.replace(char::is_control, "\u{fffd}"),
        descriptors,
    }))
}

/// The error for a greeting whose descriptors this process had no room for.
pub(super) fn not_taken(error: io::Error) -> Error {
    let message = format!("{error}. Raise `ulimit -n`, or `LimitNOFILE=` in systemd");
    let cause = Cause::new(message, error.raw_os_error());
    Error::host("take the peer's shared memory", cause)
}

/// A peer that has left finds out nothing, and needs nothing.
pub(super) fn refuse(socket: &UnixConnection, answer: &Hello, reason: &str) {
    let reason = &reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON_BYTES)];
    let _ = socket.send(&[&answer.encode(), reason].concat(), &[]);
}

/// This end's side of a handshake.
pub(super) struct Opening {
    pub(super) key: SocketKey,
    pub(super) socket: Arc<UnixConnection>,
    pub(super) peer: Credentials,
    /// The peer is given the heap, in which it can read what this core sends to any process.
    pub(super) lends: bool,
}

impl Opening {
    pub(super) fn send(&self, env: &mut Env, hello: &Hello, ring: OwnedFd) -> io::Result<()> {
        let heap = env.protocol.cx.heap.as_ref().filter(|_| self.lends);
        let descriptors: Vec<_> = [ring.as_fd()]
            .into_iter()
            .chain(heap.map(AsFd::as_fd))
            .collect();
        self.socket.send(&hello.encode(), &descriptors)
    }

    /// Checks and maps the peer's ring, and its heap if it has sent one.
    pub(super) fn map(&self, own: OwnRing, descriptors: Vec<OwnedFd>) -> Result<Mapped, Error> {
        let count = descriptors.len();
        let mut descriptors = descriptors.into_iter();
        let Some(ring) = descriptors.next().filter(|_| count <= 2) else {
            return Err(Error::protocol(format_args!(
                "it sent {count} descriptors with its hello"
            )));
        };
        let refused = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => Error::protocol(format_args!("it sent {error}")),
            _ => Error::host("map the peer's shared memory", error),
        };
        let rings = Rings::new(own, ring).map_err(refused)?;
        let heap = descriptors
            .next()
            .map(|heap| PeerHeap::open(heap, MAX_LOANS));
        Ok((rings, heap.transpose().map_err(refused)?))
    }
}

pub(super) type Mapped = (Rings, Option<PeerHeap>);

pub(super) fn own_ring() -> Result<(OwnRing, OwnedFd), Error> {
    OwnRing::new().map_err(|error| Error::host("make shared memory", error))
}

impl IpcLinks {
    /// Brings the link up.
    pub(super) fn start(
        &mut self,
        env: &mut Env,
        link: Key,
        opening: Opening,
        (rings, peer_heap): Mapped,
        theirs: &Hello,
    ) {
        let negotiated = Negotiated {
            address: None,
            peer_position: 0,
            peer_head_bytes: (theirs.head_bytes as usize).min(MAX_HEAD_BYTES),
            checksums: false,
            runs: self.handshake.agrees_on_runs(theirs),
            label: label_of(theirs),
            skips: theirs.optional_features & SKIPS != 0,
        };
        env.protocol
            .cx
            .links
            .rename_peer(link, Peer::Process(opening.peer.pid));
        let up = env.protocol.link_up(link, negotiated, false);
        up.expect("a new link is at position 0");
        if let Some(heap) = &peer_heap {
            heap.keep_with_views(Box::new(LoansGuard(opening.socket.clone())));
        }
        let session = Session {
            link,
            peer: opening.peer,
            key: opening.key,
            socket: opening.socket,
            rings,
            peer_heap,
            loans: opening.lends.then(Slab::new),
            batch: Batch::new(),
        };
        self.attach(env, session);
    }
}
