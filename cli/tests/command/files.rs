//! Files arrive identical, under their names.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use ringweir_tests::Proxy;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::fixture::{Fixture, MIB, arena, noise, send, send_command};
use crate::process::{Process, after, is_root, skip, wait_until};

const REGISTERED: &str = "--driver uring -D ringweir.io.strict-driver=true";
const UNREGISTERED: &str = "--driver uring -D ringweir.io.register-arena=false";
const EPOLL: &str = "--driver epoll";

fn walk(directory: &Path, found: &mut Vec<(u64, PathBuf)>) {
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            walk(&entry.path(), found);
        } else if metadata.is_file() {
            found.push((metadata.len(), entry.path()));
        }
    }
}

/// An empty file, and links to 1,999 of the toolchain's, taken evenly from its smallest to its
/// largest of up to 16 MiB. A toolchain without its documentation has fewer, which then repeat.
fn toolchain_files(fixture: &Fixture) -> Vec<PathBuf> {
    let sysroot = Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()
        .unwrap()
        .stdout;
    let mut found = Vec::new();
    walk(
        Path::new(str::from_utf8(&sysroot).unwrap().trim()),
        &mut found,
    );
    let largest = if found.len() < 2000 { MIB } else { 16 * MIB };
    found.retain(|(len, _)| *len <= largest as u64);
    found.sort();
    let link = |number: usize| {
        let real = &found[number * (found.len() - 1) / 1998].1;
        let path = fixture.input.join(format!(
            "n° {number} é {}",
            real.file_name().unwrap().display()
        ));
        symlink(real, &path).unwrap();
        path
    };
    (0..1999)
        .map(link)
        .chain([fixture.file("empty", 0)])
        .collect()
}

fn two_thousand_files_arrive(send_mode: &str, recv_mode: &str) {
    if !is_root() && [send_mode, recv_mode].contains(&REGISTERED) {
        return skip("registering the default arena needs root");
    }
    let fixture = Fixture::new();
    let files = toolchain_files(&fixture);
    let mut receiver = fixture.recv(&format!("--once {recv_mode}"));
    let proxy = Proxy::start(receiver.address(), 0);

    let sent = send(proxy.address(), &files, send_mode).wait().succeeded();
    let received = receiver.wait().succeeded();

    fixture.assert_received(&files);
    let bytes: u64 = files
        .iter()
        .map(|file| fs::metadata(file).unwrap().len())
        .sum();
    let reconnects = sent.json()["reconnects"].as_u64().unwrap();
    assert_eq!(proxy.stats().connections, 1 + reconnects);
    for (result, mode) in [(sent.json(), send_mode), (received.json(), recv_mode)] {
        assert_eq!(
            result["driver"],
            if mode == EPOLL { "epoll" } else { "uring" }
        );
        assert_eq!(result["registered"], mode == REGISTERED);
        assert_eq!(
            (&result["files"], &result["bytes"]),
            (&2000.into(), &bytes.into())
        );
        assert!(result["seconds"].as_f64().unwrap() > 0.0);
        assert!(result["copied_bytes"].as_u64().unwrap() < bytes / 100);
    }
}

#[test]
fn two_thousand_files_arrive_on_io_uring_registered() {
    two_thousand_files_arrive(REGISTERED, REGISTERED);
}

#[test]
fn two_thousand_files_arrive_on_io_uring_unregistered() {
    two_thousand_files_arrive(UNREGISTERED, UNREGISTERED);
}

#[test]
fn two_thousand_files_arrive_on_epoll() {
    two_thousand_files_arrive(EPOLL, EPOLL);
}

#[test]
fn two_thousand_files_arrive_from_epoll_at_io_uring() {
    two_thousand_files_arrive(EPOLL, REGISTERED);
}

#[test]
fn two_thousand_files_arrive_from_io_uring_at_epoll() {
    two_thousand_files_arrive(UNREGISTERED, EPOLL);
}

