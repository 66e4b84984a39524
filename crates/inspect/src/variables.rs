//! What one thread shows: its place, its stack and its variables.

use crate::describe::Page;
use crate::{Call, Expression, Frame, Inspector, Thread, host_site, kernel_arguments};
use std::sync::Arc;
use warpdbg_cuda::ThreadId;
use warpdbg_dwarf::DeadReason;
use warpdbg_report as report;
use warpdbg_report::{Absent, Error, GpuThread, How, Last, Locals, Place, Printed, Reason, Result};
use warpdbg_report::{Scalar, Site, Variable, WrongState, is_users};
use warpdbg_target::{Focus, HostScope, Lane, Machine, Source};

/// One frame of one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Viewpoint {
    pub focus: Focus,
    pub frame: usize,
}

fn look_further_out(frame: &Frame<'_>, level: usize, error: Error) -> Error {
    let Error::NoSuchVariable { name, .. } = &error else { return error };
    let mut outer = frame.thread.frames().enumerate().skip(level + 1);
    match outer.find(|(_, outer)| outer.local(name).is_some()) {
        Some((level, _)) => Error::InOuterFrame { name: name.clone(), level },
        None => error,
    }
}

impl<'a> Inspector<'a> {
    /// The selected frame of the thread in focus.
    pub fn viewpoint(&self) -> Result<Viewpoint> {
        let none =
            if self.machine().is_ok() { WrongState::NoGpuThread } else { WrongState::NotRunning };
        Ok(Viewpoint { focus: self.focus.ok_or(none)?, frame: self.frame })
    }

