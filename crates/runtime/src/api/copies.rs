//! The functions that copy and set memory. Each serves its asynchronous form too.

use super::Needs::Context;
use super::device::take_device;
use super::{Array, Row};
use crate::allocations::MemoryKind;
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, Unsupported, require};
use crate::graph::Work;
use crate::transfer::Pitched;

/// The values of `cudaMemcpyKind`.
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const INFERRED: u32 = 4;

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaMemcpy cudaMemcpyAsync", Context, |device, call| {
        let work = take_copy(device, call)?;
        submit(device, call, work)
    }),
    ("cudaMemcpyPeer cudaMemcpyPeerAsync", Context, |device, call| {
        let to = Pitched::linear(call.word());
        take_device(call)?;
        let from = Pitched::linear(call.word());
        take_device(call)?;
        let work = device.plan_copy(to, from, [call.word(), 1, 1], DEVICE_TO_DEVICE)?;
        submit(device, call, work)
    }),
    ("cudaMemcpy2D cudaMemcpy2DAsync", Context, |device, call| {
        let [to, to_pitch, from, from_pitch, width, rows] = call.words();
        let (to, from) = (Pitched::rows(to, to_pitch), Pitched::rows(from, from_pitch));
        let work = device.plan_copy(to, from, [width, rows, 1], call.int())?;
        submit(device, call, work)
    }),
    ("cudaMemcpy3D cudaMemcpy3DAsync", Context, |device, call| {
        let work = take_copy_parameters(device, call)?;
        submit(device, call, work)
    }),
    ("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync", Context, |device, call| {
        let [twin, from, size, offset] = call.words();
        let (to, kind) = in_variable(device, call, twin, [offset, size], HOST_TO_DEVICE)?;
        let work = device.plan_copy(to, Pitched::linear(from), [size, 1, 1], kind)?;
        submit(device, call, work)
    }),
    ("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync", Context, |device, call| {
        let [to, twin, size, offset] = call.words();
        let (from, kind) = in_variable(device, call, twin, [offset, size], DEVICE_TO_HOST)?;
        let work = device.plan_copy(Pitched::linear(to), from, [size, 1, 1], kind)?;
        submit(device, call, work)
    }),
    ("cudaMemset cudaMemsetAsync", Context, |device, call| {
        let [to, value, size] = call.words();
        let work = device.plan_set(Pitched::linear(to), [size, 1, 1], &[value as u8])?;
        submit(device, call, work)
    }),
    ("cudaMemset2D cudaMemset2DAsync", Context, |device, call| {
        let [to, pitch, value, width, rows] = call.words();
        let work = device.plan_set(Pitched::rows(to, pitch), [width, rows, 1], &[value as u8])?;
        submit(device, call, work)
    }),
    ("cudaMemset3D cudaMemset3DAsync", Context, |device, call| {
        let (to, value) = (Pitched::at(call.structure(), [0; 3]), call.int());
        let work = device.plan_set(to, call.structure(), &[value as u8])?;
        submit(device, call, work)
    }),
];

/// Takes the destination, the source, the size and the kind of a copy in one dimension.
pub(super) fn take_copy(device: &mut Device, call: &mut Call) -> Result<Work> {
    let [to, from, size] = call.words();
    device.plan_copy(Pitched::linear(to), Pitched::linear(from), [size, 1, 1], call.int())
}

/// Takes a pointer to a `cudaMemcpy3DParms`. With an array, widths count that array's texels.
pub(super) fn take_copy_parameters(device: &mut Device, call: &mut Call) -> Result<Work> {
    let address = call.word();
    // Each side is an array, a position and a pitched pointer.
    let from: [u64; 8] = call.host.read_words(address)?;
    let to: [u64; 8] = call.host.read_words(address.wrapping_add(64))?;
    let [width, rows, slices, kind] = call.host.read_words(address.wrapping_add(128))?;
    let array = |handle| (handle != 0).then(|| device.array(handle)).transpose();
    let arrays = [array(to[0])?, array(from[0])?];
    let mut sizes = arrays.iter().flatten().map(|array| array.image.format.bytes());
    let texel = sizes.next().unwrap_or(1);
    require(sizes.all(|size| size == texel), Code::INVALID_VALUE)?;
    require_direction(kind as u32, arrays.map(|array| array.is_some()))?;
    let extent = [width.saturating_mul(texel), rows, slices];
    let side = |array: Option<Array>, [_, x, y, z, start, pitch, width, rows]: [u64; 8]| match array
    {
        Some(array) => array.part([x.saturating_mul(texel), y, z], extent),
        None if x == 0 || texel == 1 => Ok(Pitched::at([start, pitch, width, rows], [x, y, z])),
        // The manual counts this x in bytes, but a GPU refuses a copy that fits only if it does.
        None if x.saturating_mul(texel).saturating_add(extent[0]) > pitch => {
            Err(Code::INVALID_VALUE.because("the pointer's x and the width exceed its pitch"))
        }
        None => Err(Unsupported::Feature("a pointer's x position in a copy with an array").into()),
    };
    device.plan_copy(side(arrays[0], to)?, side(arrays[1], from)?, extent, kind as u32)
}

/// Fails if a `cudaMemcpyKind` puts a destination or a source that is an array on the host.
pub(super) fn require_direction(kind: u32, [is_to_array, is_from_array]: [bool; 2]) -> Result {
    let fits = match kind {
        DEVICE_TO_DEVICE | INFERRED => true,
        HOST_TO_DEVICE => !is_from_array,
        DEVICE_TO_HOST => !is_to_array,
        _ => !is_to_array && !is_from_array,
    };
    require(fits, Code::INVALID_DIRECTION)
}

/// Takes the kind of a copy, and returns it with the place of some bytes of a variable. `usual` is the
/// one kind with the host that the function allows.
fn in_variable(
    device: &mut Device,
    call: &mut Call,
    twin: u64,
    [offset, size]: [u64; 2],
    usual: u32,
) -> Result<(Pitched, u32)> {
    let (kind, variable) = (call.int(), device.variable(call, twin)?);
    if offset.saturating_add(size) > variable.size() {
        let (name, room) = (warpdbg_source::names::short_name(&variable.name), variable.size());
        let detail =
            format!("it copies {size} bytes at offset {offset} of {name}, which has {room}");
        return Err(Code::INVALID_VALUE.because(detail));
    }
    require([usual, DEVICE_TO_DEVICE, INFERRED].contains(&kind), Code::INVALID_DIRECTION)?;
    Ok((Pitched::linear(variable.addresses.start + offset), kind))
}

/// Puts a copy or a set in the call's stream, and lets the host wait where CUDA does.
///
/// Work on the device's own memory is asynchronous in either form. A copy from ordinary host memory
/// takes its bytes at once, and one to such memory has ended when the call returns.
pub(super) fn submit(device: &mut Device, call: &mut Call, work: Work) -> Result {
    let kind = |at: &Pitched| device.allocations.holding(at.address).map(|found| found.kind);
    let is_plain = !call.function.is_async;
    let waits = match &work {
        Work::Copy { to, from, .. } => {
            let is_within_device =
                device.is_on_device(to.address) && device.is_on_device(from.address);
            kind(to).is_none() || (is_plain && !is_within_device)
        }
        Work::Set { to, .. } => {
            is_plain && !matches!(kind(to), Some(MemoryKind::Device | MemoryKind::Internal))
        }
        _ => false,
    };
    let stream = device.stream_of(call)?;
    if device.submit(call, stream, work)? && waits {
        device.await_stream(call, stream)?;
    }
    Ok(())
}
