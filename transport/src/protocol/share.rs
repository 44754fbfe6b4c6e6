//! A partition's or a gate's pool, and the tags by which segments find their way home.

use std::sync::Arc;

use ringweir_engine::{Insufficient, PoolId, Pools, Segment};

use super::Protocol;
use crate::metrics::PoolKind;
use crate::metrics::cells::{Level, PoolCells};
use crate::metrics::registry::Cells;
use crate::policy::window::STARTING_FLOATING;
use crate::store::Key;
use crate::{Error, ErrorKind};

/// Who took a segment, by index in its table.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Head(u32),
    Out(u32),
    Broadcast(u32),
    In(u32),
}

impl Tag {
    pub(super) fn encode(self) -> u32 {
        match self {
            Tag::Head(index) => index << 2,
            Tag::Out(index) => index << 2 | 1,
            Tag::Broadcast(index) => index << 2 | 2,
            Tag::In(index) => index << 2 | 3,
        }
    }

    pub(super) fn decode(tag: u32) -> Tag {
        match tag & 3 {
            0 => Tag::Head(tag >> 2),
            1 => Tag::Out(tag >> 2),
            2 => Tag::Broadcast(tag >> 2),
            _ => Tag::In(tag >> 2),
        }
    }
}

const REMEDY: &str = "Raise taskmanager.memory.network.min (and .max), or use fewer channels; \
                      `ringweir plan` shows the sum";

/// Not a `From`, which would put the engine's type in the public API.
pub(super) fn shortage(insufficient: Insufficient) -> Error {
    Error::new(
        ErrorKind::InsufficientBuffers,
        format!("{insufficient}. {REMEDY}"),
    )
}

/// A pool whose maximum follows demand. The arena's spare segments are shared out by what each pool
/// may borrow, so a pool that asked for more than it uses would take from one that needs them.
pub(super) struct Share {
    pub(super) pool: PoolId,
    required: usize,
    /// How far past its promise the pool may borrow.
    allowance: usize,
    /// The arena's segments. An allowance of more would weigh no more.
    ceiling: usize,
    /// It met its size since the last `relax`.
    pressed: bool,
    /// The most that was set aside or in use since the last `relax`.
    peak: usize,
    cells: Arc<PoolCells>,
}

impl Share {
    pub(super) fn promise(&mut self, pools: &mut Pools, required: usize) -> Result<(), Error> {
        pools
            .resize(self.pool, required, required + self.allowance)
            .map_err(shortage)?;
        self.required = required;
        self.publish(pools);
        Ok(())
    }

    pub(super) fn lower_promise(&mut self, pools: &mut Pools, required: usize) {
        self.promise(pools, required.min(self.required))
            .expect("shrinking never fails");
    }

    /// Sets aside a segment that is needed. If the pool's share of a crowded arena stands in the
    /// way, it takes the full weight, or pools that asked before it would keep the larger part.
    pub(super) fn reserve(&mut self, pools: &mut Pools) -> bool {
        self.reserve_if_spare(pools) || {
            let at_size = self.taken(pools) >= pools.counts(self.pool).size;
            self.pressed |= at_size;
            at_size && self.allow(pools, self.ceiling) && self.reserve_if_spare(pools)
        }
    }

    /// Sets one segment aside, raising the pool's maximum if that is what stands in the way.
    pub(super) fn reserve_if_spare(&mut self, pools: &mut Pools) -> bool {
        if !pools.reserve(self.pool) {
            let taken = self.taken(pools);
            if taken < self.required + self.allowance {
                return false;
            }
            let doubled = (2 * (taken - self.required)).max(STARTING_FLOATING as usize);
            if !self.allow(pools, doubled) || !pools.reserve(self.pool) {
                return false;
            }
        }
        self.peak = self.peak.max(self.taken(pools));
        self.publish(pools);
        true
    }

    /// Raises the allowance. Returns false if it is that high already.
    fn allow(&mut self, pools: &mut Pools, allowance: usize) -> bool {
        let raises = allowance > self.allowance;
        if raises {
            self.allowance = allowance;
            self.lower_promise(pools, self.required);
        }
        raises
    }

    pub(super) fn unreserve(&self, pools: &mut Pools, segments: u32) {
        pools.unreserve(self.pool, segments as usize);
        self.publish(pools);
    }

    pub(super) fn take(&self, pools: &mut Pools, tag: Tag) -> Segment {
        let segment = pools.take(self.pool, tag.encode());
        self.publish(pools);
        segment
    }

    /// Gives up an allowance that went mostly unused. Returns whether it needs another look.
    pub(super) fn relax(&mut self, pools: &mut Pools) -> bool {
        let borrowed = self.peak.saturating_sub(self.required);
        self.peak = self.taken(pools);
        if !std::mem::take(&mut self.pressed) && 4 * borrowed < self.allowance {
            self.allowance = 2 * borrowed;
            self.lower_promise(pools, self.required);
        }
        4 * self.peak.saturating_sub(self.required) < self.allowance
    }

    pub(super) fn publish(&self, pools: &Pools) {
        let counts = pools.counts(self.pool);
        self.cells.required.set(counts.required);
        self.cells.size.set(counts.size);
        self.cells.set_aside.set(counts.reserved);
        self.cells.in_use.set(counts.in_use);
    }

    fn taken(&self, pools: &Pools) -> usize {
        let counts = pools.counts(self.pool);
        counts.reserved + counts.in_use
    }
}

/// What a [`Share`] needs before its owner has a key.
pub(super) struct NewShare {
    pool: PoolId,
    required: usize,
    ceiling: usize,
    kind: PoolKind,
    core: crate::CoreIndex,
    registry: Arc<crate::metrics::registry::Registry>,
}

impl NewShare {
    pub(super) fn owned_by(self, owner: Key) -> Share {
        let cells = Arc::new(PoolCells {
            number: owner.stamp,
            core: self.core,
            kind: self.kind,
            required: Level::default(),
            size: Level::default(),
            set_aside: Level::default(),
            in_use: Level::default(),
        });
        self.registry.add(owner, Cells::Pool(cells.clone()));
        Share {
            pool: self.pool,
            required: self.required,
            allowance: 0,
            ceiling: self.ceiling,
            pressed: false,
            peak: 0,
            cells,
        }
    }
}

impl Protocol {
    pub(super) fn new_share(&mut self, kind: PoolKind, required: usize) -> Result<NewShare, Error> {
        let pool = self.pools.create(required, required).map_err(shortage)?;
        Ok(NewShare {
            pool,
            required,
            ceiling: self.settings.arena_segments,
            kind,
            core: self.index,
            registry: self.registry.clone(),
        })
    }

    /// `what` was promised segments that other pools have not given back.
    pub(super) fn funding_timeout(&self, what: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::InsufficientBuffers,
            format!(
                "Timeout triggered when requesting network buffers: {what} did not get its promised segments \
                 within {:?} (taskmanager.network.memory.buffers-request-timeout), because stalled channels \
                 or retained records hold them. {REMEDY}",
                self.settings.request_timeout
            ),
        )
    }
}
