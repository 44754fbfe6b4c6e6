//! A receive: the ring's bytes, credit and payloads, in the order in which they were sent.
//!
//! A receive ends at a head that has payloads, so the caller's next one starts with their places in
//! its channels' segments. Those are posted, and only then does the peer send. So the arena needs no
//! key that a peer could use.

use std::collections::VecDeque;
use std::{io, mem};

use ringweir_engine::verbs::{MAX_PAYLOADS, QueuePairs};
use ringweir_engine::{Segment, SocketId};

use super::Output;
use crate::Error;
use crate::io::Completion;
use crate::wire::head::SPECULATIVE_BYTES;
use crate::wire::rdma::{
    CREDIT_SLOTS, Credit, Notice, Progress, RING_BYTES, SLOT_BYTES, credit_offset, ring_offset,
};

/// A head with payloads is padded, so the ring holds no more of them than this.
const MAX_GAPS: usize = RING_BYTES as usize / SPECULATIVE_BYTES + 1;

/// What a receive writes to.
pub(super) enum Sink {
    Segments(Vec<Segment>),
    /// With the most to append.
    Bytes(Vec<u8>, usize),
}

impl Sink {
    pub(super) fn complete(self, socket: SocketId, result: io::Result<usize>) -> Completion {
        match self {
            Sink::Segments(targets) => Completion::Received {
                socket,
                result,
                targets,
            },
            Sink::Bytes(bytes, _) => Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            },
        }
    }
}

/// A place in the stream where payloads come, which the ring does not hold.
struct Gap {
    position: u64,
    payloads: usize,
}

/// How far the receive has come with the first gap. The targets between `arrived` and `posted` are
/// with the device.
#[derive(Default)]
struct Filling {
    posted: usize,
    arrived: usize,
    /// The sizes of the targets that have been posted.
    posted_bytes: usize,
}

#[derive(Default)]
pub(super) struct Incoming {
    pub(super) progress: Progress,
    sink: Option<Sink>,
    /// How much of the stream has reached the ring.
    arrived: u64,
    gaps: VecDeque<Gap>,
    filling: Filling,
    /// The next grant, which waits for its position.
    credit: Option<Credit>,
}

fn broken(what: &str) -> io::Error {
    io::Error::other(format!("the peer sent {what}"))
}

impl Incoming {
    pub(super) fn begin(&mut self, sink: Sink) {
        assert!(self.sink.replace(sink).is_none(), "a receive is in flight");
    }

    pub(super) fn on_notice(&mut self, notice: Notice) -> io::Result<()> {
        let position = self.arrived + notice.bytes as u64;
        if position - self.progress.ring_bytes > RING_BYTES || self.gaps.len() > MAX_GAPS {
            return Err(broken("more than its ring holds"));
        }
        self.progress.notices += 1;
        self.arrived = position;
        let payloads = notice.payloads;
        self.gaps
            .extend((payloads > 0).then_some(Gap { position, payloads }));
        Ok(())
    }

    pub(super) fn on_payload(&mut self, target: Segment) -> io::Result<()> {
        let missing = target.spare_len();
        self.filling.posted_bytes -= missing;
        self.put_back(target);
        match missing {
            0 => Ok(()),
            _ => Err(broken("a payload that is shorter than its frame says")),
        }
    }

    fn put_back(&mut self, target: Segment) {
        let Some(Sink::Segments(targets)) = &mut self.sink else {
            unreachable!("a receive lasts until its targets are back")
        };
        targets[self.filling.arrived] = target;
        self.filling.arrived += 1;
    }

    /// Hands over the grants that are due, and the receive once it has something. Unless the
    /// stream `is_live`, nothing more is posted.
    #[inline]
    pub(super) fn advance(
        &mut self,
        socket: SocketId,
        pairs: &mut impl QueuePairs,
        is_live: bool,
        output: &mut Output,
    ) -> io::Result<()> {
        self.take_grants(socket, pairs, output);
        let position = self.progress.ring_bytes;
        let bytes = match self.gaps.front().map(|gap| (gap.position, gap.payloads)) {
            _ if self.sink.is_none() => return Ok(()),
            Some((at, payloads))
                if at == position && (is_live || self.filling.arrived == payloads) =>
            {
                self.fill_gap(pairs, payloads)?
            }
            gap => {
                let stops = [gap.map(|it| it.0), self.credit.map(|it| it.position)];
                let end = stops.into_iter().flatten().fold(self.arrived, u64::min);
                self.read_ring(pairs, (end - position) as usize)
            }
        };
        if let Some(sink) = self.sink.take_if(|_| bytes > 0) {
            output.done.push_back(sink.complete(socket, Ok(bytes)));
            self.take_grants(socket, pairs, output);
        }
        Ok(())
    }

