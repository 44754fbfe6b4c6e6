//! A link that is up: its batches as messages in a ring, and the loans of their payloads.
//!
//! What lies in the core's heap is lent, unless it is small. Everything else is copied through the
//! ring, so a link never waits for a block or for a loan to come back.

use std::sync::Arc;

use ringweir_engine::{Credentials, Loan, Message, PeerHeap, Rings, Slice, UnixConnection};
use slab::Slab;

use super::SocketKey;
use crate::Error;
use crate::protocol::{Borrowed, MAX_LOCAL_FRAMES, Protocol};
use crate::store::Key;
use crate::wire::head::{Fault, PREFIX_BYTES, Prefix};
use crate::wire::ipc::*;

/// A writer lends at most about twice this ahead of its reader's polls. More would only use up its
/// channels' credit, and fall out of cache.
const MARK_BYTES: usize = 256 << 10;

pub(super) struct Session {
    pub(super) link: Key,
    pub(super) peer: Credentials,
    pub(super) key: SocketKey,
    pub(super) socket: Arc<UnixConnection>,
    pub(super) rings: Rings,
    pub(super) peer_heap: Option<PeerHeap>,
    /// `None` if the peer was not given the heap.
    pub(super) loans: Option<Slab<Loan>>,
    pub(super) batch: Batch,
}

/// The batch that is being written to the ring: runs, or a head and its payloads.
pub(super) struct Batch {
    slices: Vec<Slice>,
    written: usize,
    is_runs: bool,
    /// A part of the next slice has been copied, so the rest must be too.
    is_copying: bool,
    blocked_on: Option<Need>,
    /// The bytes lent since the ring's position was last marked, and that position.
    bytes_since_mark: usize,
    mark: u64,
}

/// What a writer waits for.
#[derive(Clone, Copy)]
enum Need {
    /// Room for a message of this length.
    Room(usize),
    /// The reader to pass this position.
    Reader(u64),
}

impl Batch {
    pub(super) fn new() -> Batch {
        Batch {
            slices: Vec::with_capacity(MAX_LOCAL_FRAMES + 1),
            written: 0,
            is_runs: false,
            is_copying: false,
            blocked_on: None,
            bytes_since_mark: 0,
            mark: 0,
        }
    }
}

impl Session {
    #[inline]
    pub(super) fn transmit(&mut self, protocol: &mut Protocol, system_calls: &mut u64) {
        let mut has_written = false;
        loop {
            let batch = &mut self.batch;
            if batch.slices.is_empty() {
                if batch.bytes_since_mark >= MARK_BYTES {
                    if !self.rings.is_read(batch.mark) {
                        batch.blocked_on = Some(Need::Reader(batch.mark));
                        break;
                    }
                    (batch.mark, batch.bytes_since_mark) = (self.rings.written(), 0);
                    batch.blocked_on = None;
                }
                if !protocol.next_batch(self.link, &mut batch.slices) {
                    protocol.on_link_idle(self.link);
                    break;
                }
                let prefix = batch.slices[0]
                    .first_chunk()
                    .and_then(|it| Prefix::read(it, false).ok());
                batch.is_runs = prefix.is_some_and(|it| it.read_ahead().is_some());
                if batch.is_runs {
                    batch
                        .slices
                        .iter_mut()
                        .for_each(|run| run.advance(PREFIX_BYTES));
                }
            }
            has_written = true;
            self.batch.blocked_on = self.write_batch(protocol).err().map(Need::Room);
            if self.batch.blocked_on.is_some() || !protocol.on_batch_sent(self.link) {
                break;
            }
        }
        // Returns ride along, and wake nobody: a peer that has no block to spare copies, and what it
        // sends is answered.
        if self.peer_heap.as_ref().is_some_and(PeerHeap::has_returned) {
            self.write_returns();
        }
        if has_written && self.rings.must_wake_reader() {
            self.wake_peer(system_calls);
        }
    }

