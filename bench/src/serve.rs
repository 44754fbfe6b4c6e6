//! The server's process: it runs the trials that a client asks for, one client at a time.

use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result};

use crate::args::Options;
use crate::control::{Control, Message, unexpected_message};
use crate::placement::Cores;
use crate::{backend, host, socket};

/// The prefix of the line on stderr that has the bound address.
pub const LISTENING: &str = "listening on ";

pub fn serve(address: &str, once: bool, options: &Options) -> Result<()> {
    options
        .cores
        .map_or_else(Cores::first_allowed, Ok)?
        .pin_server()?;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("{LISTENING}{}", listener.local_addr()?);
    loop {
        let (socket, client) = listener.accept()?;
        match handle_client(socket) {
            outcome if once => return outcome,
            Ok(()) => {}
            Err(error) => eprintln!("{client}: {error:#}"),
        }
    }
}

fn handle_client(socket: TcpStream) -> Result<()> {
    let mut control = Control::new(socket)?;
    run_trials(&mut control).inspect_err(|error| {
        // An error is ignored, since the client may be the one that failed.
        control.send(&Message::Failed(format!("{error:#}"))).ok();
    })
}

fn run_trials(control: &mut Control) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION").to_owned();
    control.send(&Message::Welcome {
        version,
        cubic: socket::may_use_cubic(),
    })?;
    loop {
        match control.receive()? {
            Message::AskTime => control.send(&Message::Time(host::now()))?,
            Message::Open(trial) => {
                trial.check()?;
                backend::run_server(&trial, control)?;
            }
            Message::Goodbye => return Ok(()),
            _ => return Err(unexpected_message()),
        }
    }
}
