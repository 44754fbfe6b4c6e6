//! An epoll instance, which both drivers use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::sys;
use super::wait::Wait;

pub(super) const NO_EVENT: libc::epoll_event = libc::epoll_event { events: 0, u64: 0 };

pub(super) struct EpollFd(OwnedFd);

impl EpollFd {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and opens a descriptor.
        unsafe { sys::descriptor(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    pub(super) fn add(&self, fd: BorrowedFd<'_>, events: i32, key: u64) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, events, key)
    }

    /// Must precede a close, because epoll watches a socket for as long as any process has it open.
    pub(super) fn delete(&self, fd: BorrowedFd<'_>) {
        // This fails only for a descriptor that was never added.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd, 0, 0);
    }

    fn control(&self, verb: i32, fd: BorrowedFd<'_>, events: i32, key: u64) -> io::Result<()> {
        let events = events as u32;
        let mut event = libc::epoll_event { events, u64: key };
        // SAFETY: `event` outlives the call.
        sys::status(unsafe {
            libc::epoll_ctl(self.0.as_raw_fd(), verb, fd.as_raw_fd(), &mut event)
        })
    }

    /// Returns how many of `events` it filled. A signal ends the wait with none.
    #[inline]
    pub(super) fn wait(&self, events: &mut [libc::epoll_event], wait: Wait) -> io::Result<usize> {
        let millis = if wait == Wait::Block { -1 } else { 0 };
        let (fd, room) = (self.0.as_raw_fd(), events.len() as i32);
        // SAFETY: `events` has room for that many.
        let ready = unsafe { libc::epoll_wait(fd, events.as_mut_ptr(), room, millis) };
        match sys::length(ready as isize) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
            ready => ready,
        }
    }
}

impl AsFd for EpollFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
