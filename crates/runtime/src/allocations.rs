//! Device, pinned and managed memory.

use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result};
use crate::host_memory::PAGE_BYTES;
use crate::protocol::{DEVICE_ADDRESSES, MAP, Record, UNMAP};
use std::collections::BTreeMap;
use std::ops::Range;
use warpdbg_agent::log::{self, Release, Shortage, Subject};
use warpdbg_events::Event;
use warpdbg_interp::BufferKind;

/// The least room between two allocations, so that an overrun lands in neither.
const LEAST_GAP: u64 = 1 << 20;

/// Returns whether an address lies where this runtime puts its allocations.
pub fn is_device_address(address: u64) -> bool {
    DEVICE_ADDRESSES.contains(&address)
}

/// Who can use an allocation, and how it is freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    /// A `__device__` or `__constant__` variable, or the storage of an array. `cudaFree` refuses it.
    Internal,
    Managed,
    Pinned {
        flags: u32,
    },
    /// The program's own memory, which it has pinned with `cudaHostRegister`.
    Registered,
}

impl MemoryKind {
    /// Returns whether the bytes are in the program's process. A launch then works on a copy.
    pub fn is_on_host(self) -> bool {
        !matches!(self, Self::Device | Self::Internal)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Allocation {
    pub addresses: Range<u64>,
    pub kind: MemoryKind,
    /// What the user knows it as, such as `the allocation from app.cu:12`.
    pub name: String,
}

impl Allocation {
    pub fn size(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

/// The live allocations of one process.
#[derive(Default)]
pub(crate) struct Allocations {
    on_device: BTreeMap<u64, Allocation>,
    on_host: BTreeMap<u64, Allocation>,
    /// How much of [`DEVICE_ADDRESSES`] has been given out.
    reserved_bytes: u64,
    pub used_bytes: u64,
}

impl Allocations {
    /// Returns the last allocation that starts at or before an address.
    fn before(&self, address: u64) -> Option<&Allocation> {
        let last = [&self.on_device, &self.on_host].map(|all| all.range(..=address).next_back());
        last.into_iter().flatten().max_by_key(|(start, _)| **start).map(|(_, found)| found)
    }

    pub fn holding(&self, address: u64) -> Option<&Allocation> {
        self.before(address).filter(|found| found.addresses.contains(&address))
    }

    pub fn starting_at(&self, address: u64) -> Option<&Allocation> {
        self.before(address).filter(|found| found.addresses.start == address)
    }

    pub fn overlaps(&self, addresses: &Range<u64>) -> bool {
        self.before(addresses.end - 1).is_some_and(|found| found.addresses.end > addresses.start)
    }

    /// Returns the allocations whose bytes are in the program's process.
    pub fn on_host(&self) -> impl Iterator<Item = &Allocation> {
        self.on_host.values()
    }

    pub fn all(&self) -> impl Iterator<Item = &Allocation> {
        self.on_device.values().chain(self.on_host())
    }

    /// Returns addresses that have never been used.
    pub fn reserve(&mut self, size: u64) -> Result<Range<u64>> {
        let gap = size.next_multiple_of(LEAST_GAP);
        let start = DEVICE_ADDRESSES.start + self.reserved_bytes + gap;
        if start + 2 * gap > DEVICE_ADDRESSES.end {
            return Err(Code::OUT_OF_MEMORY.because("the program has used up all device addresses"));
        }
        self.reserved_bytes += 2 * gap;
        Ok(start..start + size)
    }

    pub fn insert(&mut self, allocation: Allocation) {
        self.used_bytes += allocation.size();
        let all =
            if allocation.kind.is_on_host() { &mut self.on_host } else { &mut self.on_device };
        all.insert(allocation.addresses.start, allocation);
    }

    fn remove(&mut self, address: u64) -> Option<Allocation> {
        let removed = self.on_device.remove(&address).or_else(|| self.on_host.remove(&address))?;
        self.used_bytes -= removed.size();
        Some(removed)
    }
}

impl Device {
    /// Allocates memory for the program, and returns its address. No bytes get the address 0.
    pub(crate) fn allocate(&mut self, call: &mut Call, size: u64, kind: MemoryKind) -> Result<u64> {
        if size == 0 {
            return Ok(0);
        }
        if size > crate::properties::total_memory().saturating_sub(self.allocations.used_bytes) {
            let shortage = Shortage { wanted_bytes: size, held: Vec::new() };
            return Err(Code::OUT_OF_MEMORY.about(Subject::Memory(shortage)));
        }
        let addresses = self.allocations.reserve(size)?;
        let start = addresses.start;
        self.add_allocation(call, addresses, kind);
        Ok(start)
    }

    /// Makes addresses usable as memory of this kind, and logs that.
    pub(crate) fn add_allocation(&mut self, call: &mut Call, at: Range<u64>, kind: MemoryKind) {
        let name = format!("the allocation from {}", self.caller(call.stack));
        let (address, size, clock) = (at.start, at.end - at.start, self.tick());
        match kind {
            MemoryKind::Registered => {}
            MemoryKind::Managed | MemoryKind::Pinned { .. } => {
                call.actions.push(Record::new(MAP, [address, size]));
            }
            MemoryKind::Device | MemoryKind::Internal => {
                self.memory.map(&name, at.clone(), BufferKind::Plain);
                self.observe(|| Event::Allocate(at.clone()));
            }
        }
        let is_on_host = matches!(kind, MemoryKind::Pinned { .. } | MemoryKind::Registered);
        let (stack, release) = (call.stack, None);
        let logged = log::Allocation { clock, address, size, is_on_host, stack, release };
        self.journal.apply(log::Record::Allocation(logged));
        self.allocations.insert(Allocation { addresses: at, kind, name });
    }

    /// Frees the allocation that starts at an address, if there still is one, for the call with this
    /// stack. Returns any action that the stub must then carry out.
    pub(crate) fn free(&mut self, stack: u64, address: u64) -> Option<Record> {
        let freed = self.allocations.remove(address)?;
        let unmapping = matches!(freed.kind, MemoryKind::Managed | MemoryKind::Pinned { .. })
            .then(|| Record::new(UNMAP, [address, freed.size().next_multiple_of(PAGE_BYTES)]));
        self.memory.unmap(address);
        let release = Release { clock: self.tick(), address, size: 1, stack };
        self.journal.apply(log::Record::Release(release));
        self.observe(|| Event::Free(freed.addresses));
        unmapping
    }

    /// Says what an address is that a call wanted in an allocation, as the end of a sentence.
    pub(crate) fn describe(&mut self, address: u64) -> String {
        let freed = self.journal.allocation_at(address, u64::MAX).and_then(|it| it.release.clone());
        match (self.allocations.holding(address), freed) {
            (Some(found), _) if found.addresses.start == address => format!("is {}", found.name),
            (Some(found), _) => {
                format!("is {} bytes into {}", address - found.addresses.start, found.name)
            }
            (None, Some(release)) => format!("was freed at {}", self.caller(release.stack)),
            _ if address == 0 => "is null".to_owned(),
            _ if is_device_address(address) => "lies outside all allocations".to_owned(),
            _ => "is ordinary host memory".to_owned(),
        }
    }
}
