//! Builds the sm_90 instructions that guards are made of.
//!
//! Each instruction waits for all that came before it, as in a `-G` build, so none needs
//! scheduling. Registers and predicates are given by number, and `to` is always the destination.

use crate::opcode::Opcode::{self, *};
use crate::opcode::form;
use crate::operands::NO_SCOREBOARD;
use warpdbg_cuda::{Arch, INSTRUCTION_BYTES, Pc, Register};

pub const RZ: u8 = Register::ZERO;
/// The predicate that is always set.
pub const PT: u8 = 7;
const NOT_PT: u8 = 15;
const LONGEST_STALL: u8 = 15;

/// The 128 bits of an instruction that is being built.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Word(pub u128);

/// The type of an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumberType {
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl NumberType {
    pub fn bits(self) -> u32 {
        if matches!(self, Self::I64 | Self::U64 | Self::F64) { 64 } else { 32 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    pub fn unsigned(self) -> Self {
        if self.bits() == 64 { Self::U64 } else { Self::U32 }
    }
}

/// A kind of memory that a guard can read without a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Local,
    Shared,
    Parameters,
}

/// The set of a comparison's outcomes that count as true, in the hardware's own bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Relation(u8);

impl Relation {
    pub const LESS: Self = Self(1);
    pub const EQUAL: Self = Self(2);
    pub const GREATER: Self = Self(4);
    /// The outcome if either side is a NaN.
    pub const UNORDERED: Self = Self(8);

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn negated(self) -> Self {
        Self(!self.0 & 15)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// An instruction's second operand, which can be a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Register(u8),
    Immediate(u32),
}

impl Word {
    fn new(opcode: Opcode, form: u64) -> Self {
        let word = Self(opcode.number().into()).with(9, 3, form).with(12, 4, PT);
        let word = word.with(110, 3, NO_SCOREBOARD).with(113, 3, NO_SCOREBOARD);
        word.with(116, 6, 0x3f_u8).with_longest_stall()
    }

    fn with(self, first: u32, width: u32, value: impl Into<u64>) -> Self {
        let mask = ((1 << width) - 1) << first;
        Self(self.0 & !mask | u128::from(value.into()) << first & mask)
    }

    /// Makes the instruction stall as long as it can, and leave no operand in the reuse cache.
    pub fn with_longest_stall(self) -> Self {
        self.with(105, 5, LONGEST_STALL).with(122, 4, 0_u8)
    }

    /// Makes the next instruction wait for this one's result, which comes late.
    fn awaited(self) -> Self {
        self.with(110, 3, 0_u8)
    }

    pub fn only_if(self, predicate: u8) -> Self {
        self.with(12, 4, predicate)
    }

    /// Makes a branch that lies at `from` jump to `to`.
    pub fn retargeted(self, from: Pc, to: Pc) -> Self {
        let distance = to.0.wrapping_sub(from.0).wrapping_sub(INSTRUCTION_BYTES.into()) as i64 / 4;
        self.with(16, 8, distance as u64).with(34, 48, (distance >> 8) as u64)
    }

    /// Makes an addition negate its second operand, which must be a register.
    pub fn subtracting(self) -> Self {
        self.with(if Opcode::decode(self.0, Arch::SM_90) == Dadd { 75 } else { 63 }, 1, true)
    }

    /// Makes an addition store its carry in `predicate`.
    pub fn carrying_to(self, predicate: u8) -> Self {
        self.with(81, 3, predicate)
    }

    pub fn carrying_from(self, predicate: u8) -> Self {
        self.with(74, 1, true).with(87, 4, predicate)
    }

    /// Makes a comparison of upper words continue that of the lower words, which set `predicate`.
    pub fn continuing(self, predicate: u8) -> Self {
        self.with(72, 1, true).with(68, 4, predicate)
    }

    /// Combines a comparison's result with `predicate`: by OR if `is_either`, and else by AND.
    pub fn joined(self, predicate: u8, is_either: bool) -> Self {
        self.with(87, 4, predicate).with(74, 2, is_either)
    }
}

fn arithmetic(opcode: Opcode, to: u8, a: u8, b: Source) -> Word {
    match b {
        Source::Register(b) => Word::new(opcode, form::REGISTERS).with(32, 8, b),
        Source::Immediate(b) => Word::new(opcode, form::IMMEDIATE).with(32, 32, b),
    }
    .with(16, 8, to)
    .with(24, 8, a)
}

/// Builds integer arithmetic with three operands, and with no predicate result or carry.
fn integer(opcode: Opcode, to: u8, a: u8, b: Source, c: u8) -> Word {
    arithmetic(opcode, to, a, b).with(64, 8, c).with(81, 3, PT).with(87, 4, NOT_PT)
}

pub fn nop() -> Word {
    Word::new(Nop, form::IMMEDIATE)
}

pub fn branch(from: Pc, to: Pc) -> Word {
    Word::new(Bra, form::IMMEDIATE).with(87, 4, PT).retargeted(from, to)
}

pub fn mov(to: u8, from: Source) -> Word {
    arithmetic(Mov, to, 0, from).with(72, 4, 15_u8)
}

pub fn add(to: u8, a: u8, b: Source) -> Word {
    integer(Iadd3, to, a, b, RZ).with(84, 3, PT).with(77, 4, NOT_PT)
}

/// Builds `to = a * b + c`, keeping the lower word.
pub fn multiply(to: u8, a: u8, b: Source, c: u8) -> Word {
    integer(Imad, to, a, b, c).with(73, 1, true)
}

pub fn multiply_high(to: u8, a: u8, b: Source) -> Word {
    integer(ImadHi, to, a, b, RZ)
}

pub const AND: u8 = 0xc0;
pub const OR: u8 = 0xfc;
pub const XOR: u8 = 0x3c;

/// Builds a bitwise operation, whose truth table is such as [`AND`].
pub fn logic(table: u8, to: u8, a: u8, b: Source) -> Word {
    integer(Lop3, to, a, b, RZ).with(72, 8, table)
}

/// Builds `to = predicate ? a : b`.
pub fn select(to: u8, a: u8, b: Source, predicate: u8) -> Word {
    arithmetic(Sel, to, a, b).with(87, 4, predicate)
}

#[derive(Clone, Copy)]
pub enum Half {
    Low,
    High,
}

/// Builds a shift of `high:low`, to the right if `count` is negative, and keeps one half.
pub fn shift(to: u8, [low, high]: [u8; 2], count: i32, is_signed: bool, half: Half) -> Word {
    let word = arithmetic(Shf, to, low, Source::Immediate(count.unsigned_abs())).with(64, 8, high);
    let word = word.with(73, 2, !is_signed || count > 0).with(76, 1, count < 0);
    word.with(80, 1, matches!(half, Half::High))
}

pub fn float_add(kind: NumberType, to: u8, a: u8, b: u8) -> Word {
    match kind {
        NumberType::F64 => arithmetic(Dadd, to, a, Source::Register(0)).with(64, 8, b),
        _ => arithmetic(Fadd, to, a, Source::Register(b)),
    }
}

pub fn float_multiply(kind: NumberType, to: u8, a: u8, b: u8) -> Word {
    const UNSCALED: u8 = 4;
    match kind {
        NumberType::F64 => arithmetic(Dmul, to, a, Source::Register(b)),
        _ => arithmetic(Fmul, to, a, Source::Register(b)).with(84, 3, UNSCALED),
    }
}

/// Builds a conversion to a float, rounded to the nearest.
pub fn convert(to: u8, kind: NumberType, from: u8, from_kind: NumberType) -> Word {
    let opcode = match (from_kind.is_float(), kind.bits().max(from_kind.bits())) {
        (true, _) => F2f64,
        (false, 64) => I2f64,
        (false, _) => I2f,
    };
    let size = |kind: NumberType| (kind.bits() / 8).ilog2();
    let word = arithmetic(opcode, to, 0, Source::Register(from));
    word.with(74, 1, from_kind.is_signed())
        .with(75, 2, size(kind))
        .with(84, 2, size(from_kind))
        .awaited()
}

/// Builds a comparison. Of integers it compares one word, and for doubles `b` must be a register.
pub fn compare(kind: NumberType, relation: Relation, to: u8, a: u8, b: Source) -> Word {
    match kind {
        NumberType::F32 => arithmetic(Fsetp, 0, a, b).with(76, 4, relation.0),
        NumberType::F64 => arithmetic(Dsetp, 0, a, b).with(76, 4, relation.0),
        _ => arithmetic(Isetp, 0, a, b)
            .with(76, 3, relation.0)
            .with(73, 1, kind.is_signed())
            .with(68, 4, PT),
    }
    .with(81, 3, to)
    .with(84, 3, PT)
    .with(87, 4, PT)
}

pub fn not(predicate: u8) -> u8 {
    predicate | 8
}

/// Builds a vote: `lanes` gets a mask of where `predicate` is set, and `any` whether it is at all.
pub fn ballot(lanes: u8, any: u8, predicate: u8) -> Word {
    Word::new(Vote, form::IMMEDIATE)
        .with(16, 8, lanes)
        .with(72, 2, 1_u8)
        .with(81, 3, any)
        .with(87, 4, predicate)
}

pub fn highest_bit(to: u8, from: u8) -> Word {
    Word::new(Flo, form::REGISTERS).with(16, 8, to).with(32, 8, from).with(81, 3, PT).awaited()
}

/// Builds a shuffle that gives every active lane the value of `from` in `lane`.
pub fn broadcast(to: u8, from: u8, lane: u8) -> Word {
    let word =
        Word::new(Shfl, form::THIRD_IMMEDIATE).with(16, 8, to).with(24, 8, from).with(32, 8, lane);
    word.with(40, 13, 31_u8).with(81, 3, PT).awaited()
}

pub const LANE_ID: u8 = 0;
pub const THREAD_IDX: u8 = 0x21;
pub const BLOCK_IDX: u8 = 0x25;
pub const BLOCK_IN_CLUSTER: u8 = 0x88;

pub fn special(to: u8, which: u8) -> Word {
    Word::new(S2r, form::IMMEDIATE).with(16, 8, to).with(72, 8, which).awaited()
}

const WORD_SIZED: u8 = 4;

/// Builds a load of one word from `base + offset`. Returns `None` if the offset does not fit.
pub fn load(memory: Memory, to: u8, base: u8, offset: u32) -> Option<Word> {
    let memory_load = |opcode| Word::new(opcode, form::IMMEDIATE).with(40, 24, offset);
    let word = match (memory, offset) {
        (Memory::Parameters, ..0x8000) => Word::new(Ldc, form::CONSTANT).with(38, 16, offset),
        (Memory::Local, ..0x80_0000) => memory_load(Ldl).with(84, 3, 1_u8),
        (Memory::Shared, ..0x80_0000) => memory_load(Lds),
        _ => return None,
    };
    Some(word.with(16, 8, to).with(24, 8, base).with(73, 3, WORD_SIZED).awaited())
}

/// Builds an access to a word that the debugger uses too, at the address in a register pair.
fn shared_with_host(opcode: Opcode, pair: u8) -> Word {
    const STRONG_SYSTEM: u8 = 10;
    let word = Word::new(opcode, form::REGISTERS).with(24, 8, pair).with(72, 1, true);
    word.with(77, 4, STRONG_SYSTEM).with(84, 3, 1_u8)
}

pub fn load_volatile(to: u8, pair: u8) -> Word {
    shared_with_host(Ldg, pair).with(16, 8, to).with(73, 3, WORD_SIZED).with(81, 3, PT).awaited()
}

pub fn store(pair: u8, offset: u32, from: u8) -> Word {
    let word = shared_with_host(Stg, pair).with(32, 8, from).with(40, 24, offset);
    // A store reads its registers late, so the next instruction must wait for that.
    word.with(73, 3, WORD_SIZED).with(113, 3, 0_u8)
}

/// Builds an addition that is atomic among GPU threads only, since not every bus supports more.
pub fn fetch_add(to: u8, pair: u8, amount: u8) -> Word {
    const STRONG_GPU: u8 = 7;
    let word = shared_with_host(Atomg, pair).with(77, 4, STRONG_GPU);
    word.with(16, 8, to).with(32, 8, amount).with(81, 3, PT).awaited()
}

/// Builds a fence, which makes the host see earlier stores before later ones.
pub fn fence() -> Word {
    const ALL_SYSTEM: u8 = 11;
    Word::new(Membar, form::IMMEDIATE).with(76, 4, ALL_SYSTEM)
}
