//! The clock, the listeners, and the operations in flight on each socket.
//!
//! Each listener has a route of its own: a path, and the mishaps that lie in wait on it. Every
//! connection to that listener takes the route, so a link keeps it when it resumes.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ringweir_engine::{Segment, Slice, SocketId, Watcher};

use super::Rng;
use super::fabric::SimFabric;
use super::stream::{Path, Stream};
use crate::io::Completion;
use crate::time::Time;

/// A direction along a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// From the end that dialled.
    There,
    Back,
}

/// What can befall a connection at one byte of one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mishap {
    /// Both ends see a reset.
    Reset,
    /// The writer sees a reset, and the reader hears nothing more.
    ResetWriter,
    /// The reader sees a reset, and the writer hears nothing more.
    ResetReader,
    /// Both ends see the stream end, as when a proxy stops.
    Close,
    /// Neither end hears anything more.
    Silence,
    /// One bit of the byte changes.
    Flip,
}

struct Route {
    listener: Option<usize>,
    path: Path,
    /// For each way: each mishap, and the bytes that pass between the one before and it.
    mishaps: [VecDeque<(usize, Mishap)>; 2],
    down_until: Time,
    /// A dial before this time is never answered.
    black_hole_until: Time,
}

pub(super) enum Source {
    Slices(Vec<Slice>),
    Bytes(Vec<u8>),
}

pub(super) enum Sink {
    Segments(Vec<Segment>),
    Bytes(Vec<u8>, usize),
}

enum Holder {
    /// The accepting end, until the dial reaches it.
    Nobody,
    Port(usize),
    /// On its way between cores. It closes if the parcel is dropped.
    Detached(Weak<SocketId>),
    Closed,
}

struct End {
    holder: Holder,
    /// What this end writes.
    stream: Stream,
    /// The send, and the bytes of it that have been written.
    send: Option<(Source, usize)>,
    receive: Option<Sink>,
}

struct Connection {
    route: usize,
    /// By `Way`: the dialler's end, then the acceptor's.
    ends: [End; 2],
    /// When the dial reaches the listener.
    reached_at: Option<Time>,
    /// When the dialler has its answer.
    answered_at: Option<Time>,
}

pub(super) struct Network {
    pub(super) now: Time,
    pub(super) rng: Rng,
    /// The addresses of each `host:port`.
    pub(super) names: BTreeMap<String, Vec<SocketAddr>>,
    pub(super) fabric: SimFabric,
    routes: Vec<Route>,
    connections: BTreeMap<u32, Connection>,
    dials: u32,
    /// For each port, the completions that it has yet to gather.
    pub(super) completions: Vec<VecDeque<Completion>>,
    /// By port. What these watch is real: one thread cannot tell a Unix socket from a model of it.
    pub(super) watchers: BTreeMap<usize, Watcher>,
    /// Slices of zero-copy sends, and when the kernel lets go of each.
    loans: Vec<(Time, Vec<Slice>)>,
    /// A hash of the time and size of every read, to tell two runs apart.
    pub(super) fingerprint: u64,
}

fn socket_id(connection: u32, side: usize) -> SocketId {
    SocketId::new(2 * connection + side as u32, 0)
}

fn locate(socket: SocketId) -> (u32, usize) {
    ((socket.index() / 2) as u32, socket.index() % 2)
}

fn route_of(address: SocketAddr) -> usize {
    usize::from(address.port()) - 1
}

fn cancelled() -> io::Error {
    io::Error::other("the operation was cancelled")
}

impl Source {
    fn done(self, socket: SocketId, result: io::Result<()>) -> Completion {
        match self {
            Source::Slices(slices) => Completion::Sent {
                socket,
                result,
                slices,
            },
            Source::Bytes(mut bytes) => {
                bytes.clear();
                Completion::SentBytes {
                    socket,
                    result,
                    bytes,
                }
            }
        }
    }

