//! What a check knows of the blocks that are resident, cluster by cluster.

use super::barriers::Interval;
use super::deferred::DeferredLoad;
use super::flags::FlagReads;
use super::happens_before::BlockOrder;
use super::pipeline::{Pipelines, has_async_proxy};
use super::shadow::Shadow;
use super::tags::{SharedTags, Tag, WarpTags};
use super::undefined_branches::OpenBranch;
use super::unrecorded::UnrecordedReads;
use crate::Launch;
use crate::machine::LANES;
use rustc_hash::FxHashMap;

/// What a check knows of the threads of one block.
#[derive(Default)]
pub(super) struct Block {
    pub tags: Vec<WarpTags>,
    pub order: BlockOrder,
    pub flag_reads: FlagReads,
    pub unrecorded: UnrecordedReads,
    pub interval: Interval,
    /// The loads whose values have not mattered yet, by warp.
    pub deferred: [Vec<DeferredLoad>; 32],
    /// The branches on undefined values that have not joined yet, by warp.
    pub open_branches: [Vec<OpenBranch>; 32],
    /// The atomics' results that the block has stored in global memory, by their address there.
    pub stored_tickets: FxHashMap<u64, Tag>,
    pub alive: [u32; 32],
}

/// What a check knows of one block's shared memory.
pub(super) struct SharedMemory {
    pub tags: SharedTags,
    /// The earlier accesses.
    pub shadow: Shadow,
}

/// What all blocks of a cluster can reach.
pub(super) struct ClusterMemory {
    /// The shared memory of each member.
    pub shared: Vec<SharedMemory>,
    pub pipelines: Pipelines,
}

/// A resident cluster. In a launch without clusters it is one block.
pub(super) struct Cluster {
    pub blocks: Vec<Block>,
    pub memory: ClusterMemory,
    /// How many members have ended.
    pub ended: usize,
}

pub(super) struct Clusters {
    pub resident: FxHashMap<u64, Cluster>,
    has_async_proxy: bool,
    /// The block that was last looked up, with its cluster and its rank in that. Those take divisions.
    last_block: Option<(u64, (u64, usize))>,
}

impl Cluster {
    #[cold]
    fn new(launch: &Launch, has_async_proxy: bool) -> Self {
        let warps = (launch.geometry().threads() as usize).div_ceil(LANES);
        let members = 0..launch.geometry().cluster_blocks();
        let block = |_| Block {
            tags: vec![WarpTags::default(); warps],
            order: BlockOrder::new(warps),
            alive: [u32::MAX; 32],
            ..Block::default()
        };
        let shared = |_| SharedMemory {
            tags: SharedTags::new(launch.shared_bytes() as usize),
            shadow: Shadow::default(),
        };
        let (shared, pipelines) =
            (members.clone().map(shared).collect(), Pipelines::new(has_async_proxy));
        Self {
            blocks: members.map(block).collect(),
            memory: ClusterMemory { shared, pipelines },
            ended: 0,
        }
    }
}

impl Clusters {
    pub fn new(launch: &Launch) -> Self {
        Self {
            resident: FxHashMap::default(),
            has_async_proxy: has_async_proxy(launch),
            last_block: None,
        }
    }

    #[inline]
    fn locate(&mut self, block: u64, launch: &Launch) -> (u64, usize) {
        self.last_block.take_if(|(last, _)| *last != block);
        let place =
            || (block, (launch.geometry().cluster_of(block), launch.geometry().member_of(block)));
        self.last_block.get_or_insert_with(place).1
    }

    /// Returns the cluster of a block, which becomes resident if it is not yet.
    #[inline]
    pub fn of_block(&mut self, block: u64, launch: &Launch) -> &mut Cluster {
        let (rank, _) = self.locate(block, launch);
        let new = || Cluster::new(launch, self.has_async_proxy);
        self.resident.entry(rank).or_insert_with(new)
    }

    /// Returns a block and the memory of its cluster.
    #[inline]
    pub fn find(&mut self, block: u64, launch: &Launch) -> (&mut Block, &mut ClusterMemory) {
        let ((_, member), cluster) = (self.locate(block, launch), self.of_block(block, launch));
        (&mut cluster.blocks[member], &mut cluster.memory)
    }

    /// Returns about how much memory the records of asynchronous work take.
    pub fn bytes(&self) -> usize {
        self.resident.values().map(|cluster| cluster.memory.pipelines.bytes()).sum()
    }
}
