//! A page of metric families, and its encoding.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::metrics::Histogram;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    OpenMetrics,
    /// Prometheus's older text, which is all that `promtool` and some agents read.
    Classic,
}

impl Format {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Format::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Format::Classic => prometheus_text::CONTENT_TYPE,
        }
    }
}

pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub(super) enum Value {
    Count(u64),
    Time(Duration),
    Times(Box<Histogram>),
}

#[derive(Debug)]
struct Family {
    kind: MetricType,
    name: String,
    help: &'static str,
    series: Vec<(Labels, Value)>,
}

#[derive(Debug, Default)]
pub(super) struct Page(Vec<Family>);

impl Page {
    /// `name` goes without `ringweir_`, and a counter's without `_total`.
    pub(super) fn add(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &'static str,
        series: impl IntoIterator<Item = (Labels, Value)>,
    ) {
        self.0.push(Family {
            kind,
            name: name.to_owned(),
            help,
            series: series.into_iter().collect(),
        });
    }

    pub(super) fn encode(self, format: Format) -> String {
        let mut registry = Registry::with_prefix("ringweir");
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        match format {
            Format::OpenMetrics => text::encode(&mut page, &registry),
            Format::Classic => prometheus_text::encode(&mut page, &registry),
        }
        .expect("a string takes any text");
        page
    }
}

impl Collector for Page {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let mut series =
                page.encode_descriptor(&family.name, family.help, None, family.kind)?;
            for (labels, value) in &family.series {
                value.encode(family.kind, series.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, kind: MetricType, mut series: MetricEncoder) -> fmt::Result {
        match (self, kind) {
            (Value::Count(count), MetricType::Counter) => {
                series.encode_counter::<NoLabelSet, _, u64>(count, None)
            }
            (Value::Time(time), MetricType::Counter) => {
                series.encode_counter::<NoLabelSet, _, u64>(&time.as_secs_f64(), None)
            }
            (Value::Count(count), _) => series.encode_gauge(count),
            (Value::Time(time), _) => series.encode_gauge(&time.as_secs_f64()),
            (Value::Times(times), _) => {
                let buckets = times.buckets().map(|(bound, count)| match bound {
                    Duration::MAX => (f64::INFINITY, count),
                    // One rounding, so that the label is the short decimal.
                    _ => (bound.as_micros() as f64 / 1e6, count),
                });
                let (sum, buckets) = (times.sum().as_secs_f64(), Vec::from_iter(buckets));
                series.encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)
            }
        }
    }
}
