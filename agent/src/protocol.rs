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
/// with one of them, a traced process waits for the GPU and calls [`STOP_FUNCTION`].
pub const STOPS_FILE: &str = "stops";
pub const MAX_STOPS: usize = 128;
pub const STOP_FUNCTION: &str = "warpdbg_before_launch";

/// A file in the folder, with warpdbg's PID and that of a child that it debugs, or 0. Once that
/// child has ended, the first untraced process to use CUDA adds its own PID to the file's name, and
/// waits for as long as the file exists, so that a debugger can attach.
pub const INVITATION_FILE: &str = "invitation";

/// The agent's own calls that fail in the normal course of things.
pub const PROBING_CALLS: [&str; 4] =
    ["cuFuncGetName", "cuKernelGetName", "cuFuncGetParamInfo", "cuKernelGetParamInfo"];

/// If it is set, the agent waits for each launch, and looks for new NaNs in the buffers that the
/// arguments point to.
pub const SCAN_VARIABLE: &str = "WARPDBG_AGENT_SCAN";
/// A file beside a log. Each line has five numbers: a kernel, its launch, a pointer's offset among
/// the arguments, how far the first NaN lies behind that pointer, and how many there are.
pub const NANS_EXTENSION: &str = "nans";
