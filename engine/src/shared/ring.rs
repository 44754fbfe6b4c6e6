//! Messages between two processes: a ring for each direction, in the memory of its writer.
//!
//! An entry starts on a cache line, with one word: a stamp of its position, its kind and its length.
//! The reader spins on that word, so a short message costs the transfer of one line.
//!
//! The peer can change its memory at any moment. So each word is loaded once and then checked, and a
//! message's bytes can only be copied out.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::{fmt, io, ptr};

use super::region::Region;
use super::sleep::{AWAKE, FOR_MESSAGE, FOR_ROOM, Sleeps};
use crate::memory::prefetch;

const LINE: usize = 64;
const WORD: usize = 8;
const RING_BYTES: usize = 64 << 10;

/// Where each word is. They lie two lines apart, since processors fetch lines in pairs.
const MAGIC_AT: usize = 0;
const SLEEP_AT: usize = WORD;
/// How far the owner has read the peer's ring.
const READ_AT: usize = 2 * LINE;
/// How far it has written its own. That is only to tell a damaged entry from one yet to come.
const WRITTEN_AT: usize = 4 * LINE;
const RING_AT: usize = 4096;
const REGION_BYTES: usize = RING_AT + RING_BYTES;

const MAGIC: u64 = u64::from_le_bytes(*b"RWRING01");
/// The kind of an entry that fills the ring to its end.
const PADDING: u8 = 0;

/// What was found in a peer's memory that no honest peer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage(&'static str);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its shared memory has {}", self.0)
    }
}

/// This process's half of a pair of [`Rings`].
pub struct OwnRing(Region);

impl OwnRing {
    /// Makes it, and the descriptor that the peer needs.
    pub fn new() -> io::Result<(OwnRing, OwnedFd)> {
        let (region, fd) = Region::create(c"ringweir-ring", REGION_BYTES)?;
        word(&region, MAGIC_AT).store(MAGIC, Relaxed);
        Ok((OwnRing(region), fd))
    }

    /// Overwrites a part of it, as a hostile peer would.
    #[doc(hidden)]
    pub fn scribble(&mut self, offset: usize, bytes: &[u8]) {
        let offset = offset % REGION_BYTES;
        let len = bytes.len().min(REGION_BYTES - offset);
        // SAFETY: the range is in the region, which this process writes only through `self`.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.0.base().as_ptr().add(offset), len)
        };
    }
}

/// One message of the peer's.
pub struct Message<'a> {
    /// What the writer called it. Never 0.
    pub kind: u8,
    len: usize,
    offset: usize,
    region: &'a Region,
}

impl Message<'_> {
    /// How many bytes it has.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// Copies its bytes to the start of `target`.
    ///
    /// # Panics
    /// If they do not fit.
    #[inline]
    pub fn copy_to(&self, target: &mut [u8]) {
        let target = &mut target[..self.len];
        // SAFETY: the message was checked to lie in the region, which cannot shrink. Whatever the
        // peer writes meanwhile, the copy holds valid bytes.
        unsafe {
            let start = self.region.base().as_ptr().add(self.offset);
            ptr::copy_nonoverlapping(start, target.as_mut_ptr(), self.len);
        }
    }
}

/// One end of a pair of rings.
pub struct Rings {
    own: OwnRing,
    peer: Region,
    /// Positions count bytes from the start, and never wrap.
    written: u64,
    /// The position up to which there is room, as last seen.
    room_end: u64,
    read: u64,
    released: u64,
    sleeps: Sleeps,
}

#[inline(always)]
fn word(region: &Region, offset: usize) -> &AtomicU64 {
    assert!(offset <= REGION_BYTES - WORD && offset.is_multiple_of(WORD));
    // SAFETY: a ring's region has `REGION_BYTES` and starts on a page. A peer's gets only relaxed
    // loads, which a word of this size allows in read-only memory.
    unsafe { AtomicU64::from_ptr(region.base().as_ptr().add(offset).cast()) }
}

/// An acquiring load, in the form that read-only memory allows.
#[inline(always)]
fn acquire(peer: &Region, offset: usize) -> u64 {
    let value = word(peer, offset).load(Relaxed);
    fence(Acquire);
    value
}

#[inline(always)]
fn place(position: u64) -> usize {
    position as usize % RING_BYTES
}

#[inline(always)]
fn stamp(position: u64) -> u32 {
    (position / LINE as u64) as u32 | 1 << 31
}

#[inline(always)]
fn entry_bytes(len: usize) -> usize {
    (WORD + len).next_multiple_of(LINE)
}

impl Rings {
    /// The longest message.
    pub const MAX_BYTES: usize = RING_BYTES / 4 - WORD;

