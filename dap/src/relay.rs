//! Turns the engine's events into the protocol's.

use crate::client::{Client, lock};
use crate::inbox::Inbox;
use crate::log_message::LogMessage;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use warpdbg_debugger::report::{Exit, Report, printable};
use warpdbg_debugger::target::Event;

pub struct Relay {
    client: Arc<Client>,
    inbox: Arc<Inbox>,
    /// By the engine's breakpoint number.
    pub log_messages: Mutex<HashMap<u32, LogMessage>>,
    pub journey: Mutex<Journey>,
    /// The first bytes of a character that the program has not finished writing.
    unfinished: Mutex<Vec<u8>>,
}

/// What one command has done to the program. Stops are told only when it is over, since the
/// client asks about a stop at once.
#[derive(Default)]
pub struct Journey {
    pub is_free: bool,
    /// The response, which is due as soon as the program runs.
    pub response: Value,
    /// The client did not ask for this in a way that implies running.
    pub is_surprise: bool,
    pub moved: bool,
    pub exit: Option<Exit>,
}

impl Relay {
    pub fn new(client: Arc<Client>, inbox: Arc<Inbox>) -> Self {
        let (log_messages, journey, unfinished) = Default::default();
        Self { client, inbox, log_messages, journey, unfinished }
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
                let journey = &mut *lock(&self.journey);
                journey.moved = true;
                if std::mem::take(&mut journey.is_surprise) {
                    self.client.continued();
                }
                self.inbox.respond(Ok(journey.response.clone()));
                self.inbox.begin_run(journey.is_free);
            }
        }
    }

    fn report(&self, report: Report) {
        let text = match &report {
            Report::Stopped(_) => return lock(&self.journey).moved = true,
            Report::Exited(exit) => {
                lock(&self.journey).exit = Some(exit.clone());
                None
            }
            Report::Trace(trace) => lock(&self.log_messages)
                .get(&trace.breakpoint)
                .map(|message| printable(&message.fill(trace))),

            _ => None,
        };
        self.client
            .say("console", &text.unwrap_or_else(|| report.worded(crate::advice::for_editors)));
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
