//! Parts of arrays: `p[2..6]`, `*p@4`, and the window `m[0..4][8..16]` of a matrix.

use super::arithmetic::Operand;
use super::bind::{Binder, element_type, whole_number};
use super::bound::{Bound, Number, Term};
use super::evaluate::outside;
use super::operators::is_float;
use super::{ExprResult, Node};
use crate::Frame;
use crate::containers::without_wrappers;
use crate::strided::Axis;
use crate::value::{Storage, Value};
use warpdbg_report::ExpressionError;
use warpdbg_source::types::{Kind, Type};

impl Binder<'_> {
    pub(super) fn slice(&self, base: &Node, start: &Node, end: &Node) -> ExprResult<Bound> {
        let (base, bounds) = (self.bind(base)?.contents(), self.bounds(start, end)?);
        let ty = Type::array_of(element_type(&base.ty)?, length(whole_number(start), end));
        Ok(Bound { ty, term: Term::Slice(base.into(), bounds.into()) })
    }

    pub(super) fn window(&self, [base, top, bottom, left, right]: &[Node; 5]) -> ExprResult<Bound> {
        let base = self.bind(base)?.contents();
        let Kind::Array { element, .. } = &without_wrappers(&element_type(&base.ty)?).kind else {
            return Err(ExpressionError::NoRows(base.ty.name.clone()));
        };
        let row = Type::array_of(element.clone(), length(whole_number(left), right));
        let ty = Type::array_of(row, length(whole_number(top), bottom));
        let bounds = [self.bounds(top, bottom)?, self.bounds(left, right)?];
        Ok(Bound { ty, term: Term::Window(base.into(), bounds.into()) })
    }

    pub(super) fn repeat(&self, first: &Node, count: &Node) -> ExprResult<Bound> {
        let (first, length) = (self.bind(first)?, length(Some(0), count));
        let (ty, count) = (Type::array_of(first.ty.clone(), length), self.slice_bound(count)?);
        Ok(Bound { ty, term: Term::Repeat(first.into(), count.into()) })
    }

    fn bounds(&self, start: &Node, end: &Node) -> ExprResult<[Number; 2]> {
        Ok([self.slice_bound(start)?, self.slice_bound(end)?])
    }

    fn slice_bound(&self, node: &Node) -> ExprResult<Number> {
        let number = self.number(node)?;
        if is_float(number.ty()) { Err(ExpressionError::BadBound) } else { Ok(number) }
    }
}

impl Frame<'_> {
    pub(super) fn slice(&self, base: &Value, [from, to]: &[Number; 2]) -> ExprResult<Value> {
        let (from, to) = (self.operand(from)?, self.operand(to)?);
        let (start, end) = (known_integer(&from)?, known_integer(&to)?);
        let mut ends = [start, end.saturating_sub(1)].into_iter().filter(|_| start < end);
        if let Some(why) = ends.find_map(|at| outside(base, at)) {
            return Err(ExpressionError::BoundOutside(why));
        }
        let mut first = self.start_of_elements(base);
        first.doubt |= from.doubt;
        first.doubt |= to.doubt;
        array_from(&first, start as u64, end.saturating_sub(start))
    }

    pub(super) fn window(
        &self,
        base: &Value,
        [rows, columns]: &[[Number; 2]; 2],
    ) -> ExprResult<Value> {
        let rows = self.slice(base, rows)?;
        let rows = Value { ty: without_wrappers(&rows.ty), ..rows };
        let first_row = self.slice(&self.start_of_elements(&rows), columns)?;
        // The distance between two elements is the same throughout each dimension.
        let address = |value: &Value| match value.first_byte().storage {
            Storage::Memory(_, address) => address,
            _ => 0,
        };
        let stride = |array: &Value, step: &Type| {
            address(&array.part(array.ty.clone(), step.size)).wrapping_sub(address(array))
        };
        let (mut axes, mut whole, mut kept) =
            (Vec::new(), &rows.ty, [&rows.ty, &first_row.ty].into_iter());
        while let Kind::Array { element, .. } = &whole.kind {
            let length = crate::reader::array_length(kept.next().unwrap_or(whole)).unwrap_or(0);
            axes.push(Axis { length, stride: stride(&rows, element) });
            whole = element;
        }
        first_row.element(whole, 0).spread_over(axes).ok_or(ExpressionError::ArrayNotInMemory)
    }

    pub(super) fn repeat(&self, first: &Value, count: &Number) -> ExprResult<Value> {
        if matches!(first.storage, Storage::Strided(..)) {
            return Err(ExpressionError::ArrayNotInMemory);
        }
        array_from(first, 0, known_integer(&self.operand(count)?)?)
    }

    /// Returns the index at which each dimension of a slice or a window starts in its array. For
    /// anything else there is none.
    pub(super) fn first_indices(&self, bound: &Bound) -> Vec<i64> {
        let ranges = match &bound.term {
            Term::Slice(_, bounds) => std::slice::from_ref(&**bounds),
            Term::Window(_, bounds) => &**bounds,
            _ => &[],
        };
        let start = |[start, _]: &[Number; 2]| known_integer(&self.operand(start).ok()?).ok();
        ranges.iter().map_while(start).map(|start| start as i64).collect()
    }
}

/// Returns the length of a slice, if its bounds are written as numbers.
fn length(start: Option<i128>, end: &Node) -> Option<u64> {
    whole_number(end)?.checked_sub(start?)?.try_into().ok()
}

/// Returns a bound of a slice, which must have a value since it decides the length.
fn known_integer(bound: &Operand) -> ExprResult<i128> {
    let number = bound.number.as_ref().or(Err(ExpressionError::MissingBound))?;
    number.as_integer().ok_or(ExpressionError::BadBound)
}

/// Returns `count` elements, which start `skipped` elements after `first`.
fn array_from(first: &Value, skipped: u64, count: i128) -> ExprResult<Value> {
    let count = u64::try_from(count).or(Err(ExpressionError::BackwardSlice))?;
    if matches!(first.storage, Storage::Computed(_)) {
        return Err(ExpressionError::ArrayNotInMemory);
    }
    let ty = Type::array_of(first.ty.clone(), Some(count));
    let array = first.part(ty, skipped.wrapping_mul(first.ty.size));
    Ok(Value { may_be_base: first.may_be_base, ..array })
}
