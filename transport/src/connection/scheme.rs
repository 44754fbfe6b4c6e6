//! The kinds of carrier, and how an address names one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use ringweir_engine::Credentials;

use crate::Error;

/// What carries a link. It prints as `tcp`, `local`, `ipc` or `rdma`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CarrierKind {
    /// A TCP connection, with TLS or without.
    #[default]
    Tcp,
    /// A queue between two cores of one node.
    Local,
    /// Memory that two processes share.
    Ipc,
    /// An RDMA queue pair.
    Rdma,
}

impl CarrierKind {
    /// The carrier that `address` names, and the rest of the address.
    pub(crate) fn split(address: &str) -> Result<(CarrierKind, &str), Error> {
        let Some((scheme, rest)) = address.split_once("://") else {
            return Ok((CarrierKind::Tcp, address));
        };
        let mut kinds = [CarrierKind::Tcp, CarrierKind::Ipc, CarrierKind::Rdma].into_iter();
        let kind = kinds.find(|kind| scheme.eq_ignore_ascii_case(kind.name()));
        kind.map(|kind| (kind, rest)).ok_or_else(|| {
            Error::usage(format!(
                "the address {address:?} names no carrier. Write HOST:PORT, ipc://PATH or rdma://HOST:PORT"
            ))
        })
    }

    fn name(self) -> &'static str {
        match self {
            CarrierKind::Tcp => "tcp",
            CarrierKind::Local => "local",
            CarrierKind::Ipc => "ipc",
            CarrierKind::Rdma => "rdma",
        }
    }
}

impl fmt::Display for CarrierKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Where a core listens. It prints in the form that a peer dials, and converts into a
/// [`Dial`](crate::Dial).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// `IP:PORT`
    Tcp(SocketAddr),
    /// `ipc://PATH`, with the path of a Unix socket. One that starts with `@` is abstract.
    Ipc(Arc<str>),
    /// `rdma://IP:PORT`
    Rdma(SocketAddr),
}

impl Address {
    /// What carries the links that are made here.
    pub fn carrier(&self) -> CarrierKind {
        match self {
            Address::Tcp(_) => CarrierKind::Tcp,
            Address::Ipc(_) => CarrierKind::Ipc,
            Address::Rdma(_) => CarrierKind::Rdma,
        }
    }

    /// Each address that `text` stands for. Looking up a host's name blocks.
    pub(crate) fn resolve(text: &str) -> Result<Vec<Address>, Error> {
        match CarrierKind::split(text)? {
            (CarrierKind::Ipc, path) => Ok(vec![Address::Ipc(path.into())]),
            (CarrierKind::Rdma, host) => Address::of_host(host, Address::Rdma),
            (_, host) => Address::of_host(host, Address::Tcp),
        }
    }

    pub(crate) fn of_host(
        host: impl std::net::ToSocketAddrs,
        kind: fn(SocketAddr) -> Address,
    ) -> Result<Vec<Address>, Error> {
        let found = host.to_socket_addrs().map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Error::host(
                "resolve the address to listen on",
                format!("{error}. It is HOST:PORT, or with listen_on also ipc://PATH"),
            ),
            _ => Error::host("resolve the address to listen on", error),
        })?;
        Ok(found.map(kind).collect())
    }

    /// Whether the two have the same carrier, and the same port or path.
    pub(crate) fn shares_port(&self, other: &Address) -> bool {
        match (self, other) {
            (Address::Tcp(a), Address::Tcp(b)) | (Address::Rdma(a), Address::Rdma(b)) => {
                a.port() == b.port()
            }
            _ => self == other,
        }
    }

    /// For an address that was bound from a [`SocketAddr`].
    pub(crate) fn into_socket_address(self) -> SocketAddr {
        match self {
            Address::Tcp(address) | Address::Rdma(address) => address,
            Address::Ipc(_) => unreachable!("a host's address is no path"),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        Address::Tcp(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Ipc(path) => write!(f, "ipc://{}", path.replace(char::is_control, "\u{fffd}")),
            Address::Rdma(address) => write!(f, "rdma://{address}"),
        }
    }
}

/// The process at the far end of a link over shared memory, as the kernel knew it when the link was
/// made. The numbers are those of this process's namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PeerProcess {
    /// Its process id. `None` if it cannot be seen from here, as in another container.
    pub pid: Option<u32>,
    /// Its effective user.
    pub uid: u32,
    /// Its effective group.
    pub gid: u32,
}

impl PeerProcess {
    pub(super) fn of(Credentials { pid, uid, gid }: Credentials) -> PeerProcess {
        PeerProcess { pid, uid, gid }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_prints_as_it_is_written_and_an_unknown_scheme_is_refused() {
        for text in [
            "127.0.0.1:7",
            "ipc:///run/a://b",
            "ipc://@a",
            "rdma://[::1]:7",
        ] {
            assert_eq!(Address::resolve(text).unwrap()[0].to_string(), text);
        }
        assert_eq!(
            CarrierKind::split("IPC://A").unwrap(),
            (CarrierKind::Ipc, "A")
        );
        let error = CarrierKind::split("udp://a:7").unwrap_err();
        assert!(error.to_string().contains("ipc://PATH"), "{error}");
    }
}
