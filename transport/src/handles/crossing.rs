//! What a handle and its core's thread share. Segments cross here, and single records never do.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use crossbeam_queue::ArrayQueue;
use ringweir_engine::{Follower, Segment, Slice};

use super::Offer;
use super::bell::{Bell, Door};
use super::watch::Watch;
use crate::wire::frame::Form;
use crate::{ChannelEvent, CoreIndex, Error, LinkId, PeerIdentity};

/// The most empty segments that a writer is lent ahead of need.
pub(super) const MAX_SPARES: usize = 32;
const MAX_STEPS: usize = MAX_SPARES + 8;
const MAX_DELIVERIES: usize = 32;

/// An empty segment, on loan to a writer.
pub(super) struct Spare {
    pub(super) segment: Segment,
    /// How much of it the receiver wants filled.
    pub(super) seal_bytes: u32,
}

/// What a writer did, in order. No record is added to the follower of an earlier step.
pub(super) enum Step {
    /// It moved on to a spare, and appends records there.
    Open(Follower),
    /// It let go of its segment, and has no other yet.
    Seal,
    /// An event, and the records that follow it in the same segment.
    Event(ChannelEvent, Option<Follower>),
    /// One record that has a spare to itself.
    Whole(Slice),
    /// A record that the core's thread copies into segments as they come free.
    Large(Bytes),
}

/// Between a writer and its core.
pub(super) struct Outbox {
    pub(super) bell: Bell,
    pub(super) task: AtomicWaker,
    pub(super) steps: ArrayQueue<Step>,
    pub(super) spares: ArrayQueue<Spare>,
    /// The writer found no spare.
    pub(super) starved: AtomicBool,
    /// A large record is on its way. Nothing follows until it is in segments, which bounds the heap.
    pub(super) large: AtomicBool,
    /// No step follows: the channel was finished, or with `false` its writer was dropped.
    pub(super) finished: OnceLock<bool>,
    pub(super) outcome: OnceLock<Result<(), Error>>,
}

impl Outbox {
    pub(super) fn new(bell: Bell) -> Outbox {
        Outbox {
            bell,
            task: AtomicWaker::new(),
            steps: ArrayQueue::new(MAX_STEPS),
            spares: ArrayQueue::new(MAX_SPARES),
            starved: AtomicBool::new(false),
            large: AtomicBool::new(false),
            finished: OnceLock::new(),
            outcome: OnceLock::new(),
        }
    }
}

pub(super) enum Delivery {
    /// Packed records have been checked: none overruns the slice.
    Data(Slice, Form),
    Event(ChannelEvent),
}

/// Between a core and a reader.
pub(super) struct Inbox {
    pub(super) bell: Bell,
    pub(super) task: AtomicWaker,
    pub(super) deliveries: ArrayQueue<Delivery>,
    /// The core found `deliveries` full, and waits for the bell.
    pub(super) jammed: AtomicBool,
    /// What the gate still held when the core stopped. It comes after `deliveries`.
    pub(super) leftovers: Mutex<VecDeque<Delivery>>,
    /// Set after the last delivery.
    pub(super) outcome: OnceLock<Result<(), Error>>,
    pub(super) abandoned: AtomicBool,
}

impl Inbox {
    pub(super) fn new(bell: Bell) -> Inbox {
        Inbox {
            bell,
            task: AtomicWaker::new(),
            deliveries: ArrayQueue::new(MAX_DELIVERIES),
            jammed: AtomicBool::new(false),
            leftovers: Mutex::default(),
            outcome: OnceLock::new(),
            abandoned: AtomicBool::new(false),
        }
    }
}

/// The far end of a link, as it was when the link came up.
pub(super) struct Peer {
    pub(super) address: Option<SocketAddr>,
    pub(super) core: Option<CoreIndex>,
    pub(super) identity: Option<PeerIdentity>,
}

/// Between a link's handles and its core.
pub(super) struct LinkState {
    pub(super) id: LinkId,
    pub(super) door: Arc<Door>,
    /// Set once the link is up, and followed by an update of `news`.
    pub(super) peer: OnceLock<Peer>,
    pub(super) news: Watch<LinkNews>,
}

#[derive(Default)]
pub(super) struct LinkNews {
    pub(super) offers: VecDeque<Offer>,
    pub(super) outcome: Option<Result<(), Error>>,
}

/// Between all of a node's cores and its [`Cores`](super::Cores).
#[derive(Default)]
pub(super) struct NodeNews {
    pub(super) accepted: VecDeque<Arc<LinkState>>,
    pub(super) stopped_cores: usize,
    /// Why the first core that stopped did.
    pub(super) stopped: Option<Error>,
    /// The first failure of a core, or of a link while the cores shut down.
    pub(super) loss: Option<Error>,
}
