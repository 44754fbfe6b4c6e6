//! The io_uring driver: due operations become ring entries, and one call a turn submits them all
//! and brings back what has finished.

mod entries;
mod outer_wait;
mod probe;
mod registration;
mod ring;
mod token;
mod zero_copy;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::{io, mem};

pub(super) use entries::Features;
use io_uring::types::{Fd, Napi};
use io_uring::{cqueue, opcode, squeue};
use outer_wait::OuterWait;
pub(super) use probe::probe;
pub(super) use registration::Registration;
use ring::Ring;
use token::Token;
use zero_copy::{Method, ZeroCopyPolicy};

use super::completion::{Path, SocketId};
use super::error::DriverError;
use super::options::ReactorOptions;
use super::socket::{Op, Stage};
use super::sockets::{Attempt, Sockets};
use super::transfer::Vectors;
use super::wait::{Pace, Wait};
use crate::Waker;

pub(super) struct Uring {
    ring: Ring,
    pub(super) outer: OuterWait,
    features: Features,
    registration: Option<Arc<Registration>>,
    zero_copy: ZeroCopyPolicy,
    waker: Waker,
    /// The waker and the timer, while the ring is not watching them.
    unwatched: Vec<Token>,
    /// This turn may leave its entries unsubmitted. Its sends were all direct and have completed,
    /// so the caller polls again, and the call that then waits submits the receives.
    may_defer_submit: bool,
    /// The last turn did so. Two in a row may not.
    has_deferred_submit: bool,
}

impl Uring {
    pub(super) fn new(
        options: &ReactorOptions,
        features: Features,
        waker: &Waker,
    ) -> io::Result<Self> {
        Ok(Self {
            ring: Ring::new(options.ring_entries)?,
            outer: OuterWait::new()?,
            features,
            registration: None,
            zero_copy: ZeroCopyPolicy::new(options.zero_copy, features),
            waker: waker.clone(),
            unwatched: vec![Token::Waker, Token::Timer],
            may_defer_submit: false,
            has_deferred_submit: false,
        })
    }

    pub(super) fn register(&mut self, registration: &Arc<Registration>) -> Result<(), DriverError> {
        registration.share_with(&self.ring.io)?;
        self.registration = Some(Arc::clone(registration));
        Ok(())
    }

    pub(super) fn busy_poll(&self, micros: u32) -> io::Result<()> {
        let mut napi = Napi::new().set_busy_poll_timeout(micros);
        self.ring.io.submitter().register_napi(&mut napi)
    }

    pub(super) fn unregister_buffers(&mut self) {
        if self.registration.is_some() {
            registration::unregister(&self.ring.io);
        }
    }

    /// Turns due operations into entries, or makes their calls directly.
    #[inline(always)]
    pub(super) fn start(&mut self, sockets: &mut Sockets, pace: Pace) -> io::Result<()> {
        if !self.unwatched.is_empty() || !sockets.cancellations.is_empty() {
            self.start_watches_and_cancellations(sockets)?;
        }
        // Sends go first, as a peer is waiting for them.
        if sockets.due(Op::Send) > 0 {
            self.start_sends(sockets, pace)?;
        }
        for _ in 0..sockets.due(Op::Receive) {
            // No direct call while entries are queued: it would delay them, and their submission can
            // take this receive too.
            let may_spin = pace == Pace::Spinning && !self.ring.has_submissions();
            if !(may_spin && sockets.spin_on_next_receive())
                && let Some(id) = self.take_due(sockets, Op::Receive)?
            {
                self.start_receive(sockets, id);
            }
        }
        for _ in 0..sockets.due(Op::Establish) {
            if let Some(id) = self.take_due(sockets, Op::Establish)? {
                self.start_establish(sockets, id);
            }
        }
        Ok(())
    }

    #[cold]
    fn start_watches_and_cancellations(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        while !self.unwatched.is_empty() && self.make_room(sockets)? {
            self.watch_next(sockets);
        }
        while !sockets.cancellations.is_empty() && self.make_room(sockets)? {
            self.cancel_next(sockets);
        }
        Ok(())
    }

