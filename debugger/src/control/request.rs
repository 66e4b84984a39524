//! What the user asks of a breakpoint or a trace.

use super::Location;
use crate::coordinates::Selection;
use crate::inspect::expression::Expression;
use std::fmt;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Action {
    #[default]
    Stop,
    /// Stops, and is then deleted.
    StopOnce,
    /// Reports these values, and goes on.
    Trace(Vec<Expression>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct BreakRequest {
    pub location: Location,
    pub selection: Selection,
    pub condition: Option<Expression>,
    pub action: Action,
    /// How many hits to let pass first.
    pub ignore: u64,
    /// After acting on this many hits it disables itself.
    pub limit: Option<u64>,
}

impl BreakRequest {
    pub fn at(location: Location) -> Self {
        let (selection, action) = Default::default();
        Self { location, selection, condition: None, action, ignore: 0, limit: None }
    }

    pub(super) fn traced(&self) -> &[Expression] {
        if let Action::Trace(expressions) = &self.action { expressions } else { &[] }
    }

    /// It stops any thread.
    pub(super) fn is_plain(&self) -> bool {
        self.stops() && self.condition.is_none() && self.selection.is_everything()
    }

    pub(super) fn stops(&self) -> bool {
        !matches!(self.action, Action::Trace(_))
    }
}

impl fmt::Display for BreakRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Stop => "break",
            Action::StopOnce => "tbreak",
            Action::Trace(_) => "trace",
        };
        write!(f, "{verb} {}", self.location)?;
        if !self.selection.is_everything() {
            write!(f, " {}", self.selection)?;
        }
        self.limit.iter().try_for_each(|limit| write!(f, " limit {limit}"))?;
        self.condition.iter().try_for_each(|condition| write!(f, " if {}", condition.text))?;
        let traced: Vec<_> =
            self.traced().iter().map(|expression| expression.text.as_str()).collect();
        if traced.is_empty() { Ok(()) } else { write!(f, " print {}", traced.join(", ")) }
    }
}
