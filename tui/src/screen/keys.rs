//! What each key does.

use super::app::{App, LogStyle, Mode, Pane};
use super::help;
use crossterm::event::KeyCode::Char;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::time::Instant;
use warpdbg_debugger::cuda::{Grid, WARP_SIZE};
use warpdbg_debugger::report::LaneValue;

const PAGE: i64 = 10;
/// How many elements behind a pointer the array pane shows.
const POINTER_ELEMENTS: u64 = 256;

/// Returns the command of a key that does nothing but run one.
fn command_for(key: char, is_backwards: bool) -> Option<&'static str> {
    let (forwards, backwards) = match key {
        'c' => ("continue", "reverse-continue"),
        'n' => ("next", "reverse-next"),
        's' => ("step", "reverse-step"),
        'i' => ("stepi", "reverse-stepi"),
        'o' => ("finish", "reverse-finish"),
        'r' => return Some("run"),
        'N' => return Some("back"),
        'e' => return Some("explain"),
        't' => return Some("threads"),
        'C' => return Some("check"),
        _ => return None,
    };
    Some(if is_backwards { backwards } else { forwards })
}

/// Returns how far a key moves a cursor up or down.
fn distance(key: KeyCode) -> Option<i64> {
    Some(match key {
        KeyCode::Up | Char('k') => -1,
        KeyCode::Down | Char('j') => 1,
        KeyCode::PageUp => -PAGE,
        KeyCode::PageDown => PAGE,
        KeyCode::Home => i32::MIN.into(),
        KeyCode::End => i32::MAX.into(),
        _ => return None,
    })
}

fn moved(from: usize, distance: i64, count: usize) -> usize {
    from.saturating_add_signed(distance as isize).min(count.saturating_sub(1))
}

impl App {
    /// Takes a key from the terminal. Ctrl-C acts at once, and the others in their turn.
    pub fn take_key(&mut self, mut key: KeyEvent) {
        if key.code == Char('c') && key.modifiers.contains(KeyModifiers::CONTROL) {
            self.typeahead.take_all();
            if self.pending > 0 {
                self.signals.interrupt.raise();
            } else if self.mode == Mode::Panes {
                self.print(LogStyle::Plain, "Nothing is running. q quits.");
            }
            self.mode = Mode::Panes;
            return;
        }
        // Enter arrives as a line feed if it was pressed before the screen opened.
        if key == KeyEvent::new(Char('j'), KeyModifiers::CONTROL) {
            key = KeyCode::Enter.into();
        }
        // A terminal sends Esc and then a key at once just as it sends that key with Alt.
        if key.modifiers.contains(KeyModifiers::ALT) {
            key.modifiers.remove(KeyModifiers::ALT);
            self.typeahead.push(KeyCode::Esc.into(), false, Instant::now());
        }
        let moves = !self.mode.is_typing()
            && matches!(key.code, Char(key) if command_for(key, false).is_some());
        self.typeahead.push(key, moves, Instant::now());
    }

    pub fn press(&mut self, key: KeyEvent) {
        match (&mut self.mode, distance(key.code)) {
            (Mode::Panes, Some(distance)) => self.move_cursor(distance),
            (Mode::Panes, None) => self.press_in_panes(key.code),
            (Mode::Command | Mode::ProgramInput | Mode::Search, _) => self.type_key(key),
            (Mode::Page { scroll, .. } | Mode::Array { scroll }, Some(distance)) => {
                *scroll = moved(*scroll, distance, usize::MAX)
            }
            (Mode::Moments { lines, selected, .. }, Some(distance)) => {
                *selected = moved(*selected, distance, lines.len())
            }
            (Mode::Moments { command, selected, .. }, None) => {
                let (command, number) = (*command, *selected + 1);
                self.mode = Mode::Panes;
                match (key.code, command) {
                    (KeyCode::Enter, "finding") => self.open_finding(number, false),
                    (Char('x'), "finding") => self.open_finding(number, true),
                    (KeyCode::Enter, _) => self.run(&format!("{command} {number}")),
                    (other, _) => self.press_after_closing(other),
                }
            }
            (Mode::Map, _) => self.press_in_map(key.code),
            (Mode::Picker { .. }, _) => self.pick(key.code),
            (Mode::Array { .. }, None)
                if matches!(key.code, Char('n' | 's' | 'c' | 'N' | '<' | '>')) =>
            {
                self.press_in_panes(key.code)
            }
            (Mode::Page { .. } | Mode::Array { .. }, None) => {
                self.mode = Mode::Panes;
                self.subscription.array = None;
                self.press_after_closing(key.code);
            }
        }
    }

    /// Lets a key that has closed what lay over the panes act on them, if it runs or types a command.
    fn press_after_closing(&mut self, key: KeyCode) {
        if matches!(key, Char(key) if "csnioN<>:/p".contains(key)) {
            self.press_in_panes(key);
        }
    }

