//! A send: heads and runs go to the peer's ring, credit to its slots, and payloads direct.
//!
//! Nothing is posted that the peer has not reported room for. A send completes once all of it is
//! posted, so whatever the next one holds is behind it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use ringweir_engine::verbs::{MAX_PAYLOADS, MAX_WRITES, QueuePairs};
use ringweir_engine::{Slice, SocketId};

use super::Output;
use crate::io::Completion;
use crate::wire::frame::Grant;
use crate::wire::head;
use crate::wire::rdma::{
    CREDIT_SLOTS, Credit, NOTICE_WINDOW, Notice, PROGRESS, Progress, RING_BYTES, SLOT_BYTES, Slot,
    credit_offset, ring_offset,
};

enum Bytes {
    Slice(Slice),
    Heap(Vec<u8>),
}

/// A head or a run, and how many payloads follow it.
struct Unit {
    bytes: Bytes,
    payloads: usize,
}

impl Unit {
    fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Slice(slice) => slice,
            Bytes::Heap(bytes) => bytes,
        }
    }
}

/// The caller's send.
enum Send {
    /// The vector that goes back, emptied.
    Slices(Vec<Slice>),
    Bytes,
}

#[derive(Default)]
pub(super) struct Outgoing {
    send: Option<Send>,
    units: VecDeque<Unit>,
    /// How much of the first unit has been written.
    unit_written: usize,
    payloads: VecDeque<Slice>,
    grants: VecDeque<(u32, Grant)>,
    /// Where the ring's stream will stand when the send is over.
    end_position: u64,
    posted: Progress,
    /// The peer's last report, as it was read and as it was decoded.
    peer_slot: Option<Slot>,
    peer: Progress,
    /// This end's last report.
    reported: Progress,
    pub(super) sleeps: bool,
    said_sleeps: bool,
    pub(super) peer_sleeps: bool,
    /// A write has gone since the last notice.
    has_silent_write: bool,
}

/// One place is kept for the write that confirms the others.
fn has_room(pairs: &impl QueuePairs) -> bool {
    pairs.unfinished().writes < MAX_WRITES - 1
}

/// A payload outside the arena is copied, one at a time. It came by shared memory or from another
/// node, or is broadcast to a process too.
fn may_send(pairs: &impl QueuePairs, payload: &[u8]) -> bool {
    let most = if pairs.is_registered(payload) {
        MAX_PAYLOADS
    } else {
        1
    };
    pairs.unfinished().sends < most
}

impl Outgoing {
    pub(super) fn add_grants(&mut self, grants: &mut Vec<(u32, Grant)>) {
        self.grants.extend(grants.drain(..));
    }

    /// Sorts a batch: each slice is a head or a run, unless a head has announced it as a payload.
    pub(super) fn begin(&mut self, mut slices: Vec<Slice>) {
        let mut batch = slices.drain(..);
        while let Some(unit) = batch.next() {
            let payloads = match batch.len() {
                0 => 0,
                _ => head::payloads_after(&unit),
            };
            self.payloads.extend(batch.by_ref().take(payloads));
            self.push(Bytes::Slice(unit), payloads);
        }
        drop(batch);
        self.send = Some(Send::Slices(slices));
    }

    pub(super) fn begin_bytes(&mut self, bytes: Vec<u8>) {
        self.push(Bytes::Heap(bytes), 0);
        self.send = Some(Send::Bytes);
    }

    fn push(&mut self, bytes: Bytes, payloads: usize) {
        let unit = Unit { bytes, payloads };
        self.end_position += unit.bytes().len() as u64;
        self.units.push_back(unit);
    }

    /// Posts what there is room for, and reports `progress` if the peer needs it.
    #[inline]
    pub(super) fn advance(
        &mut self,
        socket: SocketId,
        pairs: &mut impl QueuePairs,
        progress: &Progress,
        output: &mut Output,
    ) -> io::Result<()> {
        if self.send.is_some() {
            self.read_report(pairs)?;
            self.write_grants(pairs, output)?;
            self.write_units(pairs, output)?;
            self.send_payloads(pairs, output)?;
            if self.units.is_empty() && self.grants.is_empty() && self.payloads.is_empty() {
                output.done.extend(self.end(socket, Ok(())));
            }
        }
        let must_wake = self.peer_sleeps && self.has_silent_write;
        let has_changed = self.sleeps != self.said_sleeps;
        if (must_wake || has_changed || self.owes_report(progress)) && has_room(pairs) {
            self.reported = *progress;
            pairs.stage(PROGRESS.start, &progress.encode());
            let notice = (self.peer_sleeps || has_changed).then(Notice::default);
            self.write(pairs, PROGRESS, notice, output)?;
        }
        Ok(())
    }

    /// A writer waits only when it has used a whole window, so the report that frees it is due by
    /// the time that this end has taken all of that.
    #[inline]
    fn owes_report(&self, progress: &Progress) -> bool {
        let last = &self.reported;
        progress.payloads > last.payloads
            || progress.ring_bytes - last.ring_bytes >= RING_BYTES / 4
            || progress.grants - last.grants >= CREDIT_SLOTS / 2
            || progress.notices - last.notices >= NOTICE_WINDOW / 2
    }