    /// Fails with the length of the message that did not fit.
    #[inline]
    fn write_batch(&mut self, protocol: &mut Protocol) -> Result<(), usize> {
        let (batch, cx) = (&mut self.batch, &mut protocol.cx);
        while let Some(slice) = batch.slices.get_mut(batch.written) {
            let (kind, loan_kind) = match batch.written {
                _ if batch.is_runs => (RUN, RUN_LOAN),
                0 => (HEAD, HEAD),
                _ => (PAYLOAD, PAYLOAD_LOAN),
            };
            if slice.len() > cx.settings.inline_bytes
                && !batch.is_copying
                && let (Some(loans), Some(heap)) = (&mut self.loans, &mut cx.heap)
                && loans.len() < MAX_LOANS
            {
                self.rings
                    .has_room(LOAN_BYTES)
                    .then_some(())
                    .ok_or(LOAN_BYTES)?;
                if let Some(loan) = heap.lend(slice) {
                    let (offset, len) = (loan.offset, slice.len() as u32);
                    let words = [loans.insert(loan) as u32, offset, len].map(u32::to_le_bytes);
                    self.rings.write(loan_kind, words.as_flattened());
                    batch.written += 1;
                    batch.bytes_since_mark += slice.len();
                    continue;
                }
            }
            let len = slice.len().min(Rings::MAX_BYTES);
            self.rings
                .write(kind, &slice[..len])
                .then_some(())
                .ok_or(len)?;
            if kind != HEAD {
                cx.links.count_copy(self.link, len);
            }
            slice.advance(len);
            batch.is_copying = !slice.is_empty();
            batch.written += usize::from(!batch.is_copying);
        }
        batch.written = 0;
        batch.slices.clear();
        Ok(())
    }

    #[inline(never)]
    fn write_returns(&mut self) {
        let mut numbers = [[0; 4]; MAX_RETURNS];
        while let Some(heap) = self.peer_heap.as_mut().filter(|heap| heap.has_returned())
            && self.rings.has_room(size_of_val(&numbers))
        {
            let returned = std::iter::from_fn(|| heap.next_returned());
            let filled = numbers.iter_mut().zip(returned);
            let count = filled.map(|(place, it)| *place = it.to_le_bytes()).count();
            self.rings.write(RETURNS, numbers[..count].as_flattened());
        }
    }

    #[cold]
    fn wake_peer(&self, system_calls: &mut u64) {
        *system_calls += 1;
        // If this fails the peer is gone, or has wake-ups unread.
        let _ = self.socket.send(&[WAKE], &[]);
    }

    /// Whether the writer waits for something that has come.
    #[inline]
    fn is_unblocked(&mut self) -> bool {
        self.batch.blocked_on.is_some_and(|need| match need {
            Need::Room(len) => self.rings.has_room(len),
            Need::Reader(position) => self.rings.is_read(position),
        })
    }

    /// Returns whether anything came.
    #[inline(always)]
    pub(super) fn receive(&mut self, protocol: &mut Protocol, system_calls: &mut u64) -> bool {
        if self.is_unblocked() {
            protocol.cx.links.wake(self.link);
        }
        let has_come = self.rings.has_message() && protocol.takes_messages(self.link);
        if has_come {
            if let Err(fault) = self.read_ring(protocol) {
                self.fail(protocol, fault);
            } else if self.rings.release() {
                self.wake_peer(system_calls);
            }
        }
        has_come
    }

