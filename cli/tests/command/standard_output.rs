//! `recv --out -`.

use std::fs;
use std::io::{self, PipeReader, Read, Write};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, recv_to_standard_output, send, send_command};
use crate::process::Process;

fn recv_into_pipe(flags: &str) -> (Process, PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let command = recv_to_standard_output(flags);
    let process = Process::start_with(command, |command| _ = command.stdout(writer));
    (process, reader)
}

#[test]
fn the_output_is_the_file_and_nothing_else() {
    for (driver, len) in [("auto", 5 * MIB), ("epoll", 5 * MIB), ("auto", 0)] {
        let fixture = Fixture::new();
        let file = fixture.file("a", len);
        let (mut receiver, mut pipe) = recv_into_pipe(&format!("--json --driver {driver}"));

        let sender = send(receiver.address(), &[&file], "");

        let mut output = Vec::new();
        pipe.read_to_end(&mut output).unwrap();
        assert!(output == fs::read(file).unwrap());
        sender.wait().succeeded();
        assert!(receiver.wait().succeeded().stderr.contains("\"files\":1"));
    }
}

#[test]
fn a_second_file_or_a_tree_is_refused_at_both_ends() {
    let fixture = Fixture::new();
    let files = ["a", "b"].map(|name| fixture.input.join(name));
    fs::write(&files[0], "first").unwrap();
    fs::write(&files[1], "second").unwrap();

    for (flags, output) in [("", "first"), ("--parallel 1", "first"), ("-r", "")] {
        let mut receiver = Process::start(recv_to_standard_output(""));
        let sent = send(receiver.address(), &files, flags).wait();

        sent.failed(1, "takes one file");
        assert_eq!(receiver.wait().failed(1, "takes one file").stdout, output);
    }
}

#[test]
fn a_file_that_is_cut_short_gives_status_1() {
    let (mut receiver, mut pipe) = recv_into_pipe("");
    let mut sender = send(receiver.address(), &["-"], "");
    let mut stdin = sender.stdin();
    stdin.write_all(b"half").unwrap();
    pipe.read_exact(&mut [0; 4]).unwrap();

    sender.stop(Signal::TERM);

    receiver.wait().failed(1, "SIGTERM");
}

#[test]
fn a_reader_that_leaves_fails_both_ends() {
    let fixture = Fixture::new();
    let (mut receiver, pipe) = recv_into_pipe("");
    drop(pipe);

    let sent = send(receiver.address(), &[fixture.file("a", MIB)], "").wait();

    for exit in [sent, receiver.wait()] {
        exit.failed(1, "Broken pipe");
    }
}

#[test]
fn one_signal_ends_a_receiver_whose_reader_has_stopped() {
    let fixture = Fixture::new();
    let (mut receiver, mut pipe) = recv_into_pipe("--json");
    let sender = send(receiver.address(), &[fixture.file("a", 8 * MIB)], "");
    pipe.read_exact(&mut [0]).unwrap();

    receiver.stop(Signal::TERM).failed(1, "\"failed\":1");

    sender.wait().failed(1, "SIGTERM");
}

#[test]
fn pipes_that_were_left_non_blocking_are_waited_for() {
    let ((stdin, mut input), (mut output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    fcntl_setfl(&stdin, OFlags::NONBLOCK).unwrap();
    fcntl_setfl(&stdout, OFlags::NONBLOCK).unwrap();
    let command = recv_to_standard_output("");
    let mut receiver = Process::start_with(command, |command| _ = command.stdout(stdout));
    let command = send_command(receiver.address(), &["-"], "");
    let sender = Process::start_with(command, |command| _ = command.stdin(stdin));

    // The first byte shows that the sender has emptied its pipe. The rest overfills the other.
    input.write_all(&[1]).unwrap();
    output.read_exact(&mut [0]).unwrap();
    input.write_all(&[2; 256 << 10]).unwrap();
    drop(input);

    assert_eq!(io::copy(&mut output, &mut io::sink()).unwrap(), 256 << 10);
    sender.wait().succeeded();
    receiver.wait().succeeded();
}
