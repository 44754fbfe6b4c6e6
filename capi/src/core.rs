//! A core, what its handles name, and its ways of waiting.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use ringweir::{Address, Core, DialId, LinkId, Wait};

use crate::event::EventText;
use crate::gate::Gates;
use crate::handle::{IdTable, ringweir_core, ringweir_node};
use crate::link_info::Description;
use crate::node::NODES;
use crate::partition::Partitions;
use crate::pointer::output;
use crate::registry::{self, with_core};
use crate::status::{Failure, guard, ringweir_status};

/// What ringweir_poll() does when there is nothing to do.
#[repr(C)]
pub enum ringweir_wait {
    /// Returns at once. It is cheap enough to call after every record.
    RINGWEIR_WAIT_SPIN = 0,
    /// Sleeps until something happens.
    RINGWEIR_WAIT_SLEEP = 1,
    /// Spins for "ringweir.io.spin", then sleeps.
    RINGWEIR_WAIT_ADAPTIVE = 2,
}

/// In place of a timeout or a limit in nanoseconds: none. Any other negative time counts as 0.
pub const RINGWEIR_FOREVER: i64 = -1;

pub(crate) fn duration(nanoseconds: i64) -> Option<Duration> {
    (nanoseconds != RINGWEIR_FOREVER).then(|| Duration::from_nanos(nanoseconds.max(0) as u64))
}

pub(crate) struct State {
    pub(crate) links: IdTable<LinkId>,
    pub(crate) dials: IdTable<DialId>,
    pub(crate) listeners: Vec<Address>,
    pub(crate) partitions: Partitions,
    pub(crate) gates: Gates,
    pub(crate) event_text: EventText,
    pub(crate) description: Description,
    /// Last, so that it tells its peers of the partitions and gates that went with it.
    pub(crate) core: Core,
}

impl State {
    pub(crate) fn new(core: Core) -> State {
        State {
            links: IdTable::default(),
            dials: IdTable::default(),
            listeners: Vec::new(),
            partitions: Partitions::default(),
            gates: Gates::default(),
            event_text: EventText::default(),
            description: Description::default(),
            core,
        }
    }
}

/// Makes the calling thread the node's core number `index`, from 0, and pins the thread if
/// "ringweir.cores" names a CPU for it. A process can have 1,024 cores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_core_new(
    node: ringweir_node,
    index: usize,
    core: *mut ringweir_core,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let core = unsafe { output(core, "core") }?;
        core.write(registry::insert(State::new(NODES.get(node)?.core(index)?))?);
        Ok(())
    })
}

/// Frees a core with its partitions and gates, and breaks its links. So does the end of its thread.
/// To lose nothing, first close each link and poll until its RINGWEIR_EVENT_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_core_free(core: ringweir_core) -> ringweir_status {
    guard(|| registry::remove(core))
}

/// The size of a segment, and so of the largest record that is written and read in one piece.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_core_segment_size(
    core: ringweir_core,
    bytes: *mut usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        unsafe { output(bytes, "bytes") }?.write(state.core.segment_bytes());
        Ok(())
    })
}

/// The descriptor that an outer event loop watches for reading, by edge or by level. It stays the
/// same while the core lives. Do not read it or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_core_fd(core: ringweir_core, fd: *mut c_int) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        unsafe { output(fd, "fd") }?.write(state.core.as_fd().as_raw_fd());
        Ok(())
    })
}

/// Sends what is due, receives what has come, and runs the timers. `wait` is a ringweir_wait, and it
/// waits no longer than `timeout_ns`, which may be RINGWEIR_FOREVER.
///
/// It never sleeps while an event is waiting, and it may return with none. A core that goes
/// unpolled for longer than the heartbeat timeout looks dead to its peers.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_poll(
    core: ringweir_core,
    wait: u32,
    timeout_ns: i64,
) -> ringweir_status {
    use ringweir_wait::*;
    with_core(core, |state| {
        let wait = match wait {
            _ if wait == RINGWEIR_WAIT_SPIN as u32 => return Ok(state.core.poll(Wait::Spin)?),
            _ if wait == RINGWEIR_WAIT_SLEEP as u32 => Wait::Sleep,
            _ if wait == RINGWEIR_WAIT_ADAPTIVE as u32 => Wait::Adaptive,
            _ => return Err(Failure::usage("`wait` is no ringweir_wait")),
        };
        Ok(match duration(timeout_ns) {
            Some(timeout) => state.core.poll_timeout(wait, timeout),
            None => state.core.poll(wait),
        }?)
    })
}

/// Sends all that has been written, whatever the buffer timeout. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_flush(core: ringweir_core) -> ringweir_status {
    with_core(core, |state| Ok(state.core.flush()?))
}

/// Lets an outer event loop do the waiting. Call it last before that loop sleeps on
/// ringweir_core_fd(), and call ringweir_poll() when the loop wakes. `timeout_ns` gets the longest
/// that the loop may sleep: 0 if there is more to do, or RINGWEIR_FOREVER.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_prepare_to_wait(
    core: ringweir_core,
    timeout_ns: *mut i64,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let timeout_ns = unsafe { output(timeout_ns, "timeout_ns") }?;
        let limit = state.core.prepare_to_wait()?;
        let limit = limit.and_then(|limit| limit.as_nanos().try_into().ok());
        timeout_ns.write(limit.unwrap_or(RINGWEIR_FOREVER));
        Ok(())
    })
}

/// Ends the core's wait from any thread, and has it raise RINGWEIR_EVENT_WOKEN. The core's thread
/// sees all that this one wrote before.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_wake(core: ringweir_core) -> ringweir_status {
    guard(|| registry::wake(core))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_that_has_passed_is_not_for_ever() {
        let times = [RINGWEIR_FOREVER, -5, 7].map(|it| Some(duration(it)?.as_nanos()));
        assert_eq!(times, [None, Some(0), Some(7)]);
    }
}
