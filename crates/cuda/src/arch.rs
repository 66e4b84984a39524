//! GPU architectures.

use std::fmt;

/// A GPU architecture, by the number in its name: `Arch(90)` is sm_90.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(pub u32);

impl Arch {
    /// Volta, the first architecture with 128-bit instructions.
    pub const SM_70: Self = Self(70);
    /// Ampere.
    pub const SM_80: Self = Self(80);
    /// Ada.
    pub const SM_89: Self = Self(89);
    /// Hopper.
    pub const SM_90: Self = Self(90);
    /// Blackwell for data centres.
    pub const SM_100: Self = Self(100);
    /// Blackwell for desktops.
    pub const SM_120: Self = Self(120);

    /// Returns whether machine code for this architecture runs on `gpu`, which must be of the same
    /// generation and no older.
    pub fn runs_on(self, gpu: Self) -> bool {
        self.0 / 10 == gpu.0 / 10 && self <= gpu
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}
