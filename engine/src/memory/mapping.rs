//! The arena's bytes: one anonymous mapping, which is never borrowed as a whole.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::process::Process;

/// The smallest page of any supported machine.
pub(super) const PAGE_BYTES: usize = 4 << 10;
pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(super) struct Mapping {
    map: ManuallyDrop<MmapRaw>,
    pub(super) process: Process,
    /// Whether a forked child has a mapping here too.
    is_inherited: bool,
    pub(super) huge_pages: bool,
    /// Where the arena starts: past zero if it had to be aligned for huge pages.
    offset: usize,
    bytes: usize,
}

impl Mapping {
    /// Maps `bytes` zeros, at most `isize::MAX`, with no memory behind them yet.
    pub(super) fn new(bytes: usize, huge_pages: bool) -> io::Result<Mapping> {
        let (alignment, pages) = if huge_pages {
            (HUGE_PAGE_BYTES, Advice::HugePage)
        } else {
            (PAGE_BYTES, Advice::NoHugePage)
        };
        let padded = bytes + (alignment - PAGE_BYTES);
        let map = MmapRaw::from(MmapOptions::new().len(padded).map_anon()?);
        // A forked child must not share the pages: copy-on-write would part the parent's from those
        // that the kernel has pinned. It gets zeros, so that touching an inherited view is no crash.
        // SAFETY: the range is this mapping, and the advice changes none of its bytes here.
        let is_inherited =
            unsafe { libc::madvise(map.as_mut_ptr().cast(), padded, libc::MADV_WIPEONFORK) } == 0;
        if !is_inherited {
            // Some sandboxes know only this.
            map.advise(Advice::DontFork)?;
        }
        // A kernel without transparent huge pages refuses both hints, and works all the same.
        let _ = map.advise(pages);
        let start = map.as_ptr().addr();
        let offset = start.next_multiple_of(alignment) - start;
        Ok(Mapping {
            map: ManuallyDrop::new(map),
            process: Process::current(),
            is_inherited,
            huge_pages,
            offset,
            bytes,
        })
    }

    /// Puts memory behind every page, so that the data path takes no fault.
    pub(super) fn fault_in(&mut self) -> io::Result<()> {
        let populate = Advice::PopulateWrite;
        match self.map.advise_range(populate, self.offset, self.bytes) {
            // Before Linux 5.14.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                for offset in (0..self.bytes).step_by(PAGE_BYTES) {
                    // SAFETY: the byte is mapped, and `&mut self` shows that no view exists.
                    unsafe { self.at(offset).write_volatile(0) };
                }
                Ok(())
            }
            result => result,
        }
    }

    /// A pointer to one byte, good for the whole mapping.
    pub(super) fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.bytes);
        let byte = self.map.as_mut_ptr().wrapping_add(self.offset + offset);
        NonNull::new(byte).expect("nothing is mapped at address zero")
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A child that never had the mapping may have put another at the same address.
        if self.is_inherited || self.process.is_current() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) };
        }
    }
}
