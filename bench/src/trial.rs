//! The description of one trial, which both ends work from.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ringweir::Config;
use serde::{Deserialize, Serialize};

use crate::host::{self, Nanos};
use crate::scenario::Scenario;

/// The channel that has priority in `mixed`.
pub const PRIORITY_CHANNEL: usize = 0;
/// With `--pause`, the consumer stops once in each such period.
pub const PAUSE_PERIOD: Duration = Duration::from_millis(100);
/// With `--path-first-rtt`, the round trip changes this long after a trial begins.
pub const FIRST_RTT_TIME: Duration = Duration::from_secs(1);
/// `churn` compares its count with one that is this many times smaller.
pub const CHURN_FACTOR: usize = 10;
/// The timeout of every step that should be prompt.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Every message holds its number and its time stamp.
const MIN_SIZE: usize = 16;
const PING_SIZE: usize = 64;
const MAX_BYTES: usize = 16 << 20;
const MAX_CHANNELS: usize = 1 << 16;
const MAX_CHURN: usize = 1 << 20;

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    /// Ringweir on io_uring
    Uring,
    /// Ringweir on epoll
    Epoll,
    /// Ringweir through its handles: each end shares its CPU with a core's thread
    Handles,
    /// Ringweir through its handles, with the core on each end's own thread
    HandlesInline,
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
    /// Ringweir over shared memory
    Ipc,
    /// Ringweir over RDMA, with --peer at an address of the card (feature `rdma`)
    Rdma,
    /// The same bytes through a bare ring in shared memory: the limit of that medium
    ShmFloor,
    /// iceoryx2's publish-subscribe (feature `peers-ipc`)
    Iceoryx2,
    /// Aeron over shared memory (feature `peers-ipc`)
    AeronIpc,
    /// Aeron over UDP (feature `peers-ipc`)
    AeronUdp,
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

/// What `churn` opens and ends.
#[derive(ValueEnum, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// Channels of one gate and one partition; on `handles`, a writer and a reader each
    Channel,
    /// Channels with a gate and a partition each
    Gate,
    /// Links with no channels
    Link,
}

impl Unit {
    pub fn default_count(self) -> usize {
        match self {
            Self::Channel | Self::Gate => 10_000,
            Self::Link => 1000,
        }
    }
}

/// A shaped path, the same in each direction.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Path {
    pub rtt: Duration,
    /// The round trip during the first [`FIRST_RTT_TIME`], if it differs.
    pub first_rtt: Option<Duration>,
    pub bits_per_second: f64,
    pub loss: f64,
}

/// Some figures compare a trial with a *reference*: the same trial without one thing.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Variant {
    Full,
    WithoutStall,
    WithoutStalledChannels,
    WithoutRttChange,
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
    /// Whether each channel has a connection of its own.
    pub link_per_channel: bool,
    /// The value of `--stalled`.
    pub stalled: Option<usize>,
    /// Set in `churn` only.
    pub unit: Option<Unit>,
    pub path: Option<Path>,
    pub size: usize,
    pub rate: Option<f64>,
    pub poll_every: Option<u32>,
    pub flush_every: Option<u32>,
    pub pause: Option<Duration>,
    pub wait: Wait,
    pub warm_up: Duration,
    pub length: Duration,
    pub payload: bool,
    pub batch: Option<usize>,
    pub cubic: bool,
    /// The client's address, as it reaches the server.
    pub client_ip: IpAddr,
    /// Tells this run's files and sockets from those of any other on the host.
    pub id: u64,
    /// Ringweir's settings that differ from the default.
    pub settings: Vec<(String, String)>,
}

impl Trial {
    pub fn check(&self) -> Result<()> {
        let least = match self.scenario {
            Scenario::Churn => CHURN_FACTOR,
            _ => self.first_counted_channel().saturating_add(1),
        };
        let most = if self.unit.is_some() {
            MAX_CHURN
        } else {
            MAX_CHANNELS
        };
        ensure!(
            self.channels >= least,
            "`{}` needs --channels {least} or more",
            self.scenario.name()
        );
        ensure!(
            self.channels.saturating_add(self.idle_channels) <= most,
            "--channels and --idle-channels may add up to {most} at most"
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
            !self.link_per_channel || self.idle_channels == 0,
            "each connection has one channel: leave out --idle-channels"
        );
        ensure!(
            self.path.is_none_or(|path| path.first_rtt.is_none()) || self.warm_up > FIRST_RTT_TIME,
            "--path-first-rtt holds for {FIRST_RTT_TIME:?}, so it needs a longer --warm-up than that"
        );
        Ok(())
    }

    pub fn apply_settings(&self, config: Config) -> Result<Config> {
        let mut settings = self.settings.iter();
        Ok(settings.try_fold(config, |config, (key, value)| config.set(key, value))?)
    }

    /// Why the ends cannot share memory, if they cannot.
    pub fn why_not_shared(&self) -> Option<String> {
        (!self.client_ip.is_loopback())
            .then(|| "it needs both ends on one host, with no path between".into())
    }

    /// The name by which the ends find what they share.
    pub fn shared_name(&self) -> String {
        format!("ringweir-bench-{:016x}", self.id)
    }

    pub fn shared_path(&self) -> PathBuf {
        PathBuf::from("/dev/shm").join(self.shared_name())
    }

    pub fn links(&self) -> usize {
        if self.link_per_channel {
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
        if self.link_per_channel { channel } else { 0 }
    }

    /// The server answers every message on the channels below this number.
    pub fn echoed_channels(&self) -> usize {
        match self.scenario {
            Scenario::Pingpong | Scenario::Links => self.channels,
            Scenario::Mixed => PRIORITY_CHANNEL + 1,
            _ => 0,
        }
    }

    /// Throughput and one-way latency count the channels from this number on.
    pub fn first_counted_channel(&self) -> usize {
        match self.scenario {
            Scenario::Mixed => PRIORITY_CHANNEL + 1,
            Scenario::Stall => self.stalled_channels(),
            _ => 0,
        }
    }

    /// The consumers of the channels below this number stop.
    pub fn stalled_channels(&self) -> usize {
        match self.scenario {
            Scenario::Stall => self.stalled.unwrap_or(1),
            Scenario::Backpressure => self.channels,
            _ => 0,
        }
    }

    pub fn stalls_for_good(&self) -> bool {
        self.scenario == Scenario::Stall && self.variant == Variant::Full && self.pause.is_none()
    }

    pub fn size_on(&self, channel: usize) -> usize {
        if self.scenario == Scenario::Mixed && channel == PRIORITY_CHANNEL {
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
        // The start is delayed so that the server learns of it, and stalled channels fill up.
        let notice = Duration::from_millis(match trial.stalled {
            _ if !trial.stalls_for_good() => 3,
            None => 20,
            Some(_) => 1000,
        });
        let rtt = trial.path.map_or(Duration::ZERO, |path| path.rtt);
        let start = host::now() + host::nanos(notice + rtt);
        let from = start + host::nanos(trial.warm_up);
        Self {
            start,
            from,
            until: from + host::nanos(trial.length),
        }
    }

    pub fn contains(&self, time: Nanos) -> bool {
        (self.from..self.until).contains(&time)
    }
}
