//! The one place that knows which driver a reactor runs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::driver::{Choice, Driver};
use super::epoll::Epoll;
use super::error::DriverError;
use super::options::Mode;
use super::socket::Socket;
use super::sockets::Sockets;
use super::timer::Timer;
use super::uring::Uring;
use super::wait::{Pace, Wait};
use super::watcher::Watcher;
use crate::Waker;

/// The kernel's cap for io_uring. It is applied to epoll too, so that the drivers behave alike.
const MAX_BUSY_POLL: Duration = Duration::from_millis(10);

pub(super) enum Backend {
    Uring(Box<Uring>),
    Epoll(Epoll),
}

impl Backend {
    pub(super) fn new(
        driver: &Driver,
        waker: &Waker,
        timer: &Timer,
        choice: &mut Choice,
    ) -> Result<Self, DriverError> {
        let backend = match Self::uring(driver, waker, choice)? {
            Some(uring) => Self::Uring(Box::new(uring)),
            None => Self::Epoll(
                Epoll::new(waker, timer).map_err(|error| DriverError::no_descriptor(&error))?,
            ),
        };
        if let Some(time) = driver.options.busy_poll {
            let micros = time.min(MAX_BUSY_POLL).as_micros() as u32;
            match &backend {
                Self::Uring(uring) => uring.busy_poll(micros),
                Self::Epoll(epoll) => epoll.busy_poll(micros),
            }
            .map_err(|error| DriverError::no_busy_poll(&error))?;
        }
        Ok(backend)
    }

    fn uring(
        driver: &Driver,
        waker: &Waker,
        choice: &mut Choice,
    ) -> Result<Option<Uring>, DriverError> {
        if choice.mode == Mode::Epoll {
            return Ok(None);
        }
        let mut uring = match Uring::new(&driver.options, driver.features, waker) {
            Ok(uring) => uring,
            Err(error) => {
                choice.step_down_to(Mode::Epoll, DriverError::no_ring(&error))?;
                return Ok(None);
            }
        };
        if let Some(registration) = &driver.registration
            && let Err(cause) = uring.register(registration)
        {
            choice.step_down_to(Mode::UringUnregistered, cause)?;
        }
        Ok(Some(uring))
    }

    pub(super) fn watch(&self, socket: &Socket) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.outer.watch(socket.fd.as_fd()),
            Self::Epoll(epoll) => epoll.watch(socket.id, socket.fd.as_fd()),
        }
    }

    pub(super) fn unwatch(&self, socket: &Socket) {
        match self {
            Self::Uring(uring) => uring.outer.unwatch(socket.fd.as_fd()),
            Self::Epoll(epoll) => epoll.unwatch(socket.fd.as_fd()),
        }
    }

    /// A descriptor that is readable when `listener` is, if the driver must not poll that itself.
    ///
    /// A ring keeps open what it polls, and is torn down some milliseconds after its process dies,
    /// so a restart would find the port taken. An epoll instance keeps nothing open.
    pub(super) fn proxy_for(&self, listener: BorrowedFd<'_>) -> io::Result<Option<Watcher>> {
        let Self::Uring(_) = self else {
            return Ok(None);
        };
        let proxy = Watcher::new()?;
        proxy.0.add(listener, libc::EPOLLIN, 0)?;
        Ok(Some(proxy))
    }

    /// `start` and `collect`, for a caller that spins.
    #[inline(always)]
    pub(super) fn spin(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        match self {
            Self::Uring(uring) => {
                uring.start(sockets, Pace::Spinning)?;
                uring.collect(sockets)
            }
            Self::Epoll(epoll) => {
                epoll.start(sockets, Pace::Spinning);
                epoll.collect(sockets)
            }
        }
    }

    /// Starts the due operations. `collect` or `wait` must follow.
    #[inline]
    pub(super) fn start(&mut self, sockets: &mut Sockets, pace: Pace) -> io::Result<()> {
        match self {
            Self::Uring(uring) => return uring.start(sockets, pace),
            Self::Epoll(epoll) => epoll.start(sockets, pace),
        }
        Ok(())
    }

    /// Gathers what has finished, with no system call that can be put off.
    #[inline]
    pub(super) fn collect(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.collect(sockets),
            Self::Epoll(epoll) => epoll.collect(sockets),
        }
    }

    /// Waits for something to finish, and may end early. `gather` must follow, even on an error.
    pub(super) fn wait(&mut self, sockets: &mut Sockets, wait: Wait) -> io::Result<()> {
        match self {
            Self::Uring(uring) => uring.wait(sockets, wait),
            Self::Epoll(epoll) => epoll.wait(sockets, wait),
        }
    }

    /// Acts on what the wait brought.
    pub(super) fn gather(&mut self, sockets: &mut Sockets) {
        match self {
            Self::Uring(uring) => uring.gather(sockets),
            Self::Epoll(epoll) => epoll.gather(sockets),
        }
    }

    /// True if `fd` will announce whatever happens next.
    pub(super) fn begin_outer_wait(&mut self, sockets: &mut Sockets) -> io::Result<bool> {
        match self {
            Self::Uring(uring) => uring.begin_outer_wait(sockets),
            Self::Epoll(epoll) => epoll.begin_outer_wait(sockets),
        }
    }

    pub(super) fn end_outer_wait(&mut self) {
        match self {
            Self::Uring(uring) => uring.end_outer_wait(),
            Self::Epoll(epoll) => epoll.end_outer_wait(),
        }
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Uring(uring) => uring.outer.fd(),
            Self::Epoll(epoll) => epoll.fd(),
        }
    }

    /// Frees the ring's locked memory now, since closing the ring frees it only later.
    pub(super) fn unregister_buffers(&mut self) {
        if let Self::Uring(uring) = self {
            uring.unregister_buffers();
        }
    }
}
