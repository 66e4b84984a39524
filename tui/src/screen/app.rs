//! The state of the screen.

use super::input::Input;
use super::map::MapView;
use super::mouse::Targets;
use super::theme::Theme;
use super::tree::{Row, Tree};
use super::typeahead::Typeahead;
use super::view::{Details, Subscription, View};
use super::worker::{Message, Request};
use crate::Start;
use std::collections::VecDeque;
use std::time::Instant;
use warpdbg_debugger::Debuggee;
use warpdbg_debugger::report::{Report, StopReason, printable};
use warpdbg_debugger::target::{Event, ProgramInput, Signals};

const FIRST_STEPS: &str =
    "Move to a line with ↑ ↓, press b for a breakpoint, then r to run. ? is help.";
/// How many commands the user runs before a guide has done its job.
const GUIDED_COMMANDS: usize = 12;
const LOG_LINES: usize = 5000;
const LOG_LINE_BYTES: usize = 4096;
/// An answer with more lines than this opens over the panes.
const INLINE_LINES: usize = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pane {
    Source,
    #[default]
    Variables,
    Stack,
    Log,
}

/// Where keys go.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Panes,
    Command,
    ProgramInput,
    Search,
    /// A long answer or the help, scrolled by so many lines.
    Page {
        title: &'static str,
        text: String,
        scroll: usize,
    },
    Array {
        scroll: usize,
    },
    /// The heat map in [`App::map`].
    Map,
    /// An origin's steps or a check's findings, with the one under the cursor.
    Moments {
        /// The command that goes to a line's moment, given the line's number.
        command: &'static str,
        subject: String,
        lines: Vec<String>,
        selected: usize,
    },
    /// The map of the grid, with the ranks of the block and thread under the cursor.
    Picker {
        block: u64,
        thread: u64,
        on_threads: bool,
    },
}

