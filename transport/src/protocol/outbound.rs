//! The sending end of a channel: its queue, its credit and its end.
//!
//! The queue mirrors the receiver's segments. A piece that does not fit the receiver's open segment
//! seals it and opens the next, and only opening one costs a credit.

use ringweir_engine::Slice;

use super::Protocol;
use super::open::Open;
use super::pairing::ChannelEnd;
use super::partition::Purse;
use crate::policy::window::STARTING_WINDOW;
use crate::store::{Chain, Key};
use crate::time::{Since, Time};
use crate::wire::frame::{Ending, Form, Grant};
use crate::{ChannelEvent, Direction, Error, Event, OutChannel, PartitionId, StallCause};

const MIN_SEAL_BYTES: u32 = 256;
/// How long a link keeps its batches small after a channel with priority has sent.
const PRIORITY_SPELL: std::time::Duration = std::time::Duration::from_millis(100);

pub(super) struct Piece {
    pub(super) bytes: Slice,
    pub(super) form: Form,
    pub(super) records: u32,
    pub(super) written: Time,
    pub(super) opens: bool,
    pub(super) seals: bool,
    /// The bytes start a segment that only this channel uses.
    pub(super) handover: bool,
}

impl Piece {
    pub(super) fn new(bytes: Slice, form: Form, records: u32, written: Time) -> Piece {
        Piece {
            bytes,
            form,
            records,
            written,
            opens: false,
            seals: false,
            handover: false,
        }
    }
}

pub(super) enum Entry {
    Data(Piece),
    Seal,
    Event(ChannelEvent),
    /// `barriers_before` keeps it from overtaking an aligned barrier.
    PriorityEvent {
        event: ChannelEvent,
        records_before: u64,
        barriers_before: u8,
    },
    Barrier(u64),
    End(Ending),
}

/// What a refused writer waits for. A channel can be on each list once.
#[derive(Default)]
pub(super) struct Waits {
    pub(super) queue: bool,
    pub(super) link: bool,
    pub(super) segment: bool,
}

pub(super) struct Outbound {
    pub(super) end: ChannelEnd,
    pub(super) partition: Key,
    pub(super) purse: Purse,
    pub(super) queue: Chain,
    pub(super) urgent: Chain,
    pub(super) entries: u32,
    pub(super) queued_bytes: u64,
    /// Queued pieces that open a segment.
    pub(super) backlog: u32,
    pub(super) announced_backlog: u32,
    /// What is left of the receiver's open segment once the whole queue has arrived.
    pub(super) room: Option<u32>,
    /// This channel's part of its link's unsent bytes.
    counted: u32,
    pub(super) grant: Grant,
    pub(super) used: u64,
    pub(super) returned: u64,
    pub(super) events_sent: [u64; 2],
    pub(super) events_queued: [u16; 2],
    pub(super) barriers_written: u8,
    pub(super) barriers_passed: u8,
    /// The bytes that a large record still lacks.
    pub(super) large_remaining: u64,
    pub(super) large_is_split: bool,
    pub(super) starved_since: Since,
    /// The cause that the receiver gave for this spell without credit. It gives each only once.
    pub(super) told_stall: Option<StallCause>,
    pub(super) lagging_since: Since,
    pub(super) waits: Waits,
    /// Neither finished nor broken.
    pub(super) writable: bool,
    pub(super) finished_cleanly: bool,
    /// The user has been told of the end.
    pub(super) reported: bool,
    pub(super) blocked: bool,
    pub(super) owes_return: bool,
    pub(super) priority: bool,
    pub(super) ready: bool,
    pub(super) announced: bool,
}

impl Outbound {
    pub(super) fn new(end: ChannelEnd, partition: Key, segment_bytes: usize) -> Outbound {
        Outbound {
            end,
            partition,
            purse: Purse::default(),
            queue: Chain::default(),
            urgent: Chain::default(),
            entries: 0,
            queued_bytes: 0,
            backlog: 0,
            announced_backlog: 0,
            room: None,
            counted: 0,
            grant: Grant {
                seal_bytes: segment_bytes as u32,
                ..Grant::default()
            },
            used: 0,
            returned: 0,
            events_sent: [0; 2],
            events_queued: [0; 2],
            barriers_written: 0,
            barriers_passed: 0,
            large_remaining: 0,
            large_is_split: false,
            starved_since: Since::default(),
            told_stall: None,
            lagging_since: Since::default(),
            waits: Waits::default(),
            writable: true,
            finished_cleanly: false,
            reported: false,
            blocked: false,
            owes_return: false,
            priority: false,
            ready: false,
            announced: false,
        }
    }

    pub(super) fn credit(&self) -> u32 {
        (self.grant.segments - self.used - self.returned)
            .try_into()
            .unwrap_or(u32::MAX)
    }

