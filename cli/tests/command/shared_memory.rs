//! `send`, `recv`, `top` and `doctor` with `ipc://` for an address.

use std::process::Command;

use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, names_in, send, send_command};
use crate::process::{Process, RINGWEIR, after, skip, under, wait_until};

fn address(fixture: &Fixture) -> String {
    format!("ipc://{}/socket", fixture.root.path().display())
}

#[test]
fn files_arrive_with_no_copy_on_both_drivers_and_the_socket_is_removed() {
    for flags in ["--driver auto", "--driver epoll"] {
        let fixture = Fixture::new();
        let (files, address) = (fixture.files("file", 5, 3 * MIB), address(&fixture));
        let mut receiver = Process::start(fixture.recv_on(&address, &format!("--once {flags}")));
        receiver.says(&format!("listening on {address}"));

        let sent = send(&address, &files, flags).wait();

        for exit in [sent, receiver.wait()] {
            let summary = exit.succeeded().json();
            assert_eq!(summary["carrier"], "ipc");
            assert!(
                summary["copied_bytes"].as_u64().unwrap() < 1000,
                "{summary}"
            );
        }
        fixture.assert_received(&files);
        assert!(!names_in(fixture.root.path()).contains(&"socket".to_owned()));
    }
}

#[test]
fn top_shows_the_link_a_killed_receiver_fails_its_sender_and_the_next_takes_its_path() {
    let fixture = Fixture::new();
    let (files, address) = ([fixture.file("a", 3 * MIB)], address(&fixture));
    let mut receiver =
        Process::start(fixture.recv_on(&address, "--limit a=0 --metrics 127.0.0.1:0"));
    let sender = send(&address, &files, "");
    receiver.says("listening on");
    let log = receiver.stderr();
    let metrics = log
        .split("http://")
        .nth(1)
        .unwrap()
        .split('/')
        .next()
        .unwrap();
    wait_until("top shows the link", || {
        let screen = Command::new(RINGWEIR)
            .args(["top", metrics])
            .output()
            .unwrap();
        String::from_utf8_lossy(&screen.stdout).contains("ipc://")
    });

    receiver.stop(Signal::KILL);

    sender.wait().failed(1, "the process has ended");
    let receiver = Process::start(fixture.recv_on(&address, "--once"));
    send(&address, &files, "").wait().succeeded();
    receiver.wait().succeeded();
    assert!(fixture.has_received(&files[0]));
}

#[test]
fn two_containers_need_only_the_sockets_folder() {
    let container = [
        "unshare",
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--kill-child",
        "--net",
        "--ipc",
        "--mount",
    ];
    if !under(&container, &Command::new("true"))
        .status()
        .is_ok_and(|it| it.success())
    {
        return skip("this host allows no user namespaces");
    }
    let fixture = Fixture::new();
    let (files, address) = ([fixture.file("a", MIB)], address(&fixture));
    let receiver = Process::start(under(&container, &fixture.recv_on(&address, "--once")));

    let sender = Process::start(under(&container, &send_command(&address, &files, "")));

    sender.wait().succeeded();
    receiver.wait().succeeded();
    fixture.assert_received(&files);
}

#[test]
fn doctor_tries_a_link_and_names_a_file_size_limit_that_forbids_one() {
    let mut doctor = Command::new(RINGWEIR);
    doctor.arg("doctor");
    for (setup, words) in [
        ("true", "ipc:// links work"),
        ("ulimit -f 1000", "ulimit -f"),
    ] {
        let report = Process::start(after(setup, &doctor))
            .wait()
            .succeeded()
            .stdout;
        assert!(report.contains(words), "{report}");
    }
}

#[test]
fn an_address_with_no_path_or_an_unknown_scheme_is_bad_usage() {
    for address in ["ipc://", "shm://a"] {
        send(address, &["-"], "").wait().failed(2, "ipc://PATH");
    }
}
