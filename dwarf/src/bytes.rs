//! Bounds-checked little-endian reads.

/// Reads from the front of a slice. Every read gives `None` past the end.
#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(head)
    }

    pub fn u8(&mut self) -> Option<u8> {
        Some(self.take(1)?[0])
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(little_endian(self.take(2)?) as u16)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(little_endian(self.take(4)?) as u32)
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(little_endian(self.take(8)?))
    }

    pub fn uleb(&mut self) -> Option<u64> {
        self.with_gimli(gimli::leb128::read::unsigned)
    }

    pub fn sleb(&mut self) -> Option<i64> {
        self.with_gimli(gimli::leb128::read::signed)
    }

    /// Reads a NUL-terminated string, and returns it without the NUL.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0)?);
        self.take(1);
        text
    }

    fn with_gimli<T>(&mut self, read: fn(&mut Slice<'a>) -> gimli::Result<T>) -> Option<T> {
        let mut reader = slice(self.0);
        let value = read(&mut reader).ok()?;
        self.0 = reader.slice();
        Some(value)
    }
}

/// Reads the first eight bytes, or as many as there are, as a number.
pub fn little_endian(bytes: &[u8]) -> u64 {
    let low = bytes.iter().take(8).rev();
    low.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Reads the low `bits` bits of `value` as a two's complement number.
pub fn sign_extend(value: u64, bits: u32) -> i64 {
    let unused = 64 - bits.clamp(1, 64);
    (value << unused) as i64 >> unused
}

pub(crate) type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub(crate) fn slice(bytes: &[u8]) -> Slice<'_> {
    gimli::EndianSlice::new(bytes, gimli::LittleEndian)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
