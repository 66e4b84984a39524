//! What warpdbg and the agent agree on, apart from the log.

/// The environment variable with the folder in which each process writes its log, under its PID.
pub const FOLDER_VARIABLE: &str = "WARPDBG_AGENT_FOLDER";
pub const LOG_EXTENSION: &str = "wdl";
/// The extension of an empty file beside a log, which says that the log has new source text.
pub const SOURCES_EXTENSION: &str = "sources";
/// The extension of the file in which a process reports on PyTorch's operators, in lines of JSON.
pub const OPERATORS_EXTENSION: &str = "operators";
/// The environment variable with the folder in which the twins of Triton's kernels are kept.
pub const TWIN_FOLDER_VARIABLE: &str = "WARPDBG_TWIN_FOLDER";
/// The prefix of environment variables that are set, without it, in each untraced process.
pub const UNTRACED_PREFIX: &str = "WARPDBG_UNTRACED_";

/// The file of launch numbers to stop at, as little-endian words up to the first 0. Before such a
/// launch, a traced process waits a bounded time for the GPU and calls [`STOP_FUNCTION`].
pub const STOPS_FILE: &str = "stops";
pub const MAX_STOPS: usize = 128;
/// The request in [`STOPS_FILE`] to load a kernel before the stop, and not by its launch.
pub const LOADING_STOPS: u64 = GUARD_STOP - 1;
/// The request in [`STOPS_FILE`] to follow each launch with an event, so that a traced process can
/// tell without blocking which have finished.
pub const TRACK_LAUNCHES: u64 = GUARD_STOP - 2;
/// The request, beside [`TRACK_LAUNCHES`], to wait a bounded time after each launch. A fault then
/// comes before the host can stop, and cuda-gdb does not lose it.
pub const AWAIT_LAUNCHES: u64 = GUARD_STOP - 3;
/// The request to stop only the PID in its lower 32 bits. It must be first in [`STOPS_FILE`].
pub const ONLY_PROCESS: u64 = 1 << 62;
/// The lowest word in [`STOPS_FILE`] that is a request, and no launch number.
pub const FIRST_REQUEST: u64 = ONLY_PROCESS;
pub const STOP_FUNCTION: &str = "warpdbg_before_launch";

/// The file with warpdbg's PID and that of a child that it debugs, or 0. Once that child has ended,
/// the first untraced process to use CUDA adds its own PID to the file's name, and waits for as
/// long as the file exists, so that a debugger can attach.
pub const INVITATION_FILE: &str = "invitation";

/// The agent's own calls that fail in the normal course of things.
pub const PROBING_CALLS: [&str; 4] =
    ["cuFuncGetName", "cuKernelGetName", "cuFuncGetParamInfo", "cuKernelGetParamInfo"];

/// The bit in a word of [`STOPS_FILE`] that asks for a stop before each kernel's next launch, and
/// again whenever the word's other bits change. Every stop then offers to install guards.
pub const GUARD_STOP: u64 = 1 << 63;

/// Returns whether the kernels of the library at a path are not the user's to debug.
pub fn is_library_file(path: &str) -> bool {
    const STARTS: [&str; 12] = [
        "torch", "cublas", "cudnn", "nccl", "cufft", "cusparse", "cusolver", "curand", "cutensor",
        "npp", "nvjpeg", "nvshmem",
    ];
    let name = path.rsplit('/').next().and_then(|name| name.strip_prefix("lib"));
    // PyTorch's bindings launch the user's Triton kernels too.
    let name = name.filter(|name| !name.starts_with("torch_python"));
    name.is_some_and(|name| STARTS.iter().any(|start| name.starts_with(start)))
        || path.contains("/cupy/cuda/cub.")
        || path.contains("/cupy/cuda/thrust.")
}

/// Returns whether a kernel is one that CuPy or `torch.compile` has written as the program ran.
pub fn is_library_symbol(symbol: &str) -> bool {
    const COMPILED: [&str; 8] = ["poi", "red", "per", "tem", "for", "spl", "mix", "unk"];
    let kind = symbol.strip_prefix("triton_").and_then(|rest| rest.split_once("_fused"));
    symbol.starts_with("cupy_") || kind.is_some_and(|(kind, _)| COMPILED.contains(&kind))
}

/// The kernel that looks for NaNs in the results of PyTorch's operators.
pub mod scan {
    pub const PTX: &str = include_str!("scan.ptx");
    pub const KERNEL: &str = "warpdbg_scan";
    pub const ENTRIES_IN_LAUNCH: usize = 64;
    pub const SLOT_BYTES: usize = 16;

    /// One array, as the head of `scan.ptx` describes it.
    #[derive(Clone, Copy, Default)]
    #[repr(C)]
    pub struct Entry {
        pub address: u64,
        pub bytes: u64,
        pub patterns: [u64; 3],
    }
}

/// The agent's memory for guards, which the GPU can read. The debugger writes it while the program
/// is stopped.
pub mod guards {
    pub const AREA_SYMBOL: &str = "warpdbg_guard_area";
    /// The offset of a word that is 1 during a stop at which guards can be installed.
    pub const OFFER_OFFSET: usize = 0;
    /// The offset of the number of stores that the GPU is to make after the stop.
    pub const COUNT_OFFSET: usize = 8;
    /// The offset of the trace buffer's address, which is 0 if there is none.
    pub const TRACE_ADDRESS_OFFSET: usize = 16;
    /// The offset of the trace buffer's file descriptor.
    pub const TRACE_DESCRIPTOR_OFFSET: usize = 24;
    /// The offset of a word that is 1 once a guard needs the trace buffer.
    pub const TRACE_NEEDED_OFFSET: usize = 32;
    pub const TRACE_BYTES: usize = 64 << 20;
    /// The offset of the address of [`SWITCHES_SYMBOL`].
    pub const SWITCHES_OFFSET: usize = 40;
    /// An array with 4 bytes for each guard. It is in GPU memory, since every visit reads it.
    pub const SWITCHES_SYMBOL: &str = "warpdbg_switches";
    pub const MAX_GUARDS: usize = 256;
    /// The offset of the stores. Each has an address, a word that is 1 if the store is conditional,
    /// the instruction that must then be there, and the new one.
    pub const STORES_OFFSET: usize = 48;
    pub const STORE_BYTES: usize = 48;
    /// The kernel that guards lie in, which is never launched.
    pub const SPARE_KERNEL: &str = "warpdbg_guards";
    pub const SPARE_INSTRUCTIONS: usize = 2048;
    /// The most stores at one stop. Each patch comes with at least two spare instructions.
    pub const MAX_STORES: usize = SPARE_INSTRUCTIONS * 3 / 2;

    /// Returns PTX with the switches, the spare kernel and the kernel that writes to code.
    pub fn ptx() -> String {
        let spare = "brkpt;\n".repeat(SPARE_INSTRUCTIONS);
        format!(
            "{}.visible .global .u32 {SWITCHES_SYMBOL}[{MAX_GUARDS}];\n.visible .entry {SPARE_KERNEL}() {{\n{spare}ret;\n}}\n",
            include_str!("store.ptx")
        )
    }
}
