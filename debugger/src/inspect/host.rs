//! Host variables. Their values are gdb's; we hide those that are not declared yet, and read
//! device memory where a pointer leads there.

use super::describe::Page;
use super::expression::Expression;
use super::printed::{read_printed, show_as, up_to_nul};
use super::value::Gap;
use crate::report::{Reading, Site, UnknownReason, Variable};
use crate::target::gdb::host::{HostFrame, HostScope, HostValue, USUAL_ELEMENTS};
use crate::{Error, Result, Session, files};
use std::path::PathBuf;
use std::sync::Arc;
use warpdbg_dwarf::host::{Local, locals_at};
use warpdbg_dwarf::{Assignment, DeadCause, DeadReason};
use warpdbg_source::SourceFile;

pub(crate) fn host_site(frame: &HostFrame) -> Site {
    Site::on_host(&frame.function, frame.source.clone())
}

impl Site {
    /// Host debug information gives no size for a file.
    pub(crate) fn on_host(function: &str, source: Option<(PathBuf, u32)>) -> Self {
        let (path, line) = source.unzip();
        let source = path.map(|path| Arc::new(SourceFile { path, size: None }));
        let file = source.as_ref().map(|file| file.name());
        Self { function: function.to_owned(), file, line, barrier_line: None, source }
    }
}

fn describe(value: &HostValue, local: Option<&Local>) -> Variable {
    // A slice has the length that the user asked for, and other bytes than `char` are no text.
    let is_text = value.type_name.trim_start_matches("const ").starts_with("char [")
        && !value.name.contains('@')
        && !value.name.contains("..");
    let printed = if is_text { up_to_nul(&value.printed) } else { value.printed.clone() };
    let mut reading = read_printed(&printed, &value.type_name, &value.name);
    match local {
        Some(Local { assignment: Assignment::Never, line, .. }) => {
            reading =
                Gap::Dead(DeadCause { reason: DeadReason::Unassigned, line: Some(*line) }).into();
        }
        _ if reading.state.has_value() => {
            reading.place = Some("host".to_owned());
            reading.maybe_unassigned = local.is_some_and(|l| l.assignment != Assignment::Always);
        }
        _ => {}
    }
    let (name, type_name) = (value.name.clone(), value.type_name.clone());
    Variable { expression: name.clone(), name, type_name, reading }
}

impl Session {
    /// Innermost scope first.
    fn host_declarations(&self, scope: HostScope) -> Result<Vec<Local>> {
        let gdb = self.live()?;
        let frame = gdb.host_frames(scope.thread)?.into_iter().nth(scope.frame);
        let locals = frame.and_then(|frame| {
            // A caller's address is that of the instruction after its call.
            let address = frame.pc.0.checked_sub((scope.frame > 0).into())?;
            let (file, symbol, offset) = gdb.host_symbol_offset(address)?;
            locals_at((*files::map(&file).ok()?).as_ref(), &symbol, offset)
        });
        Ok(locals.unwrap_or_default())
    }

    /// Each with whether it is an argument.
    pub(super) fn host_locals(&self, scope: HostScope) -> Result<Vec<(Variable, bool)>> {
        let mut locals = self.host_declarations(scope)?;
        let mut variables = Vec::new();
        for value in self.live()?.host_variables(scope)? {
            let local = locals.iter().position(|local| local.name == value.name);
            variables.push((
                describe(&value, local.map(|at| locals.remove(at)).as_ref()),
                value.is_argument,
            ));
        }
        Ok(variables)
    }

    /// For text that only gdb can parse. It cannot reach device memory.
    pub(super) fn host_evaluate_text(&self, scope: HostScope, text: &str) -> Result<Variable> {
        Ok(describe(&self.live()?.host_value(scope, text, USUAL_ELEMENTS)?, None))
    }

    pub(crate) fn host_evaluate(
        &self,
        scope: HostScope,
        expression: &Expression,
    ) -> Result<Variable> {
        let elements = if expression.is_slice() { Page::LARGE.elements } else { USUAL_ELEMENTS };
        self.host_read(scope, expression, elements)
    }

    pub(super) fn host_read(
        &self,
        scope: HostScope,
        expression: &Expression,
        elements: u64,
    ) -> Result<Variable> {
        let gdb = self.live()?;
        let mut text = match expression.has_own_syntax() {
            true => expression.for_gdb(&Ok)?,
            false => expression.text.clone(),
        };
        let (mut read, mut is_on_device) = (gdb.host_value(scope, &text, elements), false);
        // As for `float(x)`, which gdb takes for a call.
        if matches!(read, Err(Error::GdbRefused(_))) && expression.is_cast() {
            text = expression.for_gdb(&Ok)?;
            read = gdb.host_value(scope, &text, elements);
        }
        let is_refused = |message: &str| message.contains("Cannot access memory");
        if matches!(&read, Err(Error::GdbRefused(message)) if is_refused(message)) {
            text = expression.for_gdb(&|place| gdb.on_device(scope, place))?;
            is_on_device = text.contains("@global");
            read = gdb.host_value(scope, &text, elements);
        }
        let value = match read {
            Err(Error::GdbRefused(message)) if is_on_device || is_refused(&message) => {
                let reading = Reading::from(Gap::Unknown(UnknownReason::Unreadable));
                let (name, type_name) = (expression.text.clone(), String::new());
                return Ok(Variable { expression: name.clone(), name, type_name, reading });
            }
            read => HostValue { name: expression.text.clone(), ..read? },
        };
        // What is worked out from a variable is no more assigned than it is.
        let locals = self.host_declarations(scope)?;
        let named = expression.names().into_iter();
        let named = named.filter_map(|name| locals.iter().find(|local| local.name == name));
        let mut variable = describe(&value, named.min_by_key(|local| local.assignment));
        if is_on_device && variable.reading.state.has_value() {
            variable.reading.place = Some("device".to_owned());
        }
        if let Some(format) = expression.format {
            let printed = gdb.host_formatted(scope, &text, format.letter(), elements)?;
            show_as(&mut variable.reading, &printed);
        }
        if expression.slice_start().is_some() {
            let first = self.host_first_index(scope, expression);
            for (index, child) in (first..).zip(&mut variable.reading.children) {
                child.name = format!("[{index}]");
            }
        }
        Ok(variable)
    }

    /// Where a slice starts in its array; 0 for anything else.
    pub(super) fn host_first_index(&self, scope: HostScope, expression: &Expression) -> i64 {
        let start =
            expression.slice_start().and_then(|start| self.host_evaluate(scope, &start).ok());
        start.and_then(|start| start.reading.value?.as_integer()).unwrap_or(0) as i64
    }
}
