//! The errors of all layers.

use crate::{Advice, Message, Refusal, ValueError};
use std::io;
use std::path::PathBuf;

/// Everything that can go wrong. Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{}", self.message())]
    BadFile { path: PathBuf, problem: FileProblem },
    #[error("there is no program '{0}'; give its path, as in ./app")]
    NoSuchProgram(String),
    #[error("{}", self.message())]
    MissingTool { tool: String, hint: Message },
    #[error("{}", self.message())]
    ToolFailed { tool: &'static str, message: Message },

    #[error(
        "cuda-gdb {what}{}. `run` starts again with the same breakpoints",
        last_words_text(last_words)
    )]
    GdbLost { what: &'static str, last_words: String },
    /// cuda-gdb understood a command and turned it down.
    #[error("{0}")]
    GdbRefused(String),
    #[error("cuda-gdb's answer lacks {0}")]
    GdbAnswer(&'static str),

    #[error("unknown command '{name}' (`help` lists them){}", suggest(suggestion))]
    UnknownCommand { name: String, suggestion: Option<String> },
    #[error("{}", self.message())]
    Usage { problem: Message, usage: &'static str },
    #[error("{0}")]
    Syntax(Message),
    #[error("{}", self.message())]
    Script { file: String, line: usize, source: Box<Error> },
    #[error("no variable '{name}' here{}", suggest(suggestion))]
    NoSuchVariable { name: String, suggestion: Option<String> },
    #[error("no variable '{name}' here; `frame {level}` has one")]
    InOuterFrame { name: String, level: usize },
    #[error("{0} has no variables in its debug information; build it with nvcc -g -G")]
    NoDebugInfo(String),
    #[error("{}", self.message())]
    NoSource(Message),
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("there is no {what} {which}")]
    NoSuch { what: &'static str, which: String },
    #[error("cannot assign to {name}: {why}")]
    CannotAssign { name: String, why: String },
    #[error("{thread} {why}")]
    CannotFocus { thread: String, why: Absent },
    /// The target has no cuda-gdb behind it.
    #[error("{}", self.message())]
    NoGdb,
    #[error(transparent)]
    WrongState(#[from] WrongState),
    #[error("the terminal failed: {0}")]
    Terminal(io::Error),
    #[error("`{0}` never ran, so it counts as failed")]
    NeverRan(String),
    #[error(
        "there is not enough memory for {mebibytes} MiB of buffers; make them smaller, or raise the limit"
    )]
    OutOfMemory { mebibytes: u64 },
    #[error("cancelled")]
    Cancelled,
}

/// What is wrong with a file's contents. [`Error::BadFile`] adds its name, and any advice.
#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    #[error("it cannot run on the CPU: {0}")]
    NeedsGpu(String),
    #[error(
        "one is written by CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1, or by cuda-gdb's generate-core-file"
    )]
    NotDump,
    #[error("not a warpdbg recording; `warpdbg record` makes one")]
    NotRecording,
    #[error("a recording of format {0}, from a newer warpdbg; upgrade to open it")]
    NewerRecording(u32),
    #[error("the recording holds no whole step")]
    EmptyRecording,
    #[error("the folder holds no GPU core dump")]
    NoDumps,
    #[error("not an executable program")]
    NotExecutable,
    #[error("it has no `main`, so it is no whole program")]
    NoMain,
    /// nvcc has rejected a source file with these errors.
    #[error("nvcc cannot compile it:\n{0}")]
    DoesNotCompile(String),
    /// The linker has rejected a source file with these errors.
    #[error(
        "it needs other files or libraries; build the program with nvcc -g -G, and name the executable:\n{0}"
    )]
    DoesNotLink(String),
    #[error("not a capture; `warpdbg capture` makes one")]
    NotCapture,
    #[error("a capture of format {0}, from a newer warpdbg; upgrade to open it")]
    NewerCapture(u32),
    #[error("the capture is cut short or damaged")]
    DamagedCapture,
    #[error(transparent)]
    Format(#[from] warpdbg_dwarf::Error),
}

impl FileProblem {
    fn message(&self) -> Message {
        match self {
            Self::NotDump => Message::from(Advice::NotDump).then(format!("; {self}")),
            Self::NotExecutable => Message::from(format!("{self}; ")).then(Advice::WhatIsNoProgram),
            Self::NoMain => Message::from(format!("{self}; ")).then(Advice::RunLoneKernel),
            _ => self.to_string().into(),
        }
    }
}

