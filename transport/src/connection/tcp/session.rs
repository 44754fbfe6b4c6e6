//! A link's present connection: one send and one receive at a time, until it is lost.
//!
//! A lost connection is closed, and its operations are awaited. The link takes the next connection
//! only after that, since only then does it know how much it has received.

use std::io;
use std::net::SocketAddr;

use ringweir_engine::{Segment, Slice, SocketId};

use super::credit::add_grants;
use super::dial::Dialler;
use super::linger::Lingering;
use super::{Owner, TcpLinks};
use crate::connection::carrier::{Carrier, Env};
use crate::error::Cause;
use crate::io::{Completion, inner_error};
use crate::store::Key;
use crate::time::Time;
use crate::wire::head::Fault;
use crate::wire::hello::{Hello, Token};
use crate::{ErrorKind, Event, PeerIdentity};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// A send failed. The socket is still read, since the peer may have said why.
    WriteFailed,
    Closed,
}

struct Connection {
    socket: SocketId,
    state: State,
    sending: bool,
    /// The link fell due during the send, and has its turn after it.
    deferred: bool,
    receiving: bool,
    limits_unsent: bool,
    io_copies: bool,
    writes_credit: bool,
}

impl Connection {
    /// Once the link has a priority channel, its socket takes only a small batch that it cannot yet
    /// send, since nothing overtakes the bytes in a socket.
    #[inline(always)]
    fn limit_unsent(&mut self, env: &mut Env, link: Key) {
        let cx = &env.protocol.cx;
        if !self.limits_unsent && cx.links[link].has_priority() {
            self.limits_unsent = true;
            (env.io).limit_unsent(self.socket, cx.settings.priority_batch_bytes);
        }
    }

    /// Writes a batch of one slice with a plain call, if the driver prefers that. Returns whether
    /// nothing is left of it.
    #[inline(always)]
    fn send_now(&self, env: &mut Env, batch: &mut Vec<Slice>) -> io::Result<bool> {
        if let [only] = &mut batch[..] {
            let sent = env.io.send_now(self.socket, only);
            match sent {
                Ok(bytes) if bytes < only.len() => only.advance(bytes),
                _ => {
                    batch.pop();
                    return sent.map(|_| true);
                }
            }
        }
        Ok(false)
    }

    #[inline(never)]
    fn start_send(&mut self, env: &mut Env, link: Key, batch: &mut Vec<Slice>) {
        let cx = &env.protocol.cx;
        if self.io_copies {
            (cx.links).count_copy(link, batch.iter().map(|slice| slice.len()).sum());
        }
        self.sending = true;
        env.io.send(self.socket, std::mem::take(batch));
    }

    #[inline(always)]
    fn start_receive(&mut self, env: &mut Env, link: Key) {
        if let Some(targets) = env.protocol.cx.next_read_buffers(link) {
            self.receiving = true;
            env.io.receive(self.socket, targets);
        }
    }
}

pub(super) enum Side {
    Dialler(Dialler),
    /// Holds the peer's next connection while the last one drains.
    Acceptor(Option<(SocketId, Hello)>),
}

/// What a TCP link keeps from one connection to the next.
pub(super) struct TcpSession {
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
    /// When to give up. A new connection lifts it only by delivering something, so that a link
    /// whose connections all fail at once still ends.
    pub(super) deadline: Option<Time>,
    /// Why the last connection or attempt failed.
    pub(super) last_error: Cause,
}

impl TcpSession {
    pub(super) fn new(side: Side, token: Token, address: SocketAddr) -> TcpSession {
        TcpSession {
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
            last_error: "no answer".into(),
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.state != State::Closed)
    }

    /// For a completion: a session keeps its connection until every operation has finished.
    fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is not yet drained")
    }
}

impl Carrier for TcpLinks {
    /// Starts whichever of a send and a receive is not in flight.
    #[inline]
    fn transmit(&mut self, env: &mut Env, link: Key) {
        let Some(session) = self.sessions.get_mut(&link) else {
            return;
        };
        let connection = session.connection.as_mut();
        let Some(connection) = connection.filter(|it| it.state == State::Open) else {
            return;
        };
        connection.deferred = connection.sending;
        if !connection.sending {
            let has_batch = env.protocol.next_batch(link, &mut session.batch);
            if connection.writes_credit && add_grants(env, link, connection.socket) || has_batch {
                connection.limit_unsent(env, link);
                match connection.send_now(env, &mut session.batch) {
                    Ok(true) => _ = env.protocol.on_batch_sent(link),
                    Ok(false) => connection.start_send(env, link, &mut session.batch),
                    Err(error) => {
                        self.has_started_io = true;
                        env.protocol.on_batch_sent(link);
                        return self.on_send_failed(env, link, error);
                    }
                }
            } else {
                env.protocol.on_link_idle(link);
            }
        }
        self.has_started_io |= connection.sending | !connection.receiving;
        if !connection.receiving {
            connection.start_receive(env, link);
        }
    }

