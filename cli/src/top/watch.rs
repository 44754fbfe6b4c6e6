//! What is known of a node over time: its last two readings, and the history of its credit.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::sample::{Figures, Sample, Subject};

pub(super) const HISTORY_LEN: usize = 24;
const DIRECTIONS: [&str; 2] = ["in", "out"];

pub(super) struct Watch {
    pub(super) address: String,
    pub(super) latest: Sample,
    /// Why the node could not be read, until it can be again.
    pub(super) failure: Option<io::Error>,
    previous: Option<Sample>,
    credit: BTreeMap<Subject, [VecDeque<f64>; 2]>,
}

/// One subject, now and a reading ago.
pub(super) struct Trend<'a> {
    pub(super) subject: &'a Subject,
    pub(super) now: &'a Figures,
    credit: &'a [VecDeque<f64>; 2],
    before: Option<(&'a Figures, f64)>,
}

impl Watch {
    pub(super) fn new(address: String, latest: Sample) -> Watch {
        let mut watch = Watch {
            address,
            latest,
            failure: None,
            previous: None,
            credit: BTreeMap::new(),
        };
        watch.note_credit();
        watch
    }

    pub(super) fn update(&mut self, reading: io::Result<Sample>) {
        let sample = match reading {
            Ok(sample) => sample,
            Err(error) => return self.failure = Some(error),
        };
        self.previous = Some(std::mem::replace(&mut self.latest, sample));
        // It may be a new process, whose links have the old one's numbers.
        if self.failure.take().is_some() {
            self.previous = None;
            self.credit.clear();
        }
        self.note_credit();
    }

    fn note_credit(&mut self) {
        self.credit
            .retain(|subject, _| self.latest.subjects.contains_key(subject));
        for (subject, figures) in &self.latest.subjects {
            let histories = self.credit.entry(subject.clone()).or_default();
            for (history, direction) in histories.iter_mut().zip(DIRECTIONS) {
                if history.len() == HISTORY_LEN {
                    history.pop_front();
                }
                history.push_back(figures.value(&format!("credit_segments/{direction}")));
            }
        }
    }

    pub(super) fn trend<'a>(&'a self, subject: &'a Subject) -> Trend<'a> {
        let before = self.previous.as_ref().and_then(|previous| {
            let seconds = (self.latest.at - previous.at).as_secs_f64();
            Some((previous.subjects.get(subject)?, seconds))
        });
        Trend {
            subject,
            now: &self.latest.subjects[subject],
            credit: &self.credit[subject],
            before,
        }
    }

    pub(super) fn trends(&self) -> impl Iterator<Item = Trend<'_>> {
        self.latest
            .subjects
            .keys()
            .map(|subject| self.trend(subject))
    }
}

impl Trend<'_> {
    /// The credit at each reading, the latest last.
    pub(super) fn credit(&self, direction: &str) -> &VecDeque<f64> {
        &self.credit[usize::from(direction == DIRECTIONS[1])]
    }

    /// A counter's rise per second. There is none for a newcomer, or across a restart.
    pub(super) fn rate(&self, name: &str) -> Option<f64> {
        let (before, seconds) = self.before?;
        Some((self.now.value(name) - before.value(name)) / seconds).filter(|rate| *rate >= 0.0)
    }

    /// The `share` quantile of the flush latency between the two readings, in seconds.
    pub(super) fn flush_latency(&self, share: f64) -> Option<f64> {
        let pairs = self.now.flushes.iter().zip(&self.before?.0.flushes);
        let mut recent = pairs.map(|(now, before)| (now.0, now.1 - before.1));
        let (_, all) = recent.clone().next_back().filter(|(_, all)| *all > 0.0)?;
        recent
            .find(|(_, count)| *count >= share * all)
            .map(|(bound, _)| bound)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::top::sample::tests::page;

    /// Two readings, two seconds apart.
    fn watch(first: &str, second: &str) -> Watch {
        let start = Instant::now();
        let read = |series, at| Sample::parse(&page(series), at).unwrap();
        let mut watch = Watch::new(String::new(), read(first, start));
        watch.update(Ok(read(second, start + Duration::from_secs(2))));
        watch
    }

    #[test]
    fn a_rate_is_per_second_and_never_spans_a_restart() {
        let rate = |first, second| {
            watch(first, second)
                .trend(&Subject::Node)
                .rate("bytes_total")
        };
        assert_eq!(
            rate("ringweir_bytes_total 100", "ringweir_bytes_total 700"),
            Some(300.0)
        );
        assert_eq!(
            rate("ringweir_bytes_total 700", "ringweir_bytes_total 100"),
            None
        );
    }

    #[test]
    fn flush_latency_is_that_of_the_last_interval() {
        let buckets = |fast: u32, slow: u32| {
            let name = "ringweir_flush_latency_seconds_bucket";
            format!(
                "{name}{{le=\"0.5\"}} {fast}\n{name}{{le=\"+Inf\"}} {}",
                fast + slow
            )
        };
        let busy = watch(&buckets(9000, 0), &buckets(9090, 10));
        assert_eq!(busy.trend(&Subject::Node).flush_latency(0.5), Some(0.5));
        assert_eq!(
            busy.trend(&Subject::Node).flush_latency(0.99),
            Some(f64::INFINITY)
        );

        let idle = watch(&buckets(9, 1), &buckets(9, 1));
        assert_eq!(idle.trend(&Subject::Node).flush_latency(0.5), None);
    }
}
