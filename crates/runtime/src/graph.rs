//! Work for a stream, and graphs of it.

use crate::call::Step;
use crate::error::{Code, Result};
use crate::launch::KernelLaunch;
use crate::transfer::{Extent, Pitched};
use std::mem::discriminant;
use std::rc::Rc;
use warpdbg_events::{Marker, Stream};

/// Something that a stream does, in its turn.
#[derive(Clone)]
pub(crate) enum Work {
    Kernel(Rc<KernelLaunch>),
    Copy {
        to: Pitched,
        from: Pitched,
        extent: Extent,
    },
    Set {
        to: Pitched,
        extent: Extent,
        pattern: Rc<[u8]>,
    },
    /// Gives the variable at an address its first value.
    Initialise(u64, Rc<[u8]>),
    /// Calls the host's function at an address, with three arguments.
    Callback([u64; 4]),
    /// Frees the allocation at an address.
    Free(u64),
    Nothing,
}

#[derive(Clone)]
pub(crate) struct Node {
    /// The node's `cudaGraphNode_t`. An executable graph keeps those of its original.
    pub handle: u64,
    pub work: Work,
    /// The indices of the nodes that it waits for.
    pub dependencies: Vec<usize>,
}

/// A `cudaGraph_t`, or the copy of one that is a `cudaGraphExec_t`.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn index_of(&self, node: u64) -> Result<usize> {
        Ok(self.nodes.iter().rposition(|known| known.handle == node).ok_or(Code::INVALID_VALUE)?)
    }

    /// Returns whether another graph has the same kinds of node, with the same edges.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |node: &Node| (discriminant(&node.work), node.dependencies.clone());
        self.nodes.iter().map(shape).eq(other.nodes.iter().map(shape))
    }

    /// Returns the indices of the nodes, each after those that it waits for. A cycle is an error.
    pub fn sorted(&self) -> Result<Vec<usize>> {
        let (mut sorted, mut is_placed) = (Vec::new(), vec![false; self.nodes.len()]);
        while sorted.len() < self.nodes.len() {
            let placed = sorted.len();
            for (index, node) in self.nodes.iter().enumerate() {
                if !is_placed[index] && node.dependencies.iter().all(|other| is_placed[*other]) {
                    is_placed[index] = true;
                    sorted.push(index);
                }
            }
            if sorted.len() == placed {
                return Err(Code::INVALID_VALUE.because("the graph has a cycle"));
            }
        }
        Ok(sorted)
    }

    /// Returns the steps of a launch into the stream with this handle. Nodes that do not wait for
    /// each other go to different branches, so that a check sees them in no order.
    pub fn steps(&self, stream: Stream, handle: u64) -> Result<Vec<Step>> {
        let mut steps = vec![Step::Record(stream, Marker::Node(None))];
        let mut last_of_branch = Vec::<usize>::new();
        for index in self.sorted()? {
            let Node { work, dependencies, .. } = &self.nodes[index];
            let continued = last_of_branch.iter().position(|last| dependencies.contains(last));
            let number = continued.unwrap_or(last_of_branch.len());
            last_of_branch.resize(last_of_branch.len().max(number + 1), 0);
            last_of_branch[number] = index;
            let branch = Stream::Branch(handle, number);
            let awaited = dependencies.iter().copied().map(Some).chain([None]);
            steps.extend(awaited.map(|node| Step::Wait(branch, Marker::Node(node))));
            steps.push(Step::Run(branch, work.clone()));
            steps.push(Step::Record(branch, Marker::Node(Some(index))));
        }
        steps.extend(
            last_of_branch.iter().map(|last| Step::Wait(stream, Marker::Node(Some(*last)))),
        );
        Ok(steps)
    }
}
