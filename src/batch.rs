//! `warpdbg batch`

use crate::cli::{Commands, Scripted, Timeout};
use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::signals;
use std::io::{IsTerminal, Read};
use std::sync::Arc;
use std::time::Duration;
use warpdbg_debugger::command::{Command, Script};
use warpdbg_debugger::report::{Report, StopReason};
use warpdbg_debugger::{Debuggee, Error, Options, Session};

/// We stop reading standard input while the program has this much of it waiting.
const INPUT_BACKLOG: usize = 1 << 16;

/// Reads and checks the user's scripts and commands, after the commands in `first`.
pub fn load(commands: &Commands, first: &[String]) -> Result<Script, Failure> {
    let mut script = Script::default();
    first.iter().try_for_each(|line| script.add_command(line))?;
    commands.files.iter().try_for_each(|path| script.add_file(path))?;
    commands.commands.iter().try_for_each(|line| script.add_command(line))?;
    if first.is_empty() && commands.files.is_empty() && commands.commands.is_empty() {
        return Err(Failure::Usage(
            "there is nothing to do; give commands with -e COMMAND or -x FILE, before the program"
                .into(),
        ));
    }
    Ok(script.finish()?)
}

/// A script that has been checked, and the place for its results.
pub struct Batch<'a> {
    script: Script,
    timeout: &'a Timeout,
    /// Where the results go. The caller finishes it.
    pub output: Arc<Output>,
}

impl<'a> Batch<'a> {
    /// Checks the script and reserves the outputs. `first` runs before the user's commands.
    pub fn prepare(arguments: &'a Scripted, first: &[String]) -> Result<Self, Failure> {
        let script = load(&arguments.commands, first)?;
        let (reports, program) = (arguments.output.as_deref(), arguments.program_output.as_deref());
        let output = Output::open(arguments.format(), reports, program)?;
        Ok(Self { script, timeout: &arguments.timeout, output })
    }

    pub fn run(&self, target: Debuggee, options: Options) -> Result<Status, Failure> {
        let Self { script, timeout, output } = self;
        let options = Options {
            deadline: timeout.deadline(),
            full_history: script.uses_history(),
            ..options
        };
        let interrupt = signals::watch(true).interrupt;
        let mut session = Session::open(target, options, output.listener(|_| true), interrupt)?;

        forward_input(&session);
        Ok(execute(&mut session, script, true, |error| output.report(&Report::error(error))))
    }
}

/// Runs the script. A mistake in a file ends it if `strict`; one in an `-e` command never does.
pub fn execute(
    session: &mut Session,
    script: &Script,
    strict: bool,
    complain: impl Fn(&Error),
) -> Status {
    let (signals, mut status) = (signals::watch(true), Status::Success);
    let is_over = |session: &Session| {
        session.is_quitting()
            || signals.shutdown.is_raised()
            || session.control.stop().is_some_and(|stop| stop.reason == StopReason::Timeout)
    };
    session.await_assertions(script);
    for line in &script.lines {
        if let Err(error) = session.execute(&line.command) {
            status = status.max(Status::of(&error));
            complain(&line.blame(error));
            if status == Status::DebuggerFailed || (strict && line.from_file) {
                break;
            }
        }
        if is_over(session) {
            break;
        }
    }
    // A script that only sets traces is meant to be run.
    let never_ran = !matches!(session.control.debuggee(), Debuggee::Dump(_) | Debuggee::Process(_))
        && !script.lines.iter().any(|line| line.command.moves());
    let wants_run = never_ran
        && status == Status::Success
        && !session.control.breakpoint_list().is_empty()
        && !is_over(session);
    if wants_run && let Err(error) = Command::parse("run").and_then(|run| session.execute(&run)) {
        status = Status::of(&error);
        complain(&error);
    }
    // After an error, that error is why they did not run.
    if status == Status::Success {
        session.fail_unreached_assertions();
    }
    let failed = session.control.has_failed || signals.shutdown.is_raised();
    match status {
        Status::DebuggerFailed => status,
        _ if failed => Status::Failed,
        Status::Success if session.has_incomplete_check() => Status::Incomplete,
        _ => status,
    }
}

/// Gives our standard input to a program that we start. Otherwise it is left for whoever is next.
pub fn forward_input(session: &Session) {
    let (Debuggee::Program(_), input) =
        (session.control.debuggee(), session.context().input.clone())
    else {
        return;
    };

    // Reading the terminal from the background would stop the whole job.
    if std::io::stdin().is_terminal() && !warpdbg_debugger::tools::is_in_foreground() {
        return;
    }
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = std::io::stdin().read(&mut buffer) {
            input.send(&buffer[..count]);
            while input.backlog() > INPUT_BACKLOG {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        input.close();
    });
}
