//! Allocations, and what an address among a kernel's arguments leads to.

use crate::calls::Call;
use crate::log::{Allocation, OUT_OF_MEMORY, Record, Release, Shortage, Subject};
use crate::stack::{self, Depth};
use crate::{driver, recorder};
use std::collections::{BTreeMap, VecDeque};

const KEPT_RELEASES: usize = 4096;

/// Each map is by start, and holds ends.
#[derive(Default)]
pub struct Memory {
    live: BTreeMap<u64, u64>,
    freed: BTreeMap<u64, u64>,
    /// The starts in `freed`, oldest first.
    released: VecDeque<u64>,
    /// `__device__` and `__constant__` variables.
    symbols: BTreeMap<u64, u64>,
    /// By start, how many NaNs a scan last found.
    pub nans: BTreeMap<u64, u64>,
}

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

    /// The start and the end of the one that holds an address.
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
            self.nans.remove(&start);
            self.freed.insert(start, end);
            self.released.push_back(start);
        }
    }
}

fn log_allocation(address: usize, size: usize, is_on_host: bool) {
    let (address, size) = (address as u64, size as u64);
    recorder::log_from(stack::capture(Depth::Whole), |recorder, stack| {
        recorder.memory.add(address, address.saturating_add(size));
        Record::Allocation(Allocation {
            clock: recorder.tick(),
            address,
            size,
            is_on_host,
            stack,
            release: None,
        })
    });
}

fn asking_for(call: &Call, size: usize) -> u32 {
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

/// `(&address, size, …)`
pub fn allocate(call: &Call) -> u32 {
    let size = call.arguments[1];
    // SAFETY: the call has written its result.
    on_success(asking_for(call, size), || log_allocation(unsafe { call.result(0) }, size, false))
}

/// `(&address, size, …)`
pub fn allocate_on_host(call: &Call) -> u32 {
    // SAFETY: the call has written its result.
    on_success(call.checked(), || {
        log_allocation(unsafe { call.result(0) }, call.arguments[1], true)
    })
}

/// `(&address, &pitch, width, height, …)`
pub fn allocate_pitched(call: &Call) -> u32 {
    let [_, _, width, height, ..] = call.arguments;
    // SAFETY: the call has written its results.
    on_success(asking_for(call, width.saturating_mul(height)), || unsafe {
        log_allocation(call.result(0), call.result(1) * height, false)
    })
}

/// `(&handle, size, …)`. The memory gets its address when it is mapped.
pub fn create(call: &Call) -> u32 {
    asking_for(call, call.arguments[1])
}

/// `(address, size, …)`
pub fn map(call: &Call) -> u32 {
    on_success(call.checked(), || log_allocation(call.arguments[0], call.arguments[1], false))
}

/// `(address, size, …)`
pub fn register(call: &Call) -> u32 {
    on_success(call.checked(), || log_allocation(call.arguments[0], call.arguments[1], true))
}

/// It is logged first, since another thread can be given the address as soon as it is free. So it
/// is logged even if the call fails, but then the driver still knows the address.
fn release(call: &Call, size: usize) -> u32 {
    let (address, size) = (call.arguments[0] as u64, size as u64);
    if address != 0 {
        recorder::log_from(stack::capture(Depth::Whole), |recorder, stack| {
            recorder.memory.release(address..address.saturating_add(size));
            Record::Release(Release { clock: recorder.tick(), address, size, stack })
        });
    }
    call.checked()
}

pub fn free(call: &Call) -> u32 {
    release(call, 1)
}

pub fn unmap(call: &Call) -> u32 {
    release(call, call.arguments[1])
}

/// `(address, stream)`. A graph that frees its own memory allocates it again at each launch.
pub fn free_in_stream(call: &Call) -> u32 {
    if driver::is_capturing(call.stream(1)) { call.checked() } else { free(call) }
}

/// `(&address, &size, module, name)`. Either result may be left out.
pub fn find_symbol(call: &Call) -> u32 {
    let (mut start, mut size, mut arguments) = (0_usize, 0_usize, call.arguments);
    for (given, own) in arguments.iter_mut().zip([&raw mut start, &raw mut size]) {
        *given = if *given == 0 { own as usize } else { *given };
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
