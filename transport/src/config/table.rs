//! Every setting, once: its builder method, type, default, key and what it allows. Parsing,
//! listing and checking all go by this table.

use std::time::Duration;

use super::Config;
use super::choices::{DriverChoice, TotalMemory, ZeroCopy};
use super::cores::{Cores, CpuList};
use super::forms::{
    AUTO, Algorithm, Count, Device, Form, Fraction, OFF, OneOf, Or, PowerOfTwo, SWITCH, Size, Time,
    Total,
};
use super::keys::{first_type, table};
use super::users::{UserList, Users};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
const MICROSECOND: Duration = Duration::from_micros(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// In segments. Sums of a few windows stay far within 32 bits.
const MAX_WINDOW: u32 = 1 << 20;

const DRIVERS: OneOf<DriverChoice> = OneOf(&[
    ("auto", DriverChoice::Auto),
    ("uring", DriverChoice::Uring),
    ("epoll", DriverChoice::Epoll),
]);
const ZERO_COPY: OneOf<ZeroCopy> = OneOf(&[
    ("auto", ZeroCopy::Auto),
    ("always", ZeroCopy::Always),
    ("never", ZeroCopy::Never),
]);

/// Flink's older names, each with the key it stands for.
pub(super) const ALIASES: &[(&str, &str)] = &[
    (
        "execution.buffer-timeout",
        "execution.buffer-timeout.interval",
    ),
    (
        "taskmanager.network.memory.fraction",
        "taskmanager.memory.network.fraction",
    ),
    (
        "taskmanager.network.memory.min",
        "taskmanager.memory.network.min",
    ),
    (
        "taskmanager.network.memory.max",
        "taskmanager.memory.network.max",
    ),
    (
        "taskmanager.network.memory.exclusive-buffers-request-timeout-ms",
        "taskmanager.network.memory.buffers-request-timeout",
    ),
];

table! {
    /// The size of a segment: a power of two, the same at both ends of a link.
    pub segment_bytes: usize = 32 << 10,
        key "taskmanager.memory.segment-size", PowerOfTwo(Size(4 * KIB..=16 * MIB));

    /// The memory of which the arena is a fraction. With `None` the arena has its minimum size.
    pub total_memory: Option<TotalMemory> = None, takes impl Into<Option<TotalMemory>>,
        key "taskmanager.memory.flink.size", Or(Total, &["none"]);

    /// The arena's share of the total memory.
    pub arena_fraction: f64 = 0.1,
        key "taskmanager.memory.network.fraction", Fraction;

    /// The least size of the arena.
    pub arena_min_bytes: u64 = 64 * MIB,
        key "taskmanager.memory.network.min", Size::ANY;

    /// The greatest size of the arena.
    pub arena_max_bytes: u64 = GIB,
        key "taskmanager.memory.network.max", Size::ANY;

    /// The segments that each channel of a gate keeps for itself.
    pub exclusive: u32 = 2,
        key "taskmanager.network.memory.buffers-per-channel", Count(0..=1_u32 << 16);

    /// The segments that a gate's channels share. `None` starts at 8 and follows the need.
    pub floating: Option<u32> = None, takes impl Into<Option<u32>>,
        key "taskmanager.network.memory.floating-buffers-per-gate", Or(Count(0..=MAX_WINDOW), AUTO);

    /// The most segments that one channel holds. `None` starts at 10 and follows the need.
    pub max_per_channel: Option<u32> = None, takes impl Into<Option<u32>>,
        key "taskmanager.network.memory.max-buffers-per-channel", Or(Count(1..=MAX_WINDOW), AUTO);

    /// The credit that gathers before it is announced. `None` goes by the round trip; 1 is off.
    pub credit_batch: Option<u32> = None, takes impl Into<Option<u32>>,
        key "taskmanager.network.credit-model.batch-size", Or(Count(1..=MAX_WINDOW), AUTO);

    /// How long a new channel or link waits for the segments promised to it. While this is at its
    /// default, the wait ends after three times [`watchdog`](Self::watchdog) if stalled channels
    /// hold them.
    pub request_timeout: Duration = Duration::from_secs(30),
        key "taskmanager.network.memory.buffers-request-timeout", Time::at_least(MILLISECOND);

    /// The longest that a written record waits. With `None` it waits for a full segment or a flush.
    pub buffer_timeout: Option<Duration> = Some(Duration::ZERO), takes impl Into<Option<Duration>>,
        key "execution.buffer-timeout.interval", Or(Time::at_least(Duration::ZERO), OFF);

    /// With `false` the buffer timeout is off, whatever its value.
    pub buffer_timeout_enabled: bool = true,
        key "execution.buffer-timeout.enabled", SWITCH;

    /// Whether gates have segments sealed early, to bound the time that data spends in flight.
    pub debloat: bool = false,
        key "taskmanager.network.memory.buffer-debloat.enabled", SWITCH;

    /// The time in which a debloating gate should be able to consume what is in flight.
    pub debloat_target: Duration = Duration::from_secs(1),
        key "taskmanager.network.memory.buffer-debloat.target", Time::at_least(MILLISECOND);

    /// How often a debloating gate measures its throughput.
    pub debloat_period: Duration = Duration::from_millis(200),
        key "taskmanager.network.memory.buffer-debloat.period", Time::at_least(MILLISECOND);

    /// The number of periods over which the debloated size is averaged.
    pub debloat_samples: u32 = 20,
        key "taskmanager.network.memory.buffer-debloat.samples", Count(1..=1_u32 << 20);

    /// The least change of the debloated size that is announced.
    pub debloat_threshold_percent: u32 = 25,
        key "taskmanager.network.memory.buffer-debloat.threshold-percentages", Count(0..=100_u32);

    /// Whether an active channel gets spare credit ahead of its backlog.
    pub bonus: bool = true,
        key "ringweir.credit.bonus", SWITCH;

    /// Whether idle channels' floating credit is recalled for busy ones.
    pub lending: bool = true,
        key "ringweir.credit.lending", SWITCH;

    /// How long a channel may have a backlog and no credit before an event names the cause.
    pub watchdog: Option<Duration> = Some(Duration::from_secs(1)),
        takes impl Into<Option<Duration>>,
        key "ringweir.credit.watchdog", Or(Time::at_least(MILLISECOND), OFF);

    /// The node's cores.
    pub(super) core_set: Cores = Cores::Unpinned(1),
        key "ringweir.cores", CpuList;

    /// Which driver moves the bytes.
    pub driver: DriverChoice = DriverChoice::Auto,
        key "ringweir.driver", DRIVERS;

    /// Whether the arena is registered with io_uring.
    pub register_arena: bool = true,
        key "ringweir.io.register-arena", SWITCH;

    /// Whether it is an error to step down to a slower driver mode than was asked for.
    pub strict_driver: bool = false,
        key "ringweir.io.strict-driver", SWITCH;

    /// When io_uring sends without copying into the kernel.
    pub zero_copy: ZeroCopy = ZeroCopy::Auto,
        key "ringweir.io.zero-copy", ZERO_COPY;

    /// How long the kernel polls the network card before a core sleeps.
    pub busy_poll: Option<Duration> = None, takes impl Into<Option<Duration>>,
        key "ringweir.io.busy-poll", Or(Time(MICROSECOND..=SECOND), OFF);

    /// How long the default wait spins before it sleeps.
    pub spin: Duration = Duration::from_micros(50),
        key "ringweir.io.spin", Time::at_least(Duration::ZERO);

    /// Whether the arena asks for huge pages.
    pub huge_pages: bool = true,
        key "ringweir.memory.huge-pages", SWITCH;

    /// The most payload in one batch.
    pub batch_bytes: usize = 1 << 20,
        key "ringweir.link.batch-size", Size(4 * KIB..=GIB);

    /// The most payload in one batch while a priority channel is active, if that is less.
    pub priority_batch_bytes: usize = 192 << 10,
        key "ringweir.link.priority-batch-size", Size(4 * KIB..=GIB);

    /// The size up to which a payload rides in its batch's head, and is copied once. 0 turns that
    /// off, and with it the runs in which small records share a buffer.
    pub inline_bytes: usize = 256,
        key "ringweir.link.inline-size", Size(0..=KIB);

    /// Whether everything on a link is checksummed, and verified before it is delivered.
    pub checksums: bool = false,
        key "ringweir.link.checksums", SWITCH;

    /// How long a link that lost its connection tries to resume. With `None` it fails at once.
    pub resume_timeout: Option<Duration> = Some(Duration::from_secs(10)),
        takes impl Into<Option<Duration>>,
        key "ringweir.link.resume-timeout", Or(Time::at_least(MILLISECOND), OFF);

    /// How long a new link may take to connect.
    pub connect_timeout: Duration = Duration::from_secs(10),
        key "ringweir.link.connect-timeout", Time::at_least(MILLISECOND);

    /// How long a peer may take over its handshake.
    pub handshake_timeout: Duration = Duration::from_secs(5),
        key "ringweir.link.handshake-timeout", Time::at_least(MILLISECOND);

    /// How long a closing link may take to deliver what is queued.
    pub close_timeout: Duration = Duration::from_secs(30),
        key "ringweir.link.close-timeout", Time::at_least(MILLISECOND);

    /// How often a quiet link shows that it is alive.
    pub heartbeat_interval: Duration = Duration::from_secs(1),
        key "ringweir.link.heartbeat-interval", Time::at_least(10 * MILLISECOND);

    /// The silence after which a connection counts as lost. It must exceed the interval.
    pub heartbeat_timeout: Duration = Duration::from_secs(5),
        key "ringweir.link.heartbeat-timeout", Time::at_least(10 * MILLISECOND);

    /// The TCP congestion control. `None` leaves it to the kernel.
    pub(super) congestion_name: Option<String> = None,
        key "ringweir.socket.congestion", Or(Algorithm, AUTO);

    /// Each socket's `SO_SNDBUF`. `None` lets the kernel tune it.
    pub send_buffer_bytes: Option<usize> = None, takes impl Into<Option<usize>>,
        key "ringweir.socket.send-buffer-size", Or(Size(4 * KIB..=GIB), AUTO);

    /// Each socket's `SO_RCVBUF`. `None` lets the kernel tune it.
    pub receive_buffer_bytes: Option<usize> = None, takes impl Into<Option<usize>>,
        key "ringweir.socket.receive-buffer-size", Or(Size(4 * KIB..=GIB), AUTO);

    /// The RDMA device. `None` takes the one that has the link's local address.
    pub(super) rdma_device_name: Option<String> = None,
        key "ringweir.rdma.device", Or(Device, AUTO);

    /// The RDMA device's port. `None` takes the one that has the link's local address.
    pub rdma_port: Option<u8> = None, takes impl Into<Option<u8>>,
        key "ringweir.rdma.port", Or(Count(1..=u8::MAX), AUTO);

    /// The entry of the port's GID table. `None` takes the local address's, for RoCE v2.
    pub rdma_gid_index: Option<u8> = None, takes impl Into<Option<u8>>,
        key "ringweir.rdma.gid-index", Or(Count(0..=u8::MAX), AUTO);

    /// Whose processes are let in over shared memory.
    pub(super) ipc_users: Users = Users::Listed(Vec::new()),
        key "ringweir.ipc.allowed-users", UserList;

    /// The largest head of a batch. A head also fits one segment.
    pub max_head_bytes: usize = 64 << 10,
        key "ringweir.limits.head-size", Size(4 * KIB..=16 * MIB);

    /// The largest record: at least a segment.
    pub max_record_bytes: u64 = GIB,
        key "ringweir.limits.record-size", Size(4 * KIB..=1024 * TIB);

    /// The longest name of a channel.
    pub max_name_bytes: usize = 255,
        key "ringweir.limits.name-length", Count(1..=1024_usize);

    /// The most channels on one link.
    pub max_channels_per_link: usize = 65_536,
        key "ringweir.limits.channels-per-link", Count(1..=1_usize << 24);

    /// The most channels on one link that the peer has declared and this side has not.
    pub max_undeclared_channels: usize = 16_384,
        key "ringweir.limits.undeclared-channels", Count(1..=1_usize << 24);

    /// The most links on one core.
    pub max_links: usize = 1024,
        key "ringweir.limits.links", Count(1..=1_usize << 20);

    /// The most connections on one core that have not finished their handshake.
    pub max_pending_handshakes: usize = 1024,
        key "ringweir.limits.pending-handshakes", Count(1..=1_usize << 20);

    /// The most ordered events that wait on one channel.
    pub max_events: u32 = 64,
        key "ringweir.limits.events", Count(1..=4096_u32);

    /// The most pings that a peer may send on one link in a second.
    pub max_pings_per_second: u32 = 1000,
        key "ringweir.limits.pings-per-second", Count(1..=1_000_000_u32);
}
