//! One timer that stays set across waits, watched by the driver like any other descriptor.
//!
//! A wait's own timeout is started and cancelled by every sleep, which adds to each wake-up's
//! latency. The timer is only ever moved earlier, so a busy core with a distant deadline leaves it
//! alone. It may fire early for that reason, and whoever needs it then sets it again.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::sys;

pub(super) struct Timer {
    fd: OwnedFd,
    fires_at: Option<Instant>,
}

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer and opens a descriptor.
        let fd = unsafe { sys::descriptor(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }?;
        Ok(Self { fd, fires_at: None })
    }

    /// Makes sure that it fires no later than `time`, which is not zero, after `now`.
    pub(super) fn fire_within(&mut self, time: Duration, now: Instant) -> io::Result<()> {
        let deadline = now + time;
        if self.fires_at.is_some_and(|at| at <= deadline) {
            return Ok(());
        }
        let timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        let once = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(time),
        };
        // SAFETY: `once` outlives the call, and the old value may be null.
        sys::status(unsafe {
            libc::timerfd_settime(self.fd.as_raw_fd(), 0, &once, ptr::null_mut())
        })?;
        self.fires_at = Some(deadline);
        Ok(())
    }

    pub(super) fn on_fired(&mut self) {
        self.fires_at = None;
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