/// Why a thread cannot be chosen.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    #[error("is outside the grid, which has {0}")]
    OutsideGrid(String),
    #[error("has exited")]
    Exited,
    #[error("has not started yet; `break LOCATION block B thread T` waits for it")]
    NotStarted,
    #[error("was not recorded; a recording holds one warp")]
    NotRecorded,
}

/// The command is fine, but not now or not on this target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WrongState {
    #[error("the program is not running; `run` starts it")]
    NotRunning,
    #[error("no GPU thread is in focus; stop in a kernel first, as with `break launch`")]
    NoGpuThread,
    #[error("a dump cannot be run or changed; it holds one moment")]
    Dump,
    #[error("this needs a live program, not a recording or an earlier stop")]
    Past,

    #[error("there is no earlier stop")]
    StartOfHistory,
    #[error("this is the end of the recording; `back` goes backwards and `run` starts over")]
    EndOfRecording,
    #[error("that moment is not in the past any more; ask for the `origin` again")]
    FutureMoment,
    #[error("the kernel has faulted and cannot go on; `explain` says why and `run` starts again")]
    Faulted,
    #[error("this is the outermost frame; `continue` lets the kernel finish")]
    OutermostFrame,
}

fn suggest(suggestion: &Option<String>) -> String {
    suggestion.as_ref().map(|name| format!("; did you mean '{name}'?")).unwrap_or_default()
}

fn last_words_text(words: &str) -> String {
    if words.is_empty() { String::new() } else { format!("; its last words: {words}") }
}

impl Error {
    pub fn file(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        let path = path.into();
        move |source| Self::File { action, path, source }
    }

    pub fn bad_file(path: impl Into<PathBuf>, problem: impl Into<FileProblem>) -> Self {
        Self::BadFile { path: path.into(), problem: problem.into() }
    }

    pub fn syntax(problem: impl Into<Message>) -> Self {
        Self::Syntax(problem.into())
    }

    pub fn no_such(what: &'static str, which: impl ToString) -> Self {
        Self::NoSuch { what, which: which.to_string() }
    }

    /// Returns the error's text, with its advice left for a front end to word.
    pub fn message(&self) -> Message {
        let text = Message::from;
        match self {
            Self::BadFile { path, problem } => {
                text(format!("{}: ", path.display())).then(problem.message())
            }
            Self::MissingTool { tool, hint } => {
                text(format!("{tool} was not found")).then(hint.clone())
            }
            Self::ToolFailed { tool, message } => {
                text(format!("{tool} failed: ")).then(message.clone())
            }
            Self::Usage { problem, usage } => problem.clone().then(format!("; usage: {usage}")),
            Self::Syntax(problem) => problem.clone(),
            Self::Script { file, line, source } => {
                text(format!("{file}:{line}: ")).then(source.message())
            }
            Self::NoSource(problem) => Message::from("there is no source: ").then(problem.clone()),
            Self::NoGdb => {
                Message::from("this needs cuda-gdb: use a live program, or open the dump ")
                    .then(Advice::ThroughCudaGdb)
            }
            _ => text(self.to_string()),
        }
    }

    /// Returns whether warpdbg or a tool has failed, as against bad usage or input.
    pub fn is_debugger_failure(&self) -> bool {
        match self {
            Self::Script { source, .. } => source.is_debugger_failure(),
            Self::MissingTool { .. } | Self::ToolFailed { .. } => true,
            Self::GdbLost { .. } | Self::GdbAnswer(_) | Self::Terminal(_) => true,
            _ => false,
        }
    }
}

impl From<warpdbg_cuda::CoordinateError> for Error {
    fn from(error: warpdbg_cuda::CoordinateError) -> Self {
        Self::syntax(error.to_string())
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns the candidate that a mistyped name most likely meant.
pub fn closest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    let scored =
        candidates.map(|candidate| (strsim::damerau_levenshtein(name, candidate), candidate));
    let (distance, best) = scored.min_by_key(|(distance, _)| *distance)?;
    (distance <= name.len().div_ceil(3) && distance < name.len()).then(|| best.to_owned())
}
