//! The command line's text.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use warpdbg_debugger::command::completions;

#[derive(Default)]
pub struct Input {
    /// What lies before and after the cursor.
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

    pub fn submit(&mut self) -> String {
        let line = std::mem::take(&mut self.before) + &std::mem::take(&mut self.after);
        self.recalled = 0;
        if !line.trim().is_empty() && self.history.last() != Some(&line) {
            self.history.push(line.clone());
        }
        line
    }

    pub fn edit(&mut self, key: KeyEvent) {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (key.code, control) {
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => {
                self.after.insert_str(0, &std::mem::take(&mut self.before))
            }
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => {
                self.before += &std::mem::take(&mut self.after)
            }
            (KeyCode::Char('u'), true) => self.before.clear(),
            (KeyCode::Char('k'), true) => self.after.clear(),
            (KeyCode::Char('w'), true) => {
                self.before.truncate(self.before.trim_end().rfind(' ').map_or(0, |at| at + 1))
            }
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => drop(self.before.pop()),
            (KeyCode::Char(character), false) => self.before.push(character),
            (KeyCode::Delete, _) if !self.after.is_empty() => drop(self.after.remove(0)),
            (KeyCode::Left, _) => {
                self.before.pop().into_iter().for_each(|moved| self.after.insert(0, moved))
            }
            (KeyCode::Right, _) if !self.after.is_empty() => self.before.push(self.after.remove(0)),
            (KeyCode::Up, _) => self.recall(self.recalled + 1),
            (KeyCode::Down, _) => self.recall(self.recalled.saturating_sub(1)),
            _ => {}
        }
    }

    fn recall(&mut self, distance: usize) {
        self.recalled = distance.min(self.history.len());
        let line =
            self.history.get(self.history.len() - self.recalled).cloned().unwrap_or_default();
        self.set(&line);
    }

    /// Completes as far as the candidates agree, and gives them if there are several.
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
