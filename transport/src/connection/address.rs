//! Whom to dial.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::io::addresses_of;
use crate::wire::label::Label;
use crate::{Address, CarrierKind, CoreIndex, Error, ErrorKind};

/// Stands for the peer of a link whose name has no address yet.
pub(crate) const UNRESOLVED: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
/// A new link takes addresses that are this young without asking again.
const FRESH: Duration = Duration::from_secs(1);

/// Whom to connect to. A [`SocketAddr`] or an [`Address`] converts into one.
///
/// ```
/// let dial = ringweir::Dial::parse("localhost:7000")?.core(3);
/// # Ok::<(), ringweir::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Dial {
    pub(super) carrier: CarrierKind,
    /// `host:port`, unless the host is an IP address. For shared memory it is the path.
    pub(super) name: Option<Arc<str>>,
    resolved_at: Option<Instant>,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) core: Option<CoreIndex>,
    pub(super) server_name: Option<String>,
    pub(crate) label: Label,
}

impl From<SocketAddr> for Dial {
    fn from(address: SocketAddr) -> Dial {
        Dial {
            carrier: CarrierKind::Tcp,
            name: None,
            resolved_at: None,
            addresses: vec![address],
            core: None,
            server_name: None,
            label: Label::NONE,
        }
    }
}

impl From<Address> for Dial {
    fn from(address: Address) -> Dial {
        let carrier = address.carrier();
        match address {
            Address::Tcp(address) | Address::Rdma(address) => Dial {
                carrier,
                ..address.into()
            },
            Address::Ipc(path) => Dial::named(carrier, path),
        }
    }
}

impl Dial {
    /// Dials `host:port`, `ipc://PATH` or `rdma://host:port`, and never blocks. The host need not be known yet.
    ///
    /// A short-lived thread looks it up when the link is made, and again while it is being dialled
    /// or resumed. Its addresses are tried side by side, a quarter of a second apart.
    ///
    /// # Errors
    /// If the text has none of those forms.
    pub fn parse(address: &str) -> Result<Dial, Error> {
        let (carrier, rest) = CarrierKind::split(address)?;
        if carrier == CarrierKind::Ipc {
            return Ok(Dial::named(carrier, rest.into()));
        }
        if let Ok(address) = rest.parse::<SocketAddr>() {
            return Ok(Dial {
                carrier,
                ..address.into()
            });
        }
        match rest.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(Dial::named(carrier, rest.into()).server_name(host))
            }
            _ => Err(unresolved(address, "it lacks a host or a valid port")),
        }
    }

    fn named(carrier: CarrierKind, name: Arc<str>) -> Dial {
        Dial {
            carrier,
            name: Some(name),
            resolved_at: None,
            addresses: Vec::new(),
            core: None,
            server_name: None,
            label: Label::NONE,
        }
    }

    /// What will carry the link.
    pub fn carrier(&self) -> CarrierKind {
        self.carrier
    }

    /// Like [`parse`](Self::parse), but also looks the host up now, which may block.
    ///
    /// # Errors
    /// If the text is no address, or the host is unknown.
    pub fn resolve(address: &str) -> Result<Dial, Error> {
        let mut dial = Dial::parse(address)?;
        if let Some(name) = dial
            .name
            .as_ref()
            .filter(|_| dial.carrier != CarrierKind::Ipc)
        {
            dial.addresses = addresses_of(name).map_err(|error| unresolved(address, error))?;
            dial.resolved_at = Some(Instant::now());
        }
        Ok(dial)
    }

    /// Has a name fall back on `address` whenever its look-up fails or is late.
    pub(crate) fn on_reached(&mut self, address: SocketAddr) {
        (self.addresses, self.resolved_at) = (vec![address], None);
    }

    pub(super) fn needs_lookup(&self) -> bool {
        self.name.is_some() && self.resolved_at.is_none_or(|at| at.elapsed() > FRESH)
    }

    /// The peer as the user named it.
    pub(super) fn target(&self) -> String {
        match &self.name {
            Some(name) => name.escape_debug().to_string(),
            None => self.addresses[0].to_string(),
        }
    }

    /// Asks for one of the peer's cores. By default the link goes to the one that listens.
    pub fn core(self, core: impl Into<CoreIndex>) -> Dial {
        Dial {
            core: Some(core.into()),
            ..self
        }
    }

    /// Tells the peer who dials, or what for. It can read that from
    /// [`Core::link_label`](crate::Core::link_label) as soon as it has the link. A label proves nothing, since
    /// any dialler can give any.
    ///
    /// # Errors
    /// Unless it has 1 to 40 bytes, and no control character.
    pub fn label(self, label: &str) -> Result<Dial, Error> {
        let label = Label::new(label)?;
        Ok(Dial { label, ..self })
    }

    /// The name that the peer's certificate must have, under TLS. By default it is the host's
    /// name, or else the IP address.
    pub fn server_name(self, name: impl Into<String>) -> Dial {
        Dial {
            server_name: Some(name.into()),
            ..self
        }
    }
}

fn unresolved(address: &str, cause: impl Display) -> Error {
    let message = format!(
        "cannot resolve {address:?}: {cause}. An address is host:port, ipc://PATH or rdma://host:port"
    );
    Error::new(ErrorKind::Unreachable, message)
}
