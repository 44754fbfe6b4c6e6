//! Which links, channels and pools a node has, kept so that a reader never holds up a core.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_queue::SegQueue;

use super::cells::{ChannelCells, LinkCells, PoolCells};
use crate::store::Key;

#[derive(Clone)]
pub(crate) enum Cells {
    Channel(Arc<ChannelCells>),
    Link(Arc<LinkCells>),
    Pool(Arc<PoolCells>),
}

#[derive(Default)]
pub(crate) struct Registry {
    /// A core queues its change, and applies it only if no reader has the lock.
    changes: SegQueue<(u32, Option<Cells>)>,
    entries: Mutex<BTreeMap<u32, Cells>>,
}

impl Registry {
    pub(crate) fn add(&self, owner: Key, cells: Cells) {
        self.change(owner, Some(cells));
    }

    pub(crate) fn remove(&self, owner: Key) {
        self.change(owner, None);
    }

    /// Everything, in order of creation.
    pub(crate) fn entries(&self) -> Vec<Cells> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        self.apply(&mut entries);
        entries.values().cloned().collect()
    }

    fn change(&self, owner: Key, cells: Option<Cells>) {
        self.changes.push((owner.stamp, cells));
        if let Ok(mut entries) = self.entries.try_lock() {
            self.apply(&mut entries);
        }
    }

    fn apply(&self, entries: &mut BTreeMap<u32, Cells>) {
        while let Some((stamp, cells)) = self.changes.pop() {
            match cells {
                Some(cells) => entries.insert(stamp, cells),
                None => entries.remove(&stamp),
            };
        }
    }
}
