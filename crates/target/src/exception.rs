//! The faults that a GPU reports.

use crate::Lane;
use serde::{Deserialize, Serialize};
use warpdbg_cuda::{Pc, ThreadId};

const TRAP: &str = "Trap";

/// What the GPU has reported.
#[derive(Debug, Clone)]
pub struct Fault {
    pub exception: NamedException,
    /// A thread of the warp that was blamed, unless that has exited. It need not be a guilty one.
    pub thread: Option<ThreadId>,
    /// The instruction, where the GPU recorded it or it is a trap.
    pub pc: Option<Pc>,
}

impl Fault {
    pub fn of_lane(lane: &Lane) -> Option<Self> {
        Some(Self {
            exception: NamedException::of_kind(lane.exception?),
            thread: Some(lane.thread),
            pc: None,
        })
    }

    /// For a lane that is known to have trapped.
    pub fn of_trap(lane: &Lane) -> Self {
        let exception = NamedException::new(Exception::Other, TRAP);
        Self { exception, thread: Some(lane.thread), pc: Some(lane.pc.previous()) }
    }

    /// The trap instruction, if that is what it was.
    pub fn trap(&self) -> Option<Pc> {
        self.pc.filter(|_| self.exception.words == TRAP)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exception {
    IllegalAddress,
    /// Past the end of shared or local memory.
    OutOfRange,
    Misaligned,
    InvalidAddressSpace,
    StackOverflow,
    Assert,
    IllegalInstruction,
    InvalidPc,
    Other,
}

/// One of the hardware's exceptions. Several can share an [`Exception`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedException {
    pub kind: Exception,
    /// It starts a sentence.
    pub words: String,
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

impl NamedException {
    pub fn new(kind: Exception, words: impl Into<String>) -> Self {
        Self { kind, words: words.into() }
    }

    /// The commonest of a kind.
    pub fn of_kind(kind: Exception) -> Self {
        let known =
            EXCEPTIONS.iter().find(|(_, _, known, _)| *known == kind && kind != Exception::Other);
        Self::new(kind, known.map_or("GPU exception", |(.., words)| words))
    }

    /// From the number in a dump. Only 0 means none.
    pub fn from_code(code: u32) -> Option<Self> {
        let known = EXCEPTIONS.iter().find(|(codes, ..)| codes.contains(&code));
        Some(match (code, known) {
            (0, _) => return None,
            (_, Some(&(_, _, kind, words))) => Self::new(kind, words),
            (u32::MAX, _) => Self::new(Exception::Other, "GPU error of unknown kind"),
            _ => Self::new(Exception::Other, format!("GPU exception {code}")),
        })
    }

    /// From cuda-gdb's name, such as `Warp Illegal Address`. Its signal numbers are not the codes.
    pub fn from_description(text: &str) -> Option<Self> {
        let name = text.to_lowercase().replace('-', " ").replace("pc overflow", "invalid pc");
        let name = name.split_once(' ').map_or(&*name, |(_, rest)| rest);
        Some(match EXCEPTIONS.iter().find(|(_, known, ..)| *known == name) {
            _ if name == "none" => return None,
            Some(&(_, _, kind, words)) => Self::new(kind, words),
            None => Self::new(Exception::Other, format!("GPU exception ({text})")),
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
            assert!(
                !NamedException::from_code(code).unwrap().words.contains("exception"),
                "{code}"
            );
        }
        assert_eq!(NamedException::from_code(0), None);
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
            assert_eq!(NamedException::from_description(name), NamedException::from_code(code));
        }
    }
}
