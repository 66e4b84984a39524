//! Exit statuses.

use warpdbg_kernels::RunError;

/// The exit status of warpdbg.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Success = 0,
    /// The program failed, or an `expect` did not hold.
    Failed = 1,
    BadInput = 2,
    DebuggerFailed = 3,
    /// A check found nothing, but left something out.
    Incomplete = 4,
}

impl Status {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Success }
    }

    pub fn of(error: &warpdbg_debugger::Error) -> Self {
        if error.is_debugger_failure() { Self::DebuggerFailed } else { Self::BadInput }
    }
}

/// Why warpdbg ends without doing its job.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Debugger(#[from] warpdbg_debugger::Error),
    #[error(transparent)]
    Kernel(#[from] warpdbg_kernels::Error),
    #[error(transparent)]
    Coordinate(#[from] warpdbg_debugger::cuda::CoordinateError),
    #[error("{0}")]
    Usage(String),
}

impl Failure {
    pub fn status(&self) -> u8 {
        use warpdbg_kernels::Error::{Driver, NoCompiler, NoGpu};
        (match self {
            Self::Debugger(error) => Status::of(error),
            Self::Kernel(NoCompiler | NoGpu(_)) => Status::DebuggerFailed,
            Self::Kernel(Driver(_)) => Status::Failed,
            Self::Kernel(_) | Self::Coordinate(_) | Self::Usage(_) => Status::BadInput,
        }) as u8
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Kernel(error) => error.into(),
            RunError::Debugger(error) => error.into(),
            other => Self::Usage(other.to_string()),
        }
    }
}
