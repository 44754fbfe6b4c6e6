//! The libraries that people use between processes, each tuned as its documentation advises.
//!
//! Each carries all channels in one stream, a message for each message, with no channel number.
//! That is their fastest way, and it gives the channels no isolation.

mod aeron;
mod iceoryx;

pub use aeron::Aeron;
pub use iceoryx::Iceoryx;
