//! The ways to write. None blocks: a write is taken whole, or nothing is written.

use std::ffi::c_void;

use ringweir::{ChannelEvent, Slot, UserEvent};

use crate::core::State;
use crate::handle::{ringweir_channel, ringweir_core, ringweir_record, ringweir_route};
use crate::pointer::{bytes, null, output, struct_input, write_if_wanted};
use crate::read::ringweir_item_flag::RINGWEIR_PRIORITY;
use crate::read::ringweir_item_kind::*;
use crate::read::{RECORDS, ringweir_item, ringweir_item_kind};
use crate::registry::{open_claim, with_callbacks, with_claim, with_core};
use crate::status::{Failure, Result, ringweir_status};

impl State {
    /// Claims a slot for `then`. Were the slot returned, a partition's call would make the compiler
    /// pass a channel's through memory too.
    #[inline(always)]
    fn claim<'a>(
        &'a mut self,
        route: ringweir_route,
        len: usize,
        then: impl FnOnce(Slot<'a>) -> Result,
    ) -> Result {
        match self
            .partitions
            .channels
            .find(route)
            .map(|channel| channel.id)
        {
            Some(channel) => then(self.core.claim(channel, len)?),
            None => self.claim_routed(route, len, then),
        }
    }

    #[inline(never)]
    fn claim_routed<'a>(
        &'a mut self,
        route: ringweir_route,
        len: usize,
        then: impl FnOnce(Slot<'a>) -> Result,
    ) -> Result {
        then(self.core.claim(self.partitions.route(route)?, len)?)
    }
}

/// Queues the first `len` bytes of `slot`, which the caller has written.
#[inline(always)]
fn commit(mut slot: Slot<'_>, len: usize) -> Result {
    #[cold]
    fn overrun(len: usize, claimed: usize) -> Failure {
        Failure::usage(format_args!(
            "cannot commit {len} bytes of a claim of {claimed}. The record was not sent"
        ))
    }
    if len > slot.remaining() {
        return Err(overrun(len, slot.remaining()));
    }
    slot.advance(len);
    slot.commit();
    Ok(())
}

/// Claims room for a record of up to `len` bytes, at most a segment, to be written in place at
/// `*data`. The room is not aligned, and holds whatever its segment last carried.
///
/// The core's next call must be ringweir_commit() or ringweir_cancel_claim().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_claim(
    core: ringweir_core,
    route: ringweir_route,
    len: usize,
    data: *mut *mut c_void,
) -> ringweir_status {
    open_claim(core, |state, opener| {
        // SAFETY: the caller's pointer.
        let data = unsafe { output(data, "data") }?;
        state.claim(
            route,
            len,
            #[inline(always)]
            move |mut slot| {
                data.write(slot.raw_spare().as_mut_ptr().cast());
                opener.keep(slot);
                Ok(())
            },
        )
    })
}

/// Queues the first `len` bytes of the claim as one record, which leaves in a later poll or flush.
/// More than was claimed is an error, and cancels the claim.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_commit(core: ringweir_core, len: usize) -> ringweir_status {
    with_claim(core, |slot| commit(slot, len))
}

/// Gives the claim up. Nothing is sent.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_cancel_claim(core: ringweir_core) -> ringweir_status {
    with_claim(core, |_| Ok(()))
}

/// Writes a record of at most a segment: a claim, a copy and a commit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_send(
    core: ringweir_core,
    route: ringweir_route,
    data: *const c_void,
    len: usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let record = unsafe { bytes(data, len) }?;
        state.claim(
            route,
            len,
            #[inline(always)]
            move |mut slot| {
                slot.raw_spare()[..record.len()].copy_from_slice(record);
                commit(slot, record.len())
            },
        )
    })
}

/// Writes the record number `index` of a batch into `room`, and returns its length. It must return,
/// and not throw or jump. A call on the batch's core from within it is an error.
pub type ringweir_fill = Option<
    unsafe extern "C-unwind" fn(context: *mut c_void, index: usize, room: *mut c_void) -> usize,
>;

/// Writes `count` records of up to `len` bytes each, in place: for each a claim, a call of `fill` and
/// a commit. It is the fastest way to write small records. `route_count` is 1 if all take the same
/// route, and otherwise `count`.
///
/// It stops at the first record that is not taken, and returns why. `written` gets how many came
/// before that, whatever the status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_write_batch(
    core: ringweir_core,
    routes: *const ringweir_route,
    route_count: usize,
    count: usize,
    len: usize,
    fill: ringweir_fill,
    context: *mut c_void,
    written: *mut usize,
) -> ringweir_status {
    let mut index = 0;
    let status = with_callbacks(core, |state| {
        // SAFETY: the caller's pointer.
        unsafe { output(written, "written") }?;
        let fill = fill.ok_or_else(|| null("fill"))?;
        if routes.is_null() {
            return Err(null("routes"));
        } else if route_count != 1 && route_count != count {
            return Err(Failure::usage("`route_count` must be 1 or `count`"));
        }
        let stride = usize::from(route_count != 1);
        while index < count {
            // SAFETY: the caller's pointer, to `route_count` routes.
            let route = unsafe { routes.add(index * stride).read() };
            state.claim(
                route,
                len,
                #[inline(always)]
                move |mut slot| {
                    // SAFETY: the caller's function, which writes at most `len` bytes.
                    let filled =
                        unsafe { fill(context, index, slot.raw_spare().as_mut_ptr().cast()) };
                    commit(slot, filled)
                },
            )?;
            index += 1;
        }
        Ok(())
    });
    // SAFETY: the caller's pointer.
    unsafe { write_if_wanted(written, index) };
    status
}

