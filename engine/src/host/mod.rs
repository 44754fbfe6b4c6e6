//! What the machine allows this process: its CPUs, its memory and its socket buffers.

mod affinity;
mod cgroup;
mod clock;
pub(crate) mod numa;

use std::io;
use std::path::Path;

use socket2::{Domain, Socket, Type};

pub use affinity::{PinError, allowed_cpus, cpuset, pin_to};
pub use clock::{monotonic_nanos, ticks};

/// How many CPUs' worth of time the process's cgroups allow, if they set a quota.
///
/// A spinning core uses a whole one, and is throttled if it cannot have it.
pub fn cpu_quota() -> Option<f64> {
    cgroup::cpu_quota(Path::new("/"))
}

/// The bytes of memory that the process may use: its cgroups' limit, or else the machine's memory.
pub fn memory_limit() -> io::Result<u64> {
    let machine = system_value(libc::_SC_PHYS_PAGES)? * system_value(libc::_SC_PAGESIZE)?;
    let limit = cgroup::memory_limit(Path::new("/"));
    Ok(limit.map_or(machine, |limit| limit.min(machine)))
}

/// The bytes of memory that the process may lock, or `None` if that is unlimited.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 {
        rlim_cur: libc::RLIM64_INFINITY,
        rlim_max: libc::RLIM64_INFINITY,
    };
    // SAFETY: the pointer is to a live value of the right type.
    unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    (limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
}

/// The largest send and receive buffer that a program can set. The kernel silently cuts a larger
/// request down to these: `net.core.wmem_max` and `net.core.rmem_max`.
pub fn socket_buffer_limits() -> io::Result<[usize; 2]> {
    // Found by setting them, since a container may not see `net.core`.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_send_buffer_size(1 << 30)?;
    socket.set_recv_buffer_size(1 << 30)?;
    // The kernel reports twice what it granted.
    Ok([
        socket.send_buffer_size()? / 2,
        socket.recv_buffer_size()? / 2,
    ])
}

fn system_value(name: libc::c_int) -> io::Result<u64> {
    // SAFETY: the call takes no pointer.
    u64::try_from(unsafe { libc::sysconf(name) }).map_err(|_| io::Error::last_os_error())
}
