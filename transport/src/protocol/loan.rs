//! What the handles need of the protocol: segments on loan to a writer on another thread.
//!
//! A loan is admitted when it is made, so the records that come back in it are never refused.

use ringweir_engine::{Segment, Slice};

use super::Protocol;
use super::outbound::Piece;
use super::share::Tag;
use crate::store::Key;
use crate::wire::frame::Form;
use crate::{Direction, Refused};

impl Protocol {
    /// One more empty segment for a writer that has `unused` of them, and the size to fill it to.
    pub(crate) fn lend_ahead(&mut self, key: Key, unused: u32) -> Result<(Segment, u32), Refused> {
        let out = self.writable(key)?;
        let limit = out.queue_limit(self.settings.max_per_channel);
        if !self.has_room(out, true) || out.backlog + unused >= limit {
            return Err(self.refuse_full(key));
        }
        self.admit_to_link(key)?;
        let out = &mut self.outs[key];
        let partition = &mut self.partitions[out.partition];
        let may_borrow = partition.unfunded.is_empty();
        let tag = Tag::Out(key.index);
        let segment = (out.purse).take(&mut partition.share, &mut self.pools, may_borrow, tag);
        out.end.cells.buffers_in_use.set(out.purse.in_use);
        let seal_bytes = out.grant.seal_bytes;
        match segment {
            Some(segment) => Ok((segment, seal_bytes)),
            None => Err(self.refuse_for_segment(key)),
        }
    }

    /// Queues records from a lent segment. `first` says that they are the first from it.
    pub(crate) fn queue_lent(
        &mut self,
        key: Key,
        bytes: Slice,
        form: Form,
        records: u32,
        first: bool,
    ) {
        if self.writable(key).is_ok() {
            self.written += bytes.len() as u64;
            let mut piece = Piece::new(bytes, form, records, self.now);
            piece.handover = first;
            self.enqueue(key, piece);
        }
    }

    /// The writer has let go of its segment, so the receiver can let go of its own.
    pub(crate) fn seal_lent(&mut self, key: Key) {
        if self.writable(key).is_ok() {
            self.seal(key);
        }
    }

    /// Whether the peer has declared `name` and waits for this side's `end` of it.
    pub(crate) fn is_on_offer(&self, link: Key, end: Direction, name: &str) -> bool {
        (self.links.get(link)).is_some_and(|link| link.directories[end as usize].is_offered(name))
    }
}
