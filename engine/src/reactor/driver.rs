//! Chooses how a node does its I/O, by trying the best way first, and says why it stepped down.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::{fmt, thread};

use super::error::DriverError;
use super::options::{Mode, ReactorOptions};
use super::uring::{self, Features, Registration};
use crate::Arena;
use crate::process::Process;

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
        self.step_down = Some(cause.to_string());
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
        DriverError::unless_current(arena.process())?;
        let probe = || Self::probe_here(arena, options.clone());
        if options.best == Mode::Epoll {
            return probe();
        }
        // Use a thread that then ends. A closed ring interrupts each thread that has used it, which
        // would fail the caller's next timed read with `EINTR`.
        thread::scope(
            |scope| match thread::Builder::new().spawn_scoped(scope, probe) {
                Ok(prober) => prober.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(_) => probe(),
            },
        )
    }

    fn probe_here(arena: &Arena, options: ReactorOptions) -> Result<Self, DriverError> {
        let process = arena.process();
        let mut choice = Choice {
            mode: options.best,
            step_down: None,
            worst: options.worst,
        };
        let mut features = Features::default();
        let mut registration = None;
        if choice.mode != Mode::Epoll {
            match uring::probe() {
                Ok(found) => features = found,
                Err(error) => choice.step_down_to(Mode::Epoll, DriverError::no_ring(&error))?,
            }
        }
        if choice.mode == Mode::UringRegistered {
            match Registration::new(arena, options.buffer_bytes) {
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
