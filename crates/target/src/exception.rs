//! The faults that a GPU reports.

use crate::Lane;
use serde::{Deserialize, Serialize};
use std::fmt;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_report::Cause;

/// An exception that the GPU has reported, and where.
#[derive(Debug, Clone)]
pub struct Fault {
    pub exception: Exception,
    /// A thread of the warp that was blamed, unless that has exited. It need not be a guilty one.
    pub thread: Option<ThreadId>,
    /// The instruction, where the GPU recorded it or it is a trap.
    pub pc: Option<Pc>,
}

impl Fault {
    pub fn of_lane(lane: &Lane) -> Option<Self> {
        Some(Self { exception: lane.exception?, thread: Some(lane.thread), pc: None })
    }

    /// Returns the fault of a lane that is known to have trapped.
    pub fn of_trap(lane: &Lane) -> Self {
        Self { exception: Exception::Trap, thread: Some(lane.thread), pc: Some(lane.pc.previous()) }
    }

    pub fn is_assert(&self) -> bool {
        self.exception.kind() == Exception::Assert
    }

    /// Returns the trap instruction, if this fault is a trap.
    pub fn trap(&self) -> Option<Pc> {
        self.pc.filter(|_| self.exception == Exception::Trap)
    }
}

/// Why a GPU or the interpreter has stopped a thread. Its text starts a sentence.
///
/// The variants up to `Other` are the general kinds. A [`Lane`] holds only those, and recordings
/// store them by position, so they must keep their order. Add finer exceptions after them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exception {
    IllegalAddress,
    /// An access past the end of shared or local memory.
    OutOfRange,
    Misaligned,
    InvalidAddressSpace,
    StackOverflow,
    Assert,
    IllegalInstruction,
    InvalidPc,
    Other,
    Trap,
    Deadlock,
    BadFree,
    /// The interpreter has met a use of an instruction that PTX leaves undefined.
    UndefinedUse,
    /// A rerun needs a value that only the GPU knew.
    EndOfRerun,
    /// The interpreter lacks an instruction.
    Unsupported,
    /// One of the hardware's exceptions, by its number in `CUDBGException_t`.
    Hardware(u32),
    /// An exception that cuda-gdb names, and that is not in our table.
    Unlisted(#[serde(skip)] &'static str),
}

/// The numbers of `CUDBGException_t`, cuda-gdb's name after its first word, and our words.
#[rustfmt::skip]
const EXCEPTIONS: [(&[u32], &str, Exception, &str); 25] = {
    use Exception::*;
    [
        (&[1, 10, 14], "illegal address", IllegalAddress, "Illegal address"),
        (&[30], "mmu fault", IllegalAddress, "Illegal address (an MMU fault)"),
        (&[29], "illegal constant address access", IllegalAddress, "Address outside constant memory"),
        (&[5, 17], "out of range address", OutOfRange, "Address outside shared or local memory"),
        (&[18], "target block not present", OutOfRange, "Access to an absent block's shared memory"),
        (&[34], "block not present", Other, "Use of an absent block of the cluster"),
        (&[6, 11], "misaligned address", Misaligned, "Misaligned address"),
        (&[7], "invalid address space", InvalidAddressSpace, "Address in the wrong memory space"),
        (&[2, 35], "user stack overflow", StackOverflow, "Stack overflow"),
        (&[3, 9], "hardware stack overflow", StackOverflow, "Overflow of the hardware's call stack"),
        (&[33], "api stack error", StackOverflow, "Stack use beyond the limit"),
        (&[19], "stack canary", Other, "Overwritten stack canary"),
        (&[12], "assert", Assert, "Failed assertion"),
        (&[4], "illegal instruction", IllegalInstruction, "Illegal instruction"),
        (&[26], "illegal instruction encoding", IllegalInstruction, "Illegal instruction encoding"),
        (&[27], "illegal instruction parameter", IllegalInstruction, "Illegal operand of an instruction"),
        (&[25], "misaligned register", IllegalInstruction, "Misaligned register"),
        (&[28], "out of range register", IllegalInstruction, "Register beyond the kernel's own"),
        (&[8, 24], "invalid pc", InvalidPc, "Jump to an address that holds no code"),
        (&[23], "misaligned pc", InvalidPc, "Jump to a misaligned address"),
        (&[20], "tensor memory access check", Other, "Access outside allocated tensor memory"),
        (&[21], "tensor memory leak", Other, "Tensor memory still allocated at exit"),
        (&[22], "call requires newer driver", Other, "Call that needs a newer driver"),
        (&[31], "barrier arrival mismatch", Other, "Unexpected arrival at an mbarrier"),
        (&[32], "shared memory issue", Other, "Uncorrectable error in a cluster's shared memory"),
    ]
};

