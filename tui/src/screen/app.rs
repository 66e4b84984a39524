//! The state of the screen.

use super::input::Input;
use super::map::MapView;
use super::theme::Theme;
use super::tree::{Row, Tree};
use super::view::{Details, View, Wants};
use super::worker::{Message, Request};
use crate::Start;
use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use warpdbg_debugger::Debuggee;
use warpdbg_debugger::report::{Report, printable};
use warpdbg_debugger::target::ProgramInput;
use warpdbg_debugger::target::{Event, Signals};

const LOG_LINES: usize = 5000;
const LOG_LINE_BYTES: usize = 4096;
/// An answer with more lines than this opens over the panes.
const INLINE_LINES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Source,
    Variables,
    Stack,
    Log,
}

/// Where keys go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mode {
    Panes,
    Command,
    ProgramInput,
    /// A long answer or the help, scrolled by so many lines.
    Page {
        title: String,
        text: String,
        scroll: usize,
    },
    Array {
        scroll: usize,
    },
    /// That of [`App::map`].
    Map,
    /// An origin's steps or a check's findings, with the one under the cursor.
    Moments {
        /// With a line's number, it goes there.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Echo,
    Problem,
    Program,
}

pub struct App {
    pub theme: Theme,
    pub view: View,
    pub details: Details,
    pub tree: Tree,
    pub wants: Wants,
    pub pane: Pane,
    pub mode: Mode,
    pub map: Option<MapView>,
    pub input: Input,
    pub log: VecDeque<(Tone, String)>,
    /// Lines back from the end of the log.
    pub log_scroll: usize,
    pub source_cursor: u32,
    /// How many opening commands have yet to end. What they display must not push a greeting away.
    greeting_commands: usize,
    pub selected_row: usize,
    /// Until then, the first variable with a value is selected at each stop.
    pub has_chosen_row: bool,
    /// How many cells a row of the picker has, as last drawn.
    pub picker_columns: u64,
    pub guide: Option<String>,
    pub is_recording: bool,
    /// Lines that the worker has yet to finish.
    pub pending: usize,
    pub last_command_key: Option<char>,
    pub running: bool,
    pub progress: Option<String>,
    pub closing: bool,
    pub program_input: ProgramInput,
    pub signals: Signals,
    /// The program's last line has no end yet.
    open_line: bool,
    has_stopped_anew: bool,
    requests: Sender<Request>,
}

impl App {
    pub fn new(start: &Start, requests: Sender<Request>, signals: Signals) -> Self {
        let mut app = Self {
            theme: Theme::from_environment(),
            view: View::default(),
            details: Details::default(),
            tree: Tree::default(),
            wants: Wants::default(),
            pane: Pane::Variables,
            mode: Mode::Panes,
            map: None,
            input: Input::default(),
            log: VecDeque::new(),
            log_scroll: 0,
            source_cursor: 1,
            greeting_commands: start.greeting.as_ref().map_or(0, |_| start.commands.len()),
            selected_row: 0,
            has_chosen_row: false,
            picker_columns: 1,
            guide: start.guide.clone(),
            is_recording: matches!(start.target, Debuggee::Recording(_) | Debuggee::Bundled(_)),
            pending: 0,
            last_command_key: None,
            running: false,
            progress: None,
            closing: false,
            program_input: ProgramInput::default(),
            signals,
            open_line: false,
            has_stopped_anew: false,
            requests,
        };
        if matches!(start.target, Debuggee::Program(_)) && start.commands.is_empty() {
            app.pane = Pane::Source;
            app.say(
                Tone::Plain,
                "Move to a line with ↑ ↓, press b for a breakpoint, then r to run. ? is help.",
            );
        }
        start.greeting.iter().for_each(|text| app.say(Tone::Plain, text));
        start.commands.iter().for_each(|line| app.run(line));
        app
    }

    pub fn run(&mut self, line: &str) {
        self.pending += 1;
        self.log_scroll = 0;
        self.requests.send(Request::Line(line.to_owned())).ok();
    }

    pub fn row(&self) -> Option<&Row> {
        self.tree.rows.get(self.selected_row)
    }

