//! The sending half: partitions, and the sending ends of channels.
//!
//! A record is written to an open segment (`write`), cut from it by a flush (`flush`), waits in
//! its channel's `queue`, and becomes a frame when the link has room and the channel has `credit`
//! (`frames`). A small record whose channel has credit skips all that, and goes in the link's `run`.

mod broadcast;
mod channel;
mod close;
mod credit;
mod events;
mod flush;
mod frames;
#[cfg(any(test, fuzzing, debug_assertions))]
pub(crate) mod inspect;
mod mirror;
mod open;
mod partition;
mod queue;
mod run;
pub(crate) mod skip;
mod whole;
mod write;

use self::channel::SendChannel;
use self::flush::Unflushed;
use self::open::Opens;
use self::partition::Partition;
use self::queue::Entry;
use self::run::OpenRuns;
use crate::store::{Chains, Key, Table};

/// Where a write goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Channel(Key),
    RoundRobin(Key),
    LeastBacklog(Key),
    Broadcast(Key),
}

pub(crate) struct Senders {
    /// Bytes committed since the core started.
    pub(crate) written: u64,
    /// Claims stay on the fast path until `written` reaches this.
    budget_end: u64,
    pub(crate) runs: OpenRuns,
    opens: Opens,
    pub(crate) channels: Table<SendChannel>,
    pub(crate) partitions: Table<Partition>,
    entries: Chains<Entry>,
    pub(crate) unflushed: Unflushed,
}

impl Senders {
    pub(super) fn new(queue_entries: usize) -> Senders {
        Senders {
            written: 0,
            budget_end: u64::MAX,
            runs: OpenRuns::default(),
            opens: Opens::default(),
            channels: Table::default(),
            partitions: Table::default(),
            entries: Chains::with_capacity(queue_entries),
            unflushed: Unflushed::new(),
        }
    }
}
