//! The entries of a table that need a visit, so that a periodic task need not walk the table.

use std::collections::VecDeque;

use super::table::{Key, Table};

/// It lists places and not keys, so it never outgrows its table however entries come and go. A
/// newcomer to a listed place gets a visit that it may not need.
#[derive(Default)]
pub(crate) struct Worklist {
    places: VecDeque<u32>,
    is_listed: Vec<bool>,
}

impl Worklist {
    #[inline]
    pub(crate) fn insert(&mut self, key: Key) {
        let place = key.index as usize;
        if self.is_listed.get(place) != Some(&true) {
            self.is_listed
                .resize(self.is_listed.len().max(place + 1), false);
            self.is_listed[place] = true;
            self.places.push_back(key.index);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    /// Takes the oldest place off the list. Returns its entry's key, unless it is vacant.
    pub(crate) fn pop<T>(&mut self, table: &Table<T>) -> Option<Key> {
        let place = self.places.pop_front()?;
        self.is_listed[place as usize] = false;
        table.key_at(place)
    }

    /// Visits each listed entry, and keeps it listed if `visit` returns true.
    pub(crate) fn retain<T>(
        &mut self,
        table: &mut Table<T>,
        mut visit: impl FnMut(&mut T) -> bool,
    ) {
        for _ in 0..self.len() {
            if let Some(key) = self.pop(table).filter(|key| visit(&mut table[*key])) {
                self.insert(key);
            }
        }
    }
}
