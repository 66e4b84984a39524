//! Tells unwritten bytes that could be padding from those that were forgotten.

use std::ops::Range;

/// No struct has longer padding, unless it asks for that.
const PADDING_BYTES: usize = 16;
/// How far back the padding of the row before is looked for.
const ROW_BYTES: usize = 1024;

/// A load of bytes that nothing has written.
pub(super) struct Hole {
    pub bytes: Range<usize>,
    pub is_float: bool,
    pub is_in_vector: bool,
}

impl Hole {
    /// Either the rest of a struct's unit, or one of the short holes that padded rows have.
    pub fn may_be_padding(&self, is_written: impl Fn(usize) -> bool) -> bool {
        let has_data = |mut bytes: Range<usize>| bytes.any(&is_written);
        let (Range { start, end }, size) = (self.bytes.clone(), self.bytes.len());
        let near = PADDING_BYTES / 2;
        let unit = if size >= 4 && !self.is_in_vector { near } else { PADDING_BYTES };
        let ends_row = || {
            let mut earlier = (start.saturating_sub(ROW_BYTES)..start).rev();
            let hole = earlier.find(|&at| !is_written(at)).filter(|&at| at + PADDING_BYTES < start);
            hole.is_some_and(|at| has_data(at.saturating_sub(size)..at))
        };
        (!self.is_float && has_data(start - start % unit..start))
            || (has_data(start.saturating_sub(near)..start)
                && (has_data(end..end + near) || ends_row()))
    }
}
