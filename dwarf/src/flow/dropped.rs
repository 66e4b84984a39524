//! Assignments that the compiler removed.
//!
//! Even with `-G`, nvcc deletes `count += 5` if `count` is never read again, and goes on
//! describing the old value. The cubin keeps no trace of that, so only the source can tell.

use super::bindings::Moment;
use super::{Flow, VariableFlow};
use crate::assignments::Site;
use crate::function::Function;
use crate::location::Location;
use crate::ptx::Virtual;
use crate::scopes::Variable;
use crate::types::Kind;
use std::collections::HashSet;

/// Where the variable loses its value to an assignment that left no trace, and on which line.
pub(crate) fn dropped_assignments(
    function: &Function,
    flow: &Flow,
    variable: &Variable,
    bindings: &VariableFlow,
) -> Vec<(Moment, u32)> {
    let lines = statement_lines(function, flow, variable);
    let sites = own_sites(function, flow, variable, &lines);
    let line_of = |statement| {
        let found = lines.binary_search_by_key(&statement, |(index, _)| *index);
        found.ok().map(|at| lines[at].1)
    };
    let mut assigning: Vec<_> = bindings.assigning_statements(flow).collect();
    let merges_paths = |statement: usize| {
        let defines = &flow.body.statements[statement].defines;
        defines.iter().any(|&register| flow.body.definitions(register).len() > 1)
    };
    let bound = bindings.binding_moments().map(|moment| moment.statement);
    assigning.extend(bound.filter(|&statement| !merges_paths(statement)));
    let kept: Vec<u32> = assigning.into_iter().filter_map(line_of).collect();

    let mut drops = Vec::new();
    for site in sites.iter().filter(|site| !kept.iter().any(|line| site.lines.contains(line))) {
        let (first, last) = (*site.lines.start(), *site.lines.end());
        // The statement may have left no code at all, so close in on it from both sides.
        let before =
            lines.iter().filter(|(_, line)| *line <= last).max_by_key(|(at, line)| (*line, *at));
        let after =
            lines.iter().filter(|(_, line)| *line > last).min_by_key(|(at, line)| (*line, *at));
        let has_code = before.is_some_and(|(_, line)| *line >= first);
        let after = after.filter(|_| !has_code || site.is_declaration);
        // If the next code is in the same block, that is the place. The code before may be a loop.
        let before = before.filter(|_| after.is_none_or(|(_, line)| *line > site.block_end));
        let moments = [before.map(|(at, _)| (*at, true)), after.map(|(at, _)| (*at, false))];
        for (statement, after) in moments.into_iter().flatten() {
            let moment = Moment { statement, after };
            if site.is_declaration || !is_still_read(flow, variable, moment) {
                drops.push((moment, site.line));
            }
        }
    }
    drops
}

/// Each statement in the variable's scope, with its source line.
fn statement_lines(function: &Function, flow: &Flow, variable: &Variable) -> Vec<(usize, u32)> {
    let addresses = (0..flow.body.statements.len()).map(|index| (index, flow.address(index)));
    let in_scope = addresses.filter(|(_, address)| function.in_scope(variable, *address));
    in_scope.filter_map(|(index, at)| Some((index, function.line_for(variable, at)?))).collect()
}

/// The assignments to its name within its scope, less those to an inner variable of that name.
fn own_sites(
    function: &Function,
    flow: &Flow,
    variable: &Variable,
    lines: &[(usize, u32)],
) -> Vec<Site> {
    let extent = |variable: &Variable, lines: &[(usize, u32)]| {
        Some(variable.declared.as_ref()?.line..=lines.iter().map(|(_, line)| *line).max()?)
    };
    let (Some(declared), Some(own)) = (&variable.declared, extent(variable, lines)) else {
        return Vec::new();
    };
    let mut sites = function.shared.assignments(&declared.file, &variable.name);
    sites.retain(|site| {
        own.contains(&site.line) && site.is_declaration <= (site.line == declared.line)
    });
    // Assigning to a reference changes its target, and a parameter's `=` is a default value.
    sites.retain(|site| {
        !(matches!(variable.ty.kind, Kind::Reference(_))
            || variable.is_parameter && site.is_declaration)
    });
    for other in function.variables().iter().filter(|other| other.name == variable.name) {
        let declared_inside = other.declared.as_ref().is_some_and(|at| at.line > declared.line);
        if declared_inside
            && !sites.is_empty()
            && let Some(inner) = extent(other, &statement_lines(function, flow, other))
        {
            sites.retain(|site| !inner.contains(&site.line));
        }
    }
    sites
}

/// If the old value is read later, the assignment was in code that is compiled out.
fn is_still_read(flow: &Flow, variable: &Variable, moment: Moment) -> bool {
    let register = match variable.locations.at(flow.address(moment.statement)) {
        Some(Location::Register(name)) => flow.body.register(name),
        _ => None,
    };
    register.is_some_and(|register| is_read_from(flow, register, moment))
}

fn is_read_from(flow: &Flow, register: Virtual, moment: Moment) -> bool {
    let body = &flow.body;
    let start = (body.block_of(moment.statement), moment.statement + usize::from(moment.after));
    let (mut pending, mut seen) = (vec![start], HashSet::new());
    while let Some((block, first)) = pending.pop() {
        let block = &body.blocks[block];
        let mut rest = body.statements[first..block.statements.end].iter();
        match rest.find(|next| next.reads(register) || next.defines.contains(&register)) {
            Some(statement) if statement.reads(register) => return true,
            Some(_) => {}
            None => {
                let unseen = block.successors.iter().filter(|&&next| seen.insert(next));
                pending.extend(unseen.map(|&next| (next, body.blocks[next].statements.start)));
            }
        }
    }
    false
}
