//! Mutual TLS, as an `Io` that wraps another.
//!
//! | file | job |
//! |---|---|
//! | `session` | one connection: its handshake, and its two buffers of ciphertext |
//! | `plaintext` | the caller's send and receive, which the kernel never sees |
//! | `renewal` | the credentials for new connections, which follow their files |
//! | `failure` | which failures are final, and the words for each |
//!
//! A connection's first send or receive drives its handshake, so the deadlines and the limits on
//! Ringweir's own handshake cover this one too.

mod failure;
mod plaintext;
mod renewal;
mod session;

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{IoCounts, Segment, Slice, SocketId};
use rustc_hash::FxHashMap;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::{ClientConnection, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

use self::plaintext::{Sink, Source};
pub(crate) use self::renewal::CurrentTls;
use self::session::Session;
use super::{Completion, DetachedSocket, Io, OnResolved, PeerIdentity};
use crate::time::Time;
use crate::wire::hello::Token;

impl PeerIdentity {
    /// Whether the certificate is valid for `name`, a DNS name or an IP address.
    ///
    /// The rule is the one that a dialler applies to its server: only subject alternative names
    /// count, letter case does not, and a certificate for `*.example.com` is valid for
    /// `a.example.com`.
    ///
    /// ```
    /// use ringweir::{Core, LinkId};
    ///
    /// fn may_send_orders(core: &Core, link: LinkId) -> bool {
    ///     core.peer_identity(link)
    ///         .is_some_and(|peer| peer.is_valid_for("gateway.example.com"))
    /// }
    /// ```
    pub fn is_valid_for(&self, name: &str) -> bool {
        let certificate = CertificateDer::from(self.certificate());
        ServerName::try_from(name).is_ok_and(|name| {
            ParsedCertificate::try_from(&certificate)
                .is_ok_and(|parsed| verify_server_name(&parsed, &name).is_ok())
        })
    }

    /// Whether both certificates have the same subject and the same alternative names, in any order.
    pub(super) fn has_names_of(&self, other: &PeerIdentity) -> bool {
        let names = |identity: &PeerIdentity| {
            let certificate = Certificate::from_der(identity.certificate()).ok()?;
            let fields = certificate.tbs_certificate();
            let alternatives = fields.get_extension::<SubjectAltName>().ok()?;
            let alternatives = alternatives.map(|(_critical, names)| names.0);
            Some((fields.subject().clone(), alternatives.unwrap_or_default()))
        };
        names(self).zip(names(other)).is_some_and(|(ours, theirs)| {
            ours.0 == theirs.0
                && ours.1.iter().all(|name| theirs.1.contains(name))
                && theirs.1.iter().all(|name| ours.1.contains(name))
        })
    }
}

/// Encrypts every connection of `wire`. No operation has a way around a session.
pub(crate) struct Encrypted<M> {
    wire: M,
    tls: CurrentTls,
    sessions: FxHashMap<SocketId, Box<Session>>,
    done: VecDeque<Completion>,
}

impl<M: Io> Encrypted<M> {
    pub(crate) fn new(wire: M, tls: CurrentTls) -> Self {
        Encrypted {
            wire,
            tls,
            sessions: FxHashMap::default(),
            done: VecDeque::new(),
        }
    }

    fn start_send(&mut self, socket: SocketId, source: Source) {
        let Some(session) = self.sessions.get_mut(&socket) else {
            return self.done.push_back(source.finish(socket, Err(closed())));
        };
        session.start_send(source);
        session.advance(socket, &mut self.wire, &mut self.done);
    }

    fn start_receive(&mut self, socket: SocketId, sink: Sink) {
        let Some(session) = self.sessions.get_mut(&socket) else {
            return self.done.push_back(sink.finish(socket, Err(closed())));
        };
        session.start_receive(sink);
        session.advance(socket, &mut self.wire, &mut self.done);
    }

    fn on_wire_completion(&mut self, done: Completion) {
        match done {
            Completion::Accepted { socket, peer } => {
                let config = self.tls.lock().server.clone();
                match ServerConnection::new(config) {
                    Ok(tls) => {
                        self.sessions.insert(socket, Session::new(tls.into()));
                        self.done.push_back(done);
                    }
                    Err(error) => {
                        tracing::warn!(%peer, %error, "cannot start TLS on an accepted connection");
                        self.wire.close(socket, true);
                    }
                }
            }
            Completion::Connected { .. } | Completion::Readable { .. } => self.done.push_back(done),
            Completion::SentBytes {
                socket,
                result,
                bytes,
            } => {
                if let Some(session) = self.sessions.get_mut(&socket) {
                    session.on_written(result, bytes);
                    session.advance(socket, &mut self.wire, &mut self.done);
                }
            }
            Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            } => {
                if let Some(session) = self.sessions.get_mut(&socket) {
                    session.on_read(result, bytes);
                    session.advance(socket, &mut self.wire, &mut self.done);
                }
            }
            Completion::Sent { .. } | Completion::Received { .. } => {
                unreachable!("ciphertext is never in a segment")
            }
            #[cfg(any(test, fuzzing, feature = "rdma"))]
            Completion::Granted { .. } => unreachable!("TLS does not cover RDMA"),
        }
    }
}

