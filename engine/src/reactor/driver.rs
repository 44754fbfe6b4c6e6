//! Chooses how a node does its I/O, by trying the best way first, and says why it stepped down.

use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, io};

use super::uring::{Features, Registration};
use crate::process::Process;
use crate::{Arena, host};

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
    fn is_below(self, other: Self) -> bool {
        self as u8 > other as u8
    }
}

/// When large sends on io_uring lend their slices to the kernel instead of having them copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroCopy {
    /// Unless the peer is on loopback, or the kernel reports that it copied all the same.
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
    /// How long a waiting core polls the network card's queues before it sleeps (NAPI).
    pub busy_poll: Option<Duration>,
    /// The operations that one system call can submit. More than that take further calls.
    pub ring_entries: u32,
    /// The most of the arena to register as one buffer. The kernel's own limit applies too.
    pub piece_bytes: usize,
}

impl Default for ReactorOptions {
    fn default() -> Self {
        Self {
            best: Mode::UringRegistered,
            worst: Mode::Epoll,
            zero_copy: ZeroCopy::Auto,
            busy_poll: None,
            ring_entries: 256,
            piece_bytes: usize::MAX,
        }
    }
}

/// No allowed mode works here. The message gives the cause and the remedy.
#[derive(Debug)]
pub struct DriverError(String);

impl DriverError {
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
        Self(cause.to_owned())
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
        Self(format!("cannot use io_uring: {error}. {advice}"))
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
        Self(format!(
            "cannot register the {size} arena with io_uring: {cause}"
        ))
    }

    pub(super) fn no_descriptor(error: &io::Error) -> Self {
        Self(format!(
            "cannot make a core's reactor: {error}. {OPEN_FILES_ADVICE}"
        ))
    }

    pub(super) fn no_busy_poll(error: &io::Error) -> Self {
        Self(format!(
            "cannot busy-poll the network card: {error}. It needs Linux 6.9 or later, built with \
             CONFIG_NET_RX_BUSY_POLL; otherwise turn busy polling off."
        ))
    }
}

const OPEN_FILES_ADVICE: &str =
    "Check the limit on open files (`ulimit -n`, or `LimitNOFILE=` in systemd).";

fn binary_size(bytes: u64) -> String {
    match bytes % (1 << 20) {
        0 => format!("{} MiB", bytes >> 20),
        _ => format!("{} KiB", bytes.div_ceil(1 << 10)),
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl error::Error for DriverError {}

/// The mode in use, and why it is not a better one.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub(super) mode: Mode,
    pub(super) step_down: Option<String>,
    worst: Mode,
}

impl Choice {
    pub(super) fn step_down_to(
        &mut self,
        mode: Mode,
        cause: DriverError,
    ) -> Result<(), DriverError> {
        if mode.is_below(self.worst) {
            return Err(cause);
        }
        self.mode = mode;
        self.step_down = Some(cause.0);
        Ok(())
    }
}

/// What a node found out about its host, and the registration that its cores' rings share.
#[derive(Clone)]
pub struct Driver {
    pub(super) options: ReactorOptions,
    pub(super) choice: Choice,
    pub(super) features: Features,
    pub(super) registration: Option<Arc<Registration>>,
    pub(super) process: Process,
}

impl Driver {
    /// Settles on the best mode that works here, from `options.best` down to `options.worst`.
    pub fn probe(arena: &Arena, options: ReactorOptions) -> Result<Self, DriverError> {
        let process = arena.process();
        DriverError::unless_current(process)?;
        let mut choice = Choice {
            mode: options.best,
            step_down: None,
            worst: options.worst,
        };
        let mut features = Features::default();
        let mut registration = None;
        if choice.mode != Mode::Epoll {
            match Features::probe() {
                Ok(found) => features = found,
                Err(error) => choice.step_down_to(Mode::Epoll, DriverError::no_ring(&error))?,
            }
        }
        if choice.mode == Mode::UringRegistered {
            match Registration::new(arena, options.piece_bytes) {
                Ok(made) => registration = Some(Arc::new(made)),
                Err(cause) => choice.step_down_to(Mode::UringUnregistered, cause)?,
            }
        }
        Ok(Self {
            options,
            choice,
            features,
            registration,
            process,
        })
    }

    /// The mode that reactors start from.
    pub fn mode(&self) -> Mode {
        self.choice.mode
    }

    /// Why the mode is not the best that was asked for, with the figures and the remedy.
    pub fn step_down(&self) -> Option<&str> {
        self.choice.step_down.as_deref()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Driver")
            .field("choice", &self.choice)
            .field("features", &self.features)
            .finish_non_exhaustive()
    }
}
