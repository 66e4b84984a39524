//! What warpdbg and the agent agree on, apart from the log.

/// The environment variable with the folder in which each process writes its log, under its PID.
pub const FOLDER_VARIABLE: &str = "WARPDBG_AGENT_FOLDER";
pub const LOG_EXTENSION: &str = "wdl";
/// The extension of an empty file beside a log, which says that the log has new source text.
pub const SOURCES_EXTENSION: &str = "sources";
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
