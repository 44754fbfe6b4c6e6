//! Handles, and the tables that they name entries of.
//!
//! A handle is a number and not a pointer, so that a stale one can be told from a live one. Its top
//! four bits are its [`Kind`].

use std::hash::Hash;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::status::{Failure, RINGWEIR_ERR_HANDLE, RINGWEIR_ERR_LIMIT, Result};

/// The settings of a node.
pub type ringweir_config = u64;
/// One arena of segments, and the cores that share it.
pub type ringweir_node = u64;
/// One thread's share of a node: its event loop, its links and its channels.
pub type ringweir_core = u64;
/// A connection between two cores. It is valid until its RINGWEIR_EVENT_CLOSED is taken.
pub type ringweir_link = u64;
/// A dial that is kept up. It outlives its links.
pub type ringweir_dial = u64;
/// A writer over some channels, with one pool of segments.
pub type ringweir_partition = u64;
/// The sending end of a channel. It is valid until its RINGWEIR_EVENT_FINISHED is taken.
pub type ringweir_channel = u64;
/// Where a write goes: a ringweir_channel, or a ringweir_partition, which picks by its routing.
pub type ringweir_route = u64;
/// A reader over some channels, with one pool of segments.
pub type ringweir_gate = u64;
/// A received record that is kept where it landed.
pub type ringweir_record = u64;

const KIND_SHIFT: u32 = 60;
const INDEX_BITS: u32 = 24;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Config = 1,
    Node,
    Core,
    Link,
    Partition,
    Channel,
    Gate,
    Record,
    Dial,
}

impl Kind {
    /// Each kind's name, and how a handle of it goes stale.
    const WORDS: [(&str, &str); 9] = [
        ("config", "it was freed"),
        ("node", "it was freed"),
        ("core", "it was freed, or its thread has ended"),
        (
            "link",
            "RINGWEIR_EVENT_CLOSED was taken for it, or it is another core's",
        ),
        ("partition", "it was freed, or is another core's"),
        (
            "channel",
            "RINGWEIR_EVENT_FINISHED was taken for it, or it is another core's",
        ),
        ("gate", "it was freed, or is another core's"),
        ("record", "it was released"),
        ("dial", "it was stopped, or is another core's"),
    ];

    #[inline(always)]
    pub(crate) fn is_kind_of(self, handle: u64) -> bool {
        handle >> KIND_SHIFT == self as u64
    }

    /// A handle that holds `index`, and a stamp that comes again only after 2^36 other handles.
    pub(crate) fn new_handle(self, index: usize) -> u64 {
        static STAMPS: AtomicU64 = AtomicU64::new(0);
        let stamp = STAMPS.fetch_add(1, Ordering::Relaxed) << INDEX_BITS;
        self.tag(stamp | index as u64)
    }

    fn tag(self, bits: u64) -> u64 {
        (self as u64) << KIND_SHIFT | untagged(bits)
    }

    /// The error for a handle that names no live thing of this kind.
    #[cold]
    pub(crate) fn not_found(self, handle: u64) -> Failure {
        let (name, how) = Kind::WORDS[self as usize - 1];
        let given = Kind::WORDS.get(((handle >> KIND_SHIFT) as usize).wrapping_sub(1));
        let message = match given {
            _ if self.is_kind_of(handle) => format!("the {name} is stale: {how}"),
            Some((given, _)) => format!("a {given} was given in place of a {name}"),
            None => format!("{handle:#x} was given in place of a {name}, and is no handle"),
        };
        Failure::new(RINGWEIR_ERR_HANDLE, message)
    }

    #[cold]
    pub(crate) fn too_many(self) -> Failure {
        let (name, _) = Kind::WORDS[self as usize - 1];
        let message = format_args!("no handle is left for another {name}. Free some");
        Failure::new(RINGWEIR_ERR_LIMIT, message)
    }
}

fn untagged(handle: u64) -> u64 {
    handle & ((1 << KIND_SHIFT) - 1)
}

