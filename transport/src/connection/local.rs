//! Links within a node: the same batches, handed from core to core with no socket and no copy.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ringweir_engine::{Slice, Waker};
use rtrb::{Consumer, Producer, RingBuffer};

use super::carrier::{Carrier, Env};
use super::mailbox::{CoreSlots, Mail};
use crate::protocol::{Carriage, MAX_LOCAL_FRAMES, Negotiated, Peer, Protocol};
use crate::store::Key;
use crate::wire::head::{self, Fault};
use crate::wire::label::Label;
use crate::{CarrierKind, CoreIndex, Error, ErrorKind, Event};

const CARRIAGE: Carriage = Carriage {
    kind: CarrierKind::Local,
    by_reference: true,
    lends: false,
    replays: false,
    writes_credit: false,
    needs_heartbeat: false,
};
const CAPACITY: usize = 4 * MAX_LOCAL_FRAMES;

/// A batch's first slice, a head or a run, goes last, so that a batch is whole once that is seen.
enum Part {
    Payload(Slice),
    Head(Slice),
}

/// What the two ends of one direction know of each other.
#[derive(Default)]
struct Status {
    /// The writer waits for room.
    writer_blocked: AtomicBool,
    /// Set when the writer has gone, to its fail frame if it had one.
    closed: OnceLock<Option<Vec<u8>>>,
}

pub(crate) struct PipeEnd {
    writer: Producer<Part>,
    reader: Consumer<Part>,
    outgoing: Arc<Status>,
    incoming: Arc<Status>,
    peer: Waker,
    batch: Vec<Slice>,
    payloads: VecDeque<Slice>,
    blocked: bool,
}

impl PipeEnd {
    fn pair(near: Waker, far: Waker) -> (PipeEnd, PipeEnd) {
        let end = |writer, reader, outgoing: &Arc<Status>, incoming: &Arc<Status>, peer| PipeEnd {
            writer,
            reader,
            outgoing: outgoing.clone(),
            incoming: incoming.clone(),
            peer,
            batch: Vec::with_capacity(MAX_LOCAL_FRAMES + 1),
            payloads: VecDeque::with_capacity(MAX_LOCAL_FRAMES),
            blocked: false,
        };
        let (near_writer, far_reader) = RingBuffer::new(CAPACITY);
        let (far_writer, near_reader) = RingBuffer::new(CAPACITY);
        let (there, back) = (Arc::default(), Arc::default());
        (
            end(near_writer, near_reader, &there, &back, far),
            end(far_writer, far_reader, &back, &there, near),
        )
    }

    /// Whether the largest batch fits. If not, the reader wakes this core once it has made room.
    #[inline]
    fn has_room(&mut self) -> bool {
        // Unlike `slots`, this looks at the reader's cache line only when the answer may be no.
        let mut fits = || self.writer.write_chunk_uninit(MAX_LOCAL_FRAMES + 1).is_ok();
        self.blocked = !fits() && {
            self.outgoing.writer_blocked.swap(true, Ordering::AcqRel);
            !fits()
        };
        !self.blocked
    }

    #[inline]
    fn post_batch(&mut self) {
        let mut push = |part| assert!(self.writer.push(part).is_ok(), "there was room");
        if self.batch.len() > 1 {
            self.batch.drain(1..).map(Part::Payload).for_each(&mut push);
        }
        push(Part::Head(self.batch.pop().unwrap_or_default()));
        self.peer.wake();
    }

    /// Reads only what was queued at the start, since anything later comes with a wake of its own.
    #[inline]
    fn read(&mut self, protocol: &mut Protocol, link: Key) -> Result<(), Fault> {
        let closed = self.incoming.closed.get();
        let waiting = self.reader.slots();
        for _ in 0..waiting {
            match self.reader.pop().expect("it was counted") {
                Part::Payload(payload) => self.payloads.push_back(payload),
                Part::Head(head) => protocol.on_local_batch(link, head, &mut self.payloads)?,
            }
        }
        if waiting > 0 && self.incoming.writer_blocked.swap(false, Ordering::AcqRel) {
            self.peer.wake();
        }
        let Some(fail_frame) = closed else {
            return Ok(());
        };
        if let Some(fail_frame) = fail_frame {
            protocol.on_local_head(link, fail_frame, &mut self.payloads)?;
        }
        Err(Error::new(
            ErrorKind::LinkLost,
            "the core at the other end of the link is gone",
        )
        .into())
    }

