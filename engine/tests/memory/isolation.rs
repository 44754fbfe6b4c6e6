//! What borrowers that never give back leave to the others.

use ringweir_engine::{Arena, Need, PoolId, Pools, Shortage};

use crate::{arena, changed, core};

const SEGMENTS: usize = 2048;

/// Reserves until it is refused, and returns how many it got.
fn fill(pools: &mut Pools, pool: PoolId, need: Need) -> usize {
    std::iter::from_fn(|| pools.reserve_for(pool, need).ok()).count()
}

/// A core whose `count` pools have each reserved all that they could, up to `max`.
fn stalled(arena: &Arena, count: usize, max: usize, need: Need) -> Pools {
    let (mut pools, _) = core(arena);
    let all = Vec::from_iter((0..count).map(|_| pools.create(2, 2).unwrap()));
    for pool in all {
        pools.resize(pool, 2, max).unwrap();
        fill(&mut pools, pool, need);
        // As the transport does, so that a pool weighs what it uses.
        pools.resize(pool, 2, pools.counts(pool).reserved).unwrap();
    }
    pools
}

#[test]
fn a_lone_pool_borrows_nearly_the_whole_arena() {
    let arena = arena(SEGMENTS);
    let (mut pools, _) = core(&arena);
    let pool = pools.create(2, usize::MAX).unwrap();

    assert_eq!(fill(&mut pools, pool, Need::Earned), 1808);
    assert_eq!(arena.reserve(), 128);
}

#[test]
fn a_promise_that_fits_the_reserve_is_ready_at_once_however_many_pools_stall() {
    for (count, max) in [(1, SEGMENTS), (5, SEGMENTS), (220, 10), (800, SEGMENTS)] {
        let arena = arena(SEGMENTS);
        let _stalled = stalled(&arena, count, max, Need::Earned);
        let (mut pools, _) = core(&arena);

        let newcomer = pools.create(128, 128).unwrap();

        assert!(pools.is_ready(newcomer), "{count}");
    }
}

#[test]
fn speculation_leaves_a_window_for_a_pool_that_earns_one() {
    let arena = arena(SEGMENTS);
    let _stalled = stalled(&arena, 220, 10, Need::Speculative);
    let (mut pools, _) = core(&arena);
    let healthy = pools.create(2, usize::MAX).unwrap();

    assert_eq!(fill(&mut pools, healthy, Need::Speculative), 2);
    assert_eq!(fill(&mut pools, healthy, Need::Earned), 635);
}

#[test]
fn a_promise_to_a_pool_that_has_borrowed_comes_out_of_the_reserve() {
    let arena = arena(64);
    let (mut pools, _) = core(&arena);
    let pool = pools.create(2, usize::MAX).unwrap();
    fill(&mut pools, pool, Need::Earned);

    pools.resize(pool, 4, usize::MAX).unwrap();

    assert_eq!(fill(&mut pools, pool, Need::Promised), 7);
    assert_eq!(arena.free(), 0);
}

#[test]
fn such_a_promise_calls_back_what_others_borrowed_if_nothing_is_free() {
    let arena = arena(8);
    let ((mut ours, _), (mut theirs, _)) = (core(&arena), core(&arena));
    let (pool, other) = (ours.create(1, 4).unwrap(), theirs.create(0, 4).unwrap());
    fill(&mut ours, pool, Need::Earned);
    fill(&mut theirs, other, Need::Earned);

    assert_eq!(ours.reserve_for(pool, Need::Promised), Err(Shortage::Arena));
    assert!(theirs.refresh() && theirs.is_wanted_back(other));
    changed(&mut ours);
    theirs.unreserve(other, 1);

    assert!(!theirs.reserve(other));
    assert_eq!(changed(&mut ours), [0]);
    assert_eq!(ours.reserve_for(pool, Need::Promised), Ok(()));
}

#[test]
fn a_core_that_waits_to_speculate_sleeps_through_releases_that_it_cannot_use() {
    let arena = arena(64);
    let ((mut busy, _), (mut sleeper, waker)) = (core(&arena), core(&arena));
    let (flowing, waiting) = (busy.create(0, 48).unwrap(), sleeper.create(0, 8).unwrap());
    assert_eq!(fill(&mut busy, flowing, Need::Earned), 48);
    assert_eq!(fill(&mut sleeper, waiting, Need::Speculative), 0);

    busy.unreserve(flowing, 16);
    assert!(!waker.take());

    busy.unreserve(flowing, 1);
    assert!(waker.take() && sleeper.refresh());
    assert_eq!(fill(&mut sleeper, waiting, Need::Speculative), 1);
}
