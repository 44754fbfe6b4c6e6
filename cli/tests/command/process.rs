//! A `ringweir` process under test.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

pub use ringweir_tests::process::skip;
use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

pub const RINGWEIR: &str = env!("CARGO_BIN_EXE_ringweir");
/// Only a test that has failed waits this long.
const TEST_TIMEOUT: Duration = Duration::from_secs(180);

pub fn is_root() -> bool {
    geteuid().is_root()
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// `command`, run by `wrapper`, which takes a command line as its last arguments.
pub fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped = Command::new(wrapper[0]);
    wrapped
        .args(&wrapper[1..])
        .arg(command.get_program())
        .args(command.get_args());
    wrapped
}

/// `command`, run once the shell has done `setup`.
pub fn after(setup: &str, command: &Command) -> Command {
    under(
        &["sh", "-c", &format!("{setup} && exec \"$@\""), "sh"],
        command,
    )
}

/// Killed when dropped, with all that it started.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a process ended.
#[derive(Debug)]
pub struct Exit {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: Command) -> Self {
        Self::start_with(command, |_| {})
    }

    /// `adjust` may give the process other standard streams.
    pub fn start_with(mut command: Command, adjust: impl FnOnce(&mut Command)) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.process_group(0).stdin(Stdio::piped());
        command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        adjust(&mut command);
        let child = command.spawn().unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits for a whole line of standard error with `words` in it, and returns what follows them.
    #[track_caller]
    pub fn says(&mut self, words: &str) -> String {
        let mut rest = None;
        wait_until(&format!("the process says {words:?}"), || {
            let (has_ended, stderr) = (!self.is_running(), self.stderr());
            let after = stderr
                .split_once(words)
                .and_then(|(_, after)| after.split_once('\n'));
            rest = after.map(|(line, _)| line.to_owned());
            assert!(rest.is_some() || !has_ended, "it never said {words:?}");
            rest.is_some()
        });
        rest.unwrap()
    }

    #[track_caller]
    pub fn address(&mut self) -> SocketAddr {
        self.says("listening on ").parse().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn proc(&self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.child.id())
    }

    /// The most memory that it has had resident.
    pub fn peak_bytes(&self) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let kib = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        kib.unwrap().parse::<u64>().unwrap() << 10
    }

    #[track_caller]
    pub fn wait(mut self) -> Exit {
        wait_until("the process ends", || !self.is_running());
        Exit {
            status: self.child.wait().unwrap().code(),
            stdout: fs::read_to_string(&self.stdout).unwrap(),
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    pub fn stop(self, signal: Signal) -> Exit {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("process {} said:\n{}", self.child.id(), self.stderr());
        }
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Exit {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(
            self.stderr.contains(words),
            "no {words:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
