//! `shm-floor`: the same bytes through a bare ring in shared memory, with no protocol.
//!
//! Each direction has a ring of batches, which are written and read in place. The reader spins on
//! the next batch's own header, so a lone message and the news of it cross together. To block, an
//! end waits on a futex.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;
use std::{ptr, slice};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};

use super::turns::{self, Turns};
use crate::endpoint::{Counters, Endpoint, Offer};
use crate::host::{self, Nanos};
use crate::scenario::Scenario;
use crate::trial::{Trial, Wait};

/// The best in a sweep with `--batch`.
const RING_BYTES: usize = 8 << 20;
/// A batch holds this much, or one message if that is more.
const BATCH_BYTES: usize = 256 << 10;
/// How long a reader stays away once it has caught up with a flat-out writer. Spinning there takes
/// cache lines from the writer: with a flush after each record, it cuts the rate to a third.
const BACK_OFF: Nanos = 50_000;
/// The reader gives room back after this much, or when it has read all.
const READ_BYTES: usize = 256 << 10;
/// A batch is aligned to this, and starts with this much: its length, or 0 until it is published.
const HEADER: usize = 16;

/// What a sleeping end waits for.
const MESSAGE: u32 = 1;
const ROOM: u32 = 2;

/// What one end tells the other. It stands before that end's outgoing ring, in two cache lines of
/// its own, since processors fetch them in pairs.
#[repr(C, align(128))]
struct Status {
    read: AtomicU64,
    waits_for: AtomicU32,
}

/// Which half of the mapping an end writes.
#[derive(Clone, Copy)]
struct Half(*mut u8);

impl Half {
    fn status(&self) -> &Status {
        // SAFETY: a half starts with an aligned `Status`, for which any bytes are valid, and is
        // kept beside its mapping.
        unsafe { &*self.0.cast() }
    }

    fn header(&self, batch: Cursor) -> &AtomicU64 {
        // SAFETY: as above. A cursor is aligned, and has room for a batch before the ring's end.
        unsafe { &*self.messages(batch).sub(HEADER).cast() }
    }

    fn messages(&self, batch: Cursor) -> *mut u8 {
        self.0
            .wrapping_add(size_of::<Status>() + batch.offset + HEADER)
    }
}

/// The start of a batch.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: usize,
    /// The offset, with the bytes of all earlier laps.
    position: u64,
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    /// The bytes of messages in a full batch.
    capacity: usize,
    /// The most that a batch takes of the ring, with its header.
    span: usize,
    ring: usize,
}

impl Layout {
    fn new(trial: &Trial) -> Self {
        let ring = trial.batch.unwrap_or(RING_BYTES);
        let capacity = (BATCH_BYTES.min(ring / 4) / trial.size).max(1) * trial.size;
        let span = HEADER + capacity.next_multiple_of(HEADER);
        Self {
            size: trial.size,
            capacity,
            span,
            ring: ring.max(4 * span).next_multiple_of(align_of::<Status>()),
        }
    }

    fn half_bytes(&self) -> usize {
        size_of::<Status>() + self.ring
    }

    /// Where the batch after one of `len` bytes starts. The ring's end is skipped unless a full batch
    /// fits there.
    #[inline(always)]
    fn after(&self, batch: Cursor, len: usize) -> Cursor {
        let end = batch.offset + HEADER + len.next_multiple_of(HEADER);
        let (offset, passed) = match end + self.span <= self.ring {
            true => (end, end),
            false => (0, self.ring),
        };
        Cursor {
            offset,
            position: batch.position + (passed - batch.offset) as u64,
        }
    }
}

pub struct ShmFloor {
    _mapping: MmapRaw,
    path: PathBuf,
    layout: Layout,
    ours: Half,
    theirs: Half,
    /// The batch that is being filled, and the bytes in it.
    writing: Cursor,
    filled: usize,
    /// The reader's position, when it was last looked at.
    known_read: u64,
    reading: Cursor,
    turns: Turns,
    backs_off: bool,
    refused: bool,
    blocks: bool,
    syscalls: u64,
}

impl ShmFloor {
    fn open(trial: &Trial, is_server: bool) -> Result<Self> {
        let (layout, path) = (Layout::new(trial), trial.shared_path());
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(is_server)
            .mode(0o600)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        file.set_len(2 * layout.half_bytes() as u64)?;
        let mapping = MmapOptions::new().populate().map_raw(&file)?;
        let half = |second: bool| {
            let offset = usize::from(second) * layout.half_bytes();
            Half(mapping.as_mut_ptr().wrapping_add(offset))
        };
        let is_flat_out = matches!(trial.scenario, Scenario::Bulk | Scenario::Records);
        Ok(Self {
            ours: half(is_server),
            theirs: half(!is_server),
            _mapping: mapping,
            path,
            layout,
            writing: Cursor::default(),
            filled: 0,
            known_read: 0,
            reading: Cursor::default(),
            turns: Turns::new(trial),
            backs_off: is_flat_out && trial.wait == Wait::Spin,
            refused: false,
            blocks: trial.wait == Wait::Block,
            syscalls: 0,
        })
    }

