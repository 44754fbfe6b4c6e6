//! The command line.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand, value_parser};

use crate::placement::Cores;
use crate::scenario::{Rate, Scenario};
use crate::trial::{Backend, Path, Unit, Wait};

/// Measures Ringweir side by side with the bare socket and its peers.
///
/// With no command, tours every scenario in under a minute.
#[derive(Parser)]
#[command(name = "ringweir-bench", version, args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Measure(Scenario),
    /// Be the server for another host, which adds --peer ADDR. It trusts whoever connects
    Serve {
        /// Where to wait for the client; each trial also opens a free port on that address
        #[arg(long, value_name = "ADDR")]
        listen: String,
        /// Exit after the first client
        #[arg(long)]
        once: bool,
    },
}

#[derive(clap::Args, Clone)]
pub struct Options {
    /// The backends to compare [default: all that are built]
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',')]
    pub backends: Vec<Backend>,
    /// Busy channels; in `links`, connections; in `churn`, how many to open
    #[arg(long, global = true, value_name = "N")]
    pub channels: Option<usize>,
    /// Channels that are open and carry nothing; adds `idle_ratio`, against a run without them
    #[arg(long, global = true, value_name = "N")]
    pub idle_channels: Option<usize>,
    /// In `idle`, open this many connections with one channel each, in place of idle channels
    #[arg(long, global = true, value_name = "N", conflicts_with = "channels")]
    pub links: Option<NonZeroUsize>,
    /// In `stall`, this many channels have a gate each that is not read; adds `alone_ratio`, against
    /// a run without them [default: one channel is paused]
    #[arg(long, global = true, value_name = "N", conflicts_with = "pause")]
    pub stalled: Option<NonZeroUsize>,
    /// What `churn` opens and ends [default: each in turn]
    #[arg(long, global = true)]
    pub unit: Option<Unit>,
    /// The size of a message, such as 64 or 32kb
    #[arg(long, global = true, value_name = "BYTES", value_parser = bytes)]
    pub size: Option<usize>,
    /// Messages a second over all channels, or a share of epoll-mux's top rate, such as 50%
    #[arg(long, global = true, value_name = "PER_S")]
    pub rate: Option<Rate>,
    /// Make a flat-out producer poll after every N messages, not only when it is refused; adds
    /// `polling_ratio`, against a run in which it does not
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub poll_every: Option<u32>,
    /// In `bulk` and `records`, make the producer flush after every N messages
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "poll_every")]
    pub flush_every: Option<u32>,
    /// In `stall`, stop the consumer this long in every 100 ms, not for good
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub pause: Option<Duration>,
    /// How both ends wait [default: spin, or block if they share a CPU or the path is shaped]
    #[arg(long, global = true)]
    pub wait: Option<Wait>,
    /// The length of one round, after its warm-up [default: 0.2]
    #[arg(long, global = true, value_name = "S", value_parser = seconds)]
    pub seconds: Option<Duration>,
    /// The length of each round's warm-up [default: a quarter of --seconds]
    #[arg(long, global = true, value_name = "S", value_parser = seconds)]
    pub warm_up: Option<Duration>,
    /// How many rounds [default: about 5 s a backend]
    #[arg(long, global = true, value_name = "R", value_parser = value_parser!(u32).range(1..))]
    pub rounds: Option<u32>,
    /// The CPUs of the client and the server, or `none` [default: the first two allowed]
    #[arg(long, global = true, value_name = "A,B")]
    pub cores: Option<Cores>,
    /// The address of a server that runs `serve` [default: a child process, on loopback]
    #[arg(long, global = true, value_name = "ADDR")]
    pub peer: Option<String>,
    /// Put the ends in two network namespaces, joined by a path with this round trip. Needs root
    #[arg(long, global = true, value_name = "DURATION", value_parser = rtt, conflicts_with = "peer")]
    pub path_rtt: Option<Duration>,
    /// That path's rate, in megabits a second [default: 1000]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub path_mbit: Option<u32>,
    /// The share of packets that it drops at random, each way, such as 0.1%
    #[arg(long, global = true, value_name = "PERCENT", value_parser = loss)]
    pub path_loss: Option<f64>,
    /// Its round trip in the first second of each trial; adds `rtt_change_ratio`, against a run in
    /// which it never changes
    #[arg(long, global = true, value_name = "DURATION", value_parser = rtt)]
    pub path_first_rtt: Option<Duration>,
    /// Write and check only each message's number, to compare with tools such as iperf3
    #[arg(long, global = true)]
    pub no_payload: bool,
    /// The bytes that tcp-floor and epoll-mux gather for one call, or of the ring of shm-floor,
    /// iceoryx2 or Aeron, to find their best on a host
    #[arg(long, global = true, value_name = "BYTES", value_parser = bytes)]
    pub batch: Option<usize>,
    /// Change one of Ringweir's settings at both ends, to see what it gains
    #[arg(short = 'D', global = true, value_name = "KEY=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
    /// Print one JSON object a line, one per backend
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn is_on_loopback(&self) -> bool {
        self.peer.is_none() && self.path_rtt.is_none()
    }

    pub fn path(&self) -> Option<Path> {
        Some(Path {
            rtt: self.path_rtt?,
            first_rtt: self.path_first_rtt,
            bits_per_second: f64::from(self.path_mbit.unwrap_or(1000)) * 1e6,
            loss: self.path_loss.unwrap_or(0.0),
        })
    }
}

fn rtt(text: &str) -> Result<Duration, &'static str> {
    let rtt = humantime::parse_duration(text).ok();
    rtt.filter(|rtt| *rtt <= Duration::from_secs(1))
        .ok_or("give a duration of up to 1s, such as 20ms")
}

fn loss(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').map(str::parse::<f64>) {
        Some(Ok(percent)) if (0.0..=20.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("give a percentage of up to 20, such as 0.1%"),
    }
}

fn bytes(text: &str) -> Result<usize, parse_size::Error> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text)?;
    usize::try_from(bytes).map_err(|_| parse_size::Error::PosOverflow)
}

fn setting(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) = text.split_once('=').context("give KEY=VALUE")?;
    drop(ringweir::Config::default().set(key, value)?);
    Ok((key.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds) if (0.001..=3600.0).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from 0.001 to 3600"),
    }
}
