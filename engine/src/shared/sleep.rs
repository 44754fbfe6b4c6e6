//! How a core that sleeps is sure to be woken, when neither process can write the other's memory.
//!
//! The sleeper stores a word and then looks for work. Its peer makes work and then loads the word.
//! Each has a full fence between its two steps, so at least one sees the other. The peer cannot
//! clear the word, so each sleep has its own number, and the peer remembers which it has answered.

use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::atomic::fence;

/// Wake me for a message.
pub(super) const FOR_MESSAGE: u64 = 1;
/// Wake me for room in my ring.
pub(super) const FOR_ROOM: u64 = 2;
pub(super) const AWAKE: u64 = 0;

#[derive(Default)]
pub(super) struct Sleeps {
    begun: u64,
    /// The peer's word when it was last woken.
    answered: u64,
}

impl Sleeps {
    /// Announces a sleep. The caller must then look for work once more.
    pub(super) fn begin(&mut self, reasons: u64, store: impl FnOnce(u64)) {
        self.begun += 1;
        store(self.begun << 2 | reasons);
        fence(SeqCst);
    }

    /// Whether the peer must be woken for `reason`, which the caller has just given it.
    #[inline]
    pub(super) fn must_wake(&mut self, reason: u64, load: impl FnOnce() -> u64) -> bool {
        fence(SeqCst);
        let word = load();
        word & reason != 0 && std::mem::replace(&mut self.answered, word) != word
    }
}

#[cfg(all(test, loom))]
mod loom {
    use std::sync::Arc;

    use ::loom::sync::mpsc;
    use ::loom::thread;

    use super::*;
    use crate::sync::atomic::AtomicU64;
    use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    /// One side makes two pieces of work, and the other sleeps whenever it finds none. A lost
    /// wake-up is a deadlock, which loom reports.
    fn model(reason: u64) {
        ::loom::model(move || {
            let shared = Arc::new((AtomicU64::new(0), AtomicU64::new(AWAKE)));
            let ((bell, rung), theirs) = (mpsc::channel(), shared.clone());
            let peer = thread::spawn(move || {
                let ((work, word), mut sleeps) = (&*theirs, Sleeps::default());
                for made in 1..=2 {
                    work.store(made, Release);
                    if sleeps.must_wake(reason, || word.load(Relaxed)) {
                        bell.send(()).unwrap();
                    }
                }
                bell
            });
            let ((work, word), mut sleeps, mut done) = (&*shared, Sleeps::default(), 0);
            while done < 2 {
                sleeps.begin(FOR_MESSAGE | reason, |it| word.store(it, Relaxed));
                if work.load(Acquire) == done {
                    rung.recv().unwrap();
                }
                word.store(AWAKE, Relaxed);
                done = work.load(Acquire);
            }
            let _bell = peer.join().unwrap();
            while rung.try_recv().is_ok() {}
        });
    }

    #[test]
    fn a_reader_never_sleeps_through_a_message() {
        model(FOR_MESSAGE);
    }

    #[test]
    fn a_writer_never_sleeps_through_room() {
        model(FOR_ROOM);
    }
}