    fn on_silence(&mut self, env: &mut Env, link: Key) {
        let timeout = env.protocol.cx.settings.heartbeat_timeout;
        let key = "ringweir.link.heartbeat-timeout";
        let cause = format!("the peer was silent for {timeout:?} ({key})");
        self.on_connection_lost(env, link, cause);
    }

    fn hang_up(&mut self, env: &mut Env, link: Key, fail_frame: Option<&[u8]>) {
        let Some(session) = self.sessions.remove(&link) else {
            return;
        };
        match session.side {
            Side::Dialler(mut dialler) => self.abort_all(env, dialler.attempts.drain()),
            Side::Acceptor(next) => {
                self.accepted.remove(&session.token);
                self.abort_all(env, next.map(|(socket, _)| socket));
            }
        }
        match session.connection {
            Some(connection) if connection.state == State::Open && fail_frame.is_some() => {
                let lingering = Lingering {
                    message: fail_frame.map(<[u8]>::to_vec),
                    sending: connection.sending,
                    receiving: connection.receiving,
                };
                self.linger(env, connection.socket, lingering);
            }
            Some(connection) => self.close(env, connection.socket, false),
            None => {}
        }
    }
}

impl TcpLinks {
    /// For a link whose socket is listed, or that a caller has just found.
    pub(super) fn session(&mut self, link: Key) -> &mut TcpSession {
        self.sessions.get_mut(&link).expect("it has not hung up")
    }

    /// The link's session, unless the link is over and only its hang-up is to come.
    pub(super) fn live_session(&mut self, env: &Env, link: Key) -> Option<&mut TcpSession> {
        env.protocol
            .cx
            .links
            .peer(link)
            .and(self.sessions.get_mut(&link))
    }

    /// Makes `socket` the link's connection.
    pub(super) fn attach(
        &mut self,
        env: &mut Env,
        link: Key,
        socket: SocketId,
        theirs: &Hello,
        resumed: bool,
    ) {
        self.owners.insert(socket, Owner::Session(link));
        let resumes = self.handshake.resumes(theirs);
        let session = self.session(link);
        session.connection = Some(Connection {
            socket,
            state: State::Open,
            // An acceptor's welcome is still on its way out.
            sending: matches!(session.side, Side::Acceptor(_)),
            deferred: false,
            receiving: false,
            limits_unsent: false,
            io_copies: env.io.copies(),
            writes_credit: env.io.is_rdma(socket),
        });
        (session.resumes, session.established) = (resumes, true);
        let address = session.address;
        let negotiated = self.handshake.negotiate(theirs, address);
        if let Err(error) = env.protocol.link_up(link, negotiated, resumed) {
            env.protocol.fail_link(link, error);
        }
    }

    pub(super) fn on_session_io(&mut self, env: &mut Env, link: Key, completion: Completion) {
        match completion {
            Completion::Sent { result, slices, .. } => {
                self.on_sent(env, link, result, Some(slices))
            }
            Completion::SentBytes { result, .. } => self.on_sent(env, link, result, None),
            Completion::Received {
                result, targets, ..
            } => self.on_received(env, link, result, targets),
            _ => unreachable!("a session only sends and receives"),
        }
    }

    /// `batch` is `None` for the welcome.
    fn on_sent(
        &mut self,
        env: &mut Env,
        link: Key,
        result: io::Result<()>,
        batch: Option<Vec<Slice>>,
    ) {
        let session = self.session(link);
        if std::mem::take(&mut session.connection().deferred) || batch.is_none() {
            env.protocol.cx.links.wake(link);
        }
        if let Some(batch) = batch {
            session.batch = batch;
            env.protocol.on_batch_sent(link);
        }
        let connection = session.connection();
        connection.sending = false;
        match result {
            _ if connection.state == State::Closed => self.on_drained(env, link),
            Ok(()) => {}
            Err(error) => self.on_send_failed(env, link, error),
        }
    }

    #[cold]
    fn on_send_failed(&mut self, env: &mut Env, link: Key, error: io::Error) {
        match self.session(link).connection() {
            connection if connection.receiving => connection.state = State::WriteFailed,
            _ => self.on_connection_lost(env, link, error),
        }
    }

