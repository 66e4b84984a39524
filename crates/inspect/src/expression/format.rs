//! The letter after `print/` or `x/`.

use warpdbg_dwarf::bytes::{little_endian, sign_extend};
use warpdbg_report::{Error, Result, Scalar};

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
}

const LETTERS: [(&str, Format); 9] = [
    ("x", Format::Hex),
    ("a", Format::Hex),
    ("z", Format::PaddedHex),
    ("d", Format::Signed),
    ("u", Format::Unsigned),
    ("o", Format::Octal),
    ("t", Format::Binary),
    ("c", Format::Character),
    ("f", Format::Float),
];

impl Format {
    pub fn parse(letter: &str) -> Result<Self> {
        let found = LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, format)| *format);
        found.ok_or_else(|| {
            Error::syntax(format!("unknown format /{letter}; use /x, /z, /d, /u, /o, /t, /c or /f"))
        })
    }

    /// gdb's.
    pub fn letter(self) -> &'static str {
        LETTERS.iter().find(|(_, known)| *known == self).map_or("f", |(letter, _)| letter)
    }

    /// As in cuda-gdb, a float in a format for integers is its bits, and so is an integer in `/f`.
    pub fn apply(self, value: &Scalar, bytes: &[u8]) -> String {
        let bits = little_endian(bytes);
        match self {
            _ if bytes.len() > 8 => value.to_string(),
            Self::Hex => format!("{bits:#x}"),
            Self::PaddedHex => format!("0x{bits:0width$x}", width = 2 * bytes.len()),
            Self::Signed => sign_extend(bits, 8 * bytes.len() as u32).to_string(),
            Self::Unsigned => bits.to_string(),
            Self::Octal => format!("0{bits:o}"),
            Self::Binary => format!("{bits:b}"),
            Self::Character => format!(
                "'{}'",
                (value.as_integer().or(value.as_f64().map(|own| own as i128)).unwrap_or(0) as u8)
                    .escape_ascii()
            ),
            Self::Float => {
                let is_integer = matches!(value, Scalar::Signed(_) | Scalar::Unsigned(_));
                match bytes.len() {
                    2 if is_integer => {
                        Scalar::Single(half::f16::from_bits(bits as u16).into()).to_string()
                    }
                    4 if is_integer => Scalar::Single(f32::from_bits(bits as u32)).to_string(),
                    8 if is_integer => Scalar::Double(f64::from_bits(bits)).to_string(),
                    _ => value.to_string(),
                }
            }
        }
    }
}
