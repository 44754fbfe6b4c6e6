//! Ringweir side by side with the bare socket and its peers.
//!
//! A *trial* is one scenario on one backend for a moment, between two processes: the *client*
//! produces and the *server* consumes. A *round* is one trial of each backend, in random order.

mod args;
mod backend;
mod client;
mod control;
mod endpoint;
mod figures;
mod host;
mod meter;
mod payload;
mod placement;
mod report;
mod rounds;
mod scenario;
mod serve;
mod server;
mod session;
mod shaper;
mod socket;
mod tour;
mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, error::ErrorKind};

use crate::args::{Args, Command, Options};
use crate::rounds::Run;
use crate::session::Session;

fn main() -> ExitCode {
    let args = Args::parse();
    host::keep_freed_memory();
    host::raise_descriptor_limit();
    let outcome = match &args.command {
        Some(Command::Serve { listen, once }) => serve::serve(listen, *once, &args.options),
        Some(Command::Measure(scenario)) => Run::all(*scenario, &args.options)
            .map_or_else(bad_usage, |runs| measure(runs, &args.options)),
        None => {
            tour::runs(&args.options).map_or_else(bad_usage, |runs| measure(runs, &args.options))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn bad_usage<T>(error: anyhow::Error) -> T {
    Args::command()
        .error(ErrorKind::ValueValidation, error)
        .exit()
}

fn measure(runs: Vec<Run>, options: &Options) -> Result<()> {
    let mut session = Session::open(options)?;
    let write = if options.json {
        report::json::write
    } else {
        report::table::write
    };
    for run in runs {
        let results = run.measure(&mut session)?;
        let mut out = io::stdout().lock();
        write(&mut out, &results)?;
        out.flush()?;
    }
    Ok(())
}
