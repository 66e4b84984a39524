//! Turns lines into commands: comments, `commands … end`, and whole script files.

use super::Action;
use super::clauses::optional_number;
use super::{Command, action, stopping};
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use warpdbg_report::{Error, Result, StopReason};
use warpdbg_system::files;

/// Remembers an open `commands` from one line to the next.
#[derive(Default)]
pub struct LineReader {
    open: Option<(Option<u32>, Vec<Command>)>,
    /// Set once any command, nested or not, has wanted history.
    uses_history: bool,
    /// The files that `source` commands name, nested or not.
    sourced: Vec<PathBuf>,
}

impl LineReader {
    pub fn is_inside_commands(&self) -> bool {
        self.open.is_some()
    }

    /// Parses a line. Returns `None` for a comment, and for a line within `commands`.
    pub fn read(&mut self, line: &str) -> Result<Option<Command>> {
        let line = without_comment(line).trim();
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match (word, self.open.is_some()) {
            ("", _) | ("silent", true) => return Ok(None),
            ("end", true) => {
                return Ok(self
                    .open
                    .take()
                    .map(|(number, commands)| stopping::attach(number, commands)));
            }
            ("end", false) => return Err(Error::syntax("`end` without `commands`")),
            ("commands", false) => {
                self.open = Some((optional_number(rest.trim())?, Vec::new()));
                return Ok(None);
            }
            _ => {}
        }
        let command = Command::parse(line)?;
        self.uses_history |= command.uses_history();
        if command.name == "source" {
            self.sourced.push(sourced_path(rest.trim())?);
        }
        let Some((_, commands)) = &mut self.open else { return Ok(Some(command)) };
        commands.push(command);
        Ok(None)
    }
}

/// Cuts off a comment. A `#` starts one at the start of a word, outside quotes.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&at: &usize| {
        let before = &line[..at];
        (before.is_empty() || before.ends_with(char::is_whitespace))
            && before.replace("\\\"", "").matches('"').count().is_multiple_of(2)
    };
    &line[..line.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(line.len())]
}

/// A command of a script, and where it stands.
pub struct ScriptLine {
    pub command: Command,
    file: String,
    line: usize,
    /// Whether the line came from a file, and not from the command line.
    pub from_file: bool,
}

impl ScriptLine {
    /// Adds the file and line to an error, if this line is in a file.
    pub fn blame(&self, error: Error) -> Error {
        if self.from_file {
            Error::Script { file: self.file.clone(), line: self.line, source: error.into() }
        } else {
            error
        }
    }
}

/// Commands that have all been checked before the first one runs.
#[derive(Default)]
pub struct Script {
    pub lines: Vec<ScriptLine>,
    reader: LineReader,
    /// Where the open `commands` began.
    opened_at: (String, usize),
}

impl Script {
    /// Adds a file's commands. `-` is standard input. A BOM, UTF-16 and any line ends are fine.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let read = if path == Path::new("-") {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
        } else {
            files::read(path)
        };
        let bytes = read.map_err(Error::file("read", path))?;
        self.add(&decode(&bytes), &path.display().to_string(), true)
    }

    pub fn add_command(&mut self, text: &str) -> Result<()> {
        self.add(text, "-e", false)
    }

    fn add(&mut self, text: &str, file: &str, from_file: bool) -> Result<()> {
        for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            if !self.reader.is_inside_commands() {
                self.opened_at = (file.to_owned(), line);
            }
            let located = |error: Error| {
                if from_file {
                    Error::Script { file: file.to_owned(), line, source: error.into() }
                } else {
                    error
                }
            };
            let command = self.reader.read(text).map_err(located)?;
            self.lines.extend(command.map(|command| ScriptLine {
                command,
                file: file.to_owned(),
                line,
                from_file,
            }));
        }
        Ok(())
    }

    /// Ends the script. Fails if a `commands` has no `end`.
    pub fn finish(self) -> Result<Self> {
        if !self.reader.is_inside_commands() {
            note_inputs_of(self.reader.sourced.clone());
            return Ok(self);
        }
        let (file, line) = self.opened_at;
        Err(Error::Script {
            file,
            line,
            source: Error::syntax("this `commands` has no `end`").into(),
        })
    }

    pub fn uses_history(&self) -> bool {
        self.reader.uses_history
    }
}

/// Lists these scripts as inputs before they run, with all that their commands will read.
fn note_inputs_of(mut pending: Vec<PathBuf>) {
    let mut seen = HashSet::new();
    while let Some(path) = pending.pop() {
        // A pipe can be read only once, so that is left to the command.
        if path.is_file() && seen.insert(path.clone()) {
            let mut script = Script::default();
            // Parsing lists the inputs. A mistake is reported when the file is sourced.
            script.add_file(&path).ok();
            pending.append(&mut script.reader.sourced);
        }
    }
}

fn sourced_path(text: &str) -> Result<PathBuf> {
    match text.trim_matches('"') {
        "" | "-" => Err(Error::syntax("the file's name is missing")),
        name => Ok(name.into()),
    }
}

/// Parses `source`. The file is read when the command runs, and its first mistake ends it.
pub(crate) fn source(text: &str) -> Result<Action> {
    const MAX_DEPTH: u32 = 16;
    let path = sourced_path(text)?;
    action(move |session| {
        if session.commands.source_depth == MAX_DEPTH {
            return Err(Error::syntax(format!("`source` nests at most {MAX_DEPTH} deep")));
        }
        let mut script = Script::default();
        script.add_file(&path)?;
        let script = script.finish()?;
        session.await_assertions(&script);
        session.commands.source_depth += 1;
        let result = script.lines.iter().try_for_each(|line| {
            let is_overdue =
                session.control.stop().is_some_and(|stop| stop.reason == StopReason::Timeout);
            if session.is_quitting() || is_overdue {
                return Ok(());
            }
            session.context().interrupt.check()?;
            session.execute(&line.command).map_err(|error| line.blame(error))
        });
        session.commands.source_depth -= 1;
        result
    })
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>(),
        )
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
