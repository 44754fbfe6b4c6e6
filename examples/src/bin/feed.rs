//! One feed and three subscriber processes, over shared memory. Each quote is written once, and
//! every subscriber reads it where it was written.
//!
//! One subscriber is slow. Once it has held the feed up for the lag limit its channel ends, and the
//! other two get every quote.

use std::io::Write;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use ringweir::{Config, Dial, ErrorKind, Event, Item, Node, Wait};

const QUOTES: u64 = 20_000;
const QUOTE_BYTES: usize = 2000;
const SUBSCRIBERS: [&str; 3] = ["strategy", "logger", "slow"];
const LAG_LIMIT: Duration = Duration::from_secs(2);

fn feed() -> Result<()> {
    let node = Node::new(Config::default())?;
    let mut core = node.core(0)?;
    let address = core.listen_on(&format!("ipc://@ringweir-feed-{}", process::id()))?;
    let program = env::current_exe()?;
    let start = |name: &str| {
        Command::new(&program)
            .args([name, &address.to_string()])
            .spawn()
    };
    let subscribers = SUBSCRIBERS.map(start);

    let mut quotes = core.empty_partition()?;
    quotes.set_lag_limit(&mut core, Some(LAG_LIMIT))?;
    let (mut joined, mut sent, mut closed) = (0, 0, 0);
    while closed < SUBSCRIBERS.len() {
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            match event {
                Event::Requested { link, name, .. } => {
                    quotes.join(&mut core, link, name)?;
                    joined += 1;
                }
                Event::Closed { .. } => closed += 1,
                _ => {}
            }
        }
        while joined == SUBSCRIBERS.len() && sent < QUOTES {
            let mut slot = match core.claim(quotes.broadcast(), QUOTE_BYTES) {
                Ok(slot) => slot,
                Err(refused) if refused.is_transient() => break,
                Err(refused) => return Err(refused.into()),
            };
            while slot.remaining() > 0 {
                slot.write_all(&sent.to_le_bytes())?;
            }
            slot.commit();
            sent += 1;
            if sent == QUOTES {
                quotes.finish(&mut core)?;
            }
        }
    }
    for subscriber in subscribers {
        ensure!(subscriber?.wait()?.success(), "a subscriber failed");
    }
    let copied = node.metrics().counters.copied_bytes;
    println!("feed: {sent} quotes written once, {copied} bytes copied");
    Ok(())
}

fn subscribe(name: &str, address: &str) -> Result<()> {
    let mut core = Node::new(Config::default())?.core(0)?;
    let link = core.connect(Dial::parse(address)?)?;
    let mut quotes = core.gate([(link, "quotes")])?;
    let mut read = 0_u64;
    loop {
        core.poll(Wait::Adaptive)?;
        while let Some(event) = core.next_event() {
            if let Event::Closed { result, .. } = event {
                return Ok(result?);
            }
        }
        while let Some(item) = quotes.read(&mut core)? {
            match item {
                Item::Record(quote) => {
                    ensure!(quote.ends_with(&read.to_le_bytes()), "quote {read} changed");
                    read += 1;
                    if name == "slow" && read == 100 {
                        thread::sleep(2 * LAG_LIMIT);
                    }
                }
                Item::End { result, .. } => {
                    match result {
                        Ok(()) => println!("{name}: all {read} quotes"),
                        Err(error) if error.kind() == ErrorKind::Lagged => {
                            println!("{name}: fell behind, and was told so")
                        }
                        Err(error) => return Err(error.into()),
                    }
                    core.close(link)?;
                }
                other => bail!("this feed carries no {other:?}"),
            }
        }
    }
}

fn main() -> Result<()> {
    match &env::args().collect::<Vec<_>>()[..] {
        [_, name, address] => subscribe(name, address),
        _ => feed(),
    }
}
