//! Chooses the blocks that stand for their kinds on the interpreter.

use crate::driver::Driver;
use crate::examine::KERNEL_BUDGET;
use crate::launch::Finished;
use crate::{KernelReport, Omission};
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use warpdbg_instrument::words;

/// The most kinds of one kernel that are examined, and that are counted.
const MAX_KINDS: usize = 1024;
const MAX_COUNTED_KINDS: usize = 1 << 16;

/// Which kinds of a kernel's blocks have come, and how much the interpreter has spent on them.
#[derive(Default)]
pub(crate) struct Sampling {
    seen: HashSet<u64>,
    examined: HashSet<u64>,
    /// The shapes and digests of the launches whose kinds have been read.
    digests: HashSet<(u64, Option<u64>)>,
    /// The instructions that have been run, with a charge for the memory that was read.
    pub spent: Arc<AtomicU64>,
}

impl Sampling {
    /// Returns one block of each kind that has not been examined, as far as the kernel's budget goes.
    /// A block with a suspect stands for its kind, since it is run in any case.
    pub fn choose(
        &mut self,
        driver: &mut Driver,
        finished: &Finished,
        report: &mut KernelReport,
    ) -> Vec<u64> {
        let (Some(prepared), launch) = (&finished.prepared, &finished.named.launch) else {
            return Vec::new();
        };
        let (behaviour, layout) = (&prepared.plan.behaviour, &prepared.context.results_layout);
        if !(behaviour.has_kinds || behaviour.has_stack) || self.seen.len() >= MAX_COUNTED_KINDS {
            return Vec::new();
        }
        let shape = (launch.block, launch.shared_bytes, finished.cluster);
        let shape = BuildHasherDefault::<DefaultHasher>::default().hash_one(shape);
        let digest = (shape, layout.digest(&finished.results));
        let has_budget = !finished.is_disturbed
            && self.spent.load(SeqCst) < KERNEL_BUDGET
            && self.examined.len() < MAX_KINDS;
        if (report.examined_kinds < report.kinds && !has_budget) || self.digests.contains(&digest) {
            return Vec::new();
        }
        let address = prepared.context.results + layout.kinds_offset();
        let Ok(bytes) = driver.download(address, 4 * layout.kinds, finished.stream) else {
            report.omit(Omission::NotRerun);
            return Vec::new();
        };
        if has_budget && self.digests.len() < MAX_COUNTED_KINDS {
            self.digests.insert(digest);
        }
        let kinds = Vec::from_iter(words(&bytes).chain((!behaviour.has_kinds).then_some(0)));
        let suspects = finished.suspects.iter().map(|it| it.suspect.block as usize);
        let firsts =
            (0..kinds.len()).filter(|block| *block == 0 || kinds[block - 1] != kinds[*block]);
        let mut blocks = Vec::new();
        for block in suspects.filter(|block| *block < kinds.len()).chain(firsts) {
            let kind = shape << 32 | u64::from(kinds[block]);
            report.kinds +=
                u64::from(self.seen.len() < MAX_COUNTED_KINDS && self.seen.insert(kind));
            if has_budget && self.examined.len() < MAX_KINDS && self.examined.insert(kind) {
                blocks.push(block as u64);
            }
        }
        report.examined_kinds += blocks.len() as u64;
        blocks
    }
}
