//! Enters and leaves functions. Arguments and results are copied between frames in local memory.

use super::warp::{Activation, Path, Status, Warp};
use super::{Context, library};
use crate::decode::{Action, Call, Callee};
use crate::machine::{FaultKind, LANES, Outcome, Planes, Row, Stacks, Unsupported, lanes};
use std::ops::Range;

/// The largest stack that a GPU allows a thread.
const MAX_STACK_BYTES: u32 = 512 << 10;
const MAX_CALL_DEPTH: usize = 1024;
const MAX_ROWS: usize = 1 << 21;

fn placed(call: &Activation, bytes: &Range<u32>) -> Range<u32> {
    call.frame.start + bytes.start..call.frame.start + bytes.end
}

impl Warp {
    pub fn start(&mut self, shared: &mut Planes, context: &mut Context<'_>) -> Outcome {
        let kernel = context.launch.layout().kernel();
        let (callers, status) = (Vec::new(), Status::Ready);
        let call = Activation { function: kernel, statement: 0, first_row: 0, frame: 0..0 };
        self.paths.push(Path { lanes: self.alive, call, callers, status });
        self.paths[0].call = self.allocate(kernel, 0, Stacks::START, context)?;
        self.initialise(0, shared, context);
        Ok(())
    }

    pub fn allocate(
        &mut self,
        function: usize,
        first_row: usize,
        stack: u32,
        context: &Context<'_>,
    ) -> Outcome<Activation> {
        let frame = &context.launch.code(function).frame;
        let (start, rows) =
            (stack.next_multiple_of(frame.alignment), first_row + frame.rows as usize);
        if start + frame.bytes > MAX_STACK_BYTES || rows > MAX_ROWS {
            return Err(FaultKind::StackOverflow.into());
        }
        self.rows.resize(rows.max(self.rows.len()), [0; LANES]);
        self.stacks.reserve((start + frame.bytes) as usize, context.launch.program.is_tracking());
        Ok(Activation { function, statement: 0, first_row, frame: start..start + frame.bytes })
    }

    /// Marks the registers and the stack frame of a path's new call as unset.
    pub fn initialise(&mut self, path: usize, shared: &mut Planes, context: &mut Context<'_>) {
        let (launch, Path { call, lanes: all, .. }) = (context.launch, &self.paths[path]);
        let (function, depot) = (call.function, &launch.code(call.function).frame.depot);
        context.notify(|it| it.enter(self.first, *all, call.frame.clone(), placed(call, depot)));
        let (code, core) = (launch.code(function), &mut self.core(path, shared, context));
        if !launch.program.is_tracking() {
            return;
        }
        (1..code.frame.rows).step_by(2).for_each(|row| core.set_row(row, &[u32::MAX; LANES]));
        code.frame.tags().for_each(|row| core.set_row(row, &[0; LANES]));
        for lane in lanes(core.mask) {
            let bytes = core.stacks.of(lane, core.frame.clone());
            core.stacks.bytes.mark(bytes, false);
        }
        if let Some(probes) = &code.probes {
            probes.run(core, &code.frame, None, 0);
        }
    }

    fn copy(&mut self, path: usize, from: Range<u32>, to: Range<u32>, context: &Context<'_>) {
        let from = from.start..from.start + from.len().min(to.len()) as u32;
        context.notify(|it| it.copy(self.first, self.paths[path].lanes, from.clone(), to.start));
        for lane in lanes(self.paths[path].lanes) {
            let (from, to) = (self.stacks.of(lane, from.clone()), self.stacks.of(lane, to.clone()));
            self.stacks.bytes.copy(from, to.start);
        }
    }

    pub fn call(&mut self, call: &Call, shared: &mut Planes, context: &mut Context<'_>) -> Outcome {
        let (launch, caller) = (context.launch, self.paths[0].call.clone());
        let layout = launch.layout();
        let fits = |&function: &usize| {
            let function = &layout.module().functions[function];
            let counts = (function.parameters.len(), function.results.len());
            !function.is_kernel && counts == (call.arguments.len(), call.results.len())
        };
        let callee = |rows: &[Row], lane| match &call.callee {
            Callee::Function(function) => Some(*function),
            Callee::Pointer(pointer) => {
                layout.function_at(pointer.get(&rows[caller.first_row..], lane))
            }
        };
        if let (Callee::Pointer(pointer), true) = (&call.callee, launch.has_gpu_memory) {
            let rows = &self.rows[caller.first_row..];
            let is_from_gpu = |lane| pointer.get(rows, lane) != 0 && callee(rows, lane).is_none();
            if lanes(self.paths[0].lanes).any(is_from_gpu) {
                return Err(Unsupported::GpuFunctionPointer.into());
            }
        }
        let groups = match call.callee {
            Callee::Function(function) if fits(&function) => vec![(0, function)],
            _ => self.split_by(|rows, lane| callee(rows, lane).filter(fits))?,
        };
        for (path, function) in groups {
            let Some(code) = launch.program.code(function) else {
                let (name, mut output) = (&layout.module().functions[function].name, Vec::new());
                let observed = context.observer.zip(self.step(path, context));
                let core = &mut self.core(path, shared, context);
                let result = library::call((name, call), core, observed, &mut output);
                context.output.extend(output);
                result?;
                self.go_to(path, caller.statement + 1, shared, context);
                continue;
            };
            if self.paths[path].callers.len() == MAX_CALL_DEPTH {
                return Err(FaultKind::StackOverflow.into());
            }
            let first_row = caller.first_row + launch.code(caller.function).frame.rows as usize;
            let entered = self.allocate(function, first_row, caller.frame.end, context)?;
            self.paths[path].callers.push(caller.clone());
            self.paths[path].call = entered.clone();
            self.initialise(path, shared, context);
            for (argument, parameter) in call.arguments.iter().zip(&code.frame.variables) {
                let Some(parameter) = parameter else { continue };
                self.copy(path, placed(&caller, argument), placed(&entered, parameter), context);
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, shared: &mut Planes, context: &mut Context<'_>) {
        let (launch, path) = (context.launch, &mut self.paths[0]);
        let Some(caller) = path.callers.pop() else { return };
        let left = std::mem::replace(&mut path.call, caller.clone());
        if let Action::Call(call) = &path.instruction(launch).action {
            let results =
                launch.code(left.function).frame.variables.iter().skip(call.arguments.len());
            for (to, from) in call.results.iter().zip(results) {
                let Some(from) = from else { continue };
                self.copy(0, placed(&left, from), placed(&caller, to), context);
            }
        }
        self.go_to(0, caller.statement + 1, shared, context);
    }
}
