//! Runs each example as a user would. An example checks its own result, and prints it only then.

use std::process::Command;

fn run(example: &str) -> String {
    // `timeout` signals its whole process group, so a second process is not left behind.
    let output = Command::new("timeout").args(["120", example]).output();
    let output = output.expect("cannot run `timeout`");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {complaint}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_own_loop_delivers_in_order() {
    let printed = run(env!("CARGO_BIN_EXE_own-loop"));
    assert_eq!(printed, "500000 orders arrived in order\n");
}

#[test]
fn a_core_runs_inside_an_epoll_loop() {
    let printed = run(env!("CARGO_BIN_EXE_epoll-loop"));
    assert_eq!(printed, "5888890 bytes of log arrived unchanged\n");
}

#[test]
fn a_core_runs_inside_tokio() {
    let printed = run(env!("CARGO_BIN_EXE_tokio-loop"));
    assert_eq!(printed, "20000 calls answered\n");
}

#[test]
fn a_relay_copies_nothing() {
    let printed = run(env!("CARGO_BIN_EXE_relay"));
    assert_eq!(printed, "20000 records relayed, 0 bytes copied\n");
}

#[test]
fn barriers_give_a_shuffle_consistent_snapshots() {
    let printed = run(env!("CARGO_BIN_EXE_shuffle"));
    assert!(printed.starts_with("10 consistent snapshots"), "{printed}");
}

#[test]
fn timely_counts_the_same_words_as_over_tcp() {
    let printed = run(env!("CARGO_BIN_EXE_timely-word-count"));
    let processes = printed.matches("the same as over TCP").count();
    assert_eq!(processes, 2, "{printed}");
}

#[test]
fn arrow_batches_are_read_in_place() {
    let printed = run(env!("CARGO_BIN_EXE_arrow-shuffle"));
    let processes = printed.matches("read in place, 0 bytes copied").count();
    assert_eq!(processes, 2, "{printed}");
}
