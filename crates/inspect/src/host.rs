//! Host variables. Their values are gdb's; we hide those that are not declared yet, and read
//! device memory where a pointer leads there.

use crate::describe::Page;
use crate::printed::{read_printed, show_as, up_to_nul};
use crate::value::Gap;
use crate::{Expression, Inspector};
use warpdbg_dwarf::host::{Local, locals_at};
use warpdbg_dwarf::{Assignment, DeadCause, DeadReason};
use warpdbg_report::{Error, Reading, Result, Site, UnknownReason, Variable};
use warpdbg_system::files;
use warpdbg_target::{HostFrame, HostScope, HostValue, USUAL_ELEMENTS};

pub fn host_site(frame: &HostFrame) -> Site {
    Site::on_host(&frame.function, frame.source.clone())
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

impl Inspector<'_> {
    /// Innermost scope first.
    fn host_declarations(&self, scope: HostScope) -> Result<Vec<Local>> {
        let host = self.live_host()?;
        let frame = host.frames(scope.thread)?.into_iter().nth(scope.frame);
        let locals = frame.and_then(|frame| {
            // A caller's address is that of the instruction after its call.
            let address = frame.pc.0.checked_sub((scope.frame > 0).into())?;
            let (file, symbol, offset) = host.symbol_at(address)?;
            locals_at((*files::map(&file).ok()?).as_ref(), &symbol, offset)
        });
        Ok(locals.unwrap_or_default())
    }

    /// Each with whether it is an argument.
    pub(crate) fn host_locals(&self, scope: HostScope) -> Result<Vec<(Variable, bool)>> {
        let mut locals = self.host_declarations(scope)?;
        let mut variables = Vec::new();
        for value in self.live_host()?.variables(scope)? {
            let local = locals.iter().position(|local| local.name == value.name);
            variables.push((
                describe(&value, local.map(|at| locals.remove(at)).as_ref()),
                value.is_argument,
            ));
        }
        Ok(variables)
    }

    /// For text that only gdb can parse. It cannot reach device memory.
    pub(crate) fn host_evaluate_text(&self, scope: HostScope, text: &str) -> Result<Variable> {
        Ok(describe(&self.live_host()?.value(scope, text, USUAL_ELEMENTS)?, None))
    }

    pub fn host_evaluate(&self, scope: HostScope, expression: &Expression) -> Result<Variable> {
        let elements = if expression.is_slice() { Page::LARGE.elements } else { USUAL_ELEMENTS };
        self.host_read(scope, expression, elements)
    }

    pub(crate) fn host_read(
        &self,
        scope: HostScope,
        expression: &Expression,
        elements: u64,
    ) -> Result<Variable> {
        let host = self.live_host()?;
        let mut text = match expression.has_own_syntax() {
            true => expression.for_gdb(&Ok)?,
            false => expression.text.clone(),
        };
        let (mut read, mut is_on_device) = (host.value(scope, &text, elements), false);
        // As for `float(x)`, which gdb takes for a call.
        if matches!(read, Err(Error::GdbRefused(_))) && expression.is_cast() {
            text = expression.for_gdb(&Ok)?;
            read = host.value(scope, &text, elements);
        }
        let is_refused = |message: &str| message.contains("Cannot access memory");
        if matches!(&read, Err(Error::GdbRefused(message)) if is_refused(message)) {
            text = expression.for_gdb(&|place| host.on_device(scope, place))?;
            is_on_device = text.contains("@global");
            read = host.value(scope, &text, elements);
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
            let printed = host.formatted(scope, &text, format.letter(), elements)?;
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
    pub(crate) fn host_first_index(&self, scope: HostScope, expression: &Expression) -> i64 {
        let start =
            expression.slice_start().and_then(|start| self.host_evaluate(scope, &start).ok());
        start.and_then(|start| start.reading.value?.as_integer()).unwrap_or(0) as i64
    }
}
