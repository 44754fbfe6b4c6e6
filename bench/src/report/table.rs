//! Results as a table: a row for each backend, with its main figures and its ratios to the others.

use std::io::Write;

use anyhow::Result;

use crate::figures::{Spread, median_ratio};
use crate::rounds::{BackendResults, Results};
use crate::scenario::Scenario;
use crate::trial::{Path, Trial, Unit, Wait};

struct Column {
    title: &'static str,
    figure: &'static str,
    show: fn(f64) -> String,
}

const fn column(title: &'static str, figure: &'static str, show: fn(f64) -> String) -> Column {
    Column {
        title,
        figure,
        show,
    }
}

const BYTES: Column = column("bytes/s", "bytes_per_s", si);
const RECORDS: Column = column("records/s", "records_per_s", si);
const P50: Column = column("p50", "p50_ns", time);
const P99: Column = column("p99", "p99_ns", time);
const P999: Column = column("p99.9", "p999_ns", time);
const CPU: Column = column("CPU s/GB", "cpu_s_per_gb", plain);
const CALLS_PER_GB: Column = column("calls/GB", "syscalls_per_gb", si);
const CALLS: Column = column("calls/record", "syscalls_per_record", plain);
const FIXED: Column = column("fixed", "fixed_share", plain);
const HEALTHY: Column = column("healthy", "healthy_ratio", plain);
const ALONE: Column = column("of alone", "alone_ratio", plain);
const RTT_CHANGE: Column = column("of unchanged", "rtt_change_ratio", plain);
const OPEN: Column = column("open", "open_ns", time);
const OPEN_GROWTH: Column = column("× at a tenth", "open_growth", plain);
const END: Column = column("end", "end_ns", time);
const END_GROWTH: Column = column("× at a tenth", "end_growth", plain);
const BESIDE_IDLE: Column = column("beside idle", "idle_ratio", plain);
const POLLING: Column = column("of unpolled", "polling_ratio", plain);
const PROPAGATION: Column = column("refused after", "propagation_ns", time);
const TAKEN: Column = column("bytes taken", "taken_bytes", si);
const HEAP: Column = column("heap B/channel", "heap_bytes_per_channel", si);
const IDLE_CPU: Column = column("CPU", "idle_cpu_share", |share| {
    format!("{:.3}%", share * 100.0)
});

/// The first column is the one whose spread and ratios are shown.
fn columns(trial: &Trial) -> &'static [Column] {
    match trial.scenario {
        Scenario::Bulk => &[
            BYTES,
            CPU,
            CALLS_PER_GB,
            FIXED,
            BESIDE_IDLE,
            POLLING,
            RTT_CHANGE,
        ],
        Scenario::Records => &[
            RECORDS,
            BYTES,
            CPU,
            CALLS_PER_GB,
            BESIDE_IDLE,
            POLLING,
            RTT_CHANGE,
        ],
        Scenario::Pingpong => &[P50, P99, P999, BESIDE_IDLE],
        Scenario::Load => &[P99, P50, P999, RECORDS],
        Scenario::Stall if trial.rate.is_some() => &[P99, P50, BYTES, HEALTHY, ALONE],
        Scenario::Stall => &[BYTES, HEALTHY, ALONE, P50, P99],
        Scenario::Backpressure => &[PROPAGATION, TAKEN],
        Scenario::Mixed => &[P99, P50, BYTES, BESIDE_IDLE],
        Scenario::Links => &[RECORDS, P50, P99, CALLS],
        Scenario::Idle if trial.link_per_channel => &[IDLE_CPU],
        Scenario::Idle => &[HEAP, IDLE_CPU],
        Scenario::Churn => &[OPEN, OPEN_GROWTH, END, END_GROWTH],
    }
}

