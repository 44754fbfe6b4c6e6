//! Which sends go without a copy, and what their two kinds of completion mean.

use std::io;

use io_uring::cqueue;

use super::Features;
use crate::reactor::completion::Path;
use crate::reactor::loans::LoanId;
use crate::reactor::socket::{Op, Socket};
use crate::reactor::sockets::Sockets;
use crate::reactor::{SocketId, ZeroCopy};

/// Below this a copy is cheaper than pinning pages and reaping a notification.
const PAYS_FROM_BYTES: usize = 16 * 1024;

/// Even when forced, a bare head is not kept waiting for the peer's delayed acknowledgement.
const FORCED_FROM_BYTES: usize = 1024;

/// In a notification's result.
const WAS_COPIED: i32 = 1 << 31;

pub(super) struct ZeroCopyPolicy(ZeroCopy);

impl ZeroCopyPolicy {
    pub(super) fn new(setting: ZeroCopy, features: Features) -> Self {
        Self(match setting {
            // There would be no telling when it only costs.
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

    /// Takes a send's result or its notification, and gives the socket that it concerns.
    pub(super) fn reap(
        &self,
        sockets: &mut Sockets,
        loan: LoanId,
        completion: &cqueue::Entry,
    ) -> SocketId {
        let id = sockets.loans.socket(loan);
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
            sockets.release_loan(loan);
        }
        id
    }
}

/// Loopback always copies.
fn is_on_loopback(socket: &socket2::Socket) -> bool {
    let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket());
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
}