    #[inline(never)]
    fn read_ring(&mut self, protocol: &mut Protocol) -> Result<(), Fault> {
        let (link, mut bytes) = (self.link, 0);
        let mut read_all = || -> Result<(), Fault> {
            while let Some(message) = self.rings.read().map_err(Error::protocol)? {
                if message.kind != RUN {
                    protocol.apply_landed_runs(link)?;
                }
                match message.kind {
                    RUN => {
                        bytes += PREFIX_BYTES + message.bytes();
                        protocol.on_run_message(link, &message)?;
                    }
                    HEAD => {
                        bytes += message.bytes();
                        protocol.on_head_message(link, &message)?;
                    }
                    PAYLOAD => {
                        bytes += message.bytes();
                        protocol.on_payload_message(link, &message)?;
                    }
                    RUN_LOAN => {
                        let loan = borrowed(&mut self.peer_heap, &message)?;
                        bytes += PREFIX_BYTES + loan.range.len();
                        protocol.on_run_loan(link, loan)?;
                    }
                    PAYLOAD_LOAN => {
                        let loan = borrowed(&mut self.peer_heap, &message)?;
                        bytes += loan.range.len();
                        protocol.on_payload_loan(link, loan)?;
                    }
                    RETURNS => take_returns(&mut self.loans, protocol, &message)?,
                    kind => {
                        return Err(
                            Error::protocol(format_args!("a message of kind {kind}")).into()
                        );
                    }
                }
            }
            Ok(protocol.apply_landed_runs(link)?)
        };
        let result = read_all();
        protocol.after_messages(link, bytes);
        result
    }

    #[cold]
    pub(super) fn fail(&self, protocol: &mut Protocol, fault: Fault) {
        let error = match fault {
            Fault::Fatal(error) => error,
            Fault::Corrupt => Error::protocol("a head that is cut short"),
        };
        protocol.fail_link(self.link, error);
    }

    /// Ends the link if its peer's ring is damaged. Returns whether it is whole.
    pub(super) fn audit(&self, protocol: &mut Protocol) -> bool {
        let Err(damage) = self.rings.audit() else {
            return true;
        };
        protocol.fail_link(self.link, Error::protocol(damage));
        false
    }

    /// Returns false if there is something to do first.
    pub(super) fn prepare_to_sleep(&mut self, protocol: &mut Protocol) -> bool {
        self.rings.begin_sleep(self.batch.blocked_on.is_some());
        let has_message = self.rings.has_message() && protocol.takes_messages(self.link);
        !has_message && !self.is_unblocked() && self.audit(protocol)
    }

    pub(super) fn end_sleep(&mut self) {
        self.rings.end_sleep();
    }
}

/// The socket may outlive the link, for the sake of records that are retained, so its closing
/// cannot be what tells the peer.
impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.socket.send(&[OVER], &[]);
    }
}

fn borrowed<'a>(
    heap: &'a mut Option<PeerHeap>,
    message: &Message<'_>,
) -> Result<Borrowed<'a>, Error> {
    let Some(heap) = heap.as_mut().filter(|_| message.bytes() == LOAN_BYTES) else {
        return Err(Error::protocol("a loan of the wrong size, or with no heap"));
    };
    let mut words = [[0; 4]; 3];
    message.copy_to(words.as_flattened_mut());
    let [number, offset, len] = words.map(u32::from_le_bytes);
    Ok(Borrowed {
        heap,
        number,
        range: offset as usize..(offset as usize).saturating_add(len as usize),
    })
}

fn take_returns(
    loans: &mut Option<Slab<Loan>>,
    protocol: &mut Protocol,
    message: &Message<'_>,
) -> Result<(), Error> {
    let wrong = || Error::protocol("it returned a loan that it does not have");
    let mut numbers = [[0; 4]; MAX_RETURNS];
    let (Some(loans), Some(heap)) = (loans, &mut protocol.cx.heap) else {
        return Err(wrong());
    };
    if message.bytes() > size_of_val(&numbers) {
        return Err(wrong());
    }
    message.copy_to(numbers.as_flattened_mut());
    for number in &numbers[..message.bytes() / 4] {
        let loan = loans.try_remove(u32::from_le_bytes(*number) as usize);
        heap.give_back(loan.ok_or_else(wrong)?);
    }
    Ok(())
}
