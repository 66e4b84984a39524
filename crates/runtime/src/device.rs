//! The device that one process sees, and how its calls begin and fail.

use crate::allocations::Allocations;
use crate::api::{Array, Needs};
use crate::call::Call;
use crate::error::{Code, Error, Result, Unsupported};
use crate::graph::Graph;
use crate::host_memory::HostMemory;
use crate::launch::Running;
use crate::modules::{Kernel, Module, Registry};
use crate::properties::Limits;
use crate::protocol::{Record, SPARE_BYTES};
use crate::queue::{JobId, Queue};
use crate::steps::Worker;
use crate::streams::{Capture, EventState, LEGACY, StreamState};
use crate::watch::Watch;
use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use warpdbg_agent::log::{self, Failure, Frame, Journal};
use warpdbg_events::{Awaited, Event};
use warpdbg_interp::Memory;

/// Handles look like pointers, but lead to no memory.
const FIRST_HANDLE: u64 = 0x5100_0000_0000;

/// Returns the user's own line on a host stack, such as `app.cu:12`.
pub type NameCaller = Rc<dyn Fn(&[Frame]) -> String>;

/// An executable or a library in the program's process.
#[derive(Clone)]
pub(crate) struct LoadedObject {
    pub path: String,
    pub bias: u64,
    pub addresses: Range<u64>,
}

/// The state of CUDA in one process.
pub struct Device {
    /// The process's launches, allocations and failed calls, in the form that the agent logs.
    pub journal: Journal,
    pub(crate) host: HostMemory,
    pub(crate) objects: Vec<LoadedObject>,
    pub(crate) registry: Registry,
    /// Whether the process has made a call that needs the device.
    pub(crate) is_in_use: bool,
    /// Whether the process was forked from one that was using the device, which CUDA does not allow.
    pub(crate) is_late_fork: bool,
    pub(crate) memory: Memory,
    pub(crate) allocations: Allocations,
    pub(crate) limits: Limits,
    pub(crate) modules: HashMap<u64, Rc<Module>>,
    /// The kernels that have been used, by the addresses of their host stubs.
    pub(crate) kernels: HashMap<u64, Rc<Kernel>>,
    pub(crate) streams: HashMap<u64, StreamState>,
    pub(crate) events: HashMap<u64, EventState>,
    pub(crate) arrays: HashMap<u64, Array>,
    pub(crate) graphs: HashMap<u64, Graph>,
    /// The captures in progress, by the handles of their graphs.
    pub(crate) captures: HashMap<u64, Capture>,
    pub(crate) queue: Queue,
    /// The launch whose turn it is, and those that have given way, in the order of their next turns.
    pub(crate) running: Option<Running>,
    pub(crate) parked: VecDeque<Running>,
    /// How many turns have ended with their launch giving way.
    pub(crate) turn_count: u64,
    pub(crate) worker: Worker,
    /// A copy or a set that has failed. Its own call returns the error, or else the next wait.
    pub(crate) failed_job: Option<(JobId, Error)>,
    /// What the stub must do, with its next reply, for jobs that have run.
    pub(crate) owed_actions: Vec<Record>,
    /// What kernels have printed since the host last waited, for standard output and standard error.
    pub(crate) output: Vec<u8>,
    pub(crate) error_output: Vec<u8>,
    /// The fault of a kernel, until the host waits. No later work runs.
    pub(crate) unseen_fault: Option<Code>,
    /// A fault that the host has seen. Every later call that needs the device returns it.
    pub(crate) sticky_error: Option<Code>,
    pub(crate) watch: Option<Watch>,
    /// The address of the stub's spare bytes, and how many of them have been used.
    pub(crate) spare: u64,
    exposed_bytes: Cell<u64>,
    name_caller: NameCaller,
    /// The number of each stack in the log, by its return addresses.
    stacks: HashMap<Vec<u64>, u64>,
    callers: HashMap<u64, String>,
    clock: u64,
    handles: u64,
}

impl Device {
    pub(crate) fn new(host: HostMemory, name_caller: NameCaller, is_checked: bool) -> Self {
        let pid = host.pid.as_raw() as u32;
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let command = String::from_utf8_lossy(&command).replace('\0', " ").trim_end().to_owned();
        let mut journal = Journal::default();
        journal.process = log::Process { pid, command, ..log::Process::default() };
        Self {
            journal,
            host,
            objects: Vec::new(),
            registry: Registry::default(),
            is_in_use: false,
            is_late_fork: false,
            memory: Memory::default(),
            allocations: Allocations::default(),
            limits: Limits::default(),
            modules: HashMap::new(),
            kernels: HashMap::new(),
            streams: HashMap::new(),
            events: HashMap::new(),
            arrays: HashMap::new(),
            graphs: HashMap::new(),
            captures: HashMap::new(),
            queue: Queue::default(),
            running: None,
            parked: VecDeque::new(),
            turn_count: 0,
            worker: Worker::default(),
            failed_job: None,
            owed_actions: Vec::new(),
            output: Vec::new(),
            error_output: Vec::new(),
            unseen_fault: None,
            sticky_error: None,
            watch: is_checked.then(Watch::default),
            spare: 0,
            exposed_bytes: Cell::default(),
            name_caller,
            stacks: HashMap::new(),
            callers: HashMap::new(),
            clock: 0,
            handles: 0,
        }
    }

    /// Returns a number that grows whenever the log changes.
    pub fn revision(&self) -> u64 {
        self.clock + (self.stacks.len() + self.journal.kernels.len()) as u64
    }

