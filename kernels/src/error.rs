use std::path::PathBuf;

use warpdbg_debugger::report::{Advice, Message};

/// Why a kernel cannot be compiled or launched.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error(
        "neither nvcc nor NVRTC (libnvrtc.so) was found; put the CUDA toolkit on PATH, or get nvcc with `conda install -c conda-forge cuda-nvcc`, which needs no GPU"
    )]
    NoCompiler,
    #[error("no NVIDIA GPU can be used: {0}; `warpdbg doctor` says more")]
    NoGpu(String),
    #[error("the kernel does not compile:\n{0}")]
    Compile(String),
    #[error("there is no __global__ function {0} in the file")]
    NoKernel(String),
    #[error("{}", self.message())]
    ArgumentCount { kernel: String, signature: String, expected: usize, given: usize },
    #[error("the argument for `{parameter}` {problem}")]
    Argument { parameter: String, problem: String },
    #[error(
        "'{0}' is no argument; give a number, zeros:N, count:N, random:N[:SEED], FILE.npy or {{VALUE, …}}"
    )]
    ArgumentSyntax(String),
    #[error("the launch failed: {0}")]
    Driver(#[from] cudarc::driver::DriverError),
    #[error(transparent)]
    Cubin(#[from] warpdbg_dwarf::Error),
    #[error(transparent)]
    Debugger(#[from] warpdbg_debugger::Error),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        let path = path.into();
        move |source| Self::File { path, source }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Returns the error's text, with its advice left for a front end to word.
    pub fn message(&self) -> Message {
        let Self::ArgumentCount { kernel, signature, expected, given } = self else {
            return self.to_string().into();
        };
        let problem =
            format!("{kernel} takes {expected} arguments ({signature}), but {given} were given ");
        Message::from(problem).then(Advice::InKernelArguments)
    }
}
