//! The dialling end of a handshake, and its retries. Only this end ever dials again.

use std::io;
use std::net::SocketAddr;

use ringweir_engine::SocketId;

use super::attempts::{Attempts, Epoch};
use super::session::{Side, TcpSession};
use super::{Owner, TcpLinks, hello, read_hello};
use crate::connection::address::{Dial, UNRESOLVED};
use crate::connection::carrier::Env;
use crate::error::Cause;
use crate::io::{Completion, is_refusal};
use crate::protocol::Peer;
use crate::store::Key;
use crate::wire::hello::{Greeting, HELLO_BYTES, Hello, Status, Token};
use crate::{CarrierKind, Error, ErrorKind, Event, PeerIdentity};

pub(super) struct Dialler {
    pub(super) dial: Dial,
    pub(super) attempts: Attempts,
    /// The first attempt waits a little for the name's present addresses.
    pub(super) awaits_lookup: bool,
    core: u16,
    /// The node that welcomed this link.
    peer_node: Option<Token>,
}

impl TcpSession {
    fn dialler(&mut self) -> &mut Dialler {
        let Side::Dialler(dialler) = &mut self.side else {
            unreachable!("only a dialler makes attempts")
        };
        dialler
    }
}

fn connect(env: &mut Env, dial: &Dial, address: SocketAddr) -> io::Result<SocketId> {
    match dial.carrier {
        CarrierKind::Rdma => env.io.connect_rdma(address),
        _ => env.io.connect(address, dial.server_name.as_deref()),
    }
}

impl TcpLinks {
    pub(in crate::connection) fn dial(&mut self, env: &mut Env, dial: Dial) -> Result<Key, Error> {
        let core = hello::wanted_core(dial.core)?;
        let failed = |error| Error::host(format_args!("dial {}", dial.target()), error);
        let token = env.io.random().map_err(failed)?;
        let mut attempts = Attempts::default();
        let awaits_lookup = dial.needs_lookup();
        let address = dial.addresses.first().copied().unwrap_or(UNRESOLVED);
        let mut first = None;
        if !awaits_lookup {
            attempts.next_address(&dial.addresses);
            match connect(env, &dial, address) {
                // With more addresses an error is not final, since the host may lack only IPv6.
                Err(error) if dial.addresses.len() == 1 => return Err(failed(error)),
                result => first = Some(result),
            }
        }
        let link = env.protocol.add_link(
            Peer::Remote(address),
            super::carriage(dial.carrier == CarrierKind::Rdma),
        );
        if let (Err(_), Some(Ok(socket))) = (&link, &first) {
            env.io.close(*socket, true);
        }
        let link = link?;
        if let Some(name) = dial.name.clone().filter(|_| awaits_lookup) {
            self.look_up(env, name, false);
        }
        self.timers.set(attempts.pace(env.protocol.cx.now), link);
        let dialler = Dialler {
            dial,
            attempts,
            awaits_lookup,
            core,
            peer_node: None,
        };
        let mut session = TcpSession::new(Side::Dialler(dialler), token, address);
        let deadline = env.protocol.cx.now + env.protocol.cx.settings.connect_timeout;
        session.deadline = Some(deadline);
        if address == UNRESOLVED {
            session.last_error = "the look-up of its name has not returned".into();
        }
        self.timers.set(deadline, link);
        self.sessions.insert(link, session);
        if let Some(socket) = first {
            self.on_opened(env, link, address, socket);
        }
        Ok(link)
    }

    fn on_opened(
        &mut self,
        env: &mut Env,
        link: Key,
        address: SocketAddr,
        socket: io::Result<SocketId>,
    ) {
        let session = self.session(link);
        let socket = match socket {
            Ok(socket) => socket,
            Err(error) => {
                session.last_error = error.into();
                return self.dial_later(env, link);
            }
        };
        let until = env.protocol.cx.now + env.protocol.cx.settings.handshake_timeout;
        if let Some(surplus) = session.dialler().attempts.add(socket, address, until) {
            self.close(env, surplus, true);
        }
        self.owners.insert(socket, Owner::Attempt(link));
        self.timers.set(until, link);
    }

    pub(super) fn dial_later(&mut self, env: &Env, link: Key) {
        let session = self.session(link);
        let token = session.token;
        let due = session
            .dialler()
            .attempts
            .back_off(env.protocol.cx.now, &token);
        self.timers.set(due, link);
    }

    pub(super) fn on_dial_deadline(&mut self, env: &mut Env, link: Key) {
        let now = env.protocol.cx.now;
        let Side::Dialler(dialler) = &mut self.session(link).side else {
            return;
        };
        if let Some(socket) = dialler.attempts.overdue(now) {
            let cause = "no answer within ringweir.link.handshake-timeout";
            return self.retry(env, link, socket, cause);
        }
        if !dialler.attempts.is_due(now) {
            return;
        }
        dialler.awaits_lookup = false;
        let (next, name) = (dialler.attempts.pace(now), dialler.dial.name.clone());
        let address = dialler.attempts.next_address(&dialler.dial.addresses);
        let opened = address.map(|address| (address, connect(env, &dialler.dial, address)));
        self.timers.set(next, link);
        if let Some((address, socket)) = opened {
            self.on_opened(env, link, address, socket);
        }
        if let Some(name) = name {
            self.look_up(env, name, true);
        }
    }

