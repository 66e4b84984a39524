//! The client sends whole lists of breakpoints; the engine adds and deletes them one by one.

use super::Adapter;
use super::data_breakpoints::Home;
use super::memory::code_address;
use crate::client::lock;
use crate::configuration::OnApiError;
use crate::error::{Error, Result};
use crate::log_message::LogMessage;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use warpdbg_debugger::command::{break_request, take_launch};
use warpdbg_debugger::control::{BreakRequest, HitAction};
use warpdbg_debugger::report::BreakpointInfo;
use warpdbg_debugger::target::Location;

pub const API_FILTER: &str = "api";

/// The client's breakpoints, each tied to one of the session's.
#[derive(Default)]
pub struct Breakpoints {
    entries: Vec<Entry>,
    last_id: u32,
    /// The session's number for the breakpoint of `stopAtEntry`.
    entry: Option<u32>,
    catch_api_errors: bool,
}

struct Entry {
    /// The id that the client knows. The session's numbers change on a restart.
    id: u32,
    list: List,
    spec: BreakpointSpec,
    /// The session's number for the breakpoint, or why it could not be set.
    number: Result<u32>,
    /// Why the breakpoint can never be hit, though it is set.
    never_hit: Option<String>,
    /// The state of the breakpoint that the client was last sent.
    last_sent: Value,
    /// Where a data breakpoint was set, and the session's breakpoint that leads back there after a restart.
    home: Option<Home>,
    reminder: Option<u32>,
}

impl Entry {
    fn is_waiting(&self) -> bool {
        matches!(self.number, Err(Error::AwaitsThread))
    }
}

/// A list of breakpoints. Each request replaces one whole list.
#[derive(Clone, PartialEq)]
pub enum List {
    /// A source file, with its reference if it comes out of a recording. An editor also sends the
    /// breakpoints that were set in that file in an earlier session, and they are another list.
    File(String, Option<i64>),
    Functions,
    Instructions,
    Data,
}

/// A breakpoint as the client asks for it, with the fields of all four kinds.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BreakpointSpec {
    line: Option<u32>,
    name: String,
    instruction_reference: String,
    offset: i64,
    data_id: String,
    access_type: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
    log_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SetBreakpoints {
    source: Source,
    breakpoints: Vec<BreakpointSpec>,
}

#[derive(Clone, Default, Deserialize)]
struct Source {
    path: Option<String>,
    name: Option<String>,
    #[serde(rename = "sourceReference")]
    reference: Option<i64>,
}

impl Breakpoints {
    /// Returns the client's id for a breakpoint of the session, and the reason for stopping there.
    pub fn describe_hit(&self, number: Option<u32>) -> (Option<u32>, &'static str) {
        let is_hit =
            |entry: &&Entry| number.is_some() && entry.number.as_ref().ok() == number.as_ref();
        let entry = self.entries.iter().find(is_hit);
        let reason = match entry.map(|entry| &entry.list) {
            Some(List::Functions) => "function breakpoint",
            Some(List::Instructions) => "instruction breakpoint",
            Some(List::Data) => "data breakpoint",
            None if number.is_some() && number == self.entry => "entry",
            _ => "breakpoint",
        };
        (entry.map(|entry| entry.id), reason)
    }
}

impl Adapter {
    pub(super) fn set_source_breakpoints(&mut self, set: SetBreakpoints) -> Result<Value> {
        let Source { path, name, reference } = set.source.clone();
        // For a file out of a recording, a client makes up a path of its own.
        let file = path.filter(|_| reference.unwrap_or(0) == 0).or(name);
        let file = file.filter(|file| !file.is_empty()).ok_or(Error::NoLine)?;
        self.replace(List::File(file, reference.filter(|&id| id > 0)), set)
    }

    pub(super) fn set_data_breakpoints(&mut self, set: SetBreakpoints) -> Result<Value> {
        let was_in_rerun = self.session()?.control.is_in_rerun();
        let answer = self.replace(List::Data, set)?;
        let has_moved = self.session()?.control.is_in_rerun() != was_in_rerun;
        if !has_moved {
            return Ok(answer);
        }
        self.client.end_stop();
        self.inbox.respond(Ok(answer));
        self.announce_stop();
        Ok(Value::Null)
    }

    /// After a restart, has the program stop where each data breakpoint was set.
    pub(super) fn await_data_breakpoints(&mut self) {
        let (Some(session), entries) = (&mut self.session, &mut self.breakpoints.entries) else {
            return;
        };
        for entry in entries.iter_mut().filter(|entry| entry.is_waiting()) {
            let reminder =
                entry.home.as_ref().map(|home| session.control.add_breakpoint(home.reminder()));
            entry.reminder = reminder.and_then(|set| Some(set.ok()?.number));
        }
    }

