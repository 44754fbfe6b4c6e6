//! The numbered frames that a link has made and the peer has not acknowledged.

use std::collections::VecDeque;

use ringweir_engine::Slice;

use super::burden::frame_weight;
use crate::Error;
use crate::time::Time;
use crate::wire::frame::Frame;

/// A link makes no new frame while this many wait, so a peer that never acknowledges costs no more.
const MAX_FRAMES: usize = 8192;

pub(super) struct Logged {
    pub(super) frame: Frame,
    pub(super) payload: Slice,
    /// When the payload's oldest record was written.
    pub(super) written: Time,
}

impl From<Frame> for Logged {
    fn from(frame: Frame) -> Logged {
        Logged {
            frame,
            payload: Slice::default(),
            written: Time::default(),
        }
    }
}

const USUAL_FRAMES: usize = 128;

pub(super) struct Log {
    frames: VecDeque<Logged>,
    /// The number of the first of `frames`.
    acknowledged: u64,
    /// How many of `frames` have gone out on the present connection.
    sent: usize,
    payload_bytes: usize,
}

impl Log {
    pub(super) fn new() -> Log {
        Log {
            frames: VecDeque::with_capacity(USUAL_FRAMES),
            acknowledged: 0,
            sent: 0,
            payload_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, logged: Logged) {
        self.payload_bytes += logged.payload.len();
        self.frames.push_back(logged);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    pub(super) fn unsent(&self) -> usize {
        self.frames.len() - self.sent
    }

    pub(super) fn next_unsent(&mut self) -> Option<&mut Logged> {
        self.frames.get_mut(self.sent)
    }

    /// Marks the next frame as sent. Within a node nothing is sent twice, so its payload can go.
    pub(super) fn advance(&mut self, keep_payload: bool) {
        if !keep_payload {
            self.payload_bytes -= std::mem::take(&mut self.frames[self.sent].payload).len();
        }
        self.sent += 1;
    }

    /// Drops the frames before `position`, and gives the weight of the refusals among them.
    pub(super) fn acknowledge(&mut self, position: u64) -> Result<usize, Error> {
        let (count, refusals) = self.discard(position, self.sent)?;
        self.sent -= count;
        Ok(refusals)
    }

    /// Acknowledges the peer's position, and starts again from it on a new connection.
    pub(super) fn rewind(&mut self, position: u64) -> Result<usize, Error> {
        let (_, refusals) = self.discard(position, self.frames.len())?;
        self.sent = 0;
        Ok(refusals)
    }

    /// Frees the room that a burst has left behind.
    pub(super) fn shrink(&mut self) {
        if self.frames.capacity() > 4 * self.frames.len() + USUAL_FRAMES {
            self.frames.shrink_to(2 * self.frames.len() + USUAL_FRAMES);
        }
    }

    fn discard(&mut self, position: u64, at_most: usize) -> Result<(usize, usize), Error> {
        let (first, last) = (self.acknowledged, self.acknowledged + at_most as u64);
        if !(first..=last).contains(&position) {
            return Err(Error::protocol(format_args!(
                "it acknowledged {position} frames, outside {first} to {last}"
            )));
        }
        let count = (position - first) as usize;
        let mut refusals = 0;
        for logged in self.frames.drain(..count) {
            self.payload_bytes -= logged.payload.len();
            refusals += frame_weight(&logged.frame);
        }
        self.acknowledged = position;
        Ok((count, refusals))
    }
}
