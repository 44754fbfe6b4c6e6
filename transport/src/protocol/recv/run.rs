//! Runs at the receiver: each record is charged to its channel, and read where it lies.
//!
//! The records of one gate that lie together are a *span*. Spans wait in the gate's queue, in order
//! of arrival, and whatever else comes for their channels waits behind them. A record is copied to
//! its channel's open segment, where its room is waiting, only if it cannot be read in place: see
//! `spill`.

use std::ops::Range;
use std::sync::Arc;

use ringweir_engine::{Segment, Slice};
use slab::Slab;

use super::{Receivers, spill};
use crate::Error;
use crate::metrics::cells::ChannelCells;
use crate::protocol::arrival::Arrival;
use crate::protocol::context::Context;
use crate::store::{Chain, Chains, Key};
use crate::wire::frame::{Data, Form, Frame};
use crate::wire::{RECORD_PREFIX, run};

/// An entry of a gate's queue.
pub(super) enum Queued {
    Span(Slice),
    Arrival(u32, Arrival),
    /// The reader has passed the last record that this run id's oldest sealed segment backs.
    Release(u32),
}

/// All that a record in a run touches of its channel. It is one cache line.
#[repr(align(64))]
pub(super) struct RunReader {
    pub(super) channel: Key,
    pub(super) index: u32,
    /// The stamp of its link, and its gate.
    link: u32,
    pub(super) gate: Key,
    /// What the sender may still put in the open segment.
    pub(super) room: u32,
    /// Its entries in the gate's queue, apart from spans.
    pub(super) queued: u32,
    /// Its records may be read in place. It is cleared whenever that may have changed.
    pub(super) in_place: bool,
    /// Since the last count: the records that arrived, their bytes, and those read in a span.
    arrived: u32,
    bytes: u32,
    read: u32,
    /// With `arrived` added and `read` taken off, wrapping, this is its records in spans.
    unread_at_count: u32,
    /// Sealed segments that back records which are still in spans.
    pub(super) sealed: Chain,
}

/// What a [`RunReader`]'s figures are added to.
struct Totals {
    cells: Arc<ChannelCells>,
    read: u64,
}

impl RunReader {
    pub(super) fn has_unread(&self) -> bool {
        self.unread_at_count.wrapping_add(self.arrived) != self.read
    }

    /// A record that has arrived is in no span any more, and has not been read.
    pub(super) fn on_copied(&mut self) {
        self.unread_at_count = self.unread_at_count.wrapping_sub(1);
    }

    /// Takes `bytes` of its room for a record, and lists it in `uncounted`.
    #[inline(always)]
    fn charge(&mut self, id: usize, bytes: u32, uncounted: &mut Vec<u32>) {
        if self.arrived | self.read == 0 {
            uncounted.push(id as u32);
        }
        self.room -= bytes;
        self.arrived += 1;
        self.bytes += bytes;
    }

    pub(super) fn has_queued(&self) -> bool {
        self.has_unread() || self.queued > 0
    }
}

/// The span that a gate is in the middle of. It is kept here and not in the user's handle, so that
/// its unread part can be spilled at any time.
pub(crate) struct CurrentSpan {
    /// Changes when the span is taken away. Its upper half is the core's id.
    pub(crate) stamp: u64,
    offset: usize,
    gate: Key,
    bytes: Slice,
}

impl CurrentSpan {
    pub(super) fn is_of(&self, gate: Key) -> bool {
        self.gate == gate
    }
}

pub(crate) struct RunReaders {
    pub(crate) current: CurrentSpan,
    /// By run id.
    pub(super) readers: Slab<RunReader>,
    totals: Slab<Totals>,
    /// The ids whose metrics are behind. Updating those for each record would miss the cache.
    uncounted: Vec<u32>,
    pub(super) sealed: Chains<Segment>,
    /// The gates that may have something queued.
    pub(super) gates: Vec<Key>,
    /// Channels with copied records that their inbox does not have yet.
    pub(super) copied: Vec<Key>,
    /// About how much memory has been taken up since stale gates were last looked for.
    pub(super) bytes_since_check: usize,
}

impl RunReaders {
    pub(super) fn new(core: u32) -> RunReaders {
        RunReaders {
            current: CurrentSpan {
                stamp: u64::from(core) << 32 | 1,
                offset: 0,
                gate: Key::NONE,
                bytes: Slice::default(),
            },
            readers: Slab::new(),
            totals: Slab::new(),
            uncounted: Vec::new(),
            sealed: Chains::with_capacity(256),
            gates: Vec::with_capacity(16),
            copied: Vec::with_capacity(64),
            bytes_since_check: 0,
        }
    }