impl Mode {
    /// Returns whether keys go to the line at the bottom, as text.
    pub fn is_typing(&self) -> bool {
        matches!(self, Self::Command | Self::ProgramInput | Self::Search)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogStyle {
    Plain,
    Echo,
    Problem,
    Program,
}

/// All that the screen shows, and all that the user has chosen in it.
#[derive(Default)]
pub struct App {
    pub theme: Theme,
    pub view: View,
    pub details: Details,
    pub tree: Tree,
    pub subscription: Subscription,
    pub pane: Pane,
    pub mode: Mode,
    pub map: Option<MapView>,
    pub input: Input,
    pub log: VecDeque<(LogStyle, String)>,
    /// How many lines the log is scrolled back from its end.
    pub log_scroll: usize,
    pub source_cursor: u32,
    /// How many opening commands have yet to end. What they display must not push a greeting away.
    greeting_commands: usize,
    pub selected_row: usize,
    /// Whether the user has moved the cursor. Until then, it is on the first variable with a value.
    pub has_chosen_row: bool,
    /// How many cells a row of the picker has, as last drawn.
    pub picker_columns: u64,
    pub guide: Option<String>,
    /// How many more commands the guide stays for.
    guided_commands: usize,
    pub is_recording: bool,
    /// How many lines the worker has yet to finish.
    pub pending: usize,
    pub typeahead: Typeahead,
    pub targets: Targets,
    /// Whether the keys that step and continue go backwards.
    pub is_backwards: bool,
    /// The number of the finding that was last opened, and whether that was at its other side.
    pub finding: Option<(usize, bool)>,
    pub last_search: String,
    /// How the program has ended, until it runs again.
    pub ending: Option<String>,
    pub running: bool,
    pub progress: Option<String>,
    pub closing: bool,
    pub program_input: ProgramInput,
    pub signals: Signals,
    /// Whether the program's last line has no end yet.
    open_line: bool,
    has_stopped_anew: bool,
    /// The requests that have yet to be sent to the worker.
    pub requests: Vec<Request>,
}

impl App {
    pub fn new(start: &Start, signals: Signals) -> Self {
        let mut app = Self {
            source_cursor: 1,
            greeting_commands: start.greeting.as_ref().map_or(0, |_| start.commands.len()),
            picker_columns: 1,
            guide: start.guide.clone(),
            guided_commands: start.commands.len() + GUIDED_COMMANDS,
            is_recording: matches!(start.target, Debuggee::Recording(_) | Debuggee::Bundled(_)),
            signals,
            ..Self::default()
        };
        if matches!(start.target, Debuggee::Program(_)) && start.commands.is_empty() {
            app.pane = Pane::Source;
            app.print(LogStyle::Plain, FIRST_STEPS);
        }
        start.greeting.iter().for_each(|text| app.print(LogStyle::Plain, text));
        start.commands.iter().for_each(|line| app.run(line));
        app.typeahead.hold(Instant::now());
        app
    }

    pub fn run(&mut self, line: &str) {
        self.pending += 1;
        self.log_scroll = 0;
        self.typeahead.hold(Instant::now());
        self.guided_commands = self.guided_commands.saturating_sub(1);
        self.guide.take_if(|_| self.guided_commands == 0);
        if let ["finding", rest @ ..] = &Vec::from_iter(line.split_whitespace())[..] {
            let number = rest.first().and_then(|word| word.parse().ok()).unwrap_or(1);
            self.finding = Some((number, rest.last() == Some(&"other")));
        }
        self.requests.push(Request::Line(line.to_owned()));
    }

    pub fn row(&self) -> Option<&Row> {
        self.tree.rows.get(self.selected_row)
    }

    /// Reacts to a key or to the worker, and then asks for whatever the screen has come to need.
    pub fn receive(&mut self, message: Message) {
        let before = self.subscription.clone();
        match message {
            Message::Key(key) => self.take_key(key),
            Message::Mouse(event) => self.use_mouse(event),
            Message::Paste(text) => self.paste(&text),
            Message::Redraw => {}
            Message::Event(Event::Report(report)) => match *report {
                Report::Map(map) => (self.map, self.mode) = (Some(MapView::new(*map)), Mode::Map),
                other => self.take_report(other),
            },
            Message::Event(Event::Output(bytes)) => {
                self.take_output(&String::from_utf8_lossy(&bytes))
            }
            Message::Event(Event::Running) => (self.running, self.ending) = (true, None),
            Message::Event(Event::Progress(text)) => self.progress = Some(text),
            Message::Done => {
                self.greeting_commands = self.greeting_commands.saturating_sub(1);
                self.pending = self.pending.saturating_sub(1);
                (self.running, self.progress) = (false, None);
            }
            Message::View(view) => self.take_view(*view),
            Message::Details(details) => self.details = *details,
            Message::Closed => self.closing = true,
        }
        while let Some(key) = self.typeahead.pop(Instant::now()) {
            self.press(key);
        }
        self.update_subscription(before);
    }

    fn take_view(&mut self, view: View) {
        if self.pending == 0 {
            self.typeahead.release();
        }
        let moved = std::mem::take(&mut self.has_stopped_anew) || view.thread != self.view.thread;
        if moved {
            self.tree.next_stop(view.thread == self.view.thread);
        }
        if moved || view.site != self.view.site {
            self.source_cursor = view.site.line.unwrap_or(1);
            // The details describe another moment, and must not pass for this one.
            self.details =
                Details { names: std::mem::take(&mut self.details.names), ..Details::default() };
        }
        if self.view.place.is_none() && view.place.is_some() {
            self.pane = Pane::Variables;
        }
        let selected =
            self.row().map(|row| row.key.clone()).filter(|_| self.has_chosen_row || !moved);
        self.view = view;
        self.tree.rebuild(&self.view);
        let rows = || self.tree.rows.iter();
        let same = rows().position(|row| Some(&row.key) == selected.as_ref());
        self.selected_row =
            same.or(rows().position(|row| row.reading().value().is_some())).unwrap_or(0);
    }

    fn update_subscription(&mut self, before: Subscription) {
        let selected = self.row().filter(|row| row.reading().children().is_empty());
        self.subscription.selected = selected.and_then(|row| row.handle.path().cloned());
        self.subscription.extra.clone_from(&self.tree.needs);
        self.subscription.grid = matches!(self.mode, Mode::Picker { .. });
        if self.subscription != before {
            self.requests.push(Request::Subscribe(self.subscription.clone()));
        }
    }

    fn take_report(&mut self, report: Report) {
        let text = report.text();
        let is_watched = |name| self.view.watches.iter().any(|watch| watch.variable().name == name);
        match report {
            Report::Stopped(stop) => {
                self.has_stopped_anew = true;
                if stop.detail.is_some() && stop.reason != StopReason::Replay {
                    self.print(LogStyle::Plain, &stop.headline());
                }
            }
            Report::Exited(_) => {
                self.print(LogStyle::Plain, &text);
                (self.guide, self.ending) = (None, Some(text));
            }
            Report::Origin(origin) => {
                self.print(LogStyle::Plain, &text);
                let steps = origin.lines().into_iter().map(|(line, _)| line);
                self.list_moments("moment", &origin.subject, steps);
            }
            Report::Check(check) => {
                self.print(LogStyle::Plain, &text);
                (self.mode, self.finding) = (Mode::Page { title: "Check", text, scroll: 0 }, None);
                let title =
                    if check.complete { "Findings" } else { "Findings of an incomplete check" };
                self.list_moments("finding", title, check.findings.into_iter().map(|f| f.summary));
            }
            // The panes show these.
            Report::Focus(_) | Report::Frame(_) => {}
            Report::Print(_) if self.greeting_commands > 0 => {}
            Report::Print(printed)
                if self.has_stopped_anew && is_watched(&*printed.variable.name) => {}
            Report::Error { .. } | Report::Warning { .. } => self.print(LogStyle::Problem, &text),
            _ if text.lines().count() > INLINE_LINES || matches!(report, Report::Why(_)) => {
                self.print(LogStyle::Plain, &text);
                self.mode = Mode::Page { title: "Answer", text, scroll: 0 };
            }
            _ => self.print(LogStyle::Plain, &text),
        }
    }

    /// Opens a list of moments to go to, unless there are none.
    fn list_moments(
        &mut self,
        command: &'static str,
        title: &str,
        lines: impl Iterator<Item = String>,
    ) {
        let lines = Vec::from_iter(lines.map(|line| printable(&line)));
        if !lines.is_empty() {
            self.mode = Mode::Moments { command, subject: printable(title), lines, selected: 0 };
        }
    }

    fn take_output(&mut self, text: &str) {
        for part in printable(text).split_inclusive('\n') {
            let line = part.trim_end_matches('\n');
            let last = self.log.back_mut().filter(|_| self.open_line);
            match last.filter(|(_, open)| open.len() < LOG_LINE_BYTES) {
                Some((_, open)) => open.push_str(line),
                None => self.add_line(LogStyle::Program, line),
            }
            self.open_line = line.len() == part.len();
        }
    }

    pub fn print(&mut self, kind: LogStyle, text: &str) {
        printable(text).lines().for_each(|line| self.add_line(kind, line));
        self.open_line = false;
    }

    fn add_line(&mut self, kind: LogStyle, line: &str) {
        if self.log.len() == LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back((kind, line.to_owned()));
    }
}
