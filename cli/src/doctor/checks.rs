//! Judges what the host allows against what the configuration needs. Each check stands alone, so
//! that one run shows every obstacle and not only the first.

use ringweir::DriverMode;
use ringweir_engine::Mode;

use super::facts::{Host, Needs, Trial};
use super::fixes::Fix;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Locked memory for the rings themselves, and for zero-copy sends in flight.
const RING_ALLOWANCE_BYTES: u64 = 8 * MIB;
/// What a node is given to use outside its arena.
const PROCESS_ALLOWANCE_BYTES: u64 = 64 * MIB;
/// Twice the bytes in flight on 10 Gbit/s with a 6 ms round trip.
const ADVISED_SOCKET_BYTES: u64 = 16 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Ok,
    /// A node runs, but slower than it could or with little margin.
    Warning,
    /// A node does not start.
    Error,
}

impl Status {
    pub(super) fn word(self) -> &'static str {
        match self {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Error => "error",
        }
    }
}

pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) status: Status,
    pub(super) finding: String,
    pub(super) fix: Option<Fix>,
}

impl Check {
    fn new(name: &'static str, (status, finding): (Status, String), fix: Fix) -> Check {
        Check {
            name,
            status,
            finding,
            fix: Some(fix),
        }
    }
}

pub(super) fn all(needs: &Needs, host: &Host, trial: &Trial) -> [Check; 9] {
    [
        driver(needs, trial),
        seccomp(needs, host),
        io_uring_sysctl(host),
        locked_memory(needs, host, trial),
        memory(needs, host),
        cpuset(needs, host),
        cpu_quota(needs, host),
        socket_buffers(needs, host),
        shared_memory(needs, trial),
    ]
}

/// Has no fix of its own: the checks below name the cause, and carry the fix.
fn driver(needs: &Needs, trial: &Trial) -> Check {
    let (status, finding) = match (trial.mode, trial.reason.as_deref()) {
        (None, reason) => (
            Status::Error,
            format!("no node starts: {}", reason.unwrap_or("")),
        ),
        (Some(mode), Some(reason)) => (Status::Warning, format!("{mode}: {reason}")),
        (Some(mode), None) if needs.wants_registration => {
            (Status::Ok, format!("{mode}: the best mode"))
        }
        (Some(mode), None) => (Status::Ok, format!("{mode}: as configured")),
    };
    Check {
        name: "driver",
        status,
        finding,
        fix: None,
    }
}

/// The library's error names the cause and its remedy.
fn shared_memory(needs: &Needs, trial: &Trial) -> Check {
    let (status, finding) = match &trial.shared_memory {
        Some(Ok(())) => {
            let mebibytes = needs.arena_bytes.min(GIB).div_ceil(MIB);
            let cost = format!("a core that has one may take up to {mebibytes} MiB more");
            (Status::Ok, format!("ipc:// links work; {cost}"))
        }
        Some(Err(cause)) => (
            Status::Warning,
            format!("ipc:// links do not work: {cause}"),
        ),
        None => (Status::Ok, "not tried, since no node starts".to_owned()),
    };
    Check {
        name: "shared_memory",
        status,
        finding,
        fix: None,
    }
}

fn is_ring_switched_off(host: &Host) -> bool {
    host.best_mode == Some(Mode::Epoll) && host.io_uring_disabled.is_some_and(|level| level > 0)
}

fn seccomp(needs: &Needs, host: &Host) -> Check {
    let unregistered = if needs.wants_registration {
        Status::Warning
    } else {
        Status::Ok
    };
    // Blame the filter only if nothing else explains the refusal. A ring also fails without a few
    // pages of locked memory.
    let has_other_cause = is_ring_switched_off(host)
        || (!host.has_ipc_lock && host.lockable_bytes.is_some_and(|limit| limit < 64 << 10));
    let (status, finding) = match host.best_mode {
        _ if !host.has_seccomp => (Status::Ok, "no filter"),
        _ if !needs.wants_ring => (
            Status::Ok,
            "a filter is in force, and io_uring is not asked for",
        ),
        Some(Mode::UringRegistered) => (Status::Ok, "a filter is in force, and allows io_uring"),
        Some(Mode::UringUnregistered) if !has_other_cause => (
            unregistered,
            "a filter is in force, and io_uring_register is refused",
        ),
        Some(Mode::Epoll) if !has_other_cause => (
            Status::Warning,
            "a filter is in force, and io_uring is refused",
        ),
        _ => (
            Status::Warning,
            "a filter is in force; mend the rest to see if it allows io_uring",
        ),
    };
    Check::new("seccomp", (status, finding.into()), Fix::seccomp())
}

