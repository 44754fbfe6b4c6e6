//! Turns a link's unsent frames into a batch: a head that lists them, and their payloads.

use bytes::BufMut;
use ringweir_engine::{Pools, Segment, Slice};

use super::Link;
use super::replay_log::Logged;
use crate::config::Settings;
use crate::protocol::pool::Tag;
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::Frame;
use crate::wire::head::{MAX_FRAMES, MIN_HEAD_LIMIT, PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};

/// The most frames in a batch that is passed by reference.
pub(crate) const MAX_LOCAL_FRAMES: usize = 128;
/// Room for a prefix, a ping, a pong and the largest frame.
const MIN_HEAD_ROOM: usize = 2048;

pub(super) struct Encoder {
    /// Heads are written here one after another, since the carrier may still read earlier ones.
    segment: Segment,
    /// The largest head that the peer reads.
    pub(super) head_bytes: usize,
    /// The oldest write in the batch that is being sent.
    pub(super) oldest_in_flight: Option<Time>,
}

impl Encoder {
    pub(super) fn new() -> Encoder {
        Encoder {
            segment: Segment::default(),
            head_bytes: MIN_HEAD_LIMIT,
            oldest_in_flight: None,
        }
    }
}

impl Link {
    /// Returns false if every head segment is still with the carrier.
    pub(crate) fn find_head_room(&mut self, key: Key, pools: &mut Pools) -> bool {
        let segment = &mut self.encoder.segment;
        if segment.rewind() {
            segment.skip(self.stagger);
        }
        if segment.spare_len() >= MIN_HEAD_ROOM {
            return true;
        }
        *segment = Segment::default();
        let found = pools.reserve(self.pool);
        if found {
            *segment = pools.take(self.pool, Tag::Head(key.index).encode());
        }
        found
    }

    pub(crate) fn has_head_to_send(&self) -> bool {
        self.log.unsent() > 0
            || self.heartbeat.ping_due
            || self.heartbeat.pong_due.is_some()
            || self.acks.is_due(self.decoder.position())
    }

    /// Puts a head and its payloads in `batch`. Returns how many payload bytes it copied.
    pub(crate) fn encode(
        &mut self,
        settings: &Settings,
        now: Time,
        batch: &mut Vec<Slice>,
    ) -> usize {
        let (encoder, carriage) = (&mut self.encoder, self.carriage);
        let limit = encoder.head_bytes.min(encoder.segment.spare_len());
        let mut cursor = &mut encoder.segment.spare_mut()[PREFIX_BYTES..limit];
        if std::mem::take(&mut self.heartbeat.ping_due) {
            Frame::Ping { stamp: now.0 }.encode(&mut cursor);
        }
        if let Some(stamp) = self.heartbeat.pong_due.take() {
            Frame::Pong { stamp }.encode(&mut cursor);
        }
        batch.push(Slice::default());
        let (mut copied, mut payload_bytes) = (0, 0);
        let max_frames = match carriage.by_reference {
            true => MAX_LOCAL_FRAMES,
            false => MAX_FRAMES - 2,
        };
        for _ in 0..max_frames {
            let Some(Logged {
                frame,
                payload,
                written,
            }) = self.log.next_unsent()
            else {
                break;
            };
            let inline = !carriage.by_reference && payload.len() <= settings.inline_bytes;
            let needs = frame.max_bytes() + if inline { payload.len() } else { 0 };
            if needs > cursor.len() || payload_bytes >= settings.batch_bytes {
                break;
            }
            let Frame::Data(data) = frame else {
                frame.encode(&mut cursor);
                self.log.advance(true);
                continue;
            };
            data.inline = inline;
            frame.encode(&mut cursor);
            let oldest = encoder.oldest_in_flight.get_or_insert(*written);
            *oldest = (*oldest).min(*written);
            if inline {
                cursor.put_slice(payload);
                copied += payload.len();
            } else {
                payload_bytes += payload.len();
                batch.push(payload.clone());
            }
            self.log.advance(carriage.replays);
        }
        let frames_end = limit - cursor.len();
        let head_bytes = if batch.len() > 1 && !carriage.by_reference {
            frames_end.max(SPECULATIVE_BYTES)
        } else {
            frames_end
        };
        let head = &mut encoder.segment.spare_mut()[..head_bytes];
        head[frames_end..].fill(0);
        let position = self.decoder.position();
        self.acks.on_sent(position, self.decoder.is_mid_batch());
        Prefix::write(head, frames_end - PREFIX_BYTES, position, self.checksums);
        encoder.segment.advance(head_bytes);
        batch[0] = encoder.segment.split_filled();
        self.cells.write_idle.run(false, now);
        let bytes = head_bytes + payload_bytes;
        self.cells.bytes_sent.add(bytes as u64);
        copied
    }

    pub(crate) fn on_batch_sent(&mut self, now: Time) {
        self.cells.write_idle.run(true, now);
        if let Some(written) = self.encoder.oldest_in_flight.take() {
            self.cells.flush_latency.record(now - written);
        }
    }
}
