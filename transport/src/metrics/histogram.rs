//! A histogram of durations, as a user reads it.

use std::time::Duration;

use super::cells::{BUCKETS, Buckets};

/// Durations, counted in buckets that double in width.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

impl Histogram {
    /// Each bucket's upper bound and its own count. The last bound is [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.counts.iter().enumerate().map(|(bucket, &count)| {
            let last = bucket + 1 == self.counts.len();
            (
                if last {
                    Duration::MAX
                } else {
                    Duration::from_micros(1 << bucket)
                },
                count,
            )
        })
    }

    /// How many durations were counted.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    pub(super) fn read(buckets: &Buckets) -> Histogram {
        let mut histogram = Histogram::default();
        histogram.add(buckets);
        histogram
    }

    pub(super) fn add(&mut self, buckets: &Buckets) {
        for (total, count) in self.counts.iter_mut().zip(&buckets.counts) {
            *total += count.get();
        }
        self.sum += Duration::from_nanos(buckets.sum_nanos.get());
    }
}
