//! Reads and writes GPU memory through cuda-gdb.

use super::Gdb;
use super::state::evaluate;
use crate::Host;
use crate::machine::{gather, tail_of};
use crate::{Machine, WINDOW_BYTES};
use std::cell::RefMut;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use warpdbg_cuda::{Dim3, Register, Space, ThreadId};
use warpdbg_report::{Error, Result};
use warpdbg_system::files;

/// Memory is read in pages of this size, since a round trip costs about as much as a page.
const PAGE_BYTES: u64 = 1024;
/// The driver keeps at least so much of local memory above the stack, for itself.
const ABOVE_STACK_BYTES: u64 = 512;
/// How much is read ahead. It divides the GPU's own pages, so a stretch is all there or not at all.
const AHEAD_BYTES: u64 = 512 << 10;
const KEPT_AHEAD: usize = 64;
const MAX_READ_BYTES: usize = 64 << 20;

/// Where the readable part of a page starts, and its bytes.
type Page = (u64, Vec<u8>);

/// Pages of memory, by their owner, space and number.
pub(super) type Pages = HashMap<(ThreadId, Space, u64), Option<Page>>;

#[derive(Default)]
pub(super) struct MemoryCache {
    pages: Pages,
    /// Stretches of global memory, the newest first.
    ahead: VecDeque<(u64, Option<Vec<u8>>)>,
    pub private_reads: u64,
}

pub(super) fn qualifier(space: Space) -> &'static str {
    match space {
        Space::Generic => "@generic",
        Space::Global | Space::Constant => "@global",
        Space::Shared => "@shared",
        Space::Local => "@local",
        Space::Parameter => "@parameter",
    }
}

/// Returns the first of the threads that see the same bytes in this space.
fn owner(thread: ThreadId, space: Space) -> ThreadId {
    match space {
        Space::Local | Space::Generic => thread,
        Space::Shared => ThreadId { rank: 0, ..thread },
        Space::Parameter | Space::Global | Space::Constant => {
            ThreadId { rank: 0, block: Dim3::default(), ..thread }
        }
    }
}

impl Gdb {
    pub(super) fn read_memory(
        &self,
        thread: ThreadId,
        space: Space,
        address: u64,
        size: usize,
    ) -> Option<Vec<u8>> {
        let wanted =
            address..address.checked_add(size as u64).filter(|_| size <= MAX_READ_BYTES)?;
        if matches!(space, Space::Local | Space::Shared | Space::Generic) {
            self.cache.borrow_mut().memory.private_reads += 1;
        }
        if space == Space::Shared && wanted.end > self.shared_size(thread)? {
            return None;
        }
        if space == Space::Global
            && size as u64 >= 4 * PAGE_BYTES
            && let Some(bytes) = self.read_ahead(thread, &wanted)
        {
            return Some(bytes);
        }
        let mut bytes = Vec::new();
        for page in wanted.start / PAGE_BYTES..wanted.end.div_ceil(PAGE_BYTES) {
            let whole = page * PAGE_BYTES..(page * PAGE_BYTES).checked_add(PAGE_BYTES)?;
            let part = wanted.start.max(whole.start)..wanted.end.min(whole.end);
            let key = (owner(thread, space), space, page);
            if !self.pages(space).contains_key(&key) {
                let readable = self.readable(thread, space).unwrap_or(0..0);
                let range = whole.start.max(readable.start)..whole.end.min(readable.end);
                let read = self.fetch(thread, space, &range).map(|bytes| (range.start, bytes));
                self.pages(space).insert(key, read);
            }
            let cached = self.pages(space).get(&key)?.as_ref().and_then(|(start, page)| {
                gather(part.start, (part.end - part.start) as usize, |at| tail_of(page, *start, at))
            });
            bytes.extend(cached.or_else(|| self.fetch(thread, space, &part))?);
        }
        Some(bytes)
    }

    /// Reads global memory through a file, which is far quicker than MI for more than a few pages.
    pub fn read_bulk(&self, thread: ThreadId, range: Range<u64>) -> Result<Vec<u8>> {
        self.switch_focus(thread)?;
        let size = range.end - range.start;
        let place = format!("*(@global unsigned char(*)[{size}]){:#x}", range.start);
        self.dump_value(&place, size)
    }

