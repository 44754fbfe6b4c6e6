//! The own-the-loop API: a core, and the handles that it gives out.

mod buffer;
mod gate;
mod links;
mod partition;
mod pieces;
mod poll;
mod record;
mod write;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ringweir_engine::Waker;

pub use self::buffer::{Buffer, Unsent};
pub(crate) use self::gate::record_at;
pub use self::gate::{Gate, Item};
pub use self::partition::{Partition, Route};
pub(crate) use self::pieces::Piece;
pub use self::poll::{CoreWaker, Wait};
pub use self::record::{Chunk, OwnedRecord, Record};
pub use self::write::LargeRecord;
use crate::connection::Connections;
use crate::medium::Medium;
use crate::node::Shared;
use crate::policy::hold_back::HoldBack;
use crate::protocol::Protocol;
use crate::store::Key;
use crate::wire::frame::Ending;
use crate::{CoreIndex, Error, ErrorKind, LinkId};

/// A handle that the user dropped. It has no way to its core, so it leaves word here.
enum Dropped {
    Partition(Key),
    Gate(Key),
    LargeRecord(Key),
}

type DropList = Rc<RefCell<Vec<Dropped>>>;

/// One thread's share of a [`Node`](crate::Node): its reactor, its pools and its links.
///
/// Nothing blocks but [`poll`](Self::poll), and nothing moves unless the core is polled. A core
/// that goes unpolled for longer than the heartbeat timeout looks dead to its peers.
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
    connections: Connections,
    hold_back: HoldBack,
    waker: Waker,
    dropped: DropList,
    /// How long an adaptive wait spins.
    pub(crate) spin: Duration,
    #[cfg(debug_assertions)]
    turns: u32,
}

impl Core {
    pub(crate) fn new(
        node: Arc<Shared>,
        index: CoreIndex,
        medium: Box<dyn Medium>,
        spin: Duration,
    ) -> Core {
        let waker = node.seats[index.0].mailbox.waker().clone();
        // An earlier holder of this seat may have taken a wake and left its mail.
        waker.wake();
        Core {
            connections: Connections::new(node, index, medium),
            hold_back: HoldBack::default(),
            waker,
            dropped: DropList::default(),
            spin,
            #[cfg(debug_assertions)]
            turns: 0,
        }
    }

    /// This core's place in its node.
    pub fn index(&self) -> CoreIndex {
        self.connections.protocol.index
    }

    /// The size of a segment, and so of the largest record that is read in one piece.
    pub fn segment_bytes(&self) -> usize {
        self.connections.protocol.settings.segment_bytes
    }

    #[inline(always)]
    pub(crate) fn protocol(&mut self) -> &mut Protocol {
        &mut self.connections.protocol
    }

    /// The protocol, brought up to date for a call that sets deadlines or takes names and segments.
    fn catch_up(&mut self) -> &mut Protocol {
        self.connections.protocol.now = self.connections.medium.now();
        self.bury_dropped();
        self.protocol().reclaim();
        self.protocol()
    }

    #[inline]
    fn bury_dropped(&mut self) {
        while let Some(dropped) = self.dropped.borrow_mut().pop() {
            let protocol = &mut self.connections.protocol;
            match dropped {
                Dropped::Partition(key) => protocol.drop_partition(key),
                Dropped::Gate(key) => protocol.drop_gate(key),
                Dropped::LargeRecord(key) => protocol.abort(key, Ending::Aborted),
            }
        }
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
        if !std::thread::panicking() {
            self.catch_up().fail_all_links(&Error::new(
                ErrorKind::Aborted,
                "its core was dropped before the link was closed",
            ));
            for _ in 0..3 {
                self.connections.transmit();
                if self.connections.medium.poll(Some(Duration::ZERO)).is_err()
                    || !self.connections.complete()
                {
                    break;
                }
            }
        }
        self.connections.node.seats[self.index().0]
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
