//! The arena, its views and its pools, through the public API.

mod allocation;
mod arena;
mod conservation;
mod flink;
mod isolation;
mod pools;
mod segments;
mod slots;
mod threads;

use std::iter;

use ringweir_engine::{Arena, PoolId, Pools, Segment, Waker};

const SEGMENT_BYTES: usize = 4096;

fn arena(segments: usize) -> Arena {
    Arena::new(SEGMENT_BYTES, segments, false).unwrap()
}

fn core(arena: &Arena) -> (Pools, Waker) {
    let waker = Waker::new().unwrap();
    (Pools::new(arena, waker.clone()), waker)
}

fn take(pools: &mut Pools, pool: PoolId, tag: u32) -> Segment {
    assert!(pools.reserve(pool));
    pools.take(pool, tag)
}

/// Every segment that the pool can have, tagged 0.
fn take_all(pools: &mut Pools, pool: PoolId) -> Vec<Segment> {
    iter::from_fn(|| pools.reserve(pool).then(|| pools.take(pool, 0))).collect()
}

fn returned(pools: &mut Pools) -> Vec<u32> {
    iter::from_fn(|| pools.next_returned()).collect()
}

/// Refreshes, and returns the tags of the pools that need attention.
fn changed(pools: &mut Pools) -> Vec<u32> {
    let any = pools.refresh();
    let tags = Vec::from_iter(iter::from_fn(|| pools.next_changed()));
    assert_eq!(any, !tags.is_empty());
    tags
}

/// Lets go of all that has returned, which must all be `pool`'s.
fn recycle(pools: &mut Pools, pool: PoolId) {
    while pools.next_returned().is_some() {
        pools.unreserve(pool, 1);
    }
}
