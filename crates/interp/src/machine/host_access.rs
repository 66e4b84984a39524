//! What a host program does to global memory between launches: it allocates, copies and sets.

use super::memory::{CHUNK_PAGES, PAGE_BYTES, parts};
use super::{Buffer, BufferKind, Memory, Plane};
use std::ops::Range;
use std::sync::Arc;

impl Memory {
    /// Adds a buffer of zeros, in place of any that starts at the same address.
    pub fn map(&mut self, name: &str, addresses: Range<u64>, kind: BufferKind) {
        self.insert(Buffer::new(name, addresses, kind, &[]));
    }

    /// Adds a buffer, in place of any that starts at the same address.
    pub fn insert(&mut self, buffer: Buffer) {
        match self.buffers.binary_search_by_key(&buffer.address, |known| known.address) {
            Ok(index) => self.buffers[index] = buffer,
            Err(index) => self.buffers.insert(index, buffer),
        }
    }

    /// Takes out the buffer that starts at an address.
    pub fn unmap(&mut self, address: u64) -> Option<Buffer> {
        let index = self.buffers.binary_search_by_key(&address, |buffer| buffer.address).ok()?;
        Some(self.buffers.remove(index))
    }

    /// Returns the buffer that holds all of these addresses.
    pub fn buffer_at(&self, addresses: &Range<u64>) -> Option<&Buffer> {
        Some(&self.buffers[self.find(addresses.start, addresses.end - addresses.start)?.0])
    }

    /// Returns the buffer that a host is about to overwrite at these addresses, and their offset.
    fn overwrite(&mut self, addresses: &Range<u64>) -> Option<(&mut Buffer, usize)> {
        let size = addresses.end - addresses.start;
        let (index, offset) = self.find(addresses.start, size)?;
        if !self.overlay.is_empty() {
            for (page, range, _) in parts(addresses.start as usize, size as usize) {
                let address = (page * PAGE_BYTES + range.start) as u64;
                self.overlay.write(address, Plane::Unset, &[0; PAGE_BYTES][range]);
            }
        }
        Some((&mut self.buffers[index], offset))
    }

    /// Returns the bytes at these addresses, a page at a time, if one buffer holds them all.
    pub fn slices(&self, addresses: Range<u64>) -> Option<impl Iterator<Item = &[u8]>> {
        let size = addresses.end - addresses.start;
        let (index, offset) = self.find(addresses.start, size)?;
        let buffer = &self.buffers[index];
        Some(parts(offset, size as usize).map(|(page, range, _)| &buffer.page(page)[range]))
    }

    /// Returns the bytes at these addresses to be overwritten, if one buffer holds them all.
    pub fn slices_mut(&mut self, addresses: Range<u64>) -> Option<impl Iterator<Item = &mut [u8]>> {
        let (buffer, offset) = self.overwrite(&addresses)?;
        let first = offset / PAGE_BYTES;
        let chunks = buffer.chunks[first / CHUNK_PAGES..].iter_mut();
        let pages = chunks.flat_map(Arc::make_mut).skip(first % CHUNK_PAGES);
        let wanted = parts(offset, (addresses.end - addresses.start) as usize).zip(pages);
        Some(wanted.map(|((_, range, _), page)| &mut Arc::make_mut(page)[range]))
    }

    /// Sets these addresses to a repeated pattern, whose length must divide that of a page.
    pub fn fill(&mut self, addresses: Range<u64>, pattern: &[u8]) -> Option<()> {
        let (buffer, offset) = self.overwrite(&addresses)?;
        let phase = pattern.len() - offset % pattern.len();
        let filled = Arc::new(std::array::from_fn(|at| pattern[(at + phase) % pattern.len()]));
        for (page, range, _) in parts(offset, (addresses.end - addresses.start) as usize) {
            match range.len() {
                PAGE_BYTES => *buffer.slot(page) = filled.clone(),
                _ => buffer.page_mut(page)[range.clone()].copy_from_slice(&filled[range]),
            }
        }
        Some(())
    }

