//! State that changes seldom and that any number of tasks wait on. No record passes through it.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use ringweir_engine::Process;
use slab::Slab;

use super::fork;
use crate::Error;

pub(super) struct Watch<T> {
    watched: Mutex<Watched<T>>,
    /// A forked child must not lock: the holder may be a thread that it lacks.
    process: Process,
}

impl<T: Default> Default for Watch<T> {
    fn default() -> Watch<T> {
        Watch {
            watched: Mutex::default(),
            process: Process::current(),
        }
    }
}

#[derive(Default)]
struct Watched<T> {
    value: T,
    waiters: Slab<Waker>,
    /// The last task that polled with no future.
    poller: Option<Waker>,
}

/// A future's entry among the waiters. Dropping it removes the entry.
struct Registration<'a, T> {
    watch: &'a Watch<T>,
    key: Option<usize>,
}

impl<T> Watch<T> {
    fn lock(&self) -> MutexGuard<'_, Watched<T>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the value, and has every waiter look at it.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut watched = self.lock();
        let result = change(&mut watched.value);
        let mut waiters: Vec<_> = watched.waiters.iter().map(|(_, w)| w.clone()).collect();
        waiters.extend(watched.poller.take());
        // Unlock before waking: a waker runs the user's code, which may lock this again.
        drop(watched);
        waiters.into_iter().for_each(Waker::wake);
        result
    }

    /// [`until`](Self::until) with no future to hold a place, so only the last caller is woken.
    pub(super) fn poll<R>(
        &self,
        context: &mut Context<'_>,
        look: impl FnOnce(&mut T) -> Option<Result<R, Error>>,
    ) -> Poll<Result<R, Error>> {
        fork::check(self.process)?;
        let mut watched = self.lock();
        if let Some(found) = look(&mut watched.value) {
            return Poll::Ready(found);
        }
        let replaced = watched.poller.replace(context.waker().clone());
        drop((watched, replaced));
        Poll::Pending
    }

    /// Waits until `look` finds something.
    pub(super) async fn until<R>(
        &self,
        mut look: impl FnMut(&mut T) -> Option<Result<R, Error>>,
    ) -> Result<R, Error> {
        let mut entry = Registration {
            watch: self,
            key: None,
        };
        poll_fn(|context| {
            fork::check(self.process)?;
            let mut watched = self.lock();
            if let Some(found) = look(&mut watched.value) {
                return Poll::Ready(found);
            }
            let replaced = entry.key.map(|key| watched.waiters.remove(key));
            entry.key = Some(watched.waiters.insert(context.waker().clone()));
            drop((watched, replaced));
            Poll::Pending
        })
        .await
    }
}

impl<T> Drop for Registration<'_, T> {
    fn drop(&mut self) {
        let key = self.key.filter(|_| self.watch.process.is_current());
        let waker = key.map(|key| self.watch.lock().waiters.remove(key));
        drop(waker);
    }
}
