//! A feed that waits for no subscriber: a slow one is told what it missed, and any may restart.
//!
//! ```sh
//! fan-out publish 127.0.0.1:7000        # ends at the end of its input: Ctrl-D
//! fan-out subscribe 127.0.0.1:7000
//! fan-out subscribe 127.0.0.1:7000 1ms  # spends this long on each tick
//! ```

use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use ringweir::handles::{Cores, Link, Message};
use ringweir::{ChannelEvent, Config, Dial};

fn publish(cores: &Cores, address: &str) -> Result<()> {
    let mut ticks = cores.publisher()?;
    println!("publishing on {}", cores.listen_on(address)?);
    let (acceptor, subscribers) = (cores.clone(), ticks.subscribers().clone());
    thread::spawn(move || {
        while let Ok(link) = acceptor.accept_blocking() {
            if let Err(error) = subscribers.add(&link, "ticks") {
                link.abort(&error.to_string());
            }
        }
    });

    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let (mut tick, mut number) = ([0; 1000], 0_u64);
    while !input.is_finished() {
        tick[..8].copy_from_slice(&number.to_le_bytes());
        ticks.send_blocking(&tick)?;
        number += 1;
        if number % 10 == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    }
    if let Err(error) = ticks.finish_blocking() {
        println!("a subscriber did not get the end: {error}");
    }
    println!("published up to tick {number}");
    Ok(())
}

fn subscribe(cores: &Cores, address: &str, work: Duration) -> Result<()> {
    let feed = cores.keep_connected(Dial::parse(address)?)?;
    // Each new link is a new stream. A real subscriber would fetch a snapshot here.
    while let Err(error) = follow(&feed.next_link_blocking()?, work) {
        println!("lost the feed: {}", error.downcast::<ringweir::Error>()?);
    }
    Ok(())
}

fn follow(link: &Link, work: Duration) -> Result<()> {
    let mut ticks = link.reader("ticks")?;
    let (mut first, mut read, mut missed) = (None, 0, 0);
    while let Some(message) = ticks.recv_ref_blocking()? {
        match message {
            Message::Record(tick) => {
                let number = u64::from_le_bytes(*tick.first_chunk().context("a short tick")?);
                let first = *first.get_or_insert_with(|| {
                    println!("joined at tick {number}");
                    number - missed
                });
                ensure!(number == first + read + missed, "a gap was hidden");
                read += 1;
                thread::sleep(work);
            }
            Message::Event(ChannelEvent::Skipped { records, .. }) => {
                println!("missed {records} ticks");
                missed += records;
            }
            Message::Event(_) => {}
        }
    }
    let end = first.unwrap_or(0) + read + missed;
    println!("read {read} and missed {missed}, up to tick {end}");
    Ok(())
}

fn main() -> Result<()> {
    // A peer that is gone is given up after a second, in place of ten.
    let cores = Cores::start(Config::default().resume_timeout(Some(Duration::from_secs(1))))?;
    let args: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["publish", address] => publish(&cores, address),
        ["subscribe", address] => subscribe(&cores, address, Duration::ZERO),
        ["subscribe", address, work] => {
            subscribe(&cores, address, humantime::parse_duration(work)?)
        }
        _ => {
            bail!("usage: fan-out publish ADDRESS | fan-out subscribe ADDRESS [TIME-FOR-EACH-TICK]")
        }
    }
}
