//! Publishers on the core's thread. Each has a partition that skips laggards, so its segments are
//! copied and free at once, whatever its subscribers do.

use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use ringweir_engine::Follower;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::Worker;
use crate::handles::Offer;
use crate::handles::notifier::{Notifier, TaskId};
use crate::handles::shared::{End, Limits, LinkState, MAX_STEPS, Outbox, Spare, Step};
use crate::wire::frame::Form;
use crate::{Core, Direction, Error, OutChannel, Partition, PartitionId};

/// The empty segments that a publisher is lent. The core polls between two lots, and so sends each
/// before the next can fill a subscriber's queue.
const SPARES: usize = 4;

#[derive(Default)]
pub(super) struct Publishers {
    tasks: Slab<PublisherTask>,
    by_partition: FxHashMap<PartitionId, usize>,
    by_channel: FxHashMap<OutChannel, usize>,
}

struct PublisherTask {
    outbox: Arc<Outbox>,
    partition: Partition,
    /// The token tells the handles that a channel has not ended.
    channels: FxHashMap<OutChannel, Arc<()>>,
    /// The publisher's open segment.
    follower: Option<Follower>,
    /// Set once the channels have been told to end.
    outcome: Option<Result<(), Error>>,
}

impl PublisherTask {
    fn serve(&mut self, core: &mut Core) {
        // Read first: once it is set, no step follows.
        let end = self.outbox.end.get().copied();
        let mut may_go_on = self.collect(core);
        match end {
            None => may_go_on |= self.lend(core),
            Some(_) if self.outcome.is_some() => {}
            Some(end) => {
                (self.follower, self.outcome) = (None, Some(Ok(())));
                drop(self.outbox.spares.drain());
                for &channel in self.channels.keys() {
                    match end {
                        End::Finished => core.finish(channel).expect("it is this core's"),
                        End::Dropped => channel.abort_after_queued(core),
                    }
                }
            }
        }
        if may_go_on {
            self.outbox.task.wake();
        }
    }

    /// Broadcasts what the publisher has sent. Returns whether that made room for more steps.
    fn collect(&mut self, core: &mut Core) -> bool {
        // Bounded, so that a flood of events cannot keep the core here.
        for taken in 0..=MAX_STEPS {
            // Taken first: a step means that the records before it are all there.
            let step = self.outbox.steps.pop();
            if let Some((bytes, records)) = self.follower.as_mut().and_then(Follower::take) {
                self.partition.publish(core, &bytes, Form::Packed, records);
            }
            let Some(step) = step else { return taken > 0 };
            self.follower = match step {
                Step::Open(follower) => Some(follower),
                Step::Seal => None,
                Step::Event(event, after) => {
                    // It is refused only if there is no subscriber.
                    let _ = core.emit(self.partition.broadcast(), event);
                    after
                }
                Step::Whole(record) => {
                    self.partition.publish(core, &record, Form::Whole, 1);
                    None
                }
                _ => unreachable!("a publisher's records are written in its own segments"),
            };
        }
        true
    }

    /// Tops up the spares. Returns whether it added any.
    fn lend(&mut self, core: &mut Core) -> bool {
        let (spares, seal_bytes) = (&self.outbox.spares, core.segment_bytes() as u32);
        let mut lent = false;
        for _ in spares.len()..SPARES {
            let Some(segment) = self.partition.lend_segment(core) else {
                break;
            };
            spares.push(Spare {
                segment,
                seal_bytes,
            });
            lent = true;
        }
        lent
    }
}

impl Drop for PublisherTask {
    fn drop(&mut self) {
        let outcome = self.outcome.take().filter(|_| self.channels.is_empty());
        self.channels.clear();
        let failure = || Err(self.outbox.notifier.core.failure());
        drop(self.outbox.outcome.set(outcome.unwrap_or_else(failure)));
        self.outbox.stopped.store(true, Release);
        drop(self.outbox.spares.drain());
        while self.outbox.steps.pop().is_some() {}
        self.outbox.task.wake();
    }
}

