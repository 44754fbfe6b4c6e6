//! The buffers of one send or one receive, and the I/O vectors that describe them to the kernel.
//!
//! The vectors point into buffers that the same value owns, and both live on the heap. So they stay
//! valid from `begin` to `finish`, wherever the value moves.

use std::ffi::c_long;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem};

use super::completion::{Completion, SocketId};
use super::sys;
use crate::{Segment, Slice};

/// The kernel's `UIO_MAXIOV`.
const VECTORS_PER_CALL: usize = 1024;

/// The kernel cuts a call short near 2 GiB, and a ring entry's length has 32 bits.
const BYTES_PER_VECTOR: usize = 1 << 30;

/// The memory that a transfer has yet to move.
pub(super) struct Vectors {
    all: Vec<libc::iovec>,
    next: usize,
    bytes: usize,
    header: Box<libc::msghdr>,
}

impl Default for Vectors {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            next: 0,
            bytes: 0,
            // SAFETY: a header of null pointers and zero lengths is valid.
            header: Box::new(unsafe { mem::zeroed() }),
        }
    }
}

impl Vectors {
    fn clear(&mut self) {
        self.all.clear();
        self.next = 0;
        self.bytes = 0;
    }

    /// Leaves out an empty range, which a fixed operation refuses, and merges neighbours.
    #[inline]
    pub(super) fn push(&mut self, start: *mut u8, len: usize) {
        self.bytes += len;
        if let Some(last) = self.all.last_mut()
            && last.iov_base.addr() + last.iov_len == start.addr()
            && last.iov_len + len <= BYTES_PER_VECTOR
        {
            last.iov_len += len;
        } else if (1..=BYTES_PER_VECTOR).contains(&len) {
            let (iov_base, iov_len) = (start.cast(), len);
            self.all.push(libc::iovec { iov_base, iov_len });
        } else {
            self.push_in_parts(start, len);
        }
    }

    #[cold]
    fn push_in_parts(&mut self, mut start: *mut u8, mut len: usize) {
        while len > 0 {
            let iov_len = len.min(BYTES_PER_VECTOR);
            let iov_base = start.cast();
            self.all.push(libc::iovec { iov_base, iov_len });
            start = start.wrapping_add(iov_len);
            len -= iov_len;
        }
    }

