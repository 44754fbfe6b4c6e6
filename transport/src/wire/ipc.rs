//! The messages of a link over shared memory: those in its rings, and those on its socket.

/// The kinds of message in a ring.
pub(crate) const HEAD: u8 = 1;
/// A run's entries, with no prefix.
pub(crate) const RUN: u8 = 2;
/// A payload, or the next part of one.
pub(crate) const PAYLOAD: u8 = 3;
/// Three `u32`: the loan's number, its offset in the heap and its length.
pub(crate) const RUN_LOAN: u8 = 4;
pub(crate) const PAYLOAD_LOAN: u8 = 5;
/// The numbers of loans that are over, each a `u32`.
pub(crate) const RETURNS: u8 = 6;

pub(crate) const LOAN_BYTES: usize = 12;
/// The most loans that one direction of a link has at a time.
pub(crate) const MAX_LOANS: usize = 4096;
pub(crate) const MAX_RETURNS: usize = 64;
pub(crate) const MAX_HEAD_BYTES: usize = 8192;

/// The messages of one byte on the socket.
pub(crate) const WAKE: u8 = 1;
pub(crate) const OVER: u8 = 2;
