//! The requests that wait for the session, and the answers to those that cannot wait.

use crate::client::{Client, lock};
use crate::error::{Error, Result};
use crate::wire::{self, Incoming, Request};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use warpdbg_debugger::target::{ProgramInput, Signals};

pub const TICK: Duration = Duration::from_millis(50);
/// How long a request may take before progress is shown for it.
const PROGRESS_AFTER: Duration = Duration::from_millis(700);

pub enum Next {
    Request(Request),
    Timeout,
    Closed,
}

/// The queue between the thread that reads the client and the one that owns the session.
pub struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
    client: Arc<Client>,
    signals: Signals,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Request>,
    /// The request that the session has taken and not answered yet.
    current: Option<(Request, Instant)>,
    run: Option<Run>,
    closed: bool,
    shows_progress: bool,
    progress: Option<String>,
    progress_count: u64,
    /// The answer to `threads` while the program runs.
    threads: Vec<Value>,
    input: ProgramInput,
    /// Why the client turned down a request of ours.
    refusal: Option<String>,
}

/// The state of a command that has the program running.
#[derive(Default)]
pub struct Run {
    /// Whether the command can be stopped and continued with nothing lost, as a step cannot.
    pub is_resumable: bool,
    /// Whether the user has asked for a stop.
    pub paused: bool,
    /// Whether we have asked for a stop, to handle a request that needs the session.
    pub needs_session: bool,
}

fn ends_run(request: &Request) -> bool {
    matches!(&*request.command, "disconnect" | "terminate" | "restart")
}

impl Inbox {
    pub fn new(client: Arc<Client>, signals: Signals) -> Self {
        Self { state: Mutex::default(), arrived: Condvar::new(), client, signals }
    }

    pub fn fill_from(&self, mut input: impl BufRead) {
        let complain = |error: &dyn std::error::Error| {
            self.client.print("important", &format!("warpdbg cannot read a message: {error}"));
        };
        while let Ok(Some(body)) = wire::read(&mut input).inspect_err(|error| complain(error)) {
            match serde_json::from_slice(&body) {
                Ok(Incoming::Request(request)) => self.receive(request),
                Ok(Incoming::Response { success: true, .. }) => {}
                Ok(Incoming::Response { message, .. }) => {
                    lock(&self.state).refusal = Some(message.unwrap_or("it refused".to_owned()));
                }
                Err(error) => complain(&error),
            }
        }
        lock(&self.state).closed = true;
        self.arrived.notify_one();
    }

    fn receive(&self, request: Request) {
        let state = &mut *lock(&self.state);
        if request.command == "cancel" {
            self.cancel(state, &request.arguments);
            return self.client.respond(&request, Ok(Value::Null));
        }
        state.queue.push_back(request);
        self.answer_during_run(state);
        self.arrived.notify_one();
    }

    fn cancel(&self, state: &mut State, which: &Value) {
        let is_named = |request: &Request| which["requestId"] == request.seq;
        let waiting = state.queue.iter().position(is_named);
        if let Some(request) = waiting.and_then(|index| state.queue.remove(index)) {
            self.client.respond(&request, Err(Error::CANCELLED));
        }
        let is_current = state.current.as_ref().is_some_and(|(request, _)| is_named(request));
        if is_current || state.progress.as_deref().is_some_and(|id| which["progressId"] == id) {
            state.run.iter_mut().for_each(|run| run.paused = true);
            self.signals.interrupt.raise();
        }
    }

