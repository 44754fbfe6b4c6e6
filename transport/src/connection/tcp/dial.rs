//! The dialling end of a handshake, and its retries. Only this end ever dials again.

use std::fmt::Display;
use std::time::Duration;

use ringweir_engine::SocketId;

use super::session::{Side, TcpSession};
use super::{Owner, TcpLinks, hello, read_hello};
use crate::connection::address::Dial;
use crate::connection::carrier::Env;
use crate::io::{Completion, is_refusal};
use crate::protocol::Peer;
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{Greeting, HELLO_BYTES, Hello, Status, Token};
use crate::{Error, Event, PeerIdentity};

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Step {
    Idle,
    BackingOff { until: Time },
    Connecting { socket: SocketId, until: Time },
}

pub(super) struct Dialler {
    dial: Dial,
    core: u16,
    step: Step,
    failures: u32,
    /// The node that welcomed this link.
    peer_node: Option<Token>,
}

impl Dialler {
    pub(super) fn attempt(&self) -> Option<SocketId> {
        match self.step {
            Step::Connecting { socket, .. } => Some(socket),
            _ => None,
        }
    }

    pub(super) fn reset_backoff(&mut self) {
        self.failures = 0;
    }

    /// The first retry is at once, and later waits double. The token takes up to half off each, so
    /// that links that broke together do not dial together.
    fn backoff(&self, token: &Token) -> Duration {
        let Some(doublings) = self.failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        let full = (FIRST_BACKOFF * (1 << doublings.min(16))).min(LONGEST_BACKOFF);
        full - full * u32::from(token[doublings as usize % token.len()]) / 512
    }
}

impl TcpSession {
    fn dialler(&mut self) -> &mut Dialler {
        let Side::Dialler(dialler) = &mut self.side else {
            unreachable!("only a dialler makes attempts")
        };
        dialler
    }
}

impl TcpLinks {
    pub(in crate::connection) fn dial(&mut self, env: &mut Env, dial: Dial) -> Result<Key, Error> {
        let address = dial.addresses[0];
        let core = hello::wanted_core(dial.core)?;
        let failed = |error| Error::host(format_args!("dial {address}"), error);
        let token = env.io.random().map_err(failed)?;
        let socket = match env.io.connect(address, dial.server_name.as_deref()) {
            Ok(socket) => Some(socket),
            // With more addresses this is no error, since the host may lack only IPv6.
            Err(_) if dial.addresses.len() > 1 => None,
            Err(error) => return Err(failed(error)),
        };
        let link = env
            .protocol
            .add_link(Peer::Remote(address), super::CARRIAGE);
        if let (Err(_), Some(socket)) = (&link, socket) {
            env.io.close(socket, true);
        }
        let link = link?;
        let dialler = Dialler {
            dial,
            core,
            step: Step::Idle,
            failures: 0,
            peer_node: None,
        };
        let mut session = TcpSession::new(Side::Dialler(dialler), token, address);
        let deadline = env.protocol.cx.now + env.protocol.cx.settings.connect_timeout;
        session.deadline = Some(deadline);
        self.timers.set(deadline, link);
        self.sessions.insert(link, session);
        match socket {
            Some(socket) => self.begin_attempt(env, link, socket),
            None => self.dial_later(env, link),
        }
        Ok(link)
    }

    fn begin_attempt(&mut self, env: &Env, link: Key, socket: SocketId) {
        let until = env.protocol.cx.now + env.protocol.cx.settings.handshake_timeout;
        let session = self.session(link);
        session.epoch += 1;
        session.dialler().step = Step::Connecting { socket, until };
        self.owners.insert(socket, Owner::Attempt(link));
        self.timers.set(until, link);
    }

    pub(super) fn dial_later(&mut self, env: &Env, link: Key) {
        let session = self.session(link);
        let (token, established) = (session.token, session.established);
        let dialler = session.dialler();
        let until = env.protocol.cx.now + dialler.backoff(&token);
        dialler.step = Step::BackingOff { until };
        dialler.failures += 1;
        if !established {
            let addresses = &dialler.dial.addresses;
            session.address = addresses[dialler.failures as usize % addresses.len()];
        }
        self.timers.set(until, link);
    }

