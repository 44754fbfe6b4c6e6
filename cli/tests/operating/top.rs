//! `ringweir top`, into a pipe and on a real terminal.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Output};
use std::thread;

use tempfile::TempDir;

use crate::fixture::{self, RINGWEIR, StalledLink};

const STALLED_AS_SHOWN: &str = r#"z"},x="\\n\n# EOF\n\u{1b}[2J"#;

fn top(args: &[&str]) -> Output {
    Command::new(RINGWEIR)
        .arg("top")
        .args(args)
        .output()
        .unwrap()
}

fn first_channel(screen: &str) -> &str {
    let mut rows = screen
        .lines()
        .skip_while(|line| !line.starts_with("CHANNEL"));
    rows.nth(1).unwrap_or("")
}

/// A tmux server of the test's own, with one window.
struct Terminal(TempDir);

impl Terminal {
    fn start(command: &str) -> Terminal {
        let terminal = Terminal(tempfile::tempdir().unwrap());
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "160",
            "-y",
            "24",
            "sh",
            "-c",
            command,
        ]);
        terminal
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        String::from_utf8(tmux.args(args).output().unwrap().stdout).unwrap()
    }

    #[track_caller]
    fn shows(&self, is_right: impl Fn(&str) -> bool) {
        fixture::eventually(|| match self.tmux(&["capture-pane", "-p"]) {
            screen if is_right(&screen) => Ok(()),
            screen => Err(screen),
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn a_pipe_gets_the_tables_once_as_plain_text_with_the_stalled_channel_first() {
    let link = StalledLink::start();
    let server = link.receiver.serve_metrics("[::1]:0");
    let server = server.or_else(|_| {
        fixture::skip("its IPv6 half, since the host has none");
        link.receiver.serve_metrics("127.0.0.1:0")
    });
    let address = server.as_ref().unwrap().local_address().to_string();

    let output = top(&[&address, "--interval", "100ms"]);

    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let row = first_channel(&text);
    assert!(
        row.starts_with(STALLED_AS_SHOWN) && row.contains("consumer not reading"),
        "{text}"
    );
    for part in [
        "stalled 1",
        "Links: 1",
        "Channels: 6",
        "WRITE IDLE",
        "FLUSH P99",
        r"注文 é\u{202e}",
    ] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'));
}

#[test]
fn the_live_view_outlasts_its_node_fits_a_tiny_terminal_and_leaves_it_as_it_was() {
    if !fixture::is_installed("tmux", "-V") {
        return;
    }
    let link = StalledLink::start();
    let server = link.receiver.serve_metrics("127.0.0.1:0").unwrap();
    let address = server.local_address();
    let terminal = Terminal::start(&format!(
        "before=$(stty -g); '{RINGWEIR}' top {address} --interval 100ms && [ $before = $(stty -g) ] \
         && echo restored; sleep 120"
    ));
    terminal.shows(|screen| first_channel(screen).starts_with(STALLED_AS_SHOWN));

    drop(server);
    terminal
        .shows(|screen| screen.starts_with("No answer for") && screen.contains(STALLED_AS_SHOWN));
    let _server = fixture::eventually(|| {
        link.sender
            .serve_metrics(address)
            .map_err(|error| error.to_string())
    });
    terminal
        .shows(|screen| !screen.contains("No answer") && first_channel(screen).contains(" out "));

    terminal.tmux(&["resize-window", "-x", "1", "-y", "1"]);
    terminal.tmux(&["resize-window", "-x", "32", "-y", "5"]);
    terminal.shows(|screen| first_channel(screen).ends_with("[2J  consumer not reading"));
    terminal.tmux(&["send-keys", "Down"]);
    terminal.shows(|screen| screen.contains("Channels: 2 to 3 of 6"));

    terminal.tmux(&["send-keys", "q"]);
    terminal.shows(|screen| screen.trim() == "restored");
}

#[test]
fn an_address_that_is_no_nodes_is_an_error_that_says_what_is_there() {
    for (answer, cause) in [
        ("", "not HTTP"),
        ("HTTP/1.0 404 Not Found\r\n\r\n", "status 404"),
        (
            "HTTP/1.0 200 OK\r\n\r\nup 1\n# EOF\n",
            "not a Ringweir node's",
        ),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let other_server = thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            assert!(socket.read(&mut [0; 1024]).unwrap() > 0);
            socket.write_all(answer.as_bytes()).unwrap();
        });

        let output = top(&[&address]);

        other_server.join().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(error.contains(cause) && error.contains(&address), "{error}");
    }
    assert_eq!(top(&["9464"]).status.code(), Some(2));
}
