//! A shuffle among four cores of one node, with aligned barriers for consistent snapshots.
//!
//! Every core sends each key to the core that owns it, and ends each epoch with a barrier.

use std::collections::HashMap;
use std::thread;

use anyhow::{Result, ensure};
use ringweir::{Config, Event, Item, Node, Wait};

const CORES: usize = 4;
const KEYS: i32 = 10_000;
const EPOCHS: u64 = 10;

/// Runs one core, and returns the number of keys that it owns.
fn work(node: &Node, index: usize) -> Result<usize> {
    let mut core = node.core(index)?;
    // Every core lists its links in the same order, so all agree on who owns a key.
    let links = (0..CORES).map(|peer| core.connect_local(peer));
    let links = links.collect::<Result<Vec<_>, _>>()?;
    let output = core.partition(links.iter().map(|link| (*link, "keys")))?;
    let mut input = core.empty_gate()?;

    let mut counts = HashMap::<i32, u64>::new();
    let (mut epoch, mut key, mut snapshots) = (1, 0, 0);
    let (mut accepted, mut closed) = (0, 0);
    while closed < 2 * CORES {
        while epoch <= EPOCHS {
            let written = if key < KEYS {
                core.send(output.by_key(key), &key.to_le_bytes())
            } else {
                output.barrier(&mut core, epoch)
            };
            match written {
                Ok(()) if key < KEYS => key += 1,
                Ok(()) => (epoch, key) = (epoch + 1, 0),
                // When refused, go on to read: the slow core may itself be waiting for this one.
                Err(refused) if refused.is_transient() => break,
                Err(refused) => return Err(refused.into()),
            }
            if epoch > EPOCHS {
                output.finish(&mut core)?;
            }
        }
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Accepted { link, .. } => {
                    input.join(&mut core, link, "keys")?;
                    accepted += 1;
                }
                Event::Finished {
                    channel, result, ..
                } => {
                    let peer = output.channels().iter().position(|ours| *ours == channel);
                    result.and_then(|()| core.close(links[peer.expect("one of ours")]))?;
                }
                Event::Closed { result, .. } => closed += result.map(|()| 1)?,
                _ => {}
            }
        }
        // A barrier aligns over the channels that the gate has, so reading waits for all of them.
        while accepted == CORES
            && let Some(item) = input.read(&mut core)?
        {
            match item {
                Item::Record(record) => {
                    let key = i32::from_le_bytes(record[..].try_into()?);
                    *counts.entry(key).or_default() += 1;
                }
                Item::BarrierAligned(epoch) => {
                    // All that came before the barrier is counted, and nothing from after it.
                    let exact = counts.values().all(|count| *count == epoch * CORES as u64);
                    ensure!(exact, "the snapshot of epoch {epoch} is not consistent");
                    snapshots += 1;
                    input.resume_barrier(&mut core)?;
                }
                Item::End { result, .. } => result?,
                _ => {}
            }
        }
    }
    ensure!(snapshots == EPOCHS, "only {snapshots} barriers aligned");
    Ok(counts.len())
}

fn main() -> Result<()> {
    // `.cores([Cpu(2), Cpu(3), ...])` would pin each core to a CPU.
    let node = &Node::new(Config::default().unpinned_cores(CORES))?;
    let owned = thread::scope(|scope| {
        let cores: [_; CORES] = std::array::from_fn(|index| scope.spawn(move || work(node, index)));
        let results = cores.map(|core| core.join().expect("a core panicked"));
        results.into_iter().collect::<Result<Vec<_>>>()
    })?;
    ensure!(
        owned.iter().sum::<usize>() == KEYS as usize,
        "keys were lost"
    );
    println!("{EPOCHS} consistent snapshots on {CORES} cores, which own {owned:?} keys");
    Ok(())
}
