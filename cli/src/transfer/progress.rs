//! How far a run has come: a progress bar while it lasts, and a summary at its end.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use ringweir::{CarrierKind, DriverMode, Node};
use serde_json::json;

use super::entry::Kind;
use crate::console;
use crate::failure::Failure;

const REDRAW: Duration = Duration::from_millis(100);
const WITH_TOTAL: &str =
    "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {files}, {eta} left";
const WITHOUT_TOTAL: &str = "{spinner} {bytes}, {bytes_per_sec}, {files}";

pub(crate) struct Progress {
    bar: ProgressBar,
    began: OnceLock<Instant>,
    files: Arc<AtomicU64>,
    bytes: AtomicU64,
    directories: AtomicU64,
    failed: AtomicU64,
    skipped: u64,
}

impl Progress {
    pub(crate) fn new(total_bytes: Option<u64>, skipped: u64) -> Self {
        let files = Arc::new(AtomicU64::new(0));
        let done = files.clone();
        let (bar, template) = match total_bytes {
            Some(total) => (ProgressBar::new(total), WITH_TOTAL),
            None => (ProgressBar::no_length(), WITHOUT_TOTAL),
        };
        let style = ProgressStyle::with_template(template)
            .expect("the template is sound")
            .with_key(
                "files",
                move |_: &ProgressState, to: &mut dyn std::fmt::Write| {
                    let _ = write!(to, "{} done", in_words(done.load(Relaxed)));
                },
            );
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            began: OnceLock::new(),
            files,
            bytes: AtomicU64::new(0),
            directories: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            skipped,
        }
    }

    /// Starts the clock, and on a terminal the bar, unless they run already.
    pub(crate) fn begin(&self) {
        self.began.get_or_init(|| {
            if !self.bar.is_hidden() {
                console::set_progress_bar(&self.bar);
                self.bar.reset();
                // The bar's own thread then draws it, and a slow terminal holds up no core.
                self.bar.enable_steady_tick(REDRAW);
            }
            Instant::now()
        });
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.began.get().is_some()
    }

    pub(crate) fn moved(&self, bytes: usize) {
        self.bar.inc(bytes as u64);
    }

    pub(crate) fn on_stored(&self, kind: Kind, bytes: u64) {
        let count = match kind {
            Kind::File { .. } => &*self.files,
            Kind::Directory => &self.directories,
        };
        count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn files_failed(&self, count: usize) {
        self.failed.fetch_add(count as u64, Relaxed);
    }

    /// Files and empty directories.
    pub(crate) fn stored(&self) -> u64 {
        self.files.load(Relaxed) + self.directories.load(Relaxed)
    }

    pub(crate) fn failed(&self) -> u64 {
        self.failed.load(Relaxed)
    }

    /// Writes the run's result. `verb` is what was done to the files.
    pub(crate) fn summarise(
        &self,
        node: &Node,
        carrier: CarrierKind,
        verb: &str,
        json: bool,
        mut to: impl Write,
    ) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        let metrics = node.metrics();
        let (files, bytes) = (self.files.load(Relaxed), self.bytes.load(Relaxed));
        let seconds = self
            .began
            .get()
            .map_or(0.0, |at| at.elapsed().as_secs_f64());
        let summary = if json {
            json!({
                "driver": if metrics.driver == DriverMode::Epoll { "epoll" } else { "uring" },
                "registered": metrics.driver == DriverMode::UringRegistered,
                "carrier": carrier.to_string(),
                "files": files,
                "failed": self.failed(),
                "skipped": self.skipped,
                "bytes": bytes,
                "seconds": seconds,
                "copied_bytes": metrics.counters.copied_bytes,
                "reconnects": metrics.counters.reconnects,
            })
            .to_string()
        } else {
            let (files, bytes, driver) = (in_words(files), HumanBytes(bytes), metrics.driver);
            let skipped = match self.skipped {
                0 => String::new(),
                count => format!(", and skipped {count}"),
            };
            format!("{verb} {files}, {bytes}, in {seconds:.2} s ({driver}){skipped}")
        };
        writeln!(to, "{summary}").map_err(Failure::of_output)
    }
}

fn in_words(files: u64) -> String {
    format!("{files} file{}", if files == 1 { "" } else { "s" })
}
