//! The descriptor on which an outer event loop waits for a ring.
//!
//! The ring's own descriptor does not become readable for deferred completions. Its eventfd does,
//! but the kernel may first wait out an RCU grace period, which takes milliseconds. So the outer
//! loop gets an epoll instance that watches the same descriptors as the ring. The eventfd is among
//! them only for completions that none of the others announces, such as zero-copy notifications.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use io_uring::IoUring;

use crate::Waker;
use crate::reactor::epoll_fd::{EpollFd, NO_EVENT};
use crate::reactor::sockets::Sockets;
use crate::reactor::sys;
use crate::reactor::wait::Wait;

const EVENTS_PER_WAIT: usize = 64;
const READABLE: i32 = libc::EPOLLIN | libc::EPOLLET;

pub(in crate::reactor) struct OuterWait {
    epoll: EpollFd,
    eventfd: OwnedFd,
    /// Nothing is watched until the first outer wait, since it adds to the cost of each packet.
    is_watching: bool,
}

impl OuterWait {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and opens a descriptor.
        let eventfd = unsafe { sys::descriptor(libc::eventfd(0, libc::EFD_CLOEXEC)) }?;
        Ok(Self {
            epoll: EpollFd::new()?,
            eventfd,
            is_watching: false,
        })
    }

    pub(in crate::reactor) fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub(in crate::reactor) fn watch(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        if self.is_watching {
            self.add(socket, READABLE | libc::EPOLLOUT)?;
        }
        Ok(())
    }

    pub(in crate::reactor) fn unwatch(&self, socket: BorrowedFd<'_>) {
        if self.is_watching {
            self.epoll.delete(socket);
        }
    }

    /// Makes the descriptor readable at whatever happens from now on. Returns false if it still is
    /// for something earlier. The caller must then look at the ring, for what came before.
    pub(super) fn begin(
        &mut self,
        ring: &mut IoUring,
        waker: &Waker,
        sockets: &Sockets,
    ) -> io::Result<bool> {
        if !self.is_watching {
            self.watch_all(ring, waker, sockets)?;
            self.is_watching = true;
        }
        ring.completion().enable_eventfd();
        let ready = (self.epoll).wait(&mut [NO_EVENT; EVENTS_PER_WAIT], Wait::No)?;
        // Either the kernel sees the eventfd enabled, or the caller sees what it has withheld.
        fence(Ordering::SeqCst);
        Ok(ready < EVENTS_PER_WAIT)
    }

    /// Every watch is edge-triggered, so nothing has to be read.
    fn watch_all(&self, ring: &IoUring, waker: &Waker, sockets: &Sockets) -> io::Result<()> {
        for fd in [self.eventfd.as_fd(), waker.fd(), sockets.timer.as_fd()] {
            self.add(fd, READABLE)?;
        }
        for socket in sockets.iter().filter(|socket| !socket.closed) {
            self.add(socket.fd.as_fd(), READABLE | libc::EPOLLOUT)?;
        }
        ring.submitter().register_eventfd(self.eventfd.as_raw_fd())
    }

    /// A descriptor is there already if an earlier `watch_all` failed halfway.
    fn add(&self, fd: BorrowedFd<'_>, events: i32) -> io::Result<()> {
        match self.epoll.add(fd, events, 0) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }
}
