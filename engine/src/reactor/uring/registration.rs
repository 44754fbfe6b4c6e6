//! The arena as registered buffers: pinned once, and shared by every core's ring.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use io_uring::IoUring;

use crate::reactor::error::DriverError;
use crate::{Arena, host};

/// The largest buffer that every kernel takes.
const PORTABLE_BUFFER_BYTES: usize = 1 << 30;

/// How long a closed ring's locked memory is waited for.
const RELEASE_LIMIT: Duration = Duration::from_millis(500);

/// Repeats an `attempt` to lock `bytes` that fails although the limit has room for them. The kernel
/// frees a closed ring's share only some time later, which a quick restart would run into.
pub(super) fn retry_on_memlock<T>(
    bytes: usize,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = Instant::now() + RELEASE_LIMIT;
    let could_fit = || host::locked_memory_limit().is_some_and(|limit| (bytes as u64) < limit);
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error)
                if error.raw_os_error() == Some(libc::ENOMEM)
                    && could_fit()
                    && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

pub(in crate::reactor) struct Registration {
    /// Never entered. It has no single issuer, so that any thread may clone its buffers.
    holder: IoUring,
    buffers: Buffers,
}

/// The arena, cut into buffers of whole segments.
struct Buffers {
    arena: Arena,
    buffer_bytes: usize,
}

impl Buffers {
    fn new(arena: &Arena, at_most_bytes: usize) -> Self {
        let segments = (at_most_bytes / arena.segment_bytes())
            .min(arena.segments())
            .max(1);
        Self {
            arena: arena.clone(),
            buffer_bytes: segments * arena.segment_bytes(),
        }
    }

    fn total_bytes(&self) -> usize {
        self.arena.segments() * self.arena.segment_bytes()
    }

    fn register_with(&self, ring: &IoUring) -> io::Result<()> {
        let total = self.total_bytes();
        let buffers: Vec<_> = (0..total)
            .step_by(self.buffer_bytes)
            .map(|offset| libc::iovec {
                iov_base: self.arena.base().wrapping_add(offset).cast(),
                iov_len: self.buffer_bytes.min(total - offset),
            })
            .collect();
        // SAFETY: whoever operates on these buffers holds the registration, and so the arena.
        retry_on_memlock(total, || unsafe {
            ring.submitter().register_buffers(&buffers)
        })
    }

    fn refusal(&self, error: &io::Error) -> DriverError {
        DriverError::no_registration(self.total_bytes(), error)
    }
}

impl Registration {
    /// Uses as few buffers as the kernel allows, because a fixed operation can name only one.
    pub(in crate::reactor) fn new(arena: &Arena, buffer_bytes: usize) -> Result<Self, DriverError> {
        let mut buffers = Buffers::new(arena, buffer_bytes);
        let holder =
            retry_on_memlock(0, || IoUring::new(1)).map_err(|error| buffers.refusal(&error))?;
        let mut registered = buffers.register_with(&holder);
        if registered.is_err() && buffers.buffer_bytes > PORTABLE_BUFFER_BYTES {
            buffers = Buffers::new(arena, PORTABLE_BUFFER_BYTES);
            registered = buffers.register_with(&holder);
        }
        registered.map_err(|error| buffers.refusal(&error))?;
        Ok(Self { holder, buffers })
    }

    pub(super) fn share_with(&self, ring: &IoUring) -> Result<(), DriverError> {
        if ring
            .submitter()
            .register_buffers_clone(self.holder.as_raw_fd())
            .is_ok()
        {
            return Ok(());
        }
        // Free the holder's copy, since each ring is charged anew: this kernel cannot clone, or it
        // charges every clone of huge pages and the limit has no room for one more.
        unregister(&self.holder);
        self.buffers
            .register_with(ring)
            .map_err(|error| self.buffers.refusal(&error))
    }

    pub(super) fn has_huge_pages(&self) -> bool {
        self.buffers.arena.has_huge_pages()
    }

    /// The one buffer that holds all of `vectors`, if there is one.
    pub(super) fn buf_index_of(&self, vectors: &[libc::iovec]) -> Option<u16> {
        let Buffers {
            arena,
            buffer_bytes,
        } = &self.buffers;
        let offset =
            |vector: &libc::iovec| vector.iov_base.addr().wrapping_sub(arena.base().addr());
        let buf_index = offset(vectors.first()?) / buffer_bytes;
        let start = buf_index * buffer_bytes;
        let end = start
            .saturating_add(*buffer_bytes)
            .min(self.buffers.total_bytes());
        let is_inside = |vector| {
            (start..end).contains(&offset(vector)) && vector.iov_len <= end - offset(vector)
        };
        vectors.iter().all(is_inside).then_some(buf_index as u16)
    }
}

/// Frees a ring's locked memory at once, which closing it does not.
pub(super) fn unregister(ring: &IoUring) {
    // If there are no buffers, or the call fails, closing the ring does all that is left to do.
    let _ = ring.submitter().unregister_buffers();
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.buffers.arena.process().is_current() {
            unregister(&self.holder);
        }
    }
}
