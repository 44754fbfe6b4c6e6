//! Which links, channels and pools a node has, kept so that a reader never holds up a core.

use std::sync::{Mutex, PoisonError};

use crossbeam_queue::SegQueue;
use ringweir_engine::Process;

pub(crate) use super::cells::Cells;
use super::traffic::Traffic;
use crate::store::Key;

#[derive(Default)]
pub(crate) struct Registry {
    /// A core queues its change, and applies it only if no reader has the lock.
    changes: SegQueue<(u32, Option<Cells>)>,
    entries: Mutex<Entries>,
    /// A forked child finds the registry empty, since a thread that it lacks may hold the lock.
    process: Process,
}

#[derive(Default)]
struct Entries {
    /// In order of their stamps, with gaps where some are gone. A tree takes twice the memory.
    present: Vec<(u32, Option<Cells>)>,
    gaps: usize,
    /// What the links and channels that are gone had carried.
    removed_traffic: Traffic,
}

impl Entries {
    fn set(&mut self, stamp: u32, cells: Option<Cells>) {
        match self
            .present
            .binary_search_by_key(&stamp, |(stamp, _)| *stamp)
        {
            Ok(place) => {
                if let Some(gone) = std::mem::replace(&mut self.present[place].1, cells) {
                    self.removed_traffic.add(&gone);
                    self.gaps += 1;
                }
            }
            Err(place) if cells.is_some() => {
                if self.present.len() == self.present.capacity() {
                    self.present.reserve_exact(self.present.len() / 8 + 16);
                }
                self.present.insert(place, (stamp, cells));
            }
            Err(_) => {}
        }
        if self.gaps > self.present.len() / 2 {
            self.present.retain(|(_, cells)| cells.is_some());
            self.gaps = 0;
        }
    }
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
        if !self.process.is_current() {
            return Default::default();
        }
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        self.apply(&mut entries);
        (
            entries
                .present
                .iter()
                .filter_map(|(_, cells)| cells.clone())
                .collect(),
            entries.removed_traffic.clone(),
        )
    }

    fn change(&self, owner: Key, cells: Option<Cells>) {
        if !self.process.is_current() {
            return;
        }
        self.changes.push((owner.stamp, cells));
        if let Ok(mut entries) = self.entries.try_lock() {
            self.apply(&mut entries);
        }
    }

    fn apply(&self, entries: &mut Entries) {
        while let Some((stamp, cells)) = self.changes.pop() {
            entries.set(stamp, cells);
        }
    }
}
