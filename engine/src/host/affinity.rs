//! Pinning a thread to a CPU.

use core_affinity::CoreId;

/// A thread could not be pinned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "cannot pin this thread to CPU {cpu}: the allowed CPUs are {allowed:?}. \
     Choose one of those, or widen the process's cpuset."
)]
#[non_exhaustive]
pub struct PinError {
    /// The CPU that was asked for.
    pub cpu: usize,
    /// The CPUs that the thread may run on.
    pub allowed: Vec<usize>,
}

/// Pins the calling thread to the CPU that the kernel numbers `cpu`.
///
/// Any CPU of the cpuset will do, even if the thread is pinned to another now.
pub fn pin_to(cpu: usize) -> Result<(), PinError> {
    // `core_affinity` panics on a number that its mask cannot hold.
    if cpu < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(CoreId { id: cpu }) {
        return Ok(());
    }
    let allowed = allowed_cpus();
    Err(PinError { cpu, allowed })
}

/// The CPUs that the calling thread may run on, in ascending order.
///
/// Ask before pinning: a pinned thread, and every thread it starts, has only one.
pub fn allowed_cpus() -> Vec<usize> {
    let cpus = core_affinity::get_core_ids().unwrap_or_default();
    cpus.into_iter().map(|cpu| cpu.id).collect()
}