#[inline(always)]
pub(crate) fn index_of(handle: u64) -> usize {
    handle as usize & ((1 << INDEX_BITS) - 1)
}

/// A thing that a handle names.
pub(crate) trait Named {
    const KIND: Kind;
}

/// One core's things of one kind.
pub(crate) struct Table<T>(Slab<(u64, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(Slab::new())
    }
}

impl<T: Named> Table<T> {
    pub(crate) fn insert(&mut self, value: T) -> u64 {
        let entry = self.0.vacant_entry();
        // Each takes a promised segment or kilobytes of heap, so memory runs out first.
        assert!(
            entry.key() >> INDEX_BITS == 0,
            "a core has too many handles"
        );
        let handle = T::KIND.new_handle(entry.key());
        entry.insert((handle, value));
        handle
    }

    #[inline(always)]
    pub(crate) fn find(&mut self, handle: u64) -> Option<&mut T> {
        let (live, value) = self.0.get_mut(index_of(handle))?;
        (*live == handle).then_some(value)
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, handle: u64) -> Result<&mut T> {
        self.find(handle).ok_or_else(|| T::KIND.not_found(handle))
    }

    pub(crate) fn remove(&mut self, handle: u64) -> Result<T> {
        self.get(handle)?;
        Ok(self.0.remove(index_of(handle)).1)
    }
}

/// A [`Table`] of a core's own ids, which events name, so it works both ways.
pub(crate) struct IdTable<T> {
    table: Table<T>,
    handles: FxHashMap<T, u64>,
}

impl<T> Default for IdTable<T> {
    fn default() -> Self {
        IdTable {
            table: Table::default(),
            handles: FxHashMap::default(),
        }
    }
}

impl<T: Named + Copy + Eq + Hash> IdTable<T> {
    pub(crate) fn insert(&mut self, id: T) -> u64 {
        let handle = self.table.insert(id);
        self.handles.insert(id, handle);
        handle
    }

    pub(crate) fn get(&mut self, handle: u64) -> Result<T> {
        self.table.get(handle).copied()
    }

    pub(crate) fn handle_of(&self, id: T) -> Option<u64> {
        self.handles.get(&id).copied()
    }

    pub(crate) fn remove(&mut self, id: T) -> Option<u64> {
        let handle = self.handles.remove(&id)?;
        self.table.remove(handle).ok().and(Some(handle))
    }
}

/// Leaves room for the kind, and 22 bits for the generation of an entry.
pub(crate) struct Layout;

impl sharded_slab::Config for Layout {
    const MAX_PAGES: usize = 19;
    const RESERVED_BITS: usize = (u64::BITS - KIND_SHIFT) as usize;
}

/// The process's things of one kind, for any thread. It takes no lock, and a thing that one thread
/// removes while another uses it lasts until that use is over.
pub(crate) struct SharedTable<T>(LazyLock<sharded_slab::Slab<T, Layout>>);

impl<T: Named> SharedTable<T> {
    pub(crate) const fn new() -> Self {
        SharedTable(LazyLock::new(sharded_slab::Slab::new_with_config::<Layout>))
    }

    pub(crate) fn insert(&self, value: T) -> Result<u64> {
        let key = self.0.insert(value).ok_or_else(|| T::KIND.too_many())?;
        Ok(T::KIND.tag(key as u64))
    }

    pub(crate) fn get(&self, handle: u64) -> Result<sharded_slab::Entry<'_, T, Layout>> {
        let entry = Self::key(handle).and_then(|key| self.0.get(key));
        entry.ok_or_else(|| T::KIND.not_found(handle))
    }

    pub(crate) fn remove(&self, handle: u64) -> Result {
        let removed = Self::key(handle).filter(|key| self.0.remove(*key));
        removed.map(drop).ok_or_else(|| T::KIND.not_found(handle))
    }

    fn key(handle: u64) -> Option<usize> {
        (T::KIND.is_kind_of(handle)).then(|| untagged(handle) as usize)
    }
}
