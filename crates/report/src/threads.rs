//! Reports about many threads.

use crate::{Reading, Scalar, Site};
use serde::{Serialize, Serializer};
use warpdbg_cuda::{Coordinates, Dim3};

/// The value of one expression in each lane of a warp.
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
    /// Whether the lane stands at another instruction than the thread in focus.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub diverged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    /// Whether the value is NaN, infinite, or far from the other lanes' values.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outlier: bool,
    #[serde(flatten)]
    pub reading: Reading,
}

/// The resident threads, or those in which a condition holds, grouped by source line.
#[derive(Debug, Clone, Serialize)]
pub struct Threads {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    pub count: u64,
    /// The number of threads in which the condition has no value. They are not in `count`.
    pub unevaluated: u64,
    /// The number of matches that rest on a value which may be unassigned or stale.
    pub doubtful: u64,
    /// The number of blocks that have finished or have not started.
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
    /// The first few ranges of threads. `more_ranges` counts the others.
    pub ranges: Vec<ThreadRange>,
    pub more_ranges: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Waiting {
    Barrier,
}

/// A range of threads in each of a range of blocks, as first and last, with x counting fastest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ThreadRange {
    pub blocks: [Dim3; 2],
    pub threads: [Dim3; 2],
}

/// The distribution of a value over threads, or of the elements of an array.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Stats {
    pub expression: String,
    /// The number of threads or elements that have a value, NaN and infinities included.
    pub count: u64,
    pub unevaluated: u64,
    /// The number of values that may be unassigned or stale.
    pub doubtful: u64,
    pub nan: u64,
    pub infinite: u64,
    pub first_nan: Option<Position>,
    #[serde(flatten)]
    pub population: Population,
    /// The least finite value. The maximum, the mean and the histogram leave out the same values.
    pub min: Option<Extreme>,
    pub max: Option<Extreme>,
    pub mean: Option<f64>,
    pub histogram: Vec<Bin>,
}

/// The least or the greatest value, and the first position that has it.
#[derive(Debug, Clone, Serialize)]
pub struct Extreme {
    pub value: Scalar,
    #[serde(flatten, serialize_with = "position_as_fields")]
    pub position: Position,
}

/// What [`Stats`] are taken over.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(untagged)]
pub enum Population {
    #[default]
    Threads,
    Elements {
        first_infinite: Option<Position>,
        /// The shape of a tensor with several dimensions. An index counts through all of them.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        shape: Vec<u64>,
    },
}

/// Returns the index in each dimension of the element that is at a place in row-major order.
pub fn unravel(shape: &[u64], index: u64) -> Option<Vec<u64>> {
    let (mut indices, mut rest) = (shape.to_vec(), index);
    for length in indices.iter_mut().rev() {
        (*length, rest) = (rest.checked_rem(*length)?, rest / *length);
    }
    Some(indices)
}

/// The thread that has a value, or the index of the element that has it.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Position {
    Thread(Coordinates),
    Index(i64),
}

fn position_as_fields<S: Serializer>(position: &Position, fields: S) -> Result<S::Ok, S::Error> {
    match position {
        Position::Thread(coordinates) => coordinates.serialize(fields),
        Position::Index(index) => fields.collect_map([("index", index)]),
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Bin {
    pub from: f64,
    pub to: f64,
    pub count: u64,
}