    fn close(self, fail_frame: Option<Vec<u8>>) {
        self.outgoing.closed.get_or_init(|| fail_frame);
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.outgoing.closed.get_or_init(|| None);
        self.peer.wake();
    }
}

/// One core's links within the node.
pub(super) struct LocalLinks {
    slots: CoreSlots,
    /// A list, since every wake reads them all.
    pipes: Vec<(Key, PipeEnd)>,
}

impl LocalLinks {
    pub(super) fn new(slots: CoreSlots) -> LocalLinks {
        let pipes = Vec::new();
        LocalLinks { slots, pipes }
    }

    pub(super) fn connect(&mut self, protocol: &mut Protocol, to: CoreIndex) -> Result<Key, Error> {
        let from = protocol.cx.index;
        let (ours, end) = PipeEnd::pair(
            self.slots[from].mailbox.waker().clone(),
            self.slots.get(to)?.mailbox.waker().clone(),
        );
        let link = protocol.add_link(Peer::Local(to), CARRIAGE)?;
        self.attach(protocol, link, ours);
        let mail = Box::new(Mail::Pipe { end, from });
        if self.slots[to].mailbox.post(mail).is_ok() {
            let link = protocol.cx.link_id(link);
            protocol.cx.events.push(Event::Connected { link });
        } else {
            let message =
                format!("core {to} has too many new links waiting. Start it, and poll it");
            protocol.fail_link(link, Error::new(ErrorKind::Limit, message));
        }
        Ok(link)
    }

    pub(super) fn accept(&mut self, protocol: &mut Protocol, end: PipeEnd, from: CoreIndex) {
        match protocol.add_link(Peer::Local(from), CARRIAGE) {
            Ok(link) => {
                self.attach(protocol, link, end);
                let link = protocol.cx.link_id(link);
                protocol.cx.events.push(Event::Accepted { link });
            }
            Err(error) => end.close(Some(head::fail(error.text_for_peer(), 0, false))),
        }
    }

    fn attach(&mut self, protocol: &mut Protocol, link: Key, end: PipeEnd) {
        let negotiated = Negotiated {
            address: None,
            peer_position: 0,
            peer_head_bytes: protocol.cx.links.head_limit(),
            checksums: false,
            runs: protocol.cx.settings.inline_bytes > 0,
            label: Label::NONE,
            skips: true,
        };
        protocol
            .link_up(link, negotiated, false)
            .expect("a new link is at position 0");
        self.pipes.push((link, end));
    }

    pub(super) fn receive(&mut self, protocol: &mut Protocol) {
        for (link, pipe) in &mut self.pipes {
            match pipe.read(protocol, *link) {
                Ok(()) if pipe.blocked => protocol.cx.links.wake(*link),
                Ok(()) => {}
                Err(Fault::Fatal(error)) => protocol.fail_link(*link, error),
                Err(Fault::Corrupt) => unreachable!("a batch within a node is whole"),
            }
        }
    }
}

impl Carrier for LocalLinks {
    fn transmit(&mut self, env: &mut Env, link: Key) {
        let Some((_, pipe)) = self.pipes.iter_mut().find(|(key, _)| *key == link) else {
            return;
        };
        while pipe.has_room() {
            if !env.protocol.next_batch(link, &mut pipe.batch) {
                env.protocol.on_link_idle(link);
                break;
            }
            pipe.post_batch();
            if !env.protocol.on_batch_sent(link) {
                break;
            }
        }
    }

    fn hang_up(&mut self, _env: &mut Env, link: Key, fail_frame: Option<&[u8]>) {
        if let Some(place) = self.pipes.iter().position(|(key, _)| *key == link) {
            let (_, pipe) = self.pipes.swap_remove(place);
            pipe.close(fail_frame.map(<[u8]>::to_vec));
        }
    }
}
