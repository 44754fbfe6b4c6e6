//! One end of a tunnel.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::Arc;
use std::{io, thread};

/// A network namespace with one address. It has no name, so it ends with the processes that use it.
pub struct Host {
    /// Its address, in a network of four.
    pub ip: &'static str,
    namespace: File,
    pub(crate) device: Arc<File>,
}

impl Host {
    /// Makes a host whose packets have up to `mtu` bytes. Needs root, and iproute2's `ip`.
    pub fn new(ip: &'static str, mtu: u16) -> io::Result<Self> {
        let build = move || {
            // SAFETY: the call takes no pointer, and changes only this thread's network.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
            let device = File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_NONBLOCK)
                .open("/dev/net/tun")?;
            // SAFETY: all zeroes are a valid request, for which the kernel picks the name `tun0`.
            let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
            request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
            // SAFETY: the descriptor is open, and the request outlives the call.
            check(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
            run_ip(&format!("address add {ip}/30 dev tun0"))?;
            // The device's queue is long, so that only the relay drops packets.
            run_ip(&format!("link set tun0 mtu {mtu} txqueuelen 20000 up"))?;
            Ok(Self {
                ip,
                namespace: File::open("/proc/thread-self/ns/net")?,
                device: Arc::new(device),
            })
        };
        thread::spawn(build).join().expect("the thread panicked")
    }

    /// Moves this thread to the host, and with it the threads and processes that it starts later.
    pub fn enter(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the call changes only this thread's network.
        check(unsafe { libc::setns(self.namespace.as_raw_fd(), libc::CLONE_NEWNET) })
    }

    /// Runs `work` on a new thread on the host.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let inside = || self.enter().map(|()| work());
        thread::scope(|scope| scope.spawn(inside).join().expect("the thread panicked"))
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn run_ip(arguments: &str) -> io::Result<()> {
    match Command::new("ip").args(arguments.split(' ')).status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("`ip {arguments}`: {status}"))),
    }
}
