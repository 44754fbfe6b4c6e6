//! `shm-floor`: the same bytes through a bare ring in shared memory, with no protocol.
//!
//! Each direction has a ring of equal slots, and a slot holds one batch of messages, written and
//! read in place. The reader spins on the slot's own header, so a lone message and the news of it
//! cross together. To block, an end waits on a futex.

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
use crate::trial::{Trial, Wait};

/// The best in a sweep with `--batch`. A ring that fits the writer's own cache is much slower.
const RING_BYTES: usize = 8 << 20;
/// A slot holds this much, or one message if that is more.
const SLOT_BYTES: usize = 8 << 10;
/// Two cache lines, since processors fetch them in pairs.
const LINE: usize = 128;
/// The start of a slot: the batch's number, counted from 1, and its length, in one word.
const HEADER: usize = 16;

/// What a sleeping end waits for.
const MESSAGE: u32 = 1;
const ROOM: u32 = 2;

/// What one end tells the other. It stands before that end's outgoing ring.
#[repr(C, align(128))]
struct Status {
    batches_read: AtomicU64,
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

    /// `slot` is an offset from [`Layout::after`], or `LINE` for the first.
    fn header(&self, slot: usize) -> &AtomicU64 {
        // SAFETY: as above. A slot is aligned, lies within the half, and starts with this word.
        unsafe { &*self.0.add(slot).cast() }
    }
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    /// The bytes of messages in a full slot.
    capacity: usize,
    stride: usize,
    slots: usize,
}

impl Layout {
    fn new(trial: &Trial) -> Self {
        let capacity = (SLOT_BYTES / trial.size).max(1) * trial.size;
        Self {
            size: trial.size,
            capacity,
            stride: (HEADER + capacity).next_multiple_of(LINE),
            slots: (trial.batch.unwrap_or(RING_BYTES) / capacity).max(2),
        }
    }

    fn half_bytes(&self) -> usize {
        LINE + self.slots * self.stride
    }

    fn after(&self, slot: usize) -> usize {
        match slot + self.stride {
            end if end == self.half_bytes() => LINE,
            next => next,
        }
    }
}

pub struct ShmFloor {
    _mapping: MmapRaw,
    path: PathBuf,
    layout: Layout,
    ours: Half,
    theirs: Half,
    /// The slot that is being filled, and the bytes in it.
    write_slot: usize,
    filled: usize,
    batches_written: u64,
    /// How many batches may be written, by the reader's count when it was last looked at.
    write_limit: u64,
    read_slot: usize,
    batches_read: u64,
    turns: Turns,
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
        Ok(Self {
            ours: half(is_server),
            theirs: half(!is_server),
            _mapping: mapping,
            path,
            layout,
            write_slot: LINE,
            filled: 0,
            batches_written: 0,
            write_limit: 0,
            read_slot: LINE,
            batches_read: 0,
            turns: Turns::new(trial),
            refused: false,
            blocks: trial.wait == Wait::Block,
            syscalls: 0,
        })
    }

    #[inline(always)]
    fn has_room(&mut self) -> bool {
        if self.batches_written == self.write_limit {
            let read = self.theirs.status().batches_read.load(Acquire);
            self.write_limit = read + self.layout.slots as u64;
        }
        self.batches_written != self.write_limit
    }

    #[inline]
    fn publish(&mut self) {
        self.batches_written += 1;
        let header = self.batches_written << 32 | self.filled as u64;
        self.ours.header(self.write_slot).store(header, Release);
        (self.write_slot, self.filled) = (self.layout.after(self.write_slot), 0);
        self.wake(MESSAGE);
    }

    /// The length of the next batch, once it is published.
    #[inline(always)]
    fn arrived(&self) -> Option<usize> {
        let header = self.theirs.header(self.read_slot).load(Acquire);
        ((header >> 32) as u32 == (self.batches_read + 1) as u32)
            .then_some((header as u32 as usize).min(self.layout.capacity))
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
        let at = self.write_slot + HEADER + self.filled;
        // SAFETY: a slot that is not full has room for a message, and the reader has left this one.
        fill(unsafe { slice::from_raw_parts_mut(self.ours.0.add(at), len) });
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
        // One lap at most, so that the caller gets to look at its clock.
        for _ in 0..self.layout.slots {
            let Some(len) = self.arrived() else { break };
            let at = self.read_slot + HEADER;
            // SAFETY: the batch is within its slot, which the writer leaves alone until it is counted
            // as read.
            let batch = unsafe { slice::from_raw_parts(self.theirs.0.add(at), len) };
            let mut turns = self.turns;
            for message in batch.chunks_exact(self.layout.size) {
                each(turns.take(), message);
            }
            (self.turns, self.read_slot) = (turns, self.layout.after(self.read_slot));
            self.batches_read += 1;
            let count = &self.ours.status().batches_read;
            count.store(self.batches_read, Release);
            self.wake(ROOM);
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
