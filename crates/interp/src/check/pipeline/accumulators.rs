//! Checks that nothing uses the accumulators of a `wgmma` before the wait for it.
//!
//! Compilers copy accumulators between registers, and debug builds keep them on the stack. Neither
//! is a use, so a copy is as much in flight as its original.

use super::cells::User;
use super::hazards::wait_fault;
use super::ledger::{OperationId, TrackKey};
use super::{AsyncRole, Pipelines};
use crate::ThreadIndex;
use crate::check::log::{Kind, Moment};
use crate::check::plan::TagRule;
use crate::check::{Hazard, Problem, StatementCheck, WaitFault};
use crate::decode::WARPGROUP_WARPS;
use crate::machine::{LANES, Touch, lanes};
use rustc_hash::FxHashMap;
use warpdbg_ptx::syntax::{Opcode, Space};

/// Where a warp keeps a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Row(usize),
    /// The word at this address on each lane's stack.
    Stack(u64),
}

/// By warp, the results of products that it has not waited for.
#[derive(Default)]
pub(super) struct Accumulators(FxHashMap<ThreadIndex, FxHashMap<Holder, OperationId>>);

/// Returns the track of the products of a warp's warpgroup.
pub(super) fn products_of(warp: ThreadIndex) -> TrackKey {
    let threads = WARPGROUP_WARPS * LANES as u32;
    TrackKey::Products(ThreadIndex { rank: warp.rank - warp.rank % threads, ..warp })
}

impl Pipelines {
    /// Follows the copy of an argument or a result within a warp's stacks.
    pub fn copy_accumulators(&mut self, warp: ThreadIndex, from: std::ops::Range<u32>, to: u32) {
        let Some(held) = self.accumulators.0.get_mut(&warp).filter(|it| !it.is_empty()) else {
            return;
        };
        for (source, target) in from.zip(to..).step_by(4) {
            match held.get(&Holder::Stack(source.into())).copied() {
                Some(product) => held.insert(Holder::Stack(target.into()), product),
                None => held.remove(&Holder::Stack(target.into())),
            };
        }
    }

    /// Closes the current group of a warpgroup's products, which one of its threads names.
    pub fn commit_products(&mut self, warp: ThreadIndex) {
        self.ledger.commit(products_of(warp), u32::MAX);
    }
}

impl StatementCheck<'_> {
    /// Puts the statement's results in flight.
    pub(super) fn await_results(&mut self, product: OperationId) {
        let rows =
            self.plan.written_rows().map(|row| (Holder::Row(self.step.first_row + row), product));
        self.cluster.pipelines.accumulators.0.entry(self.step.first).or_default().extend(rows);
    }

    pub fn wait_for_products(&mut self, newest: usize) {
        let (epoch, site) = (self.epoch(u32::MAX), self.log.site(self.step));
        let Pipelines { ledger, accumulators, .. } = &mut self.cluster.pipelines;
        ledger.wait_for_groups(products_of(epoch.first), newest, epoch, site);
        if let Some(held) = accumulators.0.get_mut(&epoch.first) {
            held.retain(|_, product| {
                !ledger.is_over(*product, 0, &|wait| wait.first == epoch.first)
            });
        }
        self.note_late_wait(site);
    }

    /// Reports the statement's use of results that are in flight, or follows its copies of them.
    pub fn follow_accumulators(&mut self, touches: &[Touch]) {
        let (plan, step, pipelines) = (self.plan, self.step, &mut self.cluster.pipelines);
        let Some(held) = pipelines.accumulators.0.get_mut(&step.first).filter(|it| !it.is_empty())
        else {
            return;
        };
        let row = |row: usize| Holder::Row(step.first_row + row);
        let sums =
            if let Some(AsyncRole::Product(_)) = plan.async_role { plan.outputs.len() } else { 0 };
        let inputs = plan.inputs.iter().skip(sums).map(|input| held.get(&row(input.row?)).copied());
        let outputs = plan.outputs.iter().map(|output| output.map(|it| row(it.place.low as usize)));
        let stack = touches.first().filter(|touch| touch.space == Space::Local);
        let word = |touch: &Touch, index: usize, count: usize| {
            Holder::Stack(touch.address + index as u64 * touch.size / count as u64)
        };
        let mut used = inputs.clone().flatten().next();
        let changes: Vec<_> = match (plan.rule, stack) {
            (TagRule::Store(_), Some(touch)) => {
                used = None;
                inputs
                    .enumerate()
                    .map(|(at, product)| (word(touch, at, plan.inputs.len()), product))
                    .collect()
            }
            (TagRule::Load(_), Some(touch)) => {
                let found = |at| held.get(&word(touch, at, plan.outputs.len())).copied();
                outputs.enumerate().filter_map(|(at, output)| Some((output?, found(at)))).collect()
            }
            _ if sums > 0 => Vec::new(),
            _ => {
                let copied = used.take_if(|_| plan.opcode == Opcode::Mov);
                outputs.flatten().map(|output| (output, copied)).collect()
            }
        };
        for (holder, product) in changes {
            match product {
                Some(product) => held.insert(holder, product),
                None => held.remove(&holder),
            };
        }
        let Some(user) = used.and_then(|product| User::new(product, 0)) else { return };
        let (issue, wait) = (
            pipelines.ledger.operation(user.operation()).issue,
            wait_fault(&pipelines.ledger, self.log, user, None),
        );
        // Each warp has to wait for its own accumulators.
        let wait = if let WaitFault::OtherThread(_) = wait { WaitFault::Missing } else { wait };
        pipelines.ledger.used_early.entry(issue.site).or_insert(user);
        for lane in lanes(self.core.mask) {
            let parties =
                (self.log.moment(step, lane), Some(Moment { thread: step.thread(lane), ..issue }));
            self.log.add(Kind::Async, parties, || {
                Problem::Async(Hazard::Accumulator(wait.clone()).into())
            });
        }
    }
}