    /// Sets the data breakpoints that wait for the thread in focus. Returns whether the program has
    /// stopped only for that.
    pub(super) fn arm_data_breakpoints(&mut self) -> bool {
        if !self.breakpoints.entries.iter().any(Entry::is_waiting) {
            return false;
        }
        let (mut entries, here) = (std::mem::take(&mut self.breakpoints.entries), self.home());
        let hit = self.session.as_ref().and_then(|session| session.control.stop()?.breakpoint);
        let is_reminder = hit.is_some() && entries.iter().any(|entry| entry.reminder == hit);
        let is_due = |entry: &&mut Entry| {
            entry.is_waiting()
                && entry
                    .home
                    .as_ref()
                    .zip(here.as_ref())
                    .is_some_and(|(home, here)| home.is_near(here))
        };
        for entry in entries.iter_mut().filter(is_due) {
            // The watched variable may come into scope only further on.
            let Ok(number) = self.insert(&entry.list, &entry.spec) else { continue };
            entry.number = Ok(number);
            if let Some((session, reminder)) = self.session.as_mut().zip(entry.reminder.take()) {
                // One that has been hit is gone already.
                session.control.delete_breakpoint(reminder).ok();
            }
        }
        self.breakpoints.entries = entries;
        is_reminder
    }

    pub(super) fn set_exception_breakpoints(&mut self, filters: Vec<String>) -> Result<Value> {
        self.breakpoints.catch_api_errors = filters.iter().any(|name| name == API_FILTER);
        self.catch_api_errors().map(|()| Value::Null)
    }

    fn catch_api_errors(&mut self) -> Result<()> {
        let on = self.breakpoints.catch_api_errors
            || self.configuration.on_api_error == OnApiError::Stop;
        let on = on && !self.configuration.no_debug;
        Ok(self.session_mut()?.control.catch_api_errors(on)?)
    }

    /// Sets the breakpoints that launch attributes ask for.
    pub(super) fn set_configured_stops(&mut self) -> Result<()> {
        let (attributes, target) = (self.configuration.clone(), self.session()?.control.debuggee());
        let is_program = target.can_start();
        self.breakpoints.entry = None;
        if attributes.no_debug || !(is_program || attributes.attaches) {
            return Ok(());
        }
        if attributes.stop_at_entry && is_program {
            let main = Location::Function("main".to_owned());
            let entry =
                BreakRequest::at(if attributes.is_kernel() { Location::Launch } else { main });
            let once = BreakRequest { action: HitAction::StopOnce, ..entry };
            self.breakpoints.entry = Some(self.session_mut()?.control.add_breakpoint(once)?.number);
        }
        if attributes.break_on_launch {
            self.session_mut()?.control.add_breakpoint(BreakRequest::at(Location::Launch))?;
        }
        self.catch_api_errors()
    }

    /// Replaces one list of breakpoints. One that has not changed stays, and keeps its hit count.
    pub(super) fn replace(&mut self, list: List, set: SetBreakpoints) -> Result<Value> {
        self.session()?;
        let mut old: Vec<_> =
            self.breakpoints.entries.extract_if(.., |entry| entry.list == list).collect();
        let mut answers = Vec::new();
        for spec in set.breakpoints {
            let kept = old.iter().position(|entry| {
                entry.spec == spec && (entry.number.is_ok() || entry.is_waiting())
            });
            let mut entry = kept.map(|index| old.swap_remove(index)).unwrap_or_else(|| {
                self.breakpoints.last_id += 1;
                let (id, number) = (self.breakpoints.last_id, self.insert(&list, &spec));
                let never_hit = self.why_never_hit(&number);
                let home = (list == List::Data && number.is_ok()).then(|| self.home()).flatten();
                Entry {
                    id,
                    list: list.clone(),
                    spec,
                    never_hit,
                    number,
                    last_sent: Value::Null,
                    home,
                    reminder: None,
                }
            });
            entry.last_sent = self.describe(&mut entry, &self.engine_breakpoints());
            answers.push(entry.last_sent.clone());
            self.breakpoints.entries.push(entry);
        }
        for number in old.into_iter().filter_map(|entry| entry.number.ok().or(entry.reminder)) {
            lock(&self.relay.log_messages).remove(&number);
            self.session_mut()?.control.delete_breakpoint(number)?;
        }
        Ok(json!({"breakpoints": answers}))
    }

    fn insert(&mut self, list: &List, spec: &BreakpointSpec) -> Result<u32> {
        if self.configuration.no_debug {
            return Err(Error::NoDebug);
        }
        let (name, named_launch) = take_launch(spec.name.trim())?;
        let location = match list {
            List::File(file, _) => {
                let line = spec.line.map(|line| self.client_info.line_from_client(line));
                let line = line.filter(|&line| line > 0).ok_or(Error::NoLine)?;
                Location::Line { file: self.name_as_compiled(file), line }
            }
            List::Data if given(&spec.condition).or(given(&spec.hit_condition)).is_some() => {
                return Err(Error::DataCondition);
            }
            List::Data => {
                return self.insert_watchpoint(&spec.data_id, spec.access_type.as_deref());
            }
            List::Functions => Location::parse(&name)?,
            List::Instructions => {
                Location::Address(code_address(&spec.instruction_reference, spec.offset)?)
            }
        };

        let mut request =
            break_request(&given(&spec.condition).unwrap_or_default(), Some(location))?;
        request.launch = request.launch.or(named_launch);
        if let Some(text) = given(&spec.hit_condition) {
            (request.ignore, request.limit) = hit_range(&text).ok_or(Error::HitCount(text))?;
        }
        let message = given(&spec.log_message).map(|text| LogMessage::parse(&text)).transpose()?;
        if let Some(message) = &message {
            request.action = HitAction::Trace(message.expressions.clone());
        }
        let number = self.session_mut()?.control.add_breakpoint(request)?.number;
        lock(&self.relay.log_messages).extend(message.map(|message| (number, message)));
        Ok(number)
    }

