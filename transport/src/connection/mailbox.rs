//! What other threads can reach of each core, and what cores hand to each other.

use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ringweir_engine::{Mailbox, Waker};

use super::local::PipeEnd;
use crate::io::{DetachedSocket, Resolved};
use crate::metrics::counters::CoreCells;
use crate::time::Time;
use crate::wire::hello::Hello;
use crate::{CoreIndex, Error};

/// The most connections and local links that can wait for one core.
const MAILBOX_CAPACITY: usize = 1024;

pub(crate) enum Mail {
    Connection(Handover),
    Pipe { end: PipeEnd, from: CoreIndex },
    Process(super::ipc::Request),
    Resolved(Resolved),
}

/// A connection whose hello asked for another core than the one that accepted it.
pub(crate) struct Handover {
    pub(super) socket: DetachedSocket,
    pub(super) hello: Hello,
    pub(super) peer: SocketAddr,
    pub(super) since: Time,
}

/// One core's place in its node. It outlives the cores that take it.
pub(crate) struct CoreSlot {
    pub(crate) mailbox: Mailbox<Box<Mail>>,
    pub(crate) counters: Arc<CoreCells>,
    /// A thread holds this core.
    pub(crate) taken: AtomicBool,
    /// A `CoreWaker` was used, and the core has not yet raised its event.
    pub(crate) woken: AtomicBool,
}

/// The slots of a node's cores. Clones share them.
#[derive(Clone)]
pub(crate) struct CoreSlots(Arc<[CoreSlot]>);

impl CoreSlots {
    pub(crate) fn new(cores: usize) -> Result<CoreSlots, Error> {
        let slot = |_| {
            let waker = Waker::new().map_err(|error| Error::host("make a core's waker", error))?;
            Ok(CoreSlot {
                mailbox: Mailbox::new(MAILBOX_CAPACITY, waker),
                counters: Arc::default(),
                taken: AtomicBool::new(false),
                woken: AtomicBool::new(false),
            })
        };
        let slots: Result<_, Error> = (0..cores).map(slot).collect();
        slots.map(CoreSlots)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &CoreSlot> {
        self.0.iter()
    }

    /// For an index that a user or a peer chose.
    pub(crate) fn get(&self, index: CoreIndex) -> Result<&CoreSlot, Error> {
        self.0.get(index.0).ok_or_else(|| {
            let cores = self.len();
            Error::usage(format!(
                "there is no core {index}: the node has {cores}. Set ringweir.cores for more"
            ))
        })
    }
}

impl Index<CoreIndex> for CoreSlots {
    type Output = CoreSlot;

    fn index(&self, index: CoreIndex) -> &CoreSlot {
        &self.0[index.0]
    }
}
