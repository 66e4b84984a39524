//! What the agent knows of launches and of their pointers.

use crate::{Scalar, Site};
use serde::Serialize;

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

/// A pointer among a kernel's arguments, as things stood at its launch.
#[derive(Debug, Clone, PartialEq, Serialize)]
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

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Buffer {
    pub bytes: u64,
    /// Of the pointer, from the start.
    pub offset: u64,
    pub allocated: Site,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed: Option<Site>,
}

/// The answer of `launches`.
#[derive(Debug, Clone, Serialize)]
pub struct Launches {
    /// Of all kernels, since the process started.
    pub total: u64,
    /// The latest last.
    pub launches: Vec<LaunchInfo>,
}
