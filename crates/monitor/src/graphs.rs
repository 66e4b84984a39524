//! Runs an executable graph a node at a time, so that its kernels are checked as any others are.

use crate::Source;
use crate::calls::Process;
use crate::driver::{Driver, DriverError, Result, words};
use crate::submission::{CLUSTER_SHAPE, COOPERATIVE, Submission, cluster_shape};
use crate::transfers::{COPY_3D_BYTES, Transfer};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use warpdbg_agent::orders::{self, DescribedLaunch, NOT_FOUND, Order};
use warpdbg_events::{Event, Marker, Stream};

const MAX_DEPTH: u32 = 16;
/// Stands for a graph that has a node which cannot run alone.
const UNSUPPORTED: DriverError = DriverError::Code(NOT_FOUND);

/// A copy of an executable graph, with its nodes in the order in which they were made.
pub(crate) struct Graph(Vec<Node>);

struct Node {
    handle: u64,
    dependencies: Vec<usize>,
    is_enabled: bool,
    action: Action,
}

enum Action {
    Kernel(Box<Submission>),
    /// A `CUDA_MEMCPY3D`.
    Copy(Box<[u8]>),
    /// The words of a `CUDA_MEMSET_NODE_PARAMS`.
    Set(Vec<u64>),
    /// A function of the host's, and its argument.
    Host(Vec<u64>),
    Child(Graph),
    Nothing,
    Wait(u64),
    Record(u64),
}

/// Describes the launch that a kernel node with the parameters at this address makes.
pub(crate) fn describe(driver: &mut Driver, parameters: u64) -> Result<DescribedLaunch> {
    driver.order(Order::Describe(parameters));
    orders::decode(&driver.run()?).flatten().ok_or(UNSUPPORTED)
}

/// Calls a function that gives a struct of this size for a node.
fn parameters(
    driver: &mut Driver,
    function: &str,
    arguments: &[u64],
    size: u64,
) -> Result<Box<[u8]>> {
    let answer = driver.put(&vec![0; size as usize]);
    driver.queue(function, &[arguments, &[answer]].concat());
    driver.queue_read(answer, size);
    driver.run()
}

/// Calls a function that gives a list of handles, and first its length.
fn handles(driver: &mut Driver, function: &str, owner: u64) -> Result<Vec<u64>> {
    let count = driver.ask_at(function, 2, &[owner, 0])?;
    if count == 0 {
        return Ok(Vec::new());
    }
    let (list, length) = (driver.reserve(8 * count), driver.put_words(&[count]));
    driver.queue(function, &[owner, list, length]);
    driver.queue_read(list, 8 * count);
    driver.run().map(|list| words(&list))
}

impl Action {
    fn read(driver: &mut Driver, node: u64, depth: u32) -> Result<Self> {
        // The numbers are those of `CUgraphNodeType`.
        Ok(match driver.ask_at("cuGraphNodeGetType", 1, &[node])? {
            0 => {
                let answer = driver.put(&[0; 128]);
                driver.queue("cuGraphKernelNodeGetParams_v2", &[node, answer]);
                let mut described = describe(driver, answer)?;
                described.launch.is_from_graph = true;
                let mut attribute = |which| {
                    words(
                        &parameters(driver, "cuGraphKernelNodeGetAttribute", &[node, which], 64)
                            .unwrap_or_default(),
                    )
                };
                let is_cooperative =
                    attribute(COOPERATIVE).first().is_some_and(|value| *value as u32 != 0);
                let cluster = cluster_shape(&attribute(CLUSTER_SHAPE));
                Self::Kernel(
                    Submission { described, stream: 0, node: None, is_cooperative, cluster }.into(),
                )
            }
            1 => Self::Copy(parameters(
                driver,
                "cuGraphMemcpyNodeGetParams",
                &[node],
                COPY_3D_BYTES,
            )?),
            2 => Self::Set(words(&parameters(driver, "cuGraphMemsetNodeGetParams", &[node], 40)?)),
            3 => Self::Host(words(&parameters(driver, "cuGraphHostNodeGetParams", &[node], 16)?)),
            4 => {
                let child = driver.ask_at("cuGraphChildGraphNodeGetGraph", 1, &[node])?;
                Self::Child(Graph::read(driver, child, depth + 1)?)
            }
            5 => Self::Nothing,
            6 => Self::Wait(driver.ask_at("cuGraphEventWaitNodeGetEvent", 1, &[node])?),
            7 => Self::Record(driver.ask_at("cuGraphEventRecordNodeGetEvent", 1, &[node])?),
            _ => return Err(UNSUPPORTED),
        })
    }
}

