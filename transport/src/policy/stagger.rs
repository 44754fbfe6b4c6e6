//! Where in a segment to start writing.
//!
//! Segments are aligned to their size, so the same offset in many of them falls in the same few
//! cache sets. Writers that start at different offsets stay out of each other's way.

use crate::store::Key;

const LINE_BYTES: usize = 64;

/// No offset is this large. Small segments have no room to spare.
pub(crate) fn stagger_span(segment_bytes: usize) -> usize {
    if segment_bytes >= 16384 { 8192 } else { 0 }
}

pub(crate) fn stagger(owner: Key, segment_bytes: usize) -> usize {
    (owner.index as usize * 37 * LINE_BYTES) & stagger_span(segment_bytes).saturating_sub(1)
}

/// How much of its first segment's `room` a channel uses from a run. Channels that are written in
/// turn would otherwise all need their next segment at the same instant, which stalls the link once
/// they are many.
pub(crate) fn first_room(channel: Key, room: u32) -> u32 {
    match channel.index {
        ..16 => room,
        index => room - room / 128 * (index.wrapping_mul(37) % 96),
    }
}
