//! The accepting end of a handshake. Until it is admitted, a peer is given and sent no memory.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{Credentials, UnixConnection, UnixListener};

use super::greeting::{self, Opening, Received};
use super::{CARRIAGE, IpcLinks, Owner, SocketKey, Timer};
use crate::connection::UNRESOLVED;
use crate::connection::carrier::Env;
use crate::connection::mailbox::Mail;
use crate::io::{Io, warn_of_accept};
use crate::protocol::Peer;
use crate::wire::hello::{ANY_CORE, Hello, Status, Token};
use crate::{CoreIndex, Error, ErrorKind, Event};

/// Keeps a flood of connections from delaying the links that are up.
const ACCEPTS_PER_TURN: usize = 16;
/// How long a listener waits after running out of descriptors. No event says when one is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Listener {
    socket: UnixListener,
    path: Arc<str>,
    is_failing: bool,
}

pub(super) struct Pending {
    socket: Arc<UnixConnection>,
    peer: Credentials,
    path: Arc<str>,
}

/// A connection whose hello has come. It may be handed to another core.
pub(crate) struct Request {
    from: Pending,
    greeting: Received,
}

impl IpcLinks {
    pub(in crate::connection) fn listen(
        &mut self,
        env: &mut Env,
        path: &Arc<str>,
    ) -> io::Result<()> {
        let for_all_users = env.protocol.cx.settings.ipc_users.has_others();
        let (socket, key) = (
            UnixListener::bind(path, for_all_users)?,
            self.new_socket_key(),
        );
        env.io.watch(socket.as_fd(), key)?;
        let path = path.clone();
        self.sockets.insert(
            key,
            Owner::Listener(Listener {
                socket,
                path,
                is_failing: false,
            }),
        );
        Ok(())
    }

    pub(in crate::connection) fn stop_listening(&mut self, io: &mut dyn Io, path: &str) {
        self.sockets.retain(|_, owner| match owner {
            Owner::Listener(listener) if *listener.path == *path => {
                io.unwatch(listener.socket.as_fd());
                false
            }
            _ => true,
        });
    }

