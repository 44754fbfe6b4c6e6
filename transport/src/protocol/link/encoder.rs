//! Turns a link's unsent frames into a batch: runs, heads that list frames, and their payloads.

use bytes::BufMut;
use ringweir_engine::{Pools, Segment, Slice};

use super::Link;
use super::replay_log::Logged;
use crate::config::Settings;
use crate::policy::flight::ACK_BYTES;
use crate::protocol::pool::Tag;
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::Frame;
use crate::wire::head::{MAX_FRAMES, MIN_HEAD_LIMIT, PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};
use crate::wire::{RECORD_PREFIX, run};

/// The most frames in a batch that goes to no stream.
pub(crate) const MAX_LOCAL_FRAMES: usize = 128;
/// Room for a prefix, a ping, a pong and the largest frame.
const MIN_HEAD_ROOM: usize = 2048;

pub(super) struct Encoder {
    /// Heads are written here one after another, since the carrier may still read earlier ones.
    segment: Segment,
    /// The largest head that the peer reads.
    pub(super) head_bytes: usize,
    /// How many more bytes of this connection must hold no payload, as its runs have promised.
    pub(super) read_ahead: usize,
    /// The oldest write in the batch that is being sent.
    oldest_in_flight: Time,
}

const NONE_IN_FLIGHT: Time = Time(u64::MAX);

impl Encoder {
    pub(super) fn new() -> Encoder {
        Encoder {
            segment: Segment::default(),
            head_bytes: MIN_HEAD_LIMIT,
            read_ahead: 0,
            oldest_in_flight: NONE_IN_FLIGHT,
        }
    }

    /// A head with payloads is long enough to cover the last of a promise.
    fn allows_payload(&self) -> bool {
        self.read_ahead <= SPECULATIVE_BYTES
    }

    #[inline(always)]
    fn on_run(&mut self, bytes: usize, read_ahead: usize, written: Time) {
        self.oldest_in_flight = self.oldest_in_flight.min(written);
        self.read_ahead = self.read_ahead.saturating_sub(bytes).max(read_ahead);
    }

    /// A small payload is copied rather than padded for.
    fn inline_bytes(&self, settings: &Settings) -> usize {
        match self.allows_payload() {
            true => settings.inline_bytes,
            false => run::MAX_RECORD_BYTES + RECORD_PREFIX,
        }
    }

    fn head_limit(&self, settings: &Settings) -> usize {
        let limit = self.head_bytes.min(self.segment.spare_len());
        match self.read_ahead {
            0 => limit,
            _ => limit.min(run::max_run_bytes(settings.segment_bytes)),
        }
    }
}

/// What has been put in a batch so far.
#[derive(Default)]
pub(crate) struct Encoded {
    bytes: usize,
    pub(crate) copied_bytes: usize,
}

impl Link {
    #[inline]
    fn owes_head(&self) -> bool {
        self.heartbeat.is_due() || self.acks.is_due(self.decoder.position())
    }

    /// Whether the open run is flushed and may leave, and nothing else waits.
    #[inline(always)]
    pub(crate) fn has_only_open_run(&self, settings: &Settings, now: Time) -> bool {
        let in_flight = self.log.payload_bytes();
        let waiting = self.log.unsent()
            | self.runs.closed.len()
            | self.control.len()
            | self.grants.channels.len()
            | self.scheduler.ready_channels()
            | self.scheduler.waiters.len();
        self.runs.flushed
            && waiting == 0
            && !(self.runs.go_first | self.log.is_full() | self.heartbeat.is_probing())
            && !self.owes_head()
            && (in_flight < ACK_BYTES || in_flight < self.limits(settings, now).flight_bytes)
    }

    /// Logs a run that is a batch by itself, and returns what to send.
    #[inline(always)]
    pub(crate) fn encode_lone_run(
        &mut self,
        run: Slice,
        read_ahead: usize,
        written: Time,
        now: Time,
    ) -> Slice {
        self.excuse_if_nothing_sent(now);
        self.encoder.on_run(run.len(), read_ahead, written);
        self.log.push_sent(Logged {
            frame: Frame::Run { read_ahead },
            payload: match self.carriage.replays {
                true => run.clone(),
                false => Slice::default(),
            },
            written,
        });
        self.on_encoded(run.len(), now);
        run
    }

    #[inline(always)]
    fn on_encoded(&mut self, bytes: usize, now: Time) {
        self.cells.write_idle.run(false, now);
        self.cells.bytes_sent.add(bytes as u64);
        self.heartbeat.on_sent(bytes);
        self.flight.on_sent(now, self.log.payload_bytes());
    }

