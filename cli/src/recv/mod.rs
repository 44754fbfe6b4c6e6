//! `ringweir recv`: each channel that a sender offers becomes a file.

mod capacity;
mod directory;
mod incoming;
mod peer;
mod rate_limit;
mod receiver;
mod shared;
mod writer;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, iter, thread};

use ringweir::{Address, Node};

use self::capacity::Capacity;
use self::receiver::Receiver;
use self::shared::Shared;
use self::writer::Output;
use crate::console;
use crate::failure::Failure;
use crate::node::{NodeFlags, Started};
use crate::transfer::{Progress, Stop, WorkerCpus, address, carrier_at};

#[derive(clap::Args)]
#[group(id = "recv")]
pub(crate) struct Args {
    /// Where to listen, as host:port, ipc://PATH or rdma://host:port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: String,

    /// The directory for the files, made if it is missing; - writes one file to standard output
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// End after the first sender
    #[arg(long)]
    once: bool,

    /// Replace files that exist
    #[arg(long)]
    force: bool,

    /// Consume the file NAME at RATE bytes a second, such as 0 or 1mb; may be repeated
    #[arg(long, value_name = "NAME=RATE", value_parser = name_and_rate)]
    limit: Vec<(PathBuf, u64)>,

    #[command(flatten)]
    node: NodeFlags,
}

fn name_and_rate(text: &str) -> Result<(PathBuf, u64), &'static str> {
    let sizes = parse_size::Config::new().with_binary();
    text.rsplit_once('=')
        .and_then(|(name, rate)| Some((name.into(), sizes.parse_size(rate.trim()).ok()?)))
        .ok_or("write NAME=RATE with the rate in bytes a second, such as big.iso=1mb or big.iso=0")
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    let Started {
        node,
        metrics: _metrics,
        plan,
        tls,
    } = args.node.start()?;
    let carrier = carrier_at(&args.listen, tls)?;
    let output = Arc::new(Output::open(&args.out, args.force)?);
    let is_stream = output.is_stream();
    let once = args.once || is_stream;
    let shared = Shared {
        capacity: Capacity::new(plan, once)?,
        output,
        limits: args.limit.iter().cloned().collect(),
        once,
        stop: Stop::on_signals("recv")?,
        progress: Progress::new(None, 0),
        worker_cpus: WorkerCpus::current(),
        broken: AtomicBool::new(false),
    };
    serve(&node, &shared, &args.listen, tls)?;

    let progress = &shared.progress;
    let json = args.node.common.json;
    match is_stream {
        true => progress.summarise(&node, carrier, "received", json, io::stderr())?,
        false => progress.summarise(&node, carrier, "received", json, io::stdout())?,
    }
    let broken = shared.broken.load(Ordering::Relaxed);
    if progress.failed() > 0 && (once || broken) {
        let (failed, all) = (progress.failed(), progress.failed() + progress.stored());
        Err(Failure::Failed(format!(
            "{failed} of {all} files that were offered did not get through"
        )))
    } else if broken {
        Err(Failure::Failed(
            "a sender's link broke, so it may have had more files".into(),
        ))
    } else if once && !progress.has_begun() {
        Err(Failure::Failed("stopped before a sender came".into()))
    } else if is_stream && progress.stored() == 0 {
        Err(Failure::Failed("no whole file was written".into()))
    } else {
        Ok(())
    }
}

/// Runs the cores until one of them fails or there is a request to stop. The first listens for all.
fn serve(node: &Node, shared: &Shared, address: &str, tls: bool) -> Result<(), Failure> {
    // Nothing is sent here: each of the other cores hangs up once it runs, or has failed to.
    let (starting, started) = mpsc::channel::<Infallible>();
    thread::scope(|scope| {
        let spawn = |(index, starting)| {
            scope.spawn(move || {
                let core = node.core(index).inspect_err(|error| shared.stop_for(error));
                drop(starting);
                Receiver::run(core?, shared)
            })
        };
        let others: Vec<_> = (1..node.core_count())
            .zip(iter::repeat(starting))
            .map(spawn)
            .collect();
        let _ = started.recv();
        let first = || {
            let mut core = node.core(0)?;
            if shared.stop.reason().is_none() {
                announce(&core.listen_on(address)?, tls);
            }
            Receiver::run(core, shared)
        };
        let first = first().inspect_err(|error| shared.stop_for(error));
        let others = others
            .into_iter()
            .map(|core| core.join().expect("a core panicked"));
        Ok(others.fold(first, Result::and)?)
    })
}

fn announce(address: &Address, tls: bool) {
    console::say(format_args!("listening on {address}"));
    if let Address::Tcp(bound) | Address::Rdma(bound) = address
        && !tls
        && !bound.ip().to_canonical().is_loopback()
    {
        let remedy = match address {
            Address::Rdma(_) => "TLS does not cover RDMA, so use it on a network that you trust",
            _ => "Give --tls-cert, --tls-key and --tls-ca, or listen on 127.0.0.1",
        };
        console::warn(format_args!(
            "there is no TLS: whoever reaches {address} can write files here, and the network \
             can read them. {remedy}"
        ));
    }
}