    #[inline(never)]
    fn start_sends(&mut self, sockets: &mut Sockets, pace: Pace) -> io::Result<()> {
        let finished = sockets.completions.len();
        for _ in 0..sockets.due(Op::Send) {
            let Some(id) = self.take_due(sockets, Op::Send)? else {
                continue;
            };
            let method = self.zero_copy.method(&mut sockets[id]);
            let is_direct = method == Method::Copy && sockets.should_send_directly(id, pace);
            if !is_direct || sockets.send_directly(id) == Attempt::WouldBlock {
                self.start_send(sockets, id, method);
            }
        }
        self.may_defer_submit = pace == Pace::Sleeping
            && sockets.completions.len() > finished
            && !self.ring.has_submissions();
        Ok(())
    }

    /// Takes the oldest due `op` if there is room for its entry. Otherwise it stays due.
    #[inline(always)]
    fn take_due(&mut self, sockets: &mut Sockets, op: Op) -> io::Result<Option<SocketId>> {
        let has_room = self.make_room(sockets)?;
        Ok(if has_room { sockets.take_due(op) } else { None })
    }

    /// Returns false if the queue is full and the kernel takes nothing.
    #[inline(always)]
    fn make_room(&mut self, sockets: &mut Sockets) -> io::Result<bool> {
        if self.ring.is_full() {
            self.turn(sockets)?;
        }
        Ok(!self.ring.is_full())
    }

    fn watch_next(&mut self, sockets: &Sockets) {
        let Some(token) = self.unwatched.pop() else {
            return;
        };
        let fd = match token {
            Token::Waker => self.waker.fd(),
            _ => sockets.timer.as_fd(),
        };
        // It completes at every write or expiry, so neither descriptor ever has to be read.
        let watch = opcode::PollAdd::new(Fd(fd.as_raw_fd()), libc::POLLIN as u32).multi(true);
        // SAFETY: the entry points to nothing.
        unsafe { self.ring.push(watch.build(), token) };
    }

    fn cancel_next(&mut self, sockets: &mut Sockets) {
        if let Some((id, op)) = sockets.cancellations.pop()
            && let Some(socket) = sockets.get(id)
            && let Stage::InRing { user_data } = socket[op]
        {
            // SAFETY: the entry points to nothing.
            unsafe {
                self.ring.push(
                    opcode::AsyncCancel::new(user_data).build(),
                    Token::Cancellation,
                )
            };
        }
    }

    #[inline(never)]
    fn start_send(&mut self, sockets: &mut Sockets, id: SocketId, method: Method) {
        let socket = &mut sockets[id];
        let (fd, vectors) = (Fd(socket.fd.as_raw_fd()), &mut socket.outgoing.vectors);
        let buf_index = self.buf_index_of(vectors);
        let slot = id.index() as u32;
        let copying = |(entry, path)| (entry, Token::Send { slot, path });
        let (entry, token) = match method {
            Method::Copy => copying(entries::send(fd, vectors, buf_index, self.features)),
            Method::CopyFirst(count) => {
                copying((entries::send_first(fd, vectors, count), Path::Ring))
            }
            Method::ZeroCopy => {
                // No index on huge pages: the kernel would charge each slice to the socket's buffer
                // from the start of its page, up to 2 MiB.
                let registration = self.registration.as_ref();
                let buf_index =
                    buf_index.filter(|_| !registration.is_some_and(|it| it.has_huge_pages()));
                let entry = entries::send_zero_copy(fd, vectors, buf_index, self.features);
                (entry, Token::ZeroCopy(sockets.pin_send(id)))
            }
        };
        self.queue_entry(&mut sockets[id][Op::Send], entry, token);
    }

    #[inline(never)]
    fn start_receive(&mut self, sockets: &mut Sockets, id: SocketId) {
        let socket = &mut sockets[id];
        let (fd, vectors) = (Fd(socket.fd.as_raw_fd()), &mut socket.incoming.vectors);
        let buf_index = self.buf_index_of(vectors);
        let (entry, path) = entries::receive(fd, vectors, buf_index, self.features);
        let token = Token::Receive {
            slot: id.index() as u32,
            path,
        };
        self.queue_entry(&mut socket[Op::Receive], entry, token);
    }

