//! Decides when an ordinary system call beats the ring.
//!
//! The ring costs more than a plain call for one operation and less for many. So plain calls serve
//! only a conversation: a run of small transfers on very few sockets. Any other traffic ends it.

use super::{Pace, SocketId};

/// Above this, a transfer is traffic to be batched rather than a message that someone waits for.
const SMALL_BYTES: usize = 16 * 1024;

/// Longer than the runs that occur by chance among many busy sockets.
const RUN_TRANSFERS: u32 = 8;

/// A core that sleeps enters the kernel anyway, and that call can take its sends along. Two, so that
/// a relay has a conversation.
const SOCKETS_WHILE_SLEEPING: usize = 2;

/// Each poll asks every one of them, so more would delay the one that has a message.
const SOCKETS_WHILE_SPINNING: usize = 4;

/// How many spinning polls ask the socket itself for the next message. That outlasts a round trip
/// within a rack, and then an idle core makes no more system calls.
pub(super) const PATIENCE_POLLS: u32 = 512;

#[derive(Default)]
pub(super) struct Conversation {
    sleeping: Run<SOCKETS_WHILE_SLEEPING>,
    spinning: Run<SOCKETS_WHILE_SPINNING>,
}

impl Conversation {
    pub(super) fn record(&mut self, socket: SocketId, bytes: usize) {
        if bytes > SMALL_BYTES {
            (self.sleeping.transfers, self.spinning.transfers) = (0, 0);
        } else {
            self.sleeping.record(socket);
            self.spinning.record(socket);
        }
    }

    /// Whether a transfer of `bytes` on `socket` would carry the conversation on.
    pub(super) fn includes(&self, socket: SocketId, bytes: usize, pace: Pace) -> bool {
        bytes <= SMALL_BYTES
            && match pace {
                Pace::Sleeping => self.sleeping.includes(socket),
                Pace::Spinning => self.spinning.includes(socket),
            }
    }
}

/// The last `N` sockets to join, and the transfers since the last of them did.
struct Run<const N: usize> {
    sockets: [Option<SocketId>; N],
    transfers: u32,
}

impl<const N: usize> Default for Run<N> {
    fn default() -> Self {
        Self {
            sockets: [None; N],
            transfers: 0,
        }
    }
}

impl<const N: usize> Run<N> {
    fn record(&mut self, socket: SocketId) {
        if self.sockets.contains(&Some(socket)) {
            self.transfers = self.transfers.saturating_add(1);
        } else {
            self.sockets.copy_within(..N - 1, 1);
            self.sockets[0] = Some(socket);
            self.transfers = 0;
        }
    }

    fn includes(&self, socket: SocketId) -> bool {
        self.transfers >= RUN_TRANSFERS && self.sockets.contains(&Some(socket))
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
    fn two_sockets_converse_while_sleeping_and_four_while_spinning() {
        let socket = SocketId::new(1, 0);
        for (pace, most) in [(Pace::Sleeping, 2), (Pace::Spinning, 4)] {
            assert!(small_transfers_among(most).includes(socket, 64, pace));
            assert!(!small_transfers_among(most + 1).includes(socket, 64, pace));
        }
    }

    #[test]
    fn a_large_transfer_is_left_out_and_ends_it() {
        let socket = SocketId::new(0, 0);
        for pace in [Pace::Sleeping, Pace::Spinning] {
            let mut conversation = small_transfers_among(1);
            assert!(conversation.includes(socket, SMALL_BYTES, pace));
            assert!(!conversation.includes(socket, SMALL_BYTES + 1, pace));
            conversation.record(socket, SMALL_BYTES + 1);
            assert!(!conversation.includes(socket, 64, pace));
        }
    }
}
