//! The functions for streams, events and callbacks.

use super::Needs::Context;
use super::device::PRIORITIES;
use super::{Handler, Row, accept_hint};
use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result, require};
use crate::graph::Work;
use crate::streams::{EventState, NamedStream, StreamState};
use warpdbg_events::{Awaited, Event, Marker};

/// `cudaEventDisableTiming`
const UNTIMED: u32 = 2;

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaStreamCreate", Context, |device, call| create_stream(device, call, 0)),
    ("cudaStreamCreateWithFlags", Context, |device, call| create_stream(device, call, 1)),
    ("cudaStreamCreateWithPriority", Context, |device, call| create_stream(device, call, 2)),
    ("cudaStreamDestroy", Context, |device, call| {
        let handle = call.word();
        require(handle > 2 && device.streams.remove(&handle).is_some(), Code::INVALID_HANDLE)
    }),
    ("cudaStreamSynchronize", Context, await_stream),
    ("cudaStreamQuery", Context, |device, call| query(device, call, await_stream)),
    ("cudaStreamGetFlags", Context, |device, call| describe(device, call, |state| state.flags)),
    ("cudaStreamGetPriority", Context, |device, call| {
        describe(device, call, |state| state.priority)
    }),
    ("cudaStreamGetDevice", Context, |device, call| describe(device, call, |_| 0)),
    ("cudaStreamGetId", Context, |device, call| {
        let (stream, out) = (take_stream(device, call)?, call.word());
        call.host.write_words(out, &[stream.handle])
    }),
    ("cudaStreamSetAttribute cudaStreamCopyAttributes", Context, accept_hint),
    ("cudaStreamWaitEvent", Context, wait_for_event),
    ("cudaLaunchHostFunc", Context, |device, call| {
        let (stream, [function, data]) = (take_stream(device, call)?, call.words());
        submit_callback(device, call, stream, [function, data, 0, 0])
    }),
    ("cudaStreamAddCallback", Context, |device, call| {
        let [handle, function, data] = call.words();
        let stream = device.stream(call, handle)?;
        submit_callback(device, call, stream, [function, handle, 0, data])
    }),
    ("cudaEventCreate", Context, |device, call| create_event(device, call, false)),
    ("cudaEventCreateWithFlags", Context, |device, call| create_event(device, call, true)),
    ("cudaEventDestroy", Context, |device, call| {
        let handle = call.word();
        device.observe(|| Event::Forget(Marker::Event(handle)));
        require(device.events.remove(&handle).is_some(), Code::INVALID_HANDLE)
    }),
    ("cudaEventRecord cudaEventRecordWithFlags", Context, |device, call| {
        let (event, stream) = (call.word(), take_stream(device, call)?);
        let captured = device.capture_of(stream)?;
        call.steps
            .extend(captured.is_none().then_some(Step::Record(stream.order, Marker::Event(event))));
        device.event(event).map(|state| state.captured = captured)
    }),
    ("cudaEventSynchronize", Context, await_event),
    ("cudaEventQuery", Context, |device, call| query(device, call, await_event)),
    ("cudaEventElapsedTime", Context, elapsed_time),
];

pub(super) fn take_stream(device: &mut Device, call: &mut Call) -> Result<NamedStream> {
    let handle = call.word();
    device.stream(call, handle)
}

fn await_stream(device: &mut Device, call: &mut Call) -> Result {
    let stream = take_stream(device, call)?;
    device.await_stream(call, stream)
}

fn await_event(device: &mut Device, call: &mut Call) -> Result {
    let event = call.word();
    require(device.event(event)?.captured.is_none(), Code::CAPTURED_EVENT)?;
    call.steps.push_back(Step::Synchronise(Awaited::Marker(Marker::Event(event))));
    Ok(())
}

