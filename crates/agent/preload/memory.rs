//! Allocations, and what an address among a kernel's arguments leads to.

use crate::calls::Call;
use crate::driver::{self, ask};
use crate::log::{Allocation, OUT_OF_MEMORY, Omission, Record, Release, Shortage, Subject};
use crate::recorder;
use crate::stack::{self, Depth};
use std::collections::{BTreeMap, VecDeque};

const KEPT_RELEASES: usize = 4096;
/// `CUDA_ERROR_INVALID_VALUE`
const INVALID_VALUE: u32 = 1;

struct Origin {
    /// The context that was current.
    context: u64,
    clock: u64,
}

/// The program's memory. `live`, `freed` and `symbols` map start addresses to ends.
#[derive(Default)]
pub struct Memory {
    live: BTreeMap<u64, u64>,
    freed: BTreeMap<u64, u64>,
    /// The context and clock of each live allocation, by its start.
    origins: BTreeMap<u64, Origin>,
    /// The starts in `freed`, oldest first.
    released: VecDeque<u64>,
    /// `__device__` and `__constant__` variables.
    symbols: BTreeMap<u64, u64>,
}

/// What the agent knows of an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Region {
    Live,
    Freed,
    Unknown,
}

impl Memory {
    pub fn forget_symbols(&mut self) {
        self.symbols.clear();
    }

    /// Returns the start and the end of the live allocation that holds an address.
    pub fn allocation(&self, address: u64) -> Option<(u64, u64)> {
        let (start, end) = self.live.range(..=address).next_back()?;
        (address < *end).then_some((*start, *end))
    }

    pub fn region(&self, address: u64) -> Region {
        let end_before =
            |map: &BTreeMap<u64, u64>| map.range(..=address).next_back().map(|(_, end)| *end);
        // A pointer may stand just past the end of its buffer.
        match () {
            _ if end_before(&self.live).max(end_before(&self.symbols)) >= Some(address) => {
                Region::Live
            }
            _ if end_before(&self.freed) > Some(address) => Region::Freed,
            _ => Region::Unknown,
        }
    }

    fn add(&mut self, start: u64, end: u64) {
        while let Some((&old, _)) =
            self.freed.range(..end).next_back().filter(|(_, old)| **old > start)
        {
            self.freed.remove(&old);
        }
        self.live.insert(start, end);
    }

    fn release(&mut self, starts: std::ops::Range<u64>) {
        for (start, end) in self.live.extract_if(starts, |_, _| true) {
            if self.released.len() == KEPT_RELEASES {
                self.released.pop_front().map(|oldest| self.freed.remove(&oldest));
            }
            self.origins.remove(&start);
            self.freed.insert(start, end);
            self.released.push_back(start);
        }
    }
}

fn log_allocation(address: usize, size: usize, is_on_host: bool) {
    let (address, size, context) = (address as u64, size as u64, driver::context());
    recorder::log_from(stack::capture(Depth::Whole), |recorder, stack| {
        let clock = recorder.tick();
        recorder.memory.add(address, address.saturating_add(size));
        recorder.memory.origins.insert(address, Origin { context, clock });
        Record::Allocation(Allocation { clock, address, size, is_on_host, stack, release: None })
    });
}

fn request_memory(call: &Call, size: usize) -> u32 {
    let shortage = || Subject::Memory(Shortage { wanted_bytes: size as u64, held: Vec::new() });
    call.checked_as(|code| (code == OUT_OF_MEMORY).then(shortage))
}

/// Runs `log` if the call has succeeded.
fn on_success(code: u32, log: impl FnOnce()) -> u32 {
    if code == 0 {
        log();
    }
    code
}

/// Handles `cuMemAlloc(&address, size, …)` and its relatives.
pub fn allocate(call: &Call) -> u32 {
    let size = call.arguments[1];
    // SAFETY: the call has written its result.
    on_success(request_memory(call, size), || {
        log_allocation(unsafe { call.result(0) }, size, false)
    })
}

/// Handles `cuMemAllocHost(&address, size, …)` and its relatives.
pub fn allocate_on_host(call: &Call) -> u32 {
    // SAFETY: the call has written its result.
    on_success(call.checked(), || {
        log_allocation(unsafe { call.result(0) }, call.arguments[1], true)
    })
}

