//! Links within a node: the same batches, handed from core to core with no socket and no copy.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_queue::ArrayQueue;
use ringweir_engine::{Slice, Waker};

use super::{Connections, Mail};
use crate::protocol::{Fault, MAX_LOCAL_FRAMES, Peer, Protocol, Terms};
use crate::store::Key;
use crate::wire::head;
use crate::{CoreIndex, Error, ErrorKind, Event};

const CAPACITY: usize = 4 * MAX_LOCAL_FRAMES;

/// A batch's payloads go first, so that a head is whole as soon as it is seen.
enum Part {
    Payload(Slice),
    Head(Slice),
}

/// One direction of a pipe.
struct Lane {
    parts: ArrayQueue<Part>,
    /// The writer waits for room.
    wanted: AtomicBool,
    /// Set when the writer has gone, to its farewell if it had one.
    closed: OnceLock<Option<Vec<u8>>>,
}

pub(crate) struct PipeEnd {
    outgoing: Arc<Lane>,
    incoming: Arc<Lane>,
    peer: Waker,
    batch: Vec<Slice>,
    payloads: VecDeque<Slice>,
    blocked: bool,
}

impl PipeEnd {
    fn pair(near: Waker, far: Waker) -> (PipeEnd, PipeEnd) {
        let lane = || {
            Arc::new(Lane {
                parts: ArrayQueue::new(CAPACITY),
                wanted: AtomicBool::new(false),
                closed: OnceLock::new(),
            })
        };
        let end = |outgoing: &Arc<Lane>, incoming: &Arc<Lane>, peer| PipeEnd {
            outgoing: outgoing.clone(),
            incoming: incoming.clone(),
            peer,
            batch: Vec::with_capacity(MAX_LOCAL_FRAMES + 1),
            payloads: VecDeque::with_capacity(MAX_LOCAL_FRAMES),
            blocked: false,
        };
        let (there, back) = (lane(), lane());
        (end(&there, &back, far), end(&back, &there, near))
    }

    /// Whether the largest batch fits. If not, the reader wakes this core once it has made room.
    fn has_room(&mut self) -> bool {
        let fits = || CAPACITY - self.outgoing.parts.len() > MAX_LOCAL_FRAMES;
        self.blocked = !fits() && {
            self.outgoing.wanted.swap(true, Ordering::AcqRel);
            !fits()
        };
        !self.blocked
    }

    fn post_batch(&mut self) {
        let head = Part::Head(std::mem::take(&mut self.batch[0]));
        for part in self
            .batch
            .drain(..)
            .skip(1)
            .map(Part::Payload)
            .chain([head])
        {
            assert!(
                self.outgoing.parts.push(part).is_ok(),
                "a pipe has one writer, which checked for room"
            );
        }
        self.peer.wake();
    }

    /// Takes in what was there at the start. Anything later comes with a wake of its own.
    fn read(&mut self, protocol: &mut Protocol, link: Key) -> Result<(), Fault> {
        let closed = self.incoming.closed.get();
        let waiting = self.incoming.parts.len();
        for part in std::iter::from_fn(|| self.incoming.parts.pop()).take(waiting) {
            match part {
                Part::Payload(payload) => self.payloads.push_back(payload),
                Part::Head(head) => protocol.on_local_batch(link, &head, &mut self.payloads)?,
            }
        }
        if waiting > 0 && self.incoming.wanted.swap(false, Ordering::AcqRel) {
            self.peer.wake();
        }
        let Some(farewell) = closed else {
            return Ok(());
        };
        if let Some(farewell) = farewell {
            protocol.on_local_batch(link, farewell, &mut self.payloads)?;
        }
        Err(Error::new(
            ErrorKind::LinkLost,
            "the core at the other end of the link is gone",
        )
        .into())
    }

    fn close(self, farewell: Option<Vec<u8>>) {
        self.outgoing.closed.get_or_init(|| farewell);
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.outgoing.closed.get_or_init(|| None);
        self.peer.wake();
    }
}

impl Connections {
    pub(crate) fn connect_pipe(&mut self, to: CoreIndex) -> Result<Key, Error> {
        let (node, from) = (self.node.clone(), self.protocol.index);
        let mailbox = &node.seat(to)?.mailbox;
        let (near, end) = PipeEnd::pair(
            node.seats[from.0].mailbox.waker().clone(),
            mailbox.waker().clone(),
        );
        let link = self.protocol.add_link(Peer::Local(to))?;
        self.start_pipe(link, near);
        if mailbox.post(Box::new(Mail::Pipe { end, from })).is_ok() {
            self.protocol.raise(Event::Connected {
                link: self.protocol.link_id(link),
            });
        } else {
            let message =
                format!("core {to} has too many new links waiting. Start it, and poll it");
            self.protocol
                .fail_link(link, Error::new(ErrorKind::Limit, message));
        }
        Ok(link)
    }

    pub(super) fn accept_pipe(&mut self, end: PipeEnd, from: CoreIndex) {
        match self.protocol.add_link(Peer::Local(from)) {
            Ok(link) => {
                self.start_pipe(link, end);
                self.protocol.raise(Event::Accepted {
                    link: self.protocol.link_id(link),
                });
            }
            Err(error) => end.close(Some(head::farewell(&error.to_string(), 0, false))),
        }
    }

    fn start_pipe(&mut self, link: Key, end: PipeEnd) {
        let terms = Terms {
            address: None,
            peer_position: 0,
            peer_head_bytes: self.protocol.head_limit(),
            checksums: false,
        };
        self.protocol
            .link_up(link, terms, false)
            .expect("a new link is at position 0");
        self.pipes.push((link, end));
    }

    pub(super) fn serve_pipe(&mut self, link: Key) {
        let Some((_, pipe)) = self.pipes.iter_mut().find(|(key, _)| *key == link) else {
            return;
        };
        while pipe.has_room() {
            if !self.protocol.next_batch(link, &mut pipe.batch) {
                return self.protocol.on_link_idle(link);
            }
            pipe.post_batch();
            self.protocol.on_batch_sent(link);
        }
    }

    pub(super) fn read_pipes(&mut self) {
        for (link, pipe) in &mut self.pipes {
            match pipe.read(&mut self.protocol, *link) {
                Ok(()) if pipe.blocked => self.protocol.wake_link(*link),
                Ok(()) => {}
                Err(Fault::Fatal(error)) => self.protocol.fail_link(*link, error),
                Err(Fault::Corrupt) => unreachable!("a batch within a node is whole"),
            }
        }
    }

    pub(super) fn end_pipe(&mut self, link: Key, farewell: Option<Vec<u8>>) {
        if let Some(place) = self.pipes.iter().position(|(key, _)| *key == link) {
            self.pipes.swap_remove(place).1.close(farewell);
        }
    }
}
