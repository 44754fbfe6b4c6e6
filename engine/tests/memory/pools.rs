//! Promises, borrowing and giving back, with every core driven from one thread.

use ringweir_engine::{Insufficient, Need, PoolId, Pools, Shortage};

use crate::{arena, changed, core, recycle, returned, take, take_all};

#[test]
fn a_refusal_gives_the_figures_and_changes_nothing() {
    let arena = arena(512);
    let (mut pools, _) = core(&arena);

    let error = pools.create(800, 800).unwrap_err();

    assert_eq!(
        error.to_string(),
        "Insufficient number of network buffers: required 800, but only 512 available"
    );
    assert_eq!((arena.promised(), arena.free()), (0, 512));
}

#[test]
fn a_refused_resize_names_the_increase_and_changes_nothing() {
    let arena = arena(8);
    let (mut pools, _) = core(&arena);
    let pool = pools.create(5, 6).unwrap();
    let before = pools.counts(pool);

    let Insufficient {
        required,
        available,
    } = pools.resize(pool, 9, 9).unwrap_err();

    assert_eq!((required, available), (4, 3));
    assert_eq!((pools.counts(pool), arena.promised()), (before, 5));
}

#[test]
fn a_raised_max_serves_the_very_next_reserve() {
    for (max, more) in [(4, 2), (usize::MAX, 6)] {
        let (mut pools, _) = core(&arena(8));
        let pool = pools.create(1, 2).unwrap();
        let _held = take_all(&mut pools, pool);

        pools.resize(pool, 1, max).unwrap();

        assert_eq!(take_all(&mut pools, pool).len(), more);
    }
}

#[test]
fn segments_return_reserved_and_in_order_and_wake_their_core() {
    let (mut pools, waker) = core(&arena(4));
    let pool = pools.create(3, 3).unwrap();
    let [a, b, c] = [1, 2, 3].map(|tag| take(&mut pools, pool, tag));
    assert!(!waker.take());

    drop((b, c, a));

    assert!(waker.take());
    assert_eq!(returned(&mut pools), [2, 3, 1]);
    assert_eq!(pools.counts(pool).reserved, 3);
}

#[test]
fn any_pool_takes_the_segment_that_returned_last() {
    let (mut pools, _) = core(&arena(4));
    let (first, second) = (pools.create(2, 2).unwrap(), pools.create(0, 1).unwrap());
    let (cool, mut warm) = (take(&mut pools, first, 0), take(&mut pools, first, 0));
    warm.extend_from_slice(b"warm");
    drop((cool, warm));
    recycle(&mut pools, first);

    assert_eq!(&take(&mut pools, second, 0).spare_mut()[..4], b"warm");
}

#[test]
fn a_newcomer_gets_its_promise_as_borrowed_segments_come_back() {
    let arena = arena(8);
    let ((mut producers, _), (mut gates, gate_waker)) = (core(&arena), core(&arena));
    let producer = producers.create(1, usize::MAX).unwrap();
    let mut borrowed = take_all(&mut producers, producer);
    let gate = gates.create(3, 3).unwrap();
    gates.refresh();
    assert!(producers.refresh() && producers.is_wanted_back(producer));

    for held in 1..=3 {
        assert!(!gates.is_ready(gate));
        gate_waker.take();
        borrowed.pop();
        recycle(&mut producers, producer);
        assert!(gate_waker.take());
        assert_eq!(gates.refresh(), held == 3);
        assert_eq!(gates.counts(gate).idle, held);
    }

    assert!(gates.is_ready(gate));
    assert!(!producers.is_wanted_back(producer));
}

