//! The client's connection to a server: a child process on loopback or behind a shaped path, or a
//! `serve` elsewhere.
//!
//! Each end is always a process of its own, so that CPU time and heap are measured for one end.

use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::args::Options;
use crate::control::{Control, Message, ServerError, unexpected_message};
use crate::meter::Report;
use crate::placement::Cores;
use crate::shaper::Shaper;
use crate::trial::{Trial, Wait};
use crate::{backend, host, serve, socket};

pub struct Session {
    control: Control,
    /// Whether both ends may choose cubic.
    pub cubic: bool,
    pub client_ip: IpAddr,
    pub wait: Wait,
    child: Option<LocalServer>,
    shaper: Option<Shaper>,
}

impl Session {
    pub fn open(options: &Options) -> Result<Self> {
        let cores = options.cores.map_or_else(Cores::first_allowed, Ok)?;
        let shares_cpu = options.peer.is_none() && cores.share_a_cpu()?;
        let shaper = options.path().map(Shaper::start).transpose()?;
        let (child, address) = match &options.peer {
            Some(address) => (None, address.clone()),
            None => {
                let (child, address) = match &shaper {
                    None => LocalServer::start(cores, "127.0.0.1")?,
                    Some(Shaper { client, server, .. }) => {
                        client.enter()?;
                        server.run(|| LocalServer::start(cores, server.ip))??
                    }
                };
                (Some(child), address)
            }
        };
        cores.pin_client()?;
        let socket = TcpStream::connect(&address)
            .with_context(|| format!("cannot reach `ringweir-bench serve` at {address}"))?;
        let client_ip = socket.local_addr()?.ip().to_canonical();
        let mut control = Control::new(socket)?;
        let Message::Welcome { version, cubic } = control.receive()? else {
            return Err(unexpected_message());
        };
        let ours = env!("CARGO_PKG_VERSION");
        ensure!(
            version == ours,
            "the server is version {version:?} and this is {ours}: run the same at both"
        );

        let cubic = cubic && socket::may_use_cubic();
        if !cubic {
            eprintln!(
                "note: cubic is not allowed here (see net.ipv4.tcp_allowed_congestion_control), \
                 so every backend runs on the system's default congestion control"
            );
        }
        // Spinning needs a CPU for each end, and a shaped path's relay needs one too.
        let wait = options.wait.unwrap_or(if shares_cpu || shaper.is_some() {
            Wait::Block
        } else {
            Wait::Spin
        });
        if shares_cpu {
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
            client_ip,
            wait,
            child,
            shaper,
        })
    }

    /// Runs one trial, and returns the client's report and the server's.
    pub fn run(&mut self, trial: &Trial) -> Result<[Report; 2]> {
        // A child process shares this host's clock.
        let clock_offset = match self.child {
            Some(_) => 0,
            None => self.clock_offset()?,
        };
        let mut run = || backend::run_client(trial, &mut self.control, clock_offset);
        let reports = match self.shaper.as_ref().zip(trial.path) {
            Some((shaper, path)) => shaper.during(path, run),
            None => run(),
        };
        reports
            .map_err(|error| self.root_cause(error))
            .with_context(|| format!("`{}` failed on {}", trial.scenario.name(), trial.backend))
    }

    /// Adds the server's error, if it sent one: its failure first shows here as a broken connection.
    fn root_cause(&mut self, error: anyhow::Error) -> anyhow::Error {
        std::thread::sleep(Duration::from_millis(100));
        match self.control.try_receive() {
            Err(theirs) if theirs.is::<ServerError>() => anyhow::anyhow!("{error:#}; {theirs}"),
            _ => error,
        }
    }

    /// How far the server's clock is ahead, to within half the shortest round trip.
    fn clock_offset(&mut self) -> Result<i64> {
        let (mut least, mut most) = (i64::MIN, i64::MAX);
        for _ in 0..8 {
            let asked = host::now();
            self.control.send(&Message::AskTime)?;
            let Message::Time(theirs) = self.control.receive()? else {
                return Err(unexpected_message());
            };
            least = least.max(theirs.wrapping_sub(host::now()) as i64);
            most = most.min(theirs.wrapping_sub(asked) as i64);
        }
        // Zero wins if it is possible: on one host it is exact, and an estimate only adds error.
        Ok(if (least..=most).contains(&0) {
            0
        } else {
            least.midpoint(most)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // An error is ignored, since the server may have failed already.
        self.control.send(&Message::Goodbye).ok();
    }
}

struct LocalServer(Child);

impl LocalServer {
    fn start(cores: Cores, ip: &str) -> Result<(Self, String)> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["serve", "--once", "--listen", &format!("{ip}:0"), "--cores"])
            .arg(cores.to_string())
            .stderr(Stdio::piped())
            .spawn()
            .map(Self)
            .context("cannot start the server")?;
        let mut log = BufReader::new(child.0.stderr.take().context("the server has no stderr")?);
        let mut line = String::new();
        log.read_line(&mut line)?;
        let Some(address) = line.trim_end().strip_prefix(serve::LISTENING) else {
            bail!(
                "cannot start the server: {}",
                line.trim_start_matches("error: ").trim_end()
            );
        };
        std::thread::spawn(move || io::copy(&mut log, &mut io::stderr()));
        Ok((child, address.to_owned()))
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        // It gets a moment to end by itself, since some backends have files to remove.
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(self.0.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        // Errors are ignored: they mean that the child has exited already.
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
