//! The user's handle on a partition, and the routes through it.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use super::{Core, DropList, Dropped, named};
use crate::policy::key_groups;
use crate::protocol::{Protocol, Target, skip};
use crate::store::Members;
use crate::wire::frame::Ending;
use crate::{Error, LinkId, OutChannel, PartitionId, Refused};

/// Where a write goes. An [`OutChannel`] converts into one, and a `&`[`Partition`] into its round
/// robin.
///
/// A route is cheap to make. Make a new one after a channel has joined or left its partition.
#[derive(Clone, Copy, Debug)]
#[must_use = "a route does nothing until it is written to"]
pub struct Route {
    pub(super) core: u32,
    pub(super) target: Target,
}

impl From<OutChannel> for Route {
    #[inline]
    fn from(channel: OutChannel) -> Route {
        Route {
            core: channel.core,
            target: Target::Channel(channel.key),
        }
    }
}

impl From<&Partition> for Route {
    #[inline]
    fn from(partition: &Partition) -> Route {
        partition.round_robin()
    }
}

/// A writer over some channels, with one pool of segments.
///
/// Dropping it breaks the channels that were not finished, so a panic never looks like a clean end.
#[must_use = "dropping a partition breaks its channels"]
pub struct Partition {
    id: PartitionId,
    channels: Members<OutChannel>,
    key_groups: Option<NonZeroU32>,
    dropped: DropList,
}

impl Core {
    /// Declares the sending ends of `channels`, each a link and a name. The receivers may declare
    /// theirs before or after.
    ///
    /// # Errors
    /// If a link is over, a name is in use or too long, or the arena cannot promise a segment for
    /// each channel and one more. Then nothing was declared.
    pub fn partition(
        &mut self,
        channels: impl IntoIterator<Item = (LinkId, impl AsRef<str>)>,
    ) -> Result<Partition, Error> {
        let Protocol { cx, send, .. } = self.refresh();
        let (core, (key, channels)) = (cx.id, send.add_partition(cx, named(channels))?);
        Ok(Partition {
            id: PartitionId { key, core },
            channels: channels
                .into_iter()
                .map(|key| OutChannel { key, core })
                .collect(),
            key_groups: None,
            dropped: self.dropped.clone(),
        })
    }

    /// A partition that channels [`join`](Partition::join) later.
    ///
    /// # Errors
    /// If the arena cannot promise it one segment.
    pub fn empty_partition(&mut self) -> Result<Partition, Error> {
        self.partition(None::<(LinkId, &str)>)
    }
}

impl Partition {
    /// Its name in events.
    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// Its channels, in the order in which they joined. One that has ended stays until it
    /// [`leave`](Self::leave)s, so that keys keep their channels.
    #[inline]
    pub fn channels(&self) -> &[OutChannel] {
        &self.channels
    }

    /// Each channel in turn, passing over those that are full.
    #[inline]
    pub fn round_robin(&self) -> Route {
        match self.channels[..] {
            [only] => only.into(),
            _ => self.route(Target::RoundRobin(self.id.key)),
        }
    }

    /// The channel that has the least waiting.
    #[inline]
    pub fn least_backlog(&self) -> Route {
        self.route(Target::LeastBacklog(self.id.key))
    }

    /// The channel that owns a key's hash, by Flink's key groups: `hash` is Java's `hashCode`.
    #[inline]
    pub fn by_key(&self, hash: i32) -> Route {
        let count = self.channels.len() as u32;
        let groups = self
            .key_groups
            .map_or_else(|| key_groups::default_count(count), NonZeroU32::get);
        let owner = self
            .channels
            .get(key_groups::channel_of(hash, groups, count) as usize);
        owner.map_or_else(|| self.round_robin(), |channel| (*channel).into())
    }

