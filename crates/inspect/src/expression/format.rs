//! The letter after `print/` or `x/`.

use half::f16;
use warpdbg_dwarf::bytes::{little_endian, sign_extend};
use warpdbg_report::Scalar::{Double, Signed, Single, Unsigned};
use warpdbg_report::{Error, Result, Scalar, describe_matrix_descriptor};

/// How to display a number, as chosen by one of gdb's format letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Hex,
    PaddedHex,
    Signed,
    Unsigned,
    Octal,
    Binary,
    Character,
    Float,
    /// A matrix descriptor or a tensor map. gdb has no such format.
    Descriptor,
    /// A standard container's own members, in place of its contents.
    Raw,
}

const LETTERS: [(&str, Format); 11] = [
    ("x", Format::Hex),
    ("a", Format::Hex),
    ("z", Format::PaddedHex),
    ("d", Format::Signed),
    ("u", Format::Unsigned),
    ("o", Format::Octal),
    ("t", Format::Binary),
    ("c", Format::Character),
    ("f", Format::Float),
    ("m", Format::Descriptor),
    ("r", Format::Raw),
];

impl Format {
    pub fn parse(letter: &str) -> Result<Self> {
        let found = LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, format)| *format);
        found.ok_or_else(|| {
            Error::syntax(format!(
                "unknown format /{letter}; use /x, /z, /d, /u, /o, /t, /c, /f, /m or /r"
            ))
        })
    }

    /// Returns gdb's letter for the format.
    pub fn letter(self) -> &'static str {
        LETTERS.iter().find(|(_, known)| *known == self).map_or("f", |(letter, _)| letter)
    }

    /// Formats a number. As in cuda-gdb, a float in an integer format shows its bits, and `/f`
    /// takes an integer's bits for a float.
    pub fn apply(self, value: &Scalar, bytes: &[u8]) -> String {
        let bits = little_endian(bytes);
        match self {
            _ if bytes.len() > 8 => value.to_string(),
            Self::Descriptor if bytes.len() == 8 => describe_matrix_descriptor(bits),
            Self::Descriptor | Self::Raw => value.to_string(),
            Self::Hex => format!("{bits:#x}"),
            Self::PaddedHex => format!("0x{bits:0width$x}", width = 2 * bytes.len()),
            Self::Signed => sign_extend(bits, 8 * bytes.len() as u32).to_string(),
            Self::Unsigned => bits.to_string(),
            Self::Octal => format!("0{bits:o}"),
            Self::Binary => format!("{bits:b}"),
            Self::Character => {
                let code = value.as_integer().or(value.as_f64().map(|real| real as i128));
                format!("'{}'", (code.unwrap_or(0) as u8).escape_ascii())
            }
            Self::Float => match (value, bytes.len()) {
                (Signed(_) | Unsigned(_), 2) => {
                    Single(f16::from_bits(bits as u16).into()).to_string()
                }
                (Signed(_) | Unsigned(_), 4) => Single(f32::from_bits(bits as u32)).to_string(),
                (Signed(_) | Unsigned(_), 8) => Double(f64::from_bits(bits)).to_string(),
                _ => value.to_string(),
            },
        }
    }
}
