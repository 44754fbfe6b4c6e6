//! Configuration: what a user asks for, in code, in a file or by flag, and the checked
//! [`Settings`] that a node runs on.

mod choices;
mod cores;
mod error;
mod forms;
mod keys;
mod lookup;
mod settings;
mod table;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
mod units;
mod users;
#[cfg(feature = "yaml")]
mod yaml;

use std::io;
use std::os::fd::BorrowedFd;

pub use choices::{DriverChoice, TotalMemory, ZeroCopy};
use cores::Cores;
pub use cores::Cpu;
pub use error::{ConfigError, ConfigWarning};
pub(crate) use settings::{DebloatSettings, Settings, SocketHook};
use table::{KEYS, Key, Values};
#[cfg(feature = "tls")]
pub use tls::Tls;
#[cfg(feature = "tls")]
pub(crate) use tls::{MAX_CHAIN_BYTES, TlsSources};

/// The settings of a node.
///
/// Each setting has a method here and a key, which is Flink's where Flink has one. The methods
/// never fail: values are checked when a node is made, or by [`Config::validate`].
///
/// ```
/// use std::time::Duration;
///
/// let config = ringweir::Config::default()
///     .arena_bytes(256 << 20)
///     .buffer_timeout(Duration::from_millis(1))
///     .set("taskmanager.memory.segment-size", "64kb")?;
/// config.validate()?;
/// # Ok::<(), ringweir::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    values: Values,
    socket_hook: Option<SocketHook>,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    warnings: Vec<ConfigWarning>,
}

impl Config {
    /// Sets `key` from text, as `-D key=value` does.
    ///
    /// # Errors
    /// If the key is unknown, or does not allow the value.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, ConfigError> {
        let known = Key::find(key)
            .ok_or_else(|| ConfigError::unknown_key(key, value, Key::nearest(key).name))?;
        if (known.read)(&mut self.values, value.trim()) {
            Ok(self)
        } else {
            Err(ConfigError::invalid(key, value, (known.allowed)()))
        }
    }

    /// Every key with the value in force, spelled as [`Config::set`] reads it.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        KEYS.iter().map(|key| (key.name, (key.show)(&self.values)))
    }

    /// What looked like a mistake in the file that this was read from.
    pub fn warnings(&self) -> &[ConfigWarning] {
        &self.warnings
    }

    /// Checks the values as making a node would, without mapping any memory.
    ///
    /// # Errors
    /// Names the first key whose value is out of range or at odds with another.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.resolve().map(drop)
    }

    /// Fixes the arena's size, by setting both its minimum and its maximum.
    pub fn arena_bytes(self, bytes: u64) -> Self {
        self.arena_min_bytes(bytes).arena_max_bytes(bytes)
    }

    /// Runs one core on each of these CPUs, pinned. Key: `ringweir.cores`.
    pub fn cores(self, cpus: impl IntoIterator<Item = Cpu>) -> Self {
        self.core_set(Cores::Pinned(cpus.into_iter().collect()))
    }

    /// Runs this many cores, and leaves their placement to the host. Key: `ringweir.cores`.
    pub fn unpinned_cores(self, count: usize) -> Self {
        self.core_set(Cores::Unpinned(count))
    }

    /// Lets processes of these users link to this node over shared memory, beside its own user's.
    /// Key: `ringweir.ipc.allowed-users`, which also takes `any`.
    pub fn ipc_allowed_users(self, uids: impl IntoIterator<Item = u32>) -> Self {
        self.ipc_users(users::Users::Listed(uids.into_iter().collect()))
    }

    /// The TCP congestion control, such as `bbr`. Key: `ringweir.socket.congestion`.
    pub fn congestion(self, algorithm: impl Into<String>) -> Self {
        self.congestion_name(Some(algorithm.into()))
    }

    /// The RDMA device, such as `mlx5_0`, in place of the one that has a link's local address.
    /// Key: `ringweir.rdma.device`.
    pub fn rdma_device(self, name: impl Into<String>) -> Self {
        self.rdma_device_name(Some(name.into()))
    }

    /// Calls `hook` on each link's socket, to set options that have no key.
    pub fn on_socket(
        mut self,
        hook: impl Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.socket_hook = Some(SocketHook::new(hook));
        self
    }
}
