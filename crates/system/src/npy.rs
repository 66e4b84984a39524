//! The header of a `.npy` file. Reading it has the checks that `npyz` leaves out.

/// NumPy's own limit on the length of a header.
const MAX_HEADER_BYTES: usize = 10_000;
/// How deep a type may nest. The parser's time doubles with each level; a struct of arrays needs
/// four.
const MAX_NESTING: i32 = 6;

/// The type and the shape of an array in a `.npy` file.
pub struct Layout {
    /// The type as Python writes it, quotes and all.
    pub dtype: String,
    pub shape: Vec<u64>,
}

impl Layout {
    /// Returns the layout of an array whose `dtype` is such as `<f4`.
    pub fn new(dtype: &str, shape: Vec<u64>) -> Self {
        Self { dtype: format!("'{dtype}'"), shape }
    }

    /// Returns the header of a file of version 1, for a layout from [`Self::new`].
    pub fn header(&self) -> Vec<u8> {
        let shape: String = self.shape.iter().map(|side| format!("{side},")).collect();
        let text =
            format!("{{'descr': {}, 'fortran_order': False, 'shape': ({shape})}}", self.dtype);
        // The elements start at a multiple of 64.
        let width = (text.len() + 11).next_multiple_of(64) - 11;
        let (length, text) = ((width as u16 + 1).to_le_bytes(), format!("{text:width$}\n"));
        [b"\x93NUMPY\x01\x00", &length[..], text.as_bytes()].concat()
    }
}

/// Returns the layout and the elements of a file in C order.
pub fn read(mut file: &[u8]) -> Result<(Layout, &[u8]), String> {
    let header =
        read_header(&mut file).map_err(|error| format!("that is no .npy file: {error}"))?;
    if header.order() == npyz::Order::Fortran && header.shape().len() > 1 {
        return Err("it is in Fortran order; save numpy.ascontiguousarray of it".into());
    }
    if header.dtype().descr().contains("|O") {
        return Err("it holds Python objects; convert it to numbers with .astype".into());
    }
    let item = header.dtype().num_bytes().unwrap_or(0) as u64;
    match header.shape().iter().try_fold(item, |size, &side| size.checked_mul(side)) {
        Some(0) => Err("it is empty".into()),
        Some(size) if size == file.len() as u64 => {
            Ok((Layout { dtype: header.dtype().descr(), shape: header.shape().to_vec() }, file))
        }
        _ => Err("its size does not match its shape; it may be cut short".into()),
    }
}

/// Reads a file's header, and leaves `file` at the first element.
fn read_header(file: &mut &[u8]) -> Result<npyz::NpyHeader, String> {
    let (text, elements) = checked_header(file)?;
    // Before version 3 the text is Latin-1, but `npyz` takes every version for UTF-8.
    let text = match file.get(6) {
        Some(1 | 2) => String::from_iter(text.iter().copied().map(char::from)).into_bytes(),
        _ => text.to_vec(),
    };
    let header = [b"\x93NUMPY\x03\x00", &(text.len() as u32).to_le_bytes()[..], &text].concat();
    *file = elements;
    npyz::NpyHeader::from_reader(&header[..]).map_err(|error| error.to_string())
}

/// Returns the text of the header, and what follows it.
fn checked_header(file: &[u8]) -> Result<(&[u8], &[u8]), &'static str> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err("it does not start like one"),
    };
    let (header, elements) =
        rest.split_at_checked(length as usize).ok_or("its header is cut short")?;
    let mut depths = header.iter().scan(0, |depth, byte| {
        *depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
        Some(*depth)
    });
    if header.len() > MAX_HEADER_BYTES || depths.any(|depth| depth > MAX_NESTING) {
        return Err("its header is too long or too deeply nested");
    }
    // `npyz` multiplies the sides unchecked.
    let text = String::from_utf8_lossy(header);
    let shape = text.rsplit_once("shape").and_then(|(_, rest)| rest.split([')', ']']).next());
    let sides = shape.unwrap_or_default().split(|c: char| !c.is_ascii_digit());
    let mut sides = sides.filter(|side| !side.is_empty());
    let volume =
        sides.try_fold(1_u64, |all, side| all.checked_mul(side.parse::<u64>().ok()?.max(1)));
    volume.map(|_| (header, elements)).ok_or("its shape is too large")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    fn file(shape: &str) -> Vec<u8> {
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
        [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
    }

    fn refusal(file: &[u8]) -> String {
        read_header(&mut &file[..]).err().unwrap()
    }

    #[test]
    fn sizes_and_nesting_are_checked_first() {
        assert!(refusal(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").contains("cut short"));
        assert!(refusal(&file("(4294967296, 4294967296)")).contains("too large"));
        assert!(refusal(&file("(0, 4294967296, 4294967296)")).contains("too large"));
        assert!(refusal(&file(&"[".repeat(5000))).contains("nested"));
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn only_a_whole_header_is_read(shape: [u16; 3], at: prop::sample::Index, byte: u8) {
            let mut file = file(&format!("({}, {}, {})", shape[0], shape[1], shape[2]));
            let (at, mut rest) = (at.index(file.len()), &file[..]);
            let header = read_header(&mut rest).unwrap();
            prop_assert_eq!((header.shape(), rest.len()), (&shape.map(u64::from)[..], 0));
            prop_assert!(read_header(&mut &file[..at]).is_err());
            file[at] = byte;
            let _ = read_header(&mut &file[..]);
        }
    }
}
