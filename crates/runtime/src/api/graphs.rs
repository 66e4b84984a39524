//! The functions that capture, build, update and launch graphs.

use super::Needs::{Context, Nothing};
use super::streams::take_stream;
use super::{Row, Version, accept_hint, copies, launches};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Result, Unsupported, require};
use crate::graph::{Graph, Work};
use crate::host_memory::halves;
use crate::streams::{Capture, Frontier};
use crate::transfer::Pitched;
use warpdbg_events::Stream;

/// Takes the last arguments of a function that describe a node's work.
type TakeWork = fn(&mut Device, &mut Call) -> Result<Work>;

pub(super) const FUNCTIONS: &[Row] = &[
    ("cudaStreamBeginCapture", Context, begin_capture),
    ("cudaStreamEndCapture", Context, end_capture),
    ("cudaStreamIsCapturing", Context, |device, call| write_status(device, call).map(drop)),
    ("cudaStreamGetCaptureInfo", Context, describe_capture),
    ("cudaThreadExchangeStreamCaptureMode", Nothing, |_, call| {
        const RELAXED: u32 = 2;
        let place = call.word();
        let wants_relaxed = call.host.read(place, 4)? == RELAXED.to_le_bytes();
        let was_relaxed = std::mem::replace(&mut call.thread.has_relaxed_capture, wants_relaxed);
        call.host.write_int(place, if was_relaxed { RELAXED } else { 0 })
    }),
    ("cudaGraphCreate", Context, |device, call| {
        let out = call.word();
        add_graph(device, call, out, Graph::default())
    }),
    (
        "cudaGraphInstantiate cudaGraphInstantiateWithFlags cudaGraphClone",
        Context,
        |device, call| {
            let (out, graph) = (call.word(), take_graph(device, call)?.clone());
            graph.sorted().and_then(|_| add_graph(device, call, out, graph))
        },
    ),
    ("cudaGraphDestroy cudaGraphExecDestroy", Context, |device, call| {
        require(device.graphs.remove(&call.word()).is_some(), Code::INVALID_VALUE)
    }),
    ("cudaGraphUpload", Context, accept_hint),
    ("cudaGraphLaunch", Context, |device, call| {
        let (graph, stream) = (call.word(), take_stream(device, call)?);
        if let Some(frontier) = device.capture_of(stream)? {
            device.spoil_captures(Code::NOT_WHILE_CAPTURING, |graph, _| graph == frontier.graph)?;
        }
        let graph = device.graphs.get(&graph).ok_or(Code::INVALID_VALUE)?;
        graph.steps(stream.order, stream.handle).map(|steps| call.steps.extend(steps))
    }),
    ("cudaGraphGetNodes", Context, list_nodes),
    ("cudaGraphNodeGetType", Context, |device, call| {
        let [node, out] = call.words();
        let mut nodes = device.graphs.values().flat_map(|graph| &graph.nodes);
        let kind = match nodes.find(|known| known.handle == node).ok_or(Code::INVALID_VALUE)?.work {
            Work::Kernel(_) => 0,
            Work::Copy { .. } => 1,
            Work::Set { .. } => 2,
            Work::Callback(_) => 3,
            _ => 5,
        };
        call.host.write_int(out, kind)
    }),
    ("cudaGraphAddDependencies", Context, add_dependencies),
    ("cudaGraphAddEmptyNode", Context, |device, call| {
        add_node(device, call, |_, _| Ok(Work::Nothing))
    }),
    ("cudaGraphAddKernelNode", Context, |device, call| add_node(device, call, take_launch)),
    ("cudaGraphAddMemsetNode", Context, |device, call| add_node(device, call, take_set)),
    ("cudaGraphAddHostNode", Context, |device, call| add_node(device, call, take_callback)),
    ("cudaGraphAddMemcpyNode1D", Context, |device, call| add_node(device, call, copies::take_copy)),
    ("cudaGraphAddMemcpyNode", Context, |device, call| {
        add_node(device, call, copies::take_copy_parameters)
    }),
    ("cudaGraphExecKernelNodeSetParams", Context, |device, call| {
        let [graph, node] = call.words();
        let work = take_launch(device, call)?;
        let graph = device.graphs.get_mut(&graph).ok_or(Code::INVALID_VALUE)?;
        graph.index_of(node).map(|index| graph.nodes[index].work = work)
    }),
    ("cudaGraphExecUpdate", Context, update),
];

