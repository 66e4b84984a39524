//! The requests that open and close a session, from `initialize` to `disconnect`.

use super::{Adapter, Phase};
use crate::advice::for_editors;
use crate::configuration::{Configuration, Console, Job};
use crate::error::{Error, Result};
use crate::terminal::Terminal;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Context;
use warpdbg_debugger::{Debuggee, Session, files};
use warpdbg_kernels::Prepared;

/// What the client says about itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientInfo {
    lines_start_at1: Option<bool>,
    columns_start_at1: Option<bool>,
    #[serde(rename = "clientID")]
    client_id: String,
    path_format: Option<String>,
    supports_run_in_terminal_request: bool,
    supports_progress_reporting: bool,
    pub supports_invalidated_event: bool,
    pub supports_memory_references: bool,
}

impl ClientInfo {
    pub fn line_to_client(&self, line: u32) -> u32 {
        line.saturating_sub((self.lines_start_at1 == Some(false)).into())
    }

    pub fn line_from_client(&self, line: u32) -> u32 {
        line.saturating_add((self.lines_start_at1 == Some(false)).into())
    }

    /// Returns the column at which a completion starts. VS Code always counts this one from 0.
    pub fn completion_start(&self, units_before: usize) -> usize {
        units_before + if self.client_id == "vscode" { 0 } else { self.first_column() }
    }

    pub fn first_column(&self) -> usize {
        self.columns_start_at1.unwrap_or(true).into()
    }
}

impl Adapter {
    pub(super) fn initialize(&mut self, client_info: ClientInfo) -> Result<Value> {
        if let Some(format) = client_info.path_format.clone().filter(|format| format != "path") {
            return Err(Error::PathFormat(format));
        }
        self.inbox.allow_progress(client_info.supports_progress_reporting);
        self.client_info = client_info;
        Ok(json!({
            "supportsConfigurationDoneRequest": true,
            "supportsFunctionBreakpoints": true,
            "supportsInstructionBreakpoints": true,
            "supportsDataBreakpoints": true,
            "supportsConditionalBreakpoints": true,
            "supportsHitConditionalBreakpoints": true,
            "supportsLogPoints": true,
            "exceptionBreakpointFilters": [{
                "filter": super::breakpoints::API_FILTER,
                "label": "CUDA API errors",
                "description": "Stop when a CUDA call returns an error",
            }],
            "supportsExceptionInfoRequest": true,
            "supportsSteppingGranularity": true,
            "supportsEvaluateForHovers": true,
            "supportsCompletionsRequest": true,
            "supportsReadMemoryRequest": true,
            "supportsDisassembleRequest": true,
            "supportsCancelRequest": true,
            "supportsRestartRequest": true,
            "supportsTerminateRequest": true,
            "supportTerminateDebuggee": true,
        }))
    }

    pub(super) fn launch(&mut self, mut given: Configuration, attaches: bool) -> Result<Value> {
        if self.session.is_some() {
            return Err(Error::SecondSession);
        }
        given.attaches = attaches;
        self.open(given)?;
        self.inbox.respond(Ok(Value::Null));
        // This event is sent only now, since breakpoints need a session to be checked against.
        self.client.event("initialized", Value::Null);
        Ok(Value::Null)
    }

    fn open(&mut self, configuration: Configuration) -> Result<()> {
        let folder = configuration.folder().to_owned();
        let opened = self.open_session(configuration);
        self.announce_compile_errors(opened.as_ref().err(), &folder);
        opened
    }

    fn open_session(&mut self, configuration: Configuration) -> Result<()> {
        let options = configuration.options(self.options.clone());
        let folder = configuration.is_kernel().then(files::private_folder).transpose()?;
        let relay = self.relay.clone();
        let listener = Arc::new(move |event| relay.pass(event));
        let mut target = match &folder {
            Some(folder) => {
                let context =
                    Context::new(options.clone(), listener.clone(), self.interrupt.clone());
                self.announce_kernel(configuration.kernel_run()?.prepare(folder.path(), &context)?)
            }
            None => configuration.target()?,
        };
        if let Debuggee::Program(launch) = &mut target {
            launch.terminal = self.terminal_for(configuration.console)?;
        }
        let capabilities = json!({
            "supportsStepBack": !matches!(target, Debuggee::Dump(_)) || configuration.twin().is_some(),
            "supportsSetVariable": target.can_start() || matches!(target, Debuggee::Process(_)),
        });
        let mut session = Session::open(target, options, listener, self.interrupt.clone())?;
        // A twin that was chosen in the last session stays, unless the attribute has changed.
        let last =
            self.session.as_ref().filter(|_| configuration.twin() == self.configuration.twin());
        let twin = last.and_then(Session::twin).or(configuration.twin());
        twin.map_or(Ok(()), |twin| session.diagnose().set_twin(&twin))?;
        for line in &configuration.init_commands {
            match session.control.raw_gdb(line) {
                Ok(printed) if printed.is_empty() => {}
                Ok(printed) => self.client.print("console", &Report::message(printed).text()),
                Err(error) => self.client.print("important", &format!("`{line}`: {error}")),
            }
        }
        self.inbox.set_input(session.context().input.clone());
        self.client.event("capabilities", json!({"capabilities": capabilities}));
        (self.session, self.configuration, self.kernel_folder) =
            (Some(session), configuration, folder);
        Ok(())
    }