    /// Puts what there is to send in `batch`, up to a batch's size.
    ///
    /// Unless it goes to a stream, a batch is either runs, or one head and its payloads.
    #[inline]
    pub(crate) fn encode(
        &mut self,
        key: Key,
        pools: &mut Pools,
        settings: &Settings,
        now: Time,
        batch: &mut Vec<Slice>,
    ) -> Encoded {
        self.excuse_if_nothing_sent(now);
        let (mut encoded, in_parts) = (Encoded::default(), !self.carriage.is_stream());
        let max_slices = if in_parts {
            MAX_LOCAL_FRAMES
        } else {
            MAX_FRAMES
        };
        while encoded.bytes < settings.batch_bytes && batch.len() < max_slices {
            match self.log.next_unsent() {
                Some(&mut Logged {
                    frame: Frame::Run { read_ahead },
                    written,
                    ..
                }) => {
                    let run = self.log.advance(self.carriage.replays);
                    self.encoder.on_run(run.len(), read_ahead, written);
                    encoded.bytes += run.len();
                    batch.push(run);
                    continue;
                }
                Some(_) => {}
                None => {
                    if !self.owes_head() {
                        break;
                    }
                }
            }
            if in_parts && !batch.is_empty() || !self.find_head_room(key, pools) {
                break;
            }
            self.encode_head(settings, now, batch, &mut encoded);
            if in_parts {
                break;
            }
        }
        if !batch.is_empty() {
            self.on_encoded(encoded.bytes, now);
        }
        encoded
    }

    /// Returns false if every head segment is still with the carrier.
    fn find_head_room(&mut self, key: Key, pools: &mut Pools) -> bool {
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

    /// Adds a head with the frames up to the next run, and their payloads.
    #[inline(never)]
    fn encode_head(
        &mut self,
        settings: &Settings,
        now: Time,
        batch: &mut Vec<Slice>,
        encoded: &mut Encoded,
    ) {
        let (encoder, carriage) = (&mut self.encoder, self.carriage);
        let (limit, inline_bytes) = (encoder.head_limit(settings), encoder.inline_bytes(settings));
        let (allows_payload, mut needs_padding) = (encoder.allows_payload(), false);
        let mut cursor = &mut encoder.segment.spare_mut()[PREFIX_BYTES..limit];
        self.heartbeat.encode(now, &mut cursor);
        let place = batch.len();
        batch.push(Slice::default());
        let max_frames = match carriage.is_stream() {
            false => MAX_LOCAL_FRAMES,
            true => MAX_FRAMES - 2,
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
            let inline = !carriage.by_reference && payload.len() <= inline_bytes;
            let needs = frame.max_bytes() + if inline { payload.len() } else { 0 };
            if needs > cursor.len() || encoded.bytes >= settings.batch_bytes {
                break;
            }
            match frame {
                Frame::Run { .. } => break,
                Frame::Data(_) if !inline && !allows_payload => {
                    needs_padding = true;
                    break;
                }
                Frame::Data(data) => data.inline = inline,
                _ => {
                    frame.encode(&mut cursor);
                    self.log.advance(false);
                    continue;
                }
            }
            frame.encode(&mut cursor);
            encoder.oldest_in_flight = encoder.oldest_in_flight.min(*written);
            let payload = self.log.advance(carriage.replays);
            if inline {
                cursor.put_slice(&payload);
                encoded.copied_bytes += payload.len();
            } else {
                encoded.bytes += payload.len();
                batch.push(payload);
                self.runs.read_ahead.on_payload();
            }
        }
        let frames_end = limit - cursor.len();
        let head_bytes = match needs_padding {
            true => (encoder.read_ahead.min(limit)).max(frames_end),
            false if batch.len() > place + 1 && carriage.is_stream() => {
                frames_end.max(SPECULATIVE_BYTES)
            }
            false => frames_end,
        };
        let head = &mut encoder.segment.spare_mut()[..head_bytes];
        head[frames_end..].fill(0);
        let position = self.decoder.position();
        self.acks.on_sent(position, self.decoder.is_mid_batch());
        Prefix::write(head, frames_end - PREFIX_BYTES, position, self.checksums);
        encoder.segment.advance(head_bytes);
        batch[place] = encoder.segment.split_filled();
        // A head that is only padding is repeated, so that no more of it has to be written.
        let repeats = match needs_padding && frames_end == PREFIX_BYTES {
            true => encoder.read_ahead / head_bytes,
            false => 1,
        };
        (1..repeats).for_each(|_| batch.push(batch[place].clone()));
        encoder.read_ahead = encoder.read_ahead.saturating_sub(repeats * head_bytes);
        encoded.bytes += repeats * head_bytes;
    }

    /// Returns whether the link has more to send.
    #[inline(always)]
    pub(crate) fn on_batch_sent(&mut self, now: Time) -> bool {
        self.cells.write_idle.run(true, now);
        let written = std::mem::replace(&mut self.encoder.oldest_in_flight, NONE_IN_FLIGHT);
        if written != NONE_IN_FLIGHT {
            (self.cells.flush_latency).record_nanos(now.0.saturating_sub(written.0));
        }
        self.log.unsent() > 0 || self.closing.said_bye || self.is_backed_up() || self.owes_head()
    }
}
