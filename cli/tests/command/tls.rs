//! `send` and `recv` with the `--tls-*` flags, as real processes.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Output, Stdio};

use ringweir_tests::{Authority, Credentials};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::{Process, wait_until};

const FLAGS: [&str; 3] = [
    "--tls-cert=node.pem",
    "--tls-key=node.key",
    "--tls-ca=ca.pem",
];

/// One end's directory, with its credentials if it has any.
struct Host {
    directory: TempDir,
    flags: &'static [&'static str],
}

impl Host {
    fn plain() -> Host {
        Host {
            directory: tempfile::tempdir().unwrap(),
            flags: &[],
        }
    }

    fn with(credentials: Credentials) -> Host {
        let host = Host::plain();
        host.write("node.pem", credentials.certificate);
        host.write("node.key", credentials.key);
        host.write("ca.pem", credentials.authority);
        Host {
            flags: &FLAGS,
            ..host
        }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.directory.path().join(name), content).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringweir"));
        command
            .current_dir(&self.directory)
            .args(arguments)
            .args(self.flags);
        command
    }

    fn send(&self, address: &str, content: &[u8], flags: &[&str]) -> Output {
        self.write("orders", content);
        self.command(&["send", address, "orders"])
            .args(flags)
            .output()
            .unwrap()
    }

    fn recv(&self, address: &str, flags: &[&str]) -> Recv {
        let mut command = self.command(&["recv", "--listen", address, "--out", "in"]);
        command.args(flags).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut recv = Recv {
            stderr: BufReader::new(child.stderr.take().unwrap()),
            child,
            address: String::new(),
        };
        recv.address = recv.rest_of_line_with("listening on ");
        recv
    }

    fn received(&self) -> Option<Vec<u8>> {
        fs::read(self.directory.path().join("in/orders")).ok()
    }
}

struct Recv {
    child: Child,
    stderr: BufReader<ChildStderr>,
    address: String,
}

impl Recv {
    fn rest_of_line_with(&mut self, words: &str) -> String {
        let mut lines = self.stderr.by_ref().lines().map(Result::unwrap);
        let rest = lines.find_map(|line| Some(line.split_once(words)?.1.to_owned()));
        rest.unwrap_or_else(|| panic!("recv ended, and never said {words:?}"))
    }

    /// Returns the rest of what it said.
    fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let mut rest = String::new();
        self.stderr.read_to_string(&mut rest).unwrap();
        rest
    }
}

impl Drop for Recv {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert!(stderr.contains(words), "{stderr:?} does not say {words:?}");
}

#[test]
fn a_file_crosses_tls_on_each_driver_and_its_bytes_count_as_copied() {
    let authority = Authority::new("ours");
    let content: Vec<u8> = (0..1 << 20).flat_map(u32::to_le_bytes).collect();
    for driver in ["--driver=auto", "--driver=epoll"] {
        let client = Host::with(authority.issue("client.test"));
        let server = Host::with(authority.issue_with(&["localhost"], |_| {}));
        let mut recv = server.recv("localhost:0", &["--once", driver]);
        let (_, port) = recv.address.rsplit_once(':').unwrap();

        let sent = client.send(&format!("localhost:{port}"), &content, &["--json", driver]);

        assert_ends(&sent, 0, "");
        assert!(recv.child.wait().unwrap().success());
        assert!(server.received().as_ref() == Some(&content));
        let summary: serde_json::Value = serde_json::from_slice(&sent.stdout).unwrap();
        assert!(summary["copied_bytes"].as_u64().unwrap() >= content.len() as u64);
    }
}

#[test]
fn senders_that_are_refused_hear_why_and_leave_recv_waiting_for_a_good_one() {
    let authority = Authority::new("ours");
    let stranger = Authority::new("theirs")
        .issue("a.test")
        .trusting(&authority);
    let server = Host::with(authority.issue("far.test"));
    let mut recv = server.recv("127.0.0.1:0", &["--once"]);

    for (client, send_says) in [
        (Host::plain(), "speaks TLS, and this node does not"),
        (Host::with(authority.issue_expired("a.test")), "has expired"),
        (Host::with(stranger), "does not trust the authority"),
    ] {
        assert_ends(&client.send(&recv.address, b"sell", &[]), 1, send_says);
        assert_eq!(server.received(), None);
    }
    let client = Host::with(authority.issue("a.test"));
    assert_ends(&client.send(&recv.address, b"buy", &[]), 0, "");

    for recv_says in [
        "does not use TLS",
        "expired at 2020",
        "not from an authority",
    ] {
        recv.rest_of_line_with(recv_says);
    }
    assert_eq!(server.received().unwrap(), b"buy");
}

