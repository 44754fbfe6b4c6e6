//! What a handle does in a forked child, which has neither the cores' threads nor the arena.

use ringweir_engine::Process;

use crate::Error;

/// Fails unless this is the process that made the handle.
#[inline]
pub(super) fn check(process: Process) -> Result<(), Error> {
    if process.is_current() {
        Ok(())
    } else {
        Err(inherited())
    }
}

#[cold]
fn inherited() -> Error {
    Error::host(
        "use a handle that was made before this process was forked",
        "its threads and memory are the parent's. Start new cores after the fork",
    )
}
