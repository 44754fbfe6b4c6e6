//! The table of sockets, and the life of a send, a receive and a close on either driver.
//!
//! Operations queue here as due. A driver takes each, hands it to the kernel in its own way, and
//! reports back. A slot is reused only once the kernel has let go of it, so a late completion never
//! meets a new socket.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::ops::{Index, IndexMut};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{io, mem};

use slab::Slab;

use super::completion::{Completion, IoCounts, Path, SocketId};
use super::direct_calls::{DirectCallPolicy, SPIN_BUDGET_POLLS};
use super::socket::{Input, Op, Role, Socket, Stage};
use super::sys;
use super::timer::Timer;
use super::transfer::{Sink, Source};
use super::wait::Pace;
use super::zero_copy_pins::{PinId, ZeroCopyPins};

/// How long a peer that has stopped reading may keep a closed socket's slices pinned.
const PIN_TIMEOUT: Duration = Duration::from_secs(10);

/// How a direct call went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Made,
    WouldBlock,
}

pub(super) struct Sockets {
    table: Slab<Socket>,
    generation: u32,
    due: [VecDeque<SocketId>; 3],
    direct_calls: DirectCallPolicy,
    /// Operations of closed sockets that the ring has yet to be told to cancel.
    pub(super) cancellations: Vec<(SocketId, Op)>,
    pub(super) paused_listeners: Vec<SocketId>,
    pub(super) is_accept_failing: bool,
    pub(super) timer: Timer,
    pub(super) pins: ZeroCopyPins,
    pub(super) completions: VecDeque<Completion>,
    pub(super) counts: IoCounts,
}

impl Sockets {
    pub(super) fn new(timer: Timer) -> Self {
        Self {
            table: Slab::new(),
            generation: 0,
            due: Default::default(),
            direct_calls: DirectCallPolicy::default(),
            cancellations: Vec::new(),
            paused_listeners: Vec::new(),
            is_accept_failing: false,
            timer,
            pins: ZeroCopyPins::default(),
            completions: VecDeque::new(),
            counts: IoCounts::default(),
        }
    }

    pub(super) fn insert(&mut self, fd: socket2::Socket, role: Role) -> SocketId {
        self.generation = self.generation.wrapping_add(1);
        let id = SocketId::new(self.table.vacant_key() as u32, self.generation);
        self.table.insert(Socket::new(id, fd, role));
        id
    }

    pub(super) fn remove(&mut self, id: SocketId) -> socket2::Socket {
        assert!(self[id].is_idle());
        self.table.remove(id.index()).fd
    }

    /// The socket, closed or not, unless its slot has been given up.
    pub(super) fn get(&mut self, id: SocketId) -> Option<&mut Socket> {
        self.at(id.index()).filter(|socket| socket.id == id)
    }

    pub(super) fn get_open(&mut self, id: SocketId) -> Option<&mut Socket> {
        self.get(id).filter(|socket| !socket.closed)
    }

    pub(super) fn at(&mut self, index: usize) -> Option<&mut Socket> {
        self.table.get_mut(index)
    }

