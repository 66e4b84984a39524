//! Why a variable or an expression has no value.

use warpdbg_dwarf::{DeadCause, DeadReason};

/// Why there is no value. A dead variable has none anywhere; in every other case it is unknown to
/// the debugger. This displays as the note that is shown in place of the value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NoValue {
    #[error("{}", dead_note(.0))]
    Dead(DeadCause),
    #[error("not in the dump or recording")]
    NotInDump,
    #[error("cannot be read")]
    Unreadable,
    #[error("its place or type cannot be decoded")]
    Unsupported,
    #[error("C leaves the result undefined")]
    Undefined,
    #[error("computed from an unassigned or undefined value")]
    Poison,
    #[error("unassigned, or only the GPU knew it")]
    UnsetInRerun,
    #[error("an asynchronous copy to it is still in flight")]
    InFlight,
    #[error("a virtual base lies between, and the object's full class is not known")]
    UnknownClass,
    #[error("index {index} is outside an array of {length}")]
    Outside { index: i64, length: u64 },
    #[error("the optional or variant does not hold it")]
    NotHeld,
    #[error("the call faults")]
    CallFaults,
    #[error("the call waits for other threads")]
    CallWaits,
    #[error("the call takes too many steps")]
    CallTooLong,
    #[error("the interpreter cannot make this call")]
    CallUnsupported,
    #[error("the object may be of a derived class that overrides the method; cast it to its own")]
    MayBeOverridden,
    #[error("not in scope on this lane's line")]
    OutOfScope,
    #[error("the thread has exited")]
    Exited,
    /// Nothing was read, so there is no reason to give.
    #[error("unknown")]
    Unexplained,
}

impl NoValue {
    pub const NOT_SAVED: Self = Self::dead(DeadReason::NotSaved, None);
    pub const UNASSIGNED: Self = Self::dead(DeadReason::Unassigned, None);
    pub const OPTIMIZED_AWAY: Self = Self::dead(DeadReason::OptimizedAway, None);

    pub const fn dead(reason: DeadReason, line: Option<u32>) -> Self {
        Self::Dead(DeadCause { reason, line })
    }

    /// Returns the `reason` that JSON and CSV give.
    pub(crate) fn code(self) -> Option<&'static str> {
        Some(match self {
            Self::Dead(cause) => match cause.reason {
                DeadReason::Unassigned => "unassigned",
                DeadReason::Overwritten => "overwritten",
                DeadReason::NotSaved => "not-saved",
                DeadReason::OptimizedAway => "optimized-away",
            },
            Self::NotInDump => "not-in-dump",
            Self::Unreadable | Self::UnsetInRerun | Self::OutOfScope | Self::Exited => "unreadable",
            Self::Unsupported | Self::UnknownClass | Self::MayBeOverridden => "unsupported",
            Self::CallWaits | Self::CallTooLong | Self::CallUnsupported => "unsupported",
            Self::Undefined | Self::Poison | Self::InFlight => "undefined",
            Self::Outside { .. } | Self::NotHeld | Self::CallFaults => "undefined",
            Self::Unexplained => return None,
        })
    }
}

fn dead_note(cause: &DeadCause) -> String {
    match (cause.reason, cause.line) {
        (DeadReason::Unassigned, Some(line)) => format!("not assigned until line {line}"),
        (DeadReason::Unassigned, None) => "not assigned yet".to_owned(),
        (DeadReason::Overwritten, Some(line)) => format!("overwritten on line {line}"),
        (DeadReason::Overwritten, None) => "overwritten".to_owned(),
        (DeadReason::NotSaved, _) => "not saved by the called code".to_owned(),
        (DeadReason::OptimizedAway, Some(line)) => format!("line {line}'s value was not kept"),
        (DeadReason::OptimizedAway, None) => "no value was kept".to_owned(),
    }
}
