//! Which opcodes load, store or update memory, and where each keeps the parts of its address.
//!
//! An opcode, size or architecture that is not listed here has no form, and so no decoded address.

use crate::opcode::{Opcode::*, form};
use crate::{Access, AccessKind, Instruction};
use std::ops::RangeInclusive;
use warpdbg_cuda::{Arch, Space};

/// The architectures whose encodings are known. The tests cover sm_75 and all later ones.
pub(crate) const KNOWN_ARCHITECTURES: RangeInclusive<Arch> = Arch::SM_70..=Arch(121);

/// The bit that says that an address has a uniform register.
pub(crate) const HAS_UNIFORM: u32 = 91;

/// The bit of the `.E` modifier, which makes a global or generic address 64 bits wide.
const IS_EXTENDED: u32 = 72;

/// The bit positions that describe an address with a uniform register.
#[derive(Clone, Copy)]
pub(crate) struct UniformFields {
    /// The first bit of the register's number.
    pub register: u32,
    /// The bit that makes the base register a 64-bit pair.
    pub wide_base: Option<u32>,
    /// The bit that makes the uniform register a cache descriptor, which is no part of the address.
    pub descriptor: Option<u32>,
}

/// How an opcode encodes the size of its access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Plain,
    /// `LDSM` and `STSM`, in which each lane names one 16-byte row.
    Matrix,
    /// Atomics on integers, and before sm_90 those on floats too.
    IntegerAtomic,
    FloatAtomic,
}

impl Instruction {
    /// Decodes this instruction, if it is a known access with one address.
    pub(crate) fn single_access(self) -> Option<Access> {
        use AccessKind::{Atomic, Load, Store};
        use Family::{FloatAtomic, IntegerAtomic, Matrix, Plain};
        use Space::{Generic, Global, Local, Shared};
        let (opcode, has_uniform) = (self.opcode, self.bit(HAS_UNIFORM));
        // Most opcodes have one form with a uniform register, and another without.
        let is_plain = self.form() == form::REGISTERS && !has_uniform;
        let is_usual = is_plain || self.form() == form::IMMEDIATE && has_uniform;
        let is_immediate = self.form() == form::IMMEDIATE;
        let is_third_uniform =
            self.form() == form::THIRD_UNIFORM && has_uniform && self.arch >= Arch::SM_80;
        // The result of this compare-and-store is a predicate.
        let is_compare_and_store =
            self.is(AtomsCas, form::THIRD_IMMEDIATE) && !has_uniform && self.arch >= Arch::SM_100;
        let (kind, space, family) = match opcode {
            Stsm | AtomFloat | AtomgFloat | RedFloat if self.arch < Arch::SM_90 => return None,
            Ld if is_immediate => (Load, Generic, Plain),
            Ldg if is_usual => (Load, Global, Plain),
            Ldl if is_immediate => (Load, Local, Plain),
            Lds if is_immediate => (Load, Shared, Plain),
            Ldsm if is_immediate => (Load, Shared, Matrix),
            St if is_usual => (Store, Generic, Plain),
            Stg if is_usual => (Store, Global, Plain),
            Stl if is_usual => (Store, Local, Plain),
            Sts if is_usual => (Store, Shared, Plain),
            Stsm if is_immediate => (Store, Shared, Matrix),
            Atom if is_usual || is_third_uniform => (Atomic, Generic, IntegerAtomic),
            AtomCas if is_plain => (Atomic, Generic, IntegerAtomic),
            Atoms if is_usual || is_third_uniform => (Atomic, Shared, IntegerAtomic),
            AtomsCas if is_plain || is_compare_and_store => (Atomic, Shared, IntegerAtomic),
            Atomg if is_usual => (Atomic, Global, IntegerAtomic),
            AtomgCas if is_plain => (Atomic, Global, IntegerAtomic),
            Red if is_immediate => (Atomic, Global, IntegerAtomic),
            AtomFloat if is_usual => (Atomic, Generic, FloatAtomic),
            AtomgFloat if is_usual => (Atomic, Global, FloatAtomic),
            RedFloat if is_immediate => (Atomic, Global, FloatAtomic),
            _ => return None,
        };
        let is_64_bit_space = matches!(space, Generic | Global);
        if is_64_bit_space && !self.bit(IS_EXTENDED) {
            return None;
        }
        let is_reduction = matches!(opcode, Red | RedFloat);
        let size = self.access_size(family, kind, space)?;
        let matrices = 1 << self.field(72, 2);
        let (wide_base, descriptor) = match (kind, space) {
            (_, Shared) => (None, None),
            (_, Local) => (None, Some(76)),
            (Load | Store, ..) => (Some(90), Some(76)),
            (Atomic, _) if self.arch < Arch::SM_100 => {
                (Some(if is_reduction { 90 } else { 70 }), Some(71))
            }
            (Atomic, ..) if is_reduction => (Some(90), Some(81)),
            (Atomic, ..) => (Some(63), Some(if family == FloatAtomic { 90 } else { 76 })),
        };
        let uniform = has_uniform.then_some(UniformFields {
            register: if kind == Load { 32 } else { 64 },
            wide_base,
            descriptor: descriptor.filter(|_| self.arch >= Arch::SM_80 && !is_third_uniform),
        });
        let offset_field = match (space, family, has_uniform) {
            (Generic, Plain, false) => (32, 32),
            (.., true) if wide_base == Some(63) => (40, 23),
            _ => (40, 24),
        };
        let mut access = self.address(kind, space, size, offset_field, uniform);
        if kind != Store && !is_reduction && !is_compare_and_store {
            let words = if family == Matrix { matrices } else { size.div_ceil(4) };
            access.results = self.general_registers(16, words);
        }
        if family == Matrix {
            access.lanes >>= 32 - 8 * matrices;
        } else if space == Shared {
            access.scale = [1, 4, 8, 16][self.field(78, 2) as usize];
        }
        Some(access)
    }

