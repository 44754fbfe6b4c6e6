//! What a core tells its user, and the events that travel inside a channel.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use crate::{DialId, Error, GateId, LinkId, OutChannel, PartitionId};

/// Something that happened during [`Core::poll`](crate::Core::poll).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A link that this core dialled is up.
    #[non_exhaustive]
    Connected {
        /// The link.
        link: LinkId,
    },
    /// A peer made a link to this core. [`Core::abort_link`](crate::Core::abort_link) turns it down.
    #[non_exhaustive]
    Accepted {
        /// The new link.
        link: LinkId,
    },
    /// A peer asked for a link and got none: it is incompatible, failed TLS or met a limit.
    #[non_exhaustive]
    TurnedAway {
        /// Where it dialled from.
        peer: SocketAddr,
        /// Why it was turned away.
        error: Error,
    },
    /// A link lost its connection, and waits for a new one. Writes are taken until the queues are
    /// full. [`Resumed`](Event::Resumed) or [`Closed`](Event::Closed) follows.
    #[non_exhaustive]
    Interrupted {
        /// The link.
        link: LinkId,
        /// How the connection was lost.
        error: Error,
    },
    /// A link lost its connection and has a new one. Nothing was lost or repeated.
    #[non_exhaustive]
    Resumed {
        /// The link.
        link: LinkId,
    },
    /// A link is over. Its gates still hold what had arrived.
    #[non_exhaustive]
    Closed {
        /// The link.
        link: LinkId,
        /// `Ok` after a close in which everything that this end had queued arrived.
        result: Result<(), Error>,
    },
    /// The peer wants to send on a channel that this end has not declared. Put the name in a gate,
    /// or call [`Core::refuse_offer`](crate::Core::refuse_offer).
    #[non_exhaustive]
    Offered {
        /// The link.
        link: LinkId,
        /// The channel's name.
        name: Arc<str>,
    },
    /// The peer wants to receive on a channel that this end has not declared. Put the name in a
    /// partition, or call [`Core::refuse_request`](crate::Core::refuse_request).
    #[non_exhaustive]
    Requested {
        /// The link.
        link: LinkId,
        /// The channel's name.
        name: Arc<str>,
    },
    /// Something reached a gate. No further event comes for what is left unread.
    #[non_exhaustive]
    Readable {
        /// The gate.
        gate: GateId,
    },
    /// A write that was refused is worth trying again.
    #[non_exhaustive]
    Writable {
        /// The channel's partition.
        partition: PartitionId,
        /// The channel that had refused.
        channel: OutChannel,
    },
    /// The sending end of a channel is over.
    #[non_exhaustive]
    Finished {
        /// The channel.
        channel: OutChannel,
        /// Its link.
        link: LinkId,
        /// Its name.
        name: Arc<str>,
        /// `Ok` when it was finished and all of it reached the receiver's gate.
        result: Result<(), Error>,
    },
    /// The watchdog found a channel with a backlog and no credit. Raised at both ends, once for
    /// each cause of a stall.
    #[non_exhaustive]
    Stalled {
        /// The channel's link.
        link: LinkId,
        /// The channel's name.
        name: Arc<str>,
        /// Which end of the channel this is.
        direction: Direction,
        /// Why no credit comes.
        cause: StallCause,
    },
    /// A [`CoreWaker`](crate::CoreWaker) was used.
    Woken,
    /// A dial from [`Core::keep_connected`](crate::Core::keep_connected) has a new link, which
    /// raises this in place of `Connected`. What the peer sent since the last link is not on it.
    #[non_exhaustive]
    DialConnected {
        /// The dial.
        dial: DialId,
        /// Its new link, which has no channels yet.
        link: LinkId,
    },
    /// A dial from [`Core::keep_connected`](crate::Core::keep_connected) could not make a link, and
    /// will try again.
    #[non_exhaustive]
    DialFailed {
        /// The dial.
        dial: DialId,
        /// Why this attempt failed.
        error: Error,
    },
}

/// Which end of a channel a core holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// The sending end.
    Out,
    /// The receiving end.
    In,
}

/// Why a channel gets no credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StallCause {
    /// Records wait in the gate.
    ConsumerNotReading,
    /// Everything was read, but retained or forwarded records keep the segments.
    SegmentsHeld,
    /// The gate has no segment for this channel.
    PoolExhausted,
    /// Nothing has come from the peer.
    PeerSilent,
}

impl StallCause {
    /// Never 0, which stands for no stall in the metrics.
    pub(crate) fn code(self) -> u8 {
        self as u8 + 1
    }

    pub(crate) fn from_code(code: u8) -> Option<StallCause> {
        use StallCause::*;
        [ConsumerNotReading, SegmentsHeld, PoolExhausted, PeerSilent]
            .into_iter()
            .find(|cause| cause.code() == code)
    }
}

impl fmt::Display for StallCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            StallCause::ConsumerNotReading => "consumer not reading",
            StallCause::SegmentsHeld => "segments held by the user",
            StallCause::PoolExhausted => "pool exhausted",
            StallCause::PeerSilent => "peer silent",
        })
    }
}

/// A small message that travels among a channel's records and needs no segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChannelEvent {
    /// Event time has reached this value.
    Watermark(i64),
    /// A barrier that blocks nothing. Sent with priority, it is Flink's unaligned barrier.
    /// [`Partition::barrier`](crate::Partition::barrier) sends an aligned one.
    Barrier(u64),
    /// The application's own.
    User(UserEvent),
    /// This many records and events are missing here, because a broadcast
    /// [skipped](crate::Partition::set_skip_laggards) this channel while it was full. Two of these
    /// in a row add up. A relay can emit one to pass a gap on.
    #[non_exhaustive]
    Skipped {
        /// Whole records.
        records: u64,
        /// Events of the other kinds.
        events: u64,
    },
}

impl ChannelEvent {
    /// A [`Skipped`](Self::Skipped) event, for a program that has left records out by itself.
    pub fn skipped(records: u64, events: u64) -> ChannelEvent {
        ChannelEvent::Skipped { records, events }
    }
}

/// The bytes of a [`ChannelEvent::User`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UserEvent {
    len: u8,
    bytes: [u8; UserEvent::MAX_LEN],
}

impl UserEvent {
    /// The most bytes that an event carries.
    pub const MAX_LEN: usize = 32;

    /// Copies `bytes` into an event.
    ///
    /// # Errors
    /// If there are more than [`MAX_LEN`](Self::MAX_LEN).
    pub fn new(bytes: &[u8]) -> Result<UserEvent, Error> {
        let mut event = UserEvent {
            len: bytes.len() as u8,
            bytes: [0; Self::MAX_LEN],
        };
        let Some(room) = event.bytes.get_mut(..bytes.len()) else {
            return Err(Error::usage(format!(
                "an event of {} bytes is over the limit of {}. Send it as a record",
                bytes.len(),
                Self::MAX_LEN
            )));
        };
        room.copy_from_slice(bytes);
        Ok(event)
    }
}

impl Deref for UserEvent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl AsRef<[u8]> for UserEvent {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for UserEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UserEvent(b\"{}\")", self.escape_ascii())
    }
}
