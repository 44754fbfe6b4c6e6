//! Apache Flink's rule for dealing out the unpromised segments, answered for one pool at a time.
//!
//! With `spare` such segments, a pool that may borrow `extra` weighs `min(spare, extra)`, and
//! `min(spare, sum of weights)` segments are dealt in proportion. Rounding the running total of the
//! weights, rather than each share, loses no segment. The pools are ordered by `extra`, so that a
//! Fenwick tree has that total for any `spare`, in a time that the number of pools does not affect.

use std::collections::HashMap;

use slab::Slab;

/// A number of pools, and the sum of their `extra`.
#[derive(Clone, Copy, Default)]
struct Sum {
    pools: i64,
    extra: i64,
}

/// A pool's place in the order: its `extra`, and its rank from 0 among the pools with the same.
type Place = (usize, i64);

pub(super) struct Weights {
    /// A Fenwick tree over `extra`, from 0 to the arena's segments. Node 0 is unused.
    tree: Box<[Sum]>,
    places: Slab<Place>,
    keys: HashMap<Place, usize>,
}

impl Weights {
    pub(super) fn new(segments: usize) -> Weights {
        Weights {
            tree: vec![Sum::default(); segments + 2].into(),
            places: Slab::new(),
            keys: HashMap::new(),
        }
    }

    /// Adds a pool that may borrow nothing, and returns its key.
    pub(super) fn insert(&mut self) -> usize {
        // A table that is at most half full never grows, so that `set` allocates nothing.
        self.keys.reserve(self.keys.len() + 2);
        let key = self.places.insert((0, 0));
        self.enter(key, 0);
        key
    }

    pub(super) fn set(&mut self, key: usize, extra: usize) {
        // More than the whole arena weighs no more.
        let extra = extra.min(self.tree.len() - 2);
        if extra != self.places[key].0 {
            self.leave(key);
            self.enter(key, extra);
        }
    }

    pub(super) fn remove(&mut self, key: usize) {
        self.leave(key);
        self.places.remove(key);
    }

    /// The pool's part of `spare` segments.
    pub(super) fn share(&self, key: usize, spare: usize) -> usize {
        let (extra, rank) = self.places[key];
        let total = self.weight_below(self.tree.len() - 1, spare);
        let dealt = total.min(spare as u128);
        let dealt_up_to = |weight: u128| (dealt * weight / total.max(1)) as usize;
        let weight = extra.min(spare) as u128;
        let before = self.weight_below(extra, spare) + rank as u128 * weight;
        dealt_up_to(before + weight) - dealt_up_to(before)
    }

    /// The weight of the pools whose `extra` is under `bound`.
    fn weight_below(&self, bound: usize, spare: usize) -> u128 {
        let light = self.below(bound.min(spare));
        light.extra as u128 + (self.below(bound).pools - light.pools) as u128 * spare as u128
    }

    fn count(&self, extra: usize) -> i64 {
        self.below(extra + 1).pools - self.below(extra).pools
    }

    fn enter(&mut self, key: usize, extra: usize) {
        self.put(key, (extra, self.count(extra)));
        self.add(extra, 1);
    }

    /// The last pool with the same `extra` takes over the rank, so that ranks have no gaps.
    fn leave(&mut self, key: usize) {
        let place @ (extra, _) = self.places[key];
        self.add(extra, -1);
        let last = self.keys.remove(&(extra, self.count(extra)));
        if let Some(last) = last.filter(|&last| last != key) {
            self.put(last, place);
        }
    }

    fn put(&mut self, key: usize, place: Place) {
        self.places[key] = place;
        self.keys.insert(place, key);
    }

    fn add(&mut self, extra: usize, pools: i64) {
        let mut node = extra + 1;
        while let Some(sum) = self.tree.get_mut(node) {
            sum.pools += pools;
            sum.extra += pools * extra as i64;
            node += node & node.wrapping_neg();
        }
    }

    fn below(&self, bound: usize) -> Sum {
        let (mut sum, mut node) = (Sum::default(), bound);
        while node > 0 {
            sum.pools += self.tree[node].pools;
            sum.extra += self.tree[node].extra;
            node &= node - 1;
        }
        sum
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_share_is_the_exact_one_rounded_and_no_segment_is_lost(
            changes in prop::collection::vec((0..12_usize, prop::option::of(0..24_usize)), 1..60),
            spare in 0..=20_usize,
        ) {
            let (mut weights, mut pools) = (Weights::new(20), [None; 12]);
            for (pool, extra) in changes {
                let key = pools[pool].map_or_else(|| weights.insert(), |(key, _)| key);
                match extra {
                    Some(extra) => weights.set(key, extra),
                    None => weights.remove(key),
                }
                pools[pool] = extra.map(|extra| (key, extra.min(spare)));
            }

            let total: usize = pools.iter().flatten().map(|(_, weight)| weight).sum();
            let (dealt, mut sum) = (total.min(spare), 0);
            for &(key, weight) in pools.iter().flatten() {
                let share = weights.share(key, spare);
                assert!((share * total).abs_diff(dealt * weight) < total.max(1));
                sum += share;
            }
            assert_eq!(sum, dealt);
        }
    }
}
