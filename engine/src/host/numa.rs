//! Which NUMA node each CPU is on, and placing memory there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_ulong;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

static TOPOLOGY: LazyLock<Topology> =
    LazyLock::new(|| Topology::read(Path::new("/sys/devices/system/node")));

/// The NUMA nodes of these CPUs. None if the kernel knows of none.
pub(crate) fn nodes_of(cpus: &[usize]) -> Vec<usize> {
    TOPOLOGY.nodes_of(cpus)
}

/// The NUMA node that the calling thread is running on.
pub(crate) fn current_node() -> Option<usize> {
    // SAFETY: the call takes no pointer.
    let cpu = usize::try_from(unsafe { libc::sched_getcpu() }).ok()?;
    TOPOLOGY.node_by_cpu.get(&cpu).copied()
}

/// Asks that pages of this range be faulted in on `node`, while it has room.
///
/// It is only a hint: where the call is forbidden, as in most containers, any memory will do.
pub(crate) fn prefer(node: usize, start: *mut u8, bytes: usize) {
    const BITS: usize = c_ulong::BITS as usize;
    let mut mask: Vec<c_ulong> = vec![0; node / BITS + 1];
    mask[node / BITS] = 1 << (node % BITS);
    let policy = libc::MPOL_PREFERRED as c_ulong;
    // The kernel reads one bit fewer than it is told to.
    let bits = mask.len() * BITS + 1;
    // SAFETY: the call reads only the mask, and changes no byte of the range.
    unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start,
            bytes,
            policy,
            mask.as_ptr(),
            bits,
            0,
        )
    };
}

struct Topology {
    node_by_cpu: BTreeMap<usize, usize>,
}

impl Topology {
    fn read(folder: &Path) -> Topology {
        let pairs = numbered(folder, "node")
            .flat_map(|(node, folder)| numbered(&folder, "cpu").map(move |(cpu, _)| (cpu, node)));
        Topology {
            node_by_cpu: pairs.collect(),
        }
    }

    fn nodes_of(&self, cpus: &[usize]) -> Vec<usize> {
        let nodes = cpus.iter().filter_map(|cpu| self.node_by_cpu.get(cpu));
        BTreeSet::from_iter(nodes.copied()).into_iter().collect()
    }
}

/// The entries of `folder` that are named by `prefix` and a number.
fn numbered(folder: &Path, prefix: &'static str) -> impl Iterator<Item = (usize, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let name = entry.file_name();
        let number = name.to_str()?.strip_prefix(prefix)?.parse().ok()?;
        Some((number, entry.path()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_of_the_given_cpus_are_chosen() {
        let root = tempfile::tempdir().unwrap();
        let entries = "node0/cpu0 node0/cpu2 node0/cpulist node1/memory7 node10/cpu1 power/cpu3";
        for entry in entries.split(' ') {
            fs::create_dir_all(root.path().join(entry)).unwrap();
        }
        let topology = Topology::read(root.path());

        assert_eq!(topology.nodes_of(&[0, 1, 2, 3]), [0, 10]);
        assert_eq!(topology.nodes_of(&[1]), [10]);
    }

    #[test]
    fn a_preference_becomes_the_policy_of_the_range() {
        let maps = || fs::read_to_string("/proc/self/numa_maps");
        // SAFETY: an empty range names no memory, and there is no mask.
        let is_permitted = unsafe { libc::syscall(libc::SYS_mbind, 0, 0, 0, 0, 0, 0) } == 0;
        let Some(node) = current_node().filter(|_| is_permitted && maps().is_ok()) else {
            return eprintln!("skipped: this kernel has no NUMA policies, or forbids them");
        };
        let mut map = memmap2::MmapMut::map_anon(1 << 16).unwrap();

        prefer(node, map.as_mut_ptr(), map.len());

        let line = format!("{:x} prefer:{node}", map.as_ptr().addr());
        assert!(maps().unwrap().contains(&line));
    }
}