    fn open_finding(&mut self, number: usize, is_other: bool) {
        self.run(&format!("finding {number}{}", if is_other { " other" } else { "" }));
    }

    fn press_in_map(&mut self, key: KeyCode) {
        let Some(view) = self.map.take_if(|view| !view.press(key)) else { return };
        let element = view.element().and_then(|[row, column]| view.map.element(row, column)?.0);
        self.mode = Mode::Panes;
        match (key, element) {
            (Char('O'), Some(name)) => self.run(&format!("origin {name}")),
            (Char('O'), None) => (self.map, self.mode) = (Some(view), Mode::Map),
            (Char(':'), _) => self.press_in_panes(key),
            _ => {}
        }
    }

    fn move_cursor(&mut self, distance: i64) {
        match self.pane {
            Pane::Source => {
                let lines =
                    self.view.source.as_ref().map_or(0, |source| source.text.lines().count());
                self.source_cursor =
                    moved(self.source_cursor as usize, distance, lines + 1).max(1) as u32;
            }
            Pane::Variables => {
                self.has_chosen_row = true;
                self.selected_row = moved(self.selected_row, distance, self.tree.rows.len())
            }
            Pane::Stack if self.view.frames.is_empty() => {}
            Pane::Stack => {
                let level = self.view.frames.iter().position(|frame| frame.selected).unwrap_or(0);
                self.run(&format!("frame {}", moved(level, distance, self.view.frames.len())));
            }
            Pane::Log => self.log_scroll = moved(self.log_scroll, -distance, self.log.len()),
        }
    }

    fn press_in_panes(&mut self, key: KeyCode) {
        let selected = self.row().and_then(|row| row.handle.path().cloned());
        match (key, selected) {
            (Char(key), _) if let Some(command) = command_for(key, self.is_backwards) => {
                self.is_backwards &= key != 'r';
                self.run(command);
            }
            (Char(key @ ('<' | '>')), _) => self.is_backwards = key == '<',
            (Char('x'), _) => {
                let (number, is_other) = self.finding.unwrap_or((1, false));
                self.open_finding(number, !is_other);
            }
            (Char('/'), _) => self.start_typing(Mode::Search, ""),
            (Char('q'), _) => self.closing = true,
            (Char(':'), _) => self.start_typing(Mode::Command, ""),
            (Char('p'), _) => self.start_typing(Mode::Command, "print "),
            (Char('+'), _) => self.start_typing(Mode::Command, "display "),
            (Char('I'), _) => self.start_typing(Mode::ProgramInput, ""),
            (Char('?') | KeyCode::F(1), _) => {
                let text =
                    help::text(self.tree.rows.iter().any(|row| row.reading().is_recomputed()));
                self.mode = Mode::Page { title: "Help", text, scroll: 0 }
            }
            (KeyCode::Tab | KeyCode::BackTab, _) => {
                let order = [Pane::Source, Pane::Variables, Pane::Stack, Pane::Log];
                let index = order.iter().position(|pane| *pane == self.pane).unwrap_or(0);
                let step = if key == KeyCode::Tab { 1 } else { order.len() - 1 };
                self.pane = order[(index + step) % order.len()];
            }
            (Char('b'), _) => self.toggle_breakpoint(),
            (Char('u'), _) => self.at_cursor("until"),
            (Char('d'), _) => self.subscription.sass ^= true,
            (Char('f'), _) if let Some(id) = self.view.thread => {
                let (block, thread) = (id.block_rank(), id.rank.into());
                self.mode = Mode::Picker { block, thread, on_threads: false };
            }
            (Char('f'), _) => self.start_typing(Mode::Command, "focus "),
            (Char('['), _) => self.change_lane(WARP_SIZE - 1, false),
            (Char(']'), _) => self.change_lane(1, false),
            (Char('!'), _) => self.change_lane(1, true),
            (Char('w'), Some(value)) => self.run(&format!("why {value}")),
            (Char('m'), Some(value)) => self.run(&format!("map {value}")),
            (Char('O'), Some(value)) => self.run(&format!("origin {value}")),
            (Char('R'), _) => self.run(if self.view.is_rerun { "rerun off" } else { "rerun" }),
            (Char('-'), Some(value)) => self.run(&format!("unwatch {value}")),
            (Char('a'), Some(value)) => {
                let is_pointer = self.row().is_some_and(|row| row.handle.is_pointer());
                let array = if is_pointer { value.as_array(POINTER_ELEMENTS) } else { value };
                (self.mode, self.details.array) = (Mode::Array { scroll: 0 }, None);
                self.subscription.array = Some(array);
            }
            (KeyCode::Enter | Char(' ') | KeyCode::Right | KeyCode::Left, _) => {
                let Some(row) = self.row().map(|row| row.key.clone()) else { return };
                let was_open = self.tree.opened.remove(&row);
                if key == KeyCode::Right || (key != KeyCode::Left && !was_open) {
                    self.tree.opened.insert(row);
                }
                self.tree.rebuild(&self.view);
            }
            _ => {}
        }
    }

