//! The settings that a node runs on: every value checked, alone and against the others, and the
//! arena's size worked out.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::table::{KEYS, Key, Values};
use super::units::{show_duration, show_size};
use super::{Config, ConfigError, Cpu, DriverChoice, TotalMemory, ZeroCopy};

const TOTAL: &str = "taskmanager.memory.flink.size";
const ARENA_MIN: &str = "taskmanager.memory.network.min";
const ARENA_MAX: &str = "taskmanager.memory.network.max";

/// Segments are numbered in 32 bits, with room to spare.
const MAX_ARENA_SEGMENTS: u64 = 1 << 30;

/// Each field means what the [`Config`] method of its name says.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) segment_bytes: usize,
    pub(crate) arena_segments: usize,
    pub(crate) exclusive: u32,
    pub(crate) floating: Option<u32>,
    pub(crate) max_per_channel: Option<u32>,
    pub(crate) credit_batch: Option<u32>,
    pub(crate) request_timeout: Duration,
    /// The shorter wait that applies when stalled channels hold the segments.
    pub(crate) stalled_request_timeout: Option<Duration>,
    pub(crate) buffer_timeout: Option<Duration>,
    pub(crate) debloat: Option<DebloatSettings>,
    pub(crate) bonus: bool,
    pub(crate) lending: bool,
    pub(crate) watchdog: Option<Duration>,
    /// One entry for each core; `None` is unpinned.
    pub(crate) cores: Vec<Option<Cpu>>,
    pub(crate) driver: DriverChoice,
    pub(crate) register_arena: bool,
    pub(crate) strict_driver: bool,
    pub(crate) zero_copy: ZeroCopy,
    pub(crate) busy_poll: Option<Duration>,
    pub(crate) huge_pages: bool,
    pub(crate) spin: Duration,
    pub(crate) batch_bytes: usize,
    /// At most `batch_bytes`.
    pub(crate) priority_batch_bytes: usize,
    pub(crate) inline_bytes: usize,
    pub(crate) checksums: bool,
    pub(crate) resume_timeout: Option<Duration>,
    pub(crate) connect_timeout: Duration,
    pub(crate) handshake_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) heartbeat_timeout: Duration,
    pub(crate) congestion: Option<String>,
    pub(crate) send_buffer_bytes: Option<usize>,
    pub(crate) receive_buffer_bytes: Option<usize>,
    pub(crate) socket_hook: Option<SocketHook>,
    #[cfg(feature = "rdma")]
    pub(crate) rdma: ringweir_engine::verbs::Preference,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::Tls>,
    pub(crate) ipc_users: super::users::Users,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DebloatSettings {
    pub(crate) target: Duration,
    pub(crate) period: Duration,
    pub(crate) samples: u32,
    pub(crate) threshold_percent: u32,
}

/// The bounds on what a peer can make a node hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) head_bytes: usize,
    pub(crate) record_bytes: u64,
    pub(crate) name_bytes: usize,
    pub(crate) channels_per_link: usize,
    pub(crate) undeclared_channels: usize,
    pub(crate) links: usize,
    pub(crate) pending_handshakes: usize,
    pub(crate) events: u32,
    pub(crate) pings_per_second: u32,
}

type SetOptions = dyn Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync;

/// The user's own step in setting up a socket.
#[derive(Clone)]
pub(crate) struct SocketHook(Arc<SetOptions>);

impl SocketHook {
    pub(super) fn new(
        hook: impl Fn(BorrowedFd<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(hook))
    }

    pub(crate) fn call(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        (self.0)(socket)
    }
}

impl fmt::Debug for SocketHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SocketHook")
    }
}

