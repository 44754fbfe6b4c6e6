//! `send --recursive`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::fixture::{Fixture, MIB, arena, names_in, send, send_command};
use crate::process::{Process, after, wait_until};

/// Each path under `root`, with a file's executable bits and bytes.
fn tree(root: &Path) -> BTreeMap<PathBuf, Option<(u32, Vec<u8>)>> {
    let (mut found, mut directories) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        for child in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let (path, metadata) = (child.path(), child.metadata().unwrap());
            let bits = metadata.permissions().mode() & 0o111;
            let file = metadata.is_file().then(|| (bits, fs::read(&path).unwrap()));
            found.insert(path.strip_prefix(root).unwrap().to_owned(), file);
            directories.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

fn directory(fixture: &Fixture, path: impl AsRef<Path>) -> PathBuf {
    let path = fixture.input.join(path);
    fs::create_dir_all(&path).unwrap();
    path
}

#[test]
fn a_tree_arrives_with_its_empty_directories_and_executable_bits() {
    let fixture = Fixture::new();
    let deep = directory(&fixture, format!("{}/", "é".repeat(120)).repeat(12));
    directory(&fixture, "a/empty/too");
    fixture.files("a/file", 150, 1000);
    fixture.file(deep.join("big"), 3 * MIB);
    fixture.file(OsStr::from_bytes(b"a/\xff\n"), 0);
    for (name, mode) in [("a/all", 0o4755), ("own", 0o744)] {
        fs::set_permissions(fixture.file(name, 9), Permissions::from_mode(mode)).unwrap();
    }
    let tight = format!(
        "{} --driver epoll -D execution.buffer-timeout.enabled=false",
        arena("480kb")
    );

    for (send_flags, recv_flags) in [("", ""), (&*format!("--parallel 2 {tight}"), &*tight)] {
        let command = fixture.recv_command(&format!("--once {recv_flags}"));
        let mut receiver = Process::start(after("umask 022 && ulimit -n 40", &command));
        let sent = send(
            receiver.address(),
            &[&fixture.input],
            &format!("-r {send_flags}"),
        )
        .wait();

        for exit in [sent.succeeded(), receiver.wait()] {
            assert_eq!(exit.succeeded().json()["files"], 154);
        }
        let copy = fixture.output.join("in");
        assert!(tree(&copy) == tree(&fixture.input));
        let mode = fs::metadata(copy.join("a/all")).unwrap().permissions();
        assert_eq!(mode.mode() & 0o7777, 0o755);
        fs::remove_dir_all(copy).unwrap();
    }
}

#[test]
fn a_dot_a_trailing_slash_a_link_and_a_file_arrive_under_their_names() {
    let fixture = Fixture::new();
    let here = directory(&fixture, "here");
    directory(&fixture, "slash");
    fixture.file("slash/a", 1);
    fixture.file("file", 1);
    symlink("slash", fixture.input.join("link")).unwrap();
    let mut receiver = fixture.recv("--once");
    let paths = [".", "../slash/", "../link", "../file"];
    let mut command = send_command(receiver.address(), &paths, "--recursive");
    command.current_dir(here);

    Process::start(command).wait().succeeded();

    let paths = Vec::from_iter(tree(&fixture.output).into_keys());
    let expected = ["file", "here", "link", "link/a", "slash", "slash/a"];
    assert_eq!(paths, expected.map(PathBuf::from));
}

#[test]
fn links_and_pipes_in_a_tree_are_skipped_and_named() {
    let fixture = Fixture::new();
    let odd = directory(&fixture, "odd");
    symlink("..", odd.join("loop")).unwrap();
    mkfifoat(CWD, odd.join("pipe"), Mode::RWXU).unwrap();

    let sent = fixture.transfer(&[&odd], "--recursive", "").0.succeeded();

    assert_eq!(sent.json()["skipped"], 2);
    assert!(sent.stderr.contains("loop\": it is a symbolic link"));
    assert!(sent.stderr.contains("pipe\": it is a pipe"));
    assert!(names_in(fixture.output.join("odd")).is_empty());
}

#[test]
fn no_link_at_the_receiver_is_followed_and_the_other_files_go_on() {
    let fixture = Fixture::new();
    let outside = fixture.root.path().join("outside");
    let copy = fixture.output.join("in");
    for path in [&outside, &copy] {
        fs::create_dir(path).unwrap();
    }
    for name in ["linked/empty", "taken", "fine"] {
        directory(&fixture, name);
    }
    for name in ["linked/a", "taken/a", "fine/a", "last"] {
        fixture.file(name, 10);
    }
    symlink(&outside, copy.join("linked")).unwrap();
    symlink(outside.join("last"), copy.join("last")).unwrap();
    fs::write(copy.join("taken"), "").unwrap();

    for (flags, failed) in [("", 4), ("--force", 3)] {
        let (sent, received) = fixture.transfer(&[&fixture.input], "--recursive", flags);

        for exit in [sent, received] {
            let exit = exit.failed(1, "\"linked\" on its path is a symbolic link");
            let exit = exit.failed(1, "\"taken\" on its path is not a directory");
            assert_eq!(exit.failed(1, "\"in/linked/a\"").json()["failed"], failed);
        }
        assert!(names_in(&outside).is_empty());
        assert_eq!(names_in(copy.join("fine")), ["a"]);
    }
}

#[test]
fn a_directory_that_becomes_a_link_midway_leads_nowhere_else() {
    let fixture = Fixture::new();
    let (copy, moved) = (fixture.output.join("in"), fixture.output.join("moved"));
    let outside = fixture.root.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fixture.file("a", MIB);
    fixture.file("b", 1);
    let mut receiver = fixture.recv("--once --limit in/a=1mb");
    let sender = send(receiver.address(), &[&fixture.input], "-r --parallel 1");
    wait_until("a has begun", || {
        copy.exists() && !names_in(&copy).is_empty()
    });

    fs::rename(&copy, &moved).unwrap();
    symlink(&outside, &copy).unwrap();

    sender.wait().failed(1, "is a symbolic link");
    assert_eq!(names_in(moved), ["a"]);
    assert!(names_in(outside).is_empty());
}

#[test]
fn a_stopped_receiver_leaves_no_temporary_file_in_a_subdirectory() {
    let fixture = Fixture::new();
    fixture.file("a", MIB);
    let copy = fixture.output.join("in");
    let mut receiver = fixture.recv("--limit in/a=0");
    let sender = send(receiver.address(), &[&fixture.input], "--recursive");
    wait_until("a has begun", || {
        copy.exists() && !names_in(&copy).is_empty()
    });

    receiver.stop(Signal::TERM).failed(1, "\"in/a\"");

    sender.wait().failed(1, "SIGTERM");
    assert!(names_in(copy).is_empty());
}
