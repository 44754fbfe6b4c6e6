//! A link's incoming bytes: heads are parsed, payloads land in their channels' segments, and each
//! frame is delivered once it and all before it are whole.
//!
//! A head's frames take effect as it is parsed; only their delivery waits for the payloads. After a
//! reset the peer sends everything again from the first frame whose payload was missing. Those of
//! the repeated frames that had taken effect are skipped, and payloads land where they were bound.

use std::collections::VecDeque;
use std::time::Duration;

use ringweir_engine::{Segment, Slice};

use super::transmit::PROMPT_ACK_BYTES;
use super::{Arrival, Protocol, Timer};
use crate::Error;
use crate::store::Key;
use crate::wire::frame::{self, Data, Form, Frame, Malformed};
use crate::wire::head::{Corrupt, MAX_FRAMES, PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};

/// The longest that an acknowledgement waits for a batch to ride on.
const ACK_DELAY: Duration = Duration::from_millis(20);
const ANSWER_BYTES: usize = 128 * 1024;
const PROMPT_ACK_FRAMES: u64 = 256;

pub(crate) enum Fault {
    /// Damage on the way. A new connection mends it.
    Corrupt,
    Fatal(Error),
}

impl From<Corrupt> for Fault {
    fn from(_: Corrupt) -> Fault {
        Fault::Corrupt
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Fatal(error)
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Fault {
        Fault::Fatal(malformed.into())
    }
}

enum Progress {
    Whole(Arrival),
    /// Its window is among the intake's.
    Arriving(Data),
    /// The connection broke before its payload was whole.
    Interrupted(Data, Segment),
}

struct Pending {
    number: u64,
    channel: Key,
    progress: Progress,
}

pub(super) struct Intake {
    /// Filled with the start of the next head. Unattached while the kernel has it.
    buffer: Segment,
    /// How far into its segment the buffer starts.
    stagger: usize,
    /// Where the payloads that are still to come belong, in order.
    windows: Vec<Segment>,
    pending: VecDeque<Pending>,
    /// Numbered frames that have taken effect.
    applied: u64,
    /// The number of the next frame on this connection.
    next: u64,
    acknowledged: u64,
    /// The peer waits for an acknowledgement up to here, to get a segment back or to end.
    prompt_until: u64,
    /// Payload announced after `prompt_until`.
    bytes_since_prompt: usize,
    /// Credit is due, and waits for the end of the batch that is arriving.
    pub(super) credit_waits: bool,
    /// Bytes received since this end last sent a head.
    unanswered_bytes: usize,
    timer_armed: bool,
    /// This connection has brought a whole payload, or a whole head with none owed.
    proved: bool,
}

impl Intake {
    pub(super) fn new() -> Intake {
        Intake {
            buffer: Segment::default(),
            stagger: 0,
            windows: Vec::with_capacity(64),
            pending: VecDeque::with_capacity(64),
            applied: 0,
            next: 0,
            acknowledged: 0,
            prompt_until: 0,
            bytes_since_prompt: 0,
            credit_waits: false,
            unanswered_bytes: 0,
            timer_armed: false,
            proved: false,
        }
    }

    pub(super) fn fund(&mut self, mut buffer: Segment, stagger: usize) {
        buffer.skip(stagger);
        self.stagger = stagger;
        self.buffer = buffer;
    }

    fn position(&self) -> u64 {
        self.pending
            .front()
            .map_or(self.applied, |pending| pending.number)
            .min(self.next)
    }

    pub(super) fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub(super) fn owes_ack(&self) -> bool {
        self.position() > self.acknowledged
    }

