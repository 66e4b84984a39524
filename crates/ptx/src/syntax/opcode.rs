//! The opcodes of PTX, and what an instruction does besides computing its results.
//!
//! To add an opcode, list it under its [`Family`] in the table below. Every analysis then knows its
//! [`Effects`], and the interpreter refuses it by name until that family's decoder handles it.

use super::{Space, Type, parse_space};
use std::fmt;

/// A group of opcodes that have the same effects, and that the interpreter decodes in one place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Arithmetic on integers, and for some opcodes on floats too.
    Arithmetic,
    Float,
    Bits,
    Compare,
    Convert,
    Move,
    Load,
    Store,
    Atomic,
    AsyncCopy,
    Mbarrier,
    TensorMap,
    Texture,
    Fence,
    /// An instruction that affects only timing or caching.
    Hint,
    Barrier,
    Collective,
    Matrix,
    Control,
    Other,
}

macro_rules! opcodes {
    ($($family:ident: $($opcode:ident $name:literal),+;)+) => {
        /// The operation of a PTX instruction: the `st` of `st.v2.u32`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Opcode {
            $($($opcode,)+)+
            /// An opcode that is not in the table. It is assumed to write through its address.
            Unknown,
        }

        impl Opcode {
            fn parse(name: &str) -> Self {
                match name { $($($name => Self::$opcode,)+)+ _ => Self::Unknown }
            }

            /// Returns the opcode as PTX spells it. Only a [`Mnemonic`] has an unknown one's name.
            pub fn name(self) -> &'static str {
                match self { $($(Self::$opcode => $name,)+)+ Self::Unknown => "unknown" }
            }

            pub fn family(self) -> Family {
                match self { $($(Self::$opcode)|+ => Family::$family,)+ _ => Family::Other }
            }
        }
    };
}

opcodes! {
    Arithmetic: Add "add", Sub "sub", Mul "mul", Mad "mad", Div "div", Rem "rem", Abs "abs",
        Neg "neg", Min "min", Max "max", Addc "addc", Subc "subc", Madc "madc", Mul24 "mul24",
        Mad24 "mad24", Sad "sad", Dp4a "dp4a", Dp2a "dp2a";
    Float: Fma "fma", Rcp "rcp", Sqrt "sqrt", Rsqrt "rsqrt", Sin "sin", Cos "cos", Lg2 "lg2",
        Ex2 "ex2", Tanh "tanh", Copysign "copysign", Testp "testp";
    Bits: And "and", Or "or", Xor "xor", Not "not", Cnot "cnot", Lop3 "lop3", Shl "shl", Shr "shr",
        Shf "shf", Popc "popc", Clz "clz", Bfind "bfind", Fns "fns", Brev "brev", Bfe "bfe",
        Bfi "bfi", Szext "szext", Bmsk "bmsk", Prmt "prmt";
    Compare: Setp "setp", Set "set", Selp "selp", Slct "slct";
    Convert: Cvt "cvt";
    Move: Mov "mov", Cvta "cvta", Isspacep "isspacep", Activemask "activemask", Mapa "mapa",
        Getctarank "getctarank";
    Load: Ld "ld", Ldu "ldu";
    Store: St "st";
    Atomic: Atom "atom", Red "red";
    AsyncCopy: Cp "cp";
    Mbarrier: Mbarrier "mbarrier";
    TensorMap: Tensormap "tensormap";
    Texture: Tex "tex", Tld4 "tld4", Txq "txq", Suld "suld", Sust "sust";
    Fence: Membar "membar", Fence "fence";
    Hint: Prefetch "prefetch", Prefetchu "prefetchu", Nanosleep "nanosleep",
        Createpolicy "createpolicy", Griddepcontrol "griddepcontrol", Setmaxnreg "setmaxnreg";
    Barrier: Bar "bar", Barrier "barrier";
    Collective: Shfl "shfl", Vote "vote", Match "match", Redux "redux", Elect "elect";
    Matrix: Mma "mma", Wmma "wmma", Wgmma "wgmma", Ldmatrix "ldmatrix", Stmatrix "stmatrix",
        Movmatrix "movmatrix";
    Control: Bra "bra", Brx "brx", Call "call", Ret "ret", Exit "exit", Trap "trap", Brkpt "brkpt";
    Other: Stackrestore "stackrestore";
}

/// Where a thread goes after an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlFlow {
    Next,
    Jump,
    Call,
    Return,
    /// The thread ends, normally or by a trap.
    Exit,
}

/// What an instruction does through its memory operand, if it has one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryEffect {
    None,
    Read,
    /// The instruction may write, and may also read.
    Write,
}

