//! Partitions, and the sending ends of their channels.

use std::ffi::c_char;

use ringweir::{Core, LargeRecord, OutChannel, Partition, Route};
use rustc_hash::FxHashMap;

use self::ringweir_routing::*;
use crate::core::duration;
use crate::handle::{
    Kind, Named, Table, ringweir_channel, ringweir_core, ringweir_link, ringweir_partition,
    ringweir_route,
};
use crate::pointer::{output, text, write_if_wanted};
use crate::registry::with_core;
use crate::status::{Failure, Result, ringweir_status};

/// Which channel gets a write to a partition. A write to a channel goes there whatever this is.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum ringweir_routing {
    /// Each channel in turn, passing over those that are full.
    RINGWEIR_ROUND_ROBIN = 0,
    /// The channel that has the least waiting.
    RINGWEIR_LEAST_BACKLOG = 1,
    /// Every live channel, from one shared segment: all of them or none.
    RINGWEIR_BROADCAST = 2,
    /// Every live channel that has room, so it waits for no consumer. One that is full reads
    /// RINGWEIR_ITEM_SKIPPED in place of what it missed. No refusal reminds you, so poll as you write.
    RINGWEIR_BROADCAST_SKIPPING = 3,
}

pub(crate) struct PartitionEntry {
    pub(crate) partition: Partition,
    routing: ringweir_routing,
}

impl Named for PartitionEntry {
    const KIND: Kind = Kind::Partition;
}

pub(crate) struct ChannelEntry {
    pub(crate) id: OutChannel,
    pub(crate) partition: ringweir_partition,
    pub(crate) large_record: Option<LargeRecord>,
}

impl Named for ChannelEntry {
    const KIND: Kind = Kind::Channel;
}

/// A core's partitions and channels. A channel outlives its partition, until its last event.
#[derive(Default)]
pub(crate) struct Partitions {
    pub(crate) table: Table<PartitionEntry>,
    pub(crate) channels: Table<ChannelEntry>,
    handles: FxHashMap<OutChannel, ringweir_channel>,
}

impl Partitions {
    #[inline]
    pub(crate) fn route(&mut self, route: ringweir_route) -> Result<Route> {
        if !Kind::Partition.is_kind_of(route) {
            return Ok(self.channels.get(route)?.id.into());
        }
        let PartitionEntry { partition, routing } = self.table.get(route)?;
        Ok(match routing {
            RINGWEIR_ROUND_ROBIN => partition.round_robin(),
            RINGWEIR_LEAST_BACKLOG => partition.least_backlog(),
            RINGWEIR_BROADCAST | RINGWEIR_BROADCAST_SKIPPING => partition.broadcast(),
        })
    }

    /// A signal to a partition goes to all of its channels, whatever the routing of its records.
    pub(crate) fn route_of_signal(&mut self, route: ringweir_route) -> Result<Route> {
        match Kind::Partition.is_kind_of(route) {
            true => Ok(self.table.get(route)?.partition.broadcast()),
            false => self.route(route),
        }
    }

    pub(crate) fn channel_of(
        &mut self,
        channel: OutChannel,
    ) -> Option<(ringweir_channel, &mut ChannelEntry)> {
        let handle = *self.handles.get(&channel)?;
        Some((handle, self.channels.find(handle)?))
    }

    /// Forgets a channel that is over.
    pub(crate) fn remove_channel(
        &mut self,
        core: &mut Core,
        channel: OutChannel,
    ) -> Option<(ringweir_channel, ChannelEntry)> {
        let handle = self.handles.remove(&channel)?;
        let entry = self.channels.remove(handle).ok()?;
        if let Some(PartitionEntry { partition, .. }) = self.table.find(entry.partition) {
            partition.leave(core, channel).ok()?;
        }
        Some((handle, entry))
    }
}

/// Makes a partition with no channel. `routing` is a ringweir_routing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_partition_new(
    core: ringweir_core,
    routing: u32,
    partition: *mut ringweir_partition,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let handle = unsafe { output(partition, "partition") }?;
        let known = [
            RINGWEIR_ROUND_ROBIN,
            RINGWEIR_LEAST_BACKLOG,
            RINGWEIR_BROADCAST,
            RINGWEIR_BROADCAST_SKIPPING,
        ];
        let routing = known.into_iter().find(|known| *known as u32 == routing);
        let routing = routing.ok_or_else(|| Failure::usage("`routing` is no ringweir_routing"))?;
        let partition = state.core.empty_partition()?;
        if let RINGWEIR_BROADCAST_SKIPPING = routing {
            partition.set_skip_laggards(&mut state.core, true)?;
        }
        let entry = PartitionEntry { partition, routing };
        handle.write(state.partitions.table.insert(entry));
        Ok(())
    })
}

