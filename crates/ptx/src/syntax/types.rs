//! Types and state spaces.

use super::Space;

/// A floating-point format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    E4m3,
    E5m2,
    Half,
    Bfloat,
    Tf32,
    Single,
    Double,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
}

/// A fundamental PTX type, such as `s32` or `f16x2`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    /// The width of one element.
    pub bits: u32,
    /// Whether the type holds two elements, as `f16x2` does.
    pub is_pair: bool,
}

impl Type {
    pub const B32: Self = Self { class: Class::Bits, bits: 32, is_pair: false };
    pub const PREDICATE: Self = Self { class: Class::Predicate, bits: 1, is_pair: false };
    pub const B64: Self = Self { bits: 64, ..Self::B32 };

    /// Parses the name of a type, without its dot.
    pub fn parse(name: &str) -> Option<Self> {
        let (name, is_pair) = name.strip_suffix("x2").map_or((name, false), |one| (one, true));
        let (class, bits) = match name {
            "pred" => (Class::Predicate, 1),
            "e4m3" => (Class::Float(Format::E4m3), 8),
            "e5m2" => (Class::Float(Format::E5m2), 8),
            "f16" => (Class::Float(Format::Half), 16),
            "bf16" => (Class::Float(Format::Bfloat), 16),
            "tf32" => (Class::Float(Format::Tf32), 32),
            "f32" => (Class::Float(Format::Single), 32),
            "f64" => (Class::Float(Format::Double), 64),
            "b128" => (Class::Bits, 128),
            _ => {
                let class = match name.get(..1)? {
                    "b" => Class::Bits,
                    "u" => Class::Unsigned,
                    "s" => Class::Signed,
                    _ => return None,
                };
                (class, name[1..].parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?)
            }
        };
        Some(Self { class, bits, is_pair })
    }

    /// Returns the width in bits of all elements together.
    #[inline]
    pub fn width(self) -> u32 {
        self.bits << u32::from(self.is_pair)
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.width().div_ceil(8).into()
    }

    #[inline]
    pub fn format(self) -> Option<Format> {
        if let Class::Float(format) = self.class { Some(format) } else { None }
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// Returns a mask of the bits of one element.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> 64_u32.saturating_sub(self.bits)
    }

    /// Returns the sign bit of a signed integer type, or 0 for any other type.
    #[inline]
    pub fn sign(self) -> u64 {
        if self.is_signed() { 1 << (self.bits - 1) } else { 0 }
    }

    /// Returns a function that cuts a register to one element and extends that to 64 bits.
    #[inline]
    pub fn extender(self) -> impl Fn(u64) -> u64 + Copy + Send + Sync + 'static {
        let (mask, sign) = (self.mask(), self.sign());
        move |bits| (bits & mask ^ sign).wrapping_sub(sign)
    }

    #[inline]
    pub fn integer(self, bits: u64) -> i128 {
        let extended = self.extender()(bits);
        if self.is_signed() { (extended as i64).into() } else { extended.into() }
    }

    /// Returns the integer nearest to `value` that this type can hold.
    #[inline]
    pub fn saturate(self, value: i128) -> u64 {
        let lowest = -i128::from(self.sign());
        value.clamp(lowest, lowest + i128::from(self.mask())) as u64
    }
}

/// Parses the name of a state space, without its dot. The shared space includes that of the cluster.
pub fn parse_space(name: &str) -> Option<Space> {
    Some(match name {
        "global" | "tex" => Space::Global,
        "const" => Space::Constant,
        "shared" | "shared::cta" | "shared::cluster" => Space::Shared,
        "local" => Space::Local,
        "param" | "param::entry" | "param::func" => Space::Parameter,
        _ => return None,
    })
}
