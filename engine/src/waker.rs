//! Wakes one core: a state word, and an eventfd that is written only while the core sleeps.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io};

use crossbeam_utils::CachePadded;

use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const WOKEN: u32 = 2;

/// Wakes one core from any thread. It makes a system call only if the core sleeps.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

struct Shared {
    /// Only ever changed by read-modify-write, so a wake and a sleep cannot miss each other.
    state: CachePadded<AtomicU32>,
    eventfd: OwnedFd,
}

impl Waker {
    /// Makes a waker with no wake pending.
    pub fn new() -> io::Result<Waker> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Waker(Arc::new(Shared {
            state: CachePadded::new(AtomicU32::new(AWAKE)),
            // SAFETY: the descriptor is new, and nothing else owns it.
            eventfd: unsafe { OwnedFd::from_raw_fd(fd) },
        })))
    }

    /// Wakes the core. It sees all that this thread wrote before, once it [takes](Self::take)
    /// the wake.
    #[inline]
    pub fn wake(&self) {
        if self.0.state.swap(WOKEN, Release) == ASLEEP {
            // The only failure is a full counter, and then the descriptor is readable already.
            // SAFETY: the call takes no pointer, and the descriptor is open.
            unsafe { libc::eventfd_write(self.fd().as_raw_fd(), 1) };
        }
    }

    /// Whether the core was woken since it last asked. It must ask *before* it drains its
    /// queues, so that whatever arrives during the drain leaves a wake pending.
    #[inline]
    pub fn take(&self) -> bool {
        self.0.state.load(Relaxed) == WOKEN && self.0.state.swap(AWAKE, Acquire) == WOKEN
    }

    /// Announces a sleep. False if a wake is pending: the core must then stay up.
    pub(crate) fn begin_sleep(&self) -> bool {
        let state = &self.0.state;
        state.compare_exchange(AWAKE, ASLEEP, Relaxed, Relaxed) != Err(WOKEN)
    }

    /// Ends a sleep. A wake that came stays pending.
    pub(crate) fn end_sleep(&self) {
        let state = &self.0.state;
        let _ = state.compare_exchange(ASLEEP, AWAKE, Relaxed, Relaxed);
    }

    /// The non-blocking eventfd, for the reactor to watch.
    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.0.eventfd.as_fd()
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waker").field(&self.fd()).finish()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Resets the eventfd, and returns how often it was written.
    fn writes(waker: &Waker) -> u64 {
        let mut count = 0;
        // SAFETY: the pointer is to a live value of the right type.
        unsafe { libc::eventfd_read(waker.fd().as_raw_fd(), &raw mut count) };
        count
    }

    #[test]
    fn waking_a_running_core_makes_no_call_and_keeps_it_from_sleeping() {
        let waker = Waker::new().unwrap();
        waker.wake();

        assert_eq!(writes(&waker), 0);
        assert!(!waker.begin_sleep());
        assert!(waker.take() && !waker.take());
    }

    #[test]
    fn a_sleeping_core_is_signalled_once_and_the_wake_outlasts_the_sleep() {
        let waker = Waker::new().unwrap();
        assert!(waker.begin_sleep());
        waker.wake();
        waker.wake();
        waker.end_sleep();

        assert_eq!(writes(&waker), 1);
        assert!(waker.take());
    }
}
