//! The remarks that follow the summary of a diagnosis.
//!
//! The doc comment of each variant is the sentence that users see, in text and in JSON.

use crate::{FailedCall, LaunchInfo, Message, Origin, Pointer, Refusal};
use displaydoc::Display;
use serde::{Serialize, Serializer};
use std::path::PathBuf;
use warpdbg_cuda::Dim3;

/// One remark of a [`crate::Diagnosis`]. A field named `at` is a location such as `net.cu:31`.
#[derive(Debug, Clone, Display)]
pub enum Note {
    /// The bad access, and how its address came about.
    #[displaydoc("{0}")]
    Origin(Origin),
    /// Advice that each front end words in its own way.
    #[displaydoc("{0}")]
    Advice(Message),
    /// What the GPU's registers say of a bad access.
    #[displaydoc("{0}")]
    Access(AccessNote),
    /// More threads may be guilty: {0}.
    MoreMayBeGuilty(Uncounted),
    /// The GPU reported it after the warp had exited; `explain --memcheck` can tell the thread.
    WarpHasExited,
    /// The line is where the warp had got to, which can be a little after the fault.
    InexactLine,
    /// There is no line information; building with -lineinfo adds it and costs no speed.
    NoLineInformation,
    /// The thread is {0} calls deep. cudaDeviceSetLimit(cudaLimitStackSize, bytes) gives it more stack.
    CallDepth(usize),
    /// No device memory lies at {pointer}: it may be a host pointer, or have been freed.
    NoMemoryAt { pointer: String },
    /// In the cluster of block {block}, block {exited} has exited. A cluster.sync() before the end keeps its shared memory there.
    ClusterMemberExited { block: Dim3, exited: String },

