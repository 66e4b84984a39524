//! Sends to the client, from any thread.

use crate::error::Result;
use crate::wire::{self, Request};
use serde_json::{Value, json};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpdbg_debugger::events::Signals;

/// A client has nowhere to put the error of one of these, so it is asked to show it.
const BUTTONS: [&str; 8] = [
    "continue",
    "next",
    "stepIn",
    "stepOut",
    "stepBack",
    "reverseContinue",
    "restart",
    "disassemble",
];

pub struct Client {
    /// With the last sequence number, under one lock so that numbers go out in order.
    output: Mutex<(Box<dyn Write + Send>, i64)>,
    signals: Signals,
}

impl Client {
    pub fn new(output: impl Write + Send + 'static, signals: Signals) -> Self {
        Self { output: Mutex::new((Box::new(output), 0)), signals }
    }

    pub fn respond(&self, request: &Request, result: Result<Value>) {
        let mut response = json!({
            "type": "response",
            "request_seq": request.seq,
            "command": request.command,
            "success": result.is_ok(),
        });
        response["body"] = result.unwrap_or_else(|error| {
            response["message"] = error.short().into();
            // `format` is a template, in which a brace of the text itself would be misread.
            let variables = json!({"_text": error.to_string()});
            let show = BUTTONS.contains(&&*request.command).then_some(true);
            json!({"error": {"id": 1, "format": "{_text}", "variables": variables, "showUser": show}})
        });
        self.send(response);
    }

    pub fn event(&self, event: &str, body: Value) {
        self.send(json!({"type": "event", "event": event, "body": body}));
    }

    pub fn request(&self, command: &str, arguments: Value) {
        self.send(json!({"type": "request", "command": command, "arguments": arguments}));
    }

    /// One line for the debug console.
    pub fn say(&self, category: &str, line: &str) {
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

/// The protocol's optional fields may be left out, but may not be null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Cleaning up after a panic still needs what the lock holds.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
