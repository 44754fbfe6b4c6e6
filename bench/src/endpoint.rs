//! What a scenario needs of a backend. Scenarios are generic over it, so no call is dynamic.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::trial::Trial;

/// The limit of a channel's queue in a backend without flow control. It equals Ringweir's starting
/// window.
pub const QUEUE_BYTES: usize = 320 << 10;

/// What became of a message that the producer offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offer {
    Accepted,
    /// This channel has no room, though another may.
    ChannelFull,
    /// No channel has room until the next poll.
    LinkBusy,
}

/// Running totals, from the backends that keep them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counters {
    pub syscalls: Option<u64>,
    /// Payload copied in user space.
    pub copied_bytes: Option<u64>,
    /// Payload moved by fixed-buffer operations.
    pub fixed_bytes: Option<u64>,
    /// Payload moved in any way.
    pub moved_bytes: Option<u64>,
}

/// One end of a trial's connections and channels.
pub trait Endpoint: Sized {
    /// Why the backend cannot run `trial`, if it cannot.
    fn unsupported(_trial: &Trial) -> Option<String> {
        None
    }

    /// Opens the client.
    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self>;

    /// Opens the server on a free port of `ip`, which it announces before it waits for anyone.
    /// A backend that is found by [`Trial::shared_name`] announces 0.
    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self>;

    /// Whether polling has finished opening every channel.
    fn is_open(&mut self) -> bool {
        true
    }

    /// Offers a message of `len` bytes. `fill` writes it, and is called only if it is accepted.
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer>;

    /// Starts to transmit the accepted messages, without waiting for more.
    fn flush(&mut self) -> Result<()>;

    /// Does I/O. Sleeps up to `timeout`, unless there is a message to receive or a refusal has
    /// lifted.
    fn poll(&mut self, timeout: Duration) -> Result<()>;

    /// Calls `each` with the channel and the bytes of every message that has arrived.
    fn receive(&mut self, each: impl FnMut(usize, &[u8])) -> Result<()>;

    /// Stops or resumes consuming one channel.
    fn set_paused(&mut self, _channel: usize, _paused: bool) -> Result<()> {
        bail!("this backend's consumer cannot stop")
    }

    fn counters(&mut self) -> Counters {
        Counters::default()
    }
}
