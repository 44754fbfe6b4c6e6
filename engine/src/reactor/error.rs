//! Why a reactor cannot be made, and the remedy.

use std::io;

use crate::host;
use crate::process::Process;

/// No allowed mode works here. The message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(String, Option<i32>);

impl DriverError {
    /// The `errno` of the system call that failed, if one did.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.1
    }

    #[inline]
    pub(super) fn unless_current(process: Process) -> Result<(), Self> {
        if process.is_current() {
            return Ok(());
        }
        Err(Self::forked())
    }

    #[cold]
    fn forked() -> Self {
        let cause = "cannot use a node that was made before this process was forked: its memory and \
                     its sockets are the parent's. Make a new node after the fork.";
        Self(cause.to_owned(), None)
    }

    pub(super) fn no_ring(error: &io::Error) -> Self {
        let advice = match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "It is forbidden here: allow io_uring_setup, io_uring_enter and io_uring_register \
                 in the seccomp profile, and set the sysctl kernel.io_uring_disabled to 0."
            }
            Some(libc::ENOSYS | libc::EINVAL) => {
                "It needs Linux 6.1 or later, and a sandbox that passes io_uring through."
            }
            Some(libc::ENOMEM) => {
                "Rings count against the locked-memory limit: raise it (`ulimit -l`, or \
                 `LimitMEMLOCK=` in systemd)."
            }
            _ => OPEN_FILES_ADVICE,
        };
        Self(
            format!("cannot use io_uring: {error}. {advice}"),
            error.raw_os_error(),
        )
    }

    pub(super) fn no_registration(arena_bytes: usize, error: &io::Error) -> Self {
        let size = binary_size(arena_bytes as u64);
        let cause = match (error.raw_os_error(), host::locked_memory_limit()) {
            (Some(libc::ENOMEM), Some(limit)) => format!(
                "the locked-memory limit is {}, for all of this user's rings together. Raise it \
                 (`ulimit -l`, or `LimitMEMLOCK=` in systemd), or lower \
                 taskmanager.memory.network.min.",
                binary_size(limit)
            ),
            _ => format!(
                "{error}. Allow io_uring_register in the seccomp profile, or lower \
                 taskmanager.memory.network.min."
            ),
        };
        Self(
            format!("cannot register the {size} arena with io_uring: {cause}"),
            error.raw_os_error(),
        )
    }

    pub(super) fn no_descriptor(error: &io::Error) -> Self {
        Self(
            format!("cannot make a core's reactor: {error}. {OPEN_FILES_ADVICE}"),
            error.raw_os_error(),
        )
    }

    pub(super) fn no_busy_poll(error: &io::Error) -> Self {
        Self(
            format!(
                "cannot busy-poll the network card: {error}. It needs Linux 6.9 or later, built with \
             CONFIG_NET_RX_BUSY_POLL; otherwise turn busy polling off."
            ),
            error.raw_os_error(),
        )
    }
}

const OPEN_FILES_ADVICE: &str =
    "Check the limit on open files (`ulimit -n`, or `LimitNOFILE=` in systemd).";

pub(crate) fn binary_size(bytes: u64) -> String {
    match bytes % (1 << 20) {
        0 => format!("{} MiB", bytes >> 20),
        _ => format!("{} KiB", bytes.div_ceil(1 << 10)),
    }
}
