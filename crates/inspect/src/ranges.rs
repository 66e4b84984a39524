//! Where each variable of a function lives, line by line. It needs no thread and no GPU.

use crate::value::Gap;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use warpdbg_dwarf::VariableLocation;
use warpdbg_dwarf::{Address, Assignment, Function, ProbedLocation, UnassignedArguments, Variable};
use warpdbg_report::{Error, LineState, Ranges, Reading, Result, State, UnknownReason};
use warpdbg_report::{VariableRanges, closest};
use warpdbg_source::{SourceLine, names};
use warpdbg_target::{Sources, modules_in};

/// A chart for each function with this name, or for every function that has variables.
pub fn charts(path: &Path, function: Option<&str>, sources: &Arc<Sources>) -> Result<Vec<Ranges>> {
    let modules = modules_in(path, sources)?;
    let modules: Vec<_> =
        modules.0.iter().map(|image| &image.module).filter(|m| m.has_variables()).collect();
    let mut charts = Vec::new();
    for module in &modules {
        let functions = match function {
            Some(name) => module.functions_named(name),
            None => module.symbols().filter_map(|(_, start)| module.function_at(start)).collect(),
        };
        charts.extend(
            functions
                .iter()
                .filter(|f| f.has_variables())
                .map(|f| chart(f, module.arch().0, sources)),
        );
    }
    match function {
        _ if modules.is_empty() => Err(Error::NoDebugInfo(path.display().to_string())),
        Some(name) if charts.is_empty() => {
            let known: Vec<_> = modules
                .iter()
                .flat_map(|m| m.symbols())
                .map(|(s, _)| names::short_name(s))
                .collect();
            let near = closest(name, known.iter().map(String::as_str));
            let hint = near.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default();
            Err(Error::no_such(
                "function",
                format!("'{name}' with debug information in {}{hint}", path.display()),
            ))
        }
        _ => Ok(charts),
    }
}

pub fn chart(function: &Function, sm: u32, sources: &Sources) -> Ranges {
    // A prologue can have the line of a declaration in another file.
    let file = function.frames(function.body_start())[0].line.as_ref().map(|at| at.file.clone());
    let source = file.as_ref().and_then(|file| sources.find_unchanged(file));
    let mut lines = BTreeMap::new();
    for offset in function.line_starts() {
        let at = function.frames(offset)[0].line.clone();
        let Some(SourceLine { line, .. }) = at.filter(|at| Some(&at.file) == file.as_ref()) else {
            continue;
        };
        lines.insert(
            line,
            source.as_ref().and_then(|source| source.line(line)).unwrap_or_default().to_owned(),
        );
    }
    let mut own: Vec<_> =
        function.variables().iter().filter(|variable| !function.is_inlined(variable)).collect();
    own.sort_by_key(|variable| variable.declared.as_ref().map(|at| at.line));
    let ranges = |variable: &Arc<Variable>| VariableRanges {
        name: variable.name.clone(),
        type_name: variable.ty.name.clone(),
        lines: line_states(function, variable),
    };
    Ranges {
        function: function.name.to_string(),
        architecture: format!("sm_{sm}"),
        file: file.map(|file| file.name()),
        variables: own.into_iter().map(ranges).collect(),
        lines: lines.into_iter().collect(),
    }
}

/// Its state where a breakpoint on each line of its scope would stop.
pub(crate) fn line_states(function: &Function, variable: &Variable) -> Vec<LineState> {
    let mut starts = BTreeMap::new();
    let in_body =
        |&offset: &u32| offset >= function.body_start() && function.in_scope(variable, offset);
    for offset in [function.body_start()].into_iter().chain(function.line_starts()).filter(in_body)
    {
        if let Some(line) = function.line_for(variable, offset) {
            starts.entry(line).or_insert(offset);
        }
    }
    starts
        .into_iter()
        .map(|(line, offset)| LineState { line, reading: state_at(function, variable, offset) })
        .collect()
}

fn state_at(function: &Function, variable: &Variable, offset: u32) -> Reading {
    let live =
        |place: String| Reading { state: State::Live, place: Some(place), ..Reading::default() };
    if variable.ty.is_empty_class() {
        return Reading { state: State::Live, ..Reading::default() };
    }
    if let Some(body) = function.statements() {
        let (whereabouts, doubt) = function.locate_for_any_thread(variable, offset);
        let reading = match whereabouts {
            ProbedLocation::Kept(register) => live(body.registers[register.0].name.clone()),
            ProbedLocation::Other(VariableLocation::Dead { cause, .. }) => Gap::Dead(cause).into(),
            ProbedLocation::Other(VariableLocation::Unsupported) => {
                Gap::Unknown(UnknownReason::Unsupported).into()
            }
            ProbedLocation::Other(VariableLocation::Constant(_)) => live("constant".to_owned()),
            ProbedLocation::Parts(_) => live("registers".to_owned()),
            _ => live("memory".to_owned()),
        };
        return reading.with_doubt(doubt);
    }
    let reading = match &function.locate(variable, offset).location {
        VariableLocation::Held { pieces } => {
            let places: std::result::Result<Vec<_>, _> =
                pieces.iter().map(|p| p.places.as_ref().map(|all| all[0])).collect();
            places.map_or_else(
                |cause| Gap::Dead(*cause).into(),
                |places| Reading {
                    state: if places.iter().any(|place| place.is_slot()) {
                        State::Spilled
                    } else {
                        State::Live
                    },
                    ..live(places.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
                },
            )
        }
        VariableLocation::InMemory(Address::Frame(start)) => {
            let bits = start.saturating_mul(8)
                ..start.saturating_add_unsigned(variable.ty.size).saturating_mul(8);
            let from_pointer =
                start.wrapping_add(function.unwind_row(offset).map_or(0, |row| row.cfa_offset));
            match function.stack_assignment(offset, &bits, UnassignedArguments::NONE) {
                Some(Assignment::Never) => Gap::UNASSIGNED.into(),
                assignment => Reading {
                    maybe_unassigned: assignment != Some(Assignment::Always),
                    ..live(format!("local[R1+{from_pointer:#x}]"))
                },
            }
        }
        VariableLocation::InMemory(Address::Static(space, _)) => live(space.to_string()),
        VariableLocation::InMemory(Address::DynamicShared) => live("shared".to_owned()),
        VariableLocation::InMemory(Address::Behind(..)) => live("memory".to_owned()),
        VariableLocation::Constant(_) => live("constant".to_owned()),
        VariableLocation::Dead { cause, .. } => Gap::Dead(*cause).into(),
        VariableLocation::Unsupported => Gap::Unknown(UnknownReason::Unsupported).into(),
    };
    Reading::with_doubt(reading, function.locate(variable, offset).doubt)
}