    /// Every live channel, from one shared segment: all of them or none. With no live channel, a
    /// write is [`Refused::Ended`].
    ///
    /// One slow consumer holds up all, unless there is a [lag limit](Self::set_lag_limit) or
    /// the partition [skips laggards](Self::set_skip_laggards). Where
    /// subscribers come and go, [`leave`](Self::leave) each channel at its
    /// [`Event::Finished`](crate::Event::Finished).
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringweir::{Config, ErrorKind, Event, Node, Wait};
    ///
    /// let node = Node::new(Config::default())?;
    /// let mut core = node.core(0)?;
    /// let link = core.connect_local(0)?;
    /// let ticks = core.partition([(link, "quick"), (link, "stuck")])?;
    /// ticks.set_lag_limit(&mut core, Some(Duration::from_millis(500)))?;
    ///
    /// let mut subscribers = core.empty_gate()?;
    /// let (channel, error) = 'feed: loop {
    ///     match core.send(ticks.broadcast(), &[0; 1000]) {
    ///         Ok(()) => core.poll(Wait::Spin)?,
    ///         Err(refused) if refused.is_transient() => core.poll(Wait::Adaptive)?,
    ///         Err(refused) => return Err(refused.into()),
    ///     }
    ///     while let Some(event) = core.next_event() {
    ///         match event {
    ///             Event::Offered { link, name, .. } => {
    ///                 let channel = subscribers.join(&mut core, link, &name)?;
    ///                 if &*name == "stuck" {
    ///                     subscribers.pause(&mut core, channel)?;
    ///                 }
    ///             }
    ///             Event::Finished { channel, result: Err(error), .. } => break 'feed (channel, error),
    ///             _ => {}
    ///         }
    ///     }
    ///     while subscribers.read(&mut core)?.is_some() {}
    /// };
    /// assert_eq!((channel, error.kind()), (ticks.channels()[1], ErrorKind::Lagged));
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    #[inline]
    pub fn broadcast(&self) -> Route {
        self.route(Target::Broadcast(self.id.key))
    }

    #[inline]
    fn route(&self, target: Target) -> Route {
        Route {
            core: self.id.core,
            target,
        }
    }

    /// Sets Flink's maximum parallelism, for [`by_key`](Self::by_key). The default is Flink's: 128,
    /// or more with over 85 channels. With fewer key groups than channels, some channels get no key.
    pub fn set_key_groups(&mut self, key_groups: NonZeroU32) {
        self.key_groups = Some(key_groups);
    }

    /// Decides what a full channel does to a broadcast. With `None`, the default, the broadcast is
    /// [`Refused::Lagging`] for as long as it takes. With a limit, a channel that has held it up
    /// for that long ends with [`ErrorKind::Lagged`](crate::ErrorKind::Lagged), and the rest go on.
    ///
    /// # Errors
    /// If `core` is not the partition's.
    pub fn set_lag_limit(&self, core: &mut Core, limit: Option<Duration>) -> Result<(), Error> {
        let (send, _) = core.protocol.senders(self.id.core)?;
        send.partitions[self.id.key].lag_limit = limit;
        Ok(())
    }

    /// Has a broadcast skip each channel that is full, so that it waits for no consumer. That
    /// channel misses whole records, and events, until it has sent what it had queued. Its reader gets
    /// [`ChannelEvent::Skipped`](crate::ChannelEvent::Skipped) in their place. A reader whose
    /// Ringweir is too old for that gets [`ErrorKind::Lagged`](crate::ErrorKind::Lagged) there.
    ///
    /// No refusal reminds you to poll, so poll as you write: every channel is full once a window of
    /// records has not left. Each channel gets a copy of the records, and a lag limit has no effect.
    /// Aligned barriers, and writes by any other route, are never skipped.
    ///
    /// ```
    /// use ringweir::{ChannelEvent, Config, Event, Item, Node, Wait};
    ///
    /// let mut core = Node::new(Config::default())?.core(0)?;
    /// let link = core.connect_local(0)?;
    /// let ticks = core.partition([(link, "ticks")])?;
    /// ticks.set_skip_laggards(&mut core, true)?;
    /// for _ in 0..1000 {
    ///     core.send(ticks.broadcast(), &[0; 1000])?;
    /// }
    ///
    /// let (mut subscriber, mut read, mut missed) = (core.empty_gate()?, 0, 0);
    /// while read + missed < 1000 {
    ///     core.poll(Wait::Spin)?;
    ///     while let Some(event) = core.next_event() {
    ///         if let Event::Offered { link, name, .. } = event {
    ///             subscriber.join(&mut core, link, name)?;
    ///         }
    ///     }
    ///     match subscriber.read(&mut core)? {
    ///         Some(Item::Record(_)) => read += 1,
    ///         Some(Item::Event { event: ChannelEvent::Skipped { records, .. }, .. }) => missed += records,
    ///         _ => {}
    ///     }
    /// }
    /// assert!(read > 0 && missed > 0);
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `core` is not the partition's.
    pub fn set_skip_laggards(&self, core: &mut Core, skip: bool) -> Result<(), Error> {
        let (send, cx) = core.protocol.senders(self.id.core)?;
        skip::set(send, cx, self.id.key, skip);
        Ok(())
    }

