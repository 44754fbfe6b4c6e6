//! Accepting and connecting. Both are rare, so both drivers do them with non-blocking calls and
//! only wait for readiness in their own ways.

use std::io;
use std::time::{Duration, Instant};

use super::socket::{Op, Role, Stage};
use super::sockets::{Attempt, Sockets};
use super::{Completion, SocketId};

/// Keeps a flood of connections from delaying the established ones.
const ACCEPTS_PER_TURN: usize = 16;

/// Nothing announces that descriptors are to be had again, so a listener has to look.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

impl Sockets {
    pub(super) fn establish(&mut self, id: SocketId) -> Attempt {
        match self[id].role {
            Role::Listener => self.accept(id),
            _ => self.check_connection(id),
        }
    }

    fn accept(&mut self, listener: SocketId) -> Attempt {
        for _ in 0..ACCEPTS_PER_TURN {
            self.counts.syscalls += 1;
            match self[listener].fd.accept() {
                Ok((stream, peer)) => {
                    let accepted = peer.as_socket().map(|peer| Completion::Accepted {
                        listener,
                        stream: stream.into(),
                        peer,
                    });
                    self.completions.extend(accepted);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Attempt::WouldBlock;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if self.alarm.ring_within(ACCEPT_PAUSE, Instant::now()).is_ok() => {
                    self[listener][Op::Establish] = Stage::Parked;
                    if !self.paused_listeners.contains(&listener) {
                        self.paused_listeners.push(listener);
                    }
                    return Attempt::Made;
                }
                Err(_) => break,
            }
        }
        self.make_due(listener, Op::Establish);
        Attempt::Made
    }

    pub(super) fn on_alarm(&mut self) {
        self.alarm.on_rung();
        while let Some(listener) = self.paused_listeners.pop() {
            self.unpark(listener, Op::Establish);
        }
    }

    fn check_connection(&mut self, id: SocketId) -> Attempt {
        let fd = &self[id].fd;
        let result = match fd.take_error() {
            Ok(Some(error)) | Err(error) => Err(error),
            Ok(None) if fd.peer_addr().is_ok() => Ok(()),
            Ok(None) => return Attempt::WouldBlock,
        };
        self.finish_connect(id, result);
        Attempt::Made
    }

    pub(super) fn finish_connect(&mut self, id: SocketId, result: io::Result<()>) {
        let socket = &mut self[id];
        socket[Op::Establish] = Stage::Idle;
        socket.role = Role::Stream;
        let result = result.and_then(|()| socket.fd.set_nonblocking(false));
        self.completions
            .push_back(Completion::Connected { socket: id, result });
    }
}
