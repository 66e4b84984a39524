//! The answers of `explain` and `compare`.

use crate::{Group, LaunchInfo, Origin, OriginStep, Pointer, RerunVerdict, Scalar, Site, Variable};
use crate::{Note, Waiters, is_users};
use serde::Serialize;
use std::fmt;
use warpdbg_cuda::Coordinates;

/// The kind of failure that a [`Diagnosis`] explains.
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

/// The answer of `explain`: why a program has failed, where, and through which threads.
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
    /// The failing line and its callers, innermost first, inlined calls included.
    pub frames: Vec<Site>,
    pub culprits: Vec<Culprit>,
    pub arguments: Vec<Variable>,
    /// The guilty thread's variables, in a `-G` build.
    pub variables: Vec<Variable>,
    /// The threads of a hang by where they stand, or those that are suspected of a fault.
    pub groups: Vec<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<ApiFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocations: Vec<Allocation>,
    /// The dumps that this answer stands for, when dumps are folded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dumps: Vec<String>,
    pub notes: Vec<Note>,
    /// The kernel's launch, if it is known which one it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<Pointer>,
    /// How the bad address came about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origin: Vec<OriginStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<RerunVerdict>,
    /// What the threads of a hang wait for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Waiters>,
    /// Whether a failure could have gone unseen, though no cause was found. The summary says why.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

impl Diagnosis {
    pub fn new(cause: Cause, summary: impl Into<String>) -> Self {
        Self { cause, summary: summary.into(), ..Self::default() }
    }

    /// Records how the bad address came about, both as a note and as steps.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin.steps.clone();
        self.notes.push(Note::Origin(origin));
    }

    /// Returns the bad access and its origin, if they were traced.
    pub fn traced_origin(&self) -> Option<&Origin> {
        self.notes
            .iter()
            .find_map(|note| if let Note::Origin(origin) = note { Some(origin) } else { None })
    }
}

/// Returns the first of some frames that is in the user's own code, or else the first of all.
pub fn users_site(frames: &[Site]) -> Site {
    frames.iter().find(|site| is_users(site)).or(frames.first()).cloned().unwrap_or_default()
}

/// A thread that is known to have caused a fault.
#[derive(Debug, Clone, Serialize)]
pub struct Culprit {
    #[serde(flatten)]
    pub coordinates: Coordinates,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Scalar>,
    /// Whether the instruction overwrote part of its address, which is shown with zeros there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial_address: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
}

impl Culprit {
    pub fn new(coordinates: Coordinates, address: Option<u64>, nearest: Option<Nearest>) -> Self {
        Self { coordinates, address: address.map(Scalar::Address), partial_address: false, nearest }
    }
}

/// How far an address lies from a pointer argument or an allocation.
#[derive(Debug, Clone, Serialize)]
pub struct Nearest {
    pub name: String,
    /// The distance in bytes, which is negative before the start.
    pub offset: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<i64>,
    /// The index in each dimension, in a framework's tensor that has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<u64>,
}

impl Nearest {
    /// Returns a place that is known only by its distance in bytes.
    pub fn byte(name: &str, offset: i64) -> Self {
        Self { name: name.to_owned(), offset, element: None, indices: Vec::new() }
    }
}

impl fmt::Display for Nearest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element {
            _ if !self.indices.is_empty() => write!(f, "{}{:?}", self.name, self.indices),
            Some(index) => write!(f, "{}[{index}]", self.name),
            None => write!(f, "byte {} of {}", self.offset, self.name),
        }
    }
}

/// A CUDA call of the host's that has failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ApiFailure {
    pub call: String,
    pub error: CallError,
    pub description: String,
}

/// How a CUDA call has failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallError {
    /// A copy goes past the end of its symbol, which the runtime does not report.
    Overrun,
    /// The call has returned the error of this name.
    #[serde(untagged)]
    Returned(String),
}

impl CallError {
    /// Returns the name that JSON gives this error.
    pub fn name(&self) -> &str {
        if let Self::Returned(name) = self { name } else { "overrun" }
    }
}

/// A failed call and the location of its caller, which are shown as one sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedCall {
    pub failure: ApiFailure,
    pub at: String,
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

/// A value that differs between two runs.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    pub expression: String,
    #[serde(flatten)]
    pub coordinates: Option<Coordinates>,
    #[serde(flatten)]
    pub site: Site,
    pub values: [Scalar; 2],
}
