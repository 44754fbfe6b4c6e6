//! A directory to send from, one to receive into, and the command lines between them.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command};

use tempfile::TempDir;

use crate::process::{Exit, Process, RINGWEIR, wait_until};

pub const MIB: usize = 1 << 20;

/// Bytes in which no stretch repeats another, made quickly in a debug build too.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fs::File::open("/dev/urandom")
        .unwrap()
        .read_exact(&mut bytes)
        .unwrap();
    bytes
}

/// The flags for an arena of `size`.
pub fn arena(size: &str) -> String {
    format!("-D taskmanager.memory.network.min={size} -D taskmanager.memory.network.max={size}")
}

pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

pub struct Fixture {
    pub root: TempDir,
    pub input: PathBuf,
    pub output: PathBuf,
}

impl Fixture {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let (input, output) = (root.path().join("in"), root.path().join("out"));
        fs::create_dir(&input).unwrap();
        fs::create_dir(&output).unwrap();
        Self {
            root,
            input,
            output,
        }
    }

    pub fn file(&self, name: impl AsRef<Path>, len: usize) -> PathBuf {
        let path = self.input.join(name);
        fs::write(&path, noise(len)).unwrap();
        path
    }

    pub fn files(&self, prefix: &str, count: usize, len: usize) -> Vec<PathBuf> {
        (0..count)
            .map(|number| self.file(format!("{prefix}{number}"), len))
            .collect()
    }

    pub fn recv_on(&self, address: &str, flags: &str) -> Command {
        let mut command = Command::new(RINGWEIR);
        command.args(["recv", "--json", "--listen", address, "--out"]);
        command.arg(&self.output).args(flags.split_whitespace());
        command
    }

    pub fn recv_command(&self, flags: &str) -> Command {
        self.recv_on("127.0.0.1:0", flags)
    }

    pub fn recv(&self, flags: &str) -> Process {
        Process::start(self.recv_command(flags))
    }

    /// Runs a `send` and a `recv --once` to their ends.
    pub fn transfer(
        &self,
        files: &[impl AsRef<OsStr>],
        send_flags: &str,
        recv_flags: &str,
    ) -> (Exit, Exit) {
        let mut receiver = self.recv(&format!("--once {recv_flags}"));
        let sent = send(receiver.address(), files, send_flags).wait();
        (sent, receiver.wait())
    }

    /// Starts to send standard input, and waits until the receiver has written some of it.
    pub fn midway(&self, receiver: &mut Process, flags: &str) -> (Process, ChildStdin) {
        let mut sender = send(receiver.address(), &["-"], flags);
        let mut stdin = sender.stdin();
        stdin.write_all(b"the first half").unwrap();
        wait_until("a temporary file has the first half", || {
            let mut files = fs::read_dir(&self.output).unwrap().flatten();
            files.any(|file| fs::read(file.path()).is_ok_and(|bytes| bytes == b"the first half"))
        });
        (sender, stdin)
    }

    pub fn received(&self) -> Vec<String> {
        names_in(&self.output)
    }

    pub fn has_received(&self, file: &Path) -> bool {
        self.output.join(file.file_name().unwrap()).exists()
    }

    /// The output is `files`, byte for byte, and nothing else.
    #[track_caller]
    pub fn assert_received(&self, files: &[PathBuf]) {
        assert_eq!(self.received().len(), files.len(), "{:?}", self.received());
        for file in files {
            let copy = fs::read(self.output.join(file.file_name().unwrap())).unwrap();
            assert!(copy == fs::read(file).unwrap(), "{file:?} differs");
        }
    }
}

pub fn send_command(address: impl Display, files: &[impl AsRef<OsStr>], flags: &str) -> Command {
    let mut command = Command::new(RINGWEIR);
    command.args(["send", "--json", &address.to_string()]);
    command.args(flags.split_whitespace()).args(files);
    command
}

pub fn send(address: impl Display, files: &[impl AsRef<OsStr>], flags: &str) -> Process {
    Process::start(send_command(address, files, flags))
}

pub fn recv_to_standard_output(flags: &str) -> Command {
    let mut command = Command::new(RINGWEIR);
    command.args(["recv", "--listen", "127.0.0.1:0", "--out", "-"]);
    command.args(flags.split_whitespace());
    command
}
