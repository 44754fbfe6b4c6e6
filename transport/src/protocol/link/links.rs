//! The table of a core's links, and which of them are due a turn with their carrier.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{PoolId, Segment};

use super::acks::AckPolicy;
use super::decoder::Decoder;
use super::directory::Directory;
use super::encoder::Encoder;
use super::quota::{self, PeerQuota};
use super::replay_log::ReplayLog;
use super::runs::Runs;
use super::scheduler::{PendingGrants, Scheduler};
use super::{Carriage, Closing, Heartbeat, Link, Negotiated, Peer};
use crate::config::Settings;
use crate::metrics::cells::LinkCells;
use crate::metrics::counters::CoreCells;
use crate::policy::flight::Flight;
use crate::policy::stagger::{stagger, stagger_span};
use crate::store::{Key, Members, Table};
use crate::time::Time;
use crate::wire::frame::Frame;
use crate::wire::head::MIN_HEAD_LIMIT;
use crate::wire::label::Label;
use crate::{CarrierKind, CoreIndex, Error};

pub(crate) struct Links {
    pub(super) table: Table<Link>,
    due: VecDeque<Key>,
    /// Links that hold back credit, to be released before the core sleeps.
    holding_credit: Vec<Key>,
    /// The sum of what the links count against the quota.
    bytes_held: usize,
    pub(super) settings: Arc<Settings>,
    counters: Arc<CoreCells>,
}

impl Links {
    pub(crate) fn new(settings: Arc<Settings>, counters: Arc<CoreCells>) -> Links {
        Links {
            table: Table::default(),
            due: VecDeque::with_capacity(64),
            holding_credit: Vec::with_capacity(64),
            bytes_held: 0,
            settings,
            counters,
        }
    }