/// Serves a query as the wait that `plan` makes, unless that would block. `cudaErrorNotReady` is an
/// answer and no failure, so it is neither logged nor kept as the last error.
fn query(device: &mut Device, call: &mut Call, plan: Handler) -> Result {
    plan(device, call)?;
    let would_block = |step: &mut Step| match step {
        Step::Synchronise(awaited) => !device.queue.awaited(*awaited).is_empty(),
        _ => false,
    };
    if call.steps.pop_back_if(would_block).is_some() {
        call.value = Code::NOT_READY.number.into();
    }
    Ok(())
}

/// Creates a stream. `given` says how many of the flags and the priority the function takes.
fn create_stream(device: &mut Device, call: &mut Call, given: usize) -> Result {
    let out = call.word();
    let [flags, priority] = std::array::from_fn(|index| if index < given { call.int() } else { 0 });
    require(flags <= 1, Code::INVALID_VALUE)?;
    let priority = (priority as i32).clamp(PRIORITIES[1], PRIORITIES[0]) as u32;
    let handle = device.new_handle();
    device.streams.insert(handle, StreamState { flags, priority, captured: None });
    call.host.write_words(out, &[handle])
}

fn describe(device: &mut Device, call: &mut Call, property: fn(&StreamState) -> u32) -> Result {
    let (stream, out) = (take_stream(device, call)?, call.word());
    call.host.write_int(out, device.streams.get(&stream.handle).map_or(0, property))
}

fn submit_callback(
    device: &mut Device,
    call: &mut Call,
    stream: NamedStream,
    words: [u64; 4],
) -> Result {
    require(words[0] != 0, Code::INVALID_VALUE)?;
    device.submit(call, stream, Work::Callback(words)).map(drop)
}

fn create_event(device: &mut Device, call: &mut Call, has_flags: bool) -> Result {
    let (out, flags) = (call.word(), if has_flags { call.int() } else { 0 });
    let handle = device.new_handle();
    device.events.insert(handle, EventState { flags, ..EventState::default() });
    call.host.write_words(out, &[handle])
}

/// Makes a stream wait for an event. One from a capture draws the stream into that capture.
fn wait_for_event(device: &mut Device, call: &mut Call) -> Result {
    let (stream, event) = (take_stream(device, call)?, call.word());
    let EventState { recorded, captured, .. } = device.event(event)?;
    let (is_recorded, captured) = (recorded.is_some(), captured.clone());
    let captured = captured.filter(|frontier| device.captures.contains_key(&frontier.graph));
    match (device.capture_of(stream)?, captured) {
        (None, None) => call.steps.push_back(Step::Wait(stream.order, Marker::Event(event))),
        (None, Some(frontier)) => device.set_frontier(stream, frontier),
        (Some(mut frontier), Some(more)) if frontier.graph == more.graph => {
            frontier.nodes.retain(|node| !more.nodes.contains(node));
            frontier.nodes.extend(more.nodes);
            device.set_frontier(stream, frontier);
        }
        (Some(_), None) if !is_recorded => {}
        (Some(frontier), other) => {
            let code = if other.is_some() { Code::CAPTURE_MERGE } else { Code::CAPTURE_ISOLATION };
            device.spoil_captures(code, |graph, _| graph == frontier.graph)?;
        }
    }
    Ok(())
}

fn elapsed_time(device: &mut Device, call: &mut Call) -> Result {
    let [out, start, end] = call.words();
    if [start, end].iter().any(|event| device.queue.record_of(Marker::Event(*event)).is_some()) {
        call.value = Code::NOT_READY.number.into();
        return Ok(());
    }
    let mut time = |event| {
        let state = device.event(event)?;
        let recorded = state.recorded.filter(|_| state.flags & UNTIMED == 0);
        recorded
            .ok_or_else(|| Code::INVALID_HANDLE.because("an event is unrecorded, or has no timing"))
    };
    let (start, end) = (time(start)?, time(end)?);
    let seconds = (end - start).as_secs_f32() - (start - end).as_secs_f32();
    call.host.write_int(out, (seconds * 1000.0).to_bits())
}
