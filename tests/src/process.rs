//! Tests that need a process of their own, and what they measure and change in it.

use std::io::{self, Write};
use std::process::{self, Command};
use std::{env, fs, thread};

const MARK: &str = "RINGWEIR_TEST_CHILD";

/// Whether this process was started by [`this_test_again`].
pub fn is_child() -> bool {
    env::var_os(MARK).is_some()
}

/// A command that runs only the test in which `closure` is written.
pub fn this_test_again<F: FnOnce()>(closure: &F) -> Command {
    let path = std::any::type_name_of_val(closure).trim_end_matches("::{{closure}}");
    let (_crate, test) = path.split_once("::").unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(MARK, "1");
    command
}

/// Runs `test`, which is a test's whole body, in a process of its own.
#[track_caller]
pub fn in_child(test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    let output = this_test_again(&test).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    io::stderr().write_all(&output.stderr).unwrap();
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{}",
        output.status
    );
}

/// Reports that the calling test is skipped. It writes to standard error directly, because the
/// harness hides what a passing test prints.
pub fn skip(reason: &str) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    let line = format!("skipped {test}: {reason}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The size of a long run, from the environment.
pub fn size_from(variable: &str) -> Option<u64> {
    let size = env::var(variable).ok()?;
    Some(
        size.parse()
            .unwrap_or_else(|_| panic!("{variable} is {size:?}, and not a number")),
    )
}

/// How many descriptors this process has open.
pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// This process's resident memory.
pub fn resident_bytes() -> u64 {
    status_bytes("VmRSS:")
}

/// The most resident memory that this process has had.
pub fn peak_resident_bytes() -> u64 {
    status_bytes("VmHWM:")
}

fn status_bytes(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .next();
    value.unwrap().parse::<u64>().unwrap() << 10
}

/// Checks a figure of resident memory, unless a sanitizer's own memory is in it.
#[track_caller]
pub fn assert_resident_within(bytes: u64, limit: u64) {
    if env::var_os("LSAN_OPTIONS").is_some() {
        return skip("its check of resident memory, since the sanitizer keeps freed memory");
    }
    assert!(
        bytes <= limit,
        "{} KiB, over {} KiB",
        bytes >> 10,
        limit >> 10
    );
}

fn set_limit(resource: u32, soft: u64) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        assert_eq!(libc::getrlimit(resource as _, &mut limit), 0);
        limit.rlim_cur = soft.min(limit.rlim_max);
        assert_eq!(libc::setrlimit(resource as _, &limit), 0);
    }
    limit.rlim_cur
}

/// Sets the soft limit on descriptors, as far as the hard one allows, and returns it.
pub fn limit_descriptors(count: u64) -> u64 {
    set_limit(libc::RLIMIT_NOFILE as _, count)
}

/// Leaves the process with the usual 8 MiB of lockable memory, and no right to exceed it. Returns
/// whether it has that to itself, which only a process that was root can arrange.
pub fn become_ordinary_user() -> bool {
    assert!(is_child());
    set_limit(libc::RLIMIT_MEMLOCK as _, 8 << 20);
    // SAFETY: the calls take no pointer.
    unsafe {
        let is_root = libc::geteuid() == 0;
        if is_root {
            // Locked memory is counted by user, so this takes one that nothing else runs as.
            assert_eq!(libc::setuid(40_000 + process::id() % 20_000), 0);
        }
        is_root
    }
}

/// Has io_uring's three calls fail with `EPERM` on this thread, as Docker's seccomp profile does.
pub fn forbid_io_uring() {
    let step = |code: u32, jt, jf, k| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(
            libc::BPF_JMP | libc::BPF_JGE,
            0,
            2,
            libc::SYS_io_uring_setup as u32,
        ),
        step(
            libc::BPF_JMP | libc::BPF_JGT,
            1,
            0,
            libc::SYS_io_uring_register as u32,
        ),
        step(
            libc::BPF_RET,
            0,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let filter = u64::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program outlives the call that installs it.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64),
            0
        );
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, filter, &program), 0);
    }
}
