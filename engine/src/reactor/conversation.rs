//! Decides when an ordinary system call beats the ring.
//!
//! The ring costs more than a plain call for one operation and less for many. So plain calls serve
//! only a conversation: a run of small transfers on very few sockets. Any other traffic ends it.

use super::SocketId;

/// Above this, a transfer is traffic to be batched rather than a message that someone waits for.
const SMALL_BYTES: usize = 2048;

/// Longer than the runs that occur by chance among many busy sockets.
const RUN_TRANSFERS: u32 = 8;

/// How many spinning polls ask the socket itself for the next message. That outlasts a round trip
/// within a rack, and then an idle core makes no more system calls.
pub(super) const PATIENCE_POLLS: u32 = 512;

#[derive(Default)]
pub(super) struct Conversation {
    /// Two, so that a relay has one.
    sockets: [Option<SocketId>; 2],
    transfers: u32,
}

impl Conversation {
    pub(super) fn record(&mut self, socket: SocketId, bytes: usize) {
        if bytes > SMALL_BYTES {
            self.transfers = 0;
        } else if self.sockets.contains(&Some(socket)) {
            self.transfers = self.transfers.saturating_add(1);
        } else {
            self.sockets = [Some(socket), self.sockets[0]];
            self.transfers = 0;
        }
    }

    /// Whether a transfer of `bytes` on `socket` would carry the conversation on.
    pub(super) fn includes(&self, socket: SocketId, bytes: usize) -> bool {
        self.transfers >= RUN_TRANSFERS
            && bytes <= SMALL_BYTES
            && self.sockets.contains(&Some(socket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_transfers_among(sockets: u32) -> Conversation {
        let mut conversation = Conversation::default();
        for turn in 0..120 {
            conversation.record(SocketId::new(turn / 2 % sockets, 0), 64);
        }
        conversation
    }

    #[test]
    fn two_sockets_converse_and_three_do_not() {
        let socket = SocketId::new(1, 0);
        assert!(small_transfers_among(2).includes(socket, 64));
        assert!(!small_transfers_among(3).includes(socket, 64));
    }

    #[test]
    fn a_large_transfer_is_left_out_and_ends_it() {
        let socket = SocketId::new(0, 0);
        let mut conversation = small_transfers_among(1);
        assert!(!conversation.includes(socket, SMALL_BYTES + 1));
        conversation.record(socket, SMALL_BYTES + 1);
        assert!(!conversation.includes(socket, 64));
    }
}
