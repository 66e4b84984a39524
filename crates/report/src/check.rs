//! What `check` has found, and how much it has looked at.

use crate::{ApiFailure, LaunchInfo, Nearest, OriginStep, Scalar, Site};
use serde::Serialize;

use warpdbg_cuda::Coordinates;

/// The answer of `check`.
#[derive(Debug, Clone, Serialize)]
pub struct CheckReport {
    /// Whether nothing was skipped or cut short.
    pub complete: bool,
    pub findings: Vec<Finding>,
    pub launches: Vec<CheckedLaunch>,
    /// The reasons why the check is not complete.
    pub unchecked: Vec<Unchecked>,
    /// The kinds of finding that the check could have had.
    pub looked_for: Vec<FindingKind>,
    /// How many calls of PyTorch's operators have been watched for NaNs.
    #[serde(skip_serializing_if = "is_zero")]
    pub operator_calls: u64,
    /// Whether some kernel was optimised, which can hide a variable that nothing assigned.
    #[serde(skip)]
    pub has_optimised_code: bool,
    /// Whether a GPU has checked the program, and so has not seen the host's own accesses.
    #[serde(skip)]
    pub is_from_gpu: bool,
    /// What was left out, or let pass.
    pub notes: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// One thing that a check has left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Unchecked {
    pub what: UncheckedPart,
    /// The kernel that was left out, if this concerns one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub reason: UncheckedReason,
    pub summary: String,
}

/// The kind of thing that a check has left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum UncheckedPart {
    Program,
    Kernel,
    Launches,
    Blocks,
    Accesses,
}

/// Why a check has left something out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum UncheckedReason {
    /// The program ran to its end without the launch that was to be checked.
    NoLaunch,
    /// The program did not run to its end.
    CutShort,
    /// Some races between streams, or with the host, cannot be seen.
    Streams,
    /// A graph has conditional nodes, whose launches cannot be counted.
    ConditionalGraph,
    OtherProcesses,
    /// Some of PyTorch's operators have not been watched for NaNs.
    Operators,
    /// The kernel is a library's. This alone leaves a check complete.
    Library,
    NoPtx,
    /// The kernel has run without checks, since they could not be written into it.
    NotRewritten,
    /// The interpreter cannot run the kernel.
    NoRerun,
    /// The launches have run without checks, since earlier work may have been waiting for them.
    Overlap,
    /// The blocks are of more kinds than the interpreter has had time for.
    TooManyKinds,
    /// The GPU has a suspect that the interpreter could not judge.
    Unjudged,
    /// The launches were not chosen, or came after a finding.
    NotChosen,
    TimeLimit,
    /// The interpreter lacks an instruction.
    Unsupported,
    /// The path depends on a value that only the GPU knew.
    UnknownValue,
    /// The launch ended at a fault.
    Fault,
    /// The check cannot keep or search so many accesses.
    TooLarge,
    PoolBounds,
    UnknownBounds,
    /// Unwritten memory, or a write that needs a proxy fence, goes where the check cannot follow it.
    NotFollowed,
}

impl UncheckedReason {
    fn part(self) -> UncheckedPart {
        use UncheckedReason::*;
        match self {
            NoLaunch | CutShort | Streams | ConditionalGraph | OtherProcesses | Operators => {
                UncheckedPart::Program
            }
            Library | NoPtx | NotRewritten | NoRerun => UncheckedPart::Kernel,
            NotChosen | Overlap => UncheckedPart::Launches,
            TimeLimit | Unsupported | UnknownValue | Fault | TooManyKinds => UncheckedPart::Blocks,
            TooLarge | PoolBounds | UnknownBounds | NotFollowed | Unjudged => {
                UncheckedPart::Accesses
            }
        }
    }
}

/// How much of one launch has been checked.
#[derive(Debug, Clone, Serialize)]
pub struct CheckedLaunch {
    pub kernel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<u64>,
    pub blocks: u64,
    pub checked_blocks: u64,
    /// How many launches of the kernel are added up here, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

/// The kind of bug that a [`Finding`] reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Race,
    /// A mistake with an asynchronous copy or product, an mbarrier, or another block's shared memory.
    Async,
    Uninitialised,
    OutOfBounds,
    UseAfterFree,
    Misaligned,
    Nan,
    Inf,
    DivergentBarrier,
    /// The use of a value that was shuffled from a lane that took no part.
    UndefinedLane,
    /// An assert, a trap or the like.
    #[default]
    Fault,
    /// A CUDA call of the host's has failed.
    ApiError,
    /// Nothing orders two launches, copies or accesses of the host's, which use the same memory.
    StreamRace,
}

