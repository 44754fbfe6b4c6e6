//! Backpressure works, and memory and descriptors stay bounded.

use std::fs::File;

use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, arena, send, send_command};
use crate::process::{Process, after, wait_until};

/// The default arena, and what a process may take beside it.
pub const MEMORY_BOUND: u64 = (64 + 32) << 20;

#[test]
fn a_stopped_file_leaves_the_others_flowing_in_fixed_memory() {
    let fixture = Fixture::new();
    let stuck = fixture.input.join("stuck");
    File::create(&stuck).unwrap().set_len(4 << 30).unwrap();
    let others = fixture.files("other", 200, MIB / 2);
    let mut receiver = fixture.recv("--once --limit stuck=0");
    let mut sender = send(receiver.address(), &[&[stuck], &others[..]].concat(), "");

    wait_until("the others are there", || {
        others.iter().all(|file| fixture.has_received(file))
    });

    for process in [&mut sender, &mut receiver] {
        process.says(r#""stuck" is stalled: consumer not reading"#);
        assert!(
            process.peak_bytes() < MEMORY_BOUND,
            "{}",
            process.peak_bytes()
        );
    }
    sender.stop(Signal::INT).failed(1, "did not get through");
    receiver
        .wait()
        .failed(1, "`ringweir send` was stopped by SIGINT");
    fixture.assert_received(&others);
}

#[test]
fn a_limited_file_takes_its_time() {
    let fixture = Fixture::new();
    let files = [fixture.file("a=b", MIB)];

    let (sent, _) = fixture.transfer(&files, "", "--limit a=b=2MB");

    assert!(sent.succeeded().json()["seconds"].as_f64().unwrap() > 0.45);
    fixture.assert_received(&files);
}

#[test]
fn a_thousand_files_at_once_stay_in_fixed_memory() {
    let fixture = Fixture::new();
    let files = fixture.files("file", 1200, 100_000);
    let mut receiver = fixture.recv("");
    let mut sender = send(
        receiver.address(),
        &[&files[..], &["-".into()]].concat(),
        "--parallel 1000",
    );

    wait_until("the files are there", || {
        files.iter().all(|file| fixture.has_received(file))
    });

    for process in [&sender, &receiver] {
        assert!(
            process.peak_bytes() < MEMORY_BOUND,
            "{}",
            process.peak_bytes()
        );
    }
    drop(sender.stdin());
    assert_eq!(sender.wait().succeeded().json()["files"], 1201);
}

#[test]
fn files_wait_their_turn_for_descriptors_and_segments() {
    for (send_setup, recv_setup, recv_flags) in [
        ("ulimit -n 32", "true", ""),
        ("true", "ulimit -n 32", ""),
        ("true", "true", &arena("448kb")),
    ] {
        let fixture = Fixture::new();
        let files = fixture.files("file", 120, 100_000);
        let mut receiver = Process::start(after(recv_setup, &fixture.recv_command(recv_flags)));
        let sending = send_command(receiver.address(), &files, "--parallel 1000");

        Process::start(after(send_setup, &sending))
            .wait()
            .succeeded();

        fixture.assert_received(&files);
    }
}

#[test]
fn a_sender_whose_files_all_stall_leaves_room_for_the_next() {
    let fixture = Fixture::new();
    let stuck = fixture.files("stuck", 30, MIB / 2);
    let limits: String = (0..30)
        .map(|number| format!(" --limit stuck{number}=0"))
        .collect();
    let mut receiver = fixture.recv(&(arena("4mb") + &limits));
    let _hog = send(receiver.address(), &stuck, "");
    receiver.says("is stalled");

    let files = fixture.files("file", 10, MIB);
    send(receiver.address(), &files, "").wait().succeeded();

    receiver.stop(Signal::TERM).failed(1, "30 of 40 files");
    fixture.assert_received(&files);
}

#[test]
fn a_sender_too_many_is_told_so() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv(&arena("768kb"));
    let _first = fixture.midway(&mut receiver, "");

    let second = send(receiver.address(), &[fixture.file("a", 1)], "").wait();

    second.failed(1, "has room for");
    receiver.says("warning: turned 127.0.0.1:");
}
