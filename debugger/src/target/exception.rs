//! The faults that a GPU reports.

use serde::{Deserialize, Serialize};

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

impl Exception {
    /// From the number in a dump, or in the signal name `CUDA_EXCEPTION_n`.
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        Some(match code {
            0 | u32::MAX => return None,
            1 | 10 | 14 => Self::IllegalAddress,
            2 | 3 | 9 | 35 => Self::StackOverflow,
            4 => Self::IllegalInstruction,
            5 | 17 => Self::OutOfRange,
            6 | 11 => Self::Misaligned,
            7 => Self::InvalidAddressSpace,
            8 => Self::InvalidPc,
            12 => Self::Assert,
            _ => Self::Other,
        })
    }

    /// From cuda-gdb's description, such as `Warp Illegal Address`.
    pub(crate) fn from_description(text: &str) -> Option<Self> {
        let known = [
            ("illegal address", Self::IllegalAddress),
            ("out of range", Self::OutOfRange),
            ("misaligned address", Self::Misaligned),
            ("address space", Self::InvalidAddressSpace),
            ("stack overflow", Self::StackOverflow),
            ("assert", Self::Assert),
            ("illegal instruction", Self::IllegalInstruction),
            ("invalid pc", Self::InvalidPc),
        ];
        let text = text.to_lowercase().replace('-', " ");
        let found = known.into_iter().find(|(words, _)| text.contains(words));
        (text != "none").then(|| found.map_or(Self::Other, |(_, exception)| exception))
    }
}
