//! What the agent knows of launches and of their pointers.

use crate::{Scalar, Site, plural};
use serde::Serialize;
use std::fmt;
use warpdbg_cuda::Dim3;

#[derive(Debug, Clone, Serialize)]
pub struct LaunchInfo {
    pub kernel: String,
    /// Counted from 1, for each kernel.
    pub number: u64,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
    pub shared_bytes: u32,
    /// The driver's handle. 1 is the default stream, and 2 a thread's own.
    pub stream: u64,
    pub from_graph: bool,
    /// The user's own line, and its callers.
    pub frames: Vec<Site>,
}

impl fmt::Display for LaunchInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAME_CHARACTERS: usize = 60;
        const SHOWN_CALLERS: usize = 4;
        let is_long = self.kernel.chars().count() > MAX_NAME_CHARACTERS;
        let kernel = self.kernel.split('<').next().filter(|_| is_long).unwrap_or(&self.kernel);
        write!(f, "Launch {} of {kernel}<<<{}, {}>>>", self.number, self.grid_dim, self.block_dim)?;
        if self.from_graph {
            f.write_str(", in a graph")?;
        }
        for (index, site) in self.frames.iter().take(SHOWN_CALLERS).enumerate() {
            write!(f, ", {} {site}", if index == 0 { "from" } else { "called from" })?;
        }
        Ok(())
    }
}

/// A pointer among a kernel's arguments, as things stood at its launch.
#[derive(Debug, Clone, Serialize)]
pub struct Pointer {
    pub name: String,
    pub address: Scalar,
    pub memory: Memory,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Buffer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    Device,
    /// A block that a framework cuts its arrays from, so the array's own bounds are not known.
    Pool,
    Pinned,
    /// The GPU cannot reach it.
    Host,
    Freed,
}

#[derive(Debug, Clone, Serialize)]
pub struct Buffer {
    pub bytes: u64,
    /// Of the pointer, from the start.
    pub offset: u64,
    pub allocated: Site,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed: Option<Site>,
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let Some(Buffer { bytes, offset, allocated, freed }) = &self.allocation else {
            let what = match self.memory {
                Memory::Host => "host memory, which this GPU cannot reach",
                _ => "memory that was freed",
            };
            return write!(f, "{name} points to {what}");
        };
        let (size, allocated) = (plural(*bytes, "byte"), allocated.location());
        match offset {
            0 => write!(f, "{name} points to ")?,
            _ => write!(f, "{name} points {} into ", plural(*offset, "byte"))?,
        }
        match (freed, self.memory) {
            (Some(freed), _) => {
                write!(f, "{size} freed at {}, allocated at {allocated}", freed.location())
            }
            (_, Memory::Pool) => write!(f, "a pool's block of {size}"),
            (_, Memory::Pinned) => {
                write!(f, "{size} of pinned host memory, allocated at {allocated}")
            }
            _ => write!(f, "{size}, allocated at {allocated}"),
        }
    }
}

/// The answer of `launches`.
#[derive(Debug, Clone, Serialize)]
pub struct Launches {
    /// Of all kernels, since the process started.
    pub total: u64,
    /// The latest last.
    pub launches: Vec<LaunchInfo>,
}

impl fmt::Display for Launches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.launches.iter().try_for_each(|launch| writeln!(f, "{launch}"))?;
        write!(f, "{} of {} so far.", self.launches.len(), self.total)
    }
}
