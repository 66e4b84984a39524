//! Reports about whole buffers: their difference from a file, and their heat map.

use crate::{Scalar, finite_range};
use serde::Serialize;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The most rows and columns of a heat map in text.
pub(crate) const TEXT_CELLS: [u64; 2] = [16, 64];
pub(crate) const SHADES: [char; 8] = ['.', ':', '-', '=', '+', '*', '#', '@'];

/// How a buffer differs from the array in a `.npy` file.
#[derive(Debug, Clone, Serialize)]
pub struct BufferDifference {
    pub expression: String,
    pub file: String,
    pub count: u64,
    pub differing: u64,
    pub first: Option<Mismatch>,
    /// The element that is furthest off. A NaN is further than any number.
    pub worst: Option<Mismatch>,
    pub tolerance: f64,
    pub absolute_tolerance: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Mismatch {
    pub index: i64,
    /// The element's index in each dimension, if the buffer is a tensor with several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<u64>,
    pub value: Scalar,
    pub expected: Scalar,
}

/// A buffer in rows and columns. It holds the numbers, so a front end can zoom by itself.
#[derive(Debug, Clone, Serialize)]
pub struct HeatMap {
    pub expression: String,
    pub rows: u64,
    pub columns: u64,
    #[serde(skip)]
    buffer: Arc<dyn Elements>,
    /// Whether each element differs from a file. The list is empty if no file was given.
    #[serde(skip)]
    marks: Arc<Vec<bool>>,
    /// Whether each element has changed since an earlier stop. The list is empty if that is not known.
    #[serde(skip)]
    changes: Arc<Vec<bool>>,
}

/// The numbers behind a [`HeatMap`], in row-major order.
pub trait Elements: fmt::Debug + Send + Sync {
    fn count(&self) -> usize;
    /// Returns an element as a float, which rounds integers of more than 53 bits.
    fn get(&self, index: usize) -> f64;
    fn exact(&self, index: usize) -> Scalar;
    /// Returns an expression for an element, if one can be written.
    fn name(&self, index: usize) -> Option<String>;
    /// Returns the length of each dimension.
    fn shape(&self) -> &[u64];
    /// Returns whether the numbers come from the interpreter, and not from a GPU.
    fn is_recomputed(&self) -> bool;
}

/// A range of rows and a range of columns of a [`HeatMap`].
pub type Window = [Range<u64>; 2];

/// The summary of one window, which is drawn as one character.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Patch {
    pub window: Window,
    /// The mean of the window's finite elements.
    pub mean: Option<f64>,
    /// The mean, scaled from 0 to 1 among the patches that are drawn together.
    pub level: f64,
    pub nans: u64,
    pub infinities: u64,
    pub differences: u64,
    pub changes: u64,
}

impl Patch {
    /// Returns the mark of the worst element in the patch, or else the shade of its mean.
    pub fn glyph(&self) -> char {
        match self {
            Self { nans: 1.., .. } => 'N',
            Self { infinities: 1.., .. } => 'I',
            Self { differences: 1.., .. } => 'X',
            Self { mean: None, .. } => ' ',
            _ => SHADES[((self.level * SHADES.len() as f64) as usize).min(SHADES.len() - 1)],
        }
    }

    pub fn is_marked(&self) -> bool {
        self.nans + self.infinities + self.differences > 0
    }
}

impl HeatMap {
    /// Makes a heat map. Without `columns`, it keeps the array's own rows, or is about square.
    pub fn new(
        expression: &str,
        buffer: Arc<dyn Elements>,
        columns: Option<u64>,
        marks: Vec<bool>,
    ) -> Self {
        let (count, row_length) = (buffer.count() as u64, buffer.shape()[1..].last().copied());
        let square = count.isqrt().next_power_of_two().max(TEXT_CELLS[1]);
        let columns = columns.or(row_length).unwrap_or(square).clamp(1, count);
        let (expression, rows) = (expression.to_owned(), count.div_ceil(columns));
        Self { expression, rows, columns, buffer, marks: marks.into(), changes: Arc::default() }
    }

    pub fn shape(&self) -> &[u64] {
        self.buffer.shape()
    }

    /// Marks the elements that an earlier map of as many has with another value.
    pub fn mark_changes_since(&mut self, earlier: &Self) {
        /// From here on, a float cannot tell all integers apart.
        const ROUNDED: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let (now, then) = (&self.buffer, &earlier.buffer);
        let has_changed = |index| match (now.get(index), then.get(index)) {
            (new, old) if new == old && new.abs() >= ROUNDED => {
                now.exact(index) != then.exact(index)
            }
            (new, old) => new != old && !(new.is_nan() && old.is_nan()),
        };
        if now.count() == then.count() {
            self.changes = Arc::new((0..now.count()).map(has_changed).collect());
        }
    }

    /// Returns the next element that is not finite, differs or has changed. The search wraps around.
    pub fn next_marked(&self, after: u64) -> Option<usize> {
        let (count, has) =
            (self.buffer.count(), |list: &[bool], index| list.get(index) == Some(&true));
        let start = count.min((after as usize).saturating_add(1));
        (start..count).chain(0..start).find(|&index| {
            !self.buffer.get(index).is_finite()
                || has(&self.marks, index)
                || has(&self.changes, index)
        })
    }

    pub fn whole(&self) -> Window {
        [0..self.rows, 0..self.columns]
    }

    pub fn is_recomputed(&self) -> bool {
        self.buffer.is_recomputed()
    }

    /// Returns an expression for an element, if one can be written, and the element's value.
    pub fn element(&self, row: u64, column: u64) -> Option<(Option<String>, Scalar)> {
        let index =
            Some((row * self.columns + column) as usize).filter(|&at| at < self.buffer.count())?;
        Some((self.buffer.name(index), self.buffer.exact(index)))
    }

    fn patch(&self, window: Window) -> Patch {
        let (numbers, mut patch, mut finite) = (&self.buffer, Patch::default(), (0.0, 0_u64));
        for start in window[0].clone().map(|row| row * self.columns) {
            for index in (start + window[1].start) as usize
                ..numbers.count().min((start + window[1].end) as usize)
            {
                match numbers.get(index) {
                    value if value.is_finite() => finite = (finite.0 + value, finite.1 + 1),
                    value if value.is_nan() => patch.nans += 1,
                    _ => patch.infinities += 1,
                }
                patch.differences += u64::from(self.marks.get(index) == Some(&true));
                patch.changes += u64::from(self.changes.get(index) == Some(&true));
            }
        }
        Patch { window, mean: (finite.1 > 0).then(|| finite.0 / finite.1 as f64), ..patch }
    }

    /// Cuts a window into patches, of at most `cells` rows and columns.
    pub fn patches(&self, window: &Window, cells: [u64; 2]) -> Vec<Vec<Patch>> {
        let cuts = |axis: usize| {
            let Range { start, end } = window[axis];
            let size = (end - start).div_ceil(cells[axis].max(1)).max(1);
            (start..end).step_by(size as usize).map(move |at| at..end.min(at + size))
        };
        let row =
            |rows: Range<u64>| cuts(1).map(|columns| self.patch([rows.clone(), columns])).collect();
        let mut all: Vec<Vec<Patch>> = cuts(0).map(row).collect();
        let (low, high) = finite_range(all.iter().flatten().filter_map(|patch| patch.mean));
        for patch in all.iter_mut().flatten() {
            patch.level =
                patch.mean.filter(|_| high > low).map_or(0.5, |mean| (mean - low) / (high - low));
        }
        all
    }
}
