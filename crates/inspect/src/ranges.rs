//! Where each variable of a function lives, line by line. It needs no thread and no GPU.

use crate::reader::in_registers;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use warpdbg_cuda::Space;
use warpdbg_dwarf::{Address, Assignment, Doubt, Function, ProbedLocation, UnassignedArguments};
use warpdbg_dwarf::{Variable, VariableLocation};
use warpdbg_ptx::syntax::Body;
use warpdbg_report::{Contents, Error, LineState, NoValue, Ranges, Reading, Result, StoredIn};
use warpdbg_report::{VariableRanges, closest};
use warpdbg_source::{SourceLine, names};
use warpdbg_target::{Sources, modules_in};

/// Makes a chart for each function with this name, or for every function that has variables.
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
        let described = functions.iter().filter(|function| function.has_variables());
        charts.extend(described.map(|function| chart(function, module.arch().0, sources)));
    }
    match function {
        _ if modules.is_empty() => Err(Error::NoDebugInfo(path.display().to_string())),
        Some(name) if charts.is_empty() => {
            let symbols = modules.iter().flat_map(|module| module.symbols());
            let known = Vec::from_iter(symbols.map(|(symbol, _)| names::short_name(symbol)));
            let near = closest(name, known.iter().map(String::as_str));
            let hint = near.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default();
            let which = format!("'{name}' with debug information in {}{hint}", path.display());
            Err(Error::no_such("function", which))
        }
        _ => Ok(charts),
    }
}

pub(crate) fn chart(function: &Function, sm: u32, sources: &Sources) -> Ranges {
    // A prologue can have the line of a declaration in another file.
    let file = function.frames(function.body_start())[0].line.as_ref().map(|at| at.file.clone());
    let source = file.as_ref().and_then(|file| sources.find_unchanged(file));
    let mut lines = BTreeMap::new();
    for offset in function.line_starts() {
        let at = function.frames(offset)[0].line.clone();
        let Some(SourceLine { line, .. }) = at.filter(|at| Some(&at.file) == file.as_ref()) else {
            continue;
        };
        let text = source.as_ref().and_then(|source| source.line(line));
        lines.insert(line, text.unwrap_or_default().to_owned());
    }
    let mut declared: Vec<_> =
        function.variables().iter().filter(|variable| !function.is_inlined(variable)).collect();
    declared.sort_by_key(|variable| variable.declared.as_ref().map(|at| at.line));
    let ranges = |variable: &Arc<Variable>| VariableRanges {
        name: variable.name.clone(),
        type_name: variable.ty.name.clone(),
        lines: line_states(function, variable),
    };
    Ranges {
        function: function.name.to_string(),
        architecture: format!("sm_{sm}"),
        file: file.map(|file| file.name()),
        variables: declared.into_iter().map(ranges).collect(),
        lines: lines.into_iter().collect(),
    }
}

/// Returns a variable's state where a breakpoint on each line of its scope would stop.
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
    let state = |(line, offset)| LineState { line, reading: state_at(function, variable, offset) };
    starts.into_iter().map(state).collect()
}

fn state_at(function: &Function, variable: &Variable, offset: u32) -> Reading {
    if variable.ty.is_empty_class() {
        return Reading::Available(Contents::default());
    }
    let (contents, doubt) = match function.statements() {
        Some(body) => {
            let (location, doubt) = function.locate_for_any_thread(variable, offset);
            (place_in_ptx(body, location).map(stored_in), doubt)
        }
        None => {
            let located = function.locate(variable, offset);
            (place_in_sass(function, variable, offset, &located.location), located.doubt)
        }
    };
    let with_doubt = |contents: Contents| Contents { doubt: contents.doubt | doubt, ..contents };
    contents.map(with_doubt).map_or_else(Reading::from, Reading::Available)
}

fn stored_in(location: StoredIn) -> Contents {
    Contents { location: Some(location), ..Contents::default() }
}

fn place_in_ptx(body: &Body, location: ProbedLocation) -> Result<StoredIn, NoValue> {
    use ProbedLocation::{Kept, Other, Parts};
    match location {
        Kept(register) => Ok(StoredIn::PtxRegisters(body.registers[register.0].name[..].into())),
        Other(VariableLocation::Dead { cause, .. }) => Err(NoValue::Dead(cause)),
        Other(VariableLocation::Unsupported) => Err(NoValue::Unsupported),
        Other(VariableLocation::Constant(_)) => Ok(StoredIn::Constant),
        Parts(_) => Ok(StoredIn::SomeRegisters),
        _ => Ok(StoredIn::SomeMemory),
    }
}

fn place_in_sass(
    function: &Function,
    variable: &Variable,
    offset: u32,
    location: &VariableLocation,
) -> Result<Contents, NoValue> {
    use VariableLocation::{Constant, Dead, Held, InMemory, Unsupported};
    Ok(stored_in(match location {
        Held { pieces } => {
            let first_places = pieces.iter().map(|piece| piece.places.as_ref().map(|all| all[0]));
            let places: Result<_, _> = first_places.collect();
            return places.map(in_registers).map_err(|cause| NoValue::Dead(*cause));
        }
        InMemory(Address::Frame(start)) => {
            let end = start.saturating_add_unsigned(variable.ty.size);
            let bits = start.saturating_mul(8)..end.saturating_mul(8);
            let doubt = match function.stack_assignment(offset, &bits, UnassignedArguments::NONE) {
                Some(Assignment::Never) => return Err(NoValue::UNASSIGNED),
                Some(Assignment::Always) => Doubt::NONE,
                _ => Doubt::UNASSIGNED,
            };
            let frame_size = function.unwind_row(offset).map_or(0, |row| row.cfa_offset);
            let location = StoredIn::Stack(start.wrapping_add(frame_size) as u64);
            return Ok(Contents { doubt, ..stored_in(location) });
        }
        InMemory(Address::Static(space, _)) => StoredIn::Memory(*space, None),
        InMemory(Address::DynamicShared) => StoredIn::Memory(Space::Shared, None),
        InMemory(Address::Behind(..)) => StoredIn::SomeMemory,
        Constant(_) => StoredIn::Constant,
        Dead { cause, .. } => return Err(NoValue::Dead(*cause)),
        Unsupported => return Err(NoValue::Unsupported),
    }))
}
