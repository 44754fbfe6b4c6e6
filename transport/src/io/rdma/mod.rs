//! Links over RDMA, as an `Io` that wraps another.
//!
//! Two ends meet on a TCP connection, and tell each other their queue pairs. From then on the
//! socket's sends and receives go by those, and the connection carries nothing: its end says that
//! the peer has gone. So dialling, the hello and resumption are those of any link.
//!
//! | file | job |
//! |---|---|
//! | `meeting` | the exchange over TCP, and the words for each way in which it fails |
//! | `stream` | one connection's queue pairs: their completions, their sleep and their end |
//! | `outgoing` | a send: heads and runs to the peer's ring, credit to its slots, payloads direct |
//! | `incoming` | a receive: the same three, in the order in which they were sent |

mod incoming;
mod meeting;
mod outgoing;
mod stream;

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringweir_engine::verbs::QueuePairs;
use ringweir_engine::{IoCounts, Segment, Slice, SocketId};
use rustc_hash::{FxHashMap, FxHashSet};

use self::incoming::Sink;
use self::meeting::Exchange;
use self::stream::Stream;
use super::{Completion, DetachedSocket, Io, OnResolved};
use crate::metrics::counters::CoreCells;
use crate::time::Time;
use crate::wire::frame::Grant;
use crate::wire::hello::Token;

/// Marks the keys under which completion channels are watched. The rest is a socket's index.
const WATCH_KEY: u64 = 1 << 63;
/// The most closed streams that wait for their last writes. A peer that never polls can hold one.
const MAX_CLOSING: usize = 64;

/// Where queue pairs come from: a node's devices, or the simulator.
pub(crate) trait Fabric {
    type Pairs: QueuePairs;
    /// How long a dropped core waits for its last writes, which tell its peers why it has gone.
    const DROP_GRACE: Duration;

    /// Fails if no link could be made, at whatever address.
    fn check(&self) -> io::Result<()>;
    /// Fails if no link could be made at `local`.
    fn prepare(&self, local: SocketAddr) -> io::Result<()>;
    fn open(&self, local: SocketAddr, box_bytes: usize) -> io::Result<Self::Pairs>;
}

#[cfg(feature = "rdma")]
impl Fabric for Arc<ringweir_engine::verbs::Devices> {
    type Pairs = ringweir_engine::verbs::Connection;
    /// Time for a lost packet to be sent again, which a queue pair first does after 268 ms.
    const DROP_GRACE: Duration = Duration::from_secs(1);

    fn check(&self) -> io::Result<()> {
        (**self).check()
    }

    fn prepare(&self, local: SocketAddr) -> io::Result<()> {
        (**self).prepare(local.ip())
    }

    fn open(&self, local: SocketAddr, box_bytes: usize) -> io::Result<Self::Pairs> {
        (**self).open(local.ip(), box_bytes)
    }
}

/// What streams report to.
struct Output {
    done: VecDeque<Completion>,
    counters: Arc<CoreCells>,
}

/// Adds RDMA to `wire`. Every other socket passes through.
pub(crate) struct Rdma<M: Io, F: Fabric> {
    wire: M,
    fabric: F,
    /// False until the first listener or dial, so that a core with neither does no more work.
    is_used: bool,
    listeners: Vec<SocketAddr>,
    exchanges: FxHashMap<SocketId, Exchange<F::Pairs>>,
    /// By their sockets' indices.
    streams: FxHashMap<usize, Box<Stream<F::Pairs>>>,
    /// Oldest first.
    closing: VecDeque<SocketId>,
    /// Closed sockets whose one operation on `wire` was this layer's, and has yet to complete.
    abandoned: FxHashSet<SocketId>,
    output: Output,
}

impl<M: Io, F: Fabric> Rdma<M, F> {
    pub(crate) fn new(wire: M, fabric: F, counters: Arc<CoreCells>) -> Self {
        Rdma {
            wire,
            fabric,
            is_used: false,
            listeners: Vec::new(),
            exchanges: FxHashMap::default(),
            streams: FxHashMap::default(),
            closing: VecDeque::new(),
            abandoned: FxHashSet::default(),
            output: Output {
                done: VecDeque::new(),
                counters,
            },
        }
    }

    #[inline]
    fn stream(&mut self, socket: SocketId) -> Option<(&mut Stream<F::Pairs>, &mut Output)> {
        let stream = self.streams.get_mut(&socket.index())?;
        (stream.socket == socket).then_some((stream, &mut self.output))
    }

    fn add_stream(&mut self, mut stream: Box<Stream<F::Pairs>>) {
        let index = stream.socket.index();
        let watched = self.wire.watch(stream.fd(), WATCH_KEY | index as u64);
        watched.unwrap_or_else(|error| stream.fail(error));
        self.streams.insert(index, stream);
    }

