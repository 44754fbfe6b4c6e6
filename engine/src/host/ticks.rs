//! The cheapest way to see that time has passed.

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
    {
        use std::sync::LazyLock;
        use std::time::Instant;

        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }
}
