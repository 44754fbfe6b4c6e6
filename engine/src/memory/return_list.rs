//! The segments on their way back to one core: any thread pushes, and the core takes all at once.

use super::header::{END, Header};
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const CLOSED: u32 = END - 1;

pub(super) struct ReturnList {
    newest: AtomicU32,
}

/// Segments that the core has taken off its return list, oldest first.
pub(super) struct Returned {
    oldest: u32,
}

impl ReturnList {
    pub(super) fn new() -> ReturnList {
        let newest = AtomicU32::new(END);
        ReturnList { newest }
    }

    /// False if the list is closed, and the caller still has the segment.
    pub(super) fn push(&self, header: &Header) -> bool {
        let pushed = self.newest.fetch_update(Release, Relaxed, |newest| {
            header.link_to(newest);
            (newest != CLOSED).then_some(header.index())
        });
        pushed.is_ok()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.newest.load(Relaxed) == END
    }

    pub(super) fn take(&self, headers: &[Header]) -> Returned {
        Returned::reversing(self.newest.swap(END, Acquire), headers)
    }

    /// Takes what is there and refuses all later pushes. Nothing may be taken afterwards.
    pub(super) fn close(&self, headers: &[Header]) -> Returned {
        Returned::reversing(self.newest.swap(CLOSED, Acquire), headers)
    }
}

impl Returned {
    pub(super) const NONE: Returned = Returned { oldest: END };

    fn reversing(mut newest: u32, headers: &[Header]) -> Returned {
        let mut oldest = END;
        while let Some(header) = headers.get(newest as usize) {
            newest = header.next();
            header.link_to(oldest);
            oldest = header.index();
        }
        Returned { oldest }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.oldest == END
    }

    pub(super) fn pop<'a>(&mut self, headers: &'a [Header]) -> Option<&'a Header> {
        let header = headers.get(self.oldest as usize)?;
        self.oldest = header.next();
        Some(header)
    }
}
