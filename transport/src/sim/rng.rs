//! Seeded chance. It is SplitMix64, written out so that no upgrade changes what a seed means.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::time::nanos;

#[derive(Clone, Debug)]
pub(crate) struct Rng(u64);

impl Rng {
    pub(crate) fn new(seed: u64) -> Rng {
        Rng(seed)
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// Up to `most`, with each order of magnitude about as likely as the next.
    pub(crate) fn scale(&mut self, most: usize) -> usize {
        let bits = self.within(0..=(usize::BITS - most.leading_zeros()) as usize);
        self.within(0..=most.min((1 << bits) - 1))
    }

    /// Like [`scale`](Self::scale), in whole microseconds.
    pub(crate) fn span(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.scale(nanos(most) as usize / 1000) as u64)
    }

    pub(crate) fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