    /// The next bytes after the first `offset`, if there are any.
    fn after(&self, mut offset: usize) -> Option<&[u8]> {
        match self {
            Source::Bytes(bytes) => (offset < bytes.len()).then(|| &bytes[offset..]),
            Source::Slices(slices) => slices.iter().find_map(|slice| {
                let rest = (offset < slice.len()).then(|| &slice[offset..]);
                offset = offset.saturating_sub(slice.len());
                rest
            }),
        }
    }
}

impl Sink {
    fn done(self, socket: SocketId, result: io::Result<usize>) -> Completion {
        match self {
            Sink::Segments(targets) => Completion::Received {
                socket,
                result,
                targets,
            },
            Sink::Bytes(bytes, _) => Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            },
        }
    }

    fn room(&self) -> usize {
        match self {
            Sink::Segments(targets) => targets.iter().map(Segment::spare_len).sum(),
            Sink::Bytes(_, at_most) => *at_most,
        }
    }

    fn fill(&mut self, stream: &mut Stream, mut count: usize) {
        match self {
            Sink::Segments(targets) => {
                for target in targets {
                    let share = count.min(target.spare_len());
                    stream.read(&mut target.spare_mut()[..share]);
                    target.advance(share);
                    count -= share;
                }
            }
            Sink::Bytes(bytes, _) => {
                let start = bytes.len();
                bytes.resize(start + count, 0);
                stream.read(&mut bytes[start..]);
            }
        }
    }
}

impl Connection {
    /// Cuts both streams once what `writer` has written is through.
    fn suffer(&mut self, mishap: Mishap, writer: usize, now: Time) {
        let at = self.ends[writer].stream.drained_at(now);
        for (side, end) in self.ends.iter_mut().enumerate() {
            match mishap {
                Mishap::Reset => end.stream.cut(at, true),
                Mishap::ResetWriter => end.stream.cut(at, side != writer),
                Mishap::ResetReader => end.stream.cut(at, side == writer),
                Mishap::Silence => end.stream.cut(at, false),
                Mishap::Close => {
                    end.stream.end(now);
                    end.stream.cut(end.stream.drained_at(now), false);
                }
                Mishap::Flip => unreachable!("a flip cuts nothing"),
            }
        }
    }
}

impl Network {
    pub(super) fn new(rng: Rng) -> Network {
        Network {
            fabric: SimFabric::new(Rng::new(rng.clone().next())),
            now: Time::default(),
            rng,
            names: BTreeMap::new(),
            routes: Vec::new(),
            connections: BTreeMap::new(),
            dials: 0,
            completions: Vec::new(),
            watchers: BTreeMap::new(),
            loans: Vec::new(),
            fingerprint: 0,
        }
    }

    pub(super) fn add_port(&mut self) -> usize {
        self.completions.push(VecDeque::new());
        self.completions.len() - 1
    }

    pub(super) fn remove_port(&mut self, port: usize) {
        for route in &mut self.routes {
            route.listener.take_if(|listener| *listener == port);
        }
        for socket in self.sockets(|holder| matches!(holder, Holder::Port(it) if *it == port)) {
            self.close(socket, false);
        }
        self.watchers.remove(&port);
        self.completions[port].clear();
    }

    fn sockets(&self, wanted: impl Fn(&Holder) -> bool) -> Vec<SocketId> {
        self.connections
            .iter()
            .flat_map(|(&number, connection)| [(number, 0, connection), (number, 1, connection)])
            .filter(|(_, side, connection)| wanted(&connection.ends[*side].holder))
            .map(|(number, side, _)| socket_id(number, side))
            .collect()
    }

    /// How many sockets a core or a parcel still has.
    pub(super) fn open_sockets(&self) -> usize {
        self.sockets(|holder| matches!(holder, Holder::Port(_) | Holder::Detached(_)))
            .len()
    }

    /// Port 0 makes a new route. Any other takes over one whose listener has gone.
    pub(super) fn listen(&mut self, port: usize, address: SocketAddr) -> io::Result<SocketAddr> {
        if address.port() == 0 {
            self.routes.push(Route {
                listener: Some(port),
                path: Path::LOOPBACK,
                mishaps: Default::default(),
                down_until: Time::default(),
                black_hole_until: Time::default(),
            });
            return Ok(SocketAddr::new(address.ip(), self.routes.len() as u16));
        }
        match &mut self.routes[route_of(address)].listener {
            Some(_) => Err(io::ErrorKind::AddrInUse.into()),
            vacant => {
                *vacant = Some(port);
                Ok(address)
            }
        }
    }

