//! Payloads that another process reads where they were written.
//!
//! The arena is private, and stays so. A segment that is bound for another process gets a *block* of
//! its core's heap for its bytes. The segment returns to its pool once it is sent, as after any
//! send, and the block stays on *loan* until each reader has dropped its last view of it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::proxy::Proxies;
use super::segment::Segment;
use super::slice::Slice;
use crate::shared::Region;

/// No heap is larger, which bounds what a peer can make a process map.
const MAX_HEAP_BYTES: usize = 1 << 30;

/// A block that was lent rests until this much has been freed after it. By then its lines
/// have left the reader's own cache, from which the writer would take them back several times slower.
const COOLING_BYTES: usize = 3 << 20;

/// One core's blocks, which its peers map for reading. A block takes memory once it is written.
pub struct Heap {
    proxies: Proxies,
    fd: OwnedFd,
    block_bytes: usize,
    /// For each block that has been used: its loans, and one more while this process has a view.
    holds: Vec<u32>,
    /// Whether each has been lent since it was placed.
    was_lent: Vec<bool>,
    /// Free blocks that were lent lately, oldest first. They are used again in that order.
    recent: VecDeque<u32>,
    /// The other free blocks that have memory.
    spare: Vec<u32>,
    cooling_blocks: usize,
}

/// Bytes of a [`Heap`] that are not written again until this is [given back](Heap::give_back).
#[derive(Debug)]
pub struct Loan {
    block: u32,
    /// Where they start in the heap.
    pub offset: u32,
}

impl Heap {
    /// Makes a heap of up to `blocks` blocks, each the size of a segment.
    pub fn new(block_bytes: usize, blocks: usize) -> io::Result<Heap> {
        let blocks = blocks.min(MAX_HEAP_BYTES / block_bytes);
        let (region, fd) = Region::create(c"ringweir-heap", blocks * block_bytes)?;
        Ok(Heap {
            proxies: Proxies::new(region, blocks),
            fd,
            block_bytes,
            holds: Vec::with_capacity(blocks),
            was_lent: vec![false; blocks],
            recent: VecDeque::with_capacity(blocks),
            spare: Vec::with_capacity(blocks),
            cooling_blocks: COOLING_BYTES / block_bytes,
        })
    }

    /// Moves a whole, empty segment to a block. With no block free, it stays where it is.
    pub fn place(&mut self, segment: Segment) -> Segment {
        self.reclaim();
        let Some(block) = self.next_free() else {
            return segment;
        };
        self.holds[block as usize] = 1;
        let extent = (block as usize * self.block_bytes, self.block_bytes);
        let first = self.proxies.open(block, extent, segment.freeze());
        Segment::whole(first.expect("a free block has no view"))
    }

    /// Lends `bytes`, if they lie in this heap.
    #[inline]
    pub fn lend(&mut self, bytes: &Slice) -> Option<Loan> {
        let region = self.proxies.region();
        let offset = bytes
            .as_ptr()
            .addr()
            .wrapping_sub(region.base().addr().get());
        if offset >= region.len() || bytes.is_empty() {
            return None;
        }
        let (block, offset) = ((offset / self.block_bytes) as u32, offset as u32);
        self.holds[block as usize] += 1;
        self.was_lent[block as usize] = true;
        Some(Loan { block, offset })
    }

    /// Ends a loan of this heap's. One that is only dropped keeps its block out of use for good.
    #[inline]
    pub fn give_back(&mut self, loan: Loan) {
        self.release(loan.block);
    }

    fn next_free(&mut self) -> Option<u32> {
        if self.recent.len() > self.cooling_blocks {
            return self.recent.pop_front();
        }
        let offset = self.holds.len() * self.block_bytes;
        if self.spare.is_empty() && offset < self.proxies.region().len() {
            self.proxies.region().fault_in(offset, self.block_bytes);
            self.spare.push(self.holds.len() as u32);
            self.holds.push(0);
        }
        self.spare.pop().or_else(|| self.recent.pop_front())
    }

    fn reclaim(&mut self) {
        while let Some(block) = self.proxies.next_returned() {
            self.release(block);
        }
    }

    #[inline]
    fn release(&mut self, block: u32) {
        self.holds[block as usize] -= 1;
        if self.holds[block as usize] > 0 {
            return;
        }
        if !std::mem::take(&mut self.was_lent[block as usize]) {
            self.spare.push(block);
        } else {
            self.recent.push_back(block);
            if self.recent.len() > 2 * self.cooling_blocks {
                self.spare.extend(self.recent.pop_front());
            }
        }
    }
}

impl AsFd for Heap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A peer's [`Heap`], and the loans that this process has of it.
///
/// Views of it stay readable whatever becomes of the peer. That their bytes stay *still* rests on
/// the peer alone, so whoever parses them checks each length that it has loaded, as it uses it.
pub struct PeerHeap(Proxies);

impl PeerHeap {
    /// Maps it, for loans that are numbered below `loans`. A descriptor that will not do is
    /// refused as `InvalidData`.
    pub fn open(fd: OwnedFd, loans: usize) -> io::Result<PeerHeap> {
        let region = Region::open(fd, 1..=MAX_HEAP_BYTES)?;
        Ok(PeerHeap(Proxies::new(region, loans)))
    }

    /// Keeps `guard` until this and every view are gone. There can be only one.
    pub fn keep_with_views(&self, guard: Box<dyn Send + Sync>) {
        self.0.keep(guard);
    }

    /// A view of `range` as the loan `number`, which keeps `backing` for as long as it lives. `None`
    /// if the range is outside the heap, or the number is too large or not yet returned.
    #[inline]
    pub fn borrow(&mut self, number: u32, range: Range<usize>, backing: Slice) -> Option<Slice> {
        let start = self.start_of(&range)?;
        let first = self.0.open(number, (0, self.0.region().len()), backing)?;
        first.set_distance_to_contents(0);
        // SAFETY: the range is in the region, which this process cannot write.
        Some(unsafe { Slice::new(start, range.len(), Some(first)) })
    }

