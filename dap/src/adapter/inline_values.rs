//! Says on which line an editor should show each local variable.

use super::Adapter;
use super::stack::InFrame;
use crate::error::Result;
use serde_json::{Value, json};
use warpdbg_debugger::inspect::Scope;
use warpdbg_debugger::report::{DeadReason, Reason, Variable};

impl Adapter {
    /// Each goes where it was last named or, if it is not assigned yet, where it is named next.
    pub(super) fn inline_values(&self, frame: InFrame) -> Result<Value> {
        let (session, at) = (self.session()?, *self.frames.get(frame.frame_id)?);
        let site = session.place(at)?.site;
        let source = session.source_of(&site).filter(|source| !source.changed);
        let Some((source, current)) = source.zip(site.line) else {
            return Ok(json!({"values": []}));
        };
        let lines: Vec<(u32, &str)> = (1..).zip(source.text.lines()).collect();
        let mut values = Vec::new();
        for item in session.scope(Scope::Locals, at)? {
            let Variable { name, reading, .. } = item.variable();
            let mut named = lines.iter().filter(|(_, text)| names(text, name)).map(|(at, _)| *at);
            let line = match reading.reason {
                Some(Reason::Dead(DeadReason::Unassigned)) => named.find(|&line| line >= current),
                _ => named.rfind(|&line| line <= current),
            };
            values.extend(line.map(|line| {
                let text = format!("{name} = {}", reading.labelled());
                json!({"line": self.peer.line_to_client(line), "text": text})
            }));
        }
        Ok(json!({"values": values}))
    }
}

/// As a whole word, and neither as a member nor in a comment.
fn names(line: &str, name: &str) -> bool {
    let code = line.split("//").next().unwrap_or(line);
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    code.match_indices(name).any(|(at, _)| {
        let (before, after) = (&code[..at], &code[at + name.len()..]);
        let is_member = before.ends_with('.') || before.ends_with("->");
        !(is_member || before.ends_with(in_word) || after.starts_with(in_word))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_variable_itself_counts() {
        assert!(super::names("if (me < n) {", "n"));
        assert!(!super::names("int np = a.n + b->n; // n", "n"));
    }
}