    /// Returns a file's path within its source folder, since it was compiled somewhere else.
    fn name_as_compiled(&self, file: &str) -> String {
        let folders = self.configuration.options(self.options.clone()).source_folders;
        let within = |folder| Path::new(file).strip_prefix(std::path::absolute(folder).ok()?).ok();
        let tails = folders.iter().filter_map(within).filter_map(Path::to_str);
        tails.filter(|tail| !tail.is_empty()).min_by_key(|tail| tail.len()).unwrap_or(file).into()
    }

    fn why_never_hit(&self, number: &Result<u32>) -> Option<String> {
        self.session.as_ref()?.control.why_never_hit(*number.as_ref().ok()?)
    }

    fn engine_breakpoints(&self) -> Vec<BreakpointInfo> {
        self.session.iter().flat_map(|session| session.control.breakpoint_list()).collect()
    }

    fn describe(&self, entry: &mut Entry, all: &[BreakpointInfo]) -> Value {
        let found = all.iter().find(|info| entry.number.as_ref().ok() == Some(&info.number));
        if found.is_none() && entry.number.is_ok() {
            entry.number = Err(Error::Deleted);
        }
        let is_pending = found.is_some_and(|info| info.pending);
        let (reason, message) = match &entry.number {
            Err(error @ Error::AwaitsThread) => (Some("pending"), Some(error.to_string())),
            Err(error) => (Some("failed"), Some(error.to_string())),
            Ok(_) if entry.never_hit.is_some() => (Some("failed"), entry.never_hit.clone()),
            Ok(_) if is_pending => (Some("pending"), Some("its code is not loaded yet".to_owned())),
            Ok(_) => (None, None),
        };
        let line =
            found.and_then(|info| info.line).filter(|_| matches!(entry.list, List::File(..)));
        let line = line.map(|line| self.client_info.line_to_client(line));
        let (id, verified) = (entry.id, reason.is_none());
        json!({"id": id, "verified": verified, "line": line, "reason": reason, "message": message})
    }

    /// Tells the client of breakpoints that have been bound, moved or deleted since it last heard.
    pub(super) fn announce_breakpoints(&mut self) {
        let mut entries = std::mem::take(&mut self.breakpoints.entries);
        let all = self.engine_breakpoints();
        for entry in &mut entries {
            let now = self.describe(entry, &all);
            if std::mem::replace(&mut entry.last_sent, now.clone()) != now {
                self.client.event("breakpoint", json!({"reason": "changed", "breakpoint": now}));
            }
        }
        self.breakpoints.entries = entries;
    }

    /// Gives a new session the breakpoints of the old one.
    pub(super) fn restore_breakpoints(&mut self) {
        lock(&self.relay.log_messages).clear();
        let mut entries = std::mem::take(&mut self.breakpoints.entries);
        for entry in &mut entries {
            entry.number = match entry.home {
                Some(_) => Err(Error::AwaitsThread),
                None => self.insert(&entry.list, &entry.spec),
            };
            entry.never_hit = self.why_never_hit(&entry.number);
        }
        self.breakpoints.entries = entries;
        self.announce_breakpoints();
    }
}

/// Returns an optional attribute, unless the client has sent it blank.
fn given(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.trim().is_empty())
}

/// Parses a hit condition into how many hits to let pass, and how many to act on after that.
fn hit_range(text: &str) -> Option<(u64, Option<u64>)> {
    let (relation, count) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let count: u64 = count.trim().parse().ok()?;
    let range = match relation.trim() {
        "" | "=" | "==" => (count.checked_sub(1)?, Some(1)),
        ">" => (count, None),
        ">=" => (count.saturating_sub(1), None),
        "<" => (0, Some(count.checked_sub(1)?)),
        "<=" => (0, Some(count)),
        _ => return None,
    };
    (range.1 != Some(0)).then_some(range)
}

#[cfg(test)]
mod tests {
    #[test]
    fn hit_counts_start_at_one() {
        let ranges = ["3", "> 3", ">=3", "<3", "<= 3"].map(|text| super::hit_range(text).unwrap());
        assert_eq!(ranges, [(2, Some(1)), (3, None), (2, None), (0, Some(2)), (0, Some(3))]);
        assert_eq!(["0", "<1", "%2", "-1", "é", "3x"].map(super::hit_range), [None; 6]);
    }
}
