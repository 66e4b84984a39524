//! Reports about places in memory: a watchpoint's access, and what `x` has read.

use crate::{Reading, Scalar, Site};
use serde::Serialize;
use warpdbg_cuda::Coordinates;

/// A thread has read or written a watched place.
#[derive(Debug, Clone, Serialize)]
pub struct WatchedAccess {
    pub watchpoint: u32,
    /// The watched expression, with the element's index if a whole array is watched.
    pub expression: String,
    pub is_write: bool,
    /// How many lanes of the warp wrote there at once. The thread is the last of them.
    pub writers: u32,
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(flatten)]
    pub site: Site,
    /// The value just before the access. `new` is the value just after it.
    pub old: Reading,
    pub new: Reading,
}

/// The memory that the `x` command has read.
#[derive(Debug, Clone, Serialize)]
pub struct Examined {
    /// `shared`, `local` or `parameter`, where the addresses are offsets in that space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub space: Option<String>,
    pub rows: Vec<ExaminedRow>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ExaminedRow {
    pub address: Scalar,
    pub values: Vec<Reading>,
}
