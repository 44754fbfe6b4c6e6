//! The two containers that the protocol keeps its state in.

mod chains;
mod table;

pub(crate) use chains::{Chain, Chains};
pub(crate) use table::{Key, Table, unique_stamp};
