//! Runs each example as a user would. An example checks its own result, and prints it only then.

use std::net::TcpListener;
use std::process::Command;
use std::thread;
use std::time::Duration;

fn run(example: &str) -> String {
    run_with(example, &[])
}

fn run_with(example: &str, arguments: &[&str]) -> String {
    // `timeout` signals its whole process group, so a second process is not left behind.
    let mut command = Command::new("timeout");
    let output = command.args(["120", example]).args(arguments).output();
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
fn a_feed_writes_once_and_leaves_its_slow_subscriber_behind() {
    let printed = run(env!("CARGO_BIN_EXE_feed"));
    assert_eq!(printed.matches("all 20000 quotes").count(), 2, "{printed}");
    assert!(printed.contains("slow: fell behind") && printed.contains(" 0 bytes copied"));
}

/// Runs the example as three processes over TCP, the last of the list first. Returns their outputs.
fn run_as_mesh(example: &str) -> [String; 3] {
    // While this holds the port at one address, the kernel gives it to no other test.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = reserved.local_addr().unwrap().port();
    let addresses = [2, 3, 4].map(|host| format!("127.0.0.{host}:{port}"));
    let [a, b, c] = addresses.each_ref().map(String::as_str);
    thread::scope(|scope| {
        let nodes = ["2", "0", "1"].map(|index| {
            thread::sleep(Duration::from_millis(100));
            scope.spawn(move || run_with(example, &[index, a, b, c]))
        });
        nodes.map(|node| node.join().unwrap())
    })
}

#[test]
fn barriers_give_a_shuffle_consistent_snapshots() {
    let shuffle = env!("CARGO_BIN_EXE_shuffle");
    for printed in [run(shuffle), run_as_mesh(shuffle).concat()] {
        assert_eq!(printed.matches("10 consistent").count(), 3, "{printed}");
        let owned = printed.lines().map(|line| line.rsplit(' ').nth(1).unwrap());
        let keys: u32 = owned.map(|keys| keys.parse::<u32>().unwrap()).sum();
        assert_eq!(keys, 10_000);
    }
}

#[test]
fn timely_counts_every_word() {
    let timely = env!("CARGO_BIN_EXE_timely-word-count");
    for (printed, processes) in [(run(timely), 2), (run_as_mesh(timely).concat(), 3)] {
        assert_eq!(printed.matches("as expected").count(), processes);
    }
}

#[test]
fn arrow_batches_are_read_in_place() {
    let printed = run(env!("CARGO_BIN_EXE_arrow-shuffle"));
    let processes = printed.matches("read in place, 0 bytes copied").count();
    assert_eq!(processes, 2, "{printed}");
}
