//! A link: all of its state that is not one channel's.
//!
//! Every frame but a ping is numbered and kept until acknowledged, so the channels see one unbroken
//! stream, whatever happens to the connection.

mod acks;
mod decoder;
mod directory;
mod encoder;
mod end;
mod heartbeat;
mod links;
mod pairing;
mod quota;
mod read_buffer;
mod replay_log;
mod runs;
mod scheduler;

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use ringweir_engine::{PoolId, Pools};

use self::acks::AckPolicy;
pub(super) use self::acks::{ACK_DELAY, Ack};
use self::decoder::Decoder;
use self::directory::Directory;
pub(super) use self::directory::Theirs;
use self::encoder::Encoder;
pub(crate) use self::encoder::MAX_LOCAL_FRAMES;
pub(super) use self::end::ChannelEnd;
pub(super) use self::heartbeat::Heartbeat;
pub(crate) use self::links::Links;
pub(super) use self::pairing::Declared;
use self::quota::PeerQuota;
use self::read_buffer::ReadBuffer;
pub(super) use self::replay_log::Logged;
use self::replay_log::ReplayLog;
use self::runs::Runs;
use self::scheduler::{PendingGrants, Scheduler};
use super::pool::Tag;
use crate::config::Settings;
use crate::metrics::cells::LinkCells;
use crate::metrics::counters::CoreCells;
use crate::policy::flight::{Flight, Limits};
use crate::store::{Key, Members};
use crate::time::Time;
use crate::wire::frame::{Frame, Grant};
use crate::wire::label::Label;
use crate::wire::run::max_run_bytes;
use crate::{CarrierKind, CoreIndex, Direction, Error, Plan};

/// One segment for the heads that a link sends, and one for those it receives.
pub(super) const HEAD_SEGMENTS: usize = Plan::HEAD_SEGMENTS_PER_LINK as usize;
/// A send over shared memory costs little, so a writer is made to poll early and its reader starts.
const LENT_BATCH_BYTES: usize = 256 << 10;
const MANY_CONTROL_FRAMES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer {
    Remote(SocketAddr),
    Local(CoreIndex),
    /// Over shared memory, with its process id if that is known.
    Process(Option<u32>),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Peer::Remote(address) => address.fmt(f),
            Peer::Local(core) => write!(f, "core {core}"),
            Peer::Process(Some(pid)) => write!(f, "process {pid}"),
            Peer::Process(None) => f.write_str("the other process"),
        }
    }
}

/// All that the protocol knows of what carries a link.
#[derive(Clone, Copy)]
pub(crate) struct Carriage {
    /// The protocol never looks at this.
    pub(crate) kind: CarrierKind,
    /// The peer reads heads and payloads where they were written.
    pub(crate) by_reference: bool,
    /// The peer reads payloads in the core's heap, so the link's segments are placed there.
    pub(crate) lends: bool,
    /// A batch can be lost, so payloads are kept until they are acknowledged.
    pub(crate) replays: bool,
    /// Credit is written into the sender's memory, and is no frame.
    pub(crate) writes_credit: bool,
    /// The peer can vanish unnoticed.
    pub(crate) needs_heartbeat: bool,
}

impl Carriage {
    /// Batches arrive as a stream of bytes, in which the reader must find their parts.
    #[inline]
    pub(crate) fn is_stream(self) -> bool {
        !(self.by_reference | self.lends)
    }
}

/// What a handshake settled.
#[derive(Clone, Copy)]
pub(crate) struct Negotiated {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) peer_position: u64,
    pub(crate) peer_head_bytes: usize,
    pub(crate) checksums: bool,
    pub(crate) runs: bool,
    pub(crate) label: Label,
    pub(crate) skips: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Closing {
    /// This end's user closed the link, and so takes no more channels.
    pub(super) by_user: bool,
    pub(super) said_bye: bool,
    pub(super) heard_bye: bool,
    pub(super) deadline: Time,
}

