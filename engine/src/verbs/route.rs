//! Which port and GID serve an IP address.
//!
//! On RoCE an address is itself one of a port's GIDs. On InfiniBand it belongs to an IPoIB
//! interface, whose hardware address ends with the port's GUID, as the port's GID does.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fmt, io, ptr};

/// One port of an RDMA device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Its device's name, such as `mlx5_0`.
    pub device: String,
    /// Its number on the device, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub is_active: bool,
    /// RoCE, and not InfiniBand.
    pub is_ethernet: bool,
    /// Its addresses.
    pub gids: Vec<Gid>,
    pub(super) lid: u16,
    pub(super) mtu: u8,
    pub(super) needs_global_route: bool,
}

/// One address of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// On RoCE, an IP address. One of IPv4 is mapped.
    pub value: Ipv6Addr,
    /// RoCE v2, which is routed as UDP.
    pub is_routable: bool,
}

/// What the configuration has chosen in place of the address.
#[derive(Clone, Debug, Default)]
pub struct Preference {
    /// `ringweir.rdma.device`.
    pub device: Option<String>,
    /// `ringweir.rdma.port`.
    pub port: Option<u8>,
    /// `ringweir.rdma.gid-index`.
    pub gid_index: Option<u8>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layer = if self.is_ethernet {
            "RoCE"
        } else {
            "InfiniBand"
        };
        let state = if self.is_active { "up" } else { "down" };
        write!(f, "{} port {} ({layer}, {state}", self.device, self.number)?;
        let listed = |gid: &&Gid| !self.is_ethernet || !gid.value.is_unicast_link_local();
        let addresses = self.gids.iter().filter(listed);
        let mut addresses: Vec<_> = addresses.map(|it| it.value.to_canonical()).collect();
        addresses.dedup();
        addresses.iter().try_for_each(|it| write!(f, ", {it}"))?;
        f.write_str(")")
    }
}

impl Preference {
    /// The port and GID for `local`, which is the IPoIB address of the port `guid` if there is one.
    /// If no port has the address, any will do once a device is named or the address is a wildcard.
    pub(super) fn choose<'a>(
        &self,
        ports: &'a [Port],
        local: IpAddr,
        guid: Option<u64>,
    ) -> io::Result<(&'a Port, Gid)> {
        let local = local.to_canonical();
        let has_address = |port: &Port, gid: &Gid| match port.is_ethernet {
            true => gid.value.to_canonical() == local,
            false => Some(gid.value.to_bits() as u64) == guid,
        };
        let allowed = ports.iter().filter(|port| {
            self.device.as_ref().is_none_or(|it| *it == port.device)
                && self.port.is_none_or(|it| it == port.number)
        });
        let takes_any = self.device.is_some() || local.is_unspecified();
        let best = allowed
            .clone()
            .filter(|port| takes_any || port.gids.iter().any(|gid| has_address(port, gid)))
            .flat_map(|port| port.gids.iter().map(move |gid| (port, *gid)))
            .filter(|(_, gid)| self.gid_index.is_none_or(|it| it == gid.index))
            .min_by_key(|(port, gid)| {
                let is_link_local = gid.value.is_unicast_link_local();
                let is_other = !has_address(port, gid);
                (is_other, !port.is_active, !gid.is_routable, is_link_local)
            });
        let all: Vec<_> = ports.iter().map(Port::to_string).collect();
        let all = all.join(", ");
        Err(io::Error::other(match best {
            Some((port, gid)) if port.is_active => return Ok((port, gid)),
            Some((port, _)) => down(port),
            None => match allowed.clone().find(|port| !port.is_active) {
                Some(port) if allowed.clone().all(|port| !port.is_active) => down(port),
                _ if allowed.count() == 0 || self.gid_index.is_some() => format!(
                    "no RDMA port fits ringweir.rdma.device, .port and .gid-index. This host has \
                     {all}. Correct the keys, or remove them"
                ),
                _ => format!(
                    "no RDMA port has the address {local}. This host has {all}. Use an address of \
                     one of them, or set ringweir.rdma.device"
                ),
            },
        }))
    }
}

fn down(port: &Port) -> String {
    let remedy = match port.is_ethernet {
        true => "Bring its interface up, and check the cable",
        false => "Check the cable, and that a subnet manager runs",
    };
    format!("port {} of {} is down. {remedy}", port.number, port.device)
}

/// The GUID of the port under the IPoIB interface that has `address`.
pub(super) fn ipoib_guid(address: IpAddr) -> Option<u64> {
    let interface = interface_with(address.to_canonical())?;
    let interface = interface.split(':').next()?;
    guid_in(&std::fs::read_to_string(format!("/sys/class/net/{interface}/address")).ok()?)
}

