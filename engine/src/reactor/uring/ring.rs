//! One io_uring instance: how it is set up and entered.

use std::io;
use std::mem::ManuallyDrop;

use io_uring::squeue::Entry;
use io_uring::{EnterFlags, IoUring};

use super::registration::retry_on_memlock;
use super::token::Token;
use crate::reactor::wait::Wait;

/// Completions are made only when the thread asks for them, so the kernel never interrupts it. A
/// flag in shared memory says when there are some to ask for.
pub(super) fn open(entries: u32) -> io::Result<IoUring> {
    let entries = entries.clamp(2, 1 << 15);
    retry_on_memlock(0, || {
        IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(entries * 4)
            .setup_clamp()
            .build(entries)
    })
}

pub(super) struct Ring {
    pub(super) io: IoUring,
    enter_flags: EnterFlags,
    /// The length of the submission queue, which is dearer to read from the ring.
    queued: u32,
}

impl Ring {
    pub(super) fn new(entries: u32) -> io::Result<Self> {
        let io = open(entries)?;
        let mut enter_flags = EnterFlags::GETEVENTS;
        // Do not count the wait as iowait, which operators read as a slow disk.
        enter_flags.set(EnterFlags::NO_IOWAIT, io.params().is_feature_no_iowait());
        Ok(Self {
            io,
            enter_flags,
            queued: 0,
        })
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.queued == self.io.params().sq_entries()
    }

    /// # Safety
    /// What the entry points to must stay valid, and untouched, until its last completion.
    pub(super) unsafe fn push(&mut self, entry: Entry, token: Token) {
        // SAFETY: the caller's promise.
        unsafe { self.io.submission().push(&entry.user_data(token.into())) }
            .expect("room was made");
        self.queued += 1;
    }

    #[inline]
    pub(super) fn has_submissions(&self) -> bool {
        self.queued > 0
    }

    /// Whether there are completions to reap, or that entering would bring out.
    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        let (_, submissions, completions) = self.io.split();
        // Neither is changed, so neither has an index to store when it is dropped.
        let (submissions, completions) = (
            ManuallyDrop::new(submissions),
            ManuallyDrop::new(completions),
        );
        submissions.taskrun() || submissions.cq_overflow() || !completions.is_empty()
    }

    /// Submits and completes what it can. Entries that the kernel does not take stay queued.
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        let wanted = u32::from(wait == Wait::Block);
        let flags = self.enter_flags.bits();
        // SAFETY: `push` vouches for the entries.
        let entered = unsafe {
            self.io
                .submitter()
                .enter(self.queued, wanted, flags, None::<&libc::sigset_t>)
        };
        self.queued = self.io.submission().len() as u32;
        match entered {
            Err(error) => match error.raw_os_error() {
                Some(libc::EINTR | libc::EBUSY | libc::EAGAIN) => Ok(()),
                _ => Err(error),
            },
            Ok(_) => Ok(()),
        }
    }
}
