//! Reading a gate's items where they landed, and keeping records there.

use std::ffi::c_void;
use std::{mem, ptr};

use ringweir::{ChannelEvent, Item, OwnedRecord, Record};

use self::ringweir_item_flag::*;
use self::ringweir_item_kind::*;
use crate::gate::GateEntry;
use crate::handle::{Kind, Named, SharedTable, ringweir_core, ringweir_gate, ringweir_record};
use crate::pointer::{Growable, StructOutput, c_string, output};
use crate::registry::with_core;
use crate::status::{Failure, RINGWEIR_OK, Result, guard, ringweir_status};

pub(crate) static RECORDS: SharedTable<Retained> = SharedTable::new();

pub(crate) struct Retained {
    pub(crate) record: OwnedRecord,
    pub(crate) is_chunk: bool,
}

impl Named for Retained {
    const KIND: Kind = Kind::Record;
}

/// What a gate gives, and the fields of ringweir_item that hold it.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum ringweir_item_kind {
    /// A record, in `data`.
    RINGWEIR_ITEM_RECORD = 1,
    /// A piece of a record that is larger than a segment, in `data`. A channel's chunks come in order,
    /// up to one with RINGWEIR_LAST_CHUNK, but other channels' items may come between them.
    RINGWEIR_ITEM_CHUNK = 2,
    /// The channel is over, and has left the gate. `status` is RINGWEIR_OK only if the sender
    /// finished it and every record was read. `data` is the cause as text, or "".
    RINGWEIR_ITEM_END = 3,
    /// Event time has reached `(int64_t)value`.
    RINGWEIR_ITEM_WATERMARK = 4,
    /// The barrier number `value`, which blocks nothing.
    RINGWEIR_ITEM_BARRIER = 5,
    /// The application's own signal: up to 32 bytes of `data`.
    RINGWEIR_ITEM_USER_EVENT = 6,
    /// Every channel has reached the aligned barrier number `value`, and waits there for
    /// ringweir_gate_resume_barrier().
    RINGWEIR_ITEM_BARRIER_ALIGNED = 7,
    /// The aligned barrier number `value` was given up, and its channels flow again.
    RINGWEIR_ITEM_BARRIER_CANCELLED = 8,
    /// A gap: `value` records and `skipped_signals` signals are missing here, because the sender's
    /// RINGWEIR_BROADCAST_SKIPPING passed over the channel while it was full.
    RINGWEIR_ITEM_SKIPPED = 9,
}

/// Bits of the `flags` of ringweir_item.
#[repr(C)]
pub enum ringweir_item_flag {
    /// The chunk completes its record.
    RINGWEIR_LAST_CHUNK = 1,
    /// The signal overtakes the records that are queued at both ends, but no aligned barrier.
    RINGWEIR_PRIORITY = 2,
}

/// One thing that a gate has received. A field that its kind does not use is 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringweir_item {
    /// A ringweir_item_kind.
    pub kind: u32,
    /// The channel that it came on, as ringweir_gate_join() numbered it.
    pub index: u32,
    /// Its bytes, which are not aligned. They last until the next call with this gate, other than
    /// ringweir_retain(). A poll or a write leaves them alone.
    pub data: *const c_void,
    /// How many bytes `data` has.
    pub len: usize,
    /// A watermark, a barrier's number, or the records of a gap.
    pub value: u64,
    /// The signals of a gap.
    pub skipped_signals: u64,
    /// With RINGWEIR_PRIORITY, how many of the channel's records it overtook.
    pub passed: u64,
    /// Any of ringweir_item_flag, joined by `|`.
    pub flags: u32,
    /// How the channel ended: a ringweir_status.
    pub status: i32,
}

// SAFETY: it is numbers and pointers, whose sizes add up to its own.
unsafe impl Growable for ringweir_item {
    const FIRST_SIZE: usize = 56;
}

impl ringweir_item {
    #[inline(always)]
    fn new(kind: ringweir_item_kind, index: usize, value: u64) -> Self {
        ringweir_item {
            kind: kind as u32,
            index: index as u32,
            data: ptr::null(),
            len: 0,
            value,
            skipped_signals: 0,
            passed: 0,
            flags: 0,
            status: RINGWEIR_OK as i32,
        }
    }

    #[inline(always)]
    fn data(mut self, bytes: &[u8]) -> Self {
        (self.data, self.len) = (bytes.as_ptr().cast(), bytes.len());
        self
    }
}

impl GateEntry {
    #[inline(always)]
    fn lend(&mut self, kind: ringweir_item_kind, record: Record<'static>) -> ringweir_item {
        self.last_record = Some((record, matches!(kind, RINGWEIR_ITEM_CHUNK)));
        ringweir_item::new(kind, record.index(), 0).data(record.as_bytes())
    }