impl Publishers {
    /// The task may be gone, or its index reused. Serving another does no harm.
    pub(super) fn serve(&mut self, core: &mut Core, index: usize) {
        if let Some(task) = self.tasks.get_mut(index) {
            task.outbox.notifier.clear();
            task.serve(core);
            self.remove_if_over(index);
        }
    }

    pub(super) fn serve_all(&mut self, core: &mut Core) {
        (0..self.tasks.capacity()).for_each(|index| self.serve(core, index));
    }

    pub(super) fn on_writable(&mut self, core: &mut Core, partition: PartitionId) {
        if let Some(&index) = self.by_partition.get(&partition) {
            self.serve(core, index);
        }
    }

    pub(super) fn on_finished(&mut self, channel: OutChannel, result: &Result<(), Error>) {
        let Some(index) = self.by_channel.remove(&channel) else {
            return;
        };
        let task = &mut self.tasks[index];
        task.channels.remove(&channel);
        match (&mut task.outcome, result) {
            (Some(outcome @ Ok(())), _) => *outcome = result.clone(),
            (_, Err(error)) => tracing::debug!(%error, "a subscriber has left"),
            _ => {}
        }
        self.remove_if_over(index);
    }

    fn remove_if_over(&mut self, index: usize) {
        let task = &self.tasks[index];
        if task.outcome.is_some() && task.channels.is_empty() {
            self.by_partition.remove(&task.partition.id());
            self.tasks.remove(index);
        }
    }
}

impl Worker {
    pub(in crate::handles) fn publisher(&mut self) -> Result<(usize, Arc<Outbox>, Limits), Error> {
        let partition = self.core.empty_partition()?;
        partition.set_skip_laggards(&mut self.core, true)?;
        let index = self.publishers.tasks.vacant_key();
        let notifier = Notifier::new(self.state().clone(), TaskId::Publisher(index as u32));
        let outbox = Arc::new(Outbox::new(notifier));
        self.publishers.by_partition.insert(partition.id(), index);
        self.publishers.tasks.insert(PublisherTask {
            outbox: outbox.clone(),
            partition,
            channels: FxHashMap::default(),
            follower: None,
            outcome: None,
        });
        self.publishers.serve(&mut self.core, index);
        let segment_bytes = self.core.segment_bytes();
        let limits = Limits {
            segment_bytes,
            record_bytes: segment_bytes as u64,
            staggered: 0..segment_bytes,
        };
        Ok((index, outbox, limits))
    }

    /// Adds a channel to the publisher of `outbox`. Returns a token that lives as long as the channel.
    pub(in crate::handles) fn subscribe(
        &mut self,
        index: usize,
        outbox: &Arc<Outbox>,
        link: &LinkState,
        name: Arc<str>,
    ) -> Result<Weak<()>, Error> {
        self.check_alive(link)?;
        self.publishers.serve(&mut self.core, index);
        let task = self.publishers.tasks.get(index);
        if !task.is_some_and(|it| Arc::ptr_eq(&it.outbox, outbox) && it.outcome.is_none()) {
            return Err(Error::usage(
                "cannot add a subscriber: the publisher was finished or dropped",
            ));
        }
        let direction = Direction::Out;
        let offer = Offer { name, direction };
        if link.answers_withdrawn(&self.core, &offer, false) {
            link.on_answered(&self.core, &offer);
            return Err(Error::withdrawn(&offer.name));
        }
        let (task, token) = (&mut self.publishers.tasks[index], Arc::new(()));
        let channel = task
            .partition
            .join_unlisted(&mut self.core, link.id, offer.name.clone())?;
        task.channels.insert(channel, token.clone());
        self.publishers.by_channel.insert(channel, index);
        link.on_answered(&self.core, &offer);
        Ok(Arc::downgrade(&token))
    }
}
