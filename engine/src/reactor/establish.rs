//! Accepting and connecting. Both are rare, so both drivers do them with non-blocking calls and
//! only wait for readiness in their own ways.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::socket::{Op, Role, Stage};
use super::sockets::{Attempt, Sockets};
use super::sys::Alarm;
use super::{Completion, SocketId};

/// Keeps a flood of connections from delaying the established ones.
const ACCEPTS_PER_TURN: usize = 16;

/// Nothing announces that descriptors are to be had again, so a listener has to look.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Establisher {
    paused: Vec<SocketId>,
    /// Opened beforehand, as it is needed when no descriptor is left.
    alarm: Alarm,
}

impl Establisher {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            paused: Vec::new(),
            alarm: Alarm::new()?,
        })
    }

    /// Becomes readable when it is time to call `resume`.
    pub(super) fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    pub(super) fn resume(&mut self, sockets: &mut Sockets) {
        for listener in self.paused.drain(..) {
            sockets.unpark(listener, Op::Establish);
        }
    }

    pub(super) fn attempt(&mut self, sockets: &mut Sockets, id: SocketId) -> Attempt {
        match sockets[id].role {
            Role::Listener => self.accept(sockets, id),
            _ => check_connection(sockets, id),
        }
    }

    fn accept(&mut self, sockets: &mut Sockets, listener: SocketId) -> Attempt {
        for _ in 0..ACCEPTS_PER_TURN {
            sockets.counts.syscalls += 1;
            match sockets[listener].fd.accept() {
                Ok((stream, peer)) => {
                    let accepted = peer.as_socket().map(|peer| Completion::Accepted {
                        listener,
                        stream: stream.into(),
                        peer,
                    });
                    sockets.completions.extend(accepted);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Attempt::WouldBlock;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if self.alarm.set(ACCEPT_PAUSE).is_ok() => {
                    sockets[listener][Op::Establish] = Stage::Parked;
                    if !self.paused.contains(&listener) {
                        self.paused.push(listener);
                    }
                    return Attempt::Made;
                }
                Err(_) => break,
            }
        }
        sockets.make_due(listener, Op::Establish);
        Attempt::Made
    }
}

fn check_connection(sockets: &mut Sockets, id: SocketId) -> Attempt {
    let fd = &sockets[id].fd;
    let result = match fd.take_error() {
        Ok(Some(error)) | Err(error) => Err(error),
        Ok(None) if fd.peer_addr().is_ok() => Ok(()),
        Ok(None) => return Attempt::WouldBlock,
    };
    sockets.finish_connect(id, result);
    Attempt::Made
}
