//! The program's own waits for the GPU, and the ends of its contexts.

use crate::calls::Call;
use crate::driver::{self, PER_THREAD_STREAM, ask};
use crate::log::{Completion, Record};
use crate::{memory, pending, recorder};

fn note_finished(context: u64, stream: Option<usize>, clock: u64) {
    pending::note_finished(context, stream, clock);
    if stream != Some(PER_THREAD_STREAM) {
        let completion = Completion { clock, context, stream: stream.map(|handle| handle as u64) };
        recorder::with(|recorder| recorder.append_alone(&Record::Completion(completion)));
    }
}

/// Passes on a wait, and logs what has finished. `context` is 0 for the current one.
fn wait(call: &Call, context: u64, stream: Option<usize>) -> u32 {
    let (clock, code) = (recorder::with(|recorder| recorder.clock), call.checked());
    if let Some(clock) = clock.filter(|_| code == 0) {
        note_finished(if context == 0 { driver::context() } else { context }, stream, clock);
    }
    code
}

/// Handles `cuCtxSynchronize()`.
pub fn wait_for_current(call: &Call) -> u32 {
    wait(call, 0, None)
}

/// Handles `cuCtxSynchronize_v2(context)`.
pub fn wait_for_context(call: &Call) -> u32 {
    wait(call, call.arguments[0] as u64, None)
}

/// Handles `cuStreamSynchronize(stream)`.
pub fn wait_for_stream(call: &Call) -> u32 {
    wait(call, 0, Some(call.stream(0)))
}

/// Handles `cuModuleUnload(module)`, after which the driver can reuse handles and addresses.
pub fn unload_module(call: &Call) -> u32 {
    let forget = || {
        recorder::with(|recorder| {
            recorder.kernels.forget_handles();
            recorder.memory.forget_symbols();
        })
    };
    // Other threads can learn a handle during the call, and be given it again before that returns.
    forget();
    let code = call.checked();
    forget();
    code
}

/// Passes on a call that may destroy a context. `is_gone` tells afterwards whether it has.
fn end(call: &Call, context: Option<u64>, is_gone: impl FnOnce() -> bool) -> u32 {
    context.inspect(|&context| pending::release_events(context));
    let clock = recorder::with(|recorder| recorder.clock);
    let code = unload_module(call);
    if let Some((context, clock)) = context.zip(clock).filter(|_| code == 0 && is_gone()) {
        // Its launches are not logged as finished, since nobody has learnt how they ended.
        pending::note_finished(context, None, clock);
        memory::release_context(context, clock);
    }
    code
}

/// Handles `cuCtxDestroy(context)`.
pub fn destroy(call: &Call) -> u32 {
    end(call, Some(call.arguments[0] as u64), || true)
}

/// Handles `cuGreenCtxDestroy(context)`. The memory belongs to the primary context, and stays.
pub fn destroy_green(call: &Call) -> u32 {
    let mut context = 0_u64;
    let context = ask!(c"cuCtxFromGreenCtx", &raw mut context, call.arguments[0]).map(|()| context);
    end(call, context, || true)
}

fn is_primary_active(device: usize) -> bool {
    let (mut flags, mut active) = (0_u32, 0_u32);
    ask!(c"cuDevicePrimaryCtxGetState", device, &raw mut flags, &raw mut active);
    active != 0
}

/// Returns a device's primary context, if that exists. Only retaining it gives the handle.
fn primary(device: usize) -> Option<u64> {
    let mut context = 0_u64;
    is_primary_active(device).then_some(())?;
    ask!(c"cuDevicePrimaryCtxRetain", &raw mut context, device)?;
    ask!(c"cuDevicePrimaryCtxRelease_v2", device);
    Some(context)
}

/// Handles `cuDevicePrimaryCtxReset(device)`.
pub fn reset_primary(call: &Call) -> u32 {
    end(call, primary(call.arguments[0]), || true)
}

/// Handles `cuDevicePrimaryCtxRelease(device)`. The last release destroys the context.
pub fn release_primary(call: &Call) -> u32 {
    let device = call.arguments[0];
    end(call, primary(device), || !is_primary_active(device))
}
