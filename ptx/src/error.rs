/// Text that is not PTX.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {problem}")]
#[non_exhaustive]
pub struct Error {
    pub line: u32,
    pub problem: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// A launch that a GPU would refuse too, or that the interpreter cannot make.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    #[error("the PTX has no kernel {0}")]
    NoKernel(String),
    #[error("{kernel} takes arguments of {expected:?} bytes, not {given:?}")]
    Arguments { kernel: String, expected: Vec<u64>, given: Vec<u64> },
    #[error("the launch has {given} {what}; the limit is {limit}")]
    Limit { what: &'static str, given: u64, limit: u64 },
    #[error("the grid and the block need at least 1 in each dimension")]
    Empty,
    #[error("the kernel requires blocks of {0:?} threads")]
    BlockShape([u64; 3]),
    #[error("the interpreter does not support {0}")]
    Unsupported(String),
}
