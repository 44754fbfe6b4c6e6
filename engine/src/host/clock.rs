//! The cheapest ways to see that time has passed.

/// The monotonic clock, in nanoseconds. `Instant` spends more on its arithmetic than on the reading.
#[inline(always)]
pub fn monotonic_nanos() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a live value of the right type. Every Linux has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A counter that rises by at least one in a nanosecond, from no particular start.
///
/// On x86-64 it is the time-stamp counter, which costs under a third of `Instant::now`. It may jump
/// when the thread changes CPU, so use it only to decide when to read a real clock.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction touches no memory, and every x86-64 CPU has it.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    monotonic_nanos()
}
