//! What a ring entry's `user_data` says about the operation it belongs to.

use crate::reactor::completion::Path;
use crate::reactor::zero_copy_pins::PinId;

/// A socket is named by its slot alone, since a slot is not reused while the ring has an operation
/// of it, and a cancellation is submitted before anything that could take the slot over.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Send { slot: u32, path: Path },
    Receive { slot: u32, path: Path },
    Establish { slot: u32 },
    ZeroCopy(PinId),
    Waker,
    Timer,
    Cancellation,
}

impl From<Token> for u64 {
    fn from(token: Token) -> u64 {
        let (kind, index): (u64, u32) = match token {
            Token::Send {
                slot,
                path: Path::Fixed,
            } => (0, slot),
            Token::Send { slot, .. } => (1, slot),
            Token::Receive {
                slot,
                path: Path::Fixed,
            } => (2, slot),
            Token::Receive { slot, .. } => (3, slot),
            Token::Establish { slot } => (4, slot),
            Token::ZeroCopy(pin) => (5, pin.0),
            Token::Waker => (6, 0),
            Token::Timer => (7, 0),
            Token::Cancellation => (8, 0),
        };
        kind << 32 | u64::from(index)
    }
}

impl From<u64> for Token {
    fn from(user_data: u64) -> Self {
        let slot = user_data as u32;
        match user_data >> 32 {
            0 => Self::Send {
                slot,
                path: Path::Fixed,
            },
            1 => Self::Send {
                slot,
                path: Path::Ring,
            },
            2 => Self::Receive {
                slot,
                path: Path::Fixed,
            },
            3 => Self::Receive {
                slot,
                path: Path::Ring,
            },
            4 => Self::Establish { slot },
            5 => Self::ZeroCopy(PinId(slot)),
            6 => Self::Waker,
            7 => Self::Timer,
            _ => Self::Cancellation,
        }
    }
}
