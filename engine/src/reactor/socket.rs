//! One socket: its descriptor, its operations and how far each has come.

use std::ops::{Index, IndexMut};

use super::backoff::Backoff;
use super::completion::{Completion, SocketId};
use super::transfer::{Incoming, Outgoing};
use super::watcher::Watcher;
use super::zero_copy_pins::PinId;

/// What a socket can have in flight, one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Send,
    Receive,
    /// Accepting or connecting.
    Establish,
}

impl Op {
    pub(super) const ALL: [Self; 3] = [Self::Send, Self::Receive, Self::Establish];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    /// Queued for the driver's next turn.
    Due,
    /// Waiting for epoll or the timer. The kernel holds no buffer.
    Parked,
    /// The kernel's, buffers and all, until its completion is reaped.
    InRing {
        user_data: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Listener,
    /// No socket, but the set of descriptors that the caller watches.
    Watcher,
    Connecting,
    Stream,
}

/// What is known of the bytes that wait to be read, so that epoll can spare a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Likely,
    /// The last read came up short, so another would be wasted.
    Drained,
    /// Always read: an end, an error or urgent data is queued, and a short read may stop before it.
    Exceptional,
}

pub(super) struct Socket {
    pub(super) id: SocketId,
    /// A stream stays in blocking mode, as the ring needs; direct calls pass `MSG_DONTWAIT`.
    pub(super) fd: socket2::Socket,
    /// What the ring polls in place of a listener, or a watcher's set.
    pub(super) proxy: Option<Watcher>,
    pub(super) role: Role,
    stages: [Stage; 3],
    /// Closed by the caller, and kept only until the kernel lets go.
    pub(super) closed: bool,
    pub(super) outgoing: Outgoing,
    pub(super) incoming: Incoming,
    pub(super) input: Input,
    /// Spinning polls left in which the receive may be tried directly.
    pub(super) spin_budget: u32,
    /// `None` until the first large send.
    pub(super) zero_copy: Option<Backoff>,
    /// The pin of the send in flight.
    pub(super) pin: Option<PinId>,
    pub(super) open_pins: u32,
}

impl Socket {
    pub(super) fn new(id: SocketId, fd: socket2::Socket, role: Role) -> Self {
        Self {
            id,
            fd,
            proxy: None,
            role,
            stages: [Stage::Idle; 3],
            closed: false,
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            input: Input::Likely,
            spin_budget: 0,
            zero_copy: None,
            pin: None,
            open_pins: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.stages == [Stage::Idle; 3]
    }

    /// Ends the receive, which has read `bytes`.
    #[inline(always)]
    pub(super) fn complete_receive(&mut self, bytes: usize) -> Completion {
        let is_short = (1..self.incoming.vectors.window_bytes()).contains(&bytes);
        self.expect_input(if is_short {
            Input::Drained
        } else {
            Input::Likely
        });
        self[Op::Receive] = Stage::Idle;
        self.incoming.finish(bytes).complete(self.id, Ok(bytes))
    }

    #[inline]
    pub(super) fn expect_input(&mut self, input: Input) {
        if self.input != Input::Exceptional {
            self.input = input;
        }
    }
}

impl Index<Op> for Socket {
    type Output = Stage;

    fn index(&self, op: Op) -> &Stage {
        &self.stages[op as usize]
    }
}

impl IndexMut<Op> for Socket {
    fn index_mut(&mut self, op: Op) -> &mut Stage {
        &mut self.stages[op as usize]
    }
}
