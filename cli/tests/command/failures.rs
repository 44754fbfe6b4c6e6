//! Each failure gets a clear message and a status, and leaves no part of a file under its name.

use std::ffi::OsStr;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, arena, names_in, send};
use crate::process::{Process, after, is_root, skip, under};

const SHORT_RESUME: &str = "-D ringweir.link.resume-timeout=500ms";

/// A port that is taken, so that no other test can come to listen on it, and refuses connections.
fn closed_port() -> (OwnedFd, String) {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
    let address = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
    (socket, address.to_string())
}

#[test]
fn a_killed_sender_leaves_nothing_behind() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv(&format!("--once {SHORT_RESUME}"));
    let (sender, _stdin) = fixture.midway(&mut receiver, "");

    sender.stop(Signal::KILL);

    let exit = receiver.wait().failed(1, "was lost, and not resumed");
    assert!(
        exit.stderr.contains(r#"error: "stdin" from 127.0.0.1:"#),
        "{exit:?}"
    );
    fixture.assert_received(&[]);
}

#[test]
fn a_killed_receiver_fails_the_sender_and_leaves_only_a_temporary_file() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--once");
    let (sender, _stdin) = fixture.midway(&mut receiver, SHORT_RESUME);

    receiver.stop(Signal::KILL);

    sender
        .wait()
        .failed(1, "127.0.0.1:")
        .failed(1, "1 of 1 files did not get through");
    let left = fixture.received();
    assert!(
        matches!(&left[..], [name] if name.starts_with(".ringweir-")),
        "{left:?}"
    );
}

#[test]
fn a_signal_at_either_end_is_named_at_both_and_leaves_nothing_behind() {
    for (signal, name) in [(Signal::INT, "SIGINT"), (Signal::TERM, "SIGTERM")] {
        for end in ["send", "recv"] {
            let fixture = Fixture::new();
            let mut receiver = fixture.recv("--once");
            let (sender, _stdin) = fixture.midway(&mut receiver, "");

            if end == "send" { &sender } else { &receiver }.signal(signal);

            let words = format!("`ringweir {end}` was stopped by {name}");
            for process in [sender, receiver] {
                assert_eq!(process.wait().failed(1, &words).json()["failed"], 1);
            }
            fixture.assert_received(&[]);
        }
    }
}

#[test]
fn a_full_disk_fails_the_file_that_does_not_fit() {
    if !is_root() {
        return skip("mounting a small disk needs root");
    }
    let fixture = Fixture::new();
    let files = [fixture.file("big", 8 * MIB), fixture.file("small", MIB / 2)];
    let mount = format!("mount -t tmpfs -o size=1m tmpfs {:?}", fixture.output);
    let mut receiver = Process::start(under(
        &["unshare", "--mount"],
        &after(&mount, &fixture.recv_command("")),
    ));

    let sent = send(receiver.address(), &files, "--parallel 1").wait();

    sent.failed(
        1,
        r#""big": the receiver says: cannot write it: No space left on device"#,
    );
    receiver.says("cannot write it: No space left on device");
    let disk = receiver.proc(&format!("root{}", fixture.output.display()));
    assert_eq!(names_in(disk), ["small"]);
}

#[test]
fn a_limit_on_file_size_fails_the_file_that_passes_it() {
    let fixture = Fixture::new();
    let files = [fixture.file("big", 8 * MIB), fixture.file("small", 1000)];
    let mut receiver = Process::start(after("ulimit -f 1000", &fixture.recv_command("--once")));

    let sent = send(receiver.address(), &files, "").wait();

    for exit in [sent, receiver.wait()] {
        exit.failed(1, "cannot write it: File too large");
    }
    fixture.assert_received(&files[1..]);
}