    pub fn gpu_focus(&self) -> Result<ThreadId> {
        match self.viewpoint()?.focus {
            Focus::Gpu(thread) => Ok(thread),
            Focus::Host(_) => Err(WrongState::NoGpuThread.into()),
        }
    }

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
        thread.argument_names = Some(&self.caches.argument_names);
        thread
    }

    pub fn thread(&self, id: ThreadId) -> Result<Thread<'a>> {
        let machine = self.machine()?;
        let gone =
            || Error::CannotFocus { thread: id.coordinates().to_string(), why: Absent::Exited };
        Ok(self.thread_on(machine, machine.lane(id)?.ok_or_else(gone)?))
    }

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

    /// Returns the level of the innermost frame in the user's own code. A host library's lines count
    /// only with their source.
    pub fn users_level(&self, focus: Focus) -> Result<usize> {
        let is_wanted = |frame: &report::Frame| {
            is_users(&frame.site)
                && (focus.gpu().is_some() || self.source_of(&frame.site).is_some())
        };
        Ok(self.backtrace(focus)?.iter().position(is_wanted).unwrap_or(0))
    }

    /// Where the selected frame stands.
    pub fn selected_site(&self) -> Result<Site> {
        Ok(self.place(self.viewpoint()?)?.site)
    }

    pub fn place(&self, at: Viewpoint) -> Result<Place> {
        let mut place = Place::default();
        match at.focus {
            Focus::Host(thread) => {
                let frame = self.backtrace(at.focus)?.into_iter().nth(at.frame);
                (place.host_thread, place.site) =
                    (Some(thread), frame.map(|frame| frame.site).unwrap_or_default());
            }
            Focus::Gpu(id) => self.in_frame(at, |frame| {
                place.site = frame.site();
                place.gpu = Some(GpuThread {
                    coordinates: id.coordinates(),
                    warp: id.warp(),
                    lane: id.lane(),
                    kernel: frame
                        .thread
                        .kernel()
                        .map_or("??", |code| &code.function.name)
                        .to_owned(),
                    grid_dim: id.grid.blocks,
                    block_dim: id.grid.threads,
                });
                Ok(())
            })?,
        }
        place.text = self.line_text(&place.site);
        Ok(place)
    }

    /// Innermost first.
    pub fn backtrace(&self, of: Focus) -> Result<Vec<report::Frame>> {
        let frames: Vec<_> = match of {
            Focus::Host(thread) => self
                .live_host()?
                .frames(thread)?
                .iter()
                .map(|f| (host_site(f), f.pc, false))
                .collect(),
            Focus::Gpu(id) => self
                .thread(id)?
                .frames()
                .map(|f| (f.site(), f.call.pc, f.inline_depth > 0))
                .collect(),
        };
        let frame =
            |(level, (site, pc, inlined)): (usize, (Site, warpdbg_cuda::Pc, bool))| report::Frame {
                level,
                site,
                pc: Scalar::Address(pc.0),
                inlined,
                selected: self.focus == Some(of) && self.frame == level,
            };
        Ok(frames.into_iter().enumerate().map(frame).collect())
    }

    pub fn locals(&self, at: Viewpoint) -> Result<Locals> {
        let (place, mut note) = (self.place(at)?, None);
        let variables = match at.focus {
            Focus::Host(thread) => {
                let all = self.host_locals(HostScope { thread, frame: at.frame })?;
                all.into_iter().map(|(variable, _)| variable).collect()
            }
            Focus::Gpu(_) => self.in_frame(at, |frame| {
                if !frame.has_debug_info() {
                    let problem = Error::NoDebugInfo(frame.site().function);
                    note = Some(format!("{problem}. These are the kernel's arguments."));
                    return Ok(kernel_arguments(frame.thread));
                }
                let mut variables = frame.locals();
                for (variable, declared) in variables.iter_mut().zip(&frame.source().variables) {
                    self.add_seen_value(frame, declared, variable);
                }
                Ok(variables)
            })?,
        };
        Ok(Locals { place, variables, note })
    }

    /// Those of the locals that are the function's parameters.
    pub fn arguments(&self, at: Viewpoint) -> Result<Locals> {
        let mut locals = self.locals(at)?;
        let wanted = match at.focus {
            Focus::Host(thread) => {
                let all = self.host_locals(HostScope { thread, frame: at.frame })?;
                all.into_iter().map(|(_, is_argument)| is_argument).collect()
            }
            Focus::Gpu(_) => self.declared(at, |own| own.is_parameter)?,
        };
        let mut wanted = wanted.into_iter();
        // Without debug information there are only the kernel's arguments.
        locals.variables.retain(|_| wanted.next().unwrap_or(true));
        Ok(locals)
    }

    /// As [`Self::locals`], but within each scope those with a value come first.
    pub fn locals_live_first(&self, at: Viewpoint) -> Result<Locals> {
        let mut locals = self.locals(at)?;
        let mut scopes = self.declared(at, warpdbg_dwarf::Variable::scope).unwrap_or_default();
        scopes.truncate(locals.variables.len());
        let mut rest = &mut locals.variables[..];
        for scope in scopes.chunk_by(PartialEq::eq) {
            let own = rest.split_off_mut(..scope.len()).unwrap_or_default();
            own.sort_by_key(|variable| !variable.reading.state.has_value());
        }
        Ok(locals)
    }

    /// A fact about each variable of a GPU frame.
    fn declared<T>(
        &self,
        at: Viewpoint,
        fact: fn(&warpdbg_dwarf::Variable) -> T,
    ) -> Result<Vec<T>> {
        self.in_frame(at, |frame| {
            Ok(frame.source().variables.iter().map(|own| fact(own)).collect())
        })
    }

    /// The `__device__`, `__constant__` and `__shared__` variables outside functions.
    pub fn globals(&self, at: Viewpoint) -> Result<Vec<Variable>> {
        self.in_frame(at, |frame| {
            let describe = |global: &Arc<warpdbg_dwarf::Variable>| {
                let root = if frame.sees_global(global) { "" } else { "::" };
                let expression = format!("{root}{}", global.name);
                frame.describer(None, Page::NORMAL).variable_as(global, &expression)
            };
            Ok(frame.globals().iter().map(describe).collect())
        })
    }

    pub fn evaluate(&self, at: Viewpoint, expression: &Expression) -> Result<Variable> {
        match at.focus {
            Focus::Host(thread) => {
                self.host_evaluate(HostScope { thread, frame: at.frame }, expression)
            }
            Focus::Gpu(_) => self.in_frame(at, |frame| {
                let mut variable = frame
                    .read(expression)
                    .map_err(|error| look_further_out(frame, at.frame, error))?;
                if let Some(declared) = expression.as_name().and_then(|name| frame.local(name)) {
                    self.add_seen_value(frame, declared, &mut variable);
                }
                Ok(variable)
            }),
        }
    }

    /// Notes the selected frame as the one that a value came from.
    pub fn printed(&self, variable: Variable) -> Result<Printed> {
        let Place { gpu, site, .. } = self.place(self.viewpoint()?)?;
        if self.ended_kernel().is_some() {
            let site = Site { function: site.function, ..Site::default() };
            return Ok(Printed { coordinates: None, site, variable });
        }
        Ok(Printed { coordinates: gpu.map(|gpu| gpu.coordinates), site, variable })
    }

    /// Host code gets gdb's own syntax, which is wider than ours.
    pub fn evaluate_text(&self, at: Viewpoint, text: &str) -> Result<Variable> {
        match (Expression::parse(text), at.focus) {
            (Err(_), Focus::Host(thread)) if !text.starts_with('/') => {
                self.host_evaluate_text(HostScope { thread, frame: at.frame }, text)
            }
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
            ["$pc".to_owned()]
                .into_iter()
                .chain(names)
                .map(|name| frame.read(&Expression::parse(&name)?))
                .collect()
        })
    }

    /// Gives a dead variable the value that it had at an earlier stop within the same call.
    fn add_seen_value(
        &self,
        frame: &Frame<'_>,
        declared: &Arc<warpdbg_dwarf::Variable>,
        variable: &mut Variable,
    ) {
        let had_value = !variable.reading.state.has_value()
            && matches!(variable.reading.reason, Some(Reason::Dead(why)) if why != DeadReason::Unassigned);
        if !had_value || variable.reading.last.is_some() {
            return;
        }
        let outer_calls = |frame: &Frame<'_>| {
            frame.thread.calls().skip(frame.depth + 1).map(|c| c.pc).collect::<Vec<_>>()
        };
        // Only steps prove that a function was not left and called again. A kernel runs once.
        let runs_once = outer_calls(frame).is_empty() && frame.inline_depth == 0;
        for snapshot in self.history.earlier(runs_once) {
            let Ok(Some(lane)) = snapshot.lane(frame.thread.lane.thread) else { return };
            let thread = Thread::new(snapshot, lane);
            let declares =
                |then: &Frame<'_>| then.source().variables.iter().any(|v| Arc::ptr_eq(v, declared));
            let Some(then) = thread
                .frames()
                .find(|then| declares(then) && outer_calls(then) == outer_calls(frame))
            else {
                return;
            };
            let reading = then.describer(None, Page::NORMAL).variable(declared).reading;
            let is_certain = reading.doubt().is_none();
            match (reading.value.or(reading.last.map(|last| last.value)), reading.reason) {
                (Some(value), _) if is_certain => {
                    variable.reading.last =
                        Some(Last { value, how: How::Seen, line: then.site().line });
                    return;
                }
                (Some(_), _) | (_, Some(Reason::Dead(DeadReason::Unassigned))) => return,
                _ => {}
            }
        }
    }
}
