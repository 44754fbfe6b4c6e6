//! What a reactor hands back: socket handles, finished operations and counts.

use std::io;
use std::net::{SocketAddr, TcpStream};

use crate::{Segment, Slice};

/// Names one socket of one reactor. It goes stale when that socket is closed or detached.
#[derive(Copy, Clone, Eq, PartialEq, Debug, Hash)]
pub struct SocketId {
    index: u32,
    generation: u32,
}

impl SocketId {
    /// Makes a handle for a network that is only simulated.
    pub fn new(index: u32, generation: u32) -> Self {
        Self { index, generation }
    }

    /// A small number that no other open socket of the reactor has.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// As one word, which compares in one instruction.
    #[inline]
    pub(super) fn key(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index)
    }
}

/// A finished operation, with the buffers it was given.
#[derive(Debug)]
pub enum Completion {
    /// A listener took a connection.
    Accepted {
        /// The listener, which goes on accepting.
        listener: SocketId,
        /// The connection, not yet attached to any reactor.
        stream: TcpStream,
        /// Where it came from.
        peer: SocketAddr,
    },
    /// A listener could not accept, for the first time since one last did. It tries again by itself.
    AcceptFailed {
        /// Why not.
        error: io::Error,
    },
    /// A `connect` ended.
    Connected {
        /// The socket, which the caller closes on failure.
        socket: SocketId,
        /// Whether it is connected.
        result: io::Result<()>,
    },
    /// A `send` ended.
    Sent {
        /// The socket written to.
        socket: SocketId,
        /// `Ok` only if every byte was written.
        result: io::Result<()>,
        /// The caller's vector, emptied for reuse.
        slices: Vec<Slice>,
    },
    /// A `receive` ended, after one read.
    Received {
        /// The socket read from.
        socket: SocketId,
        /// The bytes read; 0 is the end of the stream.
        result: io::Result<usize>,
        /// Every target, in order, each advanced by what it got.
        targets: Vec<Segment>,
    },
    /// A `send_bytes` ended.
    SentBytes {
        /// The socket written to.
        socket: SocketId,
        /// `Ok` only if every byte was written.
        result: io::Result<()>,
        /// The caller's vector, emptied for reuse.
        bytes: Vec<u8>,
    },
    /// A `receive_bytes` ended, after one read.
    ReceivedBytes {
        /// The socket read from.
        socket: SocketId,
        /// The bytes read; 0 is the end of the stream.
        result: io::Result<usize>,
        /// The caller's vector, with what was read appended.
        bytes: Vec<u8>,
    },
    /// A watched descriptor has become readable, or has been hung up.
    Readable {
        /// What it was watched under.
        key: u64,
    },
}

/// Running totals for both directions. Each byte counts under exactly one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoCounts {
    /// System calls made to move data, accept or wait.
    pub syscalls: u64,
    /// Bytes moved by ring operations on the registered arena.
    pub fixed_bytes: u64,
    /// Bytes sent by zero-copy operations, whether or not the kernel copied them after all.
    pub zero_copy_bytes: u64,
    /// Bytes moved by plain ring operations.
    pub ring_bytes: u64,
    /// Bytes moved by ordinary system calls.
    pub direct_bytes: u64,
}

/// The way that bytes took between a buffer and a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Path {
    Fixed,
    ZeroCopy,
    Ring,
    Direct,
}

impl IoCounts {
    #[inline]
    pub(super) fn add(&mut self, path: Path, bytes: usize) {
        *match path {
            Path::Fixed => &mut self.fixed_bytes,
            Path::ZeroCopy => &mut self.zero_copy_bytes,
            Path::Ring => &mut self.ring_bytes,
            Path::Direct => &mut self.direct_bytes,
        } += bytes as u64;
    }
}