    pub(super) fn advance(&mut self, mut bytes: usize) {
        self.bytes -= bytes;
        while bytes > 0 {
            let vector = &mut self.all[self.next];
            let step = bytes.min(vector.iov_len);
            vector.iov_base = vector.iov_base.wrapping_byte_add(step);
            vector.iov_len -= step;
            bytes -= step;
            self.next += usize::from(vector.iov_len == 0);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many vectors are left.
    pub(super) fn count(&self) -> usize {
        self.all.len() - self.next
    }

    /// The count and the bytes of the last vectors, as many as come to at most `limit` bytes.
    pub(super) fn tail_within(&self, limit: usize) -> (usize, usize) {
        let sums = self.all[self.next..].iter().rev().scan(0, |sum, vector| {
            *sum += vector.iov_len;
            (*sum <= limit).then_some(*sum)
        });
        (1..).zip(sums).last().unwrap_or_default()
    }

    /// As many as one call takes.
    pub(super) fn window(&self) -> &[libc::iovec] {
        let rest = &self.all[self.next..];
        &rest[..rest.len().min(VECTORS_PER_CALL)]
    }

    #[inline]
    pub(super) fn window_bytes(&self) -> usize {
        match self.count() {
            ..=VECTORS_PER_CALL => self.bytes,
            _ => self.window().iter().map(|vector| vector.iov_len).sum(),
        }
    }

    /// Up to `count` vectors of the window, as a message header.
    pub(super) fn header(&mut self, count: usize) -> *mut libc::msghdr {
        self.header.msg_iovlen = self.window().len().min(count) as _;
        self.header.msg_iov = self.all.as_mut_ptr().wrapping_add(self.next);
        &raw mut *self.header
    }

    /// Transfers the window with `single`, which is `sendto` or `recvfrom`, or with `vectored`.
    ///
    /// It bypasses libc's wrappers, which are cancellation points and cost 50 instructions each.
    ///
    /// # Safety
    /// The call may read or write what the vectors describe.
    #[inline(always)]
    unsafe fn call(
        &mut self,
        [single, vectored]: [c_long; 2],
        fd: BorrowedFd<'_>,
        flags: i32,
    ) -> Option<io::Result<usize>> {
        let (fd, flags) = (c_long::from(fd.as_raw_fd()), c_long::from(flags));
        let no_address = 0_usize;
        // SAFETY: the caller's promise, and the header points to the vectors.
        sys::attempt(unsafe {
            match self.all[self.next..] {
                [only] => libc::syscall(
                    single,
                    fd,
                    only.iov_base,
                    only.iov_len,
                    flags,
                    no_address,
                    no_address,
                ),
                _ => libc::syscall(vectored, fd, self.header(usize::MAX), flags),
            }
        })
    }
}

/// What a send reads from.
pub(super) enum Source {
    Slices(Vec<Slice>),
    Bytes(Vec<u8>),
}

impl Source {
    #[inline(always)]
    pub(super) fn complete(self, socket: SocketId, result: io::Result<()>) -> Completion {
        match self {
            Self::Slices(mut slices) => {
                slices.clear();
                Completion::Sent {
                    socket,
                    result,
                    slices,
                }
            }
            Self::Bytes(mut bytes) => {
                bytes.clear();
                Completion::SentBytes {
                    socket,
                    result,
                    bytes,
                }
            }
        }
    }
}

/// A socket's one send.
#[derive(Default)]
pub(super) struct Outgoing {
    source: Option<Source>,
    pub(super) vectors: Vectors,
}

impl Outgoing {
    #[inline(always)]
    pub(super) fn begin(&mut self, source: Source) {
        assert!(self.source.is_none(), "a send is already in flight");
        let mut push = |bytes: &[u8]| self.vectors.push(bytes.as_ptr().cast_mut(), bytes.len());
        match self.source.insert(source) {
            Source::Slices(slices) => slices.iter().for_each(|slice| push(slice)),
            Source::Bytes(bytes) => push(bytes),
        }
    }

    /// How many bytes at the end of the send the kernel may keep reading after it completes.
    pub(super) fn pinnable_bytes(&self) -> usize {
        let Some(Source::Slices(slices)) = &self.source else {
            return 0;
        };
        let pinnable = slices
            .iter()
            .rev()
            .take_while(|slice| slice.may_be_pinned());
        pinnable.map(|slice| slice.len()).sum()
    }

    /// One call that never blocks. Returns `None` if the socket is full.
    #[inline]
    pub(super) fn write_to(&mut self, fd: BorrowedFd<'_>) -> Option<io::Result<usize>> {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the vectors describe bytes that `source` owns.
        unsafe {
            self.vectors
                .call([libc::SYS_sendto, libc::SYS_sendmsg], fd, flags)
        }
    }

    #[inline]
    pub(super) fn finish(&mut self) -> Source {
        self.vectors.clear();
        self.source.take().expect("a send is in flight")
    }
}

/// What a receive writes to.
pub(super) enum Sink {
    Segments(Vec<Segment>),
    Bytes { bytes: Vec<u8>, at_most: usize },
}

impl Sink {
    #[inline(always)]
    pub(super) fn complete(self, socket: SocketId, result: io::Result<usize>) -> Completion {
        match self {
            Self::Segments(targets) => Completion::Received {
                socket,
                result,
                targets,
            },
            Self::Bytes { bytes, .. } => Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            },
        }
    }
}

/// A socket's one receive.
#[derive(Default)]
pub(super) struct Incoming {
    sink: Option<Sink>,
    pub(super) vectors: Vectors,
}

impl Incoming {
    #[inline(always)]
    pub(super) fn begin(&mut self, sink: Sink) {
        assert!(self.sink.is_none(), "a receive is already in flight");
        match self.sink.insert(sink) {
            Sink::Segments(targets) => {
                for target in targets {
                    self.vectors.push(target.spare_ptr(), target.spare_len());
                }
            }
            Sink::Bytes { bytes, at_most } => {
                bytes.reserve(*at_most);
                let spare = bytes.spare_capacity_mut().as_mut_ptr();
                self.vectors.push(spare.cast(), *at_most);
            }
        }
    }

    /// One call that never blocks. Returns `None` if the socket is empty.
    #[inline]
    pub(super) fn read_from(&mut self, fd: BorrowedFd<'_>) -> Option<io::Result<usize>> {
        let calls = [libc::SYS_recvfrom, libc::SYS_recvmsg];
        // SAFETY: the vectors describe spare bytes that only `sink` can reach.
        unsafe { self.vectors.call(calls, fd, libc::MSG_DONTWAIT) }
    }

    /// Ends the receive. `received` is the kernel's count of what it wrote through the vectors.
    #[inline(always)]
    pub(super) fn finish(&mut self, mut received: usize) -> Sink {
        assert!(received <= self.vectors.bytes());
        self.vectors.clear();
        let mut sink = self.sink.take().expect("a receive is in flight");
        match &mut sink {
            Sink::Segments(targets) => {
                for target in targets {
                    let share = received.min(target.spare_len());
                    target.advance(share);
                    received -= share;
                }
            }
            // SAFETY: the kernel initialised that many bytes of the capacity that `begin` reserved.
            Sink::Bytes { bytes, .. } => unsafe { bytes.set_len(bytes.len() + received) },
        }
        sink
    }
}
