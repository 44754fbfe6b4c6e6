//! A queue of small indices, each at most once, from which any can be removed in constant time.

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Node {
    previous: u32,
    next: u32,
}

/// A doubly linked ring. It allocates only in [`cover`](Self::cover).
#[derive(Default)]
pub(super) struct IndexQueue {
    nodes: Vec<Node>,
    /// Meaningless while the queue is empty.
    front: u32,
    len: usize,
}

impl IndexQueue {
    /// Makes room for `index`.
    pub(super) fn cover(&mut self, index: usize) {
        let (previous, next) = (NONE, NONE);
        let len = self.nodes.len().max(index + 1);
        self.nodes.resize(len, Node { previous, next });
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn contains(&self, index: usize) -> bool {
        self.nodes[index].next != NONE
    }

    #[inline]
    pub(super) fn front(&self) -> Option<usize> {
        (self.len > 0).then_some(self.front as usize)
    }

    /// An index that is queued already keeps its place. Returns whether it was added.
    #[inline]
    pub(super) fn push_back(&mut self, index: usize) -> bool {
        if self.contains(index) {
            return false;
        }
        if self.len == 0 {
            self.front = index as u32;
            self.nodes[index].previous = self.front;
        }
        let next = self.front;
        let previous = self.nodes[next as usize].previous;
        self.nodes[index] = Node { previous, next };
        self.nodes[previous as usize].next = index as u32;
        self.nodes[next as usize].previous = index as u32;
        self.len += 1;
        true
    }

    /// Returns whether `index` was queued.
    pub(super) fn remove(&mut self, index: usize) -> bool {
        if !self.contains(index) {
            return false;
        }
        let Node { previous, next } = self.nodes[index];
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
        self.nodes[index].next = NONE;
        if self.front == index as u32 {
            self.front = next;
        }
        self.len -= 1;
        true
    }

    pub(super) fn pop_front(&mut self) -> Option<usize> {
        self.front().inspect(|&index| _ = self.remove(index))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn indices_leave_in_order_of_first_arrival_unless_removed() {
        let mut queue = IndexQueue::default();
        queue.cover(4);
        let added = [3, 0, 3, 4, 1, 2].map(|index| queue.push_back(index));
        assert_eq!(added, [true, true, false, true, true, true]);

        let removed = [4, 4, 3, 2].map(|index| queue.remove(index));
        assert_eq!(removed, [true, false, true, true]);
        queue.push_back(3);

        let rest = Vec::from_iter(std::iter::from_fn(|| queue.pop_front()));
        assert_eq!(rest, [0, 1, 3]);
        assert!(queue.push_back(4) && queue.front() == Some(4));
    }
}
