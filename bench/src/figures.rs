//! The figures of one round, from the reports of its trials, and their statistics over rounds.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::meter::{Reading, Report};
use crate::scenario::Scenario;
use crate::trial::{Trial, Variant};

/// Values by their names in the JSON. One that does not apply is absent.
pub type Figures = BTreeMap<String, f64>;

pub fn of_trial(trial: &Trial, ends: &[Report; 2]) -> Figures {
    let [client, server] = ends;
    let mut figures: Figures = ends.iter().flat_map(|end| end.figures.clone()).collect();
    let mut set = |name, value| set(&mut figures, name, value);
    let cpu = |reading: &Reading| Some(reading.cpu);

    if trial.scenario == Scenario::Idle {
        let busier = client
            .per_second(cpu)
            .zip(server.per_second(cpu))
            .map(|(client, server)| client.max(server));
        set("idle_cpu_share", busier.map(|nanos| nanos / 1e9));
        return figures;
    }

    let growth =
        |total: fn(&Reading) -> Option<u64>| Some(client.growth(total)? + server.growth(total)?);
    let rate = |total: fn(&Reading) -> Option<u64>| {
        Some(client.per_second(total)? + server.per_second(total)?)
    };
    let records = server.per_second(|reading| Some(reading.records));
    let bytes = records.map(|records| records * trial.size as f64);
    let syscalls = rate(|reading| reading.counters.syscalls);
    set("records_per_s", records);
    set("bytes_per_s", bytes);
    // The relay of a shaped path runs in the client's process, so that CPU time is not reported.
    set(
        "cpu_s_per_gb",
        divide(rate(cpu), bytes).filter(|_| trial.path.is_none()),
    );
    set(
        "syscalls_per_gb",
        divide(syscalls, bytes).map(|per_byte| per_byte * 1e9),
    );
    set("syscalls_per_record", divide(syscalls, records));
    set(
        "copied_bytes",
        growth(|reading| reading.counters.copied_bytes),
    );
    set(
        "fixed_share",
        divide(
            growth(|reading| reading.counters.fixed_bytes),
            growth(|reading| reading.counters.moved_bytes),
        ),
    );
    figures
}

/// The figures of `trial`, and those that come of comparing it with its reference.
pub fn against_reference(
    trial: &Trial,
    ends: &[Report; 2],
    reference: &Trial,
    reference_ends: &[Report; 2],
) -> Figures {
    let mut figures = of_trial(trial, ends);
    if trial.scenario == Scenario::Idle {
        let added = |end: usize| {
            Some(
                ends[end]
                    .heap_bytes?
                    .saturating_sub(reference_ends[end].heap_bytes?),
            )
        };
        let larger = added(0).max(added(1)).map(|bytes| bytes as f64);
        set(
            &mut figures,
            "heap_bytes_per_channel",
            divide(larger, Some(trial.idle_channels as f64)),
        );
    } else {
        let name = match reference.variant {
            Variant::WithoutStall => "healthy_ratio",
            Variant::WithoutStalledChannels => "alone_ratio",
            Variant::WithoutRttChange => "rtt_change_ratio",
            Variant::WithoutPolling => "polling_ratio",
            _ => "idle_ratio",
        };
        let ratio = ratio(
            &figures,
            &of_trial(reference, reference_ends),
            "records_per_s",
        );
        set(&mut figures, name, ratio);
    }
    figures
}

/// The figures of `churn`, from the times to open and to end one of a few, and one of many.
pub fn of_churn(few: [f64; 2], many: [f64; 2]) -> Figures {
    let mut figures = Figures::new();
    for ((step, few), many) in ["open", "end"].into_iter().zip(few).zip(many) {
        figures.insert(format!("{step}_ns"), many);
        figures.insert(format!("{step}_at_tenth_ns"), few);
        set(
            &mut figures,
            &format!("{step}_growth"),
            divide(Some(many), Some(few)),
        );
    }
    figures
}

fn set(figures: &mut Figures, name: &str, value: Option<f64>) {
    figures.extend(value.map(|value| (name.to_owned(), value)));
}

fn divide(dividend: Option<f64>, divisor: Option<f64>) -> Option<f64> {
    Some(dividend? / divisor?).filter(|quotient| quotient.is_finite())
}

fn ratio(ours: &Figures, theirs: &Figures, name: &str) -> Option<f64> {
    divide(ours.get(name).copied(), theirs.get(name).copied())
}

/// One figure over the rounds. Each value is some round's own, never a mean of two.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub min: f64,
    pub q1: f64,
    pub median: f64,
    pub q3: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            min: values[0],
            q1: values[last / 4],
            median: values[last / 2],
            q3: values[last - last / 4],
            max: values[last],
        })
    }

    pub fn over(rounds: &[Figures], name: &str) -> Option<Self> {
        Self::of(rounds.iter().filter_map(|round| round.get(name).copied()))
    }
}

/// The median of the per-round ratios. The two sides of a round ran moments apart, so whatever
/// the host was doing then cancels out.
pub fn median_ratio(ours: &[Figures], theirs: &[Figures], name: &str) -> Option<f64> {
    let ratios = ours
        .iter()
        .zip(theirs)
        .filter_map(|(ours, theirs)| ratio(ours, theirs, name));
    Spread::of(ratios).map(|spread| spread.median)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(values: &[f64]) -> Vec<Figures> {
        values
            .iter()
            .map(|&value| Figures::from([("x".to_owned(), value)]))
            .collect()
    }

    #[test]
    fn a_ratio_pairs_the_rounds_instead_of_dividing_the_medians() {
        let (ours, theirs) = (rounds(&[1.0, 2.0, 30.0]), rounds(&[2.0, 50.0, 60.0]));
        assert_eq!(median_ratio(&ours, &theirs, "x"), Some(0.5));
    }

    #[test]
    fn there_is_no_ratio_to_zero() {
        assert_eq!(median_ratio(&rounds(&[1.0]), &rounds(&[0.0]), "x"), None);
    }

    #[test]
    fn a_spread_is_made_of_the_rounds_own_values() {
        let spread = Spread::over(&rounds(&[5.0, 1.0, 90.0, 2.0, 3.0]), "x").unwrap();
        assert_eq!(
            [spread.min, spread.q1, spread.median, spread.q3, spread.max],
            [1.0, 2.0, 3.0, 5.0, 90.0]
        );
    }
}
