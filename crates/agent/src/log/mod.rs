//! The log of one process, as `docs/agent.md` specifies it. Changing a record means a new version.
//!
//! A `clock` counts the process's launches, allocations and failures together. A `stack` is the
//! number of a [`Stack`].

pub mod header;
mod journal;
pub(crate) mod wire;

pub use header::LogError;
pub use journal::Journal;
pub use wire::Wire;
use wire::{codes, enums, structs};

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
        /// In version 1 only: a context was destroyed at this clock, and all memory is forgotten.
        12 Reset(u64),
        /// Only older logs have this.
        13 Unscanned(Unscanned),
        14 HiddenLaunches(HiddenLaunches),
        15 Omission(Omission),
        16 Retry(Retry),
        17 Description(Description),
    }

    /// What a failed call was about.
    Subject {
        1 Launch(RefusedLaunch),
        2 Memory(Shortage),
    }
}

codes! {
    /// Why the scan for NaNs did not look at a launch's buffers.
    #[derive(Default)]
    ScanObstacle {
        /// The launch, or other work, had not finished when the agent's bounded wait ended.
        #[default]
        1 Busy,
        /// A stream was capturing a graph, which a copy would have spoilt.
        2 Capture,
        /// The launch was part of a graph.
        3 Graph,
        /// The driver did not give the launch's arguments, or did not copy a buffer.
        4 Unreadable,
    }

    /// Something that has happened in the process, and that limits what its log proves.
    Omission {
        /// Some device memory is not among the log's allocations, such as that of a graphics API.
        1 Memory,
        /// The driver is too old to tell a kernel's parameters, so launches have no arguments.
        2 Arguments,
        /// The agent stopped for the debugger while a kernel was running, which can lose its fault.
        3 StopWhileBusy,
        /// In older logs only: the program has used further streams or asynchronous copies, whose order is not logged.
        4 StreamOrder,
    }
}

structs! {
    Process {
        pid: u32,
        command: String,
        /// Whether PyTorch was told to give each tensor an allocation of its own.
        has_no_caching: bool,
        /// Whether the log could not be written to the end.
        is_incomplete: bool,
        /// The clock of the last allocation of device memory.
        last_allocation: u64,
    }

    Stack {
        number: u64,
        /// The frames, innermost first. Python's follow the native ones.
        frames: Vec<Frame>,
    }

    /// One frame of a call stack. The agent gives a native frame only its object and address.
    Frame {
        /// The path of the executable or library, which is empty for Python.
        object: String,
        /// The address of the call, as the object's own symbols count.
        address: u64,
        function: String,
        file: String,
        line: u32,
    }

    Kernel {
        number: u64,
        /// The kernel's symbol, which is empty if the driver is too old to tell.
        symbol: String,
        parameters: Vec<Parameter>,
        /// The number of the kernel's last launch.
        launches: u64,
    }

    Parameter {
        offset: u32,
        size: u32,
    }

    Launch {
        clock: u64,
        kernel: u64,
        /// The launch's number, counted from 1 for each kernel.
        number: u64,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        context: u64,
        stream: u64,
        is_from_graph: bool,
        stack: u64,
        /// The arguments as the kernel gets them. Empty if they are not known.
        arguments: Box<[u8]>,
    }

    /// What a Python framework has said of the launch with this clock, as a `LaunchDescription` in JSON.
    Description {
        clock: u64,
        json: String,
    }

    Allocation {
        clock: u64,
        address: u64,
        size: u64,
        is_on_host: bool,
        stack: u64,
        release: Option<Release>,
    }

    /// The release of all allocations that start within `size` bytes of `address`.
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
        /// The name of the driver function that failed.
        call: String,
        code: u32,
        error: String,
        description: String,
        /// The messages that the driver logged about the failure.
        details: Vec<String>,
        stack: u64,
        subject: Option<Subject>,
    }

    /// A launch that the driver refused, with the limits that applied. An unknown limit is 0.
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
        /// The device memory that was allocated at the time, by the stack that allocated it.
        held: Vec<HeldMemory>,
    }

    HeldMemory {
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
        /// The freed allocation that held the address. The journal fills this in.
        freed: Option<Allocation>,
    }

    Module {
        call: String,
        stack: u64,
    }

    /// Launches of one kernel that the scan for NaNs has left out.
    Unscanned {
        kernel: u64,
        /// The number of the first such launch.
        first_launch: u64,
        count: u64,
        /// Why the first such launch was left out.
        obstacle: ScanObstacle,
    }

    /// A launch of a graph with conditional nodes. The GPU decides which of their kernels run and
    /// how often, so those have no [`Launch`] and no number.
    HiddenLaunches {
        clock: u64,
        context: u64,
        stream: u64,
        stack: u64,
    }

    /// Whether the program made up for a refused launch. Only the journal writes this record, since
    /// it may drop the launch that tells.
    Retry {
        /// The clock of the [`Failure`].
        failure_clock: u64,
        is_retried: bool,
    }

    /// Text that was given to NVRTC.
    Source {
        name: String,
        text: String,
    }
}

impl Failure {
    /// Returns whether this is the error that every call returns once a kernel has faulted.
    pub fn is_kernel_fault(&self) -> bool {
        matches!(self.code, 700 | 710 | 714..=719)
    }
}

impl Launch {
    /// Returns whether this launch has the arguments of an earlier one, and those are known.
    fn repeats(&self, earlier: &Self) -> bool {
        !self.arguments.is_empty() && self.arguments == earlier.arguments
    }
}

impl Allocation {
    /// Returns the addresses that the allocation covers.
    pub fn bytes(&self) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.size)
    }
}
