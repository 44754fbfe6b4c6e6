//! A file that changes while `send` reads it fails, and the message says how it changed.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, arena, noise, send, send_command};
use crate::process::{Process, wait_until};

/// Several times what both arenas hold, so `send` cannot have read it all while `recv` is stopped.
const LEN: usize = 12 * MIB;

/// The receiver is slow enough to be caught in the middle of a file, and patient with a stop.
fn flags() -> String {
    format!("{} -D ringweir.link.heartbeat-timeout=3min", arena("2mb"))
}

fn slow_receiver(fixture: &Fixture, name: &str, driver: &str) -> Process {
    fixture.recv(&format!("--once --limit {name}=1mb {driver} {}", flags()))
}

/// Runs `change` while `receiver` is stopped, once it has stored the start of a large file.
fn change_midway(fixture: &Fixture, receiver: &Process, change: impl FnOnce()) {
    wait_until("the large file has begun", || {
        let mut files = fs::read_dir(&fixture.output).unwrap().flatten();
        files.any(|file| file.metadata().is_ok_and(|file| file.len() > 1000))
    });
    receiver.signal(Signal::STOP);
    change();
    receiver.signal(Signal::CONT);
}

#[track_caller]
fn assert_fails(prepare: fn(&Fixture) -> PathBuf, change: fn(&Path), words: &str) {
    for driver in ["--driver auto", "--driver epoll"] {
        let fixture = Fixture::new();
        let files = [prepare(&fixture), fixture.file("steady", 1000)];
        let mut receiver = slow_receiver(&fixture, "big", driver);
        let sender = send(receiver.address(), &files, &format!("{driver} {}", flags()));

        change_midway(&fixture, &receiver, || change(&files[0]));

        let words = format!("\"big\": it {words} while it was being read. Send it again");
        sender.wait().failed(1, &words);
        receiver.wait().failed(1, "1 of 2 files");
        fixture.assert_received(&files[1..]);
    }
}

fn big(fixture: &Fixture) -> PathBuf {
    fixture.file("big", LEN)
}

fn for_writing(path: &Path) -> File {
    OpenOptions::new().write(true).open(path).unwrap()
}

fn overwrite(path: &Path) {
    for_writing(path).write_all_at(&noise(LEN), 0).unwrap();
}

#[test]
fn a_file_that_grows_fails() {
    let grow = |path: &Path| for_writing(path).write_all_at(b"x", LEN as u64).unwrap();
    assert_fails(big, grow, "grew from 12582912 to 12582913 bytes");
}

#[test]
fn a_file_that_shrinks_fails() {
    let shrink = |path: &Path| for_writing(path).set_len(5).unwrap();
    assert_fails(big, shrink, "shrank from 12582912 to 5 bytes");
}

#[test]
fn a_file_that_is_rewritten_in_place_fails() {
    assert_fails(big, overwrite, "was written to");
}

#[test]
fn a_file_that_is_replaced_fails() {
    let replace = |path: &Path| {
        fs::write(path.with_extension("new"), "new").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    assert_fails(big, replace, "was replaced by another file");
}

#[test]
fn a_file_that_is_removed_fails() {
    let remove = |path: &Path| fs::remove_file(path).unwrap();
    assert_fails(big, remove, "was removed or renamed");
}

#[test]
fn a_symbolic_link_that_is_pointed_elsewhere_fails() {
    let link = |fixture: &Fixture| {
        symlink(fixture.file("first", LEN), fixture.input.join("big")).unwrap();
        fixture.input.join("big")
    };
    let repoint = |path: &Path| {
        symlink("steady", path.with_extension("new")).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    assert_fails(link, repoint, "was replaced by another file");
}

#[test]
fn standard_input_from_a_file_fails_even_if_its_modification_time_is_put_back() {
    let fixture = Fixture::new();
    let path = big(&fixture);
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut receiver = slow_receiver(&fixture, "stdin", "");
    let command = send_command(receiver.address(), &["-"], &flags());
    let sender = Process::start_with(command, |command| {
        command.stdin(File::open(&path).unwrap());
    });

    change_midway(&fixture, &receiver, || {
        sender.signal(Signal::STOP);
        overwrite(&path);
        for_writing(&path).set_modified(modified).unwrap();
        sender.signal(Signal::CONT);
    });

    sender.wait().failed(1, "\"stdin\": it was written to");
    receiver.wait().failed(1, "1 of 1 files");
    fixture.assert_received(&[]);
}

#[test]
fn a_file_whose_stated_size_is_not_its_length_arrives() {
    let fixture = Fixture::new();
    let files = [PathBuf::from("/proc/version")];

    let (sent, received) = fixture.transfer(&files, "", "");

    sent.succeeded();
    received.succeeded();
    fixture.assert_received(&files);
}