    /// Reads device memory, as it stands between launches.
    pub fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.memory.read(address, size)
    }

    /// Copies a few bytes of device memory to a spare place in the program's process, where a
    /// debugger of the host can read them. Returns that place, which later copies take in turn.
    pub fn expose(&self, address: u64, size: u64) -> Option<u64> {
        let (next, room) = (self.exposed_bytes.get(), size.checked_next_multiple_of(64)?);
        let offset = if next.saturating_add(room) <= SPARE_BYTES as u64 { next } else { 0 };
        let bytes =
            (room <= SPARE_BYTES as u64 / 4).then(|| self.read(address, size as usize))??;
        self.exposed_bytes.set(offset + room);
        self.host.write(self.spare + offset, &bytes).ok().map(|()| self.spare + offset)
    }

    /// Returns whether a GPU could run something beside a kernel that shares its memory. That takes
    /// a stream besides the default one, or memory that the host can use.
    pub(crate) fn has_streams_or_host_memory(&self) -> bool {
        self.allocations.on_host().next().is_some()
            || self.streams.keys().any(|handle| *handle != LEGACY)
    }

    /// Returns the process's memory as work sees it, which a check's protection does not hinder.
    pub(crate) fn host_behind_protection(&self) -> HostMemory {
        HostMemory { is_forced: self.may_have_protected_pages(), ..self.host }
    }

    /// Returns whether a function starts here that the compiler has made to launch a kernel.
    pub fn is_host_stub(&self, address: u64) -> bool {
        self.registry.kernels.contains_key(&address)
    }

    /// Advances the log's clock, and returns it.
    pub(crate) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(crate) fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        FIRST_HANDLE + 16 * self.handles
    }

    pub(crate) fn object_at(&self, address: u64) -> Option<&LoadedObject> {
        self.objects.iter().rfind(|object| object.addresses.contains(&address))
    }

    /// Returns the number of a stack in the log, and adds the stack if it is new.
    pub(crate) fn stack_number(&mut self, return_addresses: &[u64]) -> u64 {
        if let Some(number) = self.stacks.get(return_addresses) {
            return *number;
        }
        let frame = |address: &u64| {
            let object = self.object_at(*address)?;
            let address = address.wrapping_sub(object.bias + 1);
            Some(Frame { object: object.path.clone(), address, ..Frame::default() })
        };
        let (number, frames) = (self.stacks.len() as u64 + 1, return_addresses.iter());
        let stack = log::Stack { number, frames: frames.filter_map(frame).collect() };
        self.journal.apply(log::Record::Stack(stack));
        self.stacks.insert(return_addresses.to_vec(), number);
        number
    }

    /// Returns the user's own line on a stack, such as `app.cu:12`.
    pub(crate) fn caller(&mut self, stack: u64) -> &str {
        let frames = self.journal.stacks.get(&stack).map_or(&[][..], Vec::as_slice);
        self.callers.entry(stack).or_insert_with(|| (self.name_caller)(frames))
    }

    /// Checks a call's arguments, and works out its steps.
    pub(crate) fn begin_call(&mut self, call: &mut Call) -> Result {
        let function = call.function.clone();
        let (needs, handler) = function.implementation.clone()?;
        self.is_in_use |= needs != Needs::Nothing;
        if needs == Needs::Context {
            self.observe_thread(call.thread.id);
        }
        match (needs, self.sticky_error) {
            (Needs::Driver | Needs::Context, _) if self.is_late_fork => Err(Code::NOT_INITIALISED
                .because("a process cannot use CUDA if its parent did before it forked")),
            (Needs::Context, Some(fault)) => Err(fault.into()),
            _ => handler(self, call),
        }
    }

    /// Ends a call with an error, and logs that. Returns what is lacking, if that is the cause.
    pub(crate) fn fail(&mut self, call: &mut Call, error: Error) -> Option<Unsupported> {
        let (code, details, subject, lacking) = match error {
            Error::Cuda { code, detail, subject } => (code, detail, subject.map(|it| *it), None),
            Error::Unsupported(what) => (Code::NOT_SUPPORTED, None, None, Some(what)),
        };
        call.steps.clear();
        call.value = code.number.into();
        if !crate::protocol::DRIVER_FUNCTIONS.contains(&&*call.function.name) {
            call.thread.last_error = code.number;
        }
        let is_repeat = self.journal.failures.back().is_some_and(Failure::is_kernel_fault);
        // What this runtime lacks is no mistake of the program's.
        if lacking.is_none() && (!is_repeat || self.sticky_error != Some(code)) {
            let failure = Failure {
                clock: self.tick(),
                call: call.function.public_name().to_owned(),
                code: code.number,
                error: code.name.to_owned(),
                description: code.description.to_owned(),
                details: details.into_iter().collect(),
                stack: call.stack,
                subject,
            };
            self.journal.apply(log::Record::Failure(failure));
        }
        lacking
    }

    /// Frees all that the process has on the device, as `cudaDeviceReset` does.
    pub(crate) fn reset(&mut self, call: &mut Call) {
        self.observe(|| Event::HostWait(Awaited::Device));
        let all = Vec::from_iter(self.allocations.all().map(|it| it.addresses.start));
        call.actions.extend(all.into_iter().filter_map(|address| self.free(call.stack, address)));
        self.release_memory();
        (self.streams, self.events, self.arrays, self.graphs, self.captures) = Default::default();
        (self.limits, self.unseen_fault) = Default::default();
    }

    /// Drops what takes much room, and what only a live process needs.
    pub(crate) fn release_memory(&mut self) {
        (self.memory, self.modules, self.kernels) = Default::default();
    }
}
