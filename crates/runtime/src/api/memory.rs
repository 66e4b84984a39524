//! The functions that allocate, free and describe memory.

use super::Needs::Context;
use super::device::take_device;
use super::{Row, Version, accept_hint};
use crate::allocations::MemoryKind;
use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result, require};
use crate::graph::Work;
use crate::properties::{self, PITCH_ALIGNMENT};
use warpdbg_events::Awaited;

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaMalloc", Context, |device, call| allocate(device, call, |_| MemoryKind::Device)),
    ("cudaMallocManaged", Context, |device, call| allocate(device, call, |_| MemoryKind::Managed)),
    ("cudaMallocHost", Context, |device, call| {
        allocate(device, call, |_| MemoryKind::Pinned { flags: 0 })
    }),
    ("cudaHostAlloc", Context, |device, call| {
        allocate(device, call, |call| MemoryKind::Pinned { flags: call.int() })
    }),
    ("cudaMallocPitch", Context, |device, call| {
        let [out, pitch_out, width, rows] = call.words();
        let [address, pitch] = allocate_pitched(device, call, width, rows)?;
        call.host.write_words(out, &[address]).and(call.host.write_words(pitch_out, &[pitch]))
    }),
    ("cudaMalloc3D", Context, |device, call| {
        let (out, [width, rows, slices]) = (call.word(), call.structure());
        let [address, pitch] = allocate_pitched(device, call, width, rows.saturating_mul(slices))?;
        call.host.write_words(out, &[address, pitch, width, rows])
    }),
    ("cudaMallocAsync", Context, |device, call| {
        let [out, size] = call.words();
        allocate_in_stream(device, call, out, size)
    }),
    ("cudaMallocFromPoolAsync", Context, |device, call| {
        let [out, size, _pool] = call.words();
        allocate_in_stream(device, call, out, size)
    }),
    ("cudaFree", Context, |device, call| free(device, call, is_from_malloc)),
    ("cudaFreeHost", Context, |device, call| {
        free(device, call, |kind| matches!(kind, MemoryKind::Pinned { .. }))
    }),
    ("cudaFreeAsync", Context, |device, call| {
        let (address, stream) =
            (take_allocation(device, call, is_from_malloc)?, device.stream_of(call)?);
        // A graph keeps its memory, since each of its launches uses the same addresses.
        let is_captured = device.capture_of(stream)?.is_some();
        let work = if is_captured { Work::Nothing } else { Work::Free(address) };
        device.submit(call, stream, work).map(drop)
    }),
    ("cudaHostRegister", Context, register),
    ("cudaHostUnregister", Context, |device, call| {
        let address = call.word();
        let kind = device.allocations.starting_at(address).map(|found| found.kind);
        require(kind == Some(MemoryKind::Registered), Code::NOT_REGISTERED)?;
        call.steps.extend([Step::Synchronise(Awaited::Device), Step::Free(address)]);
        Ok(())
    }),
    ("cudaHostGetDevicePointer", Context, |device, call| {
        let [out, address] = call.words();
        let is_mapped = device.allocations.holding(address).is_some_and(|it| it.kind.is_on_host());
        require(is_mapped, Code::INVALID_VALUE)
            .and_then(|()| call.host.write_words(out, &[address]))
    }),
    ("cudaHostGetFlags", Context, |device, call| {
        let [out, address] = call.words();
        match device.allocations.holding(address).map(|found| found.kind) {
            Some(MemoryKind::Pinned { flags }) => call.host.write_int(out, flags),
            _ => Err(Code::INVALID_VALUE.into()),
        }
    }),
    ("cudaPointerGetAttributes", Context, describe_pointer),
    ("cudaMemGetInfo", Context, |device, call| {
        let ([free_out, total_out], total) = (call.words(), properties::total_memory());
        call.host.write_words(free_out, &[total.saturating_sub(device.allocations.used_bytes)])?;
        call.host.write_words(total_out, &[total])
    }),
    ("cudaGetSymbolAddress", Context, |device, call| {
        let [out, twin] = call.words();
        let variable = device.variable(call, twin)?;
        call.host.write_words(out, &[variable.addresses.start])
    }),
    ("cudaGetSymbolSize", Context, |device, call| {
        let [out, twin] = call.words();
        let variable = device.variable(call, twin)?;
        call.host.write_words(out, &[variable.size()])
    }),
    ("cudaMemAdvise", Context, require_managed),
    ("cudaMemPrefetchAsync", Context, |device, call| {
        require_managed(device, call)?;
        let has_flags = call.function.is_revised || call.function.version == Version::Cuda13;
        let (_location, _flags) = (call.word(), has_flags.then(|| call.word()));
        let stream = device.stream_of(call)?;
        device.submit(call, stream, Work::Nothing).map(drop)
    }),
    ("cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool", Context, |_, call| {
        const DEFAULT_POOL: u64 = 0x5080_0000_0000;
        let out = call.word();
        take_device(call).and_then(|()| call.host.write_words(out, &[DEFAULT_POOL]))
    }),
    ("cudaMemPoolCreate", Context, |device, call| {
        let out = call.word();
        call.host.write_words(out, &[device.new_handle()])
    }),
    (
        "cudaMemPoolSetAttribute cudaMemPoolTrimTo cudaMemPoolDestroy cudaDeviceSetMemPool \
         cudaStreamAttachMemAsync",
        Context,
        accept_hint,
    ),
];

