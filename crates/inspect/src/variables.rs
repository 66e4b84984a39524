//! What one thread shows: its place, its stack and its variables.

use crate::locals::{Local, Role};
use crate::{Call, Expression, Frame, Inspector, Thread, host_site, kernel_arguments};
use std::sync::Arc;
use warpdbg_cuda::{Pc, ThreadId};
use warpdbg_dwarf::DeadReason::Unassigned;
use warpdbg_dwarf::Variable as Declared;
use warpdbg_report as report;
use warpdbg_report::{Absent, Error, GpuThread, How, Last, Locals, Place, Printed, Reading};
use warpdbg_report::{Result, Scalar, Site, Variable, WrongState, is_users};
use warpdbg_target::{Focus, HostScope, Lane, Machine, Source};

/// One frame of one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Viewpoint {
    pub focus: Focus,
    pub frame: usize,
}

impl Viewpoint {
    /// Returns the same frame in gdb's terms, if it is one of a host thread.
    pub(crate) fn host_scope(self) -> Option<HostScope> {
        let Focus::Host(thread) = self.focus else { return None };
        Some(HostScope { thread, frame: self.frame })
    }
}

fn look_further_out(frame: &Frame<'_>, level: usize, error: Error) -> Error {
    let Error::NoSuchVariable { name, .. } = &error else { return error };
    let mut outer = frame.thread.frames().enumerate().skip(level + 1);
    match outer.find(|(_, outer)| outer.find_local(name).is_some()) {
        Some((level, _)) => Error::InOuterFrame { name: name.clone(), level },
        None => error,
    }
}

impl<'a> Inspector<'a> {
    /// Returns the selected frame of the thread in focus.
    pub fn viewpoint(&self) -> Result<Viewpoint> {
        let none =
            if self.machine().is_ok() { WrongState::NoGpuThread } else { WrongState::NotRunning };
        Ok(Viewpoint { focus: self.focus.ok_or(none)?, frame: self.frame })
    }

    pub fn gpu_focus(&self) -> Result<ThreadId> {
        Ok(self.viewpoint()?.focus.gpu().ok_or(WrongState::NoGpuThread)?)
    }

