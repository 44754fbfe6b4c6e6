//! Models of the lock-free parts, which loom runs through their interleavings:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test -p ringweir-engine --lib loom --target-dir target/loom
//! ```

use std::fs::File;
use std::io::Read;
use std::iter;
use std::sync::Arc;

use loom::thread;

use crate::sync::UnsafeCell;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::{Arena, PoolId, Pools, Segment, Waker};

fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(body);
}

fn arena(segments: usize) -> Arena {
    Arena::new(4096, segments, false).unwrap()
}

struct Core {
    pools: Pools,
    pool: PoolId,
    waker: Waker,
}

impl Core {
    fn new(arena: &Arena, required: usize, max: usize) -> Core {
        let waker = Waker::new().unwrap();
        let mut pools = Pools::new(arena, waker.clone());
        let pool = pools.create(required, max).unwrap();
        pools.refresh();
        waker.take();
        Core { pools, pool, waker }
    }

    fn take(&mut self, tag: u32) -> Segment {
        assert!(self.pools.reserve(self.pool));
        self.pools.take(self.pool, tag)
    }

    /// Unlike a join, this orders nothing that the return list itself does not.
    fn await_return(&mut self) -> u32 {
        loop {
            match self.pools.next_returned() {
                Some(tag) => return tag,
                None => thread::yield_now(),
            }
        }
    }

    fn returned(&mut self) -> Vec<u32> {
        iter::from_fn(|| self.pools.next_returned()).collect()
    }
}

/// Stands for a segment's bytes, which loom cannot watch. It fails the model on a racing access.
#[derive(Clone)]
struct Bytes(Arc<UnsafeCell<()>>);

impl Bytes {
    fn new() -> Bytes {
        Bytes(Arc::new(UnsafeCell::new(())))
    }

    fn read(&self) {
        self.0.with(|_| ());
    }

    fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

fn was_signalled(waker: &Waker) -> bool {
    let mut eventfd = File::from(waker.fd().try_clone_to_owned().unwrap());
    eventfd.read_exact(&mut [0; 8]).is_ok()
}

#[test]
fn an_overtaken_allocation_neither_repeats_nor_loses_a_segment() {
    model(|| {
        let arena = arena(3);
        let shared = arena.clone();
        let other = thread::spawn(move || shared.allocate(0).unwrap());

        let (first, kept) = (arena.allocate(0).unwrap(), arena.allocate(0).unwrap());
        arena.release([first]);

        let mut all = vec![kept, other.join().unwrap()];
        assert_eq!(arena.free(), 1);
        all.extend(iter::from_fn(|| arena.allocate(0)).take(3));
        all.sort_unstable();
        assert_eq!(all, [0, 1, 2]);
    });
}

#[test]
fn a_segment_passes_through_the_free_list_without_a_race() {
    model(|| {
        let (arena, bytes) = (arena(1), Bytes::new());
        let user = move || {
            if let Some(index) = arena.allocate(0) {
                bytes.write();
                arena.release([index]);
            }
        };
        let other = thread::spawn(user.clone());
        user();
        other.join().unwrap();
    });
}

#[test]
fn the_last_reader_returns_a_segment_once_and_after_every_read() {
    model(|| {
        let (mut core, bytes) = (Core::new(&arena(1), 1, 1), Bytes::new());
        let slice = core.take(7).freeze();
        let readers = [slice.clone(), slice].map(|slice| {
            let bytes = bytes.clone();
            thread::spawn(move || {
                bytes.read();
                drop(slice);
            })
        });

        assert_eq!(core.await_return(), 7);
        bytes.write();

        readers.into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(core.returned(), []);
    });
}

#[test]
fn a_rewind_comes_after_every_read() {
    model(|| {
        let (mut core, bytes) = (Core::new(&arena(1), 1, 1), Bytes::new());
        let mut segment = core.take(0);
        let (slice, shared) = (segment.split_filled(), bytes.clone());
        let reader = thread::spawn(move || {
            shared.read();
            drop(slice);
        });
        if segment.rewind() {
            bytes.write();
        }
        reader.join().unwrap();
        assert!(segment.rewind());
    });
}

#[test]
fn segments_dropped_at_once_all_return() {
    model(|| {
        let mut core = Core::new(&arena(2), 2, 2);
        let droppers = [core.take(1), core.take(2)].map(|it| thread::spawn(move || drop(it)));

        let mut tags = vec![core.await_return()];

        droppers.into_iter().for_each(|it| it.join().unwrap());
        tags.extend(core.returned());
        tags.sort_unstable();
        assert_eq!(tags, [1, 2]);
    });
}

#[test]
fn a_segment_dropped_as_its_pools_go_reaches_the_arena() {
    model(|| {
        let arena = arena(1);
        let mut core = Core::new(&arena, 1, 1);
        let segment = core.take(0);
        let dropper = thread::spawn(move || drop(segment));
        drop(core);
        dropper.join().unwrap();
        assert_eq!(arena.free(), 1);
    });
}

#[test]
fn two_trades_for_one_segment_leave_each_owner_with_one() {
    model(|| {
        let mut core = Core::new(&arena(3), 3, 3);
        let (slice, ours, theirs) = (core.take(0).freeze(), core.take(1), core.take(2));
        let shared = slice.clone();
        let trader = thread::spawn(move || theirs.trade_owner(&shared));
        ours.trade_owner(&slice);
        trader.join().unwrap();
        drop(slice);

        let mut tags = core.returned();
        tags.sort_unstable();
        assert_eq!(tags, [0, 1, 2]);
    });
}

#[test]
fn a_core_never_sleeps_through_a_wake() {
    model(|| {
        let (waker, work) = (Waker::new().unwrap(), Arc::new(AtomicBool::new(false)));
        let (remote, posted) = (waker.clone(), Arc::clone(&work));
        let poster = thread::spawn(move || {
            posted.store(true, Relaxed);
            remote.wake();
        });

        // An earlier sleep ends by itself, which must not swallow the wake.
        waker.begin_sleep();
        waker.end_sleep();
        waker.take();
        let sleeps = !work.load(Relaxed) && waker.begin_sleep();

        poster.join().unwrap();
        assert!(!sleeps || was_signalled(&waker));
    });
}

#[test]
fn a_segment_dropped_as_its_core_goes_to_sleep_wakes_it() {
    model(|| {
        let mut core = Core::new(&arena(1), 1, 1);
        let segment = core.take(0);
        let dropper = thread::spawn(move || drop(segment));

        core.waker.take();
        let sleeps = core.returned().is_empty() && core.waker.begin_sleep();

        dropper.join().unwrap();
        assert!(!sleeps || was_signalled(&core.waker));
    });
}

#[test]
fn a_refused_core_is_woken_for_a_segment_freed_at_that_moment() {
    model(|| {
        let arena = arena(1);
        let segment = Core::new(&arena, 1, 1).take(0);
        let mut core = Core::new(&arena, 0, 1);
        let dropper = thread::spawn(move || drop(segment));

        let was_served = core.pools.reserve(core.pool);

        dropper.join().unwrap();
        assert!(was_served || (core.waker.take() && core.pools.refresh()));
    });
}
