//! A recorded exchange of MI, and the rules by which it answers.
//!
//! Commands that change something must come in their recorded order. A read may come at any time
//! and any number of times, as long as the program is as it was when that read was recorded, and
//! the same thread is in focus.

use regex::Regex;
use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $pattern:literal;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).unwrap());
    )*};
}

patterns! {
    /// Commands that change nothing but the focus. An expression with `=` may be an assignment.
    READ = r#"^-(cuda-(info|focus)-|data-(read|list)-|stack-(list|select)-|thread-info|data-evaluate-expression [^=]*$|interpreter-exec console "(info|thread) )"#;
    /// Commands that change only cuda-gdb. They need no focus, and leave earlier reads valid.
    SETTING = r#"^-(break-|gdb-|inferior-tty|interpreter-exec console "set (cuda|environment) )"#;
    /// Reads that give the same in any focus.
    ANY_FOCUS = r#"^-cuda-(info-kernels|info-warps device any|focus-switch kernel .* thread)|"(info symbol|thread) "#;
    /// Reads that give the same in any thread of a kernel.
    ANY_THREAD = r"register-names|\$_cuda_const_bank|\$cuda_(num_registers_allocated|shared_memory_size)";
    GPU_FOCUS = r#"CudaFocus=\{[^}]*(kernel="\d+")[^}]*(blockIdx="[^"]*",threadIdx="[^"]*")"#;
    HOST_FOCUS = r#"^(?:\*stopped.*,thread-id=|=thread-selected,id=)"(\d+)""#;
    RESULT = r"^\d+\^";
}

/// A setting that is not compared, since its value depends on the machine and no recorded program is Python's.
const SETS_PYTHON_PATH: &str = "set environment PYTHONPATH=";

/// A command without its token, and the lines that cuda-gdb wrote for it. The result has no token.
#[derive(Default)]
struct Exchange {
    command: String,
    output: Vec<String>,
}

/// The thread and the frame that cuda-gdb has selected.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Focus {
    kernel: String,
    thread: String,
    frame: String,
}

impl Focus {
    /// Moves the focus as this exchange has moved it.
    fn follow(&mut self, command: &str, output: &[String]) {
        if let Some(level) = command.strip_prefix("-stack-select-frame ") {
            self.frame = level.trim_start_matches('0').into();
            return;
        }
        let mut lines = output.iter().filter(|_| !command.starts_with("-cuda-focus-query")).rev();
        let moved_to = lines.find_map(|line| match GPU_FOCUS.captures(line) {
            Some(names) => Some((names[1].into(), names[2].into())),
            None => HOST_FOCUS.captures(line).map(|names| ("host".into(), names[1].into())),
        });
        // cuda-gdb does not announce the choice of a host thread that is already selected.
        let chosen =
            command.split_once("\"thread ").map(|(_, id)| ("host".into(), id.replace('"', "")));
        if let Some((kernel, thread)) = chosen.or(moved_to) {
            *self = Self { kernel, thread, frame: String::new() };
        }
    }

    /// Returns the part of the focus on which this command depends.
    fn as_needed_by(&self, command: &str) -> Self {
        if SETTING.is_match(command) || ANY_FOCUS.is_match(command) {
            Self::default()
        } else if ANY_THREAD.is_match(command) {
            Self { kernel: self.kernel.clone(), ..Self::default() }
        } else {
            self.clone()
        }
    }
}

/// Answers commands from a log, whose lines begin with `> ` for a command, `< ` for cuda-gdb's
/// output, or `!` for something else that happened meanwhile.
#[derive(Default)]
pub struct Dialogue {
    /// The commands that change something and are still to come, each with the focus that it needs.
    changes: VecDeque<(Focus, Exchange)>,
    reads: HashMap<(Moment, Focus, String), Vec<String>>,
    moment: Moment,
    focus: Focus,
}

/// Counts the commands that have run or changed the program.
type Moment = usize;

