//! The scenarios, and the work that each does unless told otherwise.

use std::str::FromStr;

use clap::Subcommand;
use serde::{Deserialize, Serialize};

#[derive(Subcommand, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// 32 KiB messages, one way, flat out
    Bulk,
    /// 64 B records, one way, flat out
    Records,
    /// One 64 B message in flight, there and back
    Pingpong,
    /// An open loop at --rate [default: 50%], timed from the intended send time
    Load,
    /// 100 busy channels, of which one's consumer stops
    Stall,
    /// A steady 100 MB/s until the consumer stops: how soon is the producer refused?
    Backpressure,
    /// Ping-pong on a priority channel beside bulk, on one connection
    Mixed,
    /// Ping-pong on 128 connections
    Links,
    /// What 1,000 silent channels cost in CPU and heap
    Idle,
    /// The CPU time to open and to end a channel, gate or link, against a tenth as many
    Churn,
}

impl Scenario {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bulk => "bulk",
            Self::Records => "records",
            Self::Pingpong => "pingpong",
            Self::Load => "load",
            Self::Stall => "stall",
            Self::Backpressure => "backpressure",
            Self::Mixed => "mixed",
            Self::Links => "links",
            Self::Idle => "idle",
            Self::Churn => "churn",
        }
    }

    pub fn default_channels(self) -> usize {
        match self {
            Self::Stall => 100,
            Self::Mixed => 2,
            Self::Links => 128,
            _ => 1,
        }
    }

    pub fn default_size(self) -> usize {
        match self {
            Self::Bulk | Self::Stall | Self::Mixed => 32 << 10,
            Self::Backpressure => 1 << 10,
            _ => 64,
        }
    }

    pub fn default_rate(self, size: usize) -> Option<Rate> {
        match self {
            Self::Load => Some(Rate::ShareOfMux(0.5)),
            Self::Backpressure => Some(Rate::PerSecond(100e6 / size as f64)),
            _ => None,
        }
    }

    /// The figure that says how much work was done, where that is the point.
    pub fn throughput(self) -> Option<&'static str> {
        match self {
            Self::Bulk | Self::Stall | Self::Mixed => Some("bytes_per_s"),
            Self::Records | Self::Pingpong | Self::Links => Some("records_per_s"),
            Self::Load | Self::Backpressure | Self::Idle | Self::Churn => None,
        }
    }
}

/// The pace of an open loop.
#[derive(Clone, Copy)]
pub enum Rate {
    PerSecond(f64),
    /// A fraction of what `epoll-mux` carries flat out, with the same channels and size.
    ShareOfMux(f64),
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%');
        match (percent.unwrap_or(text).parse::<f64>(), percent) {
            (Ok(rate), None) if (1.0..=1e9).contains(&rate) => Ok(Self::PerSecond(rate)),
            (Ok(share), Some(_)) if share > 0.0 && share <= 200.0 => {
                Ok(Self::ShareOfMux(share / 100.0))
            }
            _ => Err("give 1 to 1e9 messages a second, or a share of up to 200%"),
        }
    }
}
