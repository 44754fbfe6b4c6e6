//! Small records, written straight into their link's run.
//!
//! A record in a run takes its room in the receiver's open segment like any other, so its credit is
//! backed whether or not it is ever copied there. A channel uses the run only while it has credit
//! and nothing queued, and its link sends runs ahead of what is queued later. That keeps its order.

use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{Segment, Slice, Slot};

use super::{SendChannel, Senders, broadcast};
use crate::metrics::cells::ChannelCells;
use crate::policy::run_bypass::Sample;
use crate::policy::stagger::{first_room, stagger};
use crate::protocol::context::Context;
use crate::protocol::link::{Link, Logged};
use crate::store::{Key, Table};
use crate::time::Time;
use crate::wire::frame::Frame;
use crate::wire::head::{PREFIX_BYTES, Prefix};
use crate::wire::{RECORD_PREFIX, record_at, run};
use crate::{ChannelEvent, Refused};

/// The metrics of more channels than this are brought up to date only once in `COUNT_PERIOD`.
const FEW_CHANNELS: usize = 8;
const COUNT_PERIOD: Duration = Duration::from_millis(1);
/// The hardware's prefetcher stops at each page, and this one does not.
const PREFETCH_BYTES: usize = 512;

/// All that a record in a run touches of its channel. It is one cache line.
#[derive(Clone, Default)]
#[repr(align(64))]
struct RunWriter {
    /// The channel's stamp while it writes to the run, else 0.
    hot_for: u32,
    tag: u32,
    /// The index of its link.
    link: u32,
    /// Its records since it came on the run: those that the metrics lack, and those they have.
    records: u32,
    counted_records: u64,
    /// Bytes written to runs: all, those that the metrics have, and the most that the
    /// receiver's open segment takes.
    bytes: u64,
    counted_bytes: u64,
    max_bytes: u64,
    /// It is in the list of those with uncounted records.
    listed: bool,
    /// It has never been on the run.
    is_new: bool,
    /// The stamp of the channel that the receiver gave the tag to.
    owner: u32,
    /// The channel's metrics, while it writes to the run.
    cells: Option<Arc<ChannelCells>>,
}

/// The run that is being written for one link.
#[derive(Default)]
struct OpenRun {
    /// Its filled bytes are the run, room for the prefix included.
    segment: Segment,
    /// The length up to which records are written with no further check. 0 until it is started.
    max_len: usize,
    since: Time,
}

#[derive(Default)]
pub(crate) struct OpenRuns {
    /// By index of channel, and by index of link. Each is as long as runs have needed.
    writers: Vec<RunWriter>,
    runs: Vec<OpenRun>,
    /// Channels whose metrics are behind, and whether a run has been closed since they were not.
    uncounted: Vec<u32>,
    any_closed: bool,
    counted_at: Time,
}

impl OpenRuns {
    /// The index of the channel's link, if the channel is on the run and has room for a record of
    /// `len` bytes.
    #[inline(always)]
    fn link_for(&self, key: Key, len: usize) -> Option<usize> {
        let writer = self.writers.get(key.index as usize)?;
        let has_room = writer.hot_for == key.stamp
            && len <= run::MAX_RECORD_BYTES
            && writer.bytes + (len + RECORD_PREFIX) as u64 <= writer.max_bytes;
        has_room.then_some(writer.link as usize)
    }

    /// Whether the channel may write a record of `len` bytes with no further check.
    #[inline(always)]
    pub(super) fn is_hot(&self, key: Key, len: usize) -> bool {
        self.link_for(key, len).is_some_and(|link| {
            let run = &self.runs[link];
            run.segment.len() + len + RECORD_PREFIX <= run.max_len
        })
    }