fn take_graph<'a>(device: &'a mut Device, call: &mut Call) -> Result<&'a mut Graph> {
    Ok(device.graphs.get_mut(&call.word()).ok_or(Code::INVALID_VALUE)?)
}

fn add_graph(device: &mut Device, call: &Call, out: u64, graph: Graph) -> Result {
    let handle = device.new_handle();
    device.graphs.insert(handle, graph);
    call.host.write_words(out, &[handle])
}

fn begin_capture(device: &mut Device, call: &mut Call) -> Result {
    let (stream, mode) = (take_stream(device, call)?, call.int());
    require(stream.order != Stream::Legacy, Code::NOT_WHILE_CAPTURING)?;
    require(device.capture_of(stream)?.is_none(), Code::ILLEGAL_STATE)?;
    let (graph, origin, thread) = (device.new_handle(), stream.handle, call.thread.id);
    device.graphs.insert(graph, Graph::default());
    device.captures.insert(graph, Capture { origin, thread, mode, is_invalid: false });
    device.set_frontier(stream, Frontier { graph, nodes: Vec::new() });
    Ok(())
}

fn end_capture(device: &mut Device, call: &mut Call) -> Result {
    let (stream, out) = (take_stream(device, call)?, call.word());
    let frontier = device.streams.get(&stream.handle).and_then(|state| state.captured.clone());
    let Frontier { graph, nodes: ends } = frontier.ok_or(Code::ILLEGAL_STATE)?;
    let is_origin = device.captures.get(&graph).is_some_and(|it| it.origin == stream.handle);
    require(is_origin, Code::CAPTURE_UNMATCHED)?;
    for state in device.streams.values_mut() {
        state.captured.take_if(|frontier| frontier.graph == graph);
    }
    call.host.write_words(out, &[0])?;
    let is_valid = device.captures.remove(&graph).is_some_and(|capture| !capture.is_invalid);
    require(is_valid, Code::CAPTURE_INVALIDATED)?;
    // Each node must lead to the end of the first stream. A captured node waits only for earlier ones.
    let nodes = device.graphs.get(&graph).map_or(&[][..], |graph| &graph.nodes);
    let mut is_joined = Vec::from_iter((0..nodes.len()).map(|index| ends.contains(&index)));
    for (index, node) in nodes.iter().enumerate().rev() {
        require(is_joined[index], Code::CAPTURE_UNJOINED)?;
        node.dependencies.iter().for_each(|earlier| is_joined[*earlier] = true);
    }
    call.host.write_words(out, &[graph])
}

/// Takes a stream and a place for its `cudaStreamCaptureStatus`. Returns the graph of its capture.
fn write_status(device: &mut Device, call: &mut Call) -> Result<Option<u64>> {
    let (stream, out) = (take_stream(device, call)?, call.word());
    let graph = device.streams.get(&stream.handle).and_then(|it| Some(it.captured.as_ref()?.graph));
    let capture = graph.and_then(|graph| device.captures.get(&graph));
    let status = capture.map_or(0, |capture| 1 + u32::from(capture.is_invalid));
    call.host.write_int(out, status).map(|()| graph)
}

fn describe_capture(device: &mut Device, call: &mut Call) -> Result {
    let Some(graph) = write_status(device, call)? else { return Ok(()) };
    let has_graph = call.function.is_revised || call.function.version == Version::Cuda13;
    let (id_out, [graph_out, nodes_out]) =
        (call.word(), if has_graph { call.words() } else { [0; 2] });
    if nodes_out != 0 {
        return Err(Unsupported::Feature("asking for the dependencies of a capture").into());
    }
    let mut wanted = [id_out, graph_out].into_iter().filter(|out| *out != 0);
    wanted.try_for_each(|out| call.host.write_words(out, &[graph]))
}

