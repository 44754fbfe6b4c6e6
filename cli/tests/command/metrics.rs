//! `--metrics` on `send` and `recv`, as `ringweir top` reads it.

use std::net::TcpListener;
use std::process::Command;

use crate::fixture::{Fixture, MIB, send};
use crate::process::{Process, RINGWEIR, wait_until};

const METRICS: &str = "--metrics 127.0.0.1:0";

#[test]
fn a_file_at_limit_zero_is_first_in_top_at_both_ends() {
    let fixture = Fixture::new();
    let files = [fixture.file("flowing", MIB), fixture.file("held", 8 * MIB)];
    let mut receiver = fixture.recv(&format!("{METRICS} --limit held=0"));
    let mut sender = send(receiver.address(), &files, METRICS);

    for (process, direction) in [(&mut receiver, " in "), (&mut sender, " out ")] {
        let url = process.says("metrics at ");
        wait_until("top shows the stall", || {
            let mut top = Command::new(RINGWEIR);
            top.args(["top", &url, "--interval", "100ms"]);
            let tables = Process::start(top).wait().succeeded().stdout;
            let mut rows = tables
                .lines()
                .skip_while(|line| !line.starts_with("CHANNEL"));
            rows.nth(1).is_some_and(|row| {
                row.starts_with("held ")
                    && row.contains("consumer not reading")
                    && row.contains(direction)
            })
        });
    }
}

#[test]
fn a_metrics_address_that_is_taken_or_malformed_stops_the_command() {
    let (fixture, taken) = (Fixture::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let flag = format!("--metrics {}", taken.local_addr().unwrap());
    fixture
        .recv(&flag)
        .wait()
        .failed(1, "Give --metrics another address");
    fixture.recv("--metrics 9464").wait().failed(2, "HOST:PORT");
}
