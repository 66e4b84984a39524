/// The shape of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
}

fn volume(size: [u32; 3]) -> u64 {
    size.iter().fold(1, |all: u64, &side| all.saturating_mul(side.into()))
}

fn unravel([width, height, _]: [u32; 3], rank: u64) -> [u32; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    [rank % width, rank / width % height, rank / width / height].map(|at| at as u32)
}

impl Geometry {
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
