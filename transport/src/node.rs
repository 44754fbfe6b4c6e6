//! A node: the arena, and the little else that its cores share.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringweir_engine::{Arena, Driver, Mode, Pools, Reactor, ReactorOptions, host};

use crate::config::Settings;
use crate::connection::{Connections, CoreSlots};
use crate::error::Cause;
use crate::io::{Io, Kernel, random_token};
use crate::metrics::Metrics;
#[cfg(feature = "prometheus")]
use crate::metrics::MetricsServer;
use crate::metrics::counters::CoreCells;
use crate::metrics::registry::Registry;
use crate::policy::hold_back::{HoldBack, SKIP_TICKS};
use crate::protocol::{Context, Protocol};
use crate::time::Time;
use crate::wire::hello::Token;
use crate::{Config, Core, CoreIndex, DriverChoice, DriverMode, Error, ErrorKind, ZeroCopy};

/// One arena of segments, and the cores that share it. Clones are the same node.
///
/// The memory is mapped until the last clone, core and retained record is gone.
#[derive(Clone)]
pub struct Node {
    state: Arc<NodeState>,
    driver: Driver,
    started: u64,
    spin: Duration,
    #[cfg(feature = "tls")]
    tls: Option<crate::io::CurrentTls>,
    #[cfg(feature = "rdma")]
    devices: Arc<ringweir_engine::verbs::Devices>,
}

/// What a node's cores share, apart from their driver. The simulator makes one with no [`Node`].
pub(crate) struct NodeState {
    /// Tells a restarted node from the one that was there before.
    pub(crate) id: Token,
    pub(crate) settings: Arc<Settings>,
    pub(crate) arena: Arena,
    pub(crate) registry: Arc<Registry>,
    pub(crate) slots: CoreSlots,
    /// The first core whose own ring fell short of the node's probe, and why.
    late_step_down: OnceLock<(Mode, String)>,
}

/// Where the cores may run, which decides the arena's NUMA nodes. The caller's own CPUs count only
/// if some core is not pinned.
fn cpus_of_cores(settings: &Settings) -> Vec<usize> {
    let pinned = settings.cores.iter().map(|cpu| Some(cpu.as_ref()?.0));
    let pinned: Option<_> = pinned.collect();
    pinned.unwrap_or_else(host::allowed_cpus)
}

impl NodeState {
    pub(crate) fn new(settings: Settings, id: Token) -> Result<Arc<NodeState>, Error> {
        let arena = Arena::for_cpus(
            settings.segment_bytes,
            settings.arena_segments,
            settings.huge_pages,
            &cpus_of_cores(&settings),
        )
        .map_err(|error| refused(&error, error.raw_os_error()))?;
        Ok(Arc::new(NodeState {
            id,
            slots: CoreSlots::new(settings.cores.len())?,
            settings: Arc::new(settings),
            arena,
            registry: Arc::default(),
            late_step_down: OnceLock::new(),
        }))
    }

    pub(crate) fn metrics(&self, now: Time, mode: DriverMode, step_down: Option<&str>) -> Metrics {
        let cores = self.slots.iter().map(|slot| &*slot.counters);
        Metrics::collect(&self.arena, &self.registry, cores, now, mode, step_down)
    }

    pub(crate) fn core(
        &self,
        index: CoreIndex,
        io: Box<dyn Io>,
        spin: Duration,
        hold_back: HoldBack,
    ) -> Core {
        let slot = &self.slots[index];
        let protocol = Protocol::new(Context::new(
            index,
            io.now(),
            self.settings.clone(),
            slot.counters.clone(),
            self.registry.clone(),
            Pools::new(&self.arena, slot.mailbox.waker().clone()),
        ));
        let connections = Connections::new(io, &protocol, self.id, &self.slots);
        Core::new(connections, protocol, self.slots.clone(), spin, hold_back)
    }
}

/// The engine's messages are whole: each has its cause and its remedy.
fn refused(message: &dyn fmt::Display, errno: Option<i32>) -> Error {
    Cause::new(message, errno).error(ErrorKind::Host, message.to_string())
}

