//! Resumes the program, and waits for it to stop.

use super::Gdb;
use crate::Host;
use crate::Program;
use crate::Target;
use crate::mi::Value;
use crate::{Agent, BreakpointId, Exception, Halt, HaltReason, ResumeMode};
use std::time::{Duration, Instant};
use warpdbg_cuda::Pc;
use warpdbg_report::{Error, Result};

/// How long an interrupt may take before we ask again, and before we give up on cuda-gdb.
const INTERRUPT_RETRY: Duration = Duration::from_secs(3);
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(30);
/// After this long, a second interrupt gives up on cuda-gdb.
const URGED_PATIENCE: Duration = Duration::from_secs(5);

/// What else goes on while we wait for a halt, and can end the wait with the program still running.
#[derive(Clone, Copy)]
pub(crate) enum Meanwhile<'a> {
    Nothing,
    /// New hits in the trace buffer end the wait.
    WatchTraces,
    /// This is called over and over, takes a moment each time, and ends the wait by returning true.
    Serve(&'a dyn Fn() -> bool),
}

impl Gdb {
    /// Stops a running program. Returns its halt if it has stopped for another reason first.
    pub fn halt(&self) -> Result<Option<Halt>> {
        let was_interrupted = self.context.interrupt.take();
        let halt = self.execute(ResumeMode::Wait, Some(Instant::now()), Meanwhile::Nothing);
        if was_interrupted {
            self.context.interrupt.raise();
        }
        halt.map(|halt| Some(halt).filter(|halt| halt.reason != HaltReason::TimedOut))
    }

    /// Resumes the program, and waits for its halt.
    pub fn execute(
        &self,
        mode: ResumeMode,
        deadline: Option<Instant>,
        meanwhile: Meanwhile<'_>,
    ) -> Result<Halt> {
        if mode != ResumeMode::Wait {
            self.absorb_notices();
            self.take_messages();
        }
        // Unless a GPU thread is being stepped, its graph may be launched again with other arguments.
        let is_gpu_step = mode == ResumeMode::ContinueStep
            || (mode != ResumeMode::Continue && self.selected.get().is_some());
        if is_gpu_step {
            self.forget_stop()
        } else {
            self.invalidate()
        }
        if matches!(mode, ResumeMode::Continue | ResumeMode::ContinueStep) {
            // From a GPU thread, cuda-gdb would take the breakpoint out to step that warp past it,
            // and kernels that start meanwhile would run through. From the host, it leaves that to
            // the driver, which is also quicker.
            self.console(&format!("thread {}", self.host_thread.get())).ok();
        }
        let command = match mode {
            ResumeMode::Wait => "",
            ResumeMode::Run => "-exec-run",
            ResumeMode::Continue | ResumeMode::ContinueStep => "-exec-continue",
            ResumeMode::Next => "-exec-next",
            ResumeMode::Step => "-exec-step",
            ResumeMode::Instruction => "-exec-step-instruction",
            ResumeMode::OverInstruction => "-exec-next-instruction",
            ResumeMode::Finish => "-exec-finish",
        };
        self.terminal.iter().for_each(super::Terminal::connect_input);
        match meanwhile {
            _ if command.is_empty() => {}
            // gdb answers only once the shell has started the program, and the shell needs serving.
            Meanwhile::Serve(_) => drop(self.connection.borrow_mut().send(&[command.to_owned()])),
            _ => drop(self.ask(command)?),
        }
        let stopped = self.wait_for_stop(deadline, meanwhile);
        if let Some(terminal) = &self.terminal {
            terminal.flush();
        }
        let (record, asked) = stopped?;
        let reason = match (halt_reason(&record), asked) {
            (
                _,
                Some(reason @ (HaltReason::Child(_) | HaltReason::Traced | HaltReason::Launch)),
            ) => {
                return Ok(Halt::new(reason, None, 1));
            }
            (HaltReason::Signal(name), Some(asked)) if matches!(&*name, "SIGINT" | "0") => asked,
            (reason, Some(HaltReason::Interrupted)) => {
                // It stopped by itself first. Whoever would go on must still see the request.
                self.context.interrupt.raise();
                reason
            }
            (reason, _) => reason,
        };
        let reason = match reason {
            HaltReason::Breakpoint(part) => {
                HaltReason::Breakpoint(part.map(|id| self.whole_of(id)))
            }
            other => other,
        };
        if matches!(reason, HaltReason::Exited(_) | HaltReason::Killed(_)) {
            self.pid.set(None);
        }
        let thread = self.stopped_thread(record.get("CudaFocus"));
        self.selected.set(thread);
        if matches!(reason, HaltReason::Breakpoint(_) | HaltReason::Stepped) {
            self.cache.borrow_mut().halt_pc = record.get("frame").number("addr").map(Pc);
        }
        self.host_thread.set(record.number("thread-id").unwrap_or(1) as u32);
        Ok(Halt::new(reason, thread, self.host_thread.get()))
    }

