//! Credit-gated channels over one TCP connection.

mod config;
#[cfg(test)]
mod flink_answers;
mod plan;
mod policy;

pub use config::{Config, ConfigError, ConfigWarning, Cpu, DriverChoice, TotalMemory, ZeroCopy};
pub use plan::Plan;