    pub(super) fn stop_listening(&mut self, address: SocketAddr) {
        self.routes[route_of(address)].listener = None;
    }

    pub(super) fn set_path(&mut self, address: SocketAddr, path: Path) {
        self.routes[route_of(address)].path = path;
        self.connections_to(address)
            .flat_map(|connection| &mut connection.ends)
            .for_each(|end| end.stream.set_path(path));
    }

    pub(super) fn lie_in_wait(&mut self, to: SocketAddr, way: Way, bytes: usize, mishap: Mishap) {
        self.routes[route_of(to)].mishaps[way as usize].push_back((bytes, mishap));
    }

    fn connections_to(&mut self, address: SocketAddr) -> impl Iterator<Item = &mut Connection> {
        self.connections
            .values_mut()
            .filter(move |connection| connection.route == route_of(address))
    }

    pub(super) fn cut(&mut self, address: SocketAddr, way: Way, mishap: Mishap) {
        let now = self.now;
        self.connections_to(address)
            .for_each(|connection| connection.suffer(mishap, way as usize, now));
    }

    pub(super) fn interrupt(&mut self, address: SocketAddr, span: Duration) {
        let (now, until) = (self.now, self.now + span);
        let down_until = &mut self.routes[route_of(address)].down_until;
        *down_until = until.max(*down_until);
        self.connections_to(address)
            .flat_map(|connection| &mut connection.ends)
            .for_each(|end| end.stream.hold(now, until));
    }

    pub(super) fn black_hole(&mut self, address: SocketAddr, span: Duration) {
        self.routes[route_of(address)].black_hole_until = self.now + span;
        self.cut(address, Way::There, Mishap::Silence);
    }

    pub(super) fn connect(&mut self, port: usize, address: SocketAddr) -> SocketId {
        let route = &self.routes[route_of(address)];
        let end = |holder| End {
            holder,
            stream: Stream::new(route.path),
            send: None,
            receive: None,
        };
        let reached_at = self.now.max(route.down_until) + route.path.delay;
        let (reached_at, acceptor) = if self.now < route.black_hole_until {
            (None, Holder::Closed)
        } else {
            (Some(reached_at), Holder::Nobody)
        };
        let connection = Connection {
            route: route_of(address),
            ends: [end(Holder::Port(port)), end(acceptor)],
            reached_at,
            answered_at: reached_at.map(|at| at + route.path.delay),
        };
        self.dials += 1;
        self.connections.insert(self.dials, connection);
        socket_id(self.dials, 0)
    }

    /// Both ends have the listener's address, which tells the fabric their route.
    pub(super) fn local_address(&self, socket: SocketId) -> io::Result<SocketAddr> {
        let connection = self.connections.get(&locate(socket).0);
        let route = connection.ok_or(io::ErrorKind::NotConnected)?.route;
        Ok((Ipv4Addr::LOCALHOST, route as u16 + 1).into())
    }

    fn end(&mut self, socket: SocketId) -> Option<&mut End> {
        let (number, side) = locate(socket);
        Some(&mut self.connections.get_mut(&number)?.ends[side])
    }

    fn end_of(&mut self, port: usize, socket: SocketId) -> Option<&mut End> {
        self.end(socket)
            .filter(|end| matches!(end.holder, Holder::Port(it) if it == port))
    }

    pub(super) fn detach(&mut self, port: usize, socket: SocketId) -> Arc<SocketId> {
        let end = self.end_of(port, socket).expect("the socket is open");
        assert!(
            end.send.is_none() && end.receive.is_none(),
            "a socket was detached with an operation in flight"
        );
        let parcel = Arc::new(socket);
        end.holder = Holder::Detached(Arc::downgrade(&parcel));
        parcel
    }

    pub(super) fn adopt(&mut self, port: usize, socket: SocketId) {
        self.end(socket).expect("a parcel keeps its socket").holder = Holder::Port(port);
    }

