//! Moves 64 B records from one process to another, and prints how many arrived in a second.
//! rate.c is the same program in C, and scripts/measure-c compares them.

use std::error::Error;
use std::time::Instant;

use ringweir::{Config, Core, Dial, Event, Item, Node, Wait};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const WORDS: u64 = 8;

/// Polls once, and returns whether the link has closed.
fn turn(core: &mut Core, mut on_event: impl FnMut(&mut Core, Event) -> Result) -> Result<bool> {
    core.poll(Wait::Spin)?;
    while let Some(event) = core.next_event() {
        match event {
            Event::Closed { result, .. } => return Ok(result.map(|()| true)?),
            event => on_event(core, event)?,
        }
    }
    Ok(false)
}

fn send(core: &mut Core, address: &str, channels: usize, records: u64) -> Result {
    let link = core.connect(Dial::parse(address)?)?;
    let partition = core.partition((0..channels).map(|name| (link, name.to_string())))?;
    let (mut sent, mut next) = (0, 0);
    while sent < records {
        match core.claim(partition.channels()[next], 8 * WORDS as usize) {
            Ok(mut slot) => {
                let words = slot.raw_spare()[..8 * WORDS as usize].chunks_exact_mut(8);
                (words.zip(sent..)).for_each(|(word, n)| word.copy_from_slice(&n.to_ne_bytes()));
                slot.advance(8 * WORDS as usize);
                slot.commit();
                sent += 1;
                next = if next + 1 == channels { 0 } else { next + 1 };
            }
            Err(refused) if refused.is_transient() => _ = turn(core, |_, _| Ok(()))?,
            Err(refused) => return Err(refused.into()),
        }
    }
    partition.finish(core)?;
    core.close(link)?;
    while !turn(core, |_, _| Ok(()))? {}
    Ok(())
}

fn receive(core: &mut Core, address: &str, records: u64) -> Result {
    println!("listening on {}", core.listen_on(address)?);
    let (mut gate, mut start) = (core.empty_gate()?, Instant::now());
    let (mut received, mut sum, mut closed) = (0, 0_u64, false);
    while !closed {
        closed = turn(core, |core, event| {
            if let Event::Offered { link, name, .. } = event {
                gate.join(core, link, name)?;
                start = Instant::now();
            }
            Ok(())
        })?;
        while let Some(item) = gate.read(core)? {
            if let Item::Record(record) = item {
                let record: &[u8; 8 * WORDS as usize] = record.as_bytes().try_into()?;
                let words = record.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
                sum = words.fold(sum, u64::wrapping_add);
                received += 1;
            }
        }
    }
    if received != records || sum != WORDS / 2 * records * (records + WORDS - 2) {
        return Err("records were lost or changed".into());
    }
    println!("{:.0}", records as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [role, address, cpu, channels, records] = &arguments[..] else {
        return Err("usage: rate send|receive ADDRESS CPU CHANNELS RECORDS".into());
    };
    let mut core = Node::new(Config::default().set("ringweir.cores", cpu)?)?.core(0)?;
    match role == "send" {
        true => send(&mut core, address, channels.parse()?, records.parse()?),
        false => receive(&mut core, address, records.parse()?),
    }
}