/// Sends a retained record on, with no copy. It holds its upstream credit until it has arrived, so
/// backpressure passes through. The handle is still yours to release. A chunk is refused: pass it
/// on with ringweir_write_record().
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_forward(
    core: ringweir_core,
    route: ringweir_route,
    record: ringweir_record,
) -> ringweir_status {
    with_core(core, |state| {
        let route = state.partitions.route(route)?;
        let retained = RECORDS.get(record)?;
        if retained.is_chunk {
            let message = "a chunk is only a part of a record. Use ringweir_write_record()";
            return Err(Failure::usage(message));
        }
        Ok(state.core.forward(route, &retained.record)?)
    })
}

/// Starts a record of `len` bytes, which may be larger than a segment or the whole window. The
/// channel takes nothing else until ringweir_write_record() has taken all of it.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_begin_record(
    core: ringweir_core,
    channel: ringweir_channel,
    len: u64,
) -> ringweir_status {
    with_core(core, |state| {
        let channel = state.partitions.channels.get(channel)?;
        channel.large_record = Some(state.core.begin_record(channel.id, len)?);
        Ok(())
    })
}

/// Writes as much of `data` to that record as the channel takes now. `taken` gets how much that was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_write_record(
    core: ringweir_core,
    channel: ringweir_channel,
    data: *const c_void,
    len: usize,
    taken: *mut usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointers.
        let (data, taken) = unsafe { (bytes(data, len)?, output(taken, "taken")?) };
        let record = &mut state.partitions.channels.get(channel)?.large_record;
        let record = (record.as_mut())
            .ok_or_else(|| Failure::usage("no record is begun. Call ringweir_begin_record()"))?;
        taken.write(record.write(&mut state.core, data)?);
        Ok(())
    })
}

/// Sends a signal among the records, as the item that the receiver will read. So a relay can emit
/// what it has read. A record, a chunk and an end are no signals.
///
/// A signal to a partition goes to all of its channels, whatever its routing. For
/// RINGWEIR_ITEM_BARRIER_ALIGNED and RINGWEIR_ITEM_BARRIER_CANCELLED, `route` must be a partition,
/// and each aligned barrier needs a higher number. The other kinds may have RINGWEIR_PRIORITY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_emit(
    core: ringweir_core,
    route: ringweir_route,
    item: *const ringweir_item,
    size: usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let item = unsafe { struct_input(item, size) }?.ok_or_else(|| null("item"))?;
        let (partitions, core) = (&mut state.partitions, &mut state.core);
        let (kind, flags, value) = (item.kind, item.flags, item.value);
        let is = |known: ringweir_item_kind| kind == known as u32;
        let event = if is(RINGWEIR_ITEM_WATERMARK) {
            ChannelEvent::Watermark(value as i64)
        } else if is(RINGWEIR_ITEM_BARRIER) {
            ChannelEvent::Barrier(value)
        } else if is(RINGWEIR_ITEM_USER_EVENT) {
            // SAFETY: the caller's pointer.
            ChannelEvent::User(UserEvent::new(unsafe { bytes(item.data, item.len) }?)?)
        } else if is(RINGWEIR_ITEM_SKIPPED) {
            ChannelEvent::skipped(value, item.skipped_signals)
        } else if is(RINGWEIR_ITEM_BARRIER_ALIGNED) && flags == 0 {
            return Ok(partitions
                .table
                .get(route)?
                .partition
                .barrier(core, value)?);
        } else if is(RINGWEIR_ITEM_BARRIER_CANCELLED) && flags == 0 {
            let partition = &partitions.table.get(route)?.partition;
            return Ok(partition.cancel_barrier(core, value)?);
        } else {
            let message = format_args!("cannot emit an item of kind {kind} with flags {flags}");
            return Err(Failure::usage(message));
        };
        let route = partitions.route_of_signal(route)?;
        match flags {
            0 => Ok(core.emit(route, event)?),
            _ if flags == RINGWEIR_PRIORITY as u32 => Ok(core.emit_priority(route, event)?),
            _ => Err(Failure::usage("`flags` must be 0 or RINGWEIR_PRIORITY")),
        }
    })
}