    pub(super) fn send(&mut self, port: usize, socket: SocketId, source: Source) {
        match self.end_of(port, socket) {
            Some(end) => assert!(
                end.send.replace((source, 0)).is_none(),
                "a send is already in flight"
            ),
            None => self.completions[port].push_back(source.done(socket, Err(cancelled()))),
        }
    }

    pub(super) fn receive(&mut self, port: usize, socket: SocketId, sink: Sink) {
        assert!(sink.room() > 0, "a receive has no room");
        match self.end_of(port, socket) {
            Some(end) => assert!(
                end.receive.replace(sink).is_none(),
                "a receive is already in flight"
            ),
            None => self.completions[port].push_back(sink.done(socket, Err(cancelled()))),
        }
    }

    pub(super) fn close(&mut self, socket: SocketId, abort: bool) {
        let (number, side) = locate(socket);
        let Some(connection) = self.connections.get_mut(&number) else {
            return;
        };
        let unread = connection.ends[1 - side].stream.readable(self.now) > 0;
        let end = &mut connection.ends[side];
        let holder = std::mem::replace(&mut end.holder, Holder::Closed);
        if abort || unread {
            let delay = self.routes[connection.route].path.delay;
            end.stream.cut(self.now + delay, true);
        } else {
            end.stream.end(self.now);
        }
        let Holder::Port(port) = holder else { return };
        let completions = &mut self.completions[port];
        if side == 0 && connection.answered_at.take().is_some() {
            let result = Err(cancelled());
            completions.push_back(Completion::Connected { socket, result });
        }
        if let Some((source, _)) = end.send.take() {
            completions.push_back(source.done(socket, Err(cancelled())));
        }
        if let Some(sink) = end.receive.take() {
            completions.push_back(sink.done(socket, Err(cancelled())));
        }
    }

    /// Does all that the kernels and the wires can do at this instant.
    pub(super) fn work(&mut self) {
        let now = self.now;
        self.loans.retain(|(until, _)| *until > now);
        self.fabric.lock().work(now);
        for (&port, watcher) in &self.watchers {
            let completions = &mut self.completions[port];
            while watcher.take_ready(|key| completions.push_back(Completion::Readable { key })) {}
        }
        let is_lost =
            |holder: &Holder| matches!(holder, Holder::Detached(it) if it.strong_count() == 0);
        for socket in self.sockets(is_lost) {
            self.close(socket, false);
        }
        let mut connections = std::mem::take(&mut self.connections);
        connections.retain(|&number, connection| {
            self.establish(number, connection);
            for side in 0..2 {
                self.read(socket_id(number, side), connection);
            }
            for side in 0..2 {
                self.write(socket_id(number, side), connection);
            }
            let is_open = |end: &End| !matches!(end.holder, Holder::Closed);
            connection.ends.iter().any(is_open)
        });
        self.connections = connections;
    }

    fn establish(&mut self, number: u32, connection: &mut Connection) {
        let now = self.now;
        if connection.reached_at.take_if(|at| *at <= now).is_some() {
            connection.ends[1].holder = match self.routes[connection.route].listener {
                Some(port) => {
                    self.completions[port].push_back(Completion::Accepted {
                        socket: socket_id(number, 1),
                        // The port tells an acceptor which route this came by.
                        peer: (
                            Ipv4Addr::from(10 << 24 | number),
                            connection.route as u16 + 1,
                        )
                            .into(),
                    });
                    Holder::Port(port)
                }
                None => {
                    connection.ends[1].stream.cut(now, true);
                    Holder::Closed
                }
            };
        }
        if connection.answered_at.take_if(|at| *at <= now).is_some()
            && let Holder::Port(port) = connection.ends[0].holder
        {
            let result = if connection.ends[1].stream.is_reset(now) {
                Err(io::ErrorKind::ConnectionRefused.into())
            } else {
                Ok(())
            };
            let socket = socket_id(number, 0);
            self.completions[port].push_back(Completion::Connected { socket, result });
        }
    }

