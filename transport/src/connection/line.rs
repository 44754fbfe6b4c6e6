//! A link's present connection: one send and one receive at a time, until it is lost.
//!
//! A lost connection is closed, and its operations are awaited. Only then does the link know its
//! position, and only then does it take the next connection.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;

use ringweir_engine::{Segment, Slice, SocketId};

use super::dial::Dialler;
use super::parting::Parting;
use super::{Connections, Owner};
use crate::medium::Done;
use crate::protocol::{Fault, Terms};
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{CHECKSUMS, Hello, RESUMPTION, Token};
use crate::{Error, ErrorKind, PeerIdentity};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Sound,
    /// A send failed. What the peer sent before that may say why, so it is still read.
    Unwritable,
    Closed,
}

struct Connection {
    socket: SocketId,
    health: Health,
    sending: bool,
    /// The link fell due during the send, and has its turn after it.
    deferred: bool,
    receiving: bool,
}

pub(super) enum Side {
    Dialler(Dialler),
    /// Holds the peer's next connection while the last one drains.
    Acceptor(Option<(SocketId, Hello)>),
}

pub(super) struct Line {
    connection: Option<Connection>,
    batch: Vec<Slice>,
    pub(super) side: Side,
    pub(super) token: Token,
    pub(super) epoch: u64,
    pub(super) address: SocketAddr,
    pub(super) identity: Option<PeerIdentity>,
    resumes: bool,
    /// It has had a connection.
    pub(super) established: bool,
    /// When to give up. It stands until a connection has proved itself by delivering something.
    pub(super) deadline: Option<Time>,
    /// Why the last connection or attempt failed.
    pub(super) trouble: String,
}

impl Line {
    pub(super) fn new(side: Side, token: Token, address: SocketAddr) -> Line {
        Line {
            connection: None,
            batch: Vec::with_capacity(64),
            side,
            token,
            epoch: 0,
            address,
            identity: None,
            resumes: false,
            established: false,
            deadline: None,
            trouble: "no answer".to_owned(),
        }
    }

    fn is_up(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.health != Health::Closed)
    }
}

impl Connections {
    /// The link's line, unless the link is over and only its hang-up is to come.
    pub(super) fn live_line(&mut self, link: Key) -> Option<&mut Line> {
        self.protocol.peer(link).and(self.lines.get_mut(&link))
    }

    /// Makes `socket` the link's connection. `sending` says that the welcome is on its way out.
    pub(super) fn start_line(
        &mut self,
        link: Key,
        socket: SocketId,
        theirs: &Hello,
        sending: bool,
        resumed: bool,
    ) {
        let features = self.features();
        let line = self.lines.get_mut(&link).expect("the link has a line");
        line.connection = Some(Connection {
            socket,
            health: Health::Sound,
            sending,
            deferred: false,
            receiving: false,
        });
        line.resumes = features & theirs.optional_features & RESUMPTION != 0;
        line.established = true;
        self.owners.insert(socket, Owner::Line(link));
        let terms = Terms {
            address: Some(line.address),
            peer_position: theirs.position,
            peer_head_bytes: theirs.head_bytes as usize,
            checksums: (features | theirs.optional_features) & CHECKSUMS != 0,
        };
        if let Err(error) = self.protocol.link_up(link, terms, resumed) {
            self.protocol.fail_link(link, error);
        }
    }

    /// Starts whichever of a send and a receive is not in flight. False if the link has no line.
    pub(super) fn serve_line(&mut self, link: Key) -> bool {
        let Some(line) = self.lines.get_mut(&link) else {
            return false;
        };
        let Some(connection) = line
            .connection
            .as_mut()
            .filter(|connection| connection.health == Health::Sound)
        else {
            return true;
        };
        connection.deferred = connection.sending;
        if !connection.sending {
            if self.protocol.next_batch(link, &mut line.batch) {
                if self.medium_copies {
                    self.protocol
                        .count_copy(link, line.batch.iter().map(|slice| slice.len()).sum());
                }
                connection.sending = true;
                self.medium
                    .send(connection.socket, std::mem::take(&mut line.batch));
            } else {
                self.protocol.on_link_idle(link);
            }
        }
        if !connection.receiving
            && let Some(targets) = self.protocol.lend_targets(link)
        {
            connection.receiving = true;
            self.medium.receive(connection.socket, targets);
        }
        true
    }

    pub(super) fn on_line_done(&mut self, link: Key, done: Done) {
        match done {
            Done::Sent { result, slices, .. } => self.on_sent(link, result, Some(slices)),
            Done::SentBytes { result, .. } => self.on_sent(link, result, None),
            Done::Received {
                result, targets, ..
            } => self.on_received(link, result, targets),
            _ => unreachable!("a line only sends and receives"),
        }
    }

    fn on_sent(&mut self, link: Key, result: io::Result<()>, batch: Option<Vec<Slice>>) {
        let line = self
            .lines
            .get_mut(&link)
            .expect("a socket's line is listed");
        let connection = line
            .connection
            .as_mut()
            .expect("a line keeps a socket until it is drained");
        connection.sending = false;
        if std::mem::take(&mut connection.deferred) {
            self.protocol.wake_link(link);
        }
        match batch {
            Some(batch) => {
                line.batch = batch;
                self.protocol.on_batch_sent(link);
            }
            None => self.protocol.wake_link(link),
        }
        match result {
            _ if connection.health == Health::Closed => self.on_drained(link),
            Ok(()) => {}
            Err(_) if connection.receiving => connection.health = Health::Unwritable,
            Err(error) => self.lose(link, error),
        }
    }

