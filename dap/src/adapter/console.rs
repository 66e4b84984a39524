//! Hovers, watches, and the debug console with warpdbg's own commands.

use super::Adapter;
use crate::error::Result;
use crate::relay::Execution;
use serde::Deserialize;
use serde_json::{Value, json};
use warpdbg_debugger::command::{Command, completions};
use warpdbg_debugger::inspect::{Expression, ValueHandle, Viewpoint};
use warpdbg_debugger::{Error as EngineError, Session};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluate {
    expression: String,
    frame_id: Option<i64>,
    context: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Completions {
    frame_id: Option<i64>,
    text: String,
    /// The cursor's column, in UTF-16 units.
    column: usize,
}

fn no_value() -> Value {
    json!({"result": "", "variablesReference": 0})
}

fn first_word(line: &str) -> &str {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// Moves the focus to a frame. A command works on the focus, so that must be the client's frame.
fn focus_on(session: &mut Session, at: Viewpoint) -> Result<()> {
    if session.inspect().focus != Some(at.focus) {
        session.control.set_focus(at.focus)?;
    }
    if session.inspect().frame != at.frame {
        session.control.select_frame(at.frame)?;
    }
    Ok(())
}

impl Adapter {
    pub(super) fn evaluate(&mut self, args: Evaluate) -> Result<Value> {
        let (text, frame_id) = (args.expression.trim(), args.frame_id);
        self.follow_client(frame_id);
        if args.context.as_deref() != Some("repl") {
            return self.value(text, self.viewpoint(frame_id)?);
        }
        if self.is_about_a_local(text, frame_id) {
            return self.expression(text, frame_id);
        }
        match self.console.read(text) {
            Ok(Some(command)) => self.run_in_frame(&command, frame_id),
            Ok(None) => Ok(no_value()),
            Err(error) => {
                let is_expression = Expression::parse(text).is_ok();
                let is_unknown = matches!(error, EngineError::UnknownCommand { .. });
                match (is_unknown, is_expression && first_word(text) == text) {
                    (true, _) if is_expression => self.expression(text, frame_id),
                    // gdb may understand it, or it may be a variable with the name of a command.
                    (true, _) | (_, true) => self.expression(text, frame_id).or(Err(error.into())),
                    _ => Err(error.into()),
                }
            }
        }
    }

    /// Runs a menu's line, which is a command whatever the variables are called.
    pub(super) fn command(&mut self, line: String, frame_id: Option<i64>) -> Result<Value> {
        self.run_in_frame(&Command::parse(&line)?, frame_id)
    }

    /// Forgets the frame that the console has chosen, once the client has chosen another.
    pub(super) fn follow_client(&mut self, frame_id: Option<i64>) {
        self.console_frame.take_if(|(from, _)| frame_id.is_some_and(|id| id != *from));
    }

    /// Returns the client's frame, or the one that `frame`, `up` or `down` has chosen from there.
    fn console_viewpoint(&self, frame_id: Option<i64>) -> Result<Viewpoint> {
        let at = self.viewpoint(frame_id)?;
        let chosen = self.console_frame.filter(|(from, _)| Some(*from) == frame_id);
        Ok(chosen.map_or(at, |(_, frame)| Viewpoint { frame, ..at }))
    }

    fn run_in_frame(&mut self, command: &Command, frame_id: Option<i64>) -> Result<Value> {
        let before = self.inspect()?.viewpoint().ok();
        if frame_id.is_some() {
            let at = self.console_viewpoint(frame_id)?;
            focus_on(self.session_mut()?, at)?;
        }
        let level = self.inspect()?.frame;
        let execution =
            Execution { response: no_value(), needs_continued: true, ..Execution::default() };
        self.execute(command, execution)?;
        // The frame is still known only if the command moved neither the program nor the focus.
        if let Some((before, id)) = before.zip(frame_id.filter(|&id| self.frames.get(id).is_ok())) {
            if self.inspect()?.frame != level {
                self.console_frame = Some((id, self.inspect()?.frame));
                self.client.print("console", "The console now uses this frame. For the Variables view, choose it in the call stack.");
            }
            focus_on(self.session_mut()?, before)?;
        }
        if matches!(command.name, "set" | "gdb" | "source") {
            self.announce_new_values();
        }
        Ok(Value::Null)
    }

    /// Returns whether a line is an expression that starts with a local. `n`, `i` and `r` are
    /// commands, but more often variables, and showing one does no harm.
    fn is_about_a_local(&self, text: &str, frame_id: Option<i64>) -> bool {
        let locals = || self.inspect().ok()?.locals(self.console_viewpoint(frame_id).ok()?).ok();
        !self.console.is_inside_commands()
            && Expression::parse(text).is_ok()
            && locals().is_some_and(|all| all.variables.iter().any(|v| v.name == first_word(text)))
    }

    fn expression(&mut self, text: &str, frame_id: Option<i64>) -> Result<Value> {
        self.value(text, self.console_viewpoint(frame_id)?)
    }

    fn value(&mut self, text: &str, at: Viewpoint) -> Result<Value> {
        let variable = self.inspect()?.evaluate_text(at, text)?;
        Ok(self.answer(ValueHandle::new(variable, at), "result"))
    }

    pub(super) fn completions(&self, args: Completions) -> Result<Value> {
        let first_column = self.client_info.first_column();
        let units = args.text.encode_utf16().take(args.column.saturating_sub(first_column));
        let line = String::from_utf16_lossy(&units.collect::<Vec<_>>());
        let names = self.session()?.names_at(self.console_viewpoint(args.frame_id).ok());
        let (start, mut words) = completions(&line, &names);
        if start == 0 {
            // The line may be an expression just as well.
            words.extend(completions(&format!("print {line}"), &names).1);
        }
        let [before, length] =
            [&line[..start], &line[start..]].map(|part| part.encode_utf16().count());
        let target = |word| json!({"label": word, "start": self.client_info.completion_start(before), "length": length});
        Ok(json!({"targets": words.into_iter().map(target).collect::<Vec<_>>()}))
    }
}
