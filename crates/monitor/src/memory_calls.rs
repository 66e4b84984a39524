//! Follows the calls that allocate and free memory.

use crate::allocations::{Allocation, Kind, PADDING_BYTES};
use crate::calls::Process;
use crate::driver::{Driver, DriverError, INVALID_VALUE, Result};
use crate::{MemoryName, lock};
use std::sync::Mutex;
use std::time::Duration;
use warpdbg_agent::log::OUT_OF_MEMORY;
use warpdbg_events::{Awaited, Event};
use warpdbg_target::is_pooled;

/// So much freed memory is kept allocated, so that a stale pointer does not lead into a new allocation.
const QUARANTINE_BYTES: u64 = 64 << 20;

pub(crate) fn handle(process: &Mutex<Process>, driver: &mut Driver) -> Result {
    let (function, [first, second]) =
        (driver.call.function.clone(), [0, 1].map(|index| driver.argument(index)));
    let stream = match &*function {
        "cuMemAllocAsync" => Some(2),
        "cuMemAllocFromPoolAsync" => Some(3),
        "cuMemFreeAsync" => Some(1),
        _ => None,
    };
    if stream
        .is_some_and(|index| driver.is_capturing(driver.explicit_stream(driver.argument(index))))
    {
        lock(process).has_unlogged_memory = true;
        return Ok(());
    }
    let (start, size, kind, is_padded) = match &*function {
        "cuMemAlloc"
        | "cuMemAllocAsync"
        | "cuMemAllocFromPoolAsync"
        | "cuMemAllocManaged"
        | "cuMemAllocHost"
        | "cuMemHostAlloc" => {
            let is_padded = allocate(process, driver, 1, PADDING_BYTES)?;
            let is_on_host = function.contains("Host") || function.contains("Managed");
            (
                driver.read_word(first)?,
                second,
                if is_on_host { Kind::Host } else { Kind::Device },
                is_padded,
            )
        }
        "cuMemAllocPitch" => {
            let is_padded = allocate(process, driver, 3, 1)?;
            let pitch = driver.read_word(second)?;
            (
                driver.read_word(first)?,
                pitch * driver.argument(3),
                Kind::Device,
                is_padded && pitch >= PADDING_BYTES,
            )
        }
        "cuMemCreate" => return allocate(process, driver, 1, 0).map(drop),
        "cuMemHostRegister" => driver.pass().map(|()| (first, second, Kind::Host, false))?,
        "cuMemMap" => {
            driver.pass()?;
            // Pieces that are mapped side by side are used as one buffer.
            let process = lock(process);
            let beside =
                |address| process.allocations.holding(address).filter(|it| it.kind == Kind::Other);
            let start = beside(first.wrapping_sub(1)).map_or(first, |it| it.about.bytes.start);
            let end = beside(first + second).map_or(first + second, |it| it.about.bytes.end);
            (start, end - start, Kind::Other, false)
        }
        "cuIpcOpenMemHandle"
        | "cuMemPoolImportPointer"
        | "cuExternalMemoryGetMappedBuffer"
        | "cuGraphicsResourceGetMappedPointer" => {
            driver.pass()?;
            let address = driver.read_word(first)?;
            let size = driver.ask_at("cuMemGetAddressRange_v2", 1, &[0, address])?;
            (driver.ask("cuMemGetAddressRange_v2", &[0, address])?, size, Kind::Other, false)
        }
        "cuMemFree"
        | "cuMemFreeHost"
        | "cuMemFreeAsync"
        | "cuMemHostUnregister"
        | "cuIpcCloseMemHandle"
        | "cuMemUnmap" => {
            return free(process, driver);
        }
        _ => return Ok(()),
    };
    let mut process = lock(process);
    let stack = process.stack(driver, true)?;
    let is_pool = is_pooled(&process.report.stacks[&stack], process.shared.settings.has_no_caching);
    let mut allocation = Allocation::new(
        start..start + size,
        MemoryName::AllocatedAt(stack),
        kind,
        driver.call.context,
    );
    allocation.is_padded = is_padded;
    if is_pool {
        allocation.is_pool = true;
        allocation.mark_all_set();
    }
    process.add_allocation(allocation);
    Ok(())
}

