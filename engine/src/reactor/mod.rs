//! One core's I/O: operations go in with their buffers, and completions bring the buffers back.
//!
//! This file holds the interface and the rules of waiting. `sockets` holds what both drivers
//! share, and `uring` and `epoll` hold how each talks to the kernel.

mod backend;
mod backoff;
mod completion;
mod direct_calls;
mod driver;
mod epoll;
mod epoll_fd;
mod error;
mod establish;
mod options;
mod socket;
mod sockets;
pub(crate) mod sys;
mod timer;
mod transfer;
mod uring;
mod wait;
mod watcher;
mod zero_copy_pins;

use std::io;
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use backend::Backend;
pub use completion::{Completion, IoCounts, SocketId};
use driver::Choice;
pub use driver::Driver;
pub use error::DriverError;
#[cfg(feature = "rdma")]
pub(crate) use error::binary_size;
pub use options::{Mode, ReactorOptions, ZeroCopy};
use socket::{Op, Role};
use sockets::Sockets;
use timer::Timer;
use transfer::{Sink, Source};
use wait::{Pace, Wait};
pub use watcher::Watcher;

use crate::process::Process;
use crate::{Segment, Slice, Waker};

/// Keeps a deadline within what a clock can hold. A longer wait sets the timer again.
const LONGEST_TIMER: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a dropped reactor lets zero-copy sends reach their peers before it resets them.
const DROP_GRACE: Duration = Duration::from_millis(250);

/// How long it then waits for the kernel, before it leaks what the kernel still holds.
const DROP_LIMIT: Duration = Duration::from_secs(5);

/// The sockets of one core. Each can have one send and one receive in flight.
///
/// Nothing is sent or received outside [`poll`](Self::poll), [`send_now`](Self::send_now) and
/// [`prepare_to_wait`](Self::prepare_to_wait). Dropping the reactor cancels every operation, and
/// waits until the kernel has let go of the buffers.
///
/// In a forked child, an inherited reactor refuses all I/O, and closing or dropping it leaves the
/// parent's connections as they are.
pub struct Reactor {
    backend: Backend,
    sockets: Sockets,
    waker: Waker,
    choice: Choice,
    is_in_outer_wait: bool,
    /// Made when the first descriptor is watched.
    watcher: Option<SocketId>,
    process: Process,
    /// Only the thread that made a ring may enter it.
    not_send: PhantomData<*const ()>,
}

impl Reactor {
    /// Makes the calling thread's reactor, which steps down further if its ring cannot be had.
    pub fn new(driver: &Driver, waker: Waker) -> Result<Self, DriverError> {
        DriverError::unless_current(driver.process)?;
        let mut choice = driver.choice.clone();
        let timer = Timer::new().map_err(|error| DriverError::no_descriptor(&error))?;
        Ok(Self {
            backend: Backend::new(driver, &waker, &timer, &mut choice)?,
            sockets: Sockets::new(timer),
            waker,
            choice,
            is_in_outer_wait: false,
            watcher: None,
            process: driver.process,
            not_send: PhantomData,
        })
    }

    /// The mode in use.
    pub fn mode(&self) -> Mode {
        self.choice.mode
    }

    /// Why the mode is not the best that was asked for, with the figures and the remedy.
    pub fn step_down(&self) -> Option<&str> {
        self.choice.step_down.as_deref()
    }

    /// Accepts until closed. When descriptors run out it pauses, and resumes by itself.
    pub fn listen(&mut self, listener: TcpListener) -> io::Result<SocketId> {
        listener.set_nonblocking(true)?;
        let proxy = self.backend.proxy_for(listener.as_fd())?;
        let id = self.adopt(listener.into(), Role::Listener)?;
        self.sockets[id].proxy = proxy;
        self.sockets.make_due(id, Op::Establish);
        Ok(id)
    }

    /// Always ends in [`Completion::Connected`]. The caller closes the socket if that is an error.
    pub fn connect(&mut self, socket: socket2::Socket, addr: SocketAddr) -> SocketId {
        let dialled =
            socket
                .set_nonblocking(true)
                .and_then(|()| match socket.connect(&addr.into()) {
                    Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => Ok(()),
                    result => result,
                });
        let id = self.sockets.insert(socket, Role::Connecting);
        match dialled.and_then(|()| self.register(id)) {
            Ok(()) => self.sockets.make_due(id, Op::Establish),
            Err(error) => self.sockets.finish_connect(id, Err(error)),
        }
        id
    }