    fn on_received(
        &mut self,
        env: &mut Env,
        link: Key,
        result: io::Result<usize>,
        targets: Vec<Segment>,
    ) {
        let session = self.sessions.get_mut(&link).expect("it has not hung up");
        let connection = session.connection();
        connection.receiving = false;
        let bytes = match result {
            Ok(bytes @ 1..) if connection.state != State::Closed => bytes,
            result => {
                env.protocol.cx.links.return_buffers(link, targets);
                if let Some(error) = result.as_ref().err().and_then(inner_error) {
                    return env.protocol.fail_link(link, error);
                }
                return match result {
                    _ if connection.state == State::Closed => self.on_drained(env, link),
                    Ok(_) => self.on_connection_lost(env, link, "the peer closed the connection"),
                    Err(error) => self.on_connection_lost(env, link, error),
                };
            }
        };
        self.more_to_read |= matches!(&targets[..], [head] if head.spare_len() == 0);
        if connection.io_copies {
            env.protocol.cx.links.count_copy(link, bytes);
        }
        match env.protocol.on_received(link, targets, bytes) {
            Ok(()) => connection.start_receive(env, link),
            Err(Fault::Corrupt) => {
                env.protocol.cx.counters.checksum_failures.add(1);
                self.on_connection_lost(env, link, "a checksum did not match");
            }
            Err(Fault::Fatal(error)) => env.protocol.fail_link(link, error),
        }
    }

    /// Gives up the link's connection, if it has one, and prepares for the next.
    pub(super) fn on_connection_lost(&mut self, env: &mut Env, link: Key, cause: impl Into<Cause>) {
        let Some(session) = self.sessions.get_mut(&link) else {
            return;
        };
        if session.is_up() {
            session.connection().state = State::Closed;
            env.io.close(session.connection().socket, true);
            session.last_error = cause.into();
            let (peer, cause) = (session.address, &session.last_error);
            tracing::debug!(link = link.stamp, %peer, %cause, "connection lost");
            if env.protocol.cx.links.made_progress(link) {
                session.deadline = None;
            }
            env.protocol.cx.links.set_down(link);
            env.protocol.on_link_idle(link);
            match env.protocol.cx.settings.resume_timeout {
                Some(timeout) if session.resumes => {
                    if let (None, Side::Dialler(dialler)) = (session.deadline, &mut session.side) {
                        dialler.attempts.reset_backoff();
                    }
                    let deadline = session
                        .deadline
                        .get_or_insert(env.protocol.cx.now + timeout);
                    self.timers.set(*deadline, link);
                    // A link that was closing may just have ended.
                    if env.protocol.cx.links.peer(link).is_some() {
                        let what = format!("the link to {peer} lost its connection: {cause}");
                        env.protocol.cx.events.push_if_room(Event::Interrupted {
                            link: env.protocol.cx.link_id(link),
                            error: cause.error(ErrorKind::LinkLost, what),
                        });
                    }
                }
                _ => {
                    let what = format!("the link to {peer} was lost: {cause}. Resumption is off");
                    env.protocol
                        .fail_link(link, cause.error(ErrorKind::LinkLost, what));
                }
            }
        }
        self.on_drained(env, link);
    }

    /// Goes on to the next connection once the kernel has returned all that the last one had.
    fn on_drained(&mut self, env: &mut Env, link: Key) {
        let connection = &mut self.session(link).connection;
        if let Some(connection) = connection.take_if(|it| !it.sending && !it.receiving) {
            self.owners.remove(&connection.socket);
        }
        let session = self.live_session(env, link);
        let Some(session) = session.filter(|session| session.connection.is_none()) else {
            return;
        };
        match &mut session.side {
            Side::Dialler(_) => self.dial_later(env, link),
            Side::Acceptor(next) => {
                if let Some((socket, hello)) = next.take() {
                    self.welcome(env, link, socket, &hello);
                }
            }
        }
    }

    pub(super) fn on_session_deadline(&mut self, env: &mut Env, link: Key) {
        let (now, settings) = (env.protocol.cx.now, &env.protocol.cx.settings);
        let Some(session) = self.live_session(env, link).filter(|it| !it.is_up()) else {
            return;
        };
        if session.deadline.is_none_or(|deadline| now < deadline) {
            return self.on_dial_deadline(env, link);
        }
        let (address, cause) = (session.address, &session.last_error);
        let error = match &session.side {
            Side::Dialler(dialler) if !session.established => {
                let (target, timeout) = (dialler.dial.target(), settings.connect_timeout);
                let message = format!(
                    "cannot reach {target} within {timeout:?} (ringweir.link.connect-timeout): \
                     {cause}. Check the address, and that the peer listens there"
                );
                cause.error(ErrorKind::Unreachable, message)
            }
            _ => {
                let timeout = settings.resume_timeout.unwrap_or_default();
                let message = format!(
                    "the link to {address} was lost, and not resumed within {timeout:?} \
                     (ringweir.link.resume-timeout): {cause}"
                );
                cause.error(ErrorKind::LinkLost, message)
            }
        };
        env.protocol.fail_link(link, error);
    }
}
