//! Host variables. Their values are gdb's; we hide those that are not declared yet, and read
//! device memory where a pointer leads there.

use crate::expression::{HostVectors, VectorKind};
use crate::gdb_text::{read_printed, show_as, up_to_nul};
use crate::reader::ReadLimits;
use crate::{Expression, Format, Inspector, OrLog};
use tracing::debug;
use warpdbg_dwarf::host::{Local, locals_at};
use warpdbg_dwarf::{Assignment, DeadReason};
use warpdbg_report::{Contents, Error, NoValue, Reading, Result, Site, StoredIn, Variable};
use warpdbg_system::files;
use warpdbg_target::{HostFrame, HostScope, HostValue, USUAL_ELEMENTS};

/// Returns the function and the line of a host frame.
pub fn host_site(frame: &HostFrame) -> Site {
    Site::on_host(&frame.function, frame.source.clone())
}

/// Parses a value that gdb has printed, and hides it if `local` is not assigned yet.
fn host_variable(value: &HostValue, local: Option<&Local>, location: StoredIn) -> Variable {
    // A slice has the length that the user asked for, and other bytes than `char` are no text.
    let is_text = value.type_name.trim_start_matches("const ").starts_with("char [")
        && !value.name.contains('@')
        && !value.name.contains("..");
    let printed = if is_text { up_to_nul(&value.printed) } else { value.printed.clone() };
    let mut reading = read_printed(&printed, &value.type_name, &value.name);
    let assignment = local.map_or(Assignment::Always, |local| local.assignment);
    if assignment == Assignment::Never {
        reading = NoValue::dead(DeadReason::Unassigned, local.map(|local| local.line)).into();
    } else if let Reading::Available(contents) = &mut reading {
        contents.location = Some(location);
        contents.doubt.maybe_unassigned = assignment != Assignment::Always;
    }
    Variable::new(&value.name, &value.type_name, reading)
}

/// Returns whether gdb has refused an expression for want of an operator or a method.
fn lacks_function(refusal: &str) -> bool {
    ["operator[]", "may be inlined", "Couldn't find method"]
        .iter()
        .any(|words| refusal.contains(words))
}