    pub fn receive(&mut self, message: Message) {
        match message {
            Message::Key(key) => self.press(key),
            Message::Paste(text) => self.paste(&text),
            Message::Redraw => {}
            Message::Event(Event::Report(report)) => match *report {
                Report::Origin(origin) => {
                    self.say(Tone::Plain, &origin.to_string());
                    let lines =
                        Vec::from_iter(origin.lines().iter().map(|(line, _)| printable(line)));
                    if !lines.is_empty() {
                        self.mode = Mode::Moments {
                            command: "moment",
                            subject: printable(&origin.subject),
                            lines,
                            selected: 0,
                        };
                    }
                }
                Report::Check(found) => {
                    let text = printable(&found.to_string());
                    self.say(Tone::Plain, &text);
                    let lines =
                        Vec::from_iter(found.findings.iter().map(|own| printable(&own.summary)));
                    let subject =
                        if found.complete { "Findings" } else { "Findings of an incomplete check" }
                            .to_owned();
                    self.mode = match lines.is_empty() {
                        true => Mode::Page { title: "Check".into(), text, scroll: 0 },
                        false => Mode::Moments { command: "finding", subject, lines, selected: 0 },
                    };
                }
                Report::Map(map) => (self.map, self.mode) = (Some(MapView::new(*map)), Mode::Map),
                other => self.take_report(&other),
            },
            Message::Event(Event::Output(bytes)) => {
                self.take_output(&String::from_utf8_lossy(&bytes))
            }
            Message::Event(Event::Running) => self.running = true,
            Message::Event(Event::Progress(text)) => self.progress = Some(text),
            Message::Done => {
                self.greeting_commands = self.greeting_commands.saturating_sub(1);
                (self.pending, self.running, self.progress) =
                    (self.pending.saturating_sub(1), false, None)
            }
            Message::View(view) => self.take_view(*view),
            Message::Details(details) => self.details = *details,
            Message::Closed => self.closing = true,
        }
        self.update_wants();
    }

    fn take_view(&mut self, view: View) {
        let moved = std::mem::take(&mut self.has_stopped_anew) || view.thread != self.view.thread;
        if moved {
            self.tree.next_stop(view.thread == self.view.thread);
        }
        if moved || view.site != self.view.site {
            self.source_cursor = view.site.line.unwrap_or(1);
            // They describe another moment, and must not pass for this one.
            self.details =
                Details { names: std::mem::take(&mut self.details.names), ..Details::default() };
        }
        if self.view.place.is_none() && view.place.is_some() {
            self.pane = Pane::Variables;
        }
        let selected =
            self.row().map(|row| row.path.clone()).filter(|_| self.has_chosen_row || !moved);
        self.view = view;
        self.tree.rebuild(&self.view);
        let same = self.tree.rows.iter().position(|row| Some(&row.path) == selected.as_ref());
        self.selected_row =
            same.or(self.tree.rows.iter().position(|row| row.reading.value.is_some())).unwrap_or(0);
    }

    fn update_wants(&mut self) {
        let wants = Wants {
            extra: self.tree.needs.clone(),
            selected: self
                .row()
                .filter(|row| row.reading.children.is_empty())
                .map(|row| row.value.clone()),
            array: self.wants.array.clone(),
            sass: self.wants.sass,
            grid: matches!(self.mode, Mode::Picker { .. }),
        };
        if wants != self.wants {
            self.want(wants);
        }
    }

    pub fn want(&mut self, wants: Wants) {
        self.wants = wants.clone();
        self.requests.send(Request::Want(wants)).ok();
    }

    fn take_report(&mut self, report: &Report) {
        let text = report.text();
        match report {
            Report::Stopped(stop) => {
                self.has_stopped_anew = true;
                if stop.detail.is_some()
                    && stop.reason != warpdbg_debugger::report::StopReason::Replay
                {
                    self.say(Tone::Plain, &stop.headline());
                }
            }
            // The panes show these.
            Report::Focus(_) | Report::Frame(_) => {}
            Report::Print(_) if self.greeting_commands > 0 => {}
            Report::Print(printed)
                if self.has_stopped_anew
                    && self.view.watches.iter().any(|w| w.name == printed.variable.name) => {}
            Report::Error { .. } | Report::Warning { .. } => self.say(Tone::Problem, &text),
            _ if text.lines().count() > INLINE_LINES || matches!(report, Report::Why(_)) => {
                self.say(Tone::Plain, &text);
                self.mode = Mode::Page { title: "Answer".to_owned(), text, scroll: 0 };
            }
            _ => self.say(Tone::Plain, &text),
        }
    }

    fn take_output(&mut self, text: &str) {
        for part in printable(text).split_inclusive('\n') {
            let line = part.trim_end_matches('\n');
            match self
                .log
                .back_mut()
                .filter(|(_, open)| self.open_line && open.len() < LOG_LINE_BYTES)
            {
                Some((_, open)) => open.push_str(line),
                None => self.add_line(Tone::Program, line),
            }
            self.open_line = line.len() == part.len();
        }
    }

    pub fn say(&mut self, tone: Tone, text: &str) {
        printable(text).lines().for_each(|line| self.add_line(tone, line));
        self.open_line = false;
    }

    fn add_line(&mut self, tone: Tone, line: &str) {
        if self.log.len() == LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back((tone, line.to_owned()));
    }
}
