//! Notices the registers that a call reads before it has assigned them.

use super::StatementCheck;
use super::plan::{Input, Plan, TagRule};
use super::tags::{Event, Tag};
use crate::machine::lanes;
use rustc_hash::FxHashSet;
use warpdbg_ptx::syntax::Body;

/// The rows of one statement that have to be followed at run time. Most statements have none.
#[derive(Default)]
pub(super) struct Assignments {
    /// Whether only the start of a call leads to the statement.
    is_entry: bool,
    /// The rows that the statement reads, and that the code just before it does not assign.
    reads: Vec<usize>,
    /// The rows that the statement writes, and that are among any statement's `reads`.
    writes: Vec<usize>,
}

impl Assignments {
    pub fn is_empty(&self) -> bool {
        !self.is_entry && self.reads.is_empty() && self.writes.is_empty()
    }
}

pub(super) fn plan_assignments(body: &Body, plans: &mut [Plan]) {
    let targets: FxHashSet<_> = body.statements.iter().flat_map(|it| &it.targets).collect();
    let (mut assigned, mut unsure) = (FxHashSet::default(), FxHashSet::default());
    for (index, plan) in plans.iter_mut().enumerate() {
        if targets.contains(&index) {
            assigned.clear();
        } else {
            plan.assignments.is_entry = index == 0;
        }
        let read = plan.operands().filter_map(|input| input.row);
        plan.assignments.reads = read.filter(|row| !assigned.contains(row)).collect();
        unsure.extend(plan.assignments.reads.iter().copied());
        if plan.guard.is_none() {
            assigned.extend(plan.written_rows());
        }
    }
    for plan in plans {
        plan.assignments.writes = plan.written_rows().filter(|row| unsure.contains(row)).collect();
    }
}

impl StatementCheck<'_> {
    /// Tags the registers that a statement is about to read, though this call has not assigned them.
    pub fn note_assignments(&mut self) {
        let (plan, step, mask) = (self.plan, self.step, self.core.mask);
        let tags = &mut self.block.tags[step.first.warp()];
        let end = step.first_row + self.launch.code(step.function).frame.rows as usize;
        tags.assigned.resize(tags.assigned.len().max(end), 0);
        if plan.assignments.is_entry {
            tags.assigned[step.first_row..end].iter_mut().for_each(|it| *it &= !step.lanes);
        }
        // Compilers fill the unused parts of a packed word from unassigned registers.
        let is_packing = matches!(plan.rule, TagRule::Bits | TagRule::Mask(_));
        let is_vector = matches!(plan.rule, TagRule::Store(_)) && plan.inputs.len() > 1;
        // Padding lies beside data, so some part of the vector must have been assigned.
        let is_unassigned = |input: &Input| {
            let row = input.row.filter(|row| plan.assignments.reads.contains(row));
            row.is_some_and(|row| mask & tags.assigned[step.first_row + row] == 0)
        };
        let is_vector = is_vector && !plan.inputs.iter().all(is_unassigned);
        for row in plan.assignments.reads.iter().map(|row| step.first_row + row) {
            for lane in lanes(mask & !tags.assigned[row]) {
                let cause = self.causes.add(self.log.moment(step, lane), Event::Unassigned);
                let tag = if is_vector { Tag::Padding(cause) } else { Tag::Unwritten(cause) };
                tags.set(row, lane, if is_packing { Tag::None } else { tag });
            }
        }
        for row in &plan.assignments.writes {
            tags.assigned[step.first_row + row] |= mask;
        }
    }
}
