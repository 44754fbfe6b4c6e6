//! `ringweir send`: each file on a channel of its own, all on one link.

mod outgoing;
mod reader;
mod sender;
mod snapshot;
mod source;
mod tree;

use std::io;
use std::num::NonZeroU16;
use std::path::PathBuf;

use ringweir::Dial;

use self::sender::Sender;
use self::source::Sources;
use crate::console;
use crate::failure::Failure;
use crate::node::{NodeFlags, Started, check_fit};
use crate::transfer::{Progress, Stop, WorkerCpus, address, carrier_at, descriptors_for_files};

#[derive(clap::Args)]
#[group(id = "send")]
pub(crate) struct Args {
    /// Where `ringweir recv` listens, as host:port, ipc://PATH or rdma://host:port
    #[arg(value_name = "ADDR", value_parser = address)]
    address: String,

    /// The files, each known by its base name; - is standard input, named stdin
    #[arg(value_name = "PATH", required = true)]
    files: Vec<PathBuf>,

    /// Send directories with all that is in them, and keep executable bits
    #[arg(long, short)]
    recursive: bool,

    /// How many files are open at once
    #[arg(long, value_name = "N", default_value = "64")]
    parallel: NonZeroU16,

    /// Which of the receiver's cores takes the files, counted from 0 [default: the first]
    #[arg(long, value_name = "INDEX")]
    to_core: Option<usize>,

    #[command(flatten)]
    node: NodeFlags,
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let Sources {
        list: sources,
        skipped,
    } = Sources::find(&args.files, args.recursive)?;
    let Started {
        node,
        metrics: _metrics,
        plan,
        tls,
    } = args.node.start()?;
    let carrier = carrier_at(&args.address, tls)?;
    if node.core_count() > 1 {
        console::warn("one connection runs on one core, so only the first of the cores is used");
    }
    let parallel = usize::from(args.parallel.get())
        .min(sources.len())
        .min(descriptors_for_files());
    let plan = plan.links(1).partitions(1, parallel as u32).gates(1, 1);
    let remedy = if parallel > 1 {
        ", or lower --parallel"
    } else {
        ""
    };
    check_fit(
        &plan,
        &format!("sending files {parallel} at a time"),
        remedy,
    )?;

    let mut dial = Dial::parse(&args.address)?;
    if let Some(index) = args.to_core {
        dial = dial.core(index);
    }
    let count = sources.len();
    let progress = Progress::new(sources.iter().map(|source| source.bytes).sum(), skipped);
    let stop = Stop::on_signals("send")?;
    let worker_cpus = WorkerCpus::current();
    let mut core = node.core(0)?;
    stop.register(core.waker());

    progress.begin();
    let link = core.connect(dial)?;
    let limits = sender::Limits {
        parallel,
        arena_segments: plan.arena_segments() as usize,
    };
    let outcome = Sender::new(core, link, &args.address, limits, worker_cpus, &progress)?.run(
        sources,
        args.recursive,
        &stop,
    );

    let missing = count - progress.stored() as usize;
    progress.files_failed(missing - progress.failed() as usize);
    progress.summarise(&node, carrier, "sent", args.node.common.json, io::stdout())?;
    let shortfall = format!("{missing} of {count} files did not get through");
    match outcome {
        _ if missing == 0 => Ok(()),
        Ok(()) => Err(Failure::Failed(shortfall)),
        Err(cause) => {
            console::error(cause);
            Err(Failure::Failed(shortfall))
        }
    }
}