    /// A report that is only partly there is passed over. Its last bytes come with a notice, or
    /// find this core awake.
    fn read_report(&mut self, pairs: &impl QueuePairs) -> io::Result<()> {
        let mut slot = [0; SLOT_BYTES];
        pairs.read(PROGRESS.start, &mut slot);
        if self.peer_slot.replace(slot) != Some(slot)
            && let Some(peer) = Progress::decode(&slot)
        {
            let posted = &self.posted;
            if peer.ring_bytes > posted.ring_bytes
                || peer.grants > posted.grants
                || peer.notices > posted.notices
            {
                return Err(io::Error::other("the peer reports more than was written"));
            }
            self.peer = peer;
        }
        Ok(())
    }

    /// Neighbouring slots go in one write.
    fn write_grants(&mut self, pairs: &mut impl QueuePairs, output: &mut Output) -> io::Result<()> {
        loop {
            let first = self.posted.grants;
            let room = (self.peer.grants + CREDIT_SLOTS).saturating_sub(first);
            let room = room.min(CREDIT_SLOTS - first % CREDIT_SLOTS);
            let count = self.grants.len().min(room as usize);
            if count == 0 || !has_room(pairs) {
                return Ok(());
            }
            for (number, (channel, grant)) in (first..).zip(self.grants.drain(..count)) {
                let credit = Credit {
                    position: self.end_position,
                    channel,
                    grant,
                };
                pairs.stage(credit_offset(number), &credit.encode(number));
            }
            self.posted.grants += count as u64;
            output.counters.rdma_credit_writes.add(1);
            let start = credit_offset(first);
            self.write(pairs, start..start + count * SLOT_BYTES, None, output)?;
        }
    }

    /// One write takes all the units that fit, up to one that has payloads.
    fn write_units(&mut self, pairs: &mut impl QueuePairs, output: &mut Output) -> io::Result<()> {
        while !self.units.is_empty()
            && self.posted.notices < self.peer.notices + NOTICE_WINDOW
            && has_room(pairs)
        {
            let (start, until_wrap) = ring_offset(self.posted.ring_bytes);
            let free = (self.peer.ring_bytes + RING_BYTES).saturating_sub(self.posted.ring_bytes);
            let (room, mut notice) = (until_wrap.min(free as usize), Notice::default());
            while let Some(unit) = self.units.front()
                && notice.bytes < room
                && notice.payloads == 0
            {
                let rest = &unit.bytes()[self.unit_written..];
                let len = rest.len().min(room - notice.bytes);
                pairs.stage(start + notice.bytes, &rest[..len]);
                notice.bytes += len;
                self.unit_written += len;
                if len == rest.len() {
                    (notice.payloads, self.unit_written) = (unit.payloads, 0);
                    self.units.pop_front();
                }
            }
            if notice.bytes == 0 {
                break;
            }
            self.posted.ring_bytes += notice.bytes as u64;
            output.counters.rdma_ring_bytes.add(notice.bytes as u64);
            self.write(pairs, start..start + notice.bytes, Some(notice), output)?;
        }
        Ok(())
    }

    fn send_payloads(
        &mut self,
        pairs: &mut impl QueuePairs,
        output: &mut Output,
    ) -> io::Result<()> {
        while self.posted.payloads < self.peer.payloads
            && let Some(payload) = self.payloads.pop_front_if(|it| may_send(pairs, it))
        {
            self.posted.payloads += 1;
            output.counters.rdma_operations.add(1);
            if pairs.is_registered(&payload) {
                output.counters.rdma_payload_bytes.add(payload.len() as u64);
                pairs.send(payload)?;
            } else {
                output.counters.copied_bytes.add(payload.len() as u64);
                pairs.send_copy(&payload)?;
            }
        }
        Ok(())
    }

    fn write(
        &mut self,
        pairs: &mut impl QueuePairs,
        range: Range<usize>,
        notice: Option<Notice>,
        output: &mut Output,
    ) -> io::Result<()> {
        let sleeps = self.sleeps;
        self.has_silent_write = notice.is_none();
        if notice.is_some() {
            self.posted.notices += 1;
            self.said_sleeps = sleeps;
        }
        output.counters.rdma_operations.add(1);
        pairs.write(
            range,
            notice.map(|it| Notice { sleeps, ..it }.encode()),
            false,
        )
    }

    /// Writes the last report again, and asks for its completion.
    pub(super) fn confirm(
        &mut self,
        pairs: &mut impl QueuePairs,
        output: &mut Output,
    ) -> io::Result<()> {
        output.counters.rdma_operations.add(1);
        pairs.write(PROGRESS, None, true)
    }

    /// Completes the send, if there is one, and drops what is left of it.
    pub(super) fn end(&mut self, socket: SocketId, result: io::Result<()>) -> Option<Completion> {
        self.units.clear();
        self.payloads.clear();
        self.grants.clear();
        Some(match self.send.take()? {
            Send::Slices(slices) => Completion::Sent {
                socket,
                result,
                slices,
            },
            Send::Bytes => Completion::SentBytes {
                socket,
                result,
                bytes: Vec::new(),
            },
        })
    }
}
