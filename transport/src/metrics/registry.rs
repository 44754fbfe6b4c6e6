//! Which links, channels and pools a node has, kept so that a reader never holds up a core.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_queue::SegQueue;

use super::Traffic;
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
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    present: BTreeMap<u32, Cells>,
    /// What the links and channels that are gone had carried.
    departed: Traffic,
}

impl Registry {
    pub(crate) fn add(&self, owner: Key, cells: Cells) {
        self.change(owner, Some(cells));
    }

    pub(crate) fn remove(&self, owner: Key) {
        self.change(owner, None);
    }

    /// Everything, in order of creation, and the traffic of all that is not in that list.
    pub(crate) fn entries(&self) -> (Vec<Cells>, Traffic) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        self.apply(&mut entries);
        (
            entries.present.values().cloned().collect(),
            entries.departed.clone(),
        )
    }

    fn change(&self, owner: Key, cells: Option<Cells>) {
        self.changes.push((owner.stamp, cells));
        if let Ok(mut entries) = self.entries.try_lock() {
            self.apply(&mut entries);
        }
    }

    fn apply(&self, entries: &mut Entries) {
        while let Some((stamp, cells)) = self.changes.pop() {
            if let Some(cells) = cells {
                entries.present.insert(stamp, cells);
            } else if let Some(cells) = entries.present.remove(&stamp) {
                entries.departed.add(&cells);
            }
        }
    }
}
