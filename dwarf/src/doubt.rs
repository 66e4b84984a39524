//! Why a value that can be read may still not be the variable's.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

/// The reasons why a value that can be read may still not be the variable's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Doubt {
    /// Only some paths assign the variable.
    pub maybe_unassigned: bool,
    /// Why the variable may have had a later value than the one that can be read.
    pub maybe_stale: Option<Staleness>,
}

/// What stands in the way of a proof that a value is current.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staleness {
    /// This line may have assigned to the variable, with no trace in the code.
    Assignment(u32),
    /// This line has a name that may be a macro.
    UnknownMacro(u32),
    /// The source is missing, or has changed.
    NoSource,
    /// The source has something that the parser cannot follow.
    OpaqueSource,
    /// The machine code cannot be followed, so the variable's place may have been reused.
    OpaqueCode,
}

impl Doubt {
    pub const NONE: Self = Self { maybe_unassigned: false, maybe_stale: None };
    pub const UNASSIGNED: Self = Self { maybe_unassigned: true, maybe_stale: None };

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }
}

/// Combines two doubts, for a result that is computed from two values.
impl BitOr for Doubt {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            maybe_unassigned: self.maybe_unassigned || other.maybe_unassigned,
            maybe_stale: self.maybe_stale.or(other.maybe_stale),
        }
    }
}

impl BitOrAssign for Doubt {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assignment(line) => write!(f, "line {line} may have changed it"),
            Self::UnknownMacro(line) => write!(f, "line {line} may use a macro that changes it"),
            Self::NoSource => f.write_str("only the unchanged source can show a later assignment"),
            Self::OpaqueSource => f.write_str("its function's source cannot be followed"),
            Self::OpaqueCode => f.write_str("its function's machine code cannot be followed"),
        }
    }
}
