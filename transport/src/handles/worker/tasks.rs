//! The writers' and readers' tasks on the core's thread: how they start, are served and end.

use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Worker;
use super::reader_task::ReaderTask;
use super::writer_task::WriterTask;
use crate::handles::Offer;
use crate::handles::notifier::{Notifier, TaskId};
use crate::handles::shared::{Inbox, Limits, LinkState, Outbox};
use crate::handles::stream::PREFIX;
use crate::policy::stagger::{stagger, stagger_span};
use crate::{Direction, Error, OutChannel};

/// How much of a segment a writer gives up to start at its own offset.
const STAGGER_BYTES: usize = 2048;

impl Worker {
    /// Opens a writer. `peer_wrote` says that it is half of a duplex whose reader took an offer.
    pub(in crate::handles) fn writer(
        &mut self,
        link: &LinkState,
        name: Arc<str>,
        peer_wrote: bool,
    ) -> Result<(Arc<Outbox>, Limits), Error> {
        self.check_alive(link)?;
        let offer = Offer {
            name: name.clone(),
            direction: Direction::Out,
        };
        let has_left = link.answers_withdrawn(&self.core, &offer, peer_wrote);
        let opened = self.add_writer(link, name, has_left)?;
        link.on_answered(&self.core, &offer);
        Ok(opened)
    }

    /// If its reader `has_left`, the writer is broken from the start and declares nothing.
    pub(super) fn add_writer(
        &mut self,
        link: &LinkState,
        name: Arc<str>,
        has_left: bool,
    ) -> Result<(Arc<Outbox>, Limits), Error> {
        let mut limits = Limits {
            segment_bytes: self.core.segment_bytes(),
            record_bytes: self.core.settings().limits.record_bytes,
            staggered: 0..0,
        };
        let index = self.writers.vacant_key();
        let notifier = Notifier::new(self.state().clone(), TaskId::Writer(index as u32));
        let outbox = Arc::new(Outbox::new(notifier));
        if has_left {
            drop(outbox.outcome.set(Err(Error::withdrawn(&name))));
        } else {
            let is_stream = name.starts_with(PREFIX);
            let channel = self
                .partition
                .join_unlisted(&mut self.core, link.id, name)?;
            let span = stagger_span(limits.segment_bytes).min(STAGGER_BYTES);
            let start = stagger(channel.key, limits.segment_bytes) % STAGGER_BYTES;
            limits.staggered = start..start + limits.segment_bytes - span;
            let mut task = WriterTask::new(&self.core, outbox.clone(), channel, link.id);
            task.is_stream = is_stream;
            if is_stream {
                self.stream_budget.on_opened(Direction::Out);
            }
            self.writers.insert(task);
            self.writer_of.insert(channel, index);
            self.add_writer_to_link(link.id, index);
            self.serve_writer(index);
            self.resume_writers();
        }
        Ok((outbox, limits))
    }

    /// Opens a reader. Also returns whether the peer had opened the writer already.
    pub(in crate::handles) fn reader(
        &mut self,
        link: &LinkState,
        name: Arc<str>,
    ) -> Result<(Arc<Inbox>, bool), Error> {
        self.check_alive(link)?;
        let direction = Direction::In;
        let was_offered = link.id.is_offered(&self.core, direction, &name);
        let gate = self.core.gate_of(vec![(link.id, name.clone())])?;
        let is_stream = name.starts_with(PREFIX);
        if is_stream {
            self.stream_budget.on_opened(direction);
        }
        link.on_answered(&self.core, &Offer { name, direction });
        let index = self.readers.vacant_key();
        let notifier = Notifier::new(self.state().clone(), TaskId::Reader(index as u32));
        let inbox = Arc::new(Inbox::new(notifier));
        self.reader_of.insert(gate.id(), index as u32);
        self.readers
            .insert(ReaderTask::new(inbox.clone(), gate, is_stream));
        Ok((inbox, was_offered))
    }

    /// Serves the tasks whose handles have notified the core. Returns whether there were any.
    pub(super) fn serve_ready(&mut self) -> bool {
        // Serve only those queued so far. Later ones wake the core again, so it polls in between.
        let count = self.state().ready.len();
        for _ in 0..count {
            if let Some(task) = self.state().ready.pop() {
                self.serve(task);
            }
        }
        let overflowed = &self.state().overflowed;
        if overflowed.load(Relaxed) && overflowed.swap(false, AcqRel) {
            (0..self.writers.capacity() as u32).for_each(|index| self.serve(TaskId::Writer(index)));
            (0..self.readers.capacity() as u32).for_each(|index| self.serve(TaskId::Reader(index)));
            self.publishers.serve_all(&mut self.core);
        }
        self.resume_writers();
        count > 0
    }

