//! Moves the program, and tells the client where it has come to rest.

use super::threads::thread_id;
use super::{Adapter, Phase};
use crate::advice::for_editors;
use crate::client::lock;
use crate::configuration::Job;
use crate::error::{Error, Result};
use crate::relay::Execution;
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::command::Command;
use warpdbg_debugger::inspect::OrLog;
use warpdbg_debugger::report::{Cause, Diagnosis, Report, StopReason};
use warpdbg_debugger::{Error as EngineError, Session};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    thread_id: i64,
    granularity: Option<String>,
}

impl Adapter {
    pub(super) fn step(&mut self, step: Step, line: &str, instruction: &str) -> Result<Value> {
        let focus = self.thread(step.thread_id)?;
        let session = self.session_mut()?;
        if session.inspect().focus != Some(focus) {
            session.control.set_focus(focus)?;
        }
        // The protocol steps threads, not frames.
        session.control.select_frame(0)?;
        let by_instruction = step.granularity.as_deref() == Some("instruction");
        self.run_command(if by_instruction { instruction } else { line }, Value::Null)
    }

    /// Handles `pause` while the program is stopped. The inbox pauses a program that really runs.
    pub(super) fn pause(&mut self) -> Result<Value> {
        self.session()?;
        self.inbox.respond(Ok(Value::Null));
        if self.phase == Phase::Suspended {
            self.phase = Phase::Debugging;
            self.announce_stop();
        }
        Ok(Value::Null)
    }

    /// Moves the program by way of the command table, so that a breakpoint's commands run too.
    pub(super) fn run_command(&mut self, command: &str, response: Value) -> Result<Value> {
        self.execute(&Command::parse(command)?, Execution { response, ..Execution::default() })
    }

    /// Runs a command, responds, and then tells the client of all that has changed.
    pub(super) fn execute(&mut self, command: &Command, execution: Execution) -> Result<Value> {
        let is_resumable = matches!(command.name, "run" | "start" | "continue");
        let is_job = matches!(command.name, "run" | "start");
        self.perform(Execution { is_resumable, is_job, ..execution }, |session| {
            session.execute(command)?;
            // A twin replaces the rerun or the capture, and does not report that as a stop.
            let stop = session.control.stop().filter(|_| command.name == "twin").cloned();
            if let Some(stop) = stop {
                session.context().report(Report::Focus(stop.place.clone()));
                session.context().report(Report::Stopped(stop));
            }
            Ok(())
        })
    }

    /// Handles `continue`. Threads that have met a condition at this stop are shown first.
    pub(super) fn go_on(&mut self) -> Result<Value> {
        let execution = Execution {
            response: json!({"allThreadsContinued": true}),
            is_resumable: true,
            ..Execution::default()
        };
        self.perform(execution, |session| match session.control.stop_at_next_hit()? {
            true => Ok(()),
            false => session.execute(&Command::parse("continue")?),
        })
    }

    /// Does the work of [`Self::execute`], for any action on the session.
    pub(super) fn perform(
        &mut self,
        execution: Execution,
        action: impl FnOnce(&mut Session) -> warpdbg_debugger::Result<()>,
    ) -> Result<Value> {
        *lock(&self.relay.execution) = execution;
        let session = self.session_mut()?;
        let (focus, was_stopped) = (session.inspect().focus, session.control.stop().is_some());
        let mut result = action(session);
        while result.is_ok() && self.arm_data_breakpoints() {
            result = self.session_mut()?.execute(&Command::parse("continue")?);
        }
        let session = self.session()?;
        let (reason, refocused) =
            (session.control.stop().map(|s| s.reason), session.inspect().focus != focus);
        let is_quitting = session.is_quitting();
        let (run, execution) =
            (self.inbox.end_run(), std::mem::take(&mut *lock(&self.relay.execution)));
        let has_ended = is_quitting || reason.is_none() && (was_stopped || execution.is_job);
        let moved = execution.moved || self.phase == Phase::Suspended;
        let is_lost = matches!(result, Err(EngineError::GdbLost { .. }));
        if execution.needs_continued && (moved || refocused) {
            self.client.end_stop();
        }
        self.respond(match result {
            Ok(()) => Ok(execution.response),
            // A pause that came just as the program stopped by itself.
            Err(EngineError::Cancelled) if moved => Ok(execution.response),
            Err(error) => Err(error.into()),
        });
        if moved {
            self.phase = Phase::Debugging;
        }
        self.announce_breakpoints();
        self.announce_answers(&execution.answers);
        // A check runs the program to its end, and then goes back to a finding.
        if let Some(exit) = execution.exit.filter(|_| reason.is_none()) {
            self.client.event("exited", json!({"exitCode": exit.status.unwrap_or(-1)}));
            self.announce_end();
        } else if is_lost {
            // The session stays, so that history can be read and the program restarted.
            self.forget_stop();
            let body = json!({"reason": "cuda-gdb was lost", "allThreadsStopped": true});
            self.client.stopped(body);
        } else if has_ended || moved && reason.is_none() {
            self.announce_end();
        } else if run.needs_session && !run.paused && reason == Some(StopReason::Interrupt) {
            self.forget_stop();
            self.phase = Phase::Suspended;
        } else if moved {
            self.announce_stop();
        } else if refocused {
            self.announce_focus();
        }
        Ok(Value::Null)
    }