    #[cold]
    fn start_establish(&mut self, sockets: &mut Sockets, id: SocketId) {
        if sockets.establish(id) == Attempt::Made {
            return;
        }
        let socket = &mut sockets[id];
        let (fd, event) = match &socket.proxy {
            Some(proxy) => (proxy.as_fd(), libc::POLLIN),
            None => (socket.fd.as_fd(), libc::POLLOUT),
        };
        let entry = opcode::PollAdd::new(Fd(fd.as_raw_fd()), event as u32).build();
        let token = Token::Establish {
            slot: id.index() as u32,
        };
        self.queue_entry(&mut socket[Op::Establish], entry, token);
    }

    fn buf_index_of(&self, vectors: &Vectors) -> Option<u16> {
        self.registration.as_ref()?.buf_index_of(vectors.window())
    }

    /// `entry` must be built from the operation that `stage` belongs to.
    fn queue_entry(&mut self, stage: &mut Stage, entry: squeue::Entry, token: Token) {
        *stage = Stage::InRing {
            user_data: token.into(),
        };
        // SAFETY: an operation in the ring keeps its descriptor, vectors and buffers, all on the
        // heap, until its completion is reaped, and a pin keeps slices until their notification.
        // A dropped reactor waits for both, or leaks them.
        unsafe { self.ring.push(entry, token) };
    }

    /// Submits and reaps, entering the kernel only if there is a reason to.
    #[inline(always)]
    pub(super) fn collect(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        self.has_deferred_submit =
            mem::take(&mut self.may_defer_submit) & !self.has_deferred_submit;
        if self.ring.has_completions() || (self.ring.has_submissions() && !self.has_deferred_submit)
        {
            return self.turn(sockets);
        }
        Ok(())
    }

    #[inline(never)]
    fn turn(&mut self, sockets: &mut Sockets) -> io::Result<()> {
        let entered = self.wait(sockets, Wait::No);
        self.gather(sockets);
        entered
    }

    /// Submits and waits in one call.
    pub(super) fn wait(&mut self, sockets: &mut Sockets, wait: Wait) -> io::Result<()> {
        (self.may_defer_submit, self.has_deferred_submit) = (false, false);
        // Never block while the waker or the timer is unwatched, since it could not end the wait.
        let wait = if self.unwatched.is_empty() {
            wait
        } else {
            Wait::No
        };
        sockets.counts.syscalls += 1;
        self.ring.enter(wait)
    }

    pub(super) fn gather(&mut self, sockets: &mut Sockets) {
        // Each is taken off the ring before it is acted on, so that a panic cannot repeat it.
        while let Some(completion) = { self.ring.io.completion().next() } {
            self.reap(sockets, &completion);
        }
    }

    fn reap(&mut self, sockets: &mut Sockets, completion: &cqueue::Entry) {
        let result = || {
            usize::try_from(completion.result())
                .map_err(|_| io::Error::from_raw_os_error(-completion.result()))
        };
        let mut socket_at = |slot: u32| {
            sockets
                .at(slot as usize)
                .expect("the ring holds the slot")
                .id
        };
        let id = match Token::from(completion.user_data()) {
            Token::Send { slot, path } => {
                let id = socket_at(slot);
                sockets.on_sent(id, result(), path);
                id
            }
            Token::Receive { slot, path } => {
                let id = socket_at(slot);
                sockets.on_received(id, result(), path);
                id
            }
            Token::Establish { slot } => {
                let id = socket_at(slot);
                sockets.repeat(id, Op::Establish);
                id
            }
            Token::ZeroCopy(pin) => self.zero_copy.reap(sockets, pin, completion),
            Token::Cancellation => return,
            watched @ (Token::Waker | Token::Timer) => {
                if matches!(watched, Token::Timer) {
                    sockets.on_timer();
                }
                if !cqueue::more(completion.flags()) {
                    self.unwatched.push(watched);
                }
                return;
            }
        };
        sockets.retire_if_drained(id);
    }

    pub(super) fn begin_outer_wait(&mut self, sockets: &mut Sockets) -> io::Result<bool> {
        self.may_defer_submit = false;
        self.collect(sockets)?;
        sockets.counts.syscalls += 1;
        let is_clear = self.outer.begin(&mut self.ring.io, &self.waker, sockets)?;
        Ok(is_clear
            && !self.ring.has_completions()
            && !self.ring.has_submissions()
            && self.unwatched.is_empty())
    }

    pub(super) fn end_outer_wait(&mut self) {
        self.ring.io.completion().disable_eventfd();
    }
}
