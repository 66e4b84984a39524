//! Says why a program failed.

mod address;
mod api;
pub mod compare;
mod fault;
mod hang;
pub mod memcheck;
pub mod unattended;

use crate::coordinates::ThreadId;
use crate::report::{Cause, Diagnosis, Exit, Site, StopReason};
use crate::target::Exception;
use crate::{Focus, Result, Session};

/// What a run has shown so far.
#[derive(Default)]
pub(crate) struct Evidence {
    /// With the thread that the GPU reported, which need not be the guilty one.
    pub fault: Option<(Exception, Option<ThreadId>)>,
    pub exit: Option<Exit>,
    /// Follow allocations and copies to symbols. It slows the program down.
    pub watch_calls: bool,
    pub calls: api::Calls,
}

impl Evidence {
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
        let plain =
            |cause, summary: String| Ok(Diagnosis { cause, summary, ..Diagnosis::default() });
        let Some(stop) = &self.stop else {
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
                Some(Exit { status, .. }) => plain(Cause::ExitStatus, format!("The program exited with status {}, with no GPU fault or failed CUDA call.", status.unwrap_or(1))),
                None => self.machine().and_then(|_| plain(Cause::None, "No kernel was running.".into())),
            };
        };
        if let Some((exception, thread)) =
            self.evidence.fault.filter(|_| self.history.shown().is_none())
        {
            return self.explain_fault(exception, thread);
        }
        match stop.reason {
            StopReason::ApiError => self.explain_api_error(),
            StopReason::Signal => {
                let signal = stop.detail.as_deref().unwrap_or("a signal");
                self.on_host(Cause::HostSignal, |site| {
                    format!("The host program got {signal} in {site}.")
                })
            }
            StopReason::Timeout | StopReason::Interrupt | StopReason::Attached => {
                self.explain_hang()
            }
            StopReason::Dump if self.warps()?.iter().all(|warp| !warp.halted) => {
                self.explain_hang()
            }
            _ => plain(
                Cause::None,
                format!("Nothing has failed. The program was stopped in {}.", stop.place.site),
            ),
        }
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
