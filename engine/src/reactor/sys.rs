//! The system calls of both drivers that neither `std` nor `socket2` offers.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem};

#[inline]
pub(crate) fn length(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

/// The result of a call that does not block: `None` if it would have.
#[inline]
pub(super) fn attempt(returned: libc::c_long) -> Option<io::Result<usize>> {
    let result = length(returned as isize);
    match &result {
        Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => {
            // It owns nothing, and dropping it costs a call on every idle poll.
            mem::forget(result);
            None
        }
        _ => Some(result),
    }
}

/// Writes without blocking. It bypasses libc's wrapper, which is a cancellation point.
#[inline(always)]
pub(super) fn send(socket: &socket2::Socket, bytes: &[u8]) -> Option<io::Result<usize>> {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    let (fd, flags): (libc::c_long, libc::c_long) = (socket.as_raw_fd().into(), flags.into());
    let (start, len, no_address) = (bytes.as_ptr(), bytes.len(), 0_usize);
    // SAFETY: the kernel reads `bytes` during the call, and keeps no pointer to them.
    attempt(unsafe {
        libc::syscall(
            libc::SYS_sendto,
            fd,
            start,
            len,
            flags,
            no_address,
            no_address,
        )
    })
}

pub(crate) fn status(returned: libc::c_int) -> io::Result<()> {
    length(returned as isize).map(drop)
}

/// # Safety
/// `returned` must come straight from a call that opens a descriptor.
pub(crate) unsafe fn descriptor(returned: libc::c_int) -> io::Result<OwnedFd> {
    status(returned)?;
    // SAFETY: the descriptor is new, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(returned) })
}

/// Resets a connection and drops its unsent bytes now, even if a forked child has the socket too.
pub(super) fn reset(socket: &socket2::Socket) {
    let unspecified = libc::sockaddr {
        sa_family: libc::AF_UNSPEC as _,
        sa_data: [0; 14],
    };
    // SAFETY: the address is as long as stated.
    let status = unsafe {
        libc::connect(
            socket.as_raw_fd(),
            &unspecified,
            size_of_val(&unspecified) as _,
        )
    };
    if status != 0 {
        // A sandbox may refuse that; the reset then waits for the close.
        let _ = socket.set_linger(Some(Duration::ZERO));
    }
}
