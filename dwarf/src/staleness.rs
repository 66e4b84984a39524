//! Whether the value that the debug information describes is the variable's latest.
//!
//! Even with `-G`, nvcc deletes `count += 5` if `count` is never read again, and goes on describing
//! the old value. The cubin keeps no trace of that. So a value is current only on one of two proofs:
//! the code reads it later, or each write in the source that can have run since is in the code too.

use crate::analysis::FlowState;
use crate::scopes::Variable;
use crate::source::{self, Declaration, Write};
use crate::{Function, INSTRUCTION_BYTES, Staleness};
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

const EVERYWHERE: Range<u32> = 0..u32::MAX;

/// Whether the value that can be read is a variable's latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    Current,
    Unproved(Staleness),
    /// This line has surely assigned a value that was not kept.
    Replaced(u32),
}

/// The source's writes to one variable, sorted by whether the code has them too.
#[derive(Debug)]
pub(crate) struct Writes {
    kept: Vec<Write>,
    dropped: Vec<Write>,
    /// The lines on which the debug information gives the variable a place.
    bound_on: Vec<u32>,
    /// The lines of the variable's block.
    extent: RangeInclusive<u32>,
}

impl Writes {
    /// Finds a variable's writes in the source, and looks for each in the code. A write counts as
    /// kept if its statement's code gives the variable as many new values as it has writes.
    pub fn new(
        function: &Function,
        variable: &Variable,
        FlowState { flow, bindings, .. }: &FlowState<'_>,
    ) -> Result<Self, Staleness> {
        let declared = variable.declared.as_ref().ok_or(Staleness::OpaqueSource)?;
        let unit = function.data.source_unit(&declared.file)?;
        let namesakes =
            function.scopes.variables.iter().filter(|other| other.name == variable.name);
        let namesakes = namesakes.filter_map(|other| other.declared.as_ref());
        let namesakes: Vec<_> =
            namesakes.filter(|at| at.file == declared.file).map(|at| at.line).collect();
        let declaration = Declaration {
            name: &variable.name,
            line: declared.line,
            is_parameter: variable.is_parameter,
            namesakes: &namesakes,
            names: function.data.names(),
        };
        let (writes, extent) =
            source::writes(&unit, &declaration).ok_or(Staleness::OpaqueSource)?;

        let line_of = |statement| {
            let offset =
                Some(flow.address(statement)).filter(|&at| function.in_scope(variable, at));
            function.line_for(variable, offset?)
        };
        let new_values = Vec::from_iter(bindings.new_values(flow).filter_map(|value| {
            let statements = value.inputs.iter().copied().chain([value.statement]);
            Some((value.register, statements.map(line_of).collect::<Option<Vec<_>>>()?))
        }));
        // The line table has no columns to speak of, so writes that share a line are only counted.
        let is_kept = |write: &Write| {
            let overlaps = |other: &&Write| {
                other.statement.start() <= write.statement.end()
                    && write.statement.start() <= other.statement.end()
            };
            let wanted = writes.iter().filter(overlaps).filter(|other| !other.is_guess).count();
            let within = new_values
                .iter()
                .filter(|(_, lines)| lines.iter().all(|line| write.statement.contains(line)));
            let found = BTreeSet::from_iter(within.map(|(register, _)| register)).len();
            !write.is_guess && found >= wanted
        };
        let (kept, dropped): (_, Vec<_>) = writes.iter().cloned().partition(is_kept);
        tracing::debug!(?dropped, "writes in the source that are not found in the code");
        let bound_on = bindings.binding_statements().filter_map(line_of).collect();
        Ok(Self { kept, dropped, bound_on, extent })
    }

    /// Checks whether a write that the code lacks can have run since the last one that it has.
    pub fn freshness(&self, function: &Function, variable: &Variable, offset: u32) -> Freshness {
        let unproved = |write: &Write| {
            Freshness::Unproved(match write.is_guess {
                true => Staleness::UnknownMacro(write.line),
                false => Staleness::Assignment(write.line),
            })
        };
        let Some(line) = function.line_for(variable, offset).filter(|at| self.extent.contains(at))
        else {
            return self.dropped.first().map_or(Freshness::Current, unproved);
        };
        let latest = |writes| latest_before(writes, line);
        let since = latest(&self.kept).map_or(EVERYWHERE, |write| write.dominates.clone());
        let reaches = |write: &&Write| {
            let is_same =
                |at| function.line_for(variable, at).is_some_and(|l| write.statement.contains(&l));
            let earlier = || {
                let offsets = (0..offset).step_by(INSTRUCTION_BYTES as usize).rev();
                offsets.filter(|&at| function.in_scope(variable, at)).any(is_same)
            };
            write.reaches(line, write.statement.contains(&line) && earlier(), &since)
        };
        let Some(last) = self.dropped.iter().filter(reaches).max_by_key(|w| (!w.is_guess, w.line))
        else {
            return Freshness::Current;
        };
        let is_final = |write: &&Write| {
            let after = *write.statement.start()..write.dominates.end;
            let repeats = |other: &Write| other.reaches(line, true, &write.dominates);
            !self.bound_on.iter().any(|at| after.contains(at) && *at <= line)
                && !self.kept.iter().any(repeats)
        };
        match latest(&self.dropped).filter(is_final) {
            Some(write) => Freshness::Replaced(write.line),
            None => unproved(last),
        }
    }
}

/// Returns the last of `writes` that every path to `line` runs.
fn latest_before(writes: &[Write], line: u32) -> Option<&Write> {
    writes.iter().rfind(|write| write.dominates.contains(&line))
}
