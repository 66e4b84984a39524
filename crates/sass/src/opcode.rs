//! The opcode table, which is the only place that knows the numbers of operations.

use warpdbg_cuda::Arch;

/// Bits 9 to 11 of an instruction, which say where the second and third operands of arithmetic come
/// from. Other operations use the same values to select their variants.
pub(crate) mod form {
    pub const REGISTERS: u64 = 1;
    pub const THIRD_IMMEDIATE: u64 = 2;
    pub const IMMEDIATE: u64 = 4;
    pub const CONSTANT: u64 = 5;
    pub const UNIFORM: u64 = 6;
    pub const THIRD_UNIFORM: u64 = 7;
}

/// The general registers that an operation writes, from its destination on.
pub(crate) enum Writes {
    Nothing,
    One,
    Two,
    /// One register, or up to two from sm_120 on, which has a 64-bit form.
    OneOrTwo,
    /// As many registers as the loaded bytes fill.
    Loaded,
    Unknown,
}

/// The general registers that an operation reads on sm_90.
pub(crate) enum Reads {
    /// The register counts of operands A, B and C, whose fields depend on the [`form`].
    Operands(u64, u64, u64),
    /// The register counts of the fields at bits 24, 32 and 64.
    Fields(u64, u64, u64),
    /// An address of so many registers, and the stored value.
    Stored(u64),
    NoRegister,
    Undecoded,
}

macro_rules! opcodes {
    ($($number:literal $(..= $last:literal)? $(on $archs:pat)? => $name:ident, $writes:expr, $reads:expr;)*) => {
        /// The operation of an instruction, named after its mnemonic in `nvdisasm`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Opcode {
            $($name,)*
            /// An operation that the table does not list, and which may do anything.
            Other,
        }

        impl Opcode {
            /// Looks up the low nine bits of an instruction.
            pub(crate) fn decode(word: u128, arch: Arch) -> Self {
                match word & 0x1ff {
                    $($number $(..= $last)? $(if matches!(arch.0, $archs))? => Self::$name,)*
                    _ => Self::Other,
                }
            }

            /// Returns the low nine bits with which this operation is encoded.
            pub(crate) fn number(self) -> u64 {
                [$($number),*][self as usize]
            }

            /// Returns the general registers that this operation writes and reads.
            pub(crate) fn registers(self) -> (Writes, Reads) {
                use {Reads::*, Writes::*};
                match self {
                    $(Self::$name => ($writes, $reads),)*
                    Self::Other => (Unknown, Undecoded),
                }
            }
        }
    };
}

