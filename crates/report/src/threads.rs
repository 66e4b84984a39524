//! Reports about many threads.

use crate::{Reading, Scalar, Site};
use serde::Serialize;
use warpdbg_cuda::{Coordinates, Dim3};

#[derive(Debug, Clone, Serialize)]
pub struct Lanes {
    pub expression: String,
    pub block: Dim3,
    pub warp: u32,
    pub lanes: Vec<LaneValue>,
}

#[derive(Debug, Clone, Serialize)]
pub struct LaneValue {
    pub lane: u32,
    pub thread: Dim3,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// It stands at another instruction than the thread in focus.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub diverged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    /// NaN, infinite, or far from the other lanes' values.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outlier: bool,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Debug, Clone, Serialize)]
pub struct Threads {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    pub count: u64,
    /// Threads in which the condition has no value. They are not in `count`.
    pub unevaluated: u64,
    /// Matches that rest on a value which may be unassigned or stale.
    pub doubtful: u64,
    /// Blocks that have finished or have not started.
    pub blocks_not_resident: u64,
    pub groups: Vec<Group>,
}

/// Threads that stand on one line.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    pub count: u64,
    #[serde(flatten)]
    pub site: Site,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// The first few.
    pub ranges: Vec<ThreadRange>,
    pub more_ranges: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Waiting {
    Barrier,
}

/// These threads in each of these blocks. Both run from first to last, with x counting fastest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ThreadRange {
    pub blocks: [Dim3; 2],
    pub threads: [Dim3; 2],
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Stats {
    pub expression: String,
    /// The threads that have a value, NaN and infinities included.
    pub count: u64,
    pub unevaluated: u64,
    /// The values that may be unassigned or stale.
    pub doubtful: u64,
    pub nan: u64,
    pub infinite: u64,
    pub first_nan: Option<Coordinates>,
    /// These four are over the finite values.
    pub min: Option<Extreme>,
    pub max: Option<Extreme>,
    pub mean: Option<f64>,
    pub histogram: Vec<Bin>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Extreme {
    pub value: Scalar,
    #[serde(flatten)]
    pub holder: Coordinates,
}

#[derive(Debug, Clone, Serialize)]
pub struct Bin {
    pub from: f64,
    pub to: f64,
    pub count: u64,
}

/// As [`super::Stats`], over the elements of an array.
#[derive(Debug, Clone, Serialize)]
pub struct ElementStats {
    pub expression: String,
    pub count: u64,
    pub unevaluated: u64,
    pub doubtful: u64,
    pub nan: u64,
    pub infinite: u64,
    /// An index.
    pub first_nan: Option<i64>,
    pub first_infinite: Option<i64>,
    pub min: Option<Element>,
    pub max: Option<Element>,
    pub mean: Option<f64>,
    pub histogram: Vec<Bin>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Element {
    pub value: Scalar,
    pub index: i64,
}
