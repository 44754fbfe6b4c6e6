//! A queue between two threads that costs little memory while it is quiet.
//!
//! A channel has up to two queues, and a node may have many thousands of idle channels, so a ring of
//! full size for each is too dear. This queue has two buffers, which start small. The producer fills
//! one while the consumer empties the other. A thread owns a buffer by swapping it out of its cell,
//! so neither ever waits for the other.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crossbeam_utils::atomic::AtomicCell;

/// What a buffer holds before it grows.
const SMALL: usize = 2;

/// Boxed, so that the cell is one pointer and needs no lock.
type Cell<T> = AtomicCell<Option<Box<VecDeque<T>>>>;

const _: () = assert!(Cell::<()>::is_lock_free());

/// A first-in, first-out queue for one producer and one consumer. A buffer grows to `CAPACITY` in
/// one step, so a producer that keeps within that allocates nothing once it is busy.
pub(super) struct Queue<T, const CAPACITY: usize> {
    /// The older items. Only the consumer puts a buffer here.
    front: Cell<T>,
    /// The newer items. Only the producer puts a buffer here.
    back: Cell<T>,
    /// An empty buffer on its way from the consumer to the producer.
    free: Cell<T>,
    /// Raised before an item goes in, and lowered after it is out.
    len: AtomicU32,
    grown: AtomicBool,
}

impl<T, const CAPACITY: usize> Default for Queue<T, CAPACITY> {
    fn default() -> Self {
        Queue {
            front: Cell::default(),
            back: Cell::default(),
            free: Cell::default(),
            len: AtomicU32::new(0),
            grown: AtomicBool::new(false),
        }
    }
}

impl<T, const CAPACITY: usize> Queue<T, CAPACITY> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst) as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The producer must wake the consumer afterwards, since a `pop` during a push may miss items.
    pub(super) fn push(&self, item: T) {
        if self.len.fetch_add(1, SeqCst) as usize >= SMALL {
            self.grown.store(true, Relaxed);
        }
        let mut buffer = (self.back.take().or_else(|| self.free.take())).unwrap_or_default();
        let wanted = if self.has_grown() { CAPACITY } else { SMALL };
        if buffer.capacity() < wanted {
            buffer.reserve_exact(wanted - buffer.len());
        }
        buffer.push_back(item);
        self.back.store(Some(buffer));
    }

    /// Returns `None` if the queue is empty, and perhaps if the other thread is in a call.
    #[inline]
    pub(super) fn pop(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let mut buffer = match self.front.take() {
            Some(buffer) if !buffer.is_empty() => buffer,
            Some(empty) => {
                self.free.store(Some(empty));
                self.back.take()?
            }
            None => self.back.take()?,
        };
        let item = buffer.pop_front();
        self.front.store(Some(buffer));
        self.len.fetch_sub(1, SeqCst);
        item
    }

    /// Lets the producer take back the items, but for those that a `pop` is busy with. It frees the
    /// buffers, and must wake the consumer if that may still want an item.
    pub(super) fn drain(&self) -> impl Iterator<Item = T> + use<T, CAPACITY> {
        drop(self.free.take());
        let buffers = [self.front.take(), self.back.take()];
        let count: usize = buffers.iter().flatten().map(|buffer| buffer.len()).sum();
        self.len.fetch_sub(count as u32, SeqCst);
        self.grown.store(false, Relaxed);
        buffers.into_iter().flatten().flat_map(|buffer| *buffer)
    }

    #[inline]
    pub(super) fn has_grown(&self) -> bool {
        self.grown.load(Relaxed)
    }

    /// Frees the buffers of an empty queue. Either thread may call it: an empty queue's front
    /// buffer gets items only if both threads act.
    pub(super) fn shrink(&self) {
        if self.has_grown() && self.is_empty() {
            self.grown.store(false, Relaxed);
            drop((self.front.take(), self.free.take()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    const ITEMS: usize = 50_000;

    #[test]
    fn items_cross_threads_once_and_in_order_while_both_ends_shrink() {
        let queue = Queue::<usize, 8>::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                for item in 0..ITEMS {
                    queue.shrink();
                    queue.push(item);
                }
            });
            for expected in 0..ITEMS {
                let item = loop {
                    match queue.pop() {
                        Some(item) => break item,
                        None => thread::yield_now(),
                    }
                    queue.shrink();
                };
                assert_eq!(item, expected);
            }
        });
        assert!(queue.is_empty() && queue.pop().is_none());
    }

    #[test]
    fn each_item_is_either_popped_or_drained() {
        let (queue, done) = (Queue::<usize, 8>::default(), AtomicBool::new(false));
        let mut seen = Vec::new();
        thread::scope(|scope| {
            let consumer = scope.spawn(|| {
                let mut popped = Vec::new();
                while !(done.load(SeqCst) && queue.is_empty()) {
                    popped.extend(queue.pop());
                }
                popped
            });
            for item in 0..ITEMS {
                queue.push(item);
                if item % 5 == 0 {
                    seen.extend(queue.drain());
                }
            }
            done.store(true, SeqCst);
            seen.extend(consumer.join().unwrap());
        });
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..ITEMS));
    }

    #[test]
    fn it_grows_only_under_a_backlog_and_shrinks_only_when_empty() {
        let queue = Queue::<usize, 8>::default();
        for item in 0..100 {
            queue.push(item);
            assert_eq!(queue.pop(), Some(item));
        }
        assert!(!queue.has_grown());

        (0..3).for_each(|item| queue.push(item));
        queue.shrink();
        assert!(queue.has_grown());
        assert!(std::iter::from_fn(|| queue.pop()).eq(0..3));
        queue.shrink();
        assert!(!queue.has_grown() && queue.front.take().is_none() && queue.free.take().is_none());
    }
}