    #[inline(always)]
    pub(super) fn slot(&mut self, key: Key, len: usize) -> Slot<'_> {
        let writer = &mut self.writers[key.index as usize];
        let segment = &mut self.runs[writer.link as usize].segment;
        segment.prefetch_spare(PREFETCH_BYTES);
        let (records, bytes) = (&mut writer.records, &mut writer.bytes);
        let slot = segment.slot(len, Some(writer.tag), records, bytes);
        if !writer.listed {
            writer.listed = true;
            list(&mut self.uncounted, key.index);
        }
        slot
    }

    /// The receiver has said under which id the channel's records may come in runs.
    pub(crate) fn on_run_id(&mut self, key: Key, link: Key, id: u32) {
        let (index, link) = (key.index as usize, link.index);
        self.writers
            .resize(self.writers.len().max(index + 1), RunWriter::default());
        self.runs
            .resize_with(self.runs.len().max(link as usize + 1), OpenRun::default);
        let writer = &mut self.writers[index];
        if writer.owner != key.stamp {
            (writer.owner, writer.tag, writer.link) = (key.stamp, run::tag(id), link);
            writer.is_new = true;
        }
    }

    fn has_id(&self, key: Key) -> bool {
        (self.writers.get(key.index as usize)).is_some_and(|writer| writer.owner == key.stamp)
    }

    #[inline]
    fn is_used_by(&self, key: Key) -> bool {
        (self.writers.get(key.index as usize)).is_some_and(|writer| writer.hot_for == key.stamp)
    }

    /// Takes the channel off the run, and brings its counts and its mirror up to date.
    #[inline]
    pub(super) fn leave(&mut self, channels: &mut Table<SendChannel>, key: Key) {
        if self.is_used_by(key) {
            let writer = &mut self.writers[key.index as usize];
            writer.count();
            (writer.hot_for, writer.cells) = (0, None);
            channels[key].records_queued += std::mem::take(&mut writer.counted_records);
            (channels[key].queue.mirror).set_room((writer.max_bytes - writer.bytes) as u32);
        }
    }

    /// Closes the link's run. Returns it, with its promise and the time of its first record, if it
    /// has any entry.
    #[inline(always)]
    pub(crate) fn cut(
        &mut self,
        key: Key,
        link: &mut Link,
        now: Time,
    ) -> Option<(Slice, usize, Time)> {
        link.runs.flushed = false;
        let run = (self.runs.get_mut(key.index as usize)).filter(|run| run.max_len > 0)?;
        run.max_len = 0;
        if run.segment.len() == PREFIX_BYTES {
            run.segment.clear();
            return None;
        }
        let read_ahead = match link.carriage.is_stream() {
            false => 0,
            true => link.runs.read_ahead.on_run(now, run.segment.len()),
        };
        Prefix::write_run(run.segment.filled_mut(), read_ahead, link.checksums);
        self.any_closed = true;
        Some((run.segment.split_filled(), read_ahead, run.since))
    }

    /// Closes the link's run, so that its records go ahead of what is logged next.
    #[inline]
    pub(crate) fn close(&mut self, cx: &mut Context, key: Key) {
        let link = &mut cx.links[key];
        if let Some((payload, read_ahead, written)) = self.cut(key, link, cx.now) {
            link.scheduler.unsent += payload.len();
            link.runs.closed.push_back(Logged {
                frame: Frame::Run { read_ahead },
                payload,
                written,
            });
        }
    }

    /// Brings the metrics of the channels up to date, unless they are many and that was just done.
    #[inline(always)]
    pub(crate) fn count_if_due(&mut self, now: Time) {
        if self.any_closed
            && (self.uncounted.len() <= FEW_CHANNELS || now >= self.counted_at + COUNT_PERIOD)
        {
            self.counted_at = now;
            self.count();
        }
    }

    /// Brings the metrics of the channels up to date, if any run has been closed.
    #[inline(always)]
    pub(crate) fn count(&mut self) {
        if std::mem::take(&mut self.any_closed) {
            while let Some(index) = self.uncounted.pop() {
                let writer = &mut self.writers[index as usize];
                writer.listed = false;
                writer.count();
            }
        }
    }

    /// What the link's channels have written since they were last counted.
    fn sample(&self, link: Key) -> Sample {
        let writers = self.uncounted.iter().map(|it| &self.writers[*it as usize]);
        (writers.filter(|it| it.link == link.index)).fold(Sample::default(), |sum, it| Sample {
            channels: sum.channels + 1,
            records: sum.records + u64::from(it.records),
            bytes: sum.bytes + it.bytes - it.counted_bytes,
        })
    }

    /// Returns the link's segment to the arena, unless a run is open in it. Returns whether one is.
    pub(crate) fn release(&mut self, link: Key) -> bool {
        let is_open = (self.runs.get(link.index as usize)).is_some_and(|run| run.max_len > 0);
        if !is_open {
            self.discard(link);
        }
        is_open
    }

    /// Drops the run of a link that is over.
    pub(crate) fn discard(&mut self, link: Key) {
        if let Some(run) = self.runs.get_mut(link.index as usize) {
            *run = OpenRun::default();
        }
    }

    #[cfg(test)]
    pub(super) fn uncounted_records(&self, key: Key) -> u32 {
        let writer = self.writers.get(key.index as usize);
        writer.map_or(0, |writer| writer.records + writer.counted_records as u32)
    }
}