    fn retry(&mut self, env: &mut Env, link: Key, socket: SocketId, cause: impl Into<Cause>) {
        let session = self.session(link);
        session.last_error = cause.into();
        session.dialler().attempts.on_failed(socket);
        self.close(env, socket, true);
        self.dial_later(env, link);
    }

    /// Ends the link, unless it is resuming and `socket` went to a new address: a name's other
    /// addresses may be other nodes, whose answers say nothing of the peer.
    fn give_up(&mut self, env: &mut Env, link: Key, socket: SocketId, error: Error) {
        let session = self.session(link);
        if session.established && session.dialler().attempts.address(socket) != session.address {
            self.retry(env, link, socket, error);
        } else {
            env.protocol.fail_link(link, error);
        }
    }

    pub(super) fn on_attempt_io(
        &mut self,
        env: &mut Env,
        link: Key,
        socket: SocketId,
        completion: Completion,
    ) {
        let Some(session) = self.live_session(env, link) else {
            return;
        };
        let address = session.dialler().attempts.address(socket);
        let result = match completion {
            Completion::Connected { result, .. } => {
                result.map(|()| self.send_hello(env, link, socket))
            }
            Completion::SentBytes { result, bytes, .. } => {
                result.map(|()| env.io.receive_bytes(socket, bytes, HELLO_BYTES))
            }
            Completion::ReceivedBytes { result: Ok(0), .. } => {
                let cause = "the peer closed the connection during the handshake";
                return self.retry(env, link, socket, cause);
            }
            Completion::ReceivedBytes { result, bytes, .. } => {
                result.map(|_| self.on_answer_bytes(env, link, socket, bytes))
            }
            _ => unreachable!("a handshake uses no segment"),
        };
        match result {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => {
                let error = hello::refused_below(address, &error);
                // A port that is down may come up before the link's deadline.
                if error.kind() != ErrorKind::Incompatible && self.session(link).established {
                    return self.retry(env, link, socket, error);
                }
                self.give_up(env, link, socket, error);
            }
            Err(error) => self.retry(env, link, socket, error),
        }
    }

    fn send_hello(&mut self, env: &mut Env, link: Key, socket: SocketId) {
        let session = self.session(link);
        let attempts = &mut session.dialler().attempts;
        let stale = match attempts.on_connected(socket, env.protocol.cx.now) {
            Epoch::Wait => return self.close(env, socket, true),
            Epoch::Same => Vec::new(),
            Epoch::Next(stale) => {
                session.epoch += 1;
                stale
            }
        };
        let status = if session.established {
            Status::Resume
        } else {
            Status::New
        };
        let (core, token, epoch) = (session.dialler().core, session.token, session.epoch);
        let hello = Hello {
            core,
            label: session.dialler().dial.label,
            position: env.protocol.cx.links.restart_decoder(link),
            ..self.handshake.hello(status, token, epoch)
        };
        env.io.send_bytes(socket, hello.encode());
        self.abort_all(env, stale);
    }

    fn on_answer_bytes(&mut self, env: &mut Env, link: Key, socket: SocketId, bytes: Vec<u8>) {
        let session = self.session(link);
        let address = session.dialler().attempts.address(socket);
        let error = match read_hello(env, socket, bytes) {
            Greeting::Incomplete => return,
            // A request for an answer is this end's own: TCP lets a socket connect to itself while
            // nothing listens on a local port.
            Greeting::Hello(theirs) if hello::is_request(&theirs) => {
                return self.retry(env, link, socket, "nothing listens there");
            }
            Greeting::Hello(theirs) => match self.on_answer(env, link, socket, &theirs) {
                Ok(()) => return,
                Err(error) => error,
            },
            Greeting::Tls => hello::speaks_tls(address),
            Greeting::Foreign if !session.established => hello::is_foreign(address),
            Greeting::Foreign | Greeting::Damaged => {
                return self.retry(env, link, socket, "the answer to the handshake was damaged");
            }
        };
        self.give_up(env, link, socket, error);
    }

    fn on_answer(
        &mut self,
        env: &mut Env,
        link: Key,
        socket: SocketId,
        theirs: &Hello,
    ) -> Result<(), Error> {
        let session = self.sessions.get_mut(&link).expect("it has not hung up");
        let (sent, resumed) = ((session.token, session.epoch), session.established);
        let known_node = session.dialler().peer_node;
        let address = session.dialler().attempts.address(socket);
        self.handshake
            .check_answer(theirs, address, sent, known_node)?;
        let identity = env.io.identity(socket);
        if !resumed {
            session.identity = identity;
        } else if !PeerIdentity::may_resume(session.identity.as_ref(), identity.as_ref()) {
            return Err(Error::protocol("it came back with another certificate"));
        }
        session.address = address;
        let dialler = session.dialler();
        (dialler.core, dialler.peer_node) = (theirs.core, Some(theirs.node));
        dialler.attempts.on_welcome(socket);
        let losers = dialler.attempts.drain();
        if !resumed {
            session.deadline = None;
            env.protocol.cx.events.push(Event::Connected {
                link: env.protocol.cx.link_id(link),
            });
        }
        self.abort_all(env, losers);
        self.attach(env, link, socket, theirs, resumed);
        Ok(())
    }
}