    /// `bytes`, or on a path that has short calls sometimes fewer.
    fn shorten(&mut self, path: &Path, bytes: usize) -> usize {
        match path.short_one_in {
            Some(times) if self.rng.one_in(times) && self.rng.one_in(2) => {
                1 + self.rng.scale(bytes - 1)
            }
            Some(times) if self.rng.one_in(times) => self.rng.within(1..=bytes),
            _ => bytes,
        }
    }

    fn read(&mut self, socket: SocketId, connection: &mut Connection) {
        let (side, path) = (locate(socket).1, self.routes[connection.route].path);
        let [end, peer] = connection.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let readable = peer.stream.readable(self.now);
        match (&end.holder, &mut end.receive) {
            (Holder::Closed, _) if readable > 0 => end.stream.cut(self.now + path.delay, true),
            (&Holder::Port(port), Some(sink)) => {
                let result = if readable > 0 {
                    let count = self.shorten(&path, readable.min(sink.room()));
                    sink.fill(&mut peer.stream, count);
                    self.fingerprint =
                        Rng::new(self.fingerprint ^ self.now.0).next() ^ count as u64;
                    Ok(count)
                } else if let Some(ending) = peer.stream.ending(self.now) {
                    ending
                } else {
                    return;
                };
                self.completions[port].extend(end.receive.take().map(|it| it.done(socket, result)));
            }
            _ => {}
        }
    }

    fn write(&mut self, socket: SocketId, connection: &mut Connection) {
        let (side, path, now) = (
            locate(socket).1,
            self.routes[connection.route].path,
            self.now,
        );
        let Holder::Port(port) = connection.ends[side].holder else {
            return;
        };
        let Some((mut source, mut offset)) = connection.ends[side].send.take() else {
            return;
        };
        if connection.ends[1 - side].stream.is_reset(now) {
            let result = Err(io::ErrorKind::BrokenPipe.into());
            return self.completions[port].push_back(source.done(socket, result));
        }
        let room = connection.ends[side].stream.room();
        let mut written = Vec::new();
        while let Some(bytes) = source.after(offset).filter(|_| written.len() < room) {
            let count = bytes.len().min(room - written.len());
            written.extend_from_slice(&bytes[..count]);
            offset += count;
        }
        self.put_on_wire(connection, side, &mut written);
        if source.after(offset).is_some() {
            connection.ends[side].send = Some((source, offset));
            return;
        }
        if let (true, Source::Slices(slices)) = (path.zero_copy, &mut source) {
            let acknowledged = connection.ends[side].stream.drained_at(now) + path.delay;
            self.loans.push((acknowledged, std::mem::take(slices)));
        }
        self.completions[port].push_back(source.done(socket, Ok(())));
    }

    fn put_on_wire(&mut self, connection: &mut Connection, side: usize, mut bytes: &mut [u8]) {
        let (path, now) = (self.routes[connection.route].path, self.now);
        while !bytes.is_empty() {
            let mut count = self.shorten(&path, bytes.len());
            let mishaps = &mut self.routes[connection.route].mishaps[side];
            if !connection.ends[side].stream.is_cut() {
                match mishaps.front_mut() {
                    Some(&mut (0, mishap)) => {
                        mishaps.pop_front();
                        match mishap {
                            Mishap::Flip => bytes[0] ^= 1 << self.rng.below(8),
                            _ => connection.suffer(mishap, side, now),
                        }
                        count = 1;
                    }
                    Some((clear, _)) => {
                        count = count.min(*clear);
                        *clear -= count;
                    }
                    None => {}
                }
            }
            connection.ends[side].stream.write(&bytes[..count], now);
            bytes = &mut bytes[count..];
        }
    }

    /// When there may be more to do.
    pub(super) fn next_change(&self) -> Option<Time> {
        let of_connections = self.connections.values().flat_map(|connection| {
            let [there, back] =
                [0, 1].map(|side| connection.ends[side].stream.next_arrival(self.now));
            [there, back, connection.reached_at, connection.answered_at]
        });
        of_connections
            .flatten()
            .chain(self.fabric.lock().next_change())
            .chain(self.loans.iter().map(|(until, _)| *until))
            .min()
    }
}
