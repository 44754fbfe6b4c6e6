//! Finds out which operations the kernel has, by trying the very entries that the driver builds.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use io_uring::squeue::Entry;
use io_uring::types::Fd;
use io_uring::{IoUring, cqueue};

use super::entries::{self, Features};
use super::registration::retry_on_memlock;
use super::ring;
use crate::reactor::transfer::Vectors;

/// Fails if io_uring cannot be used at all.
pub(in crate::reactor) fn probe() -> io::Result<Features> {
    // The arena may be in use, so the trials get a buffer of their own.
    let mut scratch = vec![0_u8; 3];
    let base = scratch.as_mut_ptr();
    let (socket, mut peer) = UnixStream::pair()?;
    peer.write_all(&[0; 8])?;
    let mut ring = ring::open(2)?;
    let whole = [libc::iovec {
        iov_base: base.cast(),
        iov_len: scratch.len(),
    }];
    // SAFETY: `scratch` outlives every operation on the ring.
    let register = || unsafe { ring.submitter().register_buffers(&whole) };
    // If this fails, so do the fixed trials, and so will the arena's registration.
    let _ = retry_on_memlock(scratch.len(), register);

    let (mut one, mut two) = (Vectors::default(), Vectors::default());
    one.push(base, 1);
    two.push(base, 1);
    two.push(base.wrapping_add(2), 1);
    let all = Features {
        fixed_send: true,
        fixed_receive: true,
        fixed_writev: true,
        fixed_readv: true,
        zero_copy_report: true,
        fixed_zero_copy_vectors: true,
    };
    let (fd, buf_index) = (Fd(socket.as_raw_fd()), Some(0));
    let mut run = |entry| run(&mut ring, &entry);
    // A Unix socket cannot send without a copy, but the kernel says so only of an entry that it
    // has understood.
    let is_understood = |result: i32| result > 0 || result == -libc::EOPNOTSUPP;
    Ok(Features {
        fixed_send: run(entries::send(fd, &mut one, buf_index, all).0)? == 1,
        fixed_receive: run(entries::receive(fd, &mut one, buf_index, all).0)? == 1,
        fixed_writev: run(entries::send(fd, &mut two, buf_index, all).0)? == 2,
        fixed_readv: run(entries::receive(fd, &mut two, buf_index, all).0)? == 2,
        zero_copy_report: is_understood(run(entries::send_zero_copy(fd, &mut one, None, all))?),
        fixed_zero_copy_vectors: is_understood(run(entries::send_zero_copy(
            fd, &mut two, buf_index, all,
        ))?),
    })
}

/// Runs one entry, which cannot block, and returns its result.
fn run(ring: &mut IoUring, entry: &Entry) -> io::Result<i32> {
    // SAFETY: the entry's buffers outlive this call, which sees its last completion. After an error
    // the ring is not entered again.
    unsafe { ring.submission().push(entry) }.map_err(io::Error::other)?;
    let mut result = 0;
    loop {
        match ring.submit_and_wait(1) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for completion in ring.completion() {
            if !cqueue::notif(completion.flags()) {
                result = completion.result();
            }
            if !cqueue::more(completion.flags()) {
                return Ok(result);
            }
        }
    }
}
