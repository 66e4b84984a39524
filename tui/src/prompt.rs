//! The prompt, with history and completion.

use crate::{Spinner, Start};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Config, Editor};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use warpdbg_debugger::command::{Command, LineReader, completions};
use warpdbg_debugger::report::{Report, printable};
use warpdbg_debugger::target::{Event, Listener, ProgramInput, Signals};
use warpdbg_debugger::tools::TerminalModes;
use warpdbg_debugger::{Error, Options, Result, Session};

const POLL: Duration = Duration::from_millis(50);
const INPUT_POLL: Duration = Duration::from_millis(3);
/// A run shorter than this is a step, and what is typed meanwhile is the next command.
const STEP_TIME: Duration = Duration::from_secs(1);

/// Completes a line from the command table and these names.
struct Names(Vec<String>);

impl rustyline::completion::Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(completions(&line[..end], &self.0))
    }
}

impl rustyline::hint::Hinter for Names {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Names {}
impl rustyline::validate::Validator for Names {}
impl rustyline::Helper for Names {}

fn history_file() -> Option<PathBuf> {
    let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".local/state"));
    let folder =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(home)?.join("warpdbg");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

/// Reads a line for each prompt that it is sent. It has a thread of its own, so that a signal can
/// end the session while it waits.
fn read_lines(prompts: &Receiver<(&'static str, Names)>, lines: &Sender<String>) -> Option<()> {
    let config =
        Config::builder().auto_add_history(true).completion_type(rustyline::CompletionType::List);
    let mut editor = Editor::<Names, FileHistory>::with_config(config.build()).ok()?;
    let history = io::stdin().is_terminal().then(history_file).flatten();
    history.iter().for_each(|file| drop(editor.load_history(file)));
    for (prompt, names) in prompts {
        editor.set_helper(Some(names));
        let line = loop {
            match editor.readline(prompt) {
                Err(ReadlineError::Interrupted) => {}
                line => break line.ok()?,
            }
        };
        history.iter().for_each(|file| drop(editor.append_history(file)));
        lines.send(line).ok()?;
    }
    Some(())
}

fn show(report: &Report, signals: &Signals) {
    let text = report.text() + "\n";
    let written = match report {
        Report::Error { .. } | Report::Warning { .. } => io::stderr().write_all(text.as_bytes()),
        _ => io::stdout().write_all(text.as_bytes()),
    };
    if written.is_err() {
        signals.shut_down();
    }
}

/// Returns the listener that prints events. It sets `running` once the program has the terminal.
fn listener(spinner: Arc<Spinner>, signals: Signals, running: Arc<AtomicBool>) -> Listener {
    Arc::new(move |event| match event {
        Event::Report(report) => {
            spinner.clear();
            show(&report, &signals);
        }
        Event::Output(bytes) => {
            spinner.clear();
            let (mut out, text) = (io::stdout(), printable(&String::from_utf8_lossy(&bytes)));
            out.write_all(text.as_bytes()).and_then(|()| out.flush()).ok();
        }
        Event::Progress(text) => spinner.show(text),
        Event::Running => running.store(true, Ordering::SeqCst),
    })
}

/// Runs `work`. While that has the program running, what the user types goes to the program.
fn passing_input<T>(input: &ProgramInput, running: &AtomicBool, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(!io::stdin().is_terminal());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let started = Instant::now();
            while !done.load(Ordering::SeqCst) {
                if running.load(Ordering::SeqCst) && started.elapsed() > STEP_TIME {
                    input.take_from_terminal(INPUT_POLL);
                } else {
                    std::thread::sleep(INPUT_POLL);
                }
            }
        });
        let result = work();
        done.store(true, Ordering::SeqCst);
        running.store(false, Ordering::SeqCst);
        result
    })
}

pub(crate) fn run(start: Start, signals: &Signals) -> Result<bool> {
    let (spinner, running, _modes) =
        (Arc::new(Spinner::default()), Arc::new(AtomicBool::new(false)), TerminalModes::keep());
    let is_typed = io::stdin().is_terminal();
    let options = Options { full_history: !is_typed, ..start.options };
    let listener = listener(spinner.clone(), signals.clone(), running.clone());
    let mut session = Session::open(start.target, options, listener, signals.interrupt.clone())?;
    start.greeting.into_iter().for_each(|text| show(&Report::message(text), signals));
    start.warnings.iter().for_each(|warning| show(warning, signals));
    if let Some(stop) = session.control.stop() {
        show(&Report::Stopped(stop.clone()), signals);
    }

    let ((prompts, asked), (typed, lines)) = (mpsc::channel(), mpsc::channel());
    std::thread::spawn(move || read_lines(&asked, &typed));
    let (mut reader, mut first, mut last) =
        (LineReader::default(), start.commands.into_iter(), None::<Command>);
    while !session.is_quitting() && !signals.shutdown.is_raised() {
        let line = first.next().or_else(|| {
            let names = Names(if is_typed { session.names() } else { Vec::new() });
            let prompt = if session.control.is_in_rerun() { "(rerun) " } else { "(warpdbg) " };
            prompts.send((if reader.is_inside_commands() { "> " } else { prompt }, names)).ok()?;
            next_line(&lines, &mut session, signals)
        });
        let Some(line) = line else { break };
        signals.interrupt.take();
        let again = last.take().filter(|last| is_typed && line.trim().is_empty() && last.repeats());
        let result = reader.read(&line).and_then(|command| {
            last = command.or(again);
            let input = session.context().input.clone();
            last.as_ref().map_or(Ok(()), |command| {
                passing_input(&input, &running, || session.execute(command))
            })
        });
        spinner.clear();
        result.unwrap_or_else(|error: Error| show(&Report::error(&error), signals));
    }
    session.fail_unreached_assertions();
    Ok(session.control.has_failed)
}

/// Waits for a line. Returns `None` at the end of input, or on a signal to leave.
fn next_line(lines: &Receiver<String>, session: &mut Session, signals: &Signals) -> Option<String> {
    while !signals.shutdown.is_raised() {
        match lines.recv_timeout(POLL) {
            Ok(line) => return Some(line),
            Err(RecvTimeoutError::Timeout) => session.control.idle(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    None
}
