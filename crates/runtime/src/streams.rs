//! Streams and events, and the capture of their work into graphs.

use crate::call::{Call, Step};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::graph::{Node, Work};
use std::time::Instant;
use warpdbg_events::{Awaited, Stream};

/// The handles `cudaStreamLegacy` and `cudaStreamPerThread`.
pub(crate) const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
/// A host thread's own stream is known by the thread's id, with this added.
const THREAD_STREAMS: u64 = 1 << 32;
/// `cudaStreamNonBlocking`
const NON_BLOCKING: u32 = 1;

/// The nodes of a graph under capture that later work must wait for.
#[derive(Clone)]
pub(crate) struct Frontier {
    pub graph: u64,
    pub nodes: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct StreamState {
    pub flags: u32,
    pub priority: u32,
    /// Set while the stream's work goes into a graph.
    pub captured: Option<Frontier>,
}

#[derive(Default)]
pub(crate) struct EventState {
    pub flags: u32,
    pub recorded: Option<Instant>,
    /// Set if the event was last recorded in a stream under capture.
    pub captured: Option<Frontier>,
}

/// A capture that has begun and not ended.
pub(crate) struct Capture {
    /// The handle of the stream that began it.
    pub origin: u64,
    /// The host thread that began it, and its `cudaStreamCaptureMode`.
    pub thread: u64,
    pub mode: u32,
    pub is_invalid: bool,
}

/// A stream that a call has named.
#[derive(Clone, Copy)]
pub(crate) struct NamedStream {
    /// The key of the stream's state.
    pub handle: u64,
    pub order: Stream,
}

impl Device {
    /// Looks up a `cudaStream_t`. What 0 means depends on how the caller was compiled.
    pub(crate) fn stream(&mut self, call: &Call, handle: u64) -> Result<NamedStream> {
        let handle = match handle {
            0 if !call.function.is_per_thread => LEGACY,
            0 | PER_THREAD => THREAD_STREAMS + call.thread.id,
            LEGACY => LEGACY,
            _ if self.streams.contains_key(&handle) => handle,
            _ => return Err(Code::INVALID_HANDLE.because("that is no stream, or was destroyed")),
        };
        let order = match self.streams.entry(handle).or_default().flags & NON_BLOCKING {
            _ if handle == LEGACY => Stream::Legacy,
            0 => Stream::Blocking(handle),
            _ => Stream::NonBlocking(handle),
        };
        Ok(NamedStream { handle, order })
    }

    /// Takes the stream that ends the arguments of an asynchronous call, or else the default one.
    pub(crate) fn stream_of(&mut self, call: &mut Call) -> Result<NamedStream> {
        let handle = if call.function.is_async { call.word() } else { 0 };
        self.stream(call, handle)
    }

    pub(crate) fn event(&mut self, handle: u64) -> Result<&mut EventState> {
        let missing = || Code::INVALID_HANDLE.because("that is no event, or was destroyed");
        self.events.get_mut(&handle).ok_or_else(missing)
    }

    /// Spoils the captures that `is_hurt` selects, and fails with `code` if there is one.
    pub(crate) fn spoil_captures(
        &mut self,
        code: Code,
        is_hurt: impl Fn(u64, &Capture) -> bool,
    ) -> Result {
        let mut result = Ok(());
        for (_, capture) in self.captures.iter_mut().filter(|(graph, it)| is_hurt(**graph, it)) {
            (capture.is_invalid, result) = (true, Err(code.into()));
        }
        result
    }

    /// Fails if a capture forbids the calling thread a call that waits for the whole device, such as
    /// `cudaMalloc`.
    pub(crate) fn require_no_strict_capture(&mut self, call: &Call) -> Result {
        const GLOBAL: u32 = 0;
        const THREAD_LOCAL: u32 = 1;
        self.spoil_captures(Code::NOT_WHILE_CAPTURING, |_, capture| {
            let is_callers = capture.mode == THREAD_LOCAL && capture.thread == call.thread.id;
            (capture.mode == GLOBAL || is_callers) && !call.thread.has_relaxed_capture
        })
    }

    /// Returns where a stream's capture stands, or `None` if its work is to run.
    pub(crate) fn capture_of(&mut self, stream: NamedStream) -> Result<Option<Frontier>> {
        if stream.order == Stream::Legacy && !self.captures.is_empty() {
            let blocking = self.streams.values().filter(|state| state.flags & NON_BLOCKING == 0);
            let graphs =
                Vec::from_iter(blocking.filter_map(|it| Some(it.captured.as_ref()?.graph)));
            self.spoil_captures(Code::CAPTURE_IMPLICIT, |graph, _| graphs.contains(&graph))?;
        }
        let frontier = self.streams.get(&stream.handle).and_then(|state| state.captured.clone());
        match frontier.as_ref().and_then(|frontier| self.captures.get(&frontier.graph)) {
            Some(capture) if capture.is_invalid => Err(Code::CAPTURE_INVALIDATED.into()),
            _ => Ok(frontier),
        }
    }

    pub(crate) fn set_frontier(&mut self, stream: NamedStream, frontier: Frontier) {
        self.streams.entry(stream.handle).or_default().captured = Some(frontier);
    }

    /// Adds a node to a graph, and returns its handle and its index.
    pub(crate) fn add_node(
        &mut self,
        graph: u64,
        work: Work,
        dependencies: Vec<usize>,
    ) -> Result<(u64, usize)> {
        let handle = self.new_handle();
        let nodes = &mut self.graphs.get_mut(&graph).ok_or(Code::INVALID_VALUE)?.nodes;
        nodes.push(Node { handle, work, dependencies });
        Ok((handle, nodes.len() - 1))
    }

    /// Puts work in a stream, or in the graph that the stream is being captured into. Returns
    /// whether it is to run.
    pub(crate) fn submit(
        &mut self,
        call: &mut Call,
        stream: NamedStream,
        work: Work,
    ) -> Result<bool> {
        let Some(Frontier { graph, nodes }) = self.capture_of(stream)? else {
            call.steps.push_back(Step::Run(stream.order, work));
            return Ok(true);
        };
        let (_, index) = self.add_node(graph, work, nodes)?;
        self.set_frontier(stream, Frontier { graph, nodes: vec![index] });
        Ok(false)
    }

    /// Makes the host wait for a stream, which must not be under capture.
    pub(crate) fn await_stream(&mut self, call: &mut Call, stream: NamedStream) -> Result {
        if let Some(frontier) = self.capture_of(stream)? {
            self.spoil_captures(Code::NOT_WHILE_CAPTURING, |graph, _| graph == frontier.graph)?;
        }
        call.steps.push_back(Step::Synchronise(Awaited::Stream(stream.order)));
        Ok(())
    }
}
