//! The caller's side of a send and of a receive, and how far each has come.

use std::io::{self, IoSlice, Write};

use ringweir_engine::{Segment, Slice, SocketId};

use crate::io::Completion;

/// The most plaintext in one TLS record.
pub(super) const RECORD_BYTES: usize = 16 << 10;

/// Small slices share a record, since each record has a fixed cost.
const SLICES_PER_RECORD: usize = 64;

/// What a send reads from. `next` is the first slice, or byte, that is not yet encrypted.
pub(super) enum Source {
    Slices { slices: Vec<Slice>, next: usize },
    Bytes { bytes: Vec<u8>, next: usize },
}

impl Source {
    pub(super) fn is_spent(&self) -> bool {
        match self {
            Source::Slices { slices, next } => *next == slices.len(),
            Source::Bytes { bytes, next } => *next == bytes.len(),
        }
    }

    /// Gives `tls` as much as one record takes.
    pub(super) fn write_record(&mut self, tls: &mut impl Write) -> io::Result<()> {
        match self {
            Source::Bytes { bytes, next } => {
                let end = bytes.len().min(*next + RECORD_BYTES);
                tls.write_all(&bytes[std::mem::replace(next, end)..end])
            }
            Source::Slices { slices, next } => {
                let mut parts = [IoSlice::new(&[]); SLICES_PER_RECORD];
                let (mut count, mut room) = (0, RECORD_BYTES);
                for slice in slices[*next..].iter().take(SLICES_PER_RECORD) {
                    parts[count] = IoSlice::new(&slice[..slice.len().min(room)]);
                    room -= parts[count].len();
                    count += 1;
                    if room == 0 {
                        break;
                    }
                }
                let mut written = tls.write_vectored(&parts[..count])?;
                if written == 0 && room < RECORD_BYTES {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                for slice in &mut slices[*next..] {
                    if written < slice.len() {
                        slice.advance(written);
                        break;
                    }
                    written -= slice.len();
                    *next += 1;
                }
                Ok(())
            }
        }
    }

    pub(super) fn finish(self, socket: SocketId, result: io::Result<()>) -> Completion {
        match self {
            Source::Slices { mut slices, .. } => {
                slices.clear();
                Completion::Sent {
                    socket,
                    result,
                    slices,
                }
            }
            Source::Bytes { mut bytes, .. } => {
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

/// What a receive writes to.
pub(super) struct Sink {
    place: Place,
    pub(super) received: usize,
}

enum Place {
    /// `next` is the first target that may have room.
    Segments {
        targets: Vec<Segment>,
        next: usize,
    },
    Bytes {
        bytes: Vec<u8>,
        at_most: usize,
    },
}

impl Sink {
    pub(super) fn segments(targets: Vec<Segment>) -> Sink {
        Sink {
            place: Place::Segments { targets, next: 0 },
            received: 0,
        }
    }

    pub(super) fn bytes(bytes: Vec<u8>, at_most: usize) -> Sink {
        Sink {
            place: Place::Bytes { bytes, at_most },
            received: 0,
        }
    }

    /// Takes the start of `plaintext`, and gives how much. That is 0 only if the sink is full.
    pub(super) fn take(&mut self, plaintext: &[u8]) -> usize {
        let taken = match &mut self.place {
            Place::Segments { targets, next } => {
                let is_full = |target: &&Segment| target.spare_len() == 0;
                *next += targets[*next..].iter().take_while(is_full).count();
                targets.get_mut(*next).map_or(0, |target| {
                    let taken = plaintext.len().min(target.spare_len());
                    target.extend_from_slice(&plaintext[..taken]);
                    taken
                })
            }
            Place::Bytes { bytes, at_most } => {
                let taken = plaintext.len().min(*at_most - self.received);
                bytes.extend_from_slice(&plaintext[..taken]);
                taken
            }
        };
        self.received += taken;
        taken
    }

    pub(super) fn finish(self, socket: SocketId, result: io::Result<usize>) -> Completion {
        match self.place {
            Place::Segments { targets, .. } => Completion::Received {
                socket,
                result,
                targets,
            },
            Place::Bytes { bytes, .. } => Completion::ReceivedBytes {
                socket,
                result,
                bytes,
            },
        }
    }
}