#[test]
fn nobody_borrows_while_a_promise_is_unmet_and_borrowers_are_woken_when_it_is_met() {
    let arena = arena(4);
    let mut held = {
        let (mut gone, _) = core(&arena);
        let pool = gone.create(4, 4).unwrap();
        take_all(&mut gone, pool)
    };
    let ((mut borrowers, borrower_waker), (mut gates, _)) = (core(&arena), core(&arena));
    let borrower = borrowers.create(0, 1).unwrap();
    let gate = gates.create(1, 1).unwrap();
    held.clear();
    borrowers.refresh();

    assert!(!borrowers.reserve(borrower));
    borrower_waker.take();
    gates.refresh();

    assert!(gates.is_ready(gate));
    assert!(borrower_waker.take() && borrowers.refresh());
    assert!(borrowers.reserve(borrower));
}

#[test]
fn a_waiting_pool_that_gives_up_lets_the_others_borrow_again() {
    for way_out in ["shrink", "destroy", "drop"] {
        let arena = arena(4);
        let ((mut old, _), (mut new, _)) = (core(&arena), core(&arena));
        let producer = old.create(0, 4).unwrap();
        let _held = [(); 3].map(|()| take(&mut old, producer, 0));
        let gate = new.create(2, 2).unwrap();
        assert!(old.is_wanted_back(producer));

        match way_out {
            "shrink" => new.resize(gate, 0, 0).unwrap(),
            "destroy" => new.destroy(gate),
            _ => drop(new),
        }

        old.refresh();
        assert!(old.reserve(producer), "{way_out}");
    }
}

#[test]
fn a_core_is_woken_to_give_up_its_idle_excess() {
    let arena = arena(13);
    let ((mut sleeper, waker), (mut other, _)) = (core(&arena), core(&arena));
    let borrower = sleeper.create(1, 5).unwrap();
    drop(take_all(&mut sleeper, borrower));
    recycle(&mut sleeper, borrower);
    waker.take();
    assert_eq!(sleeper.stocked(), 5);

    other.create(0, 12).unwrap();

    assert!(waker.take() && changed(&mut sleeper).is_empty());
    assert_eq!((sleeper.stocked(), arena.free()), (4, 9));
}

#[test]
fn a_pool_that_shrinks_while_it_holds_more_gives_back_as_segments_return() {
    let arena = arena(6);
    let ((mut pools, _), (mut waiter, waker)) = (core(&arena), core(&arena));
    let pool = pools.create(6, 6).unwrap();
    let held = take_all(&mut pools, pool);

    pools.resize(pool, 1, 2).unwrap();
    let waiting = waiter.create(0, 4).unwrap();
    assert!(!waiter.reserve(waiting) && !pools.reserve(pool));
    assert!(pools.is_wanted_back(pool));
    assert_eq!(pools.counts(pool).in_use, 6);
    waiter.refresh();
    waker.take();
    drop(held);
    recycle(&mut pools, pool);

    assert_eq!((pools.counts(pool).idle, arena.free()), (2, 4));
    assert!(waker.take() && waiter.refresh());
    assert_eq!(take_all(&mut waiter, waiting).len(), 4);
}

#[test]
fn a_destroyed_pools_segments_reach_the_arena_and_not_its_successor() {
    let arena = arena(4);
    let (mut pools, _) = core(&arena);
    let old = pools.create(3, 3).unwrap();
    let segment = take(&mut pools, old, 0);
    assert!(pools.reserve(old));

    pools.destroy(old);
    assert_eq!((arena.free(), arena.promised()), (3, 0));
    let new = pools.create(1, 1).unwrap();
    drop(segment);

    assert_eq!(pools.next_returned(), None);
    assert_eq!((arena.free(), pools.counts(new).reserved), (3, 0));
}

#[test]
fn dropped_pools_give_back_everything_wherever_it_was() {
    let arena = arena(5);
    let (mut pools, _) = core(&arena);
    let pool = pools.create(5, 5).unwrap();
    let [reported, unreported, late, outliving] = [(); 4].map(|()| take(&mut pools, pool, 0));
    drop((reported, unreported));
    pools.next_returned();
    drop(late);

    drop(pools);
    assert_eq!((arena.free(), arena.promised()), (4, 0));
    drop(outliving);
    assert_eq!(arena.free(), 5);
}

