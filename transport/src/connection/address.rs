//! Whom to dial.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::{CoreIndex, Error, ErrorKind};

/// Whom to connect to. A [`SocketAddr`] converts into one.
///
/// ```
/// let dial = ringweir::Dial::resolve("localhost:7000")?.core(3);
/// # Ok::<(), ringweir::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Dial {
    /// Never empty.
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) core: Option<CoreIndex>,
    pub(super) server_name: Option<String>,
}

impl From<SocketAddr> for Dial {
    fn from(address: SocketAddr) -> Dial {
        Dial {
            addresses: vec![address],
            core: None,
            server_name: None,
        }
    }
}

impl Dial {
    /// Looks up `host:port`, which may block. The host's addresses are tried in turn.
    ///
    /// # Errors
    /// If the text is not `host:port`, or the host is unknown.
    pub fn resolve(address: &str) -> Result<Dial, Error> {
        let failed = |cause: &dyn Display| {
            Error::new(
                ErrorKind::Unreachable,
                format!("cannot resolve {address:?}: {cause}. An address is host:port"),
            )
        };
        let addresses: Vec<_> = address
            .to_socket_addrs()
            .map_err(|error| failed(&error))?
            .collect();
        if addresses.is_empty() {
            return Err(failed(&"the host has no address"));
        }
        let host = address
            .rsplit_once(':')
            .filter(|_| address.parse::<SocketAddr>().is_err());
        Ok(Dial {
            addresses,
            core: None,
            server_name: host.map(|(host, _)| host.to_owned()),
        })
    }

    /// Asks for one of the peer's cores. By default the link goes to the one that listens.
    pub fn core(self, core: impl Into<CoreIndex>) -> Dial {
        Dial {
            core: Some(core.into()),
            ..self
        }
    }

    /// The name that the peer's certificate must have, under TLS. By default it is the host that
    /// was resolved, or else the IP address.
    pub fn server_name(self, name: impl Into<String>) -> Dial {
        Dial {
            server_name: Some(name.into()),
            ..self
        }
    }
}
