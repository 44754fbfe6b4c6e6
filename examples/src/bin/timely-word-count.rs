//! timely dataflow counts words in several processes, and Ringweir carries its exchange.
//!
//! Run `timely-word-count INDEX ADDRESS...` on each host. With no arguments it starts two processes
//! on this one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::process::Command;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ringweir::Config;
use ringweir::handles::{Cores, Reader, Writer};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::{AllocatorBuilder, Hooks};
use timely::dataflow::operators::{Exchange, Inspect, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;

const TEXT: &str = concat!(
    include_str!("../../../LICENSE-APACHE"),
    include_str!("../../../LICENSE-MIT")
);
/// The times that the text is read, each as one timestamp.
const ROUNDS: u64 = 100;
/// Workers in each process.
const THREADS: usize = 2;

type Counts = BTreeMap<String, u64>;

/// A channel each way, as the socket that timely expects. It clones that for a thread that reads
/// and one that writes, so neither lock is ever contended.
#[derive(Clone)]
struct Channels(Arc<(Mutex<Reader>, Mutex<Writer>)>);

impl Read for Channels {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.0.lock().unwrap().read(buffer)
    }
}

impl Write for Channels {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.1.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.1.lock().unwrap().flush()
    }
}

impl Stream for Channels {
    fn try_clone(&self) -> io::Result<Channels> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        if nonblocking {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        if how != Shutdown::Write {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(self.0.1.lock().unwrap().finish_blocking()?)
    }
}

fn words(line: &str) -> impl Iterator<Item = String> {
    let words = line.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The same in both processes, unlike a `HashMap`'s.
fn hash(word: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(word)
}

/// Each worker reads its share of the lines, and counts the words that hash to it.
fn work(worker: &mut Worker) -> Counts {
    let counts = Rc::new(RefCell::new(Counts::new()));
    let (mut input, seen) = (InputHandle::new(), counts.clone());
    let probe = ProbeHandle::new();
    worker.dataflow::<u64, _, _>(|scope| {
        input
            .to_stream(scope)
            .container::<Vec<String>>()
            .exchange(|word| hash(word))
            .inspect(move |word| *seen.borrow_mut().entry(word.clone()).or_default() += 1)
            .probe_with(&probe);
    });
    for round in 1..=ROUNDS {
        let lines = TEXT.lines().skip(worker.index()).step_by(worker.peers());
        lines.flat_map(words).for_each(|word| input.send(word));
        input.advance_to(round);
        worker.step_or_park_while(None, || probe.less_than(&round));
    }
    counts.take()
}

/// Runs this process's workers, with a stream to each other process.
fn count(process: usize, streams: Vec<Option<Channels>>) -> Result<Counts> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(THREADS, hooks.refill.clone(), None);
    let (workers, network) =
        initialize_networking_from_sockets(local, streams, process, THREADS, hooks)?;
    let workers = workers.into_iter().map(AllocatorBuilder::Tcp).collect();
    let running = timely::execute::execute_from(workers, Box::new(network), <_>::default(), work);
    let mut counts = Counts::new();
    for share in running.map_err(|error| anyhow!(error))?.join() {
        counts.extend(share.map_err(|error| anyhow!(error))?);
    }
    Ok(counts)
}

/// What the process should have counted, worked out with no dataflow.
fn expected(process: usize, processes: usize) -> Counts {
    let mut counts = Counts::new();
    let is_ours = |word: &String| hash(word) as usize % (processes * THREADS) / THREADS == process;
    for word in words(TEXT).filter(is_ours) {
        *counts.entry(word).or_default() += ROUNDS;
    }
    counts
}

fn run(process: usize, addresses: &[String]) -> Result<()> {
    let cores = Cores::start(Config::default())?;
    let mesh = cores.mesh_blocking(addresses, process, Duration::from_secs(60))?;
    let mut streams = Vec::new();
    for (peer, link) in mesh.outgoing.iter().enumerate() {
        let open = || anyhow::Ok((link.reader("timely")?.into(), link.writer("timely")?.into()));
        let ends = (peer != process).then(open).transpose()?;
        streams.push(ends.map(Arc::new).map(Channels));
    }
    let counts = count(process, streams)?;
    cores.shutdown_blocking()?;
    ensure!(counts == expected(process, addresses.len()), "wrong counts");
    let (distinct, total) = (counts.len(), counts.values().sum::<u64>());
    println!("process {process}: {total} words, {distinct} distinct, as expected");
    Ok(())
}

fn main() -> Result<()> {
    if let [index, addresses @ ..] = &Vec::from_iter(env::args().skip(1))[..] {
        return run(index.parse()?, addresses);
    }
    let addresses = [0, 1].map(|index| format!("ipc://@timely-{}-{index}", std::process::id()));
    let mut other = Command::new(env::current_exe()?);
    let mut other = other.arg("1").args(&addresses).spawn()?;
    run(0, &addresses)?;
    ensure!(other.wait()?.success(), "process 1 failed");
    Ok(())
}
