//! Turns the engine's events into the protocol's.

use crate::advice::for_editors;
use crate::client::{Client, lock};
use crate::inbox::Inbox;
use crate::log_message::LogMessage;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use warpdbg_debugger::report::{Exit, Report, printable};
use warpdbg_debugger::target::Event;

/// Listens to the session, and passes its events on to the client.
pub struct Relay {
    client: Arc<Client>,
    inbox: Arc<Inbox>,
    /// The messages of log points, by the session's breakpoint number.
    pub log_messages: Mutex<HashMap<u32, LogMessage>>,
    pub execution: Mutex<Execution>,
    /// The first bytes of a character that the program has not finished writing.
    unfinished: Mutex<Vec<u8>>,
}

/// What one command has done to the program. Stops are told only when it is over, since the
/// client asks about a stop at once.
#[derive(Default)]
pub struct Execution {
    pub is_resumable: bool,
    /// The response, which is due as soon as the program runs.
    pub response: Value,
    /// Whether the client needs a `continued` event, since its request did not imply running.
    pub needs_continued: bool,
    pub moved: bool,
    pub exit: Option<Exit>,
    /// Whether the session is to end unless this leaves it stopped.
    pub is_job: bool,
    /// The answers that have places for the editor's lists.
    pub answers: Vec<Report>,
}

impl Relay {
    pub fn new(client: Arc<Client>, inbox: Arc<Inbox>) -> Self {
        let (log_messages, execution, unfinished) = Default::default();
        Self { client, inbox, log_messages, execution, unfinished }
    }

    pub fn pass(&self, event: Event) {
        match event {
            Event::Report(report) => self.report(*report),
            Event::Progress(message) => self.inbox.progress(&message),
            Event::Output(bytes) => {
                let text = printable(&whole_characters(&mut lock(&self.unfinished), &bytes));
                self.client.event("output", json!({"category": "stdout", "output": text}));
            }
            Event::Running => {
                let execution = &mut *lock(&self.execution);
                execution.moved = true;
                if std::mem::take(&mut execution.needs_continued) {
                    self.client.continued();
                }
                self.inbox.respond(Ok(execution.response.clone()));
                self.inbox.begin_run(execution.is_resumable);
            }
        }
    }

    fn report(&self, report: Report) {
        let text = match &report {
            Report::Stopped(_) => return lock(&self.execution).moved = true,
            Report::Exited(exit) => {
                lock(&self.execution).exit = Some(exit.clone());
                None
            }
            Report::Trace(trace) => {
                lock(&self.log_messages).get(&trace.breakpoint).map(|message| message.fill(trace))
            }
            _ => None,
        };
        let text = text.map_or_else(|| report.worded(for_editors), |text| printable(&text));
        self.client.print("console", &text);
        if matches!(report, Report::Check(_) | Report::Explain(_) | Report::Origin(_)) {
            lock(&self.execution).answers.push(report);
        }
    }
}

fn whole_characters(unfinished: &mut Vec<u8>, bytes: &[u8]) -> String {
    unfinished.extend(bytes);
    let tail = unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let may_go_on = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    let rest = unfinished.split_off(unfinished.len() - if may_go_on { tail.len() } else { 0 });
    String::from_utf8_lossy(&std::mem::replace(unfinished, rest)).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_survives_being_split_between_reads() {
        let mut unfinished = Vec::new();
        assert_eq!(super::whole_characters(&mut unfinished, b"a\xe2\x82"), "a");
        assert_eq!(super::whole_characters(&mut unfinished, b"\xac\xff"), "€\u{fffd}");
        assert!(unfinished.is_empty());
    }
}