    /// Returns the bytes of a value, which must have this size.
    pub(super) fn dump_value(&self, place: &str, size: u64) -> Result<Vec<u8>> {
        let folder = files::private_folder()?;
        let path = folder.path().join("bytes");
        self.console(&format!("dump binary value {} {place}", path.display()))?;
        let bytes = std::fs::read(&path).map_err(Error::file("read", &path))?;
        (bytes.len() as u64 == size).then_some(bytes).ok_or(Error::GdbAnswer("some of the memory"))
    }

    /// Reads global memory with its neighbourhood, since whoever wants a whole page is likely to
    /// want more.
    fn read_ahead(&self, thread: ThreadId, wanted: &Range<u64>) -> Option<Vec<u8>> {
        let start = wanted.start - wanted.start % AHEAD_BYTES;
        if self.is_host_only(wanted.start) {
            return None;
        }
        if wanted.end - start > AHEAD_BYTES {
            return self.read_bulk(thread, wanted.clone()).ok();
        }
        if !self.cache.borrow().memory.ahead.iter().any(|(at, _)| *at == start) {
            let bytes = self.read_bulk(thread, start..start.checked_add(AHEAD_BYTES)?).ok();
            let ahead = &mut self.cache.borrow_mut().memory.ahead;
            ahead.truncate(KEPT_AHEAD - 1);
            ahead.push_front((start, bytes));
        }
        let cache = self.cache.borrow();
        let bytes = cache.memory.ahead.iter().find(|(at, _)| *at == start)?.1.as_ref()?;
        Some(bytes[(wanted.start - start) as usize..(wanted.end - start) as usize].to_vec())
    }

    fn pages(&self, space: Space) -> RefMut<'_, Pages> {
        match space {
            Space::Parameter => {
                RefMut::map(self.launches.borrow_mut(), |kept| &mut kept.parameters)
            }
            _ => RefMut::map(self.cache.borrow_mut(), |cache| &mut cache.memory.pages),
        }
    }

    /// Returns the part of a space that is worth reading ahead.
    fn readable(&self, thread: ThreadId, space: Space) -> Option<Range<u64>> {
        Some(match space {
            Space::Shared => 0..self.shared_size(thread)?,
            Space::Local => {
                self.state(thread).ok()?.registers.get(Register::STACK_POINTER)?.into()
                    ..WINDOW_BYTES - ABOVE_STACK_BYTES
            }
            Space::Parameter => {
                let pc = self.state(thread).ok()?.returns.last().copied();
                let pc = pc.or_else(|| Some(self.lane(thread).ok()??.pc))?;
                let kernel = self.find_image(pc)?.module.function_at(pc)?;
                let last = kernel.parameters.last()?;
                kernel.parameters.first()?.address..last.address + last.size
            }
            Space::Generic => return None,
            Space::Global | Space::Constant => 0..u64::MAX,
        })
    }

    fn fetch(&self, thread: ThreadId, space: Space, range: &Range<u64>) -> Option<Vec<u8>> {
        let size = range.end.checked_sub(range.start).filter(|&size| size > 0)?;
        // Where a GPU read fails, cuda-gdb answers with host memory at the same address.
        if matches!(space, Space::Generic | Space::Global) && self.is_host_only(range.start) {
            return None;
        }
        let word = [8, 4, 2, 1].into_iter().find(|word| size % word == 0)?;
        // The newer -data-read-memory-bytes ignores the address space.
        let place = format!("\"({} char*){:#x}\"", qualifier(space), range.start);
        let answers = self.ask_as(
            thread,
            vec![format!("-data-read-memory {place} x {word} 1 {}", size / word)],
        )?;
        let mut bytes = Vec::new();
        for value in answers[0].fields.get("memory").items().flat_map(|row| row.get("data").items())
        {
            bytes.extend(&value.as_number()?.to_le_bytes()[..word as usize]);
        }
        (bytes.len() as u64 == size).then_some(bytes)
    }

    pub(super) fn assign(
        &self,
        thread: ThreadId,
        assignments: impl Iterator<Item = String>,
    ) -> Result<()> {
        // Focus first, so that a failed switch cannot send the writes to another thread.
        self.switch_focus(thread)?;
        let commands: Vec<_> = assignments.map(|assignment| evaluate(&assignment)).collect();
        let answers = self.connection.borrow_mut().ask_all(&commands);
        self.launches.borrow_mut().parameters.clear();
        let halt_pc = self.cache.take().halt_pc;
        self.cache.borrow_mut().halt_pc = halt_pc;
        answers?.into_iter().try_for_each(|answer| answer.map(drop))
    }
}
