//! Hovers, watches, and the debug console with warpdbg's own commands.

use super::Adapter;
use crate::error::Result;
use crate::relay::Journey;
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::command::completions;
use warpdbg_debugger::inspect::expression::Expression;
use warpdbg_debugger::inspect::{ValueHandle, Viewpoint};
use warpdbg_debugger::{Error as EngineError, Session};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluate {
    expression: String,
    frame_id: Option<i64>,
    context: Option<String>,
}

#[derive(Deserialize)]
pub struct Completions {
    text: String,
    /// In UTF-16 units.
    column: usize,
}

fn first_word(line: &str) -> &str {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// A command works on the focus, so that has to be the client's frame while it runs.
fn look_from(session: &mut Session, at: Viewpoint) -> Result<()> {
    if session.focus() != Some(at.focus) {
        session.set_focus(at.focus)?;
    }
    if session.frame() != at.frame {
        session.select_frame(at.frame)?;
    }
    Ok(())
}

impl Adapter {
    pub(super) fn evaluate(&mut self, wanted: Evaluate) -> Result<Value> {
        let (text, frame_id) = (wanted.expression.trim(), wanted.frame_id);
        if wanted.context.as_deref() != Some("repl") || self.is_about_a_local(text, frame_id) {
            return self.expression(text, frame_id);
        }
        let response = json!({"result": "", "variablesReference": 0});
        let command = match self.console.read(text) {
            Ok(Some(command)) => command,
            Ok(None) => return Ok(response),
            Err(unknown @ EngineError::UnknownCommand { .. }) => {
                let is_expression = Expression::parse(text).is_ok();
                return self
                    .expression(text, frame_id)
                    .map_err(|error| if is_expression { error } else { unknown.into() });
            }
            Err(error) => return Err(error.into()),
        };
        let before = self.session()?.viewpoint().ok();
        if let Some(id) = frame_id {
            let at = *self.frames.get(id)?;
            look_from(self.session_mut()?, at)?;
        }
        self.execute(&command, Journey { response, is_surprise: true, ..Journey::default() })?;
        // The frame is still known only if the command moved neither the program nor the focus.
        if let Some(before) =
            before.filter(|_| frame_id.is_some_and(|id| self.frames.get(id).is_ok()))
        {
            look_from(self.session_mut()?, before)?;
        }
        if matches!(command.name, "set" | "gdb") {
            self.announce_new_values();
        }
        Ok(Value::Null)
    }

    /// `n`, `i` and `r` are commands, but more often variables, and showing one does no harm.
    fn is_about_a_local(&self, text: &str, frame_id: Option<i64>) -> bool {
        let locals = || self.session.as_ref()?.locals(self.viewpoint(frame_id).ok()?).ok();
        !self.console.is_inside_commands()
            && Expression::parse(text).is_ok()
            && locals().is_some_and(|all| all.variables.iter().any(|v| v.name == first_word(text)))
    }

    fn expression(&mut self, text: &str, frame_id: Option<i64>) -> Result<Value> {
        let at = self.viewpoint(frame_id)?;
        let variable = self.session()?.evaluate_text(at, text)?;
        Ok(self.answer(ValueHandle::new(variable, at), "result"))
    }

    pub(super) fn completions(&self, wanted: Completions) -> Result<Value> {
        let first_column = self.peer.first_column();
        let units = wanted.text.encode_utf16().take(wanted.column.saturating_sub(first_column));
        let line = String::from_utf16_lossy(&units.collect::<Vec<_>>());
        let names = self.session()?.names();
        let (start, mut words) = completions(&line, &names);
        if start == 0 {
            // The line may be an expression just as well.
            words.extend(completions(&format!("print {line}"), &names).1);
        }
        let length = line[start..].encode_utf16().count();
        let target = |word| json!({"label": word, "length": length});
        Ok(json!({"targets": words.into_iter().map(target).collect::<Vec<_>>()}))
    }
}
