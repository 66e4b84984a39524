//! Follows copies and sets: what they write, and in which stream.

use crate::allocations::{Kind, PADDING_BYTES};
use crate::calls::Process;
use crate::driver::{Driver, INVALID_VALUE, Result, words};
use crate::{Source, lock};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use warpdbg_cuda::Usage;
use warpdbg_events::{Awaited, Density, Event, Hazard, Span, Stream};

/// The size of a `CUDA_MEMCPY3D`.
pub(crate) const COPY_3D_BYTES: u64 = 200;

/// The addresses from the first to the last byte of one side of a transfer.
#[derive(Clone)]
pub(crate) struct Side {
    bytes: Range<u64>,
    has_gaps: bool,
}

/// A copy or a set. A side is missing if it is an array, or a value.
#[derive(Clone, Default)]
pub(crate) struct Transfer {
    from: Option<Side>,
    to: Option<Side>,
    /// The stream, unless the call is synchronous.
    stream: Option<u64>,
    /// Whether it may write anything.
    is_opaque: bool,
}

fn linear(start: u64, size: u64) -> Option<Side> {
    pitched(start, [size, 1, 1], [size, 1])
}

/// Returns the side with this width, height and depth, in memory with this pitch and height.
fn pitched(start: u64, [width, height, depth]: [u64; 3], [pitch, rows]: [u64; 2]) -> Option<Side> {
    let last_row = depth.checked_sub(1)?.checked_mul(rows)?.checked_add(height.checked_sub(1)?)?;
    let size = last_row.checked_mul(pitch)?.checked_add(Some(width).filter(|it| *it > 0)?)?;
    let has_gaps = size != width.saturating_mul(height).saturating_mul(depth);
    Some(Side { bytes: start..start.checked_add(size)?, has_gaps })
}

/// Returns the address in one side of a copy's parameters, from its type and its two pointers.
fn pointer(kind: u64, host: u64, device: u64) -> Option<u64> {
    const HOST: u32 = 1;
    const ARRAY: u32 = 3;
    (kind as u32 != ARRAY).then_some(if kind as u32 == HOST { host } else { device })
}

impl Transfer {
    /// Reads a `CUDA_MEMCPY3D`.
    pub fn of_3d(bytes: &[u8]) -> Self {
        let Ok::<[u64; 25], _>(all) = words(bytes).try_into() else { return Self::default() };
        let side = |at: usize| {
            let [x, y, z, _, kind, host, device, _, _, pitch, rows] = all[at..at + 11] else {
                return None;
            };
            let offset = z.wrapping_mul(rows).wrapping_add(y).wrapping_mul(pitch).wrapping_add(x);
            pitched(
                pointer(kind, host, device)?.wrapping_add(offset),
                [all[22], all[23], all[24]],
                [pitch, rows],
            )
        };
        Self { from: side(0), to: side(11), ..Self::default() }
    }

    /// Reads a `CUDA_MEMCPY2D`.
    fn of_2d(bytes: &[u8]) -> Self {
        let Ok::<[u64; 16], _>(all) = words(bytes).try_into() else { return Self::default() };
        let side = |at: usize| {
            let [x, y, kind, host, device, _, pitch] = all[at..at + 7] else { return None };
            let offset = y.wrapping_mul(pitch).wrapping_add(x);
            pitched(
                pointer(kind, host, device)?.wrapping_add(offset),
                [all[14], all[15], 1],
                [pitch, 1],
            )
        };
        Self { from: side(0), to: side(7), ..Self::default() }
    }

    pub fn of_set(start: u64, pitch: u64, row_bytes: u64, rows: u64) -> Self {
        Self { to: pitched(start, [row_bytes, rows, 1], [pitch, 1]), ..Self::default() }
    }
}

