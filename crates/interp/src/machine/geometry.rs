/// The shape of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The blocks in a cluster along each axis, if the launch has clusters.
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared_bytes: u32,
}

fn volume(size: [u32; 3]) -> u64 {
    size.iter().fold(1, |all: u64, &side| all.saturating_mul(side.into()))
}

fn unravel([width, height, _]: [u32; 3], rank: u64) -> [u32; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    [rank % width, rank / width % height, rank / width / height].map(|at| at as u32)
}

fn ravel([width, height, _]: [u32; 3], index: [u32; 3]) -> u64 {
    let [x, y, z] = index.map(u64::from);
    (z * u64::from(height) + y) * u64::from(width) + x
}

impl Geometry {
    /// Returns the blocks in a cluster along each axis. Without clusters, a block is its own.
    pub fn cluster_sides(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    /// Returns the number of blocks in one cluster.
    pub fn cluster_blocks(&self) -> usize {
        self.cluster.map_or(1, |sides| volume(sides) as usize)
    }

    /// Returns the clusters in the grid along each axis.
    pub(crate) fn clusters(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis] / self.cluster_sides()[axis])
    }

    /// Returns the index of a block's cluster in the grid, and the block's index in that cluster.
    pub(crate) fn cluster_indices(&self, block: u64) -> [[u32; 3]; 2] {
        let (index, sides) = (self.block_index(block), self.cluster_sides());
        [[0, 1, 2].map(|at| index[at] / sides[at]), [0, 1, 2].map(|at| index[at] % sides[at])]
    }

    /// Returns the rank of a block's cluster.
    #[inline]
    pub fn cluster_of(&self, block: u64) -> u64 {
        self.cluster.map_or(block, |_| ravel(self.clusters(), self.cluster_indices(block)[0]))
    }

    /// Returns a block's rank within its cluster.
    #[inline]
    pub fn member_of(&self, block: u64) -> usize {
        self.cluster.map_or(0, |sides| ravel(sides, self.cluster_indices(block)[1]) as usize)
    }

    /// Returns the rank in the grid of one member of a cluster.
    pub fn member(&self, cluster: u64, member: usize) -> u64 {
        let Some(sides) = self.cluster else { return cluster };
        let (outer, inner) = (unravel(self.clusters(), cluster), unravel(sides, member as u64));
        ravel(self.grid, [0, 1, 2].map(|axis| outer[axis] * sides[axis] + inner[axis]))
    }

    /// Returns the ranks in the grid of a cluster's blocks.
    pub fn members(&self, cluster: u64) -> impl Iterator<Item = u64> + Clone + use<> {
        let geometry = *self;
        (0..self.cluster_blocks()).map(move |member| geometry.member(cluster, member))
    }

    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    /// Returns the number of threads in one block.
    pub fn threads(&self) -> u64 {
        volume(self.block)
    }

    pub(crate) fn block_index(&self, rank: u64) -> [u32; 3] {
        unravel(self.grid, rank)
    }

    /// Returns `threadIdx` along one axis for each lane of a warp.
    pub(crate) fn thread_indices(&self, warp: u32, axis: usize) -> super::Row {
        let mut index = unravel(self.block, u64::from(warp) * super::LANES as u64);
        std::array::from_fn(|_| {
            let coordinate = index[axis];
            for (at, side) in index.iter_mut().zip(self.block) {
                *at = if *at + 1 == side { 0 } else { *at + 1 };
                if *at != 0 {
                    break;
                }
            }
            coordinate
        })
    }
}
