//! The accepting end of a handshake. Until it is welcomed, a connection takes no segment.

use std::net::SocketAddr;

use ringweir_engine::SocketId;

use super::linger::Lingering;
use super::session::{Side, TcpSession};
use super::{Owner, TcpLinks, hello, read_hello};
use crate::connection::carrier::Env;
use crate::connection::mailbox::{Handover, Mail};
use crate::io::{Completion, is_refusal};
use crate::protocol::Peer;
use crate::store::Key;
use crate::wire::hello::{ANY_CORE, Greeting, HELLO_BYTES, Hello, Status, Token};
use crate::{CoreIndex, Error, ErrorKind, Event, PeerIdentity};

/// A connection whose hello has come.
struct Incoming {
    socket: SocketId,
    peer: SocketAddr,
    hello: Hello,
}

impl TcpLinks {
    pub(super) fn on_accepted(&mut self, env: &mut Env, socket: SocketId, peer: SocketAddr) {
        self.owners.insert(socket, Owner::PendingHandshake { peer });
        let deadline = env.protocol.cx.now + env.protocol.cx.settings.handshake_timeout;
        self.pending_handshakes.0.push_back((deadline, socket));
        env.io.receive_bytes(socket, Vec::new(), HELLO_BYTES);
        self.close_overdue(env);
    }

    pub(super) fn on_pending_io(&mut self, env: &mut Env, peer: SocketAddr, io: Completion) {
        let Completion::ReceivedBytes {
            socket,
            result,
            bytes,
        } = io
        else {
            unreachable!("a socket is only read until its hello has come")
        };
        let greeting = matches!(result, Ok(1..)).then(|| read_hello(env, socket, bytes));
        if greeting == Some(Greeting::Incomplete) {
            return;
        }
        self.pending_handshakes.remove(socket);
        self.owners.remove(&socket);
        let (answer, error) = match (greeting, result) {
            (Some(Greeting::Hello(hello)), _) => {
                let incoming = Incoming {
                    socket,
                    peer,
                    hello,
                };
                return self.on_hello(env, incoming);
            }
            (Some(Greeting::Tls), _) => {
                let answer = self.handshake.hello(Status::NotAHello, Token::default(), 0);
                (Some(answer), Some(hello::speaks_tls(peer)))
            }
            (_, Err(error)) if is_refusal(&error) => {
                (None, Some(hello::refused_below(peer, &error)))
            }
            _ => (None, None),
        };
        self.turn_away(env, socket, peer, answer, error);
    }

    fn on_hello(&mut self, env: &mut Env, incoming: Incoming) {
        if let Err((status, error)) = self.handshake.check_request(&incoming.hello, incoming.peer) {
            return self.refuse(env, &incoming, status, error);
        }
        let wanted = CoreIndex(incoming.hello.core.into());
        if incoming.hello.core == ANY_CORE || wanted == env.protocol.cx.index {
            return self.admit(env, incoming);
        }
        let mailbox = match self.slots.get(wanted) {
            Ok(slot) => &slot.mailbox,
            Err(error) => return self.refuse(env, &incoming, Status::NoSuchCore, Some(error)),
        };
        // A connection that cannot be handed over is dropped, since its dialler tries again.
        let handed = env.io.detach(incoming.socket).is_ok_and(|socket| {
            let handover = Handover {
                socket,
                hello: incoming.hello,
                peer: incoming.peer,
                since: env.protocol.cx.now,
            };
            mailbox.post(Box::new(Mail::Connection(handover))).is_ok()
        });
        if !handed {
            self.turn_away(env, incoming.socket, incoming.peer, None, None);
        }
    }

    /// A connection that waited for the handshake timeout is dropped: its dialler has moved on.
    pub(in crate::connection) fn on_handover(&mut self, env: &mut Env, handover: Handover) {
        let fresh =
            env.protocol.cx.now - handover.since < env.protocol.cx.settings.handshake_timeout;
        let Some(Ok(socket)) = fresh.then(|| env.io.adopt(handover.socket)) else {
            return env.protocol.cx.counters.refused_connections.add(1);
        };
        let incoming = Incoming {
            socket,
            peer: handover.peer,
            hello: handover.hello,
        };
        self.admit(env, incoming);
    }

