//! The epoll driver: direct calls, with edge-triggered readiness to say when one is worth making.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use super::establish::Establisher;
use super::socket::{Input, Op, Stage};
use super::sockets::{Attempt, Sockets};
use super::{Pace, SocketId, sys};
use crate::Waker;

const EVENTS_PER_WAIT: usize = 256;

/// A turn that has made calls of its own need not ask for readiness too, but only this many in a
/// row, or one busy socket would starve the rest.
const TURNS_WITHOUT_ASKING: u32 = 8;

const WAKER: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;

const TROUBLE: i32 = libc::EPOLLERR | libc::EPOLLHUP;
const STOPS_A_READ: i32 = TROUBLE | libc::EPOLLRDHUP | libc::EPOLLPRI;

/// `_IOW(0x8A, 0x01, struct epoll_params)`.
const SET_PARAMETERS: u32 = 0x4008_8A01;

pub(super) struct Epoll {
    fd: OwnedFd,
    events: Box<[libc::epoll_event; EVENTS_PER_WAIT]>,
    establisher: Establisher,
    has_fine_timeouts: bool,
    pace: Pace,
    made_calls: bool,
    turns_without_asking: u32,
}

impl Epoll {
    pub(super) fn new(waker: &Waker) -> io::Result<Self> {
        let epoll = Self {
            // SAFETY: the call takes no pointer and opens a descriptor.
            fd: unsafe { sys::descriptor(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }?,
            events: Box::new([libc::epoll_event { events: 0, u64: 0 }; EVENTS_PER_WAIT]),
            establisher: Establisher::new()?,
            has_fine_timeouts: true,
            pace: Pace::Sleeping,
            made_calls: false,
            turns_without_asking: 0,
        };
        // Each write to an eventfd is an edge, so it never has to be read.
        epoll.control(libc::EPOLL_CTL_ADD, waker.fd(), libc::EPOLLIN, WAKER)?;
        epoll.control(
            libc::EPOLL_CTL_ADD,
            epoll.establisher.alarm(),
            libc::EPOLLIN,
            ALARM,
        )?;
        Ok(epoll)
    }

    pub(super) fn busy_poll(&self, micros: u32) -> io::Result<()> {
        // `struct epoll_params`: the time, then a default budget and no preference.
        let parameters = [micros, 0];
        // SAFETY: the kernel reads eight bytes, which `parameters` has.
        sys::status(unsafe { libc::ioctl(self.fd.as_raw_fd(), SET_PARAMETERS as _, &parameters) })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub(super) fn watch(&self, id: SocketId, fd: BorrowedFd<'_>) -> io::Result<()> {
        let events = libc::EPOLLIN | libc::EPOLLOUT | STOPS_A_READ;
        self.control(libc::EPOLL_CTL_ADD, fd, events, id.index() as u64)
    }

    /// Closing is not enough: epoll watches a socket for as long as any process has it open.
    pub(super) fn unwatch(&self, fd: BorrowedFd<'_>) {
        // This fails only for a socket that was never watched.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd, 0, 0);
    }

    fn control(&self, verb: i32, fd: BorrowedFd<'_>, events: i32, key: u64) -> io::Result<()> {
        let events = (events | libc::EPOLLET) as u32;
        let mut event = libc::epoll_event { events, u64: key };
        // SAFETY: `event` outlives the call.
        sys::status(unsafe {
            libc::epoll_ctl(self.fd.as_raw_fd(), verb, fd.as_raw_fd(), &mut event)
        })
    }

    /// Makes the calls that are due.
    pub(super) fn start(&mut self, sockets: &mut Sockets, pace: Pace) {
        self.pace = pace;
        let calls_before = sockets.counts.syscalls;
        for op in Op::ALL {
            for _ in 0..sockets.due(op) {
                let Some(id) = sockets.take_due(op) else {
                    continue;
                };
                let attempt = match op {
                    Op::Send => sockets.send_directly(id),
                    Op::Receive if pace == Pace::Spinning && sockets.spin_on_receive(id) => {
                        continue;
                    }
                    Op::Receive if sockets[id].input == Input::Drained => Attempt::WouldBlock,
                    Op::Receive => sockets.receive_directly(id),
                    Op::Establish => self.establisher.attempt(sockets, id),
                };
                if attempt == Attempt::WouldBlock {
                    sockets[id][op] = Stage::Parked;
                }
            }
        }
        self.made_calls = sockets.counts.syscalls != calls_before;
    }

    /// Serves what is ready, without waiting.
    pub(super) fn collect(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        if self.made_calls && self.turns_without_asking < TURNS_WITHOUT_ASKING {
            self.turns_without_asking += 1;
            return Ok(());
        }
        self.wait(sockets, Some(Duration::ZERO))
    }

    /// Waits for readiness and serves it. May end early with nothing to show.
    pub(super) fn wait(
        &mut self,
        sockets: &mut Sockets,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.serve(sockets, timeout).map(drop)
    }

    fn serve(&mut self, sockets: &mut Sockets, timeout: Option<Duration>) -> io::Result<usize> {
        self.turns_without_asking = 0;
        sockets.counts.syscalls += 1;
        let ready = match self.fetch_events(timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            ready => ready?,
        };
        for event in &self.events[..ready] {
            match event.u64 {
                WAKER => {}
                ALARM => self.establisher.resume(sockets),
                index => note_readiness(sockets, index as usize, event.events as i32),
            }
        }
        if ready > 0 {
            self.start(sockets, self.pace);
        }
        Ok(ready)
    }

    /// An outer loop may be edge-triggered itself, so no event may be left behind.
    pub(super) fn begin_outer_wait(&mut self, sockets: &mut Sockets) -> io::Result<bool> {
        Ok(self.serve(sockets, Some(Duration::ZERO))? < EVENTS_PER_WAIT)
    }

    pub(super) fn end_outer_wait(&mut self) {
        self.turns_without_asking = TURNS_WITHOUT_ASKING;
    }

    fn fetch_events(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        let (fd, events) = (self.fd.as_raw_fd(), self.events.as_mut_ptr());
        if let Some(timeout) =
            timeout.filter(|timeout| self.has_fine_timeouts && !timeout.is_zero())
        {
            // The kernel's own timespec has 64-bit fields everywhere.
            let timespec = [timeout.as_secs() as i64, timeout.subsec_nanos().into()];
            let no_mask = ptr::null::<libc::sigset_t>();
            // SAFETY: `events` has room for that many, and `timespec` outlives the call.
            let ready = unsafe {
                libc::syscall(
                    libc::SYS_epoll_pwait2,
                    fd,
                    events,
                    EVENTS_PER_WAIT,
                    &timespec,
                    no_mask,
                    0usize,
                )
            };
            match sys::length(ready as isize) {
                // Sandboxes that forbid io_uring often predate this call too.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
                    self.has_fine_timeouts = false;
                }
                ready => return ready,
            }
        }
        let millis = timeout.map_or(-1, |timeout| {
            i32::try_from(timeout.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX)
        });
        // SAFETY: `events` has room for that many.
        sys::length(
            unsafe { libc::epoll_wait(fd, events, EVENTS_PER_WAIT as i32, millis) } as isize,
        )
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
            _ => Input::Unbounded,
        });
        sockets.unpark(id, Op::Receive);
    }
    if events & (libc::EPOLLOUT | TROUBLE) != 0 {
        sockets.unpark(id, Op::Send);
    }
    sockets.unpark(id, Op::Establish);
}