    pub(super) fn on_dial_deadline(&mut self, env: &mut Env, link: Key) {
        let session = self.session(link);
        let Side::Dialler(dialler) = &session.side else {
            return;
        };
        match dialler.step {
            Step::BackingOff { until } if until <= env.protocol.cx.now => {
                let server_name = dialler.dial.server_name.as_deref();
                match env.io.connect(session.address, server_name) {
                    Ok(socket) => self.begin_attempt(env, link, socket),
                    Err(error) => self.retry(env, link, error),
                }
            }
            Step::Connecting { until, .. } if until <= env.protocol.cx.now => {
                let cause = "no answer within ringweir.link.handshake-timeout";
                self.retry(env, link, cause);
            }
            _ => {}
        }
    }

    fn retry(&mut self, env: &mut Env, link: Key, cause: impl Display) {
        let session = self.session(link);
        session.last_error = cause.to_string();
        if let Some(socket) = session.dialler().attempt() {
            self.close(env, socket, true);
        }
        self.dial_later(env, link);
    }

    pub(super) fn on_attempt_io(&mut self, env: &mut Env, link: Key, completion: Completion) {
        let Some(session) = self.live_session(env, link) else {
            return;
        };
        let address = session.address;
        let result = match completion {
            Completion::Connected { socket, result } => {
                result.map(|()| self.send_hello(env, link, socket))
            }
            Completion::SentBytes {
                socket,
                result,
                bytes,
            } => result.map(|()| env.io.receive_bytes(socket, bytes, HELLO_BYTES)),
            Completion::ReceivedBytes { result: Ok(0), .. } => {
                let cause = "the peer closed the connection during the handshake";
                return self.retry(env, link, cause);
            }
            Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            } => result.map(|_| self.on_answer_bytes(env, link, socket, bytes)),
            _ => unreachable!("a handshake uses no segment"),
        };
        match result {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => {
                let error = hello::failed_tls(address, &error);
                env.protocol.fail_link(link, error);
            }
            Err(error) => self.retry(env, link, error),
        }
    }

    fn send_hello(&mut self, env: &mut Env, link: Key, socket: SocketId) {
        let session = self.session(link);
        let status = if session.established {
            Status::Resume
        } else {
            Status::New
        };
        let (core, token, epoch) = (session.dialler().core, session.token, session.epoch);
        let hello = Hello {
            core,
            position: env.protocol.cx.links.restart_decoder(link),
            ..self.handshake.hello(status, token, epoch)
        };
        env.io.send_bytes(socket, hello.encode());
    }

    fn on_answer_bytes(&mut self, env: &mut Env, link: Key, socket: SocketId, bytes: Vec<u8>) {
        let session = self.session(link);
        let error = match read_hello(env, socket, bytes) {
            Greeting::Incomplete => return,
            // A request for an answer is this end's own: TCP lets a socket connect to itself while
            // nothing listens on a local port.
            Greeting::Hello(theirs) if hello::is_request(&theirs) => {
                return self.retry(env, link, "nothing listens there");
            }
            Greeting::Hello(theirs) => match self.on_answer(env, link, socket, &theirs) {
                Ok(()) => return,
                Err(error) => error,
            },
            Greeting::Tls => hello::speaks_tls(session.address),
            Greeting::Foreign if !session.established => hello::is_foreign(session.address),
            Greeting::Foreign | Greeting::Damaged => {
                return self.retry(env, link, "the answer to the handshake was damaged");
            }
        };
        env.protocol.fail_link(link, error);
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
        self.handshake
            .check_answer(theirs, session.address, sent, known_node)?;
        let identity = env.io.identity(socket);
        if !resumed {
            session.identity = identity;
        } else if !PeerIdentity::may_resume(session.identity.as_ref(), identity.as_ref()) {
            return Err(Error::protocol("it came back with another certificate"));
        }
        let dialler = session.dialler();
        (dialler.step, dialler.core) = (Step::Idle, theirs.core);
        dialler.peer_node = Some(theirs.node);
        if !resumed {
            session.deadline = None;
            env.protocol.cx.events.push(Event::Connected {
                link: env.protocol.cx.link_id(link),
            });
        }
        self.attach(env, link, socket, theirs, resumed);
        Ok(())
    }
}
