//! A writer's channel, on the core's thread: it lends segments and queues what comes back in them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{iter, mem};

use bytes::{Buf, Bytes};
use ringweir_engine::{Follower, Slice};

use crate::handles::shared::{End, MAX_SPARES, Outbox, Spare, Step};
use crate::metrics::cells::ChannelCells;
use crate::wire::frame::Form;
use crate::wire::record_at;
use crate::{ChannelEvent, Core, Error, LargeRecord, LinkId, OutChannel, Refused};

const OWN_CHANNEL: &str = "the channel is this core's";

/// A step that the channel had no room for.
enum Blocked {
    Event(ChannelEvent),
    /// An empty record that a sink held. Unlike a longer one, it needs room as soon as it is begun.
    Empty,
    Large(Box<(LargeRecord, VecDeque<Bytes>)>),
    Forward(Slice, Form, u32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Idle,
    /// The writer has only added records to its open segment.
    Appending,
    Busy,
}

pub(super) struct WriterTask {
    pub(super) outbox: Arc<Outbox>,
    pub(super) channel: OutChannel,
    pub(super) link: LinkId,
    pub(super) is_stream: bool,
    /// The records that the writer has passed on, and the channel's count of those that have left.
    records: u64,
    cells: Option<Arc<ChannelCells>>,
    /// The writer's open segment.
    follower: Option<Follower>,
    /// Nothing has been queued from that segment yet.
    untouched: bool,
    blocked: Option<Blocked>,
    /// How many spares the writer is kept supplied with. It doubles whenever they run out.
    depth: usize,
    priority: bool,
    /// What `serve` leaves for `resume`.
    wants_spares: bool,
    made_room: bool,
    /// The writer has made a step, so the channel may have something to deliver.
    used: bool,
    since_sweep: Activity,
    pub(super) on_sweep_list: bool,
    /// The link's close waits until this task [`is_flushed`](Self::is_flushed).
    pub(super) delays_close: bool,
}

impl WriterTask {
    pub(super) fn new(
        core: &Core,
        outbox: Arc<Outbox>,
        channel: OutChannel,
        link: LinkId,
    ) -> WriterTask {
        WriterTask {
            outbox,
            channel,
            link,
            is_stream: false,
            records: 0,
            cells: channel.cells(core),
            follower: None,
            untouched: false,
            blocked: None,
            depth: 1,
            priority: false,
            wants_spares: false,
            made_room: false,
            used: false,
            since_sweep: Activity::Idle,
            on_sweep_list: false,
            delays_close: false,
        }
    }

    /// Queues what the writer has sent. [`resume`](Self::resume) must follow.
    pub(super) fn serve(&mut self, core: &mut Core) {
        // Read first: once it is set, no step follows.
        let end = self.outbox.end.get().copied();
        if self.outbox.aborted.load(Acquire) {
            self.wants_spares = false;
            return core.abort_channel(self.channel).expect(OWN_CHANNEL);
        }
        let priority = self.outbox.priority.load(Relaxed);
        if mem::replace(&mut self.priority, priority) != priority {
            // It fails only for a channel that is over.
            drop(core.set_priority(self.channel, priority));
        }
        // A refusal that lasts is followed by `Event::Finished`, and any other by `Event::Writable`.
        let collected = self.collect(core).is_ok();
        self.wants_spares = collected && end.is_none();
        match end {
            None => {}
            Some(end) if collected => self.end_channel(core, end),
            // The user may open the name again while the rest of this channel drains.
            Some(_) => self.channel.release_name(core),
        }
    }

    /// Lends the writer segments for more, and wakes it if it can go on.
    pub(super) fn resume(&mut self, core: &mut Core) {
        let lent = mem::take(&mut self.wants_spares) && self.lend(core);
        if mem::take(&mut self.made_room) || lent {
            self.outbox.task.wake();
        }
    }

