//! A segment that one thread appends records to while another takes what is complete.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, mem};

use crossbeam_utils::CachePadded;

use super::segment::Segment;
use super::slice::Slice;
use super::slot::Slot;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Release};

/// What was appended since a follower was made: records in the high half, bytes in the low. Each
/// follower has its own, so that it cannot mistake a later segment's bytes for its own.
type Mark = CachePadded<AtomicU64>;

/// Appends length-prefixed records to a segment, and shows each to a [`Follower`] at once.
#[derive(Default)]
pub struct Appender {
    /// Its filled bytes are the follower's, and are never written again.
    segment: Segment,
    records: u32,
    /// A slot needs a place to count its bytes.
    bytes: u64,
    mark: Arc<Mark>,
    /// Earlier marks, oldest first, to be used again once their followers are gone.
    retired: VecDeque<Arc<Mark>>,
}

/// Takes what an [`Appender`] has appended, without that thread's help.
pub struct Follower {
    /// The first byte that has not been taken.
    next: NonNull<u8>,
    /// Keeps the segment referenced.
    anchor: Slice,
    mark: Arc<Mark>,
    taken: u64,
}

// SAFETY: it only makes slices of bytes that nobody writes any more, and those may cross threads.
unsafe impl Send for Follower {}

impl Appender {
    /// Moves on to the spare bytes of `segment`. The earlier follower gets nothing more.
    pub fn start(&mut self, mut segment: Segment) -> Follower {
        segment.limit(u32::MAX as usize);
        let anchor = segment.split_filled();
        let unused = self
            .retired
            .pop_front_if(|mark| Arc::get_mut(mark).is_some());
        let mark = unused.unwrap_or_default();
        mark.store(0, Release);
        self.retired
            .push_back(mem::replace(&mut self.mark, mark.clone()));
        (self.segment, self.records) = (segment, 0);
        Follower {
            next: NonNull::new(self.segment.spare_ptr()).expect("a segment's start is not null"),
            anchor,
            mark,
            taken: 0,
        }
    }

    /// Stops appending, and returns the bytes that are still spare.
    pub fn stop(&mut self) -> Segment {
        let mut rest = mem::take(&mut self.segment);
        drop(rest.split_filled());
        rest
    }

    /// Whether it has a segment.
    #[inline]
    pub fn is_started(&self) -> bool {
        self.segment.is_attached()
    }

    /// How many more bytes fit, length prefixes included.
    #[inline]
    pub fn spare_len(&self) -> usize {
        self.segment.spare_len()
    }

    /// A slot of `len` bytes for the next record. Commit it, then [`publish`](Self::publish).
    ///
    /// # Panics
    /// If the slot and its prefix do not fit.
    #[inline(always)]
    pub fn slot(&mut self, len: usize) -> Slot<'_> {
        self.segment.prefetch_behind(len);
        (self.segment).slot(len, Some(0), &mut self.records, &mut self.bytes)
    }

    /// Shows the follower the records that have been committed.
    #[inline(always)]
    pub fn publish(&mut self) {
        let progress = u64::from(self.records) << 32 | self.segment.len() as u64;
        self.mark.store(progress, Release);
    }
}

impl Follower {
    /// The records appended since the last call, and how many they are.
    #[inline]
    pub fn take(&mut self) -> Option<(Slice, u32)> {
        let progress = self.mark.load(Acquire);
        let added = progress - mem::replace(&mut self.taken, progress);
        let (records, len) = ((added >> 32) as u32, added as u32 as usize);
        if records == 0 {
            return None;
        }
        let start = self.next;
        // SAFETY: the mark counts filled bytes of the anchor's segment, from where this follower
        // began. The appender wrote them before it moved the mark, and gives nobody a way to write
        // them again: a segment rewinds only when no other reference, such as the anchor, is left.
        unsafe {
            self.next = start.add(len);
            Some((
                Slice::new(start, len, self.anchor.reference().cloned()),
                records,
            ))
        }
    }
}

impl fmt::Debug for Appender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Appender").field(&self.segment).finish()
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").finish_non_exhaustive()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{Arena, Pools, Waker};

    fn segment() -> Segment {
        let arena = Arena::new(4096, 1, false).unwrap();
        let mut pools = Pools::new(&arena, Waker::new().unwrap());
        let pool = pools.create(1, 1).unwrap();
        assert!(pools.reserve(pool));
        pools.take(pool, 0)
    }

    fn append(appender: &mut Appender, record: &[u8]) {
        let mut slot = appender.slot(8);
        slot.write_all(record).unwrap();
        slot.commit();
        appender.publish();
    }

    #[test]
    fn a_follower_on_another_thread_gets_each_record_once() {
        let mut appender = Appender::default();
        let mut follower = appender.start(segment());
        let taker = std::thread::spawn(move || {
            let (mut bytes, mut records) = (Vec::new(), 0);
            while records < 100 {
                if let Some((slice, count)) = follower.take() {
                    bytes.extend_from_slice(&slice);
                    records += count;
                }
                std::thread::yield_now();
            }
            bytes
        });
        (0..100).for_each(|number| append(&mut appender, &[number]));

        let expected: Vec<u8> = (0..100).flat_map(|number| [1, 0, 0, 0, number]).collect();
        assert_eq!(taker.join().unwrap(), expected);
    }

    #[test]
    fn a_follower_gets_nothing_of_a_failed_record_or_of_a_later_start() {
        let mut appender = Appender::default();
        let mut first = appender.start(segment());
        append(&mut appender, b"a");
        assert!(appender.slot(1).write_all(b"xx").is_err());
        appender.publish();
        for _ in 0..4 {
            let rest = appender.stop();
            let mut later = appender.start(rest);
            append(&mut appender, b"b");
            assert_eq!(&later.take().unwrap().0[..], b"\x01\0\0\0b");
        }

        assert_eq!(&first.take().unwrap().0[..], b"\x01\0\0\0a");
        assert!(first.take().is_none());
    }
}
