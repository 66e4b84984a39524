//! How a value came about.

use crate::{Refusal, Scalar, Site};
use serde::Serialize;

use warpdbg_cuda::Coordinates;

/// The answer of `origin`: the assignments and loads that made a value.
#[derive(Debug, Clone, Serialize)]
pub struct Origin {
    /// What is explained, with its value.
    pub subject: String,
    /// The steps, with the newest first.
    pub steps: Vec<OriginStep>,
}

/// What one source line did to a traced value.
#[derive(Debug, Clone, Serialize)]
pub struct OriginStep {
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(flatten)]
    pub site: Site,
    /// What the step gave.
    pub value: Scalar,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// Whether the result did not fit in its 32 bits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wrapped: bool,
    /// How many older steps are left out after this one, such as the turns of a loop.
    #[serde(skip_serializing_if = "is_zero")]
    pub folded: u64,
    /// The argument for the command `moment`. A load that the step before already tells has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moment: Option<u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The variable or element that a step has loaded.
#[derive(Debug, Clone, Serialize)]
pub struct Load {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<i64>,
}

/// Whether a rerun of the faulting block bears out the GPU.
#[derive(Debug, Clone, Serialize)]
pub struct RerunVerdict {
    pub agrees: bool,
    /// Why the rerun was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Refusal>,
}