pub(crate) struct Link {
    pub(super) peer: Peer,
    pub(super) carriage: Carriage,
    pub(super) up: bool,
    pub(super) checksums: bool,
    /// The peer knows the `Skipped` event.
    pub(super) knows_skips: bool,
    pub(super) pool: PoolId,
    /// The pool has its promised segments.
    pub(super) has_segments: bool,
    /// How far into their segments this link's heads start.
    stagger: usize,
    /// Frames that go ahead of the channels' queues.
    pub(super) control: VecDeque<Frame>,
    pub(super) grants: PendingGrants,
    pub(super) scheduler: Scheduler,
    pub(super) runs: Runs,
    pub(super) flight: Flight,
    /// Since when a broadcast has waited for this link, with nothing acknowledged.
    holding_up_since: Option<Time>,
    pub(super) log: ReplayLog,
    encoder: Encoder,
    pub(super) decoder: Decoder,
    pub(super) acks: AckPolicy,
    pub(super) heartbeat: Heartbeat,
    senders: Directory,
    receivers: Directory,
    /// This side's ends, for as long as they are in their tables.
    pub(super) sending: Members<Key>,
    pub(super) receiving: Members<Key>,
    /// Channels of which the peer may still hear or speak.
    pub(super) open_channels: usize,
    quota: PeerQuota,
    due: bool,
    pub(super) closing: Closing,
    label: Option<Arc<str>>,
    pub(super) cells: Arc<LinkCells>,
}

impl Link {
    fn directory(&self, end: Direction) -> &Directory {
        match end {
            Direction::Out => &self.senders,
            Direction::In => &self.receivers,
        }
    }

    fn directory_mut(&mut self, end: Direction) -> &mut Directory {
        match end {
            Direction::Out => &mut self.senders,
            Direction::In => &mut self.receivers,
        }
    }

    /// This side's `end` for a frame that carries the peer's id.
    #[inline]
    pub(super) fn partner(&self, end: Direction, id: u32) -> Result<Key, Error> {
        self.directory(end).partner(id)
    }

    fn undeclared(&self) -> usize {
        self.senders.undeclared() + self.receivers.undeclared()
    }

    /// Both ends have said goodbye and every channel has ended, so nothing can be lost any more.
    pub(super) fn is_settled(&self) -> bool {
        self.closing.said_bye
            && self.closing.heard_bye
            && self.open_channels == 0
            && self.undeclared() == 0
    }

    /// Every frame is acknowledged, in both directions.
    pub(super) fn is_drained(&self) -> bool {
        let owes_ack = self.acks.is_owed(self.decoder.position());
        self.log.is_empty() && self.control.is_empty() && !owes_ack
    }

    /// Frames wait that no batch has had room for.
    pub(super) fn is_backed_up(&self) -> bool {
        !self.control.is_empty()
            || self.scheduler.ready_channels() > 0
            || self.grants.cut_short
            || self.runs.are_waiting()
    }

    /// What the link takes now. A probe of the round trip holds back all data without priority.
    #[inline]
    pub(super) fn limits(&self, settings: &Settings, now: Time) -> Limits {
        let (batch, priority_batch) = (settings.batch_bytes, settings.priority_batch_bytes);
        let mut limits =
            (self.flight).limits(now, self.heartbeat.round_trip(), batch, priority_batch);
        if self.carriage.lends {
            limits.batch_bytes = limits.batch_bytes.min(LENT_BATCH_BYTES);
        }
        if self.heartbeat.is_probing() {
            limits.flight_bytes = 0;
        }
        limits
    }

    /// Notes that a broadcast waits for this link, and returns the time from which its peer counts
    /// as silent.
    pub(super) fn on_holding_up(&mut self, now: Time) -> Time {
        self.excuse_if_nothing_sent(now);
        let since = *self.holding_up_since.get_or_insert(now);
        match self.up {
            true => since + self.heartbeat.round_trip() + ACK_DELAY,
            false => since,
        }
    }

