//! Buffers and `.npy` files: writing one, and holding one against the other.

use crate::buffer::Buffer;
use crate::numbers::Numbers;
use std::io::{BufWriter, Write};
use std::path::Path;
use warpdbg_report::{BufferDifference, Error, Mismatch, Result, ValueError};
use warpdbg_system::{files, npy};

/// Without either, floats may differ by this fraction, and integers by nothing.
const USUAL_TOLERANCE: f64 = 1e-5;

#[derive(Debug, Clone, Copy, Default)]
pub struct Tolerance {
    /// As a fraction of the expected value.
    pub relative: Option<f64>,
    pub absolute: Option<f64>,
}

impl Buffer {
    /// The floats that NumPy lacks go as `float32`, which holds them exactly.
    pub fn save(&self, path: &Path) -> Result<()> {
        let dtype = self.numbers.dtype();
        let header =
            npy::Layout::new(dtype.as_deref().unwrap_or("<f4"), self.shape.clone()).header();
        files::replace(path, |file| {
            let mut file = BufWriter::new(file);
            file.write_all(&header)?;
            match dtype {
                Some(_) => file.write_all(&self.numbers.bytes)?,
                None => self
                    .numbers
                    .iter()
                    .try_for_each(|own| file.write_all(&(own as f32).to_le_bytes()))?,
            }
            file.flush()
        })
    }

    /// Also gives the length of the file's rows, and which elements differ.
    pub fn compare(
        &self,
        name: &str,
        path: &Path,
        tolerance: Tolerance,
    ) -> Result<(BufferDifference, Option<u64>, Vec<bool>)> {
        let refuse =
            |why: String| Error::Value(ValueError::Other(format!("{}: {why}", path.display())));
        let file = files::read(path).map_err(Error::file("read", path))?;
        let (layout, bytes) = npy::read(&file).map_err(refuse)?;
        let (ours, theirs) = (&self.numbers, Numbers::from_numpy(&layout.dtype, bytes));
        let theirs = theirs.ok_or_else(|| {
            refuse(format!("its dtype is {}; save it as plain floats or integers", layout.dtype))
        })?;
        if theirs.len() != ours.len() {
            return Err(refuse(format!(
                "it has {} elements, and {name} has {}",
                theirs.len(),
                ours.len()
            )));
        }
        let usual = if ours.is_whole() { 0.0 } else { USUAL_TOLERANCE };
        let (relative, absolute) =
            (tolerance.relative.unwrap_or(usual), tolerance.absolute.unwrap_or(0.0));
        let (mut marks, mut first, mut worst) = (vec![false; ours.len()], None, (-1.0, None));
        for (index, (own, expected)) in ours.iter().zip(theirs.iter()).enumerate() {
            let exact = || {
                Some(ours.exact(index).as_integer()?.abs_diff(theirs.exact(index).as_integer()?)
                    as f64)
            };
            let error = match (own - expected).abs() {
                error if ours.is_rounded(own) => exact().unwrap_or(error),
                _ if own == expected || (own.is_nan() && expected.is_nan()) => continue,
                error => error,
            };
            let error = if error.is_nan() { f64::INFINITY } else { error };
            if error.is_infinite() || error > absolute + relative * expected.abs() {
                (marks[index], first) = (true, first.or(Some(index)));
                worst = if error > worst.0 { (error, Some(index)) } else { worst };
            }
        }
        let mismatch = |at: usize| Mismatch {
            index: self.first + at as i64,
            value: ours.exact(at),
            expected: theirs.exact(at),
        };
        let difference = BufferDifference {
            expression: name.to_owned(),
            file: path.display().to_string(),
            count: ours.len() as u64,
            differing: marks.iter().filter(|own| **own).count() as u64,
            first: first.map(mismatch),
            worst: worst.1.map(mismatch),
            tolerance: relative,
            absolute_tolerance: absolute,
        };
        Ok((difference, layout.shape.last().copied().filter(|_| layout.shape.len() > 1), marks))
    }
}