    pub(super) fn is_mid_batch(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(super) fn is_ack_due(&self) -> bool {
        self.acknowledged < self.prompt_until && self.owes_ack()
    }

    pub(super) fn take_ack(&mut self) -> u64 {
        if self.pending.is_empty() {
            self.bytes_since_prompt = 0;
        }
        (self.credit_waits, self.unanswered_bytes) = (false, 0);
        self.acknowledged = self.position();
        self.acknowledged
    }

    /// Asks for a prompt acknowledgement of the frame that is being read.
    fn prompt(&mut self) {
        (self.prompt_until, self.bytes_since_prompt) = (self.prompt_until.max(self.next + 1), 0);
    }

    /// Asks for a prompt acknowledgement of all that is whole.
    fn prompt_now(&mut self) {
        self.prompt_until = self.prompt_until.max(self.position());
    }

    /// Takes back what was lent to the kernel, and makes the buffer a whole segment again.
    fn restore(&mut self, mut targets: Vec<Segment>) {
        self.buffer = targets.pop().unwrap_or_default();
        let filled = self.buffer.len();
        assert!(self.buffer.rewind(), "nothing shares a link's buffer");
        self.buffer.skip(self.stagger);
        self.buffer.advance(filled);
        self.windows = targets;
    }

    /// The place in `pending` of the frame that comes next, if it has come before and is undelivered.
    fn place_of_next(&self) -> Option<usize> {
        self.pending
            .binary_search_by_key(&self.next, |pending| pending.number)
            .ok()
    }

    /// A frame without a payload must not stand in for one whose payload is owed: all that follows
    /// would wait behind that for ever.
    fn check_repeat(&self) -> Result<(), Error> {
        match self
            .place_of_next()
            .map(|place| &self.pending[place].progress)
        {
            Some(Progress::Interrupted(..)) => Err(differs()),
            _ => Ok(()),
        }
    }

    fn push(&mut self, channel: Key, progress: Progress) {
        self.pending.push_back(Pending {
            number: self.next,
            channel,
            progress,
        });
    }
}

fn differs() -> Error {
    Error::protocol("a frame that differs from the one it repeats")
}

/// A payload that has landed in `window`, checked.
fn landed(data: &Data, window: &mut Segment, checksums: bool) -> Result<Arrival, Corrupt> {
    if checksums && crc32c::crc32c(&window.filled()[data.form.added_bytes()..]) != data.checksum {
        return Err(Corrupt);
    }
    let form = if data.form == Form::Bare {
        Form::Packed
    } else {
        data.form
    };
    Ok(Arrival::Data {
        bytes: std::mem::take(window).freeze(),
        form,
        records: data.records,
    })
}

/// Where a data frame's payload is.
enum Payloads<'a> {
    Socket,
    Local(&'a mut VecDeque<Slice>),
}

impl Protocol {
    /// Where the next read goes: the payloads still missing, then the start of the next head.
    pub(crate) fn lend_targets(&mut self, key: Key) -> Option<Vec<Segment>> {
        let link = self
            .links
            .get_mut(key)
            .filter(|link| link.up && link.intake.buffer.is_attached())?;
        let mut buffer = std::mem::take(&mut link.intake.buffer);
        // A prefix that is still in the buffer has been checked.
        let known = buffer
            .filled()
            .first_chunk()
            .and_then(|prefix| Prefix::read(prefix, false).ok());
        buffer.limit(
            known
                .map_or(0, |prefix| prefix.head_bytes as usize)
                .max(SPECULATIVE_BYTES)
                - buffer.len(),
        );
        let mut targets = std::mem::take(&mut link.intake.windows);
        targets.push(buffer);
        Some(targets)
    }

    /// Takes back the targets of a read that failed, or that came too late to matter.
    pub(crate) fn take_back_targets(&mut self, key: Key, targets: Vec<Segment>) {
        if let Some(link) = self.links.get_mut(key) {
            link.intake.restore(targets);
        }
    }

