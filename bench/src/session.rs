//! The near end's hold on a far end: a child process on loopback, or a `serve` elsewhere.
//!
//! Both are reached in the same way, and each end has a process's CPU time and heap to itself.

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::args::Options;
use crate::control::{Control, FailedThere, Message, out_of_turn};
use crate::meter::Tally;
use crate::placement::Cores;
use crate::trial::{Trial, Wait};
use crate::{host, serve, socket};

pub struct Session {
    control: Control,
    /// Whether both ends may choose cubic.
    pub cubic: bool,
    pub wait: Wait,
    _child: Option<LocalFarEnd>,
}

impl Session {
    pub fn open(options: &Options) -> Result<Self> {
        let cores = options.cores.map_or_else(Cores::first_allowed, Ok)?;
        let crowded = options.peer.is_none() && cores.share_a_cpu()?;
        let (child, address) = match &options.peer {
            Some(address) => (None, address.clone()),
            None => LocalFarEnd::start(cores).map(|(child, address)| (Some(child), address))?,
        };
        cores.pin_near()?;
        let socket = TcpStream::connect(&address)
            .with_context(|| format!("cannot reach `ringweir-bench serve` at {address}"))?;
        let mut control = Control::new(socket)?;
        let Message::Welcome { version, cubic } = control.receive()? else {
            return Err(out_of_turn());
        };
        let ours = env!("CARGO_PKG_VERSION");
        ensure!(
            version == ours,
            "the far end is version {version:?} and this is {ours}: run the same at both"
        );

        let cubic = cubic && socket::may_use_cubic();
        if !cubic {
            eprintln!(
                "note: cubic is not allowed here (see net.ipv4.tcp_allowed_congestion_control), \
                 so every backend runs on the system's default congestion control"
            );
        }
        let wait = options
            .wait
            .unwrap_or(if crowded { Wait::Block } else { Wait::Spin });
        if crowded {
            eprintln!(
                "note: both ends share one CPU, so {}",
                match wait {
                    Wait::Block =>
                        "they block instead of spinning, and every figure is the worse for it",
                    Wait::Spin => "spinning measures the scheduler's time slice; try --wait block",
                }
            );
        }
        if cfg!(debug_assertions) {
            eprintln!("note: this is a debug build; measure with --release");
        }
        Ok(Self {
            control,
            cubic,
            wait,
            _child: child,
        })
    }

    /// Runs one trial, and returns the near end's tally and the far end's.
    pub fn run(&mut self, trial: &Trial) -> Result<[Tally; 2]> {
        let clock_lead = self.clock_lead()?;
        trial
            .backend
            .run_near(trial, &mut self.control, clock_lead)
            .map_err(|error| self.root_cause(error))
            .with_context(|| format!("`{}` failed on {}", trial.scenario.name(), trial.backend))
    }

    /// A failure at the far end first shows here as a broken connection.
    fn root_cause(&mut self, error: anyhow::Error) -> anyhow::Error {
        std::thread::sleep(std::time::Duration::from_millis(100));
        match self.control.try_receive() {
            Err(theirs) if theirs.is::<FailedThere>() => anyhow::anyhow!("{error:#}; {theirs}"),
            _ => error,
        }
    }

    /// How far the far end's clock is ahead, to within half the shortest round trip.
    fn clock_lead(&mut self) -> Result<i64> {
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for _ in 0..8 {
            let asked = host::now();
            self.control.send(&Message::AskTime)?;
            let Message::Time(theirs) = self.control.receive()? else {
                return Err(out_of_turn());
            };
            least = least.max(theirs.wrapping_sub(host::now()) as i64);
            most = most.min(theirs.wrapping_sub(asked) as i64);
        }
        // Two processes of one host share a clock, and an estimate would only add error.
        Ok(if (least..=most).contains(&0) {
            0
        } else {
            least.midpoint(most)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // After a failure there may be no one to tell.
        self.control.send(&Message::Goodbye).ok();
    }
}

struct LocalFarEnd(Child);

impl LocalFarEnd {
    fn start(cores: Cores) -> Result<(Self, String)> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["serve", "--once", "--listen", "127.0.0.1:0", "--cores"])
            .arg(cores.to_string())
            .stderr(Stdio::piped())
            .spawn()
            .map(Self)
            .context("cannot start the far end")?;
        let mut log = BufReader::new(child.0.stderr.take().context("the far end has no stderr")?);
        let mut line = String::new();
        log.read_line(&mut line)?;
        let Some(address) = line.trim_end().strip_prefix(serve::LISTENING) else {
            bail!(
                "cannot start the far end: {}",
                line.trim_start_matches("error: ").trim_end()
            );
        };
        std::thread::spawn(move || io::copy(&mut log, &mut io::stderr()));
        Ok((child, address.to_owned()))
    }
}

impl Drop for LocalFarEnd {
    fn drop(&mut self) {
        // Neither fails unless the child is gone already.
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