    /// The most segments that may wait in the queue. Unless set, it follows the receiver's window.
    pub(super) fn queue_limit(&self, setting: Option<u32>) -> u32 {
        setting.unwrap_or(self.grant.window.max(STARTING_WINDOW))
    }
}

impl Protocol {
    pub(super) fn enqueue(&mut self, key: Key, mut piece: Piece) {
        let segment_bytes = self.settings.segment_bytes as u32;
        let out = &self.outs[key];
        let needs = (piece.bytes.len() + piece.form.added_bytes()) as u32;
        piece.handover &= self.links[out.end.link].is_local();
        piece.seals |= !piece.form.shares_segment();
        if piece.handover
            || !piece.form.shares_segment()
            || out.room.is_some_and(|room| room < needs)
        {
            self.seal(key);
        }
        let out = &mut self.outs[key];
        piece.opens = out.room.is_none();
        // A packed piece comes from a segment that was already held to the debloated size.
        let fresh = if piece.form == Form::Bare {
            out.grant.seal_bytes.max(needs)
        } else {
            segment_bytes
        };
        out.room = (!piece.seals).then(|| out.room.unwrap_or(fresh) - needs);
        out.backlog += u32::from(piece.opens);
        out.queued_bytes += piece.bytes.len() as u64;
        out.end.cells.records_in.add(piece.records.into());
        if let Some(Entry::Data(last)) = self.queues.back_mut(&out.queue)
            && !piece.opens
            && (last.form, piece.form) == (Form::Packed, Form::Packed)
        {
            match last.bytes.try_join(piece.bytes) {
                Ok(()) => {
                    last.records += piece.records;
                    last.seals = piece.seals;
                    return self.mark_ready(key);
                }
                Err(bytes) => piece.bytes = bytes,
            }
        }
        self.push_entry(key, Entry::Data(piece));
    }

    pub(super) fn push_entry(&mut self, key: Key, entry: Entry) {
        let out = &mut self.outs[key];
        out.entries += 1;
        self.queues.push_back(&mut out.queue, entry);
        self.mark_ready(key);
    }

    /// Closes the receiver's open segment, so that it can come back as credit.
    pub(super) fn seal(&mut self, key: Key) {
        let out = &mut self.outs[key];
        if out.room.take().is_some() {
            match self.queues.back_mut(&out.queue) {
                Some(Entry::Data(last)) => last.seals = true,
                _ => self.push_entry(key, Entry::Seal),
            }
        }
    }

    /// Gives the channel a turn in its link's next batch, if it may have something to send.
    pub(super) fn mark_ready(&mut self, key: Key) {
        let out = &mut self.outs[key];
        if out.end.paired && !out.end.close_sent {
            let link = &mut self.links[out.end.link];
            if out.priority && !out.queue.is_empty() {
                link.priority_until = self.now + PRIORITY_SPELL;
            }
            if !std::mem::replace(&mut out.ready, true) {
                link.ready[usize::from(!out.priority)].push_back(key);
                let link = out.end.link;
                self.wake_link(link);
            }
        }
        self.recount(key);
    }

    /// Brings the link's unsent bytes and the channel's metrics up to date.
    ///
    /// Only bytes that can leave are counted, or a stalled channel would keep its link busy.
    pub(super) fn recount(&mut self, key: Key) {
        let out = &mut self.outs[key];
        let credit = out.credit();
        let sendable = match (out.ready && !out.blocked, credit >= out.backlog) {
            (false, _) => 0,
            (true, true) => out.queued_bytes,
            (true, false) => out
                .queued_bytes
                .min(u64::from(credit) * u64::from(out.grant.seal_bytes)),
        };
        let counted = sendable.try_into().unwrap_or(u32::MAX);
        if let Some(link) = self.links.get_mut(out.end.link) {
            link.unsent = link.unsent - out.counted as usize + counted as usize;
        }
        out.counted = counted;

        let cells = &out.end.cells;
        cells.credit.set(credit);
        cells.pending_buffers.set(out.backlog);
        let starved = credit == 0 && out.backlog > 0 && !out.blocked;
        if cells.track_starvation(&mut out.starved_since, starved, self.now) {
            out.told_stall = None;
            self.arm_sweep();
        }
    }

    pub(super) fn on_credit(&mut self, key: Key, grant: Grant) -> Result<(), Error> {
        let before = &self.outs[key].grant;
        if grant.segments < before.segments
            || grant.events[0] < before.events[0]
            || grant.events[1] < before.events[1]
        {
            return Err(Error::protocol("a credit counter went back"));
        }
        self.take_grant(key, grant);
        Ok(())
    }

    pub(super) fn take_grant(&mut self, key: Key, grant: Grant) {
        let out = &mut self.outs[key];
        let seal_bytes = grant
            .seal_bytes
            .clamp(MIN_SEAL_BYTES, self.settings.segment_bytes as u32);
        let widened = grant.window > out.grant.window;
        out.grant = Grant {
            seal_bytes,
            ..grant
        };
        out.end.cells.window.set(grant.window);
        if out.queue.is_empty() && out.urgent.is_empty() && !out.blocked {
            self.recount(key);
        } else {
            self.mark_ready(key);
        }
        if widened {
            self.on_queue_shorter(key);
        }
    }

