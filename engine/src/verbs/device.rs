//! Open devices, their ports, and the memory that is registered with them.

use std::ffi::c_int;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use super::connection::Connection;
use super::route::{self, Gid, Port, Preference};
use super::sys::{self, Library, Opaque, Owned};
use crate::reactor::binary_size;
use crate::{Arena, host};

/// Every port of this host's devices. It fails, with the remedy, if there is none.
pub fn ports() -> io::Result<Vec<Port>> {
    scan(&mut Vec::new())
}

/// A node's devices. Each is opened, and has the arena registered, at most once.
pub struct Devices {
    arena: Arena,
    preference: Preference,
    open: Mutex<Vec<Entry>>,
}

struct Entry {
    device: Arc<Device>,
    domain: Option<Arc<Domain>>,
}

impl Devices {
    /// Touches no device, and does not load the library.
    pub fn new(arena: Arena, preference: Preference) -> Devices {
        Devices {
            arena,
            preference,
            open: Mutex::default(),
        }
    }

    /// Fails if no port could serve any address.
    pub fn check(&self) -> io::Result<()> {
        let ports = scan(&mut *self.lock()?)?;
        let any = IpAddr::from([0; 4]);
        self.preference.choose(&ports, any, None).map(drop)
    }

    /// Registers the arena with the device that serves `local`, or says why that cannot be done.
    pub fn prepare(&self, local: IpAddr) -> io::Result<()> {
        self.route(local).map(drop)
    }

    /// Makes the queue pairs for one peer, with an inbox and an outbox of `box_bytes` each.
    pub fn open(&self, local: IpAddr, box_bytes: usize) -> io::Result<Connection> {
        let (domain, port, gid) = self.route(local)?;
        Connection::new(domain, port, gid, box_bytes)
    }

    fn lock(&self) -> io::Result<MutexGuard<'_, Vec<Entry>>> {
        if !self.arena.process().is_current() {
            return Err(io::Error::other(
                "a forked child cannot use its parent's node",
            ));
        }
        Ok(self.open.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn route(&self, local: IpAddr) -> io::Result<(Arc<Domain>, Port, Gid)> {
        let mut open = self.lock()?;
        let ports = scan(&mut open)?;
        let has_infiniband = ports.iter().any(|port| !port.is_ethernet);
        let guid = has_infiniband.then(|| route::ipoib_guid(local)).flatten();
        let (port, gid) = self.preference.choose(&ports, local, guid)?;
        let entry = open.iter_mut().find(|it| it.device.name == port.device);
        let entry = entry.expect("the port is of an open device");
        let domain = match entry.domain.take() {
            Some(domain) => domain,
            None => Arc::new(Domain::new(entry.device.clone(), &self.arena)?),
        };
        Ok((entry.domain.insert(domain).clone(), port.clone(), gid))
    }
}

/// Brings `open` up to date, and lists the ports. A device that was removed no longer answers, and
/// one that has taken its name is opened afresh.
fn scan(open: &mut Vec<Entry>) -> io::Result<Vec<Port>> {
    let (library, mut ports, mut failure) = (sys::library()?, Vec::new(), None);
    open.retain(|it| it.device.ports().map(|its| ports.extend(its)).is_ok());
    let mut count = 0;
    // SAFETY: `count` is there to be written.
    let list = unsafe { (library.ibv_get_device_list)(&mut count) };
    for place in 0..if list.is_null() { 0 } else { count as usize } {
        // SAFETY: the list has `count` devices, each with a name, until it is freed.
        let (listed, name) = unsafe {
            let listed = *list.add(place);
            (listed, sys::text((library.ibv_get_device_name)(listed)))
        };
        if open.iter().any(|it| it.device.name == name) {
            continue;
        }
        // SAFETY: as above. An open device does not need the list.
        let context =
            unsafe { Owned::new((library.ibv_open_device)(listed), library.ibv_close_device) };
        let opened = context.and_then(|context| {
            let name = name.clone();
            let device = Arc::new(Device {
                library,
                context,
                name,
            });
            ports.extend(device.ports()?);
            Ok(device)
        });
        match opened {
            Ok(device) => open.push(Entry {
                device,
                domain: None,
            }),
            Err(error) => {
                failure = Some(format!(
                    "cannot open the RDMA device {name}: {error}. Let this user read and write \
                     /dev/infiniband/uverbs*"
                ));
            }
        }
    }
    if !list.is_null() {
        // SAFETY: the list is the library's, and is not used again.
        unsafe { (library.ibv_free_device_list)(list) };
    }
    if !ports.is_empty() {
        return Ok(ports);
    }
    Err(io::Error::other(failure.unwrap_or_else(|| {
        "this host has no RDMA device. Load the card's driver and ib_uverbs, install its provider \
         (on Debian, ibverbs-providers), and give a container /dev/infiniband. Or use TCP"
            .to_owned()
    })))
}

pub(super) struct Device {
    pub(super) library: &'static Library,
    pub(super) context: Owned<sys::Context>,
    name: String,
}

impl Device {
    fn ports(&self) -> io::Result<Vec<Port>> {
        let (library, context) = (self.library, self.context.as_ptr());
        // SAFETY: the structure holds only integers, and the library fills it.
        let count = unsafe {
            let mut device: sys::DeviceAttr = mem::zeroed();
            sys::status((library.ibv_query_device)(context, &mut device))?;
            device.phys_port_cnt
        };
        let (mut ports, mut table_len) = (Vec::new(), 0);
        for number in 1..=count {
            // SAFETY: as above.
            let port = unsafe {
                let mut port: sys::PortAttr = mem::zeroed();
                sys::status((library.ibv_query_port)(context, number, &mut port))?;
                port
            };
            table_len += port.gid_tbl_len as usize;
            let is_ethernet = port.link_layer == sys::LINK_LAYER_ETHERNET;
            ports.push(Port {
                device: self.name.clone(),
                number,
                is_active: port.state == sys::PORT_ACTIVE,
                is_ethernet,
                gids: Vec::new(),
                lid: port.lid,
                mtu: port.active_mtu as u8,
                needs_global_route: is_ethernet || port.flags & sys::QPF_GRH_REQUIRED != 0,
            });
        }
        for entry in self.gid_table(table_len)? {
            let port = ports.get_mut((entry.port_num as usize).wrapping_sub(1));
            if let (Some(port), Ok(index)) = (port, entry.gid_index.try_into()) {
                port.gids.push(Gid {
                    index,
                    value: entry.gid.into(),
                    is_routable: entry.gid_type == sys::GID_TYPE_ROCE_V2,
                });
            }
        }
        Ok(ports)
    }

