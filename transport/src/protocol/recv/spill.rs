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

/// Moves all that is in the gate's queue to its channels' inboxes.
#[cold]
pub(crate) fn whole_gate(recv: &mut Receivers, cx: &mut Context, gate: Key) {
    recv.stop_span_of(gate);
    recv.gates[gate].stale_entries = 0;
    while let Some(queued) = recv.gates[gate].queue.pop_front() {
        let (id, arrival) = match queued {
            Queued::Span(span) => {
                let mut offset = 0;
                while let Some((id, record)) = run::record_at(&span, offset) {
                    offset = record.end;
                    recv.runs.readers[id].on_copied();
                    copy_record(recv, id, &span.contents()[record]);
                }
                continue;
            }
            Queued::Arrival(id, arrival) => (id, Some(arrival)),
            Queued::Release(id) => (id, None),
        };
        publish(recv, cx);
        let reader = &mut recv.runs.readers[id as usize];
        reader.queued -= 1;
        let arrival = arrival.unwrap_or_else(|| Arrival::Hold {
            _segment: recv
                .runs
                .sealed
                .pop_front(&mut reader.sealed)
                .unwrap_or_default(),
        });
        let key = reader.channel;
        recv.push_inbox(cx, key, arrival);
    }
    publish(recv, cx);
}

/// Takes the channel's records out of its gate's queue, and keeps new ones out until it has been
/// looked at again.
#[inline]
pub(super) fn for_channel(recv: &mut Receivers, cx: &mut Context, key: Key) {
    if let Some(reader) = recv.runs.of(recv.channels[key].run_id) {
        reader.in_place = false;
        if reader.has_queued() {
            let gate = reader.gate;
            whole_gate(recv, cx, gate);
        }
    }
}

/// The reader keeps the channel's records, so each must lie in a segment that its credit counts.
pub(crate) fn from_now_on(recv: &mut Receivers, cx: &mut Context, key: Key) {
    if let Some(channel) = recv.channels.get_mut(key).filter(|it| !it.keeps_records) {
        channel.keeps_records = true;
        for_channel(recv, cx, key);
    }
}

/// Counts bytes that a link has brought, and spills the gates that they leave behind.
#[inline]
pub(crate) fn on_link_bytes(recv: &mut Receivers, cx: &mut Context, bytes: usize) {
    recv.runs.bytes_since_check += bytes;
    let arena_bytes = cx.settings.arena_segments * cx.settings.segment_bytes;
    if recv.runs.bytes_since_check > MAX_BYTES_BEHIND.min(arena_bytes / 16) {
        stale_gates(recv, cx, false);
    }
}

/// Spills each gate that has not read all that it had at the last call, or `all` gates. Returns
/// whether any still has a queue.
pub(crate) fn stale_gates(recv: &mut Receivers, cx: &mut Context, all: bool) -> bool {
    recv.runs.bytes_since_check = 0;
    let current = recv.runs.current.stamp;
    let mut gates = std::mem::take(&mut recv.runs.gates);
    gates.retain(|&key| {
        if recv.gates.get(key).is_none() {
            return false;
        }
        // A reader that is still in the same span has read nothing that the queue shows.
        if std::mem::replace(&mut recv.gates[key].stamp_at_check, current) == current {
            recv.stop_span_of(key);
        }
        if all || recv.gates[key].stale_entries > 0 {
            whole_gate(recv, cx, key);
        }
        let gate = &mut recv.gates[key];
        gate.stale_entries = gate.queue.len();
        gate.queue_listed = !gate.queue.is_empty() || recv.runs.current.is_of(key);
        gate.queue_listed
    });
    recv.runs.gates = gates;
    !recv.runs.gates.is_empty()
}

/// The segment that backs the oldest record of a run id that is not yet read or copied.
fn backing(recv: &mut Receivers, id: usize) -> &mut Segment {
    let reader = &recv.runs.readers[id];
    match recv.runs.sealed.front_mut(&reader.sealed) {
        Some(sealed) => sealed,
        None => recv.channels[reader.channel].segment.spare(),
    }
}

/// Appends a record to its channel's segment. `publish` must follow.
#[inline]
pub(super) fn copy_record(recv: &mut Receivers, id: usize, record: &[u8]) {
    let reader = &mut recv.runs.readers[id];
    let (key, channel) = (reader.channel, &mut recv.channels[reader.channel]);
    reader.in_place = false;
    if channel.ended {
        return;
    }
    channel.records_arrived += 1;
    let segment = backing(recv, id);
    let is_first = segment.is_empty();
    segment.extend_from_slice(&(record.len() as u32).to_le_bytes());
    segment.extend_from_slice(record);
    if is_first {
        recv.runs.copied.push(key);
    }
}

/// Puts the records that were copied in their channels' inboxes.
#[inline]
pub(super) fn publish(recv: &mut Receivers, cx: &mut Context) {
    if !recv.runs.copied.is_empty() {
        publish_all(recv, cx);
    }
}

#[inline(never)]
fn publish_all(recv: &mut Receivers, cx: &mut Context) {
    for place in 0..recv.runs.copied.len() {
        let key = recv.runs.copied[place];
        let (id, link) = (recv.channels[key].run_id, recv.channels[key].end.link);
        let bytes = backing(recv, id.expect("it had a run") as usize).split_filled();
        cx.links.count_copy(link, bytes.len());
        let (form, records) = (Form::Packed, 0);
        recv.push_inbox(
            cx,
            key,
            Arrival::Data {
                bytes,
                form,
                records,
            },
        );
    }
    recv.runs.copied.clear();
}
