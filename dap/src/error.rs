//! The errors of requests, worded for an editor's user.

use crate::advice::for_editors;
use std::io;
use std::path::PathBuf;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message().worded(for_editors))]
    Engine(#[from] warpdbg_debugger::Error),
    #[error("{}", .0.message().worded(for_editors))]
    Kernel(#[from] warpdbg_kernels::RunError),
    #[error("warpdbg has no request '{0}'")]
    UnknownRequest(String),
    #[error("bad arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error("nothing is being debugged; send `launch` or `attach` first")]
    NoSession,
    #[error("this server already has its program; start another for a second one")]
    SecondSession,
    #[error("the program is running; pause it first")]
    Running,
    #[error("the program is running; pause it first, or send it a line with `input TEXT`")]
    RunningPrompt,
    #[error("nothing has failed at this stop")]
    NoFailure,
    #[error("there is no {what} {id} at this stop")]
    Stale { what: &'static str, id: i64 },
    #[error("give exactly one of `coreFile`, `recording` and `capture`, or else `program`")]
    NoTarget,
    #[error("'{0}' is not a process id")]
    ProcessId(String),
    #[error("`args` has a quote that is not closed")]
    UnclosedQuote,
    #[error("`cwd` names {}, which is not a folder", .0.display())]
    NoFolder(PathBuf),
    #[error("{}:{line}: expected NAME=VALUE or unset NAME", path.display())]
    EnvironmentFile { path: PathBuf, line: usize },
    #[error("only plain paths are supported, not pathFormat '{0}'")]
    PathFormat(String),
    #[error("'{0}' is no hit count; write 5, >5, >=5, <5 or <=5")]
    HitCount(String),
    #[error("the log message has a {{ without its }}")]
    UnclosedBrace,
    #[error("a breakpoint needs a file, and a line from 1 on")]
    NoLine,
    #[error("it was deleted in the debug console")]
    Deleted,
    #[error("the program was started without debugging")]
    NoDebug,
    #[error("its thread has not yet come back to where it was set")]
    AwaitsThread,
    #[error("a data breakpoint takes no condition or hit count")]
    DataCondition,
    #[error("'{0}' is not a memory reference")]
    MemoryReference(String),
    #[error("'{0}' cannot be set from here")]
    ReadOnly(String),
    #[error("the client gave the program no terminal: {0}; use \"console\": \"internalConsole\"")]
    Terminal(String),
}

impl Error {
    pub const CANCELLED: Self = Self::Engine(warpdbg_debugger::Error::Cancelled);

    pub fn file(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        let describe = warpdbg_debugger::Error::file(action, path);
        move |source| describe(source).into()
    }

    /// Returns the response's `message`. The protocol has fixed words for two cases.
    pub fn short(&self) -> String {
        match self {
            Self::Running => "notStopped".to_owned(),
            Self::Engine(warpdbg_debugger::Error::Cancelled) => "cancelled".to_owned(),
            other => other.to_string(),
        }
    }
}

impl From<warpdbg_debugger::report::WrongState> for Error {
    fn from(state: warpdbg_debugger::report::WrongState) -> Self {
        Self::Engine(state.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
