//! Descriptors that their owner reads by itself, and only needs to be told of.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::completion::{Completion, SocketId};
use super::epoll_fd::{EpollFd, NO_EVENT};
use super::socket::Op;
use super::sockets::{Attempt, Sockets};
use super::wait::Wait;

const EVENTS_PER_WAIT: usize = 64;

/// A set of watched descriptors. It keeps none of them open.
///
/// A [`Reactor`](crate::Reactor) has its own. This one is for a network that is only simulated.
pub struct Watcher(pub(super) EpollFd);

impl Watcher {
    /// Makes an empty set.
    pub fn new() -> io::Result<Watcher> {
        EpollFd::new().map(Watcher)
    }

    /// See [`Reactor::watch`](crate::Reactor::watch).
    pub fn watch(&self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        (self.0).add(fd, libc::EPOLLIN | libc::EPOLLRDHUP | libc::EPOLLET, key)
    }

    /// See [`Reactor::unwatch`](crate::Reactor::unwatch).
    pub fn unwatch(&self, fd: BorrowedFd<'_>) {
        self.0.delete(fd);
    }

    /// Reports the keys that have become readable, without waiting. Returns whether more may be left.
    pub fn take_ready(&self, mut report: impl FnMut(u64)) -> bool {
        let mut events = [NO_EVENT; EVENTS_PER_WAIT];
        let ready = self.0.wait(&mut events, Wait::No).unwrap_or(0);
        events[..ready].iter().for_each(|event| report(event.u64));
        ready == EVENTS_PER_WAIT
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Sockets {
    pub(super) fn report_watched(&mut self, id: SocketId) -> Attempt {
        let watcher = self[id].proxy.take().expect("a watcher has its set");
        self.counts.syscalls += 1;
        let has_more =
            watcher.take_ready(|key| self.completions.push_back(Completion::Readable { key }));
        self[id].proxy = Some(watcher);
        if !has_more {
            return Attempt::WouldBlock;
        }
        self.make_due(id, Op::Establish);
        Attempt::Made
    }
}
