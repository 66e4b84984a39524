//! Loads whose value may be thrown away.
//!
//! An optimiser turns `threadIdx.x == 0 && count > 3` into a load of `count` by every thread, and an
//! `and` that ignores it in all but one. Such a load races with nothing in the source. So it is held
//! against other accesses only once its value matters, which is always before its thread next
//! synchronises: until then, what the thread knows of the others cannot change.

use super::StatementCheck;
use super::log::{Moment, Site};
use super::plan::{Input, Plan, TagRule};
use super::races::Written;
use super::strength::{AccessMode, Strength};
use crate::Time;
use crate::machine::{Touch, lanes_where};
use rustc_hash::FxHashSet;
use warpdbg_ptx::syntax::{Body, Class};

/// The most loads that wait in one warp. Beyond that, the oldest counts as used.
const MAX_DEFERRED: usize = 8;
/// How many statements may lie between the first use of a value and the choice that discards it.
const CHOICE_REACH: usize = 16;

/// One statement's loads in one warp, whose values have not mattered yet.
pub(super) struct DeferredLoad {
    site: Site,
    time: Time,
    mode: AccessMode,
    /// The row that the statement has loaded into.
    row: usize,
    /// Each lane's access, with the pointer that it went through.
    touches: Vec<(Touch, Option<u32>)>,
    /// The rows that hold the value or something computed from it, each with its lanes.
    carriers: Vec<(usize, u32)>,
}

impl DeferredLoad {
    fn lanes_in(&self, row: usize) -> u32 {
        self.carriers.iter().find(|(carrier, _)| *carrier == row).map_or(0, |(_, lanes)| *lanes)
    }

    /// Makes `row` a carrier in the lanes `carrying`, and no carrier in the other lanes of `written`.
    fn assign(&mut self, row: usize, written: u32, carrying: u32) {
        let lanes = self.lanes_in(row) & !written | carrying;
        self.carriers.retain(|(carrier, _)| *carrier != row);
        self.carriers.extend((lanes != 0).then_some((row, lanes)));
    }
}

impl Plan {
    fn is_choice(&self) -> bool {
        self.rule == TagRule::Select
            || self.joins_zero_tests
            || (matches!(self.rule, TagRule::Mask(_)) && self.ty.class == Class::Predicate)
    }

    /// Returns whether the statement only computes registers from registers.
    fn is_pure(&self) -> bool {
        !self.synchronises()
            && !matches!(self.rule, TagRule::Load(_) | TagRule::Store(_) | TagRule::Sample)
    }

    /// Returns whether the statement can order its thread with another, or leaves the function.
    fn synchronises(&self) -> bool {
        use TagRule::{Atomic, Control, Fence, Signal, Transfer};
        matches!(self.rule, Atomic(_) | Control | Fence | Signal | Transfer)
            || self.mode.strength != Strength::Plain
            || self.is_collective
            || self.is_together
    }
}

/// Marks the loads that feed a choice, or that their own basic block does not use up.
pub(super) fn plan_deferrals(body: &Body, plans: &mut [Plan]) {
    for index in 0..plans.len() {
        let load = &plans[index];
        if !matches!(load.rule, TagRule::Load(_)) || load.synchronises() || load.is_parameter {
            continue;
        }
        let number = body.block_of(index);
        let block = &body.blocks[number];
        let ends_loop = block.successors.iter().any(|next| *next <= number);
        let rest_of_block = &plans[index + 1..block.statements.end];
        plans[index].may_be_discarded = may_be_discarded(load, rest_of_block, ends_loop);
    }
}

fn may_be_discarded(load: &Plan, rest_of_block: &[Plan], ends_loop: bool) -> bool {
    let (mut derived, mut first_use) = (FxHashSet::from_iter(load.written_rows()), None);
    for (distance, plan) in rest_of_block.iter().enumerate() {
        if plan.synchronises() || first_use.is_some_and(|first| distance > first + CHOICE_REACH) {
            return false;
        }
        if plan.read_rows().any(|row| derived.contains(&row)) {
            // A value that decides a selection, as in a maximum, is not discarded by it.
            let selector = plan.input_row(2).filter(|_| plan.rule == TagRule::Select);
            let can_discard =
                plan.is_choice() && selector.is_none_or(|row| !derived.contains(&row));
            if can_discard || !plan.is_pure() {
                return can_discard;
            }
            first_use.get_or_insert(distance);
            derived.extend(plan.written_rows());
        }
    }
    // What a loop computes from a load, it carries on.
    first_use.is_none() || !ends_loop
}