    pub(super) fn forget_stop(&mut self) {
        (self.gpu, self.stopped) = (None, None);
        self.frames.expire();
        self.nodes.expire();
    }

    pub(super) fn announce_end(&mut self) {
        self.forget_stop();
        if std::mem::replace(&mut self.phase, Phase::Terminated) != Phase::Terminated {
            self.client.event("terminated", Value::Null);
        }
    }

    pub(super) fn announce_stop(&mut self) {
        self.forget_stop();
        self.stops += 1;
        self.stopped = self.inspect().ok().and_then(|inspector| inspector.focus);
        self.announce_focus();
    }

    /// Returns the body of the `stopped` event, for the thread in focus.
    pub(super) fn stop_event(&self) -> Option<Value> {
        let session = self.session.as_ref()?;
        let (stop, focus) = (session.control.stop()?, session.inspect().focus?);
        let mut body = json!({"threadId": thread_id(focus), "allThreadsStopped": true});
        let position = session.inspect().history.position();
        body["description"] =
            json!(position.map(|(at, count)| format!("Replay: stop {at} of {count}")));
        if self.stopped != Some(focus) {
            body["reason"] = "focus".into();
            return Some(body);
        }
        let has_failed = matches!(
            stop.reason,
            StopReason::Fault | StopReason::ApiError | StopReason::Signal | StopReason::Unsupported
        );
        let may_have_failed = has_failed || stop.reason == StopReason::Dump;
        let failure = may_have_failed.then(|| self.failure()).flatten();
        failure
            .iter()
            .filter(|_| self.configuration.job != Job::Check)
            .for_each(|found| self.announce_failure(found));
        let (id, kind) = self.breakpoints.describe_hit(stop.breakpoint);
        let reason = match stop.reason {
            StopReason::Fault
            | StopReason::ApiError
            | StopReason::Signal
            | StopReason::Unsupported => "exception",
            StopReason::Dump if failure.is_some() => "exception",
            StopReason::Dump => "dump",
            StopReason::Breakpoint => kind,
            StopReason::Step | StopReason::ThreadExited | StopReason::Replay => "step",
            StopReason::Interrupt | StopReason::Timeout | StopReason::Attached => "pause",
        };
        // Why a condition stopped here, or that another thread is shown, must not go unseen.
        if stop.reason == StopReason::ThreadExited
            || stop.reason == StopReason::Breakpoint && stop.detail.is_some()
        {
            self.client.print("console", &Report::Stopped(stop.clone()).text());
        }
        body["reason"] = reason.into();
        body["hitBreakpointIds"] = json!(id.map(|id| [id]));
        body["text"] = json!(failure.map(|found| found.summary).or(stop.detail.clone()));
        Some(body)
    }

    /// Explains the present stop, if something has failed.
    pub(super) fn failure(&self) -> Option<Diagnosis> {
        let found = self.session.as_ref()?.explain().or_log("a stop goes unexplained");
        found.filter(|found| found.cause != Cause::None)
    }

    pub(super) fn exception_info(&self) -> Result<Value> {
        let found = self.session()?.explain()?;
        if found.cause == Cause::None {
            return Err(Error::NoFailure);
        }
        let (cause, summary) = (json!(found.cause), found.summary.clone());
        let text = Report::Explain(Box::new(found)).worded(for_editors);
        // Clients show `stackTrace` below the description, so it has the rest of the answer.
        let rest = text.split_once('\n').map_or("", |(_, rest)| rest);
        let details = json!({"message": summary, "stackTrace": rest});
        Ok(
            json!({"exceptionId": cause, "description": summary, "breakMode": "always", "details": details}),
        )
    }
}
