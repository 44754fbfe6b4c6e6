//! A core inside an epoll loop that was there first. The loop watches one more descriptor.
//!
//! It ships a log from a Unix socket to a collector, and reads only as fast as that takes it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write, read_to_string};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use ringweir::handles::Cores;
use ringweir::{Config, Event, Node, Refused, Wait};

fn ship(mut log: UnixStream, collector: SocketAddr) -> Result<()> {
    let mut core = Node::new(Config::default())?.core(0)?;
    let link = core.connect(collector)?;
    let output = core.partition([(link, "log")])?;

    log.set_nonblocking(true)?;
    let (mut epoll, mut ready) = (Poll::new()?, Events::with_capacity(8));
    for (token, fd) in [(0, log.as_raw_fd()), (1, core.as_fd().as_raw_fd())] {
        let registry = epoll.registry();
        registry.register(&mut SourceFd(&fd), Token(token), Interest::READABLE)?;
    }
    loop {
        // Call this last before sleeping: it sends what was written, and returns a timeout.
        match epoll.poll(&mut ready, core.prepare_to_wait()?) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => outcome?,
        }
        // Poll the core first after sleeping, whatever woke the loop.
        core.poll(Wait::Spin)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Finished { result, .. } => result.and_then(|()| core.close(link))?,
                Event::Closed { result, .. } => return Ok(result?),
                _ => {}
            }
        }
        // The loop's own work. While the channel is full, the log waits in its socket.
        loop {
            let mut slot = match core.claim(&output, 4096) {
                Ok(slot) => slot,
                Err(refused) if refused.is_transient() || refused == Refused::Ended => break,
                Err(refused) => return Err(refused.into()),
            };
            match log.read(slot.raw_spare()) {
                Ok(0) => output.finish(&mut core)?,
                Ok(len) => {
                    slot.advance(len);
                    slot.commit();
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn text() -> String {
    (0..500_000).map(|n| format!("line {n}\n")).collect()
}

/// The other process.
fn collect() -> Result<()> {
    let cores = Cores::start(Config::default())?;
    println!("{}", cores.listen("127.0.0.1:0")?);
    let link = cores.accept_blocking()?;
    let collected = read_to_string(link.reader("log")?)?;
    ensure!(collected == text(), "the log changed on its way");
    Ok(link.closed_blocking()?)
}

fn main() -> Result<()> {
    if env::args().nth(1).is_some() {
        return collect();
    }
    let mut command = Command::new(env::current_exe()?);
    let mut collector = command.arg("collect").stdout(Stdio::piped()).spawn()?;
    let mut address = String::new();
    BufReader::new(collector.stdout.take().context("no pipe")?).read_line(&mut address)?;

    let (mut application, log) = UnixStream::pair()?;
    thread::spawn(move || application.write_all(text().as_bytes()));
    ship(log, address.trim().parse()?)?;
    ensure!(collector.wait()?.success(), "the collector failed");
    println!("{} bytes of log arrived unchanged", text().len());
    Ok(())
}
