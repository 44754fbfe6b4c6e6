//! The accepting end of a handshake. Until it is welcomed, a connection takes no segment.

use std::net::SocketAddr;

use ringweir_engine::SocketId;

use super::line::{Line, Side};
use super::parting::Parting;
use super::{Connections, Mail, Owner, terms};
use crate::medium::{Done, Parcel, is_refusal};
use crate::protocol::Peer;
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{ANY_CORE, Greeting, HELLO_BYTES, Hello, Status, Token};
use crate::{CoreIndex, Error, ErrorKind, Event};

impl Connections {
    pub(super) fn on_accepted(&mut self, socket: SocketId, peer: SocketAddr) {
        self.owners.insert(socket, Owner::Stranger { peer });
        self.strangers.0.push_back((
            self.protocol.now + self.protocol.settings.handshake_timeout,
            socket,
        ));
        self.medium.receive_bytes(socket, Vec::new(), HELLO_BYTES);
        self.drop_overdue();
    }

    pub(super) fn on_stranger_done(&mut self, peer: SocketAddr, done: Done) {
        let Done::ReceivedBytes {
            socket,
            result,
            bytes,
        } = done
        else {
            unreachable!("a stranger is only read")
        };
        let greeting = matches!(result, Ok(1..)).then(|| Hello::decode(&bytes));
        if greeting == Some(Greeting::Incomplete) {
            let missing = HELLO_BYTES - bytes.len();
            return self.medium.receive_bytes(socket, bytes, missing);
        }
        self.strangers.remove(socket);
        self.owners.remove(&socket);
        match (greeting, result) {
            (Some(Greeting::Hello(hello)), _) => self.on_hello(socket, hello, peer),
            (Some(Greeting::Tls), _) => {
                let answer = self.hello(Status::NotAHello, Token::default(), 0);
                self.turn_away(socket, Some(answer), peer, Some(terms::speaks_tls(peer)));
            }
            (_, Err(error)) if is_refusal(&error) => {
                self.turn_away(socket, None, peer, Some(terms::failed_tls(peer, &error)))
            }
            _ => self.turn_away(socket, None, peer, None),
        }
    }

    fn on_hello(&mut self, socket: SocketId, hello: Hello, peer: SocketAddr) {
        if let Some((status, error)) = self.mismatch(&hello, peer) {
            return self.refuse(socket, &hello, peer, status, Some(error));
        }
        // A later version may ask for something new, and must hear that this one lacks it.
        if !matches!(hello.status, Status::New | Status::Resume) {
            return self.refuse(socket, &hello, peer, Status::FeatureMismatch, None);
        }
        let wanted = CoreIndex(hello.core.into());
        if hello.core == ANY_CORE || wanted == self.protocol.index {
            return self.admit(socket, hello, peer);
        }
        if let Err(error) = self.node.seat(wanted) {
            return self.refuse(socket, &hello, peer, Status::NoSuchCore, Some(error));
        }
        // A connection that cannot be handed over is dropped, and its dialler tries again.
        let since = self.protocol.now;
        let handed = self.medium.detach(socket).is_ok_and(|parcel| {
            self.node.seats[wanted.0]
                .mailbox
                .post(Box::new(Mail::Connection {
                    parcel,
                    hello,
                    peer,
                    since,
                }))
                .is_ok()
        });
        if !handed {
            self.turn_away(socket, None, peer, None);
        }
    }

    pub(super) fn on_handed_over(
        &mut self,
        parcel: Parcel,
        hello: Hello,
        peer: SocketAddr,
        since: Time,
    ) {
        let fresh = self.protocol.now - since < self.protocol.settings.handshake_timeout;
        match fresh.then(|| self.medium.adopt(parcel)) {
            Some(Ok(socket)) => self.admit(socket, hello, peer),
            _ => self.protocol.counters.refused_connections.add(1),
        }
    }

    fn admit(&mut self, socket: SocketId, hello: Hello, peer: SocketAddr) {
        let identity = self.medium.identity(socket);
        let link = match self.accepted.get(&hello.token).copied() {
            Some(link)
                if self
                    .live_line(link)
                    .is_some_and(|line| line.identity == identity) =>
            {
                link
            }
            None if hello.status == Status::New => match self
                .protocol
                .check_events_are_taken()
                .and_then(|()| self.protocol.add_link(Peer::Remote(peer)))
            {
                Ok(link) => {
                    let mut line = Line::new(Side::Acceptor(None), hello.token, peer);
                    (line.identity, line.epoch) = (identity, hello.epoch);
                    self.lines.insert(link, line);
                    self.accepted.insert(hello.token, link);
                    self.protocol.raise(Event::Accepted {
                        link: self.protocol.link_id(link),
                    });
                    return self.welcome(link, socket, &hello);
                }
                Err(error) => {
                    let status = if error.kind() == ErrorKind::Limit {
                        Status::TooManyLinks
                    } else {
                        Status::ArenaFull
                    };
                    return self.refuse(socket, &hello, peer, status, Some(error));
                }
            },
            _ => return self.refuse(socket, &hello, peer, Status::UnknownLink, None),
        };
        let line = self.lines.get_mut(&link).expect("the line is alive");
        if hello.epoch <= line.epoch {
            return self.turn_away(socket, None, peer, None);
        }
        (line.epoch, line.address) = (hello.epoch, peer);
        if let Side::Acceptor(Some((overtaken, _))) =
            std::mem::replace(&mut line.side, Side::Acceptor(Some((socket, hello))))
        {
            self.close(overtaken, true);
        }
        self.lose(link, "the peer dialled again");
    }

    pub(super) fn welcome(&mut self, link: Key, socket: SocketId, theirs: &Hello) {
        let position = self.protocol.restart_intake(link);
        let welcome = Hello {
            position,
            ..self.hello(Status::Welcome, theirs.token, theirs.epoch)
        };
        self.medium.send_bytes(socket, welcome.encode());
        self.start_line(link, socket, theirs, true, theirs.status == Status::Resume);
    }

    fn refuse(
        &mut self,
        socket: SocketId,
        theirs: &Hello,
        peer: SocketAddr,
        status: Status,
        error: Option<Error>,
    ) {
        let answer = Hello {
            core: self.node.seats.len() as u16,
            ..self.hello(status, theirs.token, theirs.epoch)
        };
        self.turn_away(socket, Some(answer), peer, error);
    }

    /// Noise and silence are only counted. The user hears of a peer that an operator could help.
    fn turn_away(
        &mut self,
        socket: SocketId,
        answer: Option<Hello>,
        peer: SocketAddr,
        error: Option<Error>,
    ) {
        self.protocol.counters.refused_connections.add(1);
        // A peer that failed TLS has no answer from here, but an alert is on its way to it.
        if answer.is_some() || error.is_some() {
            let parting = Parting {
                last_word: answer.map(|answer| answer.encode()),
                sending: false,
                receiving: false,
            };
            self.part(socket, parting);
        } else {
            self.close(socket, false);
        }
        if let Some(error) = error {
            self.protocol
                .raise_if_heeded(Event::TurnedAway { peer, error });
        }
    }
}
