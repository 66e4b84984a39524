//! What warpdbg and the agent agree on, apart from the log.

/// Names the folder in which each process writes its log, under its PID.
pub const FOLDER_VARIABLE: &str = "WARPDBG_AGENT_FOLDER";
pub const LOG_EXTENSION: &str = "wdl";
/// An empty file beside a log, which says that there is new source in that.
pub const SOURCES_EXTENSION: &str = "sources";
/// A variable whose name starts like this is set, without the prefix, in each process that no
/// debugger traces.
pub const UNTRACED_PREFIX: &str = "WARPDBG_UNTRACED_";

/// A file in the folder: launch numbers as little-endian words, up to the first 0. Before a launch
/// with one of them, a traced process waits a bounded time for the GPU and calls [`STOP_FUNCTION`].
pub const STOPS_FILE: &str = "stops";
pub const MAX_STOPS: usize = 128;
/// With this among them, a kernel is loaded before the stop, and not by its launch.
pub const LOADING_STOPS: u64 = GUARD_STOP - 1;
/// With this among them, a traced process follows each launch with an event, so that it can tell
/// which have finished without blocking.
pub const TRACK_LAUNCHES: u64 = GUARD_STOP - 2;
/// With this among them too, it waits a bounded time after each launch. A fault then comes before
/// the host can stop, and cuda-gdb does not lose it.
pub const AWAIT_LAUNCHES: u64 = GUARD_STOP - 3;
/// As the first word, with a PID in its lower 32 bits, this keeps all other processes from stopping.
pub const ONLY_PROCESS: u64 = 1 << 62;
/// The words from here on are requests, and no launch numbers.
pub const FIRST_REQUEST: u64 = ONLY_PROCESS;
pub const STOP_FUNCTION: &str = "warpdbg_before_launch";

/// A file in the folder, with warpdbg's PID and that of a child that it debugs, or 0. Once that
/// child has ended, the first untraced process to use CUDA adds its own PID to the file's name, and
/// waits for as long as the file exists, so that a debugger can attach.
pub const INVITATION_FILE: &str = "invitation";

/// The agent's own calls that fail in the normal course of things.
pub const PROBING_CALLS: [&str; 4] =
    ["cuFuncGetName", "cuKernelGetName", "cuFuncGetParamInfo", "cuKernelGetParamInfo"];

/// If it is set, the agent waits for each launch, and looks for new NaNs in the buffers that the
/// arguments point to. Its log names the launches that it has had to leave out.
pub const SCAN_VARIABLE: &str = "WARPDBG_AGENT_SCAN";
/// A file beside a log. Each line has five numbers: a kernel, its launch, a pointer's offset among
/// the arguments, how far the first NaN lies behind that pointer, and how many there are.
pub const NANS_EXTENSION: &str = "nans";

/// Among the numbers of [`STOPS_FILE`], one with this bit asks for a stop before the next launch of
/// each kernel, and again whenever its other bits change. With it, every stop offers to install guards.
pub const GUARD_STOP: u64 = 1 << 63;

/// The agent's memory for guards, which the GPU can read. The debugger writes it while the program
/// is stopped.
pub mod guards {
    pub const AREA_SYMBOL: &str = "warpdbg_guard_area";
    /// A word that is 1 during a stop at which guards can be installed.
    pub const OFFER_OFFSET: usize = 0;
    /// A word with the number of stores that the GPU is to make after that stop.
    pub const COUNT_OFFSET: usize = 8;
    /// A word with the trace buffer's address, or 0.
    pub const TRACE_ADDRESS_OFFSET: usize = 16;
    /// A word with its file descriptor.
    pub const TRACE_DESCRIPTOR_OFFSET: usize = 24;
    /// A word that is 1 once a guard needs it.
    pub const TRACE_NEEDED_OFFSET: usize = 32;
    pub const TRACE_BYTES: usize = 64 << 20;
    /// A word with the address of [`SWITCHES_SYMBOL`].
    pub const SWITCHES_OFFSET: usize = 40;
    /// 4 bytes for each guard. They are in the GPU's memory, since every warp reads one at each visit.
    pub const SWITCHES_SYMBOL: &str = "warpdbg_switches";
    pub const MAX_GUARDS: usize = 256;
    /// Each has an address, a word that is 1 if the store is conditional, the instruction that must
    /// then be there, and the new one.
    pub const STORES_OFFSET: usize = 48;
    pub const STORE_BYTES: usize = 48;
    /// Guards lie in this kernel, which is never launched. It has at least so many instructions.
    pub const SPARE_KERNEL: &str = "warpdbg_guards";
    pub const SPARE_INSTRUCTIONS: usize = 2048;
    /// A patch comes with two spare instructions.
    pub const MAX_STORES: usize = SPARE_INSTRUCTIONS * 3 / 2;

    /// The switches, the spare kernel, and `warpdbg_store(stores, count)`. Only a kernel can write to code.
    pub fn ptx() -> String {
        let spare = "brkpt;\n".repeat(SPARE_INSTRUCTIONS);
        format!(
            "{}.visible .global .u32 {SWITCHES_SYMBOL}[{MAX_GUARDS}];\n.visible .entry {SPARE_KERNEL}() {{\n{spare}ret;\n}}\n",
            include_str!("store.ptx")
        )
    }
}
