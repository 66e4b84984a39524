//! The GPU's suspects: how they are read, which blocks bear on them, and what becomes of them.

use crate::BlockRun;
use crate::driver::Driver;
use crate::kernels::PtxCode;
use crate::launch::Finished;
use warpdbg_cuda::{Dim3, Space};
use warpdbg_instrument::shadow::BLOCK_MODULUS;
use warpdbg_instrument::{Check, SLOT_BYTES, Slot, Suspect, Suspicion};
use warpdbg_interp::check::{Finding, Problem, Remark};

/// How often a slot's suspect is dismissed before the slot takes no more.
const MAX_DISMISSALS: u8 = 3;
const MAX_RIVALS: usize = 8;

/// A slot that has a suspect.
pub(crate) struct Suspected {
    pub index: usize,
    pub suspicion: Suspicion,
    pub check: Check,
    pub suspect: Suspect,
}

/// What the interpreter's runs say of a suspect.
pub(crate) enum Verdict {
    Confirmed,
    Dismissed,
    Unjudged,
}

/// Returns the suspects of a launch that has ended.
pub(crate) fn read(driver: &mut Driver, ptx: &PtxCode, finished: &Finished) -> Vec<Suspected> {
    let prepared = finished.prepared.as_ref();
    let prepared = prepared.filter(|it| it.context.results_layout.has_suspects(&finished.results));
    let Some(Ok(copy)) = prepared.and_then(|it| ptx.copies.get(&it.key)) else { return Vec::new() };
    let size = (copy.slots.len() * SLOT_BYTES) as u64;
    let bytes = driver.download(copy.slots_address, size, finished.stream).unwrap_or_default();
    let decode = |(index, (bytes, Slot { suspicion, check })): (usize, (_, &Slot))| {
        let suspect = Suspect::decode(bytes)?;
        tracing::debug!(finished.named.symbol, finished.named.launch.number, ?suspicion, ?suspect);
        Some(Suspected { index, suspicion: *suspicion, check: check.clone(), suspect })
    };
    bytes.as_chunks().0.iter().zip(&copy.slots).enumerate().filter_map(decode).collect()
}

/// Empties the slots whose suspects were dismissed, and closes those that have said all they can.
pub(crate) fn settle(
    driver: &mut Driver,
    ptx: &mut PtxCode,
    finished: &Finished,
    dismissed: &[usize],
) {
    let prepared = finished.prepared.as_ref().filter(|_| !finished.suspects.is_empty());
    let Some(Ok(copy)) = prepared.and_then(|it| ptx.copies.get_mut(&it.key)) else { return };
    for Suspected { index, suspicion, .. } in &finished.suspects {
        let stays_open = dismissed.contains(index) && *suspicion != Suspicion::OtherThread;
        let count = &mut copy.dismissals[*index];
        *count = if stays_open { *count + 1 } else { MAX_DISMISSALS };
    }
    let filling = |count: &u8| [if *count >= MAX_DISMISSALS { 0xff } else { 0 }; SLOT_BYTES];
    let bytes = Vec::from_iter(copy.dismissals.iter().flat_map(filling));
    driver.queue_upload(copy.slots_address, &bytes, finished.stream);
    driver.queue("cuStreamSynchronize", &[finished.stream]);
    driver.run().ok();
}

/// Returns whether a remark explains why two blocks may use one word.
fn is_about_blocks(remark: &Remark) -> bool {
    matches!(
        remark,
        Remark::SameValue
            | Remark::ReadBesideAtomic
            | Remark::VolatileRead
            | Remark::SharedWord
            | Remark::ReadBeforeProgress
            | Remark::UncachedAfterFlag
            | Remark::LastBlock
    )
}

impl Suspected {
    /// Returns the address of the first statement that the slot's check covers.
    pub fn statement(&self) -> u64 {
        self.check.members[0].statement
    }

    /// Returns the blocks to run, with the suspect's own last. Those before may have met it. A tag
    /// that stands for several blocks names only one, which can be its own, so neighbours are tried too.
    pub fn blocks(&self, grid: Dim3) -> Vec<u64> {
        let (block, tagged) = (self.suspect.block, u64::from(self.suspect.detail));
        if self.suspicion != Suspicion::OtherBlock {
            return vec![block];
        }
        let named = (tagged..grid.volume()).step_by(BLOCK_MODULUS as usize);
        let mut rivals = Vec::from_iter(named.filter(|other| *other != block));
        rivals.sort_by_key(|other| other.abs_diff(block));
        if rivals.is_empty() || block % u64::from(BLOCK_MODULUS) == tagged {
            let row = u64::from(grid.0[0]);
            rivals.splice(
                ..0,
                [block.wrapping_sub(1), block + 1, block.wrapping_sub(row), block + row, 0],
            );
        }
        let mut blocks = Vec::new();
        for other in rivals {
            let is_new = other < grid.volume() && other != block && !blocks.contains(&other);
            blocks.extend((is_new && blocks.len() < MAX_RIVALS).then_some(other));
        }
        blocks.push(block);
        blocks
    }

    fn is_confirmed_by(&self, finding: &Finding) -> bool {
        match (self.suspicion, &finding.problem) {
            (
                Suspicion::BadAccess,
                Problem::OutOfBounds(..) | Problem::Misaligned(..) | Problem::Freed(..),
            ) => self
                .check
                .members
                .iter()
                .any(|it| Some(&it.statement) == finding.primary.stack.first()),
            (Suspicion::Unset, Problem::Unwritten(place))
            | (Suspicion::OtherBlock | Suspicion::OtherThread, Problem::Race(place, ..)) => {
                place.space == Space::Global
            }
            (
                Suspicion::Nan | Suspicion::Infinity,
                Problem::NotFinite { .. } | Problem::InputNan { .. },
            ) => true,
            _ => false,
        }
    }

    fn is_dismissed_by(&self, run: &BlockRun, is_exact: bool) -> bool {
        let is_excused = || run.result.remarks.iter().any(|(remark, _)| is_about_blocks(remark));
        let can_tell = match self.suspicion {
            Suspicion::BadAccess | Suspicion::UnknownMemory => false,
            Suspicion::OtherBlock => run.is_whole() || (run.blocks.len() > 1 && is_excused()),
            Suspicion::OtherThread => true,
            Suspicion::Unset | Suspicion::Nan | Suspicion::Infinity => is_exact,
        };
        can_tell && run.is_complete && run.result.gaps.is_empty()
    }

    /// `is_exact` says that the interpreter has had all the values that the GPU had.
    pub fn verdict(&self, runs: &[BlockRun], is_exact: bool) -> Verdict {
        let mut runs =
            runs.iter().filter(|it| it.is_whole() || it.blocks.contains(&self.suspect.block));
        if runs.clone().flat_map(|run| &run.result.findings).any(|it| self.is_confirmed_by(it)) {
            Verdict::Confirmed
        } else if runs.any(|run| self.is_dismissed_by(run, is_exact)) {
            Verdict::Dismissed
        } else {
            Verdict::Unjudged
        }
    }
}
