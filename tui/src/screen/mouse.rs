//! What the mouse does.

use super::app::{App, Mode, Pane};
use crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};
use std::cell::RefCell;

/// How many lines one notch of the wheel moves.
const WHEEL_LINES: usize = 3;

/// Something on the screen that can be clicked.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    Pane(Pane),
    SourceLine(u32),
    /// The margin of a source line, where its breakpoint is shown.
    Margin(u32),
    /// A row of the variables, by its index.
    Variable(usize),
    /// A frame, by its level.
    Frame(usize),
    Lane(u32),
    /// A step of an origin or a finding, by its index in the open list.
    Moment(usize),
}

/// Where each target was last drawn. Later ones lie over earlier ones.
#[derive(Default)]
pub struct Targets(RefCell<Vec<(Rect, Target)>>);

impl Targets {
    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    pub fn add(&self, area: Rect, target: Target) {
        self.0.borrow_mut().push((area, target));
    }

    /// Adds a target for each row of an area, from the top.
    pub fn add_rows(&self, area: Rect, targets: impl IntoIterator<Item = Target>) {
        self.0.borrow_mut().extend(area.rows().zip(targets));
    }

    /// Returns the targets at a position, lowest first.
    fn at(&self, position: Position) -> Vec<Target> {
        let all = self.0.borrow();
        all.iter().filter(|(area, _)| area.contains(position)).map(|(_, it)| *it).collect()
    }
}

impl App {
    pub fn use_mouse(&mut self, event: MouseEvent) {
        let targets = self.targets.at(Position::new(event.column, event.row));
        let key = match event.kind {
            MouseEventKind::ScrollUp => KeyCode::Up,
            MouseEventKind::ScrollDown => KeyCode::Down,
            MouseEventKind::Down(MouseButton::Left) => {
                return targets.into_iter().for_each(|target| self.click(target));
            }
            _ => return,
        };
        let lines = match (&self.mode, targets.first()) {
            (Mode::Panes, Some(&Target::Pane(pane))) => {
                self.pane = pane;
                // Each line of the stack is a command.
                if pane == Pane::Stack { 1 } else { WHEEL_LINES }
            }
            (Mode::Panes | Mode::Command | Mode::ProgramInput | Mode::Search, _) => 0,
            _ => WHEEL_LINES,
        };
        (0..lines).for_each(|_| self.press(key.into()));
    }

    fn click(&mut self, target: Target) {
        match (&mut self.mode, target) {
            (Mode::Moments { selected, .. }, Target::Moment(index)) => {
                *selected = index;
                self.press(KeyCode::Enter.into());
            }
            (Mode::Panes, Target::Pane(pane)) => self.pane = pane,
            (Mode::Panes, Target::SourceLine(line)) => self.source_cursor = line,
            (Mode::Panes, Target::Margin(line)) => {
                self.source_cursor = line;
                self.toggle_breakpoint();
            }
            (Mode::Panes, Target::Variable(row)) => {
                (self.selected_row, self.has_chosen_row) = (row, true);
                self.press(KeyCode::Enter.into());
            }
            (Mode::Panes, Target::Frame(level)) => self.run(&format!("frame {level}")),
            (Mode::Panes, Target::Lane(lane)) => self.run(&format!("focus lane {lane}")),
            _ => {}
        }
    }
}