fn reactor_options(settings: &Settings) -> ReactorOptions {
    let best = match settings.driver {
        DriverChoice::Epoll => Mode::Epoll,
        _ if settings.register_arena => Mode::UringRegistered,
        _ => Mode::UringUnregistered,
    };
    let worst = match settings.driver {
        _ if settings.strict_driver => best,
        DriverChoice::Uring => Mode::UringUnregistered,
        _ => Mode::Epoll,
    };
    let zero_copy = match settings.zero_copy {
        ZeroCopy::Auto => ringweir_engine::ZeroCopy::Auto,
        ZeroCopy::Always => ringweir_engine::ZeroCopy::Always,
        ZeroCopy::Never => ringweir_engine::ZeroCopy::Never,
    };
    ReactorOptions {
        best,
        worst,
        zero_copy,
        busy_poll: settings.busy_poll,
        ..ReactorOptions::default()
    }
}

/// Spinning needs a CPU that nothing else waits for, and time that a quota will not take back.
fn affordable_spin(settings: &Settings, cpus: usize, quota: Option<f64>) -> Duration {
    let has_cpu = cpus > 1 || settings.cores.iter().all(Option::is_some);
    let has_time = quota.is_none_or(|quota| quota >= (settings.cores.len() + 1) as f64);
    if has_cpu && has_time {
        settings.spin
    } else {
        Duration::ZERO
    }
}

/// A warning for each configured socket buffer that is over the kernel's `limits` for sending and
/// receiving. The kernel would cut it down in silence, and no longer tune it.
fn socket_buffer_warnings(settings: &Settings, limits: [usize; 2]) -> Vec<String> {
    let sides = [
        ("send", "wmem", settings.send_buffer_bytes),
        ("receive", "rmem", settings.receive_buffer_bytes),
    ];
    let warnings = sides.into_iter().zip(limits).filter_map(|((side, sysctl, asked), limit)| {
        let asked = asked.filter(|&asked| asked > limit)?;
        Some(format!(
            "ringweir.socket.{side}-buffer-size is {asked} bytes, but the kernel grants only {limit}. \
             Raise the sysctl net.core.{sysctl}_max, or set the key to auto"
        ))
    });
    warnings.collect()
}

impl Node {
    /// Maps the arena, faults it in, and finds the best driver mode that the host allows.
    ///
    /// # Errors
    /// If a setting is not allowed, or the host refuses the memory or the driver that was demanded.
    pub fn new(config: Config) -> Result<Node, Error> {
        let settings = config.resolve()?;
        let options = reactor_options(&settings);
        if settings
            .send_buffer_bytes
            .or(settings.receive_buffer_bytes)
            .is_some()
            && let Ok(limits) = host::socket_buffer_limits()
        {
            for warning in socket_buffer_warnings(&settings, limits) {
                tracing::warn!("{warning}");
            }
        }
        let spin = affordable_spin(&settings, host::allowed_cpus().len(), host::cpu_quota());
        let state = NodeState::new(
            settings,
            random_token().map_err(|error| Error::host("name the node", error))?,
        )?;
        let driver = Driver::probe(&state.arena, options)
            .map_err(|error| refused(&error, error.raw_os_error()))?;
        if let Some(cause) = driver.step_down() {
            tracing::warn!("running on {}: {cause}", DriverMode::of(driver.mode()));
        }
        Ok(Node {
            #[cfg(feature = "tls")]
            tls: (state
                .settings
                .tls
                .as_ref()
                .map(crate::io::CurrentTls::watch))
            .transpose()
            .map_err(|error| Error::host("start a thread to watch the TLS files", error))?,
            #[cfg(feature = "rdma")]
            devices: Arc::new(ringweir_engine::verbs::Devices::new(
                state.arena.clone(),
                state.settings.rdma.clone(),
            )),
            state,
            driver,
            started: host::monotonic_nanos(),
            spin,
        })
    }

    /// Makes the calling thread one of the node's cores, and pins it if the configuration names a
    /// CPU for that core.
    ///
    /// # Errors
    /// If there is no such core, a thread has it already, or the CPU is outside the cpuset.
    pub fn core(&self, index: impl Into<CoreIndex>) -> Result<Core, Error> {
        let index = index.into();
        let slot = self.state.slots.get(index)?;
        if slot.taken.swap(true, Ordering::Acquire) {
            return Err(Error::usage(format!(
                "core {index} is in use. Drop it first, or take another"
            )));
        }
        let kernel = self
            .prepare_thread(index)
            .inspect_err(|_| slot.taken.store(false, Ordering::Release))?;
        let hold_back = HoldBack::new(SKIP_TICKS);
        Ok(self.state.core(
            index,
            self.io(kernel, slot.counters.clone()),
            self.spin,
            hold_back,
        ))
    }