    /// Takes over a connected stream.
    pub fn attach(&mut self, stream: TcpStream) -> io::Result<SocketId> {
        stream.set_nonblocking(false)?;
        self.adopt(stream.into(), Role::Stream)
    }

    /// Gives a [`Completion::Readable`] each time that `fd` becomes readable, and one if it is now.
    /// The caller reads until that would block, and calls [`unwatch`](Self::unwatch) before it closes.
    pub fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        self.check_process()?;
        let id = match self.watcher {
            Some(id) => id,
            None => {
                let watcher = Watcher::new()?;
                let id = self.adopt(watcher.as_fd().try_clone_to_owned()?.into(), Role::Watcher)?;
                self.sockets[id].proxy = Some(watcher);
                self.sockets.make_due(id, Op::Establish);
                *self.watcher.insert(id)
            }
        };
        let watcher = self.sockets[id].proxy.as_ref();
        watcher.expect("a watcher has its set").watch(fd, key)
    }

    /// Stops watching `fd`. A completion that was already gathered is still given.
    pub fn unwatch(&mut self, fd: BorrowedFd<'_>) {
        if let Some(id) = self.watcher.filter(|_| self.process.is_current())
            && let Some(watcher) = &self.sockets[id].proxy
        {
            watcher.unwatch(fd);
        }
    }

    fn adopt(&mut self, fd: socket2::Socket, role: Role) -> io::Result<SocketId> {
        let id = self.sockets.insert(fd, role);
        self.register(id)
            .inspect_err(|_| drop(self.sockets.remove(id)))?;
        Ok(id)
    }

    fn register(&self, socket: SocketId) -> io::Result<()> {
        self.check_process()?;
        self.backend.watch(&self.sockets[socket])
    }

    /// Fails in a forked child. It shares the ring, so the kernel would run its entries against the
    /// parent's memory.
    #[inline]
    fn check_process(&self) -> io::Result<()> {
        DriverError::unless_current(self.process).map_err(io::Error::other)
    }

    /// An open socket, to set its options.
    pub fn socket(&mut self, socket: SocketId) -> Option<&socket2::Socket> {
        self.check_process().ok()?;
        self.sockets.get_open(socket).map(|open| &open.fd)
    }

    /// Hands a stream back, in blocking mode. Fails while it has an operation in flight.
    pub fn detach(&mut self, socket: SocketId) -> io::Result<TcpStream> {
        self.check_process()?;
        let stream = self.sockets.stream(socket)?;
        if !stream.is_idle() {
            let cause = "cannot detach a socket with an operation in flight: await its completion";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        self.backend.unwatch(stream);
        Ok(self.sockets.remove(socket).into())
    }

    /// Writes all of `slices`, in order, and ends in [`Completion::Sent`].
    ///
    /// # Panics
    /// If the socket has a send in flight.
    pub fn send(&mut self, socket: SocketId, slices: Vec<Slice>) {
        self.sockets.send(socket, Source::Slices(slices));
    }

    /// Writes what the socket takes of `bytes` at once, if they are a small message in an exchange
    /// on very few sockets, and returns how much that was. There is no completion.
    #[inline(always)]
    pub fn send_now(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize> {
        match self.process.is_current() {
            true => self.sockets.send_now(socket, bytes),
            false => Ok(0),
        }
    }

    /// Reads once into the targets' spare bytes, in order, and ends in [`Completion::Received`].
    /// That is an error if they have none at all.
    ///
    /// # Panics
    /// If the socket has a receive in flight.
    pub fn receive(&mut self, socket: SocketId, targets: Vec<Segment>) {
        self.sockets.receive(socket, Sink::Segments(targets));
    }

    /// Like [`send`](Self::send), from the heap. Ends in [`Completion::SentBytes`].
    pub fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>) {
        self.sockets.send(socket, Source::Bytes(bytes));
    }

    /// Like [`receive`](Self::receive), appending to `bytes`. Ends in [`Completion::ReceivedBytes`].
    pub fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize) {
        self.sockets.receive(socket, Sink::Bytes { bytes, at_most });
    }

    /// Ends the connection, with a reset if `abort`, and cancels its operations. Each of them still
    /// gets its completion. Closing a stale handle does nothing.
    pub fn close(&mut self, socket: SocketId, abort: bool) {
        if self.process.is_current()
            && let Some(open) = self.sockets.get_open(socket)
        {
            self.backend.unwatch(open);
            // A ring polls only a listener's proxy, so the port need not wait for the cancellation.
            if let Some(Ok(copy)) = (open.proxy.as_ref()).map(|it| it.as_fd().try_clone_to_owned())
            {
                open.fd = copy.into();
            }
            self.sockets.close(socket, abort);
        }
    }

    /// Submits operations and gathers completions.
    ///
    /// A zero `wait` never blocks. Any other sleeps until there is a completion, a wake is pending
    /// or the time is up, whatever signals arrive; `None` sets no time.
    #[inline]
    pub fn poll(&mut self, wait: Option<Duration>) -> io::Result<()> {
        if wait != Some(Duration::ZERO) {
            self.sleep(wait)
        } else if self.sockets.is_empty() && !self.is_in_outer_wait {
            self.check_process()
        } else {
            self.spin()
        }
    }

    fn spin(&mut self) -> io::Result<()> {
        self.check_process()?;
        self.end_outer_wait();
        self.backend.spin(&mut self.sockets)
    }

    fn sleep(&mut self, limit: Option<Duration>) -> io::Result<()> {
        self.check_process()?;
        self.end_outer_wait();
        let mut since = None;
        loop {
            self.backend.start(&mut self.sockets, Pace::Sleeping)?;
            if !self.sockets.completions.is_empty()
                || !self.limit_wait(limit, &mut since)?
                || !self.waker.begin_sleep()
            {
                return self.backend.collect(&mut self.sockets);
            }
            self.wait()?;
            if !self.sockets.completions.is_empty() {
                return Ok(());
            }
        }
    }

    /// Sets the timer to end the next wait at `limit` after `since`. False if that time has come.
    fn limit_wait(
        &mut self,
        limit: Option<Duration>,
        since: &mut Option<Instant>,
    ) -> io::Result<bool> {
        let Some(limit) = limit else { return Ok(true) };
        let now = Instant::now();
        let left = limit.saturating_sub(now - *since.get_or_insert(now));
        if !left.is_zero() {
            self.sockets
                .timer
                .fire_within(left.min(LONGEST_TIMER), now)?;
        }
        Ok(!left.is_zero())
    }

    fn wait(&mut self) -> io::Result<()> {
        let wait = if self.sockets.has_work() {
            Wait::No
        } else {
            Wait::Block
        };
        let waited = self.backend.wait(&mut self.sockets, wait);
        // End the sleep first: gathering returns segments, and each would write to the eventfd of a
        // core that seemed asleep.
        self.waker.end_sleep();
        self.backend.gather(&mut self.sockets);
        waited
    }

    /// The oldest completion not yet taken.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.sockets.completions.pop_front()
    }

    /// Submits operations for an outer event loop. True if that may now wait for [`fd`](Self::fd)
    /// to be readable; false if there is more to do first. The next `poll` ends the wait.
    pub fn prepare_to_wait(&mut self) -> io::Result<bool> {
        self.check_process()?;
        self.end_outer_wait();
        self.backend.start(&mut self.sockets, Pace::Sleeping)?;
        let is_quiet = self.backend.begin_outer_wait(&mut self.sockets)?;
        self.is_in_outer_wait = true;
        Ok(is_quiet
            && self.sockets.completions.is_empty()
            && !self.sockets.has_work()
            && self.waker.begin_sleep())
    }

    #[inline]
    fn end_outer_wait(&mut self) {
        if self.is_in_outer_wait {
            self.is_in_outer_wait = false;
            self.waker.end_sleep();
            self.backend.end_outer_wait();
        }
    }

    /// Becomes readable when a wait that [`prepare_to_wait`](Self::prepare_to_wait) allowed is over.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.backend.fd()
    }

    /// The totals so far.
    pub fn counts(&self) -> IoCounts {
        self.sockets.counts
    }

    /// Closes every socket. True if the kernel let go of them and of every buffer in time.
    fn drain(&mut self, abort: bool, limit: Duration) -> io::Result<bool> {
        for socket in self.sockets.ids() {
            self.backend.unwatch(&self.sockets[socket]);
            self.sockets.close(socket, abort);
        }
        let mut since = None;
        loop {
            self.backend.start(&mut self.sockets, Pace::Sleeping)?;
            if self.sockets.is_empty() || !self.limit_wait(Some(limit), &mut since)? {
                return Ok(self.sockets.is_empty());
            }
            self.wait()?;
        }
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // Free the buffers at once: the kernel works on the parent's, never on these copies.
            return self.sockets.discard();
        }
        self.end_outer_wait();
        let mut is_drained = |abort, limit| self.drain(abort, limit).unwrap_or(false);
        if is_drained(false, DROP_GRACE) || is_drained(true, DROP_LIMIT) {
            self.backend.unregister_buffers();
        }
    }
}