    /// Gives back up to `segments` credits that the queue has no use for.
    pub(super) fn on_recall(&mut self, key: Key, segments: u32) {
        let out = &mut self.outs[key];
        let unused = out
            .credit()
            .saturating_sub(if out.blocked { 0 } else { out.backlog });
        out.returned += u64::from(segments.min(unused));
        out.owes_return = true;
        self.mark_ready(key);
    }

    pub(super) fn on_unblock(&mut self, key: Key) -> Result<(), Error> {
        let out = &mut self.outs[key];
        if !std::mem::take(&mut out.blocked) {
            return Err(Error::protocol(
                "it resumed a channel that no barrier blocks",
            ));
        }
        out.barriers_passed = out.barriers_passed.wrapping_add(1);
        self.mark_ready(key);
        self.on_queue_shorter(key);
        Ok(())
    }

    pub(super) fn on_queue_shorter(&mut self, key: Key) {
        let out = &mut self.outs[key];
        if out.backlog <= out.queue_limit(self.settings.max_per_channel) / 2 {
            out.lagging_since.set(None);
        }
        if std::mem::take(&mut out.waits.queue) {
            self.announce_writable(key);
        }
    }

    pub(super) fn announce_writable(&mut self, key: Key) {
        if let Some(out) = self.outs.get_mut(key).filter(|out| !out.announced) {
            out.announced = true;
            let partition = PartitionId {
                key: out.partition,
                core: self.id,
            };
            self.raise(Event::Writable {
                partition,
                channel: OutChannel { key, core: self.id },
            });
        }
    }

    /// Ends the channel behind all that it has queued. Does nothing if it has ended already.
    pub(crate) fn finish_as(&mut self, key: Key, ending: Ending) {
        let Some(out) = self.outs.get(key).filter(|out| out.writable) else {
            return;
        };
        if out.large_remaining > 0 && ending == Ending::Clean {
            return self.abort(key, Ending::Aborted);
        }
        self.cut_broadcast(out.partition);
        self.close_open(key);
        self.stop_writing(key);
        self.outs[key].finished_cleanly = ending == Ending::Clean;
        self.push_entry(key, Entry::End(ending));
    }

    /// Breaks a channel that is still being written.
    pub(crate) fn abort(&mut self, key: Key, ending: Ending) {
        if let Some(out) = self.outs.get(key).filter(|out| out.writable) {
            self.break_out(key, ending, out.end.error(ending, false));
        }
    }

    pub(super) fn break_out(&mut self, key: Key, ending: Ending, error: Error) {
        self.end_out(key, ending, Err(error));
    }

    pub(super) fn on_receiver_closed(&mut self, key: Key, ending: Ending) {
        let out = &self.outs[key];
        let arrived = ending == Ending::Clean && out.finished_cleanly && out.end.close_sent;
        self.end_out(
            key,
            Ending::Aborted,
            if arrived {
                Ok(())
            } else {
                Err(out.end.error(ending, true))
            },
        );
    }

    fn end_out(&mut self, key: Key, ending: Ending, result: Result<(), Error>) {
        self.stop_writing(key);
        let out = &mut self.outs[key];
        self.queues.clear(&mut out.queue);
        self.queues.clear(&mut out.urgent);
        (
            out.entries,
            out.queued_bytes,
            out.backlog,
            out.room,
            out.large_remaining,
        ) = (0, 0, 0, None, 0);
        let first_report = !std::mem::replace(&mut out.reported, true);
        self.recount(key);
        self.close_end(Direction::Out, key, ending);
        if first_report {
            self.release_promise(key);
            self.raise(Event::Finished {
                channel: OutChannel { key, core: self.id },
                result,
            });
        }
        self.reap_out(key);
    }

    /// Takes the channel out of its partition's routing. A writer that waited for it is woken, since
    /// a broadcast or a round robin can now go on without it.
    fn stop_writing(&mut self, key: Key) {
        let out = &mut self.outs[key];
        if std::mem::take(&mut out.writable) {
            self.opens[key] = Open::default();
            self.partitions[out.partition]
                .members
                .retain(|member| *member != key);
            let waits = std::mem::take(&mut out.waits);
            self.release_name(Direction::Out, key);
            if waits.queue || waits.link || waits.segment {
                self.announce_writable(key);
            }
        }
    }

    pub(super) fn reap_out(&mut self, key: Key) {
        let out = &self.outs[key];
        if out.reported && out.end.is_closed() && out.purse.in_use == 0 {
            let partition = out.partition;
            self.outs.remove(key);
            self.registry.remove(key);
            self.partitions[partition].ends -= 1;
            self.reap_partition(partition);
        }
    }
}