pub fn write(out: &mut dyn Write, results: &Results) -> Result<()> {
    let (ran, skipped): (Vec<_>, Vec<_>) = results
        .backends
        .iter()
        .partition(|ours| ours.unsupported.is_none());
    let rounds = ran.first().map_or(0, |ours| ours.rounds.len());
    writeln!(out, "{}", heading(&results.trial, rounds))?;

    let (main, others) = columns(&results.trial)
        .split_first()
        .expect("each scenario has a column");
    let spread = |ours: &BackendResults, column: &Column| Spread::over(&ours.rounds, column.figure);
    let cells = |title: String, cell: &dyn Fn(&BackendResults) -> Option<String>| {
        let cells: Vec<_> = ran.iter().map(|ours| cell(ours)).collect();
        let any = cells.iter().any(Option::is_some);
        any.then(|| {
            [Some(title)]
                .into_iter()
                .chain(cells)
                .map(|cell| cell.unwrap_or("-".into()))
                .collect::<Vec<_>>()
        })
    };
    let medians = |column: &Column| {
        cells(column.title.into(), &|ours| {
            Some((column.show)(spread(ours, column)?.median))
        })
    };

    let mut table = Vec::new();
    table.extend(cells("backend".into(), &|ours| {
        Some(ours.backend.to_string())
    }));
    table.extend(medians(main));
    table.extend(cells("spread".into(), &|ours| {
        spread(ours, main)
            .filter(|_| rounds > 1)
            .and_then(half_range)
    }));
    table.extend(others.iter().filter_map(medians));
    table.extend(ran.iter().filter_map(|theirs| {
        cells(format!("×{}", theirs.backend), &|ours| {
            let ratio = median_ratio(&ours.rounds, &theirs.rounds, main.figure);
            ratio.filter(|_| ours.backend != theirs.backend).map(plain)
        })
    }));
    write_columns(out, &table)?;

    for ours in skipped {
        writeln!(
            out,
            "  {} cannot: {}",
            ours.backend,
            ours.unsupported.as_deref().unwrap_or_default()
        )?;
    }
    Ok(writeln!(out)?)
}

fn write_columns(out: &mut dyn Write, table: &[Vec<String>]) -> Result<()> {
    for row in 0..table.first().map_or(0, Vec::len) {
        for (index, cells) in table.iter().enumerate() {
            let width = cells
                .iter()
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0);
            match index {
                0 => write!(out, "  {:<width$}", cells[row])?,
                _ => write!(out, "  {:>width$}", cells[row])?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn heading(trial: &Trial, rounds: usize) -> String {
    let count =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    if let Some(unit) = trial.unit {
        let noun = match unit {
            Unit::Channel => "channel",
            Unit::Gate => "gate",
            Unit::Link => "link",
        };
        let (opened, rounds) = (count(trial.channels, noun), count(rounds, "round"));
        return format!("churn: CPU time for each of {opened}, {rounds}");
    }
    let noun = if trial.link_per_channel {
        "connection"
    } else {
        "channel"
    };
    let parts = [
        (trial.scenario != Scenario::Idle)
            .then(|| format!("{} B on {}", trial.size, count(trial.channels, noun))),
        (trial.scenario == Scenario::Idle && trial.link_per_channel)
            .then(|| count(trial.channels, noun)),
        trial.stalled.map(|stalled| format!("{stalled} stalled")),
        trial.path.map(describe_path),
        (trial.idle_channels > 0).then(|| count(trial.idle_channels, "idle channel")),
        trial.rate.map(|rate| format!("{} a second", si(rate))),
        trial.pause.map(|pause| format!("pausing {pause:?}")),
        trial
            .poll_every
            .map(|every| format!("polling every {every}")),
        trial
            .flush_every
            .map(|every| format!("flushing every {every}")),
        (!trial.payload).then(|| "no payload work".into()),
        Some(
            if trial.wait == Wait::Spin {
                "spinning"
            } else {
                "blocking"
            }
            .into(),
        ),
        Some(format!("{} of {:?}", count(rounds, "round"), trial.length)),
    ];
    format!(
        "{}: {}",
        trial.scenario.name(),
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}

fn describe_path(path: Path) -> String {
    let mut text = format!("{} Mb/s at {:?}", path.bits_per_second / 1e6, path.rtt);
    if let Some(first) = path.first_rtt {
        text += &format!(" after {first:?}");
    }
    if path.loss > 0.0 {
        text += &format!(" with {}% loss", plain(path.loss * 100.0));
    }
    text
}

/// Half the distance between the quartiles, against the median.
fn half_range(spread: Spread) -> Option<String> {
    (spread.median > 0.0)
        .then(|| format!("±{:.0}%", 50.0 * (spread.q3 - spread.q1) / spread.median))
}

fn plain(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.0001..0.1 => format!("{value:.3}"),
        _ => format!("{value:.2}"),
    }
}

fn si(value: f64) -> String {
    match value {
        1e9.. => plain(value / 1e9) + " G",
        1e6.. => plain(value / 1e6) + " M",
        1e3.. => plain(value / 1e3) + " k",
        _ => format!("{value:.0}"),
    }
}

fn time(nanos: f64) -> String {
    match nanos {
        1e9.. => plain(nanos / 1e9) + " s",
        1e6.. => plain(nanos / 1e6) + " ms",
        _ => plain(nanos / 1e3) + " µs",
    }
}
