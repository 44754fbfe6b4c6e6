//! A slab whose keys are never taken for a later occupant's, nor for another core's.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU32, Ordering};

use slab::Slab;

use super::work;

/// A number that is not 0, and comes again in this process only after four billion others.
pub(crate) fn unique_stamp() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    loop {
        // The count may wrap in a process that runs for months, and 0 stands for none.
        if let stamp @ 1.. = NEXT.fetch_add(1, Ordering::Relaxed) {
            return stamp;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) index: u32,
    pub(crate) stamp: u32,
}

impl Key {
    /// Names no entry of any table.
    pub(crate) const NONE: Key = Key {
        index: u32::MAX,
        stamp: 0,
    };

    fn new(index: usize, stamp: u32) -> Key {
        let index = index as u32;
        Key { index, stamp }
    }
}

/// Whether a list of `len` keys, of which at most `alive` are, is worth a pass to drop the others.
/// Over half go in that pass, so it costs a constant for each.
pub(crate) fn is_mostly_stale(len: usize, alive: usize) -> bool {
    len > 2 * alive + 16
}

pub(crate) struct Table<T>(Slab<(u32, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(Slab::new())
    }
}

impl<T> Table<T> {
    pub(crate) fn insert_with(&mut self, make: impl FnOnce(Key) -> T) -> Key {
        let entry = self.0.vacant_entry();
        let key = Key::new(entry.key(), unique_stamp());
        entry.insert((key.stamp, make(key)));
        key
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        work::count(1);
        match self.0.get(key.index as usize) {
            Some((stamp, value)) if *stamp == key.stamp => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        work::count(1);
        match self.0.get_mut(key.index as usize) {
            Some((stamp, value)) if *stamp == key.stamp => Some(value),
            _ => None,
        }
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        Some(self.0.remove(key.index as usize).1)
    }

    pub(crate) fn key_at(&self, index: u32) -> Option<Key> {
        work::count(1);
        let (stamp, _) = self.0.get(index as usize)?;
        Some(Key {
            index,
            stamp: *stamp,
        })
    }

    /// Walks the table without borrowing it, so that the caller may change it on the way.
    pub(crate) fn next_key(&self, position: &mut u32) -> Option<Key> {
        let key = (*position..self.0.capacity() as u32).find_map(|index| self.key_at(index))?;
        *position = key.index + 1;
        Some(key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        work::count(self.len());
        let entries = self.0.iter();
        entries.map(|(index, (stamp, value))| (Key::new(index, *stamp), value))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        self.iter().map(|(key, _)| key)
    }

    /// Drops the keys of removed entries from `queue`, if it [`is_mostly_stale`].
    pub(crate) fn prune(&self, queue: &mut VecDeque<Key>, alive: usize) {
        if is_mostly_stale(queue.len(), alive) {
            queue.retain(|key| self.get(*key).is_some());
        }
    }

    /// Makes room for many entries at once, without the slack that doubling would leave.
    pub(crate) fn reserve(&mut self, entries: usize) {
        if entries > self.0.len() {
            self.0.reserve_exact(entries);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl<T> Index<Key> for Table<T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("the entry is alive")
    }
}

impl<T> IndexMut<Key> for Table<T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect("the entry is alive")
    }
}