/// Returns the transfer that the present call makes, if it is one.
pub(crate) fn of_call(driver: &mut Driver) -> Result<Option<Transfer>> {
    let (function, [a, b, c, d, e]) =
        (driver.call.function.clone(), [0, 1, 2, 3, 4].map(|index| driver.argument(index)));
    let (name, is_async) =
        function.strip_suffix("Async").map_or((&*function, false), |name| (name, true));
    let copy = |to, from| Transfer { from, to, ..Transfer::default() };
    let element = |bits: &str| bits.parse::<u64>().unwrap_or(8) / 8;
    // Each comes with the number of arguments before the stream.
    let (transfer, count) = match name {
        "cuMemcpy" | "cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD" => {
            (copy(linear(a, c), linear(b, c)), 3)
        }
        "cuMemcpyPeer" => (copy(linear(a, e), linear(c, e)), 5),
        "cuMemcpyAtoD" | "cuMemcpyAtoH" => (copy(linear(a, d), None), 4),
        "cuMemcpyDtoA" | "cuMemcpyHtoA" => (copy(None, linear(c, d)), 4),
        "cuMemcpy2D" | "cuMemcpy2DUnaligned" => (Transfer::of_2d(&driver.read(a, 128)?), 1),
        "cuMemcpy3D" | "cuMemcpy3DPeer" => (Transfer::of_3d(&driver.read(a, COPY_3D_BYTES)?), 1),
        "cuMemcpyBatch" | "cuMemcpy3DBatch" => {
            return Ok(Some(Transfer { is_opaque: true, ..Transfer::default() }));
        }
        _ if let Some(bits) = name.strip_prefix("cuMemsetD2D") => {
            (Transfer::of_set(a, b, d.saturating_mul(element(bits)), e), 5)
        }
        _ if let Some(bits) = name.strip_prefix("cuMemsetD") => {
            (copy(linear(a, c.saturating_mul(element(bits))), None), 3)
        }
        _ if let Some(bits) = name.strip_prefix("cuStreamWriteValue") => {
            return Ok(Some(Transfer { stream: Some(a), ..copy(linear(b, element(bits)), None) }));
        }
        _ => return Ok(None),
    };
    Ok(Some(Transfer { stream: is_async.then(|| driver.argument(count)), ..transfer }))
}

/// Makes the present call, which is a transfer.
pub(crate) fn make(process: &Mutex<Process>, driver: &mut Driver, transfer: Transfer) -> Result {
    let handle = driver.explicit_stream(transfer.stream.unwrap_or(0));
    if lock(process).is_outside_allocation(&transfer) {
        driver.result = Some(INVALID_VALUE);
        return Ok(());
    } else if driver.is_capturing(handle) {
        return Ok(());
    }
    {
        let mut process = lock(process);
        process.collect_unfinished(driver, Duration::ZERO);
        process.disturb_unfinished();
    }
    driver.pass()?;
    let mut process = lock(process);
    let (stream, stack) = (process.streams.named(driver, handle), process.stack(driver, false)?);
    let source = Arc::new(Source::Call { function: driver.call.function.clone(), stack });
    let kinds = [&transfer.from, &transfer.to].map(|side| Some(process.kind_at(side.as_ref()?)));
    process.note_transfer(driver, &transfer, (handle, stream), source);
    // A copy to ordinary host memory is over when its call returns, as is any synchronous one of the host's.
    let is_with_host = kinds.iter().flatten().any(|kind| matches!(kind, None | Some(Kind::Host)));
    if kinds[1] == Some(None) || (transfer.stream.is_none() && is_with_host) {
        process.observe(Event::HostWait(Awaited::Stream(stream)));
    }
    Ok(())
}

impl Process {
    fn kind_at(&self, side: &Side) -> Option<Kind> {
        Some(self.allocations.holding(side.bytes.start)?.kind)
    }

    /// Returns whether the driver would refuse a transfer, if it did not see our padding, or memory that
    /// we have yet to free.
    fn is_outside_allocation(&self, transfer: &Transfer) -> bool {
        transfer.from.iter().chain(&transfer.to).any(|Side { bytes, .. }| {
            let allocation =
                self.allocations.source_of(bytes.start).filter(|it| it.is_live() && it.is_padded);
            self.is_quarantined(bytes.start)
                || allocation.is_some_and(|it| {
                    let end = it.about.bytes.end;
                    bytes.start >= it.about.bytes.start
                        && bytes.end > end
                        && bytes.start < end + PADDING_BYTES
                })
        })
    }

