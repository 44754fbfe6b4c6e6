//! Ingress over shared memory, where each head, run and payload comes as a message of its own.
//!
//! The peer can change its memory at any moment, so all that is parsed is copied first. A head is
//! copied whole. Of a run on loan only the entries' first words are, and its records are read in
//! place. A payload on loan holds its part of the channel's segment, as if it had landed there.

use std::ops::Range;

use ringweir_engine::{Message, PeerHeap, Segment, Slice};

use super::Protocol;
use crate::Error;
use crate::store::Key;
use crate::wire::head::{self, Fault, PREFIX_BYTES, Unit};
use crate::wire::run;

/// Bytes in a peer's heap, and the number by which they are returned.
pub(crate) struct Borrowed<'a> {
    pub(crate) heap: &'a mut PeerHeap,
    pub(crate) number: u32,
    pub(crate) range: Range<usize>,
}

impl Borrowed<'_> {
    fn view(self, backing: Slice) -> Result<Slice, Error> {
        (self.heap.borrow(self.number, self.range, backing)).ok_or_else(bad_loan)
    }
}

#[cold]
fn bad_loan() -> Error {
    Error::protocol("a loan that lies outside its shared memory, or whose number is in use")
}

#[inline]
fn append(segment: &mut Segment, message: &Message<'_>) {
    message.copy_to(segment.spare_mut());
    segment.advance(message.bytes());
}

impl Protocol {
    /// Whether the link is alive, and has the segment that it reads into.
    #[inline]
    pub(crate) fn takes_messages(&self, key: Key) -> bool {
        self.cx.links.get(key).is_some_and(|link| link.has_segments)
    }

    pub(crate) fn on_head_message(&mut self, key: Key, message: &Message<'_>) -> Result<(), Fault> {
        let limit = self.cx.links.head_limit();
        let decoder = &mut self.cx.links[key].decoder;
        if message.bytes() > limit || decoder.awaits_payload() {
            let what = "a head that is too large, or in place of a payload that is owed";
            return Err(Error::protocol(what).into());
        }
        let mut own = decoder.buffer.take();
        append(&mut own, message);
        let result = match head::parse(own.filled(), limit, false) {
            Ok(Some(Unit::Head(head))) => self.apply_head(key, head, None),
            Ok(_) => Err(Fault::Corrupt),
            Err(fault) => Err(fault),
        };
        own.clear();
        self.cx.links[key].decoder.buffer.put_back(own);
        result
    }

    /// A run's entries, with no prefix. Runs that come together are joined, so that a reader which
    /// is behind catches up. [`apply_landed_runs`](Self::apply_landed_runs) must follow the last.
    #[inline]
    pub(crate) fn on_run_message(&mut self, key: Key, message: &Message<'_>) -> Result<(), Error> {
        self.cx.links.count_copy(key, message.bytes());
        match self.landing(key, message.bytes())? {
            Some(landing) => append(landing, message),
            None => return self.apply_unshared(key, |own| append(own, message)),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn apply_landed_runs(&mut self, key: Key) -> Result<(), Error> {
        let landing = &mut self.cx.links[key].runs.landing;
        if landing.is_empty() {
            return Ok(());
        }
        let entries = landing.split_filled();
        self.recv.on_run(&mut self.cx, key, entries, true)
    }

    #[inline]
    pub(crate) fn on_run_loan(&mut self, key: Key, loan: Borrowed<'_>) -> Result<(), Error> {
        let Some(landing) = self.landing(key, loan.range.len())? else {
            let entries = loan.view(Slice::default())?;
            return self.apply_unshared(key, |own| own.extend_from_slice(&entries));
        };
        let outline = (loan.heap).borrow_outlined(loan.number, loan.range, landing, run::outline);
        let outline = outline.ok_or_else(bad_loan)?;
        self.recv.on_run(&mut self.cx, key, outline, true)
    }

    /// Counts a run of `bytes`, and returns a borrowed segment with room for it, if the arena can
    /// spare one.
    #[inline]
    fn landing(&mut self, key: Key, bytes: usize) -> Result<Option<&mut Segment>, Error> {
        if bytes == 0 || bytes > run::max_run_bytes(self.cx.settings.segment_bytes) {
            return Err(Error::protocol(format_args!("a run of {bytes} bytes")));
        }
        self.count_run(key, PREFIX_BYTES + bytes)?;
        if self.cx.links[key].runs.landing.spare_len() < bytes {
            self.apply_landed_runs(key)?;
            let cx = &mut self.cx;
            cx.to_sweep.links.insert(key);
            cx.arm_sweep();
            let runs = &mut cx.links[key].runs;
            let borrowed = runs.borrow(key, &mut cx.pools, cx.settings.arena_segments);
            runs.landing = borrowed.unwrap_or_default();
        }
        Ok(Some(&mut self.cx.links[key].runs.landing).filter(|it| it.is_attached()))
    }

    /// Applies a run from the link's own segment, out of which each record is copied.
    #[cold]
    fn apply_unshared(&mut self, key: Key, fill: impl FnOnce(&mut Segment)) -> Result<(), Error> {
        let mut own = self.cx.links[key].decoder.buffer.take();
        fill(&mut own);
        let result = self
            .recv
            .on_run(&mut self.cx, key, own.split_filled(), false);
        assert!(own.rewind(), "nothing shares a link's own segment");
        self.cx.links[key].decoder.buffer.put_back(own);
        result
    }

    /// The next payload, or a part of it.
    pub(crate) fn on_payload_message(&mut self, key: Key, part: &Message<'_>) -> Result<(), Fault> {
        self.cx.links.count_copy(key, part.bytes());
        let decoder = &mut self.cx.links[key].decoder;
        let target = decoder
            .next_target()
            .filter(|it| it.spare_len() >= part.bytes());
        append(target.ok_or_else(unannounced)?, part);
        Ok(decoder.collect_payloads(false)?)
    }

    pub(crate) fn on_payload_loan(&mut self, key: Key, loan: Borrowed<'_>) -> Result<(), Error> {
        let decoder = &mut self.cx.links[key].decoder;
        let replaced = decoder.replace_payload(loan.range.len(), |backing| loan.view(backing));
        replaced.ok_or_else(unannounced)?
    }

    /// Follows the messages of one turn, which stood for `bytes` bytes.
    #[inline]
    pub(crate) fn after_messages(&mut self, key: Key, bytes: usize) {
        let link = &mut self.cx.links[key];
        link.heartbeat.on_heard(self.cx.now, bytes);
        link.cells.bytes_received.add(bytes as u64);
        link.acks.on_bytes(bytes);
        self.after_read(key, bytes, true);
    }
}

#[cold]
fn unannounced() -> Error {
    Error::protocol("a payload that its head did not announce")
}