    /// Reads the TCP connection, to hear of its end. This starts with the first send, since until
    /// then the socket may have to go to another core.
    fn await_end(&mut self, socket: SocketId) {
        if let Some((stream, _)) = self.stream(socket)
            && stream.reads_socket.is_none()
        {
            stream.reads_socket = Some(true);
            self.wire.receive_bytes(socket, Vec::new(), 1);
        }
    }

    /// Destroys the queue pairs, which gives back every buffer, and closes the connection.
    fn remove_stream(&mut self, socket: SocketId, abort: bool) {
        let mut stream = self.streams.remove(&socket.index()).expect("it is listed");
        self.wire.unwatch(stream.fd());
        stream.cancel(&mut self.output);
        if stream.reads_socket == Some(true) {
            self.abandoned.insert(socket);
        }
        self.closing.retain(|closing| *closing != socket);
        self.wire.close(socket, abort);
    }

    fn on_wire_completion(&mut self, done: Completion) {
        let socket = match done {
            Completion::Accepted { socket, peer } => {
                self.on_accepted(socket, peer);
                return self.output.done.push_back(done);
            }
            Completion::Readable { key } if key & WATCH_KEY != 0 => {
                if let Some(stream) = self.streams.get_mut(&((key ^ WATCH_KEY) as usize)) {
                    stream.on_event();
                }
                return;
            }
            Completion::Connected { socket, .. }
            | Completion::SentBytes { socket, .. }
            | Completion::ReceivedBytes { socket, .. } => socket,
            _ => return self.output.done.push_back(done),
        };
        if let Some(exchange) = self.exchanges.remove(&socket) {
            self.on_exchange_io(socket, exchange, done);
        } else if let Some((stream, _)) = self.stream(socket) {
            stream.on_socket_read(done);
        } else if !self.abandoned.remove(&socket) {
            self.output.done.push_back(done);
        }
    }

    /// Takes in all that the sockets and the queue pairs have finished.
    fn gather(&mut self) {
        while let Some(done) = self.wire.next_completion() {
            self.on_wire_completion(done);
        }
        for stream in self.streams.values_mut() {
            stream.poll(&mut self.output);
        }
        self.remove_closed();
    }

    fn remove_closed(&mut self) {
        let is_over = |socket: &&SocketId| self.streams[&socket.index()].has_finished();
        let over: Vec<_> = self.closing.iter().filter(is_over).copied().collect();
        for socket in over {
            self.remove_stream(socket, false);
        }
    }

    /// Returns whether the core may sleep: it has nothing to do, and whatever comes will wake it.
    fn prepare_to_sleep(&mut self) -> bool {
        self.gather();
        if self.output.done.is_empty() {
            for stream in self.streams.values_mut() {
                stream.prepare_to_sleep(&mut self.output);
            }
            self.remove_closed();
        }
        self.output.done.is_empty()
    }
}

impl<M: Io, F: Fabric> Drop for Rdma<M, F> {
    fn drop(&mut self) {
        let deadline = Instant::now() + F::DROP_GRACE;
        for stream in self.streams.values_mut() {
            stream.finish(&mut self.output);
        }
        // The sockets are polled too, since their end says that a peer has gone.
        while !self.streams.values().all(|stream| stream.has_finished())
            && Instant::now() < deadline
            && self.poll(Some(Duration::ZERO)).is_ok()
        {
            std::thread::yield_now();
        }
        for stream in self.streams.values() {
            self.wire.unwatch(stream.fd());
        }
    }
}

impl<M: Io, F: Fabric> Io for Rdma<M, F> {
    #[inline]
    fn now(&self) -> Time {
        self.wire.now()
    }

    fn random(&mut self) -> io::Result<Token> {
        self.wire.random()
    }

    fn resolve(&mut self, name: Arc<str>, reply: OnResolved) {
        self.wire.resolve(name, reply);
    }

    fn listen(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.wire.listen(address)
    }

    fn listen_with(&mut self, listener: TcpListener) -> io::Result<SocketAddr> {
        self.wire.listen_with(listener)
    }

    /// What the listener has accepted is taken in first, while it is still known to be for RDMA.
    fn stop_listening(&mut self, bound: SocketAddr) {
        self.wire.stop_listening(bound);
        if self.listeners.contains(&bound) {
            self.gather();
            self.listeners.retain(|listener| *listener != bound);
        }
    }

    fn connect(&mut self, address: SocketAddr, server_name: Option<&str>) -> io::Result<SocketId> {
        self.wire.connect(address, server_name)
    }

    fn check_rdma(&self) -> io::Result<()> {
        self.fabric.check()
    }

    fn listen_rdma(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.fabric.prepare(address)?;
        let bound = self.wire.listen(address)?;
        self.listeners.push(bound);
        self.is_used = true;
        Ok(bound)
    }

