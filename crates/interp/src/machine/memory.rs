//! Global memory. Pages are shared until they are written, so a copy costs almost nothing.

use super::overlay::Overlay;
use super::{Place, Plane};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(super) const PAGE_BYTES: usize = 4096;
pub(super) const CHUNK_PAGES: usize = 256;
const HEAP_ALIGNMENT: u64 = 16;
/// The range of addresses in which GPUs place their memory.
pub const GPU_ADDRESSES: Range<u64> = 1 << 32..1 << 48;

type Part = Range<usize>;
pub(super) type Page = [u8; PAGE_BYTES];

/// What kernels may do with a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BufferKind {
    Plain,
    /// A framework cuts its arrays from the buffer, so its bounds are not those of an array.
    Pool,
    ReadOnly,
    /// Only the blocks that `malloc` has returned can be used.
    Heap,
}

/// A named range of global memory, stored as copy-on-write pages.
#[derive(Clone)]
pub struct Buffer {
    pub name: Arc<str>,
    pub address: u64,
    pub size: u64,
    pub(crate) kind: BufferKind,
    /// Whether the kernel has written the buffer. Until then, blocks cannot interact through it.
    pub(crate) was_written: bool,
    pub(super) chunks: Vec<Arc<Vec<Arc<Page>>>>,
}

/// Splits `size` bytes at `offset` by page. Returns each page's number, the range within that page,
/// and the matching range within the bytes.
pub(super) fn parts(offset: usize, size: usize) -> impl Iterator<Item = (usize, Part, Part)> {
    (offset / PAGE_BYTES..(offset + size).div_ceil(PAGE_BYTES)).map(move |page| {
        let base = page * PAGE_BYTES;
        let (start, end) = (offset.max(base), (offset + size).min(base + PAGE_BYTES));
        (page, start - base..end - base, start - offset..end - offset)
    })
}

impl Buffer {
    /// Creates a buffer that holds `initial`, followed by zeros.
    pub(crate) fn new(name: &str, addresses: Range<u64>, kind: BufferKind, initial: &[u8]) -> Self {
        let size = addresses.end - addresses.start;
        let pages = (size as usize).div_ceil(PAGE_BYTES);
        let zero_page = Arc::new([0; PAGE_BYTES]);
        let zeros = Arc::new(vec![zero_page; pages.min(CHUNK_PAGES)]);
        let (address, chunks) = (addresses.start, vec![zeros; pages.div_ceil(CHUNK_PAGES)]);
        let mut buffer =
            Self { name: name.into(), address, size, kind, was_written: false, chunks };
        for (page, bytes) in initial.chunks(PAGE_BYTES).enumerate() {
            if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
                buffer.page_mut(page)[..bytes.len()].copy_from_slice(bytes);
            }
        }
        Self { was_written: false, ..buffer }
    }

    #[inline]
    pub(super) fn page(&self, page: usize) -> &Arc<Page> {
        &self.chunks[page / CHUNK_PAGES][page % CHUNK_PAGES]
    }

    pub(super) fn slot(&mut self, page: usize) -> &mut Arc<Page> {
        self.was_written = true;
        &mut Arc::make_mut(&mut self.chunks[page / CHUNK_PAGES])[page % CHUNK_PAGES]
    }

    pub(super) fn page_mut(&mut self, page: usize) -> &mut Page {
        Arc::make_mut(self.slot(page))
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        for (page, range, part) in parts(offset, into.len()) {
            into[part].copy_from_slice(&self.page(page)[range]);
        }
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        for (page, range, part) in parts(offset, bytes.len()) {
            self.page_mut(page)[range].copy_from_slice(&bytes[part]);
        }
    }

    /// Returns whether a framework cuts its arrays from this buffer.
    pub fn is_pool(&self) -> bool {
        self.kind == BufferKind::Pool
    }

    /// Returns whether this is memory of the program's, and not the kernel's arguments or its heap.
    pub fn is_given(&self) -> bool {
        matches!(self.kind, BufferKind::Plain | BufferKind::Pool)
    }

    pub fn is_heap(&self) -> bool {
        self.kind == BufferKind::Heap
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        self.read(0, &mut bytes);
        bytes
    }
}

/// The words that some blocks have read or written, by buffer and page.
#[derive(Clone, Default)]
pub(crate) struct AccessLog(FxHashMap<(usize, usize), [u64; PAGE_BYTES / 4 / 64]>);