    /// Whether a full batch fits, with a skipped end and the header after it.
    #[inline(always)]
    fn has_room(&mut self) -> bool {
        let needed = self.writing.position + (2 * self.layout.span + HEADER) as u64;
        let fits = |read| needed <= read + self.layout.ring as u64;
        if !fits(self.known_read) {
            self.known_read = self.theirs.status().read.load(Acquire);
        }
        fits(self.known_read)
    }

    #[inline]
    fn publish(&mut self) {
        let next = self.layout.after(self.writing, self.filled);
        self.ours.header(next).store(0, Relaxed);
        let header = self.ours.header(self.writing);
        header.store(self.filled as u64, Release);
        (self.writing, self.filled) = (next, 0);
        self.wake(MESSAGE);
    }

    /// The length of the next batch, once it is published.
    #[inline(always)]
    fn arrived(&self) -> Option<usize> {
        let len = self.theirs.header(self.reading).load(Acquire) as usize;
        (len > 0).then_some(len.min(self.layout.capacity))
    }

    #[inline(always)]
    fn wake(&mut self, reason: u32) {
        if self.blocks {
            // With the fence in `poll`: either the sleeper sees our write, or we see it asleep.
            fence(SeqCst);
            let word = &self.theirs.status().waits_for;
            if word.load(Relaxed) & reason != 0 {
                word.store(0, Relaxed);
                futex(word, libc::FUTEX_WAKE, 1, Duration::ZERO);
                self.syscalls += 1;
            }
        }
    }
}

impl Endpoint for ShmFloor {
    fn unsupported(trial: &Trial) -> Option<String> {
        trial.why_not_shared().or_else(|| turns::unsupported(trial))
    }

    fn connect(trial: &Trial, _server: SocketAddr) -> Result<Self> {
        let this = Self::open(trial, false)?;
        // Both ends have it mapped now, so a kill from here on leaves nothing behind.
        fs::remove_file(&this.path)?;
        Ok(this)
    }

    fn accept(trial: &Trial, _: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let this = Self::open(trial, true)?;
        announce(0)?;
        Ok(this)
    }

    #[inline(always)]
    fn send(&mut self, _channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        assert_eq!(len, self.layout.size);
        if self.filled == 0 && !self.has_room() {
            self.refused = true;
            return Ok(Offer::LinkBusy);
        }
        let messages = self.ours.messages(self.writing);
        // SAFETY: a batch that is not full has room for a message, and the reader has left this one.
        fill(unsafe { slice::from_raw_parts_mut(messages.add(self.filled), len) });
        self.filled += len;
        if self.filled == self.layout.capacity {
            self.publish();
        }
        Ok(Offer::Accepted)
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        if self.filled > 0 {
            self.publish();
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        self.flush()?;
        if timeout.is_zero() {
            return Ok(());
        }
        let (ours, refused) = (self.ours, std::mem::take(&mut self.refused));
        let reasons = if refused { MESSAGE | ROOM } else { MESSAGE };
        ours.status().waits_for.store(reasons, Relaxed);
        fence(SeqCst);
        if self.arrived().is_none() && !(refused && self.has_room()) {
            futex(&ours.status().waits_for, libc::FUTEX_WAIT, reasons, timeout);
            self.syscalls += 1;
        }
        ours.status().waits_for.store(0, Relaxed);
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        let (start, mut turns) = (self.reading.position, self.turns);
        while self.reading.position - start < READ_BYTES as u64
            && let Some(len) = self.arrived()
        {
            // SAFETY: the batch is within the ring, and the writer leaves it alone until it is
            // counted as read.
            let batch = unsafe { slice::from_raw_parts(self.theirs.messages(self.reading), len) };
            for message in batch.chunks_exact(self.layout.size) {
                each(turns.take(), message);
            }
            self.reading = self.layout.after(self.reading, len);
        }
        if self.reading.position > start {
            self.turns = turns;
            let read = &self.ours.status().read;
            read.store(self.reading.position, Release);
            self.wake(ROOM);
        }
        if self.backs_off && self.reading.position - start < READ_BYTES as u64 {
            let until = host::now() + BACK_OFF;
            while host::now() < until {
                std::hint::spin_loop();
            }
        }
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        Counters {
            syscalls: Some(self.syscalls),
            ..Counters::default()
        }
    }
}

impl Drop for ShmFloor {
    fn drop(&mut self) {
        // The file is still there only if the client never opened it.
        fs::remove_file(&self.path).ok();
    }
}

/// The outcome is ignored, since every way in which a wait ends means "look again".
fn futex(word: &AtomicU32, operation: libc::c_int, value: u32, timeout: Duration) {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos().into(),
    };
    let (word, timeout) = (word.as_ptr(), ptr::from_ref(&timeout));
    // SAFETY: both pointers outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word, operation, value, timeout) };
}