    /// Returns the bytes that one lane moves, or `None` for a size code that is not known.
    fn access_size(self, family: Family, kind: AccessKind, space: Space) -> Option<u32> {
        let has_separate_floats = self.arch >= Arch::SM_90;
        Some(match family {
            Family::Plain => match self.field(73, 3) {
                7 if self.arch >= Arch::SM_80
                    || !matches!(space, Space::Generic | Space::Global) =>
                {
                    return None;
                }
                _ => self.transfer_size(),
            },
            Family::Matrix => {
                let (element_code, shape_code) = match (kind, self.arch >= Arch::SM_100) {
                    (AccessKind::Load, false) => (self.field(75, 3), self.field(79, 1)),
                    (AccessKind::Load, true) => (self.field(75, 3), self.field(79, 2)),
                    (_, false) => (self.field(75, 1), 0),
                    (_, true) => (self.field(75, 1), self.field(79, 1)),
                };
                // Only one, two or four 8x8 matrices of 16-bit elements are known.
                (self.field(72, 2) < 3 && element_code == 0 && shape_code == 0).then_some(16)?
            }
            Family::IntegerAtomic if has_separate_floats => {
                *[4, 4, 8, 8, 16].get(self.field(73, 3) as usize)?
            }
            Family::IntegerAtomic if space == Space::Shared => {
                *[4, 4, 8].get(self.field(73, 2) as usize)?
            }
            Family::IntegerAtomic => *[4, 4, 8, 4, 4, 8, 8].get(self.field(73, 3) as usize)?,
            Family::FloatAtomic => match self.field(73, 4) {
                0 | 3 | 9 | 12 => 4,
                1 | 4 | 10 | 13 | 15 => 8,
                2 | 5 | 11 | 14 => 16,
                _ => return None,
            },
        })
    }

    /// Returns whether this instruction is a known access, or may write memory.
    pub(crate) fn uses_memory(self) -> bool {
        self.access().is_some() || self.is_undecoded_store()
    }

    /// Returns whether this instruction may write memory at an address that is not decoded.
    ///
    /// That is true of surface stores, bulk and tensor copies, updates of an mbarrier, and any
    /// store or atomic in a form that is not known.
    pub fn is_undecoded_store(self) -> bool {
        let may_store = match self.opcode {
            St | Stg | Stg256 | Stl | Sts | Stsm | Ldgsts | Red | RedFloat => true,
            Atom | AtomCas | AtomFloat | Atoms | AtomsCas | Atomg | AtomgCas | AtomgFloat => true,
            Suatom | Sust | Sured | Utmaldg | Utmastg | Utmaredg | Ublkcp | Ublkred => true,
            Stas | Redas | Umemsets | Ugetnextworkid | Arrives | SyncsUniform | Utcbar => true,
            // This form only tests an mbarrier, and the others update it.
            Syncs => self.form() != form::THIRD_IMMEDIATE,
            _ => false,
        };
        may_store && self.accesses().is_empty()
    }
}