    /// Pastes text into the command line. Nothing runs before Enter.
    pub fn paste(&mut self, text: &str) {
        self.typeahead.take_all().into_iter().for_each(|key| self.press(key));
        if !self.mode.is_typing() {
            self.subscription.array = None;
            self.start_typing(Mode::Command, "");
        }
        self.input.before += text.replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\n');
    }

    fn start_typing(&mut self, mode: Mode, text: &str) {
        self.mode = mode;
        self.input.set(text);
    }

    fn type_key(&mut self, key: KeyEvent) {
        match (key.code, &self.mode) {
            (KeyCode::Esc, _) => self.mode = Mode::Panes,
            (KeyCode::Enter, Mode::Command) => {
                self.mode = Mode::Panes;
                // A paste may have brought several lines.
                for line in self.input.submit().split('\n') {
                    self.print(LogStyle::Echo, &format!("(warpdbg) {line}"));
                    self.run(line);
                }
            }
            (KeyCode::Enter, Mode::Search) => {
                self.mode = Mode::Panes;
                let text = self.input.take();
                self.search(text);
            }
            (KeyCode::Enter, _) => {
                let line = self.input.submit() + "\n";
                self.mode = Mode::Panes;
                self.print(LogStyle::Echo, &line);
                self.program_input.send(line.as_bytes());
            }
            (Char('d'), Mode::ProgramInput) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.program_input.close()
            }
            (KeyCode::Tab, Mode::Command) => {
                let candidates = self.input.complete(&self.details.names);
                self.print(LogStyle::Echo, &candidates.join("  "));
            }
            _ => self.input.edit(key),
        }
    }

    pub fn toggle_breakpoint(&mut self) {
        match self.view.breakpoint_on(self.source_cursor).map(|breakpoint| breakpoint.number) {
            Some(number) => self.run(&format!("delete {number}")),
            None => self.at_cursor("break"),
        }
    }

    fn at_cursor(&mut self, command: &str) {
        match self.view.file_name.clone().filter(|_| self.view.source.is_some()) {
            Some(file) => self.run(&format!("{command} \"{file}\":{}", self.source_cursor)),
            None => self.start_typing(Mode::Command, &format!("{command} ")),
        }
    }

    /// Focuses the next lane that has not exited, going round the warp in steps of `stride`.
    fn change_lane(&mut self, stride: u32, outliers_only: bool) {
        let Some(id) = self.view.thread else { return };
        let suits = |lane: &LaneValue| !lane.exited && (lane.outlier || !outliers_only);
        let is_wanted = |&number: &u32| match &self.details.lanes {
            Some(warp) => warp.lanes.iter().any(|lane| lane.lane == number && suits(lane)),
            None => !outliers_only,
        };
        match (1..WARP_SIZE).map(|count| (id.lane() + count * stride) % WARP_SIZE).find(is_wanted) {
            Some(lane) => self.run(&format!("focus lane {lane}")),
            None => self.print(LogStyle::Plain, "There is no other such lane."),
        }
    }

    fn pick(&mut self, key: KeyCode) {
        let (Mode::Picker { block, thread, on_threads }, Some(id)) =
            (&mut self.mode, self.view.thread)
        else {
            self.mode = Mode::Panes;
            return;
        };
        let Grid { blocks, threads, .. } = id.grid;
        let (cursor, count) =
            if *on_threads { (&mut *thread, threads) } else { (&mut *block, blocks) };
        let step = match key {
            KeyCode::Left | Char('h') => Some(-1),
            KeyCode::Right | Char('l') => Some(1),
            _ => distance(key).map(|rows| rows.saturating_mul(self.picker_columns as i64)),
        };
        match (step, key) {
            (Some(step), _) => {
                *cursor = moved(*cursor as usize, step, count.volume() as usize) as u64
            }
            (_, KeyCode::Tab | KeyCode::BackTab) => *on_threads = !*on_threads,
            (_, KeyCode::Enter) if !*on_threads => *on_threads = true,
            (_, KeyCode::Enter) => {
                let (block, thread) = (blocks.unravel(*block), threads.unravel(*thread));
                self.mode = Mode::Panes;
                self.run(&format!("focus block {block} thread {thread}"));
            }
            (_, Char(':')) => self.start_typing(Mode::Command, "focus block "),
            (_, Char(digit @ '0'..='9')) => {
                self.start_typing(Mode::Command, &format!("focus block {digit}"))
            }
            _ => self.mode = Mode::Panes,
        }
    }
}
