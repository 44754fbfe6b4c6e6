//! One connection's queue pairs: their completions, their sleep and their end.
//!
//! Credit and progress are plain writes, which raise no completion at their target, so a core that
//! sleeps would miss them. It therefore says in a notice that it may sleep, and from then on its
//! peer follows each such write with a notice. The peer also sends one if it has written since its
//! last, which covers a write that crossed the announcement.

use std::io;
use std::os::fd::BorrowedFd;

use ringweir_engine::verbs::{Arrival, MAX_IMMEDIATES, MAX_PAYLOADS, QueuePairs};
use ringweir_engine::{Slice, SocketId};

use super::Output;
use super::incoming::{Incoming, Sink};
use super::outgoing::Outgoing;
use crate::io::Completion;
use crate::wire::frame::Grant;
use crate::wire::rdma::Notice;

/// After this many polls with no sleep, a core says that it needs no more notices for credit.
const POLLS_UNTIL_AWAKE: u32 = 4096;

/// Why a stream is over. What is in its ring can still be read.
enum Ending {
    /// The peer closed the connection.
    Closed,
    Failed(String),
}

pub(super) fn cancelled() -> io::Error {
    io::Error::other("the operation was cancelled")
}

pub(super) struct Stream<P> {
    pub(super) socket: SocketId,
    /// Whether the read that waits for the end of the TCP connection is in flight, once it starts.
    pub(super) reads_socket: Option<bool>,
    pairs: P,
    outgoing: Outgoing,
    incoming: Incoming,
    /// An acceptor writes nothing until it hears from the dialler, which connects last.
    may_write: bool,
    is_armed: bool,
    polls_since_sleep: u32,
    /// The caller has closed it, and it waits only for what it has posted.
    is_closing: bool,
    ending: Option<Ending>,
}

impl<P: QueuePairs> Stream<P> {
    pub(super) fn new(socket: SocketId, pairs: P, is_dialler: bool) -> Stream<P> {
        Stream {
            socket,
            reads_socket: None,
            pairs,
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            may_write: is_dialler,
            is_armed: false,
            polls_since_sleep: POLLS_UNTIL_AWAKE,
            is_closing: false,
            ending: None,
        }
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.pairs.as_fd()
    }

    pub(super) fn add_grants(&mut self, grants: &mut Vec<(u32, Grant)>) {
        self.outgoing.add_grants(grants);
    }

    pub(super) fn send(&mut self, slices: Vec<Slice>, output: &mut Output) {
        self.outgoing.begin(slices);
        self.advance(output);
    }

    pub(super) fn send_bytes(&mut self, bytes: Vec<u8>, output: &mut Output) {
        self.outgoing.begin_bytes(bytes);
        self.advance(output);
    }

    /// Only `poll` takes completions, so a caller that reads until it must wait does come to wait.
    pub(super) fn receive(&mut self, sink: Sink, output: &mut Output) {
        self.incoming.begin(sink);
        self.advance(output);
    }

    #[inline]
    pub(super) fn poll(&mut self, output: &mut Output) {
        self.polls_since_sleep = self.polls_since_sleep.saturating_add(1);
        self.take_completions();
        self.advance(output);
    }

    /// The queue is armed before the last look at it, so that no completion falls between the two.
    pub(super) fn prepare_to_sleep(&mut self, output: &mut Output) {
        self.polls_since_sleep = 0;
        if self.ending.is_none() && !std::mem::replace(&mut self.is_armed, true) {
            self.pairs.arm().unwrap_or_else(|error| self.fail(error));
        }
        self.poll(output);
    }

    pub(super) fn on_event(&mut self) {
        self.pairs.take_events();
        self.is_armed = false;
    }

    /// A peer closes the connection only once its writes have landed, so those are taken first.
    pub(super) fn on_socket_read(&mut self, done: Completion) {
        self.reads_socket = Some(false);
        self.take_completions();
        self.ending.get_or_insert(match done {
            Completion::ReceivedBytes { result: Ok(0), .. } => Ending::Closed,
            Completion::ReceivedBytes {
                result: Err(error), ..
            } => Ending::Failed(error.to_string()),
            _ => Ending::Failed("the peer sent bytes by TCP".to_owned()),
        });
    }

    #[cold]
    pub(super) fn fail(&mut self, error: io::Error) {
        (self.ending).get_or_insert_with(|| Ending::Failed(error.to_string()));
    }

    /// Takes at most what can have been waiting, so that no peer keeps a poll going. Whatever is
    /// left has come since, and so raises an event if the queue is armed.
    #[inline]
    fn take_completions(&mut self) {
        for _ in 0..MAX_IMMEDIATES + MAX_PAYLOADS {
            if self.ending.is_some() {
                break;
            }
            let taken = match self.pairs.poll() {
                Ok(None) => break,
                Ok(Some(Arrival::Immediate(word))) => {
                    let notice = Notice::decode(word);
                    (self.may_write, self.outgoing.peer_sleeps) = (true, notice.sleeps);
                    self.incoming.on_notice(notice)
                }
                Ok(Some(Arrival::Payload(target))) => self.incoming.on_payload(target),
                Err(error) => Err(error),
            };
            taken.unwrap_or_else(|error| self.fail(error));
        }
    }

    /// Moves the send and the receive as far as they go, and completes those that are done.
    #[inline]
    fn advance(&mut self, output: &mut Output) {
        if self.is_closing {
            return;
        }
        let (socket, is_live) = (self.socket, self.ending.is_none());
        let received = (self.incoming).advance(socket, &mut self.pairs, is_live, output);
        received.unwrap_or_else(|error| self.fail(error));
        if self.ending.is_none() && self.may_write {
            self.outgoing.sleeps = self.polls_since_sleep < POLLS_UNTIL_AWAKE;
            let progress = &self.incoming.progress;
            let sent = (self.outgoing).advance(socket, &mut self.pairs, progress, output);
            sent.unwrap_or_else(|error| self.fail(error));
        }
        if self.ending.is_some() {
            self.end_operations(output);
        }
    }

    /// A receive is left here only if nothing more can come for it.
    #[cold]
    fn end_operations(&mut self, output: &mut Output) {
        let (result, cause) = match &self.ending {
            Some(Ending::Failed(cause)) => (Err(io::Error::other(cause.clone())), &**cause),
            _ => (Ok(0), "the peer closed the connection"),
        };
        let sent = Err(io::Error::other(cause));
        let unfinished = self.pairs.destroy();
        output.done.extend(self.outgoing.end(self.socket, sent));
        output
            .done
            .extend(self.incoming.end(self.socket, unfinished, result));
    }

    /// Posts nothing more, but for a write whose completion shows that all before it have landed.
    pub(super) fn finish(&mut self, output: &mut Output) {
        let was_closing = std::mem::replace(&mut self.is_closing, true);
        if !was_closing && self.ending.is_none() && self.pairs.unfinished().writes > 0 {
            let confirmed = self.outgoing.confirm(&mut self.pairs, output);
            confirmed.unwrap_or_else(|error| self.fail(error));
        }
    }

    pub(super) fn has_finished(&self) -> bool {
        let unfinished = self.pairs.unfinished();
        self.ending.is_some() || unfinished.writes + unfinished.sends == 0
    }

    pub(super) fn cancel(&mut self, output: &mut Output) {
        self.fail(cancelled());
        self.end_operations(output);
    }
}
