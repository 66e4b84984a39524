//! What the blocks of one cluster have in common, besides their shared memory.
//!
//! A launch without clusters has one block in each. Blocks are *members* of their cluster, numbered
//! as `%cluster_ctarank` has it. Their shared memories lie one after another in one [`super::Planes`].

use super::InFlight;

/// The most blocks in a cluster.
pub const MAX_CLUSTER_BLOCKS: usize = 16;

/// The shared address at which the memory of a cluster's first block starts. As on a GPU, the top
/// byte of an address names a member. A top byte of 0 stands for the block that uses the address.
const FIRST_MEMBER: u64 = 0x1000_0000;
const MEMBER_BYTES: u64 = warpdbg_ptx::WINDOW_BYTES;

/// The shared addresses that name a member of a cluster.
pub(crate) const MEMBER_ADDRESSES: std::ops::Range<u64> =
    FIRST_MEMBER..FIRST_MEMBER + MAX_CLUSTER_BLOCKS as u64 * MEMBER_BYTES;

/// Returns the shared address at which a member's memory starts, for any block of its cluster.
pub(crate) fn member_start(member: u64) -> u64 {
    FIRST_MEMBER.wrapping_add(member.wrapping_mul(MEMBER_BYTES))
}

/// Splits a shared address into the member that it names, if any, and the offset in its memory.
#[inline(always)]
pub(crate) fn split_shared(address: u64) -> (Option<usize>, u64) {
    match MEMBER_ADDRESSES.contains(&address) {
        true => (Some(((address - FIRST_MEMBER) / MEMBER_BYTES) as usize), address % MEMBER_BYTES),
        false => (None, address),
    }
}

/// The state that all blocks of a cluster can change.
#[derive(Clone, Default)]
pub(crate) struct ClusterState {
    /// By member, the warps that have not exited.
    pub alive: [u32; MAX_CLUSTER_BLOCKS],
    /// By member, the warps that have arrived at the cluster's barrier since it last opened.
    pub arrived: [u32; MAX_CLUSTER_BLOCKS],
    pub in_flight: InFlight,
    /// How often an mbarrier has completed a phase, or the cluster's barrier has opened.
    pub progress: u64,
}

impl ClusterState {
    /// Opens the cluster's barrier if every warp has arrived or exited, and returns whether it did.
    pub fn open_barrier(&mut self) -> bool {
        let is_due = self.alive.iter().zip(self.arrived).all(|(alive, came)| alive & !came == 0)
            && self.arrived.iter().any(|came| *came != 0);
        if is_due {
            (self.arrived, self.progress) = (Default::default(), self.progress + 1);
        }
        is_due
    }
}