    /// The next record of the current span, with its channel and that one's index in the gate.
    #[inline(always)]
    pub(crate) fn next_record(&mut self) -> Option<(Range<usize>, Key, u32)> {
        let (id, record) = run::record_at(&self.current.bytes, self.current.offset)?;
        self.current.offset = record.end;
        let reader = &mut self.readers[id];
        if reader.read | reader.arrived == 0 {
            self.uncounted.push(id as u32);
        }
        reader.read += 1;
        Some((record, reader.channel, reader.index))
    }

    /// Brings the channels' metrics up to date.
    #[inline(always)]
    pub(crate) fn count(&mut self) {
        while let Some(id) = self.uncounted.pop() {
            let (reader, totals) = (
                &mut self.readers[id as usize],
                &mut self.totals[id as usize],
            );
            let [arrived, bytes, read] =
                [&mut reader.arrived, &mut reader.bytes, &mut reader.read].map(std::mem::take);
            reader.unread_at_count =
                (reader.unread_at_count).wrapping_add(arrived.wrapping_sub(read));
            totals.read += u64::from(read);
            totals.cells.records_in.add(arrived.into());
            totals.cells.records_out.add(read.into());
            totals.cells.bytes.add(bytes.into());
        }
    }

    /// How many of a channel's records have been read in spans.
    pub(super) fn read_in_place(&self, id: Option<u32>) -> u64 {
        let read = |id| self.totals[id].read + u64::from(self.readers[id].read);
        id.map_or(0, |id| read(id as usize))
    }

    pub(super) fn remove(&mut self, id: u32) {
        self.count();
        self.readers.remove(id as usize);
        self.totals.remove(id as usize);
    }

    /// Charges the records from `offset` on that can be read in place by `gate`, and returns where
    /// they end.
    #[inline(always)]
    fn charge_span(&mut self, entries: &[u8], mut offset: usize, link: u32, gate: u32) -> usize {
        while let Some((id, record)) = run::record_at(entries, offset)
            && let Some(reader) = self.readers.get_mut(id)
            && let bytes = (record.end - offset) as u32
            && (reader.in_place && reader.link == link && reader.gate.index == gate)
            && bytes <= reader.room.min(run::MAX_ENTRY_BYTES)
            && record.end <= entries.len()
        {
            reader.charge(id, bytes, &mut self.uncounted);
            offset = record.end;
        }
        offset
    }

    #[inline]
    pub(super) fn of(&mut self, id: Option<u32>) -> Option<&mut RunReader> {
        Some(&mut self.readers[id? as usize])
    }
}

impl Receivers {
    /// Invites a channel to use runs once it has sent small records.
    #[inline]
    pub(super) fn offer_run_id(&mut self, cx: &mut Context, key: Key, data: &Data) {
        let channel = &mut self.channels[key];
        let most_bytes = u64::from(data.records) * (run::MAX_RECORD_BYTES + RECORD_PREFIX) as u64;
        // A channel with no exclusive segment may leave none open, and a run would.
        if channel.run_id.is_some()
            || data.form != Form::Packed
            || u64::from(data.len) > most_bytes
            || !channel.end.is_open()
            || !cx.links[channel.end.link].runs.enabled
            || cx.settings.exclusive == 0
            || self.runs.readers.len() == run::MAX_IDS
        {
            return;
        }
        let id = self.runs.readers.insert(RunReader {
            channel: key,
            index: channel.index,
            link: channel.end.link.stamp,
            gate: channel.gate,
            room: channel.segment.spare().spare_len() as u32,
            queued: 0,
            in_place: false,
            arrived: 0,
            bytes: 0,
            read: 0,
            unread_at_count: 0,
            sealed: Chain::default(),
        }) as u32;
        let cells = channel.end.cells.clone();
        self.runs.totals.insert(Totals { cells, read: 0 });
        self.runs.uncounted.reserve(self.runs.readers.len());
        channel.run_id = Some(id);
        let (link, channel) = (channel.end.link, channel.end.id);
        cx.links.send_control(link, Frame::RunId { channel, id });
    }

    /// Takes the entries of a run. Unless `may_share`, they are needed back at once.
    #[inline]
    pub(crate) fn on_run(
        &mut self,
        cx: &mut Context,
        link: Key,
        mut entries: Slice,
        may_share: bool,
    ) -> Result<(), Error> {
        let (mut offset, mut result) = (0, Ok(()));
        while offset < entries.len() && result.is_ok() {
            let first = run::record_at(&entries, offset).filter(|_| may_share);
            if let Some(gate) = first.and_then(|(id, _)| Some(self.runs.readers.get(id)?.gate))
                && let end = (self.runs).charge_span(&entries, offset, link.stamp, gate.index)
                && end > offset
            {
                let span = if end == entries.len() {
                    entries.advance(offset);
                    std::mem::take(&mut entries)
                } else {
                    entries.slice(offset..end)
                };
                self.queue(cx, gate, Queued::Span(span));
                offset = end;
            } else {
                result = self.on_unusual_entry(cx, link, &entries, &mut offset, may_share);
            }
        }
        spill::publish(self, cx);
        result
    }

