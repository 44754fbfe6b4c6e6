//! Decisions that are pure arithmetic, one to a file.

pub(crate) mod debloat;
pub(crate) mod key_groups;
