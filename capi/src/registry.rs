//! The process's cores, and the check at the start of each call on one: that it is alive, this
//! thread's, and in no state that forbids the call.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, PoisonError, RwLock, TryLockError};

use ringweir::{CoreWaker, Slot};

use crate::core::State;
use crate::handle::{Kind, index_of};
use crate::status::{
    Failure, RINGWEIR_ERR_HOST, RINGWEIR_ERR_INTERNAL, RINGWEIR_ERR_THREAD, Result, guard,
    guard_with, ringweir_status,
};

const MAX_CORES: usize = 1024;

/// Bits that are set in a thread's number, so that one comparison checks the thread and the state.
const CLAIMED: usize = 1;
const PANICKED: usize = 2;
const CALLING_BACK: usize = 4;
/// A number that no thread has.
const NO_THREAD: usize = 8;

/// The place of one core. It is static, so a stale handle still leads to memory that can be read.
#[repr(align(128))]
pub(crate) struct Entry {
    /// The number of the thread that has the core, with the bits above. 0 if the place is free.
    owner: AtomicUsize,
    handle: AtomicU64,
    state: Cell<*mut State>,
    /// Set while `CLAIMED` is. It borrows the state, which nothing else can reach until then.
    claim: Cell<MaybeUninit<Slot<'static>>>,
    waker: RwLock<Option<CoreWaker>>,
}

// SAFETY: only the thread that `owner` names touches the cells, and `owner` passes from one thread
// to the next by release and acquire.
unsafe impl Sync for Entry {}

static CORES: [Entry; MAX_CORES] = [const {
    Entry {
        owner: AtomicUsize::new(0),
        handle: AtomicU64::new(0),
        state: Cell::new(ptr::null_mut()),
        claim: Cell::new(MaybeUninit::uninit()),
        waker: RwLock::new(None),
    }
}; MAX_CORES];

