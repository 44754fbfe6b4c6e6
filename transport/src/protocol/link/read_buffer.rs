//! Where a link's heads and runs are read to.
//!
//! A link is promised one segment for this, which it never shares, so it can always drain its
//! socket. While runs arrive it reads into borrowed segments instead, which gates may share.

use std::collections::VecDeque;
use std::time::Duration;

use ringweir_engine::Segment;

use crate::Error;
use crate::policy::read_ahead::MAX_READ_AHEAD;
use crate::time::{Since, Time};
use crate::wire::head::{PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};

/// A link returns to its own segment at the first read this long after its last run.
const BORROW_AFTER_RUN: Duration = Duration::from_millis(250);
/// Up to this much is read into one segment, which lets the driver use a plain call.
const SMALL_READ_BYTES: usize = 16 * 1024;
/// A borrowed segment is replaced once it has less room than this.
const MIN_READ_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct ReadBuffer {
    /// Its filled bytes are the first that have not been parsed. Unattached while it is lent.
    current: Segment,
    /// The borrowed segments where those bytes go on.
    further: VecDeque<Segment>,
    /// The link's own segment, while `current` is a borrowed one.
    own: Option<Segment>,
    /// Where reading starts in the own segment, and how many bytes have been parsed from there.
    stagger: usize,
    parsed: usize,
    /// The room kept at the end of a segment for the rest of a run that goes on in the next.
    tail_bytes: usize,
    /// How many bytes, from the first that is not parsed, the peer has promised to hold no payload.
    read_ahead: usize,
    /// How much the next read should take.
    read_bytes: usize,
    /// How many segments the carrier has.
    lent: usize,
    last_run: Since,
}

impl ReadBuffer {
    pub(super) fn new(mut own: Segment, stagger: usize, tail_bytes: usize) -> ReadBuffer {
        own.skip(stagger);
        ReadBuffer {
            current: own,
            further: VecDeque::with_capacity(MAX_READ_AHEAD / SMALL_READ_BYTES),
            stagger,
            tail_bytes,
            read_bytes: SMALL_READ_BYTES,
            ..ReadBuffer::default()
        }
    }

    pub(super) fn is_here(&self) -> bool {
        self.current.is_attached()
    }

    /// Whether what was read may outlive the parse.
    pub(crate) fn is_borrowed(&self) -> bool {
        self.own.is_some()
    }

    /// Whether it is borrowed for runs that may still come.
    pub(crate) fn expects_runs(&self) -> bool {
        self.is_borrowed() && self.last_run.get().is_some()
    }

    /// Returns true once, when it is still borrowed though the runs have stopped. The kernel then
    /// has the segment until something arrives.
    pub(crate) fn has_lapsed(&mut self, now: Time) -> bool {
        let is_old = |run| now >= run + BORROW_AFTER_RUN;
        let has_lapsed = self.is_borrowed() && self.last_run.get().is_some_and(is_old);
        if has_lapsed {
            self.last_run.set(None);
        }
        has_lapsed
    }

    /// Forgets the bytes and the promise of a connection that is gone.
    pub(super) fn restart(&mut self) {
        self.current.clear();
        self.further.clear();
        self.read_ahead = 0;
    }

    /// Adds the segments for the next read to `buffers`, cut to what cannot be payload.
    #[inline]
    pub(super) fn lend(
        &mut self,
        now: Time,
        buffers: &mut Vec<Segment>,
        mut borrow: impl FnMut() -> Option<Segment>,
    ) {
        let held = self.current.len();
        let prefix = self.prefix();
        let needed = prefix.map_or(0, Prefix::unit_bytes).max(SPECULATIVE_BYTES) - held;
        let promised = prefix.map_or(0, |it| it.unit_bytes() + it.read_ahead().unwrap_or(0));
        let allowed = promised.max(self.read_ahead).saturating_sub(held);
        let mut wanted = allowed.min(self.read_bytes).max(needed);
        let tail_bytes = if wanted > SMALL_READ_BYTES.max(needed) {
            self.tail_bytes
        } else {
            0
        };

        let has_runs = (self.last_run.get()).is_some_and(|run| now < run + BORROW_AFTER_RUN);
        let has_room = self.current.spare_len() >= needed.max(MIN_READ_BYTES + tail_bytes);
        if !(has_runs && self.is_borrowed() && has_room) {
            self.relocate(if has_runs { borrow() } else { None });
        }
        let (mut last, first) = (std::mem::take(&mut self.current), buffers.len());
        while tail_bytes > 0
            && self.is_borrowed()
            && wanted > last.spare_len()
            && last.spare_len() > tail_bytes
            && let Some(next) = self.further.pop_front().or_else(&mut borrow)
        {
            last.limit(last.spare_len() - tail_bytes);
            wanted -= last.spare_len();
            buffers.push(std::mem::replace(&mut last, next));
        }
        last.limit(wanted);
        buffers.push(last);
        self.lent = buffers.len() - first;
        if !self.further.is_empty() {
            self.further.clear();
        }
    }

