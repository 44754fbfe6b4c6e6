//! Runs a test in a process of its own, where it can change what belongs to a whole process.

use std::io::{self, Write};
use std::process::Command;
use std::{env, fs, process};

use crate::rig::Setup;

const MARK: &str = "RINGWEIR_CONFORMANCE_CHILD";

/// True in the child. The parent runs the child, checks that it passed, and gets false.
pub fn enter(setup: Setup) -> bool {
    if env::var_os(MARK).is_some() {
        return true;
    }
    let (_crate, test) = setup.test.split_once("::").unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", test])
        .env(MARK, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    io::stderr().write_all(&output.stderr).unwrap();
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{}\n{report}",
        output.status
    );
    false
}

/// Says so past the harness, which would swallow a passing test's output.
pub fn skip(setup: Setup, reason: &str) {
    let line = format!("skipped {}: {reason}\n", setup.test);
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Sets a soft limit, and gives the old one.
pub fn set_limit(resource: u32, soft: u64) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        assert_eq!(libc::getrlimit(resource as _, &mut limit), 0);
        let old = std::mem::replace(&mut limit.rlim_cur, soft.min(limit.rlim_max));
        assert_eq!(libc::setrlimit(resource as _, &limit), 0);
        old
    }
}

/// Leaves the process with the usual 8 MiB of lockable memory, and no privilege to exceed it.
pub fn become_ordinary_user() {
    set_limit(libc::RLIMIT_MEMLOCK as _, 8 << 20);
    // SAFETY: the calls take no pointer.
    unsafe {
        if libc::geteuid() == 0 {
            // Locked memory is counted by user, so this takes one that nothing else runs as.
            let user = 40_000 + process::id() % 20_000;
            assert_eq!(libc::setuid(user), 0);
        }
    }
}

/// Has `calls` fail with `errno` on this thread, as a container's seccomp profile does.
pub fn forbid(calls: &[libc::c_long], errno: i32) {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        steps.push(step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | errno as u32,
        ));
    }
    steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program outlives the call that installs it.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64),
            0
        );
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                u64::from(libc::SECCOMP_MODE_FILTER),
                &program
            ),
            0
        );
    }
}
