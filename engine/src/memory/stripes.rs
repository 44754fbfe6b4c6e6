//! The arena in one stripe for each NUMA node, with a free list each, so that a core gets nearby
//! memory while there is any.

use crossbeam_utils::CachePadded;

use super::free_list::FreeList;
use super::header::Header;
use super::mapping::HUGE_PAGE_BYTES;

/// Which segments are on which node.
pub(super) struct Striping {
    nodes: Vec<usize>,
    /// In each stripe but the last, which has what is left.
    segments_each: usize,
}

impl Striping {
    pub(super) fn new(nodes: Vec<usize>, segment_bytes: usize, segments: usize) -> Striping {
        // A huge page cannot straddle two nodes.
        let grain = HUGE_PAGE_BYTES.div_ceil(segment_bytes);
        let even = segments.div_ceil(nodes.len().max(1));
        Striping {
            nodes,
            segments_each: even.next_multiple_of(grain),
        }
    }

    /// Each stripe's node, first segment and length. Nothing if there is only one stripe, which
    /// the process's own memory policy is left to place.
    pub(super) fn placements(
        &self,
        segments: usize,
    ) -> impl Iterator<Item = (usize, usize, usize)> {
        let each = self.segments_each;
        let firsts = (0..segments).step_by(each).filter(move |_| segments > each);
        let stripes = self.nodes.iter().zip(firsts);
        stripes.map(move |(&node, first)| (node, first, each.min(segments - first)))
    }
}

pub(super) struct Stripes {
    striping: Striping,
    free: Box<[CachePadded<FreeList>]>,
}

impl Stripes {
    /// With all these segments free.
    pub(super) fn new(striping: Striping, headers: &[Header]) -> Stripes {
        let stripes = headers.chunks(striping.segments_each);
        let free = stripes.map(FreeList::of).map(CachePadded::new).collect();
        Stripes { striping, free }
    }

    /// The stripe that a core on `node` should allocate from first.
    pub(super) fn nearest(&self, node: Option<usize>) -> usize {
        let mut nodes = self.striping.nodes.iter().take(self.free.len());
        nodes.position(|&n| Some(n) == node).unwrap_or(0)
    }

    pub(super) fn free(&self) -> usize {
        self.free.iter().map(|list| list.len()).sum()
    }

    pub(super) fn push(&self, headers: &[Header], index: u32) {
        self.free[index as usize / self.striping.segments_each].push(headers, index);
    }

    pub(super) fn pop(&self, headers: &[Header], nearest: usize) -> Option<u32> {
        let (before, from) = self.free.split_at(nearest);
        from.iter().chain(before).find_map(|list| list.pop(headers))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::iter;
    use std::ptr::NonNull;

    use super::*;

    const MIB: usize = 1 << 20;

    fn placements(nodes: &[usize], segment_bytes: usize, n: usize) -> Vec<(usize, usize, usize)> {
        let striping = Striping::new(nodes.to_vec(), segment_bytes, n);
        striping.placements(n).collect()
    }

    #[test]
    fn stripes_are_even_to_a_huge_page() {
        assert_eq!(
            placements(&[0, 2], 32 << 10, 200),
            [(0, 0, 128), (2, 128, 72)]
        );
        assert_eq!(placements(&[0, 2], 4 * MIB, 3), [(0, 0, 2), (2, 2, 1)]);
    }

    #[test]
    fn one_node_or_a_tiny_arena_is_not_striped() {
        assert_eq!(placements(&[], 32 << 10, 200), []);
        assert_eq!(placements(&[1], 32 << 10, 200), []);
        assert_eq!(placements(&[0, 1], 4096, 512), []);
    }

    #[test]
    fn a_core_allocates_from_its_own_node_first_and_then_from_any() {
        let header = |index| Header::new(index, NonNull::dangling(), 0);
        let headers: Vec<Header> = (0..4).map(header).collect();
        let stripes = Stripes::new(Striping::new(vec![3, 5, 6], MIB, 4), &headers);
        let drain = |node| {
            let nearest = stripes.nearest(Some(node));
            Vec::from_iter(iter::from_fn(|| stripes.pop(&headers, nearest)))
        };

        assert_eq!(drain(5), [2, 3, 0, 1]);
        for index in [0, 3, 1] {
            stripes.push(&headers, index);
        }
        assert_eq!(stripes.free(), 3);
        // The arena is too small to reach this node.
        assert_eq!(drain(6), [1, 0, 3]);
    }
}
