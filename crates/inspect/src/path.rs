//! The way to a value, apart from any thread or stop.

use crate::Expression;
use std::fmt;
use std::ops::Range;
use warpdbg_report::{Result, Variable};

/// Finds a value again, at this stop or a later one. It displays as an expression.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValuePath(String);

impl ValuePath {
    pub fn of(variable: &Variable) -> Self {
        Self(variable.expression.clone())
    }

    /// What this pointer points to.
    pub fn target(&self) -> Self {
        Self(format!("*({self})"))
    }

    pub fn element(&self, index: u64) -> Self {
        Self(format!("({self})[{index}]"))
    }

    /// Some elements of this array, as an array.
    pub fn elements(&self, page: &Range<u64>) -> Self {
        Self(format!("({self})[{}..{}]", page.start, page.end))
    }

    /// The first elements behind this pointer, as an array.
    pub fn as_array(&self, length: u64) -> Self {
        let is_postfix = self.expression().is_ok_and(|pointer| pointer.is_postfix());
        if is_postfix { Self(format!("{self}[0..{length}]")) } else { self.elements(&(0..length)) }
    }

    /// It fails for a name that the compiler made up, and for syntax that only gdb has.
    pub fn expression(&self) -> Result<Expression> {
        Expression::parse(&self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ValuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
