//! Results as JSON: one object a line, one per backend.
//!
//! Each figure is the median round's. `spread` has its quartiles and extremes, `rounds` every
//! round's own, and `ratios.OTHER` its median per-round ratio to that backend's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::figures::{Figures, Spread, median_ratio};
use crate::rounds::{BackendResults, Results};
use crate::scenario::Scenario;
use crate::trial::{Backend, Unit, Wait};
use crate::{host, socket};

#[derive(Serialize)]
struct Line<'a> {
    scenario: Scenario,
    backend: Backend,
    channels: usize,
    idle_channels: usize,
    links: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    stalled: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<Unit>,
    #[serde(flatten)]
    path: Option<PathFields>,
    size: usize,
    wait: Wait,
    warm_up_seconds: f64,
    seconds: f64,
    rate: Option<f64>,
    poll_every: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flush_every: Option<u32>,
    pause_ns: Option<u64>,
    payload: bool,
    congestion: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    unsupported: Option<&'a str>,
    #[serde(flatten)]
    medians: BTreeMap<&'a str, Number>,
    ratios: BTreeMap<Backend, BTreeMap<&'a str, f64>>,
    spread: BTreeMap<&'a str, Spread>,
    rounds: &'a [Figures],
}

#[derive(Serialize)]
struct PathFields {
    path_rtt_ns: u64,
    path_first_rtt_ns: Option<u64>,
    path_bits_per_s: f64,
    path_loss: f64,
}

/// Counts and times read better without a fraction.
#[derive(Serialize)]
#[serde(untagged)]
enum Number {
    Whole(u64),
    Real(f64),
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        if value.fract() == 0.0 {
            Self::Whole(value as u64)
        } else {
            Self::Real(value)
        }
    }
}

pub fn write(out: &mut dyn Write, results: &Results) -> Result<()> {
    for ours in &results.backends {
        serde_json::to_writer(&mut *out, &line(results, ours))?;
        writeln!(out)?;
    }
    Ok(())
}

fn line<'a>(results: &'a Results, ours: &'a BackendResults) -> Line<'a> {
    let trial = &results.trial;
    let names: BTreeSet<&str> = ours
        .rounds
        .iter()
        .flat_map(|round| round.keys().map(String::as_str))
        .collect();
    let spread: BTreeMap<_, _> = names
        .iter()
        .filter_map(|&name| Some((name, Spread::over(&ours.rounds, name)?)))
        .collect();
    let ratios_to = |theirs: &BackendResults| {
        let ratio = |&name| Some((name, median_ratio(&ours.rounds, &theirs.rounds, name)?));
        (
            theirs.backend,
            names.iter().filter_map(ratio).collect::<BTreeMap<_, _>>(),
        )
    };
    let others = results
        .backends
        .iter()
        .filter(|theirs| theirs.backend != ours.backend);
    Line {
        scenario: trial.scenario,
        backend: ours.backend,
        channels: trial.channels,
        idle_channels: trial.idle_channels,
        links: trial.links(),
        stalled: trial.stalled,
        unit: trial.unit,
        path: trial.path.map(|path| PathFields {
            path_rtt_ns: host::nanos(path.rtt),
            path_first_rtt_ns: path.first_rtt.map(host::nanos),
            path_bits_per_s: path.bits_per_second,
            path_loss: path.loss,
        }),
        size: trial.size,
        wait: trial.wait,
        warm_up_seconds: trial.warm_up.as_secs_f64(),
        seconds: trial.length.as_secs_f64(),
        rate: trial.rate,
        poll_every: trial.poll_every,
        flush_every: trial.flush_every,
        pause_ns: trial.pause.map(host::nanos),
        payload: trial.payload,
        congestion: if trial.cubic {
            socket::CUBIC
        } else {
            "default"
        },
        unsupported: ours.unsupported.as_deref(),
        medians: spread
            .iter()
            .map(|(&name, spread)| (name, spread.median.into()))
            .collect(),
        ratios: others
            .map(ratios_to)
            .filter(|(_, ratios)| !ratios.is_empty())
            .collect(),
        spread,
        rounds: &ours.rounds,
    }
}
