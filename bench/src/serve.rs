//! The far end's process: it runs the trials that a near end asks for, one near end at a time.

use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result};

use crate::args::Options;
use crate::control::{Control, Message, out_of_turn};
use crate::placement::Cores;
use crate::{host, socket};

/// Opens the line on stderr that gives the real address.
pub const LISTENING: &str = "listening on ";

pub fn serve(address: &str, once: bool, options: &Options) -> Result<()> {
    options
        .cores
        .map_or_else(Cores::first_allowed, Ok)?
        .pin_far()?;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("{LISTENING}{}", listener.local_addr()?);
    loop {
        let (socket, near) = listener.accept()?;
        match attend(socket) {
            outcome if once => return outcome,
            Ok(()) => {}
            Err(error) => eprintln!("{near}: {error:#}"),
        }
    }
}

fn attend(socket: TcpStream) -> Result<()> {
    let mut control = Control::new(socket)?;
    answer(&mut control).inspect_err(|error| {
        // The near end may be the one that failed, and be gone.
        control.send(&Message::Failed(format!("{error:#}"))).ok();
    })
}

fn answer(control: &mut Control) -> Result<()> {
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
                trial.backend.run_far(&trial, control)?;
            }
            Message::Goodbye => return Ok(()),
            _ => return Err(out_of_turn()),
        }
    }
}
