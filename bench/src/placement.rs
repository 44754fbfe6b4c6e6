//! Which CPU each end runs on.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;

#[derive(Clone, Copy)]
pub enum Cores {
    Unpinned,
    Pinned { client: usize, server: usize },
}

impl Cores {
    /// The first two CPUs that this process may use, or its only one twice.
    pub fn first_allowed() -> Result<Self> {
        let allowed = allowed()?;
        let client = *allowed.first().context("this process may use no CPU")?;
        Ok(Self::Pinned {
            client,
            server: allowed.get(1).copied().unwrap_or(client),
        })
    }

    pub fn pin_client(self) -> Result<()> {
        match self {
            Self::Unpinned => Ok(()),
            Self::Pinned { client, .. } => pin(client),
        }
    }

    pub fn pin_server(self) -> Result<()> {
        match self {
            Self::Unpinned => Ok(()),
            Self::Pinned { server, .. } => pin(server),
        }
    }

    /// Whether two ends on this host would have to take turns.
    pub fn share_a_cpu(self) -> Result<bool> {
        Ok(match self {
            Self::Unpinned => allowed()?.len() < 2,
            Self::Pinned { client, server } => client == server,
        })
    }
}

impl FromStr for Cores {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "none" {
            return Ok(Self::Unpinned);
        }
        let (client, server) = text.split_once(',').unwrap_or((text, text));
        match (client.trim().parse(), server.trim().parse()) {
            (Ok(client), Ok(server)) => Ok(Self::Pinned { client, server }),
            _ => Err("give one or two CPU numbers, such as 2,3, or `none`"),
        }
    }
}

impl std::fmt::Display for Cores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unpinned => f.write_str("none"),
            Self::Pinned { client, server } => write!(f, "{client},{server}"),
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
