//! `ringweir doctor`: what this host gives a node with the configuration in force, and how to get
//! the rest. It must run where the node will: as its user, in its unit or container.
//!
//! `facts` asks the host, `checks` judges the answers, and `fixes` holds the remedies. `rdma`
//! does the first two for RDMA.

mod checks;
mod facts;
mod fixes;
mod rdma;

use std::io::{self, Write};

use ringweir::DriverMode;
use serde_json::{Map, Value, json};

use self::checks::{Check, Status};
use self::facts::{Host, Needs, Trial};
use crate::failure::Failure;
use crate::flags::Flags;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show the fixes of the checks that pass, too
    #[arg(long)]
    all_fixes: bool,

    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let config = args.flags.config()?;
    let needs = Needs::of(&config)?;
    let trial = Trial::run(config.clone(), &needs);
    let host = Host::read(&needs);
    let mut checks = Vec::from(checks::all(&needs, &host, &trial));
    checks.extend(trial.mode.map(|_| rdma::check(config, needs.arena_bytes)));

    let out = &mut io::stdout().lock();
    let written = if args.flags.json {
        writeln!(out, "{}", as_json(&needs, &host, &trial, &checks))
    } else {
        checks
            .iter()
            .try_for_each(|check| write_check(out, check, args.all_fixes))
    };
    written.map_err(Failure::of_output)?;

    match trial.mode {
        Some(_) => Ok(()),
        None => Err(Failure::Failed(
            "a node with this configuration does not start here".into(),
        )),
    }
}

fn write_check(out: &mut impl Write, check: &Check, all_fixes: bool) -> io::Result<()> {
    writeln!(
        out,
        "{:8} {:16} {}",
        check.status.word(),
        check.name,
        check.finding
    )?;
    if let Some(fix) = &check.fix
        && (all_fixes || check.status != Status::Ok)
    {
        for (place, remedy) in fix.by_place() {
            writeln!(out, "{:10} {:14} {remedy}", "", format!("{place}:"))?;
        }
    }
    Ok(())
}

fn as_json(needs: &Needs, host: &Host, trial: &Trial, checks: &[Check]) -> Value {
    let checks = checks.iter().map(|check| {
        let fix = check.fix.as_ref().map(|fix| {
            Map::from_iter(fix.by_place().map(|(place, remedy)| (place.to_lowercase(), remedy.into())))
        });
        json!({ "name": check.name, "status": check.status.word(), "finding": check.finding, "fix": fix })
    });
    json!({
        "driver": trial.mode.map(|mode| if mode == DriverMode::Epoll { "epoll" } else { "uring" }),
        "registered": trial.mode == Some(DriverMode::UringRegistered),
        "reason": trial.reason,
        "arena_bytes": needs.arena_bytes,
        "locked_memory_limit_bytes": host.lockable_bytes,
        "memory_limit_bytes": host.memory_bytes,
        "seccomp": host.has_seccomp,
        "cpus": host.cpus,
        "cpu_quota": host.cpu_quota,
        "checks": Vec::from_iter(checks),
    })
}