#[test]
fn a_file_that_cannot_be_read_fails_at_both_ends_and_the_rest_arrive() {
    let fixture = Fixture::new();
    // Nothing is mapped at a process's address 0, so the first read of this file fails.
    let files = [PathBuf::from("/proc/self/mem"), fixture.file("good", MIB)];

    let (sent, received) = fixture.transfer(&files, "", "");

    sent.failed(1, r#""mem": cannot read it: Input/output error"#);
    received.failed(1, "1 of 2 files");
    fixture.assert_received(&files[1..]);
}

#[test]
fn a_refused_connection_is_named() {
    let (_socket, address) = closed_port();

    let exit = send(&address, &["-"], "-D ringweir.link.connect-timeout=1s").wait();

    exit.failed(1, &format!("cannot reach {address}"))
        .failed(1, "Check the address");
}

#[test]
fn an_arena_that_is_too_small_is_refused_with_the_size_that_would_do() {
    let (fixture, (_socket, address)) = (Fixture::new(), closed_port());
    let files = fixture.files("file", 64, 1);

    let sent = send(address, &files, &arena("1mb")).wait();
    let received = fixture.recv(&arena("128kb")).wait();

    let words = "Insufficient number of network buffers";
    sent.failed(2, words)
        .failed(2, "to 2464kb or more, or lower --parallel");
    received.failed(2, words).failed(2, "to 448kb or more");
    fixture
        .transfer(&files, &arena("2464kb"), &arena("448kb"))
        .0
        .succeeded();
}

#[test]
fn ends_that_do_not_match_both_say_why_and_the_receiver_goes_on() {
    let fixture = Fixture::new();
    let files = [fixture.file("a", 1)];
    let mut receiver = fixture.recv("--once");

    let sent = send(
        receiver.address(),
        &files,
        "-D taskmanager.memory.segment-size=64kb",
    )
    .wait();

    sent.failed(1, "has segments of 32768 bytes");
    assert!(
        receiver
            .says("warning: turned 127.0.0.1:")
            .contains("has segments of 65536 bytes")
    );
    send(receiver.address(), &files, "").wait().succeeded();
}

#[test]
fn files_that_cannot_be_sent_are_refused_before_anything_is() {
    let (fixture, (_socket, address)) = (Fixture::new(), closed_port());
    let good = fixture.file("good", 1);
    let twin = fixture.output.join("good");
    fs::write(&twin, "").unwrap();
    for (bad, status, words) in [
        (twin, 2, r#"would both arrive as "good""#),
        (
            fixture.file(OsStr::from_bytes(b"caf\xe9"), 1),
            2,
            r#"caf\xE9": its name is not UTF-8"#,
        ),
        (fixture.input.join(".."), 2, "not a plain file name"),
        (
            fixture.input.join("x".repeat(256)),
            2,
            "longer than 255 bytes",
        ),
        (fixture.file(".ringweir-abc.part", 1), 2, "temporary files"),
        (fixture.input.join("missing"), 1, "No such file"),
        (fixture.output.clone(), 1, "it is a directory"),
    ] {
        let exit = send(&address, &[&good, &bad], "")
            .wait()
            .failed(status, words);
        assert_eq!(exit.stdout, "");
    }
}

#[test]
fn bad_flags_are_bad_usage() {
    let (fixture, (_socket, address)) = (Fixture::new(), closed_port());
    send("127.0.0.1", &["-"], "")
        .wait()
        .failed(2, "write HOST:PORT");
    send(&address, &["-"], "--parallel 0")
        .wait()
        .failed(2, "--parallel");
    send(&address, &["-"], "-D ringweir.link.checksum=on")
        .wait()
        .failed(2, "ringweir.link.checksums");
    fixture
        .recv("--limit a")
        .wait()
        .failed(2, "write NAME=RATE");
    fixture
        .recv("--limit a=fast")
        .wait()
        .failed(2, "write NAME=RATE");
}

#[test]
fn a_receiver_that_cannot_start_says_why_and_never_claims_to_listen() {
    let mut fixture = Fixture::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = Process::start(fixture.recv_on(&taken.local_addr().unwrap().to_string(), "")).wait();
    let no_cpu = fixture.recv("--cores 1022,1023").wait();
    fixture.output = fixture.file("a file", 1);
    let no_directory = fixture.recv("").wait();

    for (exit, words) in [(busy, "in use"), (no_cpu, "CPU"), (no_directory, "--out")] {
        assert!(!exit.failed(1, words).stderr.contains("listening on"));
    }
}

#[test]
fn a_step_down_of_the_driver_reaches_standard_error() {
    let fixture = Fixture::new();
    let mut command = after("ulimit -l 1024", &fixture.recv_command(""));
    if is_root() {
        command = under(
            &[
                "setpriv",
                "--bounding-set=-ipc_lock",
                "--inh-caps=-ipc_lock",
            ],
            &command,
        );
    }
    let mut receiver = Process::start(command);
    receiver.address();

    let exit = receiver.stop(Signal::TERM).succeeded();

    assert!(exit.stderr.starts_with("warning: running on "), "{exit:?}");
    assert_eq!(exit.json()["registered"], false);
}