fn io_uring_sysctl(host: &Host) -> Check {
    let verdict = match host.io_uring_disabled {
        None => (
            Status::Ok,
            "there is no kernel.io_uring_disabled here".into(),
        ),
        Some(level) if is_ring_switched_off(host) => (
            Status::Warning,
            format!("kernel.io_uring_disabled is {level}, which turns io_uring off"),
        ),
        Some(level) => (Status::Ok, format!("kernel.io_uring_disabled is {level}")),
    };
    Check::new("io_uring_sysctl", verdict, Fix::io_uring_sysctl())
}

fn locked_memory(needs: &Needs, host: &Host, trial: &Trial) -> Check {
    // Each core is charged for the arena before Linux 6.12, and on new kernels for huge pages.
    let advised = needs.arena_bytes * needs.cores as u64 + RING_ALLOWANCE_BYTES;
    let arena = size(needs.arena_bytes);
    let could_register = host.best_mode == Some(Mode::UringRegistered);
    let verdict = match host.lockable_bytes.map(|bytes| (bytes, size(bytes))) {
        None => (Status::Ok, "no limit".into()),
        Some((_, limit)) if host.has_ipc_lock => (
            Status::Ok,
            format!("the limit of {limit} is lifted by CAP_IPC_LOCK, which other users lack"),
        ),
        Some((_, limit)) if !needs.wants_registration => (
            Status::Ok,
            format!("the limit is {limit}, and the arena is not to be registered"),
        ),
        Some((bytes, limit))
            if trial.mode != Some(DriverMode::UringRegistered) && bytes < advised =>
        {
            let advised = size(advised);
            (
                Status::Warning,
                format!("the limit is {limit}; to register the {arena} arena, allow {advised}"),
            )
        }
        Some((bytes, limit))
            if could_register && trial.mode == Some(DriverMode::UringUnregistered) =>
        {
            let finding =
                format!("the limit is {limit}, but this user's other rings leave no {arena}");
            return Check::new(
                "locked_memory",
                (Status::Warning, finding),
                Fix::locked_memory(bytes + advised),
            );
        }
        Some((_, limit)) => (
            Status::Ok,
            format!("the limit is {limit}, and the arena is {arena}"),
        ),
    };
    Check::new("locked_memory", verdict, Fix::locked_memory(advised))
}

fn memory(needs: &Needs, host: &Host) -> Check {
    let advised = needs.arena_bytes + PROCESS_ALLOWANCE_BYTES;
    let status = match host.memory_bytes {
        Some(limit) if limit <= needs.arena_bytes => Status::Error,
        Some(limit) if limit < advised => Status::Warning,
        _ => Status::Ok,
    };
    let limit = host.memory_bytes.map_or("unknown".into(), size);
    let finding = format!(
        "the limit is {limit}, and the arena takes {}",
        size(needs.arena_bytes)
    );
    Check::new("memory", (status, finding), Fix::memory(advised))
}

fn cpuset(needs: &Needs, host: &Host) -> Check {
    let allowed = format!("the allowed CPUs are {}", cpu_list(&host.cpus));
    let outside = needs
        .pinned_cpus
        .iter()
        .find(|cpu| !host.cpus.contains(cpu));
    let verdict = if let Some(cpu) = outside {
        (
            Status::Error,
            format!("{allowed}, and a core is to be pinned to {cpu}"),
        )
    } else if needs.cores > host.cpus.len() {
        (
            Status::Warning,
            format!("{allowed}, so {} cores take turns", needs.cores),
        )
    } else if host.cpus.len() == 1 && needs.pinned_cpus.is_empty() && needs.spins {
        (
            Status::Warning,
            format!("{allowed}; with only one, an unpinned core does not spin before it sleeps"),
        )
    } else {
        (Status::Ok, allowed)
    };
    // Advise the pinned CPUs, and add others until there is one more than there are cores.
    let mut advised = needs.pinned_cpus.clone();
    let others = host.cpus.iter().copied().chain(0..);
    for cpu in others {
        if advised.len() > needs.cores {
            break;
        }
        if !advised.contains(&cpu) {
            advised.push(cpu);
        }
    }
    advised.sort_unstable();
    Check::new(
        "cpuset",
        verdict,
        Fix::cpuset(&cpu_list(&advised), advised.len()),
    )
}

