//! Decides when an ordinary system call beats the ring.
//!
//! The ring costs more than a plain call for one operation and less for many. So plain calls serve
//! only a streak of small transfers on very few sockets. Any other traffic ends the streak.

use super::completion::SocketId;
use super::wait::Pace;

/// Above this, a transfer is traffic to be batched rather than a message that someone waits for.
const SMALL_BYTES: usize = 16 * 1024;

/// Longer than the streaks that occur by chance among many busy sockets.
const STREAK_TRANSFERS: u32 = 8;

/// Two, which covers a relay. No more, because a core that sleeps enters the ring anyway, and that
/// call can submit its sends too.
const SOCKETS_WHILE_SLEEPING: usize = 2;

/// Four, because each poll reads every one of them, and more would delay the one with a message.
const SOCKETS_WHILE_SPINNING: usize = 4;

/// How many spinning polls try a receive directly. That outlasts a round trip within a rack, and
/// after it an idle core makes no more system calls.
pub(super) const SPIN_BUDGET_POLLS: u32 = 512;

#[derive(Default)]
pub(super) struct DirectCallPolicy {
    sleeping: Streak<SOCKETS_WHILE_SLEEPING>,
    spinning: Streak<SOCKETS_WHILE_SPINNING>,
}

impl DirectCallPolicy {
    #[inline]
    pub(super) fn record(&mut self, socket: SocketId, bytes: usize) {
        if bytes > SMALL_BYTES {
            (self.sleeping.transfers, self.spinning.transfers) = (0, 0);
        } else {
            self.sleeping.record(socket);
            self.spinning.record(socket);
        }
    }

    /// Whether a transfer of `bytes` on `socket` should be a direct call.
    #[inline]
    pub(super) fn includes(&self, socket: SocketId, bytes: usize, pace: Pace) -> bool {
        bytes <= SMALL_BYTES
            && match pace {
                Pace::Sleeping => self.sleeping.includes(socket),
                Pace::Spinning => self.spinning.includes(socket),
            }
    }
}

/// The last `N` sockets to join, and the transfers since the last of them did.
struct Streak<const N: usize> {
    sockets: [u64; N],
    transfers: u32,
}

impl<const N: usize> Default for Streak<N> {
    fn default() -> Self {
        Self {
            sockets: [u64::MAX; N],
            transfers: 0,
        }
    }
}

impl<const N: usize> Streak<N> {
    #[inline]
    fn has(&self, socket: SocketId) -> bool {
        let (newest, older) = (self.sockets[0], &self.sockets[1..]);
        newest == socket.key() || older.contains(&socket.key())
    }

    #[inline]
    fn record(&mut self, socket: SocketId) {
        if self.has(socket) {
            self.transfers = self.transfers.saturating_add(1);
        } else {
            self.sockets.copy_within(..N - 1, 1);
            self.sockets[0] = socket.key();
            self.transfers = 0;
        }
    }

    #[inline]
    fn includes(&self, socket: SocketId) -> bool {
        self.transfers >= STREAK_TRANSFERS && self.has(socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_transfers_among(sockets: u32) -> DirectCallPolicy {
        let mut policy = DirectCallPolicy::default();
        for turn in 0..120 {
            policy.record(SocketId::new(turn / 2 % sockets, 0), 64);
        }
        policy
    }

    #[test]
    fn two_sockets_go_direct_while_sleeping_and_four_while_spinning() {
        let socket = SocketId::new(1, 0);
        for (pace, most) in [(Pace::Sleeping, 2), (Pace::Spinning, 4)] {
            assert!(small_transfers_among(most).includes(socket, 64, pace));
            assert!(!small_transfers_among(most + 1).includes(socket, 64, pace));
        }
    }

    #[test]
    fn a_large_transfer_is_left_out_and_ends_the_streak() {
        let socket = SocketId::new(0, 0);
        for pace in [Pace::Sleeping, Pace::Spinning] {
            let mut policy = small_transfers_among(1);
            assert!(policy.includes(socket, SMALL_BYTES, pace));
            assert!(!policy.includes(socket, SMALL_BYTES + 1, pace));
            policy.record(socket, SMALL_BYTES + 1);
            assert!(!policy.includes(socket, 64, pace));
        }
    }
}
