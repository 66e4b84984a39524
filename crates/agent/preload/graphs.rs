//! Executable graphs: which kernels a launch of each runs, and with what arguments.

use crate::calls::Call;
use crate::driver::{self, ask};
use crate::launches::{self, Request};
use crate::log::Launch;
use crate::stack::{self, Depth};
use crate::{memory, recorder, stops};

const MAX_DEPTH: u32 = 16;
// These are values of `CUgraphNodeType`.
const KERNEL: u32 = 0;
const CHILD_GRAPH: u32 = 4;
const ALLOCATION: u32 = 10;
/// The first type of node that can run kernels which the agent cannot list.
const CONDITIONAL: u32 = 13;

/// The agent's copy of an executable graph.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    /// The node's handle in the graph that was instantiated, by which the program names it later.
    handle: usize,
    is_enabled: bool,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Kernel(Launch),
    Child(Graph),
    /// The node may run kernels, but which ones and how often is not known.
    Hidden,
    /// The node runs no kernel.
    Other,
}

impl Action {
    fn of_request(request: &Request) -> Self {
        request
            .describe()
            .map_or(Self::Hidden, |launch| Self::Kernel(Launch { is_from_graph: true, ..launch }))
    }

    fn of_child(graph: usize, depth: u32) -> Self {
        Graph::read(graph, depth + 1).map_or(Self::Hidden, Self::Child)
    }

    /// Reads what a node does. Returns `None` if the driver does not tell.
    fn read(node: usize, depth: u32) -> Option<Self> {
        let (mut kind, mut request, mut child) = (0_u32, Request::default(), 0_usize);
        ask!(c"cuGraphNodeGetType", node, &raw mut kind)?;
        match kind {
            KERNEL => ask!(c"cuGraphKernelNodeGetParams_v2", node, &raw mut request)
                .map(|()| Self::of_request(&request)),
            CHILD_GRAPH => ask!(c"cuGraphChildGraphNodeGetGraph", node, &raw mut child)
                .map(|()| Self::of_child(child, depth)),
            ALLOCATION => {
                memory::note_unlogged();
                Some(Self::Other)
            }
            CONDITIONAL.. => Some(Self::Hidden),
            _ => Some(Self::Other),
        }
    }
}

impl Graph {
    fn read(graph: usize, depth: u32) -> Option<Self> {
        let mut count = 0_usize;
        (depth < MAX_DEPTH).then_some(())?;
        ask!(c"cuGraphGetNodes", graph, 0, &raw mut count)?;
        let mut handles = vec![0_usize; count];
        if count > 0 {
            ask!(c"cuGraphGetNodes", graph, handles.as_mut_ptr(), &raw mut count)?;
        }
        let node = |handle| Node {
            handle,
            is_enabled: true,
            action: Action::read(handle, depth).unwrap_or(Action::Hidden),
        };
        Some(Self { nodes: handles.into_iter().map(node).collect() })
    }

    fn node_mut(&mut self, handle: usize) -> Option<&mut Node> {
        self.nodes.iter_mut().find_map(|node| match node {
            _ if node.handle == handle => Some(node),
            Node { action: Action::Child(child), .. } => child.node_mut(handle),
            _ => None,
        })
    }

    /// Keeps the nodes' handles and disabled state across an update, which changes only their work.
    fn keep_identities_of(&mut self, former: &Self) {
        for (node, before) in self.nodes.iter_mut().zip(&former.nodes) {
            (node.handle, node.is_enabled) = (before.handle, before.is_enabled);
            if let (Action::Child(child), Action::Child(former_child)) =
                (&mut node.action, &before.action)
            {
                child.keep_identities_of(former_child);
            }
        }
    }

    /// Adds the launches of the enabled nodes, and returns whether there may be hidden ones too.
    fn collect(&self, launches: &mut Vec<Launch>) -> bool {
        let mut has_hidden = false;
        for node in self.nodes.iter().filter(|node| node.is_enabled) {
            match &node.action {
                Action::Kernel(launch) => launches.push(launch.clone()),
                Action::Child(child) => has_hidden |= child.collect(launches),
                Action::Hidden => has_hidden = true,
                Action::Other => {}
            }
        }
        has_hidden
    }
}

