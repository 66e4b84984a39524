//! Searches the source that is shown.

use super::app::{App, LogStyle, Pane};

/// Returns the first line after `line` that holds `text`, going round at the end of the file. Case
/// matters only if `text` has a capital.
fn next_match(source: &str, line: u32, text: &str) -> Option<u32> {
    let is_exact = text.chars().any(char::is_uppercase);
    let holds = |code: &str| {
        if is_exact { code.contains(text) } else { code.to_lowercase().contains(text) }
    };
    let found = (1..).zip(source.lines()).filter(|(_, code)| holds(code)).map(|(number, _)| number);
    found.min_by_key(|&number| (number <= line, number))
}

impl App {
    /// Moves the source cursor to the next line with this text, or with the last one if it is empty.
    pub fn search(&mut self, text: String) {
        if !text.is_empty() {
            self.last_search = text;
        }
        let source = self.view.source.as_ref().map_or("", |source| &source.text);
        match next_match(source, self.source_cursor, &self.last_search) {
            _ if self.last_search.is_empty() => {}
            Some(line) => (self.pane, self.source_cursor) = (Pane::Source, line),
            None => self.print(LogStyle::Plain, &format!("No line has '{}'.", self.last_search)),
        }
    }
}
