//! What the kernel sees of a transfer, by `strace`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::process::{Process, is_root, skip, under};
use crate::rig::{Rig, send_command};

const RECORDS: u64 = 8192;
const SEGMENT_BYTES: u64 = 32 << 10;

fn counted(into: &Path, command: &Command) -> Process {
    let strace = [
        "strace",
        "-f",
        "-c",
        "-U",
        "calls,name",
        "-o",
        into.to_str().unwrap(),
    ];
    Process::start(under(&strace, command))
}

fn calls(table: &str, name: &str) -> u64 {
    let mut rows = table.lines().filter_map(|row| row.trim().split_once(' '));
    rows.find(|row| row.1.trim() == name)
        .map_or(0, |row| row.0.parse().unwrap())
}

#[test]
fn the_default_is_io_uring_registered_with_no_system_call_per_record() {
    if !is_root() {
        return skip("registering the default arena needs root");
    }
    if Command::new("strace").arg("-V").output().is_err() {
        return skip("strace is not installed");
    }
    let rig = Rig::new();
    let files = [rig.input.join("big")];
    File::create(&files[0])
        .unwrap()
        .set_len(RECORDS * SEGMENT_BYTES)
        .unwrap();
    let tables = ["send", "recv"].map(|end| rig.root.path().join(end));
    let mut receiver = counted(&tables[1], &rig.recv_command("--once"));

    let sender = counted(&tables[0], &send_command(receiver.address(), &files, ""));

    for (process, table) in [sender, receiver].into_iter().zip(tables) {
        let result = process.wait().succeeded().json();
        let table = fs::read_to_string(table).unwrap();
        println!("{table}");
        assert_eq!(
            (&result["driver"], &result["registered"]),
            (&"uring".into(), &true.into())
        );
        // Only the receipts are copied.
        assert!(result["copied_bytes"].as_u64().unwrap() < 100);
        assert!(calls(&table, "io_uring_enter") > 0);
        // That is all of them: the socket's, the file's, and those that wake threads.
        assert!(calls(&table, "total") < RECORDS);
    }
}