    pub(crate) fn table(&self) -> &Table<Link> {
        &self.table
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&Link> {
        self.table.get(key)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut Link> {
        self.table.get_mut(key)
    }

    pub(crate) fn peer(&self, key: Key) -> Option<Peer> {
        self.get(key).map(|link| link.peer)
    }

    /// The links that a peer made, and that have not begun to close.
    pub(crate) fn accepted(&self) -> impl Iterator<Item = Key> {
        (self.table.keys())
            .filter(|key| !(self[*key].heartbeat.is_dialler || self[*key].closing.said_bye))
    }

    /// Whether the link is alive, and has no connection.
    pub(crate) fn is_down(&self, key: Key) -> bool {
        self.get(key).is_some_and(|link| !link.up)
    }

    pub(crate) fn label(&self, key: Key) -> Option<&str> {
        self.get(key)?.label.as_deref()
    }

    /// A link keeps the first label that it gets.
    pub(crate) fn set_label(&mut self, key: Key, label: Label) {
        if let Some(link) = self.get_mut(key).filter(|link| link.label.is_none()) {
            link.label = label.text();
        }
    }

    pub(crate) fn carrier(&self, key: Key) -> Option<CarrierKind> {
        self.get(key).map(|link| link.carriage.kind)
    }

    pub(crate) fn rename_peer(&mut self, key: Key, peer: Peer) {
        self[key].peer = peer;
    }

    /// Names the socket of a link over shared memory, for the metrics.
    pub(crate) fn set_path(&self, key: Key, path: Arc<str>) {
        self[key].cells.path.get_or_init(|| path);
    }

    pub(crate) fn made_progress(&self, key: Key) -> bool {
        self.get(key)
            .is_some_and(|link| link.decoder.made_progress())
    }

    /// Fails if the core has as many links as it may.
    pub(crate) fn check_room(&self) -> Result<(), Error> {
        let limit = self.settings.limits.links;
        if self.table.len() >= limit {
            let what = format_args!("this would be link {} of this core", limit + 1);
            return Err(Error::limit(what, limit, "links"));
        }
        Ok(())
    }

    pub(crate) fn insert(
        &mut self,
        pool: PoolId,
        core: CoreIndex,
        peer: Peer,
        carriage: Carriage,
    ) -> Key {
        self.table.insert_with(|key| Link {
            peer,
            carriage,
            up: false,
            checksums: false,
            pool,
            has_segments: false,
            stagger: stagger(key, self.settings.segment_bytes),
            control: VecDeque::with_capacity(8),
            grants: PendingGrants::new(),
            scheduler: Scheduler::new(),
            knows_skips: false,
            runs: Runs::default(),
            flight: Flight::new(carriage.replays),
            holding_up_since: None,
            log: ReplayLog::new(),
            encoder: Encoder::new(),
            decoder: Decoder::new(),
            acks: AckPolicy::default(),
            heartbeat: Heartbeat::default(),
            senders: Directory::default(),
            receivers: Directory::default(),
            sending: Members::default(),
            receiving: Members::default(),
            open_channels: 0,
            quota: PeerQuota::default(),
            due: false,
            closing: Closing::default(),
            label: None,
            cells: Arc::new(LinkCells {
                number: key.stamp,
                core: core.0,
                carrier: carriage.kind,
                peer: match peer {
                    Peer::Remote(address) => Some(address),
                    Peer::Local(_) | Peer::Process(_) => None,
                },
                ..LinkCells::default()
            }),
        })
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<Link> {
        let link = self.table.remove(key)?;
        self.bytes_held -= link.quota.counted;
        Some(link)
    }

    /// The largest head that this core reads.
    pub(crate) fn head_limit(&self) -> usize {
        let segment_bytes = self.settings.segment_bytes;
        (self.settings.limits.head_bytes).min(segment_bytes - stagger_span(segment_bytes))
    }

    pub(crate) fn set_up(&mut self, key: Key, terms: Negotiated, now: Time) -> Result<(), Error> {
        let own_limit = self.head_limit();
        let link = &mut self[key];
        let refusals = link.log.rewind(terms.peer_position)?;
        link.release_refusals(refusals);
        if let Some(address) = terms.address {
            link.peer = Peer::Remote(address);
            link.cells.reached.get_or_init(|| address);
        }
        (link.checksums, link.runs.enabled) = (terms.checksums, terms.runs);
        link.knows_skips = terms.skips;
        link.encoder.read_ahead = 0;
        link.encoder.head_bytes = terms.peer_head_bytes.clamp(MIN_HEAD_LIMIT, own_limit);
        link.heartbeat.restart(now);
        link.flight.restart();
        link.holding_up_since = None;
        link.up = true;
        link.cells.up.set(1);
        self.set_label(key, terms.label);
        self.wake(key);
        Ok(())
    }

    pub(crate) fn set_down(&mut self, key: Key) {
        if let Some(link) = self.get_mut(key) {
            link.up = false;
            link.cells.up.set(0);
        }
    }

    /// Forgets what the old connection left unfinished. Returns the position to resume from.
    pub(crate) fn restart_decoder(&mut self, key: Key) -> u64 {
        let link = &mut self[key];
        let position = link.decoder.restart();
        link.acks.restart(position);
        position
    }

    /// Takes back the buffers of a read that failed, or that came too late to matter.
    pub(crate) fn return_buffers(&mut self, key: Key, buffers: Vec<Segment>) {
        if let Some(link) = self.get_mut(key) {
            link.decoder.return_buffers(buffers, 0);
        }
    }

    /// Gives the link a turn with its carrier: it has something to send, or can receive again.
    #[inline]
    pub(crate) fn wake(&mut self, key: Key) {
        if let Some(link) = self.table.get_mut(key).filter(|link| !link.due) {
            link.due = true;
            self.due.push_back(key);
        }
    }

    /// Has the link's open run leave with its next batch.
    #[inline(always)]
    pub(crate) fn flush_run(&mut self, key: Key) {
        if let Some(link) = self.table.get_mut(key) {
            link.runs.flushed = true;
            if !std::mem::replace(&mut link.due, true) {
                self.due.push_back(key);
            }
        }
    }

    #[inline]
    pub(crate) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_due(&mut self) -> Option<(Key, CarrierKind)> {
        loop {
            let key = self.due.pop_front()?;
            if let Some(link) = self.get_mut(key) {
                link.due = false;
                return Some((key, link.carriage.kind));
            }
        }
    }

    pub(crate) fn send_control(&mut self, key: Key, frame: Frame) {
        if let Some(link) = self.get_mut(key) {
            link.quota.refusals += quota::frame_bytes(&frame);
            link.control.push_back(frame);
            self.wake(key);
        }
    }

    /// Lets the link's grants wait for a batch. Returns whether a timer must be set for them.
    pub(crate) fn hold_credit(&mut self, key: Key) -> bool {
        let grants = &mut self.table[key].grants;
        if !std::mem::replace(&mut grants.held, true) {
            self.holding_credit.push(key);
        }
        !std::mem::replace(&mut grants.timer_armed, true)
    }

    pub(crate) fn release_held_credit(&mut self) {
        while let Some(key) = self.holding_credit.pop() {
            if let Some(link) = self.get_mut(key) {
                link.grants.held = false;
                if !link.grants.channels.is_empty() {
                    self.wake(key);
                }
            }
        }
    }

    pub(crate) fn round_trip(&self, key: Key) -> Duration {
        self.get(key)
            .map_or(Duration::ZERO, |link| link.heartbeat.round_trip())
    }

    /// Counts payload bytes that were copied in user space.
    #[inline]
    pub(crate) fn count_copy(&self, key: Key, bytes: usize) {
        self.counters.copied_bytes.add(bytes as u64);
        if let Some(link) = self.get(key) {
            link.cells.copied_bytes.add(bytes as u64);
        }
    }

    /// Counts the link against the quota again. Returns whether it holds more than before.
    #[inline]
    pub(crate) fn update_quota(&mut self, key: Key) -> bool {
        let link = &mut self.table[key];
        let bytes = link.bytes_held();
        let before = std::mem::replace(&mut link.quota.counted, bytes);
        self.bytes_held = self.bytes_held - before + bytes;
        bytes > before
    }

    /// Returns the link to end, and why, if the core is over its quota.
    #[cold]
    pub(crate) fn over_quota(&mut self) -> Option<(Key, Error)> {
        let limit = quota::limit_bytes(&self.settings);
        if self.bytes_held <= limit {
            return None;
        }
        // All are counted again, since the user may have answered their declarations meanwhile.
        let (mut position, mut largest) = (0, None);
        while let Some(key) = self.table.next_key(&mut position) {
            self.update_quota(key);
            largest = largest.max(Some((self[key].quota.counted, key)));
        }
        let (_, key) = largest.filter(|_| self.bytes_held > limit)?;
        Some((key, quota::exceeded(limit)))
    }
}

impl Index<Key> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, key: Key) -> &Link {
        &self.table[key]
    }
}

impl IndexMut<Key> for Links {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut Link {
        &mut self.table[key]
    }
}