impl Graph {
    fn read(driver: &mut Driver, graph: u64, depth: u32) -> Result<Self> {
        let all = if depth < MAX_DEPTH {
            handles(driver, "cuGraphGetNodes", graph)?
        } else {
            return Err(UNSUPPORTED);
        };
        let indices = HashMap::<_, _>::from_iter(all.iter().copied().zip(0..));
        let node = |handle: &u64| {
            let dependencies = handles(driver, "cuGraphNodeGetDependencies", *handle)?;
            let dependencies =
                dependencies.iter().filter_map(|it| indices.get(it).copied()).collect();
            Ok(Node {
                handle: *handle,
                dependencies,
                is_enabled: true,
                action: Action::read(driver, *handle, depth)?,
            })
        };
        all.iter().map(node).collect::<Result<_>>().map(Self)
    }

    /// Returns the indices of the nodes, each after those that it depends on.
    fn order(&self) -> Vec<usize> {
        let (mut order, mut is_placed) = (Vec::new(), vec![false; self.0.len()]);
        let mut pending = Vec::from_iter((0..self.0.len()).rev());
        while let Some(&index) = pending.last() {
            match self.0[index].dependencies.iter().find(|it| !is_placed[**it]) {
                Some(dependency) => pending.push(*dependency),
                None => order.extend(
                    pending.pop().filter(|_| !std::mem::replace(&mut is_placed[index], true)),
                ),
            }
        }
        order
    }

    /// Makes the change that the present call has made to one node.
    fn change(&mut self, driver: &mut Driver) -> Result {
        let (handle, value) = (driver.argument(1), driver.argument(2));
        let node = self.0.iter_mut().find(|node| node.handle == handle).ok_or(UNSUPPORTED)?;
        match (&*driver.call.function.clone(), &mut node.action) {
            ("cuGraphNodeSetEnabled", _) => node.is_enabled = value as u32 != 0,
            ("cuGraphExecKernelNodeSetParams", Action::Kernel(kernel)) => {
                kernel.described = describe(driver, value)?;
                kernel.described.launch.is_from_graph = true;
            }
            ("cuGraphExecMemcpyNodeSetParams", Action::Copy(copy)) => {
                *copy = driver.read(value, COPY_3D_BYTES)?.into()
            }
            ("cuGraphExecMemsetNodeSetParams", Action::Set(set)) => {
                *set = words(&driver.read(value, 40)?)
            }
            ("cuGraphExecHostNodeSetParams", Action::Host(host)) => {
                *host = words(&driver.read(value, 16)?)
            }
            (name, Action::Wait(event) | Action::Record(event)) if name.ends_with("SetEvent") => {
                *event = value
            }
            _ => return Err(UNSUPPORTED),
        }
        Ok(())
    }
}

impl Process {
    /// Follows a call about an executable graph. A graph that cannot be followed has no copy here.
    pub fn graph_call(&mut self, driver: &mut Driver) -> Result {
        let (function, [first, second]) =
            (driver.call.function.clone(), [0, 1].map(|index| driver.argument(index)));
        if function == "cuGraphLaunch" {
            return self.launch_graph(driver, first, driver.explicit_stream(second));
        }
        driver.pass()?;
        let executable = if function.starts_with("cuGraphInstantiate") {
            driver.read_word(first)?
        } else {
            first
        };
        let graph = match (&*function, self.graphs.remove(&executable)) {
            (name, _) if name.starts_with("cuGraphInstantiate") => Graph::read(driver, second, 0)?,
            ("cuGraphExecUpdate", Some(former)) => {
                let mut graph = Graph::read(driver, second, 0)?;
                graph.0.iter_mut().zip(former.0).for_each(|(new, old)| {
                    (new.handle, new.is_enabled) = (old.handle, old.is_enabled)
                });
                graph
            }
            ("cuGraphExecDestroy", _) | (_, None) => return Ok(()),
            (_, Some(mut graph)) => graph.change(driver).map(|()| graph)?,
        };
        self.graphs.insert(executable, graph);
        Ok(())
    }

