//! Debloating: the size at which senders seal segments, chosen so that the data in flight takes
//! about the target time to consume. The arithmetic is Flink's.

use std::time::Duration;

use crate::config::DebloatSettings;

const MIN_BYTES: u32 = 256;
const START_BYTES: u32 = 1024;

/// One gate's moving average of the size it wants, and the size it last announced.
#[derive(Clone, Debug)]
pub(crate) struct Debloater {
    target: Duration,
    /// The weight of the newest sample.
    alpha: f64,
    threshold_percent: u32,
    min_bytes: u32,
    max_bytes: u32,
    /// A float, so that steps of less than a byte still add up.
    average_bytes: f64,
    announced_bytes: u32,
}

impl Debloater {
    pub(crate) fn new(settings: &DebloatSettings, segment_bytes: usize) -> Self {
        let max_bytes = u32::try_from(segment_bytes).unwrap_or(u32::MAX);
        Self::between(settings, MIN_BYTES, START_BYTES, max_bytes)
    }

    fn between(
        settings: &DebloatSettings,
        min_bytes: u32,
        start_bytes: u32,
        max_bytes: u32,
    ) -> Self {
        debug_assert!((min_bytes..=max_bytes).contains(&start_bytes));
        Self {
            target: settings.target,
            alpha: 2.0 / (f64::from(settings.samples) + 1.0),
            threshold_percent: settings.threshold_percent,
            min_bytes,
            max_bytes,
            average_bytes: f64::from(start_bytes),
            announced_bytes: start_bytes,
        }
    }

    /// The size in force, in bytes.
    pub(crate) fn announced(&self) -> u32 {
        self.announced_bytes
    }

    /// Takes one period's sample. Gives the new size if it is worth announcing.
    pub(crate) fn update(&mut self, bytes_per_second: u64, segments_in_use: u32) -> Option<u32> {
        let in_flight_bytes = u128::from(bytes_per_second) * self.target.as_nanos()
            / Duration::from_secs(1).as_nanos();
        let desired_bytes = in_flight_bytes as f64 / f64::from(segments_in_use.max(1));

        // One burst may at most double the aim: too large a size is slow to drain.
        let aim_bytes = desired_bytes.min(2.0 * self.average_bytes);
        self.average_bytes = (self.average_bytes + self.alpha * (aim_bytes - self.average_bytes))
            .clamp(f64::from(self.min_bytes), f64::from(self.max_bytes));

        let bytes = self.average_bytes.round() as u32;
        self.is_worth_announcing(bytes).then(|| {
            self.announced_bytes = bytes;
            bytes
        })
    }

    /// A limit is announced however near it is, or the last step to it might never be taken.
    fn is_worth_announcing(&self, bytes: u32) -> bool {
        let change = u64::from(bytes.abs_diff(self.announced_bytes));
        let threshold = u64::from(self.announced_bytes) * u64::from(self.threshold_percent) / 100;
        change > 0 && (change >= threshold || bytes == self.min_bytes || bytes == self.max_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flink_answers::{cases, number};

    const ONE_SAMPLE: DebloatSettings = DebloatSettings {
        target: Duration::from_secs(1),
        period: Duration::from_millis(200),
        samples: 1,
        threshold_percent: 25,
    };

    #[test]
    fn it_announces_what_flink_announces() {
        for (index, case) in cases("debloat").iter().enumerate() {
            let settings = DebloatSettings {
                target: Duration::from_millis(number(case, "target_ms")),
                samples: number(case, "samples"),
                threshold_percent: number(case, "threshold_percent"),
                ..ONE_SAMPLE
            };
            let [min, start, max] = ["min", "start", "max"].map(|field| number(case, field));
            let mut debloater = Debloater::between(&settings, min, start, max);

            for step in case["steps"].as_array().unwrap() {
                let size = debloater.update(number(step, "throughput"), number(step, "in_use"));
                assert_eq!(
                    size.map(u64::from),
                    step["size"].as_u64(),
                    "case {index}: {step}"
                );
            }
        }
    }

    #[test]
    fn the_size_stays_between_the_minimum_and_a_segment() {
        let mut debloater = Debloater::new(&ONE_SAMPLE, 4096);
        assert_eq!(debloater.announced(), 1024);

        let flat_out = [(); 3].map(|()| debloater.update(u64::MAX, 0));
        assert_eq!(flat_out, [Some(2048), Some(4096), None]);

        assert_eq!(debloater.update(0, u32::MAX), Some(256));
        assert_eq!(debloater.announced(), 256);
    }
}
