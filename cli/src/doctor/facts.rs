//! What a configuration needs, what the host allows, and what happens when a node starts.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::{fs, thread};

use ringweir::{Config, ConfigError, Core, DriverMode, Event, Node, Plan, Wait};
use ringweir_engine::{Arena, Driver, Mode, ReactorOptions, host};

/// The bit of `CAP_IPC_LOCK`, which lifts the locked-memory limit.
const IPC_LOCK: u64 = 1 << 14;

pub(super) struct Needs {
    pub(super) arena_bytes: u64,
    pub(super) cores: usize,
    pub(super) pinned_cpus: Vec<usize>,
    pub(super) spins: bool,
    pub(super) wants_ring: bool,
    pub(super) wants_registration: bool,
    pub(super) batch_bytes: u64,
    /// The sizes of the send and the receive buffer, where they are not left to the kernel.
    pub(super) socket_bytes: [Option<u64>; 2],
}

impl Needs {
    pub(super) fn of(config: &Config) -> Result<Needs, ConfigError> {
        let plan = Plan::new(config)?;
        let entries: HashMap<_, _> = config.entries().collect();
        let size = |key| {
            parse_size::Config::new()
                .with_binary()
                .parse_size(&entries[key])
                .ok()
        };
        let cores = &entries["ringweir.cores"];
        let pinned_cpus = Vec::from_iter(cores.split(',').filter_map(|cpu| cpu.parse().ok()));
        let unpinned = cores
            .strip_suffix(" unpinned")
            .and_then(|count| count.parse().ok());
        let wants_ring = entries["ringweir.driver"] != "epoll";
        Ok(Needs {
            arena_bytes: plan.arena_segments() * plan.segment_bytes() as u64,
            cores: unpinned.unwrap_or(pinned_cpus.len()),
            pinned_cpus,
            spins: entries["ringweir.io.spin"] != "0s",
            wants_ring,
            wants_registration: wants_ring && entries["ringweir.io.register-arena"] == "true",
            batch_bytes: size("ringweir.link.batch-size").unwrap_or_default(),
            socket_bytes: [
                size("ringweir.socket.send-buffer-size"),
                size("ringweir.socket.receive-buffer-size"),
            ],
        })
    }
}

/// The outcome of starting a real node, with all of its cores.
pub(super) struct Trial {
    /// `None` if it does not start.
    pub(super) mode: Option<DriverMode>,
    /// Why it does not start, or why it stepped down.
    pub(super) reason: Option<String>,
    /// How a link over shared memory went, if the node started.
    pub(super) shared_memory: Option<Result<(), String>>,
}

impl Trial {
    pub(super) fn run(config: Config, needs: &Needs) -> Trial {
        let start = move || {
            let node = Node::new(config)?;
            // Some kernels charge the arena once for each core, so they must all exist at once.
            let cores = (0..node.core_count()).map(|index| node.core(index));
            let mut cores = cores.collect::<Result<Vec<_>, _>>()?;
            let shared_memory = link_to_itself(&mut cores[0]).map_err(|error| error.to_string());
            Ok::<_, ringweir::Error>((node.metrics(), shared_memory))
        };
        let outcome = if host::memory_limit().is_ok_and(|limit| needs.arena_bytes >= limit) {
            Err("the arena is larger than the memory, so the kernel would kill it".to_owned())
        } else {
            // Start on another thread, because taking a core pins it, and this one has yet to read its
            // allowed CPUs.
            let started = thread::spawn(start)
                .join()
                .expect("starting a node does not panic");
            started.map_err(|error| error.to_string())
        };
        match outcome {
            Ok((metrics, shared_memory)) => Trial {
                shared_memory: Some(shared_memory),
                mode: Some(metrics.driver),
                reason: metrics.step_down,
            },
            Err(reason) => Trial {
                shared_memory: None,
                mode: None,
                reason: Some(reason),
            },
        }
    }
}

/// Ends within the connect timeout.
fn link_to_itself(core: &mut Core) -> Result<(), ringweir::Error> {
    let unique = RandomState::new().hash_one(());
    let address = core.listen_on(&format!("ipc://@ringweir-doctor-{unique:x}"))?;
    core.connect(address)?;
    loop {
        match core.next_event() {
            Some(Event::Connected { .. }) => return Ok(()),
            Some(Event::Closed { result, .. }) => return result,
            Some(_) => {}
            None => core.poll(Wait::Sleep)?,
        }
    }
}

/// A figure that the host does not show is `None`, as is a limit that it does not set.
pub(super) struct Host {
    /// The mode that an arena of one page gets: what is allowed, whatever the size.
    pub(super) best_mode: Option<Mode>,
    pub(super) has_seccomp: bool,
    pub(super) io_uring_disabled: Option<u64>,
    pub(super) lockable_bytes: Option<u64>,
    pub(super) has_ipc_lock: bool,
    pub(super) memory_bytes: Option<u64>,
    /// Where the node's cores can run: the cpuset if they are pinned, else the affinity mask.
    pub(super) cpus: Vec<usize>,
    pub(super) cpu_quota: Option<f64>,
    /// The most that the kernel gives a send and a receive buffer by itself.
    pub(super) tuned_socket_bytes: [Option<u64>; 2],
    /// The most that a program can set them to.
    pub(super) settable_socket_bytes: [Option<u64>; 2],
}

impl Host {
    pub(super) fn read(needs: &Needs) -> Host {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| Some(line.strip_prefix(name)?.trim()))
        };
        let capabilities = field("CapEff:").and_then(|bits| u64::from_str_radix(bits, 16).ok());
        // Ignore CAP_IPC_LOCK in a user namespace, whose root has it and is limited all the same.
        let is_confined =
            last_number("/proc/self/uid_map").is_some_and(|users| users < u32::MAX.into());
        Host {
            // Try io_uring only if the node would, since some seccomp filters kill the caller.
            best_mode: needs.wants_ring.then(best_mode).flatten(),
            has_seccomp: field("Seccomp:").is_some_and(|mode| mode != "0"),
            io_uring_disabled: last_number("/proc/sys/kernel/io_uring_disabled"),
            lockable_bytes: host::locked_memory_limit(),
            has_ipc_lock: !is_confined && capabilities.is_some_and(|bits| bits & IPC_LOCK != 0),
            memory_bytes: host::memory_limit().ok(),
            cpus: if needs.pinned_cpus.is_empty() {
                host::allowed_cpus()
            } else {
                host::cpuset()
            },
            cpu_quota: host::cpu_quota(),
            tuned_socket_bytes: ["/proc/sys/net/ipv4/tcp_wmem", "/proc/sys/net/ipv4/tcp_rmem"]
                .map(last_number),
            settable_socket_bytes: host::socket_buffer_limits()
                .map_or([None; 2], |sizes| sizes.map(|size| Some(size as u64))),
        }
    }
}

fn best_mode() -> Option<Mode> {
    let arena = Arena::new(4096, 1, false).ok()?;
    Some(
        Driver::probe(&arena, ReactorOptions::default())
            .ok()?
            .mode(),
    )
}

fn last_number(path: &str) -> Option<u64> {
    fs::read_to_string(path)
        .ok()?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}
