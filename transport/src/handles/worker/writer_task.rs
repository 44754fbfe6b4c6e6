//! A writer's channel, on the core's thread: it lends segments and queues what comes back in them.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use bytes::{Buf, Bytes};
use ringweir_engine::Follower;

use crate::handles::shared::{MAX_SPARES, Outbox, Spare, Step};
use crate::wire::frame::Form;
use crate::{ChannelEvent, Core, Error, LargeRecord, LinkId, OutChannel, Refused};

/// A step that the channel had no room for.
enum Blocked {
    Event(ChannelEvent),
    Large(LargeRecord, Bytes),
}

pub(super) struct WriterTask {
    pub(super) outbox: Arc<Outbox>,
    pub(super) channel: OutChannel,
    pub(super) link: LinkId,
    /// The writer's open segment.
    follower: Option<Follower>,
    /// Nothing has been queued from that segment yet.
    untouched: bool,
    blocked: Option<Blocked>,
    /// How many spares the writer is kept supplied with. It doubles whenever they run out.
    depth: usize,
    /// The writer has taken a spare since the last sweep.
    used_since_sweep: bool,
}

impl WriterTask {
    pub(super) fn new(outbox: Arc<Outbox>, channel: OutChannel, link: LinkId) -> WriterTask {
        WriterTask {
            outbox,
            channel,
            link,
            follower: None,
            untouched: false,
            blocked: None,
            depth: 1,
            used_since_sweep: false,
        }
    }

    /// Queues what the writer has sent, and lends it segments for more.
    pub(super) fn serve(&mut self, core: &mut Core) {
        // Read first: once it is set, no step follows.
        let finished = self.outbox.finished.get() == Some(&true);
        let mut progress = false;
        // A refusal that lasts is followed by `Event::Finished`, and any other by `Event::Writable`.
        if self.collect(core, &mut progress).is_ok() {
            if finished {
                self.follower = None;
                self.take_back_spares();
                core.finish(self.channel)
                    .expect("the channel is this core's");
            } else {
                progress |= self.lend(core);
            }
        }
        if progress {
            self.outbox.task.wake();
        }
    }

    /// Whether the last `serve` left something that the writer had sent.
    pub(super) fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    fn collect(&mut self, core: &mut Core, progress: &mut bool) -> Result<(), Refused> {
        // Bounded, so that a flood of events cannot keep the core here. A step that is left came
        // after the notifier was cleared, and so has notified again.
        for _ in 0..=self.outbox.steps.capacity() {
            *progress |= self.retry_blocked(core)?;
            // Taken first: a step means that the records before it are all there.
            let step = self.outbox.steps.pop();
            if let Some((bytes, records)) = self.follower.as_mut().and_then(Follower::take) {
                let first = mem::take(&mut self.untouched);
                core.queue_lent(self.channel, bytes, Form::Packed, records, first);
            }
            let Some(step) = step else { return Ok(()) };
            *progress = true;
            self.take_step(core, step)?;
        }
        self.retry_blocked(core).map(drop)
    }

    fn take_step(&mut self, core: &mut Core, step: Step) -> Result<(), Refused> {
        self.follower = None;
        if !matches!(step, Step::Event(_, Some(_))) {
            core.seal_lent(self.channel);
        }
        match step {
            Step::Open(follower) => {
                (self.follower, self.untouched, self.used_since_sweep) =
                    (Some(follower), true, true);
            }
            Step::Seal => {}
            Step::Event(event, after) => {
                (self.blocked, self.follower) = (Some(Blocked::Event(event)), after);
            }
            Step::Whole(record) => {
                self.used_since_sweep = true;
                core.queue_lent(self.channel, record, Form::Whole, 1, true);
            }
            Step::Large(bytes) => {
                // Free the spares first: one of them may be the only segment that the channel can have.
                self.take_back_spares();
                let record = core.begin_record(self.channel, bytes.len() as u64)?;
                core.count_copy(self.link, bytes.len());
                self.blocked = Some(Blocked::Large(record, bytes));
            }
        }
        Ok(())
    }

    /// Retries the blocked step. Returns whether there was one.
    fn retry_blocked(&mut self, core: &mut Core) -> Result<bool, Refused> {
        match &mut self.blocked {
            None => return Ok(false),
            Some(Blocked::Event(event)) => core.emit(self.channel, *event)?,
            Some(Blocked::Large(record, bytes)) => {
                while !bytes.is_empty() {
                    bytes.advance(record.write(core, bytes)?);
                }
                self.outbox.large.store(false, Release);
            }
        }
        self.blocked = None;
        Ok(true)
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
            match core.lend_segment(self.channel, lent as u32) {
                Ok((segment, seal_bytes)) => {
                    let pushed = spares.push(Spare {
                        segment,
                        seal_bytes,
                    });
                    debug_assert!(pushed.is_ok(), "only this thread adds spares");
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
    pub(super) fn has_borrowed(&self) -> bool {
        self.outbox.spares.len() + usize::from(self.follower.is_some()) > 1
    }

    /// Takes back what a writer has borrowed and does not use, since other channels may need it.
    pub(super) fn sweep(&mut self) {
        if !mem::take(&mut self.used_since_sweep) {
            self.depth = 1;
            while self.has_borrowed() {
                self.outbox.spares.pop();
            }
        }
    }

    fn take_back_spares(&mut self) {
        while self.outbox.spares.pop().is_some() {}
    }

    pub(super) fn end(self, outcome: Result<(), Error>) {
        drop(self.outbox.outcome.set(outcome));
    }
}

impl Drop for WriterTask {
    fn drop(&mut self) {
        self.take_back_spares();
        while self.outbox.steps.pop().is_some() {}
        let failure = || Err(self.outbox.notifier.core.failure());
        self.outbox.outcome.get_or_init(failure);
        self.outbox.task.wake();
    }
}