#[test]
fn sizes_around_a_segment_arrive_under_any_settings() {
    for flags in [
        "",
        "-D taskmanager.memory.segment-size=4kb -D execution.buffer-timeout=off",
        "-D taskmanager.network.memory.buffers-per-channel=0",
        "-D taskmanager.network.memory.buffer-debloat.enabled=true",
        "-D taskmanager.network.memory.max-buffers-per-channel=2",
        &arena("1mb"),
    ] {
        let fixture = Fixture::new();
        let files = [0, 1, 4096, 32764, 32767, 32768, 32769, 65536, 3 * MIB + 1]
            .map(|len| fixture.file(len.to_string(), len));
        let (sent, received) = fixture.transfer(&files, flags, flags);
        sent.succeeded();
        received.succeeded();
        fixture.assert_received(&files);
    }
}

#[test]
fn odd_names_arrive_and_are_escaped_in_messages() {
    let fixture = Fixture::new();
    let names = [
        ".hidden",
        "-dash",
        "a=b",
        "\"q\" \\",
        "two\nlines\x1b[2J",
        &"é".repeat(127),
        &"x".repeat(255),
    ];
    let files = names.map(|name| fixture.file(name, 100));

    fixture.transfer(&files, "", "").0.succeeded();
    fixture.assert_received(&files);

    let again = fixture.transfer(&files, "", "");
    for exit in [again.0, again.1] {
        let exit = exit.failed(1, r#""two\nlines\u{1b}[2J""#);
        assert!(!exit.stderr.contains('\x1b'));
    }
}

#[test]
fn standard_input_arrives_as_stdin() {
    let (fixture, bytes) = (Fixture::new(), noise(5 * MIB));
    let mut receiver = fixture.recv("--once");
    let mut sender = send(receiver.address(), &["-"], "");

    sender.stdin().write_all(&bytes).unwrap();

    sender.wait().succeeded();
    receiver.wait().succeeded();
    assert!(fs::read(fixture.output.join("stdin")).unwrap() == bytes);
}

#[test]
fn quiet_pipes_hold_up_neither_the_link_nor_the_other_files() {
    let fixture = Fixture::new();
    let pipe = fixture.input.join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let others = fixture.files("other", 20, MIB);
    let all = [&["-".into(), pipe.clone()], &others[..]].concat();
    let mut receiver = fixture.recv("--once");
    let mut sender = send(receiver.address(), &all, "--parallel 3");

    wait_until("the others are there", || {
        others.iter().all(|file| fixture.has_received(file))
    });
    assert!(!fixture.has_received(&pipe));
    fs::write(&pipe, "late").unwrap();
    drop(sender.stdin());

    assert_eq!(sender.wait().succeeded().json()["files"], 22);
    assert_eq!(fs::read(fixture.output.join("pipe")).unwrap(), b"late");
}

#[test]
fn a_file_that_exists_is_kept_without_force_and_replaced_with_it() {
    let fixture = Fixture::new();
    let files = [fixture.file("old", MIB), fixture.file("new", 10)];
    fs::write(fixture.output.join("old"), "precious").unwrap();

    let (sent, received) = fixture.transfer(&files, "", "");
    for exit in [sent, received] {
        let result = exit
            .failed(
                1,
                "it exists already. Remove it, or give `ringweir recv` --force",
            )
            .json();
        assert_eq!(
            (&result["files"], &result["failed"]),
            (&1.into(), &1.into())
        );
    }
    assert_eq!(fs::read(fixture.output.join("old")).unwrap(), b"precious");

    fixture.transfer(&files, "", "--force").0.succeeded();
    fixture.assert_received(&files);
}

#[test]
fn a_file_that_appears_meanwhile_is_kept() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--once");
    let (sender, stdin) = fixture.midway(&mut receiver, "");

    fs::write(fixture.output.join("stdin"), "precious").unwrap();
    drop(stdin);

    sender.wait().failed(1, "it exists already");
    receiver.wait().failed(1, "it exists already");
    assert_eq!(fixture.received(), ["stdin"]);
    assert_eq!(fs::read(fixture.output.join("stdin")).unwrap(), b"precious");
}