    fn on_received(&mut self, link: Key, result: io::Result<usize>, targets: Vec<Segment>) {
        let line = self
            .lines
            .get_mut(&link)
            .expect("a socket's line is listed");
        let connection = line
            .connection
            .as_mut()
            .expect("a line keeps a socket until it is drained");
        connection.receiving = false;
        let bytes = match result {
            Ok(bytes @ 1..) if connection.health != Health::Closed => bytes,
            result => {
                self.protocol.take_back_targets(link, targets);
                return match result {
                    _ if connection.health == Health::Closed => self.on_drained(link),
                    Ok(_) => self.lose(link, "the peer closed the connection"),
                    Err(error) => self.lose(link, error),
                };
            }
        };
        self.more_to_read |= matches!(&targets[..], [head] if head.spare_len() == 0);
        if self.medium_copies {
            self.protocol.count_copy(link, bytes);
        }
        match self.protocol.on_received(link, targets, bytes) {
            Ok(()) => {
                if let Some(targets) = self.protocol.lend_targets(link) {
                    connection.receiving = true;
                    self.medium.receive(connection.socket, targets);
                }
            }
            Err(Fault::Corrupt) => {
                self.protocol.counters.checksum_failures.add(1);
                self.lose(link, "a checksum did not match");
            }
            Err(Fault::Fatal(error)) => self.protocol.fail_link(link, error),
        }
    }

    pub(super) fn on_silence(&mut self, link: Key) {
        let timeout = self.protocol.settings.heartbeat_timeout;
        self.lose(
            link,
            format_args!("the peer was silent for {timeout:?} (ringweir.link.heartbeat-timeout)"),
        );
    }

    /// Gives up the link's connection, if it has one, and makes way for the next.
    pub(super) fn lose(&mut self, link: Key, cause: impl Display) {
        let Some(line) = self.lines.get_mut(&link) else {
            return;
        };
        if let Some(connection) = line
            .connection
            .as_mut()
            .filter(|connection| connection.health != Health::Closed)
        {
            connection.health = Health::Closed;
            self.medium.close(connection.socket, true);
            line.trouble = cause.to_string();
            tracing::debug!(link = link.stamp, peer = %line.address, cause = line.trouble, "connection lost");
            if self.protocol.is_proved(link) {
                line.deadline = None;
            }
            self.protocol.link_down(link);
            self.protocol.on_link_idle(link);
            match self
                .protocol
                .settings
                .resume_timeout
                .filter(|_| line.resumes)
            {
                Some(timeout) => {
                    if let (None, Side::Dialler(dialler)) = (line.deadline, &mut line.side) {
                        dialler.forget_failures();
                    }
                    self.timers.set(
                        *line.deadline.get_or_insert(self.protocol.now + timeout),
                        link,
                    );
                }
                None => {
                    let message = format!(
                        "the link to {} was lost: {}. Resumption is off",
                        line.address, line.trouble
                    );
                    self.protocol
                        .fail_link(link, Error::new(ErrorKind::LinkLost, message));
                }
            }
        }
        self.on_drained(link);
    }

    /// Goes on to the next connection once the kernel has handed back all that the last one had.
    fn on_drained(&mut self, link: Key) {
        let line = self.lines.get_mut(&link).expect("the link has a line");
        if let Some(connection) = line
            .connection
            .take_if(|connection| !connection.sending && !connection.receiving)
        {
            self.owners.remove(&connection.socket);
        }
        let Some(line) = self
            .live_line(link)
            .filter(|line| line.connection.is_none())
        else {
            return;
        };
        match &mut line.side {
            Side::Dialler(_) => self.dial_later(link),
            Side::Acceptor(next) => {
                if let Some((socket, hello)) = next.take() {
                    self.welcome(link, socket, &hello);
                }
            }
        }
    }

    pub(super) fn on_line_deadline(&mut self, link: Key) {
        let (now, settings) = (self.protocol.now, self.protocol.settings.clone());
        let Some(line) = self.live_line(link).filter(|line| !line.is_up()) else {
            return;
        };
        if line.deadline.is_none_or(|deadline| now < deadline) {
            return self.on_dial_deadline(link);
        }
        let (address, trouble) = (line.address, &line.trouble);
        let error = if line.established {
            let timeout = settings.resume_timeout.unwrap_or_default();
            let what =
                format!("the link to {address} was lost, and not resumed within {timeout:?}");
            Error::new(
                ErrorKind::LinkLost,
                format!("{what} (ringweir.link.resume-timeout): {trouble}"),
            )
        } else {
            let what = format!(
                "cannot reach {address} within {:?} (ringweir.link.connect-timeout)",
                settings.connect_timeout
            );
            Error::new(
                ErrorKind::Unreachable,
                format!("{what}: {trouble}. Check the address, and that the peer listens there"),
            )
        };
        self.protocol.fail_link(link, error);
    }

    pub(super) fn end_line(&mut self, line: Line, farewell: Option<Vec<u8>>) {
        let waiting = match line.side {
            Side::Dialler(dialler) => dialler.attempt(),
            Side::Acceptor(next) => {
                self.accepted.remove(&line.token);
                next.map(|(socket, _)| socket)
            }
        };
        if let Some(socket) = waiting {
            self.close(socket, true);
        }
        match line.connection {
            Some(Connection {
                socket,
                health: Health::Sound,
                sending,
                receiving,
                ..
            }) if farewell.is_some() => {
                self.part(
                    socket,
                    Parting {
                        last_word: farewell,
                        sending,
                        receiving,
                    },
                );
            }
            Some(connection) => self.close(connection.socket, false),
            None => {}
        }
    }
}