    /// Like [`borrow`](Self::borrow), for bytes whose framing is read more than once.
    ///
    /// `copy_framing` gets the peer's bytes and as many of `outline`'s spare ones, and copies the
    /// framing across. The result is a view of that outline, which no peer can change. The
    /// [`contents`](Slice::contents) of any part of it are the peer's bytes at the same place.
    ///
    /// # Panics
    /// If `outline` has filled bytes, or too few spare ones.
    #[inline]
    pub fn borrow_outlined(
        &mut self,
        number: u32,
        range: Range<usize>,
        outline: &mut Segment,
        copy_framing: impl FnOnce(&[u8], &mut [u8]),
    ) -> Option<Slice> {
        assert!(outline.is_empty(), "filled bytes are in the way");
        let (theirs, len) = (self.start_of(&range)?, range.len());
        // SAFETY: the range is in the region, which stays mapped for the call.
        let contents = unsafe { std::slice::from_raw_parts(theirs.as_ptr(), len) };
        copy_framing(contents, &mut outline.spare_mut()[..len]);
        outline.advance(len);
        let backing = outline.split_filled();
        let ours = backing.start();
        let first = self.0.open(number, (0, self.0.region().len()), backing)?;
        first.set_distance_to_contents(theirs.addr().get().wrapping_sub(ours.addr().get()));
        // SAFETY: the bytes are frozen, and the reference keeps their segment and the region.
        Some(unsafe { Slice::new(ours, len, Some(first)) })
    }

    #[inline]
    fn start_of(&self, range: &Range<usize>) -> Option<std::ptr::NonNull<u8>> {
        let region = self.0.region();
        let is_inside = range.start < range.end && range.end <= region.len();
        // SAFETY: the offset is within the region.
        is_inside.then(|| unsafe { region.base().add(range.start) })
    }

    /// Whether [`next_returned`](Self::next_returned) has a loan to give.
    #[inline]
    pub fn has_returned(&self) -> bool {
        self.0.has_returned()
    }

    /// The next loan whose last view has been dropped.
    #[inline]
    pub fn next_returned(&mut self) -> Option<u32> {
        self.0.next_returned()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Arena, PoolId, Pools, Waker};

    struct Rig {
        pools: Pools,
        pool: PoolId,
        heap: Heap,
        peer: PeerHeap,
        guard: Arc<()>,
    }

    impl Rig {
        /// A heap of one block.
        fn new() -> Rig {
            let mut pools = Pools::new(&Arena::new(4096, 8, false).unwrap(), Waker::new().unwrap());
            let (heap, guard) = (Heap::new(4096, 1).unwrap(), Arc::new(()));
            let fd = heap.as_fd().try_clone_to_owned().unwrap();
            let peer = PeerHeap::open(fd, 2).unwrap();
            peer.keep_with_views(Box::new(guard.clone()));
            Rig {
                pool: pools.create(8, 8).unwrap(),
                pools,
                peer,
                heap,
                guard,
            }
        }

        fn segment(&mut self, tag: u32) -> Segment {
            assert!(self.pools.reserve(self.pool));
            self.pools.take(self.pool, tag)
        }

        fn lend(&mut self, bytes: &[u8]) -> Option<Loan> {
            let segment = self.segment(1);
            let mut segment = self.heap.place(segment);
            segment.extend_from_slice(bytes);
            self.heap.lend(&segment.freeze())
        }
    }

    #[test]
    fn a_segment_returns_once_it_is_lent_and_its_block_only_with_the_loan() {
        let mut rig = Rig::new();
        let loan = rig.lend(b"tick").unwrap();
        assert_eq!(rig.pools.next_returned(), Some(1));
        assert!(rig.lend(b"tock").is_none());

        assert_eq!(
            &*rig.peer.borrow(0, 0..4, Slice::default()).unwrap(),
            b"tick"
        );
        rig.heap.give_back(loan);
        assert!(rig.lend(b"tock").is_some());
    }

    #[test]
    fn a_view_keeps_its_backing_its_number_and_the_mapping() {
        let mut rig = Rig::new();
        rig.lend(b"tick").unwrap();
        rig.pools.next_returned();
        let backing = rig.segment(2).freeze();
        let view = rig.peer.borrow(1, 1..4, backing).unwrap();
        for (number, range) in [(1, 0..1), (2, 0..1), (0, 4095..4097), (0, 1..1)] {
            assert!(rig.peer.borrow(number, range, Slice::default()).is_none());
        }

        drop((rig.heap, rig.peer));
        assert_eq!((&*view, rig.pools.next_returned()), (&b"ick"[..], None));
        assert_eq!(Arc::strong_count(&rig.guard), 2);
        drop(view);
        assert_eq!(rig.pools.next_returned(), Some(2));
        assert_eq!(Arc::strong_count(&rig.guard), 1);
    }

    #[test]
    fn an_outline_has_what_was_copied_and_its_contents_are_the_peers() {
        let mut rig = Rig::new();
        rig.lend(b"-3abc").unwrap();
        let mut outline = rig.segment(2);
        let copy = |theirs: &[u8], ours: &mut [u8]| ours[0] = theirs[0];
        let view = rig
            .peer
            .borrow_outlined(0, 1..5, &mut outline, copy)
            .unwrap();

        assert_eq!(&*view, b"3\0\0\0");
        assert_eq!(view.slice(1..4).into_contents().contents(), b"abc");
        drop(view);
        assert_eq!(rig.peer.next_returned(), Some(0));
    }
}
