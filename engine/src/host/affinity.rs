//! Which CPUs a thread may run on, and pinning it to one.

use std::ffi::c_ulong;
use std::thread;

const WORD_BITS: usize = c_ulong::BITS as usize;

/// The kernel refuses a mask with fewer bits than it has CPUs, and `cpu_set_t` has only 1,024. This
/// is twice the most that a kernel can be built for.
const MASK_BITS: usize = 16_384;

type Mask = [c_ulong; MASK_BITS / WORD_BITS];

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
    /// The CPUs of the cpuset.
    pub allowed: Vec<usize>,
}

/// Pins the calling thread to the CPU that the kernel numbers `cpu`.
///
/// Any CPU of the cpuset will do, even if the thread is pinned to another now.
pub fn pin_to(cpu: usize) -> Result<(), PinError> {
    let mut mask: Mask = [0; _];
    if let Some(word) = mask.get_mut(cpu / WORD_BITS) {
        *word = 1 << (cpu % WORD_BITS);
    }
    if set_affinity(&mask) {
        return Ok(());
    }
    let allowed = cpuset();
    Err(PinError { cpu, allowed })
}

/// The CPUs that the calling thread may run on, in ascending order.
///
/// Ask before pinning: a pinned thread, and every thread it starts, has only one.
pub fn allowed_cpus() -> Vec<usize> {
    let mut mask: Mask = [0; _];
    // SAFETY: the mask is as long as stated. If the call fails, the mask stays empty.
    unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
    let words = mask.into_iter().enumerate().filter(|(_, word)| *word != 0);
    let cpus = words.flat_map(|(index, word)| {
        let bits = (0..WORD_BITS).filter(move |bit| word >> bit & 1 == 1);
        bits.map(move |bit| index * WORD_BITS + bit)
    });
    cpus.collect()
}

/// The CPUs that a thread may be pinned to, in ascending order. After `taskset`, or with
/// `isolcpus`, they are more than [`allowed_cpus`].
pub fn cpuset() -> Vec<usize> {
    // The kernel cuts a full mask down to the cpuset. Try that on a thread that then ends.
    let widened = thread::Builder::new().spawn(|| {
        set_affinity(&[c_ulong::MAX; _]);
        allowed_cpus()
    });
    let cpus = widened.ok().and_then(|thread| thread.join().ok());
    cpus.unwrap_or_else(allowed_cpus)
}

fn set_affinity(mask: &Mask) -> bool {
    // SAFETY: the mask is as long as stated.
    unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) == 0 }
}
