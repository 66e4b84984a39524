//! Reads of shared memory that need not be recorded, unless a write comes before the next barrier.
//!
//! Most kernels fill shared memory, meet, read it many times, and meet again. A read of memory that
//! nothing has written since the last barrier races with no earlier access, and the next barrier
//! orders it before all later ones. It is therefore only listed, and goes into
//! [shadow memory](super::shadow) if a write comes near it first. This holds only for kernels in
//! which [whole blocks and warps](super::strength::orders_threads_apart) synchronise.

use super::StatementCheck;
use super::log::Moment;
use super::races::Written;
use super::strength::AccessMode;
use crate::machine::{LANES, Touch, lanes};

/// The most reads that are listed. Beyond that, they are recorded.
const MAX_READS: usize = 1 << 13;

/// One statement's reads in one warp.
struct Read {
    moment: Moment,
    mode: AccessMode,
    pointer: Option<u32>,
    /// The access of any one lane.
    touch: Touch,
    lanes: u32,
    addresses: [u32; LANES],
}

/// How a block has used its shared memory since all its threads last met.
#[derive(Default)]
pub(super) struct UnrecordedReads {
    reads: Vec<Read>,
    /// A bit for each of 128 parts of shared memory, for those that `reads` may lie in.
    read_parts: u128,
    written_parts: u128,
}

impl UnrecordedReads {
    /// Forgets everything, since a barrier has ordered it before all that follows.
    pub fn clear(&mut self) {
        self.reads.clear();
        (self.read_parts, self.written_parts) = (0, 0);
    }
}

impl StatementCheck<'_> {
    /// Returns the parts of shared memory that an access lies in.
    fn parts(&self, touch: &Touch) -> u128 {
        let shift = self.launch.shared_bytes().div_ceil(128).next_power_of_two().trailing_zeros();
        let [first, last] =
            [touch.address, touch.address + touch.size.max(1) - 1].map(|at| (at >> shift).min(127));
        u128::MAX << first & u128::MAX >> (127 - last)
    }

    /// Lists the statement's plain reads of shared memory, which `hull` spans. Returns false if
    /// they have to be checked.
    pub fn list_reads(
        &mut self,
        touches: &[Touch],
        hull: &Touch,
        moment: Moment,
        pointer: Option<u32>,
    ) -> bool {
        let (parts, unrecorded) = (self.parts(hull), &mut self.block.unrecorded);
        if self.keeps_displaced
            || self.cluster.shared.len() > 1
            || parts & unrecorded.written_parts != 0
        {
            return false;
        }
        let (mut addresses, mode, lanes) = ([0; LANES], self.plan.mode, self.core.mask);
        touches.iter().for_each(|touch| addresses[touch.lane % LANES] = touch.address as u32);
        unrecorded.read_parts |= parts;
        unrecorded.reads.push(Read { moment, mode, pointer, touch: touches[0], lanes, addresses });
        if unrecorded.reads.len() >= MAX_READS {
            self.record_listed_reads();
        }
        if self.cluster.pipelines.is_used() {
            self.check_hazards(touches, moment, None, pointer);
        }
        true
    }

    /// Prepares for writes to shared memory, by recording the listed reads if any is near them.
    pub fn expect_writes(&mut self, touches: &[Touch]) {
        let start = touches.iter().map(|touch| touch.address).min().unwrap_or(0);
        let end = touches.iter().map(|touch| touch.address + touch.size).max().unwrap_or(0);
        let parts = self.parts(&Touch { address: start, size: end - start, ..touches[0] });
        self.block.unrecorded.written_parts |= parts;
        if parts & self.block.unrecorded.read_parts != 0 {
            self.record_listed_reads();
        }
    }

    fn record_listed_reads(&mut self) {
        let (mut reads, mut touches) =
            (std::mem::take(&mut self.block.unrecorded.reads), Vec::with_capacity(LANES));
        for Read { moment, mode, pointer, touch, lanes: active, addresses } in reads.drain(..) {
            touches.clear();
            touches.extend(lanes(active).map(|lane| Touch {
                lane,
                address: addresses[lane].into(),
                ..touch
            }));
            self.check_races(&touches, moment, mode, Written::Unknown, pointer);
        }
        (self.block.unrecorded.reads, self.block.unrecorded.read_parts) = (reads, 0);
    }
}