#[test]
fn pools_that_can_all_have_their_max_disturb_no_other_core() {
    let arena = arena(64);
    let ((mut busy, _), (mut quiet, waker)) = (core(&arena), core(&arena));
    quiet.create(2, 10).unwrap();
    quiet.refresh();

    let pool = busy.create(2, 10).unwrap();
    busy.resize(pool, 4, 20).unwrap();
    busy.destroy(pool);

    assert!(!waker.take() && !quiet.refresh());
}

#[test]
fn ten_thousand_unbounded_pools_share_out_the_whole_arena() {
    let (mut pools, _) = core(&arena(64));
    let all = Vec::from_iter((0..10_000).map(|_| pools.create(0, usize::MAX).unwrap()));
    pools.refresh();
    let sizes = all.iter().map(|&pool| pools.counts(pool).size);
    assert_eq!(sizes.sum::<usize>(), 64);
}

/// `count` pools with the same limits, tagged from 0.
fn tagged(pools: &mut Pools, count: u32, required: usize, max: usize) -> Vec<PoolId> {
    let create = |tag| {
        let pool = pools.create(required, max).unwrap();
        pools.set_tag(pool, tag);
        pool
    };
    (0..count).map(create).collect()
}

#[test]
fn a_change_of_sizes_reports_only_the_pools_that_it_concerns() {
    let (mut pools, _) = core(&arena(12));
    let all = tagged(&mut pools, 1000, 0, 0);
    pools.resize(all[7], 0, 12).unwrap();
    let _held = [(); 9].map(|()| take(&mut pools, all[7], 0));
    assert_eq!(changed(&mut pools), [0; 0]);

    pools.resize(all[500], 0, 12).unwrap();
    assert_eq!(changed(&mut pools), [7]);

    assert_eq!(pools.reserve_for(all[7], Need::Earned), Err(Shortage::Size));
    pools.destroy(all[500]);
    assert_eq!(changed(&mut pools), [7]);
    assert!(pools.reserve(all[7]));
    assert_eq!(changed(&mut pools), [0; 0]);
}

#[test]
fn many_borrowers_are_reported_a_few_at_each_refresh_and_the_core_stays_awake() {
    let arena = arena(1000);
    let (mut pools, waker) = core(&arena);
    for pool in tagged(&mut pools, 200, 0, 1) {
        assert!(pools.reserve(pool));
    }

    let _short = pools.create(900, 900).unwrap();

    let mut reported = Vec::new();
    while waker.take() {
        let tags = changed(&mut pools);
        assert!(tags.len() <= 32);
        reported.extend(tags);
    }
    assert_eq!(reported, Vec::from_iter(0..200));
}

#[test]
fn a_release_is_offered_to_refused_pools_in_order_until_it_is_used_up() {
    let (mut pools, _) = core(&arena(1000));
    let all = tagged(&mut pools, 600, 0, 1);
    let speculate = |pools: &mut Pools, pool| pools.reserve_for(pool, Need::Speculative).is_ok();
    assert_eq!(
        all.iter().filter(|&&it| speculate(&mut pools, it)).count(),
        500
    );

    pools.unreserve(all[0], 1);

    assert!(pools.refresh());
    assert_eq!(pools.next_changed(), Some(500));
    assert!(speculate(&mut pools, all[500]));
    assert_eq!(pools.next_changed(), None);

    pools.destroy(all[501]);
    pools.unreserve(all[1], 1);
    assert!(pools.refresh());
    assert_eq!(pools.next_changed(), Some(502));
}

#[test]
#[should_panic = "the pool was destroyed"]
fn a_stale_id_does_not_name_the_next_pool() {
    let (mut pools, _) = core(&arena(1));
    let old = pools.create(1, 1).unwrap();
    pools.destroy(old);
    pools.create(1, 1).unwrap();
    pools.reserve(old);
}

#[test]
#[should_panic = "no segment is reserved"]
fn taking_needs_a_reserve() {
    let (mut pools, _) = core(&arena(1));
    let pool = pools.create(1, 1).unwrap();
    pools.take(pool, 0);
}
