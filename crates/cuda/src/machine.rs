//! Code addresses, registers and address spaces.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The size of every instruction, from sm_70 on.
pub const INSTRUCTION_BYTES: u32 = 16;

/// An absolute address of device code. Offsets within a function are plain `u32`s.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pc(pub u64);

impl Pc {
    /// Returns the previous instruction's address. For a return address, that is the call.
    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(INSTRUCTION_BYTES.into()))
    }
}

impl fmt::Display for Pc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A hardware register, by its class and number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register {
    General(u8),
    Predicate(u8),
    /// A register that all lanes of a warp share.
    Uniform(u8),
    UniformPredicate(u8),
}

impl Register {
    pub const STACK_POINTER: Self = Self::General(1);
    /// The number of `RZ`, which always reads zero.
    pub const ZERO: u8 = 255;

    /// Parses `R5`, `P0`, `UR4` or `UP1`.
    pub fn parse(name: &str) -> Option<Self> {
        let (class, number) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        let number = number.parse().ok()?;
        match class {
            "R" => Some(Self::General(number)),
            "P" => Some(Self::Predicate(number)),
            "UR" => Some(Self::Uniform(number)),
            "UP" => Some(Self::UniformPredicate(number)),
            _ => None,
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::General(number) => write!(f, "R{number}"),
            Self::Predicate(number) => write!(f, "P{number}"),
            Self::Uniform(number) => write!(f, "UR{number}"),
            Self::UniformPredicate(number) => write!(f, "UP{number}"),
        }
    }
}

/// Where up to 32 bits of a PTX register are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Register(Register),
    UpperHalf(Register),
    /// A spill slot in local memory, at this offset from a general register.
    Slot {
        base: u8,
        offset: u32,
    },
    /// A kind of place that warpdbg does not decode.
    Unsupported,
}

impl Place {
    pub fn is_slot(self) -> bool {
        matches!(self, Self::Slot { .. })
    }

    /// Returns the general register that this place is in, or that its address is based on.
    pub fn general_register(self) -> Option<u8> {
        match self {
            Self::Register(Register::General(number))
            | Self::UpperHalf(Register::General(number))
            | Self::Slot { base: number, .. } => Some(number),
            _ => None,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => register.fmt(f),
            Self::UpperHalf(register) => write!(f, "{register}.hi"),
            Self::Slot { base, offset } => write!(f, "local[R{base}+{offset:#x}]"),
            Self::Unsupported => f.write_str("?"),
        }
    }
}

/// An address space of the GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Space {
    /// A generic address, whose value says whether it is local, shared or global.
    Generic,
    Global,
    Shared,
    Local,
    /// A kernel's arguments, in constant bank 0.
    Parameter,
    /// `__constant__` data. It is read at its global address.
    Constant,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Parameter => "param",
            Self::Constant => "const",
        })
    }
}