fn cpu_quota(needs: &Needs, host: &Host) -> Check {
    let advised = needs.cores + 1;
    let verdict = match host.cpu_quota {
        None => (Status::Ok, "no quota".into()),
        Some(quota) if quota < needs.cores as f64 => (
            Status::Warning,
            format!("{quota:.2} CPUs, under one for each core, so a busy node is throttled"),
        ),
        Some(quota) if quota < advised as f64 && needs.spins => (
            Status::Warning,
            format!("{quota:.2} CPUs; under {advised}, a core does not spin before it sleeps"),
        ),
        Some(quota) => (Status::Ok, format!("{quota:.2} CPUs")),
    };
    Check::new("cpu_quota", verdict, Fix::cpu_quota(advised))
}

fn socket_buffers(needs: &Needs, host: &Host) -> Check {
    let (mut status, mut findings, mut sysctls) = (Status::Ok, Vec::new(), Vec::new());
    for (side, (name, memory, initial)) in [("send", "wmem", 16_384), ("receive", "rmem", 131_072)]
        .into_iter()
        .enumerate()
    {
        let (limit, needed, sysctl, value) = match needs.socket_bytes[side] {
            Some(asked) => (
                host.settable_socket_bytes[side],
                asked,
                format!("net.core.{memory}_max"),
                asked.to_string(),
            ),
            None => {
                let most = ADVISED_SOCKET_BYTES
                    .max(2 * needs.batch_bytes)
                    .max(host.tuned_socket_bytes[side].unwrap_or(0));
                (
                    host.tuned_socket_bytes[side],
                    needs.batch_bytes,
                    format!("net.ipv4.tcp_{memory}"),
                    format!("4096 {initial} {most}"),
                )
            }
        };
        let mut finding = format!(
            "{name} up to {} ({sysctl})",
            limit.map_or("an unknown size".into(), size)
        );
        if limit.is_some_and(|limit| limit < needed) {
            status = Status::Warning;
            let what = if needs.socket_bytes[side].is_some() {
                "that is configured"
            } else {
                "of one batch"
            };
            finding += &format!(", under the {} {what}", size(needed));
        }
        findings.push(finding);
        sysctls.push((sysctl, value));
    }
    Check::new(
        "socket_buffers",
        (status, findings.join("; ")),
        Fix::socket_buffers(&sysctls),
    )
}

fn size(bytes: u64) -> String {
    let (unit, unit_bytes) = match bytes {
        0..MIB => ("KiB", 1 << 10),
        MIB..GIB => ("MiB", MIB),
        _ => ("GiB", GIB),
    };
    format!(
        "{} {unit}",
        (bytes as f64 / unit_bytes as f64 * 10.0).round() / 10.0
    )
}

/// Formats CPUs as `taskset -c` takes them, such as `0-2,5`.
fn cpu_list(cpus: &[usize]) -> String {
    let runs = cpus
        .chunk_by(|cpu, next| cpu + 1 == *next)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    Vec::from_iter(runs).join(",")
}

#[cfg(test)]
mod tests {
    use ringweir::Config;

    use super::*;

    /// The checks that do not pass on a roomy host after `change`, with the shell's fix for each.
    fn findings(settings: &[(&str, &str)], mode: DriverMode, change: fn(&mut Host)) -> String {
        let set = |config: Config, (key, value): &(&str, &str)| config.set(key, value).unwrap();
        let needs = Needs::of(&settings.iter().fold(Config::default(), set)).unwrap();
        let mut host = Host {
            best_mode: Some(Mode::UringRegistered),
            has_seccomp: true,
            io_uring_disabled: Some(0),
            lockable_bytes: Some(1 << 30),
            has_ipc_lock: false,
            memory_bytes: Some(8 << 30),
            cpus: vec![4, 5, 6, 9],
            cpu_quota: Some(4.0),
            tuned_socket_bytes: [Some(4 * MIB); 2],
            settable_socket_bytes: [Some(208 << 10); 2],
        };
        change(&mut host);
        let trial = Trial {
            mode: Some(mode),
            reason: None,
            shared_memory: Some(Ok(())),
        };
        let failing = all(&needs, &host, &trial)
            .into_iter()
            .filter(|check| check.status != Status::Ok);
        let line = |check: Check| {
            let fix = check.fix.unwrap();
            format!(
                "{} {}: {} | {}\n",
                check.status.word(),
                check.name,
                check.finding,
                fix.by_place()[0].1
            )
        };
        failing.map(line).collect()
    }