fn is_from_malloc(kind: MemoryKind) -> bool {
    matches!(kind, MemoryKind::Device | MemoryKind::Managed)
}

/// Serves a function whose arguments start with a place for the pointer and a size.
fn allocate(device: &mut Device, call: &mut Call, kind: fn(&mut Call) -> MemoryKind) -> Result {
    let ([out, size], kind) = (call.words(), kind(call));
    device.require_no_strict_capture(call)?;
    call.host.write_words(out, &[0])?;
    let address = device.allocate(call, size, kind)?;
    call.host.write_words(out, &[address])
}

fn allocate_in_stream(device: &mut Device, call: &mut Call, out: u64, size: u64) -> Result {
    let stream = device.stream_of(call)?;
    device.submit(call, stream, Work::Nothing)?;
    let address = device.allocate(call, size, MemoryKind::Device)?;
    call.host.write_words(out, &[address])
}

/// Allocates rows, and returns their address and their pitch.
fn allocate_pitched(
    device: &mut Device,
    call: &mut Call,
    width: u64,
    rows: u64,
) -> Result<[u64; 2]> {
    device.require_no_strict_capture(call)?;
    let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Code::INVALID_VALUE)?;
    Ok([device.allocate(call, pitch.saturating_mul(rows), MemoryKind::Device)?, pitch])
}

/// Takes a pointer that must be null, or the start of an allocation of a kind that fits.
fn take_allocation(
    device: &mut Device,
    call: &mut Call,
    fits: fn(MemoryKind) -> bool,
) -> Result<u64> {
    let address = call.word();
    match device.allocations.starting_at(address) {
        Some(found) if !fits(found.kind) => {
            Err(Code::INVALID_VALUE.because(format!("{} is another kind of memory", found.name)))
        }
        None if address != 0 => {
            Err(Code::INVALID_VALUE.because(format!("the pointer {}", device.describe(address))))
        }
        _ => Ok(address),
    }
}

fn free(device: &mut Device, call: &mut Call, fits: fn(MemoryKind) -> bool) -> Result {
    if let address @ 1.. = take_allocation(device, call, fits)? {
        device.require_no_strict_capture(call)?;
        call.steps.extend([Step::Synchronise(Awaited::Device), Step::Free(address)]);
    }
    Ok(())
}

fn register(device: &mut Device, call: &mut Call) -> Result {
    let [address, size] = call.words();
    let end = address.checked_add(size).filter(|_| size > 0).ok_or(Code::INVALID_VALUE)?;
    call.host.read(address, 1).and(call.host.read(end - 1, 1))?;
    require(!device.allocations.overlaps(&(address..end)), Code::ALREADY_REGISTERED)?;
    device.add_allocation(call, address..end, MemoryKind::Registered);
    Ok(())
}

fn describe_pointer(device: &mut Device, call: &mut Call) -> Result {
    // A `cudaMemoryType` shares its word with the device's number, which is -2 for no device.
    const UNREGISTERED: u64 = (-2_i32 as u32 as u64) << 32;
    let [out, address] = call.words();
    let attributes = match device.allocations.holding(address).map(|found| found.kind) {
        None => [UNREGISTERED, 0, address],
        Some(MemoryKind::Pinned { .. } | MemoryKind::Registered) => [1, address, address],
        Some(MemoryKind::Device | MemoryKind::Internal) => [2, address, 0],
        Some(MemoryKind::Managed) => [3, address, address],
    };
    call.host.write_words(out, &attributes)
}

/// Takes a pointer and a size, which must lie in managed memory.
fn require_managed(device: &mut Device, call: &mut Call) -> Result {
    let [address, size] = call.words();
    let found = device.allocations.holding(address).filter(|it| it.kind == MemoryKind::Managed);
    match found.is_some_and(|found| size <= found.addresses.end - address) {
        true => Ok(()),
        false => Err(Code::INVALID_VALUE.because("those bytes are not all managed memory")),
    }
}
