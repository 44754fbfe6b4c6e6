//! The real I/O: TCP sockets on the engine's reactor.

use std::cell::Cell;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::host::{monotonic_nanos, ticks};
use ringweir_engine::{Completion as Raw, IoCounts, Reactor, Segment, Slice, SocketId};
use socket2::{Domain, SockRef, Socket, Type};

use super::{Completion, DetachedSocket, Io, OnResolved, Resolved};
use crate::config::Settings;
use crate::time::Time;
use crate::wire::hello::Token;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// A reading of the clock serves this long, a microsecond at most. Taking one costs more than the
/// rest of an empty poll, and lies on the path of each lone record.
const READING_TICKS: u64 = 1024;

pub(crate) fn random_token() -> io::Result<Token> {
    let mut token = Token::default();
    getrandom::fill(&mut token)?;
    Ok(token)
}

/// Looks up `host:port`, which may block.
pub(crate) fn addresses_of(name: &str) -> io::Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = name.to_socket_addrs()?.collect();
    if addresses.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    Ok(addresses)
}

/// For a listener's first failure since it last accepted. It goes on trying.
pub(crate) fn warn_of_accept(error: &io::Error) {
    tracing::warn!(%error, "cannot accept connections. If descriptors are short, raise `ulimit -n`");
}

struct Listener {
    socket: SocketId,
    bound: SocketAddr,
    /// The user made it, so connections may have reached it before its options were set.
    is_users: bool,
}

impl Listener {
    /// A close alone would leave the port taken while a forked child has the socket too. The user's
    /// own socket is left as it is, since another process may go on with it.
    fn release_port(&self, reactor: &mut Reactor) {
        if let Some(socket) = reactor.socket(self.socket).filter(|_| !self.is_users) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

pub(crate) struct Kernel {
    listeners: Vec<Listener>,
    reactor: Reactor,
    settings: Arc<Settings>,
    /// When the node started, by `monotonic_nanos`.
    started: u64,
    /// The last reading of the clock, and the tick at which it was taken.
    last_reading: Cell<(Time, u64)>,
}

impl Kernel {
    pub(crate) fn new(reactor: Reactor, settings: Arc<Settings>, started: u64) -> Kernel {
        Kernel {
            listeners: Vec::new(),
            reactor,
            settings,
            started,
            last_reading: Cell::default(),
        }
    }

    /// A socket with the options that must be set before it connects. Accepted sockets inherit them.
    fn socket(&self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        self.set_options(&socket)?;
        Ok(socket)
    }

    fn set_options(&self, socket: &Socket) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        if let Some(name) = &self.settings.congestion {
            socket
                .set_tcp_congestion(name.as_bytes())
                .map_err(|error| {
                    let remedy = "Pick one from the sysctl net.ipv4.tcp_allowed_congestion_control";
                    io::Error::other(format!(
                        "ringweir.socket.congestion is {name:?}: {error}. {remedy}"
                    ))
                })?;
        }
        if let Some(bytes) = self.settings.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.settings.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        Ok(())
    }

    fn add_listener(&mut self, listener: TcpListener, is_users: bool) -> io::Result<SocketAddr> {
        let bound = listener.local_addr()?;
        if self.listeners.iter().any(|other| other.bound == bound) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        self.listeners.push(Listener {
            socket: self.reactor.listen(listener)?,
            bound,
            is_users,
        });
        Ok(bound)
    }

    fn set_up_accepted(&mut self, from: SocketId, stream: TcpStream) -> io::Result<SocketId> {
        if (self.listeners.iter()).any(|it| it.socket == from && it.is_users) {
            self.set_options(&SockRef::from(&stream))?;
        }
        self.run_hook(&stream)?;
        self.reactor.attach(stream)
    }

    fn run_hook(&self, socket: impl AsFd) -> io::Result<()> {
        self.settings
            .socket_hook
            .as_ref()
            .map_or(Ok(()), |hook| hook.call(socket.as_fd()))
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        (self.listeners.iter()).for_each(|listener| listener.release_port(&mut self.reactor));
    }
}

impl Io for Kernel {
    fn now(&self) -> Time {
        let ((last, taken), tick) = (self.last_reading.get(), ticks());
        if tick.wrapping_sub(taken) < READING_TICKS {
            return last;
        }
        let now = Time(monotonic_nanos() - self.started);
        self.last_reading.set((now, tick));
        now
    }

    fn random(&mut self) -> io::Result<Token> {
        random_token()
    }

    fn resolve(&mut self, name: Arc<str>, reply: OnResolved) {
        let asked = name.clone();
        let reply = Arc::new(move |addresses| {
            let name = asked.clone();
            reply(Resolved { name, addresses })
        });
        let thread = std::thread::Builder::new().name("ringweir-lookup".to_owned());
        let on_thread = reply.clone();
        if let Err(error) = thread.spawn(move || on_thread(addresses_of(&name))) {
            reply(Err(error));
        }
    }

