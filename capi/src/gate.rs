//! Gates, and their channels.

use std::ffi::c_char;

use aliasable::boxed::AliasableBox;
use ringweir::{Gate, GateId, InChannel, Record};
use rustc_hash::FxHashMap;

use crate::handle::{Kind, Named, Table, ringweir_core, ringweir_gate, ringweir_link};
use crate::pointer::{output, text, write_if_wanted};
use crate::registry::with_core;
use crate::status::{Failure, RINGWEIR_ERR_HANDLE, Result, ringweir_status};

pub(crate) struct GateEntry {
    /// What the last read gave and whether that is a chunk, for `ringweir_retain`. It borrows `gate`,
    /// so it is cleared before that is touched.
    pub(crate) last_record: Option<(Record<'static>, bool)>,
    /// Apart from the entry, so that the borrow survives when that is moved or written.
    pub(crate) gate: AliasableBox<Gate>,
    /// The bytes of the last item, if they lie in no segment.
    pub(crate) lent: Vec<u8>,
    /// By their index, which counts the channels that have joined, as the gate does.
    pub(crate) channels: FxHashMap<u32, InChannel>,
    joined: u32,
}

impl Named for GateEntry {
    const KIND: Kind = Kind::Gate;
}

impl GateEntry {
    fn channel(&self, index: u32) -> Result<InChannel> {
        self.channels.get(&index).copied().ok_or_else(|| {
            let message = format_args!("the gate has no channel {index}: it has ended or left");
            Failure::new(RINGWEIR_ERR_HANDLE, message)
        })
    }
}

#[derive(Default)]
pub(crate) struct Gates {
    pub(crate) table: Table<GateEntry>,
    handles: FxHashMap<GateId, ringweir_gate>,
}

impl Gates {
    pub(crate) fn handle_of(&self, gate: GateId) -> Option<ringweir_gate> {
        self.handles.get(&gate).copied()
    }

    /// The gate, for a call that ends the loan of its last item.
    #[inline(always)]
    pub(crate) fn get(&mut self, gate: ringweir_gate) -> Result<&mut GateEntry> {
        let entry = self.table.get(gate)?;
        entry.last_record = None;
        Ok(entry)
    }
}

/// Makes a gate with no channel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_gate_new(
    core: ringweir_core,
    gate: *mut ringweir_gate,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let output = unsafe { output(gate, "gate") }?;
        let gate = state.core.empty_gate()?;
        let id = gate.id();
        let handle = state.gates.table.insert(GateEntry {
            last_record: None,
            gate: Box::new(gate).into(),
            lent: Vec::new(),
            channels: FxHashMap::default(),
            joined: 0,
        });
        state.gates.handles.insert(id, handle);
        output.write(handle);
        Ok(())
    })
}

/// Declares the receiving end of the channel `name` on `link`. The sender may declare its end before
/// or after. Unless it is NULL, `index` gets the number by which the gate knows the channel: 0 for
/// the first that joined, and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_gate_join(
    core: ringweir_core,
    gate: ringweir_gate,
    link: ringweir_link,
    name: *const c_char,
    index: *mut u32,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let name = unsafe { text(name, "name") }?;
        let entry = state.gates.get(gate)?;
        let channel = (entry.gate).join(&mut state.core, state.links.get(link)?, name)?;
        entry.channels.insert(entry.joined, channel);
        // SAFETY: the caller's pointer.
        unsafe { write_if_wanted(index, entry.joined) };
        entry.joined = entry.joined.wrapping_add(1);
        Ok(())
    })
}

/// Takes a channel out, drops what was not read, and breaks it at the sender.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_gate_leave(
    core: ringweir_core,
    gate: ringweir_gate,
    index: u32,
) -> ringweir_status {
    with_core(core, |state| {
        let entry = state.gates.get(gate)?;
        let channel = entry.channel(index)?;
        entry.gate.leave(&mut state.core, channel)?;
        entry.channels.remove(&index);
        Ok(())
    })
}

/// Stops reading one channel, or reads it again. Its sender is refused once its window is full.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_gate_set_paused(
    core: ringweir_core,
    gate: ringweir_gate,
    index: u32,
    paused: bool,
) -> ringweir_status {
    with_core(core, |state| {
        let entry = state.gates.get(gate)?;
        let (change, channel) = (
            if paused { Gate::pause } else { Gate::resume },
            entry.channel(index)?,
        );
        Ok(change(&mut entry.gate, &mut state.core, channel)?)
    })
}

/// Lets the channels flow again after RINGWEIR_ITEM_BARRIER_ALIGNED.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_gate_resume_barrier(
    core: ringweir_core,
    gate: ringweir_gate,
) -> ringweir_status {
    with_core(core, |state| {
        Ok(state
            .gates
            .get(gate)?
            .gate
            .resume_barrier(&mut state.core)?)
    })
}

/// Gives up the aligned barrier `number`, and all before it, unless it is aligned already.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_gate_cancel_barrier(
    core: ringweir_core,
    gate: ringweir_gate,
    number: u64,
) -> ringweir_status {
    with_core(core, |state| {
        let gate = &mut state.gates.get(gate)?.gate;
        Ok(gate.cancel_barrier(&mut state.core, number)?)
    })
}

/// Frees a gate, and breaks its channels. Records that were retained stay.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_gate_free(core: ringweir_core, gate: ringweir_gate) -> ringweir_status {
    with_core(core, |state| {
        let entry = state.gates.table.remove(gate)?;
        state.gates.handles.remove(&entry.gate.id());
        Ok(())
    })
}