/// Pairs commands with their output. cuda-gdb answers in order, but may get many commands at once.
fn exchanges(log: &str) -> Vec<Exchange> {
    let (mut all, mut answered, mut before_first) = (Vec::<Exchange>::new(), 0, Vec::new());
    let without_token = |line: &str| line.trim_start_matches(|c: char| c.is_ascii_digit()).into();
    for line in log.lines() {
        if let Some(command) = line.strip_prefix("> ") {
            let output = std::mem::take(&mut before_first);
            all.push(Exchange { command: without_token(command), output });
            continue;
        }
        let line = line.strip_prefix("< ").unwrap_or(line);
        let sent = all.len().min(answered + 1);
        let is_result = RESULT.is_match(line);
        // A notice must come exactly once, so it cannot belong to a read.
        let is_notice = line.starts_with(['=', '*', '!']) && !line.starts_with("=thread-selected");
        let owner = all[..sent]
            .iter_mut()
            .rfind(|exchange| !is_notice || !READ.is_match(&exchange.command));
        let output = owner.map_or(&mut before_first, |exchange| &mut exchange.output);
        output.push(if is_result { without_token(line) } else { line.into() });
        answered += usize::from(is_result);
    }
    all
}

impl Dialogue {
    pub fn new(log: &str) -> Self {
        let (mut dialogue, mut moment, mut focus) = (Self::default(), 0, Focus::default());
        for exchange in
            exchanges(log).into_iter().filter(|it| !it.command.contains(SETS_PYTHON_PATH))
        {
            let needed = focus.as_needed_by(&exchange.command);
            focus.follow(&exchange.command, &exchange.output);
            if READ.is_match(&exchange.command) {
                dialogue.reads.entry((moment, needed, exchange.command)).or_insert(exchange.output);
            } else {
                moment += usize::from(!SETTING.is_match(&exchange.command));
                dialogue.changes.push_back((needed, exchange));
            }
        }
        dialogue
    }

    /// Returns the recorded output for a command without its token, or else says how the command
    /// departs from the recording.
    pub fn answer(&mut self, command: &str) -> Result<Vec<String>, String> {
        if command.contains(SETS_PYTHON_PATH) {
            return Ok(vec!["^done".into()]);
        }
        let focus = self.focus.as_needed_by(command);
        let output = if READ.is_match(command) {
            let recorded = self.reads.get(&(self.moment, focus.clone(), command.into()));
            recorded.cloned().ok_or_else(|| {
                format!(
                    "the transcript has no {command} in {focus:?} after {} changes of the program",
                    self.moment
                )
            })?
        } else {
            let (recorded_focus, next) = self.changes.pop_front().unwrap_or_default();
            // Each run has a terminal of its own.
            let same_command =
                next.command.split("/dev/pts").next() == command.split("/dev/pts").next();
            if !same_command || recorded_focus != focus {
                let recorded = next.command;
                return Err(format!(
                    "the transcript has {recorded} in {recorded_focus:?}, and not {command} in {focus:?}"
                ));
            }
            self.moment += usize::from(!SETTING.is_match(command));
            next.output
        };
        self.focus.follow(command, &output);
        Ok(output)
    }
}

pub fn reads_come_in_any_order_and_changes_in_theirs() {
    const LOG: &str = r#"> 1-exec-run
< 1^running
< *stopped,thread-id="1"
> 2-data-read-memory 8
> 3-interpreter-exec console "thread 2"
> 4-data-read-memory 8
< 2^done,first
< 3^done
< 4^done,second
> 5-interpreter-exec console "thread 1"
< 5^done
> 6-break-insert main
< 6^done
> 7-exec-next
< 7^running
> 8-data-read-memory 8
< 8^done,later"#;
    let (read, insert, next) = ("-data-read-memory 8", "-break-insert main", "-exec-next");
    let [first, second] = [1, 2].map(|id| format!(r#"-interpreter-exec console "thread {id}""#));
    let last_answer = |commands: &[&str]| {
        let mut dialogue = Dialogue::new(LOG);
        let mut all = ["-exec-run"].iter().chain(commands);
        all.try_fold(String::new(), |_, command| {
            Ok::<_, String>(dialogue.answer(command)?.concat())
        })
        .ok()
    };
    assert_eq!(last_answer(&[&second, read, read]).unwrap(), "^done,second");
    assert_eq!(last_answer(&[&second, read, insert, &first, read]).unwrap(), "^done,first");
    assert_eq!(last_answer(&[insert, next, read]).unwrap(), "^done,later");
    for departure in
        [&["-data-read-memory 9"][..], &[next], &[insert, insert], &[insert, &second, next]]
    {
        assert_eq!(last_answer(departure), None, "{departure:?}");
    }
}
