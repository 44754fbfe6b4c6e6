//! The driver mode that a node runs in, as its users see it.

use std::fmt;

use ringweir_engine::Mode;

/// How a node's cores do their I/O, from the best down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DriverMode {
    /// io_uring, with the arena registered.
    UringRegistered,
    /// io_uring, without locking the arena in memory.
    UringUnregistered,
    /// epoll and ordinary system calls.
    Epoll,
}

impl DriverMode {
    pub(crate) fn of(mode: Mode) -> DriverMode {
        match mode {
            Mode::UringRegistered => DriverMode::UringRegistered,
            Mode::UringUnregistered => DriverMode::UringUnregistered,
            Mode::Epoll => DriverMode::Epoll,
        }
    }
}

impl fmt::Display for DriverMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DriverMode::UringRegistered => "io_uring, arena registered",
            DriverMode::UringUnregistered => "io_uring, arena not registered",
            DriverMode::Epoll => "epoll",
        })
    }
}