    /// Adds a channel, and a segment to the partition's promise.
    ///
    /// # Errors
    /// As for [`Core::partition`].
    pub fn join(
        &mut self,
        core: &mut Core,
        link: LinkId,
        name: impl AsRef<str>,
    ) -> Result<OutChannel, Error> {
        let (send, cx) = core.refresh().senders(self.id.core)?;
        let channel = OutChannel {
            key: send.join(cx, self.id.key, link, name.as_ref().into())?,
            core: self.id.core,
        };
        self.channels.push(channel);
        Ok(channel)
    }

    /// Adds the channel that an [`Event::Requested`](crate::Event::Requested) asked for. It fails if
    /// that reader has left, where [`join`](Self::join) would wait for the next reader of `name`.
    ///
    /// A gate needs no such call: a sender that has left stays on offer, so that its loss is seen.
    ///
    /// # Errors
    /// [`Aborted`](crate::ErrorKind::Aborted) if no reader asks for `name` any more. Otherwise as for
    /// [`Core::partition`].
    pub fn join_requested(
        &mut self,
        core: &mut Core,
        link: LinkId,
        name: impl AsRef<str>,
    ) -> Result<OutChannel, Error> {
        core.protocol.cx.live_link(link)?;
        if !link.is_offered(core, crate::Direction::Out, name.as_ref()) {
            return Err(Error::withdrawn(name.as_ref()));
        }
        self.join(core, link, name)
    }

    /// Takes a channel out. If it was finished it goes on to its clean end; otherwise it breaks.
    ///
    /// # Errors
    /// If `core` or `channel` is not the partition's.
    pub fn leave(&mut self, core: &mut Core, channel: OutChannel) -> Result<(), Error> {
        let (send, cx) = core.protocol.senders(self.id.core)?;
        if !self.channels.remove(channel) {
            return Err(Error::usage("the channel is not in this partition"));
        }
        send.abort(cx, channel.key, Ending::Aborted);
        Ok(())
    }

    /// Puts an aligned barrier in every channel at once, however full they are. Each channel stops
    /// there until its gate has the barrier on all of its channels and resumes them.
    ///
    /// # Errors
    /// If `number` is not above the last, or a channel holds eight barriers already.
    pub fn barrier(&self, core: &mut Core, number: u64) -> Result<(), Refused> {
        let (send, cx) = core.protocol.senders(self.id.core)?;
        send.barrier(cx, self.id.key, number)
    }

    /// Tells the gates to give up the aligned barrier `number`, and all before it.
    ///
    /// # Errors
    /// If `core` is not the partition's.
    pub fn cancel_barrier(&self, core: &mut Core, number: u64) -> Result<(), Error> {
        let (send, cx) = core.protocol.senders(self.id.core)?;
        send.cancel_barrier(cx, self.id.key, number);
        Ok(())
    }

    /// Calls [`Core::finish`] on every channel.
    ///
    /// # Errors
    /// If `core` is not the partition's.
    pub fn finish(&self, core: &mut Core) -> Result<(), Error> {
        self.channels
            .iter()
            .try_for_each(|channel| core.finish(*channel))
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.dropped.push(Dropped::Partition(self.id.key));
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("id", &self.id)
            .field("channels", &self.channels.len())
            .finish()
    }
}
