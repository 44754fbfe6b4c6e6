//! `ringweir top`: a node's links and channels, live, from the page that `--metrics` serves.
//!
//! `endpoint` fetches the page, `sample` reads it, `watch` remembers the samples, `tables` works
//! out the rows with `figure`, `screen` lays them out, and `terminal` runs the live view.

mod endpoint;
mod figure;
mod sample;
mod screen;
mod tables;
mod terminal;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use self::endpoint::Endpoint;
use self::watch::Watch;
use crate::failure::Failure;

#[derive(clap::Args)]
#[command(after_help = "Keys: arrows, Page Up, Page Down and Home scroll the channels; q quits.")]
pub(crate) struct Args {
    /// The host:port that the node was given as --metrics
    #[arg(value_name = "METRICS_ADDR")]
    endpoint: Endpoint,

    /// The time between two readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// Print the tables once, as plain text [default: when the output is no terminal]
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    let interval = humantime::parse_duration(text).ok();
    interval
        .filter(|interval| allowed.contains(interval))
        .ok_or("write a duration from 50ms to 1h, with its unit, such as 500ms")
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let read = || {
        args.endpoint.read().map_err(|error| {
            Failure::Failed(format!(
                "cannot read metrics from {}: {error}. Give the address that the node has as --metrics",
                args.endpoint
            ))
        })
    };
    let mut watch = Watch::new(args.endpoint.to_string(), read()?);
    if io::stdout().is_terminal() && !args.once {
        return terminal::run(watch, args.endpoint.clone(), args.interval).map_err(|error| {
            Failure::Failed(format!("cannot use the terminal: {error}. Try --once"))
        });
    }
    // A rate takes two readings.
    thread::sleep(args.interval);
    watch.update(Ok(read()?));
    match io::stdout().write_all(screen::as_text(&watch).as_bytes()) {
        // A closed pipe is no error: the reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Failure::of_output),
    }
}