    /// Whether the core has taken all that the writer had sent.
    pub(super) fn is_flushed(&self) -> bool {
        self.blocked.is_none() && self.outbox.steps.is_empty()
    }

    /// Whether a break now would lose records, of a writer that has not asked how the channel ends.
    pub(super) fn loses_records(&mut self) -> bool {
        let sent = self.cells.as_ref().map_or(0, |it| it.records_out.get());
        !matches!(self.outbox.end.get(), Some(End::Finished))
            && (self.records > sent
                || self.follower.as_mut().and_then(Follower::take).is_some()
                || iter::from_fn(|| self.outbox.steps.pop()).any(|it| !matches!(it, Step::Seal)))
    }

    fn end_channel(&mut self, core: &mut Core, end: End) {
        self.follower = None;
        self.take_back_spares();
        match end {
            End::Finished => core.finish(self.channel).expect(OWN_CHANNEL),
            End::Dropped if self.used => self.channel.abort_after_queued(core),
            // With nothing to deliver, the channel need not wait for its reader.
            End::Dropped => self.channel.abort(core),
        }
    }

    fn collect(&mut self, core: &mut Core) -> Result<(), Refused> {
        // Bounded, so that a flood of events cannot keep the core here. A step that is left came
        // after the notifier was cleared, and so has notified again.
        for _ in 0..=self.outbox.steps.len() {
            self.retry_blocked(core)?;
            // Taken first: a step means that the records before it are all there.
            let step = self.outbox.steps.pop();
            if let Some((bytes, records)) = self.follower.as_mut().and_then(Follower::take) {
                self.since_sweep = self.since_sweep.max(Activity::Appending);
                self.records += u64::from(records);
                let first = mem::take(&mut self.untouched);
                self.channel
                    .queue_lent(core, bytes, Form::Packed, records, first);
            }
            let Some(step) = step else { return Ok(()) };
            self.made_room = true;
            self.take_step(core, step)?;
        }
        self.retry_blocked(core)
    }

    fn take_step(&mut self, core: &mut Core, step: Step) -> Result<(), Refused> {
        (self.follower, self.used, self.since_sweep) = (None, true, Activity::Busy);
        if !matches!(step, Step::Event(_, Some(_)) | Step::Forward(..)) {
            self.channel.seal_lent(core);
        }
        self.records += u64::from(matches!(step, Step::Whole(_) | Step::Large(_)));
        match step {
            Step::Open(follower) => (self.follower, self.untouched) = (Some(follower), true),
            Step::Seal => {}
            Step::Event(event, after) => {
                (self.blocked, self.follower) = (Some(Blocked::Event(event)), after);
            }
            Step::Whole(record) => self.channel.queue_lent(core, record, Form::Whole, 1, true),
            Step::Forward(bytes, form, records) => {
                self.records += u64::from(records);
                self.blocked = Some(Blocked::Forward(bytes, form, records));
            }
            Step::Large(parts) if parts.iter().all(Bytes::is_empty) => {
                self.blocked = Some(Blocked::Empty);
            }
            Step::Large(parts) => {
                // Free the spares first: one of them may be the only segment the channel can have.
                self.take_back_spares();
                let len = parts.iter().map(Bytes::len).sum();
                let record = core.begin_record(self.channel, len as u64)?;
                self.link.count_copy(core, len);
                self.blocked = Some(Blocked::Large(Box::new((record, parts))));
            }
        }
        Ok(())
    }

