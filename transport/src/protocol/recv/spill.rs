//! Copying records out of runs, to the segments that their credit has kept for them.
//!
//! A span holds a segment that the records of many channels share. So a record is copied when its
//! channel is paused or has older data in its inbox, when the reader has retained one of that
//! channel's records before, when its gate falls behind, and when the arena is short.

use ringweir_engine::Segment;

use super::Receivers;
use super::run::Queued;
use crate::protocol::arrival::Arrival;
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::frame::Form;
use crate::wire::run;

/// A gate is behind if it has not read an entry while this much more has arrived at its core.
const MAX_BYTES_BEHIND: usize = 2 << 20;

impl Receivers {
    /// Moves all that is in the gate's queue to its channels' inboxes.
    #[cold]
    pub(crate) fn spill(&mut self, cx: &mut Context, gate: Key) {
        self.stop_span_of(gate);
        self.gates[gate].stale_entries = 0;
        while let Some(queued) = self.gates[gate].queue.pop_front() {
            let (id, arrival) = match queued {
                Queued::Span(span) => {
                    let mut offset = 0;
                    while let Some((id, record)) = run::record_at(&span, offset) {
                        offset = record.end;
                        self.runs.readers[id].on_copied();
                        self.copy_record(id, &span.contents()[record]);
                    }
                    continue;
                }
                Queued::Arrival(id, arrival) => (id, Some(arrival)),
                Queued::Release(id) => (id, None),
            };
            self.publish_copies(cx);
            let reader = &mut self.runs.readers[id as usize];
            reader.queued -= 1;
            let arrival = arrival.unwrap_or_else(|| Arrival::Hold {
                _segment: self
                    .runs
                    .sealed
                    .pop_front(&mut reader.sealed)
                    .unwrap_or_default(),
            });
            let key = reader.channel;
            self.push_inbox(cx, key, arrival);
        }
        self.publish_copies(cx);
    }

    /// Takes the channel's records out of its gate's queue, and keeps new ones out until it has been
    /// looked at again.
    #[inline]
    pub(super) fn spill_for(&mut self, cx: &mut Context, key: Key) {
        if let Some(reader) = self.runs.of(self.channels[key].run_id) {
            reader.in_place = false;
            if reader.has_queued() {
                let gate = reader.gate;
                self.spill(cx, gate);
            }
        }
    }

    /// The reader keeps the channel's records, so each must lie in a segment that its credit counts.
    pub(crate) fn copy_from_now_on(&mut self, cx: &mut Context, key: Key) {
        if let Some(channel) = self.channels.get_mut(key).filter(|it| !it.keeps_records) {
            channel.keeps_records = true;
            self.spill_for(cx, key);
        }
    }

    /// Counts bytes that a link has brought, and spills the gates that they leave behind.
    #[inline]
    pub(crate) fn on_link_bytes(&mut self, cx: &mut Context, bytes: usize) {
        self.runs.bytes_since_check += bytes;
        let arena_bytes = cx.settings.arena_segments * cx.settings.segment_bytes;
        if self.runs.bytes_since_check > MAX_BYTES_BEHIND.min(arena_bytes / 16) {
            self.spill_stale(cx, false);
        }
    }

    /// Spills each gate that has not read all that it had at the last call, or `all` gates. Returns
    /// whether any still has a queue.
    pub(crate) fn spill_stale(&mut self, cx: &mut Context, all: bool) -> bool {
        self.runs.bytes_since_check = 0;
        let current = self.runs.current.stamp;
        let mut gates = std::mem::take(&mut self.runs.gates);
        gates.retain(|&key| {
            if self.gates.get(key).is_none() {
                return false;
            }
            // A reader that is still in the same span has read nothing that the queue shows.
            if std::mem::replace(&mut self.gates[key].stamp_at_check, current) == current {
                self.stop_span_of(key);
            }
            if all || self.gates[key].stale_entries > 0 {
                self.spill(cx, key);
            }
            let gate = &mut self.gates[key];
            gate.stale_entries = gate.queue.len();
            gate.queue_listed = !gate.queue.is_empty() || self.runs.current.is_of(key);
            gate.queue_listed
        });
        self.runs.gates = gates;
        !self.runs.gates.is_empty()
    }

    /// The segment that backs the oldest record of a run id that is not yet read or copied.
    fn backing(&mut self, id: usize) -> &mut Segment {
        let reader = &self.runs.readers[id];
        match self.runs.sealed.front_mut(&reader.sealed) {
            Some(sealed) => sealed,
            None => self.channels[reader.channel].segment.spare(),
        }
    }

    /// Appends a record to its channel's segment. `publish_copies` must follow.
    #[inline]
    pub(super) fn copy_record(&mut self, id: usize, record: &[u8]) {
        let reader = &mut self.runs.readers[id];
        let (key, channel) = (reader.channel, &mut self.channels[reader.channel]);
        reader.in_place = false;
        if channel.ended {
            return;
        }
        channel.records_arrived += 1;
        let segment = self.backing(id);
        let is_first = segment.is_empty();
        segment.extend_from_slice(&(record.len() as u32).to_le_bytes());
        segment.extend_from_slice(record);
        if is_first {
            self.runs.copied.push(key);
        }
    }

    /// Puts the records that were copied in their channels' inboxes.
    #[inline]
    pub(super) fn publish_copies(&mut self, cx: &mut Context) {
        if !self.runs.copied.is_empty() {
            self.publish_all_copies(cx);
        }
    }

    #[inline(never)]
    fn publish_all_copies(&mut self, cx: &mut Context) {
        for place in 0..self.runs.copied.len() {
            let key = self.runs.copied[place];
            let (id, link) = (self.channels[key].run_id, self.channels[key].end.link);
            let bytes = self
                .backing(id.expect("it had a run") as usize)
                .split_filled();
            cx.links.count_copy(link, bytes.len());
            let (form, records) = (Form::Packed, 0);
            self.push_inbox(
                cx,
                key,
                Arrival::Data {
                    bytes,
                    form,
                    records,
                },
            );
        }
        self.runs.copied.clear();
    }
}
