//! Today's command exchanges files with the released one, which `scripts/test-released` builds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use ringweir::{Config, ErrorKind};
use ringweir_tests::{End, Proxy};

use crate::fixture::{Fixture, MIB, recv_to_standard_output, send, send_command};
use crate::process::{Process, RINGWEIR, wait_until};

const RESETS: usize = 100;

fn released() -> String {
    env::var("RINGWEIR_RELEASED").expect("scripts/test-released sets RINGWEIR_RELEASED")
}

/// Starts `program` with the arguments of `command`.
fn start(program: &str, command: &Command) -> Process {
    let mut replaced = Command::new(program);
    replaced.args(command.get_args());
    Process::start(replaced)
}

/// Sizes from nothing to a few segments, on both sides of the limit for a payload in a head, and
/// three large files among them.
fn small_and_large_files(fixture: &Fixture) -> Vec<PathBuf> {
    let size = |number: usize| match number % 100 {
        50 => 4 * MIB + number,
        rest if rest % 10 == 9 => number * 331,
        _ => number * 3,
    };
    (0..300)
        .map(|number| fixture.file(format!("file{number}"), size(number)))
        .collect()
}

fn exchange(sender: &str, receiver: &str) {
    for (driver, checksums) in [
        ("auto", "on"),
        ("auto", "off"),
        ("epoll", "on"),
        ("epoll", "off"),
    ] {
        let flags = format!("--driver {driver} -D ringweir.link.checksums={checksums}");
        for resets in [0, RESETS] {
            transfer(sender, receiver, &flags, resets);
        }
    }
}

fn transfer(sender: &str, receiver: &str, flags: &str, resets: usize) {
    let fixture = Fixture::new();
    let files = small_and_large_files(&fixture);
    let mut receiver = start(receiver, &fixture.recv_command(&format!("--once {flags}")));
    let proxy = (resets > 0).then(|| Proxy::start(receiver.address(), 1));
    let address = match &proxy {
        // The gaps add up to less than the files, so every reset happens.
        Some(proxy) => proxy
            .split(1..=100_000)
            .reset_randomly(resets, 0..=(12 * MIB / resets) as u64)
            .address(),
        None => receiver.address(),
    };

    let sent = start(sender, &send_command(address, &files, flags)).wait();

    let reports = [sent, receiver.wait()].map(|exit| exit.succeeded().json());
    fixture.assert_received(&files);
    let reconnects = reports.map(|report| report["reconnects"].as_u64().unwrap());
    let stats = proxy.map(|proxy| proxy.stats()).unwrap_or_default();
    println!("{flags}: {} resets, {reconnects:?} resumed", stats.resets);
    assert_eq!(stats.resets, resets as u64);
    // A reset within a handshake is no resumption of its own.
    assert!(reconnects.iter().all(|&count| count >= resets as u64 / 2));
}

#[test]
#[ignore = "needs the released command: run scripts/test-released"]
fn the_release_sends_to_todays_command() {
    exchange(&released(), RINGWEIR);
}

#[test]
#[ignore = "needs the released command: run scripts/test-released"]
fn todays_command_sends_to_the_release() {
    exchange(RINGWEIR, &released());
}

#[test]
#[ignore = "needs the released command: run scripts/test-released"]
fn a_recursive_send_to_the_release_says_to_upgrade_it() {
    let fixture = Fixture::new();
    fixture.files("file", 3, 10);
    let mut receiver = start(&released(), &fixture.recv_command("--once"));

    let sent = send(receiver.address(), &[&fixture.input], "--recursive").wait();

    for exit in [sent, receiver.wait()] {
        exit.failed(1, "too old for --recursive. Upgrade it");
    }
    fixture.assert_received(&[]);
}

#[test]
#[ignore = "needs the released command: run scripts/test-released"]
fn the_release_sends_to_todays_standard_output() {
    let fixture = Fixture::new();
    let file = fixture.input.join("a");
    std::fs::write(&file, "text").unwrap();
    let mut receiver = Process::start(recv_to_standard_output(""));

    let sender = start(&released(), &send_command(receiver.address(), &[file], ""));

    sender.wait().succeeded();
    assert_eq!(receiver.wait().succeeded().stdout, "text");
}

#[test]
#[ignore = "needs the released command: run scripts/test-released"]
fn the_release_is_told_that_it_lagged_where_a_broadcast_first_skips_it() {
    let fixture = Fixture::new();
    let mut subscriber = start(&released(), &fixture.recv_command("--limit feed=1mb"));
    let mut end = End::new(Config::default().register_arena(false));
    let link = end.core.connect(subscriber.address()).unwrap();
    let feed = end.core.partition([(link, "feed")]).unwrap();
    feed.set_skip_laggards(&mut end.core, true).unwrap();

    for _ in 0..1000 {
        end.core.send(feed.broadcast(), &[0; 10_000]).unwrap();
    }
    wait_until("the subscriber has come to the gap", || {
        end.poll();
        subscriber.stderr().contains("lagged behind a broadcast")
    });

    let outcome = end.finished(feed.channels()[0]);
    assert_eq!(outcome, Some(Err(ErrorKind::Lagged)));
    assert!(end.outcome(link).is_none(), "the link goes on");
}
