//! Why a launch cannot be run on the CPU.
//!
//! The doc comment of each variant is the text that users see.

use crate::Error;
use displaydoc::Display;
use serde::{Serialize, Serializer};
use std::path::PathBuf;
use std::sync::Arc;

/// Why a rerun, a capture, a twin or a check is refused. Nothing of a refused rerun is shown.
#[derive(Debug, Clone, Display, thiserror::Error)]
pub enum Refusal {
    /// The interpreter cannot load or launch the kernel.
    #[displaydoc("{0}")]
    Interpreter(Arc<dyn std::error::Error + Send + Sync>),
    /// Something that the rerun needs has failed, such as a file or a tool.
    #[displaydoc("{0}")]
    Failed(Arc<Error>),
    /// the block cannot be rerun: {0}
    Block(Box<Refusal>),
    /// this kernel runs on the CPU already
    AlreadyOnCpu,
    /// its kernel's code is not known
    UnknownCode,
    /// an argument points to pinned host memory, which a dump lacks
    PinnedMemory,
    /// its arguments cannot be read
    UnreadableArguments,
    /// its cubin holds no PTX, which -lineinfo would add
    NoPtx,
    /// what its launch has overwritten cannot be told
    UnknownStores,

    /// it comes to other addresses than the GPU's registers hold. Memory may have changed since it was read
    OtherAddresses,
    /// its variables differ from the GPU's. Memory may have changed since it was read, or threads may race
    OtherValues,
    /// it fails in another way, at {at}
    OtherFault { at: String },
    /// it does not meet this fault. Memory may have changed since it was read, or threads may race
    NoFault,
    /// it does not meet this fault again
    FaultNotRepeated,
    /// the address at {at} depends on {input}
    UnknownAddress { at: String, input: MissingInput },
    /// what happens at {at} depends on {input}
    UnknownPath { at: String, input: MissingInput },
    /// telling a bad address needs {0}
    UnknownValidity(MissingInput),
    /// the interpreter does not support {0}
    Unsupported(warpdbg_interp::Unsupported),
    /// the block takes too long on the CPU
    TooSlow,

    /// this kernel does not write {0}; its value is from before the launch
    NotWrittenByKernel(String),
    /// no thread of this launch writes {0}
    NotWrittenByLaunch(String),
    /// none of the {followed} blocks that could be followed, of {total}, writes {element}
    WriterNotFound { followed: u64, total: u64, element: String },
    /// the store to {0} was not found again
    StoreNotRepeated(String),

    /// the kernel is past its entry, so its memory may have changed
    PastEntry,
    /// without the agent, the allocations are not known; --block needs none
    UnknownAllocations,
    /// the launch reaches at least {mebibytes} MiB, and the limit is {limit} MiB; --limit raises it, and --block keeps only what one block touches
    TooLarge { mebibytes: u64, limit: u64 },
    /// no kernel is in focus; stop in one, or name one as in `check KERNEL`
    NoKernelInFocus,
    /// only a program that warpdbg starts has launches to choose from
    OnlyOneLaunch,
    /// a whole program cannot be checked without the agent; stop in a kernel, and `check` there
    NoAgent,

    /// the twin is refused: {0}
    Twin(Box<Refusal>),
    /// {0}: {1}
    InFile(PathBuf, Box<Refusal>),
    /// {path} has no kernel {kernel} with these parameters; it has {known}
    TwinLacksKernel { path: PathBuf, kernel: String, known: String },
    /// {0} was not built with -G
    TwinLacksVariables(PathBuf),
    /// its {file} is not the one that the kernel was built from
    TwinSourceDiffers { file: String },
    /// there is none, since {0}
    NoTritonTwin(String),
    /// the twin cannot show this thread's variables here, since {0}; after `rerun`, a breakpoint's condition can choose the turn of a loop
    TwinLacksMoment(String),
    /// its {variable} has another size
    TwinSizeDiffers { variable: String },
    /// it leaves something else at {address:#x} than the kernel's own code{notes}
    TwinStoresDiffer { address: u64, notes: String },
    /// it does not come to the same fault as the kernel's own code
    TwinFaultDiffers,
    /// nvcc has refused the twin's source.
    #[displaydoc("nvcc cannot compile it. {advice}\n{errors}")]
    TwinDoesNotCompile { advice: String, errors: String },
    /// A `compile_commands.json` is no list of commands.
    #[displaydoc("{0}")]
    BadDatabase(Arc<serde_json::Error>),
    /// the file's command is missing, or has an unclosed quote
    BadCommand,
    /// another user owns the options file {0}
    UntrustedOptions(PathBuf),
    /// the options file {0} names itself
    RecursiveOptions(String),
    /// the options file {0} has an unclosed quote
    UnclosedQuote(String),
}

/// What a rerun would need to know, and cannot.
#[derive(Debug, Clone, Copy, Display)]
pub enum MissingInput {
    /// a value that cannot be known: an atomic's result, a volatile read, or memory that the launch may have overwritten. `warpdbg capture` keeps memory as it was at the launch
    Value,
    /// global memory, which the dump lacks. `explain --unattended --keep-memory` keeps it
    GlobalMemory,
}

impl Refusal {
    pub fn by_interpreter(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Interpreter(Arc::new(error))
    }

    /// Returns the refusal of a twin, for this reason.
    pub fn of_twin(reason: impl Into<Self>) -> Self {
        Self::Twin(Box::new(reason.into()))
    }

    /// Returns this refusal with the name of the file that it concerns.
    pub fn in_file(self, path: impl Into<PathBuf>) -> Self {
        Self::InFile(path.into(), Box::new(self))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            other => Self::Failed(Arc::new(other)),
        }
    }
}

impl Serialize for Refusal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
