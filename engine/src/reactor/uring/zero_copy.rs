//! Which sends go without a copy, and what their two kinds of completion mean.

use std::io;

use io_uring::cqueue;

use super::entries::Features;
use crate::reactor::backoff::Backoff;
use crate::reactor::completion::{Path, SocketId};
use crate::reactor::options::ZeroCopy;
use crate::reactor::socket::{Op, Socket};
use crate::reactor::sockets::Sockets;
use crate::reactor::zero_copy_pins::PinId;

/// Below this a copy is cheaper than pinning pages and reaping a notification.
const PAYS_FROM_BYTES: usize = 16 * 1024;

/// The least mean size of a send's slices. The socket's buffer is charged every page that a slice
/// touches, so smaller ones would shrink what TCP can have in flight.
const PAYS_FROM_MEAN_BYTES: usize = 12 * 1024;

/// Smaller sends are copied even when forced.
const FORCED_FROM_BYTES: usize = 1024;

/// In a notification's result.
const WAS_COPIED: i32 = 1 << 31;

/// How the next part of a send goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Copy,
    /// Only so many vectors, which must not be pinned. Zero copy follows for the rest.
    CopyFirst(usize),
    ZeroCopy,
}

pub(super) struct ZeroCopyPolicy(ZeroCopy);

impl ZeroCopyPolicy {
    pub(super) fn new(setting: ZeroCopy, features: Features) -> Self {
        Self(match setting {
            // `Auto` needs the report, to stop when the kernel copies anyway.
            ZeroCopy::Auto if !features.zero_copy_report => ZeroCopy::Never,
            setting => setting,
        })
    }

    #[inline]
    pub(super) fn method(&self, socket: &mut Socket) -> Method {
        let (least_bytes, least_mean_bytes) = match self.0 {
            ZeroCopy::Auto => (PAYS_FROM_BYTES, PAYS_FROM_MEAN_BYTES),
            ZeroCopy::Always => (FORCED_FROM_BYTES, 0),
            ZeroCopy::Never => return Method::Copy,
        };
        let vectors = &socket.outgoing.vectors;
        if vectors.bytes() < least_bytes {
            return Method::Copy;
        }
        let backoff = socket.zero_copy.get_or_insert_with(|| {
            match self.0 == ZeroCopy::Auto && is_on_loopback(&socket.fd) {
                true => Backoff::Never,
                false => Backoff::NONE,
            }
        });
        if matches!(backoff, Backoff::Never) {
            return Method::Copy;
        }
        let (count, bytes) = vectors.tail_within(socket.outgoing.pinnable_bytes());
        if bytes < least_bytes.max(count * least_mean_bytes) || !backoff.admits() {
            return Method::Copy;
        }
        match vectors.count() - count {
            0 => Method::ZeroCopy,
            first => Method::CopyFirst(first),
        }
    }

    /// Takes a send's result or its notification, and returns the socket that it concerns.
    pub(super) fn reap(
        &self,
        sockets: &mut Sockets,
        pin: PinId,
        completion: &cqueue::Entry,
    ) -> SocketId {
        let id = sockets.pins.socket(pin);
        let (result, flags) = (completion.result(), completion.flags());
        if cqueue::notif(flags) {
            if let Some(backoff) = sockets.get(id).and_then(|socket| socket.zero_copy.as_mut()) {
                backoff.on_report(result & WAS_COPIED == 0 || self.0 == ZeroCopy::Always);
            }
        } else if matches!(-result, libc::ENOMEM | libc::ENOBUFS | libc::EOPNOTSUPP) {
            // The socket's kind forbids it for good, or the locked-memory limit does for now.
            match &mut sockets[id].zero_copy {
                Some(backoff) if -result != libc::EOPNOTSUPP => backoff.on_report(false),
                backoff => *backoff = Some(Backoff::Never),
            }
            sockets.repeat(id, Op::Send);
        } else {
            let sent = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
            sockets.on_sent(id, sent, Path::ZeroCopy);
        }
        // A result announces its notification, if one is to come, even when it is an error.
        if !cqueue::more(flags) {
            sockets.release_pin(pin);
        }
        id
    }
}

/// Loopback always copies.
fn is_on_loopback(socket: &socket2::Socket) -> bool {
    let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket());
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
}