/// Copies what an executable graph now runs. A graph without a copy has only hidden launches.
fn remember(executable: usize, graph: usize, is_update: bool) {
    let graph = Graph::read(graph, 0);
    recorder::with(|recorder| {
        let former = recorder.graphs.remove(&executable).filter(|_| is_update);
        if let Some(mut graph) = graph.filter(|_| former.is_some() || !is_update) {
            former.inspect(|former| graph.keep_identities_of(former));
            recorder.graphs.insert(executable, graph);
        }
    });
}

/// Handles `cuGraphInstantiate(&executable, graph, …)`.
pub fn instantiate(call: &Call) -> u32 {
    stops::wait_before_loading();
    let code = call.checked();
    if code == 0 {
        // SAFETY: the call has written its result.
        remember(unsafe { call.result(0) }, call.arguments[1], false);
    }
    code
}

/// Handles `cuGraphExecUpdate(executable, graph, …)`. Programs expect it to fail at times.
pub fn update(call: &Call) -> u32 {
    let code = call.pass();
    if code == 0 {
        remember(call.arguments[0], call.arguments[1], true);
    }
    code
}

/// Passes on a call `(executable, node, …)`, and makes the same change to our copy of that node.
fn change_node<T>(call: &Call, read: impl FnOnce() -> T, change: impl FnOnce(&mut Node, T)) -> u32 {
    let ([executable, handle, ..], code) = (call.arguments, call.checked());
    if code == 0 {
        let setting = read();
        recorder::with(|recorder| {
            match recorder.graphs.get_mut(&executable).and_then(|graph| graph.node_mut(handle)) {
                Some(node) => change(node, setting),
                None => drop(recorder.graphs.remove(&executable)),
            }
        });
    }
    code
}

fn change_action(call: &Call, read: impl FnOnce() -> Action) -> u32 {
    change_node(call, read, |node, mut action| {
        if let (Action::Child(child), Action::Child(former)) = (&mut action, &node.action) {
            child.keep_identities_of(former);
        }
        node.action = action;
    })
}

/// Handles `cuGraphNodeSetEnabled(executable, node, is enabled)`.
pub fn enable_node(call: &Call) -> u32 {
    change_node(
        call,
        || call.arguments[2] as u32 != 0,
        |node, is_enabled| node.is_enabled = is_enabled,
    )
}

/// Handles `cuGraphExecKernelNodeSetParams(executable, node, &parameters)`.
pub fn set_kernel_node(call: &Call) -> u32 {
    // SAFETY: this runs only once the driver has accepted the parameters.
    change_action(call, || Action::of_request(&unsafe { Request::read(call.arguments[2]) }))
}

/// Handles `cuGraphExecChildGraphNodeSetParams(executable, node, graph)`.
pub fn set_child_graph_node(call: &Call) -> u32 {
    change_action(call, || Action::of_child(call.arguments[2], 0))
}

/// Handles `cuGraphExecNodeSetParams(executable, node, &node type and parameters)`.
pub fn set_node(call: &Call) -> u32 {
    const PARAMETERS_AT: usize = 16;
    let (kind, parameters) = (call.arguments[2], call.arguments[2].wrapping_add(PARAMETERS_AT));
    // SAFETY: this runs only once the driver has accepted the struct.
    change_action(call, || unsafe {
        match *(kind as *const u32) {
            KERNEL => Action::of_request(&Request::read(parameters)),
            CHILD_GRAPH => Action::of_child(*(parameters as *const usize), 0),
            CONDITIONAL.. => Action::Hidden,
            _ => Action::Other,
        }
    })
}

/// Handles `cuGraphExecDestroy(executable)`.
pub fn destroy(call: &Call) -> u32 {
    recorder::with(|recorder| recorder.graphs.remove(&call.arguments[0]));
    call.checked()
}

/// Handles `cuGraphLaunch(executable, stream)`.
pub fn launch(call: &Call) -> u32 {
    let (stream, mut kernels) = (call.stream(1), Vec::new());
    if driver::is_capturing(stream) {
        return call.checked();
    }
    let has_hidden = recorder::with(|recorder| {
        recorder.graphs.get(&call.arguments[0]).is_none_or(|graph| graph.collect(&mut kernels))
    });
    let trace = stack::capture(Depth::Quick);
    let clock = launches::log(&mut kernels, trace, stream, None, has_hidden == Some(true));
    let code = launches::submit(stream, clock, &kernels, || call.checked());
    if code == 0 {
        stops::wait_after_launch();
    }
    code
}