// Each row has the number, any limit on architectures, the name, and what is written and read.
opcodes! {
    // Moves, selections and comparisons.
    0x002 => Mov, OneOrTwo, Operands(0, 1, 0);
    0x003 => P2r, One, Operands(1, 1, 0);
    0x004 => R2p, Unknown, Operands(1, 1, 0);
    0x005 => Cs2r, Two, NoRegister;
    0x007 => Sel, OneOrTwo, Operands(1, 1, 0);
    0x008 => Fsel, One, Operands(1, 1, 0);
    0x00a => Fset, Unknown, Operands(1, 1, 0);
    0x00b => Fsetp, Nothing, Operands(1, 1, 0);
    0x00c => Isetp, Nothing, Operands(1, 1, 0);
    0x01c => Plop3, Nothing, NoRegister;
    0x119 => S2r, One, NoRegister;
    // Integer arithmetic.
    0x010 => Iadd3, One, Operands(1, 1, 1);
    0x011 => Lea, One, Operands(1, 1, 1);
    0x012 => Lop3, One, Operands(1, 1, 1);
    0x013 => Iabs, One, Operands(0, 1, 0);
    0x016 => Prmt, One, Operands(1, 1, 1);
    0x017 => Imnmx, OneOrTwo, Operands(1, 1, 0);
    0x019 => Shf, One, Operands(1, 1, 1);
    0x01a => Sgxt, One, Operands(1, 1, 0);
    0x01b => Bmsk, Unknown, Operands(1, 1, 0);
    0x024 => Imad, One, Operands(1, 1, 1);
    0x025 => ImadWide, Two, Operands(1, 1, 2);
    0x026 => Idp, Unknown, Operands(1, 1, 1);
    0x027 => ImadHi, One, Operands(1, 1, 2);
    0x035 on 120.. => Iadd, OneOrTwo, Undecoded;
    0x036 on 90.. => Viadd, One, Operands(1, 1, 0);
    0x046 => Viaddmnmx, One, Operands(1, 1, 1);
    0x048 => Vimnmx, One, Operands(1, 1, 0);
    0x100 => Flo, Unknown, Operands(0, 1, 0);
    0x101 => Brev, Unknown, Operands(0, 1, 0);
    0x109 => Popc, Unknown, Operands(0, 1, 0);
    // Arithmetic on floats, doubles and pairs of halves.
    0x009 => Fmnmx, One, Operands(1, 1, 0);
    0x020 => Fmul, One, Operands(1, 1, 0);
    0x021 => Fadd, One, Operands(1, 1, 0);
    0x023 => Ffma, One, Operands(1, 1, 1);
    0x102 => Fchk, Nothing, Operands(1, 1, 0);
    0x108 => Mufu, One, Operands(0, 1, 0);
    0x028 => Dmul, Two, Operands(2, 2, 0);
    0x029 => Dadd, Two, Operands(2, 2, 2);
    0x02a => Dsetp, Nothing, Operands(2, 2, 0);
    0x02b => Dfma, Two, Operands(2, 2, 2);
    0x030 => Hadd2, One, Operands(1, 1, 0);
    0x031 => Hfma2, One, Operands(1, 1, 1);
    0x032 => Hmul2, One, Operands(1, 1, 0);
    0x034 => Hsetp2, Unknown, Operands(1, 1, 0);
    0x035 on ..120 => Hfma2Mma, One, Operands(1, 1, 1);
    0x040 => Hmnmx2, Unknown, Operands(1, 1, 0);
    // Conversions. Those that end in 64 have a source or a result of that size.
    0x03e => F2fp, Unknown, Operands(1, 1, 1);
    0x045 => I2fp, One, Operands(0, 1, 0);
    0x104 => F2f, One, Operands(0, 1, 0);
    0x105 => F2i, One, Operands(0, 1, 0);
    0x106 => I2f, One, Operands(0, 1, 0);
    0x107 => Frnd, Unknown, Operands(0, 1, 0);
    0x110 => F2f64, Two, Operands(0, 2, 0);
    0x111 => F2i64, Two, Operands(0, 2, 0);
    0x112 => I2f64, Two, Operands(0, 2, 0);
    0x113 => Frnd64, Unknown, Operands(0, 2, 0);
    // Operations across a warp, and on its uniform registers. `Uniform` stands for all arithmetic.
    0x006 => Vote, One, NoRegister;
    0x189 => Shfl, One, Fields(1, 1, 1);
    0x1a1 => Match, Unknown, Fields(2, 0, 0);
    0x1c4 => Redux, Unknown, Fields(1, 0, 0);
    0x0ca on 90.. => R2ur, Nothing, Fields(1, 0, 0);
    0x1c2 => R2urSm75, Nothing, Undecoded;
    0x080..=0x0ff => Uniform, Nothing, NoRegister;
    0x1ac => Ldcu, Nothing, Undecoded;
    0x1c3 => S2ur, Nothing, NoRegister;
    0x1c8 => Usetmaxreg, Unknown, Undecoded;
    // Control flow.
    0x118 => Nop, Nothing, NoRegister;
    0x141 => Bsync, Nothing, NoRegister;
    0x142 => Break, Nothing, NoRegister;
    0x143 => CallAbs, Nothing, Undecoded;
    0x144 => CallRel, Nothing, Undecoded;
    0x145 => Bssy, Nothing, NoRegister;
    0x146 => Yield, Nothing, NoRegister;
    0x147 => Bra, Nothing, NoRegister;
    0x149 => Brx, Unknown, Undecoded;
    0x14a => Jmp, Unknown, Undecoded;
    0x14c => Jmx, Unknown, Undecoded;
    0x14d => Exit, Nothing, NoRegister;
    0x14e => Lepc, Two, NoRegister;
    0x150 => Ret, Nothing, Undecoded;
    0x155 => BmovToRegister, One, NoRegister;
    0x156 => BmovFromRegister, Unknown, Fields(0, 1, 0);
    0x158 => Brxu, Unknown, Undecoded;
    0x159 => Jmxu, Unknown, Undecoded;
    0x15c => Bpt, Nothing, NoRegister;
    // Barriers, fences and waits. `Syncs` works on an mbarrier.
    0x11a => Depbar, Nothing, NoRegister;
    0x11b => Endcollective, Nothing, NoRegister;
    0x11d => Bar, Nothing, Fields(0, 1, 0);
    0x148 => Warpsync, Nothing, Fields(1, 0, 0);
    0x15d => Nanosleep, Nothing, Fields(0, 1, 0);
    0x18f => Cctl, Nothing, Fields(2, 0, 0);
    0x192 => Membar, Nothing, NoRegister;
    0x1a7 => Syncs, Unknown, Undecoded;
    0x1ab => Errbar, Nothing, NoRegister;
    0x1af => Ldgdepbar, Nothing, NoRegister;
    0x1b0 => Arrives, Unknown, Undecoded;
    0x1b2 => SyncsUniform, Unknown, Undecoded;
    0x1c7 => Ucgabar, Unknown, Undecoded;
    0x1e9 => Utcbar, Unknown, Undecoded;
    // Loads and stores.
    0x03b => Ldsm, Unknown, Fields(1, 0, 0);
    0x044 => Stsm, Unknown, Undecoded;
    0x17e => Ldg256, Unknown, Undecoded;
    0x17f => Stg256, Nothing, Undecoded;
    0x180 => Ld, Loaded, Fields(2, 0, 0);
    0x181 => Ldg, Loaded, Fields(2, 0, 0);
    0x182 => Ldc, Loaded, Fields(1, 0, 0);
    0x183 => Ldl, Loaded, Fields(1, 0, 0);
    0x184 => Lds, Loaded, Fields(1, 0, 0);
    0x185 => St, Nothing, Stored(2);
    0x186 => Stg, Nothing, Stored(2);
    0x187 => Stl, Nothing, Stored(1);
    0x188 => Sts, Nothing, Stored(1);
    0x1ae => Ldgsts, Nothing, Undecoded;
    // Atomics and reductions.
    0x18a => Atom, Unknown, Fields(2, 4, 4);
    0x18b => AtomCas, Unknown, Fields(2, 4, 4);
    0x18c => Atoms, Unknown, Fields(2, 4, 4);
    0x18d => AtomsCas, Unknown, Fields(2, 4, 4);
    0x18e => Red, Nothing, Fields(2, 4, 4);
    0x1a2 => AtomFloat, Unknown, Fields(2, 4, 4);
    0x1a3 => AtomgFloat, Unknown, Fields(2, 4, 4);
    0x1a6 => RedFloat, Nothing, Fields(2, 4, 4);
    0x1a8 => Atomg, Unknown, Fields(2, 4, 4);
    0x1a9 => AtomgCas, Unknown, Fields(2, 4, 4);
    // Writes to surfaces, and bulk, tensor and asynchronous copies.
    0x193..=0x196 => Suatom, Unknown, Undecoded;
    0x19b..=0x19e => Sust, Unknown, Undecoded;
    0x19f..=0x1a0 => Sured, Unknown, Undecoded;
    0x1b4 => Utmaldg, Unknown, Undecoded;
    0x1b5 => Utmastg, Unknown, Undecoded;
    0x1b6 => Utmaredg, Unknown, Undecoded;
    0x1ba => Ublkcp, Unknown, Undecoded;
    0x1bb => Ublkred, Unknown, Undecoded;
    0x1bd => Stas, Unknown, Undecoded;
    0x1be => Redas, Unknown, Undecoded;
    0x1ca => Ugetnextworkid, Unknown, Undecoded;
    0x1cb => Umemsets, Unknown, Undecoded;
}
