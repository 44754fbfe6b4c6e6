//! This process's clocks, heap and limits.

use std::io;
use std::time::Duration;

pub type Nanos = u64;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// Returns the monotonic clock. Unlike an `Instant`, it can be sent to another process.
#[inline]
pub fn now() -> Nanos {
    read(libc::CLOCK_MONOTONIC)
}

/// The CPU time of all threads, so that a library's helper threads count.
pub fn cpu_time() -> Nanos {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

#[inline]
fn read(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write, and Linux has both clocks.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

/// The bytes allocated and not freed. Asking the allocator sees a C library's share too, and
/// spares the backends that allocate the cost of being counted.
#[cfg(target_env = "gnu")]
pub fn heap_bytes() -> Option<u64> {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    Some((heap.uordblks + heap.hblkhd) as u64)
}

/// Returns `None`: only glibc's allocator reports its size.
#[cfg(not(target_env = "gnu"))]
pub fn heap_bytes() -> Option<u64> {
    None
}

/// Stops glibc from returning freed memory to the kernel. Faulting it in again can halve the speed
/// of a backend that allocates, whose users would choose an allocator that keeps it.
pub fn keep_freed_memory() {
    // SAFETY: the calls have no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

/// Raises the soft limit on descriptors to the hard one: 1,000 links need more than the usual 1,024.
pub fn raise_descriptor_limit() {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Gives this thread, and those that it starts, the lowest real-time priority.
pub fn use_real_time_priority() -> io::Result<()> {
    // SAFETY: all zeroes are a valid `sched_param`, and it outlives the call.
    let error = unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        parameters.sched_priority = 1;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters)
    };
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}
