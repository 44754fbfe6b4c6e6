//! What a handle and its core's thread share. They exchange segments, never single records.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use ringweir_engine::{Follower, Segment, Slice};

use super::losses::{Loss, Losses};
use super::notifier::{CoreState, Notifier};
use super::offer::{Offer, Offers};
use super::queue::Queue;
use super::stream::Accepted;
use super::watch::Watch;
use crate::core::Piece;
use crate::wire::frame::Form;
use crate::{CarrierKind, ChannelEvent, CoreIndex, Error, LinkId, PeerIdentity};

/// The most empty segments that a writer is lent ahead of need.
pub(super) const MAX_SPARES: usize = 32;
pub(super) const MAX_STEPS: usize = MAX_SPARES + 8;
pub(super) const MAX_PIECES: usize = 32;

/// The sizes that a writer checks by itself.
pub(super) struct Limits {
    pub(super) segment_bytes: usize,
    pub(super) record_bytes: u64,
    /// The part of a segment that small records take after a pause. It starts at another offset for
    /// each channel, so that they use different cache sets, and is as long for all.
    pub(super) staggered: Range<usize>,
}

/// An empty segment, on loan to a writer.
pub(super) struct Spare {
    pub(super) segment: Segment,
    /// How much of it the receiver wants filled.
    pub(super) seal_bytes: u32,
}

/// What a writer did, in order. Each step ends the follower of the step before.
pub(super) enum Step {
    /// It moved on to a spare, and appends records there.
    Open(Follower),
    /// It let go of its segment, and has no other yet.
    Seal,
    /// An event, and the records that follow it in the same segment.
    Event(ChannelEvent, Option<Follower>),
    /// One record that has a spare to itself.
    Whole(Slice),
    /// Records that lie in another channel's segment, and how many they are.
    Forward(Slice, Form, u32),
    /// A record that the core's thread copies into segments as they come free. It is in parts, so
    /// that the heap is freed as it goes.
    Large(VecDeque<Bytes>),
}

/// How a writer ended its channel.
#[derive(Clone, Copy)]
pub(super) enum End {
    Finished,
    Dropped,
}

/// Shared by a writer and its task.
pub(super) struct Outbox {
    pub(super) notifier: Notifier,
    pub(super) task: AtomicWaker,
    pub(super) steps: Queue<Step, MAX_STEPS>,
    pub(super) spares: Queue<Spare, MAX_SPARES>,
    /// The writer found no spare.
    pub(super) needs_spare: AtomicBool,
    /// A large record is on its way. Nothing follows until it is in segments, which bounds the heap.
    pub(super) large: AtomicBool,
    pub(super) priority: AtomicBool,
    /// Set after the last step.
    pub(super) end: OnceLock<End>,
    /// What has not left is to be discarded, whatever `end` says.
    pub(super) aborted: AtomicBool,
    /// The channel takes no more records: it is over, or its link is closing.
    pub(super) stopped: AtomicBool,
    /// Whether records that the channel never sent count among its link's losses.
    pub(super) loss: Loss,
    pub(super) outcome: OnceLock<Result<(), Error>>,
}

impl Outbox {
    /// Ends the channel behind its steps. Only the first call counts.
    pub(super) fn end(&self, end: End) {
        self.end.get_or_init(|| end);
        self.notifier.notify();
    }

    pub(super) fn new(notifier: Notifier) -> Outbox {
        Outbox {
            notifier,
            task: AtomicWaker::new(),
            steps: Queue::default(),
            spares: Queue::default(),
            needs_spare: AtomicBool::new(false),
            large: AtomicBool::new(false),
            priority: AtomicBool::new(false),
            end: OnceLock::new(),
            aborted: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            loss: Loss::default(),
            outcome: OnceLock::new(),
        }
    }
}

/// Shared by a reader and its task.
pub(super) struct Inbox {
    pub(super) notifier: Notifier,
    pub(super) task: AtomicWaker,
    pub(super) pieces: Queue<Piece, MAX_PIECES>,
    /// The task found `pieces` full, and waits to be notified.
    pub(super) queue_full: AtomicBool,
    /// Set after the last piece.
    pub(super) outcome: OnceLock<Result<(), Error>>,
    pub(super) dropped: AtomicBool,
}

impl Inbox {
    /// Nobody will read it any more.
    pub(super) fn abandon(&self) {
        self.dropped.store(true, Release);
        self.notifier.notify();
    }

    pub(super) fn new(notifier: Notifier) -> Inbox {
        Inbox {
            notifier,
            task: AtomicWaker::new(),
            pieces: Queue::default(),
            queue_full: AtomicBool::new(false),
            outcome: OnceLock::new(),
            dropped: AtomicBool::new(false),
        }
    }
}

/// The far end of a link, as it was when the link came up.
pub(super) struct Peer {
    pub(super) address: Option<SocketAddr>,
    pub(super) core: Option<CoreIndex>,
    pub(super) process: Option<crate::PeerProcess>,
    pub(super) identity: Option<PeerIdentity>,
}

/// Shared by a link's handles and its worker.
pub(super) struct LinkState {
    pub(super) id: LinkId,
    pub(super) carrier: CarrierKind,
    pub(super) label: Option<Box<str>>,
    pub(super) core: Arc<CoreState>,
    /// Set once the link is up, and followed by an update of `status`.
    pub(super) peer: OnceLock<Peer>,
    pub(super) status: Watch<LinkStatus>,
    pub(super) streams: Watch<Accepted>,
}

#[derive(Default)]
pub(super) struct LinkStatus {
    pub(super) offers: Offers,
    pub(super) losses: Losses,
    pub(super) outcome: Option<Result<(), Error>>,
}

impl LinkStatus {
    pub(super) fn next_offer(&mut self) -> Option<Result<Option<Offer>, Error>> {
        match &self.outcome {
            Some(outcome) => Some(outcome.clone().map(|()| None)),
            None => self.offers.pop().map(|offer| Ok(Some(offer))),
        }
    }
}

/// Shared by all of a node's workers and its [`Cores`](super::Cores).
#[derive(Default)]
pub(super) struct NodeStatus {
    pub(super) accepted: VecDeque<Arc<LinkState>>,
    /// The segments promised to streams. Each worker keeps a reference, and so takes no lock for it.
    pub(super) stream_segments: Arc<AtomicUsize>,
    pub(super) stopped_cores: usize,
    /// Why the first core that stopped did.
    pub(super) stopped: Option<Error>,
    /// The first failure of a core, or of a link while the cores shut down.
    pub(super) loss: Option<Error>,
}

impl NodeStatus {
    pub(super) fn next_link(&mut self) -> Option<Result<Arc<LinkState>, Error>> {
        match &self.stopped {
            Some(error) => Some(Err(error.clone())),
            None => self.accepted.pop_front().map(Ok),
        }
    }
}
