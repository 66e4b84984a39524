//! Says why a program failed.

mod address;
mod api;
pub mod compare;
mod fault;
mod guilt;
mod hang;
mod launch;
mod logged;
pub mod memcheck;
mod processes;
mod setup;
mod since;
mod trap;
pub mod unattended;

use crate::report::{Cause, Diagnosis, Exit, Site, Stop, StopReason, plural};
use crate::target::Fault;
use crate::{Error, Focus, Result, Session};
use std::time::{Duration, Instant};
pub(crate) use trap::trap_at;

/// A program that came to a breakpoint so lately was not stuck at the timeout.
const RECENT: Duration = Duration::from_secs(3);

/// What a run has shown so far.
#[derive(Default)]
pub(crate) struct Evidence {
    pub fault: Option<Fault>,
    /// How often a breakpoint has stopped the program unseen, and when it last did.
    passed_stops: Option<(u64, Instant)>,
    pub exit: Option<Exit>,
    /// The process that was started.
    pub process: Option<u32>,
    /// The user has stopped the host while a kernel was not known to have finished.
    pub may_have_lost_fault: bool,
    /// The run only looks for a failure. Breakpoints follow its calls: with the agent, until
    /// the first launch.
    pub watch_calls: bool,
    pub calls: api::Calls,
    setup_failures: Vec<Diagnosis>,
}

impl Evidence {
    /// For a new run.
    pub fn restarted(&self) -> Self {
        Self { watch_calls: self.watch_calls, ..Self::default() }
    }

    pub fn note_passed_stop(&mut self) {
        self.passed_stops =
            Some((self.passed_stops.map_or(0, |(count, _)| count) + 1, Instant::now()));
    }

    pub fn is_fatal(&self) -> bool {
        self.fault.is_some()
    }
}

impl Session {
    /// Runs the program until it fails or ends, watching its CUDA calls.
    pub fn run_to_failure(&mut self) -> Result<()> {
        self.evidence.watch_calls = true;
        self.catch_api_errors(true)?;
        self.run()
    }

    pub fn explain(&self) -> Result<Diagnosis> {
        Ok(self.explanation()?.diagnosis)
    }

    /// From what the debugger itself has seen.
    fn diagnose(&self) -> Result<Diagnosis> {
        let plain =
            |cause, summary: String| Ok(Diagnosis { cause, summary, ..Diagnosis::default() });
        let is_present = self.history.shown().is_none();
        if let Some(fault) =
            self.evidence.fault.as_ref().filter(|_| is_present && self.evidence.exit.is_none())
        {
            return self.explain_fault(fault);
        }
        let Some(stop) = &self.stop else {
            if let Some(fault) = &self.evidence.fault {
                return plain(
                    Cause::Exception,
                    format!("{}, and the program has ended since.", fault.exception.words),
                );
            }
            if let Some(failure) = &self.evidence.calls.passed_fault {
                return plain(
                    Cause::Exception,
                    format!(
                        "A kernel faulted ({}), but cuda-gdb did not stop there. Try `explain --unattended`.",
                        failure.error
                    ),
                );
            }
            return match &self.evidence.exit {
                Some(Exit { signal: Some(signal), .. }) => plain(Cause::HostSignal, format!("The program was killed by {signal}.")),
                Some(Exit { status: Some(0), .. }) => plain(Cause::None, "The program ended normally. If its result is wrong, `explain --memcheck` finds overruns too small to fault.".into()),
                Some(Exit { status, .. }) => plain(Cause::ExitStatus, format!("The program exited with status {}, and no GPU fault or failed CUDA call explains that.", status.unwrap_or(1))),
                None => self.machine().and(Err(Error::no_such("fault or running kernel", "in the dump, so it cannot tell whether anything failed"))),
            };
        };
        match stop.reason {
            StopReason::ApiError => self.explain_api_error(),
            StopReason::Signal => {
                let signal = stop.detail.as_deref().unwrap_or("a signal");
                self.on_host(Cause::HostSignal, |site| {
                    format!("The host program got {signal} in {site}.")
                })
            }
            StopReason::Timeout if let Some(count) = self.recent_passed_stops() => plain(
                Cause::None,
                format!(
                    "The time ran out, but that shows no hang: breakpoints had stopped the program {} without a hit, and still were. Narrow them with `block` or `thread`, or allow more time.",
                    plural(count, "time")
                ),
            ),
            StopReason::Timeout | StopReason::Interrupt | StopReason::Attached => {
                self.explain_hang()
            }
            StopReason::Dump if self.warps()?.iter().all(|warp| !warp.halted) => {
                self.explain_hang()
            }
            _ if !is_present => self.explain_past(stop),
            _ => plain(
                Cause::None,
                format!(
                    "The GPU has reported no fault so far. The program was stopped in {}.",
                    stop.place.site
                ),
            ),
        }
    }

    /// A recorded stop has only its lanes' exceptions to go by.
    fn explain_past(&self, stop: &Stop) -> Result<Diagnosis> {
        let lanes = self.machine()?.lanes(self.gpu_focus()?)?;
        let fault =
            lanes.iter().find_map(Fault::of_lane).or_else(|| self.find_trap(&self.warps().ok()?));
        let summary = format!(
            "This warp had not faulted at this stop, in {}. That says nothing of other warps, or of later.",
            stop.place.site
        );
        fault.map_or(Ok(Diagnosis { summary, ..Diagnosis::default() }), |fault| {
            self.explain_fault(&fault)
        })
    }

    fn recent_passed_stops(&self) -> Option<u64> {
        let ((count, last), deadline) = self.evidence.passed_stops.zip(self.options.deadline)?;
        (deadline.saturating_duration_since(last) < RECENT).then_some(count)
    }

    /// A diagnosis that points at the user's own line in a host thread.
    fn on_host(&self, cause: Cause, summary: impl FnOnce(&Site) -> String) -> Result<Diagnosis> {
        let focus =
            self.focus.filter(|focus| matches!(focus, Focus::Host(_))).unwrap_or(Focus::Host(1));
        let frames = self.backtrace(focus)?.into_iter().skip(self.users_level(focus)?);
        let mut frames: Vec<_> = frames.map(|frame| frame.site).collect();
        // nvcc gives a kernel's launch stub the kernel's own line.
        if self.evidence.calls.failed_in_launch() && frames.len() > 1 {
            frames.remove(0);
        }
        // Without any line of the user's, a failed call's stack starts in the driver's reporting.
        if cause == Cause::ApiError && frames.first().is_some_and(|site| site.line.is_none()) {
            frames.retain(|site| site.function != "??" && !site.function.starts_with("cudbg"));
            let call =
                frames.iter().position(|site| self.evidence.calls.is_failed_call(&site.function));
            frames.drain(..call.map_or(0, |call| call + 1));
        }
        let site = frames.first().cloned().unwrap_or_default();
        Ok(Diagnosis { cause, summary: summary(&site), frames, ..self.pointing_at(&site) })
    }

    fn pointing_at(&self, site: &Site) -> Diagnosis {
        Diagnosis {
            file: site.file.clone(),
            line: site.line,
            text: self.line_text(site),
            ..Diagnosis::default()
        }
    }
}