/// Out of line, so that a claim keeps its registers.
#[cold]
fn list(uncounted: &mut Vec<u32>, index: u32) {
    uncounted.push(index);
}

impl RunWriter {
    #[inline(always)]
    fn count(&mut self) {
        let records = std::mem::take(&mut self.records).into();
        self.counted_records += records;
        let bytes = self.bytes - std::mem::replace(&mut self.counted_bytes, self.bytes);
        if let Some(cells) = &self.cells {
            cells.records_in.add(records);
            cells.records_out.add(records);
            cells.bytes.add(bytes);
        }
    }
}

impl Senders {
    /// `prepare_run` for the usual first record after a flush, which needs only a new run behind the
    /// last. Returns false for any other.
    #[inline(always)]
    pub(super) fn restart_run(&mut self, cx: &mut Context, key: Key, len: usize) -> bool {
        let Some(run) = self.runs.link_for(key, len).map(|it| &self.runs.runs[it]) else {
            return false;
        };
        let link = self.channels[key].end.link;
        let state = &mut cx.links[link];
        let is_usual = run.max_len == 0
            && run.segment.spare_len() >= PREFIX_BYTES + RECORD_PREFIX + len
            && state.scheduler.unsent == 0
            && !state.bypasses_runs(&cx.settings, cx.now);
        if is_usual {
            self.start_run(cx, link);
        }
        is_usual
    }

    /// Makes the run ready for `bytes` of entries from a channel that may be written to. Returns
    /// false if they must go through the channel's queue.
    #[inline]
    pub(super) fn prepare_run(
        &mut self,
        cx: &mut Context,
        key: Key,
        bytes: usize,
    ) -> Result<bool, Refused> {
        if !self.runs.has_id(key)
            || cx.links[self.channels[key].end.link].bypasses_runs(&cx.settings, cx.now)
            || !(self.runs.is_used_by(key) || self.enter_run(cx, key))
        {
            return Ok(false);
        }
        let channel = &mut self.channels[key];
        let (link, writer) = (channel.end.link, &self.runs.writers[key.index as usize]);
        let opens = writer.bytes + bytes as u64 > writer.max_bytes;
        if opens && channel.credit.available() == 0 {
            return Ok(false);
        }
        let needs = bytes + if opens { RECORD_PREFIX } else { 0 };
        let run = &self.runs.runs[link.index as usize];
        if run.segment.len() + needs > run.max_len {
            if run.max_len > 0 {
                self.runs.close(cx, link);
                cx.links.wake(link);
                let (state, batch_bytes) = (&mut cx.links[link], cx.settings.batch_bytes);
                if state.scheduler.unsent >= batch_bytes {
                    let sample = self.runs.sample(link);
                    (state.runs.bypass).on_full_batch(cx.now, batch_bytes, sample);
                }
            }
            self.channels[key].check_link_room(cx, key)?;
            if !self.find_run_room(cx, link, needs) {
                return Ok(false);
            }
            self.start_run(cx, link);
        }
        if opens {
            let (channel, writer) = (
                &mut self.channels[key],
                &mut self.runs.writers[key.index as usize],
            );
            let segment = &mut self.runs.runs[link.index as usize].segment;
            segment.extend_from_slice(&run::opening(writer.tag));
            writer.max_bytes = writer.bytes + u64::from(channel.seal_bytes()).max(bytes as u64);
            channel.queue.mirror.on_opened_by_run();
            channel.credit.spend();
            channel.update_accounting(cx, key);
        }
        Ok(true)
    }

