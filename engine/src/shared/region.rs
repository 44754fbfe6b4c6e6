//! A sealed `memfd`. Its owner maps it for writing, and nobody else ever can.

use std::cell::Cell;
use std::ffi::CStr;
use std::fs::File;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{io, ptr};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::process::Process;
use crate::reactor::sys;

const SEALS: i32 =
    libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_FUTURE_WRITE | libc::F_SEAL_SEAL;

/// The address and length of every region.
type Extents = Vec<(usize, usize)>;
static MAPPED: Mutex<Extents> = Mutex::new(Vec::new());

thread_local! {
    /// A thread that forks holds the lock meanwhile, or the child could find it taken for ever.
    static HELD: Cell<Option<MutexGuard<'static, Extents>>> = const { Cell::new(None) };
}

fn lock_mapped() -> MutexGuard<'static, Extents> {
    MAPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn lock_before_fork() {
    let _ = HELD.try_with(|held| held.set(Some(lock_mapped())));
}

extern "C" fn unlock_in_parent() {
    drop(HELD.try_with(Cell::take));
}

/// A forked child must not write to its parent's regions. As with the arena it gets zeros there, so
/// that touching an inherited view is no crash.
extern "C" fn map_zeros_in_child() {
    let Ok(Some(mut mapped)) = HELD.try_with(Cell::take) else {
        return;
    };
    for (address, bytes) in mapped.drain(..) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let (address, access) = (
            ptr::without_provenance_mut(address),
            libc::PROT_READ | libc::PROT_WRITE,
        );
        // SAFETY: the call replaces no mapping.
        unsafe { libc::mmap(address, bytes, access, flags | libc::MAP_NORESERVE, -1, 0) };
    }
}

/// A `memfd` counts as a file, and growing one past the limit would raise `SIGXFSZ`.
fn check_file_size_limit(bytes: usize) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live value of the right type.
    sys::status(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    if limit.rlim_cur < bytes as libc::rlim_t {
        return Err(io::Error::other(format!(
            "it takes {bytes} bytes, and the limit on a file's size is {}. \
             Raise that (`ulimit -f`, or `LimitFSIZE=` in systemd)",
            limit.rlim_cur
        )));
    }
    Ok(())
}

pub(crate) struct Region {
    map: ManuallyDrop<MmapRaw>,
    process: Process,
}

impl Region {
    /// Makes `bytes` zeros, with no memory behind them yet, and the descriptor to give to peers.
    pub(crate) fn create(name: &CStr, bytes: usize) -> io::Result<(Region, OwnedFd)> {
        check_file_size_limit(bytes)?;
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name ends in a zero, and the call opens a descriptor.
        let file =
            File::from(unsafe { sys::descriptor(libc::memfd_create(name.as_ptr(), flags)) }?);
        file.set_len(bytes as u64)?;
        let region = Region::new(MmapOptions::new().len(bytes).map_raw(&file)?)?;
        // SAFETY: the call takes no pointer.
        sys::status(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) })?;
        Ok((region, file.into()))
    }

    /// Maps a peer's region for reading. It is refused, as `InvalidData`, unless it has one of
    /// `sizes` and nothing that the peer does to it can make a read fault.
    pub(crate) fn open(fd: OwnedFd, sizes: RangeInclusive<usize>) -> io::Result<Region> {
        let refuse = |what: &str| Err(io::Error::new(io::ErrorKind::InvalidData, what));
        // SAFETY: the call takes no pointer.
        let seals = unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GET_SEALS) };
        if seals < 0 {
            return refuse("a descriptor that is no memfd");
        }
        if seals & libc::F_SEAL_SHRINK == 0 {
            return refuse("memory that is not sealed against shrinking");
        }
        let mut system = MaybeUninit::<libc::statfs>::zeroed();
        // SAFETY: the pointer is to a value of the right type, for which zeros are valid.
        let system = unsafe {
            sys::status(libc::fstatfs(fd.as_raw_fd(), system.as_mut_ptr()))?;
            system.assume_init()
        };
        // A read of a hole in hugetlbfs faults when the host has no huge page left.
        if i128::from(system.f_type) != i128::from(libc::TMPFS_MAGIC) {
            return refuse("memory on reserved huge pages");
        }
        let file = File::from(fd);
        let bytes = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
        if !sizes.contains(&bytes) {
            return refuse(&format!("memory of the wrong size ({bytes} bytes)"));
        }
        match MmapOptions::new().len(bytes).map_raw_read_only(&file) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                refuse("memory that may not be read")
            }
            map => Region::new(map?),
        }
    }

    fn new(map: MmapRaw) -> io::Result<Region> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the child's handler waits for no lock and allocates nothing.
            let status = unsafe {
                libc::pthread_atfork(
                    Some(lock_before_fork),
                    Some(unlock_in_parent),
                    Some(map_zeros_in_child),
                )
            };
            assert_eq!(status, 0, "out of memory");
        });
        map.advise(Advice::DontFork)?;
        let mut mapped = lock_mapped();
        mapped.push((map.as_ptr().addr(), map.len()));
        Ok(Region {
            map: ManuallyDrop::new(map),
            process: Process::current(),
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    /// Puts memory behind a range with one call, where each page would take a fault of its own.
    pub(crate) fn fault_in(&self, offset: usize, bytes: usize) {
        // Before Linux 5.14 this fails, and the pages come as they are touched.
        let _ = self.map.advise_range(Advice::PopulateWrite, offset, bytes);
    }

    /// The first byte, as a pointer good for the whole region.
    #[inline]
    pub(crate) fn base(&self) -> NonNull<u8> {
        // SAFETY: nothing is mapped at address zero.
        unsafe { NonNull::new_unchecked(self.map.as_mut_ptr()) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // A child may have put another mapping at the same address.
        if self.process.is_current() {
            let mut mapped = lock_mapped();
            mapped.retain(|(address, _)| *address != self.map.as_ptr().addr());
            drop(mapped);
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) };
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_forked_child_finds_zeros_and_a_free_lock_though_another_thread_held_it() {
        let (region, _fd) = Region::create(c"test", 4096).unwrap();
        let (locked, is_locked) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _held = lock_mapped();
            locked.send(()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(20));
        });
        is_locked.recv().unwrap();
        let mut status = -1;
        // SAFETY: the byte is mapped in both processes, and the child only reads and exits.
        unsafe {
            region.base().write_volatile(7);
            match libc::fork() {
                0 => libc::_exit(
                    (region.base().read_volatile() != 0 || MAPPED.try_lock().is_err()).into(),
                ),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
    }

    #[test]
    fn whoever_has_the_descriptor_can_read_but_not_write_or_resize() {
        let (own, fd) = Region::create(c"test", 4096).unwrap();
        let mut file = File::from(fd);
        assert!(file.write(b"x").is_err());
        assert!(file.set_len(0).is_err() && file.set_len(8192).is_err());
        assert!(MmapOptions::new().map_raw(&file).is_err());

        let theirs = Region::open(file.into(), 4096..=4096).unwrap();
        // SAFETY: both are mapped, and nothing else uses them.
        unsafe {
            own.base().write_volatile(7);
            assert_eq!(theirs.base().read_volatile(), 7);
        }
    }
}
