//! How a value came about.

use crate::{Scalar, Site, plural};
use serde::Serialize;
use std::fmt;
use warpdbg_cuda::Coordinates;

#[derive(Debug, Clone, Serialize)]
pub struct Origin {
    /// What is explained, with its value.
    pub subject: String,
    /// The newest first.
    pub steps: Vec<OriginStep>,
}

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
    /// The result did not fit in its 32 bits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wrapped: bool,
    /// How many older steps are left out after it, such as the turns of a loop.
    #[serde(skip_serializing_if = "is_zero")]
    pub folded: u64,
    /// For `moment`. A load that the text of the step before it tells has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moment: Option<u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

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
    /// Why nothing of it is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.element.iter().try_for_each(|element| write!(f, "[{element}]"))
    }
}

impl Origin {
    /// One for each step that has a moment.
    pub fn lines(&self) -> Vec<(String, &OriginStep)> {
        let (first, mut thread) = (self.steps.first(), None);
        let shown = self.steps.iter().filter(|step| step.moment.is_some());
        shown
            .map(|step| {
                let place = match (step.site.line, first.map(|own| &own.site.file)) {
                    (Some(line), Some(file)) if *file == step.site.file => format!("line {line}"),
                    _ => step.site.location(),
                };
                let is_other =
                    thread.replace(step.coordinates).is_some_and(|was| was != step.coordinates);
                let who = if is_other {
                    format!("in thread {}: ", step.coordinates.thread.brief())
                } else {
                    String::new()
                };
                let folded = match step.folded {
                    0 => String::new(),
                    count => format!("  (after {} left out)", plural(count, "step")),
                };
                (format!("{place}  {who}{}{folded}", step.text), step)
            })
            .collect()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "◆ {}", self.subject)?;
        self.lines().iter().try_for_each(|(line, _)| write!(f, "\n    {line}"))
    }
}
