//! The Rust peer of the examples beside it: `peer serve ADDRESS` for client.c, and
//! `peer call ADDRESS` for server.cpp.

use std::error::Error;
use std::thread;

use ringweir::handles::{Cores, Link, Message};
use ringweir::{Config, Dial};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const RECORDS: usize = 20_000;

/// Sends the channel "orders" back.
fn serve(cores: &Cores, address: &str) -> Result {
    println!("listening on {}", cores.listen_on(address)?);
    let link = cores.accept_blocking()?;
    let (mut orders, mut echoes) = (link.reader("orders")?, link.writer("orders")?);
    let mut echoed = 0;
    while let Some(message) = orders.recv_blocking()? {
        if let Message::Record(order) = message {
            echoes.send_blocking(&order)?;
            echoed += 1;
        }
    }
    echoes.finish_blocking()?;
    link.close_blocking()?;
    println!("{echoed} records echoed");
    Ok(())
}

/// Sends records of many sizes on one channel, and checks what comes back.
fn call(link: &Link, name: &str) -> Result {
    let record = |number: usize| vec![number as u8; number % 3000];
    let (mut records, mut echoes) = (link.writer(name)?, link.reader(name)?);
    let sender = thread::spawn(move || {
        (0..RECORDS).try_for_each(|number| records.send_blocking(&record(number)))?;
        records.finish_blocking()
    });
    for number in 0..=RECORDS {
        let expected = (number < RECORDS).then(|| Message::Record(record(number).into()));
        if echoes.recv_blocking()? != expected {
            return Err(format!("echo {number} of {name} is wrong").into());
        }
    }
    Ok(sender.join().expect("the sender panicked")?)
}

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let cores = Cores::start(Config::default())?;
    match &arguments[..] {
        [role, address] if role == "serve" => serve(&cores, address),
        [role, address] if role == "call" => {
            let link = cores.connect_blocking(Dial::parse(address)?)?;
            thread::scope(|scope| {
                let other = scope.spawn(|| call(&link, "quotes"));
                call(&link, "trades").and(other.join().expect("a caller panicked"))
            })?;
            link.close_blocking()?;
            println!("{} records came back unchanged", 2 * RECORDS);
            Ok(())
        }
        _ => Err("usage: peer serve|call ADDRESS".into()),
    }
}
