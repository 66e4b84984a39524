//! Barriers that only part of a block reaches.
//!
//! A thread that only returns early is no finding: a GPU does not wait for it. One that goes round
//! a barrier and carries on behind it is. Threads may meet at different barrier instructions only if
//! those are not `aligned`, as `barrier.sync` and a cooperative group's `sync()` are not.

use super::log::{FindingLog, Kind, Moment, Site};
use super::{Problem, Remark};
use crate::Launch;
use crate::machine::lanes;
use crate::run::Step;
use rustc_hash::{FxHashMap, FxHashSet};
use warpdbg_ptx::Layout;
use warpdbg_ptx::syntax::{Opcode, Statement};

/// What has happened in a block since all of its threads last met.
#[derive(Default)]
pub(super) struct Interval {
    arrivals: Vec<(Step, usize)>,
    /// By warp, the lanes that have used memory or made a choice at each site, and when they first did.
    work: FxHashMap<(Site, usize), (u32, Step)>,
}

/// Returns whether control can flow from one stack's statement to the other's.
fn leads_to(layout: &Layout, from: &[u64], to: &[u64]) -> Option<bool> {
    let (from, to) = from.iter().rev().zip(to.iter().rev()).find(|(a, b)| a != b)?;
    let ((function, from), (other, to)) = (layout.statement_at(*from)?, layout.statement_at(*to)?);
    let mut reachable = layout.body(function)?.reachable_from(from, |_| true);
    Some(function == other && reachable.any(|at| at == to))
}

/// Returns whether a barrier demands that all threads run that very instruction.
fn is_aligned(barrier: &Statement) -> bool {
    barrier.opcode() == Opcode::Bar || barrier.has("aligned")
}

impl Interval {
    pub fn work(&mut self, site: Site, step: &Step, lanes: u32) {
        self.work.entry((site, step.first.warp())).or_insert_with(|| (0, *step)).0 |= lanes;
    }

    pub fn arrive(&mut self, step: &Step, barrier: usize) {
        self.arrivals.push((*step, barrier));
    }

    pub fn open(&mut self, barrier: usize, is_whole: bool, launch: &Launch, log: &mut FindingLog) {
        let layout = launch.layout();
        let all = self.arrivals.extract_if(.., |(_, it)| *it == barrier).map(|(step, _)| step);
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|step| step.thread(step.lanes.trailing_zeros() as usize));
        let Some(lead) = all.first().filter(|_| is_whole) else { return };
        let mut leader =
            |step: &Step, lanes: u32| log.moment(step, lanes.trailing_zeros() as usize);
        let (mut present, site) = ([0; 32], leader(lead, lead.lanes).site);
        all.iter().for_each(|step| present[step.first.warp()] |= step.lanes);
        // Specialised warps meet at barriers with other numbers.
        let must_join = |step: &&Step| {
            barrier == 0 && [lead, step].iter().any(|side| is_aligned(launch.statement(side)))
        };
        let mut others = all.iter().filter(must_join).map(|step| leader(step, step.lanes));
        let elsewhere = others.find(|other| other.site != site);
        let arrived: u32 = present.iter().map(|lanes| lanes.count_ones()).sum();
        let has_absent = u64::from(arrived) < launch.geometry().threads();
        if !has_absent && elsewhere.is_none() {
            return self.work.clear();
        }
        let work = std::mem::take(&mut self.work);
        let by_arrived = work.iter().filter(|((_, warp), (lanes, _))| lanes & present[*warp] != 0);
        let common: FxHashSet<_> = by_arrived.map(|((site, _), _)| *site).collect();
        let by_absent = work.iter().filter(|((site, _), _)| !common.contains(site));
        let mut alone = Vec::from_iter(by_absent.map(|(_, (lanes, step))| leader(step, *lanes)));
        alone.sort_by_key(|moment| (moment.site, moment.thread));
        alone.dedup_by_key(|moment| moment.site);
        let is_behind =
            |it: &Moment| leads_to(layout, &log.stack(site), &log.stack(it.site)) == Some(true);
        let Some(other) = elsewhere.or_else(|| alone.into_iter().find(is_behind)) else {
            log.remarks.insert((Remark::ExitedBeforeBarrier, site));
            return;
        };
        for step in &all {
            for lane in lanes(step.lanes) {
                let primary = log.moment(step, lane);
                let problem = || Problem::PartialBarrier { is_elsewhere: elsewhere.is_some() };
                if primary.site == site {
                    log.add(Kind::Barrier, (primary, Some(other)), problem);
                }
            }
        }
    }
}
