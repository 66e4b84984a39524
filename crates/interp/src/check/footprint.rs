//! Records which global memory a launch uses, so that it can be held against other launches.

use super::log::{Moment, Site};
use super::strength::Strength;
use super::{Occurrence, StatementCheck};
use crate::Access;
use crate::machine::Touch;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use warpdbg_cuda::{ByteSet, Usage};
use warpdbg_ptx::syntax::Space;

/// The global memory that one statement has used in one way, over all threads.
#[derive(Debug, Clone)]
pub struct StatementFootprint {
    /// The first thread that ran the statement.
    pub first: Occurrence,
    pub usage: Usage,
    pub bytes: ByteSet,
}

/// What the check of a launch knows and learns of the program around it.
#[derive(Default)]
pub(super) struct ProgramMemory {
    /// The addresses that nothing had set when the launch began.
    pub unset: Arc<ByteSet>,
    pub footprint: FxHashMap<(Site, Usage), (Moment, ByteSet)>,
}

impl StatementCheck<'_> {
    /// Adds a statement's accesses to the footprint, if the launch belongs to a program.
    pub fn record_footprint(&mut self, touches: &[Touch], site: Site) {
        let (plan, step) = (self.plan, self.step);
        let is_private =
            plan.is_parameter || touches.first().is_some_and(|touch| self.is_grid_barrier(touch));
        let Some(program) = self.program.as_mut().filter(|_| !is_private) else { return };
        let is_atomic = plan.mode.strength != Strength::Plain;
        let mnemonic = &self.launch.statement(step).mnemonic;
        let is_system_wide = is_atomic && (mnemonic.has("sys") || mnemonic.has("volatile"));
        let is_alike = |a: &Touch, b: &Touch| (a.space, a.access) == (b.space, b.access);
        for alike in touches.chunk_by(is_alike).filter(|alike| alike[0].space == Space::Global) {
            let usage =
                Usage { is_write: alike[0].access == Access::Write, is_atomic, is_system_wide };
            let moment = Moment { thread: step.thread(alike[0].lane), time: step.time, site };
            let entry = program.footprint.entry((site, usage));
            let (_, bytes) = entry.or_insert_with(|| (moment, ByteSet::default()));
            let mut last_run = 0..0;
            for run in alike.chunk_by(|a, b| (a.address..=a.address + a.size).contains(&b.address))
            {
                let addresses =
                    run[0].address..run[run.len() - 1].address + run[run.len() - 1].size;
                if std::mem::replace(&mut last_run, addresses.clone()) != addresses {
                    bytes.insert(addresses);
                }
            }
        }
    }
}
