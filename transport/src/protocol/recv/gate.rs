//! A gate: its channels, its pool, and the lists in which its channels wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::alignment::Alignment;
use super::run::Queued;
use super::{Receivers, RecvChannel, spill};
use crate::metrics::PoolKind;
use crate::metrics::registry::Cells;
use crate::policy::debloat::Debloater;
use crate::protocol::context::{Context, Timer};
use crate::protocol::pool::LocalPool;
use crate::store::{Key, Members};
use crate::time::{Time, nanos};
use crate::{Direction, Error, Event, GateId, LinkId};

pub(super) struct Debloating {
    debloater: Debloater,
    bytes_read: u64,
    /// The start of the present period. There is none while the gate is idle.
    since: Option<Time>,
}

#[derive(Default)]
pub(super) struct Barriers {
    pub(super) alignment: Alignment,
    /// Those that are aligned (true) or cancelled, of which the reader has yet to hear.
    pub(super) notices: VecDeque<(u64, bool)>,
}

pub(crate) struct Gate {
    pub(crate) pool: LocalPool,
    pub(super) members: Members<Key>,
    /// Channels in the table, those that only wait for their segments to return included.
    pub(super) ends: usize,
    joined: u32,
    /// Channels with something in their inbox, and those with a priority event.
    pub(super) ready: VecDeque<Key>,
    pub(super) urgent: VecDeque<Key>,
    /// Records that lie in runs, and what came behind them for their channels.
    pub(super) queue: VecDeque<Queued>,
    /// The queue has the next turn, and not `ready`.
    pub(super) queue_is_next: bool,
    /// The gate is in the list of those with a queue.
    pub(super) queue_listed: bool,
    /// How many entries are left of those that the queue had when it was last checked, and the
    /// stamp of the core's current span at that time.
    pub(super) stale_entries: usize,
    pub(super) stamp_at_check: u64,
    /// New channels that wait for their exclusive segments.
    pub(super) awaiting_segments: VecDeque<Key>,
    /// Channels that wait for floating segments.
    pub(super) waiters: VecDeque<Key>,
    /// Channels that may have contested segments, and the count of those segments.
    pub(super) holders: VecDeque<Key>,
    pub(super) contested: u32,
    pub(super) recall_armed: bool,
    /// Made at first use, since a node may have thousands of idle gates.
    pub(super) barriers: Option<Box<Barriers>>,
    pub(super) debloating: Option<Box<Debloating>>,
    /// A `Readable` event waits for the user.
    pub(crate) announced: bool,
    pub(super) dropped: bool,
}

/// The exclusive segments of a gate's channels, and at least one.
pub(super) fn promise(cx: &Context, channels: usize) -> usize {
    (channels * cx.settings.exclusive as usize).max(1)
}

impl Gate {
    #[inline]
    pub(super) fn has_no_notice(&self) -> bool {
        (self.barriers.as_ref()).is_none_or(|it| it.notices.is_empty())
    }

    pub(super) fn barriers(&mut self) -> &mut Barriers {
        self.barriers.get_or_insert_default()
    }

    pub(super) fn seal_bytes(&self, segment_bytes: usize) -> u32 {
        (self.debloating.as_ref()).map_or(segment_bytes as u32, |it| it.debloater.announced())
    }

    pub(super) fn arm_recall(&mut self, cx: &mut Context, key: Key, delay: Duration) {
        if cx.settings.lending && !std::mem::replace(&mut self.recall_armed, true) {
            cx.set_timer(delay, Timer::RecallIdle(key));
        }
    }

    /// Gives the channel a turn with the reader, if it has something to be read.
    pub(super) fn mark_readable(&mut self, cx: &mut Context, channel: &mut RecvChannel, key: Key) {
        if channel.paused || (channel.inbox.is_empty() && channel.urgent.is_empty()) {
            return;
        }
        if !channel.urgent.is_empty() && !std::mem::replace(&mut channel.lists.urgent, true) {
            self.urgent.push_back(key);
        }
        if !channel.inbox.is_empty() && !std::mem::replace(&mut channel.lists.ready, true) {
            self.ready.push_back(key);
        }
        self.on_data(cx, channel.gate);
    }

    /// Tells the reader that there is something to read, and starts a period of debloating.
    #[inline]
    pub(super) fn on_data(&mut self, cx: &mut Context, key: Key) {
        if let Some(debloating) = self.debloating.as_mut().filter(|it| it.since.is_none())
            && let Some(settings) = &cx.settings.debloat
        {
            debloating.since = Some(cx.now);
            cx.set_timer(settings.period, Timer::Debloat(key));
        }
        self.announce_readable(cx, key);
    }

    #[inline]
    pub(super) fn on_read(&mut self, bytes: usize) {
        if let Some(debloating) = &mut self.debloating {
            debloating.bytes_read += bytes as u64;
        }
    }

    #[inline]
    pub(super) fn announce_readable(&mut self, cx: &mut Context, key: Key) {
        if !std::mem::replace(&mut self.announced, true) {
            let gate = GateId { key, core: cx.id };
            cx.events.push(Event::Readable { gate });
        }
    }
}