    fn launch_graph(&mut self, driver: &mut Driver, executable: u64, stream: u64) -> Result {
        if driver.is_capturing(stream) {
            return Ok(());
        }
        let (stack, order) = (self.stack(driver, false)?, self.streams.named(driver, stream));
        let Some(graph) = self.graphs.remove(&executable) else {
            self.report.unchecked_graphs.insert(stack);
            (self.has_unlogged_memory, self.streams.has_unseen_order) = (true, true);
            self.assume_all_set();
            self.expect_holds();
            self.disturb_unfinished();
            return Ok(());
        };
        let result = self.run_branches(driver, &graph, (stream, order), stack);
        self.graphs.insert(executable, graph);
        driver.result = Some(if let Err(DriverError::Code(code)) = result { code } else { 0 });
        result
    }

    /// Runs all nodes in one stream. For the analysis, those that may run side by side are in branches.
    fn run_branches(
        &mut self,
        driver: &mut Driver,
        graph: &Graph,
        (stream, order): (u64, Stream),
        stack: u64,
    ) -> Result {
        let (mut last_nodes, mut branches) =
            (BTreeMap::from([(order, None)]), vec![order; graph.0.len()]);
        let is_chain =
            graph.order().windows(2).all(|pair| graph.0[pair[1]].dependencies.contains(&pair[0]));
        self.streams.are_several |= !is_chain;
        self.observe(Event::Record(order, Marker::Node(None)));
        for index in graph.order() {
            let node = &graph.0[index];
            let before = node.dependencies.iter().map(|it| (branches[*it], Some(*it)));
            let before =
                Vec::from_iter(before.chain(node.dependencies.is_empty().then_some((order, None))));
            let continued =
                before.iter().copied().find(|(branch, last)| last_nodes.get(branch) == Some(last));
            branches[index] = continued.map_or(Stream::Branch(stream, index), |(branch, _)| branch);
            last_nodes.insert(branches[index], Some(index));
            before.into_iter().filter(|_| !is_chain).for_each(|(_, marker)| {
                self.observe(Event::Wait(branches[index], Marker::Node(marker)))
            });
            self.run_node(driver, node, (stream, branches[index]), stack)?;
            (!is_chain)
                .then(|| self.observe(Event::Record(branches[index], Marker::Node(Some(index)))));
        }
        last_nodes
            .into_values()
            .filter(|_| !is_chain)
            .for_each(|last| self.observe(Event::Wait(order, Marker::Node(last))));
        Ok(())
    }

    fn run_node(
        &mut self,
        driver: &mut Driver,
        node: &Node,
        (stream, order): (u64, Stream),
        stack: u64,
    ) -> Result {
        let transfer = match &node.action {
            _ if !node.is_enabled => return Ok(()),
            Action::Kernel(kernel) => {
                return self.launch(
                    driver,
                    Submission { stream, node: Some((order, stack)), ..(**kernel).clone() },
                );
            }
            Action::Child(child) => {
                return child.order().into_iter().try_for_each(|index| {
                    self.run_node(driver, &child.0[index], (stream, order), stack)
                });
            }
            Action::Copy(copy) => {
                let parameters = driver.put(copy);
                driver.queue("cuMemcpy3DAsync_v2", &[parameters, stream]);
                Some(Transfer::of_3d(copy))
            }
            Action::Set(set) => {
                let [start, pitch, value_and_size, width, height] = set[..] else {
                    return Err(UNSUPPORTED);
                };
                let (value, size) = (value_and_size & 0xffff_ffff, value_and_size >> 32);
                match height {
                    1 => driver.queue(
                        &format!("cuMemsetD{}Async", 8 * size),
                        &[start, value, width, stream],
                    ),
                    _ => driver.queue(
                        &format!("cuMemsetD2D{}Async", 8 * size),
                        &[start, pitch, value, width, height, stream],
                    ),
                }
                Some(Transfer::of_set(start, pitch, width * size, height))
            }
            Action::Host(host) => {
                driver.queue("cuLaunchHostFunc", &[&[stream], &host[..]].concat());
                self.expect_holds();
                None
            }
            Action::Wait(event) => {
                driver.queue("cuStreamWaitEvent", &[stream, *event, 0]);
                self.observe(Event::Wait(order, Marker::Event(*event)));
                None
            }
            Action::Record(event) => {
                driver.queue("cuEventRecord", &[*event, stream]);
                self.observe(Event::Record(order, Marker::Event(*event)));
                None
            }
            Action::Nothing => return Ok(()),
        };
        driver.run()?;
        self.disturb_unfinished();
        let source = Arc::new(Source::Call { function: "cuGraphLaunch".to_owned(), stack });
        transfer.inspect(|transfer| self.note_transfer(driver, transfer, (stream, order), source));
        Ok(())
    }
}