    /// Forgets what the old connection left unfinished. Gives the position to resume from.
    pub(crate) fn restart_intake(&mut self, key: Key) -> u64 {
        let intake = &mut self.links[key].intake;
        intake.buffer.clear();
        intake.proved = false;
        let mut windows = intake.windows.drain(..);
        for pending in &mut intake.pending {
            if let Progress::Arriving(data) = pending.progress {
                pending.progress = Progress::Interrupted(data, windows.next().unwrap_or_default());
            }
        }
        drop(windows);
        intake.next = intake
            .pending
            .front()
            .map_or(intake.applied, |pending| pending.number);
        intake.acknowledged = intake.next;
        intake.next
    }

    /// Whether the link's connection has got anywhere. Bytes alone prove nothing: a path that damages
    /// every payload delivers those too.
    pub(crate) fn is_proved(&self, key: Key) -> bool {
        self.links.get(key).is_some_and(|link| link.intake.proved)
    }

    pub(crate) fn on_received(
        &mut self,
        key: Key,
        targets: Vec<Segment>,
        bytes: usize,
    ) -> Result<(), Fault> {
        let Some(link) = self.links.get_mut(key) else {
            return Ok(());
        };
        link.intake.restore(targets);
        link.pulse.on_heard();
        link.cells.bytes_received.add(bytes as u64);
        link.intake.unanswered_bytes += bytes;
        let was_mid_batch = link.intake.is_mid_batch();
        let mut result = self.collect_payloads(key);
        let batch_ended = was_mid_batch && self.links[key].intake.windows.is_empty();
        if result.is_ok() {
            let mut buffer = std::mem::take(&mut self.links[key].intake.buffer);
            result = self.parse_heads(key, buffer.filled()).map(|consumed| {
                let left = buffer.len() - consumed;
                buffer.filled_mut().copy_within(consumed.., 0);
                buffer.clear();
                buffer.advance(left);
            });
            self.links[key].intake.buffer = buffer;
        }
        self.deliver(key, batch_ended);
        result
    }

    /// A batch from a core of this node, whose payloads are already in memory.
    pub(crate) fn on_local_batch(
        &mut self,
        key: Key,
        head: &[u8],
        payloads: &mut VecDeque<Slice>,
    ) -> Result<(), Fault> {
        let Some(link) = self.links.get_mut(key) else {
            return Ok(());
        };
        link.pulse.on_heard();
        link.cells
            .bytes_received
            .add((head.len() + payloads.iter().map(|payload| payload.len()).sum::<usize>()) as u64);
        let prefix = Prefix::read(head.first_chunk().ok_or(Corrupt)?, false)?;
        let result = self.apply_head(key, &prefix, head, Payloads::Local(payloads));
        self.deliver(key, true);
        result
    }

    fn collect_payloads(&mut self, key: Key) -> Result<(), Fault> {
        let link = &mut self.links[key];
        let intake = &mut link.intake;
        let arriving = intake
            .pending
            .iter_mut()
            .filter(|pending| matches!(pending.progress, Progress::Arriving(_)));
        let (mut whole, mut result) = (0, Ok(()));
        for (pending, window) in arriving.zip(&mut intake.windows) {
            let (Progress::Arriving(data), 0) = (&pending.progress, window.spare_len()) else {
                break;
            };
            match landed(data, window, link.checksums) {
                Ok(arrival) => pending.progress = Progress::Whole(arrival),
                Err(corrupt) => {
                    result = Err(corrupt.into());
                    break;
                }
            }
            whole += 1;
        }
        intake.windows.drain(..whole);
        intake.proved |= whole > 0;
        result
    }

