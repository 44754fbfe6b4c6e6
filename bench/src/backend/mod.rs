//! The backends, and the one place where a name becomes a type.

mod buffer;
pub mod churn;
mod floor;
mod frame;
mod handles;
mod mux;
mod own_loop;
#[cfg(feature = "peers")]
mod peers;
#[cfg(feature = "peers-ipc")]
mod peers_ipc;
mod shm_floor;
mod turns;

use anyhow::Result;
use clap::ValueEnum;

use crate::control::Control;
use crate::endpoint::Endpoint;
use crate::meter::Report;
use crate::trial::{Backend, Trial};
use crate::{client, server};

/// Evaluates `$body` with `$E` as the backend's endpoint, or `$absent` if that is not built.
macro_rules! with_endpoint {
    ($backend:expr, $E:ident => $body:expr, else $absent:expr) => {
        match $backend {
            Backend::Uring | Backend::Epoll | Backend::Ipc => {
                with_endpoint!($E = own_loop::OwnLoop, $body)
            }
            Backend::Handles => with_endpoint!($E = handles::Threaded, $body),
            Backend::HandlesInline => with_endpoint!($E = handles::Inline, $body),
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
            #[cfg(feature = "rdma")]
            Backend::Rdma => with_endpoint!($E = own_loop::OwnLoop, $body),
            #[cfg(not(feature = "rdma"))]
            Backend::Rdma => $absent,
            Backend::ShmFloor => with_endpoint!($E = shm_floor::ShmFloor, $body),
            #[cfg(feature = "peers-ipc")]
            Backend::Iceoryx2 => with_endpoint!($E = peers_ipc::Iceoryx, $body),
            #[cfg(feature = "peers-ipc")]
            Backend::AeronIpc | Backend::AeronUdp => with_endpoint!($E = peers_ipc::Aeron, $body),
            #[cfg(not(feature = "peers-ipc"))]
            Backend::Iceoryx2 | Backend::AeronIpc | Backend::AeronUdp => $absent,
        }
    };
    ($E:ident = $endpoint:ty, $body:expr) => {{
        type $E = $endpoint;
        $body
    }};
}

pub fn built() -> Vec<Backend> {
    let is_built = |backend: &Backend| with_endpoint!(backend, _E => true, else false);
    let all = Backend::value_variants().iter().copied();
    all.filter(is_built).collect()
}

/// Returns why `backend` cannot run `trial`, if it cannot.
pub fn unsupported(backend: Backend, trial: &Trial) -> Option<String> {
    if let Some(reason) = trial
        .unit
        .and_then(|unit| churn::unsupported(backend, unit))
    {
        return Some(reason);
    }
    let trial = Trial {
        backend,
        ..trial.clone()
    };
    with_endpoint!(backend, E => E::unsupported(&trial), else Some(not_built(backend).to_string()))
}

pub fn run_client(trial: &Trial, control: &mut Control, clock_offset: i64) -> Result<[Report; 2]> {
    with_endpoint!(trial.backend, E => client::run::<E>(trial, control, clock_offset), else Err(not_built(trial.backend)))
}

pub fn run_server(trial: &Trial, control: &mut Control) -> Result<()> {
    with_endpoint!(trial.backend, E => server::run::<E>(trial, control), else Err(not_built(trial.backend)))
}

#[cfg(not(all(feature = "peers", feature = "peers-ipc", feature = "rdma")))]
fn not_built(backend: Backend) -> anyhow::Error {
    let feature = match backend {
        Backend::Iceoryx2 | Backend::AeronIpc | Backend::AeronUdp => "peers-ipc",
        Backend::Rdma => "rdma",
        _ => "peers",
    };
    anyhow::anyhow!("{backend} is not built in; build with `--features {feature}`")
}
