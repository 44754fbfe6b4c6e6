//! When a saturated link does without runs.
//!
//! A run costs a few nanoseconds more for each record than a channel's own segment, and saves the
//! visit to each channel in each batch. So it loses once batches are full and hold many records for
//! each channel. The bypass ends with the saturation, or it would keep up the delay that began it.

use std::time::Duration;

use crate::time::Time;

/// With this many records for each channel in a batch, the visits no longer matter.
const DENSE_RECORDS: u64 = 512;
/// A link is saturated until it has refused no writer for this long.
const CALM: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct RunBypass {
    last_refusal: Option<Time>,
}

/// What has lately been written to a link's runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub(crate) channels: u64,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl RunBypass {
    /// Runs have filled a whole batch of `batch_bytes`.
    pub(crate) fn on_full_batch(&mut self, now: Time, batch_bytes: usize, sample: Sample) {
        let records = batch_bytes as u64 * sample.records / sample.bytes.max(1);
        if records >= DENSE_RECORDS * sample.channels.max(1) {
            self.last_refusal = Some(now);
        }
    }

    /// The link has refused a writer.
    pub(crate) fn on_refusal(&mut self, now: Time) {
        self.last_refusal = self.last_refusal.map(|_| now);
    }

    /// `has_backlog` says that a batch or more is unsent or unacknowledged, as on a slow path.
    #[inline]
    pub(crate) fn is_on(&mut self, now: Time, has_backlog: impl FnOnce() -> bool) -> bool {
        (self.last_refusal).take_if(|last| now >= *last + CALM && !has_backlog());
        self.last_refusal.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn after_a_full_batch(channels: u64, record_bytes: u64) -> RunBypass {
        let (mut bypass, records) = (RunBypass::default(), 5000);
        let sample = Sample {
            channels,
            records,
            bytes: records * record_bytes,
        };
        bypass.on_full_batch(Time(0), 1 << 20, sample);
        bypass
    }

    #[test]
    fn only_a_batch_with_many_records_for_each_channel_starts_it() {
        let is_on = |(channels, bytes)| after_a_full_batch(channels, bytes).is_on(Time(0), || true);
        assert_eq!([(1, 1028), (20, 68)].map(is_on), [true; 2]);
        assert_eq!([(20, 1028), (100, 68)].map(is_on), [false; 2]);
    }

    #[test]
    fn it_lasts_as_long_as_refusals_or_the_backlog() {
        let mut bypass = after_a_full_batch(1, 68);
        bypass.on_refusal(Time(MS));
        assert!(bypass.is_on(Time(2 * MS), || false));
        assert!(bypass.is_on(Time(3 * MS), || true));
        assert!(!bypass.is_on(Time(3 * MS), || false));

        bypass.on_refusal(Time(4 * MS));
        assert!(!bypass.is_on(Time(4 * MS), || true));
    }
}