/// Makes an allocation with `extra` added to the argument at `index`, and returns whether there was
/// room for that. The program never goes short of memory because of the checks.
fn allocate(
    process: &Mutex<Process>,
    driver: &mut Driver,
    index: usize,
    extra: u64,
) -> Result<bool> {
    let (mut padded, size) = (driver.call.arguments.clone(), driver.argument(index));
    padded[index] = size.saturating_add(if size == 0 { 0 } else { extra });
    match driver.pass_with(padded) {
        Err(DriverError::Code(OUT_OF_MEMORY)) => lock(process).give_memory_back(driver),
        other => return other.map(|()| true),
    }
    driver.pass().map(|()| false)
}

fn free(process: &Mutex<Process>, driver: &mut Driver) -> Result {
    let (address, function) = (driver.argument(0), driver.call.function.clone());
    // It is marked first, since another thread can be given the address at once.
    let kept = {
        let mut process = lock(process);
        driver.result = process.is_quarantined(address).then_some(INVALID_VALUE);
        let Some(allocation) = process.allocations.holding(address) else { return Ok(()) };
        let (bytes, is_ours) = (
            allocation.bytes(),
            allocation.context == driver.call.context && allocation.kind == Kind::Device,
        );
        let is_kept = is_ours
            && function == "cuMemFree"
            && address == bytes.start
            && allocation.size() <= QUARANTINE_BYTES;
        let stack = process.stack(driver, true)?;
        process.collect_unfinished(driver, Duration::ZERO);
        process.disturb_unfinished();
        if function == "cuMemUnmap" {
            process.unmap(bytes.start, address..address + driver.argument(1));
        } else if address == bytes.start {
            process.release_shadow(address);
            process.allocations.free(address, stack);
            // Such memory is still there, or may have been imported twice.
            if function == "cuMemHostUnregister" || function == "cuIpcCloseMemHandle" {
                process.allocations.remove(address);
            }
        }
        if function == "cuMemFreeAsync" {
            process.observe(Event::Free(bytes.clone()));
        }
        is_kept.then_some(bytes)
    };
    // A free that is put off still waits for the GPU, as the program may rely on that.
    let result = match kept {
        Some(_) => {
            driver.queue("cuCtxSynchronize", &[]);
            driver.run_as_call()
        }
        None => driver.pass(),
    };
    let mut process = lock(process);
    let buffers = process.contexts.entry(driver.call.context).or_default();
    buffers.quarantine.extend(kept);
    buffers.shorten_quarantine(driver, QUARANTINE_BYTES);
    if result.is_err() && process.allocations.get(address).is_some_and(|it| !it.is_live()) {
        process.allocations.remove(address);
    } else if result.is_ok() && function != "cuMemFreeAsync" {
        process.observe(Event::HostWait(Awaited::Device));
    }
    result
}

impl Process {
    pub fn add_allocation(&mut self, allocation: Allocation) {
        if allocation.size() == 0 {
            return;
        }
        self.streams.has_host_memory |= allocation.kind == Kind::Host;
        for mut replaced in self.allocations.insert(allocation) {
            self.contexts.entry(replaced.context).or_default().release_shadow(&mut replaced);
        }
    }

    pub fn is_quarantined(&self, address: u64) -> bool {
        self.contexts.values().flat_map(|it| &it.quarantine).any(|bytes| bytes.contains(&address))
    }

    pub fn release_shadow(&mut self, start: u64) {
        if let Some(allocation) = self.allocations.get_mut(start) {
            self.contexts.entry(allocation.context).or_default().release_shadow(allocation);
        }
    }

    /// Takes a hole out of the mapped memory that starts at an address.
    fn unmap(&mut self, start: u64, hole: std::ops::Range<u64>) {
        self.release_shadow(start);
        let Some(whole) = self.allocations.remove(start) else { return };
        for part in [start..hole.start, hole.end..whole.about.bytes.end]
            .into_iter()
            .filter(|it| !it.is_empty())
        {
            let mut kept =
                Allocation::new(part, whole.about.name.clone(), whole.kind, whole.context);
            kept.is_pool = whole.is_pool;
            self.add_allocation(kept);
        }
    }

    /// Frees all of our memory in the present context that can be done without.
    fn give_memory_back(&mut self, driver: &mut Driver) {
        let (context, is_idle) = (driver.call.context, self.unfinished.is_none());
        let buffers = self.contexts.entry(context).or_default();
        for allocation in self
            .allocations
            .iter_mut()
            .filter(|it| is_idle && it.context == context && it.shadow.is_some())
        {
            self.report.has_dropped_shadows |= allocation.may_be_unset;
            allocation.mark_all_set();
            buffers.release_shadow(allocation);
        }
        buffers.shorten_quarantine(driver, 0);
        buffers.trim(driver, if is_idle { 0 } else { u64::MAX });
    }
}
