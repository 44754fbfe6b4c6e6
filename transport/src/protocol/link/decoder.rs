//! A link's incoming bytes: where each read goes, and the order in which frames are delivered.
//!
//! A head's frames take effect as it is parsed, and each is delivered once its payload and all
//! before it are whole. After a reset the peer sends everything again from the first frame whose
//! payload was missing. Repeated frames that had taken effect are skipped, and repeated payloads
//! land where they were bound.

use std::collections::VecDeque;

use ringweir_engine::{Segment, Slice};

use super::ReadBuffer;
use crate::Error;
use crate::protocol::arrival::Arrival;
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::{Data, Form, Frame};
use crate::wire::head::Corrupt;

enum Progress {
    Whole(Arrival),
    /// Its target is among the decoder's.
    Arriving(Data),
    /// The connection broke before its payload was whole.
    Interrupted(Data, Segment),
}

struct Pending {
    number: u64,
    channel: Key,
    progress: Progress,
}

pub(crate) struct Decoder {
    pub(crate) buffer: ReadBuffer,
    /// Where the payloads that are still to come belong, in order.
    payload_targets: Vec<Segment>,
    pending: VecDeque<Pending>,
    /// Numbered frames that have taken effect.
    applied: u64,
    /// The number of the next frame on this connection.
    next: u64,
    made_progress: bool,
}

impl Decoder {
    pub(super) fn new() -> Decoder {
        Decoder {
            buffer: ReadBuffer::default(),
            payload_targets: Vec::with_capacity(64),
            pending: VecDeque::with_capacity(64),
            applied: 0,
            next: 0,
            made_progress: false,
        }
    }

