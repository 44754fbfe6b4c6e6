//! `ringweir doctor`, under the real limits of an ordinary user and of a sandbox.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Output};
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;

use crate::fixture::{self, RINGWEIR};

const SMALL_ARENA: &str =
    "-D taskmanager.memory.network.min=512kb -D ringweir.memory.huge-pages=false";

struct Report {
    status: i32,
    json: Value,
}

impl Report {
    fn of(output: Output) -> Report {
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        Report {
            status: output.status.code().unwrap(),
            json,
        }
    }

    fn check(&self, name: &str) -> &Value {
        let mut checks = self.json["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == name).unwrap()
    }

    #[track_caller]
    fn assert(&self, name: &str, status: &str, part: &str) {
        let check = self.check(name);
        assert!(
            check["status"] == status && check.to_string().contains(part),
            "{:#}",
            self.json
        );
    }
}

fn doctor(args: &str) -> Report {
    let mut command = Command::new(RINGWEIR);
    Report::of(
        command
            .args(["doctor", "--json"])
            .args(args.split_whitespace())
            .output()
            .unwrap(),
    )
}

fn host_has_io_uring() -> bool {
    let has = doctor(SMALL_ARENA).json["registered"] == true;
    if !has {
        fixture::skip("this host allows no registered arena");
    }
    has
}

/// With the usual 8 MiB of lockable memory, and no privilege to exceed it.
fn as_ordinary_user(args: &str) -> Output {
    // The build's folder may be closed to others. A copy by this process could leave the file open
    // for writing in another test's child, and then it could not be run.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let program = folder.path().join("ringweir");
    assert!(
        Command::new("install")
            .arg(RINGWEIR)
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );

    let mut command = Command::new("prlimit");
    command
        .arg("--memlock=8388608:")
        .arg(&program)
        .arg("doctor")
        .args(args.split_whitespace());
    if program.metadata().unwrap().uid() == 0 {
        // Locked memory is counted by user, so this takes one that nothing else runs as.
        command.uid(40_000 + process::id() % 20_000);
    }
    command.output().unwrap()
}

/// With `call` forbidden, as by a container's profile. A filter stays with its thread's children.
fn in_sandbox(call: libc::c_long, args: &str) -> Report {
    under_filter(call, SeccompAction::Errno(libc::EPERM as u32), args)
}

fn under_filter(call: libc::c_long, refusal: SeccompAction, args: &str) -> Report {
    let sandboxed = || {
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(
            [(call, vec![])].into(),
            SeccompAction::Allow,
            refusal,
            machine,
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        doctor(&format!("{SMALL_ARENA} {args}"))
    };
    thread::scope(|scope| scope.spawn(sandboxed).join().unwrap())
}

#[test]
fn an_ordinary_user_learns_that_the_locked_memory_limit_is_in_the_way() {
    if !host_has_io_uring() {
        return;
    }
    let report = Report::of(as_ordinary_user("--json"));
    assert_eq!(report.status, 0);
    assert_eq!(
        [&report.json["driver"], &report.json["registered"]],
        [&Value::from("uring"), &false.into()]
    );
    assert_eq!(report.json["locked_memory_limit_bytes"], 8 << 20);
    report.assert("driver", "warning", "locked-memory limit is 8 MiB");
    report.assert("locked_memory", "warning", "64 MiB arena, allow 72 MiB");
    report.assert("seccomp", "ok", "filter");

    let text = String::from_utf8(as_ordinary_user("").stdout).unwrap();
    for fix in [
        "ulimit -l 73728",
        "LimitMEMLOCK=72M",
        "--ulimit memlock=75497472",
        "IPC_LOCK",
    ] {
        assert!(text.contains(fix), "{text}");
    }

    let report = Report::of(as_ordinary_user(&format!("--json {SMALL_ARENA}")));
    assert_eq!(report.json["registered"], true);
    report.assert("locked_memory", "ok", "limit is 8 MiB");
}

#[test]
fn a_sandbox_without_io_uring_is_named_as_the_cause() {
    if !host_has_io_uring() {
        return;
    }
    let report = in_sandbox(libc::SYS_io_uring_setup, "");
    assert_eq!(
        (report.status, &report.json["driver"]),
        (0, &"epoll".into())
    );
    report.assert("seccomp", "warning", "io_uring is refused");
    report.assert("io_uring_sysctl", "ok", "io_uring_disabled");
    for place in ["shell", "systemd", "docker", "kubernetes"] {
        assert!(report.check("seccomp")["fix"][place].is_string());
    }

    let demanding = in_sandbox(libc::SYS_io_uring_setup, "--driver uring");
    assert_eq!(
        (demanding.status, &demanding.json["driver"]),
        (1, &Value::Null)
    );
    demanding.assert("driver", "error", "seccomp");

    let content = under_filter(
        libc::SYS_io_uring_setup,
        SeccompAction::KillProcess,
        "--driver epoll",
    );
    content.assert("driver", "ok", "as configured");
    content.assert("seccomp", "ok", "not asked for");
}

#[test]
fn a_filter_is_blamed_only_for_what_it_forbids() {
    if !host_has_io_uring() {
        return;
    }
    let report = in_sandbox(libc::SYS_io_uring_register, "");
    report.assert("driver", "warning", "not registered");
    report.assert("seccomp", "warning", "io_uring_register is refused");

    in_sandbox(libc::SYS_acct, "").assert("seccomp", "ok", "allows io_uring");
}

#[test]
fn a_pinned_core_is_judged_by_the_cpuset_and_not_by_the_affinity_mask() {
    let [first, second, ..] = ringweir_engine::host::cpuset()[..] else {
        return fixture::skip("it needs two CPUs");
    };
    let confined = thread::spawn(move || {
        ringweir_engine::host::pin_to(first).unwrap();
        doctor(&format!("{SMALL_ARENA} --cores {second}"))
    });

    let report = confined.join().unwrap();

    assert_eq!(report.status, 0);
    report.assert("cpuset", "ok", "the allowed CPUs are");
}

#[test]
fn a_configuration_that_cannot_start_here_exits_with_1() {
    let report = doctor(&format!("{SMALL_ARENA} --cores 1023"));
    assert_eq!(report.status, 1);
    report.assert("cpuset", "error", "pinned to 1023");

    let twice_the_memory = 2 * report.json["memory_limit_bytes"].as_u64().unwrap();
    let bound = |bound| format!("-D taskmanager.memory.network.{bound}={twice_the_memory} ");
    let report = doctor(&(bound("min") + &bound("max") + "-D taskmanager.memory.segment-size=1mb"));
    assert_eq!(report.status, 1);
    report.assert("memory", "error", "MemoryMax=");
}

#[test]
fn pinning_a_core_does_not_hide_the_other_cpus() {
    let cpus = doctor(SMALL_ARENA).json["cpus"].clone();
    let pinned = doctor(&format!("{SMALL_ARENA} --cores {}", cpus[0]));
    assert_eq!((pinned.status, &pinned.json["cpus"]), (0, &cpus));
}
