//! What `send` and `recv` have in common.

mod blocking;
pub(crate) mod entry;
mod progress;
pub(crate) mod protocol;
mod stop;
mod workers;

use std::fmt::Display;

use ringweir::{CarrierKind, Dial, Event};
use rustix::process::{Resource, getrlimit, setrlimit};

pub(crate) use self::blocking::Blocking;
pub(crate) use self::progress::Progress;
pub(crate) use self::stop::Stop;
pub(crate) use self::workers::{Reporter, WorkerCpus, Workers};
use crate::console;
use crate::failure::Failure;

/// Checks the shape of `host:port`, so that a typo is bad usage and not a failed lookup.
pub(crate) fn host_and_port(text: &str) -> Result<String, &'static str> {
    text.rsplit_once(':')
        .filter(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
        .map(|_| text.to_owned())
        .ok_or("write HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000")
}

/// The same for a link's address, which may name a carrier.
pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    let is_sound = Dial::parse(text).is_ok() && !text.ends_with("://");
    is_sound.then(|| text.to_owned()).ok_or(
        "write HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000, or ipc://PATH, or rdma://HOST:PORT",
    )
}

/// What will carry the links at `address`. TLS with shared memory is refused, since the user would
/// count on certificates that nobody checks.
pub(crate) fn carrier_at(address: &str, tls: bool) -> Result<CarrierKind, Failure> {
    match Dial::parse(address)?.carrier() {
        CarrierKind::Ipc if tls => Err(Failure::Usage(
            "TLS does not cover ipc://, where ringweir.ipc.allowed-users says who gets in. \
             Leave the TLS settings out, or use HOST:PORT"
                .into(),
        )),
        carrier => Ok(carrier),
    }
}

/// Raises the limit on descriptors to the hard one, and returns how many files may have. The
/// rest are for sockets and rings.
pub(crate) fn descriptors_for_files() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If that is refused, the limit that is read back is the old one.
    let _ = setrlimit(Resource::Nofile, limit);
    let all = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(all / 2).unwrap_or(usize::MAX).max(1)
}

/// Tells the user of an event that needs no action.
pub(crate) fn log_event(event: &Event, peer: impl Display) {
    match event {
        Event::Resumed { .. } => console::warn(format_args!(
            "the connection with {peer} was lost, and is back"
        )),
        Event::Stalled { name, cause, .. } => {
            console::warn(format_args!("{name:?} is stalled: {cause}"));
        }
        _ => {}
    }
}
