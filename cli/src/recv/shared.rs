//! The state that the receiving cores share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::capacity::Capacity;
use super::writer::Output;
use crate::transfer::{Progress, Stop, WorkerCpus};

pub(super) struct Shared {
    pub(super) output: Arc<Output>,
    /// Bytes a second, by path under the output.
    pub(super) limits: HashMap<PathBuf, u64>,
    pub(super) once: bool,
    pub(super) capacity: Capacity,
    pub(super) stop: Arc<Stop>,
    pub(super) progress: Progress,
    pub(super) worker_cpus: WorkerCpus,
    /// Whether a sender's link broke in a way that decides the exit status.
    pub(super) broken: AtomicBool,
}

impl Shared {
    /// One core's failure ends them all.
    pub(super) fn stop_for(&self, error: &ringweir::Error) {
        self.stop
            .request(format!("`ringweir recv` failed: {error}"));
    }
}