    /// The entries that are in use, of a table with room for `len`.
    fn gid_table(&self, len: usize) -> io::Result<Vec<sys::GidEntry>> {
        let mut table = vec![sys::GidEntry::default(); len];
        let (query, entry_bytes) = (
            self.library._ibv_query_gid_table,
            size_of::<sys::GidEntry>(),
        );
        // SAFETY: the table has `len` entries of that size.
        let used = unsafe {
            query(
                self.context.as_ptr(),
                table.as_mut_ptr(),
                len,
                0,
                entry_bytes,
            )
        };
        table.truncate(
            used.try_into()
                .or(Err(io::Error::from_raw_os_error(-used as i32)))?,
        );
        Ok(table)
    }
}

/// A protection domain that has the arena registered, for local access only: no key lets a peer
/// read or write it. The fields drop in this order.
pub(super) struct Domain {
    registration: Owned<sys::Mr>,
    pub(super) pd: Owned<Opaque>,
    pub(super) device: Arc<Device>,
    pub(super) arena: Arena,
}

impl Domain {
    fn new(device: Arc<Device>, arena: &Arena) -> io::Result<Domain> {
        let library = device.library;
        // SAFETY: the domain keeps the device open.
        let pd = unsafe {
            let pd = (library.ibv_alloc_pd)(device.context.as_ptr());
            Owned::new(pd, library.ibv_dealloc_pd)
        };
        let pd = pd.map_err(|error| device.refusal("make a protection domain", &error))?;
        let (bytes, access) = (
            arena.segments() * arena.segment_bytes(),
            sys::ACCESS_LOCAL_WRITE,
        );
        // SAFETY: the domain keeps the arena mapped, and the device touches only what is posted.
        let registration = unsafe { register(library, &pd, arena.base(), bytes, access) };
        let what = format!("register the {} arena", binary_size(bytes as u64));
        Ok(Domain {
            registration: registration.map_err(|error| device.refusal(&what, &error))?,
            pd,
            device,
            arena: arena.clone(),
        })
    }

    pub(super) fn arena_key(&self) -> u32 {
        // SAFETY: the registration is live, and its keys never change.
        unsafe { (*self.registration.as_ptr()).lkey }
    }
}

/// # Safety
/// The bytes stay mapped, and `pd` live, for as long as the result. With remote access, no
/// reference is ever made to them.
pub(super) unsafe fn register(
    library: &Library,
    pd: &Owned<Opaque>,
    start: *mut u8,
    bytes: usize,
    access: c_int,
) -> io::Result<Owned<sys::Mr>> {
    // SAFETY: the caller's promise.
    unsafe {
        let registration = (library.ibv_reg_mr)(pd.as_ptr(), start.cast(), bytes, access);
        Owned::new(registration, library.ibv_dereg_mr)
    }
}

impl Device {
    /// The error for a call that was to `what`. Queues and registrations are all locked memory.
    pub(super) fn refusal(&self, what: &str, error: &io::Error) -> io::Error {
        let cause = match (error.raw_os_error(), host::locked_memory_limit()) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => format!(
                "the locked-memory limit is {}, and the arena counts twice unless \
                 ringweir.io.register-arena is false. Raise it (`ulimit -l`, or `LimitMEMLOCK=` in \
                 systemd), or lower taskmanager.memory.network.min",
                binary_size(limit)
            ),
            _ => format!("{error}. Check the device with `ringweir doctor`"),
        };
        io::Error::other(format!("cannot {what} on {}: {cause}", self.name))
    }
}
