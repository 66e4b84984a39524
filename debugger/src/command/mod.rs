//! The commands. One table serves the screen, the prompt, scripts and the debug console.

mod assertions;
mod buffers;
mod clauses;
mod complete;
mod examine;
mod habits;
mod info;
mod inspecting;
mod listing;
mod moving;
mod printf;
mod rerunning;
mod script;
mod stopping;
mod table;

use crate::Session;
use assertions::{Assertion, Assertions};
pub use clauses::{break_request, focus_request, take_launch};
pub use complete::completions;
pub use script::{LineReader, Script, ScriptLine};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
pub use table::{GROUPS, reference};
use warpdbg_control::Move;
use warpdbg_cuda::Coordinates;
use warpdbg_report::{Error, ExpressionError, Report, Result, ValueError, closest};

/// What a command does once its arguments have been understood.
type Action = Arc<dyn Fn(&mut Session) -> Result<()> + Send + Sync>;

/// What sets a command apart, besides what it does.
#[derive(PartialEq)]
enum Trait {
    /// No abbreviation selects it that scripts already use for another command.
    Latecomer,
    /// The command moves the program, and an empty line at a prompt runs it again.
    Repeated,
    /// The command can move the program.
    Moving,
    /// The command looks at earlier stops.
    UsingHistory,
    /// The command only reads variables, so it can be tried again in a Triton kernel's twin.
    ReadingVariables,
}

/// A command's entry in the table: its names, its help and its parser.
pub struct Spec {
    /// The command's names. Help shows the first.
    pub names: &'static [&'static str],
    traits: &'static [Trait],
    pub usage: &'static str,
    pub help: &'static str,
    parse: fn(&str) -> Result<Action>,
}

/// A line that has been checked, and can be run any number of times.
#[derive(Clone)]
pub struct Command {
    pub name: &'static str,
    traits: &'static [Trait],
    action: Action,
    /// The command itself if it is an `expect` or a `diff`, or those in a `commands` list.
    assertions: Vec<Assertion>,
}

fn action(run: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static) -> Result<Action> {
    Ok(Arc::new(run))
}

/// Builds an action that gives one report.
fn reporting(
    run: impl Fn(&mut Session) -> Result<Report> + Send + Sync + 'static,
) -> Result<Action> {
    action(move |session| run(session).map(|report| session.context().report(report)))
}

fn specs() -> impl Iterator<Item = &'static Spec> + Clone {
    GROUPS.iter().flat_map(|(_, specs)| *specs)
}

/// Finds a command by one of its names, or by a prefix that only it and its longer forms have.
fn find(name: &str) -> Result<&'static Spec> {
    let begun = specs().filter(|spec| spec.names[0].starts_with(name));
    let is_late = |spec: &&Spec| spec.traits.contains(&Trait::Latecomer);
    let has_older = !begun.clone().all(|spec| is_late(&spec));
    let mut begun = begun.filter(|spec| !has_older || !is_late(spec));
    let only =
        begun.next().filter(|first| begun.all(|other| other.names[0].starts_with(first.names[0])));
    let mut by_alias =
        specs().filter(|spec| spec.names.iter().any(|alias| alias.starts_with(name)));
    let by_alias = by_alias.next().filter(|_| by_alias.next().is_none());
    let unknown = || Error::UnknownCommand {
        name: name.to_owned(),
        suggestion: closest(name, specs().map(|spec| spec.names[0])),
    };
    let found = specs().find(|spec| spec.names.contains(&name)).or(only).or(by_alias);
    found.ok_or_else(|| habits::instead_of(name).unwrap_or_else(unknown))
}

impl Command {
    pub fn parse(line: &str) -> Result<Self> {
        let line = line.trim();
        let (name, arguments) =
            line.split_at(line.find(|c: char| c.is_whitespace() || c == '/').unwrap_or(line.len()));
        let spec = find(name).map_err(|error| match (error, habits::assignment(line)) {
            (Error::UnknownCommand { name, .. }, suggestion @ Some(_)) => {
                Error::UnknownCommand { name, suggestion }
            }
            (error, _) => error,
        })?;
        let action = (spec.parse)(arguments.trim()).map_err(|error| match error {
            Error::Syntax(problem) => Error::Usage { problem, usage: spec.usage },
            other => other,
        })?;
        let name = spec.names[0];
        let assertions = Vec::from_iter(Assertion::of(name, line));
        Ok(Self { name, traits: spec.traits, action, assertions })
    }

    /// Returns whether an empty line at a prompt runs this command again.
    pub fn repeats(&self) -> bool {
        self.traits.contains(&Trait::Repeated)
    }

    pub fn moves(&self) -> bool {
        self.repeats() || self.traits.contains(&Trait::Moving)
    }

    /// Returns whether this command looks at earlier stops, which must then be kept in full.
    pub fn uses_history(&self) -> bool {
        self.traits.contains(&Trait::UsingHistory)
    }
}

/// What commands keep from one to the next.
#[derive(Default)]
pub(crate) struct CommandState {
    /// The `commands` list of each breakpoint. A list outlasts its breakpoint, since `tbreak` is
    /// deleted at its hit.
    attached: HashMap<u32, Vec<Command>>,
    /// When each line of the last origin happened, and in which thread.
    moments: Vec<(u64, Coordinates)>,
    reference: Option<buffers::Reference>,
    listed: Option<listing::Listed>,
    has_hinted_at_watchpoints: bool,
    /// How many `source` commands are running, one within the other.
    source_depth: u32,
    assertions: Assertions,
    pub quitting: bool,
}

impl Session {
    /// Runs one command. The variables of a Triton kernel are taken from its twin.
    fn run_action(&mut self, command: &Command) -> Result<()> {
        if command.name == "locals" {
            match self.in_twin(&*command.action) {
                Ok(Some(())) => return Ok(()),
                Ok(None) => {}
                Err(error) => self.context().warn(error.to_string()),
            }
        }
        let had_failed = self.control.has_failed;
        match (command.action)(self) {
            Err(
                error @ Error::Value(ValueError::Expression(ExpressionError::OnlyInTritonTwin(_))),
            ) if command.traits.contains(&Trait::ReadingVariables) => {
                let has_failed = std::mem::replace(&mut self.control.has_failed, had_failed);
                let outcome = self.in_twin(&*command.action).and_then(|done| done.ok_or(error));
                self.control.has_failed |= has_failed && outcome.is_err();
                outcome
            }
            result => result,
        }
    }

    /// Runs a command, and then those of any breakpoint that it leads to.
    pub fn execute(&mut self, command: &Command) -> Result<()> {
        let (mut queue, mut result) = (VecDeque::from([command.clone()]), Ok(()));
        while result.is_ok()
            && let Some(next) = queue.pop_front()
        {
            self.commands.listed.take_if(|_| next.name != "list");
            self.commands.assertions.add(&next, true);
            result = self.run_action(&next);
            match self.control.take_last_move() {
                Some(Move::Resumed) => queue.clear(),
                Some(Move::Hit(number)) => {
                    queue = self.commands.attached.get(&number).cloned().unwrap_or_default().into();
                }
                None => {}
            }
        }
        self.control.warn_about_source();
        result.and_then(|()| self.diagnose().enter_twin_at_fault())
    }
}
