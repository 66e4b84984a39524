//! Sends to the client, from any thread.

use crate::error::Result;
use crate::wire::{self, Request};
use serde_json::{Value, json};
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpdbg_debugger::target::Signals;

/// The requests after whose success the client takes the program to be running.
const MOVES: [&str; 6] = ["continue", "next", "stepIn", "stepOut", "stepBack", "reverseContinue"];
/// The requests, besides [`MOVES`], whose errors a client shows only if it is asked to.
const BUTTONS: [&str; 2] = ["restart", "disassemble"];

/// The sending half of the connection.
pub struct Client {
    /// The stream and the last sequence number, under one lock so that numbers go out in order.
    output: Mutex<(Box<dyn Write + Send>, i64)>,
    signals: Signals,
    /// Whether the client has heard of a stop, and of nothing that would end it.
    shows_stop: AtomicBool,
}

impl Client {
    pub fn new(output: impl Write + Send + 'static, signals: Signals) -> Self {
        Self { output: Mutex::new((Box::new(output), 0)), signals, shows_stop: false.into() }
    }

    pub fn respond(&self, request: &Request, result: Result<Value>) {
        let is_move = MOVES.contains(&&*request.command);
        self.shows_stop.fetch_and(!(is_move && result.is_ok()), Relaxed);
        let mut response = json!({
            "type": "response",
            "request_seq": request.seq,
            "command": request.command,
            "success": result.is_ok(),
        });
        response["body"] = result.unwrap_or_else(|error| {
            response["message"] = error.short().into();
            // `format` is a template, in which a brace of the text itself would be misread.
            let variables = json!({"text": error.to_string()});
            let show = (is_move || BUTTONS.contains(&&*request.command)).then_some(true);
            json!({"error": {"id": 1, "format": "{text}", "variables": variables, "showUser": show}})
        });
        self.send(response);
    }

    pub fn event(&self, event: &str, body: Value) {
        self.send(json!({"type": "event", "event": event, "body": body}));
    }

    pub fn continued(&self) {
        self.shows_stop.store(false, Relaxed);
        self.event("continued", json!({"threadId": 1, "allThreadsContinued": true}));
    }

    /// Tells the client that a stop is over, since VS Code keeps its label until then. Some
    /// response must come between this and the next stop, or VS Code drops the new label too.
    pub fn end_stop(&self) {
        if self.shows_stop.load(Relaxed) {
            self.continued();
        }
    }

    pub fn stopped(&self, body: Value) {
        self.end_stop();
        self.shows_stop.store(true, Relaxed);
        self.event("stopped", body);
    }

    pub fn request(&self, command: &str, arguments: Value) {
        self.send(json!({"type": "request", "command": command, "arguments": arguments}));
    }

    /// Writes one line to the debug console.
    pub fn print(&self, category: &str, line: &str) {
        self.event("output", json!({"category": category, "output": format!("{line}\n")}));
    }

    fn send(&self, mut message: Value) {
        drop_nulls(&mut message);
        let (output, seq) = &mut *lock(&self.output);
        *seq += 1;
        message["seq"] = (*seq).into();
        if wire::write(output, &message).is_err() {
            self.signals.shut_down();
        }
    }
}

/// Removes null fields. The protocol's optional fields may be left out, but may not be null. Only
/// `dataId` is required, and can be null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| !field.is_null() || name == "dataId");
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Locks a mutex even if it is poisoned, since cleaning up after a panic needs what it holds.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
