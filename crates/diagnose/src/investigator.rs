//! Chooses the explanation that fits how the program has stopped or ended.

use crate::Diagnostics;
use crate::logged::explain_failure;
use std::time::Duration;
use warpdbg_control::{Controller, RunState, find_trap};
use warpdbg_inspect::Inspector;
use warpdbg_report::{Cause, Diagnosis, Error, Exit, Result, Site, Stop, StopReason, plural};
use warpdbg_report::{WrongState, users_site};
use warpdbg_target::{Fault, Focus};

/// A program that came to a breakpoint so lately was not stuck at the timeout.
const RECENT: Duration = Duration::from_secs(3);

/// Works out an explanation from a stopped program and the evidence of its run. It changes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Investigator<'a> {
    pub controller: &'a Controller,
    pub inspector: Inspector<'a>,
    pub run: &'a RunState,
    pub state: &'a Diagnostics,
}

impl<'a> Investigator<'a> {
    pub fn new(controller: &'a Controller, state: &'a Diagnostics) -> Self {
        Self { controller, inspector: controller.inspect(), run: controller.run_state(), state }
    }

    /// Explains the program from what the debugger itself has seen, without the agent's logs.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        let is_present = !self.inspector.is_past() && self.run.exit.is_none();
        let Some(fault) = self.run.fault.as_ref().filter(|_| is_present) else {
            let Some(stop) = &self.run.stop else { return self.diagnose_end() };
            return self.diagnose_stop(stop);
        };
        match self.inspector.target.interpreter() {
            Some(cpu) if let Some(fault) = cpu.shown().fault() => {
                self.explain_interpreted(cpu, fault)
            }
            _ => self.explain_fault(fault),
        }
    }

    /// Explains a program that has ended, or a dump with nothing in it.
    fn diagnose_end(&self) -> Result<Diagnosis> {
        if let Some(fault) = &self.state.evidence.borrow().earlier_failure {
            return Ok(fault.clone());
        }
        let is_on_cpu = self.inspector.target.interpreter().is_some();
        let (cause, summary) = match &self.run.exit {
_ if let Some(fault) = &self.run.fault => (Cause::Exception, format!("{}, and the program has ended since.", fault.exception)),
_ if let Some(error) = &self.state.evidence.borrow().calls.passed_fault => (Cause::Exception, format!("A kernel faulted ({error}), but cuda-gdb did not stop there. Try `explain --unattended`.")),
Some(Exit { signal: Some(signal), .. }) => (Cause::HostSignal, format!("The program was killed by {signal}.")),
Some(Exit { status: Some(0), .. }) if is_on_cpu => (Cause::None, "The kernel ended, and made no access outside its buffers. If its result is wrong, `check` looks for races, NaNs and smaller overruns.".into()),
Some(Exit { status: Some(0), .. }) => (Cause::None, "The program ended normally. If its result is wrong, `warpdbg check` looks for races, NaNs and overruns too small to fault.".into()),
Some(Exit { status, .. }) => (Cause::ExitStatus, format!("The program exited with status {}, and no GPU fault or failed CUDA call explains that.", status.unwrap_or(1))),
None => return self.inspector.machine().and(Err(Error::no_such("fault or running kernel", "in the dump, so it cannot tell whether anything failed"))),
};
        Ok(Diagnosis::new(cause, summary))
    }

    /// Explains a stop that is no GPU fault.
    fn diagnose_stop(&self, stop: &Stop) -> Result<Diagnosis> {
        use StopReason::{ApiError, Attached, Dump, Interrupt, Signal, Timeout};
        let (site, is_on_cpu) = (&stop.place.site, self.inspector.target.interpreter().is_some());
        let summary = match stop.reason {
            ApiError if self.inspector.target.simulator().is_some() => {
                let log = self.inspector.log().ok_or(WrongState::NotRunning)?;
                let found = explain_failure(
                    &log,
                    log.journal.failures.back().ok_or(WrongState::NotRunning)?,
                );
                let Diagnosis { file, line, text, .. } =
                    self.pointing_at(&users_site(&found.frames));
                return Ok(Diagnosis { file, line, text, ..found });
            }
            ApiError => return self.explain_api_error(),
            StopReason::Unsupported => {
                let what = stop.detail.as_deref().unwrap_or_default();
                let summary = format!(
                    "The program cannot go on without a GPU, at {}: {what}.",
                    site.location()
                );
                return Ok(Diagnosis {
                    summary,
                    incomplete: true,
                    frames: vec![site.clone()],
                    ..self.pointing_at(site)
                });
            }
            Signal => {
                let signal = stop.detail.as_deref().unwrap_or("a signal");
                let summary = |site: &Site| format!("The host program got {signal} in {site}.");
                let notes = Vec::from_iter(self.device_pointer_note());
                return Ok(Diagnosis { notes, ..self.on_host(Cause::HostSignal, summary)? });
            }
            Timeout if let Some(count) = self.recent_passed_halts() => format!(
                "The time ran out, but that shows no hang: breakpoints had stopped the program {} without a hit, and still were. Narrow them with `block` or `thread`, or allow more time.",
                plural(count, "time")
            ),
            Timeout | Interrupt | Attached => return self.explain_hang(),
            Dump if !self.inspector.warps()?.iter().any(|it| it.halted) => {
                return self.explain_hang();
            }
            _ if self.inspector.is_past() => return self.explain_past(site),
            _ if !self.controller.is_in_rerun()
                && let Some(failure) = &self.state.evidence.borrow().earlier_failure =>
            {
                return Ok(failure.clone());
            }
            _ if is_on_cpu => {
                format!("The kernel has not faulted so far. It was stopped in {site}.")
            }
            _ => {
                format!("The GPU has reported no fault so far. The program was stopped in {site}.")
            }
        };
        Ok(Diagnosis::new(Cause::None, summary))
    }

    /// Explains a recorded stop, which has only its lanes' exceptions to go by.
    fn explain_past(&self, site: &Site) -> Result<Diagnosis> {
        let machine = self.inspector.machine()?;
        let fault = machine.lanes(self.inspector.gpu_focus()?)?.iter().find_map(Fault::of_lane);
        match fault.or_else(|| find_trap(machine, &machine.warps(None).ok()?)) {
            Some(fault) => self.explain_fault(&fault),
            None => Ok(Diagnosis::new(
                Cause::None,
                format!(
                    "This warp had not faulted at this stop, in {site}. That says nothing of other warps, or of later."
                ),
            )),
        }
    }

    fn recent_passed_halts(&self) -> Option<u64> {
        let ((count, last), deadline) = self.run.passed_halts.zip(self.controller.deadline)?;
        (deadline.saturating_duration_since(last) < RECENT).then_some(count)
    }

    /// Returns a diagnosis that points at the user's own line in a host thread.
    pub fn on_host(&self, cause: Cause, summary: impl Fn(&Site) -> String) -> Result<Diagnosis> {
        let (inspector, calls) = (self.inspector, &self.state.evidence.borrow().calls);
        let focus =
            inspector.focus.filter(|it| matches!(it, Focus::Host(_))).unwrap_or(Focus::Host(1));
        let frames = inspector.backtrace(focus)?.into_iter().skip(inspector.users_level(focus)?);
        let mut frames: Vec<_> = frames.map(|frame| frame.site).collect();
        // nvcc gives a kernel's launch stub the kernel's own line.
        if calls.is_failed_call("cudaLaunchKernel") && frames.len() > 1 && !frames[0].is_python() {
            frames.remove(0);
        }
        // Without any line of the user's, a failed call's stack starts in the driver's reporting.
        if cause == Cause::ApiError && frames.first().is_some_and(|site| site.line.is_none()) {
            frames.retain(|site| site.function != "??" && !site.function.starts_with("cudbg"));
            let call = frames.iter().position(|site| calls.is_failed_call(&site.function));
            frames.drain(..call.map_or(0, |call| call + 1));
        }
        let site = frames.first().cloned().unwrap_or_default();
        Ok(Diagnosis { cause, summary: summary(&site), frames, ..self.pointing_at(&site) })
    }

    pub fn pointing_at(&self, site: &Site) -> Diagnosis {
        let (file, text) = (site.file.clone(), self.inspector.line_text(site));
        Diagnosis { file, line: site.line, text, ..Diagnosis::default() }
    }
}