fn list_nodes(device: &mut Device, call: &mut Call) -> Result {
    let nodes = take_graph(device, call)?.nodes.iter();
    let (mut handles, [out, count]) = (Vec::from_iter(nodes.map(|node| node.handle)), call.words());
    if out != 0 {
        let [room] = call.host.read_words(count)?;
        handles.truncate(room as usize);
        call.host.write_words(out, &handles)?;
    }
    call.host.write_words(count, &[handles.len() as u64])
}

fn add_node(device: &mut Device, call: &mut Call, take_work: TakeWork) -> Result {
    let [out, handle, list, count] = call.words();
    let (work, awaited) = (take_work(device, call)?, call.host.read_list(list, count)?);
    let graph = device.graphs.get(&handle).ok_or(Code::INVALID_VALUE)?;
    let dependencies =
        awaited.into_iter().map(|node| graph.index_of(node)).collect::<Result<_>>()?;
    call.host.write_words(out, &[device.add_node(handle, work, dependencies)?.0])
}

fn add_dependencies(device: &mut Device, call: &mut Call) -> Result {
    let (graph, [from, to]) = (take_graph(device, call)?, call.words());
    let has_edge_data = call.function.is_revised || call.function.version == Version::Cuda13;
    let (_edge_data, count) = (has_edge_data.then(|| call.word()), call.word());
    for (from, to) in
        call.host.read_list(from, count)?.into_iter().zip(call.host.read_list(to, count)?)
    {
        let (from, to) = (graph.index_of(from)?, graph.index_of(to)?);
        graph.nodes[to].dependencies.push(from);
    }
    Ok(())
}

/// Takes a pointer to a `cudaKernelNodeParams`.
fn take_launch(device: &mut Device, call: &mut Call) -> Result<Work> {
    let address = call.word();
    let [stub, a, b, c, shared, arguments] = call.host.read_words(address)?;
    let geometry = launches::packed_geometry([a, b, c], halves(shared)[0].into());
    launches::plan(device, call, [stub, arguments], geometry, false)
}

/// Takes a pointer to a `cudaMemsetParams`.
fn take_set(device: &mut Device, call: &mut Call) -> Result<Work> {
    let address = call.word();
    let [to, pitch, element, width, rows] = call.host.read_words(address)?;
    let [value, size] = halves(element);
    require([1, 2, 4].contains(&size) && to % u64::from(size) == 0, Code::INVALID_VALUE)?;
    let extent = [width.saturating_mul(size.into()), rows, 1];
    device.plan_set(Pitched::rows(to, pitch), extent, &value.to_le_bytes()[..size as usize])
}

/// Takes a pointer to a `cudaHostNodeParams`.
fn take_callback(_: &mut Device, call: &mut Call) -> Result<Work> {
    let address = call.word();
    let [function, data] = call.host.read_words(address)?;
    require(function != 0, Code::INVALID_VALUE).map(|()| Work::Callback([function, data, 0, 0]))
}

fn update(device: &mut Device, call: &mut Call) -> Result {
    const TOPOLOGY_CHANGED: u64 = 2;
    let (runnable, new, out) = (call.word(), take_graph(device, call)?.clone(), call.word());
    let runnable = device.graphs.get_mut(&runnable).ok_or(Code::INVALID_VALUE)?;
    let fits = runnable.has_shape_of(&new);
    call.host.write_words(out, &[if fits { 0 } else { TOPOLOGY_CHANGED }, 0, 0])?;
    require(fits, Code::UPDATE_FAILURE)?;
    runnable.nodes.iter_mut().zip(new.nodes).for_each(|(old, new)| old.work = new.work);
    Ok(())
}
