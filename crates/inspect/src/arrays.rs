//! The elements of an array or a slice, in GPU or host code.

use crate::reader::{ReadLimits, array_length};
use crate::value::Value;
use crate::{Expression, Inspector, Viewpoint};
use std::iter::successors;
use std::ops::Range;
use warpdbg_report::{Contents, Error, Reading, Result, Table, ValueError};
use warpdbg_source::types::Kind;
use warpdbg_target::Focus;

const DEFAULT_COLUMNS: usize = 8;
/// The most elements that are read one by one.
const MAX_ELEMENTS: u64 = 1 << 24;

/// Refuses an `extern __shared__` array on a GPU, which tells only a size that was rounded up.
pub(crate) fn require_length(array: &Value, text: &str) -> Result<()> {
    let unknown = || ValueError::UnknownLength(text.into()).into();
    if array.ty.is_open_array() { Err(unknown()) } else { Ok(()) }
}

impl Inspector<'_> {
    /// Reads an array in rows. One of two dimensions keeps its rows unless `columns` is given.
    pub fn table(
        &self,
        at: Viewpoint,
        expression: &Expression,
        columns: Option<usize>,
    ) -> Result<Table> {
        let not_array = || ValueError::NotArray(expression.text.clone());
        let (whole, count, row_length) = match at.host_scope() {
            Some(scope) => {
                let whole = self.host_read(scope, expression, ReadLimits::LARGE.elements)?.reading;
                let row_length = whole.children().first().and_then(|row| row.reading.length());
                let count = whole.length().ok_or_else(not_array)?;
                (whole, count, row_length)
            }
            None => self.in_frame(at, |frame| {
                let value = frame.value(expression)?;
                let Kind::Array { element, count } = &value.ty.kind else {
                    return Err(not_array().into());
                };
                let row_length =
                    if let Kind::Array { count, .. } = element.kind { count } else { None };
                let reader = frame.reader_with(expression.format, ReadLimits::LARGE);
                Ok((reader.named(&expression.text, &value).reading, count.unwrap_or(0), row_length))
            })?,
        };
        // A row or an array without any value has no elements, so its reading stands for each.
        let cells_of = |reading: Reading, length: u64| match reading {
            Reading::Available(Contents { children, .. }) if !children.is_empty() => {
                children.into_iter().map(|cell| cell.reading).collect()
            }
            missing => vec![missing; length as usize],
        };
        let length = count.saturating_mul(row_length.unwrap_or(1));
        let inner_length = row_length.filter(|_| !whole.children().is_empty());
        let mut cells = cells_of(whole, length.min(ReadLimits::NORMAL.elements));
        if let Some(length) = inner_length.map(|length| length.min(ReadLimits::NORMAL.total)) {
            cells = cells.into_iter().flat_map(|row| cells_of(row, length)).collect();
        }
        let columns = columns.or(row_length.map(|length| length as usize));
        let rows = cells.chunks(columns.unwrap_or(DEFAULT_COLUMNS).max(1)).map(<[_]>::to_vec);
        let is_exact = |at: &Range<i128>| at.start == 0 || at.end - at.start == length.into();
        let sliced_at = expression.literal_bounds().filter(is_exact).map(|bounds| bounds.start);
        let first_index = if expression.has_bounds() { sliced_at } else { Some(0) };
        Ok(Table { first_index, expression: expression.text.clone(), length, rows: rows.collect() })
    }

    /// Returns whether an expression stands for many values in the selected frame.
    pub fn is_array(&self, expression: &Expression) -> bool {
        let length = |at: Viewpoint| match at.focus {
            Focus::Host(_) => Ok(self.evaluate(at, expression)?.reading.length()),
            Focus::Gpu(_) => {
                self.in_frame(at, |frame| Ok(array_length(&frame.value(expression)?.ty)))
            }
        };
        // A span that has no value has no length either.
        let found = || self.viewpoint().and_then(length);
        expression.is_slice()
            || matches!(found(), Ok(Some(_)) | Err(Error::Value(ValueError::Unusable { .. })))
    }

    /// Visits every number in an array, with its index, reading them one by one so that each has a
    /// state. The rows of an array of arrays follow each other.
    pub(crate) fn each_element(
        &self,
        at: Viewpoint,
        expression: &Expression,
        mut visit: impl FnMut(i64, &Reading),
    ) -> Result<()> {
        let text = &expression.text;
        let no_numbers = || Error::from(ValueError::NotNumbers(text.clone()));
        let too_many = || too_large(text, MAX_ELEMENTS, "elements");
        if let Some(scope) = at.host_scope() {
            let whole = self.host_read(scope, expression, MAX_ELEMENTS)?;
            let firsts = successors(Some(&whole), |outer| outer.reading.children().first());
            let is_struct = |part: &Reading| part.length().is_none() && !part.children().is_empty();
            if firsts.map(|first| &first.reading).any(is_struct) {
                return Err(no_numbers());
            } else if whole.reading.children().is_empty() {
                return Err(unusable(text, &whole.reading));
            } else if whole.reading.is_cut_short() {
                return Err(too_many());
            }
            let first = self.host_first_index(scope, expression);
            (first..).zip(whole.leaves()).for_each(|(index, leaf)| visit(index, &leaf.reading));
            return Ok(());
        }
        self.in_frame(at, |frame| {
            let whole: Value = frame.value(expression)?;
            require_length(&whole, text)?;
            let (element, _) = whole.ty.shape();
            let count = whole.ty.size.checked_div(element.size).filter(|_| !element.is_aggregate());
            let count = Some(count.ok_or_else(no_numbers)?).filter(|&count| count <= MAX_ELEMENTS);
            let count = count.ok_or_else(too_many)?;
            let first = frame.first_number_index(expression, &whole);
            let reader = frame.reader();
            for index in 0..count {
                self.show_progress(index as usize, count as usize, "elements")?;
                let reading = reader.scalar(&whole.part(element.clone(), index * element.size));
                visit(first.wrapping_add_unsigned(index), &reading);
            }
            Ok(())
        })
    }
}

/// Returns the error for an expression whose value is missing, in doubt or of the wrong kind.
pub(crate) fn unusable(expression: &str, reading: &Reading) -> Error {
    ValueError::Unusable { expression: expression.into(), value: reading.labelled() }.into()
}

pub(crate) fn too_large(expression: &str, limit: u64, unit: &'static str) -> Error {
    ValueError::TooLarge { expression: expression.into(), limit, unit }.into()
}