/// With which other threads an instruction synchronises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Synchronisation {
    None,
    /// The instruction orders its thread's accesses, and waits for no one.
    Fence,
    /// The instruction arrives at, waits for or sets up a barrier in shared memory.
    Mbarrier,
    /// The lanes of a member mask meet.
    Lanes,
    /// All 32 lanes of the warp meet.
    Warp,
    /// Warps of the warpgroup, the block or the cluster meet at a barrier.
    Block,
}

/// Everything that an instruction does besides reading its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Effects {
    /// Whether the registers in the first operand are written, and not read.
    pub has_result: bool,
    pub memory: MemoryEffect,
    pub sync: Synchronisation,
    pub control: ControlFlow,
    /// Whether a run may pass over a form that it lacks, provided that it distrusts the results.
    pub is_skippable: bool,
}

impl Effects {
    fn of(opcode: Opcode, has: impl Fn(&str) -> bool) -> Self {
        use Opcode::*;
        let family = opcode.family();
        let has_result = match (family, opcode) {
            (Family::Barrier, _) => has("red"),
            (Family::Control | Family::Store, _) => false,
            _ => !matches!(opcode, Nanosleep | Stackrestore | Sust),
        };
        let memory = match (family, opcode) {
            (_, Sust) => MemoryEffect::Write,
            (Family::Load | Family::Texture, _) | (_, Ldmatrix) => MemoryEffect::Read,
            (_, Cp) if has("prefetch") => MemoryEffect::None,
            (_, Wgmma) if has("mma_async") => MemoryEffect::Read,
            (_, Wmma) if has("load") => MemoryEffect::Read,
            (_, Wmma) if has("mma") => MemoryEffect::None,
            (Family::Store | Family::Atomic | Family::AsyncCopy | Family::Mbarrier, _)
            | (_, Wmma | Stmatrix | Tensormap | Unknown) => MemoryEffect::Write,
            _ => MemoryEffect::None,
        };
        let sync = match family {
            Family::Fence => Synchronisation::Fence,
            Family::Mbarrier => Synchronisation::Mbarrier,
            Family::AsyncCopy if has("arrive") => Synchronisation::Mbarrier,
            Family::Collective => Synchronisation::Lanes,
            Family::Matrix if has("commit_group") => Synchronisation::Block,
            Family::Matrix => Synchronisation::Warp,
            Family::Barrier if opcode == Bar && has("warp") => Synchronisation::Lanes,
            Family::Barrier => Synchronisation::Block,
            _ => Synchronisation::None,
        };
        let control = match opcode {
            Bra | Brx => ControlFlow::Jump,
            Call => ControlFlow::Call,
            Ret => ControlFlow::Return,
            Exit | Trap => ControlFlow::Exit,
            _ => ControlFlow::Next,
        };
        let is_skippable = family == Family::Convert
            || matches!(opcode, Tex | Tld4 | Txq | Suld | Mma | Wgmma | Mov | Fence);
        Self { has_result, memory, sync, control, is_skippable }
    }
}

/// The full name of an instruction: its opcode and its modifiers, as in `st.v2.u32`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mnemonic {
    pub opcode: Opcode,
    pub effects: Effects,
    text: Box<str>,
}

fn has_modifier(text: &str, modifier: &str) -> bool {
    text.split(['.', ':']).skip(1).any(|part| part == modifier)
}

impl Mnemonic {
    /// Parses an instruction's name. It never fails: an unlisted opcode is [`Opcode::Unknown`].
    pub fn parse(text: &str) -> Self {
        let opcode = Opcode::parse(text.split('.').next().unwrap_or_default());
        let effects = Effects::of(opcode, |modifier| has_modifier(text, modifier));
        Self { opcode, effects, text: text.into() }
    }

    /// Returns the modifiers in order, without their dots.
    pub fn modifiers(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.text.split_once('.').into_iter().flat_map(|(_, modifiers)| modifiers.split('.'))
    }

    /// Returns whether there is this modifier, or one with this part, as `shared::cta` has `cta`.
    pub fn has(&self, modifier: &str) -> bool {
        has_modifier(&self.text, modifier)
    }

    /// Returns the types among the modifiers. A conversion names its result's type first.
    pub fn types(&self) -> impl DoubleEndedIterator<Item = Type> {
        self.modifiers().filter_map(Type::parse)
    }

    /// Returns the state spaces among the modifiers. A copy names its target's space first.
    pub fn spaces(&self) -> impl Iterator<Item = Space> {
        self.modifiers().filter_map(parse_space)
    }
}

impl fmt::Display for Mnemonic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
