//! The command line's text.

use crossterm::event::KeyCode::{Backspace, Char, Delete, Down, End, Home, Left, Right, Up};
use crossterm::event::{KeyEvent, KeyModifiers};
use std::mem::take;
use warpdbg_debugger::command::completions;

/// A line editor with history.
#[derive(Default)]
pub struct Input {
    /// The text before the cursor.
    pub before: String,
    pub after: String,
    history: Vec<String>,
    /// How far back in `history` the text is from.
    recalled: usize,
}

impl Input {
    pub fn set(&mut self, text: &str) {
        (self.before, self.after) = (text.to_owned(), String::new());
    }

    /// Returns the text and clears it.
    pub fn take(&mut self) -> String {
        self.recalled = 0;
        take(&mut self.before) + &take(&mut self.after)
    }

    /// Returns the text, clears it, and adds it to the history.
    pub fn submit(&mut self) -> String {
        let line = self.take();
        if !line.trim().is_empty() && self.history.last() != Some(&line) {
            self.history.push(line.clone());
        }
        line
    }

    pub fn edit(&mut self, key: KeyEvent) {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (key.code, control) {
            (Home, _) | (Char('a'), true) => self.after.insert_str(0, &take(&mut self.before)),
            (End, _) | (Char('e'), true) => self.before += &take(&mut self.after),
            (Char('u'), true) => self.before.clear(),
            (Char('k'), true) => self.after.clear(),
            (Char('w'), true) => {
                self.before.truncate(self.before.trim_end().rfind(' ').map_or(0, |at| at + 1))
            }
            (Backspace, _) | (Char('h'), true) => drop(self.before.pop()),
            (Char(character), false) => self.before.push(character),
            (Delete, _) if !self.after.is_empty() => drop(self.after.remove(0)),
            (Left, _) if let Some(moved) = self.before.pop() => self.after.insert(0, moved),
            (Right, _) if !self.after.is_empty() => self.before.push(self.after.remove(0)),
            (Up, _) => self.recall(self.recalled + 1),
            (Down, _) => self.recall(self.recalled.saturating_sub(1)),
            _ => {}
        }
    }

    fn recall(&mut self, distance: usize) {
        self.recalled = distance.min(self.history.len());
        let line =
            self.history.get(self.history.len() - self.recalled).cloned().unwrap_or_default();
        self.set(&line);
    }

    /// Completes as far as the candidates agree, and returns them if there are several.
    pub fn complete(&mut self, names: &[String]) -> Vec<String> {
        let (start, mut candidates) = completions(&self.before, names);
        if let (Some(first), Some(last)) = (candidates.first(), candidates.last()) {
            let shared =
                first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a);
            self.before.replace_range(start.., &shared.collect::<String>());
        }
        if candidates.len() == 1 {
            candidates.clear();
        }
        candidates
    }
}
