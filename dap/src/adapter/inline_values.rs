//! Says on which line an editor should show each local variable.

use super::Adapter;
use crate::error::Result;
use serde_json::{Value, json};
use warpdbg_debugger::inspect::Scope;
use warpdbg_debugger::report::{DeadReason, Variable};
use warpdbg_source::scanner::{LexemeKind, scan};

impl Adapter {
    /// Puts each local on the line that last named it or, if it is not assigned yet, on the next.
    pub(super) fn inline_values(&self, frame_id: i64) -> Result<Value> {
        let (inspector, at) = (self.inspect()?, *self.frames.get(frame_id)?);
        let site = inspector.place(at)?.site;
        let source = inspector.source_of(&site).filter(|source| !source.changed);
        let Some((source, current)) = source.zip(site.barrier_line.or(site.line)) else {
            return Ok(json!({"values": []}));
        };
        let names = names(&source.text);
        let mut values = Vec::new();
        for item in inspector.scope(Scope::Locals, at)? {
            let Variable { name, reading, .. } = item.variable();
            let mut named = names.iter().filter(|(_, word)| word == name).map(|(at, _)| *at);
            let line = match reading.dead_reason() {
                Some(DeadReason::Unassigned) => named.find(|&line| line >= current),
                _ => named.rfind(|&line| line <= current),
            };
            values.extend(line.map(|line| {
                let text = format!("{name} = {}", reading.labelled_unless_recomputed());
                json!({"line": self.client_info.line_to_client(line), "text": text})
            }));
        }
        Ok(json!({"values": values}))
    }
}

/// Returns the words of the code with their lines, except for the names of members.
fn names(text: &str) -> Vec<(u32, &str)> {
    let (mut names, mut line, mut previous) = (Vec::new(), 1_u32, "");
    for lexeme in scan(text) {
        if lexeme.kind == LexemeKind::Word && !matches!(previous, "." | "->") {
            names.push((line, lexeme.text));
        }
        if lexeme.is_code() {
            previous = lexeme.text;
        }
        line = line.saturating_add(lexeme.text.matches('\n').count() as u32);
    }
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_variable_itself_counts() {
        let names = super::names("np = a.n + b->n; // n\n/* n\n */ f(\"n\", n);");
        assert_eq!(names, [(1, "np"), (1, "a"), (1, "b"), (3, "f"), (3, "n")]);
    }
}
