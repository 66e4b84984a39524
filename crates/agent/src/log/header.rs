//! The header of a log, which says how many bytes of records follow and proves them undamaged.

use std::fmt;

const MAGIC: &[u8; 20] = b"warpdbg agent log\n\0\0";
const VERSION: u32 = 3;
/// The offset of the [`Seal`] in the file.
pub const SEAL_AT: usize = 24;
pub const HEADER_BYTES: usize = 32;

/// The remainder of each byte under the polynomial of CRC-32, as gzip uses it. The preloaded
/// library can have no dependencies, so it has a checksum of its own.
const CRC_TABLE: [u32; 256] = {
    const POLYNOMIAL: u32 = 0xedb8_8320;
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut remainder, mut bit) = (byte as u32, 0);
        while bit < 8 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * POLYNOMIAL);
            bit += 1;
        }
        table[byte] = remainder;
        byte += 1;
    }
    table
};

/// Why a log cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogError {
    NotLog,
    Newer(u32),
    Damaged,
}

impl fmt::Display for LogError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLog => f.write_str("not a log of warpdbg's agent"),
            Self::Newer(version) => write!(f, "a log of format {version}, from a newer warpdbg"),
            Self::Damaged => f.write_str("the log is cut short or damaged"),
        }
    }
}

impl std::error::Error for LogError {}

/// The length and the CRC-32 of a log's records. They share one word, which the agent changes in
/// one store once a record is whole.
#[derive(Clone, Copy, Default)]
pub struct Seal {
    length: u32,
    checksum: u32,
}

impl Seal {
    /// Returns the seal of the same records with `bytes` appended.
    pub fn extended(self, bytes: &[u8]) -> Self {
        let add = |state: u32, byte: &u8| CRC_TABLE[usize::from(state as u8 ^ byte)] ^ (state >> 8);
        Self {
            length: self.length.wrapping_add(bytes.len() as u32),
            checksum: !bytes.iter().fold(!self.checksum, add),
        }
    }

    pub fn word(self) -> u64 {
        u64::from(self.checksum) << 32 | u64::from(self.length)
    }
}

/// Returns a whole log of the current version that holds these records.
pub fn file_with(records: &[u8]) -> Vec<u8> {
    let seal = Seal::default().extended(records).word();
    [MAGIC, &VERSION.to_le_bytes()[..], &seal.to_le_bytes(), records].concat()
}

/// Returns the records of a log. Version 1 has only a length in place of the seal.
pub fn records(file: &[u8]) -> Result<&[u8], LogError> {
    let rest = file.strip_prefix(MAGIC).ok_or(LogError::NotLog)?;
    let (version, rest) = rest.split_first_chunk().ok_or(LogError::Damaged)?;
    let (word, rest) = rest.split_first_chunk().ok_or(LogError::Damaged)?;
    let word = u64::from_le_bytes(*word);
    let is_sealed = |records: &&[u8]| Seal::default().extended(records).word() == word;
    let records = match u32::from_le_bytes(*version) {
        0 => None,
        1 => rest.get(..word as usize),
        2..=VERSION => rest.get(..word as u32 as usize).filter(is_sealed),
        newer => return Err(LogError::Newer(newer)),
    };
    records.ok_or(LogError::Damaged)
}
