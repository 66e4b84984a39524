//! Copies and sets, in one, two or three dimensions.

use crate::allocations::is_device_address;
use crate::device::Device;
use crate::error::{Code, Result, require};
use crate::graph::Work;
use crate::host_memory::HostMemory;
use std::ops::Range;
use std::rc::Rc;

/// How much of the host's memory is held here at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// The bytes in a row, the rows in a slice, and the slices.
pub(crate) type Extent = [u64; 3];

/// Memory that is laid out in rows and slices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pitched {
    pub address: u64,
    /// The distance between rows, and that between slices, in bytes.
    pub pitches: [u64; 2],
}

impl Pitched {
    pub fn linear(address: u64) -> Self {
        Self::rows(address, 0)
    }

    pub fn rows(address: u64, pitch: u64) -> Self {
        Self { address, pitches: [pitch, 0] }
    }

    /// Returns the memory of a `cudaPitchedPtr`, from a `cudaPos` on.
    pub fn at([address, pitch, _, rows]: [u64; 4], [x, y, z]: [u64; 3]) -> Self {
        let slice = pitch.wrapping_mul(rows);
        let offset = x.wrapping_add(y.wrapping_mul(pitch)).wrapping_add(z.wrapping_mul(slice));
        Self { address: address.wrapping_add(offset), pitches: [pitch, slice] }
    }

    /// Returns the addresses from the first byte to the last, unless they overflow.
    fn span(self, [width, rows, slices]: Extent) -> Option<Range<u64>> {
        let last_row = (rows - 1).checked_mul(self.pitches[0])?;
        let last_slice = (slices - 1).checked_mul(self.pitches[1])?;
        let size = last_row.checked_add(last_slice)?.checked_add(width)?;
        Some(self.address..self.address.checked_add(size)?)
    }

    /// Returns the addresses of each row.
    pub fn each_row(self, [width, rows, slices]: Extent) -> impl Iterator<Item = Range<u64>> {
        let [row_pitch, slice_pitch] = self.pitches;
        let slices = (0..slices).map(move |slice| self.address + slice * slice_pitch);
        let starts =
            slices.flat_map(move |start| (0..rows).map(move |row| start + row * row_pitch));
        starts.map(move |start| start..start + width)
    }
}

/// A `cudaMemcpyKind`: whether the source and the destination are said to be on the device.
fn declared_sides(kind: u32) -> Result<[bool; 2]> {
    match kind {
        0..4 => Ok([kind & 2 != 0, kind & 1 != 0]),
        4 => Ok([false; 2]),
        _ => Err(Code::INVALID_DIRECTION.into()),
    }
}

impl Device {
    /// Checks one side of a copy or a set, which is called `side` in the error.
    fn check_side(&mut self, side: &str, at: Pitched, extent: Extent, is_device: bool) -> Result {
        require(extent[1] == 1 || at.pitches[0] >= extent[0], Code::INVALID_PITCH)?;
        let span = at.span(extent).ok_or(Code::INVALID_VALUE)?;
        let needs_allocation = is_device || at.address == 0 || is_device_address(at.address);
        let problem = match self.allocations.holding(at.address) {
            Some(found) if span.end > found.addresses.end => format!(
                "needs {} bytes, but only {} are left in {}",
                span.end - span.start,
                found.addresses.end - span.start,
                found.name
            ),
            None if needs_allocation => self.describe(at.address),
            _ => return Ok(()),
        };
        Err(Code::INVALID_VALUE.because(format!("the {side} {problem}")))
    }

    /// Checks a copy with this `cudaMemcpyKind`, and returns it as work.
    pub(crate) fn plan_copy(
        &mut self,
        to: Pitched,
        from: Pitched,
        extent: Extent,
        kind: u32,
    ) -> Result<Work> {
        let [is_from_device, is_to_device] = declared_sides(kind)?;
        if extent.contains(&0) {
            return Ok(Work::Nothing);
        }
        self.check_side("destination", to, extent, is_to_device)?;
        self.check_side("source", from, extent, is_from_device)?;
        Ok(Work::Copy { to, from, extent })
    }

