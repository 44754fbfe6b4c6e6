//! The epoll driver: direct calls, with edge-triggered readiness to say when one is worth making.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, mem};

use super::completion::SocketId;
use super::epoll_fd::{EpollFd, NO_EVENT};
use super::socket::{Input, Op, Stage};
use super::sockets::{Attempt, Sockets};
use super::sys;
use super::timer::Timer;
use super::wait::{Pace, Wait};
use crate::Waker;

const EVENTS_PER_WAIT: usize = 256;

/// How many turns in a row may skip `epoll_wait` because they made calls of their own. Without a
/// limit, one busy socket would starve the rest.
const MAX_SKIPPED_WAITS: u32 = 8;

const WAKER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

const FAILURE: i32 = libc::EPOLLERR | libc::EPOLLHUP;
const STOPS_A_READ: i32 = FAILURE | libc::EPOLLRDHUP | libc::EPOLLPRI;

/// `_IOW(0x8A, 0x01, struct epoll_params)`.
const SET_PARAMETERS: u32 = 0x4008_8A01;

pub(super) struct Epoll {
    fd: EpollFd,
    events: Box<[libc::epoll_event; EVENTS_PER_WAIT]>,
    /// How many of `events` have yet to be gathered.
    ready: usize,
    pace: Pace,
    made_calls: bool,
    skipped_waits: u32,
}

impl Epoll {
    pub(super) fn new(waker: &Waker, timer: &Timer) -> io::Result<Self> {
        let epoll = Self {
            fd: EpollFd::new()?,
            events: Box::new([NO_EVENT; EVENTS_PER_WAIT]),
            ready: 0,
            pace: Pace::Sleeping,
            made_calls: false,
            skipped_waits: 0,
        };
        // Each write to an eventfd is an edge, so it never has to be read.
        epoll
            .fd
            .add(waker.fd(), libc::EPOLLIN | libc::EPOLLET, WAKER)?;
        epoll
            .fd
            .add(timer.as_fd(), libc::EPOLLIN | libc::EPOLLET, TIMER)?;
        Ok(epoll)
    }

    pub(super) fn busy_poll(&self, micros: u32) -> io::Result<()> {
        // `struct epoll_params`: the time, then a default budget and no preference.
        let parameters = [micros, 0];
        // SAFETY: the kernel reads eight bytes, which `parameters` has.
        sys::status(unsafe { libc::ioctl(self.fd().as_raw_fd(), SET_PARAMETERS as _, &parameters) })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub(super) fn watch(&self, id: SocketId, fd: BorrowedFd<'_>) -> io::Result<()> {
        let events = libc::EPOLLIN | libc::EPOLLOUT | STOPS_A_READ;
        self.fd.add(fd, events | libc::EPOLLET, id.index() as u64)
    }

    pub(super) fn unwatch(&self, fd: BorrowedFd<'_>) {
        self.fd.delete(fd);
    }

    /// Makes the calls that are due.
    #[inline(always)]
    pub(super) fn start(&mut self, sockets: &mut Sockets, pace: Pace) {
        self.pace = pace;
        let calls_before = sockets.counts.syscalls;
        for _ in 0..sockets.due(Op::Send) {
            serve_next(sockets, Op::Send);
        }
        for _ in 0..sockets.due(Op::Receive) {
            if !(pace == Pace::Spinning && sockets.spin_on_next_receive()) {
                serve_next(sockets, Op::Receive);
            }
        }
        for _ in 0..sockets.due(Op::Establish) {
            serve_next(sockets, Op::Establish);
        }
        self.made_calls = sockets.counts.syscalls != calls_before;
    }

    /// Serves what is ready, without waiting.
    #[inline(always)]
    pub(super) fn collect(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        if self.made_calls && self.skipped_waits < MAX_SKIPPED_WAITS {
            self.skipped_waits += 1;
            return Ok(());
        }
        self.wait(sockets, Wait::No)?;
        self.gather(sockets);
        Ok(())
    }

    pub(super) fn wait(&mut self, sockets: &mut Sockets, wait: Wait) -> io::Result<()> {
        self.skipped_waits = 0;
        sockets.counts.syscalls += 1;
        self.ready = self.fd.wait(&mut *self.events, wait)?;
        Ok(())
    }

    /// Makes the calls that the last wait found worth making.
    pub(super) fn gather(&mut self, sockets: &mut Sockets) {
        let ready = mem::take(&mut self.ready);
        for event in &self.events[..ready] {
            match event.u64 {
                WAKER => {}
                TIMER => sockets.on_timer(),
                index => note_readiness(sockets, index as usize, event.events as i32),
            }
        }
        if ready > 0 {
            self.start(sockets, self.pace);
        }
    }

    /// Returns whether every event was fetched. None may be left, as the outer loop may be
    /// edge-triggered too.
    pub(super) fn begin_outer_wait(&mut self, sockets: &mut Sockets) -> io::Result<bool> {
        self.wait(sockets, Wait::No)?;
        let has_every_event = self.ready < EVENTS_PER_WAIT;
        self.gather(sockets);
        Ok(has_every_event)
    }

    pub(super) fn end_outer_wait(&mut self) {
        self.skipped_waits = MAX_SKIPPED_WAITS;
    }
}

/// Makes the call of the oldest due `op`, or parks it until its socket is ready.
#[inline(always)]
fn serve_next(sockets: &mut Sockets, op: Op) {
    let Some(id) = sockets.take_due(op) else {
        return;
    };
    let attempt = match op {
        Op::Send => sockets.send_directly(id),
        Op::Receive if sockets[id].input == Input::Drained => Attempt::WouldBlock,
        Op::Receive => sockets.receive_directly(id),
        Op::Establish => sockets.establish(id),
    };
    if attempt == Attempt::WouldBlock {
        sockets[id][op] = Stage::Parked;
    }
}

fn note_readiness(sockets: &mut Sockets, index: usize, events: i32) {
    let Some(socket) = sockets.at(index) else {
        return;
    };
    let id = socket.id;
    if events & (libc::EPOLLIN | STOPS_A_READ) != 0 {
        socket.expect_input(match events & STOPS_A_READ {
            0 => Input::Likely,
            _ => Input::Exceptional,
        });
        sockets.unpark(id, Op::Receive);
    }
    if events & (libc::EPOLLOUT | FAILURE) != 0 {
        sockets.unpark(id, Op::Send);
    }
    sockets.unpark(id, Op::Establish);
}