    fn listen(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let socket = self.socket(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        self.add_listener(socket.into(), false)
    }

    fn listen_with(&mut self, listener: TcpListener) -> io::Result<SocketAddr> {
        let socket = SockRef::from(&listener);
        if !socket.is_listener()? || socket.local_addr()?.as_socket().is_none() {
            let cause = "it is not a TCP socket that listens. Call `listen` on one first";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        self.set_options(&socket)?;
        self.add_listener(listener, true)
    }

    fn stop_listening(&mut self, bound: SocketAddr) {
        for listener in self.listeners.extract_if(.., |it| it.bound == bound) {
            listener.release_port(&mut self.reactor);
            self.reactor.close(listener.socket, false);
        }
    }

    fn connect(&mut self, address: SocketAddr, _server_name: Option<&str>) -> io::Result<SocketId> {
        let socket = self.socket(address)?;
        self.run_hook(&socket)?;
        Ok(self.reactor.connect(socket, address))
    }

    fn detach(&mut self, socket: SocketId) -> io::Result<DetachedSocket> {
        Ok(Box::new(self.reactor.detach(socket)?))
    }

    fn adopt(&mut self, detached: DetachedSocket) -> io::Result<SocketId> {
        self.reactor.attach(
            *detached
                .downcast::<TcpStream>()
                .expect("a node's cores share one kind of I/O"),
        )
    }

    fn close(&mut self, socket: SocketId, abort: bool) {
        self.reactor.close(socket, abort);
    }

    fn send(&mut self, socket: SocketId, slices: Vec<Slice>) {
        self.reactor.send(socket, slices);
    }

    fn send_now(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<usize> {
        self.reactor.send_now(socket, bytes)
    }

    fn receive(&mut self, socket: SocketId, targets: Vec<Segment>) {
        self.reactor.receive(socket, targets);
    }

    fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>) {
        self.reactor.send_bytes(socket, bytes);
    }

    fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize) {
        self.reactor.receive_bytes(socket, bytes, at_most);
    }

    fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        self.reactor.watch(fd, key)
    }

    fn unwatch(&mut self, fd: BorrowedFd<'_>) {
        self.reactor.unwatch(fd);
    }

    fn poll(&mut self, wait: Option<Duration>) -> io::Result<()> {
        self.reactor.poll(wait)
    }

    fn next_completion(&mut self) -> Option<Completion> {
        loop {
            return Some(match self.reactor.next_completion()? {
                Raw::Accepted {
                    listener,
                    stream,
                    peer,
                } => match self.set_up_accepted(listener, stream) {
                    Ok(socket) => Completion::Accepted { socket, peer },
                    Err(error) => {
                        tracing::warn!(%peer, %error, "cannot set up an accepted connection");
                        continue;
                    }
                },
                Raw::AcceptFailed { error } => {
                    warn_of_accept(&error);
                    continue;
                }
                Raw::Readable { key } => Completion::Readable { key },
                Raw::Connected { socket, result } => Completion::Connected { socket, result },
                Raw::Sent {
                    socket,
                    result,
                    slices,
                } => Completion::Sent {
                    socket,
                    result,
                    slices,
                },
                Raw::Received {
                    socket,
                    result,
                    targets,
                } => Completion::Received {
                    socket,
                    result,
                    targets,
                },
                Raw::SentBytes {
                    socket,
                    result,
                    bytes,
                } => Completion::SentBytes {
                    socket,
                    result,
                    bytes,
                },
                Raw::ReceivedBytes {
                    socket,
                    result,
                    bytes,
                } => Completion::ReceivedBytes {
                    socket,
                    result,
                    bytes,
                },
            });
        }
    }

    fn prepare_to_wait(&mut self) -> io::Result<bool> {
        self.reactor.prepare_to_wait()
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.reactor.fd()
    }

    /// A refusal is ignored, since the limit only shortens a wait.
    fn limit_unsent(&mut self, socket: SocketId, bytes: usize) {
        if let Some(socket) = self.reactor.socket(socket) {
            _ = socket.set_tcp_notsent_lowat(bytes as u32);
        }
    }

    #[cfg(any(test, fuzzing, feature = "rdma"))]
    fn local_address(&mut self, socket: SocketId) -> io::Result<SocketAddr> {
        let socket = self.reactor.socket(socket);
        let address = socket.ok_or(io::ErrorKind::NotConnected)?.local_addr()?;
        Ok(address.as_socket().ok_or(io::ErrorKind::InvalidInput)?)
    }

    fn counts(&self) -> IoCounts {
        self.reactor.counts()
    }
}