    #[track_caller]
    fn assert_one(findings: &str, parts: [&str; 2]) {
        assert_eq!(findings.lines().count(), 1, "{findings}");
        assert!(
            parts.iter().all(|part| findings.contains(part)),
            "{findings}"
        );
    }

    const BEST: DriverMode = DriverMode::UringRegistered;

    #[test]
    fn a_roomy_host_passes() {
        assert_eq!(findings(&[("ringweir.cores", "4-6")], BEST, |_| {}), "");
    }

    #[test]
    fn a_quota_matters_if_it_throttles_or_stops_the_spinning_that_is_configured() {
        let no_spin = [("ringweir.io.spin", "0")];
        let tight: fn(&mut Host) = |host| host.cpu_quota = Some(1.5);
        assert_one(
            &findings(&[], BEST, tight),
            ["does not spin", "CPUQuota=200%"],
        );
        assert_eq!(findings(&no_spin, BEST, tight), "");
        assert_one(
            &findings(&no_spin, BEST, |host| host.cpu_quota = Some(0.5)),
            ["0.50 CPUs", "throttled"],
        );
    }

    #[test]
    fn a_cpu_outside_the_cpuset_is_an_error() {
        let found = findings(&[("ringweir.cores", "0,4")], BEST, |_| {});
        assert_one(
            &found,
            [
                "error cpuset: the allowed CPUs are 4-6,9, and a core is to be pinned to 0",
                "0,4-5",
            ],
        );
    }

    #[test]
    fn the_sysctl_is_named_when_it_turns_io_uring_off() {
        let found = findings(&[], DriverMode::Epoll, |host| {
            (host.best_mode, host.has_seccomp, host.io_uring_disabled) =
                (Some(Mode::Epoll), false, Some(2));
        });
        assert_one(&found, ["io_uring_disabled is 2", "io_uring_disabled=0"]);
    }

    #[test]
    fn locked_memory_that_other_rings_hold_is_added_to_the_advice() {
        let found = findings(&[], DriverMode::UringUnregistered, |host| {
            host.lockable_bytes = Some(100 * MIB)
        });
        assert_one(&found, ["other rings", &(172 * MIB).to_string()]);
    }

    #[test]
    fn an_arena_needs_room_within_the_memory_limit() {
        let found = findings(&[], BEST, |host| host.memory_bytes = Some(64 * MIB));
        assert_one(&found, ["error memory", "MemoryMax=128M"]);
    }

    #[test]
    fn a_pod_gets_its_sysctls_as_one_list() {
        let sysctls = [
            "net.ipv4.tcp_wmem",
            "net.core.rmem_max",
            "net.ipv4.tcp_rmem",
        ];
        let fix = Fix::socket_buffers(&sysctls.map(|key| (key.into(), "1".into())));
        let expected = "on the node: sudo sysctl -w net.core.rmem_max=1 and in the pod's spec.securityContext, \
                        sysctls: [{name: net.ipv4.tcp_wmem, value: \"1\"}, {name: net.ipv4.tcp_rmem, value: \"1\"}];";
        assert!(fix.by_place()[3].1.starts_with(expected));
    }

    #[test]
    fn a_socket_buffer_that_the_kernel_would_cut_down_is_named() {
        let found = findings(
            &[("ringweir.socket.receive-buffer-size", "8mb")],
            BEST,
            |_| {},
        );
        assert_one(
            &found,
            [
                "208 KiB (net.core.rmem_max), under the 8 MiB",
                "net.core.rmem_max='8388608'",
            ],
        );
        let found = findings(&[], BEST, |host| {
            host.tuned_socket_bytes[0] = Some(64 << 10)
        });
        assert_one(
            &found,
            [
                "under the 1 MiB of one batch",
                "net.ipv4.tcp_wmem='4096 16384 16777216'",
            ],
        );
    }
}