    fn connect_rdma(&mut self, address: SocketAddr) -> io::Result<SocketId> {
        let socket = self.wire.connect(address, None)?;
        self.exchanges.insert(socket, Exchange::dialling(address));
        self.is_used = true;
        Ok(socket)
    }

    fn is_rdma(&self, socket: SocketId) -> bool {
        let stream = self.streams.get(&socket.index());
        stream.is_some_and(|stream| stream.socket == socket)
    }

    fn detach(&mut self, socket: SocketId) -> io::Result<DetachedSocket> {
        let connection = self.wire.detach(socket)?;
        let stream = self.streams.remove(&socket.index());
        stream.iter().for_each(|it| self.wire.unwatch(it.fd()));
        Ok(Box::new((connection, stream)))
    }

    fn adopt(&mut self, detached: DetachedSocket) -> io::Result<SocketId> {
        let (connection, stream) = *detached
            .downcast::<(DetachedSocket, Option<Box<Stream<F::Pairs>>>)>()
            .expect("a node's cores share one kind of I/O");
        let socket = self.wire.adopt(connection)?;
        if let Some(mut stream) = stream {
            (stream.socket, self.is_used) = (socket, true);
            self.add_stream(stream);
        }
        Ok(socket)
    }

    /// Unless it is aborted, a stream stays until the peer has all that was written to it.
    fn close(&mut self, socket: SocketId, abort: bool) {
        if let Some(exchange) = self.exchanges.remove(&socket) {
            exchange.fail(socket, stream::cancelled(), &mut self.output);
            self.abandoned.insert(socket);
        }
        let Some((stream, output)) = self.stream(socket) else {
            return self.wire.close(socket, abort);
        };
        if !abort {
            stream.finish(output);
        }
        if abort || stream.has_finished() {
            self.remove_stream(socket, abort);
        } else if !self.closing.contains(&socket) {
            self.closing.push_back(socket);
        }
        if self.closing.len() > MAX_CLOSING {
            self.remove_stream(self.closing[0], true);
        }
    }

    #[inline]
    fn send(&mut self, socket: SocketId, slices: Vec<Slice>) {
        match self.stream(socket) {
            Some((stream, output)) => stream.send(slices, output),
            None => self.wire.send(socket, slices),
        }
    }

    #[inline]
    fn send_now(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize> {
        match self.stream(socket) {
            Some(_) => Ok(0),
            None => self.wire.send_now(socket, bytes),
        }
    }

    fn add_grants(&mut self, socket: SocketId, grants: &mut Vec<(u32, Grant)>) {
        match self.stream(socket) {
            Some((stream, _)) => stream.add_grants(grants),
            None => grants.clear(),
        }
    }

    #[inline]
    fn receive(&mut self, socket: SocketId, targets: Vec<Segment>) {
        match self.stream(socket) {
            Some((stream, output)) => stream.receive(Sink::Segments(targets), output),
            None => self.wire.receive(socket, targets),
        }
    }

    fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>) {
        self.await_end(socket);
        match self.stream(socket) {
            Some((stream, output)) => stream.send_bytes(bytes, output),
            None => self.wire.send_bytes(socket, bytes),
        }
    }

    fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize) {
        if let Some(exchange) = self.exchanges.get_mut(&socket) {
            return exchange.hold(Sink::Bytes(bytes, at_most));
        }
        match self.stream(socket) {
            Some((stream, output)) => stream.receive(Sink::Bytes(bytes, at_most), output),
            None => self.wire.receive_bytes(socket, bytes, at_most),
        }
    }

    fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        self.wire.watch(fd, key)
    }

    fn unwatch(&mut self, fd: BorrowedFd<'_>) {
        self.wire.unwatch(fd);
    }

    #[inline]
    fn poll(&mut self, mut wait: Option<Duration>) -> io::Result<()> {
        if !self.is_used {
            return self.wire.poll(wait);
        }
        if wait != Some(Duration::ZERO) && !self.prepare_to_sleep() {
            wait = Some(Duration::ZERO);
        }
        self.wire.poll(wait)?;
        self.gather();
        Ok(())
    }

    #[inline]
    fn next_completion(&mut self) -> Option<Completion> {
        if !self.is_used {
            return self.wire.next_completion();
        }
        while self.output.done.is_empty() {
            let done = self.wire.next_completion()?;
            self.on_wire_completion(done);
        }
        self.output.done.pop_front()
    }

    fn prepare_to_wait(&mut self) -> io::Result<bool> {
        let may_sleep = !self.is_used || self.prepare_to_sleep();
        Ok(self.wire.prepare_to_wait()? && may_sleep)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.wire.fd()
    }

    fn counts(&self) -> IoCounts {
        self.wire.counts()
    }

    fn limit_unsent(&mut self, socket: SocketId, bytes: usize) {
        self.wire.limit_unsent(socket, bytes);
    }
}
