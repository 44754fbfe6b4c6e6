//! What the kernel sees of a transfer, by `strace`.

use std::fs::{self, File};
use std::process::Command;

use tempfile::NamedTempFile;

use crate::fixture::{Fixture, send_command};
use crate::process::{Process, is_root, skip, under};

/// The system calls of all of one process's threads, counted once it has ended.
pub struct Trace(NamedTempFile);

impl Trace {
    pub fn new() -> Option<Self> {
        if Command::new("strace").arg("-V").output().is_err() {
            skip("strace is not installed");
            return None;
        }
        Some(Self(NamedTempFile::new().unwrap()))
    }

    pub fn start(&self, command: &Command) -> Process {
        let table = self.0.path().to_str().unwrap();
        let strace = ["strace", "-f", "-c", "-U", "calls,name", "-o", table];
        Process::start(under(&strace, command))
    }

    pub fn calls(&self, names: &[&str]) -> usize {
        let table = fs::read_to_string(&self.0).unwrap();
        assert!(table.contains(" total"), "{table}");
        let rows = table.lines().filter_map(|row| row.trim().split_once(' '));
        let named = rows.filter(|(_, name)| names.contains(&name.trim()));
        let calls = named
            .map(|(calls, _)| calls.parse::<usize>().unwrap())
            .sum();
        println!("{calls} calls of {names:?}");
        calls
    }
}

#[test]
fn by_default_segments_cross_the_socket_on_the_registered_ring_and_reach_files_in_batches() {
    const SEGMENTS: usize = 4096;
    if !is_root() {
        return skip("registering the default arena needs root");
    }
    let (Some(sending), Some(receiving)) = (Trace::new(), Trace::new()) else {
        return;
    };
    let fixture = Fixture::new();
    let files = [fixture.input.join("big")];
    File::create(&files[0])
        .unwrap()
        .set_len(SEGMENTS as u64 * (32 << 10))
        .unwrap();
    let mut receiver = receiving.start(&fixture.recv_command("--once"));

    let sender = sending.start(&send_command(receiver.address(), &files, ""));

    for (process, trace) in [(sender, sending), (receiver, receiving)] {
        let result = process.wait().succeeded().json();
        assert_eq!(result["driver"], "uring");
        assert_eq!(result["registered"], true);
        // Only the receipts are copied.
        assert!(result["copied_bytes"].as_u64().unwrap() < 100);
        assert!(trace.calls(&["total"]) > 0 && trace.calls(&["io_uring_enter"]) > 0);
        assert!(trace.calls(&["sendto", "sendmsg", "recvfrom", "recvmsg"]) < SEGMENTS / 20);
        assert!(trace.calls(&["readv", "writev"]) < SEGMENTS / 2);
    }
}
