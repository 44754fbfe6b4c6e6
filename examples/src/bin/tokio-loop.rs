//! A core inside tokio, on the runtime's one thread. Many tasks ask a server in another process to
//! square numbers, and one task drives the core for them all.

use std::collections::VecDeque;
use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ringweir::handles::{Cores, Message};
use ringweir::{Config, Event, Item, LinkId, Node, TokioCore};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

const TASKS: u64 = 100;
const CALLS: u64 = 200;

type Call = (u64, oneshot::Sender<u64>);

/// Sends the calls and hands out the answers, until there is no caller left.
async fn drive(mut core: TokioCore, link: LinkId, mut calls: mpsc::Receiver<Call>) -> Result<()> {
    let numbers = core.partition([(link, "numbers")])?;
    let mut squares = core.gate([(link, "squares")])?;
    let (mut unsent, mut waiting, mut is_open) = (None, VecDeque::new(), true);
    loop {
        tokio::select! {
            // While the channel is full, calls wait in their queue, and then their tasks wait too.
            call = calls.recv(), if is_open && unsent.is_none() => match call {
                Some((number, answer)) => {
                    unsent = Some(number);
                    waiting.push_back(answer);
                }
                None => {
                    is_open = false;
                    numbers.finish(&mut core)?;
                }
            },
            event = core.event() => if let Event::Closed { result, .. } = event? {
                return Ok(result?);
            },
        }
        if let Some(number) = unsent {
            match core.send(&numbers, &number.to_le_bytes()) {
                Err(refused) if refused.is_transient() => {}
                result => unsent = result.map(|()| None)?,
            }
        }
        while let Some(item) = squares.read(&mut core)? {
            match item {
                Item::Record(square) => {
                    let answer = waiting.pop_front().context("an answer to no call")?;
                    _ = answer.send(u64::from_le_bytes(square[..].try_into()?));
                }
                Item::End { result, .. } => result.and_then(|()| core.close(link))?,
                _ => {}
            }
        }
    }
}

async fn caller(first: u64, calls: mpsc::Sender<Call>) -> Result<()> {
    for number in first..first + CALLS {
        let (answer, square) = oneshot::channel();
        calls.send((number, answer)).await?;
        ensure!(square.await? == number * number, "a wrong answer");
    }
    Ok(())
}

/// The other process.
async fn serve(address: &str) -> Result<()> {
    let cores = Cores::start(Config::default())?;
    let link = cores.connect(ringweir::Dial::parse(address)?).await?;
    let (mut numbers, mut squares) = (link.reader("numbers")?, link.writer("squares")?);
    while let Some(Message::Record(number)) = numbers.recv().await? {
        let number = u64::from_le_bytes(number[..].try_into()?);
        squares.send(&(number * number).to_le_bytes()).await?;
    }
    squares.finish().await?;
    Ok(link.close().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Some(address) = env::args().nth(1) {
        return serve(&address).await;
    }
    let mut core = TokioCore::new(Node::new(Config::default())?.core(0)?)?;
    let address = core.listen("127.0.0.1:0")?.to_string();
    let mut server = Command::new(env::current_exe()?).arg(address).spawn()?;
    let link = loop {
        if let Event::Accepted { link, .. } = core.event().await? {
            break link;
        }
    };

    let (calls, queue) = mpsc::channel(64);
    let callers = (0..TASKS).map(move |task| caller(task * CALLS, calls.clone()));
    let callers: JoinSet<_> = callers.collect();
    drive(core, link, queue).await?;
    callers
        .join_all()
        .await
        .into_iter()
        .collect::<Result<()>>()?;
    ensure!(server.wait()?.success(), "the server failed");
    println!("{} calls answered", TASKS * CALLS);
    Ok(())
}