impl Config {
    pub(crate) fn resolve(&self) -> Result<Settings, ConfigError> {
        let values = &self.values;
        values.check_each()?;
        values.check_together()?;
        Ok(Settings {
            segment_bytes: values.segment_bytes,
            arena_segments: values.arena_segments()?,
            exclusive: values.exclusive,
            floating: values.floating,
            max_per_channel: values.max_per_channel,
            credit_batch: values.credit_batch,
            request_timeout: values.request_timeout,
            // A timeout that the user has chosen holds in every case.
            stalled_request_timeout: (values.watchdog)
                .filter(|_| values.request_timeout == Values::default().request_timeout)
                .map(|threshold| threshold.saturating_mul(3).min(values.request_timeout)),
            buffer_timeout: values
                .buffer_timeout
                .filter(|_| values.buffer_timeout_enabled),
            debloat: values.debloat.then_some(DebloatSettings {
                target: values.debloat_target,
                period: values.debloat_period,
                samples: values.debloat_samples,
                threshold_percent: values.debloat_threshold_percent,
            }),
            bonus: values.bonus,
            lending: values.lending,
            watchdog: values.watchdog,
            cores: values.core_set.placement(),
            driver: values.driver,
            register_arena: values.register_arena,
            strict_driver: values.strict_driver,
            zero_copy: values.zero_copy,
            busy_poll: values.busy_poll,
            huge_pages: values.huge_pages,
            spin: values.spin,
            batch_bytes: values.batch_bytes,
            priority_batch_bytes: values.priority_batch_bytes.min(values.batch_bytes),
            inline_bytes: values.inline_bytes,
            checksums: values.checksums,
            resume_timeout: values.resume_timeout,
            connect_timeout: values.connect_timeout,
            handshake_timeout: values.handshake_timeout,
            close_timeout: values.close_timeout,
            heartbeat_interval: values.heartbeat_interval,
            heartbeat_timeout: values.heartbeat_timeout,
            congestion: values.congestion_name.clone(),
            send_buffer_bytes: values.send_buffer_bytes,
            receive_buffer_bytes: values.receive_buffer_bytes,
            ipc_users: values.ipc_users.clone(),
            socket_hook: self.socket_hook.clone(),
            #[cfg(feature = "rdma")]
            rdma: ringweir_engine::verbs::Preference {
                device: values.rdma_device_name.clone(),
                port: values.rdma_port,
                gid_index: values.rdma_gid_index,
            },
            #[cfg(feature = "tls")]
            tls: self.tls.clone(),
            limits: Limits {
                head_bytes: values.max_head_bytes,
                record_bytes: values.max_record_bytes,
                name_bytes: values.max_name_bytes,
                channels_per_link: values.max_channels_per_link,
                undeclared_channels: values.max_undeclared_channels,
                links: values.max_links,
                pending_handshakes: values.max_pending_handshakes,
                events: values.max_events,
                pings_per_second: values.max_pings_per_second,
            },
        })
    }
}

impl Values {
    fn check_each(&self) -> Result<(), ConfigError> {
        match KEYS.iter().find(|key| !(key.is_valid)(self)) {
            Some(key) => Err(self.refuse(key.name, (key.allowed)())),
            None => Ok(()),
        }
    }

    fn check_together(&self) -> Result<(), ConfigError> {
        if self.arena_min_bytes > self.arena_max_bytes {
            let max = show_size(self.arena_max_bytes);
            return Err(self.refuse(ARENA_MIN, format!("at most {ARENA_MAX}, which is {max}")));
        }
        if self.max_per_channel.is_some_and(|max| max < self.exclusive) {
            return Err(self.refuse(
                "taskmanager.network.memory.max-buffers-per-channel",
                format!(
                    "at least taskmanager.network.memory.buffers-per-channel, which is {}",
                    self.exclusive
                ),
            ));
        }
        if self.heartbeat_timeout <= self.heartbeat_interval {
            let interval = show_duration(self.heartbeat_interval);
            return Err(self.refuse(
                "ringweir.link.heartbeat-timeout",
                format!("longer than ringweir.link.heartbeat-interval, which is {interval}"),
            ));
        }
        if self.max_record_bytes < self.segment_bytes as u64 {
            return Err(self.refuse("ringweir.limits.record-size", self.at_least_a_segment()));
        }
        Ok(())
    }

    fn arena_segments(&self) -> Result<usize, ConfigError> {
        // Flink holds the fraction in single precision, which can tip the count by a segment.
        let fraction = f64::from(self.arena_fraction as f32);
        let share_bytes = (self.total_bytes()? as f64 * fraction) as u64;
        let bytes = share_bytes.clamp(self.arena_min_bytes, self.arena_max_bytes);
        let segment_bytes = self.segment_bytes as u64;
        match bytes / segment_bytes {
            0 => Err(self.refuse(ARENA_MIN, self.at_least_a_segment())),
            segments @ 1..=MAX_ARENA_SEGMENTS => Ok(segments as usize),
            _ => {
                let key = if bytes == self.arena_min_bytes {
                    ARENA_MIN
                } else {
                    ARENA_MAX
                };
                let most = show_size(MAX_ARENA_SEGMENTS * segment_bytes);
                Err(self.refuse(
                    key,
                    format!("at most {MAX_ARENA_SEGMENTS} segments, which is {most}"),
                ))
            }
        }
    }

    fn total_bytes(&self) -> Result<u64, ConfigError> {
        match self.total_memory {
            None => Ok(0),
            Some(TotalMemory::Bytes(bytes)) => Ok(bytes),
            Some(TotalMemory::Auto) => ringweir_engine::host::memory_limit().map_err(|error| {
                self.refuse(
                    TOTAL,
                    format!("a size, as this host's memory cannot be read: {error}"),
                )
            }),
        }
    }

    fn at_least_a_segment(&self) -> String {
        let segment = show_size(self.segment_bytes as u64);
        format!("at least taskmanager.memory.segment-size, which is {segment}")
    }

    fn refuse(&self, name: &str, allowed: String) -> ConfigError {
        let key = Key::find(name).expect("only keys of the table are refused");
        ConfigError::invalid(name, (key.show)(self), allowed)
    }
}
