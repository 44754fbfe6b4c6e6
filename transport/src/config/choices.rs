//! The settings that choose among a few named ways.

/// Which driver moves the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriverChoice {
    /// io_uring where the host allows it, else epoll.
    #[default]
    Auto,
    /// io_uring, or an error.
    Uring,
    /// epoll.
    Epoll,
}

/// When io_uring sends without copying into the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroCopy {
    /// For large batches of large slices. It pauses when the kernel reports that it copied anyway.
    #[default]
    Auto,
    /// Even where the kernel copies anyway, as it does on loopback.
    Always,
    /// Not at all.
    Never,
}

/// The memory of which the arena is a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TotalMemory {
    /// The cgroup's memory limit, else the machine's memory.
    Auto,
    /// This many bytes.
    Bytes(u64),
}
