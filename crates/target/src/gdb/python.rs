//! Puts a Python program's own frames in place of its interpreter's, on a host stack.

use super::Gdb;
use crate::HostFrame;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

/// The C function that runs Python's frames. From 3.11 on, one call of it can run several.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// What a level of a listed stack is to gdb.
#[derive(Clone, Copy)]
pub(super) struct NativeLevel {
    pub level: usize,
    /// Whether the listed frame is Python's, so that gdb's is only the evaluator that runs it.
    pub is_python: bool,
}

impl Gdb {
    /// Returns a thread's Python frames, innermost first.
    fn python_frames(&self, thread: u32) -> Option<Vec<py_spy::Frame>> {
        // gdb has stopped the process, and only one tracer can.
        let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
        let spy = PythonSpy::new(self.pid()?.try_into().ok()?, &config);
        let traces = spy.and_then(|mut spy| spy.get_stack_traces());
        let traces =
            traces.inspect_err(|error| tracing::debug!(%error, "no Python frames")).ok()?;
        let answer = self.ask(format!("-thread-info {thread}")).ok()?;
        let name = answer.fields.get("threads").items().next()?.text("target-id")?;
        let is_it = |trace: &py_spy::StackTrace| match trace.os_thread_id {
            Some(id) => self.thread_number(id) == Some(thread),
            None => name.contains(&format!("{:#x} ", trace.thread_id)),
        };
        traces.into_iter().find(is_it).map(|trace| trace.frames)
    }

    /// Returns a stack as the user is shown it. That is gdb's own, unless it runs Python.
    pub(super) fn with_python_frames(
        &self,
        thread: u32,
        native: Vec<HostFrame>,
    ) -> Vec<(HostFrame, NativeLevel)> {
        let is_evaluator = |frame: &HostFrame| frame.function.starts_with(EVALUATOR);
        let first = native.iter().position(is_evaluator).unwrap_or(native.len());
        let python = native.get(first).and_then(|_| self.python_frames(thread)).unwrap_or_default();
        let mut calls = python.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry);
        let mut shown = Vec::new();
        for (level, frame) in native.into_iter().enumerate() {
            let call = is_evaluator(&frame).then(|| calls.next()).flatten();
            shown.extend(call.into_iter().flatten().map(|it| {
                let source = Some((it.filename.clone().into(), it.line.unsigned_abs()));
                let frame = HostFrame { pc: frame.pc, function: it.name.clone(), source };
                (frame, NativeLevel { level, is_python: true })
            }));
            // Between Python's frames, code without lines is the interpreter's glue.
            let is_glue = level > first && !python.is_empty() && frame.source.is_none();
            if call.is_none() && !is_glue {
                shown.push((frame, NativeLevel { level, is_python: false }));
            }
        }
        shown
    }
}
