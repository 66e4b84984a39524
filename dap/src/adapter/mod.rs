//! Owns the session, and hands each request to its topic.

mod breakpoints;
mod buffers;
mod console;
mod data_breakpoints;
mod execution;
mod inline_values;
mod jobs;
mod lifecycle;
mod memory;
mod problems;
mod references;
mod stack;
mod threads;
mod variables;
mod warp;

use crate::client::Client;
use crate::configuration::Configuration;
use crate::error::{Error, Result};
use crate::inbox::{Inbox, Next};
use crate::relay::Relay;
use crate::terminal::Terminal;
use crate::wire::Request;
use breakpoints::List;
use references::References;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use warpdbg_debugger::command::LineReader;
use warpdbg_debugger::inspect::{Inspector, Viewpoint};
use warpdbg_debugger::report::Site;
use warpdbg_debugger::target::Interrupt;
use warpdbg_debugger::{Focus, Options, Session};

/// After this much quiet, the client has asked all that it wants to know about a stop.
const IDLE_AFTER: Duration = Duration::from_millis(250);

/// The state of the server: one session, and all that the client has been told about it.
pub struct Adapter {
    client: Arc<Client>,
    inbox: Arc<Inbox>,
    relay: Arc<Relay>,
    interrupt: Interrupt,
    /// The options from the command line.
    options: Options,
    client_info: lifecycle::ClientInfo,
    configuration: Configuration,
    session: Option<Session>,
    /// The folder that holds the code and the arguments of a lone kernel.
    kernel_folder: Option<tempfile::TempDir>,
    terminal: Option<Terminal>,
    phase: Phase,
    breakpoints: breakpoints::Breakpoints,
    console: LineReader,
    /// The id of the client's frame, and the level that the console has gone to from there.
    console_frame: Option<(i64, usize)>,
    /// The one GPU thread that is listed. It stays while a host thread is in focus.
    gpu: Option<Focus>,
    /// The thread that this stop is about.
    stopped: Option<Focus>,
    frames: References<Viewpoint>,
    nodes: References<variables::Node>,
    /// The files that came inside a recording. References to them outlive stops.
    embedded: Vec<Site>,
    /// How many stops the client has been told of.
    stops: u64,
    buffers: buffers::Buffers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Configuring,
    Debugging,
    /// The client takes the program to be running, but we have stopped it to change breakpoints.
    Suspended,
    Terminated,
    Disconnected,
}

impl Adapter {
    pub fn new(
        client: Arc<Client>,
        inbox: Arc<Inbox>,
        options: Options,
        interrupt: Interrupt,
    ) -> Self {
        Self {
            relay: Arc::new(Relay::new(client.clone(), inbox.clone())),
            client,
            inbox,
            interrupt,
            options,
            client_info: Default::default(),
            configuration: Default::default(),
            session: None,
            kernel_folder: None,
            terminal: None,
            phase: Phase::Configuring,
            breakpoints: Default::default(),
            console: Default::default(),
            console_frame: None,
            gpu: None,
            stopped: None,
            frames: References::new("frame"),
            nodes: References::new("variable reference"),
            embedded: Vec::new(),
            stops: 0,
            buffers: Default::default(),
        }
    }

    pub fn run(mut self) {
        let mut has_idled = false;
        while self.phase != Phase::Disconnected {
            let is_suspended = self.phase == Phase::Suspended;
            match self.inbox.next(if is_suspended { Duration::ZERO } else { IDLE_AFTER }) {
                Next::Request(request) => {
                    let result = self.handle(&request);
                    self.respond(result);
                    has_idled = false;
                }
                Next::Timeout if is_suspended => {
                    let result = self.run_command("continue", Value::Null);
                    self.respond(result);
                }
                Next::Timeout if !has_idled => {
                    self.session.iter_mut().for_each(|session| session.control.idle());
                    has_idled = true;
                }
                Next::Timeout => {}
                Next::Closed => break,
            }
        }
    }

    /// Answers the current request. A handler that has events to send after its response has
    /// answered by itself, and an error after that can only be shown in the console.
    fn respond(&self, result: Result<Value>) {
        let problem = result.as_ref().err().map(ToString::to_string);
        if let (false, Some(problem)) = (self.inbox.respond(result), problem) {
            self.client.print("important", &problem);
        }
    }

    /// Handles a request, and returns the body of its response.
    fn handle(&mut self, request: &Request) -> Result<Value> {
        match &*request.command {
            "initialize" => self.initialize(request.parse()?),
            "launch" => self.launch(request.parse()?, false),
            "attach" => self.launch(request.parse()?, true),
            "configurationDone" => self.configuration_done(),
            "restart" => self.restart(request.argument("arguments")?),
            "terminate" => self.terminate(),
            "disconnect" => self.disconnect(request.argument("terminateDebuggee")?),

            "setBreakpoints" => self.set_source_breakpoints(request.parse()?),
            "setFunctionBreakpoints" => self.replace(List::Functions, request.parse()?),
            "setInstructionBreakpoints" => self.replace(List::Instructions, request.parse()?),
            "dataBreakpointInfo" => self.data_breakpoint_info(request.parse()?),
            "setDataBreakpoints" => self.set_data_breakpoints(request.parse()?),
            "setExceptionBreakpoints" => {
                self.set_exception_breakpoints(request.argument("filters")?)
            }

            "continue" => self.go_on(),
            "reverseContinue" => self.run_command("reverse-continue", Value::Null),
            "next" => self.step(request.parse()?, "next", "stepi"),
            "stepIn" => self.step(request.parse()?, "step", "stepi"),
            "stepOut" => self.step(request.parse()?, "finish", "finish"),
            "stepBack" => self.step(request.parse()?, "reverse-next", "reverse-stepi"),
            "pause" => self.pause(),
            "exceptionInfo" => self.exception_info(),

            "threads" => self.threads(),
            "warpdbg/focus" => self.focus(request.argument("to")?),
            "stackTrace" => self.stack_trace(request.parse()?),
            "source" => self.source_text(request.argument("sourceReference")?),

            "scopes" => self.scopes(request.argument("frameId")?),
            "variables" => self.variables(request.parse()?),
            "setVariable" => self.set_variable(request.parse()?),
            "warpdbg/inlineValues" => self.inline_values(request.argument("frameId")?),
            "warpdbg/warp" => self.warp_view(request.argument("frameId")?),
            "warpdbg/buffer" => self.read_buffer(request.parse()?),
            "warpdbg/bufferPart" => self.buffers.part(request.parse()?),
            "warpdbg/bufferMark" => self.buffers.next_mark(request.parse()?),
            "warpdbg/bufferClosed" => Ok(self.buffers.close(request.argument("view")?)),
            "evaluate" => self.evaluate(request.parse()?),
            "warpdbg/command" => {
                self.command(request.argument("line")?, request.argument("frameId")?)
            }
            "completions" => self.completions(request.parse()?),
            "readMemory" => self.read_memory(request.parse()?),
            "disassemble" => self.disassemble(request.parse()?),
            other => Err(Error::UnknownRequest(other.to_owned())),
        }
    }

    fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or(Error::NoSession)
    }

    fn inspect(&self) -> Result<Inspector<'_>> {
        Ok(self.session()?.inspect())
    }

    fn session_mut(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or(Error::NoSession)
    }
}
