//! The dialling end of a handshake. It tries until a listener answers, and never again after that.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{OwnRing, UnixConnection};

use super::greeting::{self, Opening, Received};
use super::{CARRIAGE, IpcLinks, Owner, Timer};
use crate::connection::carrier::Env;
use crate::connection::{Dial, hello};
use crate::error::Cause;
use crate::protocol::Peer;
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::{Hello, Status, Token};
use crate::{Address, Error, ErrorKind, Event};

const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const LONGEST_BACKOFF: Duration = Duration::from_millis(50);

pub(super) struct Dialler {
    path: Arc<str>,
    hello: Hello,
    deadline: Time,
    backoff: Duration,
    attempt: Option<(Opening, OwnRing)>,
    last_error: Cause,
    /// It ends the link at the next poll, since the caller of `connect` must get a live one.
    refusal: Option<Error>,
}

impl Dialler {
    fn address(&self) -> Address {
        Address::Ipc(self.path.clone())
    }
}

impl IpcLinks {
    pub(in crate::connection) fn dial(&mut self, env: &mut Env, dial: Dial) -> Result<Key, Error> {
        let path = dial.name.expect("an address for shared memory has a path");
        let address = Address::Ipc(path.clone());
        UnixConnection::check_path(&path)
            .map_err(|error| Error::usage(format!("cannot dial {address}: {error}")))?;
        let mut hello = self.handshake.hello(Status::New, Token::default(), 0);
        (hello.core, hello.label) = (hello::wanted_core(dial.core)?, dial.label);
        // The heap comes first, since channels can be written to before the link is up.
        super::make_heap(env.protocol)?;
        let link = env.protocol.add_link(Peer::Process(None), CARRIAGE);
        let link = link.inspect_err(|_| self.release_heap_if_unused(env))?;
        let cx = &mut env.protocol.cx;
        cx.links.set_path(link, path.clone());
        let dialler = Dialler {
            path,
            hello,
            deadline: cx.now + cx.settings.connect_timeout,
            backoff: FIRST_BACKOFF,
            attempt: None,
            last_error: "no answer".into(),
            refusal: None,
        };
        self.timers.set(dialler.deadline, Timer::Dial(link));
        self.diallers.insert(link, dialler);
        self.on_dial_timer(env, link);
        Ok(link)
    }

    pub(super) fn on_dial_timer(&mut self, env: &mut Env, link: Key) {
        let (key, cx) = (self.new_socket_key(), &env.protocol.cx);
        let Some(dialler) = self.diallers.get_mut(&link) else {
            return;
        };
        if let Some(error) = dialler.refusal.take() {
            return env.protocol.fail_link(link, error);
        }
        let address = dialler.address();
        if cx.now >= dialler.deadline {
            let message = format!(
                "cannot reach {address} within {:?} (ringweir.link.connect-timeout): {}. \
                 Check the path, and that the peer listens there",
                cx.settings.connect_timeout, dialler.last_error
            );
            let error = dialler.last_error.error(ErrorKind::Unreachable, message);
            return env.protocol.fail_link(link, error);
        }
        let mut connect = || {
            let socket = UnixConnection::connect(&dialler.path)?;
            let peer = socket.peer()?;
            let opening = Opening {
                key,
                socket: Arc::new(socket),
                peer,
                // Anyone may be listening at a path, so a stranger gets copies of what is meant for it.
                lends: env.protocol.cx.settings.ipc_users.admits(&peer),
            };
            let (own, ring) = OwnRing::new()?;
            opening.send(env, &dialler.hello, ring)?;
            env.io.watch(opening.socket.as_fd(), key)?;
            io::Result::Ok((opening, own))
        };
        match connect() {
            Ok(attempt) => {
                (dialler.attempt, dialler.last_error) = (Some(attempt), "no answer".into());
                self.sockets.insert(key, Owner::Attempt(link));
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let message = format!(
                    "this user may not connect to {address}: {error}. Check the folder's \
                     permissions, and the listener's ringweir.ipc.allowed-users"
                );
                dialler.refusal = Some(Cause::from(error).error(ErrorKind::Rejected, message));
                self.timers.set(env.protocol.cx.now, Timer::Dial(link));
            }
            Err(error) => self.dial_later(env, link, error),
        }
    }

    fn dial_later(&mut self, env: &mut Env, link: Key, cause: io::Error) {
        let mut dialler = self.diallers.remove(&link).expect("it has not hung up");
        self.end_attempt(env, &mut dialler);
        self.timers
            .set(env.protocol.cx.now + dialler.backoff, Timer::Dial(link));
        dialler.backoff = (2 * dialler.backoff).min(LONGEST_BACKOFF);
        dialler.last_error = cause.into();
        self.diallers.insert(link, dialler);
    }

    pub(super) fn end_attempt(&mut self, env: &mut Env, dialler: &mut Dialler) {
        if let Some((opening, _)) = dialler.attempt.take() {
            env.io.unwatch(opening.socket.as_fd());
            self.sockets.remove(&opening.key);
        }
    }

    pub(super) fn on_attempt_readable(&mut self, env: &mut Env, link: Key) {
        let dialler = &self.diallers[&link];
        let Some((opening, _)) =
            (dialler.attempt.as_ref()).filter(|_| env.protocol.cx.links.peer(link).is_some())
        else {
            return;
        };
        let result = match greeting::receive(&opening.socket, true) {
            Ok(None) => Ok(()),
            Ok(Some(answer)) => self.on_answer(env, link, answer),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(hello::is_foreign(dialler.address()))
            }
            // The listener has taken the link, so another attempt would make a second.
            Err(error) if UnixConnection::lacks_descriptors(&error) => {
                Err(greeting::not_taken(error))
            }
            Err(error) => return self.dial_later(env, link, error),
        };
        if let Err(error) = result {
            env.protocol.fail_link(link, error);
        }
    }

    fn on_answer(&mut self, env: &mut Env, link: Key, answer: Received) -> Result<(), Error> {
        let dialler = self.diallers.get_mut(&link).expect("it has not hung up");
        let (address, sent) = (
            dialler.address(),
            (dialler.hello.token, dialler.hello.epoch),
        );
        if answer.hello.status == Status::Other && !answer.reason.is_empty() {
            let message = format!("{address} refused the link, and says: {}", answer.reason);
            return Err(Error::new(ErrorKind::Rejected, message));
        }
        self.handshake
            .check_answer(&answer.hello, &address, sent, None)?;
        let (opening, own) = dialler.attempt.take().expect("an answer is to an attempt");
        let mapped = opening.map(own, answer.descriptors).inspect_err(|_| {
            env.io.unwatch(opening.socket.as_fd());
            self.sockets.remove(&opening.key);
        })?;
        self.diallers.remove(&link);
        let cx = &mut env.protocol.cx;
        cx.events.push(Event::Connected {
            link: cx.link_id(link),
        });
        self.start(env, link, opening, mapped, &answer.hello);
        Ok(())
    }
}