    /// Copies bytes within this memory. Whole pages are shared where both sides are aligned alike.
    pub fn copy(&mut self, source: Range<u64>, destination: u64) -> Option<()> {
        let size = source.end - source.start;
        let from = self.buffer_at(&source)?.clone();
        let start = (source.start - from.address) as usize;
        let unset = (!self.overlay.is_empty())
            .then(|| self.read_plane(source.start, size as usize, Plane::Unset));
        let (buffer, offset) = self.overwrite(&(destination..destination.checked_add(size)?))?;
        for (page, range, part) in parts(offset, size as usize) {
            let at = start + part.start;
            if range.len() == PAGE_BYTES && at.is_multiple_of(PAGE_BYTES) {
                *buffer.slot(page) = from.page(at / PAGE_BYTES).clone();
            } else {
                from.read(at, &mut buffer.page_mut(page)[range]);
            }
        }
        unset.flatten().inspect(|bits| self.overlay.write(destination, Plane::Unset, bits));
        Some(())
    }

    /// Returns whether this memory holds the same as `before`, an earlier copy of it.
    pub fn is_same(&self, before: &Self) -> bool {
        let mut pairs = self.buffers.iter().zip(&before.buffers);
        self.buffers.len() == before.buffers.len()
            && pairs.all(|(new, old)| new.is_copy_of(old) && new.changes(old).next().is_none())
            && Arc::ptr_eq(&self.allocations, &before.allocations)
            && self.objects.is_same(&before.objects)
            && self.overlay.is_same(&before.overlay)
    }

    /// Returns the runs of bytes that differ from `before`, in the buffers that both memories have.
    pub fn changed_runs<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (u64, &'a [u8])> {
        let pairs = self.buffers.iter().filter_map(|new| Some((new, before.copy_of(new)?)));
        pairs.flat_map(|(new, old)| new.changed_runs(old))
    }

    fn copy_of(&self, buffer: &Buffer) -> Option<&Buffer> {
        let index = self.buffers.binary_search_by_key(&buffer.address, |it| it.address).ok()?;
        Some(&self.buffers[index]).filter(|found| found.is_copy_of(buffer))
    }

    /// Makes the changes that lead from `before` to `after`, and keeps all else as it is.
    pub(crate) fn merge(&mut self, before: &Self, after: &Self) {
        for gone in before.buffers.iter().filter(|old| after.copy_of(old).is_none()) {
            self.unmap(gone.address);
        }
        for new in after.buffers.iter().filter(|new| before.copy_of(new).is_none()) {
            self.insert(new.clone());
        }
        for (address, bytes) in after.changed_runs(before) {
            let index = self.buffers.partition_point(|buffer| buffer.address <= address);
            if let Some(buffer) = self.buffers[..index].last_mut()
                && address + bytes.len() as u64 <= buffer.address + buffer.size
            {
                buffer.write((address - buffer.address) as usize, bytes);
            }
        }
        if !Arc::ptr_eq(&before.allocations, &after.allocations) {
            self.allocations = after.allocations.clone();
        }
        if !before.overlay.is_same(&after.overlay) {
            self.overlay = after.overlay.clone();
        }
        self.objects = after.objects.clone();
    }
}

impl Buffer {
    fn is_copy_of(&self, other: &Self) -> bool {
        (self.address, self.size) == (other.address, other.size)
    }

    /// Returns the address and the new bytes of each run in which this buffer differs from
    /// `before`, an earlier copy of it. No run crosses a page.
    pub fn changed_runs<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.changes(before).flat_map(|(address, [old, new])| {
            let mut end = 0;
            std::iter::from_fn(move || {
                let start = (end..new.len()).find(|&at| old[at] != new[at])?;
                end = (start..new.len()).find(|&at| old[at] == new[at]).unwrap_or(new.len());
                Some((address + start as u64, &new[start..end]))
            })
        })
    }

    /// Returns the address, the old bytes and the new bytes of each page in which this buffer
    /// differs from `before`, an earlier copy of it.
    pub fn changes<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (u64, [&'a [u8]; 2])> {
        let changed = parts(0, self.size as usize).filter_map(|(page, range, part)| {
            let (old, new) = (before.page(page), self.page(page));
            let sides = [&old[range.clone()], &new[range]];
            (!Arc::ptr_eq(old, new)).then_some((self.address + part.start as u64, sides))
        });
        changed.filter(|(_, [old, new])| old != new)
    }
}
