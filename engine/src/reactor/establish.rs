//! Accepting and connecting. Both are rare, so both drivers do them with non-blocking calls and
//! only wait for readiness in their own ways.

use std::io;
use std::time::{Duration, Instant};

use super::completion::{Completion, SocketId};
use super::socket::{Op, Role, Stage};
use super::sockets::{Attempt, Sockets};

/// Keeps a flood of connections from delaying the established ones.
const ACCEPTS_PER_TURN: usize = 16;

/// How long a listener waits after running out of descriptors. No event says when one is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

impl Sockets {
    pub(super) fn establish(&mut self, id: SocketId) -> Attempt {
        match self[id].role {
            Role::Listener => self.accept(id),
            Role::Watcher => self.report_watched(id),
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
                    self.is_accept_failing = false;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Attempt::WouldBlock;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if self.timer.fire_within(ACCEPT_PAUSE, Instant::now()).is_ok() => {
                    if !std::mem::replace(&mut self.is_accept_failing, true) {
                        self.completions
                            .push_back(Completion::AcceptFailed { error });
                    }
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

    pub(super) fn on_timer(&mut self) {
        self.timer.on_fired();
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
}