    /// How many frames have arrived whole.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        let first_pending = self.pending.front().map(|pending| pending.number);
        first_pending.unwrap_or(self.applied).min(self.next)
    }

    /// The number of the frame that was counted last.
    pub(crate) fn current(&self) -> u64 {
        self.next - 1
    }

    pub(crate) fn is_mid_batch(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn awaits_payload(&self) -> bool {
        !self.payload_targets.is_empty()
    }

    /// Whether this connection has brought a whole payload, or a whole head with none owed. Bytes
    /// alone do not count, since a path that damages every payload delivers those too.
    pub(crate) fn made_progress(&self) -> bool {
        self.made_progress
    }

    /// Where the next read goes: the payloads still missing, then heads and runs.
    /// `None` while the carrier has them.
    #[inline]
    pub(crate) fn next_read_buffers(
        &mut self,
        now: Time,
        borrow: impl FnMut() -> Option<Segment>,
    ) -> Option<Vec<Segment>> {
        self.buffer.is_here().then(|| {
            let mut buffers = std::mem::take(&mut self.payload_targets);
            self.buffer.lend(now, &mut buffers, borrow);
            buffers
        })
    }

    /// Takes back the buffers of a read, which has put `bytes` bytes in them.
    #[inline]
    pub(crate) fn return_buffers(&mut self, mut buffers: Vec<Segment>, bytes: usize) {
        self.buffer.take_back(&mut buffers, bytes);
        self.payload_targets = buffers;
    }

    /// Forgets what the old connection left unfinished. Returns the position to resume from.
    pub(super) fn restart(&mut self) -> u64 {
        self.buffer.restart();
        self.made_progress = false;
        let mut targets = self.payload_targets.drain(..);
        for pending in &mut self.pending {
            if let Progress::Arriving(data) = pending.progress {
                pending.progress = Progress::Interrupted(data, targets.next().unwrap_or_default());
            }
        }
        let first_pending = self.pending.front().map(|pending| pending.number);
        self.next = first_pending.unwrap_or(self.applied);
        self.next
    }

    /// Numbers a frame. Returns whether it has taken effect before.
    #[inline]
    pub(crate) fn count(&mut self, frame: &Frame) -> bool {
        if !frame.is_numbered() {
            return false;
        }
        let repeated = self.next < self.applied;
        self.next += 1;
        self.applied = self.applied.max(self.next);
        repeated
    }

    /// Numbers a run. It is never repeated, since it is taken only when all before it is whole.
    #[inline]
    pub(crate) fn count_run(&mut self) -> Result<u64, Error> {
        if !self.pending.is_empty() {
            return Err(Error::protocol("a run in place of a payload that is owed"));
        }
        self.next += 1;
        (self.applied, self.made_progress) = (self.next, true);
        Ok(self.current())
    }

    pub(crate) fn on_head_end(&mut self) {
        self.made_progress |= self.pending.is_empty();
    }

    /// Puts `arrival` behind the payloads that are still to come. With none, it is handed back, to
    /// be delivered at once.
    #[inline]
    pub(crate) fn hold(&mut self, channel: Key, arrival: Arrival) -> Option<Arrival> {
        if self.pending.is_empty() {
            return Some(arrival);
        }
        self.push(channel, Progress::Whole(arrival));
        None
    }

    /// Sends the current frame's payload to `target`. Returns it as `hold` does, if it is inline.
    #[inline]
    pub(crate) fn expect(
        &mut self,
        channel: Key,
        data: Data,
        target: Segment,
        inline: Option<&[u8]>,
    ) -> Option<Arrival> {
        match self.land(data, target, inline) {
            Progress::Whole(arrival) => return self.hold(channel, arrival),
            arriving => self.push(channel, arriving),
        }
        None
    }

    /// Sends a repeated frame's payload to where it was bound. Returns whether it was still needed.
    pub(crate) fn expect_again(
        &mut self,
        data: Data,
        inline: Option<&[u8]>,
    ) -> Result<bool, Error> {
        let Some(place) = self.place_of_current() else {
            // An inline payload may have been delivered behind those of an earlier head.
            return data.inline.then_some(false).ok_or_else(differs);
        };
        match &mut self.pending[place].progress {
            Progress::Interrupted(first, target)
                if (first.len, first.form) == (data.len, data.form) =>
            {
                let target = std::mem::take(target);
                self.pending[place].progress = self.land(data, target, inline);
                Ok(true)
            }
            Progress::Whole(Arrival::Data { .. }) if data.inline => Ok(false),
            _ => Err(differs()),
        }
    }

    /// A repeated frame without a payload must not stand in for one whose payload is owed: all that
    /// follows would wait behind that for ever.
    pub(crate) fn check_repeat(&self) -> Result<(), Error> {
        let place = self.place_of_current();
        match place.map(|place| &self.pending[place].progress) {
            Some(Progress::Interrupted(..)) => Err(differs()),
            _ => Ok(()),
        }
    }

    /// Checks the payloads that the last read has completed.
    pub(crate) fn collect_payloads(&mut self, checksums: bool) -> Result<(), Corrupt> {
        let pending = self.pending.iter_mut();
        let arriving = pending.filter(|pending| matches!(pending.progress, Progress::Arriving(_)));
        let (mut whole, mut result) = (0, Ok(()));
        for (pending, target) in arriving.zip(&mut self.payload_targets) {
            let (Progress::Arriving(data), 0) = (&pending.progress, target.spare_len()) else {
                break;
            };
            let payload = &target.filled()[data.form.added_bytes()..];
            if checksums && crc32c::crc32c(payload) != data.checksum {
                result = Err(Corrupt);
                break;
            }
            pending.progress = Progress::Whole(landed(data, std::mem::take(target)));
            whole += 1;
        }
        self.payload_targets.drain(..whole);
        self.made_progress |= whole > 0;
        result
    }

    /// Where the next bytes of payload belong.
    pub(crate) fn next_target(&mut self) -> Option<&mut Segment> {
        self.payload_targets.first_mut()
    }

    /// Makes the next payload whole with `len` bytes that lie elsewhere. `view` is given its target,
    /// and returns those bytes. `None` if that payload has another length, or has begun to arrive.
    pub(crate) fn replace_payload(
        &mut self,
        len: usize,
        view: impl FnOnce(Slice) -> Result<Slice, Error>,
    ) -> Option<Result<(), Error>> {
        let (data, pending) = self.pending.iter_mut().find_map(|it| match it.progress {
            Progress::Arriving(data) => Some((data, it)),
            _ => None,
        })?;
        if data.len as usize != len || self.payload_targets.first()?.spare_len() != len {
            return None;
        }
        let bytes = view(self.payload_targets[0].split_filled());
        Some(bytes.map(|bytes| {
            self.payload_targets.remove(0);
            pending.progress = Progress::Whole(Arrival::in_place(&data, bytes));
        }))
    }

    /// Takes the oldest frame that waits for delivery, if it is whole.
    #[inline]
    pub(crate) fn next_whole(&mut self) -> Option<(Key, Arrival)> {
        let is_whole = |pending: &mut Pending| matches!(pending.progress, Progress::Whole(_));
        let pending = self.pending.pop_front_if(is_whole)?;
        if self.pending.is_empty() {
            // Clearing starts the ring over, at the entries that are in cache.
            self.pending.clear();
        }
        match pending.progress {
            Progress::Whole(arrival) => Some((pending.channel, arrival)),
            _ => None,
        }
    }

    /// Copies an inline payload into `target`, or lists the target for the next read.
    #[inline]
    fn land(&mut self, data: Data, mut target: Segment, inline: Option<&[u8]>) -> Progress {
        target.clear();
        if data.form == Form::Bare {
            target.extend_from_slice(&data.len.to_le_bytes());
        }
        let Some(payload) = inline else {
            self.payload_targets.push(target);
            return Progress::Arriving(data);
        };
        // The head's checksum has covered it.
        target.extend_from_slice(payload);
        Progress::Whole(landed(&data, target))
    }

    fn place_of_current(&self) -> Option<usize> {
        let pending = &self.pending;
        (pending.binary_search_by_key(&self.current(), |pending| pending.number)).ok()
    }

    fn push(&mut self, channel: Key, progress: Progress) {
        self.pending.push_back(Pending {
            number: self.current(),
            channel,
            progress,
        });
    }
}

fn differs() -> Error {
    Error::protocol("a frame that differs from the one it repeats")
}

/// A bare record has its length before it by now, so it reads as a packed one.
fn landed(data: &Data, target: Segment) -> Arrival {
    Arrival::Data {
        bytes: target.freeze(),
        form: match data.form {
            Form::Bare => Form::Packed,
            form => form,
        },
        records: data.records,
    }
}

#[cfg(test)]
mod tests;
