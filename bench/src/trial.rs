//! The description of one trial, which both ends work from.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::host::{self, Nanos};
use crate::scenario::Scenario;

/// The channel that stalls in `stall` and has priority in `mixed`.
pub const SPECIAL_CHANNEL: usize = 0;
/// With `--pause`, the consumer stops once in each such period.
pub const PAUSE_PERIOD: Duration = Duration::from_millis(100);
/// The timeout of every step that should be prompt.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Every message holds its number and its time stamp.
const MIN_SIZE: usize = 16;
const PING_SIZE: usize = 64;
const MAX_BYTES: usize = 16 << 20;
const MAX_CHANNELS: usize = 1 << 16;

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    /// Ringweir on io_uring
    Uring,
    /// Ringweir on epoll
    Epoll,
    /// Ringweir through its handles: each end shares its CPU with a core's thread
    Handles,
    /// Length-prefixed frames of many channels on one connection, with mio
    EpollMux,
    /// The same bytes on a bare socket: the limit of the medium
    TcpFloor,
    /// tokio's length-delimited codec (feature `peers`)
    Tokio,
    /// An HTTP/2 stream for each channel (feature `peers`)
    H2,
    /// A yamux stream for each channel (feature `peers`)
    Yamux,
    /// ZeroMQ (feature `peers`)
    Zmq,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    Spin,
    Block,
}

/// Some figures compare a trial with a *reference*: the same trial without one thing.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Variant {
    Full,
    WithoutStall,
    WithoutIdleChannels,
    WithoutPolling,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub scenario: Scenario,
    pub backend: Backend,
    pub variant: Variant,
    /// The busy channels. They are numbered from 0, and the idle ones follow.
    pub channels: usize,
    pub idle_channels: usize,
    pub size: usize,
    pub rate: Option<f64>,
    pub poll_every: Option<u32>,
    pub pause: Option<Duration>,
    pub wait: Wait,
    pub length: Duration,
    pub payload: bool,
    pub batch: Option<usize>,
    pub cubic: bool,
    /// Ringweir's settings that differ from the default.
    pub settings: Vec<(String, String)>,
}

impl Trial {
    pub fn check(&self) -> Result<()> {
        let least = if matches!(self.scenario, Scenario::Stall | Scenario::Mixed) {
            2
        } else {
            1
        };
        ensure!(
            self.channels >= least,
            "`{}` needs --channels {least} or more",
            self.scenario.name()
        );
        ensure!(
            self.channels.saturating_add(self.idle_channels) <= MAX_CHANNELS,
            "--channels and --idle-channels may add up to {MAX_CHANNELS} at most"
        );
        ensure!(
            (MIN_SIZE..=MAX_BYTES).contains(&self.size),
            "--size must be from {MIN_SIZE} to {MAX_BYTES} bytes"
        );
        ensure!(
            self.batch
                .is_none_or(|batch| (1..=MAX_BYTES).contains(&batch)),
            "--batch must be from 1 to {MAX_BYTES} bytes"
        );
        ensure!(
            self.pause.is_none_or(|pause| pause < PAUSE_PERIOD),
            "--pause must be under {PAUSE_PERIOD:?}; leave it out to stop the consumer for good"
        );
        ensure!(
            self.scenario != Scenario::Links || self.idle_channels == 0,
            "`links` has one channel a connection: leave out --idle-channels"
        );
        Ok(())
    }

    pub fn links(&self) -> usize {
        if self.scenario == Scenario::Links {
            self.channels
        } else {
            1
        }
    }

    /// The busy and the idle channels together.
    pub fn open_channels(&self) -> usize {
        match self.variant {
            Variant::WithoutIdleChannels => self.channels,
            _ => self.channels + self.idle_channels,
        }
    }

    pub fn link_of(&self, channel: usize) -> usize {
        if self.scenario == Scenario::Links {
            channel
        } else {
            0
        }
    }

    /// The server answers every message on the channels below this number.
    pub fn echoed_channels(&self) -> usize {
        match self.scenario {
            Scenario::Pingpong | Scenario::Links => self.channels,
            Scenario::Mixed => SPECIAL_CHANNEL + 1,
            _ => 0,
        }
    }

    /// Throughput and one-way latency count the channels from this number on.
    pub fn first_counted_channel(&self) -> usize {
        match self.scenario {
            Scenario::Stall | Scenario::Mixed => SPECIAL_CHANNEL + 1,
            _ => 0,
        }
    }

    pub fn stalls_for_good(&self) -> bool {
        self.scenario == Scenario::Stall && self.variant == Variant::Full && self.pause.is_none()
    }

    pub fn size_on(&self, channel: usize) -> usize {
        if self.scenario == Scenario::Mixed && channel == SPECIAL_CHANNEL {
            PING_SIZE
        } else {
            self.size
        }
    }

    /// How long an end with nothing to do may sleep, if it must be awake `within` that time.
    pub fn poll_timeout(&self, within: Nanos) -> Duration {
        // The timeout is capped so that it seldom changes: each change costs `tcp-floor` two calls.
        const USUAL: Nanos = 20_000_000;
        match (self.wait, self.scenario) {
            (Wait::Spin, _) => Duration::ZERO,
            (Wait::Block, Scenario::Idle) => Duration::from_nanos(within),
            (Wait::Block, _) => Duration::from_nanos(within.min(USUAL)),
        }
    }
}

/// When a trial runs. The warm-up is from `start` to `from`, and the measurement from
/// there to `until`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    pub start: Nanos,
    pub from: Nanos,
    pub until: Nanos,
}

impl Window {
    pub fn starting_soon(trial: &Trial) -> Self {
        // The start is delayed so that the server learns of it, and a stalled channel fills up.
        let notice = Duration::from_millis(if trial.stalls_for_good() { 20 } else { 3 });
        let (start, length) = (host::now() + host::nanos(notice), trial.length);
        let from = start + host::nanos(length / 4);
        Self {
            start,
            from,
            until: from + host::nanos(length),
        }
    }

    pub fn contains(&self, time: Nanos) -> bool {
        (self.from..self.until).contains(&time)
    }
}
