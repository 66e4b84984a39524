//! The way to a value, apart from any thread or stop.

use crate::Expression;
use std::fmt;
use warpdbg_report::{Result, Variable};

/// Finds a value again, at this stop or a later one. It displays as an expression.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValuePath {
    /// The expression of a variable, a member or a watch.
    root: String,
    steps: Vec<Step>,
}

/// One step from a value to another. Positions count from 0, even in a slice.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Deref,
    Element(u64),
    Slice { start: u64, end: u64 },
}

impl ValuePath {
    pub(crate) fn of(variable: &Variable) -> Self {
        Self { root: variable.expression.clone(), steps: Vec::new() }
    }

    pub(crate) fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Returns the path of the child at this position. An element of a page is reached from the
    /// whole array, so that its path does not depend on how the array was paged.
    pub(crate) fn child(&self, position: u64, child: &Variable) -> Self {
        let [steps @ .., Step::Slice { start, .. }] = &self.steps[..] else {
            return Self::of(child);
        };
        Self { root: self.root.clone(), steps: steps.into() }.then(Step::Element(start + position))
    }

    /// Returns the path of the first elements behind this pointer, as an array.
    pub fn as_array(&self, length: u64) -> Self {
        let pointer = if self.is_postfix() { self.to_string() } else { format!("({self})") };
        Self { root: format!("{pointer}[0..{length}]"), steps: Vec::new() }
    }

    pub(crate) fn is_postfix(&self) -> bool {
        self.expression().is_ok_and(|expression| expression.is_postfix())
    }

    /// Parses the path. That fails for a name that the compiler made up, and for gdb's own syntax.
    pub fn expression(&self) -> Result<Expression> {
        Expression::parse(&self.to_string())
    }
}

impl fmt::Display for ValuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps.iter().fold(self.root.clone(), |text, step| match step {
            Step::Deref => format!("*({text})"),
            Step::Element(position) => format!("({text})[{position}]"),
            Step::Slice { start, end } => format!("({text})[{start}..{end}]"),
        }))
    }
}
