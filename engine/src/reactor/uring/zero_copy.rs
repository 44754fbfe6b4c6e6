//! Which sends go without a copy, and what their two kinds of completion mean.

use std::io;

use io_uring::cqueue;

use super::entries::Features;
use crate::reactor::completion::{Path, SocketId};
use crate::reactor::options::ZeroCopy;
use crate::reactor::socket::{Op, Socket};
use crate::reactor::sockets::Sockets;
use crate::reactor::zero_copy_pins::PinId;

/// Below this a copy is cheaper than pinning pages and reaping a notification.
const PAYS_FROM_BYTES: usize = 16 * 1024;

/// Smaller sends are copied even when forced, so that a bare head is not pinned until the peer's
/// delayed acknowledgement.
const FORCED_FROM_BYTES: usize = 1024;

/// In a notification's result.
const WAS_COPIED: i32 = 1 << 31;

pub(super) struct ZeroCopyPolicy(ZeroCopy);

impl ZeroCopyPolicy {
    pub(super) fn new(setting: ZeroCopy, features: Features) -> Self {
        Self(match setting {
            // `Auto` needs the report, to stop when the kernel copies anyway.
            ZeroCopy::Auto if !features.zero_copy_report => ZeroCopy::Never,
            setting => setting,
        })
    }

    /// Whether the rest of the socket's send should go without a copy.
    pub(super) fn suits(&self, socket: &mut Socket) -> bool {
        let least_bytes = match self.0 {
            ZeroCopy::Auto => PAYS_FROM_BYTES,
            ZeroCopy::Always => FORCED_FROM_BYTES,
            ZeroCopy::Never => return false,
        };
        socket.outgoing.vectors.bytes() >= least_bytes
            && socket.outgoing.is_of_slices()
            && *socket
                .zero_copy
                .get_or_insert_with(|| self.0 == ZeroCopy::Always || !is_on_loopback(&socket.fd))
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
            if result & WAS_COPIED != 0
                && self.0 == ZeroCopy::Auto
                && let Some(socket) = sockets.get(id)
            {
                socket.zero_copy = Some(false);
            }
        } else if matches!(-result, libc::ENOMEM | libc::ENOBUFS | libc::EOPNOTSUPP) {
            // The locked-memory limit or the socket's kind forbids it, and a copy will do.
            sockets[id].zero_copy = Some(false);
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
