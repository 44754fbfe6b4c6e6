//! Records that go to all of a partition's channels, from one shared segment.
//!
//! At any moment either the broadcast segment or the channels' own have uncut records, never both.
//! That keeps each channel's order.

use ringweir_engine::Segment;

use super::outbound::Piece;
use super::share::Tag;
use super::write::Writer;
use super::{Protocol, Timer};
use crate::store::Key;
use crate::wire::frame::Ending;
use crate::{OutChannel, Refused};

impl Protocol {
    pub(super) fn prepare_broadcast(&mut self, key: Key, len: usize) -> Result<(), Refused> {
        let open = &self.partitions.get(key).ok_or(Refused::Ended)?.open;
        if self.is_hot(open, key, len) && !self.partitions[key].members.is_empty() {
            return Ok(());
        }
        self.check_budget();
        let open = &self.partitions[key].open;
        let fits = !open.whole && open.fits(len);
        if !fits {
            self.close_broadcast(key);
        }
        self.admit_broadcast(key, !fits)?;
        if !fits {
            let segment = self.acquire_broadcast(key)?;
            let partition = &mut self.partitions[key];
            let sizes = partition
                .members
                .iter()
                .map(|member| self.outs[*member].grant.seal_bytes);
            partition
                .open
                .start(segment, len, sizes.min().unwrap_or(u32::MAX));
        }
        self.list(Writer::Broadcast(key));
        Ok(())
    }

    /// All of the channels have room, or none is written to.
    pub(super) fn admit_broadcast(&mut self, key: Key, needs_segment: bool) -> Result<(), Refused> {
        let mut place = 0;
        while let Some(&member) = self
            .partitions
            .get(key)
            .ok_or(Refused::Ended)?
            .members
            .get(place)
        {
            self.writable(member)?;
            self.make_way(member);
            if self.has_room(&self.outs[member], needs_segment) {
                self.admit_to_link(member)?;
                place += 1;
            } else if !self.end_if_lagged(member) {
                self.refuse_full(member);
                return Err(Refused::Lagging(OutChannel {
                    key: member,
                    core: self.id,
                }));
            }
        }
        if place == 0 {
            Err(Refused::Ended)
        } else {
            Ok(())
        }
    }

    /// Applies the partition's policy to a channel that holds up a broadcast. One that only waits
    /// for its turn on the socket is not lagging.
    fn end_if_lagged(&mut self, member: Key) -> bool {
        let out = &mut self.outs[member];
        let Some(limit) = self.partitions[out.partition].lag_limit else {
            return false;
        };
        if out.ready && out.credit() > 0 && !out.blocked {
            return false;
        }
        let deadline = out.lagging_since.get().unwrap_or(self.now) + limit;
        if deadline <= self.now {
            self.counters.lagged_channels.add(1);
            self.abort(member, Ending::Lagged);
            return true;
        }
        if out.lagging_since.get().is_none() {
            out.lagging_since.set(Some(self.now));
            self.timers.set(deadline, Timer::Laggard(member));
        }
        false
    }

    pub(super) fn acquire_broadcast(&mut self, key: Key) -> Result<Segment, Refused> {
        let partition = &mut self.partitions[key];
        let may_borrow = partition.unfunded.is_empty();
        if let Some(segment) = partition.purse.take(
            &mut partition.share,
            &mut self.pools,
            may_borrow,
            Tag::Broadcast(key.index),
        ) {
            return Ok(segment);
        }
        // The segments are in the queues, and the longest of those keeps the oldest.
        let uncredited = |member: &Key| {
            self.outs[*member]
                .backlog
                .saturating_sub(self.outs[*member].credit())
        };
        let longest = self.partitions[key]
            .members
            .iter()
            .copied()
            .max_by_key(uncredited)
            .ok_or(Refused::Ended)?;
        let lags = uncredited(&longest) > 0 || self.outs[longest].blocked;
        let refused = self.refuse_for_segment(longest);
        if lags && !self.end_if_lagged(longest) {
            self.refuse_full(longest);
            return Err(Refused::Lagging(OutChannel {
                key: longest,
                core: self.id,
            }));
        }
        Err(refused)
    }

    #[inline]
    pub(super) fn cut_broadcast(&mut self, key: Key) {
        if let Some(piece) = self.partitions[key].open.cut(false) {
            self.enqueue_broadcast(key, piece);
        }
    }

    pub(super) fn close_broadcast(&mut self, key: Key) {
        let Some(partition) = self
            .partitions
            .get_mut(key)
            .filter(|partition| partition.open.segment.is_attached())
        else {
            return;
        };
        match partition.open.cut(true) {
            Some(piece) => self.enqueue_broadcast(key, piece),
            // The seals bring the acknowledgements that free the segment.
            None => {
                for place in 0..partition.members.len() {
                    let member = self.partitions[key].members[place];
                    if self.outs[member].large_remaining == 0 {
                        self.close_open(member);
                    }
                }
            }
        }
    }

    pub(super) fn enqueue_broadcast(&mut self, key: Key, piece: Piece) {
        for place in 0..self.partitions[key].members.len() {
            let copy = Piece {
                bytes: piece.bytes.clone(),
                handover: false,
                ..piece
            };
            self.enqueue(self.partitions[key].members[place], copy);
        }
    }
}
