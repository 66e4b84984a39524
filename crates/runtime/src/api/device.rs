//! The functions that choose, describe, wait for and reset the device, and that return errors.

use super::Needs::{Context, Driver, Nothing};
use super::{Row, Version, accept_hint};
use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result, require};
use crate::properties::{self, Limits};
use warpdbg_events::Awaited;

/// The lowest and the highest priority of a stream.
pub(super) const PRIORITIES: [i32; 2] = [0, -5];

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaGetLastError", Nothing, |_, call| {
        call.value = std::mem::take(&mut call.thread.last_error).into();
        Ok(())
    }),
    ("cudaPeekAtLastError", Nothing, |_, call| {
        call.value = call.thread.last_error.into();
        Ok(())
    }),
    ("cudaGetDeviceCount", Nothing, |_, call| answer(call, 1)),
    ("cudaGetDevice cudaChooseDevice", Driver, |_, call| answer(call, 0)),
    ("cudaSetDevice cudaInitDevice", Driver, |_, call| take_device(call)),
    ("cudaDriverGetVersion", Nothing, |_, call| {
        answer(call, if call.function.version == Version::Cuda13 { 13_990 } else { 12_990 })
    }),
    ("cudaGetDeviceProperties", Driver, |_, call| {
        let (out, is_short) = (call.word(), !call.function.is_revised);
        take_device(call)?;
        call.host.write(out, &properties::device_properties(call.function.version, is_short))
    }),
    ("cudaDeviceGetAttribute", Driver, |_, call| {
        let (out, number) = (call.word(), call.int());
        take_device(call)?;
        call.host.write_int(out, properties::attribute(number).ok_or(Code::INVALID_VALUE)?)
    }),
    ("cudaDeviceGetPCIBusId", Driver, |_, call| {
        let (out, room) = (call.word(), call.int());
        let name = b"0000:00:00.0\0";
        require(room as usize >= name.len(), Code::INVALID_VALUE)?;
        take_device(call).and_then(|()| call.host.write(out, name))
    }),
    ("cudaDeviceCanAccessPeer", Driver, |_, call| {
        let out = call.word();
        take_device(call).and(take_device(call)).and_then(|()| call.host.write_int(out, 0))
    }),
    ("cudaDeviceEnablePeerAccess cudaDeviceDisablePeerAccess", Context, |_, _| {
        Err(Code::INVALID_DEVICE.because("there is only one device"))
    }),
    ("cudaSetDeviceFlags", Driver, |device, call| {
        device.limits.device_flags = Limits::default().device_flags | call.int();
        Ok(())
    }),
    ("cudaGetDeviceFlags", Driver, |device, call| answer(call, device.limits.device_flags)),
    ("cudaDeviceGetStreamPriorityRange", Context, |_, call| {
        let mut wanted = call.words::<2>().into_iter().zip(PRIORITIES).filter(|(out, _)| *out != 0);
        wanted.try_for_each(|(out, priority)| call.host.write_int(out, priority as u32))
    }),
    ("cudaDeviceGetLimit", Context, |device, call| {
        let (out, limit) = (call.word(), call.int());
        let value = device.limits.values.get(limit as usize).ok_or(Code::UNSUPPORTED_LIMIT)?;
        call.host.write_words(out, &[*value])
    }),
    ("cudaDeviceSetLimit", Context, set_limit),
    ("cudaDeviceGetCacheConfig", Context, |_, call| answer(call, 0)),
    (
        "cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig cudaCtxResetPersistingL2Cache \
         cudaThreadSetCacheConfig cudaProfilerStart cudaProfilerStop cudaDeviceGraphMemTrim",
        Context,
        accept_hint,
    ),
    ("cudaDeviceSynchronize cudaThreadSynchronize", Context, |device, call| {
        device.spoil_captures(Code::NOT_WHILE_CAPTURING, |_, _| true)?;
        call.steps.push_back(Step::Synchronise(Awaited::Device));
        Ok(())
    }),
    ("cudaDeviceReset cudaThreadExit", Driver, |device, call| {
        let awaited = Step::Await(device.queue.awaited(Awaited::Device));
        call.steps.extend([awaited, Step::Reset, Step::Flush]);
        Ok(())
    }),
];

/// Writes an `int` through the first argument.
fn answer(call: &mut Call, value: u32) -> Result {
    let out = call.word();
    call.host.write_int(out, value)
}

/// Takes an argument that names a device, which must be the only one.
pub(super) fn take_device(call: &mut Call) -> Result {
    require(call.int() == 0, Code::INVALID_DEVICE)
}

fn set_limit(device: &mut Device, call: &mut Call) -> Result {
    let (limit, value) = (call.int() as usize, call.word());
    if limit == Limits::HEAP && device.limits.heap.is_some() {
        return Err(Code::INVALID_VALUE.because("a kernel has used the heap, so its size is fixed"));
    }
    require(limit != Limits::HEAP || value <= properties::total_memory(), Code::OUT_OF_MEMORY)?;
    *device.limits.values.get_mut(limit).ok_or(Code::UNSUPPORTED_LIMIT)? = value;
    Ok(())
}