#[test]
fn a_sender_with_tls_sends_nothing_to_a_plain_receiver() {
    let (client, server) = (
        Host::with(Authority::new("ours").issue("a.test")),
        Host::plain(),
    );
    let recv = server.recv("127.0.0.1:0", &[]);

    assert_ends(
        &client.send(&recv.address, b"buy", &[]),
        1,
        "does not use TLS",
    );

    assert!(recv.stop().contains("speaks TLS"));
    assert_eq!(server.received(), None);
}

#[test]
fn some_of_the_flags_or_a_bad_file_is_bad_usage() {
    // A directory that cannot be made ends a `recv` that got too far, with other words.
    let recv = ["recv", "--listen", "127.0.0.1:0", "--out", "node.pem/in"];
    let mut host = Host::with(Authority::new("ours").issue("a.test"));
    for (given, missing) in [
        (0..1, "--tls-ca"),
        (1..2, "--tls-cert"),
        (2..3, "--tls-key"),
        (0..2, "--tls-ca"),
    ] {
        host.flags = &FLAGS[given];
        assert_ends(&host.command(&recv).output().unwrap(), 2, missing);
    }

    host.flags = &FLAGS;
    host.write("node.key", "");
    let output = host.command(&recv).output().unwrap();
    assert_ends(&output, 2, "the TLS key \"node.key\": it is empty");
}

#[test]
fn recv_warns_beyond_loopback_without_tls_and_only_then() {
    let (plain, secure) = (
        Host::plain(),
        Host::with(Authority::new("ours").issue("a.test")),
    );
    let warns = |host: &Host, address| host.recv(address, &[]).stop().contains("there is no TLS");

    assert!(warns(&plain, "0.0.0.0:0"));
    assert!(!warns(&secure, "0.0.0.0:0"));
    for loopback in ["127.0.0.1:0", "127.0.0.2:0", "localhost:0"] {
        assert!(!warns(&plain, loopback), "{loopback}");
    }
}

#[test]
fn a_bad_renewal_is_reported_once_and_changes_nothing_until_it_is_mended() {
    let authority = Authority::new("ours");
    let (client, server) = (
        Host::with(authority.issue("client.test")),
        Host::with(authority.issue("server.test")),
    );
    let flags = ["recv", "--listen=127.0.0.1:0", "--out=in", "--force"];
    let mut recv = Process::start(server.command(&flags));
    let address = recv.address().to_string();
    let renewed = authority.issue_expired("server.test");
    let mut assert_reported = |words: &str| {
        recv.says(words);
        assert_ends(&client.send(&address, words.as_bytes(), &[]), 0, "");
        assert_eq!(server.received().unwrap(), words.as_bytes());
    };

    server.write("node.pem", &renewed.certificate[..200]);
    assert_reported("\"node.pem\": its PEM text is damaged or cut short");
    server.write("node.pem", &renewed.certificate);
    assert_reported("\"node.key\": it does not match");
    fs::remove_file(server.directory.path().join("node.key")).unwrap();
    assert_reported("\"node.key\": No such file");
    server.write("node.key", &renewed.key);

    wait_until("the new certificate, which has expired, is shown", || {
        String::from_utf8_lossy(&client.send(&address, b"", &[]).stderr).contains("expired")
    });
    assert_eq!(recv.stderr().matches("the old ones stay in use").count(), 3);
}

#[test]
fn a_key_from_a_pipe_is_read_once_while_the_other_files_are_followed() {
    let authority = Authority::new("ours");
    let credentials = authority.issue("server.test");
    let (client, mut server) = (
        Host::with(authority.issue("client.test")),
        Host::with(credentials.clone()),
    );
    server.flags = &[
        "--tls-cert=node.pem",
        "--tls-key=/dev/stdin",
        "--tls-ca=ca.pem",
    ];
    let flags = ["recv", "--listen=127.0.0.1:0", "--out=in", "--force"];
    let mut recv = Process::start(server.command(&flags));
    recv.stdin().write_all(credentials.key.as_bytes()).unwrap();
    let address = recv.address().to_string();
    assert_ends(&client.send(&address, b"buy", &[]), 0, "");

    server.write("ca.pem", Authority::new("other").issue("a.test").authority);

    wait_until("the new authority turns the client away", || {
        !client.send(&address, b"buy", &[]).status.success()
    });
    recv.says("turned");
    assert!(!recv.stderr().contains("the old ones stay in use"));
}