    /// The task may be gone, or its index reused. Serving another does no harm.
    fn serve(&mut self, task: TaskId) {
        match task {
            TaskId::Publisher(index) => self.publishers.serve(&mut self.core, index as usize),
            TaskId::Writer(index) => {
                if let Some(writer) = self.writers.get(index as usize) {
                    writer.outbox.notifier.clear();
                    self.serve_writer(index as usize);
                }
            }
            TaskId::Reader(index) => {
                if let Some(reader) = self.readers.get(index as usize) {
                    reader.inbox.notifier.clear();
                    self.serve_reader(index as usize);
                }
            }
        }
    }

    /// The writer goes on at the next [`resume_writers`](Self::resume_writers).
    pub(super) fn serve_writer(&mut self, index: usize) {
        self.served.push(index);
        let writer = &mut self.writers[index];
        writer.serve(&mut self.core);
        if writer.delays_close && writer.is_flushed() {
            writer.delays_close = false;
            let link = writer.link;
            self.on_writer_flushed(link);
        }
    }

    /// Lends only once all writers have been served, so that a busy link holds up all alike. If the
    /// first few got segments, a producer that writes to each channel in turn could not use them.
    pub(super) fn resume_writers(&mut self) {
        for position in 0..self.served.len() {
            let index = self.served[position];
            let Some(writer) = self.writers.get_mut(index) else {
                continue;
            };
            writer.resume(&mut self.core);
            if !writer.on_sweep_list && writer.needs_sweep() {
                writer.on_sweep_list = true;
                self.add_to_sweep(TaskId::Writer(index as u32));
            }
        }
        self.served.clear();
    }

    pub(super) fn on_finished(&mut self, channel: OutChannel, result: Result<(), Error>) {
        self.publishers.on_finished(channel, &result);
        if let Some(index) = self.writer_of.remove(&channel) {
            let mut writer = self.writers.remove(index);
            let (link, delayed_close) = (writer.link, writer.delays_close);
            if let Err(cause) = &result
                && writer.loses_records()
            {
                self.add_loss(link, cause, &writer.outbox.loss);
            }
            if writer.is_stream {
                self.stream_budget.on_ended(Direction::Out);
            }
            writer.end(result);
            self.remove_writer_from_link(link, index);
            if delayed_close {
                self.on_writer_flushed(link);
            }
        }
    }

    pub(super) fn serve_reader(&mut self, index: usize) {
        let reader = &mut self.readers[index];
        let served = match reader.inbox.dropped.load(Acquire) {
            true => ControlFlow::Break(Ok(())),
            false => reader.serve(&mut self.core),
        };
        if let ControlFlow::Break(outcome) = served {
            self.reader_of.remove(&reader.gate.id());
            let reader = self.readers.remove(index);
            if reader.is_stream {
                self.stream_budget.on_ended(Direction::In);
            }
            reader.end(outcome);
        } else if !reader.on_sweep_list && reader.needs_sweep() {
            reader.on_sweep_list = true;
            self.add_to_sweep(TaskId::Reader(index as u32));
        }
    }

    fn add_to_sweep(&mut self, task: TaskId) {
        self.sweep_list.push(task);
        self.schedule_sweep();
    }

    /// Has the tasks that have gone idle release what they took while busy. Returns whether any is
    /// still busy.
    pub(super) fn sweep_tasks(&mut self) -> bool {
        let mut list = mem::take(&mut self.sweep_list);
        // An index that was reused may be listed twice.
        list.sort_unstable();
        list.dedup();
        list.retain(|task| match *task {
            TaskId::Publisher(_) => false,
            TaskId::Writer(index) => self.writers.get_mut(index as usize).is_some_and(|writer| {
                writer.sweep();
                writer.on_sweep_list = writer.needs_sweep();
                writer.on_sweep_list
            }),
            TaskId::Reader(index) => self.readers.get_mut(index as usize).is_some_and(|reader| {
                reader.on_sweep_list = reader.sweep();
                reader.on_sweep_list
            }),
        });
        self.sweep_list = list;
        !self.sweep_list.is_empty()
    }
}
