//! Sessions that begin with `check` or `explain`, and last only if there is something to look at.

use super::Adapter;
use crate::advice::for_editors;
use crate::error::Result;
use crate::relay::Execution;
use serde_json::Value;
use warpdbg_debugger::command::Command;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::{Debuggee, Session};

impl Adapter {
    /// Checks the program, and opens the first finding.
    pub(super) fn start_check(&mut self) -> Result<Value> {
        let opening = Command::parse(&format!("finding {}", self.configuration.finding()))?;
        self.run_job(|session| {
            if matches!(session.control.debuggee(), Debuggee::Kernel(_)) {
                session.execute(&Command::parse("start")?)?;
            }
            session.execute(&Command::parse("check")?)?;
            // A finding on the host has no moment to open.
            if !session.control.has_failed || session.execute(&opening).is_err() {
                session.control.release(true).ok();
            }
            Ok(())
        })
    }

    /// Runs the program until it fails, is paused or ends, and explains that.
    pub(super) fn start_explain(&mut self) -> Result<Value> {
        self.run_job(|session| {
            if session.control.debuggee().can_start() {
                session.diagnose().run_to_failure()?;
            }
            session.context().report(Report::Explain(Box::new(session.explain()?)));
            Ok(())
        })
    }

    fn run_job(
        &mut self,
        job: impl FnOnce(&mut Session) -> warpdbg_debugger::Result<()>,
    ) -> Result<Value> {
        self.inbox.begin_run(false);
        self.perform(Execution { moved: true, is_job: true, ..Execution::default() }, job)
    }

    /// Prints why a dump or a process that has just been opened has failed, if it has.
    pub(super) fn print_failure(&self) {
        if let Some(found) = self.failure() {
            self.client.print("console", &Report::Explain(Box::new(found)).worded(for_editors));
        }
    }
}
