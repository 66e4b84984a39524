//! What the agent knows of launches and of their pointers.

use crate::{Scalar, Site};
use serde::Serialize;

use warpdbg_cuda::Dim3;

/// One launch of a kernel, as the agent has logged it.
#[derive(Debug, Clone, Serialize)]
pub struct LaunchInfo {
    pub kernel: String,
    /// The launch's number, counted from 1 for each kernel.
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
    /// The tensor that a Python framework has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor: Option<warpdbg_cuda::Tensor>,
}

/// The kind of memory that a [`Pointer`] leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Memory {
    Device,
    /// A block that a framework cuts its arrays from, so the array's own bounds are not known.
    Pool,
    Pinned,
    /// Ordinary host memory, which the GPU cannot reach.
    Host,
    Freed,
}

/// The allocation that a [`Pointer`] leads into.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Buffer {
    pub bytes: u64,
    /// The pointer's distance from the start, in bytes.
    pub offset: u64,
    pub allocated: Site,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed: Option<Site>,
}

/// The answer of `launches`.
#[derive(Debug, Clone, Serialize)]
pub struct Launches {
    /// The number of launches of all kernels since the process started.
    pub total: u64,
    /// The launches that are shown, with the latest last.
    pub launches: Vec<LaunchInfo>,
}
