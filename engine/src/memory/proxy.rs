//! A header for bytes that lie in shared memory, and stand for a part of the arena.
//!
//! While a view of those bytes lives, so does its *backing*: a view of the segment that they stand
//! for. So pools and credit count them exactly as if they lay in the arena.

use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use crossbeam_queue::ArrayQueue;

use super::header::{Header, Label, Recycler, Reference};
use super::slice::Slice;
use crate::shared::Region;
use crate::sync::UnsafeCell;

/// What a table's proxies share. It lives as long as any view through them.
struct Home {
    region: Region,
    /// The proxies whose last view has been dropped, on any thread.
    returned: ArrayQueue<u32>,
    guard: OnceLock<Box<dyn Send + Sync>>,
}

struct Proxy {
    header: Header,
    backing: UnsafeCell<Slice>,
    home: Arc<Home>,
}

// SAFETY: `backing` is reached by the table while the proxy has no view, and by whoever drops the
// last view before the table hears of that.
unsafe impl Sync for Proxy {}

impl Recycler for Proxy {
    fn recycle(&self, index: u32) {
        // SAFETY: see above.
        let backing = (self.backing).with_mut(|backing| unsafe { mem::take(&mut *backing) });
        let returned = self.home.returned.push(index);
        returned.expect("the queue has room for every proxy");
        // Last, since it may wake the core.
        drop(backing);
    }

    fn arena_base(&self) -> *mut u8 {
        ptr::null_mut()
    }
}

/// The proxies of one region, by number. Each is made when it is first used.
pub(super) struct Proxies {
    home: Arc<Home>,
    /// Each with whether it is in use.
    table: Vec<Option<(Arc<Proxy>, bool)>>,
}

impl Proxies {
    pub(super) fn new(region: Region, count: usize) -> Proxies {
        let home = Home {
            region,
            returned: ArrayQueue::new(count),
            guard: OnceLock::new(),
        };
        Proxies {
            home: Arc::new(home),
            table: Vec::new(),
        }
    }

    /// The first `guard` is dropped once the table and every view are gone.
    pub(super) fn keep(&self, guard: Box<dyn Send + Sync>) {
        self.home.guard.get_or_init(|| guard);
    }

    #[inline]
    pub(super) fn region(&self) -> &Region {
        &self.home.region
    }

    /// The first reference through proxy `number`, unless that is in use or there is none such.
    /// `extent` is the offset and length that its views stay within, and is the same each time.
    #[inline]
    pub(super) fn open(
        &mut self,
        number: u32,
        extent: (usize, usize),
        backing: Slice,
    ) -> Option<Reference> {
        let (index, home) = (number as usize, &self.home);
        if index >= self.table.len() && index < home.returned.capacity() {
            self.table.resize(index + 1, None);
        }
        let (proxy, in_use) = self.table.get_mut(index)?.get_or_insert_with(|| {
            assert!(extent.0 + extent.1 <= home.region.len());
            // SAFETY: the offset is within the region.
            let start = unsafe { home.region.base().add(extent.0) };
            let proxy = Proxy {
                header: Header::new(number, start, extent.1),
                backing: UnsafeCell::new(Slice::default()),
                home: home.clone(),
            };
            (Arc::new(proxy), false)
        });
        if mem::replace(in_use, true) {
            return None;
        }
        // SAFETY: the proxy has no view, so nobody else reaches it, and it keeps its region mapped.
        unsafe {
            proxy.backing.with_mut(|place| *place = backing);
            Some(Reference::first(
                &proxy.header,
                proxy.clone(),
                Label::default(),
                true,
            ))
        }
    }

    #[inline]
    pub(super) fn has_returned(&self) -> bool {
        !self.home.returned.is_empty()
    }

    /// The next proxy whose views are all gone. It may be opened again.
    #[inline]
    pub(super) fn next_returned(&mut self) -> Option<u32> {
        let number = self.home.returned.pop()?;
        self.table[number as usize].as_mut()?.1 = false;
        Some(number)
    }
}
