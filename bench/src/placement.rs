//! Which CPU each end runs on.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;

#[derive(Clone, Copy)]
pub enum Cores {
    Unpinned,
    Pinned { near: usize, far: usize },
}

impl Cores {
    /// The first two CPUs that this process may use, or its only one twice.
    pub fn first_allowed() -> Result<Self> {
        let allowed = allowed()?;
        let near = *allowed.first().context("this process may use no CPU")?;
        Ok(Self::Pinned {
            near,
            far: allowed.get(1).copied().unwrap_or(near),
        })
    }

    pub fn pin_near(self) -> Result<()> {
        match self {
            Self::Unpinned => Ok(()),
            Self::Pinned { near, .. } => pin(near),
        }
    }

    pub fn pin_far(self) -> Result<()> {
        match self {
            Self::Unpinned => Ok(()),
            Self::Pinned { far, .. } => pin(far),
        }
    }

    /// Whether two ends on this host would have to take turns.
    pub fn share_a_cpu(self) -> Result<bool> {
        Ok(match self {
            Self::Unpinned => allowed()?.len() < 2,
            Self::Pinned { near, far } => near == far,
        })
    }
}

impl FromStr for Cores {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "none" {
            return Ok(Self::Unpinned);
        }
        let (near, far) = text.split_once(',').unwrap_or((text, text));
        match (near.trim().parse(), far.trim().parse()) {
            (Ok(near), Ok(far)) => Ok(Self::Pinned { near, far }),
            _ => Err("give one or two CPU numbers, such as 2,3, or `none`"),
        }
    }
}

impl std::fmt::Display for Cores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unpinned => f.write_str("none"),
            Self::Pinned { near, far } => write!(f, "{near},{far}"),
        }
    }
}

fn allowed() -> Result<Vec<usize>> {
    let cpus = core_affinity::get_core_ids().context("cannot read this process's CPU affinity")?;
    Ok(cpus.iter().map(|cpu| cpu.id).collect())
}

fn pin(id: usize) -> Result<()> {
    ensure!(
        id < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(CoreId { id }),
        "cannot run on CPU {id}: choose --cores from {:?}",
        allowed()?
    );
    Ok(())
}
