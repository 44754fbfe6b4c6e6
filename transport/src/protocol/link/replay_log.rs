//! The numbered frames that a link has made and the peer has not acknowledged.

use std::collections::VecDeque;

use ringweir_engine::Slice;

use super::quota::frame_bytes;
use crate::Error;
use crate::time::Time;
use crate::wire::frame::Frame;

/// A link makes no new frame while this many wait, so a peer that never acknowledges costs no more.
const MAX_FRAMES: usize = 8192;

pub(crate) struct Logged {
    pub(crate) frame: Frame,
    pub(crate) payload: Slice,
    /// When the payload's oldest record was written.
    pub(crate) written: Time,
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

pub(crate) struct ReplayLog {
    frames: VecDeque<Logged>,
    /// The number of the first of `frames`.
    acknowledged: u64,
    /// How many of `frames` have gone out on the present connection.
    sent: usize,
    payload_bytes: usize,
}

impl ReplayLog {
    pub(crate) fn new() -> ReplayLog {
        ReplayLog {
            frames: VecDeque::with_capacity(USUAL_FRAMES),
            acknowledged: 0,
            sent: 0,
            payload_bytes: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, logged: Logged) {
        self.payload_bytes += logged.payload.len();
        self.frames.push_back(logged);
    }

    /// Adds a frame that is being sent. No other may be unsent.
    #[inline(always)]
    pub(crate) fn push_sent(&mut self, logged: Logged) {
        self.push(logged);
        self.sent += 1;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES
    }

    pub(crate) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    /// The frames that this connection has sent, and the peer has not acknowledged.
    pub(crate) fn in_flight(&self) -> usize {
        self.sent
    }

    pub(crate) fn unsent(&self) -> usize {
        self.frames.len() - self.sent
    }

    pub(crate) fn next_unsent(&mut self) -> Option<&mut Logged> {
        self.frames.get_mut(self.sent)
    }

    /// Marks the next frame as sent, and returns its payload. The log keeps a reference only if the
    /// carrier may need it again.
    #[inline]
    pub(crate) fn advance(&mut self, keep_payload: bool) -> Slice {
        let payload = &mut self.frames[self.sent].payload;
        self.sent += 1;
        if keep_payload {
            return payload.clone();
        }
        self.payload_bytes -= payload.len();
        std::mem::take(payload)
    }

    /// Drops the frames before `position`, and returns what the refusals among them cost the quota.
    pub(crate) fn acknowledge(&mut self, position: u64) -> Result<usize, Error> {
        let (count, refusals) = self.discard(position, self.sent)?;
        self.sent -= count;
        Ok(refusals)
    }

    /// Acknowledges the peer's position, and starts again from it on a new connection.
    pub(crate) fn rewind(&mut self, position: u64) -> Result<usize, Error> {
        let (_, refusals) = self.discard(position, self.frames.len())?;
        self.sent = 0;
        Ok(refusals)
    }

    /// Frees the room that a burst has left behind.
    pub(crate) fn shrink(&mut self) {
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
        for logged in self.frames.range(..count) {
            self.payload_bytes -= logged.payload.len();
            refusals += frame_bytes(&logged.frame);
        }
        self.frames.drain(..count);
        self.acknowledged = position;
        Ok((count, refusals))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::slice;

    fn log_of(frames: u32, sent: u32) -> ReplayLog {
        let mut log = ReplayLog::new();
        (0..frames).for_each(|channel| log.push(Frame::Seal { channel }.into()));
        (0..sent).for_each(|_| drop(log.advance(true)));
        log
    }

    #[test]
    fn an_acknowledgement_covers_only_what_was_sent_and_never_goes_back() {
        let mut log = log_of(5, 3);
        assert!(log.acknowledge(4).is_err());
        assert!(log.acknowledge(2).is_ok());
        assert!(log.acknowledge(1).is_err());
        assert_eq!(log.unsent(), 2);
    }

    #[test]
    fn a_rewind_sends_again_from_the_peers_position() {
        let mut log = log_of(5, 5);
        assert!(log.rewind(6).is_err());
        log.rewind(3).unwrap();
        assert_eq!(log.unsent(), 2);
        assert_eq!(log.next_unsent().unwrap().frame, Frame::Seal { channel: 3 });
    }

    #[test]
    fn a_payload_counts_until_it_is_acknowledged_or_let_go() {
        let mut log = ReplayLog::new();
        for _ in 0..2 {
            log.push(Logged {
                payload: slice(b"tick"),
                ..Frame::Bye.into()
            });
        }
        log.advance(true);
        log.advance(false);
        assert_eq!(log.payload_bytes(), 4);
        log.acknowledge(1).unwrap();
        assert_eq!(log.payload_bytes(), 0);
    }
}
