//! What a node asks of its reactors.

use std::time::Duration;

/// A way to do I/O, from the best down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// io_uring, with the arena registered.
    UringRegistered,
    /// io_uring, without locking the arena in memory.
    UringUnregistered,
    /// epoll and ordinary system calls.
    Epoll,
}

impl Mode {
    pub(super) fn is_below(self, other: Self) -> bool {
        self as u8 > other as u8
    }
}

/// When large sends on io_uring let the kernel read their slices in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroCopy {
    /// If the slices are large, unless the peer is on loopback or the kernel has lately reported
    /// that it copied all the same.
    Auto,
    /// Whenever the kernel will, even if that is slower.
    Always,
    /// Never.
    Never,
}

/// What a node asks of its reactors.
#[derive(Clone, Debug)]
pub struct ReactorOptions {
    /// The mode to try first.
    pub best: Mode,
    /// Stepping below this mode is an error.
    pub worst: Mode,
    /// When to send without a copy.
    pub zero_copy: ZeroCopy,
    /// How long a waiting core polls the network card's queues before it sleeps (NAPI). More than
    /// 10 ms counts as 10 ms.
    pub busy_poll: Option<Duration>,
    /// The operations that one system call can submit. More than that take further calls.
    pub ring_entries: u32,
    /// The most of the arena to register as one buffer. The kernel's own limit applies too.
    pub buffer_bytes: usize,
}

impl Default for ReactorOptions {
    fn default() -> Self {
        Self {
            best: Mode::UringRegistered,
            worst: Mode::Epoll,
            zero_copy: ZeroCopy::Auto,
            busy_poll: None,
            ring_entries: 256,
            buffer_bytes: usize::MAX,
        }
    }
}
