//! Gives each tensor of a launch the bounds of its own storage, in place of those of its pool.

use crate::allocations::{Allocation, Kind};
use crate::calls::Process;
use warpdbg_cuda::LaunchDescription;

/// A framework's pool that is in pieces for the length of one launch, and the starts of those.
pub(crate) struct CutPool {
    whole: Allocation,
    pieces: Vec<u64>,
}

impl Process {
    /// Replaces each pool that a launch's tensors lie in with those, and with what is left of it.
    pub fn cut_pools(&mut self, description: &LaunchDescription) -> Vec<CutPool> {
        let mut cut = Vec::<CutPool>::new();
        for tensor in &description.tensors {
            let pool = self.allocations.holding(tensor.storage.start).filter(|it| it.is_pool);
            let start = pool.map(|it| it.about.bytes.start);
            let is_piece = |start: &u64| cut.iter().any(|it| it.pieces.contains(start));
            let whole = start.filter(|it| !is_piece(it)).and_then(|it| self.allocations.remove(it));
            let Some(whole) = whole else { continue };
            let mut pieces = Vec::new();
            for (bytes, is_tensor) in description.pieces_of(whole.bytes()) {
                pieces.push(bytes.start);
                let name = whole.about.name.clone();
                let mut piece = Allocation::new(bytes, name, Kind::Other, whole.context);
                (piece.is_tensor, piece.is_pool) = (is_tensor, !is_tensor);
                self.add_allocation(piece);
            }
            cut.push(CutPool { whole, pieces });
        }
        cut
    }

    pub fn restore_pools(&mut self, cut: Vec<CutPool>) {
        for CutPool { whole, pieces } in cut {
            for start in pieces {
                self.release_shadow(start);
                self.allocations.remove(start);
            }
            self.add_allocation(whole);
        }
    }
}