/// An IPoIB hardware address is 20 bytes: flags and a queue pair's number, and then the GID.
fn guid_in(hardware_address: &str) -> Option<u64> {
    let digits = hardware_address.trim().replace(':', "");
    u64::from_str_radix(digits.get(24..).filter(|it| it.len() == 16)?, 16).ok()
}

fn interface_with(address: IpAddr) -> Option<String> {
    let (mut list, mut found) = (ptr::null_mut(), None);
    // SAFETY: the list is read only until it is freed. An entry has a name, and an address that is
    // null or of the type that its family names.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        for entry in std::iter::successors(list.as_ref(), |it| it.ifa_next.as_ref()) {
            let has = match entry.ifa_addr.as_ref().map(|it| it.sa_family.into()) {
                Some(libc::AF_INET) => {
                    let bits = (*entry.ifa_addr.cast::<libc::sockaddr_in>())
                        .sin_addr
                        .s_addr;
                    address == Ipv4Addr::from_bits(u32::from_be(bits))
                }
                Some(libc::AF_INET6) => {
                    let bytes = (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr;
                    address == Ipv6Addr::from(bytes.s6_addr)
                }
                _ => false,
            };
            if has {
                found = Some(CStr::from_ptr(entry.ifa_name).to_string_lossy().into());
            }
        }
        libc::freeifaddrs(list);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A RoCE port lists each address twice: for v1, and then for v2.
    fn roce(device: &str, address: &str) -> Port {
        let values = ["fe80::1", "fe80::1", address, address].into_iter();
        let gids = values.zip(0..).map(|(value, index)| Gid {
            index,
            value: value.parse().unwrap(),
            is_routable: index % 2 == 1,
        });
        Port {
            device: device.into(),
            number: 1,
            is_active: true,
            is_ethernet: true,
            gids: gids.collect(),
            ..Port::default()
        }
    }

    fn host() -> [Port; 3] {
        let mut infiniband = roce("ib", "::");
        infiniband.is_ethernet = false;
        infiniband.gids.truncate(1);
        [
            roce("a", "::ffff:10.0.0.1"),
            roce("b", "fd00::2"),
            infiniband,
        ]
    }

    fn choose(ports: &[Port], keys: &Preference, local: &str, guid: Option<u64>) -> String {
        match keys.choose(ports, local.parse().unwrap(), guid) {
            Ok((port, gid)) => format!("{} {}", port.device, gid.index),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_port_follows_from_the_address_and_roce_v2_is_preferred() {
        let chosen = |local, guid| choose(&host(), &Preference::default(), local, guid);
        assert_eq!(chosen("10.0.0.1", None), "a 3");
        assert_eq!(chosen("::ffff:10.0.0.1", None), "a 3");
        assert_eq!(chosen("fd00::2", None), "b 3");
        assert_eq!(chosen("10.9.0.1", Some(1)), "ib 0");
        assert_eq!(chosen("0.0.0.0", None), "a 3");
        let refusal = chosen("127.0.0.1", None);
        assert!(
            refusal.contains("a port 1 (RoCE, up, 10.0.0.1), b port"),
            "{refusal}"
        );
    }

    #[test]
    fn keys_overrule_the_address() {
        let chosen = |device: Option<&str>, port, gid_index| {
            let device = device.map(Into::into);
            let keys = Preference {
                device,
                port,
                gid_index,
            };
            choose(&host(), &keys, "10.0.0.1", None)
        };
        assert_eq!(chosen(Some("b"), None, None), "b 3");
        assert_eq!(chosen(None, Some(1), Some(2)), "a 2");
        for wrong in [
            chosen(Some("c"), None, None),
            chosen(None, Some(2), None),
            chosen(None, None, Some(9)),
        ] {
            assert!(wrong.contains("Correct the keys"), "{wrong}");
        }
    }

    #[test]
    fn a_port_that_is_down_is_named_even_if_it_has_lost_its_addresses() {
        let mut ports = host();
        ports[0].is_active = false;
        let chosen = |ports: &[Port]| choose(ports, &Preference::default(), "10.0.0.1", None);
        assert!(chosen(&ports).starts_with("port 1 of a is down"));
        ports[0].gids.clear();
        assert!(chosen(&ports[..1]).starts_with("port 1 of a is down"));
    }

    #[test]
    fn only_an_ipoib_interface_has_a_guid() {
        let ipoib = "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:31:78:f2\n";
        assert_eq!(guid_in(ipoib), Some(0x0002_c903_0031_78f2));
        assert_eq!(guid_in("02:42:ac:11:00:02\n"), None);
        assert_eq!(interface_with(Ipv4Addr::LOCALHOST.into()).unwrap(), "lo");
    }
}
