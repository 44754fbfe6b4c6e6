//! Picks the best operation that the kernel has for a transfer, and builds its ring entry.
//!
//! `piece` is the registered buffer that holds every one of the vectors, if there is one.

use io_uring::opcode;
use io_uring::squeue::Entry;
use io_uring::types::Fd;

use super::Features;
use crate::reactor::completion::Path;
use crate::reactor::transfer::Vectors;

const FIXED_BUFFER: u16 = 1 << 2;
const REPORT_USAGE: u16 = 1 << 3;

/// A write without it raises SIGPIPE, so a kernel that lacks it gets plain sends.
const RWF_NOSIGNAL: i32 = 0x100;

pub(super) fn send(
    fd: Fd,
    vectors: &mut Vectors,
    piece: Option<u16>,
    features: Features,
) -> (Entry, Path) {
    match (vectors.window(), piece) {
        ([only], Some(piece)) if features.fixed_send => {
            let send = single_send(fd, only).ioprio(FIXED_BUFFER).buf_group(piece);
            (send.build(), Path::Fixed)
        }
        (window, Some(piece)) if features.fixed_writev => {
            let write = opcode::WritevFixed::new(fd, window.as_ptr(), window.len() as u32, piece);
            (write.rw_flags(RWF_NOSIGNAL).build(), Path::Fixed)
        }
        ([only], _) => (single_send(fd, only).build(), Path::Ring),
        _ => {
            let send = opcode::SendMsg::new(fd, vectors.header());
            (send.flags(libc::MSG_NOSIGNAL as u32).build(), Path::Ring)
        }
    }
}

fn single_send(fd: Fd, vector: &libc::iovec) -> opcode::Send {
    opcode::Send::new(fd, vector.iov_base.cast(), vector.iov_len as u32).flags(libc::MSG_NOSIGNAL)
}

pub(super) fn send_zero_copy(
    fd: Fd,
    vectors: &mut Vectors,
    piece: Option<u16>,
    features: Features,
) -> Entry {
    let report = if features.zero_copy_report {
        REPORT_USAGE
    } else {
        0
    };
    match vectors.window() {
        [only] => opcode::SendZc::new(fd, only.iov_base.cast(), only.iov_len as u32)
            .buf_index(piece)
            .zc_flags(report)
            .flags(libc::MSG_NOSIGNAL)
            .build(),
        _ => opcode::SendMsgZc::new(fd, vectors.header())
            .buf_index(piece.filter(|_| features.fixed_zero_copy_vectors))
            .ioprio(report)
            .flags(libc::MSG_NOSIGNAL as u32)
            .build(),
    }
}

pub(super) fn receive(
    fd: Fd,
    vectors: &mut Vectors,
    piece: Option<u16>,
    features: Features,
) -> (Entry, Path) {
    match (vectors.window(), piece) {
        ([only], Some(piece)) if features.fixed_receive => {
            let receive = single_receive(fd, only)
                .ioprio(FIXED_BUFFER)
                .buf_group(piece);
            (receive.build(), Path::Fixed)
        }
        ([only], Some(piece)) => {
            let read = opcode::ReadFixed::new(fd, only.iov_base.cast(), only.iov_len as u32, piece);
            (read.build(), Path::Fixed)
        }
        (window, Some(piece)) if features.fixed_readv => {
            let read = opcode::ReadvFixed::new(fd, window.as_ptr(), window.len() as u32, piece);
            (read.build(), Path::Fixed)
        }
        ([only], _) => (single_receive(fd, only).build(), Path::Ring),
        _ => (
            opcode::RecvMsg::new(fd, vectors.header()).build(),
            Path::Ring,
        ),
    }
}

fn single_receive(fd: Fd, vector: &libc::iovec) -> opcode::Recv {
    opcode::Recv::new(fd, vector.iov_base.cast(), vector.iov_len as u32)
}