/// Handles `cuMemAllocPitch(&address, &pitch, width, height, …)`.
pub fn allocate_pitched(call: &Call) -> u32 {
    let [_, _, width, height, ..] = call.arguments;
    // SAFETY: the call has written its results.
    on_success(request_memory(call, width.saturating_mul(height)), || unsafe {
        log_allocation(call.result(0), call.result(1) * height, false)
    })
}

/// Handles `cuMemCreate(&handle, size, …)`. The memory gets its address when it is mapped.
pub fn create(call: &Call) -> u32 {
    request_memory(call, call.arguments[1])
}

/// Handles `cuMemMap(address, size, …)`.
pub fn map(call: &Call) -> u32 {
    on_success(call.checked(), || log_allocation(call.arguments[0], call.arguments[1], false))
}

/// Handles `cuMemHostRegister(address, size, …)`.
pub fn register(call: &Call) -> u32 {
    on_success(call.checked(), || log_allocation(call.arguments[0], call.arguments[1], true))
}

/// Handles a call `(&address, …)` that imports memory from another process or API.
pub fn import(call: &Call) -> u32 {
    on_success(call.checked(), || {
        // SAFETY: the call has written its result.
        let (address, mut start, mut size) = (unsafe { call.result(0) }, 0_usize, 0_usize);
        let is_known =
            recorder::with(|recorder| recorder.memory.allocation(address as u64).is_some());
        // The driver counts how often it is imported, and keeps it until the last release.
        match ask!(c"cuMemGetAddressRange_v2", &raw mut start, &raw mut size, address) {
            Some(()) if is_known == Some(false) => log_allocation(start, size, false),
            _ => note_unlogged(),
        }
    })
}

/// Handles a call that gives memory whose release the agent does not see.
pub fn borrow(call: &Call) -> u32 {
    on_success(call.checked(), note_unlogged)
}

/// Logs that the program has device memory which is not among the log's allocations.
pub fn note_unlogged() {
    recorder::with(|recorder| recorder.note_omission(Omission::Memory));
}

fn log_release(address: u64, size: u64) {
    recorder::log_from(stack::capture(Depth::Whole), |recorder, stack| {
        recorder.memory.release(address..address.saturating_add(size));
        Record::Release(Release { clock: recorder.tick(), address, size, stack })
    });
}

/// Logs as freed what a context had allocated up to a clock, and has taken with it. Pools and
/// mapped memory outlive their context, so the driver is asked about each allocation.
pub fn release_context(context: u64, clock: u64) {
    let starts = recorder::with(|recorder| {
        let origins = recorder.memory.origins.iter();
        let owned =
            origins.filter(|(_, origin)| origin.context == context && origin.clock <= clock);
        Vec::from_iter(owned.map(|(start, _)| *start))
    });
    let gone =
        starts.into_iter().flatten().filter(|&start| driver::knows_address(start) != Some(true));
    gone.for_each(|start| log_release(start, 1));
}

/// Logs a release and then passes it on, since another thread can get the address at once.
fn release(call: &Call, size: usize) -> u32 {
    let address = call.arguments[0] as u64;
    if address == 0 {
        return call.checked();
    }
    let is_live = recorder::with(|recorder| recorder.memory.origins.contains_key(&address));
    log_release(address, size as u64);
    let code = call.checked();
    // The wrong function was used on it, so the memory is still there.
    if code == INVALID_VALUE && is_live == Some(true) {
        note_unlogged();
    }
    code
}

pub fn free(call: &Call) -> u32 {
    release(call, 1)
}

pub fn unmap(call: &Call) -> u32 {
    release(call, call.arguments[1])
}

/// Handles `cuMemFreeAsync(address, stream)`. A graph allocates what it frees at each launch.
pub fn free_in_stream(call: &Call) -> u32 {
    if driver::is_capturing(call.stream(1)) { call.checked() } else { free(call) }
}

/// Handles `cuModuleGetGlobal(&address, &size, module, name)`. Either result may be null.
pub fn find_symbol(call: &Call) -> u32 {
    let (mut start, mut size, mut arguments) = (0_usize, 0_usize, call.arguments);
    for (given, spare) in arguments.iter_mut().zip([&raw mut start, &raw mut size]) {
        *given = if *given == 0 { spare as usize } else { *given };
    }
    let call = Call { target: call.target, arguments };
    on_success(call.pass(), || {
        // SAFETY: the call has written its results.
        let (start, size) = unsafe { (call.result(0) as u64, call.result(1) as u64) };
        recorder::with(|recorder| {
            recorder.memory.symbols.insert(start, start.saturating_add(size))
        });
    })
}
