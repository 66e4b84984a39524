//! Why lanes cannot go on.

use crate::syntax::Space;

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// One for each guilty lane.
    BadAccess(Vec<BadAccess>),
    Trap,
    Assert,
    StackOverflow,
    /// A call or a jump leads to no code that fits.
    BadJump,
    /// `free` was given this address, which `malloc` has not handed out.
    BadFree(u64),
    /// What the manual leaves undefined, in words.
    Undefined(&'static str),
    /// Every thread of the block waits for another.
    Deadlock,
    /// What the interpreter lacks, in words.
    Unsupported(String),
    /// In a rerun, the path or the address depends on a value that cannot be known.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadAccess {
    pub lane: u32,
    /// Global, shared or local, which a generic address has been resolved to.
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub access: Access,
    pub violation: Violation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Violation {
    Outside,
    Misaligned,
    ReadOnly,
}
