//! What keeps an SM from taking one more block.

use warpdbg_cuda::WARP_SIZE;

/// An SM has four schedulers, each with its own registers.
const SCHEDULERS: u64 = 4;
const REGISTERS_PER_SCHEDULER: u64 = 16384;
/// A thread gets its registers in groups of so many.
const REGISTER_GROUP: u64 = 8;

/// Something of which an SM has only so much.
#[derive(Debug, Clone, Copy, PartialEq, Eq, displaydoc::Display)]
pub(super) enum Resource {
    /// places for warps
    Warps,
    /// places for blocks
    Blocks,
    /// registers
    Registers,
    /// shared memory
    SharedMemory,
}

/// The least that one block takes.
pub(super) struct Footprint {
    pub threads: u64,
    /// The registers of each thread.
    pub registers: u64,
    pub shared_bytes: u64,
}

impl Footprint {
    /// Returns what an SM with `blocks` such blocks lacks for another, if that can be shown.
    pub fn exhausts(&self, sm: u32, blocks: u64) -> Option<Resource> {
        // The most that any GPU has which can run this code.
        let (max_warps, max_blocks, max_shared_kib) = match sm {
            75 => (32, 16, 64),
            80 => (64, 32, 164),
            86 | 89 | 120 | 121 => (48, 24, 100),
            90 | 100 | 103 => (64, 32, 228),
            _ => return None,
        };
        let blocks = blocks.saturating_add(1);
        let warps = blocks.saturating_mul(self.threads.div_ceil(WARP_SIZE.into()));
        let of_warp = self.registers.next_multiple_of(REGISTER_GROUP) * u64::from(WARP_SIZE);
        let registers = warps.div_ceil(SCHEDULERS).saturating_mul(of_warp);
        let shared_bytes = blocks.saturating_mul(self.shared_bytes);
        let needs = [
            (Resource::Warps, warps, max_warps),
            (Resource::Blocks, blocks, max_blocks),
            (Resource::Registers, registers, REGISTERS_PER_SCHEDULER),
            (Resource::SharedMemory, shared_bytes, max_shared_kib << 10),
        ];
        needs.into_iter().find(|(_, needed, most)| needed > most).map(|(resource, ..)| resource)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of blocks are those of the toolkit's occupancy calculator.
    #[test]
    fn an_sm_is_full_at_its_occupancy_and_not_before() {
        for (sm, threads, registers, shared_kib, blocks, resource) in [
            (90, 1024, 16, 1, 2, Resource::Warps),
            (90, 32, 16, 1, 32, Resource::Blocks),
            (90, 96, 100, 1, 5, Resource::Registers),
            (90, 64, 16, 121, 1, Resource::SharedMemory),
            (89, 1024, 16, 1, 1, Resource::Warps),
            (75, 64, 16, 30, 2, Resource::SharedMemory),
        ] {
            let block = Footprint { threads, registers, shared_bytes: shared_kib << 10 };
            assert_eq!(block.exhausts(sm, blocks), Some(resource));
            assert_eq!(block.exhausts(sm, blocks - 1), None, "{resource}");
            assert_eq!(block.exhausts(999, blocks), None);
        }
    }
}
