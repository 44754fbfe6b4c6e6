//! The segments that no pool holds: a lock-free stack that every core pushes and pops.

use super::header::{END, Header};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};

pub(super) struct FreeList {
    /// The top segment in the low half. The high half counts changes, so that a pop that was
    /// overtaken fails even if the same segment is on top again.
    head: AtomicU64,
    /// Raised before a push and lowered after a pop, so it stays within the arena's size.
    len: AtomicUsize,
}

fn top(head: u64) -> u32 {
    head as u32
}

fn with_top(head: u64, top: u32) -> u64 {
    ((head >> 32) + 1) << 32 | u64::from(top)
}

impl FreeList {
    /// A list of all these segments, the first on top.
    pub(super) fn of(headers: &[Header]) -> FreeList {
        let first = headers.iter().rfold(END, |next, header| {
            header.link_to(next);
            header.index()
        });
        FreeList {
            head: AtomicU64::new(first.into()),
            len: AtomicUsize::new(headers.len()),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn push(&self, headers: &[Header], index: u32) {
        self.len.fetch_add(1, Relaxed);
        let _ = self.head.fetch_update(Release, Relaxed, |head| {
            headers[index as usize].link_to(top(head));
            Some(with_top(head, index))
        });
    }

    pub(super) fn pop(&self, headers: &[Header]) -> Option<u32> {
        let popped = self.head.fetch_update(Acquire, Acquire, |head| {
            let next = headers.get(top(head) as usize)?.next();
            Some(with_top(head, next))
        });
        let index = top(popped.ok()?);
        self.len.fetch_sub(1, Relaxed);
        Some(index)
    }
}
