//! All that a core asks of the world: a clock, random numbers and sockets.
//!
//! The kernel implements [`Io`], and so does the simulator. TLS and RDMA are each an `Io` that
//! wraps another.

mod kernel;
// The simulator uses it with no feature.
#[cfg(any(test, fuzzing, feature = "rdma"))]
mod rdma;
#[cfg(feature = "tls")]
mod tls;

use std::any::Any;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{IoCounts, Segment, Slice, SocketId};

pub(crate) use self::kernel::{Kernel, addresses_of, random_token, warn_of_accept};
#[cfg(any(test, fuzzing))]
pub(crate) use self::rdma::Fabric;
#[cfg(any(test, fuzzing, feature = "rdma"))]
pub(crate) use self::rdma::Rdma;
#[cfg(feature = "tls")]
pub(crate) use self::tls::{CurrentTls, Encrypted};
use crate::time::Time;
use crate::wire::frame::Grant;
use crate::wire::hello::Token;

/// A connection on its way from one core's I/O to another's.
pub(crate) type DetachedSocket = Box<dyn Any + Send>;

/// The outcome of looking up `host:port`.
pub(crate) struct Resolved {
    pub(crate) name: Arc<str>,
    /// Never empty.
    pub(crate) addresses: io::Result<Vec<SocketAddr>>,
}

pub(crate) type OnResolved = Box<dyn Fn(Resolved) + Send + Sync>;

/// Who is at the far end of a link, as TLS has proved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerIdentity(pub(crate) Arc<[u8]>);

impl PeerIdentity {
    /// The peer's own certificate, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.0
    }

    /// Whether a link that began with the peer `first` may resume with `now`: it must show the same
    /// certificate, or a renewal of it, which is one for the same names.
    pub(crate) fn may_resume(first: Option<&Self>, now: Option<&Self>) -> bool {
        match (first, now) {
            #[cfg(feature = "tls")]
            (Some(first), Some(now)) if first != now => now.has_names_of(first),
            _ => first == now,
        }
    }
}

/// A finished operation. Each but the last is the engine's completion of the same name.
pub(crate) enum Completion {
    Accepted {
        socket: SocketId,
        peer: SocketAddr,
    },
    Connected {
        socket: SocketId,
        result: io::Result<()>,
    },
    Sent {
        socket: SocketId,
        result: io::Result<()>,
        slices: Vec<Slice>,
    },
    Received {
        socket: SocketId,
        result: io::Result<usize>,
        targets: Vec<Segment>,
    },
    SentBytes {
        socket: SocketId,
        result: io::Result<()>,
        /// Emptied, for reuse.
        bytes: Vec<u8>,
    },
    ReceivedBytes {
        socket: SocketId,
        result: io::Result<usize>,
        bytes: Vec<u8>,
    },
    Readable {
        key: u64,
    },
    /// The peer has written a channel's credit, over RDMA.
    #[cfg(any(test, fuzzing, feature = "rdma"))]
    Granted {
        socket: SocketId,
        channel: u32,
        grant: Grant,
    },
}

/// The operations mean what the engine's reactor says of them: one send and one receive at a time
/// on a socket, and a completion for each, even after a close.
///
/// During a handshake, an error of the kind `PermissionDenied` that has no OS code says that the
/// two ends will never agree. Any other is worth another try.
pub(crate) trait Io {
    fn now(&self) -> Time;
    /// Bytes that nobody can guess.
    fn random(&mut self) -> io::Result<Token>;
    /// Looks up `host:port` without blocking, and calls `reply` on any thread.
    fn resolve(&mut self, name: Arc<str>, reply: OnResolved);

    /// Returns the address that was bound.
    fn listen(&mut self, address: SocketAddr) -> io::Result<SocketAddr>;
    fn listen_with(&mut self, listener: TcpListener) -> io::Result<SocketAddr>;
    fn stop_listening(&mut self, bound: SocketAddr);
    /// `server_name` is the name that the peer must prove, if it proves any.
    fn connect(&mut self, address: SocketAddr, server_name: Option<&str>) -> io::Result<SocketId>;
    /// Takes out a socket that has no operation in flight.
    fn detach(&mut self, socket: SocketId) -> io::Result<DetachedSocket>;
    fn adopt(&mut self, detached: DetachedSocket) -> io::Result<SocketId>;
    fn close(&mut self, socket: SocketId, abort: bool);

    fn send(&mut self, socket: SocketId, slices: Vec<Slice>);
    /// Returns how many of `bytes` it wrote at once, with no completion. The rest need a `send`.
    fn send_now(&mut self, _socket: SocketId, _bytes: &[u8]) -> io::Result<usize> {
        Ok(0)
    }
    fn receive(&mut self, socket: SocketId, targets: Vec<Segment>);
    fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>);
    /// Appends up to `at_most` bytes.
    fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize);

    /// For a descriptor that its carrier reads by itself.
    fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()>;
    fn unwatch(&mut self, fd: BorrowedFd<'_>);

    fn poll(&mut self, wait: Option<Duration>) -> io::Result<()>;
    fn next_completion(&mut self) -> Option<Completion>;
    fn prepare_to_wait(&mut self) -> io::Result<bool>;
    fn fd(&self) -> BorrowedFd<'_>;
    fn counts(&self) -> IoCounts;

    /// Has the socket take no more while it holds `bytes` that it has not yet sent.
    fn limit_unsent(&mut self, _socket: SocketId, _bytes: usize) {}

    #[cfg(any(test, fuzzing, feature = "rdma"))]
    fn local_address(&mut self, _socket: SocketId) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Fails, with the remedy, if this core can have no link over RDMA.
    fn check_rdma(&self) -> io::Result<()> {
        Err(io::Error::other(
            "this build has no RDMA. Build it with the cargo feature `rdma`",
        ))
    }

    /// Like `listen` and `connect`, for sockets whose bytes go by RDMA. Call `check_rdma` first.
    fn listen_rdma(&mut self, _address: SocketAddr) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn connect_rdma(&mut self, _address: SocketAddr) -> io::Result<SocketId> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Known once the first bytes have been received.
    fn is_rdma(&self, _socket: SocketId) -> bool {
        false
    }

    /// Takes each channel's id and credit, to write them with the socket's next send. They take
    /// effect behind its heads.
    fn add_grants(&mut self, _socket: SocketId, _grants: &mut Vec<(u32, Grant)>) {
        unreachable!("only RDMA writes credit")
    }

    /// Known once the first bytes have been received.
    fn identity(&self, _socket: SocketId) -> Option<PeerIdentity> {
        None
    }

    /// Whether every byte is copied in user space on its way through.
    fn copies(&self) -> bool {
        false
    }
}

/// Whether `error` ends a handshake for good.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

/// The error that an `Io` has put in `error`, if it has its own words. In a receive, it ends the link.
pub(crate) fn inner_error(error: &io::Error) -> Option<crate::Error> {
    error.get_ref()?.downcast_ref().cloned()
}