    /// Copies `bytes`, with a NUL behind them.
    fn lend_copy(&mut self, bytes: &[u8]) -> &[u8] {
        self.lent.clear();
        self.lent.extend(bytes.iter().chain(&[0]));
        &self.lent[..bytes.len()]
    }

    #[inline(never)]
    #[warn(clippy::wildcard_enum_match_arm)]
    fn translate(&mut self, item: Item<'static>) -> ringweir_item {
        match item {
            Item::Record(record) => self.lend(RINGWEIR_ITEM_RECORD, record),
            Item::Chunk(chunk) => ringweir_item {
                flags: u32::from(chunk.is_last()) * RINGWEIR_LAST_CHUNK as u32,
                ..self.lend(RINGWEIR_ITEM_CHUNK, *chunk)
            },
            Item::Event {
                index,
                event,
                passed,
                ..
            } => ringweir_item {
                flags: passed.map_or(0, |_| RINGWEIR_PRIORITY as u32),
                passed: passed.unwrap_or(0),
                ..match event {
                    ChannelEvent::Watermark(time) => {
                        ringweir_item::new(RINGWEIR_ITEM_WATERMARK, index, time as u64)
                    }
                    ChannelEvent::Barrier(number) => {
                        ringweir_item::new(RINGWEIR_ITEM_BARRIER, index, number)
                    }
                    ChannelEvent::User(bytes) => {
                        ringweir_item::new(RINGWEIR_ITEM_USER_EVENT, index, 0)
                            .data(self.lend_copy(&bytes))
                    }
                    ChannelEvent::Skipped {
                        records, events, ..
                    } => ringweir_item {
                        skipped_signals: events,
                        ..ringweir_item::new(RINGWEIR_ITEM_SKIPPED, index, records)
                    },
                    _ => unreachable!("{event:?} has no ringweir_item_kind"),
                }
            },
            Item::End { index, result, .. } => {
                self.channels.remove(&(index as u32));
                let error = result.err();
                let cause = error.as_ref().map(c_string).unwrap_or_default();
                ringweir_item {
                    status: error.map_or(RINGWEIR_OK, |error| error.kind().into()) as i32,
                    ..ringweir_item::new(RINGWEIR_ITEM_END, index, 0)
                        .data(self.lend_copy(cause.as_bytes()))
                }
            }
            Item::BarrierAligned(number) => {
                ringweir_item::new(RINGWEIR_ITEM_BARRIER_ALIGNED, 0, number)
            }
            Item::BarrierCancelled(number) => {
                ringweir_item::new(RINGWEIR_ITEM_BARRIER_CANCELLED, 0, number)
            }
            _ => unreachable!("{item:?} has no ringweir_item_kind"),
        }
    }
}

/// Takes the gate's next item, or returns RINGWEIR_EMPTY. Read until then before the core sleeps: a
/// segment is credited again only once the gate has been asked for what follows it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_read(
    core: ringweir_core,
    gate: ringweir_gate,
    item: *mut ringweir_item,
    size: usize,
) -> ringweir_status {
    with_core(core, |state| -> Result {
        // SAFETY: the caller's pointer.
        let output = unsafe { StructOutput::new(item, size, "item") }?;
        let entry = state.gates.get(gate)?;
        let item = entry.gate.read(&mut state.core)?.ok_or(Failure::EMPTY)?;
        // SAFETY: the borrow is kept only in `last_record`, which is cleared before the gate is
        // next touched. The gate does not move.
        match unsafe { mem::transmute::<Item<'_>, Item<'static>>(item) } {
            Item::Record(record) => output.write(entry.lend(RINGWEIR_ITEM_RECORD, record)),
            other => output.write(entry.translate(other)),
        }
        Ok(())
    })
}

/// Keeps the record or chunk that the gate gave last, with no copy: its `data` now lasts until
/// ringweir_release(), even if the gate, the core and the node are freed.
///
/// Its whole segment stays in use, and is not credited again, until the last record kept from it is
/// released. To keep a few small records for long, copy them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_retain(
    core: ringweir_core,
    gate: ringweir_gate,
    record: *mut ringweir_record,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let record = unsafe { output(record, "record") }?;
        let (last, is_chunk) = state.gates.table.get(gate)?.last_record.ok_or_else(|| {
            Failure::usage("nothing to retain: the last call with this gate read no record")
        })?;
        record.write(RECORDS.insert(Retained {
            record: last.retain(),
            is_chunk,
        })?);
        Ok(())
    })
}

/// Lets go of a retained record, on any thread.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_release(record: ringweir_record) -> ringweir_status {
    guard(|| RECORDS.remove(record))
}