    /// Waits for the `*stopped` record, and returns it with our reason for the stop if we asked for
    /// it.
    fn wait_for_stop(
        &self,
        deadline: Option<Instant>,
        meanwhile: Meanwhile<'_>,
    ) -> Result<(Value, Option<HaltReason>)> {
        let mut asked: Option<(HaltReason, Instant)> = None;
        let mut last_request: Option<Instant> = None;
        loop {
            let is_serving = matches!(meanwhile, Meanwhile::Serve(_)) && asked.is_none();
            let notice = self.connection.borrow_mut().next_notice(!is_serving)?;
            match notice {
                Some((class, record)) if class == "stopped" => {
                    return Ok((record, asked.map(|(why, _)| why)));
                }
                Some((class, record)) if class == "error" && asked.is_none() => {
                    return Err(Error::GdbRefused(
                        record.text("msg").unwrap_or_default().to_owned(),
                    ));
                }
                Some((class, record)) => self.note(&class, &record),
                None => {
                    let heeds_children = self.follows_children.get() && asked.is_none();
                    let child =
                        self.agent().filter(|_| heeds_children).and_then(Agent::waiting_child);
                    if let Some(pid) = child {
                        return Ok((Value::Items(Vec::new()), Some(HaltReason::Child(pid))));
                    }
                }
            }
            if asked.is_none() && self.context.interrupt.take() {
                asked = Some((HaltReason::Interrupted, Instant::now()));
            } else if asked.is_none() && deadline.is_some_and(|deadline| Instant::now() >= deadline)
            {
                asked = Some((HaltReason::TimedOut, Instant::now()));
            }
            let reason = match meanwhile {
                _ if asked.is_some() => None,
                Meanwhile::Nothing => None,
                Meanwhile::WatchTraces => self.has_records().then_some(HaltReason::Traced),
                Meanwhile::Serve(serve) => serve().then_some(HaltReason::Launch),
            };
            if reason.is_some() {
                return Ok((Value::Items(Vec::new()), reason));
            }
            let Some((_, since)) = &asked else { continue };
            let is_urged = since.elapsed() > URGED_PATIENCE && self.context.interrupt.take();
            if is_urged || since.elapsed() > INTERRUPT_PATIENCE {
                return Err(self.connection.borrow_mut().give_up("did not stop the program"));
            }
            if last_request.is_none_or(|at| at.elapsed() > INTERRUPT_RETRY) {
                self.connection.borrow_mut().send(&["-exec-interrupt".to_owned()]);
                last_request = Some(Instant::now());
            }
        }
    }

    pub(super) fn absorb_notices(&self) {
        let notices = self.connection.borrow_mut().take_notices();
        notices.iter().for_each(|(class, record)| self.note(class, record));
    }

    fn note(&self, class: &str, record: &Value) {
        match class {
            "breakpoint-modified" => drop(self.note_binding(record.get("bkpt"))),
            "thread-group-started" => {
                self.pid.set(record.number("pid").map(|pid| pid as u32));
                self.last_pid.set(self.pid.get());
            }
            _ => {}
        }
    }
}

fn halt_reason(record: &Value) -> HaltReason {
    let signal = record.text("signal-name").unwrap_or("0");
    match record.text("reason").unwrap_or_default() {
        "breakpoint-hit" => HaltReason::Breakpoint(record.number("bkptno").map(BreakpointId)),
        "exited-normally" | "exited" => {
            let octal = record.text("exit-code").unwrap_or("0");
            HaltReason::Exited(i32::from_str_radix(octal, 8).unwrap_or(1))
        }
        "exited-signalled" => HaltReason::Killed(signal.to_owned()),
        "signal-received" if signal == "CUDA API ERROR" => {
            HaltReason::ApiError(record.text("signal-meaning").unwrap_or_default().to_owned())
        }
        "signal-received" if signal.starts_with("CUDA_EXCEPTION") => {
            let exception =
                record.text("signal-meaning").map_or(Exception::Other, Exception::of_halt);
            HaltReason::Fault(exception, record.number("pc").map(Pc))
        }
        "signal-received" => HaltReason::Signal(signal.to_owned()),
        _ => HaltReason::Stepped,
    }
}