    fn io(&self, kernel: Kernel, _counters: Arc<CoreCells>) -> Box<dyn Io> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Box::new(crate::io::Encrypted::new(kernel, tls.clone()));
        }
        #[cfg(feature = "rdma")]
        let kernel = crate::io::Rdma::new(kernel, self.devices.clone(), _counters);
        Box::new(kernel)
    }

    fn prepare_thread(&self, index: CoreIndex) -> Result<Kernel, Error> {
        if let Some(cpu) = self.state.settings.cores[index.0] {
            host::pin_to(cpu.0).map_err(|error| refused(&error, None))?;
        }
        let waker = self.state.slots[index].mailbox.waker().clone();
        let reactor = Reactor::new(&self.driver, waker)
            .map_err(|error| refused(&error, error.raw_os_error()))?;
        if let Some(cause) = reactor
            .step_down()
            .filter(|_| reactor.mode() != self.driver.mode())
            && self
                .state
                .late_step_down
                .set((reactor.mode(), cause.to_owned()))
                .is_ok()
        {
            tracing::warn!(
                "core {index} runs on {}: {cause}",
                DriverMode::of(reactor.mode())
            );
        }
        Ok(Kernel::new(
            reactor,
            self.state.settings.clone(),
            self.started,
        ))
    }

    /// How many cores the node has.
    pub fn core_count(&self) -> usize {
        self.state.slots.len()
    }

    /// The node's figures now. Taking them never stops a core.
    pub fn metrics(&self) -> Metrics {
        let (mode, step_down) = match self.state.late_step_down.get() {
            Some((mode, cause)) => (*mode, Some(cause.as_str())),
            None => (self.driver.mode(), self.driver.step_down()),
        };
        let now = Time(host::monotonic_nanos() - self.started);
        self.state.metrics(now, DriverMode::of(mode), step_down)
    }

    /// Serves [`Metrics::to_openmetrics`] at `/metrics`, until the server is dropped. Needs the
    /// cargo feature `prometheus`.
    ///
    /// The server has one thread, which runs on the calling thread's CPUs: start it before
    /// [`Node::core`] pins that thread. It has no TLS and asks for no password, and the page shows
    /// channel names and peers' addresses.
    ///
    /// ```
    /// let node = ringweir::Node::new(ringweir::Config::default())?;
    /// let server = node.serve_metrics("127.0.0.1:0")?;
    /// println!("http://{}/metrics", server.local_address());
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the address cannot be resolved or bound, or the host refuses a thread.
    #[cfg(feature = "prometheus")]
    pub fn serve_metrics(
        &self,
        address: impl std::net::ToSocketAddrs,
    ) -> Result<MetricsServer, Error> {
        let node = self.clone();
        MetricsServer::bind(address, move || node.metrics())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("cores", &self.core_count())
            .field("driver", &self.driver.mode())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_socket_buffer_that_the_kernel_cuts_down_is_warned_of() {
        let config = Config::default()
            .send_buffer_bytes(65_536)
            .receive_buffer_bytes(65_537);

        let warnings = socket_buffer_warnings(&config.resolve().unwrap(), [65_536; 2]);

        let [warning] = &warnings[..] else {
            panic!("{warnings:?}")
        };
        assert!(warning.contains("receive-buffer-size is 65537") && warning.contains("rmem_max"));
    }

    #[test]
    fn the_arena_lies_near_the_pinned_cores_and_not_near_the_caller() {
        let cpus = |config: Config| cpus_of_cores(&config.resolve().unwrap());
        assert_eq!(
            cpus(Config::default().cores([70, 71].map(crate::Cpu))),
            [70, 71]
        );
        assert_eq!(cpus(Config::default()), host::allowed_cpus());
    }

    #[test]
    fn a_core_spins_only_with_a_cpu_and_a_quota_to_spare() {
        let settings = Config::default().resolve().unwrap();
        let spins = |cpus, quota| !affordable_spin(&settings, cpus, quota).is_zero();
        assert!(spins(8, None) && spins(8, Some(2.0)));
        assert!(!spins(8, Some(1.5)) && !spins(1, None));
    }
}
