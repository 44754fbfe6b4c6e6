//! How many cores a node has and where they run, and the text that says so.

use std::collections::HashSet;
use std::fmt;

use super::forms::Form;

const MAX_CORES: usize = 1024;
/// The most CPUs that Linux can be built for.
const MAX_CPUS: usize = 8192;

/// A CPU's number, as the kernel counts them. Not the index of a core within its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpu(pub usize);

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub(super) enum Cores {
    Pinned(Vec<Cpu>),
    Unpinned(usize),
}

impl Cores {
    /// One entry for each core.
    pub(super) fn placement(&self) -> Vec<Option<Cpu>> {
        match self {
            Self::Pinned(cpus) => cpus.iter().copied().map(Some).collect(),
            Self::Unpinned(count) => vec![None; *count],
        }
    }
}

/// A list as `taskset` takes it, or a count of unpinned cores.
pub(super) struct CpuList;

impl Form<Cores> for CpuList {
    fn parse(&self, text: &str) -> Option<Cores> {
        match text.to_ascii_lowercase().strip_suffix("unpinned") {
            Some("") => return Some(Cores::Unpinned(1)),
            Some(count) => return count.trim().parse().ok().map(Cores::Unpinned),
            None => {}
        }
        let mut cpus = Vec::new();
        // Flink separates the items of a list with semicolons.
        for item in text.split([',', ';']) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last): (usize, usize) =
                (first.trim().parse().ok()?, last.trim().parse().ok()?);
            if first > last || last >= MAX_CPUS || cpus.len() > MAX_CORES {
                return None;
            }
            cpus.extend((first..=last).map(Cpu));
        }
        Some(Cores::Pinned(cpus))
    }

    fn allows(&self, cores: &Cores) -> bool {
        match cores {
            Cores::Unpinned(count) => (1..=MAX_CORES).contains(count),
            Cores::Pinned(cpus) => {
                let mut seen = HashSet::new();
                (1..=MAX_CORES).contains(&cpus.len())
                    && cpus.iter().all(|cpu| cpu.0 < MAX_CPUS && seen.insert(cpu))
            }
        }
    }

    fn show(&self, cores: &Cores) -> String {
        match cores {
            Cores::Unpinned(count) => format!("{count} unpinned"),
            Cores::Pinned(cpus) => cpus
                .iter()
                .map(Cpu::to_string)
                .collect::<Vec<_>>()
                .join(","),
        }
    }

    fn allowed(&self) -> String {
        format!(
            "1 to {MAX_CORES} cores, as a list of different CPUs under {MAX_CPUS} (0,2-3) or as a count (2 unpinned)"
        )
    }
}
