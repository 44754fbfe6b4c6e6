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

use super::Receivers;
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

/// All that a record in a run touches of its channel.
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
    /// Its records that were put in spans, and those of them that were read there.
    pub(super) arrived: u64,
    pub(super) read: u64,
    /// Sealed segments that back records which are still in spans.
    pub(super) sealed: Chain,
    cells: Arc<ChannelCells>,
}

impl RunReader {
    pub(super) fn has_unread(&self) -> bool {
        self.arrived != self.read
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
        reader.read += 1;
        reader.cells.records_out.add(1);
        Some((record, reader.channel, reader.index))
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
            read: 0,
            sealed: Chain::default(),
            cells: channel.end.cells.clone(),
        }) as u32;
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
        // The span that is growing starts here, and is for this gate.
        let (mut start, mut gate) = (0, Key::NONE);
        while offset < entries.len() {
            let entry = run::entry_at(&entries, offset);
            let reader = entry
                .as_ref()
                .and_then(|it| self.runs.readers.get_mut(it.id));
            let (Some(entry), Some(reader)) = (entry, reader.filter(|it| it.link == link.stamp))
            else {
                result = Err(Error::protocol(
                    "a run with an entry that overruns it, or names no channel",
                ));
                break;
            };
            let bytes = (entry.record.end - offset) as u32;
            let in_place = reader.in_place & may_share & !entry.opens & (bytes <= reader.room);
            if !in_place || reader.gate != gate {
                let next_gate = reader.gate;
                if start < offset {
                    self.queue(cx, gate, Queued::Span(entries.slice(start..offset)));
                }
                (start, gate) = (offset, next_gate);
                if !in_place {
                    match self.on_unusual_entry(cx, entries.contents(), &entry, may_share) {
                        Ok(true) => (offset, start) = (entry.record.end, entry.record.end),
                        Ok(false) => {}
                        Err(error) => {
                            result = Err(error);
                            break;
                        }
                    }
                }
                continue;
            }
            reader.room -= bytes;
            reader.arrived += 1;
            reader.cells.records_in.add(1);
            reader.cells.bytes.add(bytes.into());
            offset = entry.record.end;
        }
        if start < offset {
            entries.truncate(offset);
            entries.advance(start);
            self.queue(cx, gate, Queued::Span(entries));
        }
        self.publish_copies(cx);
        result
    }

    /// Opens a segment, or copies a record. Returns false if the record can be read in place after all.
    #[inline(never)]
    fn on_unusual_entry(
        &mut self,
        cx: &mut Context,
        entries: &[u8],
        entry: &run::Entry,
        may_share: bool,
    ) -> Result<bool, Error> {
        let reader = &mut self.runs.readers[entry.id];
        let (key, channel) = (reader.channel, &mut self.channels[reader.channel]);
        if entry.opens {
            self.publish_copies(cx);
            return self.open_for_run(cx, key).map(|()| true);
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
        if reader.in_place {
            return Ok(false);
        }
        reader.room -= (len + RECORD_PREFIX) as u32;
        reader.cells.records_in.add(1);
        reader.cells.bytes.add((len + RECORD_PREFIX) as u64);
        self.spill_for(cx, key);
        self.copy_record(entry.id, &entries[entry.record.clone()]);
        Ok(true)
    }

    /// Adds to the gate's queue, and tells its reader.
    #[inline]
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

    /// Makes `span` the one that `next_record` walks.
    #[inline]
    pub(super) fn start_span(&mut self, gate: Key, span: &Slice) {
        self.stop_span();
        (self.runs.current.gate, self.runs.current.bytes) = (gate, span.clone());
    }

    /// Puts what is unread of the current span back at the front of its gate's queue.
    #[inline]
    pub(super) fn stop_span(&mut self) {
        let current = &mut self.runs.current;
        if current.gate == Key::NONE {
            return;
        }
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
