//! `printf`. The driver has the C library format each value, and so do we.

use super::library::Reader;
use crate::machine::Outcome;
use std::ffi::CString;

/// The largest width or precision of one conversion.
const MAX_FIELD_BYTES: usize = 1 << 16;

/// The arguments of a `printf`. They lie one after another, each aligned to its size.
struct Values<'r, 'a, 'b> {
    reader: &'r mut Reader<'a, 'b>,
    next: u64,
    count: u64,
}

impl Values<'_, '_, '_> {
    fn take(&mut self, size: u64) -> Outcome<u64> {
        let address = self.next.checked_next_multiple_of(size).unwrap_or(0);
        (self.next, self.count) = (address.wrapping_add(size), self.count + 1);
        self.reader.bits(address, size)
    }

    /// Parses a width or a precision, which a `*` takes from the arguments.
    fn number(&mut self, rest: &mut &[u8]) -> Outcome<i32> {
        let number = match rest.strip_prefix(b"*") {
            Some(after) => {
                *rest = after;
                self.take(4)? as i32
            }
            None => take_all(rest, b"0123456789").iter().fold(0, |n: i32, digit| {
                n.saturating_mul(10).saturating_add((digit - b'0').into())
            }),
        };
        Ok(number.clamp(-(MAX_FIELD_BYTES as i32), MAX_FIELD_BYTES as i32))
    }
}

fn take_all<'a>(rest: &mut &'a [u8], among: &[u8]) -> &'a [u8] {
    rest.split_off(..rest.iter().take_while(|byte| among.contains(byte)).count())
        .unwrap_or_default()
}

/// Formats a `printf` into `output`. Returns the number of values, as CUDA's `printf` does.
pub(super) fn print(
    reader: &mut Reader<'_, '_>,
    format: u64,
    values: u64,
    output: &mut Vec<u8>,
) -> Outcome<u64> {
    if format == 0 {
        return Ok(u64::MAX);
    }
    let format = reader.string(format, None)?;
    let (mut rest, mut values) = (&format[..], Values { reader, next: values, count: 0 });
    while let Some(&byte) = rest.split_off_first() {
        let mut after = rest;
        match if byte == b'%' { field(&mut after, &mut values)? } else { None } {
            Some(text) => {
                output.extend(text);
                rest = after;
            }
            None => output.push(byte),
        }
    }
    Ok(values.count)
}

/// Formats the conversion that follows a `%`. Returns `None` if there is none.
fn field(rest: &mut &[u8], values: &mut Values<'_, '_, '_>) -> Outcome<Option<Vec<u8>>> {
    let (flags, width) = (take_all(rest, b"-+ #0"), values.number(rest)?);
    let precision = if take_all(rest, b".").is_empty() { -1 } else { values.number(rest)? };
    let length = take_all(rest, b"hlzjt");
    let Some(&kind) = rest.split_off_first() else { return Ok(None) };
    let mut buffer =
        vec![0_u8; (width.unsigned_abs() as usize).max(precision.max(0) as usize) + 512];
    // SAFETY: the format has only flags, two stars and one conversion, which fits the value.
    macro_rules! formatted {
        ($length:expr, $value:expr) => {{
            let (format, value) = ([b"%", flags, b"*.*", $length, &[kind, 0]].concat(), $value);
            unsafe {
                libc::snprintf(
                    buffer.as_mut_ptr().cast(),
                    buffer.len(),
                    format.as_ptr().cast(),
                    width,
                    precision,
                    value,
                )
            }
        }};
    }
    let written = match (kind, length) {
        (b'%', _) => return Ok(Some(vec![b'%'])),
        (b'c', _) => formatted!(b"", values.take(4)? as i32),
        (b'd' | b'i' | b'u' | b'o' | b'x' | b'X', b"" | b"h" | b"hh") => {
            formatted!(length, values.take(4)? as i32)
        }
        (b'd' | b'i' | b'u' | b'o' | b'x' | b'X', _) => formatted!(b"ll", values.take(8)? as i64),
        (b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A', _) => {
            formatted!(b"", f64::from_bits(values.take(8)?))
        }
        (b'p', _) => formatted!(b"", std::ptr::without_provenance::<u8>(values.take(8)? as usize)),
        (b's', _) => {
            let text = match values.take(8)? {
                0 => b"(null)".to_vec(),
                address => values.reader.string(address, precision.try_into().ok())?,
            };
            buffer.resize(buffer.len() + text.len(), 0);
            let text = CString::new(text).unwrap_or_default();
            formatted!(b"", text.as_ptr())
        }
        _ => return Ok(None),
    };
    buffer.truncate((written.max(0) as usize).min(buffer.len() - 1));
    Ok(Some(buffer))
}
