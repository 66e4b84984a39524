//! The answers of `explain` and `compare`.

use crate::Waiters;
use crate::{Group, LaunchInfo, Origin, OriginStep, Pointer, RerunVerdict, Scalar, Site, Variable};
use serde::Serialize;
use warpdbg_cuda::Coordinates;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    #[default]
    None,
    IllegalAddress,
    MisalignedAddress,
    StackOverflow,
    IllegalInstruction,
    Assert,
    Trap,
    /// A GPU exception that has no cause of its own here.
    Exception,
    Hang,
    ApiError,
    HostSignal,
    /// The program exited with a failure status, and nothing else was seen.
    ExitStatus,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The answer in one sentence.
    pub summary: String,
    pub kernel: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// Innermost first, inlined calls included.
    pub frames: Vec<Site>,
    pub culprits: Vec<Culprit>,
    pub arguments: Vec<Variable>,
    /// The guilty thread's variables, in a `-G` build.
    pub variables: Vec<Variable>,
    /// In a hang, where the threads stand. At a fault, the suspects: they may be guilty.
    pub groups: Vec<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<ApiFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocations: Vec<Allocation>,
    /// When dumps are folded: those that this answer stands for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dumps: Vec<String>,
    pub notes: Vec<String>,
    /// Only if it is known which launch it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<Pointer>,
    /// How the bad address came about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origin: Vec<OriginStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<RerunVerdict>,
    /// Of a hang.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Waiters>,
    /// No cause was found, but a failure could have gone unseen. The summary says why.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

const OPEN_COUNT: &str = "More threads may be guilty";

impl Diagnosis {
    pub fn set_origin(&mut self, origin: Origin) {
        self.notes.push(origin.to_string());
        self.origin = origin.steps;
    }

    pub fn into_origin(self) -> Option<Origin> {
        let subject = self.origin_note()?.lines().next()?.strip_prefix("◆ ")?.to_owned();
        Some(Origin { subject, steps: self.origin })
    }

    pub fn open_count_note(why: &str) -> String {
        format!("{OPEN_COUNT}: {why}.")
    }

    /// The note that tells the bad access and its origin. It has no field of its own.
    pub fn origin_note(&self) -> Option<&String> {
        self.notes.iter().find(|note| note.starts_with("◆ Block "))
    }

    /// Whether `culprits` may be only some of the guilty threads. A note says why.
    pub fn may_have_more_culprits(&self) -> bool {
        self.notes.iter().any(|note| note.starts_with(OPEN_COUNT))
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Culprit {
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Scalar>,
    /// The instruction overwrote part of its address, which is shown with zeros there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial_address: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
}

/// How far an address lies from a pointer argument or an allocation.
#[derive(Debug, Clone, Serialize)]
pub struct Nearest {
    pub name: String,
    /// In bytes; negative means before it.
    pub offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ApiFailure {
    pub call: String,
    pub error: String,
    pub description: String,
}

/// The device memory that one host line has allocated and not freed.
#[derive(Debug, Clone, Serialize)]
pub struct Allocation {
    #[serde(flatten)]
    pub site: Site,
    pub count: u64,
    pub bytes: u64,
}

/// The answer of `compare`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    pub compared: u64,
    pub differences: u64,
    /// Pairs in which a value is dead, unknown, in doubt or an address.
    pub skipped: u64,
    /// Values that only one of the runs has.
    pub unpaired: u64,
    pub first_difference: Option<Difference>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    pub expression: String,
    #[serde(flatten)]
    pub coordinates: Option<Coordinates>,
    #[serde(flatten)]
    pub site: Site,
    pub values: [Scalar; 2],
}
