//! The containers that the protocol keeps its state in.

mod chains;
mod members;
mod table;
pub(crate) mod work;
mod worklist;

pub(crate) use chains::{Chain, Chains};
pub(crate) use members::{Member, Members};
pub(crate) use table::{Key, Table, is_mostly_stale, unique_stamp};
pub(crate) use worklist::Worklist;