    /// Applies each whole head in `bytes`, and gives how many bytes they took.
    fn parse_heads(&mut self, key: Key, bytes: &[u8]) -> Result<usize, Fault> {
        let checksums = self.links[key].checksums;
        let mut rest = bytes;
        while let Some(prefix) = rest.first_chunk() {
            let prefix = Prefix::read(prefix, checksums)?;
            let (head_bytes, limit) = (prefix.head_bytes as usize, self.head_limit());
            if head_bytes > limit {
                let what = format_args!(
                    "a head of {head_bytes} bytes, over the {limit} agreed (ringweir.limits.head-size)"
                );
                return Err(Error::protocol(what).into());
            }
            if head_bytes < PREFIX_BYTES + prefix.frame_bytes as usize {
                return Err(Error::protocol("a head that is shorter than its frames").into());
            }
            let Some(head) = rest.split_off(..head_bytes) else {
                break;
            };
            if checksums {
                prefix.verify(head)?;
            }
            self.apply_head(key, &prefix, head, Payloads::Socket)?;
            let intake = &mut self.links[key].intake;
            intake.proved |= intake.pending.is_empty();
            if !intake.windows.is_empty() && (head_bytes < SPECULATIVE_BYTES || !rest.is_empty()) {
                return Err(Error::protocol("a head with payloads that is not padded").into());
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn apply_head(
        &mut self,
        key: Key,
        prefix: &Prefix,
        head: &[u8],
        mut payloads: Payloads<'_>,
    ) -> Result<(), Fault> {
        self.on_ack(key, prefix.ack)?;
        let mut bytes = &head[PREFIX_BYTES..][..prefix.frame_bytes as usize];
        for _ in 0..MAX_FRAMES {
            if bytes.is_empty() {
                break;
            }
            let frame = Frame::decode(&mut bytes)?;
            #[cfg(test)]
            crate::sim::trace::line(format_args!("    link {} gets {frame:?}", key.stamp));
            let intake = &self.links[key].intake;
            let (numbered, repeated) = (frame.is_numbered(), intake.next < intake.applied);
            match (frame, &mut payloads) {
                (Frame::Data(data), Payloads::Socket) => {
                    self.expect_payload(key, data, repeated, &mut bytes)?
                }
                (Frame::Data(data), Payloads::Local(slices)) => {
                    self.take_local_payload(key, data, slices.pop_front().ok_or(Corrupt)?)?;
                }
                _ if numbered && repeated => self.links[key].intake.check_repeat()?,
                (frame, _) => self.dispatch(key, frame)?,
            }
            let intake = &mut self.links[key].intake;
            intake.next += u64::from(numbered);
            intake.applied = intake.applied.max(intake.next);
        }
        if !bytes.is_empty() {
            return Err(
                Error::protocol(format_args!("a head with more than {MAX_FRAMES} frames")).into(),
            );
        }
        Ok(self.check_burden(key)?)
    }

    fn expect_payload(
        &mut self,
        key: Key,
        data: Data,
        repeated: bool,
        head: &mut &[u8],
    ) -> Result<(), Fault> {
        let inline = if data.inline {
            Some(frame::get_bytes(head, data.len as usize)?)
        } else {
            None
        };
        if inline.is_none() && data.len == 0 {
            return Err(Error::protocol("an empty payload that is not inline").into());
        }
        if repeated {
            let place = self.find_repeat(key, &data)?;
            let progress = &mut self.links[key].intake.pending[place].progress;
            if let Progress::Interrupted(_, window) = progress {
                let window = std::mem::take(window);
                self.links[key].intake.pending[place].progress =
                    self.land(key, data, window, inline)?;
            }
            return Ok(());
        }
        let channel = self.links[key].directories[1].partner(data.channel)?;
        let window = self.carve(channel, &data)?;
        self.note_data(key, &data);
        match self.land(key, data, window, inline)? {
            Progress::Whole(arrival) => self.await_delivery(key, channel, arrival),
            arriving => self.links[key].intake.push(channel, arriving),
        }
        Ok(())
    }

    /// Copies an inline payload into `window`, or lists the window for the next read.
    #[inline]
    fn land(
        &mut self,
        key: Key,
        data: Data,
        mut window: Segment,
        inline: Option<&[u8]>,
    ) -> Result<Progress, Corrupt> {
        window.clear();
        if data.form == Form::Bare {
            window.extend_from_slice(&data.len.to_le_bytes());
        }
        let Some(payload) = inline else {
            self.links[key].intake.windows.push(window);
            return Ok(Progress::Arriving(data));
        };
        window.extend_from_slice(payload);
        self.count_copy(key, payload.len());
        // The head's checksum has covered it.
        landed(&data, &mut window, false).map(Progress::Whole)
    }

    /// The place in `pending` of a data frame that comes for the second time.
    fn find_repeat(&mut self, key: Key, data: &Data) -> Result<usize, Error> {
        let intake = &mut self.links[key].intake;
        intake.prompt();
        let place = intake.place_of_next().ok_or_else(differs)?;
        match &intake.pending[place].progress {
            Progress::Interrupted(first, _) if (first.len, first.form) == (data.len, data.form) => {
                Ok(place)
            }
            Progress::Whole(Arrival::Data { .. }) if data.inline => Ok(place),
            _ => Err(differs()),
        }
    }

    fn take_local_payload(&mut self, key: Key, data: Data, bytes: Slice) -> Result<(), Error> {
        let channel = self.links[key].directories[1].partner(data.channel)?;
        let hold = self.adopt(channel, &data, &bytes)?;
        let form = if data.form == Form::Bare {
            Form::Whole
        } else {
            data.form
        };
        self.await_delivery(
            key,
            channel,
            Arrival::Data {
                bytes,
                form,
                records: data.records,
            },
        );
        if let Some(hold) = hold {
            self.await_delivery(key, channel, hold);
        }
        Ok(())
    }

    fn note_data(&mut self, key: Key, data: &Data) {
        let intake = &mut self.links[key].intake;
        intake.bytes_since_prompt += data.len as usize;
        // A bare record was forwarded, and holds its upstream credit until it is acknowledged.
        if data.seals || data.form == Form::Bare || intake.bytes_since_prompt >= PROMPT_ACK_BYTES {
            intake.prompt();
        }
    }

    pub(super) fn acknowledge_promptly(&mut self, key: Key) {
        self.links[key].intake.prompt();
    }

    /// Queues something for the channel's gate, behind any payloads that are still arriving.
    pub(super) fn await_delivery(&mut self, key: Key, channel: Key, arrival: Arrival) {
        let intake = &mut self.links[key].intake;
        if intake.pending.is_empty() {
            self.arrive(channel, arrival);
        } else {
            intake.push(channel, Progress::Whole(arrival));
        }
    }

    fn deliver(&mut self, key: Key, batch_ended: bool) {
        let is_whole = |pending: &mut Pending| matches!(pending.progress, Progress::Whole(_));
        while let Some(Pending {
            channel,
            progress: Progress::Whole(arrival),
            ..
        }) = self.links[key].intake.pending.pop_front_if(is_whole)
        {
            self.arrive(channel, arrival);
        }
        let intake = &mut self.links[key].intake;
        if intake.pending.is_empty() {
            // Clearing starts the ring over, at the entries that are in cache.
            intake.pending.clear();
        }
        if intake.position() - intake.acknowledged >= PROMPT_ACK_FRAMES {
            intake.prompt_now();
        }
        // An answer costs a send, so an end that is behind does not answer every small batch.
        let may_answer =
            intake.pending.is_empty() || (batch_ended && intake.unanswered_bytes >= ANSWER_BYTES);
        if may_answer && (intake.is_ack_due() || intake.credit_waits) {
            self.wake_link(key);
        } else if intake.owes_ack() && !std::mem::replace(&mut intake.timer_armed, true) {
            self.timers.set(self.now + ACK_DELAY, Timer::Ack(key));
        }
    }

    pub(super) fn on_ack_deadline(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(key) else {
            return;
        };
        link.intake.timer_armed = false;
        if link.intake.owes_ack() {
            link.intake.prompt_now();
            self.wake_link(key);
        }
    }
}
