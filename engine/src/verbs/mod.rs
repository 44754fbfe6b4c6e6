//! RDMA, through the verbs of `libibverbs`.
//!
//! This file holds the interface of a connection, which a simulator can implement too. The rest
//! needs the cargo feature `rdma`.
//!
//! | file | job |
//! |---|---|
//! | `sys` | the library's functions and structures, loaded at run time |
//! | `device` | an open device, its ports, and memory that is registered with it |
//! | `route` | which port and GID serve an IP address |
//! | `connection` | the queue pairs to one peer, and the buffers that they hold |

#[cfg(feature = "rdma")]
mod connection;
#[cfg(feature = "rdma")]
mod device;
#[cfg(feature = "rdma")]
mod route;
#[cfg(feature = "rdma")]
mod sys;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

#[cfg(feature = "rdma")]
pub use self::{
    connection::Connection,
    device::{Devices, ports},
    route::{Gid, Port, Preference},
};
use crate::{Segment, Slice};

/// The most writes that may be unfinished.
pub const MAX_WRITES: usize = 256;
/// One write in this many reports its completion, and so that of all before it.
pub const WRITES_PER_COMPLETION: u64 = 32;
/// How many immediates may arrive before they are polled. The device has the peer repeat any more.
pub const MAX_IMMEDIATES: usize = 512;
/// The most payloads that may be unfinished, in each direction.
pub const MAX_PAYLOADS: usize = 128;

/// All that a peer needs to connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// The port's global address.
    pub gid: [u8; 16],
    /// The port's address within an InfiniBand subnet.
    pub lid: u16,
    /// The port's MTU, as the verbs number it: 1 for 256 bytes, up to 5 for 4,096.
    pub mtu: u8,
    /// The numbers of the queue pairs for writes and for payloads.
    pub queue_pairs: [u32; 2],
    /// The sequence number of the first packet that each of them sends.
    pub first_packet: u32,
    /// Where the inbox starts.
    pub inbox: u64,
    /// The key that lets the peer write the inbox, and nothing else.
    pub key: u32,
}

/// What has come from the peer.
#[derive(Debug)]
pub enum Arrival {
    /// A write with this immediate is in the inbox, as is every write before it.
    Immediate(u32),
    /// The oldest segment that was given to `receive`, advanced by the payload that it got.
    Payload(Segment),
}

/// Operations that have been posted, and whose completion has not been polled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unfinished {
    /// At most [`MAX_WRITES`].
    pub writes: usize,
    /// At most [`MAX_PAYLOADS`].
    pub sends: usize,
    /// At most [`MAX_PAYLOADS`].
    pub receives: usize,
}

/// Two reliable queue pairs to one peer: one for one-sided writes, and one for payloads.
///
/// Each end has an *outbox* and an *inbox* of one size, and a write copies a range of the outbox
/// to the same range of the peer's inbox. Payloads have a queue pair of their own because each
/// takes the oldest posted receive, and so does a write with an immediate.
///
/// The descriptor is readable while there are events. After any error, only [`read`](Self::read) and [`destroy`](Self::destroy) are of use.
pub trait QueuePairs: AsFd + Send + 'static {
    /// What to tell the peer.
    fn endpoint(&self) -> Endpoint;
    /// Makes both queue pairs ready to receive from `peer`, and to send to it.
    fn connect(&mut self, peer: &Endpoint) -> io::Result<()>;

    /// Copies `bytes` into the outbox. A write reads the outbox at any time until it has finished.
    fn stage(&mut self, offset: usize, bytes: &[u8]);
    /// Copies from the inbox. The bytes of a write that is under way come in any order.
    fn read(&self, offset: usize, bytes: &mut [u8]);
    /// Posts a write. The peer gets a completion only if there is an `immediate`, and this end only
    /// if it is to `confirm`, or else once in [`WRITES_PER_COMPLETION`].
    fn write(
        &mut self,
        range: Range<usize>,
        immediate: Option<u32>,
        confirm: bool,
    ) -> io::Result<()>;

    /// Whether the device can read `payload` where it is: in the node's arena.
    fn is_registered(&self, payload: &[u8]) -> bool;
    /// Posts a registered `payload` for the peer's oldest receive, and keeps it until the device
    /// has let go.
    fn send(&mut self, payload: Slice) -> io::Result<()>;
    /// Posts a copy of up to a segment's bytes. There is one buffer for this, so no send may be
    /// unfinished.
    fn send_copy(&mut self, payload: &[u8]) -> io::Result<()>;
    /// Posts the spare bytes of `target`. It comes back from `poll` or `destroy`, even on an error.
    fn receive(&mut self, target: Segment) -> io::Result<()>;

    /// Takes completions, up to the next that brings something. It makes no system call.
    fn poll(&mut self) -> io::Result<Option<Arrival>>;
    /// What the device has yet to finish.
    fn unfinished(&self) -> Unfinished;
    /// Asks for one event, at the next completion. Poll after this, for those that came before.
    fn arm(&mut self) -> io::Result<()>;
    /// Takes the events that have been raised.
    fn take_events(&mut self);

    /// Ends every operation, and returns the targets of the unfinished receives, oldest first.
    /// It fails if the device does not let go of them, and they are then leaked.
    fn destroy(&mut self) -> io::Result<VecDeque<Segment>>;
}