    pub(super) fn accept(&mut self, env: &mut Env, key: SocketKey) {
        let mut again = env.protocol.cx.now;
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(Owner::Listener(listener)) = self.sockets.get_mut(&key) else {
                return;
            };
            match listener.socket.accept() {
                Ok(socket) => {
                    listener.is_failing = false;
                    let path = listener.path.clone();
                    self.on_accepted(env, socket, path);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    if !std::mem::replace(&mut listener.is_failing, true) {
                        warn_of_accept(&error);
                    }
                    again = again + ACCEPT_PAUSE;
                    break;
                }
            }
        }
        // Later than now, so that the timers of this turn come to an end.
        self.timers
            .set(again + Duration::from_nanos(1), Timer::Socket(key));
    }

    /// Past the limit the oldest connection goes, so that silent ones cannot keep out a new one.
    fn on_accepted(&mut self, env: &mut Env, socket: UnixConnection, path: Arc<str>) {
        let (key, cx) = (self.new_socket_key(), &env.protocol.cx);
        let Ok(peer) = socket
            .peer()
            .and_then(|peer| env.io.watch(socket.as_fd(), key).map(|()| peer))
        else {
            return cx.counters.refused_connections.add(1);
        };
        let socket = Arc::new(socket);
        self.sockets
            .insert(key, Owner::Pending(Pending { socket, peer, path }));
        self.pending.push_back(key);
        let (deadline, limit) = (
            cx.now + cx.settings.handshake_timeout,
            cx.settings.limits.pending_handshakes,
        );
        self.on_pending_readable(env, key);
        if self.pending.back() == Some(&key) {
            self.timers.set(deadline, Timer::Socket(key));
        }
        if self.pending.len() > limit {
            self.on_socket_timer(env, self.pending[0]);
        }
    }

    pub(super) fn on_socket_timer(&mut self, env: &mut Env, key: SocketKey) {
        match self.sockets.get(&key) {
            Some(Owner::Listener(_)) => self.accept(env, key),
            Some(Owner::Pending(_)) => {
                self.take_pending(env, key);
                env.protocol.cx.counters.refused_connections.add(1);
            }
            _ => {}
        }
    }

    fn take_pending(&mut self, env: &mut Env, key: SocketKey) -> Pending {
        let Some(Owner::Pending(pending)) = self.sockets.remove(&key) else {
            unreachable!("the caller has found it")
        };
        self.pending.retain(|it| *it != key);
        env.io.unwatch(pending.socket.as_fd());
        pending
    }

    pub(super) fn on_pending_readable(&mut self, env: &mut Env, key: SocketKey) {
        let Some(Owner::Pending(pending)) = self.sockets.get(&key) else {
            return;
        };
        let is_admitted = env.protocol.cx.settings.ipc_users.admits(&pending.peer);
        let Some(greeting) = greeting::receive(&pending.socket, is_admitted).transpose() else {
            return;
        };
        let from = self.take_pending(env, key);
        let greeting = match greeting {
            Ok(greeting) => greeting,
            Err(error) if UnixConnection::lacks_descriptors(&error) => {
                let answer = self.handshake.hello(Status::Other, Token::default(), 0);
                return turn_away(env, &from, &answer, Some(greeting::not_taken(error)));
            }
            Err(_) => return env.protocol.cx.counters.refused_connections.add(1),
        };
        let request = Request { from, greeting };
        let (hello, peer) = (
            &request.greeting.hello,
            Peer::Process(request.from.peer.pid),
        );
        let wanted = CoreIndex(hello.core.into());
        if !is_admitted {
            let message = format!(
                "{peer} runs as user {}, whom the listener does not admit. \
                 Add that number to the listener's ringweir.ipc.allowed-users",
                request.from.peer.uid
            );
            self.refuse(
                env,
                &request,
                Status::Other,
                Some(Error::new(ErrorKind::Rejected, message)),
            );
        } else if let Err((status, error)) = self.handshake.check_request(hello, peer) {
            self.refuse(env, &request, status, error);
        } else if hello.core == ANY_CORE || wanted == env.protocol.cx.index {
            self.admit(env, request);
        } else {
            match self.slots.get(wanted) {
                // A connection that cannot be handed over is dropped, since its dialler tries again.
                Ok(slot) => {
                    let is_lost = slot.mailbox.post(Box::new(Mail::Process(request))).is_err();
                    env.protocol
                        .cx
                        .counters
                        .refused_connections
                        .add(is_lost.into());
                }
                Err(error) => self.refuse(env, &request, Status::NoSuchCore, Some(error)),
            }
        }
    }

    pub(in crate::connection) fn admit(&mut self, env: &mut Env, mut request: Request) {
        if let Err(error) = self.welcome(env, &mut request) {
            let status = match error.kind() {
                ErrorKind::Limit => Status::TooManyLinks,
                ErrorKind::InsufficientBuffers => Status::ArenaFull,
                _ => Status::Other,
            };
            self.refuse(env, &request, status, Some(error));
            self.release_heap_if_unused(env);
        }
    }

    fn welcome(&mut self, env: &mut Env, request: &mut Request) -> Result<(), Error> {
        let Request { from, greeting } = request;
        let opening = Opening {
            key: self.new_socket_key(),
            socket: from.socket.clone(),
            peer: from.peer,
            lends: true,
        };
        env.protocol.cx.check_closes_are_taken()?;
        let (own, ring) = greeting::own_ring()?;
        let mapped = opening.map(own, std::mem::take(&mut greeting.descriptors))?;
        super::make_heap(env.protocol)?;
        let watched = env.io.watch(from.socket.as_fd(), opening.key);
        watched.map_err(|error| Error::host("watch the peer's socket", error))?;
        let link = env
            .protocol
            .add_link(Peer::Process(from.peer.pid), CARRIAGE);
        let link = link.inspect_err(|_| env.io.unwatch(from.socket.as_fd()))?;
        let cx = &mut env.protocol.cx;
        cx.links.set_path(link, from.path.clone());
        let id = cx.link_id(link);
        cx.events.push(Event::Accepted { link: id });
        let sent = opening.send(
            env,
            &self.handshake.answer(Status::Welcome, &greeting.hello),
            ring,
        );
        self.start(env, link, opening, mapped, &greeting.hello);
        if let Err(error) = sent {
            // The dialler has given up, and the user is to hear of no link.
            (env.protocol).fail_link(link, Error::host("answer the peer's hello", error));
            env.protocol.cx.events.remove_link(id);
            env.protocol.cx.counters.refused_connections.add(1);
        }
        Ok(())
    }

    fn refuse(&mut self, env: &mut Env, request: &Request, status: Status, error: Option<Error>) {
        let mut answer = self.handshake.answer(status, &request.greeting.hello);
        answer.core = self.slots.len() as u16;
        turn_away(env, &request.from, &answer, error);
    }
}

/// Every refusal is counted, but only one with an `error` raises an event.
fn turn_away(env: &mut Env, from: &Pending, answer: &Hello, error: Option<Error>) {
    let reason = error.as_ref().filter(|_| answer.status == Status::Other);
    let reason = reason.map_or("", Error::text_for_peer);
    greeting::refuse(&from.socket, answer, reason);
    let cx = &mut env.protocol.cx;
    cx.counters.refused_connections.add(1);
    if let Some(error) = error {
        let peer = UNRESOLVED;
        cx.events.push_if_room(Event::TurnedAway { peer, error });
    }
}