    fn retry_blocked(&mut self, core: &mut Core) -> Result<(), Refused> {
        match &mut self.blocked {
            None => return Ok(()),
            Some(Blocked::Event(event)) => core.emit(self.channel, *event)?,
            Some(Blocked::Empty) => drop(core.begin_record(self.channel, 0)?),
            // A peer can still change the lengths in what it has lent. Each is read once and not
            // passed on, since a false one would end the whole link downstream.
            Some(Blocked::Forward(bytes, Form::Packed, _)) if !bytes.belongs_to(core.arena()) => {
                while !bytes.is_empty() {
                    self.channel.admit_forwarded(core)?;
                    let Some(record) = record_at(bytes, 0) else {
                        self.channel.abort_after_queued(core);
                        return Err(Refused::Ended);
                    };
                    self.channel.queue_lent(
                        core,
                        bytes.slice(record.clone()),
                        Form::Bare,
                        1,
                        false,
                    );
                    bytes.advance(record.end);
                }
            }
            Some(Blocked::Forward(bytes, form, records)) => {
                self.channel.admit_forwarded(core)?;
                self.channel
                    .queue_lent(core, mem::take(bytes), *form, *records, false);
            }
            Some(Blocked::Large(large)) => {
                let (record, parts) = &mut **large;
                while let Some(part) = parts.front_mut() {
                    part.advance(record.write(core, part)?);
                    parts.pop_front_if(|part| part.is_empty());
                }
                self.outbox.large.store(false, Release);
            }
        }
        (self.blocked, self.made_room) = (None, true);
        Ok(())
    }

    /// Tops up the spares. Returns whether it added any.
    fn lend(&mut self, core: &mut Core) -> bool {
        let Outbox {
            spares,
            needs_spare,
            ..
        } = &*self.outbox;
        let unused = spares.len();
        if unused == 0 && needs_spare.swap(false, Relaxed) {
            self.depth = (2 * self.depth).min(MAX_SPARES);
        }
        let mut lent = unused;
        while lent < self.depth {
            match self.channel.lend_segment(core, lent as u32) {
                Ok((segment, seal_bytes)) => {
                    spares.push(Spare {
                        segment,
                        seal_bytes,
                    });
                    lent += 1;
                }
                // Lend fewer while the link is the bottleneck. It does not count spares among its
                // unsent bytes, so more of them would only make its queue longer.
                Err(Refused::Busy) => {
                    self.depth = (self.depth / 4).max(1);
                    break;
                }
                Err(_) => break,
            }
        }
        lent > unused
    }

    /// Whether the writer has more than the one segment that its channel is promised.
    fn has_borrowed(&self) -> bool {
        self.outbox.spares.len() + usize::from(self.follower.is_some()) > 1
    }

    /// Whether it holds segments or heap that an idle channel does without.
    pub(super) fn needs_sweep(&self) -> bool {
        let Outbox { spares, steps, .. } = &*self.outbox;
        self.has_borrowed() || spares.has_grown() || (steps.has_grown() && self.blocked.is_none())
    }

    /// Takes back what a writer has borrowed and does not use, since other channels may need it.
    pub(super) fn sweep(&mut self) {
        let activity = mem::replace(&mut self.since_sweep, Activity::Idle);
        if activity == Activity::Busy {
            return;
        }
        self.depth = 1;
        self.outbox.steps.shrink();
        let keeps_one = self.follower.is_none() || activity == Activity::Appending;
        if keeps_one && self.outbox.spares.len() <= 1 && !self.outbox.spares.has_grown() {
            return;
        }
        let spare = self.outbox.spares.drain().next();
        if let Some(spare) = spare.filter(|_| keeps_one) {
            self.outbox.spares.push(spare);
            self.outbox.task.wake();
        }
    }

    /// Has the writer refuse further records, since they could not be sent.
    pub(super) fn stop(&self) {
        self.outbox.stopped.store(true, Release);
        self.outbox.task.wake();
    }

    fn take_back_spares(&mut self) {
        drop(self.outbox.spares.drain());
    }

    pub(super) fn end(self, outcome: Result<(), Error>) {
        drop(self.outbox.outcome.set(outcome));
    }
}

impl Drop for WriterTask {
    fn drop(&mut self) {
        let failure = || Err(self.outbox.notifier.core.failure());
        self.outbox.outcome.get_or_init(failure);
        self.take_back_spares();
        while self.outbox.steps.pop().is_some() {}
        self.stop();
    }
}
