//! How the reactor's caller, and the reactor, are about to wait.

/// Whether the caller will poll again at once, or may go to sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Spinning,
    Sleeping,
}

/// Whether a driver sleeps until something happens. The timer sets the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Block,
    No,
}
