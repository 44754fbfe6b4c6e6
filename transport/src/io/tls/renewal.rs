//! Keeps a node's certificate, key and authority up to date with their files.
//!
//! A thread of its own reads the files, so that a slow disk never holds up a core. It compares
//! their contents and not their timestamps, which a copy or a swapped symbolic link can preserve.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use crate::Tls;
use crate::config::TlsSources;

const PERIOD: Duration = Duration::from_secs(1);

/// The credentials for new handshakes. Clones share them.
#[derive(Clone)]
pub(crate) struct CurrentTls(Arc<Mutex<Tls>>);

impl CurrentTls {
    /// Follows the files of `tls`, if it has any, until the last clone is dropped.
    pub(crate) fn watch(tls: &Tls) -> io::Result<CurrentTls> {
        // Start from what the files hold now, since `tls` may have been loaded long ago.
        let renewed = tls.sources.reread().and_then(TlsSources::load);
        let tls = renewed.unwrap_or_else(|_| tls.clone());
        let mut watcher = Watcher::new(tls.sources.clone());
        let current = Arc::new(Mutex::new(tls));
        if watcher.sources.has_files() {
            let current = Arc::downgrade(&current);
            let watch = move || {
                thread::sleep(PERIOD);
                while let Some(current) = current.upgrade() {
                    watcher.check(&CurrentTls(current));
                    thread::sleep(PERIOD);
                }
            };
            thread::Builder::new()
                .name("ringweir-tls".into())
                .spawn(watch)?;
        }
        Ok(CurrentTls(current))
    }

    /// The lock is taken once for each connection, and is never held across I/O.
    pub(super) fn lock(&self) -> MutexGuard<'_, Tls> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Watcher {
    sources: TlsSources,
    readings: Debounce<Result<TlsSources, String>>,
}

impl Watcher {
    fn new(sources: TlsSources) -> Watcher {
        Watcher {
            readings: Debounce::new(Ok(sources.clone())),
            sources,
        }
    }

    fn check(&mut self, current: &CurrentTls) {
        let reading = self.sources.reread().map_err(|error| error.to_string());
        let Some(reading) = self.readings.push(reading) else {
            return;
        };
        match reading.and_then(|sources| sources.load().map_err(|error| error.to_string())) {
            Ok(tls) => {
                *current.lock() = tls;
                tracing::info!("the TLS files have changed, and new connections use them");
            }
            Err(cause) => {
                tracing::warn!("the TLS files have changed, but the old ones stay in use: {cause}");
            }
        }
    }
}

/// Passes a new value on once, when it has been read twice in a row. A file that is still being
/// written can look whole, as a chain does before its last certificate.
struct Debounce<T> {
    last: T,
    is_passed_on: bool,
}

impl<T: Clone + PartialEq> Debounce<T> {
    fn new(first: T) -> Self {
        Debounce {
            last: first,
            is_passed_on: true,
        }
    }

    fn push(&mut self, value: T) -> Option<T> {
        if value != self.last {
            (self.last, self.is_passed_on) = (value, false);
            return None;
        }
        (!std::mem::replace(&mut self.is_passed_on, true)).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_once_and_only_when_it_has_been_read_twice() {
        let mut readings = Debounce::new("old");
        let passed = ["old", "half", "new", "new", "new"].map(|text| readings.push(text));
        assert_eq!(passed, [None, None, None, Some("new"), None]);
    }
}