/// The global memory of a launch. A clone shares its pages with the original.
#[derive(Clone, Default)]
pub struct Memory {
    /// The buffers, in the order of their addresses.
    pub(crate) buffers: Vec<Buffer>,
    /// The size of each block from `malloc`, by its address.
    pub(super) allocations: Arc<BTreeMap<u64, u64>>,
    /// Whether earlier launches of the program may have had blocks from `malloc`, which are
    /// missing.
    pub(crate) has_earlier_heap: bool,
    /// The address of the launch's workspace for grid-wide barriers. It is 0 if the launch is not
    /// cooperative, and `None` if a GPU's driver has chosen it.
    pub(crate) grid_workspace: Option<u64>,
    pub(crate) objects: super::texture::ObjectTable,
    /// The accesses so far. They are logged only while blocks run ahead of their turn.
    pub(crate) log: Option<AccessLog>,
    pub(crate) overlay: Overlay,
}

impl Memory {
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Returns the address and size of each block from `malloc` that has not been freed.
    pub fn allocations(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.allocations.iter().map(|(address, size)| (*address, *size))
    }

    /// Returns whether an unknown address could be in a block that an earlier launch allocated.
    pub fn may_be_in_earlier_heap(&self, address: u64) -> bool {
        let holds = |it: &Buffer| (it.address..=it.address + it.size).contains(&address);
        self.has_earlier_heap && GPU_ADDRESSES.contains(&address) && !self.buffers.iter().any(holds)
    }

    /// Returns the index of the buffer that holds all these bytes, and their offset in it.
    #[inline]
    pub(crate) fn find(&self, address: u64, size: u64) -> Option<(usize, usize)> {
        let index = self.buffers.partition_point(|b| b.address <= address).checked_sub(1)?;
        let (buffer, end) = (&self.buffers[index], address.checked_add(size)?);
        let (start, length) = match buffer.kind {
            BufferKind::Heap => self.allocations.range(..=address).next_back()?,
            _ => (&buffer.address, &buffer.size),
        };
        (end <= start + length).then_some((index, (address - buffer.address) as usize))
    }

    /// Reads for a kernel, from a place in global memory.
    pub(super) fn read_at(&mut self, place: Place, plane: Plane, into: &mut [u8]) {
        match (place, plane) {
            (Place::Global { buffer, offset }, Plane::Unset) => {
                into.fill(0);
                self.overlay.apply(self.buffers[buffer].address + offset as u64, plane, into);
            }
            (Place::Global { buffer, offset }, Plane::Values) => {
                self.touch(buffer, offset, into.len());
                self.buffers[buffer].read(offset, into);
            }
            (Place::Device(address), _) => self.overlay.read(address, plane, into),
            (Place::Shared(_) | Place::Local(_), _) => {}
        }
    }

    /// Writes for a kernel, to a place in global memory.
    pub(super) fn write_at(&mut self, place: Place, plane: Plane, bytes: &[u8]) {
        match (place, plane) {
            (Place::Global { buffer, offset }, Plane::Unset) => {
                self.overlay.write(self.buffers[buffer].address + offset as u64, plane, bytes);
            }
            (Place::Global { buffer, offset }, Plane::Values) => {
                self.touch(buffer, offset, bytes.len());
                self.buffers[buffer].write(offset, bytes);
            }
            (Place::Device(address), _) => self.overlay.write(address, plane, bytes),
            (Place::Shared(_) | Place::Local(_), _) => {}
        }
    }

    /// Returns the place of bytes whose bounds were checked earlier.
    pub(super) fn place(&self, address: u64, size: usize) -> Place {
        let found = self.find(address, size as u64);
        found.map_or(Place::Device(address), |(buffer, offset)| Place::Global { buffer, offset })
    }