/// The address of this thread's control block, so its low bits are 0. A thread-local would cost a
/// shared library a call.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ELF ABI for thread-local storage keeps that address in the block's first word.
    unsafe {
        let thread;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, nomem, nostack, preserves_flags));
        thread
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call takes nothing, and cannot fail.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Has this thread's cores freed when it ends, since a later thread may get its number. Unlike a
/// thread-local's, a key's destructor runs after those of C++, and not at `exit`.
fn free_cores_at_thread_end() -> Result {
    extern "C" fn free_cores(_: *mut c_void) {
        for entry in CORES.iter().filter(|entry| entry.is_this_threads()) {
            guard(|| entry.free());
        }
    }
    /// A forked child gives the numbers of its parent's other threads to new ones. And a lock that
    /// one of those held is never released, so its place is given up.
    extern "C" fn disown_in_child() {
        for entry in &CORES {
            if matches!(entry.waker.try_write(), Err(TryLockError::WouldBlock)) {
                entry.handle.store(0, Relaxed);
                entry.owner.store(NO_THREAD, Relaxed);
            } else if !entry.is_this_threads() && entry.owner.load(Relaxed) != 0 {
                entry.owner.store(NO_THREAD, Relaxed);
            }
        }
    }
    static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` is valid, the library is never unloaded, and a child may use atomics.
        let is_set_up = unsafe {
            libc::pthread_atfork(None, None, Some(disown_in_child)) == 0
                && libc::pthread_key_create(&mut key, Some(free_cores)) == 0
        };
        is_set_up.then_some(key)
    });
    // SAFETY: the key was made, and its value is never read.
    let set = KEY.filter(|key| unsafe { libc::pthread_setspecific(*key, ptr::dangling()) } == 0);
    let refused = "cannot make a core: the process has no thread-specific key left";
    set.map(drop)
        .ok_or_else(|| Failure::new(RINGWEIR_ERR_HOST, refused))
}

/// Gives a core to this thread, and returns its handle.
pub(crate) fn insert(state: State) -> Result<u64> {
    free_cores_at_thread_end()?;
    let take = |entry: &Entry| (entry.owner).compare_exchange(0, this_thread(), Acquire, Relaxed);
    let index = CORES.iter().position(|entry| take(entry).is_ok());
    let index = index.ok_or_else(|| Kind::Core.too_many())?;
    let (entry, handle) = (&CORES[index], Kind::Core.new_handle(index));
    entry.publish(handle, Some(state.core.waker()));
    entry.state.set(Box::into_raw(Box::new(state)));
    Ok(handle)
}

pub(crate) fn remove(core: u64) -> Result {
    let entry = entry_of(core);
    let is_in_use = entry.owner.load(Relaxed) & CALLING_BACK != 0;
    if !entry.is_this_threads() || is_in_use || entry.handle.load(Relaxed) != core {
        return Err(entry.refusal(core));
    }
    entry.free()
}

pub(crate) fn wake(core: u64) -> Result {
    let entry = entry_of(core);
    // The lock is written only while a core is made or freed, when it has no handle in use.
    let waker = entry.waker.try_read().ok();
    let waker =
        (waker.as_deref().and_then(Option::as_ref)).filter(|_| entry.handle.load(Relaxed) == core);
    (waker.map(CoreWaker::wake)).ok_or_else(|| Kind::Core.not_found(core))
}

/// Runs the body of an exported function on a core.
#[inline(always)]
pub(crate) fn with_core(core: u64, body: impl FnOnce(&mut State) -> Result) -> ringweir_status {
    with_entry(core, 0, |entry| {
        // SAFETY: this thread has the core, no claim borrows it, and no call is made within another.
        body(unsafe { &mut *entry.state.get() })
    })
}

/// Like [`with_core`], for a body that calls the user, who is refused the core meanwhile.
#[inline(always)]
pub(crate) fn with_callbacks(
    core: u64,
    body: impl FnOnce(&mut State) -> Result,
) -> ringweir_status {
    with_entry(core, 0, |entry| {
        entry.owner.store(this_thread() | CALLING_BACK, Relaxed);
        // SAFETY: this thread has the core, no claim borrows it, and the bit stops an inner call.
        let result = body(unsafe { &mut *entry.state.get() });
        entry.owner.store(this_thread(), Relaxed);
        result
    })
}

/// The right to open a claim on a core that is this thread's.
pub(crate) struct ClaimOpener(&'static Entry);

impl ClaimOpener {
    /// Keeps `slot` for [`with_claim`].
    #[inline(always)]
    pub(crate) fn keep(self, slot: Slot<'static>) {
        self.0.claim.set(MaybeUninit::new(slot));
        self.0.owner.store(this_thread() | CLAIMED, Relaxed);
    }
}

/// Like [`with_core`], for a body that may leave a claim open.
#[inline(always)]
pub(crate) fn open_claim(
    core: u64,
    body: impl FnOnce(&'static mut State, ClaimOpener) -> Result,
) -> ringweir_status {
    with_entry(core, 0, |entry| {
        // SAFETY: as in `with_core`. The borrow lasts in the slot, for as long as `CLAIMED` is set.
        body(unsafe { &mut *entry.state.get() }, ClaimOpener(entry))
    })
}

/// Closes the open claim, and gives its slot to `body`.
#[inline(always)]
pub(crate) fn with_claim(core: u64, body: impl FnOnce(Slot<'_>) -> Result) -> ringweir_status {
    with_entry(core, CLAIMED, |entry| {
        entry.owner.store(this_thread(), Relaxed);
        // SAFETY: `CLAIMED` was set, so the slot is there. It is now clear, so it is read only once.
        body(unsafe { entry.claim.as_ptr().read().assume_init() })
    })
}

#[inline(always)]
fn with_entry(
    core: u64,
    bits: usize,
    body: impl FnOnce(&'static Entry) -> Result,
) -> ringweir_status {
    let entry = entry_of(core);
    // Only this thread stores its own number, so the loads need no order.
    if entry.owner.load(Relaxed) != this_thread() | bits || entry.handle.load(Relaxed) != core {
        return refuse(core);
    }
    let on_panic = || entry.owner.store(this_thread() | PANICKED, Relaxed);
    guard_with(|| body(entry), on_panic)
}

#[cold]
#[inline(never)]
fn refuse(core: u64) -> ringweir_status {
    guard(|| Err(entry_of(core).refusal(core)))
}

#[inline(always)]
fn entry_of(core: u64) -> &'static Entry {
    &CORES[index_of(core) % MAX_CORES]
}

impl Entry {
    fn is_this_threads(&self) -> bool {
        self.owner.load(Relaxed) & !(CLAIMED | PANICKED | CALLING_BACK) == this_thread()
    }

    /// Under the lock, so that a wake never takes a later core's waker for an earlier handle's.
    fn publish(&self, handle: u64, waker: Option<CoreWaker>) {
        let mut place = self.waker.write().unwrap_or_else(PoisonError::into_inner);
        self.handle.store(handle, Relaxed);
        *place = waker;
    }

    /// Why a call with `core` was turned down.
    fn refusal(&self, core: u64) -> Failure {
        let owner = self.owner.load(Relaxed);
        if core == 0 || self.handle.load(Relaxed) != core {
            Kind::Core.not_found(core)
        } else if !self.is_this_threads() {
            let message =
                "the core belongs to another thread. Only ringweir_wake() works from here";
            Failure::new(RINGWEIR_ERR_THREAD, message)
        } else if owner & PANICKED != 0 {
            let message = "the core has met a bug in Ringweir. Free it, and make a new one";
            Failure::new(RINGWEIR_ERR_INTERNAL, message)
        } else if owner & CALLING_BACK != 0 {
            Failure::usage("the core is in ringweir_write_batch(). Make this call after it")
        } else if owner & CLAIMED != 0 {
            Failure::usage(
                "a claim is open. Call ringweir_commit() or ringweir_cancel_claim() first",
            )
        } else {
            Failure::usage("no claim is open. Call ringweir_claim() first")
        }
    }

    /// The entry must be this thread's.
    fn free(&self) -> Result {
        self.publish(0, None);
        // SAFETY: the pointer came from a box, and the claim that may borrow it is never read again.
        let state = unsafe { Box::from_raw(self.state.replace(ptr::null_mut())) };
        if self.owner.swap(0, Release) & PANICKED != 0 {
            // A core that is dropped by unwinding does not run its protocol, which may be unsound.
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
                let _state = state;
                std::panic::resume_unwind(Box::new(()))
            }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use ringweir::{Config, Node};

    use super::*;
    use crate::status::{RINGWEIR_OK, ringweir_error_message};

    fn message() -> String {
        // SAFETY: the message is never null, and no error comes while it is copied.
        let message = unsafe { CStr::from_ptr(ringweir_error_message()) };
        message.to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_is_an_error_and_leaves_a_core_that_can_only_be_freed() {
        let node = Node::new(Config::default().arena_bytes(1 << 20)).unwrap();
        let core = insert(State::new(node.core(0).unwrap())).unwrap();

        let status = with_core(core, |_| panic!("the count is {}", core.min(7)));

        assert_eq!(status, RINGWEIR_ERR_INTERNAL);
        assert!(message().contains("the count is 7"), "{}", message());
        assert_eq!(with_core(core, |_| Ok(())), RINGWEIR_ERR_INTERNAL);
        assert!(message().contains("Free it"), "{}", message());
        assert_eq!(guard(|| remove(core)), RINGWEIR_OK);
        let again = insert(State::new(node.core(0).unwrap())).unwrap();
        assert_eq!(with_core(again, |_| Ok(())), RINGWEIR_OK);
    }
}