    /// Puts the channel on the run, if nothing that it wrote before is still to be sent.
    fn enter_run(&mut self, cx: &mut Context, key: Key) -> bool {
        let (channel, open) = (&self.channels[key], &self.opens[key]);
        let partition = channel.partition;
        // A channel that mixes sizes keeps to its own segment, or each switch would cost a frame.
        if channel.priority || channel.blocked || open.records > 0 || open.has_large {
            return false;
        }
        broadcast::flush(self, cx, partition);
        let channel = &self.channels[key];
        let link = &cx.links[channel.end.link];
        // Runs go ahead of control frames, so the channel's declaration must have left. And a channel
        // that is in line may be in the line of priority, which goes ahead of runs.
        if channel.ready || !channel.queue.is_empty() || !link.control.is_empty() {
            return false;
        }
        // A receiver owns a segment that it was handed, so the sender must let go of it, and does so
        // only with credit for another.
        if link.carriage.by_reference
            && self.opens[key].segment.is_attached()
            && channel.credit.available() == 0
        {
            return false;
        }
        self.opens[key].cut(link.carriage.by_reference);
        let room = channel
            .queue
            .mirror
            .room_for_run()
            .min(channel.seal_bytes());
        let writer = &mut self.runs.writers[key.index as usize];
        let room = match std::mem::replace(&mut writer.is_new, false) {
            true if channel.credit.available() > 0 => first_room(key, room),
            _ => room,
        };
        (writer.hot_for, writer.max_bytes) = (key.stamp, writer.bytes + u64::from(room));
        writer.cells = Some(channel.end.cells.clone());
        true
    }

    /// Finds room for a run of `needs` bytes. Returns false if the arena has no segment to spare.
    fn find_run_room(&mut self, cx: &mut Context, key: Key, needs: usize) -> bool {
        let run = &mut self.runs.runs[key.index as usize];
        if run.segment.spare_len() < PREFIX_BYTES + needs {
            let is_first = !std::mem::take(&mut run.segment).is_attached();
            cx.to_sweep.links.insert(key);
            let runs = &mut cx.links[key].runs;
            let Some(segment) = runs.borrow(key, &mut cx.pools, cx.settings.arena_segments) else {
                return false;
            };
            run.segment = cx.place(segment, |cx| cx.lends(key));
            if is_first {
                run.segment.skip(stagger(key, cx.settings.segment_bytes));
            }
            cx.arm_sweep();
        }
        true
    }

    #[inline(always)]
    fn start_run(&mut self, cx: &mut Context, key: Key) {
        let run = &mut self.runs.runs[key.index as usize];
        run.max_len = (run.segment.spare_len()).min(run::max_run_bytes(cx.settings.segment_bytes));
        run.segment.advance(PREFIX_BYTES);
        run.since = cx.now;
        if cx
            .settings
            .buffer_timeout
            .is_some_and(|timeout| timeout.is_zero())
        {
            cx.links.flush_run(key);
        } else {
            self.unflushed.mark_run(key, cx);
        }
    }

    /// Puts an event between two runs, if its channel is on the run and has a slot for it.
    pub(super) fn emit_in_run(&mut self, cx: &mut Context, key: Key, event: ChannelEvent) -> bool {
        let channel = &mut self.channels[key];
        if !self.runs.is_used_by(key) || !channel.take_event_slot() {
            return false;
        }
        let (link, channel) = (channel.end.link, channel.end.id);
        self.runs.close(cx, link);
        cx.links[link]
            .runs
            .closed
            .push_back(Frame::Event { channel, event }.into());
        cx.links.wake(link);
        true
    }

    /// Copies a few packed records into the run. Returns false if they must go through the queue.
    ///
    /// By reference they never are: the receiver may own the segment that they lie in.
    pub(super) fn copy_to_run(&mut self, cx: &mut Context, key: Key, packed: &[u8]) -> bool {
        let link = self.channels[key].end.link;
        if packed.len() > run::MAX_RECORD_BYTES + RECORD_PREFIX
            || cx.links[link].carriage.by_reference
            || self.prepare_run(cx, key, packed.len()) != Ok(true)
        {
            return false;
        }
        let mut offset = 0;
        while let Some(record) = record_at(packed, offset) {
            let mut slot = self.runs.slot(key, record.len());
            offset = record.end;
            bytes::BufMut::put_slice(&mut slot, &packed[record]);
            slot.commit();
        }
        cx.links.count_copy(link, packed.len());
        true
    }

    /// A channel with priority does not use the run, which waits its turn with the others.
    pub(crate) fn set_priority(
        &mut self,
        cx: &mut Context,
        key: Key,
        priority: bool,
    ) -> Result<(), Refused> {
        let channel = self.channels.get_mut(key).ok_or(Refused::Ended)?;
        channel.priority = priority;
        if let Some(link) = cx.links.get_mut(channel.end.link) {
            link.runs.go_first |= priority && self.runs.has_id(key);
            if priority {
                link.flight.on_priority_set();
            }
        }
        self.runs.leave(&mut self.channels, key);
        Ok(())
    }
}
