//! Tells the process that made a value from a forked child that has inherited it.
//!
//! A child shares its parent's sockets and rings and lacks its arenas, so it must leave all three
//! alone. Forks are counted, which unlike a process's number is cheap enough to check on each poll.

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Changes only in a new child, which has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// The process that a value was made in.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    forks: u32,
}

impl Default for Process {
    fn default() -> Self {
        Self::current()
    }
}

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        static COUNTING: Once = Once::new();
        COUNTING.call_once(|| {
            // SAFETY: the handler only adds to an atomic, which a new child may do.
            let status = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            assert_eq!(status, 0, "out of memory");
        });
        let forks = FORKS.load(Relaxed);
        Self { forks }
    }

    /// False in a forked child of that process. It costs one load.
    #[inline]
    pub fn is_current(self) -> bool {
        self.forks == FORKS.load(Relaxed)
    }
}
