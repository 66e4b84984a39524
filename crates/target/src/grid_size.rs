//! The true size of a grid. The driver tells debuggers that a cooperative launch has one block.

use warpdbg_cuda::{Dim3, Grid};

/// Where constant bank 0 has `blockDim` and `gridDim`: up to sm_90, and from sm_100 on.
const PLACES: [(u64, u64); 2] = [(0, 0xc), (0x360, 0x370)];

/// Returns a grid's true size, or `None` if the reported one is in doubt and the bank does not
/// settle it. `bank` gives the three words at an offset in bank 0, where the kernel itself looks.
pub(crate) fn blocks_of(reported: Grid, bank: impl Fn(u64) -> Option<Dim3>) -> Option<Dim3> {
    if reported.blocks.volume() != 1 {
        return Some(reported.blocks);
    }
    let (_, at) = PLACES.into_iter().find(|(at, _)| bank(*at) == Some(reported.threads))?;
    bank(at).filter(|size| size.volume() > 0)
}
