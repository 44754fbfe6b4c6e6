//! The limits of the process's control groups, version 1 or 2: the tightest on the way up the tree.
//!
//! Paths are taken under a `root`, which is `/` but in tests. A limit that cannot be read is none.

use std::fs;
use std::path::{Component, Path, PathBuf};

pub(super) fn cpu_quota(root: &Path) -> Option<f64> {
    let quotas = groups(root, "cpu").into_iter().filter_map(|group| {
        let v1 = || {
            let quota = read(&group, "cpu.cfs_quota_us")?;
            Some(format!("{quota} {}", read(&group, "cpu.cfs_period_us")?))
        };
        let limit = read(&group, "cpu.max").or_else(v1)?;
        // No quota is `max` or `-1`, and neither parses.
        let (quota, period) = limit.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()? as f64)
    });
    quotas.min_by(f64::total_cmp)
}

/// Version 1 spells "no limit" as a number larger than any machine's memory.
pub(super) fn memory_limit(root: &Path) -> Option<u64> {
    let limits = groups(root, "memory").into_iter().filter_map(|group| {
        let limit = read(&group, "memory.max").or_else(|| read(&group, "memory.limit_in_bytes"));
        limit?.parse().ok()
    });
    limits.min()
}

/// The folders of the process's groups that may hold `controller`, and of their visible ancestors.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let memberships = read(root, "proc/self/cgroup").unwrap_or_default();
    let mounts = read(root, "proc/self/mountinfo").unwrap_or_default();
    let mut groups = Vec::new();
    for mount in mounts
        .lines()
        .filter_map(|line| Mount::parse(line, controller))
    {
        let top = root.join(mount.point.trim_start_matches('/'));
        for own in memberships.lines().filter_map(|line| mount.locate(line)) {
            groups.extend(own.ancestors().map(|group| top.join(group)));
        }
    }
    groups
}

/// A mounted hierarchy.
struct Mount<'a> {
    /// The group at its top. In a container that is often the container's own.
    top: String,
    point: String,
    /// How `/proc/self/cgroup` names it: by a controller in version 1, by nothing in version 2.
    name: &'a str,
}

impl<'a> Mount<'a> {
    /// Reads `id parent device top point options... - type source controllers`.
    fn parse(line: &str, controller: &'a str) -> Option<Mount<'a>> {
        let (place, filesystem) = line.split_once(" - ")?;
        let name = match filesystem.split(' ').next()? {
            "cgroup2" => "",
            "cgroup" if lists(filesystem.rsplit(' ').next()?, controller) => controller,
            _ => return None,
        };
        // The kernel escapes spaces and backslashes here, and systemd's names are full of the latter.
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\");
        let mut paths = place.split(' ').skip(3).map(unescape);
        Some(Mount {
            top: paths.next()?,
            point: paths.next()?,
            name,
        })
    }

    /// Where under the mount point the group of an `id:controllers:path` line is, if anywhere.
    fn locate<'line>(&self, membership: &'line str) -> Option<&'line Path> {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let own = Path::new(path).strip_prefix(&self.top).ok()?;
        let is_outside = own.components().any(|part| part == Component::ParentDir);
        (lists(controllers, self.name) && !is_outside).then_some(own)
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.split(',').any(|listed| listed == name)
}

fn read(folder: &Path, file: &str) -> Option<String> {
    // An unrelated mount's name need not be UTF-8.
    let bytes = fs::read(folder.join(file)).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const UNIFIED: &str = "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn tree(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> TempDir {
        let root = TempDir::new().unwrap();
        let process = [
            ("proc/self/cgroup", memberships),
            ("proc/self/mountinfo", mounts),
        ];
        for (path, text) in process.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn limits(root: &TempDir) -> (Option<f64>, Option<u64>) {
        (cpu_quota(root.path()), memory_limit(root.path()))
    }

    #[test]
    fn the_tightest_limit_up_the_tree_wins() {
        let files = [
            ("cg/pod/cpu.max", "150000 100000\n"),
            ("cg/pod/memory.max", "9000\n"),
            ("cg/pod/app/cpu.max", "max 100000\n"),
            ("cg/pod/app/memory.max", "4096\n"),
            ("cg/pod/app/task/cpu.max", "100000 25000\n"),
            ("cg/pod/app/task/memory.max", "max\n"),
            ("cg/pod/sibling/memory.max", "1\n"),
            ("memory.max", "2\n"),
        ];
        let root = tree("0::/pod/app/task\n", UNIFIED, &files);
        assert_eq!(limits(&root), (Some(1.5), Some(4096)));
    }

    #[test]
    fn version_1_controllers_are_found_by_their_whole_names() {
        let mounts = "37 36 0:33 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      39 36 0:35 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      40 36 0:36 / /cg/memory rw - cgroup cgroup rw,memory\n\
                      46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        let files = [
            ("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu,cpuacct/a/cpu.cfs_quota_us", "50000\n"),
            ("cg/cpu,cpuacct/a/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu,cpuacct/b/cpu.cfs_quota_us", "1000\n"),
            ("cg/cpu,cpuacct/b/cpu.cfs_period_us", "100000\n"),
            ("cg/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/c:d/memory.limit_in_bytes", "8192\n"),
        ];
        let memberships = "4:memory:/c:d\n3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/\n";
        let root = tree(memberships, mounts, &files);
        assert_eq!(limits(&root), (Some(0.5), Some(8192)));
    }

    #[test]
    fn a_container_finds_its_own_group_at_the_top_of_the_mount() {
        let mount = r"40 36 0:36 /lxc\134x2d1 /my\040cg ro - cgroup cgroup rw,memory";
        let files = [("my cg/memory.limit_in_bytes", "8192\n")];
        let root = tree(r"4:memory:/lxc\x2d1", mount, &files);
        assert_eq!(limits(&root), (None, Some(8192)));
    }

    #[test]
    fn a_process_outside_the_mounted_tree_is_not_held_to_its_limits() {
        let root = tree("0::/../other\n", UNIFIED, &[("cg/memory.max", "4096\n")]);
        assert_eq!(limits(&root), (None, None));
    }

    #[test]
    fn missing_and_garbled_files_set_no_limit() {
        assert_eq!(limits(&TempDir::new().unwrap()), (None, None));

        let files = [("cg/cpu.max", "lots"), ("cg/memory.max", "")];
        let root = tree("junk\n0::/\n", &format!("x - cgroup2\n{UNIFIED}"), &files);
        assert_eq!(limits(&root), (None, None));
    }
}