impl FindingKind {
    /// The kinds that the rerun of a launch can find.
    pub const IN_LAUNCH: [Self; 11] = [
        Self::Race,
        Self::Async,
        Self::OutOfBounds,
        Self::Misaligned,
        Self::Uninitialised,
        Self::UseAfterFree,
        Self::Nan,
        Self::Inf,
        Self::DivergentBarrier,
        Self::UndefinedLane,
        Self::Fault,
    ];
}

/// A thread that has a part in a finding, and its line.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Participant {
    /// The GPU thread, or `None` for the host.
    #[serde(flatten)]
    pub coordinates: Option<Coordinates>,
    #[serde(flatten)]
    pub site: Site,
    /// The text of that line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The launch that the thread is in, in the check of a whole program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<LaunchInfo>,
}

/// One bug, with all threads that meet it on the same lines folded together.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Finding {
    pub what: FindingKind,
    pub summary: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kernel: String,
    /// The first of the threads.
    #[serde(flatten)]
    pub party: Participant,
    /// How many threads, or how many failed calls, the finding stands for.
    pub count: u64,
    /// The other side of a race or of a barrier, or where a bad value was used or stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Participant>,
    /// The wait that should have covered asynchronous work, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
    /// The steps that have made a bad address, with the newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origin: Vec<OriginStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<Scalar>,
    /// Whether the NaN was there before the launch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_input: bool,
    /// Whether `count` is that of only some of the launch's blocks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_count_partial: bool,
    /// Whether the launch's memory is gone, so that the finding cannot be opened.
    #[serde(skip)]
    pub is_lost: bool,
    /// The file in which the launch is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<ApiFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorCall>,
}

/// The call of one of PyTorch's operators in whose output a NaN first appears.
#[derive(Debug, Clone, Serialize)]
pub struct OperatorCall {
    pub name: String,
    /// The call's number among the calls of that operator, or of its compiled region, counted from 1.
    pub call: u64,
    /// How many steps an optimiser had made before the call.
    pub step: Option<u64>,
    /// In the backward pass, autograd's node. The finding's line is then that of the forward call.
    pub backward: Option<String>,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub index: Vec<u64>,
    /// The file in which the call's arguments are kept.
    pub inputs: Option<String>,
}

impl Default for CheckReport {
    fn default() -> Self {
        let (findings, launches, unchecked, looked_for, has_optimised_code, notes) =
            Default::default();
        Self {
            complete: true,
            is_from_gpu: false,
            operator_calls: 0,
            findings,
            launches,
            unchecked,
            looked_for,
            has_optimised_code,
            notes,
        }
    }
}

impl CheckReport {
    /// Records something that has not been checked, in `kernel` if it concerns one.
    pub fn leave_out(&mut self, reason: UncheckedReason, kernel: Option<&str>, why: impl ToString) {
        let (name, summary) = (kernel.map(str::to_owned), why.to_string());
        if reason != UncheckedReason::Library {
            self.note(summary.clone());
            self.complete = false;
        }
        add_new(&mut self.unchecked, [Unchecked { what: reason.part(), name, reason, summary }]);
    }

    /// Records that findings of these kinds have been looked for.
    pub fn look_for(&mut self, kinds: impl IntoIterator<Item = FindingKind>) {
        add_new(&mut self.looked_for, kinds);
    }

    pub fn note(&mut self, note: String) {
        add_new(&mut self.notes, [note]);
    }

    pub fn absorb(&mut self, other: Self) {
        self.complete &= other.complete;
        add_new(&mut self.unchecked, other.unchecked);
        self.look_for(other.looked_for);
        self.has_optimised_code |= other.has_optimised_code;
        self.findings.extend(other.findings);
        self.launches.extend(other.launches);
        add_new(&mut self.notes, other.notes);
    }
}

/// Appends those of some items that a list lacks.
fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

impl Finding {
    pub fn new(what: FindingKind, kernel: &str, party: Participant) -> Self {
        Self { what, kernel: kernel.to_owned(), party, count: 1, ..Self::default() }
    }

    /// Returns whether the command `finding` can go to this finding's moment.
    pub fn has_moment(&self) -> bool {
        !self.is_lost && self.party.coordinates.is_some() && self.what != FindingKind::StreamRace
    }
}

impl Participant {
    /// Returns the thread in words, as in `block 1, thread 13`.
    pub fn who(&self) -> String {
        match self.coordinates {
            Some(Coordinates { block, thread }) => {
                format!("block {}, thread {}", block.brief(), thread.brief())
            }
            None => "the host".to_owned(),
        }
    }

    /// Returns what a sentence about `first` calls this thread: `it`, `thread 13` or its full name.
    pub fn who_beside(&self, first: &Self) -> String {
        match self.coordinates.zip(first.coordinates) {
            Some((this, first)) if this == first => "it".to_owned(),
            Some((this, first)) if this.block == first.block => {
                format!("thread {}", this.thread.brief())
            }
            _ => self.who(),
        }
    }
}