    /// Only the next slot is looked at, however many channels there are. A peer that keeps to
    /// the rules has no more than a table of grants waiting.
    #[inline]
    fn take_grants(&mut self, socket: SocketId, pairs: &impl QueuePairs, output: &mut Output) {
        for _ in 0..CREDIT_SLOTS {
            if self.credit.is_none() {
                let mut slot = [0; SLOT_BYTES];
                pairs.read(credit_offset(self.progress.grants), &mut slot);
                self.credit = Credit::decode(&slot, self.progress.grants);
            }
            let position = self.progress.ring_bytes;
            let Some(Credit { channel, grant, .. }) =
                self.credit.take_if(|it| it.position <= position)
            else {
                return;
            };
            self.progress.grants += 1;
            output.done.push_back(Completion::Granted {
                socket,
                channel,
                grant,
            });
        }
    }

    /// Copies up to `most` bytes to the sink, and returns how many.
    #[inline]
    fn read_ring(&mut self, pairs: &impl QueuePairs, most: usize) -> usize {
        let (position, mut left) = (&mut self.progress.ring_bytes, most);
        let mut read = |bytes: &mut [u8]| {
            let (start, until_wrap) = ring_offset(*position);
            *position += bytes.len() as u64;
            let (first, rest) = bytes.split_at_mut(until_wrap.min(bytes.len()));
            pairs.read(start, first);
            if !rest.is_empty() {
                pairs.read(ring_offset(0).0, rest);
            }
        };
        match self.sink.as_mut().filter(|_| most > 0) {
            None => {}
            Some(Sink::Segments(targets)) => {
                for target in targets {
                    let len = left.min(target.spare_len());
                    read(&mut target.spare_mut()[..len]);
                    target.advance(len);
                    left -= len;
                }
            }
            Some(Sink::Bytes(bytes, at_most)) => {
                let (start, len) = (bytes.len(), left.min(*at_most));
                bytes.resize(start + len, 0);
                read(&mut bytes[start..]);
                left -= len;
            }
        }
        most - left
    }

    /// Posts the targets of the gap's `payloads`. Returns their bytes once all have come, and 0
    /// until then. A receive to the heap is of a link that is over, and just waits.
    fn fill_gap(&mut self, pairs: &mut impl QueuePairs, payloads: usize) -> io::Result<usize> {
        let (Some(Sink::Segments(targets)), filling) = (&mut self.sink, &mut self.filling) else {
            return Ok(0);
        };
        if targets.len() <= payloads {
            return Err(broken("payloads that no head announced"));
        }
        while filling.posted < payloads && filling.posted - filling.arrived < MAX_PAYLOADS {
            let target = mem::take(&mut targets[filling.posted]);
            filling.posted += 1;
            filling.posted_bytes += target.spare_len();
            self.progress.payloads += 1;
            pairs.receive(target)?;
        }
        if filling.arrived < payloads {
            return Ok(0);
        }
        self.gaps.pop_front();
        Ok(mem::take(filling).posted_bytes)
    }

    /// Completes the receive, if there is one, with the targets that the device had. The payloads
    /// that did come count, so that a link moves on however often it breaks.
    pub(super) fn end(
        &mut self,
        socket: SocketId,
        unfinished: io::Result<VecDeque<Segment>>,
        result: io::Result<usize>,
    ) -> Option<Completion> {
        let unfinished = match unfinished {
            Ok(unfinished) => unfinished,
            // The payloads have lost their places, so no resumption could bring them.
            Err(cause) => {
                let error = io::Error::other(Error::host("end a connection", cause));
                return Some(self.sink.take()?.complete(socket, Err(error)));
            }
        };
        for target in unfinished {
            self.filling.posted_bytes -= target.spare_len();
            self.put_back(target);
        }
        let bytes = mem::take(&mut self.filling).posted_bytes;
        let sink = self.sink.take()?;
        Some(sink.complete(socket, if bytes > 0 { Ok(bytes) } else { result }))
    }
}
