//! The backends, and the one place where a name becomes a type.

mod buffer;
mod floor;
mod frame;
mod handles;
mod mux;
mod own_loop;
#[cfg(feature = "peers")]
mod peers;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::endpoint::Endpoint;
use crate::meter::Tally;
use crate::trial::Trial;
use crate::{far, near};

/// What a backend without flow control queues for one channel: Ringweir's starting window.
const QUEUE_BYTES: usize = 320 << 10;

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

/// Evaluates `$body` with `$E` as the backend's endpoint, or `$absent` if that is not built.
macro_rules! with_endpoint {
    ($backend:expr, $E:ident => $body:expr, else $absent:expr) => {
        match $backend {
            Backend::Uring => with_endpoint!($E = own_loop::Uring, $body),
            Backend::Epoll => with_endpoint!($E = own_loop::Epoll, $body),
            Backend::Handles => with_endpoint!($E = handles::Handles, $body),
            Backend::EpollMux => with_endpoint!($E = mux::Mux, $body),
            Backend::TcpFloor => with_endpoint!($E = floor::Floor, $body),
            #[cfg(feature = "peers")]
            Backend::Tokio => with_endpoint!($E = peers::Tokio, $body),
            #[cfg(feature = "peers")]
            Backend::H2 => with_endpoint!($E = peers::H2, $body),
            #[cfg(feature = "peers")]
            Backend::Yamux => with_endpoint!($E = peers::Yamux, $body),
            #[cfg(feature = "peers")]
            Backend::Zmq => with_endpoint!($E = peers::Zmq, $body),
            #[cfg(not(feature = "peers"))]
            Backend::Tokio | Backend::H2 | Backend::Yamux | Backend::Zmq => $absent,
        }
    };
    ($E:ident = $endpoint:ty, $body:expr) => {{
        type $E = $endpoint;
        $body
    }};
}

impl Backend {
    pub fn built() -> Vec<Self> {
        let is_built = |backend: &Self| with_endpoint!(backend, _E => true, else false);
        Self::value_variants()
            .iter()
            .copied()
            .filter(is_built)
            .collect()
    }

    pub fn objection(self, trial: &Trial) -> Option<String> {
        let trial = &Trial {
            backend: self,
            ..trial.clone()
        };
        with_endpoint!(self, E => E::objection(trial), else Some(self.not_built().to_string()))
    }

    pub fn run_near(
        self,
        trial: &Trial,
        control: &mut Control,
        clock_lead: i64,
    ) -> Result<[Tally; 2]> {
        with_endpoint!(self, E => near::run::<E>(trial, control, clock_lead), else Err(self.not_built()))
    }

    pub fn run_far(self, trial: &Trial, control: &mut Control) -> Result<()> {
        with_endpoint!(self, E => far::run::<E>(trial, control), else Err(self.not_built()))
    }

    #[cfg(not(feature = "peers"))]
    fn not_built(self) -> anyhow::Error {
        anyhow::anyhow!("{self} is not built in; build with `--features peers`")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
