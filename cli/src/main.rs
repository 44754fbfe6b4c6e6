//! The `ringweir` command. Each subcommand is a module with its `Args` and a `run`.

mod console;
mod doctor;
mod failure;
mod flags;
mod node;
mod plan;
mod recv;
mod send;
mod tls;
mod top;
mod transfer;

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
    /// Send files to `ringweir recv`, each on a channel of its own
    Send(send::Args),
    /// Receive files from `ringweir send` into a directory
    Recv(recv::Args),
    /// Show the configuration in force, and whether a topology fits its arena
    Plan(plan::Args),
    /// Show which driver mode this host gives a node, its limits, and how to lift them
    Doctor(doctor::Args),
    /// Watch a node's links and channels, stalled ones first
    Top(top::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Send(args) => send::run(&args),
        Command::Recv(args) => recv::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Top(args) => top::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
