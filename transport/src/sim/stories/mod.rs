//! Each mechanism of flow control, shown at work in virtual time, and shown to be missed.
//!
//! `gains` prints the table of `docs/flow-control.md`.

mod batching;
mod bonus;
mod credit;
mod debloating;
mod dialling;
mod excess;
mod gains;
mod growth;
mod isolation;
mod laggards;
mod lending;
mod paths;
mod rdma;
mod skipping;
mod story;
mod watchdog;
mod window;
