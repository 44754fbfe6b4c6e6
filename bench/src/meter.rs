//! What one end measures over a trial's window.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::endpoint::{Counters, Endpoint};
use crate::host::{self, Nanos};
use crate::trial::Window;

const PERCENTILES: [(&str, f64); 6] = [
    ("p50_ns", 0.5),
    ("p90_ns", 0.9),
    ("p99_ns", 0.99),
    ("p999_ns", 0.999),
    ("p9999_ns", 0.9999),
    ("max_ns", 1.0),
];

/// The running totals at one moment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    pub time: Nanos,
    pub cpu: Nanos,
    pub records: u64,
    pub counters: Counters,
}

/// One end's measurements of one trial.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub first: Reading,
    pub last: Reading,
    /// The figures that need nothing from the other end.
    pub figures: BTreeMap<String, f64>,
    /// How much the heap grew from before the endpoint was opened to the end of the trial.
    pub heap_bytes: Option<u64>,
}

impl Report {
    pub fn growth(&self, total: impl Fn(&Reading) -> Option<u64>) -> Option<f64> {
        Some(total(&self.last)?.saturating_sub(total(&self.first)?) as f64)
    }

    pub fn per_second(&self, total: impl Fn(&Reading) -> Option<u64>) -> Option<f64> {
        Some(self.growth(total)? * 1e9 / self.growth(|reading| Some(reading.time))?.max(1.0))
    }
}

pub struct Meter {
    window: Window,
    first: Option<Reading>,
    last: Option<Reading>,
    latencies: Histogram<u64>,
    figures: BTreeMap<String, f64>,
}

impl Meter {
    pub fn new(window: Window) -> Self {
        let latencies = Histogram::new_with_max(1 << 40, 3).expect("the bounds are valid");
        Self {
            window,
            first: None,
            last: None,
            latencies,
            figures: BTreeMap::new(),
        }
    }

    /// When [`tick`](Self::tick) next has a reading to take; `None` once the window is over.
    #[inline]
    pub fn next_reading(&self) -> Option<Nanos> {
        match (&self.first, &self.last) {
            (None, _) => Some(self.window.from),
            (_, None) => Some(self.window.until),
            _ => None,
        }
    }

    #[inline]
    pub fn tick(
        &mut self,
        now: Nanos,
        endpoint: &mut impl Endpoint,
        records: impl FnOnce() -> u64,
    ) {
        if self.next_reading().is_some_and(|due| now >= due) {
            let reading = read(endpoint, records());
            match self.first {
                // The clocks are read again, so that reading many channels' counters is not timed.
                None => {
                    self.first = Some(Reading {
                        time: host::now(),
                        cpu: host::cpu_time(),
                        ..reading
                    })
                }
                Some(_) => self.last = Some(reading),
            }
        }
    }

    /// A message counts by when it was due to leave, however late it arrives.
    #[inline]
    pub fn record_latency(&mut self, left: Nanos, arrived: Nanos) {
        if self.window.contains(left) {
            self.latencies
                .saturating_record(arrived.saturating_sub(left));
        }
    }

    pub fn set(&mut self, figure: &str, value: u64) {
        self.figures.insert(figure.to_owned(), value as f64);
    }

    /// Takes the last reading now, if the trial ended before its window did.
    pub fn finish(
        mut self,
        endpoint: &mut impl Endpoint,
        records: u64,
        heap_before: Option<u64>,
    ) -> Report {
        if !self.latencies.is_empty() {
            for (figure, quantile) in PERCENTILES {
                self.set(figure, self.latencies.value_at_quantile(quantile));
            }
        }
        let last = self.last.unwrap_or_else(|| read(endpoint, records));
        let heap_bytes = host::heap_bytes()
            .zip(heap_before)
            .map(|(now, before)| now.saturating_sub(before));
        Report {
            first: self.first.unwrap_or(last),
            last,
            figures: self.figures,
            heap_bytes,
        }
    }
}

#[cold]
fn read(endpoint: &mut impl Endpoint, records: u64) -> Reading {
    Reading {
        time: host::now(),
        cpu: host::cpu_time(),
        records,
        counters: endpoint.counters(),
    }
}