fn closed() -> io::Error {
    io::ErrorKind::NotConnected.into()
}

impl<M: Io> Io for Encrypted<M> {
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

    fn stop_listening(&mut self, bound: SocketAddr) {
        self.wire.stop_listening(bound);
    }

    fn connect(&mut self, address: SocketAddr, server_name: Option<&str>) -> io::Result<SocketId> {
        let name = match server_name {
            None => ServerName::from(address.ip()),
            Some(name) => ServerName::try_from(name.to_owned()).map_err(|_| {
                io::Error::other(format!(
                    "no certificate can have the name {name:?}. Give a DNS name or an IP address, \
                     with no port"
                ))
            })?,
        };
        let config = self.tls.lock().client.clone();
        let tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
        let socket = self.wire.connect(address, None)?;
        self.sessions.insert(socket, Session::new(tls.into()));
        Ok(socket)
    }

    fn detach(&mut self, socket: SocketId) -> io::Result<DetachedSocket> {
        let connection = self.wire.detach(socket)?;
        let session = self.sessions.remove(&socket).ok_or_else(closed)?;
        Ok(Box::new((connection, session)))
    }

    fn adopt(&mut self, detached: DetachedSocket) -> io::Result<SocketId> {
        let (connection, session) = *detached
            .downcast::<(DetachedSocket, Box<Session>)>()
            .expect("a node's cores share one kind of I/O");
        let socket = self.wire.adopt(connection)?;
        self.sessions.insert(socket, session);
        Ok(socket)
    }

    /// Sends no `close_notify`: a link says for itself when it has ended, so a connection that is
    /// cut short can never pass for a whole one.
    fn close(&mut self, socket: SocketId, mut abort: bool) {
        if let Some(session) = self.sessions.remove(&socket) {
            // A reset would throw away the alert that tells the peer why.
            abort &= !session.is_refused();
            session.cancel(socket, &mut self.done);
        }
        self.wire.close(socket, abort);
    }

    fn send(&mut self, socket: SocketId, slices: Vec<Slice>) {
        self.start_send(socket, Source::Slices { slices, next: 0 });
    }

    fn receive(&mut self, socket: SocketId, targets: Vec<Segment>) {
        self.start_receive(socket, Sink::segments(targets));
    }

    fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>) {
        self.start_send(socket, Source::Bytes { bytes, next: 0 });
    }

    fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize) {
        self.start_receive(socket, Sink::bytes(bytes, at_most));
    }

    fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        self.wire.watch(fd, key)
    }

    fn unwatch(&mut self, fd: BorrowedFd<'_>) {
        self.wire.unwatch(fd);
    }

    /// A receive can be served from what was read before, and no socket will wake the core for it.
    fn poll(&mut self, wait: Option<Duration>) -> io::Result<()> {
        self.wire.poll(if self.done.is_empty() {
            wait
        } else {
            Some(Duration::ZERO)
        })
    }

    fn next_completion(&mut self) -> Option<Completion> {
        while self.done.is_empty() {
            let done = self.wire.next_completion()?;
            self.on_wire_completion(done);
        }
        self.done.pop_front()
    }

    fn prepare_to_wait(&mut self) -> io::Result<bool> {
        Ok(self.wire.prepare_to_wait()? && self.done.is_empty())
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

    fn identity(&self, socket: SocketId) -> Option<PeerIdentity> {
        self.sessions.get(&socket)?.identity()
    }

    fn check_rdma(&self) -> io::Result<()> {
        Err(io::Error::other(
            "this node has TLS, and TLS does not cover RDMA. Use TCP, or a node without TLS",
        ))
    }

    fn copies(&self) -> bool {
        true
    }
}