    /// Returns a thread of any machine, which knows the kernel's argument names and the fault.
    pub fn thread_on<'m>(&self, machine: &'m dyn Machine, lane: Lane) -> Thread<'m>
    where
        'a: 'm,
    {
        let mut thread = Thread::new(machine, lane);
        // A trap has run by the time that it stops its thread, and what follows is any line.
        let fault = self.fault.filter(|_| lane.active && !self.is_past());
        if let Some(trap) =
            fault.and_then(|fault| fault.trap()).filter(|&at| at == lane.pc.previous())
        {
            thread.innermost = Call::at(machine, trap);
        }
        (thread.argument_names, thread.inspector) =
            (Some(&self.caches.argument_names), Some(*self));
        thread
    }

    pub fn thread(&self, id: ThreadId) -> Result<Thread<'a>> {
        let machine = self.machine()?;
        let gone =
            || Error::CannotFocus { thread: id.coordinates().to_string(), why: Absent::Exited };
        Ok(self.thread_on(machine, machine.lane(id)?.ok_or_else(gone)?))
    }

    /// Calls `look` with the GPU frame of a viewpoint. It fails for a host thread.
    pub fn in_frame<T>(
        &self,
        at: Viewpoint,
        look: impl FnOnce(&Frame<'_>) -> Result<T>,
    ) -> Result<T> {
        let Focus::Gpu(id) = at.focus else { return Err(WrongState::NoGpuThread.into()) };
        let thread = self.stand_in_thread().map_or_else(|| self.thread(id), Ok)?;
        let frame = thread.frames().nth(at.frame);
        look(&frame.ok_or_else(|| Error::no_such("frame", at.frame))?)
    }

    pub fn source_of(&self, site: &Site) -> Option<Arc<Source>> {
        self.context.sources.find(site.source.as_ref()?)
    }

    pub fn line_text(&self, site: &Site) -> Option<String> {
        self.context.sources.line_text(site.source.as_ref()?, site.line?)
    }

    /// Returns the level of the innermost frame in the user's code. A host library's lines count
    /// only with their source.
    pub fn users_level(&self, focus: Focus) -> Result<usize> {
        let has_source = |site: &Site| focus.gpu().is_some() || self.source_of(site).is_some();
        let frames = self.backtrace(focus)?;
        Ok(frames.iter().position(|f| is_users(&f.site) && has_source(&f.site)).unwrap_or(0))
    }

    /// Returns the line on which the selected frame stands.
    pub fn selected_site(&self) -> Result<Site> {
        Ok(self.place(self.viewpoint()?)?.site)
    }

    /// Returns the thread and the line of a viewpoint, with the text of that line.
    pub fn place(&self, at: Viewpoint) -> Result<Place> {
        let (gpu, host_thread, site) = match at.focus {
            Focus::Host(thread) => {
                let frame = self.backtrace(at.focus)?.into_iter().nth(at.frame);
                (None, Some(thread), frame.map(|frame| frame.site).unwrap_or_default())
            }
            Focus::Gpu(id) => self.in_frame(at, |frame| {
                let kernel = frame.thread.kernel().map_or("??", |code| &code.function.name).into();
                let (coordinates, warp, lane) = (id.coordinates(), id.warp(), id.lane());
                let (grid_dim, block_dim) = (id.grid.blocks, id.grid.threads);
                let gpu = GpuThread { coordinates, warp, lane, kernel, grid_dim, block_dim };
                Ok((Some(gpu), None, frame.site()))
            })?,
        };
        Ok(Place { gpu, host_thread, text: self.line_text(&site), site })
    }

    /// Returns a thread's frames, innermost first.
    pub fn backtrace(&self, of: Focus) -> Result<Vec<report::Frame>> {
        let listed = |level, site, pc: Pc, inlined| {
            let selected = self.focus == Some(of) && self.frame == level;
            report::Frame { level, site, pc: Scalar::Address(pc.0), inlined, selected }
        };
        Ok(match of {
            Focus::Host(thread) => {
                let frames = self.live_host()?.frames(thread)?.into_iter().enumerate();
                frames.map(|(n, frame)| listed(n, host_site(&frame), frame.pc, false)).collect()
            }
            Focus::Gpu(id) => (self.thread(id)?.frames().enumerate())
                .map(|(n, frame)| listed(n, frame.site(), frame.call.pc, frame.inline_depth > 0))
                .collect(),
        })
    }

    pub fn locals(&self, at: Viewpoint) -> Result<Locals> {
        let (place, mut note) = (self.place(at)?, None);
        let variables = match at.host_scope() {
            Some(scope) => self.host_locals(scope)?.into_iter().map(|(local, _)| local).collect(),
            None => self.in_frame(at, |frame| {
                if let Some(tiles) = frame.tiles() {
                    return Ok(tiles.iter().map(|tile| self.read_tile(at, frame, tile)).collect());
                } else if !frame.has_debug_info() {
                    let problem = Error::from(frame.lack_of_variables());
                    note = Some(format!("{problem}. These are the kernel's arguments."));
                    return Ok(kernel_arguments(frame.thread));
                }
                let read = |local: Local<'_>| {
                    let mut variable = frame.read_local(&local);
                    if let Role::Itself = local.role {
                        self.add_seen_value(frame, local.declared, &mut variable);
                    }
                    variable
                };
                Ok(frame.list_locals().into_iter().map(read).collect())
            })?,
        };
        Ok(Locals { place, variables, note })
    }

    /// Reads those of the locals that are the function's parameters.
    pub fn arguments(&self, at: Viewpoint) -> Result<Locals> {
        let mut locals = self.locals(at)?;
        let in_twin = |frame: &Frame<'_>| Ok(frame.tiles().map(|_| kernel_arguments(frame.thread)));
        if let Ok(Some(variables)) = self.in_frame(at, in_twin) {
            return Ok(Locals { variables, ..locals });
        }
        let wanted = match at.host_scope() {
            Some(scope) => {
                self.host_locals(scope)?.into_iter().map(|(_, is_argument)| is_argument).collect()
            }
            None => self.declared(at, |local| {
                local.declared.is_parameter && matches!(local.role, Role::Itself)
            })?,
        };
        let mut wanted = wanted.into_iter();
        // Without debug information there are only the kernel's arguments.
        locals.variables.retain(|_| wanted.next().unwrap_or(true));
        Ok(locals)
    }

    /// Reads the locals, and puts those with a value first within each scope.
    pub fn locals_live_first(&self, at: Viewpoint) -> Result<Locals> {
        let mut locals = self.locals(at)?;
        let mut scopes = self.declared(at, |local| local.declared.scope()).unwrap_or_default();
        scopes.truncate(locals.variables.len());
        let mut rest = &mut locals.variables[..];
        for scope in scopes.chunk_by(PartialEq::eq) {
            let in_scope = rest.split_off_mut(..scope.len()).unwrap_or_default();
            in_scope.sort_by_key(|variable| !variable.reading.has_value());
        }
        Ok(locals)
    }

    /// Returns one fact about each variable that a GPU frame declares.
    fn declared<T>(&self, at: Viewpoint, fact: fn(&Local<'_>) -> T) -> Result<Vec<T>> {
        self.in_frame(at, |frame| Ok(frame.list_locals().iter().map(fact).collect()))
    }

    /// Reads the `__device__`, `__constant__` and `__shared__` variables outside functions.
    pub fn globals(&self, at: Viewpoint) -> Result<Vec<Variable>> {
        self.in_frame(at, |frame| {
            let describe = |global: &Arc<Declared>| {
                let root = if frame.sees_global(global) { "" } else { "::" };
                let expression = format!("{root}{}", global.name);
                frame.reader().variable_as(global, &expression)
            };
            Ok(frame.globals().iter().map(describe).collect())
        })
    }

    /// Evaluates an expression. For a name that only a caller has, the error says which frame.
    pub fn evaluate(&self, at: Viewpoint, expression: &Expression) -> Result<Variable> {
        if let Some(scope) = at.host_scope() {
            return self.host_evaluate(scope, expression);
        }
        self.in_frame(at, |frame| {
            let read = frame.read(expression);
            let mut variable = read.map_err(|error| look_further_out(frame, at.frame, error))?;
            if let Some(declared) = expression.as_name().and_then(|name| frame.local(name)) {
                self.add_seen_value(frame, declared, &mut variable);
            }
            Ok(variable)
        })
    }

    /// Makes the report for a value that was read in the selected frame.
    pub fn printed(&self, variable: Variable) -> Result<Printed> {
        let Place { gpu, site, .. } = self.place(self.viewpoint()?)?;
        if self.ended_kernel().is_some() {
            let site = Site { function: site.function, ..Site::default() };
            return Ok(Printed { coordinates: None, site, variable });
        }
        Ok(Printed { coordinates: gpu.map(|gpu| gpu.coordinates), site, variable })
    }

    /// Parses and evaluates an expression. In host code, gdb's wider syntax is accepted too.
    pub fn evaluate_text(&self, at: Viewpoint, text: &str) -> Result<Variable> {
        match (Expression::parse(text), at.host_scope()) {
            (Err(_), Some(scope)) if !text.starts_with('/') => self.host_evaluate_text(scope, text),
            (expression, _) => self.evaluate(at, &expression?),
        }
    }

    pub fn registers(&self, at: Viewpoint) -> Result<Vec<Variable>> {
        self.in_frame(at, |frame| {
            if let Some(registers) = frame.ptx_registers() {
                return Ok([vec![frame.read(&Expression::parse("$pc")?)?], registers].concat());
            }
            let count = frame.thread.state().map_or(0, |state| state.registers.words.len());
            let names =
                (0..count).map(|n| format!("/x $R{n}")).chain((0..7).map(|n| format!("$P{n}")));
            let names = ["$pc".to_owned()].into_iter().chain(names);
            names.map(|name| frame.read(&Expression::parse(&name)?)).collect()
        })
    }

    /// Gives a dead variable the value that it had at an earlier stop within the same call.
    ///
    /// The search goes back through the history, and gives up at a stop where the variable is out
    /// of scope, unassigned or in doubt.
    fn add_seen_value(&self, frame: &Frame<'_>, declared: &Arc<Declared>, variable: &mut Variable) {
        let had_value = variable.reading.dead_reason().is_some_and(|why| why != Unassigned);
        let (true, Reading::Missing { last: last @ None, .. }) = (had_value, &mut variable.reading)
        else {
            return;
        };
        let outer_calls = |frame: &Frame<'_>| {
            Vec::from_iter(frame.thread.calls().skip(frame.depth + 1).map(|call| call.pc))
        };
        let is_same_call =
            |then: &Frame<'_>| then.declares(declared) && outer_calls(then) == outer_calls(frame);
        // Only steps prove that a function was not left and called again. A kernel runs once.
        let runs_once = outer_calls(frame).is_empty() && frame.inline_depth == 0;
        for snapshot in self.history.earlier(runs_once) {
            let Ok(Some(lane)) = snapshot.lane(frame.thread.lane.thread) else { return };
            let thread = Thread::new(snapshot, lane);
            let Some(then) = thread.frames().find(is_same_call) else { return };
            let reading = then.reader().variable(declared).reading;
            let seen = reading.value().or(reading.last().map(|last| &last.value));
            if seen.is_some() || reading.dead_reason() == Some(Unassigned) {
                let certain = seen.filter(|_| reading.doubt().is_none()).cloned();
                *last = certain.map(|value| Last { value, how: How::Seen, line: then.site().line });
                return;
            }
        }
    }
}
