//! Own the loop: each thread drives a core of its own, and nothing blocks but `poll`.
//!
//! One node writes orders in place until it is refused, and another reads them where they land.

use std::net::SocketAddr;
use std::thread;

use anyhow::{Result, ensure};
use bytes::BufMut;
use ringweir::{Config, Core, Event, Item, Node, Wait};

const ORDERS: u64 = 500_000;

fn send(address: SocketAddr) -> Result<()> {
    let mut core = Node::new(Config::default())?.core(0)?;
    let link = core.connect(address)?;
    let orders = core.partition([(link, "orders")])?;
    let mut next = 0;
    loop {
        while next < ORDERS {
            let mut slot = match core.claim(&orders, 8) {
                Ok(slot) => slot,
                // Backpressure. An event will end the poll below when there is room again.
                Err(refused) if refused.is_transient() => break,
                Err(refused) => return Err(refused.into()),
            };
            slot.put_u64_le(next);
            slot.commit();
            next += 1;
            if next == ORDERS {
                orders.finish(&mut core)?;
            }
        }
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Finished { result, .. } => result.and_then(|()| core.close(link))?,
                Event::Closed { result, .. } => return Ok(result?),
                _ => {}
            }
        }
    }
}

fn receive(mut core: Core) -> Result<u64> {
    let mut gate = core.empty_gate()?;
    let (mut received, mut closed) = (0, false);
    while !closed {
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Accepted { link, .. } => _ = gate.join(&mut core, link, "orders")?,
                Event::Closed { result, .. } => closed = result.map(|()| true)?,
                _ => {}
            }
        }
        // Reading to the end is what gives the sender its credit back.
        while let Some(item) = gate.read(&mut core)? {
            match item {
                Item::Record(order) => {
                    ensure!(*order == u64::to_le_bytes(received), "out of order");
                    received += 1;
                }
                Item::End { result, .. } => result?,
                _ => {}
            }
        }
    }
    Ok(received)
}

fn main() -> Result<()> {
    // `Config::default().cores([Cpu(2)])` would pin this thread too.
    let mut core = Node::new(Config::default())?.core(0)?;
    let address = core.listen("127.0.0.1:0")?;
    let sender = thread::spawn(move || send(address));
    let received = receive(core)?;
    sender.join().expect("the sender panicked")?;
    ensure!(received == ORDERS, "only {received} orders arrived");
    println!("{received} orders arrived in order");
    Ok(())
}