    /// The {access} of {bytes} {problem}.
    BadAccess { access: &'static str, bytes: String, problem: AccessProblem },
    /// {0}. Device and host memory are apart: copy the data with cudaMemcpy, or allocate it with cudaMallocManaged.
    WrongSide(String),
    /// `this` points into the host's {0}. A lambda that uses a member captures `this`; capture a copy of the member, or `*this`.
    HostThis(String),
    /// The object was built on the host, so it points to the host's table of virtual functions for {0}. Build it in a kernel.
    HostVirtualTable(String),
    /// The host used the allocation from {at}, which was freed at {freed}.
    HostUsedFreed { at: String, freed: String },
    /// The host used {0:#x}, which is a device variable or lies beside the runtime's allocations.
    HostOutsideAllocations(u64),
    /// How a tensor map or a matrix descriptor has led to a bad address.
    #[displaydoc("{0}")]
    Indirection(String),
    /// The address is {stages} times that size from the start of {name}, which has room for {room} such stages.
    Stage { stages: u64, name: String, room: u64 },
    /// The mbarrier {name} {state}, and no thread or copy is left to complete it.
    EndlessWait { name: String, state: crate::Mbarrier },
    /// {0:#x} is not from malloc, or has been freed already.
    BadFree(u64),
    /// What comes next depends on a value that only the GPU knew: an atomic's result, a volatile read, or memory that is absent or may have been overwritten. That says nothing against the kernel.
    UnknownValue,
    /// It is {0}.
    Undefined(warpdbg_interp::Undefined),
    /// The interpreter does not support {0}. That says nothing against the kernel; run it on a GPU.
    Unsupported(warpdbg_interp::Unsupported),
    /// Every thread of block {0} waits for another, so none will ever move.
    Deadlock(Dim3),

    /// ◆ is recomputed on the CPU, from the launch's arguments and memory. It agrees with what the GPU holds.
    RerunAgrees,
    /// A rerun on the CPU is left out: {0}.
    RerunRefused(Refusal),
    /// The twin is refused: {0}.
    TwinRefused(Refusal),
    /// The source is compiled with the flags in {0}.
    BuildFlags(PathBuf),
    /// {0} is not used, because another user owns it. To trust it, put a copy of your own beside the source.
    UntrustedDatabase(PathBuf),
    /// The twin's sources could not be compared with the kernel's, only what the two builds store.
    TwinSourcesUnchecked,
    /// The type of {pointer} is not known, so its offsets are given in bytes.
    UntypedPointer { pointer: String },
    /// The index has wrapped. Cast a factor to a 64-bit type before it is multiplied.
    IndexWrapped,
    /// Offsets have 32 bits in Triton, unless a factor is cast with .to(tl.int64).
    TritonOffsetWrapped,
    /// A mask= on this tl.load or tl.store keeps its offsets within the tensor.
    TritonMask,
    /// This access has a mask, and that lets the element through. Check the strides, and the bounds in the mask.
    TritonMaskTooWide,
    /// That is far outside the tensor. Check the strides that the kernel is given, and which one each index takes.
    TritonStride,
    /// For the source's variables, give the kernel options=("-G",).
    CupyDebugBuild,

    /// Not on the GPU: {missing} of the {total} blocks. They have ended, or cannot start until others do, so a wait for them will not end.
    MissingBlocks { missing: u64, total: u64 },
    /// This is one moment. A kernel that is only slow looks the same.
    OneMoment,
    /// Nothing has changed since a look just before.
    NoProgress,
    /// No block has ended since a look just before, but threads are moving. A long loop looks the same.
    ThreadsMoving,
    /// Blocks have come or gone since a look just before, but block {0} is still there, slow or stuck.
    BlockStays(String),
    /// Blocks have come or gone since a look just before, but block {first} and {others} are still there, slow or stuck.
    BlocksStay { first: String, others: String },
    /// A look just before found another launch, which has ended. The host may be launching without end.
    LaunchReplaced,
    /// All blocks of a look just before have ended, so it is slow, and not stuck.
    BlocksReplaced,
    /// Not known to have finished: the graph with conditional nodes that was launched at {at}.
    UnfinishedGraph { at: String },
    /// It has launched none yet, so it may only be slow to start, and need more time.
    NoLaunchYet,
    /// Not known to have finished: {0}. If the host waits for that, other processes may be holding the GPU.
    AwaitedLaunch(LaunchInfo),

    /// The launch that the kernel belongs to.
    #[displaydoc("{0}.")]
    Launch(LaunchInfo),
    /// It is one of {count} launches that look alike, numbers {first} to {last}, from {callers}. CUDA_LAUNCH_BLOCKING=1 tells them apart.
    AlikeLaunches { count: usize, first: u64, last: u64, callers: String },
    /// Its launch is not known. It may come from a conditional node of the graph that was launched at {at}.
    LaunchInGraph { at: String },
    /// The agent's log does not hold this kernel's launch.
    LaunchNotLogged,
    /// What a pointer among the arguments led to at the launch.
    #[displaydoc("{0}.")]
    Pointer(Pointer),
    /// In kernel {kernel}, {pointer}. The GPU reported no fault.
    StrayPointer { kernel: String, pointer: Pointer },
    /// A framework cuts its arrays from larger blocks, and the bounds of some of those are not known.
    PoolBounds,
    /// A framework in this program cuts its tensors from larger blocks, and compute-sanitizer knows only those. `warpdbg check` knows each tensor's own bounds.
    SanitizerSeesPools,

    /// The driver says: {0}
    DriverSays(String),
    /// That is because {0}.
    RuntimeSays(String),
    /// The call asked for {0} bytes.
    RequestedBytes(u64),
    /// Only the first {0} allocation calls were followed.
    AllocationsFollowed(u32),
    /// The block has {threads} threads, and the GPU allows {limit}.
    TooManyThreads { threads: u64, limit: u32 },
    /// The block has {threads} threads, and this kernel allows {limit}, by its launch bounds or its {registers} registers.
    TooManyThreadsForKernel { threads: u64, limit: u32, registers: u32 },
    /// The {shape}'s {axis} is {size}, and must be from 1 to {limit}.
    BadDimension { shape: &'static str, axis: char, size: u32, limit: u32 },
    /// The block needs {registers} registers × {threads} threads = {needed}, and the GPU allows {limit}. At most {fitting} threads fit.
    TooManyRegisters { registers: u32, threads: u64, needed: u64, limit: u32, fitting: u32 },
    /// The launch asks for {bytes} bytes of shared memory, and this kernel allows {limit}. cudaFuncAttributeMaxDynamicSharedMemorySize raises that.
    TooMuchSharedMemory { bytes: u32, limit: u32 },
    /// The program went on after this: {0}
    Survived(FailedCall),
    /// The program learnt of it at {at}.
    LearntOfFault { at: String },
    /// Not known to have finished: {0}.
    UnfinishedLaunch(LaunchInfo),
    /// Not shown: {count} more of {total}.
    NotShown { count: usize, total: String },
    /// Later: {summary}
    Later { summary: String },

    /// This happened in a child: {0}.
    InChild(String),
    /// In {0}: {1}
    InProcess(String, Box<Note>),
    /// In {processes}: {summary}
    OtherDump { processes: String, summary: String },
    /// Left out: {error}
    UnreadableDump { error: String },
    /// Still running, so it may yet fail: {0}.
    StillRunning(String),
    /// Without the agent, nothing is known of launches or of child processes, and a fault can be lost at a stop in host code.
    NoAgent,
    /// Here, {0}.
    AgentNotInstalled(String),
    /// The agent cannot follow a process that is static, setuid, in a container, or started without LD_PRELOAD.
    AgentSawNothing,
    /// The agent's log is left out: {error}
    UnreadableLog { error: String },
    /// The agent could not write its log to the end, so later calls were not watched.
    IncompleteLog,
    /// The driver is older than CUDA 12.4, so no launch's pointers were judged.
    ArgumentsNotLogged,
    /// A call that the CUDA runtime refuses without asking the driver can go unseen. `batch -e 'catch api' -e run` stops at each.
    RuntimeErrorsUnseen,
    /// This program's kernels can launch others, and cuda-gdb swallows faults in optimised child kernels, so it ran without a debugger. A build with -G runs under one, which can tell a fault's line.
    RanWithoutDebugger,

    /// Launched from {0}.
    LaunchedFrom(String),
    /// compute-sanitizer does not tell its exact line; `explain` without --memcheck does.
    SanitizerLacksLine,
    /// It cannot see an overrun within one allocation, such as from one array of CuPy's or JAX's pool into the next.
    SanitizerLimits,
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the registers of a faulted warp say of its access, or leave open.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Display)]
pub enum AccessNote {
    /// The guilty lanes of the warp that the GPU blames cannot be told: {0}. `explain --memcheck` may tell them.
    LanesUnknown(&'static str),
    /// The load overwrote the low 32 bits of its own address, so distances hold to within 4 GiB.
    LowHalfLost,
    /// The load overwrote the high 32 bits of its own address. They are taken from a pointer that is near in the low ones, if there is one.
    HighHalfLost,
    /// The address is in local memory, outside the thread's stack.
    OutsideStack,
    /// The block has {0} bytes of shared memory. The driver may have rounded that up.
    StaticShared(u64),
    /// The block has {0} bytes of shared memory, all given by its launch. The driver may have rounded that up.
    DynamicShared(u64),
    /// The block has {total} bytes of shared memory, of which its launch gave {dynamic}. The driver may have rounded that up.
    MixedShared { total: u64, dynamic: u64 },
    /// {pointer} is only the nearest pointer; the address may come from another.
    OnlyNearest { pointer: String },
}

/// Why the list of guilty threads may lack some.
#[derive(Debug, Clone, Display)]
pub enum Uncounted {
    /// {warps} were not examined; in a dump, all are
    Skipped { warps: String },
    /// the suspects cannot be told apart
    Suspects,
    /// {threads} had exited, had not come this far, or kept no evidence
    Unseen { threads: String },
    /// the run stopped at the first warp
    FirstWarp,
    /// 1 block was not rerun
    BlockNotRerun,
    /// {0} blocks were not rerun
    BlocksNotRerun(u64),
    /// some could not be followed
    NotFollowed,
    /// compute-sanitizer counted {errors} errors, of which {shown} are shown
    SanitizerLimit { errors: u64, shown: u64 },
    /// compute-sanitizer did not finish
    SanitizerUnfinished,
}

/// What is wrong with an access at which the interpreter has stopped.
#[derive(Debug, Clone, Display)]
pub enum AccessProblem {
    /// is not aligned
    Misaligned,
    /// is to {0}, which is constant
    Constant(String),
    /// is in no buffer here. On the GPU, it may be in a block that an earlier launch had from malloc
    EarlierHeap,
    /// goes {side} of {name}, which has {bytes}
    Overrun { side: &'static str, name: String, bytes: String },
    /// lies outside the thread's stack
    OutsideStack,
    /// is in shared memory, and the kernel has none
    NoSharedMemory,
    /// goes through a null pointer, or near one
    Null,
    /// is to the shared memory of the block with rank {0} in the cluster, which has exited. A cluster.sync() before the end keeps it there
    ExitedBlock(usize),
    /// is to the shared memory of the block with rank {0} in the cluster, which has no such block
    AbsentBlock(usize),
    /// is where the GPU has no memory
    Unmapped,
    /// is in the host's {0}, which a kernel cannot use
    OnHost(&'static str),
    /// is in memory that was freed at {0}
    Freed(String),
    /// lies far from every buffer
    Wild,
}