    /// A peer is not silent while it has been sent nothing to acknowledge.
    #[inline]
    fn excuse_if_nothing_sent(&mut self, now: Time) {
        if let Some(since) = &mut self.holding_up_since
            && self.up
            && self.log.in_flight() == 0
        {
            *since = now;
        }
    }

    #[inline]
    pub(super) fn bypasses_runs(&mut self, settings: &Settings, now: Time) -> bool {
        let has_backlog =
            || self.scheduler.unsent + self.log.payload_bytes() >= settings.batch_bytes;
        self.runs.bypass.is_on(now, has_backlog)
    }

    pub(crate) fn has_priority(&self) -> bool {
        self.flight.has_priority()
    }

    pub(super) fn has_untaken_offers(&self) -> bool {
        self.quota.offers > 0
    }

    /// Queues a channel's credit, behind the frames that are in the log.
    pub(super) fn push_credit(&mut self, channel: u32, grant: Grant, counters: &CoreCells) {
        if self.carriage.writes_credit {
            self.grants.unwritten.push((channel, grant));
        } else {
            counters.credit_frames.add(1);
            self.log.push(Frame::Credit { channel, grant }.into());
        }
    }

    /// Returns true if credit can wait for the answer to the batch that is arriving.
    pub(super) fn defer_credit_if_mid_batch(&mut self) -> bool {
        if self.decoder.is_mid_batch() {
            self.acks.defer_credit();
        }
        self.decoder.is_mid_batch()
    }

    /// Takes the pool's segments if they have come. Returns whether they just did.
    pub(super) fn take_segments(
        &mut self,
        key: Key,
        pools: &mut Pools,
        segment_bytes: usize,
    ) -> bool {
        if self.has_segments || !pools.is_ready(self.pool) {
            return false;
        }
        self.has_segments = true;
        if !self.carriage.by_reference && pools.reserve(self.pool) {
            let buffer = pools.take(self.pool, Tag::Head(key.index).encode());
            self.decoder.buffer =
                ReadBuffer::new(buffer, self.stagger, max_run_bytes(segment_bytes));
        }
        true
    }

    #[inline]
    pub(super) fn on_ack(&mut self, now: Time, position: u64) -> Result<(), Error> {
        let (frames, bytes) = (self.log.in_flight(), self.log.payload_bytes());
        let refusals = self.log.acknowledge(position)?;
        if self.log.in_flight() < frames {
            let (bytes, round_trip) = (
                bytes - self.log.payload_bytes(),
                self.heartbeat.round_trip(),
            );
            self.flight.on_acknowledged(now, bytes, round_trip);
            self.holding_up_since = None;
        }
        self.release_refusals(refusals);
        // Shrinks once drained, so that a burst of declarations costs no memory for good.
        if self.control.capacity() > MANY_CONTROL_FRAMES
            && self.control.is_empty()
            && self.log.is_empty()
        {
            self.control.shrink_to(MANY_CONTROL_FRAMES / 8);
            self.senders.shrink();
            self.receivers.shrink();
            self.log.shrink();
        }
        Ok(())
    }

    /// The queues that held the refusals shrink with them, or the quota would not see their cost.
    #[inline]
    fn release_refusals(&mut self, bytes: usize) {
        if bytes > 0 {
            self.quota.refusals -= bytes;
            if self.control.capacity() > 4 * self.control.len() + 32 {
                self.control.shrink_to(2 * self.control.len() + 32);
            }
            self.log.shrink();
        }
    }

    /// What the link counts against the core's quota.
    fn bytes_held(&self) -> usize {
        let usual = quota::FRAMES_PER_CHANNEL * self.open_channels;
        let unread = self.control.len().saturating_sub(usual) * size_of::<Frame>();
        let declared = self.senders.bytes_held() + self.receivers.bytes_held();
        self.quota.refusals + self.quota.offers + declared + unread
    }
}
