//! Decisions that are pure arithmetic, one to a file.

pub(crate) mod credit_batch;
pub(crate) mod debloat;
pub(crate) mod flight;
pub(crate) mod hold_back;
pub(crate) mod key_groups;
pub(crate) mod read_ahead;
pub(crate) mod redial;
pub(crate) mod round_trip;
pub(crate) mod run_bypass;
pub(crate) mod stagger;
pub(crate) mod stream_room;
pub(crate) mod window;