    /// Opens a segment or copies a record, and moves `offset` past the entry. Or else it finds that
    /// the channel's records can be read in place after all.
    #[inline(never)]
    fn on_unusual_entry(
        &mut self,
        cx: &mut Context,
        link: Key,
        entries: &Slice,
        offset: &mut usize,
        may_share: bool,
    ) -> Result<(), Error> {
        let entry = run::entry_at(entries, *offset);
        let reader = (entry.as_ref()).and_then(|it| self.runs.readers.get_mut(it.id));
        let (Some(entry), Some(reader)) = (entry, reader.filter(|it| it.link == link.stamp)) else {
            let what = "a run with an entry that overruns it, or names no channel";
            return Err(Error::protocol(what));
        };
        let (key, channel) = (reader.channel, &mut self.channels[reader.channel]);
        if entry.opens {
            *offset = entry.record.end;
            spill::publish(self, cx);
            return self.open_for_run(cx, key);
        }
        let (len, room) = (entry.record.len(), reader.room);
        if len + RECORD_PREFIX > room as usize {
            return Err(Error::protocol(format_args!(
                "a record of {len} bytes where {room} fit"
            )));
        }
        let is_behind = !channel.inbox.is_empty() || !channel.segment.spare().is_empty();
        reader.in_place =
            may_share && !(is_behind || channel.paused || channel.ended || channel.keeps_records);
        if !reader.in_place {
            *offset = entry.record.end;
            let bytes = (len + RECORD_PREFIX) as u32;
            reader.charge(entry.id, bytes, &mut self.runs.uncounted);
            reader.on_copied();
            spill::for_channel(self, cx, key);
            spill::copy_record(self, entry.id, &entries.contents()[entry.record]);
        }
        Ok(())
    }

    /// Adds to the gate's queue, and tells its reader.
    #[inline(always)]
    pub(super) fn queue(&mut self, cx: &mut Context, key: Key, queued: Queued) {
        let gate = &mut self.gates[key];
        gate.queue.push_back(queued);
        self.runs.bytes_since_check += size_of::<Queued>();
        if !std::mem::replace(&mut gate.queue_listed, true) {
            self.runs.gates.push(key);
            cx.arm_sweep();
        }
        gate.on_data(cx, key);
    }

    /// Makes `span` the one that `next_record` walks, and returns its records' bytes.
    #[inline(always)]
    pub(super) fn start_span(&mut self, gate: Key, span: Slice) -> Slice {
        if self.runs.current.gate != Key::NONE {
            self.stop_span();
        }
        let contents = span.clone().into_contents();
        (self.runs.current.gate, self.runs.current.bytes) = (gate, span);
        contents
    }

    /// `next_reading` for a gate that has only spans to read, or nothing. `None` for any other.
    #[inline(always)]
    pub(crate) fn next_span(&mut self, key: Key) -> Option<Option<Slice>> {
        self.stop_span_of(key);
        let gate = &mut self.gates[key];
        if !(gate.has_no_notice() && gate.urgent.is_empty() && gate.ready.is_empty()) {
            return None;
        }
        match gate.queue.front() {
            None => return Some(None),
            Some(Queued::Span(_)) => {}
            Some(_) => return None,
        }
        let Some(Queued::Span(span)) = gate.queue.pop_front() else {
            unreachable!("it is a span");
        };
        gate.stale_entries = gate.stale_entries.saturating_sub(1);
        Some(Some(self.start_span(key, span)))
    }

    /// Puts what is unread of the current span back at the front of its gate's queue.
    #[inline]
    fn stop_span(&mut self) {
        let current = &mut self.runs.current;
        let key = std::mem::replace(&mut current.gate, Key::NONE);
        let (mut rest, read) = (
            std::mem::take(&mut current.bytes),
            std::mem::take(&mut current.offset),
        );
        current.stamp = super::next_stamp(current.stamp);
        let gate = &mut self.gates[key];
        gate.on_read(read);
        if read < rest.len() {
            rest.advance(read);
            gate.queue.push_front(Queued::Span(rest));
            gate.stale_entries += 1;
        }
    }

    /// Stops the current span if it is this gate's.
    #[inline]
    pub(super) fn stop_span_of(&mut self, gate: Key) {
        if self.runs.current.gate == gate {
            self.stop_span();
        }
    }
}