    /// Joins `own` to the peer's half. A descriptor that will not do is refused as `InvalidData`.
    pub fn new(own: OwnRing, peer: OwnedFd) -> io::Result<Rings> {
        Ok(Rings {
            own,
            peer: Region::open(peer, REGION_BYTES..=REGION_BYTES)?,
            written: 0,
            room_end: RING_BYTES as u64,
            read: 0,
            released: 0,
            sleeps: Sleeps::default(),
        })
    }

    /// This process's half.
    #[doc(hidden)]
    pub fn own(&mut self) -> &mut OwnRing {
        &mut self.own
    }

    /// Whether a message of `len` bytes can be written now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        let (bytes, to_end) = (entry_bytes(len), RING_BYTES - place(self.written));
        let end = self.written + (bytes + if bytes > to_end { to_end } else { 0 }) as u64;
        self.has_room_up_to(end)
    }

    #[inline]
    fn has_room_up_to(&mut self, end: u64) -> bool {
        if end > self.room_end {
            let read = acquire(&self.peer, READ_AT).min(self.written);
            self.room_end = read + RING_BYTES as u64;
        }
        end <= self.room_end
    }

    /// The position behind all that has been written.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Whether the peer has read up to `position`.
    #[inline]
    pub fn is_read(&mut self, position: u64) -> bool {
        self.has_room_up_to(position + RING_BYTES as u64)
    }

    /// Writes a message, unless there is no room. [`must_wake_reader`](Self::must_wake_reader) has
    /// to follow the last of them.
    ///
    /// # Panics
    /// If `kind` is 0, or there are more than [`MAX_BYTES`](Self::MAX_BYTES).
    #[inline]
    pub fn write(&mut self, kind: u8, bytes: &[u8]) -> bool {
        assert!(kind != PADDING && bytes.len() <= Rings::MAX_BYTES);
        if !self.has_room(bytes.len()) {
            return false;
        }
        let to_end = RING_BYTES - place(self.written);
        if entry_bytes(bytes.len()) > to_end {
            self.publish(PADDING, to_end - WORD);
        }
        // SAFETY: the entry ends within the ring, which this process writes only through `self`.
        unsafe {
            let start = self
                .own
                .0
                .base()
                .as_ptr()
                .add(RING_AT + place(self.written) + WORD);
            ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len());
        }
        self.publish(kind, bytes.len());
        true
    }

    #[inline(always)]
    fn publish(&mut self, kind: u8, len: usize) {
        let (own, start) = (&self.own.0, self.written);
        self.written += entry_bytes(len) as u64;
        // What an earlier lap left where the next entry goes must not pass for that entry. It is
        // cleared only if it would, since a write takes the line away from the reader.
        let next = word(own, RING_AT + place(self.written));
        if (next.load(Relaxed) >> 32) as u32 == stamp(self.written) {
            next.store(0, Relaxed);
        }
        let header = u64::from(stamp(start)) << 32 | u64::from(kind) << 24 | len as u64;
        word(own, RING_AT + place(start)).store(header, Release);
        word(own, WRITTEN_AT).store(self.written, Release);
    }

    /// Whether the peer sleeps, and has not been woken for this sleep yet.
    #[inline]
    pub fn must_wake_reader(&mut self) -> bool {
        let peer = &self.peer;
        (self.sleeps).must_wake(FOR_MESSAGE, || word(peer, SLEEP_AT).load(Relaxed))
    }

    #[inline(always)]
    fn next_header(&self) -> Option<u32> {
        let header = acquire(&self.peer, RING_AT + place(self.read));
        ((header >> 32) as u32 == stamp(self.read)).then_some(header as u32)
    }

    /// Whether [`read`](Self::read) has something to look at.
    #[inline(always)]
    pub fn has_message(&self) -> bool {
        // A message that goes on in the next line would otherwise cost two transfers in a row.
        let next_line = RING_AT + place(self.read + LINE as u64);
        prefetch(self.peer.base().as_ptr().wrapping_add(next_line));
        self.next_header().is_some()
    }

    /// The peer's next message. It gives one ring's worth at most until the next
    /// [`release`](Self::release), so no peer can keep a loop over it going.
    #[inline]
    pub fn read(&mut self) -> Result<Option<Message<'_>>, Damage> {
        while self.read - self.released < RING_BYTES as u64
            && let Some(header) = self.next_header()
        {
            let (kind, len) = ((header >> 24) as u8, header as usize & 0xff_ffff);
            let start = place(self.read);
            if len > Rings::MAX_BYTES || start + entry_bytes(len) > RING_BYTES {
                return Err(Damage("an entry that overruns its ring"));
            }
            self.read += entry_bytes(len) as u64;
            if kind != PADDING {
                return Ok(Some(Message {
                    kind,
                    len,
                    offset: RING_AT + start + WORD,
                    region: &self.peer,
                }));
            }
        }
        Ok(None)
    }

    /// Lets the peer write over what has been read. Returns whether it must be woken for that.
    #[inline]
    pub fn release(&mut self) -> bool {
        self.released = self.read;
        word(&self.own.0, READ_AT).store(self.read, Release);
        let peer = &self.peer;
        (self.sleeps).must_wake(FOR_ROOM, || word(peer, SLEEP_AT).load(Relaxed))
    }

    /// Asks to be woken for a message, and for room too if `needs_room`. The caller must then look
    /// for both once more.
    pub fn begin_sleep(&mut self, needs_room: bool) {
        let (own, room) = (&self.own.0, if needs_room { FOR_ROOM } else { 0 });
        (self.sleeps).begin(FOR_MESSAGE | room, |it| {
            word(own, SLEEP_AT).store(it, Relaxed)
        });
    }

    /// Tells the peer that it need not wake this core.
    pub fn end_sleep(&mut self) {
        word(&self.own.0, SLEEP_AT).store(AWAKE, Relaxed);
    }

    /// Looks for damage that would pass for silence.
    pub fn audit(&self) -> Result<(), Damage> {
        let load = |offset| acquire(&self.peer, offset);
        if load(MAGIC_AT) != MAGIC {
            Err(Damage("lost its mark"))
        } else if load(READ_AT) > self.written {
            Err(Damage("a read position past what was written"))
        } else if load(WRITTEN_AT) > self.read && !self.has_message() {
            Err(Damage("an entry that was overwritten"))
        } else {
            Ok(())
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn pair() -> (Rings, Rings) {
        let ((near, near_fd), (far, far_fd)) = (OwnRing::new().unwrap(), OwnRing::new().unwrap());
        (
            Rings::new(near, far_fd).unwrap(),
            Rings::new(far, near_fd).unwrap(),
        )
    }

    fn take(rings: &mut Rings) -> Option<Vec<u8>> {
        let message = rings.read().unwrap()?;
        let mut bytes = vec![0; message.bytes()];
        message.copy_to(&mut bytes);
        Some(bytes)
    }

    #[test]
    fn messages_of_any_length_keep_their_order_through_a_ring_that_fills() {
        let (mut writer, mut reader) = pair();
        let message = |number: usize| vec![number as u8; number * 997 % (Rings::MAX_BYTES + 1)];
        let (mut sent, mut taken) = (0, 0);
        while taken < 500 {
            while writer.write(1, &message(sent)) {
                sent += 1;
            }
            while let Some(bytes) = take(&mut reader) {
                assert_eq!(bytes, message(taken));
                taken += 1;
            }
            assert_eq!((taken, reader.audit()), (sent, Ok(())));
            reader.release();
        }
    }

    #[test]
    fn old_bytes_that_look_like_the_next_entry_are_not_taken_for_it() {
        let (mut writer, mut reader) = pair();
        let forged = u64::from(stamp((RING_BYTES + LINE) as u64)) << 32 | 1 << 24;
        let mut bytes = vec![0; Rings::MAX_BYTES];
        bytes[LINE - WORD..LINE].copy_from_slice(&forged.to_ne_bytes());
        for _ in 0..4 {
            assert!(writer.write(1, &bytes) && take(&mut reader).is_some());
        }
        reader.release();

        assert!(writer.write(1, b"short"));
        assert_eq!(take(&mut reader).unwrap(), b"short");
        assert_eq!(take(&mut reader), None);
    }

    #[test]
    fn a_peer_is_woken_once_for_each_sleep_and_only_for_what_it_asked() {
        let (mut near, mut far) = pair();
        assert!(!near.must_wake_reader());
        far.begin_sleep(false);
        assert!(!near.release() && near.must_wake_reader() && !near.must_wake_reader());
        far.begin_sleep(true);
        assert!(near.release() && !near.must_wake_reader());
        far.begin_sleep(true);
        far.end_sleep();
        assert!(!near.release() && !near.must_wake_reader());
    }

    #[test]
    fn damage_to_any_word_that_the_reader_relies_on_is_found() {
        for offset in [MAGIC_AT, READ_AT, RING_AT, RING_AT + 4] {
            let (mut writer, mut reader) = pair();
            writer.write(1, b"tick");
            writer.own().scribble(offset, &[0xff; 3]);
            assert!(
                reader.audit().is_err() || reader.read().is_err(),
                "{offset}"
            );
        }
    }
}