impl Receivers {
    pub(crate) fn add_gate(
        &mut self,
        cx: &mut Context,
        channels: Vec<(LinkId, Arc<str>)>,
    ) -> Result<(Key, Vec<Key>), Error> {
        cx.check_names(Direction::In, &channels)?;
        let required = promise(cx, channels.len());
        // The lists of a lone channel never grow past their first allocation, so that can wait.
        let busy = if channels.len() > 1 {
            channels.len().min(128)
        } else {
            0
        };
        let pool = cx.create_pool(required, required)?;
        let debloating = cx.settings.debloat.as_ref().map(|settings| {
            Box::new(Debloating {
                debloater: Debloater::new(settings, cx.settings.segment_bytes),
                bytes_read: 0,
                since: None,
            })
        });
        let key = self.gates.insert_with(|key| Gate {
            pool: cx.register_pool(pool, PoolKind::Gate, key),
            members: Vec::with_capacity(channels.len()).into(),
            ends: 0,
            joined: 0,
            ready: VecDeque::with_capacity(busy),
            urgent: VecDeque::new(),
            queue: VecDeque::new(),
            queue_is_next: false,
            queue_listed: false,
            stale_entries: 0,
            stamp_at_check: 0,
            awaiting_segments: VecDeque::new(),
            waiters: VecDeque::with_capacity(busy),
            holders: VecDeque::with_capacity(busy),
            contested: 0,
            recall_armed: false,
            barriers: None,
            debloating,
            announced: false,
            dropped: false,
        });
        self.gates[key].pool.publish(&cx.pools);
        self.channels.reserve(channels.len());
        let add = |(link, name): (LinkId, _)| self.add_channel(cx, key, link.key, name);
        Ok((key, channels.into_iter().map(add).collect()))
    }

    pub(crate) fn join(
        &mut self,
        cx: &mut Context,
        key: Key,
        link: LinkId,
        name: Arc<str>,
    ) -> Result<Key, Error> {
        cx.check_names(Direction::In, &[(link, name.clone())])?;
        let required = promise(cx, self.gates[key].members.len() + 1);
        cx.promise(&mut self.gates[key].pool, required)?;
        Ok(self.add_channel(cx, key, link.key, name))
    }

    fn add_channel(&mut self, cx: &mut Context, owner: Key, link: Key, name: Arc<str>) -> Key {
        let end = cx.links.new_end(link, Direction::In, name);
        let gate = &mut self.gates[owner];
        let key = (self.channels).insert_with(|_| RecvChannel::new(end, owner, gate.joined));
        let channel = &mut self.channels[key];
        gate.members.push(key);
        cx.links[link].receiving.push(key);
        gate.joined = gate.joined.wrapping_add(1);
        gate.ends += 1;
        (cx.registry).add(key, Cells::Channel(channel.end.cells.clone()));
        if gate.awaiting_segments.is_empty() && channel.reserve_exclusive(cx, gate) {
            self.declare(cx, key);
        } else {
            gate.awaiting_segments.push_back(key);
            cx.await_segments(key, Timer::ReceiverSegments);
            // Only the first in line recalls, since no channel borrows while any waits.
            if gate.awaiting_segments.len() == 1 {
                self.recall_all(cx, owner);
            }
        }
        key
    }

    /// A receiver is declared once it has its segments, since its declaration carries their credit.
    pub(super) fn declare(&mut self, cx: &mut Context, key: Key) {
        let channel = &mut self.channels[key];
        let grant = channel.grant(cx, &mut self.gates[channel.gate], key);
        if let Some(theirs) = cx.links.declare(&mut channel.end, key, grant) {
            self.on_peer_end(cx, key, theirs);
        }
    }

    pub(crate) fn is_member(&self, gate: Key, key: Key) -> bool {
        (self.channels.get(key)).is_some_and(|channel| channel.member && channel.gate == gate)
    }

    /// A paused channel has no use for floating credit, and its sender should learn soon.
    pub(crate) fn set_paused(&mut self, cx: &mut Context, key: Key, paused: bool) {
        self.channels[key].paused = paused;
        if paused {
            spill::for_channel(self, cx, key);
            self.recall(cx, key);
        } else {
            self.top_up(cx, key);
        }
        let channel = &mut self.channels[key];
        self.gates[channel.gate].mark_readable(cx, channel, key);
    }

    /// Ends a period of debloating, and announces a new size if the reader's rate calls for one.
    pub(crate) fn debloat(&mut self, cx: &mut Context, key: Key) {
        let Some(Gate {
            debloating: Some(debloating),
            members,
            queue,
            ..
        }) = self.gates.get_mut(key)
        else {
            return;
        };
        let (Some(since), Some(settings)) = (debloating.since.take(), &cx.settings.debloat) else {
            return;
        };
        let channels = || members.iter().map(|member| &self.channels[*member]);
        let bytes = std::mem::take(&mut debloating.bytes_read);
        if bytes == 0 && queue.is_empty() && channels().all(|channel| channel.inbox.is_empty()) {
            return;
        }
        debloating.since = Some(cx.now);
        cx.set_timer(settings.period, Timer::Debloat(key));
        let in_use = channels().flat_map(|it| [it.credit.in_use(), it.backlog]);
        let rate = u128::from(bytes) * 1_000_000_000 / u128::from(nanos(cx.now - since).max(1));
        if (debloating
            .debloater
            .update(rate as u64, in_use.fold(0, u32::saturating_add)))
        .is_some()
        {
            cx.counters.debloat_announcements.add(1);
            for &member in members.iter() {
                self.channels[member].queue_grant(cx, member, true);
            }
        }
    }
}
