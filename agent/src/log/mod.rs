//! The log of one process, as `docs/agent.md` specifies it. Changing a record means a new version.
//!
//! A `clock` counts the process's launches, allocations and failures together. A `stack` is the
//! number of a [`Stack`].

mod journal;
mod wire;

pub use journal::{Journal, LogError};
pub(crate) use wire::Wire;
use wire::{enums, structs};

pub(crate) const MAGIC: &[u8; 20] = b"warpdbg agent log\n\0\0";
pub(crate) const VERSION: u32 = 1;
/// Where the file says how many bytes of records it holds. That changes only once they are whole.
pub(crate) const LENGTH_AT: usize = 24;
pub(crate) const HEADER_BYTES: usize = 32;

/// `CUDA_ERROR_OUT_OF_MEMORY`
pub const OUT_OF_MEMORY: u32 = 2;

enums! {
    Record {
        1 Process(Process),
        2 Stack(Stack),
        3 Kernel(Kernel),
        4 Launch(Launch),
        5 Allocation(Allocation),
        6 Release(Release),
        7 Completion(Completion),
        8 Failure(Failure),
        9 StrayPointer(StrayPointer),
        10 Module(Module),
        11 Source(Source),
        /// A context was destroyed at this clock, and memory with it.
        12 Reset(u64),
    }

    /// What a failed call was about.
    Subject {
        1 Launch(RefusedLaunch),
        2 Memory(Shortage),
    }
}

structs! {
    Process {
        pid: u32,
        command: String,
        /// PyTorch was told to give each tensor an allocation of its own.
        has_no_caching: bool,
        /// The log could not be written to the end.
        is_incomplete: bool,
        /// The clock of the last allocation of device memory.
        last_allocation: u64,
    }

    Stack {
        number: u64,
        /// Innermost first. Python's follow the native ones.
        frames: Vec<Frame>,
    }

    /// The agent gives a native frame only its object and address.
    Frame {
        /// The executable or library. It is empty for Python.
        object: String,
        /// Of the call, as the object's own symbols count.
        address: u64,
        function: String,
        file: String,
        line: u32,
    }

    Kernel {
        number: u64,
        /// Empty if the driver is too old to tell.
        symbol: String,
        parameters: Vec<Parameter>,
        /// The number of its last launch.
        launches: u64,
    }

    Parameter {
        offset: u32,
        size: u32,
    }

    Launch {
        clock: u64,
        kernel: u64,
        /// Counted from 1, for each kernel.
        number: u64,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        context: u64,
        stream: u64,
        is_from_graph: bool,
        stack: u64,
        /// Laid out as the kernel gets them. Empty if they are not known.
        arguments: Box<[u8]>,
    }

    Allocation {
        clock: u64,
        address: u64,
        size: u64,
        is_on_host: bool,
        stack: u64,
        release: Option<Release>,
    }

    /// Frees the allocations that start among `size` bytes.
    Release {
        clock: u64,
        address: u64,
        size: u64,
        stack: u64,
    }

    /// The launches up to a clock have finished, in one stream or in all of a context.
    Completion {
        clock: u64,
        context: u64,
        stream: Option<u64>,
    }

    Failure {
        clock: u64,
        /// As the driver names it.
        call: String,
        code: u32,
        error: String,
        description: String,
        /// What the driver logged about it.
        details: Vec<String>,
        stack: u64,
        subject: Option<Subject>,
    }

    /// The limits are 0 where they are not known.
    RefusedLaunch {
        launch: Launch,
        max_block: [u32; 3],
        max_grid: [u32; 3],
        max_threads: u32,
        max_registers: u32,
        kernel_max_threads: u32,
        kernel_registers: u32,
        kernel_max_shared_bytes: u32,
    }

    Shortage {
        wanted_bytes: u64,
        /// What was allocated then.
        held: Vec<Holding>,
    }

    Holding {
        stack: u64,
        count: u64,
        bytes: u64,
    }

    /// A word among a launch's arguments that leads to freed memory, or to the host's own.
    StrayPointer {
        launch: Launch,
        offset: u32,
        address: u64,
        is_freed: bool,
        /// The allocation that it was in. The agent leaves this to the journal.
        freed: Option<Allocation>,
    }

    Module {
        call: String,
        stack: u64,
    }

    /// Text that was given to NVRTC.
    Source {
        name: String,
        text: String,
    }
}

impl Failure {
    /// Whether it is what every call returns once a kernel has faulted.
    pub fn is_kernel_fault(&self) -> bool {
        matches!(self.code, 700 | 710 | 714..=719)
    }
}

impl Allocation {
    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.size)
    }
}