    /// Only the peer that began a link may resume it, on the same carrier and with a later epoch.
    fn admit(&mut self, env: &mut Env, incoming: Incoming) {
        let Some(&link) = self.accepted.get(&incoming.hello.token) else {
            return self.admit_new(env, incoming);
        };
        let identity = env.io.identity(incoming.socket);
        let carrier = super::carriage(env.io.is_rdma(incoming.socket)).kind;
        let is_alike = env.protocol.cx.links.carrier(link) == Some(carrier);
        let session = self.live_session(env, link).filter(|_| is_alike);
        let Some(session) = session.filter(|session| {
            PeerIdentity::may_resume(session.identity.as_ref(), identity.as_ref())
        }) else {
            return self.refuse(env, &incoming, Status::UnknownLink, None);
        };
        if incoming.hello.epoch <= session.epoch {
            return self.turn_away(env, incoming.socket, incoming.peer, None, None);
        }
        (session.epoch, session.address) = (incoming.hello.epoch, incoming.peer);
        let next = Side::Acceptor(Some((incoming.socket, incoming.hello)));
        if let Side::Acceptor(Some((overtaken, _))) = std::mem::replace(&mut session.side, next) {
            self.close(env, overtaken, true);
        }
        self.on_connection_lost(env, link, "the peer dialled again");
    }

    fn admit_new(&mut self, env: &mut Env, incoming: Incoming) {
        let (hello, peer) = (&incoming.hello, incoming.peer);
        if hello.status != Status::New {
            return self.refuse(env, &incoming, Status::UnknownLink, None);
        }
        let carriage = super::carriage(env.io.is_rdma(incoming.socket));
        let has_room = env.protocol.cx.check_closes_are_taken();
        let link = match has_room.and_then(|()| env.protocol.add_link(Peer::Remote(peer), carriage))
        {
            Ok(link) => link,
            Err(error) => {
                let status = match error.kind() {
                    ErrorKind::Limit => Status::TooManyLinks,
                    _ => Status::ArenaFull,
                };
                return self.refuse(env, &incoming, status, Some(error));
            }
        };
        let mut session = TcpSession::new(Side::Acceptor(None), hello.token, peer);
        (session.identity, session.epoch) = (env.io.identity(incoming.socket), hello.epoch);
        self.sessions.insert(link, session);
        self.accepted.insert(hello.token, link);
        env.protocol.cx.events.push(Event::Accepted {
            link: env.protocol.cx.link_id(link),
        });
        self.welcome(env, link, incoming.socket, hello);
    }

    pub(super) fn welcome(&mut self, env: &mut Env, link: Key, socket: SocketId, theirs: &Hello) {
        let welcome = Hello {
            position: env.protocol.cx.links.restart_decoder(link),
            ..self.handshake.answer(Status::Welcome, theirs)
        };
        env.io.send_bytes(socket, welcome.encode());
        self.attach(env, link, socket, theirs, theirs.status == Status::Resume);
    }

    fn refuse(&mut self, env: &mut Env, incoming: &Incoming, status: Status, error: Option<Error>) {
        let answer = Hello {
            core: self.slots.len() as u16,
            ..self.handshake.answer(status, &incoming.hello)
        };
        self.turn_away(env, incoming.socket, incoming.peer, Some(answer), error);
    }

    /// Every refusal is counted, but only one with an `error` raises an event: an operator can do
    /// nothing about noise and silence.
    fn turn_away(
        &mut self,
        env: &mut Env,
        socket: SocketId,
        peer: SocketAddr,
        answer: Option<Hello>,
        error: Option<Error>,
    ) {
        env.protocol.cx.counters.refused_connections.add(1);
        // An error with no answer lingers too, since a TLS alert is on its way to the peer.
        if answer.is_some() || error.is_some() {
            let lingering = Lingering {
                message: answer.map(|answer| answer.encode()),
                sending: false,
                receiving: false,
            };
            self.linger(env, socket, lingering);
        } else {
            self.close(env, socket, false);
        }
        if let Some(error) = error {
            env.protocol
                .cx
                .events
                .push_if_room(Event::TurnedAway { peer, error });
        }
    }
}
