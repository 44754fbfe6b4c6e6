//! The system calls of both drivers that neither `std` nor `socket2` offers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

pub(super) fn length(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

pub(super) fn status(returned: libc::c_int) -> io::Result<()> {
    length(returned as isize).map(drop)
}

/// # Safety
/// `returned` must come straight from a call that opens a descriptor.
pub(super) unsafe fn descriptor(returned: libc::c_int) -> io::Result<OwnedFd> {
    status(returned)?;
    // SAFETY: the descriptor is new, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(returned) })
}

/// Resets a connection and drops its unsent bytes now, even if a forked child has the socket too.
pub(super) fn reset(socket: &socket2::Socket) {
    let nowhere = libc::sockaddr {
        sa_family: libc::AF_UNSPEC as _,
        sa_data: [0; 14],
    };
    // SAFETY: the address is as long as stated.
    let dissolved =
        unsafe { libc::connect(socket.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _) };
    if dissolved != 0 {
        // A sandbox may refuse that; the reset then waits for the close.
        let _ = socket.set_linger(Some(Duration::ZERO));
    }
}

/// A one-shot timer that a driver watches, so that it ends an outer event loop's wait as well.
pub(super) struct Alarm(OwnedFd);

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer and opens a descriptor.
        unsafe { descriptor(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    pub(super) fn set(&self, after: Duration) -> io::Result<()> {
        let timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        let once = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(after),
        };
        // SAFETY: `once` outlives the call, and the old value may be null.
        status(unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &once, ptr::null_mut()) })
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The process that made a value. A forked child shares its kernel objects, and must not wind
/// them up.
#[derive(Clone, Copy)]
pub(super) struct Owner(u32);

impl Owner {
    pub(super) fn this_process() -> Self {
        Self(std::process::id())
    }

    pub(super) fn is_this_process(self) -> bool {
        self.0 == std::process::id()
    }
}