/// Declares the sending end of the channel `name` on `link`. The receiver may declare its end
/// before or after. `channel` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_partition_join(
    core: ringweir_core,
    partition: ringweir_partition,
    link: ringweir_link,
    name: *const c_char,
    channel: *mut ringweir_channel,
) -> ringweir_status {
    // SAFETY: the caller's pointers.
    unsafe { join(core, partition, link, name, channel, false) }
}

/// As ringweir_partition_join, for the channel of a RINGWEIR_EVENT_REQUESTED. If that receiver has
/// left it returns RINGWEIR_ERR_ABORTED, where a plain join would wait for the next one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_partition_join_requested(
    core: ringweir_core,
    partition: ringweir_partition,
    link: ringweir_link,
    name: *const c_char,
    channel: *mut ringweir_channel,
) -> ringweir_status {
    // SAFETY: the caller's pointers.
    unsafe { join(core, partition, link, name, channel, true) }
}

/// # Safety
/// `name` is null or a C string, and `channel` is null or writable.
unsafe fn join(
    core: ringweir_core,
    partition: ringweir_partition,
    link: ringweir_link,
    name: *const c_char,
    channel: *mut ringweir_channel,
    only_if_requested: bool,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let name = unsafe { text(name, "name") }?;
        let partitions = &mut state.partitions;
        let entry = partitions.table.get(partition)?;
        let link = state.links.get(link)?;
        let id = match only_if_requested {
            true => entry.partition.join_requested(&mut state.core, link, name),
            false => entry.partition.join(&mut state.core, link, name),
        }?;
        let handle = partitions.channels.insert(ChannelEntry {
            id,
            partition,
            large_record: None,
        });
        partitions.handles.insert(id, handle);
        // SAFETY: the caller's pointer.
        unsafe { write_if_wanted(channel, handle) };
        Ok(())
    })
}

/// Decides what a full channel does to a broadcast. With RINGWEIR_FOREVER, the default, the broadcast
/// is RINGWEIR_FULL for as long as it takes. Otherwise a channel that has held it up for `limit_ns`
/// ends with RINGWEIR_ERR_LAGGED, and the rest go on.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_partition_set_lag_limit(
    core: ringweir_core,
    partition: ringweir_partition,
    limit_ns: i64,
) -> ringweir_status {
    with_core(core, |state| {
        let partition = &state.partitions.table.get(partition)?.partition;
        Ok(partition.set_lag_limit(&mut state.core, duration(limit_ns))?)
    })
}

/// Frees a partition. Its finished channels go on to their clean end, and the others break.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_partition_free(
    core: ringweir_core,
    partition: ringweir_partition,
) -> ringweir_status {
    with_core(core, |state| {
        state.partitions.table.remove(partition).map(drop)
    })
}

/// Lets a channel go first on its link. While it is active, the link keeps its batches small, which
/// costs the other channels throughput.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_channel_set_priority(
    core: ringweir_core,
    channel: ringweir_channel,
    priority: bool,
) -> ringweir_status {
    with_core(core, |state| {
        let channel = state.partitions.channels.get(channel)?.id;
        Ok(state.core.set_priority(channel, priority)?)
    })
}

/// Breaks a channel. What it had queued is lost, and so is a finish that waits behind that.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_channel_abort(
    core: ringweir_core,
    channel: ringweir_channel,
) -> ringweir_status {
    with_core(core, |state| {
        let channel = state.partitions.channels.get(channel)?.id;
        Ok(state.core.abort_channel(channel)?)
    })
}

/// Ends a channel, or every channel of a partition, cleanly and behind all that was written. No
/// other end is clean. RINGWEIR_EVENT_FINISHED follows for each. A channel in the middle of
/// ringweir_begin_record() is broken instead, as by ringweir_channel_abort().
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_finish(core: ringweir_core, route: ringweir_route) -> ringweir_status {
    with_core(core, |state| {
        let (partitions, core) = (&mut state.partitions, &mut state.core);
        Ok(match Kind::Partition.is_kind_of(route) {
            true => partitions.table.get(route)?.partition.finish(core),
            false => core.finish(partitions.channels.get(route)?.id),
        }?)
    })
}
