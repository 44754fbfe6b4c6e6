//! What the real machine reports, against the kernel's own files.

use std::{fs, thread};

use ringweir_engine::host;

/// The first word after `label` in a file of `/proc`.
fn reported(file: &str, label: &str) -> String {
    let text = fs::read_to_string(file).unwrap();
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    rest.unwrap().split_whitespace().next().unwrap().to_owned()
}

#[test]
fn a_thread_can_be_pinned_to_each_allowed_cpu_in_turn() {
    let pinned = thread::spawn(|| {
        let allowed = host::allowed_cpus();
        assert!(!allowed.is_empty());
        for cpu in allowed {
            host::pin_to(cpu).unwrap();
            let mask = reported("/proc/thread-self/status", "Cpus_allowed_list:");
            assert_eq!(mask, cpu.to_string());
        }
    });
    pinned.join().unwrap();
}

#[test]
fn a_cpu_that_is_not_there_is_an_error_that_lists_the_allowed_ones() {
    let allowed = format!("{:?}", host::cpuset());
    for cpu in [1023, 1024, usize::MAX] {
        let message = host::pin_to(cpu).unwrap_err().to_string();
        assert!(message.contains(&format!("CPU {cpu}:")) && message.contains(&allowed));
    }
}

#[test]
fn a_pinned_thread_still_finds_the_whole_cpuset_and_stays_pinned() {
    let pinned = thread::spawn(|| {
        let (allowed, cpuset) = (host::allowed_cpus(), host::cpuset());
        assert!(allowed.iter().all(|cpu| cpuset.contains(cpu)));
        host::pin_to(cpuset[0]).unwrap();
        assert_eq!(host::cpuset(), cpuset);
        assert_eq!(host::allowed_cpus(), [cpuset[0]]);
    });
    pinned.join().unwrap();
}

#[test]
fn the_memory_limit_is_within_the_machines_memory() {
    let kib: u64 = reported("/proc/meminfo", "MemTotal:").parse().unwrap();
    assert!((1 << 20..=kib << 10).contains(&host::memory_limit().unwrap()));
}

#[test]
fn the_locked_memory_limit_is_the_soft_one() {
    let soft = reported("/proc/self/limits", "Max locked memory");
    assert_eq!(host::locked_memory_limit(), soft.parse().ok());
}