    /// Takes in a transfer that has been put into a stream.
    pub fn note_transfer(
        &mut self,
        driver: &mut Driver,
        transfer: &Transfer,
        (handle, stream): (u64, Stream),
        source: Arc<Source>,
    ) {
        if transfer.is_opaque {
            self.streams.has_unseen_order = true;
            return self.assume_all_set();
        }
        let mut spans = Vec::new();
        for (side, usage) in [(&transfer.from, Usage::READ), (&transfer.to, Usage::WRITE)] {
            let Some(side) = side.as_ref().filter(|side| self.kind_at(side).is_some()) else {
                continue;
            };
            let (density, may_signal) = (
                if side.has_gaps { Density::Ends } else { Density::All },
                self.streams.has_unseen_order,
            );
            spans.push(Span {
                source: source.clone(),
                usage,
                bytes: side.bytes.clone(),
                density,
                may_signal,
            });
        }
        self.observe(Event::Spans(stream, spans));
        let Some(to) = &transfer.to else { return };
        let has_pointers =
            transfer.from.as_ref().is_some_and(|from| self.holds_pointers(driver, from));
        if let Some(allocation) = self.allocations.holding_mut(to.bytes.start) {
            allocation.mark_set(to.bytes.clone());
            allocation.may_hold_pointers |= has_pointers;
        }
        if let Some(from) =
            transfer.from.as_ref().filter(|_| matches!(self.kind_at(to), None | Some(Kind::Host)))
        {
            self.check_export(driver, from, handle, source);
        }
    }

    /// Returns whether a copy's source may be an array of pointers, as batched libraries take.
    fn holds_pointers(&self, driver: &mut Driver, from: &Side) -> bool {
        match self.allocations.holding(from.bytes.start) {
            Some(allocation) if allocation.kind != Kind::Host => allocation.may_hold_pointers,
            _ => driver
                .read_word(from.bytes.start)
                .is_ok_and(|word| self.allocations.holding(word).is_some()),
        }
    }

    /// Reports a copy to the host of memory that is not set.
    fn check_export(&mut self, driver: &mut Driver, from: &Side, stream: u64, copy: Arc<Source>) {
        let is_known = self.report.partial_copies.iter().any(|(known, _)| matches!(&known.hazard, Hazard::UnsetCopy { copy: it, .. } if it.stack() == copy.stack()));
        let has_shadow = self
            .allocations
            .holding(from.bytes.start)
            .map(|it| (it.may_be_unset, it.shadow.is_some()));
        let Some((true, has_shadow)) =
            has_shadow.filter(|_| !is_known && self.unfinished.is_none())
        else {
            return;
        };
        if has_shadow && !self.drain(driver, stream) {
            return;
        }
        let Some(allocation) = self
            .allocations
            .holding_mut(from.bytes.start)
            .filter(|it| it.context == driver.call.context)
        else {
            return;
        };
        let bytes = from.bytes.start..from.bytes.end.min(allocation.about.bytes.end);
        let (words, first_word) = (bytes.end.div_ceil(4) - bytes.start / 4, bytes.start / 4 * 4);
        let (unset, first) = if has_shadow {
            let buffers = self.contexts.entry(allocation.context).or_default();
            let swept = buffers
                .update_shadow(driver, allocation, stream)
                .and_then(|()| buffers.sweep(driver, allocation, &bytes, stream));
            let Ok(unset) = swept else { return };
            allocation.may_be_unset &= unset.count > 0 || bytes != allocation.bytes();
            (unset.count, first_word.wrapping_add(unset.first.wrapping_mul(4)).max(bytes.start))
        } else {
            let is_touched = allocation
                .newly_set()
                .ranges()
                .iter()
                .any(|set| set.start < bytes.end && bytes.start < set.end);
            (if is_touched { 0 } else { words }, bytes.start)
        };
        let hazard = Hazard::UnsetCopy { copy, address: first };
        if unset == words {
            self.add_hazard(hazard);
        } else if unset > 0 && !from.has_gaps {
            self.report.partial_copies.push((self.describe_hazard(hazard), 4 * unset));
        }
    }
}
