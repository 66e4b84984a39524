//! Saves a buffer as a `.npy` file, or compares it with an array in a file.

use crate::buffer::Buffer;
use crate::number_array::NumberArray;
use std::io::{BufWriter, Write};
use std::path::Path;
use warpdbg_report::{BufferDifference, Error, Mismatch, Result, ValueError};
use warpdbg_source::types::Type;
use warpdbg_system::arrays::{self, Array};
use warpdbg_system::{files, npy};

/// The relative tolerance for floats if none is given. Integers must then be equal.
const USUAL_TOLERANCE: f64 = 1e-5;

/// How far an element may be from the expected value. The two parts are added.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tolerance {
    /// A fraction of the expected value.
    pub relative: Option<f64>,
    pub absolute: Option<f64>,
}

impl Buffer {
    /// Writes a `.npy` file. The floats that NumPy lacks become `float32`, which holds them
    /// exactly.
    pub fn save(&self, path: &Path) -> Result<()> {
        let dtype = self.numbers.dtype();
        let header =
            npy::Layout::new(dtype.as_deref().unwrap_or("<f4"), self.shape.clone()).header();
        files::replace(path, |file| {
            let mut file = BufWriter::new(file);
            file.write_all(&header)?;
            let mut singles = self.numbers.iter().map(|value| (value as f32).to_le_bytes());
            match dtype {
                Some(_) => file.write_all(&self.numbers.bytes)?,
                None => singles.try_for_each(|single| file.write_all(&single))?,
            }
            file.flush()
        })
    }

    /// Compares the buffer with an array in a file. Returns the summary, the length of the file's rows,
    /// and whether each element differs.
    pub fn compare(
        &self,
        name: &str,
        path: &Path,
        tolerance: Tolerance,
    ) -> Result<(BufferDifference, Option<u64>, Vec<bool>)> {
        let (numbers, expression) = (&self.numbers, name.to_owned());
        let (file, _) = arrays::split(path);
        file.metadata().map_err(Error::file("read", &file))?;
        let array = Array::read(path, name)
            .map_err(|problem| ValueError::BadNpy { path: path.into(), problem })?;
        let (layout, bytes) = (&array.layout, array.elements());
        let narrow = array.narrow_float.and_then(Type::builtin);
        let narrow = narrow.map(|ty| NumberArray::new(ty, bytes.to_vec()));
        let Some(reference) = narrow.or_else(|| NumberArray::from_numpy(&layout.dtype, bytes))
        else {
            let dtype = layout.dtype.clone();
            return Err(ValueError::UnsupportedDtype { path: path.into(), dtype }.into());
        };
        if reference.len() != numbers.len() {
            let (path, in_file, in_buffer) = (path.into(), reference.len(), numbers.len());
            return Err(ValueError::OtherLength { path, in_file, expression, in_buffer }.into());
        }
        let usual = if numbers.is_whole() { 0.0 } else { USUAL_TOLERANCE };
        let relative = tolerance.relative.unwrap_or(usual);
        let absolute = tolerance.absolute.unwrap_or(0.0);
        let (mut marks, mut first, mut worst) = (vec![false; numbers.len()], None, (-1.0, None));
        for (index, (value, expected)) in numbers.iter().zip(reference.iter()).enumerate() {
            let integer = |array: &NumberArray| array.exact(index).as_integer();
            let exact_error = || Some(integer(numbers)?.abs_diff(integer(&reference)?) as f64);
            let error = match (value - expected).abs() {
                error if numbers.is_rounded(value) => exact_error().unwrap_or(error),
                _ if value == expected || (value.is_nan() && expected.is_nan()) => continue,
                error => error,
            };
            let error = if error.is_nan() { f64::INFINITY } else { error };
            if error.is_infinite() || error > absolute + relative * expected.abs() {
                (marks[index], first) = (true, first.or(Some(index)));
                worst = if error > worst.0 { (error, Some(index)) } else { worst };
            }
        }
        let mismatch = |at: usize| {
            let (value, expected) = (numbers.exact(at), reference.exact(at));
            let indices = self.indices(at).unwrap_or_default();
            Mismatch { index: self.first + at as i64, indices, value, expected }
        };
        let difference = BufferDifference {
            expression,
            file: path.display().to_string(),
            count: numbers.len() as u64,
            differing: marks.iter().filter(|differs| **differs).count() as u64,
            first: first.map(mismatch),
            worst: worst.1.map(mismatch),
            tolerance: relative,
            absolute_tolerance: absolute,
        };
        Ok((difference, layout.shape.last().copied().filter(|_| layout.shape.len() > 1), marks))
    }
}
