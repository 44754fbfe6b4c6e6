//! The one place where `send` and `recv` turn their flags into a running node.

use ringweir::metrics::MetricsServer;
use ringweir::{Config, Node, Plan};

use crate::console;
use crate::failure::Failure;
use crate::flags::Flags;
use crate::tls::TlsFlags;
use crate::transfer::host_and_port;

/// The flags of the subcommands that run a node.
#[derive(clap::Args)]
pub(crate) struct NodeFlags {
    /// Serve OpenMetrics at http://ADDR/metrics, for Prometheus and `ringweir top`
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    metrics: Option<String>,

    #[command(flatten)]
    pub(crate) common: Flags,

    #[command(flatten)]
    tls: TlsFlags,
}

pub(crate) struct Started {
    pub(crate) node: Node,
    /// Serves until it is dropped.
    pub(crate) metrics: Option<MetricsServer>,
    /// An empty plan of the node's arena, to size the work by.
    pub(crate) plan: Plan,
    /// Whether every link is under TLS.
    pub(crate) tls: bool,
}

impl NodeFlags {
    pub(crate) fn start(&self) -> Result<Started, Failure> {
        console::show_library_warnings();
        let mut config = self.common.config_over(Config::default().checksums(true))?;
        let tls = self.tls.load()?;
        if let Some(tls) = &tls {
            config = config.tls(tls.clone());
        }
        let plan = Plan::new(&config)?;
        let node = Node::new(config)?;
        Ok(Started {
            metrics: self.serve_metrics(&node)?,
            node,
            plan,
            tls: tls.is_some(),
        })
    }

    fn serve_metrics(&self, node: &Node) -> Result<Option<MetricsServer>, Failure> {
        let Some(address) = &self.metrics else {
            return Ok(None);
        };
        let server = node.serve_metrics(address).map_err(|error| {
            Failure::Failed(format!(
                "{error}. Give --metrics another address than {address}"
            ))
        })?;
        console::say(format_args!(
            "metrics at http://{}/metrics",
            server.local_address()
        ));
        Ok(Some(server))
    }
}

/// Refuses a `plan` that its arena cannot hold. `work` says what the plan is for.
pub(crate) fn check_fit(plan: &Plan, work: &str, remedy: &str) -> Result<(), Failure> {
    if plan.fits() {
        return Ok(());
    }
    let (required, arena) = (plan.least_arena_segments(), plan.arena_segments());
    let kib = required.saturating_mul(plan.segment_bytes() as u64 / 1024);
    Err(Failure::Usage(format!(
        "Insufficient number of network buffers: {work} takes {required} segments, but the arena \
         has {arena}. Raise taskmanager.memory.network.min (and .max) to {kib}kb or more{remedy}"
    )))
}