    /// Reads bytes. A rerun can read only what has been [fetched](super::PageCache::fetch).
    pub fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.read_plane(address, size, Plane::Values)
    }

    pub(crate) fn read_plane(&self, address: u64, size: usize, plane: Plane) -> Option<Vec<u8>> {
        let found = self.find(address, size as u64);
        let is_fetched =
            |device: &super::DeviceMemory| device.pages.fetch(address, size as u64, None);
        if found.is_none() && !self.overlay.device.as_ref().is_some_and(is_fetched) {
            return None;
        }
        let mut bytes = vec![0; size];
        match (found, plane) {
            (Some((index, offset)), Plane::Values) => self.buffers[index].read(offset, &mut bytes),
            (Some(_), Plane::Unset) => self.overlay.apply(address, plane, &mut bytes),
            (None, _) => self.overlay.read(address, plane, &mut bytes),
        }
        Some(bytes)
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        self.read(address, bytes.len())?;
        match self.find(address, bytes.len() as u64) {
            Some((index, offset)) => self.buffers[index].write(offset, bytes),
            None => self.overlay.write(address, Plane::Values, bytes),
        }
        self.overlay.write(address, Plane::Unset, &vec![0; bytes.len()]);
        Some(())
    }

    /// Allocates a block on the heap, and returns its address. Returns `None` if there is no room.
    pub(crate) fn allocate(&mut self, size: u64) -> Option<u64> {
        let heap = self.buffers.iter().find(|buffer| buffer.kind == BufferKind::Heap)?;
        // A gap follows each block, so that a small overrun is caught.
        let after = |(address, size)| u64::next_multiple_of(address + size + 1, HEAP_ALIGNMENT);
        let last = self.allocations.last_key_value().map(|(at, size)| after((*at, *size)));
        let starts = last.into_iter().chain([heap.address]).chain(self.allocations().map(after));
        let limit = |start: u64| {
            let next = self.allocations.range(start..).next();
            next.map_or(heap.address + heap.size, |(address, _)| *address)
        };
        let address = { starts }.find(|&start| size < limit(start).saturating_sub(start))?;
        Arc::make_mut(&mut self.allocations).insert(address, size);
        Some(address)
    }

    pub(crate) fn free(&mut self, address: u64) -> Option<()> {
        Arc::make_mut(&mut self.allocations).remove(&address).map(drop)
    }

    #[inline]
    pub(super) fn is_logged(&self, buffer: usize) -> bool {
        self.log.is_some() && self.buffers[buffer].was_written
    }

    pub(super) fn touch(&mut self, buffer: usize, offset: usize, size: usize) {
        let Some(log) = self.log.as_mut().filter(|_| self.buffers[buffer].was_written) else {
            return;
        };
        for (page, bytes, _) in parts(offset, size) {
            let words = log.0.entry((buffer, page)).or_default();
            for word in bytes.start / 4..bytes.end.div_ceil(4) {
                words[word / 64] |= 1 << (word % 64);
            }
        }
    }

    /// Merges the writes of blocks that ran on `ahead`, which began as a copy of `base`. Returns
    /// false, and changes nothing, if those blocks could have behaved differently on this memory.
    pub(crate) fn commit(&mut self, base: &Self, ahead: &Self) -> bool {
        let newly_written = |memory: &Self| {
            memory.buffers.iter().zip(&base.buffers).any(|(a, b)| a.was_written != b.was_written)
        };
        let Some(AccessLog(log)) = &ahead.log else { return false };
        let bytes = |words: [u64; 16]| {
            let touched = (0..PAGE_BYTES / 4).filter(move |w| words[w / 64] >> (w % 64) & 1 == 1);
            touched.map(|word| word * 4..word * 4 + 4)
        };
        let is_unchanged = |(&(buffer, page), words): (&(usize, usize), &[u64; 16])| {
            let (now, then) = (self.buffers[buffer].page(page), base.buffers[buffer].page(page));
            Arc::ptr_eq(now, then) || bytes(*words).all(|word| now[word.clone()] == then[word])
        };
        if newly_written(ahead)
            || !base.overlay.is_same(&ahead.overlay)
            || !Arc::ptr_eq(&base.allocations, &ahead.allocations)
            || !log.iter().all(is_unchanged)
        {
            return false;
        }
        for (&(buffer, page), words) in log {
            let (old, new) = (base.buffers[buffer].page(page), ahead.buffers[buffer].page(page));
            if Arc::ptr_eq(old, new) {
                continue;
            }
            match self.buffers[buffer].slot(page) {
                slot if Arc::ptr_eq(slot, old) => *slot = new.clone(),
                slot => {
                    let merged = Arc::make_mut(slot);
                    bytes(*words).for_each(|word| merged[word.clone()].copy_from_slice(&new[word]));
                }
            }
        }
        true
    }
}