#[test]
fn force_replaces_a_symbolic_link_and_not_what_it_points_to() {
    let fixture = Fixture::new();
    let (files, outside) = (
        [fixture.file("link", 10)],
        fixture.root.path().join("outside"),
    );
    symlink(&outside, fixture.output.join("link")).unwrap();

    fixture
        .transfer(&files, "", "")
        .0
        .failed(1, "it exists already");
    fixture.transfer(&files, "", "--force").0.succeeded();

    fixture.assert_received(&files);
    assert!(!outside.exists());
}

#[test]
fn the_directory_is_made_and_files_follow_the_umask() {
    let fixture = Fixture::new();
    fs::remove_dir(&fixture.output).unwrap();
    let mut receiver = Process::start(after("umask 027", &fixture.recv_command("--once")));

    send(receiver.address(), &[fixture.file("a", 1)], "")
        .wait()
        .succeeded();

    let mode = fs::metadata(fixture.output.join("a"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o640);
}

#[test]
fn several_senders_run_at_once_on_several_cores() {
    let fixture = Fixture::new();
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU)
        .filter(|cpu| allowed.is_set(*cpu))
        .take(2);
    let cpus: Vec<_> = cpus.map(|cpu| cpu.to_string()).collect();
    let mut receiver = fixture.recv(&format!("--cores {}", cpus.join(",")));
    let (waiting, stdin) = fixture.midway(&mut receiver, "");
    let groups = ["a", "b", "c", "d"].map(|prefix| fixture.files(prefix, 70, 50_000));

    let start = |(number, files): (usize, &Vec<PathBuf>)| {
        let flags = format!("--cores {} --to-core {}", cpus[0], number % cpus.len());
        send(receiver.address(), files, &flags)
    };
    let senders: Vec<_> = groups.iter().enumerate().map(start).collect();
    for sender in senders {
        sender.wait().succeeded();
    }
    drop(stdin);
    waiting.wait().succeeded();

    fs::remove_file(fixture.output.join("stdin")).unwrap();
    fixture.assert_received(&groups.concat());
    assert_eq!(receiver.stop(Signal::TERM).succeeded().json()["files"], 281);
}

#[test]
fn once_turns_a_second_sender_away() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--once");
    let (first, stdin) = fixture.midway(&mut receiver, "");

    let second = send(receiver.address(), &[fixture.file("late", 1)], "").wait();
    drop(stdin);

    second.failed(1, "`ringweir recv --once` has its sender already");
    first.wait().succeeded();
    receiver.wait().succeeded();
    assert_eq!(fixture.received(), ["stdin"]);
}

#[test]
fn files_arrive_over_ipv6() {
    if TcpListener::bind("[::1]:0").is_err() {
        return skip("this host has no IPv6 loopback");
    }
    let fixture = Fixture::new();
    let files = [fixture.file("a", MIB)];
    let mut receiver = Process::start(fixture.recv_on("[::1]:0", "--once"));

    send(receiver.address(), &files, "").wait().succeeded();

    fixture.assert_received(&files);
    assert!(!receiver.wait().succeeded().stderr.contains("TLS"));
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_file_does_not() {
    let fixture = Fixture::new();
    let files = [fixture.file("a", 2 * MIB)];
    let mut receiver = fixture.recv("--once --limit a=0");
    let screen =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&screen).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(
        &screen,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )
    .unwrap();
    let _sender = Process::start_with(send_command(receiver.address(), &files, ""), |command| {
        command
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .stderr(terminal);
    });
    rustix::io::ioctl_fionbio(&screen, true).unwrap();

    let (mut screen, mut shown) = (File::from(screen), Vec::new());
    wait_until("the bar is drawn", || {
        let _ = screen.read_to_end(&mut shown);
        String::from_utf8_lossy(&shown).contains("of 2.00 MiB")
    });

    assert!(!receiver.stop(Signal::TERM).stderr.contains("files done"));
}
