//! What `check` has found, and how much it has looked at.

use super::{Nearest, Scalar, Site, plural};
use crate::coordinates::Coordinates;
use serde::Serialize;
use std::fmt;

#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// Nothing was skipped or cut short.
    pub complete: bool,
    pub findings: Vec<Finding>,
    pub launches: Vec<CheckedLaunch>,
    /// What was left out, or let pass.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CheckedLaunch {
    pub kernel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<u64>,
    pub blocks: u64,
    pub checked_blocks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    Race,
    Uninitialised,
    OutOfBounds,
    UseAfterFree,
    Misaligned,
    Nan,
    Inf,
    DivergentBarrier,
    /// An assert, a trap or the like.
    Fault,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Party {
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(flatten)]
    pub site: Site,
    /// The text of that line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub what: FindingKind,
    pub summary: String,
    pub kernel: String,
    /// The first of the threads.
    #[serde(flatten)]
    pub party: Party,
    /// Of threads.
    pub count: u64,
    /// The other side of a race or of a barrier, or where a bad value was used or stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Party>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<Scalar>,
    /// The NaN was there before the launch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_input: bool,
    /// Who found it, if a rerun did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<&'static str>,
}

impl Checked {
    /// Everything has been looked at, and nothing found.
    pub fn is_clean(&self) -> bool {
        self.complete && self.findings.is_empty()
    }

    /// Notes something that has not been checked.
    pub(crate) fn leave_out(&mut self, note: String) {
        self.complete = false;
        self.note(note);
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.complete &= other.complete;
        self.findings.extend(other.findings);
        self.launches.extend(other.launches);
        other.notes.into_iter().for_each(|note| self.note(note));
    }
}

impl Finding {
    pub(crate) fn new(what: FindingKind, kernel: &str, party: Party) -> Self {
        let (summary, other, address, nearest, operation, operands, in_input, tool) =
            Default::default();
        let (kernel, count) = (kernel.to_owned(), 1);
        Self {
            what,
            summary,
            kernel,
            party,
            count,
            other,
            address,
            nearest,
            operation,
            operands,
            in_input,
            tool,
        }
    }
}

impl Party {
    /// As in `block 1, thread 13`.
    pub(crate) fn who(&self) -> String {
        format!(
            "block {}, thread {}",
            self.coordinates.block.brief(),
            self.coordinates.thread.brief()
        )
    }
}

impl fmt::Display for CheckedLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.checked_blocks {
            all if all == self.blocks => write!(f, "{} of ", plural(all, "block"))?,
            some => write!(f, "only {some} of the {} of ", plural(self.blocks, "block"))?,
        }
        f.write_str(&super::abridged(&self.kernel))?;
        self.launch.iter().try_for_each(|number| write!(f, ", launch {number}"))
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, finding) in (1..).zip(&self.findings) {
            writeln!(f, "{number}. {}", finding.summary)?;
            let other = finding.other.iter().filter(|own| own.site != finding.party.site);
            for Party { site, text, .. } in [&finding.party].into_iter().chain(other) {
                text.iter().try_for_each(|text| {
                    writeln!(f, "     {}  {}", site.location(), text.trim())
                })?;
            }
            match (finding.tool, finding.count) {
                (Some(tool), _) => writeln!(f, "   Found by compute-sanitizer's {tool}.")?,
                (_, count @ 2..) => writeln!(f, "   It is the first of {count} threads.")?,
                _ => {}
            }
        }
        let blocks =
            |count: fn(&CheckedLaunch) -> u64| self.launches.iter().map(count).sum::<u64>();
        match &self.launches[..] {
            [] => f.write_str("Reran nothing")?,
            [only] => write!(f, "Checked {only}")?,
            all => write!(
                f,
                "Checked {} of the {} blocks of {} launches",
                blocks(|own| own.checked_blocks),
                blocks(|own| own.blocks),
                all.len()
            )?,
        }
        match (self.findings.len() as u64, self.complete) {
            (0, true) => f.write_str(", and found nothing.")?,
            (0, false) => f.write_str(". That is no all-clear, since the check is incomplete.")?,
            (count, _) => write!(f, ": {}.", plural(count, "finding"))?,
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}
