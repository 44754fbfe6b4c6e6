//! A mesh on its way, on the core's thread.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Worker;
use crate::core::{Forming, MeshPlan};
use crate::handles::notifier::CoreState;
use crate::handles::shared::LinkState;
use crate::handles::watch::Watch;
use crate::{Error, ErrorKind, Event, LinkId, Mesh};

/// Empty until the mesh is complete or has failed, and again once that has been taken.
pub(in crate::handles) type MeshOutcome = Arc<Watch<Option<Result<Mesh<Arc<LinkState>>, Error>>>>;

pub(super) struct MeshTask {
    forming: Forming,
    /// Kept here, since a peer may close its link before the others have come.
    links: FxHashMap<LinkId, Arc<LinkState>>,
    /// `None` once it has been reported.
    outcome: Option<MeshOutcome>,
    core: Arc<CoreState>,
}

impl MeshTask {
    fn report(&mut self, result: Result<Mesh<Arc<LinkState>>, Error>) {
        if let Some(outcome) = self.outcome.take() {
            outcome.update(|outcome| *outcome = Some(result));
        }
    }
}

impl Drop for MeshTask {
    fn drop(&mut self) {
        self.report(Err(self.core.failure()));
    }
}

impl Worker {
    pub(in crate::handles) fn start_mesh(&mut self, plan: MeshPlan) -> Result<MeshOutcome, Error> {
        self.check_running()?;
        if self.mesh.is_some() {
            return Err(Error::usage(
                "a core forms one mesh at a time. Wait for the first",
            ));
        }
        let outcome = MeshOutcome::default();
        let mut task = MeshTask {
            forming: Forming::start(&mut self.core, plan)?,
            links: FxHashMap::default(),
            outcome: Some(outcome.clone()),
            core: self.state().clone(),
        };
        // If the core listened already, early peers wait among the accepted links.
        let is_early = |state: &Arc<LinkState>| {
            let event = Event::Accepted { link: state.id };
            Arc::ptr_eq(&state.core, &task.core) && task.forming.wants(&self.core, &event)
        };
        let early: Vec<_> = self.exit.status.update(|status| {
            let (early, others): (Vec<_>, _) = status.accepted.drain(..).partition(is_early);
            status.accepted = others.into();
            early
        });
        for state in early {
            let link = state.id;
            task.links.insert(link, state);
            (task.forming).on_event(&mut self.core, Event::Accepted { link });
        }
        self.mesh = Some(task);
        self.advance_mesh();
        Ok(outcome)
    }

    /// Takes a link's event if it belongs to a mesh that is forming. Returns whether it did.
    pub(super) fn on_mesh_event(&mut self, event: &Event) -> bool {
        let is_wanted = |task: &mut MeshTask| task.forming.wants(&self.core, event);
        let Some(mut task) = self.mesh.take_if(is_wanted) else {
            return false;
        };
        match *event {
            Event::Connected { link } | Event::Accepted { link } => {
                task.links.insert(link, self.add_link(link));
                self.on_up(link);
            }
            Event::Closed { link, ref result } => {
                task.links.remove(&link);
                self.on_closed(link, result.clone());
            }
            _ => {}
        }
        task.forming.on_event(&mut self.core, event.clone());
        self.mesh = Some(task);
        self.advance_mesh();
        true
    }

    /// The sweep calls this too, for the mesh's retries and its deadline.
    pub(super) fn advance_mesh(&mut self) {
        let Some(task) = &mut self.mesh else { return };
        match task.forming.advance(&mut self.core) {
            Ok(None) => self.schedule_sweep(),
            Ok(Some(mesh)) => {
                let mut task = self.mesh.take().expect("it has just advanced");
                let mesh = mesh.map(|link| {
                    let state = task.links.get(&link).cloned();
                    let state = state.unwrap_or_else(|| self.add_link(link));
                    self.on_up(link);
                    state
                });
                task.report(Ok(mesh));
            }
            Err(error) => self.fail_mesh(error),
        }
    }

    pub(super) fn fail_mesh(&mut self, error: Error) {
        if let Some(mut task) = self.mesh.take() {
            task.forming.abandon(&mut self.core, &error);
            task.report(Err(error));
        }
    }

    /// Nobody waits for `outcome` any more, so whatever was not taken from it is ended.
    pub(in crate::handles) fn leave_mesh(&mut self, outcome: &MeshOutcome) {
        let pending = self.mesh.as_ref().and_then(|task| task.outcome.as_ref());
        if pending.is_some_and(|pending| Arc::ptr_eq(pending, outcome)) {
            self.fail_mesh(Error::new(ErrorKind::Aborted, "the mesh was given up"));
        } else if let Some(Ok(mesh)) = outcome.update(Option::take) {
            mesh.outgoing.iter().for_each(|link| self.close(link.id));
        }
    }
}
