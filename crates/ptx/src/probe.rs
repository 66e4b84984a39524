//! Describes the probes with which a debugger follows source variables through a run.

use crate::syntax::RegisterId;
use std::ops::Range;

/// An action that the interpreter takes between statements, so that a debugger can follow a
/// variable.
#[derive(Debug, Clone)]
pub struct Probe {
    pub point: ProbePoint,
    pub action: ProbeAction,
}

/// The place of a [`Probe`]. From one statement to the next, probes run in the order of the
/// variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbePoint {
    After(usize),
    Between(usize, usize),
    /// Before a statement. A thread that stands at the statement has already run the probe.
    Before(usize),
}

#[derive(Debug, Clone)]
pub enum ProbeAction {
    /// Saves a tag and a register's value in a slot of the call. Each tag is 0 when a call begins.
    Save { slot: u32, tag: u32, register: Option<RegisterId> },
    /// Marks these bytes of the function's depot as unset.
    Unset(Range<u64>),
}
