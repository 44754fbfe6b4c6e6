//! A shuffle among processes, with aligned barriers for consistent snapshots.
//!
//! Every node sends each key to the node that owns it, and ends each epoch with a barrier. Run
//! `shuffle INDEX ADDRESS...` on each host. With no arguments it starts three nodes on this one.

use std::collections::HashMap;
use std::process::{self, Command};
use std::{env, time::Duration};

use anyhow::{Result, ensure};
use ringweir::{Config, Event, Item, Node, Wait};

const KEYS: i32 = 10_000;
const EPOCHS: u64 = 10;

fn shuffle(index: usize, addresses: &[String]) -> Result<()> {
    let (mut core, nodes) = (Node::new(Config::default())?.core(0)?, addresses.len());
    let mesh = core.mesh(addresses, index, Duration::from_secs(60))?;
    // Every node lists its links in the same order, so all agree on who owns a key.
    let output = core.partition(mesh.outgoing.iter().map(|link| (*link, "keys")))?;
    let mut input = core.gate(mesh.incoming.iter().map(|link| (*link, "keys")))?;

    let mut counts = HashMap::<i32, u64>::new();
    let (mut epoch, mut key, mut snapshots, mut ended, mut closed) = (1, 0, 0, 0, 0);
    // There is a link for each peer, and the one to itself has both its ends here.
    while closed < nodes + 1 {
        while epoch <= EPOCHS {
            let written = match key {
                KEYS => output.barrier(&mut core, epoch),
                _ => core.send(output.by_key(key), &key.to_le_bytes()),
            };
            match written {
                Ok(()) if key < KEYS => key += 1,
                Ok(()) => (epoch, key) = (epoch + 1, 0),
                // When refused, go on to read: the slow node may itself be waiting for this one.
                Err(refused) if refused.is_transient() => break,
                Err(refused) => return Err(refused.into()),
            }
            if epoch > EPOCHS {
                output.finish(&mut core)?;
            }
        }
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            if let Event::Closed { result, .. } = event {
                closed += result.map(|()| 1)?;
            }
        }
        while let Some(item) = input.read(&mut core)? {
            match item {
                Item::Record(record) => {
                    let key = i32::from_le_bytes(record[..].try_into()?);
                    *counts.entry(key).or_default() += 1;
                }
                Item::BarrierAligned(epoch) => {
                    // All that came before the barrier is counted, and nothing from after it.
                    let exact = counts.values().all(|count| *count == epoch * nodes as u64);
                    ensure!(exact, "the snapshot of epoch {epoch} is not consistent");
                    snapshots += 1;
                    input.resume_barrier(&mut core)?;
                }
                Item::End { result, .. } => ended += result.map(|()| 1)?,
                _ => {}
            }
        }
        if ended == nodes {
            mesh.outgoing.iter().try_for_each(|it| core.close(*it))?;
        }
    }
    let keys = counts.len();
    println!("{snapshots} consistent snapshots on node {index}, which owns {keys} keys");
    Ok(())
}

fn main() -> Result<()> {
    if let [index, addresses @ ..] = &Vec::from_iter(env::args().skip(1))[..] {
        return shuffle(index.parse()?, addresses);
    }
    let addresses = [0, 1, 2].map(|node| format!("ipc://@shuffle-{}-{node}", process::id()));
    let exe = env::current_exe()?;
    let others = ["1", "2"].map(|index| Command::new(&exe).arg(index).args(&addresses).spawn());
    shuffle(0, &addresses)?;
    for other in others {
        ensure!(other?.wait()?.success(), "a node failed");
    }
    Ok(())
}
