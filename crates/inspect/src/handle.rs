//! A value that a front end can open, page through, set and follow across the warp.

use crate::{Expression, Inspector, ValuePath, Viewpoint};
use std::collections::HashMap;
use std::ops::Range;
use warpdbg_cuda::Space;
use warpdbg_report::{Error, Lanes, Result, Scalar, Variable};
use warpdbg_target::Focus;

/// A value of the GPU or the host. It is good until the program moves.
#[derive(Debug, Clone)]
pub struct ValueHandle {
    variable: Variable,
    at: Option<Viewpoint>,
}

/// Where a pointer leads, or an array lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryAddress {
    Host(u64),
    Gpu(Space, u64),
}

impl ValueHandle {
    /// For a value that was read at this viewpoint.
    pub fn new(variable: Variable, at: Viewpoint) -> Self {
        Self { variable, at: Some(at) }
    }

    /// For a value that cannot be read again. Its children are those that it came with.
    pub fn detached(variable: Variable) -> Self {
        Self { variable, at: None }
    }

    /// Where it was read, unless it is detached.
    pub fn viewpoint(&self) -> Option<Viewpoint> {
        self.at
    }

    /// As it was read.
    pub fn variable(&self) -> &Variable {
        &self.variable
    }

    pub fn into_variable(self) -> Variable {
        self.variable
    }

    /// `None` if its name would give another value: one of another lane, or of a variable that
    /// hides this one.
    pub fn path(&self) -> Option<ValuePath> {
        self.origin().map(|(_, path)| path)
    }

    fn origin(&self) -> Option<(Viewpoint, ValuePath)> {
        self.at.map(|at| (at, ValuePath::of(&self.variable)))
    }

    fn is_on_gpu(&self) -> bool {
        self.at.is_some_and(|at| matches!(at.focus, Focus::Gpu(_)))
    }

    fn is_pointer(&self) -> bool {
        let reading = &self.variable.reading;
        match self.at.map(|at| at.focus) {
            Some(Focus::Gpu(_)) => reading.points_to_data,
            Some(Focus::Host(_)) => matches!(reading.value, Some(Scalar::Address(1..))),
            None => false,
        }
    }

    /// The number of elements that can be asked for, if it is an array.
    pub fn length(&self) -> Option<u64> {
        let reading = &self.variable.reading;
        let known = reading.children.len() as u64;
        reading.length.map(|length| if self.is_on_gpu() { length } else { known })
    }

    /// The elements of a slice keep the numbers that they have in the whole.
    fn first_index(&self) -> i64 {
        let first = self.variable.reading.children.first();
        first.and_then(|own| own.name.trim_matches(['[', ']']).parse().ok()).unwrap_or(0)
    }

    /// Where its element of this name, such as `[9]`, stands among its children.
    pub fn position_of(&self, name: &str) -> Option<u64> {
        name.trim_matches(['[', ']'])
            .parse::<i64>()
            .ok()?
            .checked_sub(self.first_index())?
            .try_into()
            .ok()
    }

    pub fn has_children(&self) -> bool {
        let reading = &self.variable.reading;
        let is_aggregate = reading.state.has_value() && reading.value.is_none();
        self.length().map_or(is_aggregate || self.is_pointer(), |length| length > 0)
    }

    /// Its elements, its members, or what it points to, as they are now. `page` counts elements;
    /// members come all at once.
    pub fn children(&self, inspector: &Inspector<'_>, page: Range<u64>) -> Result<Vec<Self>> {
        let page = self.length().map(|length| page.start.min(length)..page.end.min(length));
        let children = match (self.origin(), page) {
            (_, Some(page)) if page.is_empty() => Vec::new(),
            (Some((at, path)), _) if self.is_pointer() => {
                let target = inspector.value_at(at, &path.target())?.variable;
                let is_struct =
                    target.reading.length.is_none() && !target.reading.children.is_empty();
                if is_struct { target.reading.children } else { vec![target] }
            }
            (Some((at, path)), Some(page)) if self.is_on_gpu() => {
                let first = self.first_index();
                elements(inspector, at, &path, page, first)?
            }
            (origin, page) => {
                // Read again, since it may have been set, or cut short as part of a larger value.
                let again = origin.and_then(|(at, path)| inspector.value_at(at, &path).ok());
                let all = again.as_ref().unwrap_or(self).variable.reading.children.iter();
                let page = page.unwrap_or(0..u64::MAX);
                all.take(page.end as usize).skip(page.start as usize).cloned().collect()
            }
        };
        Ok(members(children, self.at))
    }

    /// Pointers and arrays have one.
    pub fn address(&self, inspector: &Inspector<'_>) -> Option<MemoryAddress> {
        let ((at, path), reading) = (self.origin()?, &self.variable.reading);
        match (at.focus, &reading.value) {
            (Focus::Host(_), Some(Scalar::Address(to @ 1..))) => Some(MemoryAddress::Host(*to)),
            (Focus::Gpu(_), value)
                if reading.length.is_some() || matches!(value, Some(Scalar::Address(_))) =>
            {
                let (space, address) = inspector.memory_behind(at, &path.expression().ok()?)?;
                Some(MemoryAddress::Gpu(space, address))
            }
            _ => None,
        }
    }

    /// Returns where it was read, and the expression that assigns to it there.
    pub fn place(&self) -> Result<(Viewpoint, Expression)> {
        let (at, path) = self.origin().ok_or_else(|| Error::CannotAssign {
            name: self.variable.name.clone(),
            why: "its name means another value here".to_owned(),
        })?;
        Ok((at, path.expression()?))
    }

    /// It in each lane of its own warp, wherever the focus is. `None` if no expression names it.
    pub fn lanes(&self, inspector: &Inspector<'_>) -> Option<Result<Lanes>> {
        let (at, path) = self.origin()?;
        Some(inspector.lanes_at(at, &path.expression().ok()?))
    }
}

fn elements(
    inspector: &Inspector<'_>,
    at: Viewpoint,
    array: &ValuePath,
    page: Range<u64>,
    first: i64,
) -> Result<Vec<Variable>> {
    let slice = inspector.value_at(at, &array.elements(&page))?.variable;
    // A slice in which nothing has a value comes without elements.
    let mut read = slice.reading.children.into_iter();
    let element = |index| {
        let path = array.element(index);
        let alone = || inspector.value_at(at, &path).map(ValueHandle::into_variable);
        let variable = read.next().map_or_else(alone, Ok)?;
        Ok(Variable {
            name: format!("[{}]", first.wrapping_add_unsigned(index)),
            expression: path.to_string(),
            ..variable
        })
    };
    page.map(element).collect()
}

/// A base class may have a member of the same name, and then the name is no way to either.
fn members(variables: Vec<Variable>, at: Option<Viewpoint>) -> Vec<ValueHandle> {
    let mut counts = HashMap::<String, usize>::new();
    variables.iter().for_each(|variable| *counts.entry(variable.name.clone()).or_default() += 1);
    let handle = |variable: Variable| ValueHandle {
        at: at.filter(|_| counts[&variable.name] == 1),
        variable,
    };
    variables.into_iter().map(handle).collect()
}

impl Inspector<'_> {
    pub fn value_at(&self, at: Viewpoint, path: &ValuePath) -> Result<ValueHandle> {
        Ok(ValueHandle::new(self.evaluate_text(at, path.as_str())?, at))
    }
}
