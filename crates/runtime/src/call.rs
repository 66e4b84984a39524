//! One call of the runtime: its arguments, and the steps that it leads to.

use crate::api::Function;
use crate::graph::Work;
use crate::host_memory::{HostMemory, halves};
use crate::protocol::{REGISTER_WORDS, Record, STACK_WORDS};
use crate::queue::JobId;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;
use warpdbg_events::{Awaited, Marker, Stream};

/// What the runtime keeps for each host thread.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HostThread {
    /// Linux's id for the thread.
    pub id: u64,
    /// The error that `cudaGetLastError` returns.
    pub last_error: u32,
    /// Whether the thread has asked that captures forbid it no call.
    pub has_relaxed_capture: bool,
}

/// Something that is still to be done before a call returns.
#[derive(Clone)]
pub(crate) enum Step {
    Run(Stream, Work),
    Record(Stream, Marker),
    Wait(Stream, Marker),
    /// The host waits, and so gets the kernels' output and any fault.
    Synchronise(Awaited),
    /// The two halves of [`Self::Synchronise`]: until these jobs have ended, and what follows that.
    Await(Vec<JobId>),
    EndWait(Awaited),
    /// Waits for a callback that could start at once, but only until this time.
    AwaitCallback {
        job: JobId,
        function: u64,
        until: Instant,
    },
    /// Waits until the unfinished launches, in turns after the one with this number, only poll.
    AwaitQuiet(u64),
    /// Frees all that the process has on the device.
    Reset,
    /// Prints what kernels have printed.
    Flush,
    /// Frees the allocation at this address.
    Free(u64),
    /// Writes text to the program's stream with this descriptor.
    Print(u64, Vec<u8>),
}

/// A call that is being served. Its methods for arguments take them in order, as the System V ABI
/// for x86-64 passes them.
pub(crate) struct Call {
    pub function: Rc<Function>,
    pub host: HostMemory,
    pub thread: HostThread,
    /// The number of the caller's stack in the log.
    pub stack: u64,
    /// What the stub is to do next.
    pub actions: Vec<Record>,
    pub steps: VecDeque<Step>,
    /// What the call returns, unless it fails. For most functions that is `cudaSuccess`.
    pub value: u64,
    /// The work that the call has last put in a stream.
    pub last_job: Option<JobId>,
    registers: VecDeque<u64>,
    on_stack: VecDeque<u64>,
}

impl Call {
    pub const ARGUMENT_WORDS: usize = REGISTER_WORDS + STACK_WORDS;

    pub fn new(
        function: Rc<Function>,
        host: HostMemory,
        thread: HostThread,
        stack: u64,
        arguments: &[u64; Self::ARGUMENT_WORDS],
    ) -> Self {
        let (registers, on_stack) = arguments.split_at(REGISTER_WORDS);
        let (registers, on_stack) = (registers.to_vec().into(), on_stack.to_vec().into());
        let (actions, steps, value, last_job) = Default::default();
        Self { function, host, thread, stack, actions, steps, value, last_job, registers, on_stack }
    }

    /// Takes a pointer, a size or a handle.
    pub fn word(&mut self) -> u64 {
        self.registers.pop_front().or_else(|| self.on_stack.pop_front()).unwrap_or(0)
    }

    /// Takes several pointers, sizes or handles.
    pub fn words<const N: usize>(&mut self) -> [u64; N] {
        std::array::from_fn(|_| self.word())
    }

    /// Takes an `int`, an `unsigned` or an enum.
    pub fn int(&mut self) -> u32 {
        self.word() as u32
    }

    /// Takes a struct of `N` words that is passed by value.
    pub fn structure<const N: usize>(&mut self) -> [u64; N] {
        let is_in_registers = N <= 2 && N <= self.registers.len();
        let source = if is_in_registers { &mut self.registers } else { &mut self.on_stack };
        std::array::from_fn(|_| source.pop_front().unwrap_or(0))
    }

    pub fn dim3(&mut self) -> [u32; 3] {
        let [[x, y], [z, _]] = self.structure().map(halves);
        [x, y, z]
    }
}
