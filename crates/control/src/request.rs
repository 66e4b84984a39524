//! What the user asks of a breakpoint or a trace.

use std::fmt;
use std::num::NonZeroU64;
use warpdbg_cuda::Selection;
use warpdbg_inspect::Expression;
use warpdbg_target::Location;

/// What a breakpoint does at a hit.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum HitAction {
    #[default]
    Stop,
    /// Stops, and is then deleted.
    StopOnce,
    /// Reports these values, and goes on.
    Trace(Vec<Expression>),
}

/// A breakpoint or a trace, as the user writes it.
#[derive(Debug, Clone, PartialEq)]
pub struct BreakRequest {
    pub location: Location,
    pub selection: Selection,
    pub condition: Option<Expression>,
    pub action: HitAction,
    /// How many hits to let pass first.
    pub ignore: u64,
    /// The breakpoint disables itself after acting on this many hits.
    pub limit: Option<u64>,
    /// The only launch of its kernel in which it acts, counted from 1.
    pub launch: Option<NonZeroU64>,
}

impl BreakRequest {
    pub fn at(location: Location) -> Self {
        let (selection, action) = Default::default();
        Self { location, selection, condition: None, action, ignore: 0, limit: None, launch: None }
    }

    /// Returns a request that stops any thread at a location, and is then deleted.
    pub fn once_at(location: Location) -> Self {
        Self { action: HitAction::StopOnce, ..Self::at(location) }
    }

    pub(crate) fn traced(&self) -> &[Expression] {
        if let HitAction::Trace(expressions) = &self.action { expressions } else { &[] }
    }

    /// Returns whether the breakpoint stops whichever thread comes to it.
    pub(crate) fn is_plain(&self) -> bool {
        self.stops() && self.condition.is_none() && self.selection.is_everything()
    }

    pub(crate) fn stops(&self) -> bool {
        !matches!(self.action, HitAction::Trace(_))
    }
}

impl fmt::Display for BreakRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            HitAction::Stop => "break",
            HitAction::StopOnce => "tbreak",
            HitAction::Trace(_) => "trace",
        };
        write!(f, "{verb} {}", self.location)?;
        self.launch.iter().try_for_each(|number| write!(f, " launch {number}"))?;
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
