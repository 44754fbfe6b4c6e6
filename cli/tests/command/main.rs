//! The `ringweir` command as a script sees it: real processes, files and sockets.

mod bounds;
mod changing_files;
mod failures;
mod files;
mod fixture;
mod metrics;
mod network;
mod plan;
mod process;
mod protocol;
mod released;
mod shared_memory;
mod shipped_configs;
mod standard_output;
mod system_calls;
mod tls;
mod trees;