impl Inspector<'_> {
    /// Returns what the debug information declares in a host frame, innermost scope first.
    fn host_declarations(&self, scope: HostScope) -> Result<Vec<Local>> {
        let host = self.live_host()?;
        let frame = host.frames(scope.thread)?.into_iter().nth(scope.frame);
        let locals = frame.and_then(|frame| {
            // A caller's address is that of the instruction after its call.
            let address = frame.pc.0.checked_sub((scope.frame > 0).into())?;
            let (file, symbol, offset) = host.symbol_at(address)?;
            let bytes = files::map(&file).or_log("host declarations are not known")?;
            locals_at((*bytes).as_ref(), &symbol, offset)
        });
        Ok(locals.unwrap_or_default())
    }

    /// Reads the variables of a host frame, each with whether it is an argument.
    pub(crate) fn host_locals(&self, scope: HostScope) -> Result<Vec<(Variable, bool)>> {
        let mut locals = self.host_declarations(scope)?;
        let mut variables: Vec<(Variable, bool)> = Vec::new();
        for value in self.live_host()?.variables(scope)? {
            let local = locals.iter().position(|local| local.name == value.name);
            let local = local.map(|at| locals.remove(at));
            let variable = host_variable(&value, local.as_ref(), StoredIn::Host);
            // gdb finds the innermost variable of a name, and lists that one first.
            let is_hidden = variables.iter().any(|(inner, _)| inner.name == value.name);
            let variable = match Expression::parse(&value.name) {
                Ok(name) if !is_hidden => {
                    self.with_elements(scope, &name, variable, USUAL_ELEMENTS)?
                }
                _ => variable,
            };
            variables.push((variable, value.is_argument));
        }
        Ok(variables)
    }

    /// Evaluates text that only gdb can parse. Such text cannot reach device memory.
    pub(crate) fn host_evaluate_text(&self, scope: HostScope, text: &str) -> Result<Variable> {
        let value = self.live_host()?.value(scope, text, USUAL_ELEMENTS)?;
        Ok(host_variable(&value, None, StoredIn::Host))
    }

    pub fn host_evaluate(&self, scope: HostScope, expression: &Expression) -> Result<Variable> {
        let elements =
            if expression.is_slice() { ReadLimits::LARGE.elements } else { USUAL_ELEMENTS };
        self.host_read(scope, expression, elements)
    }

    /// Evaluates an expression, in which a vector stands for its elements.
    pub(crate) fn host_read(
        &self,
        scope: HostScope,
        expression: &Expression,
        elements: u64,
    ) -> Result<Variable> {
        let variable = match self.read_through_gdb(scope, expression, false, elements) {
            Err(Error::GdbRefused(message)) if lacks_function(&message) => {
                let opened = HostVectors { host: self.live_host()?, scope }.opened(expression)?;
                if opened == *expression {
                    return Err(Error::GdbRefused(message));
                }
                self.read_through_gdb(scope, &opened, true, elements)?
            }
            read => read?,
        };
        self.with_elements(scope, expression, variable, elements)
    }

    /// Shows a vector as its first `elements` elements. Any other variable stays as it is.
    fn with_elements(
        &self,
        scope: HostScope,
        expression: &Expression,
        raw: Variable,
        elements: u64,
    ) -> Result<Variable> {
        let is_wanted = raw.reading.has_value() && expression.format != Some(Format::Raw);
        let kind = VectorKind::of(&raw.type_name).filter(|_| is_wanted);
        let vectors = HostVectors { host: self.live_host()?, scope };
        let Some(vector) = kind.and_then(|_| vectors.vector(expression)) else { return Ok(raw) };
        let Reading::Available(members) = &raw.reading else { return Ok(raw) };
        let shown = vector.length.min(elements);
        let mut reading = if shown == 0 {
            let (location, doubt) = (members.location.clone(), members.doubt);
            let display = Some("{}".to_owned());
            Reading::Available(Contents { location, doubt, display, ..Contents::default() })
        } else {
            let mut slice = vector.first_elements(&expression.text, shown);
            slice.format = expression.format;
            self.read_through_gdb(scope, &slice, true, elements)?.reading
        };
        if let Reading::Available(contents) = &mut reading {
            contents.length = Some(vector.length);
            contents.is_truncated |= shown < vector.length;
        }
        Ok(Variable { reading, ..raw })
    }

    /// Has gdb evaluate an expression. If the host cannot access its memory, each pointer that
    /// leads to the device is marked so for cuda-gdb, and it is tried again.
    fn read_through_gdb(
        &self,
        scope: HostScope,
        expression: &Expression,
        is_rewritten: bool,
        elements: u64,
    ) -> Result<Variable> {
        let host = self.live_host()?;
        let mut text = match is_rewritten || expression.has_own_syntax() {
            true => expression.for_gdb()?,
            false => expression.text.clone(),
        };
        let (mut read, mut is_on_device) = (host.value(scope, &text, elements), false);
        // gdb takes a cast such as `float(x)` for a call.
        if matches!(read, Err(Error::GdbRefused(_))) && expression.is_cast() {
            text = expression.for_gdb()?;
            read = host.value(scope, &text, elements);
        }
        let is_refused = |message: &str| message.contains("Cannot access memory");
        if matches!(&read, Err(Error::GdbRefused(message)) if is_refused(message)) {
            text = expression.relocated(&|place, used| host.on_device(scope, place, used))?;
            is_on_device = text != expression.for_gdb()?;
            read = host.value(scope, &text, elements);
        }
        let value = match read {
            Err(Error::GdbRefused(message)) if is_on_device || is_refused(&message) => {
                debug!(expression = text, message, "a host value is unknown");
                return Ok(Variable::new(&expression.text, "", NoValue::Unreadable.into()));
            }
            read => HostValue { name: expression.text.clone(), ..read? },
        };
        // A result is no more surely assigned than the variables that it is computed from.
        let locals = self.host_declarations(scope)?;
        let named = expression.names().into_iter();
        let named = named.filter_map(|name| locals.iter().find(|local| local.name == name));
        let least_assigned = named.min_by_key(|local| local.assignment);
        let location = if is_on_device { StoredIn::Device } else { StoredIn::Host };
        let mut variable = host_variable(&value, least_assigned, location);
        if let Some(format) = expression.format.filter(|format| *format != Format::Raw) {
            let printed = host.formatted(scope, &text, format.letter(), elements)?;
            show_as(&mut variable.reading, &printed);
        }
        if expression.slice_start().is_some() {
            variable.reading.number_from(&[self.host_first_index(scope, expression)]);
        }
        Ok(variable)
    }

    /// Returns the index at which a host slice starts in its array, or 0 for anything else.
    pub(crate) fn host_first_index(&self, scope: HostScope, expression: &Expression) -> i64 {
        let evaluate = |start| self.host_evaluate(scope, &start).or_log("a slice counts from 0");
        let start = expression.slice_start().and_then(evaluate);
        start.and_then(|start| start.reading.value()?.as_integer()).unwrap_or(0) as i64
    }
}