    /// Checks a set with a pattern of 1, 2 or 4 bytes, and returns it as work.
    pub(crate) fn plan_set(&mut self, to: Pitched, extent: Extent, pattern: &[u8]) -> Result<Work> {
        if extent.contains(&0) {
            return Ok(Work::Nothing);
        }
        self.check_side("destination", to, extent, true)?;
        Ok(Work::Set { to, extent, pattern: pattern.into() })
    }

    /// Returns whether an address is in the device's own memory, and not in the program's process.
    pub(crate) fn is_on_device(&self, address: u64) -> bool {
        self.allocations.holding(address).is_some_and(|found| !found.kind.is_on_host())
    }

    /// Carries out work that only moves bytes. It fails if a graph's memory has been freed.
    pub(crate) fn transfer(&mut self, host: HostMemory, work: &Work) -> Result {
        match work {
            Work::Copy { to, from, extent } => {
                let mut rows = from.each_row(*extent).zip(to.each_row(*extent));
                rows.try_for_each(|(from, to)| self.copy_row(host, from, to))
            }
            Work::Set { to, extent, pattern } => {
                to.each_row(*extent).try_for_each(|row| self.set_row(host, row, pattern))
            }
            Work::Initialise(address, bytes) => self.store(host, *address, bytes),
            _ => Ok(()),
        }
    }

    /// Returns the bytes of a copy's source, if that is ordinary host memory. The program may reuse
    /// such memory as soon as the call returns.
    pub(crate) fn stage(&self, host: HostMemory, work: &Work) -> Result<Option<Rc<[u8]>>> {
        match *work {
            Work::Copy { from, extent, .. } if self.allocations.holding(from.address).is_none() => {
                let rows = from.each_row(extent).map(|row| host.read(row.start, extent[0]));
                Ok(Some(rows.collect::<Result<Vec<_>>>()?.concat().into()))
            }
            _ => Ok(None),
        }
    }

    /// Carries out a copy whose source has been [staged](Self::stage).
    pub(crate) fn unstage(&mut self, to: Pitched, extent: Extent, bytes: &[u8]) -> Result {
        let host = self.host_behind_protection();
        let mut rows = to.each_row(extent).zip(bytes.chunks(extent[0] as usize));
        rows.try_for_each(|(row, bytes)| self.store(host, row.start, bytes))
    }

    /// Writes bytes to the device's memory or to the host's.
    fn store(&mut self, host: HostMemory, address: u64, mut bytes: &[u8]) -> Result {
        if !self.is_on_device(address) {
            return host.write(address, bytes);
        }
        let pages = self.memory.slices_mut(address..address + bytes.len() as u64);
        for page in pages.ok_or(Code::INVALID_VALUE)? {
            page.copy_from_slice(bytes.split_off(..page.len()).unwrap_or_default());
        }
        Ok(())
    }

    fn copy_row(&mut self, host: HostMemory, from: Range<u64>, to: Range<u64>) -> Result {
        let gone = Code::INVALID_VALUE;
        match (self.is_on_device(from.start), self.is_on_device(to.start)) {
            (true, true) => Ok(self.memory.copy(from, to.start).ok_or(gone)?),
            (true, false) => host.write_from(to.start, self.memory.slices(from).ok_or(gone)?),
            (false, true) => host.read_into(from.start, self.memory.slices_mut(to).ok_or(gone)?),
            (false, false) => from.clone().step_by(CHUNK_BYTES).try_for_each(|start| {
                let chunk = host.read(start, (from.end - start).min(CHUNK_BYTES as u64))?;
                host.write(to.start + (start - from.start), &chunk)
            }),
        }
    }

    fn set_row(&mut self, host: HostMemory, row: Range<u64>, pattern: &[u8]) -> Result {
        if self.is_on_device(row.start) {
            return Ok(self.memory.fill(row, pattern).ok_or(Code::INVALID_VALUE)?);
        }
        let size = (row.end - row.start) as usize;
        let chunk = pattern.repeat(size.min(CHUNK_BYTES) / pattern.len());
        let parts = (0..size).step_by(chunk.len()).map(|at| &chunk[..chunk.len().min(size - at)]);
        host.write_from(row.start, parts)
    }
}