    fn announce_kernel(&self, Prepared { target, note, warnings }: Prepared) -> Debuggee {
        note.iter().for_each(|note| self.client.print("console", &Report::message(note).text()));
        for warning in warnings {
            self.client.print("important", &Report::warning(warning).worded(for_editors));
        }
        target
    }

    fn terminal_for(&mut self, console: Console) -> Result<Option<std::path::PathBuf>> {
        if console == Console::Internal || !self.client_info.supports_run_in_terminal_request {
            self.terminal = None;
        } else if self.terminal.as_ref().is_none_or(|terminal| !terminal.path.exists()) {
            let kind = if console == Console::External { "external" } else { "integrated" };
            self.terminal = Some(Terminal::open(kind, &self.client, &self.inbox, &self.interrupt)?);
        }
        Ok(self.terminal.as_ref().map(|terminal| terminal.path.clone()))
    }

    pub(super) fn configuration_done(&mut self) -> Result<Value> {
        self.session()?;
        if self.phase == Phase::Configuring { self.start() } else { Ok(Value::Null) }
    }

    fn start(&mut self) -> Result<Value> {
        self.phase = Phase::Debugging;
        self.inbox.respond(Ok(Value::Null));
        match self.configuration.job {
            Job::Check => return self.start_check(),
            Job::Explain => return self.start_explain(),
            Job::Debug => self.set_configured_stops()?,
        }
        self.await_data_breakpoints();
        let session = self.session()?;
        // A capture stands at its entry already.
        if session.control.debuggee().can_start() && session.control.stop().is_none() {
            let name = match session.control.debuggee() {
                Debuggee::Program(launch) if !launch.is_lone_kernel => {
                    launch.program.to_string_lossy()
                }
                _ => self.configuration.kernel.as_str().into(),
            };
            self.client.event("process", json!({"name": name, "startMethod": "launch"}));
            // A client needs some thread to ask for a pause.
            self.inbox.set_threads(vec![json!({"id": 1, "name": "Host 1"})]);
            return self.run_command("run", Value::Null);
        }
        self.print_failure();
        if session.control.stop().is_none() {
            self.client.print("important", "No kernel was running, so there is nothing to show.");
            self.announce_end();
        }
        self.arm_data_breakpoints();
        self.announce_breakpoints();
        self.announce_stop();
        Ok(Value::Null)
    }

    /// Opens the target afresh, since the program and its attributes may both have changed.
    pub(super) fn restart(&mut self, changed: Option<Configuration>) -> Result<Value> {
        self.session()?;
        let mut configuration = changed.unwrap_or_else(|| self.configuration.clone());
        configuration.attaches = self.configuration.attaches;
        // A process takes one debugger at a time. Other sessions stay until the new one is open.
        self.session.take_if(|_| configuration.attaches);
        if let Err(error) = self.open(configuration) {
            // VS Code stops listening to a server that fails this request, but keeps it on screen.
            self.client.print("important", &format!("Not restarted: {error}"));
            self.client.end_stop();
            self.inbox.respond(Ok(Value::Null));
            match (&self.session, self.phase) {
                (None, _) => self.announce_end(),
                (_, Phase::Suspended) => {}
                _ => self.announce_focus(),
            }
            return Ok(Value::Null);
        }
        self.phase = Phase::Debugging;
        self.forget_stop();
        self.restore_breakpoints();
        self.client.continued();
        self.start()
    }

    pub(super) fn terminate(&mut self) -> Result<Value> {
        self.close(Some(true));
        self.inbox.respond(Ok(Value::Null));
        self.announce_end();
        Ok(Value::Null)
    }

    pub(super) fn disconnect(&mut self, kill: Option<bool>) -> Result<Value> {
        self.close(kill);
        (self.session, self.terminal, self.phase) = (None, None, Phase::Disconnected);
        Ok(Value::Null)
    }

    /// Kills the process or detaches from it, if the client has said which. Otherwise a session
    /// kills what it started, and detaches from the rest.
    fn close(&mut self, kill: Option<bool>) {
        if let Some((session, kill)) = self.session.as_mut().zip(kill) {
            // This fails if there is no process, which is as good.
            session.control.release(kill).ok();
        }
    }
}
