//! A relay that sends records on from the segments in which they landed, with no copy.
//!
//! A forwarded record holds its upstream credit until it has arrived, so a slow sink slows the
//! source, and the relay needs no queue of its own.

use std::net::SocketAddr;
use std::thread;

use anyhow::{Result, bail, ensure};
use ringweir::handles::{Cores, Message};
use ringweir::{Config, Event, Item, Node, Wait};

const RECORDS: usize = 20_000;

fn relay(node: &Node, source: SocketAddr, sink: SocketAddr) -> Result<()> {
    let mut core = node.core(0)?;
    let (upstream, downstream) = (core.connect(source)?, core.connect(sink)?);
    let mut input = core.gate([(upstream, "feed")])?;
    let output = core.partition([(downstream, "feed")])?;
    let (mut waiting, mut closed) = (None, 0);
    while closed < 2 {
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Finished { result, .. } => result.and_then(|()| core.close(downstream))?,
                Event::Closed { result, .. } => closed += result.map(|()| 1)?,
                _ => {}
            }
        }
        loop {
            if let Some(record) = &waiting {
                match core.forward(&output, record) {
                    Ok(()) => waiting = None,
                    Err(refused) if refused.is_transient() => break,
                    Err(refused) => return Err(refused.into()),
                }
            }
            match input.read(&mut core)? {
                Some(Item::Record(record)) => waiting = Some(record.retain()),
                // Only a clean end is passed on as one. An error drops `output`, which breaks it.
                Some(Item::End { result, .. }) => result.and_then(|()| output.finish(&mut core))?,
                Some(other) => bail!("this relay carries no {other:?}"),
                None => break,
            }
        }
    }
    Ok(())
}

/// Longer than `ringweir.link.inline-size`, up to which a payload is copied into its batch's head.
fn record(number: usize) -> Vec<u8> {
    number.to_le_bytes().repeat(64 + number % 256)
}

fn source(cores: &Cores) -> Result<()> {
    let mut feed = cores.accept_blocking()?.writer("feed")?;
    (0..RECORDS).try_for_each(|number| feed.send_blocking(&record(number)))?;
    Ok(feed.finish_blocking()?)
}

fn sink(cores: &Cores) -> Result<usize> {
    let (mut feed, mut received) = (cores.accept_blocking()?.reader("feed")?, 0);
    while let Some(Message::Record(bytes)) = feed.recv_ref_blocking()? {
        ensure!(bytes == record(received), "record {received} changed");
        received += 1;
    }
    Ok(received)
}

fn main() -> Result<()> {
    let (first, last) = (
        Cores::start(Config::default())?,
        Cores::start(Config::default())?,
    );
    let (from, to) = (first.listen("127.0.0.1:0")?, last.listen("127.0.0.1:0")?);
    let sent = thread::spawn(move || source(&first));
    let received = thread::spawn(move || sink(&last));
    let node = Node::new(Config::default())?;
    relay(&node, from, to)?;
    sent.join().expect("the source panicked")?;
    let received = received.join().expect("the sink panicked")?;
    let copied = node.metrics().counters.copied_bytes;
    ensure!(received == RECORDS, "only {received} records arrived");
    ensure!(copied == 0, "the relay copied {copied} bytes");
    println!("{received} records relayed, {copied} bytes copied");
    Ok(())
}