    /// Moves the unparsed bytes to `borrowed`, or else to the start of the own segment.
    fn relocate(&mut self, borrowed: Option<Segment>) {
        if self.own.is_none() {
            let (start, held) = (
                self.stagger + std::mem::take(&mut self.parsed),
                self.current.len(),
            );
            assert!(self.current.rewind(), "nothing shares a link's own segment");
            self.current.advance(start + held);
            self.current.filled_mut().copy_within(start.., self.stagger);
            self.current.clear();
            self.current.skip(self.stagger);
            self.current.advance(held);
        }
        let is_borrowed = borrowed.is_some();
        let Some(mut next) = borrowed.or_else(|| self.own.take()) else {
            return;
        };
        // A link's first borrowed segment starts where its own does, apart from other links'.
        if is_borrowed && self.own.is_none() {
            next.skip(self.stagger);
        }
        next.extend_from_slice(self.current.filled());
        let mut old = std::mem::replace(&mut self.current, next);
        if is_borrowed && self.own.is_none() {
            old.clear();
            self.own = Some(old);
        }
        self.parsed = 0;
    }

    /// Takes its segments back from the end of `buffers`, after a read of `bytes`.
    #[inline]
    pub(super) fn take_back(&mut self, buffers: &mut Vec<Segment>, bytes: usize) {
        let was_full = buffers.last().is_some_and(|last| last.spare_len() == 0);
        let next_bytes = bytes * if was_full { 4 } else { 2 };
        self.read_bytes = next_bytes.clamp(SMALL_READ_BYTES, MAX_READ_AHEAD);
        for left in (0..std::mem::take(&mut self.lent)).rev() {
            let mut segment = buffers.pop().expect("the carrier returns what it was lent");
            segment.unlimit();
            match left {
                0 => self.current = segment,
                _ => self.further.push_front(segment),
            }
        }
    }

    /// The unparsed bytes that lie together. They go back with `put_back`.
    #[inline]
    pub(crate) fn take(&mut self) -> Segment {
        std::mem::take(&mut self.current)
    }

    #[inline]
    pub(crate) fn put_back(&mut self, unparsed: Segment) {
        self.current = unparsed;
    }

    /// A head or a run of `bytes` has been parsed. A run comes with its promise and the time.
    #[inline]
    pub(crate) fn on_parsed(&mut self, bytes: usize, run: Option<(usize, Time)>) {
        self.parsed += bytes;
        self.read_ahead = self.read_ahead.saturating_sub(bytes);
        if let Some((read_ahead, now)) = run {
            self.read_ahead = self.read_ahead.max(read_ahead);
            self.last_run.set(Some(now));
        }
    }

    /// Whether a read has gone on past the segment that is being parsed.
    #[inline]
    pub(crate) fn has_further(&self) -> bool {
        self.further.front().is_some_and(|next| !next.is_empty())
    }

    /// Goes on to the next segment, once what is left of this one has been made whole from it.
    /// Returns how many bytes that copied.
    pub(crate) fn next_segment(&mut self) -> Result<usize, Error> {
        if self.current.is_empty() {
            self.current = self.further.pop_front().unwrap_or_default();
            return Ok(0);
        }
        let missing = self.prefix().map_or(PREFIX_BYTES, Prefix::unit_bytes) - self.current.len();
        if missing > self.current.spare_len() {
            return Err(Error::protocol(
                "a head that is too large for its read-ahead",
            ));
        }
        let next = &mut self.further[0];
        let len = missing.min(next.len());
        self.current.extend_from_slice(&next.filled()[..len]);
        next.discard(len);
        if next.is_empty() {
            self.further.pop_front();
        }
        Ok(len)
    }

    /// A prefix that is still unparsed has been checked.
    #[inline]
    fn prefix(&self) -> Option<Prefix> {
        Prefix::read(self.current.filled().first_chunk()?, false).ok()
    }
}
