//! The own-the-loop API: a core, and the handles that it gives out.

mod buffer;
mod channel;
mod dials;
mod dropped;
mod gate;
mod links;
mod listeners;
mod mesh;
mod partition;
mod pieces;
mod poll;
mod record;
mod write;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringweir_engine::Waker;

pub use self::buffer::{Buffer, Unsent};
use self::dials::KeptDials;
use self::dropped::{DropList, Dropped};
pub use self::gate::{Gate, Item};
pub use self::mesh::Mesh;
pub(crate) use self::mesh::{Forming, MeshPlan};
pub use self::partition::{Partition, Route};
pub(crate) use self::pieces::Piece;
pub use self::poll::{CoreWaker, Wait};
pub use self::record::{Chunk, OwnedRecord, Record};
pub use self::write::LargeRecord;
use crate::connection::{Connections, CoreSlots};
use crate::policy::hold_back::HoldBack;
use crate::protocol::Protocol;
use crate::time::Time;
use crate::{Address, CoreIndex, Error, LinkId};

/// One thread's share of a [`Node`](crate::Node): its reactor, its pools and its links.
///
/// Nothing blocks but [`poll`](Self::poll) and [`mesh`](Self::mesh), and nothing moves unless the
/// core is polled. A core that goes unpolled for longer than the heartbeat timeout looks dead to its
/// peers.
///
/// Dropping a core breaks its links. To lose nothing, [`close`](Self::close) each and poll until
/// its [`Event::Closed`](crate::Event::Closed).
///
/// A core stays on its thread:
/// ```compile_fail
/// fn is_send<T: Send>() {}
/// is_send::<ringweir::Core>();
/// ```
pub struct Core {
    /// Before `protocol`, so that the kernel lets go of the segments before their pools go.
    connections: Connections,
    protocol: Protocol,
    slots: CoreSlots,
    hold_back: HoldBack,
    polled_at: Time,
    /// The driver's counts have changed.
    has_counts_to_publish: bool,
    waker: Waker,
    dropped: DropList,
    next_item: gate::NextItem,
    listeners: Vec<Address>,
    kept: KeptDials,
    /// The links that [`mesh`](Self::mesh) has returned. Some may be over.
    meshed: Vec<LinkId>,
    /// How long an adaptive wait spins.
    pub(crate) spin: Duration,
    #[cfg(debug_assertions)]
    turns: u32,
}

impl Core {
    pub(crate) fn new(
        connections: Connections,
        protocol: Protocol,
        slots: CoreSlots,
        spin: Duration,
        hold_back: HoldBack,
    ) -> Core {
        let waker = slots[protocol.cx.index].mailbox.waker().clone();
        // A new core reads its mailbox, since the slot's last holder may have left mail unread.
        waker.wake();
        Core {
            connections,
            protocol,
            slots,
            hold_back,
            polled_at: Time::default(),
            has_counts_to_publish: false,
            dropped: DropList::new(waker.clone()),
            waker,
            next_item: None,
            listeners: Vec::new(),
            kept: KeptDials::default(),
            meshed: Vec::new(),
            spin,
            #[cfg(debug_assertions)]
            turns: 0,
        }
    }

    /// This core's place in its node.
    pub fn index(&self) -> CoreIndex {
        self.protocol.cx.index
    }

    /// The size of a segment, and so of the largest record that is read in one piece.
    pub fn segment_bytes(&self) -> usize {
        self.protocol.cx.settings.segment_bytes
    }

    #[inline(always)]
    pub(crate) fn protocol(&mut self) -> &mut Protocol {
        &mut self.protocol
    }

    /// The protocol, brought up to date for a call that sets deadlines or takes names and segments.
    fn refresh(&mut self) -> &mut Protocol {
        if !self.protocol.cx.is_inherited() {
            self.protocol.cx.now = self.connections.io.now();
            self.dropped.reap(&mut self.protocol);
            self.protocol().reclaim();
        }
        self.protocol()
    }
}

fn named(channels: impl IntoIterator<Item = (LinkId, impl AsRef<str>)>) -> Vec<(LinkId, Arc<str>)> {
    channels
        .into_iter()
        .map(|(link, name)| (link, name.as_ref().into()))
        .collect()
}

impl Drop for Core {
    fn drop(&mut self) {
        // Tells the peers, if their sockets take it at once, so that they do not wait to resume.
        // After a panic the protocol may be in no state to, and they find out by the deadline.
        if !std::thread::panicking() && !self.protocol.cx.is_inherited() {
            self.refresh().fail_all_links(&Error::exiting());
            for _ in 0..3 {
                self.connections.transmit(&mut self.protocol);
                if self.connections.io.poll(Some(Duration::ZERO)).is_err()
                    || !self.connections.complete(&mut self.protocol)
                {
                    break;
                }
            }
        }
        self.slots[self.index()]
            .taken
            .store(false, Ordering::Release);
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("index", &self.index().0)
            .finish_non_exhaustive()
    }
}