    #[inline]
    pub(super) fn stream(&mut self, id: SocketId) -> io::Result<&mut Socket> {
        self.get_open(id)
            .filter(|socket| socket.role == Role::Stream)
            .ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Socket> {
        self.table.iter().map(|(_, socket)| socket)
    }

    pub(super) fn ids(&self) -> Vec<SocketId> {
        self.iter().map(|socket| socket.id).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty() && self.pins.is_empty()
    }

    /// Frees every buffer and descriptor, in flight or not. Only a forked child may.
    pub(super) fn discard(&mut self) {
        self.table.clear();
        self.pins = ZeroCopyPins::default();
    }

    pub(super) fn make_due(&mut self, id: SocketId, op: Op) {
        self[id][op] = Stage::Due;
        self.due[op as usize].push_back(id);
    }

    pub(super) fn unpark(&mut self, id: SocketId, op: Op) {
        if self
            .get(id)
            .is_some_and(|socket| socket[op] == Stage::Parked)
        {
            self.make_due(id, op);
        }
    }

    /// How many operations are due. A driver takes no more in a turn, as one can become due again
    /// at once.
    #[inline]
    pub(super) fn due(&self, op: Op) -> usize {
        self.due[op as usize].len()
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.due.iter().any(|queue| !queue.is_empty()) || !self.cancellations.is_empty()
    }

    /// Takes the oldest due operation; `None` if it was cancelled meanwhile.
    #[inline(always)]
    pub(super) fn take_due(&mut self, op: Op) -> Option<SocketId> {
        let id = self.due[op as usize].pop_front()?;
        (self.get(id)?[op] == Stage::Due).then_some(id)
    }

    #[inline(always)]
    pub(super) fn send(&mut self, id: SocketId, source: Source) {
        match self.stream(id) {
            Err(error) => self.completions.push_back(source.complete(id, Err(error))),
            Ok(socket) => {
                socket.outgoing.begin(source);
                if socket.outgoing.vectors.bytes() == 0 {
                    return self.finish_send(id, Ok(()));
                }
                socket[Op::Send] = Stage::Due;
                self.due[Op::Send as usize].push_back(id);
            }
        }
    }

    #[inline]
    pub(super) fn should_send_directly(&self, id: SocketId, pace: Pace) -> bool {
        self.direct_calls
            .includes(id, self[id].outgoing.vectors.bytes(), pace)
    }

    #[inline(always)]
    pub(super) fn send_directly(&mut self, id: SocketId) -> Attempt {
        self.counts.syscalls += 1;
        let socket = &mut self.table[id.index()];
        match socket.outgoing.write_to(socket.fd.as_fd()) {
            None => return Attempt::WouldBlock,
            // The usual case of `on_sent`, without its look-ups.
            Some(Ok(bytes)) if bytes == socket.outgoing.vectors.bytes() && socket.pin.is_none() => {
                self.counts.add(Path::Direct, bytes);
                self.direct_calls.record(id, bytes);
                socket[Op::Send] = Stage::Idle;
                let completion = socket.outgoing.finish().complete(id, Ok(()));
                self.completions.push_back(completion);
            }
            Some(result) => self.on_sent(id, result, Path::Direct),
        }
        Attempt::Made
    }

    /// See [`Reactor::send_now`](super::Reactor::send_now).
    #[inline(always)]
    pub(super) fn send_now(&mut self, id: SocketId, bytes: &[u8]) -> io::Result<usize> {
        let Some(socket) = self.table.get_mut(id.index()).filter(|socket| {
            (socket.id == id && !socket.closed && socket[Op::Send] == Stage::Idle)
                && (self.direct_calls).includes(id, bytes.len(), Pace::Sleeping)
        }) else {
            return Ok(0);
        };
        self.counts.syscalls += 1;
        match sys::send(&socket.fd, bytes) {
            Some(Ok(sent)) => {
                self.counts.add(Path::Direct, sent);
                Ok(sent)
            }
            Some(Err(error)) if !is_transient(&error) => Err(error),
            _ => Ok(0),
        }
    }

    /// Takes the result of one call, which may have written only a part.
    pub(super) fn on_sent(&mut self, id: SocketId, result: io::Result<usize>, path: Path) {
        match result {
            Ok(0) => self.finish_send(id, Err(io::ErrorKind::WriteZero.into())),
            Ok(bytes) => {
                self.counts.add(path, bytes);
                self.direct_calls.record(id, bytes);
                let vectors = &mut self[id].outgoing.vectors;
                vectors.advance(bytes);
                match vectors.bytes() {
                    0 => self.finish_send(id, Ok(())),
                    _ => self.repeat(id, Op::Send),
                }
            }
            Err(error) if is_transient(&error) => self.repeat(id, Op::Send),
            Err(error) => self.finish_send(id, Err(error)),
        }
    }

    fn finish_send(&mut self, id: SocketId, result: io::Result<()>) {
        let socket = &mut self[id];
        socket[Op::Send] = Stage::Idle;
        let mut source = socket.outgoing.finish();
        if let (Some(pin), Source::Slices(slices)) = (socket.pin.take(), &mut source) {
            self.pins.keep(pin, slices);
            self.release_pin(pin);
        }
        self.completions.push_back(source.complete(id, result));
    }

    /// Pins the send's slices for one more zero-copy call.
    pub(super) fn pin_send(&mut self, id: SocketId) -> PinId {
        let socket = &mut self.table[id.index()];
        let pin = *socket.pin.get_or_insert_with(|| {
            socket.open_pins += 1;
            self.pins.open(id)
        });
        self.pins.retain(pin);
        pin
    }

    pub(super) fn release_pin(&mut self, pin: PinId) {
        let id = self.pins.socket(pin);
        if self.pins.release(pin)
            && let Some(socket) = self.get(id)
        {
            socket.open_pins -= 1;
        }
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, id: SocketId, sink: Sink) {
        match self.stream(id) {
            Err(error) => self.completions.push_back(sink.complete(id, Err(error))),
            Ok(socket) => {
                socket.incoming.begin(sink);
                // Reading nothing would look like the end of the stream.
                if socket.incoming.vectors.bytes() == 0 {
                    return self.fail_receive(id, io::ErrorKind::InvalidInput.into());
                }
                socket.spin_budget = SPIN_BUDGET_POLLS;
                socket[Op::Receive] = Stage::Due;
                self.due[Op::Receive as usize].push_back(id);
            }
        }
    }

    /// Tries the oldest due receive directly, for one spinning poll, if the policy allows. Returns
    /// false if the driver has to take it.
    #[inline(always)]
    pub(super) fn spin_on_next_receive(&mut self) -> bool {
        let due = &mut self.due[Op::Receive as usize];
        let Some(&id) = due.front() else { return false };
        let Some(socket) = self.table.get_mut(id.index()).filter(|socket| {
            socket.id == id
                && socket[Op::Receive] == Stage::Due
                && socket.spin_budget > 0
                && (self.direct_calls).includes(id, socket.incoming.vectors.bytes(), Pace::Spinning)
        }) else {
            return false;
        };
        socket.spin_budget -= 1;
        self.counts.syscalls += 1;
        match socket.incoming.read_from(socket.fd.as_fd()) {
            Some(result) => {
                due.pop_front();
                self.on_received(id, result, Path::Direct);
            }
            None => {
                socket.expect_input(Input::Drained);
                if due.len() > 1 {
                    due.rotate_left(1);
                }
            }
        }
        true
    }

    pub(super) fn receive_directly(&mut self, id: SocketId) -> Attempt {
        self.counts.syscalls += 1;
        let socket = &mut self[id];
        let Some(result) = socket.incoming.read_from(socket.fd.as_fd()) else {
            socket.expect_input(Input::Drained);
            return Attempt::WouldBlock;
        };
        self.on_received(id, result, Path::Direct);
        Attempt::Made
    }

    #[inline(always)]
    pub(super) fn on_received(&mut self, id: SocketId, result: io::Result<usize>, path: Path) {
        match result {
            Ok(bytes) => {
                self.counts.add(path, bytes);
                self.direct_calls.record(id, bytes);
                let completion = self[id].complete_receive(bytes);
                self.completions.push_back(completion);
            }
            Err(error) => self.on_receive_error(id, error),
        }
    }

    #[cold]
    fn on_receive_error(&mut self, id: SocketId, error: io::Error) {
        if is_transient(&error) {
            return self.repeat(id, Op::Receive);
        }
        self[id].input = Input::Exceptional;
        self.fail_receive(id, error);
    }

    #[cold]
    fn fail_receive(&mut self, id: SocketId, error: io::Error) {
        let socket = &mut self[id];
        socket[Op::Receive] = Stage::Idle;
        let sink = socket.incoming.finish(0);
        self.completions.push_back(sink.complete(id, Err(error)));
    }

    pub(super) fn finish_connect(&mut self, id: SocketId, result: io::Result<()>) {
        let socket = &mut self[id];
        socket[Op::Establish] = Stage::Idle;
        socket.role = Role::Stream;
        let result = result.and_then(|()| socket.fd.set_nonblocking(false));
        self.completions
            .push_back(Completion::Connected { socket: id, result });
    }

    /// Goes on with an operation that the kernel has handed back unfinished.
    pub(super) fn repeat(&mut self, id: SocketId, op: Op) {
        if self[id].closed {
            self.cancel(id, op);
        } else {
            self.make_due(id, op);
        }
    }

    fn cancel(&mut self, id: SocketId, op: Op) {
        let cancelled = io::Error::from_raw_os_error(libc::ECANCELED);
        match (op, self[id].role) {
            (Op::Send, _) => self.finish_send(id, Err(cancelled)),
            (Op::Receive, _) => self.fail_receive(id, cancelled),
            (Op::Establish, Role::Listener | Role::Watcher) => self[id][op] = Stage::Idle,
            (Op::Establish, _) => self.finish_connect(id, Err(cancelled)),
        }
    }

    pub(super) fn close(&mut self, id: SocketId, abort: bool) {
        let socket = &mut self[id];
        socket.closed = true;
        if abort && socket.role != Role::Listener {
            sys::reset(&socket.fd);
        }
        if socket.open_pins > 0 {
            // Bound the pins by time too, since a sandbox may have refused the reset. If this fails,
            // they only last longer.
            let _ = socket.fd.set_tcp_user_timeout(Some(PIN_TIMEOUT));
        }
        for op in Op::ALL {
            match self[id][op] {
                Stage::Idle => {}
                Stage::Due | Stage::Parked => self.cancel(id, op),
                Stage::InRing { .. } => self.cancellations.push((id, op)),
            }
        }
        self.retire_if_drained(id);
    }

    /// Ends a closed socket's stream once nothing is in flight, and its descriptor once nothing is
    /// pinned either: until then a reset may be needed to get the slices back.
    pub(super) fn retire_if_drained(&mut self, id: SocketId) {
        let Some(socket) = self
            .get(id)
            .filter(|socket| socket.closed && socket.is_idle())
        else {
            return;
        };
        if socket.role == Role::Stream {
            // Shut down first, because a close sends no FIN while a forked child has the socket too.
            // This fails only if the connection is gone already.
            let _ = socket.fd.shutdown(Shutdown::Write);
        }
        if socket.open_pins == 0 {
            self.remove(id);
        }
    }
}

impl Drop for Sockets {
    /// Leaks whatever an error, a panic or a slow kernel left undrained, since the kernel may still
    /// touch it.
    fn drop(&mut self) {
        if !self.is_empty() {
            mem::forget(mem::take(&mut self.table));
            mem::forget(mem::take(&mut self.pins));
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
    )
}

impl Index<SocketId> for Sockets {
    type Output = Socket;

    fn index(&self, id: SocketId) -> &Socket {
        &self.table[id.index()]
    }
}

impl IndexMut<SocketId> for Sockets {
    fn index_mut(&mut self, id: SocketId) -> &mut Socket {
        &mut self.table[id.index()]
    }
}