impl Exception {
    /// An access to the shared memory of a block that is not in the cluster, or no longer.
    pub(crate) const ABSENT_BLOCK: Self = Self::Hardware(18);

    /// Returns the exception with this number in a dump. Only 0 means none.
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        (code != 0).then_some(Self::Hardware(code))
    }

    /// Returns the exception that cuda-gdb calls such as `Warp Illegal Address`, or `Other` for an
    /// unknown name. The name is needed because cuda-gdb's signal numbers are not the codes.
    pub(crate) fn from_description(text: &str) -> Option<Self> {
        let name = text.to_lowercase().replace('-', " ").replace("pc overflow", "invalid pc");
        let name = name.split_once(' ').map_or(&*name, |(_, rest)| rest);
        let listed = EXCEPTIONS.iter().find(|(_, known, ..)| *known == name);
        (name != "none").then(|| listed.map_or(Self::Other, |(codes, ..)| Self::Hardware(codes[0])))
    }

    /// Returns the exception of a halt. An unknown name is leaked, which keeps this type `Copy`,
    /// and costs little since a process does not outlive its fault.
    pub(crate) fn of_halt(description: &str) -> Self {
        match Self::from_description(description) {
            Some(Self::Other) => Self::Unlisted(description.to_owned().leak()),
            listed => listed.unwrap_or(Self::Other),
        }
    }

    /// Returns the general kind and the words that our table has for this exception.
    fn entry(self) -> Option<(Self, &'static str)> {
        let entry = EXCEPTIONS.iter().find(|(codes, _, kind, _)| match self {
            Self::Hardware(code) => codes.contains(&code),
            _ => *kind == self && self != Self::Other,
        });
        entry.map(|&(_, _, kind, words)| (kind, words))
    }

    /// Returns the general kind of this exception, which is one of the variants up to `Other`.
    pub fn kind(self) -> Self {
        match self {
            Self::BadFree => Self::IllegalAddress,
            Self::UndefinedUse => Self::IllegalInstruction,
            _ => self.entry().map_or(Self::Other, |(kind, _)| kind),
        }
    }

    /// Returns the cause that a diagnosis gives for this exception.
    pub fn cause(self) -> Cause {
        match self.kind() {
            _ if self == Self::Trap => Cause::Trap,
            Self::IllegalAddress | Self::OutOfRange | Self::InvalidAddressSpace => {
                Cause::IllegalAddress
            }
            Self::Misaligned => Cause::MisalignedAddress,
            Self::StackOverflow => Cause::StackOverflow,
            Self::Assert => Cause::Assert,
            Self::IllegalInstruction => Cause::IllegalInstruction,
            _ => Cause::Exception,
        }
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            _ if let Some((_, words)) = self.entry() => words,
            Self::Trap => "Trap",
            Self::Deadlock => "Deadlock",
            Self::BadFree => "Bad call of free",
            Self::UndefinedUse => "Undefined use of an instruction",
            Self::EndOfRerun => "End of what can be rerun",
            Self::Unsupported => "Unsupported instruction",
            Self::Hardware(u32::MAX) => "GPU error of unknown kind",
            Self::Hardware(code) => return write!(f, "GPU exception {code}"),
            Self::Unlisted(name) => return write!(f, "GPU exception ({name})"),
            _ => "GPU exception",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_of_the_header_has_words() {
        // 13, 15 and 16 are reserved.
        for code in (1..=35).filter(|code| ![13, 15, 16].contains(code)).chain([u32::MAX]) {
            assert!(!Exception::Hardware(code).to_string().contains("exception"), "{code}");
        }
        assert_eq!(Exception::from_code(0), None);
    }

    /// Recordings of version 1 hold these nine numbers, and no others.
    #[test]
    fn general_kinds_keep_their_stored_numbers() {
        let stored = |code| postcard::to_stdvec(&Exception::Hardware(code).kind()).unwrap()[0];
        assert_eq!([1, 5, 6, 7, 2, 12, 4, 8, 19, 99].map(stored), [0, 1, 2, 3, 4, 5, 6, 7, 8, 8]);
    }

    #[test]
    fn cuda_gdb_names_the_same_exceptions() {
        let names = [
            (5, "Warp Out-of-range Address"),
            (18, "Cluster target block not present"),
            (28, "Warp Out of Range Register"),
            (30, "Warp MMU Fault"),
            (0, "None"),
        ];
        for (code, name) in names {
            assert_eq!(Exception::from_description(name), Exception::from_code(code));
        }
    }
}
