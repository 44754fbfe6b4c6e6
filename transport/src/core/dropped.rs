//! Handles that the user has dropped. They are listed for the next poll, since a handle cannot reach
//! its core.

use std::cell::RefCell;
use std::rc::Rc;

use ringweir_engine::Waker;

use crate::protocol::Protocol;
use crate::store::Key;
use crate::wire::frame::Ending;

pub(super) enum Dropped {
    Partition(Key),
    Gate(Key),
    LargeRecord(Key),
}

#[derive(Clone)]
pub(super) struct DropList(Rc<Shared>);

struct Shared {
    list: RefCell<Vec<Dropped>>,
    waker: Waker,
}

impl DropList {
    pub(super) fn new(waker: Waker) -> DropList {
        let list = RefCell::default();
        DropList(Rc::new(Shared { list, waker }))
    }

    /// Wakes the core, since an outer event loop may drop a handle while the core waits in it.
    pub(super) fn push(&self, dropped: Dropped) {
        self.0.list.borrow_mut().push(dropped);
        self.0.waker.wake();
    }

    /// Lets the listed partitions deliver what they have queued. No event has told of their loss
    /// yet, so a close that discarded it would hide that.
    pub(super) fn drain_partitions(&self, Protocol { cx, send, .. }: &mut Protocol) {
        for dropped in &*self.0.list.borrow() {
            if let Dropped::Partition(key) = dropped {
                send.abort_behind_queues(cx, *key);
            }
        }
    }

    #[inline(always)]
    pub(super) fn reap(&self, protocol: &mut Protocol) {
        if !self.0.list.borrow().is_empty() {
            self.reap_each(protocol);
        }
    }

    #[cold]
    fn reap_each(&self, Protocol { cx, send, recv }: &mut Protocol) {
        while let Some(dropped) = self.0.list.borrow_mut().pop() {
            match dropped {
                Dropped::Partition(key) => send.drop_partition(cx, key),
                Dropped::Gate(key) => recv.drop_gate(cx, key),
                Dropped::LargeRecord(key) => send.abort(cx, key, Ending::Aborted),
            }
        }
    }
}
