//! Picks the best operation that the kernel has for a transfer, and builds its ring entry.
//!
//! `buf_index` is the registered buffer that holds every one of the vectors, if there is one.

use io_uring::opcode;
use io_uring::squeue::Entry;
use io_uring::types::Fd;

use crate::reactor::completion::Path;
use crate::reactor::transfer::Vectors;

const FIXED_BUFFER: u16 = 1 << 2;
const REPORT_USAGE: u16 = 1 << 3;

/// Required for a fixed write, which would raise SIGPIPE. A kernel that lacks it gets plain sends.
const RWF_NOSIGNAL: i32 = 0x100;

/// The operations that not every kernel from 6.1 on has.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::reactor) struct Features {
    pub(super) fixed_send: bool,
    pub(super) fixed_receive: bool,
    pub(super) fixed_writev: bool,
    pub(super) fixed_readv: bool,
    pub(super) zero_copy_report: bool,
    pub(super) fixed_zero_copy_vectors: bool,
}

pub(super) fn send(
    fd: Fd,
    vectors: &mut Vectors,
    buf_index: Option<u16>,
    features: Features,
) -> (Entry, Path) {
    match (vectors.window(), buf_index) {
        ([only], Some(buf_index)) if features.fixed_send => {
            let send = single_send(fd, only)
                .ioprio(FIXED_BUFFER)
                .buf_group(buf_index);
            (send.build(), Path::Fixed)
        }
        (window, Some(buf_index)) if features.fixed_writev => {
            let write =
                opcode::WritevFixed::new(fd, window.as_ptr(), window.len() as u32, buf_index);
            (write.rw_flags(RWF_NOSIGNAL).build(), Path::Fixed)
        }
        ([only], _) => (single_send(fd, only).build(), Path::Ring),
        _ => {
            let send = opcode::SendMsg::new(fd, vectors.header(usize::MAX));
            (send.flags(libc::MSG_NOSIGNAL as u32).build(), Path::Ring)
        }
    }
}

/// Sends only the first `count` vectors, and has TCP wait for the rest to fill the packet.
pub(super) fn send_first(fd: Fd, vectors: &mut Vectors, count: usize) -> Entry {
    let send = opcode::SendMsg::new(fd, vectors.header(count));
    send.flags((libc::MSG_NOSIGNAL | libc::MSG_MORE) as u32)
        .build()
}

fn single_send(fd: Fd, vector: &libc::iovec) -> opcode::Send {
    opcode::Send::new(fd, vector.iov_base.cast(), vector.iov_len as u32).flags(libc::MSG_NOSIGNAL)
}

pub(super) fn send_zero_copy(
    fd: Fd,
    vectors: &mut Vectors,
    buf_index: Option<u16>,
    features: Features,
) -> Entry {
    let report = if features.zero_copy_report {
        REPORT_USAGE
    } else {
        0
    };
    match vectors.window() {
        [only] => opcode::SendZc::new(fd, only.iov_base.cast(), only.iov_len as u32)
            .buf_index(buf_index)
            .zc_flags(report)
            .flags(libc::MSG_NOSIGNAL)
            .build(),
        _ => opcode::SendMsgZc::new(fd, vectors.header(usize::MAX))
            .buf_index(buf_index.filter(|_| features.fixed_zero_copy_vectors))
            .ioprio(report)
            .flags(libc::MSG_NOSIGNAL as u32)
            .build(),
    }
}

pub(super) fn receive(
    fd: Fd,
    vectors: &mut Vectors,
    buf_index: Option<u16>,
    features: Features,
) -> (Entry, Path) {
    match (vectors.window(), buf_index) {
        ([only], Some(buf_index)) if features.fixed_receive => {
            let receive = single_receive(fd, only)
                .ioprio(FIXED_BUFFER)
                .buf_group(buf_index);
            (receive.build(), Path::Fixed)
        }
        ([only], Some(buf_index)) => {
            let read =
                opcode::ReadFixed::new(fd, only.iov_base.cast(), only.iov_len as u32, buf_index);
            (read.build(), Path::Fixed)
        }
        (window, Some(buf_index)) if features.fixed_readv => {
            let read = opcode::ReadvFixed::new(fd, window.as_ptr(), window.len() as u32, buf_index);
            (read.build(), Path::Fixed)
        }
        ([only], _) => (single_receive(fd, only).build(), Path::Ring),
        _ => (
            opcode::RecvMsg::new(fd, vectors.header(usize::MAX)).build(),
            Path::Ring,
        ),
    }
}

fn single_receive(fd: Fd, vector: &libc::iovec) -> opcode::Recv {
    opcode::Recv::new(fd, vector.iov_base.cast(), vector.iov_len as u32)
}
