//! The elements of an array or a slice, in GPU or host code.

use crate::describe::Page;
use crate::value::Value;
use crate::{Expression, Inspector, Viewpoint};
use warpdbg_report::{Error, Reading, Result, Table, ValueError, Variable};
use warpdbg_source::types::Kind;
use warpdbg_target::{Focus, HostScope};

const DEFAULT_COLUMNS: usize = 8;
/// The most elements that are read one by one.
pub(crate) const MAX_ELEMENTS: u64 = 1 << 24;

fn no_array(Expression { text, .. }: &Expression) -> Error {
    Error::Value(ValueError::Other(format!(
        "{text} is no array; for a pointer, give a slice such as {text}[0..64]"
    )))
}

/// Refuses an `extern __shared__` array, of which a GPU tells only the size that the driver has rounded up.
pub(crate) fn require_length(array: &Value, text: &str) -> Result<()> {
    match array.ty.is_open_array() {
        true => Err(Error::Value(ValueError::Other(format!(
            "the length of {text} is not known; give a slice such as {text}[0..64]"
        )))),
        false => Ok(()),
    }
}

impl Inspector<'_> {
    /// An array in rows. One of two dimensions keeps its own rows unless `columns` is given.
    pub fn table(
        &self,
        at: Viewpoint,
        expression: &Expression,
        columns: Option<usize>,
    ) -> Result<Table> {
        let (whole, count, row_length) = match at.focus {
            Focus::Host(thread) => {
                let scope = HostScope { thread, frame: at.frame };
                let whole = self.host_read(scope, expression, Page::LARGE.elements)?.reading;
                let row_length = whole.children.first().and_then(|row| row.reading.length);
                let count = whole.length.ok_or_else(|| no_array(expression))?;
                (whole, count, row_length)
            }
            Focus::Gpu(_) => self.in_frame(at, |frame| {
                let value = frame.value(expression)?;
                let Kind::Array { element, count } = &value.ty.kind else {
                    return Err(no_array(expression));
                };
                let row_length =
                    if let Kind::Array { count, .. } = element.kind { count } else { None };
                let describer = frame.describer(expression.format, Page::LARGE);
                let whole = describer.describe("", &expression.text, &value).reading;
                Ok((whole, count.unwrap_or(0), row_length))
            })?,
        };
        let length = count.saturating_mul(row_length.unwrap_or(1));
        let cells_of = |row: Variable| match row_length {
            // A row without any value has no elements of its own.
            Some(length) if row.reading.children.is_empty() => {
                vec![row.reading; length.min(Page::NORMAL.total) as usize]
            }
            Some(_) => row.reading.children.into_iter().map(|cell| cell.reading).collect(),
            None => vec![row.reading],
        };
        let cells: Vec<_> = match whole.children.is_empty() {
            true => vec![whole; length.min(Page::NORMAL.elements) as usize],
            false => whole.children.into_iter().flat_map(cells_of).collect(),
        };
        let columns =
            columns.or(row_length.map(|length| length as usize)).unwrap_or(DEFAULT_COLUMNS).max(1);
        let first_index = match expression.slice_start().map(|_| expression.literal_bounds()) {
            None => Some(0),
            Some(bounds) => bounds
                .filter(|bounds| bounds.start == 0 || bounds.end - bounds.start == length.into())
                .map(|bounds| bounds.start),
        };
        Ok(Table {
            first_index,
            expression: expression.text.clone(),
            length,
            rows: cells.chunks(columns).map(<[_]>::to_vec).collect(),
        })
    }

    /// Whether an expression stands for many values in the selected frame.
    pub fn is_array(&self, expression: &Expression) -> bool {
        let is_array = |at: Viewpoint| match at.focus {
            Focus::Host(_) => Ok(self.evaluate(at, expression)?.reading.length.is_some()),
            Focus::Gpu(_) => self.in_frame(at, |frame| {
                Ok(matches!(frame.value(expression)?.ty.kind, Kind::Array { .. }))
            }),
        };
        expression.is_slice() || self.viewpoint().and_then(is_array).unwrap_or(false)
    }

    /// Every number in an array, with its index. The rows of an array of arrays follow each other.
    pub(crate) fn each_element(
        &self,
        at: Viewpoint,
        expression: &Expression,
        mut visit: impl FnMut(i64, &Reading),
    ) -> Result<()> {
        let text = &expression.text;
        let no_numbers =
            || Error::Value(ValueError::Other(format!("the elements of {text} are no numbers")));
        let too_many = || {
            Error::Value(ValueError::Other(format!("{text} has more than {MAX_ELEMENTS} elements")))
        };
        if let Focus::Host(thread) = at.focus {
            let scope = HostScope { thread, frame: at.frame };
            let whole = self.host_read(scope, expression, MAX_ELEMENTS)?;
            let mut level = std::iter::successors(Some(&whole), |v| v.reading.children.first());
            if level
                .any(|found| found.reading.length.is_none() && !found.reading.children.is_empty())
            {
                return Err(no_numbers());
            }
            if whole.reading.children.is_empty() {
                return Err(Error::Value(ValueError::Other(format!(
                    "{text} is {}",
                    whole.reading.labelled()
                ))));
            }
            if whole.reading.is_cut_short() {
                return Err(too_many());
            }
            let first = self.host_first_index(scope, expression);
            (first..).zip(whole.leaves()).for_each(|(index, leaf)| visit(index, &leaf.reading));
            return Ok(());
        }
        self.in_frame(at, |frame| {
            let whole: Value = frame.value(expression)?;
            require_length(&whole, text)?;
            let mut element = &whole.ty;
            while let Kind::Array { element: inner, .. } = &element.kind {
                element = inner;
            }
            let count = whole.ty.size.checked_div(element.size).filter(|_| !element.is_aggregate());
            let count = Some(count.ok_or_else(no_numbers)?).filter(|&count| count <= MAX_ELEMENTS);
            let (count, first) = (count.ok_or_else(too_many)?, frame.first_index(expression));
            let describer = frame.describer(None, Page::NORMAL);
            for index in 0..count {
                self.show_progress(index as usize, count as usize, "elements")?;
                let reading = describer.scalar(&whole.part(element.clone(), index * element.size));
                visit(first.wrapping_add_unsigned(index), &reading);
            }
            Ok(())
        })
    }
}
