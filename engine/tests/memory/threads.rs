//! Cores on threads of their own.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringweir_engine::{Slice, Waker};

use crate::{arena, core, recycle};

/// Stands for a core's sleep, and fails if the wake was lost.
fn await_wake(waker: &Waker) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !waker.take() {
        assert!(Instant::now() < deadline, "the core was never woken");
        thread::sleep(Duration::from_micros(20));
    }
}

#[test]
fn of_two_cores_that_create_at_once_one_gets_all_and_one_nothing() {
    let (arena, barrier) = (arena(10), Barrier::new(2));
    let contend = || {
        let (mut pools, _) = core(&arena);
        Vec::from_iter((0..200).map(|_| {
            barrier.wait();
            let created = pools.create(7, 10);
            barrier.wait();
            created.map_err(|it| it.available).map(|pool| {
                let idle = pools.counts(pool).idle;
                pools.destroy(pool);
                idle
            })
        }))
    };

    let (ours, theirs) = thread::scope(|scope| {
        let other = scope.spawn(contend);
        (contend(), other.join().unwrap())
    });

    for (ours, theirs) in ours.into_iter().zip(theirs) {
        assert_eq!((ours.min(theirs), ours.max(theirs)), (Ok(7), Err(3)));
    }
    assert_eq!((arena.free(), arena.promised()), (10, 0));
}

#[test]
fn cores_that_act_only_when_woken_never_stall_while_pools_come_and_go() {
    let arena = arena(8);
    let (sender, receiver) = mpsc::channel::<(Slice, u8)>();
    let produce = |sender: mpsc::Sender<_>, mark: u8| {
        let (mut pools, waker) = core(&arena);
        for required in (1..=2).cycle().take(100) {
            let pool = pools.create(required, usize::MAX).unwrap();
            for _ in 0..12 {
                while !pools.reserve(pool) {
                    await_wake(&waker);
                    pools.refresh();
                    recycle(&mut pools, pool);
                }
                let mut segment = pools.take(pool, 0);
                segment.extend_from_slice(&[mark; 64]);
                sender.send((segment.freeze(), mark)).unwrap();
            }
            pools.destroy(pool);
        }
    };

    let intact = thread::scope(|scope| {
        for (sender, mark) in vec![sender; 3].into_iter().zip(1..) {
            scope.spawn(move || produce(sender, mark));
        }
        let received = receiver.iter();
        received
            .filter(|(slice, mark)| **slice == [*mark; 64])
            .count()
    });

    assert_eq!(intact, 3 * 100 * 12);
    assert_eq!((arena.free(), arena.promised()), (8, 0));
}
