//! What a scenario needs of a backend. Scenarios are generic over it, so no call is dynamic.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::trial::Trial;

/// What became of a message that the producer offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offer {
    Taken,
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
    fn objection(_trial: &Trial) -> Option<String> {
        None
    }

    /// Opens the near end.
    fn connect(trial: &Trial, far: SocketAddr) -> Result<Self>;

    /// Opens the far end on a free port of `ip`, which it announces before it waits for anyone.
    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self>;

    /// Whether polling has finished opening every channel.
    fn is_open(&mut self) -> bool {
        true
    }

    /// Offers a message of `len` bytes. `fill` writes it, and is called only if it is taken.
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer>;

    /// Starts what was taken on its way, without waiting for more.
    fn flush(&mut self) -> Result<()>;

    /// Does I/O. Sleeps up to `timeout`, unless there is a message to receive or a refusal has
    /// lifted.
    fn poll(&mut self, timeout: Duration) -> Result<()>;

    /// Hands over the messages that have arrived, each with its channel.
    fn receive(&mut self, each: impl FnMut(usize, &[u8])) -> Result<()>;

    /// Stops or resumes consuming one channel.
    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()>;

    fn counters(&mut self) -> Counters {
        Counters::default()
    }
}
