//! The request to stop, from a signal or from one core to the others.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use ringweir::CoreWaker;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};

use crate::failure::Failure;

#[derive(Default)]
pub(crate) struct Stop {
    reason: OnceLock<String>,
    cores: Mutex<Vec<CoreWaker>>,
}

impl Stop {
    /// A first SIGINT or SIGTERM asks `command` to stop in good order, and a second ends it at once.
    pub(crate) fn on_signals(command: &'static str) -> Result<Arc<Self>, Failure> {
        let refused = |error| Failure::Failed(format!("cannot watch for signals: {error}"));
        // Once SIGXFSZ is caught, a file over `ulimit -f` is a failed write and not a dead process.
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ]).map_err(refused)?;
        let stop = Arc::new(Self::default());
        let shared = stop.clone();
        let watch = move || {
            let mut signals = signals.forever().filter(|signal| *signal != SIGXFSZ);
            if let Some(name) = signals.next().and_then(signal_name) {
                shared.request(format!("`ringweir {command}` was stopped by {name}"));
            }
            signals.next().map(emulate_default_handler)
        };
        thread::Builder::new().spawn(watch).map_err(refused)?;
        Ok(stop)
    }

    /// Registers a core to be woken by a request. It must check for one before it first sleeps.
    pub(crate) fn register(&self, core: CoreWaker) {
        self.cores.lock().unwrap().push(core);
    }

    pub(crate) fn request(&self, reason: String) {
        self.reason.get_or_init(|| reason);
        self.wake_cores();
    }

    pub(crate) fn wake_cores(&self) {
        self.cores.lock().unwrap().iter().for_each(CoreWaker::wake);
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }
}