    /// Answers the waiting requests while the program runs, which may be for ever. Those that need
    /// the session stay in the queue, and the program is interrupted for them.
    fn answer_during_run(&self, state: &mut State) {
        let State { run: Some(run), queue, threads, input, .. } = state else { return };
        queue.retain(|request| {
            let typed = request.arguments["expression"].as_str();
            let answer = match (&*request.command, typed.and_then(|t| t.strip_prefix("input "))) {
                ("pause", _) => {
                    run.paused = true;
                    Ok(Value::Null)
                }
                ("threads", _) => Ok(json!({"threads": threads})),
                ("evaluate", Some(line)) if request.arguments["context"] == "repl" => {
                    input.send(format!("{line}\n").as_bytes());
                    Ok(json!({"result": "", "variablesReference": 0}))
                }
                (command, _) if ends_run(request) || command.ends_with("Breakpoints") => {
                    run.needs_session |= run.is_resumable || ends_run(request);
                    return true;
                }
                ("evaluate", None) if request.arguments["context"] == "repl" => {
                    Err(Error::RunningPrompt)
                }
                _ => Err(Error::Running),
            };
            self.client.respond(request, answer);
            false
        });
        if run.paused || run.needs_session {
            self.signals.interrupt.raise();
        }
    }

    /// Shows progress for slow work, and cuts it short if the client wants to leave.
    pub fn tick(&self) {
        let state = &mut *lock(&self.state);
        let slow = state.current.as_ref().filter(|(_, since)| since.elapsed() > PROGRESS_AFTER);
        // The interrupt is raised at each tick, since the engine lowers it when it gives up.
        let leaving = state.closed || state.queue.iter().any(ends_run);
        if self.signals.shutdown.is_raised() || leaving && (slow.is_some() || state.run.is_some()) {
            self.signals.interrupt.raise();
        }
        if let Some((request, _)) = slow.filter(|_| state.progress.is_none()) {
            let message = format!("working on {}", request.command);
            self.show_progress(state, &message);
        }
    }

    pub fn progress(&self, message: &str) {
        self.show_progress(&mut lock(&self.state), message);
    }

    fn show_progress(&self, state: &mut State, message: &str) {
        if let Some(id) = &state.progress {
            self.client.event("progressUpdate", json!({"progressId": id, "message": message}));
        } else if state.shows_progress {
            state.progress_count += 1;
            let body = json!({
                "progressId": state.progress.insert(state.progress_count.to_string()),
                "requestId": state.current.as_ref().map(|(request, _)| request.seq),
                "title": "warpdbg",
                "message": message,
                "cancellable": true,
            });
            self.client.event("progressStart", body);
        }
    }

    fn end_progress(&self, state: &mut State) {
        if let Some(id) = state.progress.take() {
            self.client.event("progressEnd", json!({"progressId": id}));
        }
    }

    pub fn next(&self, timeout: Duration) -> Next {
        let is_empty = |state: &mut State| state.queue.is_empty() && !state.closed;
        let waited = self.arrived.wait_timeout_while(lock(&self.state), timeout, is_empty);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        self.end_progress(&mut state);
        // An interrupt that came too late must not hit the next request.
        self.signals.interrupt.take();
        if self.signals.shutdown.is_raised() {
            return Next::Closed;
        }
        match state.queue.pop_front() {
            Some(request) => {
                state.current = Some((request.clone(), Instant::now()));
                Next::Request(request)
            }
            None if state.closed => Next::Closed,
            None => Next::Timeout,
        }
    }

    /// Answers the current request. Returns false if it had been answered already.
    pub fn respond(&self, result: Result<Value>) -> bool {
        let state = &mut *lock(&self.state);
        self.end_progress(state);
        state.current.take().map(|(request, _)| self.client.respond(&request, result)).is_some()
    }

    pub fn begin_run(&self, is_resumable: bool) {
        let state = &mut *lock(&self.state);
        state.run.get_or_insert_default().is_resumable = is_resumable;
        self.answer_during_run(state);
    }

    pub fn end_run(&self) -> Run {
        let state = &mut *lock(&self.state);
        self.signals.interrupt.take();
        state.run.take().unwrap_or_default()
    }

    pub fn allow_progress(&self, allowed: bool) {
        lock(&self.state).shows_progress = allowed;
    }

    pub fn set_threads(&self, threads: Vec<Value>) {
        lock(&self.state).threads = threads;
    }

    pub fn set_input(&self, input: ProgramInput) {
        lock(&self.state).input = input;
    }

    pub fn take_refusal(&self) -> Option<String> {
        lock(&self.state).refusal.take()
    }
}
