//! The `ringweir` command. Each subcommand is a module with its `Args` and a `run`.

mod failure;
mod flags;
mod plan;

use std::process::ExitCode;

use clap::Parser;

/// Credit-gated channels over one TCP connection.
#[derive(Parser)]
#[command(
    name = "ringweir",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad usage or configuration."
)]
enum Command {
    /// Show the configuration in force, and whether a topology fits its arena
    Plan(plan::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Plan(args) => plan::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
