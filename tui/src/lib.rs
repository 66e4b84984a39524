//! The two interactive front ends: the screen and the prompt.
//!
//! Invariants:
//! - They draw what the engine reports, and decide nothing about values.
//! - The screen never waits for the engine, which runs on a thread of its own.
//! - A state is told by its word and glyph. Colour only adds to that.
//! - The terminal is restored on every way out.

// These macros panic when their stream is full or closed.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod prompt;
mod screen;
mod spinner;

pub use spinner::Spinner;
use std::io::IsTerminal;
use warpdbg_debugger::report::Report;
use warpdbg_debugger::target::Signals;
use warpdbg_debugger::{Debuggee, Options, Result};

/// What an interactive session starts with.
pub struct Start {
    pub target: Debuggee,
    pub options: Options,
    /// The commands to run before the user's first.
    pub commands: Vec<String>,
    /// A message that is shown once, at the start.
    pub greeting: Option<String>,
    /// Warnings that are shown once, after the greeting.
    pub warnings: Vec<Report>,
    /// A line of advice that stays on the screen.
    pub guide: Option<String>,
}

impl Start {
    pub fn new(target: Debuggee, options: Options) -> Self {
        let (commands, greeting, warnings, guide) = Default::default();
        Self { target, options, commands, greeting, warnings, guide }
    }
}

/// Runs until the user leaves, and says whether the program or an `expect` failed.
pub fn run(start: Start, plain: bool, signals: &Signals) -> Result<bool> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let run = if plain || is_dumb || !has_terminal { prompt::run } else { screen::run };
    run(start, signals)
}
