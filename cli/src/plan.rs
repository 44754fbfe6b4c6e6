//! `ringweir plan`: the configuration in force, the sizing sum, and what to change if it does not
//! fit. It maps no arena.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::str::FromStr;

use ringweir::{Config, Plan};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::flags::Flags;

const MIB: u128 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// COUNT partitions of WIDTH channels each; may be repeated
    #[arg(long, value_name = "COUNTxWIDTH")]
    partitions: Vec<Group>,

    /// COUNT gates of WIDTH channels each; may be repeated
    #[arg(long, value_name = "COUNTxWIDTH")]
    gates: Vec<Group>,

    /// Leave room for the heads of this many links
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    links: u32,

    #[command(flatten)]
    flags: Flags,
}

/// Some partitions or gates, all equally wide.
#[derive(Clone, Copy)]
struct Group {
    count: u32,
    width: u32,
}

impl FromStr for Group {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let group = text.split_once(['x', 'X', '×']).and_then(|(count, width)| {
            let width: NonZeroU32 = width.trim().parse().ok()?;
            Some(Self {
                count: count.trim().parse().ok()?,
                width: width.get(),
            })
        });
        group.ok_or("write COUNTxWIDTH, such as 20x16: whole numbers under 2^32, with a width of at least 1")
    }
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let config = args.flags.config()?;
    let mut plan = Plan::new(&config)?.links(args.links);
    for group in &args.partitions {
        plan = plan.partitions(group.count, group.width);
    }
    for group in &args.gates {
        plan = plan.gates(group.count, group.width);
    }

    let out = &mut io::stdout().lock();
    let written = if args.flags.json {
        writeln!(out, "{}", as_json(&config, &plan))
    } else if plan.least_arena_segments() == 0 {
        write_configuration(out, &config, &plan)
    } else {
        write_sum(out, args, &plan)
    };
    written.map_err(Failure::of_output)?;

    if plan.fits() {
        Ok(())
    } else {
        Err(Failure::Failed(shortfall(&plan)))
    }
}

fn as_json(config: &Config, plan: &Plan) -> Value {
    let entries: Map<_, _> = config
        .entries()
        .map(|(key, value)| (key.to_owned(), value.into()))
        .collect();
    json!({
        "segment_bytes": plan.segment_bytes(),
        "arena_segments": plan.arena_segments(),
        "partition_segments": plan.partition_segments(),
        "gate_segments": plan.gate_segments(),
        "required_segments": plan.required_segments(),
        "head_segments": plan.head_segments(),
        "fits": plan.fits(),
        "buffer_timeout_ns": plan.buffer_timeout().map(|timeout| timeout.as_nanos()),
        "config": entries,
    })
}

/// As YAML that `--config` reads back.
fn write_configuration(out: &mut impl Write, config: &Config, plan: &Plan) -> io::Result<()> {
    let segments = plan.arena_segments();
    writeln!(
        out,
        "# The arena is {segments} segments, {:.1} MiB.",
        mebibytes(plan, segments)
    )?;
    config
        .entries()
        .try_for_each(|(key, value)| writeln!(out, "{key}: {value}"))
}

fn write_sum(out: &mut impl Write, args: &Args, plan: &Plan) -> io::Result<()> {
    let (exclusive, floating) = (plan.exclusive(), plan.floating());
    let partitions = terms(&args.partitions, |width| format!("{width} + 1"));
    let gates = terms(&args.gates, |width| match (exclusive, floating) {
        (0, 0) => "at least 1".to_owned(),
        _ => format!("{width} x {exclusive} exclusive + {floating} floating"),
    });
    let heads = match args.links {
        0 => format!(
            "{} for each link: count them with --links",
            plan.head_segments_per_link()
        ),
        links => format!("{links} x {}", plan.head_segments_per_link()),
    };
    let arena = format!("segments of {} KiB", plan.segment_bytes() >> 10);

    writeln!(out, "{:10} {:>10} {:>10}", "", "segments", "MiB")?;
    for (name, segments, working) in [
        ("partitions", plan.partition_segments(), &*partitions),
        ("gates", plan.gate_segments(), &gates),
        ("required", plan.required_segments(), "partitions + gates"),
        ("link heads", plan.head_segments(), &heads),
        ("arena", plan.arena_segments(), &arena),
    ] {
        writeln!(
            out,
            "{name:10} {segments:>10} {:>10.1}  {working}",
            mebibytes(plan, segments)
        )?;
    }

    if !plan.fits() {
        writeln!(out, "\nIt does not fit.")
    } else if plan.arena_segments() / 2 < plan.least_arena_segments() {
        writeln!(out, "\nIt fits, with little to spare. {}", advice(plan))
    } else {
        writeln!(out, "\nIt fits, with room for windows to grow.")
    }
}

fn terms(groups: &[Group], each: impl Fn(u32) -> String) -> String {
    let terms = groups
        .iter()
        .map(|group| format!("{} x ({})", group.count, each(group.width)));
    terms
        .reduce(|sum, term| format!("{sum} + {term}"))
        .unwrap_or_else(|| "none".to_owned())
}

fn shortfall(plan: &Plan) -> String {
    format!(
        "Insufficient number of network buffers: required {}, but only {} available.\n\
         Raise taskmanager.memory.network.min (and .max, if it is lower) to at least {}mb. {}\n\
         Or lower taskmanager.memory.segment-size or taskmanager.network.memory.buffers-per-channel.",
        plan.least_arena_segments(),
        plan.arena_segments(),
        least_arena_mebibytes(plan),
        advice(plan),
    )
}

fn advice(plan: &Plan) -> String {
    let least = least_arena_mebibytes(plan);
    format!(
        "For speed, give the arena {}mb to {}mb.",
        2 * least,
        3 * least
    )
}

/// Rounded up, so that following the advice is enough.
fn least_arena_mebibytes(plan: &Plan) -> u128 {
    bytes(plan, plan.least_arena_segments()).div_ceil(MIB)
}

fn mebibytes(plan: &Plan, segments: u64) -> f64 {
    bytes(plan, segments) as f64 / MIB as f64
}

fn bytes(plan: &Plan, segments: u64) -> u128 {
    u128::from(segments) * plan.segment_bytes() as u128
}
