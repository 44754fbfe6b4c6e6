//! Dials that are kept up, on the core's thread.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Worker;
use crate::handles::dialler::DialStatus;
use crate::handles::notifier::CoreState;
use crate::handles::watch::Watch;
use crate::{Dial, DialId, Error, LinkId};

struct DialEntry {
    status: Arc<Watch<DialStatus>>,
    core: Arc<CoreState>,
}

impl Drop for DialEntry {
    fn drop(&mut self) {
        self.status.update(|status| {
            status.stopped.get_or_insert_with(|| self.core.failure());
        });
    }
}

#[derive(Default)]
pub(super) struct Dials {
    entries: FxHashMap<DialId, DialEntry>,
    of_link: FxHashMap<LinkId, DialId>,
}

impl Dials {
    pub(super) fn on_failed(&self, dial: DialId, error: Error) {
        tracing::warn!(%error, "cannot connect, and will dial again");
        if let Some(entry) = self.entries.get(&dial) {
            (entry.status).update(|status| status.last_error = Some(error));
        }
    }

    /// A link that ends before it is taken is never handed out, since it has carried nothing.
    pub(super) fn on_closed(&mut self, link: LinkId, result: &Result<(), Error>) {
        if let Some(entry) = (self.of_link.remove(&link)).and_then(|dial| self.entries.get(&dial)) {
            let error = result.clone().err();
            (entry.status).update(|status| (status.link, status.last_error) = (None, error));
        }
    }
}

impl Worker {
    pub(in crate::handles) fn keep_connected(
        &mut self,
        peer: Dial,
    ) -> Result<(DialId, Arc<Watch<DialStatus>>), Error> {
        self.check_running()?;
        let (id, status) = (self.core.keep_connected(peer)?, Arc::default());
        let entry = DialEntry {
            status: Arc::clone(&status),
            core: self.state().clone(),
        };
        self.dials.entries.insert(id, entry);
        Ok((id, status))
    }

    pub(super) fn on_dial_connected(&mut self, dial: DialId, link: LinkId) {
        let state = self.add_link(link);
        self.on_up(link);
        self.dials.of_link.insert(link, dial);
        let status = &self.dials.entries[&dial].status;
        status.update(|status| (status.link, status.last_error) = (Some(state), None));
    }

    pub(in crate::handles) fn stop_dialling(&mut self, dial: DialId) {
        let Some(entry) = self.dials.entries.remove(&dial) else {
            return;
        };
        (self.core.stop_dialling(dial)).expect("the dial is this core's");
        let untaken = entry.status.update(|status| {
            status.stopped = Some(super::shut_down());
            status.link.take()
        });
        if let Some(link) = untaken {
            self.close(link.id);
        }
    }

    pub(super) fn stop_all_dials(&mut self) {
        for dial in Vec::from_iter(self.dials.entries.keys().copied()) {
            self.stop_dialling(dial);
        }
    }
}