impl StatementCheck<'_> {
    fn deferred(&mut self) -> &mut Vec<DeferredLoad> {
        &mut self.block.deferred[self.step.first.warp()]
    }

    /// Keeps a lane's load for later. `row` is the loaded register's row within the call.
    pub fn defer(&mut self, touch: &Touch, site: Site, pointer: Option<u32>, row: usize) {
        let (time, row, mode) = (self.step.time, self.step.first_row + row, self.plan.mode);
        let waiting = self.deferred();
        let known = waiting.iter().position(|load| (load.time, load.row) == (time, row));
        let index = known.unwrap_or_else(|| {
            let (touches, carriers) = Default::default();
            waiting.push(DeferredLoad { site, time, mode, row, touches, carriers });
            waiting.len() - 1
        });
        waiting[index].touches.push((*touch, pointer));
        waiting[index].assign(row, 0, 1 << touch.lane);
        if waiting.len() > MAX_DEFERRED {
            let mut oldest = waiting.remove(0);
            let lanes = oldest.carriers.iter().fold(0, |all, (_, lanes)| all | lanes);
            self.count_as_read(&mut oldest, lanes);
        }
    }

    fn count_as_read(&mut self, load: &mut DeferredLoad, lanes: u32) {
        if lanes == 0 {
            return;
        }
        let moment = Moment { thread: self.step.first, time: load.time, site: load.site };
        let (touches, pointers): (Vec<_>, Vec<_>) =
            load.touches.extract_if(.., |(at, _)| lanes >> at.lane & 1 == 1).unzip();
        let mut start = 0;
        for end in 1..=touches.len() {
            let is_alike = |next: &Touch| {
                next.is_in_memory_of(&touches[start]) && pointers[end] == pointers[start]
            };
            if !touches.get(end).is_some_and(is_alike) {
                self.race_at(
                    &touches[start..end],
                    moment,
                    load.mode,
                    Written::Unknown,
                    pointers[start],
                );
                start = end;
            }
        }
        load.carriers.iter_mut().for_each(|(_, carrying)| *carrying &= !lanes);
    }

    /// Follows the waiting loads through the statement that is about to run.
    pub fn follow_deferred_loads(&mut self) {
        let mut waiting = std::mem::take(self.deferred());
        let loaded = [0, 1].map(|input| {
            let row = self.plan.input_row(input).map(|row| self.step.first_row + row);
            waiting.iter().fold(0, |all, load| all | row.map_or(0, |row| load.lanes_in(row)))
        });
        for load in &mut waiting {
            let mut used = self.carry(load, loaded);
            if self.plan.synchronises() || self.plan.ends_block {
                let wanted = self.still_wanted(load);
                used |= if self.plan.synchronises() { wanted } else { 0 };
            }
            self.count_as_read(load, used);
            load.carriers.retain(|(_, lanes)| *lanes != 0);
        }
        waiting.retain(|load| !load.carriers.is_empty());
        *self.deferred() = waiting;
    }

    /// Counts every waiting load that may still be used, since the warp is about to learn of others.
    pub fn settle_deferred_loads(&mut self) {
        for mut load in std::mem::take(self.deferred()) {
            let lanes = load.carriers.iter().fold(0, |all, (_, lanes)| all | lanes);
            self.count_as_read(&mut load, lanes);
        }
    }

    /// Passes a load's value on to the statement's results. Returns the lanes in which it matters.
    /// `loaded` has the lanes in which each of the first two inputs comes from any waiting load.
    fn carry(&self, load: &mut DeferredLoad, loaded: [u32; 2]) -> u32 {
        let (plan, mask, first_row) = (self.plan, self.core.mask, self.step.first_row);
        let carrying = |input: &Input| input.row.map_or(0, |row| load.lanes_in(first_row + row));
        let mut used = plan.guard.map_or(0, |row| load.lanes_in(first_row + row)) & self.step.lanes;
        let inputs = plan.operands().enumerate();
        let mut reaching = inputs.fold(0, |all, (index, input)| {
            all | lanes_where(carrying(input) & mask, |lane| !self.ignores(index, lane, loaded))
        });
        if !plan.is_pure() {
            used |= std::mem::take(&mut reaching);
        }
        plan.written_rows().for_each(|row| load.assign(first_row + row, mask, reaching));
        used
    }

    /// Returns whether a lane's result is the same whatever one of the statement's inputs holds.
    fn ignores(&self, input: usize, lane: usize, loaded: [u32; 2]) -> bool {
        let plan = self.plan;
        let value =
            |index: usize| plan.inputs.get(index).map(|other| self.core.get(&other.value, lane));
        match (plan.rule, input) {
            (TagRule::Select, 0 | 1) => value(2).map(|selector| selector & 1) == Some(input as u64),
            (TagRule::Mask(decisive), 0 | 1) if plan.is_choice() => {
                let decides = |index| {
                    value(index).is_some_and(|bits| (bits & plan.ty.mask() != 0) == (decisive != 0))
                };
                // Where two loaded values both decide, the first counts, as it does in `a && b`.
                decides(1 - input)
                    && (!decides(input) || loaded[1 - input] >> lane & 1 == 0 || input == 1)
            }
            _ => false,
        }
    }

    /// Drops the carriers that nothing will read. Returns the lanes that have one left.
    fn still_wanted(&mut self, load: &mut DeferredLoad) -> u32 {
        let mut wanted = 0;
        for (row, lanes) in &mut load.carriers {
            if *lanes & self.step.lanes == 0 {
                continue;
            }
            match self.is_read_later(*row - self.step.first_row) {
                true => wanted |= *lanes & self.step.lanes,
                false => *lanes &= !self.step.lanes,
            }
        }
        wanted
    }

    /// Returns whether any path from the statement reads a row before it writes it.
    fn is_read_later(&mut self, row: usize) -> bool {
        let (plans, step) = (self.plans, self.step);
        let Some(body) = self.launch.layout().body(step.function) else { return true };
        let keeps =
            |at: usize| plans[at].guard.is_some() || plans[at].written_rows().all(|it| it != row);
        *self.read_later.entry((step.address, row)).or_insert_with(|| {
            let mut later = body.reachable_from(step.statement, keeps);
            later.any(|at| plans[at].read_rows().any(|read| read == row))
        })
    }
}
